//! Formats the results of a simulation as text and as JSON.
//!
//! A replica is a simulated server. A violation is a moment at which the lock failed. One kind of
//! violation is an overlap: two replicas held the same lock at the same time.

pub mod jitter;
pub mod live;
mod timeline;

use std::time::Duration;

use clap::ValueEnum;
use console::Style;
use serde::Serialize;
use serde_json::{Value, json};

use self::timeline::Lanes;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Page, Part, count, json};
use crate::lock::Span;
use crate::providers::java::s3::Conditions;
use crate::sim::{
    Act, History, LockKind, Model, Record, Report, Scenario, Simulation, Spread, Violation,
    ViolationKind,
};

const VIOLATIONS_SHOWN: usize = 3;
const BAR_WIDTH: usize = 40;
const MODEL_CAVEAT: &str =
    "This is a model: its latency is uniform, but a real store has some much slower requests.";
const SCOPE: &str =
    "This tested tuslock's locking, and not your servers. --server URL tests those.";

/// A finished simulation.
pub struct Run<'a> {
    /// A description of where the simulation ran.
    pub place: String,
    /// Whether the simulation ran on the in-memory model instead of a real store.
    pub is_model: bool,
    pub simulation: &'a Simulation,
    pub history: &'a History,
}

/// Returns the median, the 99th percentile and the maximum in milliseconds, as a JSON object.
fn percentiles(spread: &Spread) -> impl Serialize {
    let millis = |percent| json::millis(spread.percentile(percent));
    json!({ "p50": millis(50), "p99": millis(99), "max": millis(100) })
}

impl Run<'_> {
    /// Returns the scenario's name as it is written on the command line.
    fn scenario(&self) -> String {
        let value = self.simulation.scenario.to_possible_value();
        value.map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Returns the error message of the first store operation that failed, if any did.
    fn first_failure(&self) -> Option<&str> {
        self.history.records.iter().find_map(|record| match &record.act {
            Act::Failed(why) => Some(why.as_str()),
            _ => None,
        })
    }

    /// Builds the output for the run, for a terminal that is `width` columns wide. Fails if no
    /// replica ever got a lock, because then nothing was tested.
    pub fn page(&self, report: &Report, width: usize) -> Result<Page, Failure> {
        if report.acquisitions == 0 {
            let why = self.first_failure().unwrap_or("the run was too short");
            return Err(Failure::new(
                Exit::Incomplete,
                format!("no replica ever got a lock, so nothing was tested: {why}"),
                "try doctor --probe, a longer --duration or a lower --scale",
            ));
        }
        let mut page = Page::default();
        self.add_records(&mut page, report);
        self.add_setup(&mut page);
        let timeline = timeline::draw(self.history, report, Lanes::Replicas, width);
        page.0.push(Part::Drawing(format!("\n{timeline}\n{}\n", histogram(&report.waits))));
        add_counts(&mut page, report, "Acquisitions");
        page.say("");
        add_verdict(&mut page, report, self.simulation.scenario);
        if self.is_model {
            page.say(MODEL_CAVEAT);
        }
        page.say(SCOPE);
        Ok(page)
    }

    /// Returns a warning if requests to a real store failed. Also returns a warning if the run
    /// found no violation but was too short to prove much.
    pub fn warnings(&self, report: &Report) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(why) = self.first_failure().filter(|_| !self.is_model) {
            warnings.push(format!(
                "{} failed; the first error was: {why}",
                count(report.errors, "request")
            ));
        }
        if report.violations.is_empty() && self.was_too_short(report) {
            warnings.push("this run was too short to show much; raise --duration".into());
        }
        warnings
    }

    /// Returns true if the run was too short to prove much. That is so if no lock ever passed from
    /// its holder to a waiting replica. It is also so if a replica crashed or was paused, and the
    /// whole run was shorter than one lease. A lease is the time after which a lock expires. The
    /// lock of that replica then had no time to expire.
    fn was_too_short(&self, report: &Report) -> bool {
        let History { records, length, timing, .. } = self.history;
        let needs_expiry = records.iter().any(|it| matches!(it.act, Act::Paused | Act::Crashed));
        report.handovers.samples().is_empty() || (needs_expiry && *length < timing.lease)
    }

    /// Adds the JSON output to `page`: one record for each violation, and then a summary. The
    /// output numbers replicas and uploads from 1.
    fn add_records(&self, page: &mut Page, report: &Report) {
        for violation in &report.violations {
            page.record(&violation_record(violation));
        }
        let Simulation { seed, replicas, uploads, .. } = *self.simulation;
        let setup =
            Setup { scenario: self.scenario(), is_model: self.is_model, seed, replicas, uploads };
        page.record(&summary(&setup, self.history, report));
    }

    /// Adds two lines to `page` that say what was simulated, where, and with which timing.
    fn add_setup(&self, page: &mut Page) {
        let simulation = self.simulation;
        let timing = &self.history.timing;
        page.say(format!(
            "Scenario {}: {} and {} for {}, on {}. Seed {}.",
            self.scenario(),
            count(simulation.replicas, "replica"),
            count(simulation.uploads, "upload"),
            Span(self.history.length),
            self.place,
            simulation.seed
        ));
        let speed = if simulation.scale == 1 {
            "Times".into()
        } else {
            format!("At {} times the servers' speed", simulation.scale)
        };
        let [lease, poll, retry, wait, drain] =
            [timing.lease, timing.poll, timing.retry, timing.wait, timing.drain]
                .map(humantime::format_duration);
        page.say(format!(
            "{speed}: lease {lease}, poll {poll}, retry {retry}, wait {wait}, drain {drain}."
        ));
    }
}

/// What a run has played, for its summary.
struct Setup {
    scenario: String,
    is_model: bool,
    seed: u64,
    replicas: usize,
    uploads: usize,
}

fn violation_record(Violation { kind, record, other, breach }: &Violation) -> Value {
    json!({
        "type": "violation",
        "kind": kind,
        "at_ms": json::millis(record.at),
        "upload": record.upload + 1,
        "replicas": [record.replica + 1, other + 1],
        "broken_assumption": breach.map(|breach| breach.to_string()),
    })
}

fn summary(setup: &Setup, history: &History, report: &Report) -> Value {
    json!({
        "type": "summary",
        "scenario": setup.scenario,
        "model": setup.is_model,
        "seed": setup.seed,
        "replicas": setup.replicas,
        "uploads": setup.uploads,
        "duration_ms": json::millis(history.length),
        "acquisitions": report.acquisitions,
        "timeouts": report.timeouts,
        "overlaps": report.overlaps,
        "writes": report.writes,
        "lost_writes": report.lost_writes,
        "writes_beside_holds": report.writes_beside_holds,
        "starved_writers": report.starved_writers,
        "stopped_writes": report.stopped_writes,
        "offsets": report.offsets,
        "wrong_offsets": report.wrong_offsets,
        "crashes": report.crashes,
        "swept": report.swept,
        "errors": report.errors,
        "wait_ms": percentiles(&report.waits),
        "handover_ms": percentiles(&report.handovers),
    })
}

/// Describes the in-memory model of S3: which conditional requests it supports, and its latency. If
/// `is_unconditional` is true, the text says "no conditions" even if `model` supports some.
/// `--find-jitter` needs this, because it always runs without conditional requests.
pub fn describe_model(model: &Model, is_unconditional: bool) -> String {
    let supported = if is_unconditional { Conditions::None } else { model.honoured };
    let conditions = match supported {
        Conditions::Delete => "conditional PUT and DELETE",
        Conditions::Put => "conditional PUT only",
        Conditions::None => "no conditions",
    };
    let low = Span(*model.latency.start());
    let high = Span(*model.latency.end());
    format!(
        "a model of S3 in memory, on virtual time, with {conditions} and a latency of {low} to {high}"
    )
}

/// Returns one history record in the JSON form that `--history` prints. Replicas and uploads are
/// numbered from 1 in the output.
pub fn history_record(Record { at, replica, upload, act, lock_kind }: &Record) -> impl Serialize {
    json!({
        "type": "record",
        "at_ms": json::millis(*at),
        "replica": replica + 1,
        "upload": upload + 1,
        "act": act.as_str(),
        "value": act.value(),
        "mode": (*lock_kind != LockKind::ServersLock).then(|| lock_kind.mode()),
    })
}

/// Adds the report's counts and wait times to `page`. The less important counts are left out when
/// they are zero.
/// `acquisitions` is the label for the number of times that somebody got an upload.
fn add_counts(page: &mut Page, report: &Report, acquisitions: &str) {
    let mut field = |name: &str, text: String| page.say_labelled(format!("{name:<14}"), text);
    field(acquisitions, report.acquisitions.to_string());
    field("Timeouts", report.timeouts.to_string());
    field("Overlaps", report.overlaps.to_string());
    field("Lost writes", format!("{} of {}", report.lost_writes, report.writes));
    if report.writes_beside_holds > 0 {
        field("During holds", count(report.writes_beside_holds, "write"));
    }
    if report.starved_writers > 0 {
        field("Starved", count(report.starved_writers, "writer"));
    }
    if report.stopped_writes > 0 {
        let writes = count(report.stopped_writes, "write");
        field("Stopped", format!("{writes} by an ownership check"));
    }
    if report.offsets > 0 {
        let right = report.offsets - report.wrong_offsets;
        field("Offsets", format!("{right} of {} correct", report.offsets));
    }
    for (name, number) in
        [("Crashes", report.crashes), ("Swept", report.swept), ("Errors", report.errors)]
    {
        if number > 0 {
            field(name, number.to_string());
        }
    }
    for (name, spread) in [("Wait", &report.waits), ("Handover", &report.handovers)] {
        if let [Some(p50), Some(p99), Some(max)] =
            [50, 99, 100].map(|percent| spread.percentile(percent))
        {
            field(name, format!("p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}"));
        }
    }
}

/// Adds a PASS line to `page` if the run had no violation. Otherwise adds at most
/// `VIOLATIONS_SHOWN` FAIL lines, each for one violation, and counts the violations that are not
/// shown.
fn add_verdict(page: &mut Page, report: &Report, scenario: Scenario) {
    if report.violations.is_empty() {
        let verdict = match scenario {
            Scenario::Holds => {
                "No overlap, no write during another's hold and no starved writer in this run."
            }
            _ => "No overlap and no lost write in this run.",
        };
        page.say_styled("PASS  ", Style::new().green().bold(), verdict);
        return;
    }
    // Leave one line for another kind of violation, so that many overlaps do not hide a lost write.
    let (overlaps, others): (Vec<_>, Vec<_>) =
        report.violations.iter().partition(|it| it.kind == ViolationKind::Overlap);
    let overlaps = overlaps.into_iter().take(VIOLATIONS_SHOWN - 1);
    let shown: Vec<_> = overlaps.chain(others).take(VIOLATIONS_SHOWN).collect();
    for violation in &shown {
        page.say_styled("FAIL  ", Style::new().red().bold(), describe(violation));
    }
    let hidden = report.violations.len() - shown.len();
    if hidden > 0 {
        page.say(format!("      and {hidden} more, which --json lists."));
    }
}

/// Describes a violation for the user: what happened, and which assumption of the protocol was
/// broken, if any.
fn describe(Violation { kind, record, other, breach }: &Violation) -> String {
    let replica = format!("replica {}", record.replica + 1);
    let upload = format!("upload {}", record.upload + 1);
    let other = format!("replica {}", other + 1);
    let what = match kind {
        ViolationKind::Overlap => format!("{replica} got {upload} while {other} held it"),
        ViolationKind::LostWrite => format!("{replica} overwrote {other}'s write on {upload}"),
        ViolationKind::WriteBesideHold => {
            format!("{replica} wrote {upload} while {other} held it")
        }
        ViolationKind::WrongOffset | ViolationKind::FailedResume | ViolationKind::WrongStore => {
            format!("{replica} failed on {upload}")
        }
        ViolationKind::Starvation => {
            format!(
                "{other} asked first for {upload} but was overtaken too often, last by {replica}"
            )
        }
    };
    let why = match breach {
        Some(breach) => format!("An assumption of the protocol was broken: {breach}"),
        None => {
            "No assumption of the protocol was broken: the store or the engine is at fault".into()
        }
    };
    format!("At {:.2?} {what}. {why}.", record.at)
}

/// Draws a histogram of the times that replicas waited for the lock. The upper limits of the
/// buckets are 1 ms, 4 ms, 16 ms, and so on.
fn histogram(waits: &Spread) -> String {
    let bucket = |wait: &Duration| wait.as_millis().checked_ilog(4).map_or(0, |log| log + 1);
    let samples = waits.samples();
    // The samples are sorted, so the first and the last one give the range of buckets.
    let range = samples.first().map_or(0, bucket)..=samples.last().map_or(0, bucket);
    let counts: Vec<_> = range
        .map(|index| (index, samples.iter().filter(|wait| bucket(wait) == index).count()))
        .collect();
    let tallest = counts.iter().map(|(_, count)| *count).max().unwrap_or(1).max(1);
    let mut text = String::from("Waits for the lock\n");
    for (index, count) in counts {
        let limit = Span(Duration::from_millis(4_u64.saturating_pow(index))).to_string();
        let bar = "▇".repeat((count * BAR_WIDTH).div_ceil(tallest));
        text += &format!("  under {limit:<7} {bar:<BAR_WIDTH$} {count}\n");
    }
    text
}
