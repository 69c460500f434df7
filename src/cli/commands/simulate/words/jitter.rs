//! The output of `--find-jitter`: how much jitter a store without conditional writes needs. Jitter
//! is the random pause between writing a lease (a lock that expires) and reading it back.
//!
//! A trial is one simulation with one jitter range. An overlap means that two replicas (simulated
//! servers) held the same lock at the same time. A violation is any failure of the lock, such as an
//! overlap.

use serde_json::json;

use super::MODEL_CAVEAT;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Page, Part, Table, json};
use crate::lock::Timing;
use crate::sim::Report;

/// Builds the output from `trials`, which are ordered from the smallest jitter to the largest.
/// Fails if no trial had an overlap, because then the trials do not show how much jitter is needed.
/// `place` describes where the trials ran. The returned exit is `Problem` if no range was safe.
pub fn page(place: &str, seed: u64, trials: &[(Timing, Report)]) -> Result<(Page, Exit), Failure> {
    if trials.iter().all(|(_, report)| report.overlaps == 0) {
        let why = "there was no overlap even with a jitter of zero, so these runs prove nothing";
        return Err(Failure::usage(why, "raise --duration, --replicas or --latency"));
    }
    let mut page = Page::default();
    page.say(format!("One stampede run for each jitter range, on {place}. Seed {seed}."));
    page.say("");
    add_trials(&mut page, trials);

    // A range counts as safe only if its trial and the trials of all larger ranges acquired a lock
    // and had no violation. If a larger range had a violation, we assume that the smaller range
    // passed only by luck.
    let safe_trials = trials
        .iter()
        .rev()
        .take_while(|(_, report)| report.acquisitions > 0 && report.violations.is_empty());
    let smallest = safe_trials.last().map(|(timing, _)| timing);
    let total =
        |field: fn(&Report) -> u64| trials.iter().map(|(_, report)| field(report)).sum::<u64>();
    page.record(&json!({
        "type": "summary",
        "model": true,
        "seed": seed,
        "acquisitions": total(|report| report.acquisitions),
        "overlaps": total(|report| report.overlaps),
        "lost_writes": total(|report| report.lost_writes),
        "jitter_ms": smallest.map(jitter_in_millis),
    }));
    page.say("");
    let Some(smallest) = smallest else {
        page.say(format!("No range was free of overlaps. {MODEL_CAVEAT}"));
        return Ok((page, Exit::Problem));
    };
    let range = jitter_in_words(smallest);
    page.say(format!(
        "No overlap occurred with a jitter of {range} or any larger range. {MODEL_CAVEAT} Set --latency to your worst case."
    ));
    Ok((page, Exit::Done))
}

/// Adds a table row and a JSON record to `page` for each jitter range that was tried.
fn add_trials(page: &mut Page, trials: &[(Timing, Report)]) {
    let mut table = Table::new(&["JITTER", "ACQUISITIONS", "OVERLAPS", "RATE"], "");
    for (timing, report) in trials {
        let rate = report.overlaps as f64 / report.acquisitions.max(1) as f64;
        page.record(&json!({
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
    page.0.push(Part::Table(table));
}

/// Formats the jitter range as text, such as `20ms..60ms`.
fn jitter_in_words(timing: &Timing) -> String {
    format!("{}ms..{}ms", timing.jitter.start().as_millis(), timing.jitter.end().as_millis())
}

/// Returns the shortest and the longest jitter in milliseconds, for JSON output.
fn jitter_in_millis(timing: &Timing) -> [Option<i64>; 2] {
    [*timing.jitter.start(), *timing.jitter.end()].map(json::millis)
}
