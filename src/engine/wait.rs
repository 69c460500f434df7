//! The lock wait. Deadline and cancellation are checked between attempts, never during one.

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::hold::{Holder, HolderWatch};
use crate::lock::{Refusal, Timing, UploadId};
use crate::store::{Outcome, Result, Store};

/// A waiter writes its stop signal again after this many tries, as the servers do.
const ASK_EVERY: u32 = 12;

/// What somebody waits for on one upload.
pub(super) trait Contender: Send {
    type Granted: Send;

    fn attempt(&mut self, wait: &Wait) -> impl Future<Output = Outcome<Self::Granted>> + Send;

    /// Takes or keeps a place in line, between two attempts. Failing to is no failure of the wait.
    fn wait_in_queue(&mut self, _wait: &Wait) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// When a waiter writes the stop signal, which asks the holder to let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asks {
    Never,
    /// Only while the holder shows no sign of work.
    IfIdle,
    Always,
}

pub(super) struct Wait<'a> {
    pub store: &'a Store,
    pub id: &'a UploadId,
    pub deadline: Instant,
    pub asks: Asks,
    pub cancel: &'a CancellationToken,
}

/// The stop signal of one wait.
#[derive(Default)]
struct Signal {
    /// Whether the store may have a signal that we wrote.
    may_stand: bool,
    /// The tries that have failed since we began to ask.
    refusals: u32,
    watch: HolderWatch,
    /// Whether our last look showed a healthy holder, whom we did not ask.
    spares_the_holder: bool,
}

impl Wait<'_> {
    /// Tries until `contender` is granted. If it never is, our stop signal is withdrawn.
    pub async fn until_granted<C: Contender>(&self, contender: &mut C) -> Outcome<C::Granted> {
        let mut signal = Signal::default();
        let outcome = self.repeat(contender, &mut signal).await;
        let is_granted = matches!(outcome, Ok(Ok(_)));
        if is_granted || !signal.may_stand {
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
        contender: &mut C,
        signal: &mut Signal,
    ) -> Outcome<C::Granted> {
        let Timing { retry, grace, .. } = self.store.profile().timing;
        // A busy mutex is no answer, so even a wait of zero outlasts a moment's contention.
        let busy_deadline = self.deadline.max(Instant::now() + grace);
        loop {
            let refusal = match contender.attempt(self).await? {
                Err(refusal @ (Refusal::Held | Refusal::Busy)) => refusal,
                settled => return Ok(settled),
            };
            let deadline = if refusal == Refusal::Busy { busy_deadline } else { self.deadline };
            if Instant::now() >= deadline || self.cancel.is_cancelled() {
                return Ok(Err(if signal.spares_the_holder {
                    Refusal::NotConfirmed
                } else {
                    refusal
                }));
            }
            if refusal == Refusal::Held {
                contender.wait_in_queue(self).await;
                self.ask_or_withdraw(signal).await?;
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

    /// Keeps the stop signal in the store for as long as we may ask the holder, and no longer.
    async fn ask_or_withdraw(&self, signal: &mut Signal) -> Result<()> {
        let may_ask = match self.asks {
            _ if !self.store.has_stop_signals() => false,
            Asks::Never => false,
            Asks::Always => true,
            Asks::IfIdle => {
                let holder = signal.watch.look(self.store, self.id).await?;
                signal.spares_the_holder = holder == Holder::Healthy;
                holder == Holder::Idle
            }
        };
        if may_ask {
            if signal.refusals.is_multiple_of(ASK_EVERY) {
                signal.may_stand = true;
                self.store.request_stop(self.id).await?;
            }
            signal.refusals += 1;
        } else if signal.may_stand {
            // The wait goes on: a server that obeys the signal also writes its last bytes first.
            self.store.clear_stop(self.id).await?;
            (signal.may_stand, signal.refusals) = (false, 0);
        }
        Ok(())
    }
}
