//! An operator who wants to lock an upload (to take a hold) may have to ask a server to release its
//! lock first. This module decides whether we may ask without the operator's confirmation.

use super::release::{Release, ReleasePlan};
use crate::lock::{Artifact, STALL, UploadId};
use crate::store::{Result, View};

/// The kind of holder that would get our stop signal (a request to release the lock) if we wrote
/// one now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    /// We see no holder that would obey a stop signal.
    Unseen,
    /// A server that shows no sign of work.
    Idle,
    /// A server that is working. A new holder also counts, because we cannot tell yet whether it is
    /// working.
    Healthy,
}

/// Tracks who holds one upload while a hold waits for it.
#[derive(Default)]
pub(super) struct HolderWatch {
    /// The locks that we found at the first check.
    initial_locks: Option<Vec<Artifact>>,
}

impl HolderWatch {
    /// Reads the upload's locks, and returns whether their holder is working, is idle, or cannot be
    /// seen. The first call also remembers the locks, so that later calls can recognise a new
    /// holder.
    pub async fn look(&mut self, view: &View, id: &UploadId) -> Result<Holder> {
        let plan = plan_release(view, id).await?;
        let locks = || plan.targets.iter().map(|target| &target.artifact);
        let initial_locks = self.initial_locks.get_or_insert_with(|| locks().cloned().collect());
        // A new holder counts as healthy, because a client that has just resumed has had no time to
        // send anything.
        let is_newcomer = |lock: &Artifact| {
            !initial_locks.iter().any(|earlier| earlier.has_same_holder(lock))
                && lock.age().is_none_or(|age| age < STALL)
        };
        // A plan that already has an outcome has nothing to do, so it would write no stop signal.
        Ok(if plan.outcome.is_some() || !plan.asks() {
            Holder::Unseen
        } else if plan.activity.is_some() || locks().any(is_newcomer) {
            Holder::Healthy
        } else {
            Holder::Idle
        })
    }
}

/// Returns the plan that the `release` command would make for freeing the upload. This way, `hold`
/// and `release` agree on which requests are healthy.
pub(super) async fn plan_release(view: &View, id: &UploadId) -> Result<ReleasePlan> {
    Release::default().plan_visible(view, id).await
}
