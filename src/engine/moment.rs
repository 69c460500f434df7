//! A point in time that neither a sleeping machine nor a clock that is set back can hide.

use std::ops::Add;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock::Timestamp;
use crate::store::StoreClock;

/// It has come as soon as either of two clocks says so.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    /// This clock is never set back, but stands still while the machine sleeps.
    pub steady: Instant,
    /// This is the clock that leases are dated by.
    wall: Timestamp,
}

impl Moment {
    pub fn now(clock: &StoreClock) -> Self {
        Self { steady: Instant::now(), wall: clock.latest() }
    }

    pub fn time_left(self, clock: &StoreClock) -> Duration {
        let steady = self.steady.saturating_duration_since(Instant::now());
        steady.min(self.wall.since(clock.latest()))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self { steady: self.steady + span, wall: self.wall + span }
    }
}
