//! Replicas of the real engine, run against each other.
//!
//! Each holder does a slow read-modify-write on a value that only the lock guards. A run records
//! one [`History`], and [`check`] finds overlaps and lost writes in it without knowing the scenario.

mod checker;
#[cfg(test)]
mod collisions;
mod fairness;
mod history;
mod memory;
mod operator;
mod process;
mod replica;
mod scenario;
mod scratch;
mod stage;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

pub(crate) use self::checker::ViolationKind;
pub use self::checker::{Report, Spread, Violation, check};
pub(crate) use self::history::LockKind;
pub use self::history::{Act, History, Record};
use self::memory::MemoryBucket;
pub use self::memory::Model;
pub use self::scenario::Scenario;
use self::scratch::Scratch;
use crate::lock::Timing;
use crate::providers::java::s3::{Conditions, S3Store};
use crate::store::{Address, Error, Node, Options, Registry, Result};

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// What the replicas do.
    pub scenario: Scenario,
    /// How many there are.
    pub replicas: usize,
    /// How many uploads they contend for.
    pub uploads: usize,
    /// How long they go on. Without it, long enough for the scenario to show.
    pub duration: Option<Duration>,
    /// Decides every random choice. In memory, the same seed gives the same history.
    pub seed: u64,
    /// The protocol's times, before `scale`.
    pub timing: Timing,
    /// The longest that one read-modify-write takes, before `scale`.
    pub work: Duration,
    /// How far apart the clocks are in [`Scenario::Skew`], before `scale`. In
    /// [`Scenario::Holds`] at a scale of 1, how far an operator's may be from the store's.
    pub skew: Duration,
    /// How many times faster than real servers the protocol runs.
    pub scale: u32,
    /// Ends the run early.
    pub cancel: CancellationToken,
}

impl Simulation {
    /// A scenario with the servers' own times.
    pub fn new(scenario: Scenario) -> Self {
        let (replicas, uploads) = match scenario {
            Scenario::Resume => (3, 1),
            Scenario::Stampede => (8, 2),
            Scenario::Holds => (scenario::HOLDS_WORKLOADS.len(), 2),
            _ => (4, 2),
        };
        Self {
            scenario,
            replicas,
            uploads,
            duration: None,
            seed: 0,
            timing: Timing::default(),
            work: Duration::from_millis(500),
            skew: Duration::from_secs(45),
            scale: 1,
            cancel: CancellationToken::new(),
        }
    }

    /// Runs in real time on a scratch place within the store, and removes that place.
    pub async fn run(
        &self,
        registry: &Registry,
        address: &Address,
        options: &Options,
    ) -> Result<History> {
        if self.scenario.has_crashes() {
            registry.provider_of(address)?.check_simulated_crashes()?;
        }
        let scratch = Scratch::create(registry, address, options).await?;
        let history = self.run_on(registry, &scratch.address, options.clone()).await;
        let removed = scratch.remove().await;
        // The run's own error comes first.
        let history = history?;
        removed?;
        Ok(history)
    }

    async fn run_on(
        &self,
        registry: &Registry,
        scratch: &Address,
        mut base: Options,
    ) -> Result<History> {
        let provider = registry.provider_of(scratch)?;
        let exclusion = provider.prepare_simulation(scratch, &mut base).await?;
        let open = |participant| {
            let options = self.options_of(participant, &base);
            let (registry, scratch) = (registry.clone(), scratch.clone());
            async move { registry.open(&scratch, &options).await }.boxed()
        };
        self.play(&open, exclusion).await
    }

    /// Runs the S3 protocol over a bucket in memory, on virtual time. It blocks, and must not be
    /// called on an async thread.
    pub fn run_in_memory(&self, model: &Model) -> Result<History> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.map_err(|cause| Error::io("start a runtime", &cause))?;
        runtime.block_on(async {
            let node = Node::simulated(self.seed);
            let bucket = MemoryBucket::new(model.clone(), node.clone());
            let mut base = Options { node, ..Options::default() };
            model.assumed.store_in(&mut base.settings);
            let open = |participant| {
                let options = self.options_of(participant, &base);
                let clock = options.clock();
                let client = Arc::new(bucket.client(clock.clone()));
                let store = S3Store::new(client, "memory:".into(), "locks/", &options, clock);
                std::future::ready(Ok(Arc::new(store.into_store()))).boxed()
            };
            self.play(&open, model.assumed.exclusion(model.honoured)).await
        })
    }

    /// Runs a stampede on a store without conditions for each of a series of jitter ranges, from
    /// none to well above the latency. It blocks, as [`Simulation::run_in_memory`] does.
    pub fn try_jitters(&self, model: &Model) -> Result<Vec<(Timing, Report)>> {
        let model =
            Model { honoured: Conditions::None, assumed: Conditions::None, ..model.clone() };
        let mut simulation = Self { scenario: Scenario::Stampede, ..self.clone() };
        let mut trials = Vec::new();
        for twelfths in [0, 1, 2, 3, 4, 6, 8, 12, 16, 24] {
            if self.cancel.is_cancelled() {
                break;
            }
            let share_of_latency = *model.latency.end() * twelfths / 12;
            let shortest = Duration::from_millis(share_of_latency.as_millis() as u64);
            // The servers' own range, 20 to 60 ms, has this shape.
            simulation.timing.jitter = shortest..=shortest * 3;
            let history = simulation.run_in_memory(&model)?;
            trials.push((simulation.timing.clone(), check(&history)));
        }
        Ok(trials)
    }

    /// Servers go by their own clocks, and operators learn the store's.
    fn options_of(&self, participant: usize, base: &Options) -> Options {
        Options {
            node: base.node.skewed(self.skew_ms(participant)),
            timing: self.timing.faster(self.scale),
            use_store_clock: self.workload(participant).is_some(),
            interrupt: self.cancel.clone(),
            ..base.clone()
        }
    }
}

#[cfg(test)]
mod tests;
