//! Simulates an operator who takes holds (an operator's locks on uploads) in the holds scenario.
//! Each command of the operator is a new process. That process does not know the store's time yet.

mod command;
mod upgrade;

use std::sync::Arc;

use super::Act;
use super::history::LockKind;
use super::process::Process;
use super::stage::{Stage, upload_id};
use crate::engine::hold::{Consent, Hold, HoldOutcome, HoldRequest};
use crate::lock::{Mode, Refusal, UploadId};
use crate::store::{Result, Store};

/// The kind of holds that an operator takes.
#[derive(Clone, Copy)]
pub(super) enum Workload {
    /// Takes read holds on the first upload again and again, so that several readers overlap.
    Reads,
    /// Takes write holds.
    Writes,
    /// Takes a hold in option mode (a read hold with the right to upgrade), and upgrades it to
    /// write mode. Each time, the operator picks at random between two kinds of hold. One lasts as
    /// long as a command. The other is durable: it outlives the tuslock process.
    Upgrades,
}

/// A simulated person who runs `tuslock hold` again and again.
pub(super) struct Operator<'a> {
    number: usize,
    workload: Workload,
    /// The settings, history, random numbers and end signal that all participants share.
    stage: &'a Stage<'a>,
}

/// One run of `tuslock hold`.
struct Run<'a> {
    operator: &'a Operator<'a>,
    uploads: &'a [usize],
    process: Arc<Process>,
    store: Arc<Store>,
}

impl<'a> Operator<'a> {
    pub fn new(number: usize, workload: Workload, stage: &'a Stage<'a>) -> Self {
        Self { number, workload, stage }
    }

    /// Takes holds again and again, as the operator's workload says, until the simulation ends.
    pub async fn work(&self) {
        let stage = self.stage;
        while !stage.end.is_cancelled() {
            let uploads = self.choose_uploads();
            let done = match self.workload {
                Workload::Reads => self.hold(&uploads, Mode::Read).await,
                Workload::Writes => self.hold(&uploads, Mode::Write).await,
                Workload::Upgrades if stage.pick(2) == 0 => {
                    self.upgrade_under_a_command(&uploads).await
                }
                Workload::Upgrades => self.resume_a_durable_hold(&uploads).await,
            };
            if let Err(error) = done {
                self.record(&uploads, Mode::Read, Act::Failed(error.to_string()));
            }
            self.rest().await;
        }
    }

    /// Picks the uploads for the next hold. A reader always takes the first upload, and other
    /// operators take a random one. With a probability of one third, we pick a second time. That
    /// adds nothing if it picks the same upload.
    fn choose_uploads(&self) -> Vec<usize> {
        let any = || self.stage.pick(self.stage.simulation.uploads);
        let mut uploads = vec![if matches!(self.workload, Workload::Reads) { 0 } else { any() }];
        if self.stage.pick(3) == 0 {
            uploads.push(any());
        }
        uploads.sort_unstable();
        uploads.dedup();
        uploads
    }

    /// Sleeps between two holds.
    ///
    /// Overlapping readers would block the servers for the whole run. So all readers work for one
    /// lease period, and then all of them pause for half a lease period. A lease period is how long
    /// a lock lasts without renewal.
    async fn rest(&self) {
        let stage = self.stage;
        if !matches!(self.workload, Workload::Reads) {
            return stage.rest(stage.work_time() * 10).await;
        }
        let cycle = stage.timing.lease * 3 / 2;
        let cycles_so_far = stage.recorder.elapsed().div_duration_f64(cycle);
        let into_cycle = cycle.mul_f64(cycles_so_far.fract());
        if into_cycle >= stage.timing.lease {
            stage.rest(cycle - into_cycle).await;
        } else {
            stage.rest(stage.work_time() / 10).await;
        }
    }

    /// Simulates `tuslock hold -- CMD`: starts a process, takes a hold on `uploads` in `mode`, and
    /// runs the command if the hold is granted.
    async fn hold(&self, uploads: &[usize], mode: Mode) -> Result<()> {
        let run = self.start(uploads).await?;
        if let Some(hold) = run.take(mode).await {
            run.command(hold, mode).await?;
        }
        Ok(())
    }

    /// Simulates the start of a new tuslock process, which opens the store again.
    async fn start<'r>(&'r self, uploads: &'r [usize]) -> Result<Run<'r>> {
        let process = Arc::new(Process::default());
        // Every store call first passes through `process`, so the simulation can delay or fail the
        // call.
        let store = (self.stage.open)(self.number).await?.with_checkpoint(process.clone());
        Ok(Run { operator: self, uploads, process, store })
    }

    /// Returns the user name that this operator stores in its holds, such as `operator-1`.
    fn user(&self) -> String {
        format!("operator-{}", self.number + 1)
    }

    /// Builds a request for a hold in `mode`. Half of the requests, picked at random, ask the
    /// current holder to release its lock.
    fn request(&self, mode: Mode) -> HoldRequest {
        HoldRequest {
            mode: Some(mode),
            wait: self.stage.timing.wait,
            preempt: self.stage.pick(2) == 0,
            cancel: self.stage.end.clone(),
            consent: Consent::ForAll,
            best_effort: true,
            ..HoldRequest::new(self.user(), "simulation".into())
        }
    }

    /// Adds `act` to the history, once for each of the `uploads`.
    fn record(&self, uploads: &[usize], mode: Mode, act: Act) {
        let lock_kind = LockKind::Hold { mode, uploads: uploads.len() };
        for &upload in uploads {
            self.stage.recorder.record(self.number, upload, lock_kind, act.clone());
        }
    }
}

impl Run<'_> {
    /// Returns the ids of the uploads that this run of `tuslock hold` covers.
    fn ids(&self) -> Vec<UploadId> {
        self.uploads.iter().copied().map(upload_id).collect()
    }

    /// Adds `act` to the history, once for each upload that this run covers.
    fn record(&self, mode: Mode, act: Act) {
        self.operator.record(self.uploads, mode, act);
    }

    /// Waits for a hold in `mode` on this run's uploads. Returns `None` if the hold is not granted.
    async fn take(&self, mode: Mode) -> Option<Hold> {
        let request = self.operator.request(mode);
        self.wait_for(mode, request.take_known(&self.store, &self.ids())).await
    }

    /// Records the start of a wait, and awaits `asked`, which is a request for a hold. If the
    /// request is granted, returns its result, and the caller must record `Act::Acquired`.
    /// Otherwise records why the wait ended, and returns `None`.
    async fn wait_for<T>(
        &self,
        mode: Mode,
        asked: impl Future<Output = HoldOutcome<T>>,
    ) -> Option<T> {
        self.record(mode, Act::Asked);
        let act = match asked.await {
            Ok(Ok(granted)) => return Some(granted),
            Ok(Err(_)) if self.operator.stage.end.is_cancelled() => Act::GaveUp,
            Ok(Err(denied)) if denied.refusal == Refusal::Held => Act::TimedOut,
            Ok(Err(denied)) => Act::Failed(denied.to_string()),
            Err(error) => Act::Failed(error.to_string()),
        };
        self.record(mode, act);
        None
    }
}
