//! Simulates one replica (one running instance) of a tus server.
//!
//! Each simulated upload is a counter. A replica locks the upload, reads the counter, and writes
//! back that value plus one. Parameters named `upload` are the number of an upload.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::history::LockKind;
use super::process::Process;
use super::stage::{Stage, upload_id};
use super::{Act, Scenario};
use crate::engine::{Guard, Locker};
use crate::store::Store;

/// The replicas number the locks that they get. The pattern of crashes, pauses and stalls repeats
/// after this many locks.
const LOCKS_PER_FAULT_CYCLE: u64 = 6;

/// What a replica does while it holds one lock.
#[derive(Clone, Copy)]
enum Behaviour {
    /// The replica writes and releases the lock, with no fault.
    Normal,
    /// The client stops sending bytes. The request stays open until a timeout, or until a stop
    /// signal arrives. A stop signal is another replica's request to release the lock.
    Stall,
    /// The replica dies without writing or releasing the lock.
    Crash,
    /// The replica freezes for this long, and then checks that it still has the lock. So the
    /// replica can notice a lost lock before it writes.
    PauseBeforeCheck(Duration),
    /// The replica checks that it still has the lock, and then freezes for this long. So the
    /// replica writes without noticing a lost lock.
    PauseAfterCheck(Duration),
}

/// Simulates a client that resumes an upload again and again, until the run ends.
///
/// The client's PATCH request stalls on one replica. The client then sends a HEAD request to the
/// next replica to get the offset, and sends its next PATCH request to that replica.
pub(super) async fn resume(replicas: &[Replica<'_>], upload: usize) {
    // Pair each replica with the next one. Below, `skip(upload)` makes each upload start at a
    // different position in this list.
    let pairs = replicas.iter().zip(replicas.iter().cycle().skip(1));
    for (patch_replica, head_replica) in pairs.cycle().skip(upload) {
        if patch_replica.stage.end.is_cancelled() {
            return;
        }
        let Some(guard) = patch_replica.lock(upload).await else { continue };
        let head = async {
            head_replica.stage.rest(head_replica.stage.timing.poll * 2).await;
            if let Some(guard) = head_replica.lock(upload).await {
                head_replica
                    .record(upload, Act::Reported(head_replica.stage.recorder.read(upload)));
                head_replica.record_and_release(upload, guard, Act::Released).await;
            }
        };
        futures::join!(patch_replica.hold(upload, guard, Behaviour::Stall), head);
    }
}

/// One simulated server, which locks uploads and records what it does in the run's history.
pub(super) struct Replica<'a> {
    number: usize,
    /// The settings, history and end signal that all participants of the run share.
    stage: &'a Stage<'a>,
    process: Arc<Process>,
    locker: Locker,
}

impl<'a> Replica<'a> {
    /// Creates a replica. Every store call first passes through `process`, so the simulation can
    /// delay or fail the call.
    pub fn new(number: usize, store: Arc<Store>, stage: &'a Stage<'a>) -> Self {
        let process = Arc::new(Process::default());
        let locker = Locker::new(store.with_checkpoint(process.clone()));
        Self { number, stage, process, locker }
    }

    /// Adds to the run's history that this replica did `act` on `upload`.
    fn record(&self, upload: usize, act: Act) {
        self.stage.recorder.record(self.number, upload, LockKind::ServersLock, act);
    }

    /// Chooses what the replica does with the lock that it just got. Most locks get no fault. The
    /// scenario decides which positions in each cycle of [`LOCKS_PER_FAULT_CYCLE`] locks get a
    /// fault. It also decides the kind of fault.
    fn next_behaviour(&self) -> Behaviour {
        let lock_number = self.stage.count_lock();
        let longer_than_a_lease = self.stage.longer_than_a_lease();
        let position_in_cycle = lock_number % LOCKS_PER_FAULT_CYCLE;
        let is_even_cycle = (lock_number / LOCKS_PER_FAULT_CYCLE).is_multiple_of(2);
        match (self.stage.simulation.scenario, position_in_cycle) {
            (Scenario::Crash | Scenario::Sweep, 3) => Behaviour::Crash,
            (Scenario::Pause, 1) if is_even_cycle => {
                Behaviour::PauseAfterCheck(longer_than_a_lease)
            }
            (Scenario::Pause, 1) => Behaviour::PauseBeforeCheck(longer_than_a_lease),
            (Scenario::Sweep, 1) if is_even_cycle => Behaviour::Stall,
            (Scenario::Sweep, 1) => Behaviour::PauseBeforeCheck(self.stage.timing.lease / 6),
            _ => Behaviour::Normal,
        }
    }

    /// Locks random uploads and writes to them until the run ends.
    pub async fn contend(&self) {
        let stage = self.stage;
        while !stage.end.is_cancelled() {
            let upload = stage.pick(stage.simulation.uploads);
            if let Some(guard) = self.lock(upload).await {
                self.hold(upload, guard, self.next_behaviour()).await;
            }
            stage.rest(stage.work_time()).await;
        }
    }

    /// Waits for the upload's lock, and records the result. If the replica does not get the lock,
    /// pauses so that the caller does not retry at once, and returns `None`.
    async fn lock(&self, upload: usize) -> Option<Guard> {
        let end = &self.stage.end;
        if end.is_cancelled() {
            return None;
        }
        self.record(upload, Act::Asked);
        // `Ok(Err(_))` means that the wait ended without the lock. `Err(_)` is a store failure.
        let failure = match self.locker.lock(&upload_id(upload), end).await {
            Ok(Ok(guard)) if guard.check().is_ok() => {
                self.record(upload, Act::Acquired);
                return Some(guard);
            }
            Ok(Ok(guard)) => {
                guard.release().await.ok();
                Act::Failed("the lease expired while the lock was being taken".into())
            }
            Ok(Err(_)) if end.is_cancelled() => Act::GaveUp,
            Ok(Err(_)) => Act::TimedOut,
            Err(error) => Act::Failed(error.to_string()),
        };
        self.record(upload, failure);
        self.stage.rest(self.stage.timing.retry).await;
        None
    }

    /// Reads the upload's counter, works for a while, writes the counter plus one, and releases the
    /// lock. `behaviour` can add a fault. After a crash, or if the replica notices that it has lost
    /// the lock, nothing is written.
    async fn hold(&self, upload: usize, guard: Guard, behaviour: Behaviour) {
        let stage = self.stage;
        let value = stage.recorder.read(upload);
        let work = async {
            if let Behaviour::Stall = behaviour {
                let stall = tokio::time::timeout(stage.timing.wait, guard.stop_requested());
                // This matches only if a stop signal came before the timeout and before the end of
                // the run.
                if let Some(Ok(())) = stage.end.run_until_cancelled(stall).await {
                    self.record(upload, Act::Interrupted);
                }
            }
            sleep(stage.work_time()).await;
        };
        // Stop working early if the lock is lost.
        tokio::select! {
            biased;
            _ = guard.lost() => {}
            () = work => {}
        }
        match behaviour {
            Behaviour::Crash => {
                self.record(upload, Act::Crashed);
                return guard.abandon().await;
            }
            Behaviour::PauseBeforeCheck(time) => self.freeze(upload, time).await,
            _ => {}
        }
        if guard.check().is_err() {
            return self.record_and_release(upload, guard, Act::Lost).await;
        }
        if let Behaviour::PauseAfterCheck(time) = behaviour {
            self.freeze(upload, time).await;
        }
        self.record(upload, Act::Wrote(value + 1));
        self.record_and_release(upload, guard, Act::Released).await;
    }

    /// Blocks all of this replica's store calls for `time`, and records the start and the end of
    /// the pause.
    async fn freeze(&self, upload: usize, time: Duration) {
        let _frozen = self.process.freeze().await;
        self.record(upload, Act::Paused);
        self.stage.rest(time).await;
        self.record(upload, Act::Resumed);
    }

    /// Records `act` and releases the lock. If the release fails, also records that failure.
    async fn record_and_release(&self, upload: usize, guard: Guard, act: Act) {
        self.record(upload, act);
        if let Err(error) = guard.release().await {
            self.record(upload, Act::Failed(error.to_string()));
        }
    }
}
