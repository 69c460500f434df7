//! A deadline that one process can send to another. It is an absolute time, so a delayed message
//! does not extend it.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::lock::Timestamp;

/// A point in time on two clocks. The deadline has passed as soon as either clock reaches it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Deadline {
    /// The time on `CLOCK_BOOTTIME`, which is never set back and keeps running during a suspend.
    since_boot: Duration,
    /// The time on the wall clock. If a virtual machine was paused, this clock includes the length
    /// of the pause as soon as the machine has corrected its clock.
    date: Timestamp,
}

impl Deadline {
    /// Returns a deadline at the current time, which has therefore already passed.
    pub fn now() -> Self {
        // If the clock cannot be read, use the maximum value, so that deadlines count as passed.
        // With zero, they would all seem far away.
        let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Into::into);
        Self { since_boot, date: SystemTime::now().into() }
    }

    /// Returns a deadline that is `time_left()` from now. We read the clocks first, and call
    /// `time_left` afterwards. So if the process is paused between these two steps, the deadline
    /// becomes earlier, never later.
    pub fn after(time_left: impl FnOnce() -> Duration) -> Self {
        let now = Self::now();
        let time_left = time_left();
        Self { since_boot: now.since_boot.saturating_add(time_left), date: now.date + time_left }
    }

    /// Returns the deadline that is `span` from now. Changes to the wall clock do not affect it.
    pub fn after_steady(span: Duration) -> Self {
        Self { date: Timestamp::from_millis(i64::MAX), ..Self::after(|| span) }
    }

    /// Returns a deadline that passes as soon as `self` or `other` passes.
    pub fn earlier_of(self, other: Self) -> Self {
        Self { since_boot: self.since_boot.min(other.since_boot), date: self.date.min(other.date) }
    }

    /// Returns the time until the first of the two clocks reaches the deadline, or zero if the
    /// deadline has passed.
    pub fn time_left(self) -> Duration {
        let now = Self::now();
        self.since_boot.saturating_sub(now.since_boot).min(self.date.since(now.date))
    }
}
