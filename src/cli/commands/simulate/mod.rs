//! `tuslock simulate` lets simulated servers (replicas) compete for locks, and checks that the
//! locking protocol works. A lease is a lock that expires unless its holder renews it. With
//! `--server`, it tests real servers instead.

mod live;
mod words;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use clap::ArgGroup;
use tokio::task::block_in_place;

use self::words::Run;
use crate::cli::args;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::count;
use crate::cli::servers::ServerFlags;
use crate::cli::settings::Use;
use crate::cli::term::Progress;
use crate::providers::java::s3::Conditions;
use crate::sim::{self, History, Model, Report, Scenario, Simulation};
use crate::sys::{Mount, Worker};

/// The width of the timeline when the output is not a terminal.
const DEFAULT_WIDTH: usize = 80;
/// The default `--scale` on a real store. The protocol's times, such as the lease, are divided by
/// the scale.
const REAL_TIME_SCALE: u32 = 10;
/// The default `--duration` for the in-memory store, where the clock is simulated.
const VIRTUAL_DURATION: Duration = Duration::from_secs(600);
const DEFAULT_LATENCY: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_millis(30);
/// The upper limit for the size of a run, which is `duration * scale * max(replicas, uploads)`. A
/// limit is needed because we keep the whole history of the run in memory.
const MAX_REPLICA_TIME: Duration = Duration::from_secs(200 * 3600);
/// The default `--wait` of simulated servers.
const WAIT: Duration = Duration::from_secs(60);
/// The flags that describe simulated servers, and so do not apply to real ones.
const NOT_FOR_REAL_SERVERS: [&str; 11] = [
    "replicas",
    "scale",
    "lease",
    "poll",
    "retry",
    "drain",
    "jitter",
    "skew",
    "latency",
    "faults",
    "find_jitter",
];
/// The heading in `--help` for the flags that set times.
const TIMES: &str = "Protocol times, before --scale";
/// The heading in `--help` for the flags that apply only to the in-memory store.
const MEMORY: &str = "With --store memory:";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("real").arg("server").conflicts_with_all(NOT_FOR_REAL_SERVERS))]
pub struct Args {
    /// The scenario to simulate [default: resume; with --server, resume and stampede]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    scenario: Option<Scenario>,

    #[command(flatten)]
    servers: ServerFlags,

    /// Do not ask before creating scratch uploads on the servers
    #[arg(short, long)]
    yes: bool,

    /// How many replicas compete [default: 3 for resume, 8 for stampede, 7 for holds, else 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(2..=64))]
    replicas: Option<u8>,

    /// How many uploads the replicas compete for [default: 1 for resume, else 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    uploads: Option<u8>,

    /// How long the run lasts [default: 8s; in memory, 10m of virtual time]
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    duration: Option<Duration>,

    /// Seed for random choices; in memory, the same seed repeats a run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Run the protocol N times as fast as servers do [default: 10; in memory, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    scale: Option<u32>,

    /// With --json, print every record of the history too
    #[arg(long)]
    history: bool,

    /// How long a lease lasts
    #[arg(long, value_name = "T", default_value = "30s", value_parser = args::positive_duration, help_heading = TIMES)]
    lease: Duration,

    /// How often a holder checks for a stop signal
    #[arg(long, value_name = "T", default_value = "1500ms", value_parser = args::positive_duration, help_heading = TIMES)]
    poll: Duration,

    /// The pause between attempts to get a lock
    #[arg(long, value_name = "T", default_value = "200ms", value_parser = args::positive_duration, help_heading = TIMES)]
    retry: Duration,

    /// How long a replica keeps trying to get a lock [default: 60s; with --server, a client keeps
    /// trying to resume for 90s]
    #[arg(long, value_name = "T", value_parser = args::duration, help_heading = TIMES)]
    wait: Option<Duration>,

    /// How long a holder may continue after a stop signal [default: --wait minus 5s, but at least
    /// half of --wait]
    #[arg(long, value_name = "T", value_parser = args::duration, help_heading = TIMES)]
    drain: Option<Duration>,

    /// The random pause between writing a lease and reading it back, on S3 without conditional
    /// writes; --scale does not change this pause
    #[arg(long, value_name = "T..T", default_value = "20ms..60ms", value_parser = jitter, help_heading = TIMES)]
    jitter: RangeInclusive<Duration>,

    /// The clock difference between replicas (skew scenario), or the largest difference from the
    /// store's clock (holds scenario)
    #[arg(long, value_name = "T", default_value = "45s", value_parser = args::duration, help_heading = TIMES)]
    skew: Duration,

    /// Round-trip time of a request: a range, or T for 0.5 to 1.5 times T [default: 20ms]
    #[arg(long, value_name = "T", value_parser = latency, help_heading = MEMORY)]
    latency: Option<RangeInclusive<Duration>>,

    /// The percentage of requests that fail, lose their reply or are sent twice
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=50), help_heading = MEMORY)]
    faults: Option<u8>,

    /// Find the --jitter value that a store without conditional writes needs at the given --latency
    #[arg(long, conflicts_with_all = ["scenario", "jitter"], help_heading = MEMORY)]
    find_jitter: bool,
}

/// Parses `LOW..HIGH` or `LOW-HIGH`. If `text` is a single duration, the function `to_range` turns
/// it into a range.
fn parse_range(
    text: &str,
    to_range: fn(Duration) -> RangeInclusive<Duration>,
) -> Result<RangeInclusive<Duration>, String> {
    let range = match text.split_once("..").or_else(|| text.split_once('-')) {
        Some((low, high)) => args::duration(low)?..=args::duration(high)?,
        None => to_range(args::duration(text)?),
    };
    if range.is_empty() {
        Err("write the shorter time first, as in 20ms..60ms".into())
    } else {
        Ok(range)
    }
}

/// Parses the value of `--jitter`. A single duration means exactly that duration.
fn jitter(text: &str) -> Result<RangeInclusive<Duration>, String> {
    parse_range(text, |time| time..=time)
}

/// Parses the value of `--latency`. A single duration means 0.5 to 1.5 times that duration.
fn latency(text: &str) -> Result<RangeInclusive<Duration>, String> {
    parse_range(text, |time| time / 2..=time * 3 / 2)
}

/// Runs `tuslock simulate` and prints the results. Exits with `Exit::Problem` if the run broke a
/// rule of the locking protocol (a violation).
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    // Only the flag leads to real servers. The servers in the config file are never used.
    if let Some(replicas) = args.servers.replicas(&[])? {
        return live::run(&args, context, replicas).await;
    }
    // This command writes to the store, so it must never run on a production store by accident.
    // That is why only `--store` selects the store. A default store from the environment or the
    // config file is ignored.
    let is_in_memory = match context.globals.store_flags.stores.as_slice() {
        [] => args.find_jitter,
        [store] => store.trim() == "memory:",
        _ => return Err(Failure::usage("simulate works on one store", "give --store once")),
    };
    let ui = &context.ui;
    context.interrupt.listen()?;
    let mut simulation = args.simulation(is_in_memory)?;
    simulation.cancel = context.interrupt.token();
    let progress = ui.spinner("simulating");

    if args.find_jitter {
        return find_jitter(context, &simulation, &args.model(context)?, progress);
    }
    let (history, place) = if is_in_memory {
        let model = args.model(context)?;
        let history = block_in_place(|| simulation.run_in_memory(&model))?;
        let is_unconditional = false;
        (history, words::describe_model(&model, is_unconditional))
    } else {
        on_real_store(context, &simulation).await?
    };
    drop(progress);

    let run = Run { place, is_model: is_in_memory, simulation: &simulation, history: &history };
    let report = sim::check(&history);
    let page = run.page(&report, ui.width().unwrap_or(DEFAULT_WIDTH))?;
    if args.history {
        for record in &history.records {
            ui.json(&words::history_record(record));
        }
    }
    ui.print(page);
    ui.warn_all(run.warnings(&report));
    if report.violations.is_empty() {
        return Ok(context.interrupt.exit());
    }
    Ok(found_violations(context, &report).max(context.interrupt.exit()))
}

/// Returns the exit of a run with violations. `--quiet` hides the run's page, so we then print an
/// error.
fn found_violations(context: &Context, report: &Report) -> Exit {
    if context.globals.quiet && !context.ui.is_json() {
        let message = format!("found {}", count(report.violations.len(), "violation"));
        context.ui.report(&Failure::new(Exit::Problem, message, "run it without --quiet"));
    }
    Exit::Problem
}

/// Runs `--find-jitter`. The jitter is the random pause between writing a lease and reading it
/// back, on a store without conditional writes. Simulates several jitter ranges in memory, and
/// prints the smallest range that was safe. Fails if the user interrupts the search.
fn find_jitter(
    context: &Context,
    simulation: &Simulation,
    model: &Model,
    progress: Progress,
) -> Result<Exit, Failure> {
    let trials = block_in_place(|| simulation.try_jitters(model))?;
    drop(progress);
    if simulation.cancel.is_cancelled() {
        let message = "interrupted before every range was tried";
        return Err(Failure::without_hint(context.interrupt.exit(), message));
    }
    let is_unconditional = true;
    let place = words::describe_model(model, is_unconditional);
    let (page, exit) = words::jitter::page(&place, simulation.seed, &trials)?;
    context.ui.print(page);
    Ok(exit)
}

/// Runs the simulation on the store from `--store`, or else in the system's temporary folder.
/// Returns the history and a description of where the simulation ran.
async fn on_real_store(
    context: &Context,
    simulation: &Simulation,
) -> Result<(History, String), Failure> {
    let store = if context.globals.store_flags.stores.is_empty() {
        context.folder(&std::env::temp_dir())?
    } else {
        context.store(Use::default()).await?
    };
    let history = simulation.run(&store.registry, &store.address, &store.options).await?;
    let folder = store.address.folder().map(Path::to_owned);
    // A network mount can hang, so we check the mount on a worker thread with a time limit.
    let worker = Worker::new(&store.name, store.options.timeout);
    let is_network_mount = move || Ok(folder.is_some_and(|folder| !Mount::of(&folder).is_local()));
    if worker.run(is_network_mount).await? {
        context.ui.warn("this is a network mount, and every replica ran on this one host. The run cannot show how caches and locks behave with several clients");
    }
    let scratch = if store.address.folder().is_some() { "folder" } else { "prefix" };
    Ok((history, format!("a scratch {scratch} in {}", store.address)))
}

impl Args {
    /// Builds the simulation from the flags. Fails if a flag needs the in-memory store and
    /// `is_in_memory` is false, if a time is too short after scaling, or if the run would be too
    /// long.
    fn simulation(&self, is_in_memory: bool) -> Result<Simulation, Failure> {
        let default = if self.find_jitter { Scenario::Stampede } else { Scenario::Resume };
        let mut simulation = Simulation::new(self.scenario.unwrap_or(default));
        simulation.replicas = self.replicas.map_or(simulation.replicas, Into::into);
        simulation.uploads = self.uploads.map_or(simulation.uploads, Into::into);
        simulation.duration = self.duration.or(is_in_memory.then_some(VIRTUAL_DURATION));
        simulation.seed = self.seed.unwrap_or_else(|| fastrand::u32(..).into());
        simulation.scale = self.scale.unwrap_or(if is_in_memory { 1 } else { REAL_TIME_SCALE });
        simulation.skew = self.skew;
        let timing = &mut simulation.timing;
        timing.lease = self.lease;
        timing.poll = self.poll;
        timing.retry = self.retry;
        timing.wait = self.wait.unwrap_or(WAIT);
        timing.jitter = self.jitter.clone();
        let default_drain = timing.wait.saturating_sub(Duration::from_secs(5)).max(timing.wait / 2);
        timing.drain = self.drain.unwrap_or(default_drain);

        if !is_in_memory && (self.latency.is_some() || self.faults.is_some() || self.find_jitter) {
            let message =
                "--latency, --faults and --find-jitter work only with the in-memory model";
            return Err(Failure::usage(message, "use --store memory:"));
        }
        let shortest = self.lease.min(self.poll).min(self.retry);
        if shortest / simulation.scale < Duration::from_millis(1) {
            let message = "--lease, --poll or --retry is under 1ms after scaling";
            return Err(Failure::usage(message, "raise that time, or pass --scale 1"));
        }
        let protocol_time = simulation.duration.unwrap_or_default() * simulation.scale;
        let multiplier = simulation.replicas.max(simulation.uploads) as u32;
        if protocol_time * multiplier > MAX_REPLICA_TIME {
            let message = "the run exceeds 200 hours of protocol time, summed over all replicas";
            return Err(Failure::usage(message, "shorten --duration, and try several seeds"));
        }
        Ok(simulation)
    }

    /// Builds the model of the in-memory S3 bucket from `--latency`, `--faults` and the setting
    /// that says which conditional requests S3 supports. Without that setting, the model supports
    /// conditional PUT and DELETE.
    fn model(&self, context: &Context) -> Result<Model, Failure> {
        let latency = self.latency.clone().unwrap_or(DEFAULT_LATENCY);
        let options = context.folder(&std::env::temp_dir())?.options;
        let mut model =
            Model::new(latency, Conditions::parse(&options.settings).unwrap_or(Conditions::Delete));
        model.fault_rate = f64::from(self.faults.unwrap_or(0)) / 100.0;
        Ok(model)
    }
}
