//! The output of `ls`: table rows, JSON records, the summary and the warnings.

use std::time::Duration;

use serde::Serialize;

use crate::cli::each_store::Runs;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::json::{ArtifactRecord, Counts, UploadFields};
use crate::cli::present::{Column, Line, List, count, rows, uploads};
use crate::engine::{Finding, ScanCounts};
use crate::lock::{LocksSeen, Span, State, Upload};
use crate::store::{Error, Profile};

pub const COST_OF_SORTING: &str = "Sorting keeps every row in memory, about 500 bytes each. --json without --sort streams, and --summary only counts.";

/// One row of the listing: an artifact with its state, and its upload if we have read the upload.
/// An artifact is a lock, a request to release a lock, or another entry in the store.
pub struct Row {
    pub finding: Finding,
    pub upload: Option<Box<Upload>>,
}

/// The totals for one store, and the facts that its warnings need.
#[derive(Default)]
pub struct Listed {
    pub counts: ScanCounts,
    /// Like `counts`, but a hold that has two locks is counted once, as in the table.
    pub counts_in_words: ScanCounts,
    pub rows: u64,
    pub stalled_for: Option<Duration>,
    /// The first error from reading an upload. `--stalled-for` could not check that upload.
    pub unread_upload: Option<Error>,
    /// The number of locked uploads for which we cannot tell whether they have stalled, that is,
    /// stopped receiving bytes.
    pub undecided: u64,
    /// Whether we listed an upload as stalled although the store does not show each byte when it
    /// arrives. Such an upload may in fact still be receiving bytes.
    pub sees_only_parts: bool,
    /// Whether a listed upload has stored nothing for `--stalled-for`, but may not be stalled.
    pub has_a_doubtful_stall: bool,
}

#[derive(Serialize)]
struct WithUpload<'a> {
    upload: Option<UploadFields<'a>>,
}

#[derive(Serialize)]
struct Totals {
    listed: u64,
}

/// Returns the JSON record with the totals over all stores. `listed` is the number of rows.
pub fn summary(runs: &Runs, listed: u64) -> impl Serialize {
    runs.summary(Totals { listed })
}

/// Returns an empty table with the headings for `ls`.
pub fn table(with_progress: bool) -> List {
    let progress = [Column::Whole("DONE"), Column::Whole("IDLE")];
    let progress = if with_progress { &progress[..] } else { &[] };
    List::new(&[&rows::COLUMNS, progress, &[Column::File, Column::Note("NOTE")]].concat())
}

impl Row {
    /// Formats the row for the table.
    pub fn line(&self, with_progress: bool) -> Line {
        let (Finding { artifact, verdict }, upload) = (&self.finding, self.upload.as_deref());
        let mut cells = rows::cells(&self.finding);
        if with_progress {
            let idle = upload.and_then(|it| it.last_bytes_at).map(|at| artifact.seen_at.since(at));
            cells.extend([upload.and_then(uploads::percent_of).into(), idle.into()]);
        }
        cells.extend([
            upload.and_then(rows::file_name).into(),
            rows::note(artifact, verdict).into(),
        ]);
        cells.into()
    }

    /// Formats the row as a JSON record. The record has an `upload` field only if `with_upload` is
    /// true.
    pub fn record<'a>(&'a self, profile: &'a Profile, with_upload: bool) -> impl Serialize {
        let upload = self.upload.as_deref().map(Into::into);
        let more = with_upload.then_some(WithUpload { upload });
        ArtifactRecord::new(profile, &self.finding.artifact, &self.finding.verdict, more)
    }
}

impl Listed {
    /// Returns the artifact counts and the store's address as text, or `None` if there is nothing
    /// to count.
    fn counts(&self, profile: &Profile) -> Option<String> {
        Some(format!("{} in {}", Counts::from(&self.counts_in_words).in_words()?, profile.name))
    }

    /// Returns the summary line, which follows the table. `is_summary_only` means that `--summary`
    /// was given, so there is no table. `lists_foreign` means that `--all` was given, so the table
    /// includes foreign entries (those that servers do not write).
    pub fn summary_line(
        &self,
        profile: &Profile,
        is_summary_only: bool,
        lists_foreign: bool,
    ) -> String {
        let Some(counts) = self.counts(profile) else {
            let locks_seen = profile.identity.sees_locks();
            return locks_seen.map_or_else(|missing| missing.why, |proof| no_locks(profile, proof));
        };
        let hidden = self.counts_in_words.total().saturating_sub(self.rows);
        if let Some(limit) = self.stalled_for {
            let is_sure =
                !self.has_a_doubtful_stall && self.check_stalls_are_known(profile).is_ok();
            let state = if is_sure { "stalled" } else { "seen to store nothing" };
            format!("{counts} ({} {state} for {})", self.rows, Span(limit))
        } else if hidden == 0 || is_summary_only {
            counts
        } else if hidden == self.counts.count(State::Foreign) && !lists_foreign {
            format!("{counts} (--all lists the foreign entries)")
        } else {
            format!("{counts} ({} listed)", self.rows)
        }
    }

    /// Returns the summary line for a scan that failed, or `None` if nothing was read before that.
    pub fn line_after_a_failure(&self, profile: &Profile) -> Option<String> {
        Some(format!("{}, before the listing failed", self.counts(profile)?))
    }

    /// Returns a warning if an upload that is listed as stalled may only be slow.
    pub fn warning(&self, profile: &Profile) -> Option<String> {
        self.sees_only_parts.then(|| profile.server.why_progress_is_hidden.into())
    }

    /// Fails if `--stalled-for` was given, and we cannot tell whether some uploads have stalled.
    pub fn check_stalls_are_known(&self, profile: &Profile) -> Result<(), Failure> {
        if self.stalled_for.is_none() {
            return Ok(());
        }
        if let Err(missing) = profile.identity.sees_requests()
            && self.counts.has_unseen_locks()
        {
            return Err(Error::for_lack_of("stalled uploads cannot be found", &missing).into());
        }
        if self.undecided == 0 {
            return Ok(());
        }
        let uploads = count(self.undecided, "locked upload");
        Err(Failure::new(
            Exit::Refused,
            format!(
                "this store does not show whether {uploads} received bytes, so --stalled-for leaves them out"
            ),
            "ls --uploads lists them. Release an upload only if its client is gone",
        ))
    }

    /// Fails if we could not read an artifact, or could not read an upload that `--stalled-for`
    /// needed to check.
    pub fn check_all_was_read(&self, profile: &Profile) -> Result<(), Failure> {
        if let Some(error) = &self.unread_upload {
            let message = format!("cannot tell whether some uploads have stalled: {error}");
            return Err(Failure {
                message,
                exit: Exit::Incomplete,
                hint: error.typed_hint().cloned(),
            });
        }
        match self.counts.unreadable() {
            0 => Ok(()),
            unread => Err(Failure::new(
                Exit::Incomplete,
                format!("{} in {} could not be read", count(unread, "item"), profile.name),
                "--state unknown lists them with the cause; on disk, run tuslock as the server's user",
            )),
        }
    }
}

/// Says that the store has no locks.
fn no_locks(profile: &Profile, _: LocksSeen) -> String {
    format!("No locks or stop signals in {}", profile.name)
}
