//! A store in memory whose clock is tokio's, and whose faults a test can choose.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};

use crate::engine::{Guard, Journal, Locker};
use crate::lock::{
    Artifact, Evidence, Kind, Known, LeaseIntent, LeaseStep, Locking, Mechanism, Permit,
    PruneEvidence, PrunePermit, Timestamp, Upload, UploadId, UploadInfo, next_lease_step,
};
use crate::store::{
    Batches, Depth, Error, ErrorKind, HeldLock, LeaseStore, LockStore, LockView, Node, Options,
    Outcome, Profile, Pruning, Removal, Result, Scan, Server, StopSignals, Store, StoreClock,
    Taker, Uploads,
};

/// The length of every upload.
pub const LENGTH: u64 = 100;

#[derive(Clone)]
pub struct TestStore {
    pub profile: Profile,
    clock: StoreClock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    entries: BTreeMap<(UploadId, Kind), (Evidence, Timestamp)>,
    /// The size of each upload, and the time of its last bytes.
    pub uploads: BTreeMap<UploadId, (u64, Timestamp)>,
    pub signals_written: usize,
    /// This many of the next removals find their mutex busy.
    pub busy_removals: usize,
    pub removals_hang: bool,
    /// Every read of these uploads fails with this kind of error.
    pub unreadable: BTreeMap<UploadId, ErrorKind>,
}

impl TestStore {
    pub fn new() -> Self {
        let options = Options { node: Node::simulated(0), ..Options::default() };
        let profile = Profile::new(&Server::PLAIN, "test:".into(), 4, &options);
        Self { profile, clock: options.clock(), state: Arc::default() }
    }

    /// The store with every ability but shared holds.
    pub fn open(&self) -> Arc<Store> {
        let store = Store::new(self.clone())
            .with_stop_signals(self.clone())
            .with_uploads(self.clone())
            .with_pruning(self.clone());
        Arc::new(store)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes this the store of a server that locks in memory.
    pub fn hide_the_locks(&mut self) {
        self.profile.identity.locking =
            Known::because(Locking::InMemory, "its server locks in memory");
    }

    pub fn has(&self, id: &UploadId, kind: Kind) -> bool {
        self.state().entries.contains_key(&(id.clone(), kind))
    }

    /// Makes the upload `size` bytes long, as if its last bytes had just arrived.
    pub fn receive(&self, id: &UploadId, size: u64) {
        self.state().uploads.insert(id.clone(), (size, self.clock.latest()));
    }

    /// Takes the upload's lock as a live server does.
    pub async fn lock(&self, id: &UploadId) -> Guard {
        Locker::new(self.open()).try_lock(id).await.unwrap().unwrap()
    }

    /// Like [`TestStore::lock`], for a server that never looks for a stop signal.
    pub async fn lock_and_ignore_signals(&self, id: &UploadId) -> Guard {
        Locker::new(Arc::new(Store::new(self.clone()))).try_lock(id).await.unwrap().unwrap()
    }

    /// Leaves the lock of a server that has crashed.
    pub async fn crash(&self, id: &UploadId) {
        self.lock(id).await.abandon().await;
    }

    fn read(&self, id: &UploadId, kind: Kind) -> Option<Artifact> {
        let (evidence, at) = self.state().entries.get(&(id.clone(), kind))?.clone();
        let artifact =
            Artifact::new(format!("{id}.{}", kind.as_str()), evidence, self.clock.earliest());
        Some(artifact.of(id.clone(), kind, Mechanism::Other("test")).written(at, at.to_string()))
    }

    fn write(&self, id: &UploadId, kind: Kind, evidence: Evidence) {
        self.state().entries.insert((id.clone(), kind), (evidence, self.clock.latest()));
    }

    fn erase(&self, id: &UploadId, kind: Kind) {
        self.state().entries.remove(&(id.clone(), kind));
    }
}

#[async_trait]
impl LockView for TestStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    fn scan(&self, _: Depth) -> Scan {
        let keys = Vec::from_iter(self.state().entries.keys().cloned());
        stream::iter([Ok(keys.iter().filter_map(|(id, kind)| self.read(id, *kind)).collect())])
            .boxed()
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        Ok([Kind::Lock, Kind::Stop].into_iter().filter_map(|kind| self.read(id, kind)).collect())
    }
}

#[async_trait]
impl LockStore for TestStore {
    async fn try_acquire(&self, id: &UploadId, _: Taker) -> Outcome<Box<dyn HeldLock>> {
        self.acquire_lease(id, self.clock.node()).await
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        if self.state().removals_hang {
            std::future::pending::<()>().await;
        }
        if self.state().busy_removals > 0 {
            self.state().busy_removals -= 1;
            return Ok(Removal::Busy);
        }
        let (id, kind) = (permit.artifact().id.as_ref().unwrap(), permit.artifact().kind);
        let Some(fresh) = self.read(id, kind) else { return Ok(Removal::Gone) };
        if !permit.covers(&fresh) {
            return Ok(Removal::Changed);
        }
        self.erase(id, kind);
        Ok(Removal::Removed)
    }
}

#[async_trait]
impl LeaseStore for TestStore {
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        let found = self.read(id, Kind::Lock);
        let step =
            next_lease_step(id, &intent, found.as_ref(), self.clock.latest(), &self.profile.timing);
        Ok(step.map(|step| match step {
            LeaseStep::Write(lease) => self.write(id, Kind::Lock, Evidence::Lease(lease)),
            LeaseStep::Remove => self.erase(id, Kind::Lock),
        }))
    }
}

#[async_trait]
impl StopSignals for TestStore {
    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        Ok(self.has(id, Kind::Stop))
    }

    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        self.state().signals_written += 1;
        self.write(id, Kind::Stop, Evidence::Marker);
        Ok(())
    }

    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        self.erase(id, Kind::Stop);
        Ok(())
    }
}

#[async_trait]
impl Uploads for TestStore {
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        if let Some(&kind) = self.state().unreadable.get(id) {
            return Err(Error::new(kind, "the upload cannot be read"));
        }
        let info = UploadInfo { length: Some(LENGTH), ..UploadInfo::default() };
        Ok(self.state().uploads.get(id).map(|&(size, at)| Upload {
            data_size: Some(size),
            last_bytes_at: Some(at),
            ..Upload::new(Ok(info))
        }))
    }

    fn upload_ids(&self, _start: &str) -> Batches<UploadId> {
        stream::iter([Ok(self.state().uploads.keys().cloned().collect())]).boxed()
    }
}

#[async_trait]
impl Pruning for TestStore {
    /// As on a shared mount, only the lock can show that nobody uses the upload.
    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        Ok(self.upload(id).await?.map(|upload| {
            let version = format!("{:?} {:?}", upload.data_size, upload.last_bytes_at);
            PruneEvidence { upload, objection: None, version, is_open: None }
        }))
    }

    async fn delete_upload(&self, permit: &PrunePermit) -> Result<Removal> {
        let Some(fresh) = self.read_for_prune(permit.id()).await? else { return Ok(Removal::Gone) };
        if !permit.covers(&fresh) {
            return Ok(Removal::Changed);
        }
        self.state().uploads.remove(permit.id());
        Ok(Removal::Removed)
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        panic!("this store sets nothing aside, but was asked to put {id} back")
    }
}

/// A journal on a full disk.
#[derive(Debug)]
pub struct BrokenJournal;

impl<T> Journal<T> for BrokenJournal {
    fn before_removing(&self, _: &[T]) -> Result<()> {
        Err(Error::new(ErrorKind::Full, "the journal's disk is full"))
    }

    fn after_removing(&self, _: &[T], _: &[Result<Removal>]) -> Result<()> {
        panic!("a removal was made although it could not be recorded")
    }
}

/// Awaits `future`, and also returns how much virtual time that took.
pub async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let started = tokio::time::Instant::now();
    (future.await, started.elapsed())
}
