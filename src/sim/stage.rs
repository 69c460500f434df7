//! The state that all participants of one simulation run share. A participant is a server, an
//! operator, or a sweeper, which removes abandoned locks.
//!
//! A run can be sped up. Its `scale` is the speed factor: at scale 10, it is ten times faster than
//! real servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::history::Recorder;
use super::{Scenario, Simulation};
use crate::lock::{Timing, UploadId};
use crate::store::{Node, Result, Store};

/// The default length of a run at scale 1. At scale 10, the run takes 8 s.
const DEFAULT_DURATION: Duration = Duration::from_secs(80);
/// The time between two operator faults (crashes or freezes), counted in lease periods. A lease
/// period is how long a lock lasts without renewal. Faults must be rare, because each one blocks
/// the upload for a whole lease period.
const LEASES_PER_FAULT: u32 = 3;

/// A function that opens the store for the participant with the given number. Each call acts like a
/// new process, which knows nothing about the store yet.
pub(super) type Open<'a> = dyn Fn(usize) -> BoxFuture<'static, Result<Arc<Store>>> + Sync + 'a;

/// The settings, history, random numbers and end signal that all participants of a run share.
pub(super) struct Stage<'a> {
    pub simulation: &'a Simulation,
    pub open: &'a Open<'a>,
    pub timing: Timing,
    pub recorder: Recorder,
    /// The source of random numbers. The same seed always gives the same numbers.
    pub random: Node,
    /// This token is cancelled when the run is over.
    pub end: CancellationToken,
    locks_taken: AtomicU64,
    /// When the next operator should crash or freeze, as a time since the start of the run.
    next_fault: Mutex<Duration>,
}

/// Returns the id of the upload with the number `upload`: that number as 32 hex digits.
pub(super) fn upload_id(upload: usize) -> UploadId {
    UploadId::new(&format!("{upload:032x}")).expect("hex digits make an id")
}

impl<'a> Stage<'a> {
    /// Creates the shared state at the start of a run, and picks a random time for the first
    /// operator crash or freeze.
    pub fn new(simulation: &'a Simulation, open: &'a Open<'a>, timing: Timing) -> Self {
        let random = Node::simulated(simulation.seed.wrapping_add(1));
        let first_fault = random.between(Duration::ZERO, timing.lease * LEASES_PER_FAULT);
        Self {
            simulation,
            open,
            timing,
            recorder: Recorder::new(simulation.uploads),
            random,
            end: simulation.cancel.child_token(),
            locks_taken: AtomicU64::new(0),
            next_fault: Mutex::new(first_fault),
        }
    }

    /// Waits for the planned length of the run, and then tells all participants to stop.
    pub async fn end_on_time(&self) {
        let duration = self.simulation.duration.unwrap_or_else(|| self.default_duration());
        self.rest(duration).await;
        self.end.cancel();
    }

    /// Returns the length of a run if the user gave none.
    ///
    /// A scenario with crashes or pauses must last longer than a lease (a lock that expires). The
    /// lease can then expire, and another server can take the lock. This matters on Azure, where a
    /// lease lasts at least 15 s even in a run that is sped up.
    fn default_duration(&self) -> Duration {
        let usual = DEFAULT_DURATION / self.simulation.scale.max(1);
        let lease_must_expire =
            self.simulation.scenario.has_crashes() || self.simulation.scenario == Scenario::Pause;
        if lease_must_expire { usual.max(self.timing.lease * 4 / 3) } else { usual }
    }

    /// Sleeps for `time`, or until the run ends if that is sooner.
    pub async fn rest(&self, time: Duration) {
        self.end.run_until_cancelled(sleep(time)).await;
    }

    /// Returns a random duration for the simulated work between reading an upload and writing it.
    pub fn work_time(&self) -> Duration {
        let longest =
            (self.simulation.work / self.simulation.scale.max(1)).max(Duration::from_millis(5));
        self.random.between(longest / 5, longest)
    }

    /// Returns a random number below `count`.
    pub fn pick(&self, count: usize) -> usize {
        ((self.random.fraction() * count as f64) as usize).min(count.saturating_sub(1))
    }

    /// Returns a duration that is longer than a lease plus the safety margin for clock differences.
    pub fn longer_than_a_lease(&self) -> Duration {
        self.timing.lease + self.timing.margin + self.timing.lease / 6
    }

    /// Counts one more lock taken by a server. Returns the number of locks taken before it.
    pub fn count_lock(&self) -> u64 {
        self.locks_taken.fetch_add(1, Ordering::Relaxed)
    }

    /// Returns whether the calling operator should crash or freeze now. If so, also schedules the
    /// next fault.
    pub fn is_fault_due(&self) -> bool {
        let mut next_fault = self.next_fault.lock();
        let now = self.recorder.elapsed();
        let is_due = *next_fault <= now;
        if is_due {
            *next_fault = now + self.timing.lease * LEASES_PER_FAULT;
        }
        is_due
    }
}
