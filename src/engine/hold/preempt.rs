//! Decides whether a hold that has no yes from the operator may ask a server to let go.

use crate::engine::{Release, ReleasePlan};
use crate::lock::{Artifact, STALL, UploadId};
use crate::store::{Result, View};

/// The uploads whose healthy requests the operator has agreed to interrupt. A request is healthy if
/// its upload is moving, complete or being downloaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Consent {
    /// None. Only a holder that shows no sign of work is asked to let go.
    #[default]
    Withheld,
    /// Only these uploads.
    For(Vec<UploadId>),
    /// Every upload.
    ForAll,
}

impl Consent {
    pub(super) fn covers(&self, id: &UploadId) -> bool {
        match self {
            Self::Withheld => false,
            Self::For(ids) => ids.contains(id),
            Self::ForAll => true,
        }
    }
}

/// What a stop signal would meet at this moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Holder {
    /// No server that would obey the signal is seen to hold the lock.
    Unseen,
    /// A server that shows no sign of work.
    Idle,
    /// A server that is at work, or that took the lock too recently for us to tell.
    Healthy,
}

/// Follows who holds one upload while a hold waits for it.
#[derive(Default)]
pub(in crate::engine) struct HolderWatch {
    /// The locks that we found at our first look.
    first: Option<Vec<Artifact>>,
}

impl HolderWatch {
    pub async fn look(&mut self, view: &View, id: &UploadId) -> Result<Holder> {
        let plan = plan_release(view, id).await?;
        let locks = || plan.targets.iter().map(|target| &target.artifact);
        let first = self.first.get_or_insert_with(|| locks().cloned().collect());
        // A client that has just resumed has had no time to send anything.
        let is_newcomer = |lock: &Artifact| {
            !first.iter().any(|earlier| earlier.has_same_holder(lock))
                && lock.age().is_none_or(|age| age < STALL)
        };
        Ok(if plan.outcome.is_some() || !plan.asks() {
            Holder::Unseen
        } else if plan.activity.is_some() || locks().any(is_newcomer) {
            Holder::Healthy
        } else {
            Holder::Idle
        })
    }
}

/// Returns what `release` would find, so that both commands agree on what is healthy.
pub(super) async fn plan_release(view: &View, id: &UploadId) -> Result<ReleasePlan> {
    Release::default().plan_visible(view, id).await
}
