//! The lock traits for a bucket of tusd or Node. The bucket has no locks, because those servers
//! lock in memory.

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::MultipartStore;
use crate::lock::{Artifact, Permit, UploadId};
use crate::providers::s3::client::Bucket;
use crate::store::{
    Depth, Error, HeldLock, LockStore, LockView, Outcome, Profile, Removal, Result, Scan,
    StoreClock, Taker,
};

#[async_trait]
impl LockView for MultipartStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    /// Finds nothing, but fails if the bucket does not answer.
    fn scan(&self, _: Depth) -> Scan {
        let store = self.clone();
        stream::once(async move { store.bucket.ping(&store.scope).await.map(|()| Vec::new()) })
            .boxed()
    }

    async fn inspect(&self, _: &UploadId) -> Result<Vec<Artifact>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl LockStore for MultipartStore {
    async fn try_acquire(&self, _: &UploadId, _: Taker) -> Outcome<Box<dyn HeldLock>> {
        Err(Error::locks_are_in_memory())
    }

    async fn remove(&self, _: &Permit) -> Result<Removal> {
        Ok(Removal::Gone)
    }

    /// Sends a cheap request. The reply's `Date` header gives the store's time.
    async fn learn_clock(&self) -> Result<()> {
        self.bucket.ping(&self.scope).await
    }
}
