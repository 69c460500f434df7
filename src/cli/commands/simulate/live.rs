//! `tuslock simulate --server` tests running servers, with scratch uploads of its own.

use std::sync::Arc;
use std::time::Duration;

use super::words::live::Verdict;
use super::{Args, DEFAULT_WIDTH};
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::count;
use crate::cli::settings::{StoreSpec, Use};

use crate::sim::live::{LeftBehind, LiveSimulation, Stampede};
use crate::sim::{self, Scenario};
use crate::store::{ALLOW_EMPTY, Options};
use crate::tus::Replicas;

/// How long a client keeps trying to resume. Most servers and proxies end a silent connection after
/// 60 s, and some hand an upload over only then.
const WAIT: Duration = Duration::from_secs(90);
const LONGEST_WAIT: Duration = Duration::from_secs(1800);
const STAMPEDE: Stampede = Stampede { uploads: 2, duration: Duration::from_secs(8) };
const MAX_UPLOADS: usize = 16;
const CONSEQUENCES: &str = "tuslock will create a few scratch uploads on these servers, write some kilobytes to each, and delete them. The servers will run their hooks for creating, receiving and deleting an upload. No upload is completed. On tuspyserver, a worker stops for up to 3 s, and behind a load balancer for up to 30 s";

pub async fn run(args: &Args, context: &Context, replicas: Replicas) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let simulation = args.live_simulation(context, replicas)?;
    let store = store_to_check(context).await?;
    if !args.yes {
        ask(context, &simulation).await?;
    }
    let undeleted = simulation.undeleted.clone();
    context.interrupt.advise_after_a_second_ctrl_c(move || {
        let urls = undeleted.lock().join(" ");
        format!("send a DELETE request to each scratch upload that may be left: {urls}")
    });
    context.interrupt.listen()?;
    let progress = ui.spinner("playing against the servers");
    let run = simulation.run(store.as_ref().map(StoreSpec::open)).await;
    drop(progress);
    let run = run.map_err(|error| context.interrupt.explain(error.into()))?;

    let report = sim::check(&run.history);
    let is_whole = run.failure.is_none() && !simulation.cancel.is_cancelled();
    let verdict = Verdict { simulation: &simulation, run: &run, report: &report };
    let mut exit = context.interrupt.exit();
    if is_whole || !report.violations.is_empty() {
        ui.print(verdict.page(ui.width().unwrap_or(DEFAULT_WIDTH), args.history));
    } else if run.failure.is_none() {
        ui.note("The run was interrupted, so it has no verdict.");
    }
    if !report.violations.is_empty() {
        exit = exit.max(super::found_violations(context, &report));
    }
    let failures = run.failure.clone().map(Failure::from).into_iter().chain(left(&run.left_behind));
    Ok(failures.map(|failure| ui.report(&failure)).fold(exit, Exit::max))
}

/// Returns the store from `--store`. A default store is ignored, because it may be another one.
async fn store_to_check(context: &Context) -> Result<Option<StoreSpec>, Failure> {
    if context.globals.store_flags.stores.is_empty() {
        return Ok(None);
    }
    let mut store = context.store(Use::default()).await?;
    // An empty folder is a store that the servers do not use, and that is a result of the run.
    store.options.settings.set(ALLOW_EMPTY.key, "true");
    // A wrong address must fail before we create anything.
    store.open().await?;
    Ok(Some(store))
}

/// Fails unless the operator agrees to the run.
async fn ask(context: &Context, simulation: &LiveSimulation) -> Result<(), Failure> {
    let Context { ui, interrupt, .. } = context;
    if !ui.can_ask() {
        let message = format!("not confirmed, so no server was contacted. {CONSEQUENCES}");
        return Err(Failure::new(Exit::Refused, message, "to agree without a terminal, add --yes"));
    }
    ui.warn_even_if_quiet(CONSEQUENCES);
    let question = format!("Test {}?", count(simulation.replicas.all().len(), "server"));
    if ui.confirm(question, interrupt).await? == Some(true) {
        return Ok(());
    }
    Err(Failure::without_hint(Exit::Refused, "not confirmed, so no server was contacted"))
}

/// Returns one error for each scratch upload that may still exist.
fn left(uploads: &[LeftBehind]) -> impl Iterator<Item = Failure> {
    uploads.iter().map(|LeftBehind { url, why }| {
        let message = format!("the scratch upload {url} could not be deleted: {why}");
        Failure::new(
            Exit::Incomplete,
            message,
            "send it a DELETE request, or leave it to tuslock prune",
        )
    })
}

impl Args {
    fn live_simulation(
        &self,
        context: &Context,
        replicas: Replicas,
    ) -> Result<LiveSimulation, Failure> {
        let plays = |scenario| self.scenario.is_none_or(|chosen| chosen == scenario);
        let wait = self.wait.unwrap_or(WAIT);
        let stampede = Stampede {
            uploads: self.uploads.map_or(STAMPEDE.uploads, Into::into),
            duration: self.duration.unwrap_or(STAMPEDE.duration),
        };
        if !plays(Scenario::Resume) && !plays(Scenario::Stampede) {
            let message = "only the scenarios resume and stampede run on real servers";
            return Err(Failure::usage(message, "leave out --scenario or --server"));
        }
        if !(Duration::from_secs(1)..=LONGEST_WAIT).contains(&wait)
            || stampede.uploads > MAX_UPLOADS
        {
            let message = format!(
                "on real servers, --wait must be from 1s to 30m, and --uploads at most {MAX_UPLOADS}"
            );
            return Err(Failure::usage(message, "change that value, or leave it out"));
        }
        Ok(LiveSimulation {
            replicas,
            resume: plays(Scenario::Resume).then_some(wait),
            stampede: plays(Scenario::Stampede).then_some(stampede),
            timeout: context.globals.timeout.unwrap_or(Options::default().timeout),
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            cancel: context.interrupt.token(),
            undeleted: Arc::default(),
        })
    }
}
