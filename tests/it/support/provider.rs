//! The example provider, and a wrapper around it for tests that need a store with odd behaviour.

#[expect(dead_code, reason = "its `main` is tested as a binary")]
#[path = "../../../examples/custom_provider.rs"]
mod example;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use tuslock::lock::{Artifact, Permit, UploadId};
use tuslock::provider::{Depth, HeldLock, LockStore, LockView, Scan, StoreClock, Taker};
use tuslock::store::{Outcome, Profile, Registry, Removal, Result, Store};

use self::example::{KvProvider, KvStore};
use super::Site;

/// The built-in providers and the example.
pub fn registry() -> Registry {
    Registry::builtin().with(KvProvider)
}

/// The example's store, which passes each inspected artifact through `disguise`.
pub struct Wrapped {
    inner: KvStore,
    pub disguise: fn(Artifact) -> Option<Artifact>,
    pub clock_readings: Arc<AtomicUsize>,
}

impl Wrapped {
    pub fn new(site: &Site) -> Self {
        let inner =
            KvStore::new(&registry().parse(&site.address).unwrap(), &site.options()).unwrap();
        Self { inner, disguise: Some, clock_readings: Arc::default() }
    }

    pub fn into_store(self) -> Arc<Store> {
        let signals = self.inner.clone();
        Arc::new(Store::new(self).with_stop_signals(signals))
    }
}

#[async_trait]
impl LockView for Wrapped {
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
        Ok(self.inner.inspect(id).await?.into_iter().filter_map(self.disguise).collect())
    }
}

#[async_trait]
impl LockStore for Wrapped {
    async fn try_acquire(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        self.inner.try_acquire(id, taker).await
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        self.inner.remove(permit).await
    }

    async fn learn_clock(&self) -> Result<()> {
        self.clock_readings.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
