//! When a run of removals must end, and how fast it may go.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// Timers wake late by up to this. Catching up that much keeps a high rate reachable.
const SLOT_SLACK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct StopCondition<'a> {
    pub cancel: &'a CancellationToken,
    pub deadline: Option<Instant>,
}

impl StopCondition<'_> {
    pub fn is_due(self) -> bool {
        self.cancel.is_cancelled()
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    pub async fn past_deadline(self, by: Duration) {
        match self.deadline {
            Some(deadline) => sleep_until(deadline + by).await,
            None => std::future::pending().await,
        }
    }

    /// Awaits something that is safe to drop, unless the stop comes first.
    pub async fn unless_due<T>(self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            () = self.past_deadline(Duration::ZERO) => None,
            output = future => Some(output),
        }
    }
}

pub(super) struct Pace {
    /// Removals a second.
    rate: Option<NonZeroU32>,
    next_slot: Instant,
}

impl Pace {
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        Self { rate, next_slot: Instant::now() }
    }

    /// Waits until the next removal may start, or until the stop.
    pub async fn wait(&mut self, stop: StopCondition<'_>) {
        let Some(rate) = self.rate else { return };
        stop.unless_due(sleep_until(self.next_slot)).await;
        let interval = Duration::from_secs(1) / rate.get();
        self.next_slot = self.next_slot.max(Instant::now() - SLOT_SLACK) + interval;
    }
}
