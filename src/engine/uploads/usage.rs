//! Where a store's space has gone.

use std::iter::Sum;
use std::ops::AddAssign;
use std::time::Duration;

use serde::Serialize;

use super::{UploadState, UploadStatus};

const DAY: Duration = Duration::from_secs(86_400);

/// Some uploads, and the size of their data.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct UploadTotal {
    pub count: u64,
    pub bytes: u64,
}

impl UploadTotal {
    pub(crate) fn of(status: &UploadStatus) -> Self {
        Self { count: 1, bytes: status.bytes.unwrap_or(0) }
    }
}

impl AddAssign for UploadTotal {
    /// An info file may record any offset.
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl Sum for UploadTotal {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        let mut sum = Self::default();
        shares.for_each(|share| sum += share);
        sum
    }
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    by_state: [UploadTotal; UploadState::ALL.len()],
    paused_for: [UploadTotal; Self::PAUSES.len()],
}

impl Usage {
    /// The idle times by which paused uploads are counted, to help in choosing one to prune by.
    const PAUSES: [Duration; 3] = [DAY, DAY.saturating_mul(7), DAY.saturating_mul(30)];

    pub fn add(&mut self, status: &UploadStatus) {
        self.by_state[status.state as usize] += UploadTotal::of(status);
        for (pause, share) in Self::PAUSES.iter().zip(&mut self.paused_for) {
            if status.state == UploadState::Paused && status.idle() >= Some(*pause) {
                *share += UploadTotal::of(status);
            }
        }
    }

    pub fn by_state(&self) -> impl Iterator<Item = (UploadState, UploadTotal)> {
        UploadState::ALL.into_iter().zip(self.by_state)
    }

    /// The paused uploads that have been idle for at least each of some times.
    pub fn paused_for(&self) -> impl Iterator<Item = (Duration, UploadTotal)> {
        Self::PAUSES.into_iter().zip(self.paused_for)
    }

    pub fn total(&self) -> UploadTotal {
        self.by_state.into_iter().sum()
    }
}
