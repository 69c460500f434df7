//! A lock that this process has taken, and the form that such a lock has on a store of leases.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::Node;
use crate::error::{Outcome, granted};
use crate::lock::{LeaseIntent, OwnerChange, Refusal, Timing, UploadId};

/// A lock that we have taken. Dropping this value is like a crash: it releases only what the kernel
/// releases when a file is closed.
#[async_trait]
pub trait HeldLock: Send {
    /// Whether the lock runs out after [`Timing::lease`] unless it is renewed. Otherwise it lasts as
    /// long as this process.
    fn expires(&self) -> bool {
        true
    }

    /// The open files that carry the lock, if any. If another process has them open, the lock
    /// stays when this process dies.
    fn files(&self) -> Vec<Arc<File>> {
        Vec::new()
    }

    /// Checks that the lock is still ours, and extends it. The engine tries again after
    /// [`Refusal::Busy`]. Any other refusal means that the lock is lost.
    async fn renew(&mut self) -> Outcome;

    /// Checks that the lock is still ours, and gives it up. The engine tries again after
    /// [`Refusal::Busy`].
    async fn release(&mut self) -> Outcome;
}

/// Pauses and returns true if `outcome` is worth another try.
///
/// We keep trying a busy mutex until it is old enough to be broken. Giving up at once would leave
/// the upload blocked until the lease ends.
pub(super) async fn pause_if_busy(outcome: &Outcome, started: Instant, timing: &Timing) -> bool {
    let waited = started.elapsed();
    let tries_again = matches!(outcome, Ok(Err(Refusal::Busy))) && waited < timing.grace * 4;
    if tries_again {
        sleep((waited / 2).clamp(timing.retry / 40, timing.retry)).await;
    }
    tries_again
}

pub async fn release_with_retries(lock: &mut dyn HeldLock, timing: &Timing) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = lock.release().await;
        if !pause_if_busy(&outcome, started, timing).await {
            return outcome;
        }
    }
}

/// A helper for a store whose locks are [`Lease`](crate::lock::Lease) documents. Implement one
/// method, and the others give you [`LockStore::try_acquire`](super::LockStore::try_acquire) and
/// [`SharedHolds::change_owners`](super::SharedHolds::change_owners).
#[async_trait]
pub trait LeaseStore: Clone + Send + Sync + 'static {
    /// Reads the upload's lease, asks [`next_lease_step`](crate::lock::next_lease_step) what to do,
    /// and does that. Nobody else may change the lease between the read and the write.
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome;

    /// Tries once to take the upload's lease. `node` makes the random id of the new holder.
    async fn acquire_lease(&self, id: &UploadId, node: &Node) -> Outcome<Box<dyn HeldLock>> {
        let holder = node.uuid().to_string();
        granted!(self.transact(id, LeaseIntent::Acquire(holder.clone())).await?);
        Ok(Ok(Box::new(HeldLease { store: self.clone(), id: id.clone(), holder })))
    }

    /// Changes the owners in the upload's lease. `node` makes the holder id if there is no lease yet.
    async fn change_lease_owners(
        &self,
        id: &UploadId,
        change: &OwnerChange,
        node: &Node,
    ) -> Outcome {
        let holder = node.uuid().to_string();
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
