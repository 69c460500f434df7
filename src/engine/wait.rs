//! Waits for a lock. The deadline and cancellation are checked only between attempts, so an attempt
//! is never interrupted.

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::preempt::{Holder, HolderWatch};
use crate::lock::{Refusal, Timing, UploadId};
use crate::store::{Outcome, Result, Store};

/// While we wait, we write our stop signal again after this many attempts. The servers do the same.
/// A stop signal asks the holder to release the lock.
const ATTEMPTS_PER_STOP_SIGNAL: u32 = 12;

/// A request on one upload that [`Wait`] repeats until it is granted, such as taking the lock.
pub(super) trait Contender: Send {
    /// The value that a successful request returns.
    type Granted: Send;

    /// Makes the request once.
    fn attempt(&mut self, wait: &Wait) -> impl Future<Output = Outcome<Self::Granted>> + Send;

    /// Takes or renews a place in the queue of operators who wait for the lock. Called between two
    /// attempts. A failure to get a place does not end the wait.
    fn wait_in_queue(&mut self, _wait: &Wait) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// When a waiter writes a stop signal, which asks the holder to release the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asks {
    Never,
    /// The waiter writes the signal only while the holder shows no sign of work.
    IfIdle,
    Always,
}

/// The settings of one wait for one upload.
pub(super) struct Wait<'a> {
    pub store: &'a Store,
    pub id: &'a UploadId,
    pub deadline: Instant,
    /// When we may write a stop signal.
    pub asks: Asks,
    pub cancel: &'a CancellationToken,
}

/// The state of the stop signal during one wait.
#[derive(Default)]
struct Signal {
    /// Whether the store may have a signal that we wrote.
    may_exist: bool,
    /// How many attempts have failed since we first wrote the signal.
    refusals: u32,
    /// Observes the holder, to tell whether it is working or idle.
    watch: HolderWatch,
    /// Whether the holder seemed to be working at our last check, so that we did not ask it to
    /// stop.
    is_holder_working: bool,
}

impl Wait<'_> {
    /// Repeats the request of `contender` until it is granted, the deadline passes, or the wait is
    /// cancelled. An error also ends the wait, and so does any refusal other than a held lock or a
    /// busy mutex. (A process holds that mutex for a moment while it changes the lock.) If the wait
    /// ends without a grant, removes our stop signal.
    pub async fn until_granted<C: Contender>(&self, contender: &mut C) -> Outcome<C::Granted> {
        let mut signal = Signal::default();
        let outcome = self.repeat(contender, &mut signal).await;
        let is_granted = matches!(outcome, Ok(Ok(_)));
        if is_granted || !signal.may_exist {
            return outcome;
        }
        let withdrawn = self.store.clear_stop(self.id).await;
        // If both the wait and the removal of the signal failed, report the error of the wait.
        let refused = outcome?;
        withdrawn?;
        Ok(refused)
    }

    /// The retry loop of [`Self::until_granted`]. Retries while the lock is held or its mutex is
    /// busy, until the deadline or cancellation. Records in `signal` whether we wrote a stop
    /// signal.
    async fn repeat<C: Contender>(
        &self,
        contender: &mut C,
        signal: &mut Signal,
    ) -> Outcome<C::Granted> {
        let Timing { retry, grace, .. } = self.store.profile().timing;
        // A busy mutex does not tell us whether the lock is held. So we keep retrying for at least
        // `grace`, the time after which servers treat a mutex as abandoned. We do that even if the
        // caller asked for no wait.
        let busy_deadline = self.deadline.max(Instant::now() + grace);
        loop {
            let refusal = match contender.attempt(self).await? {
                Err(refusal @ (Refusal::Held | Refusal::Busy)) => refusal,
                final_result => return Ok(final_result),
            };
            let deadline = if refusal == Refusal::Busy { busy_deadline } else { self.deadline };
            if Instant::now() >= deadline || self.cancel.is_cancelled() {
                // If the holder is working, we have not asked it to stop. `NotConfirmed` tells the
                // caller that interrupting this holder needs the operator's confirmation.
                return Ok(Err(if signal.is_holder_working {
                    Refusal::NotConfirmed
                } else {
                    refusal
                }));
            }
            if refusal == Refusal::Held {
                contender.wait_in_queue(self).await;
                self.ask_or_withdraw(signal).await?;
            }
            // The pause after a busy mutex is random, so that two waiters do not collide again at
            // every attempt.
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

    /// Writes or removes our stop signal after a failed attempt. If we are allowed to interrupt the
    /// holder, writes the signal once in every [`ATTEMPTS_PER_STOP_SIGNAL`] calls. If we are not
    /// allowed to, removes any signal that we wrote earlier.
    async fn ask_or_withdraw(&self, signal: &mut Signal) -> Result<()> {
        let may_ask = match self.asks {
            _ if !self.store.has_stop_signals() => false,
            Asks::Never => false,
            Asks::Always => true,
            Asks::IfIdle => {
                let holder = signal.watch.look(self.store, self.id).await?;
                signal.is_holder_working = holder == Holder::Healthy;
                holder == Holder::Idle
            }
        };
        if may_ask {
            if signal.refusals.is_multiple_of(ATTEMPTS_PER_STOP_SIGNAL) {
                signal.may_exist = true;
                self.store.request_stop(self.id).await?;
            }
            signal.refusals += 1;
        } else if signal.may_exist {
            // We remove the signal, but we keep waiting. The holder may look active only because it
            // is obeying the signal: a server writes its last bytes before it releases the lock.
            self.store.clear_stop(self.id).await?;
            (signal.may_exist, signal.refusals) = (false, 0);
        }
        Ok(())
    }
}
