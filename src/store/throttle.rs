//! What keeps a command bounded, whatever the number of uploads and however dead the store.
//!
//! - No more calls run at once than the store's concurrency, which bounds the descriptors.
//! - Once the store is down, a call that would have to wait for its turn fails at once. So a
//!   command that makes all its calls together ends after a round or two of timeouts.
//! - After an interruption, the command tidies up only for as long as the store answers.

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

/// So many unanswered calls in a row mean that the store is down.
const GIVE_UP_AFTER: u32 = 16;
/// After an interruption, a store that answers nothing for this long is given up.
const SILENCE: Duration = Duration::from_secs(5);

/// Counts the calls that a store has left unanswered in a row.
#[derive(Default)]
pub(crate) struct Outage {
    unanswered: u32,
    last_failure: Option<Error>,
}

impl Outage {
    /// Records a call's failure, or with `None` its success. Says whether that was an answer.
    pub fn record(&mut self, failure: Option<&Error>) -> bool {
        self.last_failure = failure.filter(|it| it.kind() == ErrorKind::Unavailable).cloned();
        let is_answer = self.last_failure.is_none();
        self.unanswered = if is_answer { 0 } else { self.unanswered.saturating_add(1) };
        is_answer
    }

    /// The last failure, if the store is down.
    pub fn cause(&self) -> Option<&Error> {
        self.last_failure.as_ref().filter(|_| self.unanswered >= GIVE_UP_AFTER)
    }
}

/// Something that can delay or fail each call before it reaches the store. A simulation uses this to
/// freeze or kill a participant.
#[async_trait]
pub(crate) trait Checkpoint: Send + Sync {
    async fn pass(&self) -> Result<()>;
}

/// What every call to a store goes through.
#[derive(Clone, Default)]
pub(super) struct Gate {
    pub checkpoint: Option<Arc<dyn Checkpoint>>,
    pub throttle: Option<Arc<Throttle>>,
}

impl Gate {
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

/// A lock whose renewals and release go through its store's gate.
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

pub(super) struct Throttle {
    address: String,
    slots: Semaphore,
    outage: watch::Sender<Outage>,
    last_answer: watch::Sender<Instant>,
    interrupt: CancellationToken,
    given_up: CancellationToken,
}

impl Throttle {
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

    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let in_turn = async {
            let _slot = self.wait_for_a_slot().await?;
            let result = call.await;
            self.record(result.as_ref().err());
            result
        };
        tokio::select! {
            biased;
            () = self.given_up.cancelled() => Err(self.silent()),
            result = in_turn => result,
            () = self.silence_after_the_interrupt() => {
                self.given_up.cancel();
                Err(self.silent())
            }
        }
    }

    /// A call that finds a free slot is always made, so a store that comes back is noticed.
    async fn wait_for_a_slot(&self) -> Result<SemaphorePermit<'_>> {
        if let Ok(slot) = self.slots.try_acquire() {
            return Ok(slot);
        }
        let mut outage = self.outage.subscribe();
        let down = async {
            let outage = outage.wait_for(|outage| outage.cause().is_some()).await.ok()?;
            outage.cause().cloned()
        };
        tokio::select! {
            biased;
            Some(cause) = down => Err(self.untried(&cause)),
            slot = self.slots.acquire() => Ok(slot.expect("the slots are never closed")),
        }
    }

    fn record(&self, failure: Option<&Error>) {
        // Those who wait for a slot are woken only by an outage.
        self.outage.send_if_modified(|outage| {
            if outage.record(failure) {
                self.last_answer.send_replace(Instant::now());
            }
            outage.cause().is_some()
        });
    }

    async fn silence_after_the_interrupt(&self) {
        self.interrupt.cancelled().await;
        let mut silent_since = Instant::now();
        loop {
            sleep_until(silent_since + SILENCE).await;
            let last_answer = *self.last_answer.borrow();
            if last_answer <= silent_since {
                return;
            }
            silent_since = last_answer;
        }
    }

    fn untried(&self, cause: &Error) -> Error {
        let message =
            format!("not tried after {GIVE_UP_AFTER} failures in a row; the last: {cause}");
        Error::new(ErrorKind::Unavailable, message)
    }

    fn silent(&self) -> Error {
        let message =
            format!("interrupted, and {} did not answer for {}", self.address, Span(SILENCE));
        Error::new(ErrorKind::Unavailable, message)
            .with_hint("once it answers, ls shows what is left")
    }
}
