//! Changes a lease object as safely as the store's conditional requests allow. A lease is a lock
//! that expires unless its holder renews it.
//!
//! `honoured()` tells us which conditions the store enforces: `create` is PUT If-None-Match,
//! `replace` is PUT If-Match, and `delete` is DELETE If-Match. The upload's mutex is a second
//! object, `<id>.mutex`, which a process holds for a short time while it removes or replaces the
//! lease.

use async_trait::async_trait;
use tokio::time::sleep;

use super::S3Store;
use crate::lock::{
    Artifact, Lease, LeaseIntent, LeaseStep, Refusal, UploadId, name, next_lease_step,
};
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{Condition, Write, Written};
use crate::store::{ErrorKind, LeaseStore, Outcome, Removal, Result, return_if_refused};

#[async_trait]
impl LeaseStore for S3Store {
    /// Reads the upload's lease, and writes or removes it as `intent` requires. Holds the upload's
    /// mutex object during the change if a conditional write alone is not safe. We can take the
    /// mutex only if the store enforces PUT If-None-Match.
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        let honoured = self.honoured().await?;
        let found = self.read(&name::lock(id)).await?;
        let step = return_if_refused!(self.plan(id, &intent, found.as_ref()));

        // Replacing another holder's lease needs the upload's mutex object, because a server may be
        // removing the same lease right now.
        let is_takeover = found.as_ref().is_some_and(|found| match &step {
            LeaseStep::Write(lease) => found.holder() != lease.holder,
            LeaseStep::Remove => false,
        });
        // On some stores, such as MinIO, PUT If-Match creates a missing key. Several operators (the
        // owners) can share a lease. Without the mutex, an owner's write could recreate a lease
        // that has just ended.
        let may_revive = honoured.delete.is_none()
            && found.is_some()
            && matches!(intent, LeaseIntent::ChangeOwners(..));
        let needs_mutex = honoured.create && (is_takeover || may_revive);
        if !needs_mutex {
            return self.take_step(id, &intent, found.as_ref(), step).await;
        }
        // The lease may have changed before we got the mutex, so read it and plan again.
        let locked_change = async {
            let found = self.read(&name::lock(id)).await?;
            let step = return_if_refused!(self.plan(id, &intent, found.as_ref()));
            self.take_step(id, &intent, found.as_ref(), step).await
        };
        Ok(self.with_mutex(id, locked_change).await?.unwrap_or(Err(Refusal::Busy)))
    }
}

impl S3Store {
    /// Decides whether `intent` must write or remove the lease, given the object that was `found`.
    /// Returns a refusal if the lease, in its current state, does not allow the change.
    fn plan(
        &self,
        id: &UploadId,
        intent: &LeaseIntent,
        found: Option<&Artifact>,
    ) -> Result<LeaseStep, Refusal> {
        next_lease_step(id, intent, found, self.clock.latest(), &self.profile.timing)
    }

    /// Writes or removes the lease, as `plan` decided in `step`. Uses a conditional request if the
    /// store honours it. `found` is the lock object that we read before. Refuses with `Busy` if we
    /// find that another process changed that object first.
    async fn take_step(
        &self,
        id: &UploadId,
        intent: &LeaseIntent,
        found: Option<&Artifact>,
        step: LeaseStep,
    ) -> Outcome {
        let honoured = self.honoured().await?;
        let can_put_conditionally =
            if found.is_some() { honoured.replace.is_some() } else { honoured.create };
        let is_done = match (step, found) {
            (LeaseStep::Write(lease), _) if can_put_conditionally => {
                self.swap(id, &lease, found).await?
            }
            (LeaseStep::Write(lease), _) => {
                return self.put_unconditionally(id, &lease, intent).await;
            }
            (LeaseStep::Remove, None) => true,
            (LeaseStep::Remove, Some(found)) => {
                matches!(self.remove_lease(id, found).await?, Removal::Removed | Removal::Gone)
            }
        };
        if is_done {
            return Ok(Ok(()));
        }
        if !intent.is_leaving() {
            return Ok(Err(Refusal::Busy));
        }
        // We were giving up the lease, and the request seemed to fail. The lease was ours a moment
        // ago. If it is not ours now, the request succeeded and only its reply was lost.
        let fresh = self.read(&name::lock(id)).await?;
        let has_left = self.plan(id, intent, fresh.as_ref()) == Err(Refusal::NotOurs);
        Ok(if has_left { Ok(()) } else { Err(Refusal::Busy) })
    }

    /// Writes a lease without a condition. If `intent` takes the lock, we then wait a random time
    /// (the jitter) and check that our lease is still there. The servers do the same on a store
    /// that has no conditional writes.
    async fn put_unconditionally(
        &self,
        id: &UploadId,
        lease: &Lease,
        intent: &LeaseIntent,
    ) -> Outcome {
        let key = self.key(&name::lock(id));
        if self.bucket.put(&key, self.json(id, lease), Condition::Once).await? == Written::Throttled
        {
            return Ok(Err(Refusal::Busy));
        }
        if !intent.takes_the_lock() {
            return Ok(Ok(()));
        }
        let jitter = &self.profile.timing.jitter;
        sleep(self.clock.node().between(*jitter.start(), *jitter.end())).await;
        Ok(if self.holds(id, lease).await? { Ok(()) } else { Err(Refusal::Held) })
    }

    /// Returns `lease` as the JSON content of the upload's lock object.
    fn json(&self, id: &UploadId, lease: &Lease) -> Vec<u8> {
        lease.to_json(&self.key(&name::lock(id)), &self.key(&name::stop(id)))
    }

    /// Whether the upload's lock object now contains exactly `lease`.
    async fn holds(&self, id: &UploadId, lease: &Lease) -> Result<bool> {
        Ok(self.read(&name::lock(id)).await?.is_some_and(|found| found.lease() == Some(lease)))
    }

    /// Writes `lease` if the object is unchanged since it was `found`, or still missing if `found`
    /// is `None`. Returns whether the lease was written.
    pub(super) async fn swap(
        &self,
        id: &UploadId,
        lease: &Lease,
        found: Option<&Artifact>,
    ) -> Result<bool> {
        let json = self.json(id, lease);
        let written = match found {
            Some(found) => self.if_unchanged(found, Write::Put(&json)).await,
            None => self.create(&name::lock(id), &json).await,
        };
        match written {
            Ok(Written::Done(_)) => Ok(true),
            // The SDK retries a write whose reply was lost, so our own first attempt may have made
            // the condition fail. Check whether our lease is there.
            Ok(_) => self.holds(id, lease).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let was_written = self.holds(id, lease).await.unwrap_or(false);
                if was_written { Ok(true) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }
}
