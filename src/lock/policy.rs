//! The age limits for judging artifacts, and the timing for processes that hold a lock (holders) or
//! wait for one (waiters).
//!
//! An artifact is an entry in a store, such as a lock or a stop signal (a request that the holder
//! releases its lock). A lease is a lock that expires unless its holder renews it. A hold is a lock
//! that an operator takes with tuslock.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Timestamp;

/// The limits that decide when an artifact is stale, which means that we may remove it. A held lock
/// is never stale, however short these limits are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// A lock that nobody holds is stale after it has not been written for this long.
    pub lock_age: Duration,
    /// A stop signal is stale at this age.
    pub stop_age: Duration,
    /// How long a lease still counts as held after its expiry, to allow for clock differences.
    pub margin: Duration,
    /// How long a lease folder without a readable lease counts as held, because a server may still
    /// be writing the lease.
    pub grace: Duration,
}

impl Policy {
    /// Returns the default policy with the given `lock_age` and `stop_age`.
    pub fn with_ages(lock_age: Duration, stop_age: Duration) -> Self {
        Self { lock_age, stop_age, ..Self::default() }
    }

    /// Whether an unheld lock is old enough to be stale. `written_at` is the time of its last
    /// write. A sweep (the command that removes stale locks) does not need to read a newer lock.
    pub fn may_be_stale(&self, written_at: Timestamp, now: Timestamp) -> bool {
        now.since(written_at) >= self.lock_age
    }

    /// Returns the age at which we may remove another process's mutex. A mutex is an entry that a
    /// process holds for a short time while it changes a lock.
    ///
    /// Servers remove a mutex after one [`Policy::grace`] period. If two processes remove it at the
    /// same time, both can believe that they got the mutex. So we wait two more periods, to let a
    /// server go first.
    pub(crate) fn mutex_break_age(&self) -> Duration {
        self.grace * 3
    }

    /// Whether a mutex is old enough that we may remove it.
    pub(crate) fn is_abandoned(&self, mutex_written_at: Timestamp, now: Timestamp) -> bool {
        mutex_written_at + self.mutex_break_age() <= now
    }

    /// Whether a lease has expired, by the same rule that the servers use.
    pub(crate) fn has_expired(&self, expires_at: Timestamp, now: Timestamp) -> bool {
        expires_at + self.margin < now
    }
}

impl Default for Policy {
    fn default() -> Self {
        Timing::default().policy()
    }
}

/// The time limits and intervals of holders and waiters. The defaults are those of the servers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// How long a lease lasts unless it is renewed. [`Timing::renewal`] is calculated from this.
    pub lease: Duration,
    /// The allowance for clock differences. Others respect a lease for this long after its expiry,
    /// and the holder stops relying on the lease this long before its expiry.
    pub margin: Duration,
    /// How long servers respect a mutex, or a lease folder that has no readable lease.
    pub grace: Duration,
    /// How often a holder looks for a stop signal.
    pub poll: Duration,
    /// The pause between a waiter's attempts to take the lock.
    pub retry: Duration,
    /// How long a waiter keeps trying.
    pub wait: Duration,
    /// How long a holder may continue after it sees a stop signal. The default is 5 s less than the
    /// default of `wait`.
    pub drain: Duration,
    /// The range of the random pause between writing a lease and reading it back. The pause is used
    /// on an S3 store that has no conditional writes.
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
    /// Returns this timing with every duration divided by `factor`. The jitter is not changed,
    /// because it depends on the store's latency, which stays the same.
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

    /// Returns the time between renewals, which is a third of the lease. The time is at most 10 s,
    /// because a holder notices that it has lost the lock only when it renews.
    pub fn renewal(&self) -> Duration {
        (self.lease / 3).min(Duration::from_secs(10))
    }

    /// Returns how long we may rely on a lease, counted from when we asked for it. That is the
    /// lease length minus the margin. At most a third of the lease length is subtracted.
    pub(crate) fn validity(&self) -> Duration {
        self.lease - self.margin.min(self.lease / 3)
    }

    /// Returns how long we wait between sending SIGTERM and sending SIGKILL to the command that an
    /// operator runs during a hold.
    pub(crate) fn time_to_end(&self) -> Duration {
        self.renewal() / 5
    }

    /// Returns the time between the renewals of a hold, which is shorter than [`Timing::renewal`].
    ///
    /// When an operator removes a lock by force (without asking its holder), the old holder gets
    /// one [`Timing::renewal`] to stop. A hold must do two things in that time: find out at its
    /// next renewal that the lock is gone, and end its command.
    pub(crate) fn hold_renewal(&self) -> Duration {
        self.renewal() - self.time_to_end() * 3 / 2
    }

    /// Whether the lease is long enough for a hold to keep its lock even if a crashed process
    /// leaves a mutex behind. In the worst case, the crash happens just before the hold renews its
    /// lease. The renewal must then wait until the mutex is old enough that we may remove it.
    pub(crate) fn outlasts_an_abandoned_mutex(&self) -> bool {
        let renewed_after = self.hold_renewal() + self.policy().mutex_break_age() + self.retry;
        renewed_after + self.time_to_end() < self.validity()
    }

    /// Returns how long a waiter keeps its place in the queue for a lock, unless it renews that
    /// place. The time is short, because a waiter that has died blocks others until its place
    /// expires.
    pub(crate) fn life_of_a_place_in_queue(&self) -> Duration {
        self.lease.min(self.retry * 30)
    }

    /// Returns a policy with the default age limits, and with this timing's margin and grace
    /// period.
    pub fn policy(&self) -> Policy {
        Policy {
            lock_age: Duration::from_secs(120),
            stop_age: Duration::from_secs(30),
            margin: self.margin,
            grace: self.grace,
        }
    }
}
