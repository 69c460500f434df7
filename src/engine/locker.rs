//! Taking a lock as a server does: one try, or a wait that asks the holder to let go.

use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::guard::{Guard, OnStop};
use crate::lock::{Refusal, Timing, UploadId};
use crate::store::{LockStore, Outcome, Result, granted};

/// A waiter writes its stop signal again on every so-manyth try, as the servers do.
const ASK_EVERY: u32 = 12;

/// Takes locks on one store, with that store's [`Timing`].
pub struct Locker {
    store: Arc<dyn LockStore>,
    knows_clock: OnceCell<()>,
}

impl Locker {
    /// A locker for `store`.
    pub fn new(store: Arc<dyn LockStore>) -> Self {
        Self { store, knows_clock: OnceCell::new() }
    }

    /// Tries once, as a PATCH does. An expired lock is taken over.
    pub async fn try_lock(&self, id: &UploadId) -> Outcome<Guard> {
        self.knows_clock.get_or_try_init(|| self.store.learn_clock()).await?;
        let asked_at = Instant::now();
        let tenure = granted!(self.store.try_acquire(id).await?);
        // A signal from before our time would interrupt us. If it stays, that is all it does.
        self.store.clear_stop(id).await.ok();
        Ok(Ok(Guard::start(self.store.clone(), id.clone(), tenure, asked_at, OnStop::Drain)))
    }

    /// Keeps trying while asking the holder to let go, as a HEAD does. It is refused once the
    /// wait has run out or `cancel` fires.
    pub async fn lock(&self, id: &UploadId, cancel: &CancellationToken) -> Outcome<Guard> {
        let deadline = Instant::now() + self.store.profile().timing.wait;
        let wait = Wait { store: &*self.store, id, deadline, asks: true, cancel };
        wait.until_granted(|| self.try_lock(id)).await
    }
}

/// The lock wait. Deadline and cancellation are checked between attempts, never during one.
pub(super) struct Wait<'a> {
    pub store: &'a dyn LockStore,
    pub id: &'a UploadId,
    pub deadline: Instant,
    /// Whether to write the stop signal.
    pub asks: bool,
    pub cancel: &'a CancellationToken,
}

impl Wait<'_> {
    pub async fn until_granted<T, F>(&self, attempt: impl Fn() -> F) -> Outcome<T>
    where
        F: Future<Output = Outcome<T>>,
    {
        let mut has_asked = false;
        let outcome = self.repeat(attempt, &mut has_asked).await;
        if has_asked && !matches!(outcome, Ok(Ok(_))) {
            let withdrawn: Result<()> = self.store.clear_stop(self.id).await;
            return outcome.and_then(|refused| withdrawn.map(|()| refused));
        }
        outcome
    }

    async fn repeat<T, F>(&self, attempt: impl Fn() -> F, has_asked: &mut bool) -> Outcome<T>
    where
        F: Future<Output = Outcome<T>>,
    {
        let Timing { retry, grace, .. } = self.store.profile().timing;
        // A busy mutex is no answer, so even a wait of zero outlasts a moment's contention.
        let busy_deadline = self.deadline.max(Instant::now() + grace);
        let mut refusals = 0;
        loop {
            let refusal = match attempt().await? {
                Err(refusal @ (Refusal::Held | Refusal::Busy)) => refusal,
                settled => return Ok(settled),
            };
            let deadline = if refusal == Refusal::Busy { busy_deadline } else { self.deadline };
            if Instant::now() >= deadline {
                return Ok(Err(refusal));
            }
            if self.asks && refusal == Refusal::Held {
                if refusals % ASK_EVERY == 0 {
                    *has_asked = true;
                    self.store.request_stop(self.id).await?;
                }
                refusals += 1;
            }
            // Waiters who met at a mutex must not meet again at every try.
            let pause = match refusal {
                Refusal::Busy => self.store.clock().node().between(retry / 10, retry),
                _ => retry,
            };
            let pause = sleep_until(deadline.min(Instant::now() + pause));
            if self.cancel.run_until_cancelled(pause).await.is_none() {
                return Ok(Err(refusal));
            }
        }
    }
}
