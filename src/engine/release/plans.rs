//! Chooses the uploads whose locks a release should free, and makes a plan for each upload.
//! Planning changes no lock or upload.

use futures::future::join_all;

use super::{Release, ReleaseOutcome, ReleasePlan};
use crate::engine::missing::{find_similar, has_uploads, no_such_upload};
use crate::engine::resolve::look_up;
use crate::engine::stall::find_stalls;
use crate::engine::{Ability, Resolved, ids_of};
use crate::error::{ErrorKind, Result};
use crate::lock::{STALL, UploadId};
use crate::store::{Store, View};

/// The plans for several uploads.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Plans {
    /// Each upload with its plan, or with the reason why no plan could be made.
    pub plans: Vec<(UploadId, Result<ReleasePlan>)>,
    /// How many locked uploads were left out because we cannot see whether they have stalled, that
    /// is, stopped receiving bytes.
    pub undecided: u64,
}

impl Release {
    /// Checks that the store supports this release. Then measures the store's clock, because a lock
    /// that is still valid can look expired if our own clock is fast.
    async fn prepare(&self, store: &Store) -> Result<()> {
        if self.disconnect {
            Ability::Disconnect.check(store)?;
        }
        if self.is_dry_run {
            return store.learn_clock_if_allowed().await;
        }
        match store.learn_clock().await {
            // We ignore most errors here. Without write permission, writing the stop signal (our
            // request to release the lock) will fail later with a better message. We do return the
            // error if the store is unavailable. We also return it if we must end a connection,
            // because that needs the exact time.
            Err(error) if !self.disconnect && error.kind() != ErrorKind::Unavailable => Ok(()),
            result => result,
        }
    }

    /// Makes the plan for one upload.
    pub async fn plan(&self, store: &Store, id: &UploadId) -> Result<ReleasePlan> {
        let mut planned = self.plan_all(store, &[look_up(store, id).await?]).await?;
        planned.plans.remove(0).1
    }

    /// Makes a plan for each upload. If planning fails for every upload, returns only the first
    /// error.
    pub async fn plan_all(&self, store: &Store, uploads: &[Resolved]) -> Result<Plans> {
        self.prepare(store).await?;
        let mut plans = self.plan_each(store, ids_of(uploads)).await?;
        explain_missing_uploads(store, uploads, &mut plans).await;
        Ok(Plans { plans, undecided: 0 })
    }

    /// Makes a plan for each upload that has been stalled for [`Release::stalled_for`], or for 10 s
    /// if that is not set.
    pub async fn plan_stalled(&self, store: &Store) -> Result<Plans> {
        self.prepare(store).await?;
        let stalls = find_stalls(store, self.stalled_for.unwrap_or(STALL)).await?;
        let mut plans = self.plan_each(store, Vec::from_iter(stalls.ids)).await?;
        plans.extend(stalls.unread.into_iter().map(|(id, error)| (id, Err(error))));
        Ok(Plans { plans, undecided: stalls.undecided })
    }

    /// Makes the plans for all of `ids` concurrently, and returns each id with its plan or its
    /// error. If planning fails for every upload, returns only the first error.
    async fn plan_each(
        &self,
        view: &View,
        ids: Vec<UploadId>,
    ) -> Result<Vec<(UploadId, Result<ReleasePlan>)>> {
        let plans = join_all(ids.iter().map(|id| self.plan_visible(view, id))).await;
        match plans.first() {
            Some(Err(error)) if plans.iter().all(Result::is_err) => Err(error.clone()),
            _ => Ok(ids.into_iter().zip(plans).collect()),
        }
    }
}

/// Corrects the plans of those `uploads` that name nothing in the store. "Nobody holds the lock"
/// would mislead an operator who has mistyped an id, so such a plan becomes an error.
async fn explain_missing_uploads(
    view: &View,
    uploads: &[Resolved],
    plans: &mut [(UploadId, Result<ReleasePlan>)],
) {
    let is_not_held = |plan: &ReleasePlan| {
        matches!(plan.outcome, Some(ReleaseOutcome::NotHeld(_) | ReleaseOutcome::NoSuchUpload))
    };
    let missing = uploads.iter().zip(plans).filter_map(|(upload, entry)| {
        Some((upload.missing.as_deref()?, entry))
            .filter(|(_, (_, plan))| plan.as_ref().is_ok_and(is_not_held))
    });
    let (texts, plans): (Vec<_>, Vec<_>) = missing.unzip();
    if texts.is_empty() {
        return;
    }
    let shows_uploads = has_uploads(view).await.is_some();
    for ((id, plan), similar) in plans.into_iter().zip(find_similar(view, &texts).await) {
        if similar.is_too_short || !similar.ids.is_empty() {
            *plan = Err(no_such_upload(view, id, &similar.ids));
        } else if shows_uploads && let Ok(plan) = plan {
            plan.outcome = Some(ReleaseOutcome::NoSuchUpload);
        }
    }
}
