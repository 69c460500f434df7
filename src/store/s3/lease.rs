//! Changing and removing a lease object, as safely as the store's conditions allow.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::S3Store;
use super::bucket::{Condition, Written};
use crate::lock::transition::{Intent, Step, next_step};
use crate::lock::{Artifact, Lease, Permit, Refusal, UploadId, name};
use crate::store::signals::ObjectStore;
use crate::store::tenure::LeaseStore;
use crate::store::{Conditions, Error, ErrorKind, Outcome, Removal, Result, granted};

/// The life of the lease that stands in for one that is being removed, and the part of it within
/// which the DELETE must be over.
const STAND_IN_LIFE: Duration = Duration::from_secs(10);
const DELETE_WITHIN: Duration = Duration::from_secs(5);

#[async_trait]
impl LeaseStore for S3Store {
    async fn transact(&self, id: &UploadId, intent: Intent) -> Outcome {
        let conditions = self.conditions().await?;
        let found = self.read(&name::lock(id)).await?;
        let step = granted!(self.plan(id, &intent, found.as_ref()));

        let is_takeover = found.as_ref().is_some_and(|found| match &step {
            Step::Write(lease) => found.holder() != lease.holder,
            Step::Remove => false,
        });
        // A server may be evicting the lease that we take over. And where a PUT If-Match makes a
        // missing key, as on MinIO, an owner's write could bring back a lease that just ended.
        let needs_mutex = match conditions {
            Conditions::Delete => is_takeover,
            Conditions::Put => {
                is_takeover || found.is_some() && matches!(intent, Intent::Amend(..))
            }
            Conditions::None => false,
        };
        if !needs_mutex {
            return self.take_step(id, &intent, found.as_ref(), step, conditions).await;
        }
        let guarded = async {
            let found = self.read(&name::lock(id)).await?;
            let step = granted!(self.plan(id, &intent, found.as_ref()));
            self.take_step(id, &intent, found.as_ref(), step, conditions).await
        };
        Ok(self.with_mutex(id, guarded).await?.unwrap_or(Err(Refusal::Busy)))
    }
}

impl S3Store {
    fn plan(
        &self,
        id: &UploadId,
        intent: &Intent,
        found: Option<&Artifact>,
    ) -> Result<Step, Refusal> {
        next_step(id, intent, found, self.clock.latest(), &self.profile.timing)
    }

    async fn take_step(
        &self,
        id: &UploadId,
        intent: &Intent,
        found: Option<&Artifact>,
        step: Step,
        conditions: Conditions,
    ) -> Outcome {
        let is_done = match (step, found) {
            (Step::Write(lease), _) if conditions == Conditions::None => {
                self.put_lease(id, &lease, Condition::Once).await?;
                if intent.is_claim() {
                    let jitter = &self.profile.timing.jitter;
                    sleep(self.clock.node().between(*jitter.start(), *jitter.end())).await;
                    if !self.holds(id, &lease).await? {
                        return Ok(Err(Refusal::Held));
                    }
                }
                true
            }
            (Step::Write(lease), _) => self.swap(id, &lease, found).await?,
            (Step::Remove, None) => true,
            (Step::Remove, Some(found)) => {
                let removal = match conditions {
                    Conditions::Delete => self.delete_version(found).await?,
                    Conditions::Put => self.swap_and_delete(id, found).await?,
                    Conditions::None => self.delete_unguarded(found).await?,
                };
                matches!(removal, Removal::Removed | Removal::Gone)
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

    async fn put_lease(
        &self,
        id: &UploadId,
        lease: &Lease,
        condition: Condition<'_>,
    ) -> Result<Written> {
        let key = self.key(&name::lock(id));
        let stop = self.key(&name::stop(id));
        self.bucket.put(&key, lease.to_json(&key, &stop), condition).await
    }

    /// Whether the store has exactly `lease`.
    async fn holds(&self, id: &UploadId, lease: &Lease) -> Result<bool> {
        Ok(self.read(&name::lock(id)).await?.is_some_and(|found| found.lease() == Some(lease)))
    }

    /// Writes `lease` if the key still is as it was `found`.
    async fn swap(&self, id: &UploadId, lease: &Lease, found: Option<&Artifact>) -> Result<bool> {
        let condition =
            found.map_or(Condition::IfAbsent, |found| Condition::IfMatch(&found.version));
        match self.put_lease(id, lease, condition).await {
            Ok(Written::Done(_)) => Ok(true),
            Ok(Written::NotImplemented) => Err(not_implemented()),
            // The SDK resends a write whose reply was lost, and the 412 may answer our own.
            Ok(Written::Conflict) => self.holds(id, lease).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let has_landed = self.holds(id, lease).await.unwrap_or(false);
                if has_landed { Ok(true) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn evict_lock(&self, permit: &Permit) -> Result<Removal> {
        let judged = permit.artifact();
        let Some(id) = &judged.id else { return Ok(Removal::Changed) };
        match self.conditions().await? {
            Conditions::Delete => self.delete_version(judged).await,
            Conditions::Put => {
                let remove = self.if_covered(permit, self.swap_and_delete(id, judged));
                Ok(self.with_mutex(id, remove).await?.unwrap_or(Removal::Busy))
            }
            Conditions::None => self.if_covered(permit, self.delete_unguarded(judged)).await,
        }
    }

    /// Reads the artifact again, and awaits `remove` only if the permit covers it.
    pub(super) async fn if_covered(
        &self,
        permit: &Permit,
        remove: impl Future<Output = Result<Removal>>,
    ) -> Result<Removal> {
        match self.read(&permit.artifact().name).await? {
            None => Ok(Removal::Gone),
            Some(fresh) if permit.covers(&fresh) => remove.await,
            Some(_) => Ok(Removal::Changed),
        }
    }

    pub(super) async fn delete_version(&self, judged: &Artifact) -> Result<Removal> {
        if judged.version.is_empty() {
            return Err(not_implemented());
        }
        let key = self.key(&judged.name);
        match self.bucket.delete(&key, Condition::IfMatch(&judged.version)).await? {
            Written::Done(_) => Ok(Removal::Removed),
            Written::NotImplemented => Err(not_implemented()),
            Written::Conflict => Ok(match self.read(&judged.name).await? {
                None => Removal::Gone,
                Some(fresh) if fresh.version == judged.version => Removal::Busy,
                Some(_) => Removal::Changed,
            }),
        }
    }

    /// Takes the key over with a short lease that nobody can join, so that the unconditional
    /// DELETE hits nothing but that.
    async fn swap_and_delete(&self, id: &UploadId, judged: &Artifact) -> Result<Removal> {
        let holder = self.clock.node().uuid().to_string();
        let started = Instant::now();
        let stand_in = Lease::stand_in(holder, self.clock.latest(), STAND_IN_LIFE);
        if !self.swap(id, &stand_in, Some(judged)).await? {
            return Ok(Removal::Changed);
        }
        let key = self.key(&judged.name);
        let Some(left) = DELETE_WITHIN.checked_sub(started.elapsed()) else {
            let message =
                format!("the store was too slow to delete {key} safely; it expires in seconds");
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        self.bucket.delete_once(&key, left).await.map(|()| Removal::Removed)
    }

    pub(super) async fn delete_unguarded(&self, judged: &Artifact) -> Result<Removal> {
        self.bucket.delete_once(&self.key(&judged.name), DELETE_WITHIN).await?;
        Ok(Removal::Removed)
    }
}

fn not_implemented() -> Error {
    let why = "this S3 store does not have the conditions that were assumed";
    Error::new(ErrorKind::Unsupported, why).with_hint("pass --s3-conditions auto")
}
