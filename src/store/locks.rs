//! The two traits that every store implements: one to read its locks, and one to change them.

use async_trait::async_trait;

use super::{HeldLock, Profile, StoreClock};
use crate::error::{Batches, Outcome, Result};
use crate::lock::{Artifact, Permit, Policy, UploadId};

/// A store's artifacts, in batches and in no order. After an error the scan is incomplete.
pub type Scan = Batches<Artifact>;

/// How much a scan must read.
#[derive(Clone, Copy, Debug)]
pub enum Depth {
    /// Every artifact.
    Full,
    /// Only what a sweep with this policy could remove. Where each read costs a request, the store
    /// may skip the locks that are too young to be stale.
    Sweepable(Policy),
}

/// Who takes a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taker {
    /// Code that acts as a tus server.
    Server,
    /// An operator's hold. A store marks such a lock if it can, so that others see who has it.
    Hold,
    /// A prune, which is a short hold. The upload may be deleted while the lock is held.
    Prune,
}

/// The result of an attempt to remove something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// We removed it.
    Removed,
    /// It has changed since it was judged, so it stays.
    Changed,
    /// Somebody else has removed it.
    Gone,
    /// Somebody else is working on it. Nothing was done, and a later try may succeed.
    Busy,
    /// The store cannot keep servers out during this removal, and the permit requires that. Nothing
    /// was done.
    Unguarded,
}

/// Reads the locks of a store. These methods must not write.
#[async_trait]
pub trait LockView: Send + Sync {
    /// What the store is, and how it behaves.
    fn profile(&self) -> &Profile;

    /// Our clock, together with what we have learnt about the store's clock.
    fn clock(&self) -> &StoreClock;

    /// Reads every artifact.
    fn scan(&self, depth: Depth) -> Scan;

    /// Reads the artifacts of one upload. The cost must not grow with the size of the store.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>>;
}

/// Takes and removes the locks of a store.
#[async_trait]
pub trait LockStore: LockView {
    /// Tries once to take the upload's lock exclusively. An expired lock is taken over.
    async fn try_acquire(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>>;

    /// Removes an artifact if the permit still covers it.
    async fn remove(&self, permit: &Permit) -> Result<Removal>;

    /// Like [`remove`](Self::remove) for up to [`Profile::batch`] permits, with a result for each.
    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let mut results = Vec::with_capacity(permits.len());
        for permit in permits {
            results.push(self.remove(permit).await);
        }
        results
    }

    /// Reads the store's time into [`LockView::clock`]. This may write a scratch entry.
    async fn learn_clock(&self) -> Result<()> {
        Ok(())
    }

    /// Fails with [`ErrorKind::Unsupported`](super::ErrorKind::Unsupported) if a lock of ours might
    /// not keep the servers out.
    async fn check_can_hold(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the removal of a lock is safe against a server that takes the lock over at the same
    /// moment. Finding out may write a scratch entry.
    async fn guards_removal(&self) -> Result<bool> {
        Ok(true)
    }

    /// Whether taking a lock is safe against a server that takes it at the same moment. Finding out
    /// may write a scratch entry.
    async fn guards_takeover(&self) -> Result<bool> {
        Ok(true)
    }
}
