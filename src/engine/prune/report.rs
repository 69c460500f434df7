//! What a prune has done.

use std::collections::BTreeMap;

use crate::engine::{Halt, RemovalOutcome, UploadStatus, UploadTotal};
use crate::lock::ReasonToKeep;
use crate::store::{Error, ErrorKind};

/// What became of an upload.
#[derive(Clone, Debug)]
pub enum PruneOutcome {
    Kept(ReasonToKeep),
    /// A killed prune had set it aside. It is kept, and in its place again.
    PutBack(ReasonToKeep),
    /// As for a stale artifact.
    Deletion(RemovalOutcome),
}

impl PruneOutcome {
    pub fn failure(&self) -> Option<&Error> {
        match self {
            Self::Deletion(RemovalOutcome::Failed(error)) => Some(error),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneReport {
    pub examined: u64,
    pub removed: UploadTotal,
    /// What a plan would remove.
    pub planned: UploadTotal,
    pub kept: BTreeMap<ReasonToKeep, u64>,
    pub put_back: u64,
    pub changed: u64,
    pub gone: u64,
    pub failed: u64,
    /// The failed deletions that the store never answered. Each may have happened all the same.
    pub unanswered: u64,
    pub first_failure: Option<Error>,
    /// Why it ended early, if it did.
    pub halt: Option<Halt>,
}

impl PruneReport {
    pub(super) fn failed(error: Error) -> Self {
        Self { halt: Some(Halt::Failed(error)), ..Self::default() }
    }

    /// How much of the cap on deletions has been used.
    pub(super) fn counted_against_cap(&self) -> u64 {
        self.removed.count + self.planned.count + self.unanswered
    }

    /// For a run of just the uploads that `plan` would change, adds what that said of the others.
    pub(crate) fn add_what_was_left_by(&mut self, plan: Self) {
        self.examined += plan.examined - plan.planned.count - plan.put_back;
        for (why, count) in plan.kept {
            *self.kept.entry(why).or_default() += count;
        }
        self.gone += plan.gone;
        self.failed += plan.failed;
        self.first_failure = self.first_failure.take().or(plan.first_failure);
        self.halt = self.halt.take().or(plan.halt);
    }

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
