//! The tenures that several stores share.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::{HeldLock, LockStore, Outcome, Result, granted};
use crate::lock::transition::LeaseIntent;
use crate::lock::{Owner, OwnerChange, Refusal, Session, Timing, UploadId};

/// Pauses and returns true if `outcome` is worth another try. A busy mutex is, until an abandoned
/// one may be broken: a server gives up at once here, and leaves the upload blocked.
async fn pause_if_busy(outcome: &Outcome, started: Instant, timing: &Timing) -> bool {
    let waited = started.elapsed();
    let is_due = matches!(outcome, Ok(Err(Refusal::Busy))) && waited < timing.grace * 4;
    if is_due {
        sleep((waited / 2).clamp(timing.retry / 40, timing.retry)).await;
    }
    is_due
}

pub(crate) async fn release_with_retries(held_lock: &mut dyn HeldLock, timing: &Timing) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = held_lock.release().await;
        if !pause_if_busy(&outcome, started, timing).await {
            return outcome;
        }
    }
}

pub(crate) async fn change_owners_with_retries(
    store: &dyn LockStore,
    id: &UploadId,
    change: &OwnerChange,
) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = store.change_owners(id, change).await;
        if !pause_if_busy(&outcome, started, &store.profile().timing).await {
            return outcome;
        }
    }
}

/// A store whose locks are lease documents, changed under some guard.
#[async_trait]
pub(crate) trait LeaseStore: LockStore + Clone + 'static {
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome;

    async fn acquire_lease(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        let holder = self.clock().node().uuid().to_string();
        granted!(self.transact(id, LeaseIntent::Acquire(holder.clone())).await?);
        Ok(Ok(Box::new(HeldLease { store: self.clone(), id: id.clone(), holder })))
    }

    async fn change_lease_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        let holder = self.clock().node().uuid().to_string();
        self.transact(id, LeaseIntent::ChangeOwners(holder, Box::new(change.clone()))).await
    }
}

struct HeldLease<S> {
    store: S,
    id: UploadId,
    holder: String,
}

#[async_trait]
impl<S: LeaseStore> HeldLock for HeldLease<S> {
    async fn renew(&mut self) -> Outcome {
        self.store.transact(&self.id, LeaseIntent::Renew(self.holder.clone())).await
    }

    async fn release(&mut self) -> Outcome {
        self.store.transact(&self.id, LeaseIntent::Release(self.holder.clone())).await
    }
}

/// A process's place among the owners of a lock.
pub(crate) struct JoinedHold {
    pub(crate) store: Arc<dyn LockStore>,
    pub(crate) id: UploadId,
    pub(crate) token: String,
}

/// [`LockStore::try_hold`] for a store that records owners.
pub(crate) async fn join<S>(store: &S, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn HeldLock>>
where
    S: LockStore + Clone + 'static,
{
    granted!(store.change_owners(id, &OwnerChange::Join(owner.clone())).await?);
    let token = owner.session.as_ref().map(|session| session.token.clone()).unwrap_or_default();
    Ok(Ok(Box::new(JoinedHold { store: Arc::new(store.clone()), id: id.clone(), token })))
}

#[async_trait]
impl HeldLock for JoinedHold {
    async fn renew(&mut self) -> Outcome {
        let expires_at = self.store.clock().latest() + self.store.profile().timing.lease;
        let session = Session { token: self.token.clone(), expires_at };
        self.store.change_owners(&self.id, &OwnerChange::Renew(session)).await
    }

    async fn release(&mut self) -> Outcome {
        self.store.change_owners(&self.id, &OwnerChange::Detach(self.token.clone())).await
    }
}

/// [`LockStore::try_queue`] for a store that records owners.
pub(crate) async fn queue<S>(
    store: &S,
    id: &UploadId,
    owner: &Owner,
) -> Result<Option<Box<dyn HeldLock>>>
where
    S: LockStore + Clone + 'static,
{
    let place = PlaceInQueue { store: store.clone(), id: id.clone(), owner: owner.clone() };
    let queued = store.change_owners(id, &OwnerChange::Queue(owner.clone())).await?;
    Ok(queued.ok().map(|()| Box::new(place) as Box<dyn HeldLock>))
}

/// A process's place among those who wait to become owners.
struct PlaceInQueue<S> {
    store: S,
    id: UploadId,
    owner: Owner,
}

#[async_trait]
impl<S: LockStore> HeldLock for PlaceInQueue<S> {
    async fn renew(&mut self) -> Outcome {
        if let Some(session) = &mut self.owner.session {
            session.expires_at = self.store.clock().latest()
                + self.store.profile().timing.life_of_a_place_in_queue();
        }
        self.store.change_owners(&self.id, &OwnerChange::Queue(self.owner.clone())).await
    }

    async fn release(&mut self) -> Outcome {
        let Some(session) = &self.owner.session else { return Ok(Ok(())) };
        self.store.change_owners(&self.id, &OwnerChange::Detach(session.token.clone())).await
    }
}
