//! Taking a lock as a server does: one try, or a wait that asks the holder to let go.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::guard::{Grant, Guard, Role};
use super::moment::Moment;
use super::wait::{Asks, Contender, Wait};
use crate::lock::UploadId;
use crate::store::{Outcome, Result, Store, granted};

/// Clocks drift and are stepped, so what was learnt of a store's is good only for so long.
const CLOCK_LIFE: Duration = Duration::from_secs(600);

/// Takes locks on one store, with that store's [`Timing`](crate::lock::Timing).
pub struct Locker {
    store: Arc<Store>,
    learnt_clock_at: Mutex<Option<Instant>>,
}

impl Locker {
    /// A locker for `store`.
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, learnt_clock_at: Mutex::default() }
    }

    /// Tries once, as a PATCH does. An expired lock is taken over.
    pub async fn try_lock(&self, id: &UploadId) -> Outcome<Guard> {
        self.refresh_clock().await?;
        let asked_at = Moment::now(self.store.clock());
        let held_lock = granted!(self.store.try_acquire(id).await?);
        // A signal from before our time would interrupt us. If it stays, that is all it does.
        self.store.clear_stop(id).await.ok();
        let grant = Grant { held_lock, asked_at };
        Ok(Ok(Guard::start(self.store.clone(), id.clone(), grant, Role::Server)))
    }

    /// Keeps trying while asking the holder to let go, as a HEAD does. It is refused once the
    /// wait has run out or `cancel` fires.
    pub async fn lock(&self, id: &UploadId, cancel: &CancellationToken) -> Outcome<Guard> {
        let deadline = Instant::now() + self.store.profile().timing.wait;
        let wait = Wait { store: &self.store, id, deadline, asks: Asks::Always, cancel };
        wait.until_granted(&mut ServersLock(self)).await
    }

    async fn refresh_clock(&self) -> Result<()> {
        let mut learnt_at = self.learnt_clock_at.lock().await;
        if learnt_at.is_none_or(|at| at.elapsed() > CLOCK_LIFE) {
            self.store.learn_clock().await?;
            *learnt_at = Some(Instant::now());
        }
        Ok(())
    }
}

struct ServersLock<'a>(&'a Locker);

impl Contender for ServersLock<'_> {
    type Granted = Guard;

    async fn attempt(&mut self, wait: &Wait<'_>) -> Outcome<Guard> {
        self.0.try_lock(wait.id).await
    }
}
