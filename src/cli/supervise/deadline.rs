//! A deadline that two processes agree on, however late the message that carries it.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::lock::Timestamp;

/// It has come as soon as either of two clocks says so.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Deadline {
    /// This clock is never set back, and runs on while the machine sleeps.
    since_boot: Duration,
    /// This one also shows the pause of a virtual machine, once that has set its time again.
    date: Timestamp,
}

impl Deadline {
    pub fn now() -> Self {
        // Without that clock every deadline would seem to be far off, so make it seem past.
        let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Into::into);
        Self { since_boot, date: SystemTime::now().into() }
    }

    /// `time_left` is asked after the clocks are read, so a pause between the two errs early.
    pub fn after(time_left: impl FnOnce() -> Duration) -> Self {
        let now = Self::now();
        let time_left = time_left();
        Self { since_boot: now.since_boot.saturating_add(time_left), date: now.date + time_left }
    }

    /// A deadline that setting the clock does not move.
    pub fn after_steady(span: Duration) -> Self {
        Self { date: Timestamp::from_millis(i64::MAX), ..Self::after(|| span) }
    }

    /// It comes as soon as either does.
    pub fn earlier_of(self, other: Self) -> Self {
        Self { since_boot: self.since_boot.min(other.since_boot), date: self.date.min(other.date) }
    }

    pub fn time_left(self) -> Duration {
        let now = Self::now();
        self.since_boot.saturating_sub(now.since_boot).min(self.date.since(now.date))
    }
}
