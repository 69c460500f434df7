//! Chooses the uploads whose locks a release should free, and makes a plan for each upload.
//! Planning changes no lock or upload.

use futures::future::join_all;

use super::{Release, ReleasePlan};
use crate::engine::resolve::look_up;
use crate::engine::stall::find_stalls;
use crate::engine::{Absence, Resolved, absence_among, ids_of};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::{STALL, UploadId};
use crate::store::{Store, View};

/// The plans for several uploads.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Plans {
    /// Each upload with its plan, or with the reason why no plan could be made.
    pub plans: Vec<(UploadId, Result<ReleasePlan>)>,
    /// Whether one of the named uploads is known not to exist.
    pub names_no_such_upload: bool,
    /// How many locked uploads were left out because we cannot see whether they have stalled, that
    /// is, stopped receiving bytes.
    pub undecided: u64,
}

impl Release {
    /// Checks that the store supports this release. Then measures the store's clock, because a lock
    /// that is still valid can look expired if our own clock is fast.
    async fn prepare(&self, store: &Store) -> Result<()> {
        self.check_is_supported(store)?;
        if self.plans_without_writing {
            return Ok(());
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
        let absence = absence_among(store, uploads).await?;
        // If we cannot see this store's locks, an upload that we did not find may still be locked.
        // We replace the plan of each such upload with a plan that says so.
        if let Some(Absence::Unseen(blind_spot)) = &absence {
            let unseen = plans.iter_mut().zip(uploads).filter(|(_, it)| it.missing.is_some());
            for ((id, plan), _) in unseen {
                *plan = Ok(ReleasePlan::unseen(id, blind_spot.clone()));
            }
        }
        Ok(Plans {
            plans,
            names_no_such_upload: absence == Some(Absence::NoSuchUpload),
            undecided: 0,
        })
    }

    /// Makes a plan for each upload that has been stalled for [`Release::stalled_for`], or for 10 s
    /// if that is not set.
    pub async fn plan_stalled(&self, store: &Store) -> Result<Plans> {
        self.prepare(store).await?;
        let stalls = find_stalls(store, self.stalled_for.unwrap_or(STALL)).await?;
        let mut plans = self.plan_each(store, Vec::from_iter(stalls.ids)).await?;
        plans.extend(stalls.unread.into_iter().map(|(id, error)| (id, Err(error))));
        Ok(Plans { plans, names_no_such_upload: false, undecided: stalls.undecided })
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

    /// Fails if the operator asked us to end client connections on a store where we cannot see the
    /// server's processes.
    fn check_is_supported(&self, view: &View) -> Result<()> {
        if self.disconnect && view.profile().host.is_none() {
            let why = "on this store nothing ties a server's connection to an upload, so no connection can be ended";
            return Err(Error::new(ErrorKind::Unsupported, why).with_hint(
                "leave out --disconnect, and end the client's connection at the proxy",
            ));
        }
        Ok(())
    }
}
