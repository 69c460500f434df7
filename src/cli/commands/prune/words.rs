//! The output of `prune`, the command that deletes abandoned uploads: table rows, JSON records, the
//! summary and the errors.

use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::commands::removals::{halted, outcome_name};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::uploads::{self, Record, amount};
use crate::cli::present::{Cell, Column, Line, List, count};
use crate::engine::prune::{PruneOutcome, PruneReport};
use crate::engine::sweep::Halt;
use crate::engine::uploads::UploadStatus;
use crate::lock::ReasonToKeep;
use crate::store::Profile;

/// On some servers, only the file size shows that an upload is unfinished. This is the warning for
/// those servers. A hook is application code that the server runs.
pub const ONLY_SIZES: &str = "This server does not record that an upload has finished. If a hook, an application or a restore makes a finished file smaller, the upload looks unfinished.";
/// The advice that follows [`ONLY_SIZES`].
pub const NEEDS_TRUST: &str = "If that cannot happen here, use --trust-sizes together with --yes.";

#[derive(Serialize)]
struct OutcomeFields {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Summary {
    removed: u64,
    removed_bytes: u64,
    would_remove: u64,
    would_remove_bytes: u64,
    kept: u64,
    put_back: u64,
    changed: u64,
    gone: u64,
    failed: u64,
    errors: u64,
    complete: bool,
}

/// Returns the JSON record for one upload and what the prune did with it.
pub fn record<'a>(
    profile: &'a Profile,
    status: &'a UploadStatus,
    result: &PruneOutcome,
) -> impl Serialize {
    let fields = match result {
        PruneOutcome::Kept(why) | PruneOutcome::PutBack(why) => {
            OutcomeFields { outcome: "kept", reason: Some(why.reason()) }
        }
        PruneOutcome::Deletion(outcome) => {
            OutcomeFields { outcome: outcome_name(outcome).0, reason: None }
        }
    };
    Record::new(profile, status, fields).with_error(result.failure())
}

/// Returns the JSON record with the totals of the prune.
pub fn summary(report: &PruneReport) -> impl Serialize {
    Summary {
        removed: report.removed.count,
        removed_bytes: report.removed.bytes,
        would_remove: report.planned.count,
        would_remove_bytes: report.planned.bytes,
        kept: report.kept.values().sum::<u64>() + report.put_back,
        put_back: report.put_back,
        changed: report.changed,
        gone: report.gone,
        failed: report.failed,
        errors: errors(report),
        complete: report.halt.is_none() && report.failed == 0,
    }
}

/// Returns the number of errors: one for each upload that could not be read or deleted, and one
/// more if an error stopped the prune.
pub fn errors(report: &PruneReport) -> u64 {
    report.failed + u64::from(matches!(report.halt, Some(Halt::Failed(_))))
}

/// Returns an empty table with the headings for `prune`.
pub fn table() -> List {
    use Column::{File, Id, Note, Whole};
    List::new(&[
        Id,
        Whole("OUTCOME"),
        Whole("DONE"),
        Whole("SIZE"),
        Whole("IDLE"),
        File,
        Note("REASON"),
    ])
}

/// Returns the table row for one upload, with the reason if it was kept or could not be deleted.
pub fn row(status: &UploadStatus, result: &PruneOutcome) -> Line {
    let mut notes = Vec::<String>::new();
    let outcome = match result {
        PruneOutcome::Kept(why) => {
            notes.push(why.reason().into());
            "kept".into()
        }
        PruneOutcome::PutBack(why) => {
            // An earlier prune renamed the upload ("set it aside"), and was killed before it
            // deleted the upload. This prune restores the old name.
            notes.push(format!("{}; a killed prune had set it aside", why.reason()));
            "kept".into()
        }
        PruneOutcome::Deletion(outcome) => {
            let (word, color) = outcome_name(outcome);
            Cell::colored(word, color)
        }
    };
    notes.extend(result.failure().filter(|_| status.failure.is_none()).map(ToString::to_string));
    Line::from(vec![
        status.id.as_str().into(),
        outcome,
        uploads::percent(status).into(),
        uploads::size(status).into(),
        status.idle().into(),
        uploads::title(status).into(),
        notes.join("; ").into(),
    ])
}

/// Returns the text of the confirmation prompt. `lacks_trust_in_sizes` means that only the file
/// size shows that an upload is unfinished. The prompt then also asks the operator to confirm that
/// nothing makes finished files smaller.
pub fn question(plan: &PruneReport, lacks_trust_in_sizes: bool) -> String {
    let uploads = count(plan.planned.count, "unfinished upload");
    let deletion = format!("{uploads} permanently, and free {}?", HumanBytes(plan.planned.bytes));
    if lacks_trust_in_sizes {
        format!("Are you sure that nothing makes finished files smaller? If so, delete {deletion}")
    } else {
        format!("Delete {deletion}")
    }
}

/// Returns the line that ends a prune: how much was deleted, and how many uploads were kept and
/// why.
pub fn summary_line(report: &PruneReport, profile: &Profile, is_dry_run: bool) -> String {
    let (verb, totals) =
        if is_dry_run { ("Would remove", report.planned) } else { ("Removed", report.removed) };
    let mut line = format!("{verb} {}, from {}.", amount(totals), profile.name);
    let kept: Vec<_> =
        report.kept.iter().map(|(why, count)| format!("{count} {}", why.reason())).collect();
    if !kept.is_empty() {
        line += &format!(" Kept {}.", kept.join(", "));
    }
    if report.kept.contains_key(&ReasonToKeep::NotYetExpired) {
        line += " --ignore-expiry also deletes those that are not yet expired.";
    }
    // `put_back` counts the uploads that a killed prune had renamed. These uploads get their old
    // name back.
    if report.put_back > 0 {
        let verb = if is_dry_run { "Would put" } else { "Put" };
        line += &format!(" {verb} back {} that a killed prune had renamed.", report.put_back);
    }
    if report.changed + report.gone > 0 {
        line += &format!(" {} changed meanwhile or did not exist.", report.changed + report.gone);
    }
    line
}

/// Returns up to two errors: one if some uploads could not be read or deleted, and one if the prune
/// stopped early.
pub fn failures(report: &PruneReport, max_delete: Option<u64>) -> Vec<Failure> {
    let failed = report.first_failure.as_ref().map(|error| {
        let message =
            format!("{} failed; the first error was: {error}", count(report.failed, "upload"));
        Failure { exit: Exit::Incomplete, message, ..error.clone().into() }
    });
    let halted =
        report.halt.as_ref().map(|halt| halted(halt, max_delete, "the prune", "abandoned"));
    failed.into_iter().chain(halted).collect()
}
