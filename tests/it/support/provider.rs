//! A provider in the shape of one for Redis or etcd, written against the public interface alone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tuslock::lock::{
    Artifact, Evidence, Kind, Lease, Mechanism, Permit, Refusal, State, Timestamp, UploadId, judge,
};
use tuslock::store::{
    Depth, HeldLock, LockStore, LockView, Options, Outcome, Profile, Removal, Result, Scan,
    StoreClock,
};

type Entries = BTreeMap<(UploadId, Kind), (Evidence, Timestamp)>;

#[derive(Clone)]
pub struct MapStore {
    entries: Arc<Mutex<Entries>>,
    profile: Profile,
    clock: StoreClock,
    pub clock_readings: Arc<AtomicUsize>,
}

impl Default for MapStore {
    fn default() -> Self {
        Self {
            entries: Arc::default(),
            profile: Profile::new(
                &tuslock::store::Server::PLAIN,
                "map:".into(),
                16,
                &Options::default(),
            ),
            clock: StoreClock::default(),
            clock_readings: Arc::default(),
        }
    }
}

impl MapStore {
    pub fn client(&self, options: &Options) -> Self {
        let mut client = Self { clock: StoreClock::new(options.node.clone()), ..self.clone() };
        client.profile.timing = options.timing.clone();
        client
    }

    fn read(&self, entries: &Entries, id: &UploadId, kind: Kind) -> Option<Artifact> {
        let (evidence, written_at) = entries.get(&(id.clone(), kind))?.clone();
        let artifact =
            Artifact::new(format!("{id}.{}", kind.as_str()), evidence, self.clock.earliest());
        Some(
            artifact
                .of(id.clone(), kind, Mechanism::Other("map"))
                .written(written_at, written_at.to_string()),
        )
    }

    fn write(&self, entries: &mut Entries, id: &UploadId, kind: Kind, evidence: Evidence) {
        entries.insert((id.clone(), kind), (evidence, self.clock.latest()));
    }

    pub fn plant_expired(&self, id: &UploadId) {
        let lease = Lease::new(
            "dead".into(),
            id.to_string(),
            Timestamp::from_millis(0),
            self.profile.timing.lease,
        );
        self.write(&mut self.entries.lock().unwrap(), id, Kind::Lock, Evidence::Lease(lease));
    }

    pub fn destroy(&self, id: &UploadId) {
        self.entries.lock().unwrap().remove(&(id.clone(), Kind::Lock));
    }

    pub fn names(&self) -> Vec<String> {
        self.entries
            .lock()
            .unwrap()
            .keys()
            .map(|(id, kind)| format!("{id}.{}", kind.as_str()))
            .collect()
    }
}

#[async_trait]
impl LockView for MapStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    fn scan(&self, _depth: Depth) -> Scan {
        let entries = self.entries.lock().unwrap();
        let artifacts = entries.keys().filter_map(|(id, kind)| self.read(&entries, id, *kind));
        stream::iter([Ok(artifacts.collect())]).boxed()
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let entries = self.entries.lock().unwrap();
        Ok([Kind::Lock, Kind::Stop]
            .into_iter()
            .filter_map(|kind| self.read(&entries, id, kind))
            .collect())
    }
}

#[async_trait]
impl LockStore for MapStore {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        let (mut entries, timing) = (self.entries.lock().unwrap(), &self.profile.timing);
        let found = self.read(&entries, id, Kind::Lock);
        if found
            .is_some_and(|lock| judge(&lock, lock.seen_at, &timing.policy()).state == State::Held)
        {
            return Ok(Err(Refusal::Held));
        }
        let lease = Lease::new(
            self.clock.node().uuid().to_string(),
            id.to_string(),
            self.clock.latest(),
            timing.lease,
        );
        self.write(&mut entries, id, Kind::Lock, Evidence::Lease(lease.clone()));
        Ok(Ok(Box::new(MapTenure { store: self.clone(), id: id.clone(), lease })))
    }

    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        self.write(&mut self.entries.lock().unwrap(), id, Kind::Stop, Evidence::Marker);
        Ok(())
    }

    async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        self.entries.lock().unwrap().remove(&(id.clone(), Kind::Stop));
        Ok(())
    }

    async fn learn_clock(&self) -> Result<()> {
        self.clock_readings.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        let (id, kind) = (permit.artifact().id.clone().unwrap(), permit.artifact().kind);
        let mut entries = self.entries.lock().unwrap();
        Ok(match self.read(&entries, &id, kind) {
            None => Removal::Gone,
            Some(fresh) if !permit.covers(&fresh) => Removal::Changed,
            Some(_) => {
                entries.remove(&(id, kind));
                Removal::Removed
            }
        })
    }
}

struct MapTenure {
    store: MapStore,
    id: UploadId,
    lease: Lease,
}

impl MapTenure {
    fn if_ours(&self, change: impl FnOnce(&mut Entries)) -> Outcome {
        let mut entries = self.store.entries.lock().unwrap();
        let found = self.store.read(&entries, &self.id, Kind::Lock);
        let is_ours = found.is_some_and(|lock| lock.holder() == self.lease.holder);
        Ok(is_ours.then(|| change(&mut entries)).ok_or(Refusal::NotOurs))
    }
}

#[async_trait]
impl HeldLock for MapTenure {
    async fn renew(&mut self) -> Outcome {
        self.lease.expires_at = Some(self.store.clock.latest() + self.store.profile.timing.lease);
        self.if_ours(|entries| {
            self.store.write(entries, &self.id, Kind::Lock, Evidence::Lease(self.lease.clone()))
        })
    }

    async fn release(&mut self) -> Outcome {
        self.if_ours(|entries| _ = entries.remove(&(self.id.clone(), Kind::Lock)))
    }
}
