//! The limits of an operation that removes many things (`sweep` or `prune`): when it must stop, and
//! how fast it may remove.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// A timer can fire late by up to this time. We shorten the next pause to compensate for such a
/// delay. Otherwise we could not reach a high rate.
const MAX_TIMER_DELAY: Duration = Duration::from_millis(2);

/// Says when to stop: on cancellation, or at the deadline.
#[derive(Clone, Copy)]
pub(super) struct StopCondition<'a> {
    pub cancel: &'a CancellationToken,
    pub deadline: Option<Instant>,
}

impl StopCondition<'_> {
    /// Whether it is time to stop: the operation was cancelled, or the deadline has passed.
    pub fn is_due(self) -> bool {
        self.cancel.is_cancelled()
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Waits until the deadline, and then for `extra_time` more. Never returns if there is no
    /// deadline.
    pub async fn past_deadline(self, extra_time: Duration) {
        match self.deadline {
            Some(deadline) => sleep_until(deadline + extra_time).await,
            None => std::future::pending().await,
        }
    }

    /// Returns the output of `future`. If the operation is cancelled or the deadline passes first,
    /// drops `future` and returns `None`. So it must be safe to drop `future` before it has
    /// finished.
    pub async fn unless_due<T>(self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            () = self.past_deadline(Duration::ZERO) => None,
            output = future => Some(output),
        }
    }
}

/// A rate limiter for removals.
pub(super) struct Pace {
    /// The maximum number of removals per second. `None` means no limit.
    rate: Option<NonZeroU32>,
    next_removal_at: Instant,
}

impl Pace {
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        Self { rate, next_removal_at: Instant::now() }
    }

    /// Waits until the next removal may start, or until it is time to stop.
    pub async fn wait(&mut self, stop: StopCondition<'_>) {
        let Some(rate) = self.rate else { return };
        stop.unless_due(sleep_until(self.next_removal_at)).await;
        let interval = Duration::from_secs(1) / rate.get();
        self.next_removal_at =
            self.next_removal_at.max(Instant::now() - MAX_TIMER_DELAY) + interval;
    }
}
