//! The lock wait. Deadline and cancellation are checked between attempts, never during one.

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::lock::{Refusal, Timing, UploadId};
use crate::store::{LockStore, Outcome};

/// A waiter writes its stop signal again after this many tries, as the servers do.
const ASK_EVERY: u32 = 12;

/// What somebody waits for on one upload.
pub(super) trait Contender: Send {
    type Granted: Send;

    fn attempt(&mut self, wait: &Wait) -> impl Future<Output = Outcome<Self::Granted>> + Send;

    /// Takes or keeps a place in line, between two attempts. Failing to is no failure of the wait.
    fn stand_in_line(&mut self, _wait: &Wait) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub(super) struct Wait<'a> {
    pub store: &'a dyn LockStore,
    pub id: &'a UploadId,
    pub deadline: Instant,
    /// Whether to write the stop signal.
    pub asks: bool,
    pub cancel: &'a CancellationToken,
}

impl Wait<'_> {
    /// Tries until `claim` is granted. If it never is, our stop signal is withdrawn.
    pub async fn until_granted<C: Contender>(&self, claim: &mut C) -> Outcome<C::Granted> {
        let mut has_asked = false;
        let outcome = self.repeat(claim, &mut has_asked).await;
        let is_granted = matches!(outcome, Ok(Ok(_)));
        if is_granted || !has_asked {
            return outcome;
        }
        let withdrawn = self.store.clear_stop(self.id).await;
        // The wait's own error comes first.
        let refused = outcome?;
        withdrawn?;
        Ok(refused)
    }

    async fn repeat<C: Contender>(
        &self,
        claim: &mut C,
        has_asked: &mut bool,
    ) -> Outcome<C::Granted> {
        let Timing { retry, grace, .. } = self.store.profile().timing;
        // A busy mutex is no answer, so even a wait of zero outlasts a moment's contention.
        let busy_deadline = self.deadline.max(Instant::now() + grace);
        let mut refusals = 0;
        loop {
            let refusal = match claim.attempt(self).await? {
                Err(refusal @ (Refusal::Held | Refusal::Busy)) => refusal,
                settled => return Ok(settled),
            };
            let deadline = if refusal == Refusal::Busy { busy_deadline } else { self.deadline };
            if Instant::now() >= deadline || self.cancel.is_cancelled() {
                return Ok(Err(refusal));
            }
            if refusal == Refusal::Held {
                claim.stand_in_line(self).await;
                let can_ask = self.store.profile().server.has_stop_signal();
                if self.asks && can_ask && refusals % ASK_EVERY == 0 {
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
