//! The trait for a lock that this process holds, and its implementation for stores that use leases.
//!
//! A lease is a lock that expires unless its holder renews it. A store may protect each lease with
//! a mutex, which a process takes for a moment while it changes the lease.
//!
//! An `Outcome` has two levels. The outer error means that the store failed. The inner error means
//! that the store works, but refused the operation.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::Node;
use crate::error::{Outcome, return_if_refused};
use crate::lock::{LeaseIntent, OwnerChange, Refusal, Timing, UploadId};

/// A lock that we hold. Dropping this value has the same effect as a crash: the lock stays in the
/// store. The exception is a kernel lock, which the kernel releases when its file is closed.
#[async_trait]
pub trait HeldLock: Send {
    /// Whether the lock expires after [`Timing::lease`] unless it is renewed. A lock that does not
    /// expire lasts as long as this process. The default is `true`, which is correct for a lease.
    fn expires(&self) -> bool {
        true
    }

    /// The open files that the lock depends on, if any. If another process inherits these files,
    /// the lock remains after this process dies.
    fn files(&self) -> Vec<Arc<File>> {
        Vec::new()
    }

    /// Checks that the lock is still ours, and extends it. After [`Refusal::Busy`], the caller
    /// tries again. Any other refusal means that the lock is lost.
    async fn renew(&mut self) -> Outcome;

    /// Checks that the lock is still ours, and releases it. After [`Refusal::Busy`], the caller
    /// tries again.
    async fn release(&mut self) -> Outcome;
}

/// Decides whether the caller should try an operation again. If so, sleeps and returns `true`.
/// `outcome` is the result of the last attempt, and `started` is when the first attempt began.
///
/// We try again only if another process has the lock's mutex, and only for four times
/// `timing.grace`. A crashed process may have left the mutex behind. Within this time, such a mutex
/// counts as abandoned and can be removed. If we gave up at once, the upload would stay blocked
/// until the lease expires.
pub(super) async fn pause_if_busy(outcome: &Outcome, started: Instant, timing: &Timing) -> bool {
    let waited = started.elapsed();
    let tries_again = matches!(outcome, Ok(Err(Refusal::Busy))) && waited < timing.grace * 4;
    if tries_again {
        // The pause grows with the time that we have waited, up to `timing.retry`.
        sleep((waited / 2).clamp(timing.retry / 40, timing.retry)).await;
    }
    tries_again
}

/// Releases `lock`. Tries again for a limited time while another process has the lock's mutex.
pub async fn release_with_retries(lock: &mut dyn HeldLock, timing: &Timing) -> Outcome {
    let started = Instant::now();
    loop {
        let outcome = lock.release().await;
        if !pause_if_busy(&outcome, started, timing).await {
            return outcome;
        }
    }
}

/// A helper for a store whose locks are [`Lease`](crate::lock::Lease) documents. Implement
/// [`transact`](Self::transact). You can then use the other two methods to implement
/// [`LockStore::try_acquire`](super::LockStore::try_acquire) and
/// [`SharedHolds::change_owners`](super::SharedHolds::change_owners).
#[async_trait]
pub trait LeaseStore: Clone + Send + Sync + 'static {
    /// Reads the upload's lease, asks [`next_lease_step`](crate::lock::next_lease_step) what to do,
    /// and does that. Nobody else may change the lease between the read and the write.
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome;

    /// Tries once to take the upload's lease. `node` is the source of random numbers, from which we
    /// generate the id of the new holder.
    async fn acquire_lease(&self, id: &UploadId, node: &Node) -> Outcome<Box<dyn HeldLock>> {
        let holder = node.uuid().to_string();
        // `return_if_refused!` returns early if the store refused.
        return_if_refused!(self.transact(id, LeaseIntent::Acquire(holder.clone())).await?);
        Ok(Ok(Box::new(HeldLease { store: self.clone(), id: id.clone(), holder })))
    }

    /// Changes the list of operators who own the upload's lease. If there is no lease yet, the new
    /// lease gets a random holder id, which `node` generates.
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

/// A lease that this process holds. `holder` is the random id that we wrote into the lease.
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
