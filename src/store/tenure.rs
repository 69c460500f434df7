//! The tenures that several stores share.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::{LockStore, Outcome, Result, Tenure, granted};
use crate::lock::transition::Intent;
use crate::lock::{Change, Owner, Refusal, Session, Timing, UploadId};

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

pub(crate) async fn release_with_retries(tenure: &mut dyn Tenure, timing: &Timing) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = tenure.release().await;
        if !pause_if_busy(&outcome, started, timing).await {
            return outcome;
        }
    }
}

pub(crate) async fn amend_with_retries(
    store: &dyn LockStore,
    id: &UploadId,
    change: &Change,
) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = store.amend_hold(id, change).await;
        if !pause_if_busy(&outcome, started, &store.profile().timing).await {
            return outcome;
        }
    }
}

/// A store whose locks are lease documents, changed under some guard.
#[async_trait]
pub(crate) trait LeaseStore: LockStore + Clone + 'static {
    async fn transact(&self, id: &UploadId, intent: Intent) -> Outcome;

    async fn acquire_lease(&self, id: &UploadId) -> Outcome<Box<dyn Tenure>> {
        let holder = self.clock().node().uuid().to_string();
        granted!(self.transact(id, Intent::Acquire(holder.clone())).await?);
        Ok(Ok(Box::new(LeaseTenure { store: self.clone(), id: id.clone(), holder })))
    }

    async fn amend_lease(&self, id: &UploadId, change: &Change) -> Outcome {
        let holder = self.clock().node().uuid().to_string();
        self.transact(id, Intent::Amend(holder, Box::new(change.clone()))).await
    }
}

struct LeaseTenure<S> {
    store: S,
    id: UploadId,
    holder: String,
}

#[async_trait]
impl<S: LeaseStore> Tenure for LeaseTenure<S> {
    async fn renew(&mut self) -> Outcome {
        self.store.transact(&self.id, Intent::Renew(self.holder.clone())).await
    }

    async fn release(&mut self) -> Outcome {
        self.store.transact(&self.id, Intent::Release(self.holder.clone())).await
    }
}

/// A process's place among the owners of a lock.
pub(crate) struct OwnerTenure {
    pub(crate) store: Arc<dyn LockStore>,
    pub(crate) id: UploadId,
    pub(crate) token: String,
}

/// [`LockStore::try_hold`] for a store that records owners.
pub(crate) async fn join<S>(store: &S, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn Tenure>>
where
    S: LockStore + Clone + 'static,
{
    granted!(store.amend_hold(id, &Change::Join(owner.clone())).await?);
    let token = owner.session.as_ref().map(|session| session.token.clone()).unwrap_or_default();
    Ok(Ok(Box::new(OwnerTenure { store: Arc::new(store.clone()), id: id.clone(), token })))
}

#[async_trait]
impl Tenure for OwnerTenure {
    async fn renew(&mut self) -> Outcome {
        let expires_at = self.store.clock().latest() + self.store.profile().timing.lease;
        let session = Session { token: self.token.clone(), expires_at };
        self.store.amend_hold(&self.id, &Change::Renew(session)).await
    }

    async fn release(&mut self) -> Outcome {
        self.store.amend_hold(&self.id, &Change::Detach(self.token.clone())).await
    }
}

/// [`LockStore::try_queue`] for a store that records owners.
pub(crate) async fn queue<S>(
    store: &S,
    id: &UploadId,
    owner: &Owner,
) -> Result<Option<Box<dyn Tenure>>>
where
    S: LockStore + Clone + 'static,
{
    let place = PlaceInLine { store: store.clone(), id: id.clone(), owner: owner.clone() };
    let queued = store.amend_hold(id, &Change::Queue(owner.clone())).await?;
    Ok(queued.ok().map(|()| Box::new(place) as Box<dyn Tenure>))
}

/// A process's place among those who wait to become owners.
struct PlaceInLine<S> {
    store: S,
    id: UploadId,
    owner: Owner,
}

#[async_trait]
impl<S: LockStore> Tenure for PlaceInLine<S> {
    async fn renew(&mut self) -> Outcome {
        if let Some(session) = &mut self.owner.session {
            session.expires_at =
                self.store.clock().latest() + self.store.profile().timing.life_of_a_place_in_line();
        }
        self.store.amend_hold(&self.id, &Change::Queue(self.owner.clone())).await
    }

    async fn release(&mut self) -> Outcome {
        let Some(session) = &self.owner.session else { return Ok(Ok(())) };
        self.store.amend_hold(&self.id, &Change::Detach(session.token.clone())).await
    }
}
