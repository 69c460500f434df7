//! What the replicas do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::history::Recorder;
use super::process::Process;
use super::{Act, Exclusion, History, Simulation};
use crate::engine::{Guard, Locker, Sweep, SweepEvent, Swept};
use crate::lock::{Span, Timing, UploadId};
use crate::store::gate::gated;
use crate::store::{LockStore, Node};

const SWEEPERS: usize = 2;
/// Of so many holds, one goes wrong in the scenario's way.
const MISHAP_EVERY: u64 = 6;
/// At the servers' own speed a default run is this long. Scaled, it is 8 s.
const DEFAULT_DURATION: Duration = Duration::from_secs(80);

/// What happens in a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Scenario {
    /// A PATCH stalls; a HEAD on another replica signals, and the holder drains and hands over
    Resume,
    /// Many replicas race for few uploads
    Stampede,
    /// Holders die, and others take over after expiry
    Crash,
    /// A holder freezes past its lease
    Pause,
    /// The replicas' clocks disagree
    Skew,
    /// Sweepers run beside races, stalls, crashes, and pauses and skew that the protocol allows
    Sweep,
}

impl Scenario {
    pub(super) fn has_crashes(self) -> bool {
        matches!(self, Self::Crash | Self::Sweep)
    }
}

/// How one hold goes.
#[derive(Clone, Copy)]
enum Fate {
    Normal,
    /// Bytes stop coming, until a stop signal ends the request.
    Stall,
    Crash,
    /// The replica freezes for so long, where its ownership check will notice.
    PauseBeforeCheck(Duration),
    /// It freezes between that check and its write, where nothing can.
    PauseAfterCheck(Duration),
}

impl Simulation {
    pub(super) fn participants(&self) -> usize {
        self.replicas + if self.scenario == Scenario::Sweep { SWEEPERS } else { 0 }
    }

    /// The clocks are spread evenly over the skew, the first slowest.
    pub(super) fn skew_ms(&self, participant: usize) -> i64 {
        let spread = match self.scenario {
            _ if participant >= self.replicas => Duration::ZERO,
            Scenario::Skew => self.skew,
            Scenario::Sweep => self.timing.margin / 2,
            _ => Duration::ZERO,
        };
        let spread = Span(spread / self.scale.max(1)).millis();
        spread * participant as i64 / (self.replicas as i64 - 1).max(1) - spread / 2
    }

    pub(super) async fn play(
        &self,
        mut stores: Vec<Arc<dyn LockStore>>,
        exclusion: Exclusion,
    ) -> History {
        let timing = stores.first().map(|store| store.profile().timing.clone()).unwrap_or_default();
        let stage = Stage {
            simulation: self,
            timing: &timing,
            recorder: Recorder::new(self.uploads),
            dice: Node::simulated(self.seed.wrapping_add(1)),
            holds: AtomicU64::new(0),
            end: self.cancel.child_token(),
        };
        let sweepers = stores.split_off(self.replicas);
        let replicas: Vec<_> = stores
            .into_iter()
            .enumerate()
            .map(|(number, store)| Replica::new(number, store, &stage))
            .collect();

        let contention = async {
            match self.scenario {
                Scenario::Resume => {
                    join_all((0..self.uploads).map(|upload| resume(&replicas, upload))).await
                }
                _ => join_all(replicas.iter().map(Replica::contend)).await,
            }
        };
        let sweeping = join_all(
            (self.replicas..).zip(&sweepers).map(|(number, store)| stage.sweep(number, store)),
        );
        let clock = async {
            stage.rest(self.duration.unwrap_or_else(|| stage.default_duration())).await;
            stage.end.cancel();
        };
        futures::join!(contention, sweeping, clock);

        let (records, length) = stage.recorder.finish();
        let skews_ms = (0..self.replicas).map(|replica| self.skew_ms(replica)).collect();
        History { timing, exclusion, skews_ms, length, records }
    }
}

fn upload_id(upload: usize) -> UploadId {
    UploadId::new(&format!("{upload:032x}")).expect("hex digits make an id")
}

/// What the replicas share.
struct Stage<'a> {
    simulation: &'a Simulation,
    timing: &'a Timing,
    recorder: Recorder,
    dice: Node,
    holds: AtomicU64,
    end: CancellationToken,
}

impl Stage<'_> {
    /// Azure's leases cannot be scaled below 15 s, and a takeover must fit in.
    fn default_duration(&self) -> Duration {
        let usual = DEFAULT_DURATION / self.simulation.scale.max(1);
        let awaits_expiry =
            self.simulation.scenario.has_crashes() || self.simulation.scenario == Scenario::Pause;
        if awaits_expiry { usual.max(self.timing.lease * 4 / 3) } else { usual }
    }

    async fn rest(&self, time: Duration) {
        self.end.run_until_cancelled(sleep(time)).await;
    }

    fn work_time(&self) -> Duration {
        let longest =
            (self.simulation.work / self.simulation.scale.max(1)).max(Duration::from_millis(5));
        self.dice.between(longest / 5, longest)
    }

    fn next_fate(&self) -> Fate {
        let hold = self.holds.fetch_add(1, Ordering::Relaxed);
        let past_the_lease = self.timing.lease + self.timing.margin + self.timing.lease / 6;
        match (self.simulation.scenario, hold % MISHAP_EVERY, hold / MISHAP_EVERY % 2) {
            (Scenario::Crash | Scenario::Sweep, 3, _) => Fate::Crash,
            (Scenario::Pause, 1, 0) => Fate::PauseAfterCheck(past_the_lease),
            (Scenario::Pause, 1, _) => Fate::PauseBeforeCheck(past_the_lease),
            (Scenario::Sweep, 1, 0) => Fate::Stall,
            (Scenario::Sweep, 1, _) => Fate::PauseBeforeCheck(self.timing.lease / 6),
            _ => Fate::Normal,
        }
    }

    async fn sweep(&self, number: usize, store: &Arc<dyn LockStore>) {
        let mut sweep = Sweep {
            policy: self.timing.policy(),
            best_effort: true,
            cancel: self.end.clone(),
            ..Sweep::default()
        };
        sweep.policy.lock_age = Duration::ZERO;
        sweep.policy.stop_age = self.timing.lease;
        while !self.end.is_cancelled() {
            let on = |event: SweepEvent| {
                if let SweepEvent::Stale(permit, Swept::Removed) = event {
                    let id = permit.artifact().id.as_ref();
                    let upload = id.and_then(|id| usize::from_str_radix(id.as_str(), 16).ok());
                    self.recorder.record(number, upload.unwrap_or(0), Act::Swept);
                }
            };
            sweep.run(store, on).await;
            self.rest(self.dice.between(self.timing.retry / 4, self.timing.retry)).await;
        }
    }
}

/// A client whose PATCH stalls on one replica asks the next for the offset, and goes on there.
async fn resume(replicas: &[Replica<'_>], upload: usize) {
    let pairs = replicas.iter().zip(replicas.iter().cycle().skip(1));
    for (patching, heading) in
        pairs.cycle().skip(upload).take_while(|(it, _)| !it.stage.end.is_cancelled())
    {
        let Some(guard) = patching.lock(upload).await else { continue };
        let head = async {
            heading.stage.rest(heading.stage.timing.poll * 2).await;
            if let Some(guard) = heading.lock(upload).await {
                heading.record(upload, Act::Reported(heading.stage.recorder.read(upload)));
                heading.leave(upload, guard, Act::Released).await;
            }
        };
        futures::join!(patching.hold(upload, guard, Fate::Stall), head);
    }
}

struct Replica<'a> {
    number: usize,
    stage: &'a Stage<'a>,
    process: Arc<Process>,
    locker: Locker,
}

impl<'a> Replica<'a> {
    fn new(number: usize, store: Arc<dyn LockStore>, stage: &'a Stage<'a>) -> Self {
        let process = Arc::new(Process::default());
        let locker = Locker::new(gated(store, process.clone()));
        Self { number, stage, process, locker }
    }

    fn record(&self, upload: usize, act: Act) {
        self.stage.recorder.record(self.number, upload, act);
    }

    async fn contend(&self) {
        let (stage, uploads) = (self.stage, self.stage.simulation.uploads);
        while !stage.end.is_cancelled() {
            let upload = ((stage.dice.fraction() * uploads as f64) as usize).min(uploads - 1);
            if let Some(guard) = self.lock(upload).await {
                self.hold(upload, guard, stage.next_fate()).await;
            }
            stage.rest(stage.work_time()).await;
        }
    }

    async fn lock(&self, upload: usize) -> Option<Guard> {
        let end = &self.stage.end;
        if end.is_cancelled() {
            return None;
        }
        self.record(upload, Act::Asked);
        let act = match self.locker.lock(&upload_id(upload), end).await {
            Ok(Ok(guard)) if guard.check().is_ok() => {
                self.record(upload, Act::Acquired);
                return Some(guard);
            }
            Ok(Ok(guard)) => {
                guard.release().await.ok();
                Act::Failed("taking the lock took longer than its lease lasts".into())
            }
            Ok(Err(_)) if end.is_cancelled() => Act::GaveUp,
            Ok(Err(_)) => Act::TimedOut,
            Err(error) => Act::Failed(error.to_string()),
        };
        self.record(upload, act);
        self.stage.rest(self.stage.timing.retry).await;
        None
    }

    async fn hold(&self, upload: usize, guard: Guard, fate: Fate) {
        let stage = self.stage;
        let value = stage.recorder.read(upload);
        let work = async {
            if let Fate::Stall = fate {
                let stall = tokio::time::timeout(stage.timing.wait, guard.stop_requested());
                if let Some(Ok(())) = stage.end.run_until_cancelled(stall).await {
                    self.record(upload, Act::Interrupted);
                }
            }
            sleep(stage.work_time()).await;
        };
        tokio::select! {
            biased;
            _ = guard.lost() => {}
            () = work => {}
        }
        match fate {
            Fate::Crash => {
                self.record(upload, Act::Crashed);
                return guard.abandon().await;
            }
            Fate::PauseBeforeCheck(time) => self.freeze(upload, time).await,
            _ => {}
        }
        if guard.check().is_err() {
            return self.leave(upload, guard, Act::Lost).await;
        }
        if let Fate::PauseAfterCheck(time) = fate {
            self.freeze(upload, time).await;
        }
        self.record(upload, Act::Wrote(value + 1));
        self.leave(upload, guard, Act::Released).await;
    }

    async fn freeze(&self, upload: usize, time: Duration) {
        let _frozen = self.process.freeze().await;
        self.record(upload, Act::Paused);
        self.stage.rest(time).await;
        self.record(upload, Act::Resumed);
    }

    async fn leave(&self, upload: usize, guard: Guard, act: Act) {
        self.record(upload, act);
        if let Err(error) = guard.release().await {
            self.record(upload, Act::Failed(error.to_string()));
        }
    }
}
