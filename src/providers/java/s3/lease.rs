//! Changing a lease object, as safely as the store's conditions allow.

use async_trait::async_trait;
use tokio::time::sleep;

use super::S3Store;
use super::client::{Condition, Write, Written};
use crate::lock::{
    Artifact, Lease, LeaseIntent, LeaseStep, Refusal, UploadId, name, next_lease_step,
};
use crate::providers::java::signals::ObjectStore;
use crate::store::{ErrorKind, LeaseStore, Outcome, Removal, Result, granted};

#[async_trait]
impl LeaseStore for S3Store {
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        let honoured = self.honoured().await?;
        let found = self.read(&name::lock(id)).await?;
        let step = granted!(self.plan(id, &intent, found.as_ref()));

        // A server may be evicting the lease that we take over.
        let is_takeover = found.as_ref().is_some_and(|found| match &step {
            LeaseStep::Write(lease) => found.holder() != lease.holder,
            LeaseStep::Remove => false,
        });
        // Where a PUT If-Match makes a missing key, as on MinIO, an owner's write could bring back
        // a lease that just ended.
        let may_revive = honoured.delete.is_none()
            && found.is_some()
            && matches!(intent, LeaseIntent::ChangeOwners(..));
        let needs_mutex = honoured.create && (is_takeover || may_revive);
        if !needs_mutex {
            return self.take_step(id, &intent, found.as_ref(), step).await;
        }
        let guarded = async {
            let found = self.read(&name::lock(id)).await?;
            let step = granted!(self.plan(id, &intent, found.as_ref()));
            self.take_step(id, &intent, found.as_ref(), step).await
        };
        Ok(self.with_mutex(id, guarded).await?.unwrap_or(Err(Refusal::Busy)))
    }
}

impl S3Store {
    fn plan(
        &self,
        id: &UploadId,
        intent: &LeaseIntent,
        found: Option<&Artifact>,
    ) -> Result<LeaseStep, Refusal> {
        next_lease_step(id, intent, found, self.clock.latest(), &self.profile.timing)
    }

    async fn take_step(
        &self,
        id: &UploadId,
        intent: &LeaseIntent,
        found: Option<&Artifact>,
        step: LeaseStep,
    ) -> Outcome {
        let honoured = self.honoured().await?;
        let can_swap = if found.is_some() { honoured.replace.is_some() } else { honoured.create };
        let is_done = match (step, found) {
            (LeaseStep::Write(lease), _) if can_swap => self.swap(id, &lease, found).await?,
            (LeaseStep::Write(lease), _) => return self.put_plainly(id, &lease, intent).await,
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
        // We were there a moment ago. If we are not now, our write landed and its reply was lost.
        let fresh = self.read(&name::lock(id)).await?;
        let has_left = self.plan(id, intent, fresh.as_ref()) == Err(Refusal::NotOurs);
        Ok(if has_left { Ok(()) } else { Err(Refusal::Busy) })
    }

    /// As the servers do without conditions: a claim stands if it is still there after the jitter.
    async fn put_plainly(&self, id: &UploadId, lease: &Lease, intent: &LeaseIntent) -> Outcome {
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

    fn json(&self, id: &UploadId, lease: &Lease) -> Vec<u8> {
        lease.to_json(&self.key(&name::lock(id)), &self.key(&name::stop(id)))
    }

    /// Whether the store has exactly `lease`.
    async fn holds(&self, id: &UploadId, lease: &Lease) -> Result<bool> {
        Ok(self.read(&name::lock(id)).await?.is_some_and(|found| found.lease() == Some(lease)))
    }

    /// Writes `lease` if the key still is as it was `found`.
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
            // The SDK resends a write whose reply was lost, and the 412 may answer our own.
            Ok(_) => self.holds(id, lease).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let has_landed = self.holds(id, lease).await.unwrap_or(false);
                if has_landed { Ok(true) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }
}
