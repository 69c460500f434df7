//! Takes a lock the way a server does: with one attempt, or by waiting and asking the holder to
//! release it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::guard::{Grant, Guard, Role};
use super::moment::Moment;
use super::wait::{Asks, Contender, Wait};
use crate::lock::UploadId;
use crate::store::{Outcome, Result, Store, return_if_refused};

/// How long a measurement of the store's clock stays valid. We must measure again from time to
/// time, because clocks drift and can be reset.
const CLOCK_MAX_AGE: Duration = Duration::from_secs(600);

/// Takes locks on one store, with that store's [`Timing`](crate::lock::Timing).
pub struct Locker {
    store: Arc<Store>,
    clock_measured_at: Mutex<Option<Instant>>,
}

impl Locker {
    /// Creates a locker for `store`.
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, clock_measured_at: Mutex::default() }
    }

    /// Tries once to take the lock, as a server does for a PATCH request. If the lock has expired,
    /// takes it from its old holder. Returns a refusal if somebody else holds the lock.
    pub async fn try_lock(&self, id: &UploadId) -> Outcome<Guard> {
        self.refresh_clock().await?;
        let asked_at = Moment::now(self.store.clock());
        let held_lock = return_if_refused!(self.store.try_acquire(id).await?);
        // Remove any stop signal (a request to release the lock), because it was meant for an
        // earlier holder. We ignore an error here: at worst, the old signal interrupts us.
        self.store.clear_stop(id).await.ok();
        let grant = Grant { held_lock, asked_at };
        Ok(Ok(Guard::start(self.store.clone(), id.clone(), grant, Role::Server)))
    }

    /// Keeps trying to take the lock and asks the holder to release the lock, as a server does for
    /// a HEAD request. Returns a refusal if the wait times out or `cancel` fires.
    pub async fn lock(&self, id: &UploadId, cancel: &CancellationToken) -> Outcome<Guard> {
        let deadline = Instant::now() + self.store.profile().timing.wait;
        let wait = Wait { store: &self.store, id, deadline, asks: Asks::Always, cancel };
        wait.until_granted(&mut ServersLock(self)).await
    }

    /// Measures the store's clock, unless we have a recent measurement.
    async fn refresh_clock(&self) -> Result<()> {
        let mut measured_at = self.clock_measured_at.lock().await;
        if measured_at.is_none_or(|at| at.elapsed() > CLOCK_MAX_AGE) {
            self.store.learn_clock().await?;
            *measured_at = Some(Instant::now());
        }
        Ok(())
    }
}

/// The request that [`Locker::lock`] repeats: take the lock in the way that a server does.
struct ServersLock<'a>(&'a Locker);

impl Contender for ServersLock<'_> {
    type Granted = Guard;

    async fn attempt(&mut self, wait: &Wait<'_>) -> Outcome<Guard> {
        self.0.try_lock(wait.id).await
    }
}
