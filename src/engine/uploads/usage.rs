//! Adds up how much space a store's uploads use, by state.

use std::iter::Sum;
use std::ops::AddAssign;
use std::time::Duration;

use serde::Serialize;

use super::{UploadState, UploadStatus};

const DAY: Duration = Duration::from_secs(86_400);

/// A number of uploads, and the total size of their data.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct UploadTotal {
    /// The number of uploads.
    pub count: u64,
    /// The total size of their data, in bytes.
    pub bytes: u64,
}

impl UploadTotal {
    /// Returns the total for one upload. An unknown size counts as 0 bytes.
    pub(crate) fn of(status: &UploadStatus) -> Self {
        Self { count: 1, bytes: status.bytes.unwrap_or(0) }
    }
}

impl AddAssign for UploadTotal {
    /// Adds `other` to this total. The sum of bytes stops at `u64::MAX` instead of overflowing. A
    /// size can come from an upload's recorded offset, and that offset can be any number.
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl Sum for UploadTotal {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        let mut sum = Self::default();
        totals.for_each(|total| sum += total);
        sum
    }
}

/// The number and size of a store's uploads, by state.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    by_state: [UploadTotal; UploadState::ALL.len()],
    paused_for: [UploadTotal; Self::IDLE_THRESHOLDS.len()],
}

impl Usage {
    /// For each of these durations, we keep a total of the paused uploads that have been idle for
    /// at least that long. A paused upload is unfinished and unlocked. The totals help the operator
    /// choose an age limit for deleting old uploads.
    const IDLE_THRESHOLDS: [Duration; 3] = [DAY, DAY.saturating_mul(7), DAY.saturating_mul(30)];

    /// Adds one upload to the total for its state. A paused upload is also added to the total for
    /// each idle time that it has reached.
    pub fn add(&mut self, status: &UploadStatus) {
        self.by_state[status.state as usize] += UploadTotal::of(status);
        for (threshold, total) in Self::IDLE_THRESHOLDS.iter().zip(&mut self.paused_for) {
            if status.state.is_resting() && status.idle() >= Some(*threshold) {
                *total += UploadTotal::of(status);
            }
        }
    }

    /// Returns the total for each state, from most to least urgent.
    pub fn by_state(&self) -> impl Iterator<Item = (UploadState, UploadTotal)> {
        UploadState::ALL.into_iter().zip(self.by_state)
    }

    /// Returns, for 1, 7 and 30 days, the total of the paused uploads that have been idle for at
    /// least that long.
    pub fn paused_for(&self) -> impl Iterator<Item = (Duration, UploadTotal)> {
        Self::IDLE_THRESHOLDS.into_iter().zip(self.paused_for)
    }

    /// Returns the total of all uploads.
    pub fn total(&self) -> UploadTotal {
        self.by_state.into_iter().sum()
    }
}
