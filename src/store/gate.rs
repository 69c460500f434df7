//! A store whose every call passes through a gate, which may delay or fail it.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::{
    Batches, Check, Depth, HeldLock, ListedUpload, LockStore, LockView, Outcome, Profile, Removal,
    Result, Scan, StoreClock,
};
use crate::lock::{
    Artifact, BlindSpot, Mode, Owner, OwnerChange, Permit, PruneEvidence, PrunePermit, Timestamp,
    Trouble, Upload, UploadId,
};

pub(crate) trait Gate: Send + Sync + 'static {
    fn pass<T: Send>(
        &self,
        call: impl Future<Output = Result<T>> + Send,
    ) -> impl Future<Output = Result<T>> + Send;
}

/// A store or a tenure behind a gate. A scan is not gated: it paces itself, and is safe to drop.
pub(crate) struct Gated<T, G> {
    inner: T,
    gate: Arc<G>,
}

type GatedStore<G> = Gated<Arc<dyn LockStore>, G>;

pub(crate) fn gated(store: Arc<dyn LockStore>, gate: Arc<impl Gate>) -> Arc<dyn LockStore> {
    Arc::new(Gated { inner: store, gate })
}

impl<G: Gate> GatedStore<G> {
    fn gated_tenure(&self, held_lock: Box<dyn HeldLock>) -> Box<dyn HeldLock> {
        Box::new(Gated { inner: held_lock, gate: self.gate.clone() })
    }
}

#[async_trait]
impl<G: Gate> LockView for GatedStore<G> {
    fn profile(&self) -> &Profile {
        self.inner.profile()
    }

    fn clock(&self) -> &StoreClock {
        self.inner.clock()
    }

    fn scan(&self, depth: Depth) -> Scan {
        self.inner.scan(depth)
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        self.gate.pass(self.inner.inspect(id)).await
    }

    async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        self.gate.pass(self.inner.is_stop_requested(id)).await
    }

    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        self.gate.pass(self.inner.upload(id)).await
    }

    fn upload_ids(&self) -> Batches<UploadId> {
        self.inner.upload_ids()
    }

    fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        self.inner.uploads()
    }

    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        self.gate.pass(self.inner.read_for_prune(id)).await
    }

    async fn check_prune(&self) -> Result<()> {
        self.gate.pass(self.inner.check_prune()).await
    }

    async fn check_servers_lock_here(&self) -> Result<()> {
        self.gate.pass(self.inner.check_servers_lock_here()).await
    }

    async fn blind_spot(&self, id: Option<&UploadId>) -> Result<Option<BlindSpot>> {
        self.gate.pass(self.inner.blind_spot(id)).await
    }

    async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        self.gate.pass(self.inner.trouble(id)).await
    }

    async fn checks(&self) -> Result<Vec<Check>> {
        self.gate.pass(self.inner.checks()).await
    }
}

#[async_trait]
impl<G: Gate> LockStore for GatedStore<G> {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        let taken = self.gate.pass(self.inner.try_acquire(id)).await?;
        Ok(taken.map(|held_lock| self.gated_tenure(held_lock)))
    }

    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        self.gate.pass(self.inner.request_stop(id)).await
    }

    async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        self.gate.pass(self.inner.clear_stop(id)).await
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        self.gate.pass(self.inner.remove(permit)).await
    }

    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let evicted = self.gate.pass(async { Ok(self.inner.remove_all(permits).await) }).await;
        evicted.unwrap_or_else(|error| vec![Err(error); permits.len()])
    }

    async fn learn_clock(&self) -> Result<()> {
        self.gate.pass(self.inner.learn_clock()).await
    }

    async fn guards_removal(&self, artifact: &Artifact) -> Result<bool> {
        self.gate.pass(self.inner.guards_removal(artifact)).await
    }

    async fn guards_takeover(&self) -> Result<bool> {
        self.gate.pass(self.inner.guards_takeover()).await
    }

    async fn check_locks_last(&self, ids: &[UploadId], until: Timestamp) -> Result<()> {
        self.gate.pass(self.inner.check_locks_last(ids, until)).await
    }

    async fn probe(&self) -> Result<Vec<Check>> {
        self.gate.pass(self.inner.probe()).await
    }

    async fn check_hold(&self, mode: Mode, durable: bool) -> Result<()> {
        self.gate.pass(self.inner.check_hold(mode, durable)).await
    }

    async fn try_hold(&self, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        let taken = self.gate.pass(self.inner.try_hold(id, owner)).await?;
        Ok(taken.map(|held_lock| self.gated_tenure(held_lock)))
    }

    async fn try_queue(&self, id: &UploadId, owner: &Owner) -> Result<Option<Box<dyn HeldLock>>> {
        let place = self.gate.pass(self.inner.try_queue(id, owner)).await?;
        Ok(place.map(|held_lock| self.gated_tenure(held_lock)))
    }

    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.gate.pass(self.inner.change_owners(id, change)).await
    }

    async fn prune(&self, permit: &PrunePermit) -> Result<Removal> {
        self.gate.pass(self.inner.prune(permit)).await
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        self.gate.pass(self.inner.put_back(id)).await
    }
}

#[async_trait]
impl<G: Gate> HeldLock for Gated<Box<dyn HeldLock>, G> {
    fn expires(&self) -> bool {
        self.inner.expires()
    }

    fn files(&self) -> Vec<Arc<File>> {
        self.inner.files()
    }

    async fn renew(&mut self) -> Outcome {
        self.gate.pass(self.inner.renew()).await
    }

    async fn release(&mut self) -> Outcome {
        self.gate.pass(self.inner.release()).await
    }
}
