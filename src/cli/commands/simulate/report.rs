//! What a simulation showed, for people and in JSON.

use std::time::Duration;

use console::Style;
use serde::Serialize;
use serde_json::json;

use super::timeline;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Table, count, json};
use crate::cli::term::Ui;
use crate::lock::{Span, Timing};
use crate::sim::{
    Act, Claim, History, Record, Report, Scenario, Simulation, Spread, Violation, ViolationKind,
};

const VIOLATIONS_SHOWN: usize = 3;
const BAR_WIDTH: usize = 40;
const MODEL_CAVEAT: &str =
    "This is a model: its latency is uniform, and a real store's has a long tail.";

pub struct Run<'a> {
    pub scenario: String,
    pub place: String,
    pub is_model: bool,
    pub simulation: &'a Simulation,
    pub history: &'a History,
}

#[derive(Serialize)]
struct Percentiles {
    p50: Option<i64>,
    p99: Option<i64>,
    max: Option<i64>,
}

fn percentiles(spread: &Spread) -> Percentiles {
    let [p50, p99, max] = [50, 99, 100].map(|percent| json::millis(spread.percentile(percent)));
    Percentiles { p50, p99, max }
}

impl Run<'_> {
    pub fn print(&self, ui: &Ui, report: &Report, with_history: bool) -> Result<Exit, Failure> {
        let failure = self.history.records.iter().find_map(|record| match &record.act {
            Act::Failed(why) => Some(why.as_str()),
            _ => None,
        });
        if report.acquisitions == 0 {
            let why = failure.unwrap_or("the run was too short");
            let message = format!("no replica ever got a lock, so nothing was tested: {why}");
            return Err(Failure::new(
                Exit::Incomplete,
                message,
                "try doctor --probe, a longer --duration or a lower --scale",
            ));
        }
        if with_history {
            self.print_json_records(ui);
        }
        self.print_json(ui, report);
        self.print_text(ui, report);
        if !self.is_model
            && let Some(why) = failure
        {
            ui.warn(&format!("{} failed, the first with: {why}", count(report.errors, "request")));
        }
        if report.violations.is_empty() {
            if self.was_too_short(report) {
                ui.warn("this run was too short to show much; raise --duration");
            }
            return Ok(Exit::Done);
        }
        if ui.is_text() || ui.is_json() {
            return Ok(Exit::Problem);
        }
        let message = format!("found {}", count(report.violations.len(), "violation"));
        Err(Failure::new(Exit::Problem, message, "run it without --quiet"))
    }

    /// Whether no lock changed hands, or the lease of a dead or frozen holder could not run out.
    fn was_too_short(&self, report: &Report) -> bool {
        let History { records, length, timing, .. } = self.history;
        let awaits_expiry = records.iter().any(|it| matches!(it.act, Act::Paused | Act::Crashed));
        report.handovers.samples().is_empty() || (awaits_expiry && *length < timing.lease)
    }

    fn print_json_records(&self, ui: &Ui) {
        for Record { at, replica, upload, act, claim } in &self.history.records {
            let value = match act {
                Act::Wrote(value) | Act::Reported(value) => Some(value),
                _ => None,
            };
            let mode = (*claim != Claim::Lock).then(|| claim.mode());
            ui.json(&json!({
                "type": "record",
                "at_ms": json::millis(*at),
                "replica": replica + 1,
                "upload": upload + 1,
                "act": act.as_str(),
                "value": value,
                "mode": mode,
            }));
        }
    }

    fn print_json(&self, ui: &Ui, report: &Report) {
        for Violation { kind, record, other, breach } in &report.violations {
            ui.json(&json!({
                "type": "violation",
                "kind": kind.as_str(),
                "at_ms": json::millis(record.at),
                "upload": record.upload + 1,
                "replicas": [record.replica + 1, other + 1],
                "broken_assumption": breach.map(|breach| breach.to_string()),
            }));
        }
        ui.json(&json!({
            "type": "summary",
            "scenario": self.scenario,
            "model": self.is_model,
            "seed": self.simulation.seed,
            "replicas": self.simulation.replicas,
            "uploads": self.simulation.uploads,
            "duration_ms": json::millis(self.history.length),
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
        }));
    }

    fn print_text(&self, ui: &Ui, report: &Report) {
        if !ui.is_text() {
            return;
        }
        self.print_setup(ui);
        let width = ui.width().unwrap_or(80);
        ui.raw(&format!("\n{}\n", timeline::draw(self.history, report, width)));
        ui.raw(&format!("{}\n", histogram(&report.waits)));
        print_counts(ui, report);
        ui.say("");
        print_verdict(ui, report, self.simulation.scenario);
        if self.is_model {
            ui.say(MODEL_CAVEAT);
        }
    }

    fn print_setup(&self, ui: &Ui) {
        let simulation = self.simulation;
        let timing = &self.history.timing;
        ui.say(&format!(
            "Scenario {}: {} and {} for {}, on {}. Seed {}.",
            self.scenario,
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
        ui.say(&format!(
            "{speed}: lease {lease}, poll {poll}, retry {retry}, wait {wait}, drain {drain}."
        ));
    }
}

fn print_counts(ui: &Ui, report: &Report) {
    let field = |name: &str, text: String| {
        ui.say_labelled(&format!("{name:<14}"), &Style::new().bold(), &text)
    };
    field("Acquisitions", report.acquisitions.to_string());
    field("Timeouts", report.timeouts.to_string());
    field("Overlaps", report.overlaps.to_string());
    field("Lost writes", format!("{} of {}", report.lost_writes, report.writes));
    if report.writes_beside_holds > 0 {
        field("Beside holds", count(report.writes_beside_holds, "write"));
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
        field("Offsets", format!("{right} of {} right", report.offsets));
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

fn print_verdict(ui: &Ui, report: &Report, scenario: Scenario) {
    if report.violations.is_empty() {
        let verdict = match scenario {
            Scenario::Holds => {
                "No overlap, no write beside a hold and no starved writer in this run."
            }
            _ => "No overlap and no lost write in this run.",
        };
        return ui.say_labelled("PASS  ", &Style::new().green().bold(), verdict);
    }
    // The overlaps leave room for another kind, so that many of them do not hide a lost write.
    let (overlaps, others): (Vec<_>, Vec<_>) =
        report.violations.iter().partition(|it| it.kind == ViolationKind::Overlap);
    let overlaps = overlaps.into_iter().take(VIOLATIONS_SHOWN - 1);
    let shown: Vec<_> = overlaps.chain(others).take(VIOLATIONS_SHOWN).collect();
    for violation in &shown {
        ui.say_labelled("FAIL  ", &Style::new().red().bold(), &describe(violation));
    }
    let hidden = report.violations.len() - shown.len();
    if hidden > 0 {
        ui.say(&format!("      and {hidden} more, which --json lists."));
    }
}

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
        ViolationKind::Starvation => {
            format!("{replica} was one too many to get {upload} before {other}, who asked first")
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

/// Each bucket is four times as wide as the one before.
fn histogram(waits: &Spread) -> String {
    let bucket = |wait: &Duration| wait.as_millis().checked_ilog(4).map_or(0, |log| log + 1);
    let samples = waits.samples();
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

pub fn print_jitters(
    ui: &Ui,
    place: &str,
    seed: u64,
    trials: &[(Timing, Report)],
) -> Result<Exit, Failure> {
    if trials.iter().all(|(_, report)| report.overlaps == 0) {
        let why = "not even a jitter of zero showed an overlap, so these runs prove nothing";
        return Err(Failure::usage(why, "raise --duration, --replicas or --latency"));
    }
    ui.say(&format!("A stampede for each jitter, on {place}. Seed {seed}."));
    ui.say("");
    print_trials(ui, trials);

    // One clean run below a failing one is luck.
    let clean = trials
        .iter()
        .rev()
        .take_while(|(_, report)| report.acquisitions > 0 && report.violations.is_empty());
    let smallest = clean.last().map(|(timing, _)| timing);
    let total =
        |field: fn(&Report) -> u64| trials.iter().map(|(_, report)| field(report)).sum::<u64>();
    ui.json(&json!({
        "type": "summary",
        "model": true,
        "seed": seed,
        "acquisitions": total(|report| report.acquisitions),
        "overlaps": total(|report| report.overlaps),
        "lost_writes": total(|report| report.lost_writes),
        "jitter_ms": smallest.map(jitter_in_millis),
    }));
    ui.say("");
    let Some(smallest) = smallest else {
        ui.say(&format!("No range was free of overlaps. {MODEL_CAVEAT}"));
        return Ok(Exit::Problem);
    };
    let range = jitter_in_words(smallest);
    ui.say(&format!(
        "The smallest range that showed no overlap, nor did any above it, is {range}. {MODEL_CAVEAT} Give --latency your worst case."
    ));
    Ok(Exit::Done)
}

fn print_trials(ui: &Ui, trials: &[(Timing, Report)]) {
    let mut table = Table::new(&["JITTER", "ACQUISITIONS", "OVERLAPS", "RATE"], "");
    for (timing, report) in trials {
        let rate = report.overlaps as f64 / report.acquisitions.max(1) as f64;
        ui.json(&json!({
            "type": "trial",
            "jitter_ms": jitter_in_millis(timing),
            "acquisitions": report.acquisitions,
            "overlaps": report.overlaps,
            "overlap_rate": rate,
        }));
        let cells = [
            jitter_in_words(timing),
            report.acquisitions.to_string(),
            report.overlaps.to_string(),
            format!("{:.2}%", rate * 100.0),
        ];
        table.add(cells.map(Into::into).into(), Vec::new());
    }
    ui.table(table);
}

fn jitter_in_words(timing: &Timing) -> String {
    format!("{}ms..{}ms", timing.jitter.start().as_millis(), timing.jitter.end().as_millis())
}

fn jitter_in_millis(timing: &Timing) -> [Option<i64>; 2] {
    [*timing.jitter.start(), *timing.jitter.end()].map(json::millis)
}
