//! The output of `sweep`: table rows, JSON records, the summary and the errors.
//!
//! An artifact is one entry of a store, such as a lock or a stop signal (a request to release a
//! lock). An artifact is stale if nobody uses it any more. A [`Permit`] is the permission to remove
//! one artifact. The permit contains the artifact, and the reason why the artifact is stale.

use serde::Serialize;

use crate::cli::commands::removals::{halted, outcome_name};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::json::{ArtifactRecord, Counts};
use crate::cli::present::{Cell, Column, Line, List, Suggestions, count, rows};
use crate::engine::sweep::{RemovalOutcome, SweepReport};
use crate::error::Hint;
use crate::lock::{Permit, Span};
use crate::store::Profile;

/// The warning for a sweep that found the file system full.
pub const SHORTAGE: &str = "the file system had no free inodes or space; locks were removed last, because removing a lock needs space for a mutex. Check df -i";

/// Explains why a sweep leaves some stale locks in place.
const WHY_KEPT: &str = "a server could take such a lock while it is being removed. It blocks no upload, and a later sweep removes it once its upload is complete or gone";

/// The totals over all stores, for the JSON summary.
#[derive(Default, Serialize)]
pub struct Totals {
    pub removed: u64,
    pub skipped: u64,
    pub would_remove: u64,
    pub changed: u64,
    pub busy: u64,
    pub kept: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_because: Option<&'static str>,
    pub gone: u64,
    pub failed: u64,
    pub complete: bool,
}

/// The fields that `sweep` adds to the JSON record of an artifact.
#[derive(Serialize)]
struct OutcomeFields {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept_because: Option<String>,
}

impl Totals {
    /// Adds the counts from the sweep of one store.
    pub fn add(&mut self, report: &SweepReport) {
        self.removed += report.removed;
        self.skipped += report.skipped;
        self.would_remove += report.planned;
        self.changed += report.changed;
        self.busy += report.busy;
        self.kept += report.kept;
        self.kept_because = (self.kept > 0).then_some(WHY_KEPT);
        self.gone += report.gone;
        self.failed += report.failed;
    }
}

/// Returns the JSON record for a stale artifact and the outcome of its removal.
pub fn record<'a>(
    profile: &'a Profile,
    permit: &'a Permit,
    removal: &RemovalOutcome,
) -> impl Serialize {
    let (outcome, _) = outcome_name(removal);
    let fields =
        OutcomeFields { outcome, error: error_of(removal), kept_because: why_kept(removal) };
    ArtifactRecord::new(profile, permit.artifact(), permit.verdict(), fields)
}

/// Returns an empty table with the headings for `sweep`.
pub fn table() -> List {
    List::new(&[Column::Id, Column::Whole("OUTCOME"), Column::Whole("AGE"), Column::Note("REASON")])
}

/// Returns the table row for a stale artifact. If the removal failed, or the sweep decided to keep
/// the artifact, the last column says why. Otherwise that column says why the artifact is stale.
pub fn row(permit: &Permit, removal: &RemovalOutcome) -> Line {
    let artifact = permit.artifact();
    let (outcome, color) = outcome_name(removal);
    let why_it_stays = error_of(removal).or_else(|| why_kept(removal));
    let reason = why_it_stays.unwrap_or_else(|| rows::note(artifact, permit.verdict()));
    let (id, age) = (rows::subject(artifact), artifact.age());
    vec![id.into(), Cell::colored(outcome, color), age.into(), reason.into()].into()
}

/// Returns the error message, if the removal failed.
fn error_of(removal: &RemovalOutcome) -> Option<String> {
    match removal {
        RemovalOutcome::Failed(error) => Some(error.to_string()),
        _ => None,
    }
}

/// Returns the reason, if the sweep decided to keep the stale artifact.
fn why_kept(removal: &RemovalOutcome) -> Option<String> {
    match removal {
        RemovalOutcome::Kept(why) => Some(why.to_string()),
        _ => None,
    }
}

/// Returns the warning for a `--lock-age` that is shorter than the store's lease time, which is how
/// long a lock lasts without a renewal.
pub fn low_lock_age(profile: &Profile) -> String {
    format!(
        "--lock-age is below the lease time of {}, so a server whose clock is slow could lose a live lock",
        Span(profile.timing.lease)
    )
}

/// Returns the line that ends the sweep of one store: how many artifacts were removed, seen and
/// left in place.
pub fn summary_line(report: &SweepReport, profile: &Profile, is_dry_run: bool) -> String {
    let mut line = if is_dry_run {
        format!("Would remove {} from {}.", report.planned, profile.name)
    } else {
        format!("Removed {} from {}.", report.removed, profile.name)
    };
    let mut seen = Vec::from_iter(Counts::from(&report.counts).in_words());
    if report.skipped > 0 {
        seen.push(format!("{} too new to be stale", report.skipped));
    }
    if seen.is_empty() {
        line += " Saw no locks or stop signals.";
    } else {
        line += &format!(" Saw {}.", seen.join(", "));
    }
    if report.changed + report.gone > 0 {
        line += &format!(" {} changed or disappeared meanwhile.", report.changed + report.gone);
    }
    if report.busy > 0 {
        line += &format!(" {} stayed busy; the next sweep will try again.", report.busy);
    }
    if report.kept > 0 {
        let kept = if is_dry_run { "Would keep" } else { "Kept" };
        line += &format!(" {kept} {}: {WHY_KEPT}.", report.kept);
    }
    line
}

/// Returns the errors of a sweep. There is one error if removals failed, one if artifacts could not
/// be read, and one if the sweep stopped early.
pub fn failures(
    report: &SweepReport,
    max_delete: Option<u64>,
    store: &str,
    suggestions: &Suggestions,
) -> Vec<Failure> {
    let mut failures = Vec::new();
    if let Some(error) = &report.first_failure {
        let removals = count(report.failed, "removal");
        let message = format!("{removals} failed; the first error was: {error}");
        failures.push(Failure { exit: Exit::Incomplete, message, ..error.clone().into() });
    }
    if report.counts.unreadable() > 0 {
        let artifacts = count(report.counts.unreadable(), "item");
        failures.push(Failure::new(
            Exit::Incomplete,
            format!("{artifacts} could not be read, and stayed in place"),
            see_the_unread(suggestions),
        ));
    }
    let run = format!("the sweep of {store}");
    failures.extend(report.halt.as_ref().map(|halt| halted(halt, max_delete, &run, "stale")));
    failures
}

/// Returns a hint with the `ls` command that lists the unreadable artifacts.
pub fn see_the_unread(suggestions: &Suggestions) -> Hint {
    Hint::command("see which and why", &suggestions.command("ls", None, &["--state", "unknown"]))
}
