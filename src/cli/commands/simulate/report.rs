//! What a simulation showed, for people and in JSON.

use std::time::Duration;

use console::Style;
use serde::Serialize;
use serde_json::json;

use super::timeline;
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::{Table, Ui, count, json};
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
        self.print_json(ui, report, with_history);
        self.print_text(ui, report);
        if let Some(why) = failure.filter(|_| !self.is_model) {
            ui.warn(&format!("{} failed, the first with: {why}", count(report.errors, "request")));
        }
        let awaits_expiry =
            self.history.records.iter().any(|it| matches!(it.act, Act::Paused | Act::Crashed));
        let was_too_short = report.handovers.samples().is_empty()
            || awaits_expiry && self.history.length < self.history.timing.lease;
        match report.violations.len() {
            0 if was_too_short => ui.warn("this run was too short to show much; raise --duration"),
            0 => {}
            _ if ui.is_text() || ui.is_json() => return Ok(Exit::Problem),
            found => {
                return Err(Failure::new(
                    Exit::Problem,
                    format!("found {}", count(found, "violation")),
                    "run it without --quiet",
                ));
            }
        }
        Ok(Exit::Done)
    }

    fn print_json(&self, ui: &Ui, report: &Report, with_history: bool) {
        for Record { at, replica, upload, act, claim } in
            self.history.records.iter().filter(|_| with_history)
        {
            let value =
                if let Act::Wrote(value) | Act::Reported(value) = act { Some(value) } else { None };
            let mode = (*claim != Claim::Lock).then(|| claim.mode());
            ui.json(&json!({"type": "record", "at_ms": json::millis(*at), "replica": replica + 1, "upload": upload + 1, "act": act.as_str(), "value": value, "mode": mode}));
        }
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
        let (simulation, timing) = (self.simulation, &self.history.timing);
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
        ui.raw(&format!("\n{}\n", timeline::draw(self.history, report, ui.width().unwrap_or(80))));
        ui.raw(&format!("{}\n", histogram(&report.waits)));

        let field = |name: &str, text: String| {
            ui.say_labelled(&format!("{name:<14}"), &Style::new().bold(), &text)
        };
        field("Acquisitions", report.acquisitions.to_string());
        field("Timeouts", report.timeouts.to_string());
        field("Overlaps", report.overlaps.to_string());
        field("Lost writes", format!("{} of {}", report.lost_writes, report.writes));
        for (name, number, text) in [
            (
                "Beside holds",
                report.writes_beside_holds,
                count(report.writes_beside_holds, "write"),
            ),
            ("Starved", report.starved_writers, count(report.starved_writers, "writer")),
            (
                "Stopped",
                report.stopped_writes,
                format!("{} by an ownership check", count(report.stopped_writes, "write")),
            ),
            (
                "Offsets",
                report.offsets,
                format!("{} of {} right", report.offsets - report.wrong_offsets, report.offsets),
            ),
            ("Crashes", report.crashes, report.crashes.to_string()),
            ("Swept", report.swept, report.swept.to_string()),
            ("Errors", report.errors, report.errors.to_string()),
        ] {
            if number > 0 {
                field(name, text);
            }
        }
        for (name, spread) in [("Wait", &report.waits), ("Handover", &report.handovers)] {
            if let [Some(p50), Some(p99), Some(max)] =
                [50, 99, 100].map(|percent| spread.percentile(percent))
            {
                field(name, format!("p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}"));
            }
        }
        ui.say("");
        print_verdict(ui, report, simulation.scenario);
        if self.is_model {
            ui.say(MODEL_CAVEAT);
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
    for Violation { kind, record, other, breach } in &shown {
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
                format!(
                    "{replica} was one too many to get {upload} before {other}, who asked first"
                )
            }
        };
        let why = breach.map_or(
            "No assumption of the protocol was broken: the store or the engine is at fault".into(),
            |breach| format!("An assumption of the protocol was broken: {breach}"),
        );
        ui.say_labelled(
            "FAIL  ",
            &Style::new().red().bold(),
            &format!("At {:.2?} {what}. {why}.", record.at),
        );
    }
    if report.violations.len() > shown.len() {
        ui.say(&format!(
            "      and {} more, which --json lists.",
            report.violations.len() - shown.len()
        ));
    }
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
    let rows = counts.iter().map(|&(index, count)| {
        let limit = Span(Duration::from_millis(4_u64.saturating_pow(index))).to_string();
        format!(
            "  under {limit:<7} {:<BAR_WIDTH$} {count}\n",
            "▇".repeat((count * BAR_WIDTH).div_ceil(tallest))
        )
    });
    format!("Waits for the lock\n{}", rows.collect::<String>())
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
    let in_words = |timing: &Timing| {
        let [low, high] = [timing.jitter.start(), timing.jitter.end()].map(Duration::as_millis);
        format!("{low}ms..{high}ms")
    };
    let in_millis =
        |timing: &Timing| [*timing.jitter.start(), *timing.jitter.end()].map(json::millis);
    ui.say(&format!("A stampede for each jitter, on {place}. Seed {seed}."));
    ui.say("");
    let mut table = Table::new(&["JITTER", "ACQUISITIONS", "OVERLAPS", "RATE"], "");
    for (timing, report) in trials {
        let rate = report.overlaps as f64 / report.acquisitions.max(1) as f64;
        ui.json(&json!({"type": "trial", "jitter_ms": in_millis(timing), "acquisitions": report.acquisitions, "overlaps": report.overlaps, "overlap_rate": rate}));
        let cells = [
            in_words(timing),
            report.acquisitions.to_string(),
            report.overlaps.to_string(),
            format!("{:.2}%", rate * 100.0),
        ];
        table.add(cells.map(Into::into).into(), Vec::new());
    }
    ui.table(table);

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
        "jitter_ms": smallest.map(in_millis),
    }));
    ui.say("");
    ui.say(&match smallest {
        Some(timing) => format!("The smallest range that showed no overlap, nor did any above it, is {}. {MODEL_CAVEAT} Give --latency your worst case.", in_words(timing)),
        None => format!("No range was free of overlaps. {MODEL_CAVEAT}"),
    });
    Ok(if smallest.is_some() { Exit::Done } else { Exit::Problem })
}
