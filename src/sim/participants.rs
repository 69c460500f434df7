//! Runs the participants of each scenario.
//!
//! A participant is a server, an operator or a sweeper. An operator takes holds, which are locks
//! that keep servers away from an upload. A sweeper removes stale (abandoned) locks. Servers and
//! operators are also called replicas. Participants are numbered from 0, and the sweepers come
//! last.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::history::LockKind;
use super::operator::{Operator, Workload};
use super::replica::{Replica, resume};
use super::stage::{Open, Stage};
use super::{Act, History, Scenario, Simulation};
use crate::engine::sweep::{RemovalOutcome, Sweep, SweepEvent};
use crate::lock::{Mode, Span};
use crate::store::{Error, ErrorKind, Exclusion, Result, Store};

/// The number of sweepers in [`Scenario::Sweep`]. They run in addition to the replicas.
const SWEEPERS: usize = 2;
/// The role of each replica in [`Scenario::Holds`]. `Some` is an operator who takes that kind of
/// holds, and `None` is a server. The list repeats if there are more replicas than entries.
pub(super) const HOLDS_WORKLOADS: [Option<Workload>; 7] = [
    Some(Workload::Writes),
    Some(Workload::Reads),
    None,
    Some(Workload::Reads),
    Some(Workload::Upgrades),
    Some(Workload::Reads),
    None,
];

impl Simulation {
    /// Returns the number of participants: the replicas, plus the sweepers if the scenario has any.
    fn participants(&self) -> usize {
        self.replicas + if self.scenario == Scenario::Sweep { SWEEPERS } else { 0 }
    }

    /// Returns the kind of holds that the participant takes, or `None` if the participant is not an
    /// operator.
    pub(super) fn workload(&self, participant: usize) -> Option<Workload> {
        if self.scenario != Scenario::Holds {
            return None;
        }
        HOLDS_WORKLOADS[participant % HOLDS_WORKLOADS.len()]
    }

    /// Returns how many milliseconds the participant's clock is ahead. A negative value means that
    /// the clock is behind.
    ///
    /// The scenario sets the difference between the slowest and the fastest server clock. The first
    /// server has the slowest clock, and the other clocks follow in equal steps.
    pub(super) fn skew_ms(&self, participant: usize) -> i64 {
        // An operator's clock gets a random error, but only if the run is not sped up (scale 1).
        // The operator corrects its clock with the store's time, which is rounded to whole seconds.
        // A faster run tolerates only a smaller clock difference, and that rounding would exceed
        // it.
        let is_operator = self.workload(participant).is_some();
        if is_operator && self.scale <= 1 {
            let skew = Span(self.skew).millis();
            let seed = self.seed.wrapping_mul(1_000).wrapping_add(participant as u64);
            return fastrand::Rng::with_seed(seed).i64(-skew..=skew);
        }
        let is_sweeper = participant >= self.replicas;
        if is_sweeper {
            return 0;
        }
        let spread = match self.scenario {
            Scenario::Skew => self.skew,
            Scenario::Sweep => self.timing.margin / 2,
            _ => Duration::ZERO,
        };
        let spread = Span(spread / self.scale.max(1)).millis();
        // The first replica gets `-spread / 2`, and the last replica gets `spread / 2`.
        spread * participant as i64 / (self.replicas as i64 - 1).max(1) - spread / 2
    }

    /// Opens the store once for each participant. Fails if the store lacks a feature that the
    /// scenario needs.
    async fn open_all(&self, open: &Open<'_>) -> Result<Vec<Arc<Store>>> {
        let mut stores = Vec::new();
        for participant in 0..self.participants() {
            stores.push(open(participant).await?);
        }
        if self.scenario == Scenario::Holds
            && let Some(store) = stores.first()
        {
            let hint = "the holds scenario needs a store that supports shared and durable holds";
            let is_durable = true;
            // `Mode::Option` is a shared hold that can be upgraded later. A durable hold is one
            // that outlives its process.
            let supported = store.check_hold(Mode::Option, is_durable).await;
            supported.map_err(|error| error.with_hint(hint))?;
        }
        let has_stop_signal = stores.iter().all(|store| store.has_stop_signals());
        if self.scenario == Scenario::Resume && !has_stop_signal {
            let why =
                "this server has no stop signal, so a stalled holder would never release its lock";
            return Err(
                Error::new(ErrorKind::Unsupported, why).with_hint("use --scenario stampede")
            );
        }
        Ok(stores)
    }

    /// Runs all servers, operators and sweepers until the run ends, and returns the history of what
    /// they did.
    ///
    /// `exclusion` says how the store prevents two participants from holding the same lock. It does
    /// not affect the run, and is only copied into the history.
    pub(super) async fn play(&self, open: &Open<'_>, exclusion: Exclusion) -> Result<History> {
        let mut stores = self.open_all(open).await?;
        let timing = stores.first().map(|store| store.profile().timing.clone()).unwrap_or_default();
        let stage = Stage::new(self, open, timing);

        let sweepers = stores.split_off(self.replicas);
        let mut replicas = Vec::new();
        let mut operators = Vec::new();
        for (number, store) in stores.into_iter().enumerate() {
            match self.workload(number) {
                Some(workload) => operators.push(Operator::new(number, workload, &stage)),
                None => replicas.push(Replica::new(number, store, &stage)),
            }
        }
        let serving = async {
            match self.scenario {
                Scenario::Resume => {
                    join_all((0..self.uploads).map(|upload| resume(&replicas, upload))).await
                }
                _ => join_all(replicas.iter().map(Replica::contend)).await,
            }
        };
        let holding = join_all(operators.iter().map(Operator::work));
        let sweepers = (self.replicas..).zip(&sweepers);
        let sweeping = join_all(sweepers.map(|(number, store)| sweep(&stage, number, store)));
        futures::join!(serving, holding, sweeping, stage.end_on_time());

        let records = stage.recorder.take_records();
        let length = stage.recorder.elapsed();
        let skews_ms = (0..self.replicas).map(|replica| self.skew_ms(replica)).collect();
        Ok(History { timing: stage.timing.clone(), exclusion, skews_ms, length, records })
    }
}

/// Runs the sweeper with the participant number `number`. It removes stale locks and stop signals
/// again and again until the run ends, and records each removal.
async fn sweep(stage: &Stage<'_>, number: usize, store: &Arc<Store>) {
    let mut sweep = Sweep {
        policy: stage.timing.policy(),
        best_effort: true,
        cancel: stage.end.clone(),
        ..Sweep::default()
    };
    // A lock is stale as soon as nobody holds it. A stop signal (a request to release a lock) is
    // stale after one lease period, which is how long a lock lasts without renewal.
    sweep.policy.lock_age = Duration::ZERO;
    sweep.policy.stop_age = stage.timing.lease;
    while !stage.end.is_cancelled() {
        let record_removal = |event: SweepEvent| {
            if let SweepEvent::Stale(permit, RemovalOutcome::Removed) = event {
                let id = permit.artifact().id.as_ref();
                // The id of a simulated upload is its number in hexadecimal.
                let upload = id.and_then(|id| usize::from_str_radix(id.as_str(), 16).ok());
                stage.recorder.record(
                    number,
                    upload.unwrap_or(0),
                    LockKind::ServersLock,
                    Act::Swept,
                );
            }
        };
        sweep.run(store, record_removal).await;
        stage.rest(stage.random.between(stage.timing.retry / 4, stage.timing.retry)).await;
    }
}
