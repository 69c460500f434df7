//! A simulator in which several replicas (simulated servers or operators) compete for the same
//! locks. The replicas use the real locking code.
//!
//! Each holder does a slow read-modify-write on a value that only the lock protects. A run records
//! one [`History`]. [`check`] then finds lost writes in that history, and moments when two replicas
//! had conflicting locks. It does not know the scenario.
//!
//! [`live`] records the same kind of history as a client of real servers.

mod checker;
#[cfg(test)]
mod collisions;
mod fairness;
mod history;
pub mod live;
mod memory;
mod operator;
mod participants;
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
pub use self::history::{Act, ClientAct, History, Record};
use self::memory::MemoryBucket;
pub use self::memory::Model;
pub use self::scenario::Scenario;
use self::scratch::Scratch;
use crate::lock::Timing;
use crate::providers::java::s3::{Conditions, S3Store};
use crate::store::{Address, Error, Node, Options, Purpose, Registry, Result};

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// What the replicas do.
    pub scenario: Scenario,
    /// The number of replicas.
    pub replicas: usize,
    /// The number of uploads that the replicas compete for.
    pub uploads: usize,
    /// How long the run lasts. With `None`, the run lasts long enough to show the scenario's
    /// effect.
    pub duration: Option<Duration>,
    /// The seed for all random choices. On the in-memory store, the same seed gives the same
    /// history.
    pub seed: u64,
    /// The protocol's timing settings, before `scale` is applied.
    pub timing: Timing,
    /// The longest time that one read-modify-write takes, before `scale` is applied.
    pub work: Duration,
    /// How much the clocks differ. In [`Scenario::Skew`], this is the difference between the
    /// slowest and the fastest clock, before `scale` is applied. In [`Scenario::Holds`] at a scale
    /// of 1, it is the largest difference between an operator's clock and the store's clock.
    pub skew: Duration,
    /// The speed factor. With 10, the protocol runs ten times faster than on real servers.
    pub scale: u32,
    /// Cancel this token to end the run early.
    pub cancel: CancellationToken,
}

impl Simulation {
    /// Creates a simulation of `scenario` with the servers' default timing.
    pub fn new(scenario: Scenario) -> Self {
        let (replicas, uploads) = match scenario {
            Scenario::Resume => (3, 1),
            Scenario::Stampede => (8, 2),
            Scenario::Holds => (participants::HOLDS_WORKLOADS.len(), 2),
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

    /// Runs the simulation in real time, in a temporary folder or prefix inside the store. Removes
    /// that folder or prefix afterwards.
    pub async fn run(
        &self,
        registry: &Registry,
        address: &Address,
        options: &Options,
    ) -> Result<History> {
        let options = &Options { purpose: Purpose::Scratch, ..options.clone() };
        let address = &address_to_simulate(registry, address, options).await?;
        if self.scenario.has_crashes() {
            registry.provider_of(address)?.check_simulated_crashes()?;
        }
        let scratch = Scratch::create(registry, address, options).await?;
        let history = self.run_on(registry, &scratch.address, options.clone()).await;
        let removed = scratch.remove().await;
        // If both the run and the cleanup failed, report the run's error.
        let history = history?;
        removed?;
        Ok(history)
    }

    /// Runs the simulation on the temporary store at `scratch`, and returns the history. Each
    /// participant opens that store with its own copy of the `base` options.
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

    /// Runs the S3 protocol on an in-memory bucket, in virtual time. This function blocks, so do
    /// not call it on an async thread.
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

    /// Measures how much jitter a store without conditional writes needs. Jitter is the random
    /// pause between writing a lock and reading it back.
    ///
    /// Runs the stampede scenario, in which many servers ask for the same locks, on an in-memory
    /// store. The shortest jitter grows with each run, from zero to twice the highest latency.
    /// Returns the timing and the report of each run. This function blocks, like
    /// [`Simulation::run_in_memory`].
    pub fn try_jitters(&self, model: &Model) -> Result<Vec<(Timing, Report)>> {
        let model =
            Model { honoured: Conditions::None, assumed: Conditions::None, ..model.clone() };
        let mut simulation = Self { scenario: Scenario::Stampede, ..self.clone() };
        let mut trials = Vec::new();
        for twelfths in [0, 1, 2, 3, 4, 6, 8, 12, 16, 24] {
            if self.cancel.is_cancelled() {
                break;
            }
            let part_of_latency = *model.latency.end() * twelfths / 12;
            let shortest = Duration::from_millis(part_of_latency.as_millis() as u64);
            // The longest jitter is three times the shortest, as in the servers' own range of 20 to
            // 60 ms.
            simulation.timing.jitter = shortest..=shortest * 3;
            let history = simulation.run_in_memory(&model)?;
            trials.push((simulation.timing.clone(), check(&history)));
        }
        Ok(trials)
    }

    /// Returns the store options for one participant. A server uses its own clock, and an operator
    /// uses the store's clock.
    fn options_of(&self, participant: usize, base: &Options) -> Options {
        Options {
            node: base.node.skewed(self.skew_ms(participant)),
            timing: self.timing.faster(self.scale),
            // `workload` returns the kind of locks that an operator takes, and `None` for any other
            // participant.
            use_store_clock: self.workload(participant).is_some(),
            interrupt: self.cancel.clone(),
            ..base.clone()
        }
    }
}

/// Returns `address` with the scheme of the server that uses it. Fails if that server does not lock
/// in the store, because the simulation would then test a protocol that nobody uses there.
async fn address_to_simulate(
    registry: &Registry,
    address: &Address,
    options: &Options,
) -> Result<Address> {
    if address.folder().is_some() {
        return Ok(registry.recognise(address, options).await?.0);
    }
    let described = Options { purpose: Purpose::Describe, ..options.clone() };
    let store = registry.open(address, &described).await?;
    match store.identity().sees_locks() {
        Err(missing) if store.identity().locking.is_ok() => {
            Err(Error::for_lack_of("this store's server cannot be simulated", &missing)
                .with_hint("to test the running servers, add --server URL"))
        }
        _ => Ok(address.clone()),
    }
}

#[cfg(test)]
mod tests;
