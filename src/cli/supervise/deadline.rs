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
    /// The time on the wall clock. This clock also reveals that a virtual machine was paused, once
    /// the machine has corrected its time.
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

    /// Returns the deadline that is `time_left` from now. `time_left` is called after the clocks
    /// are read, so a pause between the two steps makes the deadline earlier, never later.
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

    pub fn time_left(self) -> Duration {
        let now = Self::now();
        self.since_boot.saturating_sub(now.since_boot).min(self.date.since(now.date))
    }
}
