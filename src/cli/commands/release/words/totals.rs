//! The totals of a `release` command, and its failures grouped by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::net::SocketAddr;

use serde::Serialize;

use crate::cli::failure::Failure;
use crate::cli::present::count;
use crate::engine::release::{ReleaseOutcome, ReleasePlan, WhyNotDisconnected};
use crate::lock::UploadId;

/// The JSON record for one upload.
#[derive(Serialize)]
#[serde(tag = "type", rename = "release")]
pub struct Record<'a> {
    pub(super) store: &'a str,
    pub(super) id: UploadId,
    pub outcome: &'static str,
    pub(super) holder: Option<String>,
    pub(super) message: String,
    pub(super) waited_ms: Option<i64>,
    /// The address of the client whose connection was ended.
    pub peer: Option<SocketAddr>,
}

impl Record<'_> {
    /// Returns the upload's id and the full message, for the release of a single upload.
    pub(super) fn line(&self) -> String {
        format!("{}: {}", self.id, self.message)
    }

    /// Returns the upload's id, the outcome's name and the address of any disconnected client. A
    /// release of several uploads prints this line instead of the full message.
    pub(super) fn short_line(&self) -> String {
        let peer = self.peer.map(|peer| format!(" ({peer})")).unwrap_or_default();
        format!("{}: {}{peer}", self.id, self.outcome)
    }
}

/// The JSON summary: the number of uploads with each kind of result.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    released: u64,
    asked: u64,
    not_held: u64,
    still_held: u64,
    not_stalled: u64,
    not_confirmed: u64,
    errors: u64,
}

/// The counts and the failures of all uploads in one `release` command.
#[derive(Default)]
pub struct Totals {
    pub summary: Summary,
    /// How many uploads had each outcome, by its name.
    outcomes: BTreeMap<&'static str, usize>,
    has_forced_a_lock: bool,
    failures: Vec<Failures>,
}

/// A group of uploads that failed in the same way, and so get the same hint.
pub(super) struct Failures {
    outcome: &'static str,
    pub ids: Vec<UploadId>,
    /// How the first upload of the group failed.
    pub first: Setback,
    /// The full message for the first upload.
    first_line: String,
}

/// How a release failed: with an error, or with an outcome that is not a success.
pub(super) enum Setback {
    Error(Failure),
    Outcome(Box<ReleasePlan>, ReleaseOutcome),
}

impl Totals {
    /// Adds one to the number of uploads with this outcome. These numbers appear in the summary
    /// line that [`Self::line`] returns. The JSON summary is not changed.
    pub(super) fn count_outcome_name(&mut self, outcome: &'static str) {
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    /// Counts an upload whose release failed with an error, and saves the failure.
    pub(super) fn count_error(&mut self, record: &Record, failure: &Failure) {
        self.count_outcome_name(record.outcome);
        self.summary.errors += 1;
        self.add_failure(record, Setback::Error(failure.clone()));
    }

    /// Counts an upload in the text summary and the JSON summary. If the outcome is not a success,
    /// also saves it as a failure.
    pub(super) fn count_outcome(
        &mut self,
        record: &Record,
        plan: &ReleasePlan,
        outcome: &ReleaseOutcome,
    ) {
        self.count_outcome_name(record.outcome);
        let summary = &mut self.summary;
        let counter = match outcome {
            ReleaseOutcome::Asked(_) => &mut summary.asked,
            ReleaseOutcome::NotStalled => &mut summary.not_stalled,
            ReleaseOutcome::NotHeld(_) | ReleaseOutcome::NoSuchUpload => &mut summary.not_held,
            _ if outcome.lacks_confirmation() => &mut summary.not_confirmed,
            _ if outcome.has_freed_the_upload() => &mut summary.released,
            _ => &mut summary.still_held,
        };
        *counter += 1;
        self.has_forced_a_lock |= matches!(outcome, ReleaseOutcome::Forced);
        if !outcome.is_success() {
            self.add_failure(record, Setback::Outcome(Box::new(plan.clone()), outcome.clone()));
        }
    }

    /// Adds the upload to the group of uploads that failed in the same way, or starts a new group.
    fn add_failure(&mut self, record: &Record, setback: Setback) {
        let Record { outcome, id, .. } = record;
        let is_alike = |it: &&mut Failures| it.outcome == *outcome && it.first.is_like(&setback);
        match self.failures.iter_mut().find(is_alike) {
            Some(failures) => failures.ids.push(id.clone()),
            None => self.failures.push(Failures {
                outcome,
                ids: vec![id.clone()],
                first: setback,
                first_line: record.line(),
            }),
        }
    }

    /// Returns the summary line, such as "40 uploads: 38 disconnected, 2 not-stalled".
    pub fn line(&self) -> String {
        let mut outcomes = Vec::from_iter(&self.outcomes);
        outcomes.sort_by_key(|&(_, uploads)| Reverse(uploads));
        let parts: Vec<_> =
            outcomes.iter().map(|(name, uploads)| format!("{uploads} {name}")).collect();
        format!("{}: {}", count(self.outcomes.values().sum::<usize>(), "upload"), parts.join(", "))
    }

    pub(super) fn has_forced_a_lock(&self) -> bool {
        self.has_forced_a_lock
    }

    /// Returns the largest group of uploads that failed in the same way, or `None` if none failed.
    pub(super) fn commonest_failure(&self) -> Option<&Failures> {
        self.failures.iter().min_by_key(|failures| Reverse(failures.ids.len()))
    }
}

impl Failures {
    /// Returns the error message for the group: the first upload's message, and the number of
    /// uploads if there are several.
    pub fn message(&self) -> String {
        match self.ids.len() {
            1 => self.first_line.clone(),
            uploads => format!("{uploads} uploads ended in the same way as {}", self.first_line),
        }
    }
}

impl Setback {
    /// Whether two failures have the same cause. All errors count as one cause. This also returns
    /// true if only one of the two is a `Setback::Error`. So the caller must first check that their
    /// outcome names are equal.
    fn is_like(&self, other: &Self) -> bool {
        use ReleaseOutcome::{NotConfirmed, NotDisconnected};
        let (Self::Outcome(_, ours), Self::Outcome(_, theirs)) = (self, other) else { return true };
        match (ours, theirs) {
            (
                NotDisconnected(WhyNotDisconnected::Unidentified(ours)),
                NotDisconnected(WhyNotDisconnected::Unidentified(theirs)),
            ) => discriminant(ours) == discriminant(theirs),
            (NotDisconnected(ours), NotDisconnected(theirs)) => {
                discriminant(ours) == discriminant(theirs)
            }
            (NotConfirmed(ours), NotConfirmed(theirs)) => {
                discriminant(ours) == discriminant(theirs)
            }
            _ => discriminant(ours) == discriminant(theirs),
        }
    }
}
