//! The results of a prune, the operation that deletes abandoned uploads.

use std::collections::BTreeMap;

use crate::engine::sweep::{Halt, RemovalOutcome};
use crate::engine::uploads::{UploadStatus, UploadTotal};
use crate::lock::ReasonToKeep;
use crate::store::{Error, ErrorKind};

/// What a prune did with an upload.
#[derive(Clone, Debug)]
pub enum PruneOutcome {
    /// The upload was kept for this reason.
    Kept(ReasonToKeep),
    /// An earlier prune gave the upload a temporary name, and was killed before it deleted the
    /// upload. The name has been restored (or would be, in a dry run), and the upload is kept for
    /// the given reason.
    PutBack(ReasonToKeep),
    /// The prune tried or planned to delete the upload, or could not read or find it. The value
    /// says what happened.
    Deletion(RemovalOutcome),
}

impl PruneOutcome {
    /// Returns the error, if the upload could not be read or deleted.
    pub fn failure(&self) -> Option<&Error> {
        match self {
            Self::Deletion(RemovalOutcome::Failed(error)) => Some(error),
            _ => None,
        }
    }
}

/// What a prune saw and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneReport {
    /// How many uploads were examined.
    pub examined: u64,
    /// The uploads that were deleted.
    pub removed: UploadTotal,
    /// The uploads that a real run would delete. Only a dry run sets this total.
    pub planned: UploadTotal,
    /// How many uploads were kept, for each reason.
    pub kept: BTreeMap<ReasonToKeep, u64>,
    /// How many uploads got their name back after a killed prune had left them under a temporary
    /// name.
    pub put_back: u64,
    /// How many uploads were not deleted because they, or their lock, changed after the decision.
    pub changed: u64,
    /// How many uploads no longer existed.
    pub gone: u64,
    /// How many uploads could not be read or deleted.
    pub failed: u64,
    /// How many of the `failed` uploads failed because the store did not answer. The store may have
    /// deleted them anyway.
    pub unanswered: u64,
    /// The error of the first upload that failed.
    pub first_failure: Option<Error>,
    /// Why the prune ended early, if it did.
    pub halt: Option<Halt>,
}

impl PruneReport {
    /// Returns the report of a prune that ended with `error` before it examined any upload.
    pub(super) fn failed(error: Error) -> Self {
        Self { halt: Some(Halt::Failed(error)), ..Self::default() }
    }

    /// Returns how many deletions count towards the maximum number of deletions (the cap).
    /// Deletions that the store did not answer are included, because they may have happened.
    pub(crate) fn counted_against_cap(&self) -> u64 {
        self.removed.count + self.planned.count + self.unanswered
    }

    /// Adds to this report the uploads that the dry run `plan` left unchanged. A real run may
    /// handle only the uploads that `plan` would change. Call this method after such a run, so that
    /// the report covers all the uploads.
    pub(crate) fn add_unchanged_uploads_from(&mut self, plan: Self) {
        self.examined += plan.examined - plan.planned.count - plan.put_back;
        for (why, count) in plan.kept {
            *self.kept.entry(why).or_default() += count;
        }
        self.gone += plan.gone;
        self.failed += plan.failed;
        self.first_failure = self.first_failure.take().or(plan.first_failure);
        self.halt = self.halt.take().or(plan.halt);
    }

    /// Counts one examined upload under its outcome, `pruned`.
    pub(super) fn add(&mut self, status: &UploadStatus, pruned: &PruneOutcome) {
        self.examined += 1;
        match pruned {
            PruneOutcome::Kept(why) => *self.kept.entry(*why).or_default() += 1,
            PruneOutcome::PutBack(_) => self.put_back += 1,
            PruneOutcome::Deletion(RemovalOutcome::Removed) => {
                self.removed += UploadTotal::of(status)
            }
            PruneOutcome::Deletion(RemovalOutcome::WouldRemove) => {
                self.planned += UploadTotal::of(status)
            }
            PruneOutcome::Deletion(
                RemovalOutcome::Changed | RemovalOutcome::Busy | RemovalOutcome::Kept(_),
            ) => self.changed += 1,
            PruneOutcome::Deletion(RemovalOutcome::Gone) => self.gone += 1,
            PruneOutcome::Deletion(RemovalOutcome::Failed(error)) => {
                self.failed += 1;
                self.unanswered += u64::from(error.kind() == ErrorKind::Unavailable);
                self.first_failure.get_or_insert_with(|| error.clone());
            }
        }
    }
}
