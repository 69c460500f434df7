//! The thresholds that judge artifacts, and the times that holders keep to.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Timestamp;

/// When an artifact counts as stale. No value makes a held lock stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How long nothing must have written a lock that nobody holds.
    pub lock_age: Duration,
    /// How old a stop signal must be.
    pub stop_age: Duration,
    /// How long a lease still counts after its expiry, for clocks that disagree.
    pub margin: Duration,
    /// How long a lease folder without a readable lease may be a server at work.
    pub grace: Duration,
}

impl Policy {
    /// The default policy with other thresholds.
    pub fn with_ages(lock_age: Duration, stop_age: Duration) -> Self {
        Self { lock_age, stop_age, ..Self::default() }
    }

    /// Whether a lock that was written at `written_at` is old enough to be stale, if nobody
    /// holds it. A sweep need not read the others.
    pub fn may_be_stale(&self, written_at: Timestamp, now: Timestamp) -> bool {
        now.since(written_at) >= self.lock_age
    }

    /// The age at which a holder may break a mutex. Servers do after one grace period; two
    /// breakers can both win, so we leave them two more.
    pub(crate) fn mutex_break_age(&self) -> Duration {
        self.grace * 3
    }

    pub(crate) fn is_abandoned(&self, mutex_written_at: Timestamp, now: Timestamp) -> bool {
        mutex_written_at + self.mutex_break_age() <= now
    }

    /// The servers' own test of a lease's expiry.
    pub(crate) fn has_expired(&self, expires_at: Timestamp, now: Timestamp) -> bool {
        expires_at + self.margin < now
    }
}

impl Default for Policy {
    fn default() -> Self {
        Timing::default().policy()
    }
}

/// How holders and waiters behave. The defaults are the servers'.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// How long a lease lasts. See [`Timing::renewal`].
    pub lease: Duration,
    /// See [`Policy::margin`]. A holder gives up this long before its lease ends.
    pub margin: Duration,
    /// See [`Policy::grace`]. It is also how long servers respect a mutex.
    pub grace: Duration,
    /// How often a holder looks for a stop signal.
    pub poll: Duration,
    /// The pause between a waiter's tries.
    pub retry: Duration,
    /// How long a waiter keeps trying.
    pub wait: Duration,
    /// How long an interrupted holder may go on: by default the wait less 5 s.
    pub drain: Duration,
    /// The pause before a lease is read back, on an S3 store without conditional writes.
    pub jitter: RangeInclusive<Duration>,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            margin: Duration::from_secs(2),
            grace: Duration::from_secs(5),
            poll: Duration::from_millis(1500),
            retry: Duration::from_millis(200),
            wait: Duration::from_secs(60),
            drain: Duration::from_secs(55),
            jitter: Duration::from_millis(20)..=Duration::from_millis(60),
        }
    }
}

impl Timing {
    /// The same protocol, `factor` times as fast. The jitter stays: it answers to the store's
    /// latency, which no scale changes.
    #[must_use]
    pub fn faster(&self, factor: u32) -> Self {
        let factor = factor.max(1);
        Self {
            lease: self.lease / factor,
            margin: self.margin / factor,
            grace: self.grace / factor,
            poll: self.poll / factor,
            retry: self.retry / factor,
            wait: self.wait / factor,
            drain: self.drain / factor,
            jitter: self.jitter.clone(),
        }
    }

    /// The time between renewals: a third of the lease, and at most 10 s, since a holder learns of
    /// a lost lock only when it renews.
    pub fn renewal(&self) -> Duration {
        (self.lease / 3).min(Duration::from_secs(10))
    }

    /// How long after asking for a lease we may count on it.
    pub(crate) fn validity(&self) -> Duration {
        self.lease - self.margin.min(self.lease / 3)
    }

    /// How long a command under a hold gets between TERM and KILL.
    pub(crate) fn time_to_end(&self) -> Duration {
        self.renewal() / 5
    }

    /// The time between a hold's renewals. It leaves time to notice a loss and to end the command
    /// within one [`Timing::renewal`], which is how long a forced release allows for.
    pub(crate) fn hold_renewal(&self) -> Duration {
        self.renewal() - self.time_to_end() * 3 / 2
    }

    /// Whether a hold outlasts a mutex that a crash leaves just before a renewal.
    pub(crate) fn outlasts_an_abandoned_mutex(&self) -> bool {
        let renewed_after = self.hold_renewal() + self.policy().mutex_break_age() + self.retry;
        renewed_after + self.time_to_end() < self.validity()
    }

    /// How long a place in line lasts unless it is renewed. It is short, since a waiter that has
    /// died keeps others out until then.
    pub(crate) fn life_of_a_place_in_queue(&self) -> Duration {
        self.lease.min(self.retry * 30)
    }

    /// The default thresholds, with this timing's margin and grace.
    pub fn policy(&self) -> Policy {
        Policy {
            lock_age: Duration::from_secs(120),
            stop_age: Duration::from_secs(30),
            margin: self.margin,
            grace: self.grace,
        }
    }
}
