//! Limits the resources and the time that a command uses, even with many uploads or a store that
//! does not answer.
//!
//! - The number of calls that run at once is at most the store's concurrency. This limits the
//!   number of open descriptors.
//! - Each running call uses one slot. When the store is down and no slot is free, a new call fails
//!   immediately. So a command that starts all its calls together ends after one or two timeouts.
//! - After an interrupt (a request to exit, such as Ctrl-C), the command continues its cleanup only
//!   while the store keeps answering.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Error, ErrorKind, HeldLock, Profile, Result};
use crate::error::Outcome;
use crate::lock::Span;

/// The store counts as down after this number of unanswered calls in a row.
const GIVE_UP_AFTER: u32 = 16;
/// After an interrupt, we stop waiting for a store that has not answered for this long.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// Detects that a store is down, by counting consecutive calls that it did not answer.
#[derive(Default)]
pub(crate) struct Outage {
    unanswered: u32,
    last_failure: Option<Error>,
}

impl Outage {
    /// Records the result of a call: its error, or `None` for a success. Returns whether the store
    /// answered. Any error except `Unavailable` counts as an answer.
    pub fn record(&mut self, failure: Option<&Error>) -> bool {
        self.last_failure = failure.filter(|it| it.kind() == ErrorKind::Unavailable).cloned();
        let is_answer = self.last_failure.is_none();
        self.unanswered = if is_answer { 0 } else { self.unanswered.saturating_add(1) };
        is_answer
    }

    /// Returns the last error if the store counts as down, and `None` otherwise.
    pub fn cause(&self) -> Option<&Error> {
        self.last_failure.as_ref().filter(|_| self.unanswered >= GIVE_UP_AFTER)
    }
}

/// A hook: extra code that runs before each call to the store. It can delay or fail the call. A
/// simulation uses this to make one user of the store act as if it had frozen or been killed.
#[async_trait]
pub(crate) trait Checkpoint: Send + Sync {
    /// Runs before each call to the store. The store call waits until this method returns. If this
    /// method returns an error, the store call fails with that error.
    async fn pass(&self) -> Result<()>;
}

/// The two optional steps that run before every call to a store: a simulation's hook
/// ([`Checkpoint`]), and the limit on concurrent calls ([`Throttle`]).
#[derive(Clone, Default)]
pub(super) struct Gate {
    pub checkpoint: Option<Arc<dyn Checkpoint>>,
    pub throttle: Option<Arc<Throttle>>,
}

impl Gate {
    /// Runs `call` and returns its result. First runs the simulation's hook and waits for a free
    /// slot in the [`Throttle`], if the store has those. Either step can fail the call.
    pub async fn pass<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.pass().await?;
        }
        match &self.throttle {
            Some(throttle) => throttle.run(call).await,
            None => call.await,
        }
    }
}

/// A held lock whose `renew` and `release` calls go through a [`Gate`]. They therefore have the
/// same limits as other calls to the store.
pub(super) struct Gated {
    pub lock: Box<dyn HeldLock>,
    pub gate: Gate,
}

#[async_trait]
impl HeldLock for Gated {
    fn expires(&self) -> bool {
        self.lock.expires()
    }

    fn files(&self) -> Vec<Arc<File>> {
        self.lock.files()
    }

    async fn renew(&mut self) -> Outcome {
        self.gate.pass(self.lock.renew()).await
    }

    async fn release(&mut self) -> Outcome {
        self.gate.pass(self.lock.release()).await
    }
}

/// Limits the concurrent calls to one store, and fails calls early when the store is down.
pub(super) struct Throttle {
    address: String,
    /// The slots: one semaphore permit for each call that may run at the same time.
    slots: Semaphore,
    outage: watch::Sender<Outage>,
    last_answer: watch::Sender<Instant>,
    interrupt: CancellationToken,
    /// This token is cancelled when the store has not answered for [`MAX_SILENCE`] after an
    /// interrupt. All calls then fail at once.
    given_up: CancellationToken,
}

impl Throttle {
    /// Creates a throttle that allows `profile.concurrency` calls at once. `profile` describes the
    /// store. `interrupt` is cancelled when the program is asked to exit.
    pub fn new(profile: &Profile, interrupt: CancellationToken) -> Self {
        Self {
            address: profile.address.clone(),
            slots: Semaphore::new(profile.concurrency.max(1)),
            outage: watch::Sender::default(),
            last_answer: watch::Sender::new(Instant::now()),
            interrupt,
            given_up: CancellationToken::new(),
        }
    }

    /// Waits for a free slot, runs `call`, and records whether the store answered. Fails early if
    /// the store is down, or if it stops answering after an interrupt.
    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let call_with_slot = async {
            let _slot = self.wait_for_a_slot().await?;
            let result = call.await;
            self.record(result.as_ref().err());
            result
        };
        tokio::select! {
            biased;
            () = self.given_up.cancelled() => Err(self.no_answer_error()),
            result = call_with_slot => result,
            () = self.silence_after_the_interrupt() => {
                self.given_up.cancel();
                Err(self.no_answer_error())
            }
        }
    }

    /// Waits for a free slot, and fails if the store is down or goes down during the wait. If a
    /// slot is free right now, the call always gets it, so that we notice when the store recovers.
    async fn wait_for_a_slot(&self) -> Result<SemaphorePermit<'_>> {
        if let Ok(slot) = self.slots.try_acquire() {
            return Ok(slot);
        }
        let mut outage = self.outage.subscribe();
        let store_goes_down = async {
            let outage = outage.wait_for(|outage| outage.cause().is_some()).await.ok()?;
            outage.cause().cloned()
        };
        tokio::select! {
            biased;
            Some(cause) = store_goes_down => Err(self.store_down_error(&cause)),
            slot = self.slots.acquire() => Ok(slot.expect("the slots are never closed")),
        }
    }

    /// Records the result of a call: its error, or `None` for a success. Updates the count of
    /// unanswered calls and the time of the last answer.
    fn record(&self, failure: Option<&Error>) {
        // The closure returns `true` only if the store is down. This wakes the calls that are
        // waiting for a slot. They can then fail.
        self.outage.send_if_modified(|outage| {
            let has_answered = outage.record(failure);
            if has_answered {
                self.last_answer.send_replace(Instant::now());
            }
            outage.cause().is_some()
        });
    }

    /// Waits for an interrupt, and then waits until the store has given no answer for
    /// [`MAX_SILENCE`]. Each answer restarts that period.
    async fn silence_after_the_interrupt(&self) {
        self.interrupt.cancelled().await;
        let mut silent_since = Instant::now();
        loop {
            sleep_until(silent_since + MAX_SILENCE).await;
            let last_answer = *self.last_answer.borrow();
            if last_answer <= silent_since {
                return;
            }
            silent_since = last_answer;
        }
    }

    /// The error for a call that was not sent because the store is down.
    fn store_down_error(&self, cause: &Error) -> Error {
        let message = format!(
            "not tried after {GIVE_UP_AFTER} failures in a row; the last error was: {cause}"
        );
        Error::new(ErrorKind::Unavailable, message)
    }

    /// The error for a call that was abandoned because the store stayed silent after an interrupt.
    fn no_answer_error(&self) -> Error {
        let message =
            format!("interrupted, and {} did not answer for {}", self.address, Span(MAX_SILENCE));
        Error::new(ErrorKind::Unavailable, message)
            .with_hint("when the store answers again, run ls to see what is left")
    }
}
