//! Sources of time and random numbers. They are passed in so that a simulation can control them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::lock::{Span, Timestamp};

/// The clock and the random number source of one process, real or simulated. The default uses the
/// system's clock and random numbers.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// `None` for a real process, which uses the system's clock and random numbers.
    simulation: Option<Arc<Simulation>>,
    /// The number of milliseconds that this node adds to the time. It can be negative.
    skew_ms: i64,
}

/// The start time and the seeded random number generator that simulated nodes share.
#[derive(Debug)]
struct Simulation {
    started: Instant,
    random: Mutex<fastrand::Rng>,
}

impl Node {
    /// The time at which every simulation starts.
    const SIMULATED_EPOCH: Timestamp = Timestamp::from_millis(1_800_000_000_000);

    /// Creates a node for a simulation. The node uses tokio's clock, which can be virtual, and the
    /// same `seed` always gives the same random numbers.
    pub(crate) fn simulated(seed: u64) -> Self {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        let simulation = Simulation { started: Instant::now(), random };
        Self { simulation: Some(Arc::new(simulation)), skew_ms: 0 }
    }

    /// Returns a copy of this node whose clock is ahead by `millis`, or behind if that is negative.
    #[must_use]
    pub fn skewed(&self, millis: i64) -> Self {
        Self { skew_ms: millis, ..self.clone() }
    }

    /// Returns the current time on this node's clock.
    pub fn now(&self) -> Timestamp {
        let now = match &self.simulation {
            Some(simulation) => Self::SIMULATED_EPOCH + simulation.started.elapsed(),
            None => SystemTime::now().into(),
        };
        now.shifted(self.skew_ms)
    }

    /// Returns a random UUID. In a simulation, the UUID comes from the seeded generator.
    pub fn uuid(&self) -> Uuid {
        let Some(simulation) = &self.simulation else { return Uuid::new_v4() };
        let bits = simulation.random.lock().u128(..);
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }

    /// A random number from 0 to 1.
    pub(crate) fn fraction(&self) -> f64 {
        // The first field of a random UUID is 32 random bits.
        f64::from(self.uuid().as_fields().0) / f64::from(u32::MAX)
    }

    /// A random duration from `min` to `max`.
    pub(crate) fn between(&self, min: Duration, max: Duration) -> Duration {
        min + max.saturating_sub(min).mul_f64(self.fraction())
    }
}

/// Our clock, and the measured difference between it and the store's clock. All clones share that
/// measurement.
#[derive(Clone, Debug, Default)]
pub struct StoreClock {
    node: Node,
    offset_ms: Arc<AtomicI64>,
    has_observed: Arc<AtomicBool>,
    ignores_store: bool,
}

impl StoreClock {
    /// How far an HTTP `Date` header can be behind the real time. The header is rounded down to a
    /// whole second, and the response needs some time to arrive.
    pub(crate) const HTTP_DATE_RESOLUTION: Duration = Duration::from_millis(1250);

    /// Creates a clock that assumes the store has the same time as `node`, until
    /// [`observe`](Self::observe) shows a difference.
    pub fn new(node: Node) -> Self {
        Self { node, ..Self::default() }
    }

    /// Creates a clock that ignores the store's time, as a tus server does.
    pub fn ignoring_the_store(node: Node) -> Self {
        Self { ignores_store: true, ..Self::new(node) }
    }

    /// Our own clock and random number source.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Updates the measured clock difference. `reported` is the time that the store has just given
    /// us.
    ///
    /// The store may round its time down by up to `resolution`. If the store's time is behind ours
    /// by no more than that, we record a difference of zero.
    pub fn observe(&self, reported: Timestamp, resolution: Duration) {
        let offset = reported.millis().saturating_sub(self.node.now().millis());
        let agrees = (-Span(resolution).millis()..=0).contains(&offset);
        let offset = if agrees || self.ignores_store { 0 } else { offset };
        self.offset_ms.store(offset, Ordering::Relaxed);
        self.has_observed.store(true, Ordering::Relaxed);
    }

    /// Whether the store has reported its time at least once.
    pub(crate) fn has_observed(&self) -> bool {
        self.has_observed.load(Ordering::Relaxed)
    }

    /// Whether we still need to send a request to find out the store's time.
    pub(crate) fn needs_the_stores_time(&self) -> bool {
        !self.ignores_store && !self.has_observed()
    }

    /// Records the store's time from the `Date` header of an HTTP response. Does nothing if the
    /// header is missing or invalid.
    #[cfg(any(feature = "s3", feature = "azure"))]
    pub(crate) fn observe_http_date(&self, header: Option<&str>) {
        if let Some(date) = header.and_then(|date| httpdate::parse_http_date(date).ok()) {
            self.observe(date.into(), Self::HTTP_DATE_RESOLUTION);
        }
    }

    /// How far the store's clock is ahead of ours, in milliseconds.
    pub fn offset_ms(&self) -> i64 {
        self.offset_ms.load(Ordering::Relaxed)
    }

    /// Returns our time or the store's time, whichever is earlier. Use this to decide whether a
    /// lease (a lock with an expiry time) has expired. A fast clock then cannot make a valid lease
    /// look expired.
    pub fn earliest(&self) -> Timestamp {
        self.earliest_at(self.node.now())
    }

    /// Converts `time` from our own clock to the clock of [`earliest`](Self::earliest).
    pub(crate) fn earliest_at(&self, time: Timestamp) -> Timestamp {
        time.shifted(self.offset_ms().min(0))
    }

    /// Returns our time or the store's time, whichever is later. Use this to compute when our own
    /// lease expires, so that a slow clock cannot shorten the lease.
    pub fn latest(&self) -> Timestamp {
        self.node.now().shifted(self.offset_ms().max(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn judging_takes_the_earlier_clock_and_writing_the_later() {
        let seed = 1;
        let clock = StoreClock::new(Node::simulated(seed));
        let ours = clock.node().now();
        for (offset, earliest, latest) in [(-600_000, -600_000, 0), (9_000, 0, 9_000), (-900, 0, 0)]
        {
            clock.observe(ours.shifted(offset), StoreClock::HTTP_DATE_RESOLUTION);
            assert_eq!(clock.earliest(), ours.shifted(earliest));
            assert_eq!(clock.latest(), ours.shifted(latest));
        }
    }
}
