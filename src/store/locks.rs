//! The two traits that every store implements: one to read its locks, and one to change them.
//!
//! An artifact is one entry in a store, such as a lock or a stop signal (a request to release a
//! lock). A permit is the permission to remove one artifact, based on an earlier read of it.

use async_trait::async_trait;

use super::{HeldLock, Profile, StoreClock};
use crate::error::{Batches, Outcome, Result};
use crate::lock::{Artifact, Permit, Policy, UploadId};

/// A store's artifacts, in batches and in no particular order. If the stream yields an error, the
/// scan is incomplete.
pub type Scan = Batches<Artifact>;

/// How much a scan must read.
#[derive(Clone, Copy, Debug)]
pub enum Depth {
    /// The scan must read every artifact.
    Full,
    /// The scan needs only stale artifacts, because the `sweep` command removes only those. "Stale"
    /// means abandoned for longer than this policy allows. If each read costs a request, the store
    /// may skip locks that are too new to be stale.
    Sweepable(Policy),
}

/// The kind of caller that takes a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taker {
    /// Code that acts as a tus server.
    Server,
    /// An operator who takes a hold, to keep the servers away from an upload. If possible, the
    /// store marks the lock as a hold, so that others can distinguish it from a server's lock.
    Hold,
    /// The `prune` command, which holds the lock for a short time so that it can delete the upload.
    Prune,
}

/// The result of an attempt to remove something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// We removed the entry.
    Removed,
    /// The entry has changed since we decided to remove it, so we kept it.
    Changed,
    /// Another process has already removed the entry.
    Gone,
    /// Another process is working on the entry. We changed nothing, and a later try may succeed.
    Busy,
    /// The permit requires that servers are blocked during the removal, and the store cannot block
    /// them. We changed nothing.
    Unguarded,
}

/// Reads the locks of a store. These methods must not write.
#[async_trait]
pub trait LockView: Send + Sync {
    /// Returns the description of the store and its behaviour.
    fn profile(&self) -> &Profile;

    /// Our clock, and the measured difference between it and the store's clock.
    fn clock(&self) -> &StoreClock;

    /// Lists the artifacts (locks, stop signals and similar entries) of the whole store. `depth`
    /// says whether the store may skip those that are too new to remove.
    fn scan(&self, depth: Depth) -> Scan;

    /// Reads the artifacts of one upload. The cost must not grow with the size of the store.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>>;
}

/// Takes and removes the locks of a store.
#[async_trait]
pub trait LockStore: LockView {
    /// Tries once to take the upload's lock exclusively. If the existing lock has expired, our lock
    /// normally replaces it.
    async fn try_acquire(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>>;

    /// Removes the artifact that `permit` names. An implementation must first read the artifact
    /// again, and keep it if [`Permit::covers`] returns `false`.
    async fn remove(&self, permit: &Permit) -> Result<Removal>;

    /// Like [`remove`](Self::remove), for several permits. Returns one result for each permit. The
    /// caller passes at most [`Profile::batch`] permits.
    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let mut results = Vec::with_capacity(permits.len());
        for permit in permits {
            results.push(self.remove(permit).await);
        }
        results
    }

    /// Reads the store's time and updates [`LockView::clock`]. This may write a temporary entry.
    /// The default does nothing. Override it if the store has its own clock and normal calls do not
    /// report its time.
    async fn learn_clock(&self) -> Result<()> {
        Ok(())
    }

    /// Whether removing a lock is safe even if a server takes over that lock at the same moment.
    /// This check may write a temporary entry. The default assumes that `remove` checks and removes
    /// the lock in one atomic step.
    async fn guards_removal(&self) -> Result<bool> {
        Ok(true)
    }

    /// Whether taking a lock is safe even if a server tries to take it at the same moment. This
    /// check may write a temporary entry. The default assumes that `try_acquire` is atomic.
    async fn guards_takeover(&self) -> Result<bool> {
        Ok(true)
    }
}
