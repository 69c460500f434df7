//! A deadline that is still noticed if the machine sleeps or its clock is set back.

use std::ops::Add;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock::Timestamp;
use crate::store::StoreClock;

/// A point in time, measured on two clocks. It has passed as soon as either clock says so.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    /// The time on the monotonic clock, which is never set back but stops while the machine sleeps.
    pub steady: Instant,
    /// The time on the wall clock, which is the clock that a lock's expiry time refers to.
    wall: Timestamp,
}

impl Moment {
    pub fn now(clock: &StoreClock) -> Self {
        Self { steady: Instant::now(), wall: clock.latest() }
    }

    /// Returns the time until this moment, on whichever clock reaches it first. Zero if it has
    /// passed.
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
