//! What a prune has done.

use std::collections::BTreeMap;

use crate::engine::{Halt, Share, Swept, UploadStatus};
use crate::lock::ReasonToKeep;
use crate::store::{Error, ErrorKind};

/// What became of an upload.
#[derive(Clone, Debug)]
pub(crate) enum Pruned {
    Kept(ReasonToKeep),
    /// A killed prune had set it aside. It is kept, and in its place again.
    PutBack(ReasonToKeep),
    /// As for a stale artifact.
    Swept(Swept),
}

impl Pruned {
    pub fn failure(&self) -> Option<&Error> {
        match self {
            Self::Swept(Swept::Failed(error)) => Some(error),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PruneReport {
    pub examined: u64,
    pub removed: Share,
    /// What a plan would remove.
    pub planned: Share,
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
    /// How much of the cap on deletions has been used.
    pub(super) fn counted_against_cap(&self) -> u64 {
        self.removed.count + self.planned.count + self.unanswered
    }

    /// For a run of just the uploads that `plan` would change, adds what that said of the others.
    pub fn add_what_was_left_by(&mut self, plan: Self) {
        self.examined += plan.examined - plan.planned.count - plan.put_back;
        for (why, count) in plan.kept {
            *self.kept.entry(why).or_default() += count;
        }
        self.gone += plan.gone;
        self.failed += plan.failed;
        self.first_failure = self.first_failure.take().or(plan.first_failure);
        self.halt = self.halt.take().or(plan.halt);
    }

    pub(super) fn add(&mut self, status: &UploadStatus, pruned: &Pruned) {
        self.examined += 1;
        match pruned {
            Pruned::Kept(why) => *self.kept.entry(*why).or_default() += 1,
            Pruned::PutBack(_) => self.put_back += 1,
            Pruned::Swept(Swept::Removed) => self.removed += Share::of(status),
            Pruned::Swept(Swept::WouldRemove) => self.planned += Share::of(status),
            Pruned::Swept(Swept::Changed | Swept::Busy | Swept::Kept(_)) => self.changed += 1,
            Pruned::Swept(Swept::Gone) => self.gone += 1,
            Pruned::Swept(Swept::Failed(error)) => {
                self.failed += 1;
                self.unanswered += u64::from(error.kind() == ErrorKind::Unavailable);
                self.first_failure.get_or_insert_with(|| error.clone());
            }
        }
    }
}
