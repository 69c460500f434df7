//! A store whose locks stop being renewed on demand, as in a long garbage collection.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::RwLock;

use crate::lock::{Artifact, Permit, UploadId};
use crate::store::{
    Depth, LockStore, LockView, Outcome, Profile, Removal, Result, Scan, StoreClock, Tenure,
    granted,
};

pub(super) struct Freezer {
    store: Arc<dyn LockStore>,
    /// Renewals wait while this is locked for writing.
    pub ice: Arc<RwLock<()>>,
}

impl Freezer {
    pub fn new(store: Arc<dyn LockStore>) -> Self {
        Self { store, ice: Arc::default() }
    }
}

#[async_trait]
impl LockView for Freezer {
    fn profile(&self) -> &Profile {
        self.store.profile()
    }

    fn clock(&self) -> &StoreClock {
        self.store.clock()
    }

    fn scan(&self, depth: Depth) -> Scan {
        self.store.scan(depth)
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        self.store.inspect(id).await
    }

    async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        drop(self.ice.read().await);
        self.store.is_stop_requested(id).await
    }
}

#[async_trait]
impl LockStore for Freezer {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn Tenure>> {
        let tenure = granted!(self.store.try_acquire(id).await?);
        Ok(Ok(Box::new(Freezable { tenure, ice: self.ice.clone() })))
    }

    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        self.store.request_stop(id).await
    }

    async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        self.store.clear_stop(id).await
    }

    async fn evict(&self, permit: &Permit) -> Result<Removal> {
        self.store.evict(permit).await
    }
}

struct Freezable {
    tenure: Box<dyn Tenure>,
    ice: Arc<RwLock<()>>,
}

#[async_trait]
impl Tenure for Freezable {
    fn expires(&self) -> bool {
        self.tenure.expires()
    }

    async fn renew(&mut self) -> Outcome {
        drop(self.ice.read().await);
        self.tenure.renew().await
    }

    async fn release(&mut self) -> Outcome {
        self.tenure.release().await
    }
}
