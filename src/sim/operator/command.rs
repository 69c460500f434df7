//! Simulates the command that runs while an operator has a hold (an operator's lock on some
//! uploads). Also simulates the supervisor. This part of tuslock ends the command before the hold
//! expires.

use tokio::time::sleep;

use super::Run;
use crate::engine::hold::Hold;
use crate::lock::Mode;
use crate::sim::Act;
use crate::store::Result;

/// How many times a command processes all of its uploads.
const ROUNDS: usize = 3;

impl Run<'_> {
    /// Simulates a command that works in `mode` while `hold` keeps the locks, and then releases the
    /// hold. Stops early if the hold is lost or is about to expire. If it is time for the next
    /// simulated fault, the tuslock process crashes or freezes instead of finishing normally.
    pub(super) async fn command(&self, hold: Hold, mode: Mode) -> Result<()> {
        let stage = self.operator.stage;
        if self.has_run_out(&hold) {
            return self.leave(hold, mode, Act::Lost).await;
        }
        self.record(mode, Act::Acquired);
        let rounds = async {
            for _ in 0..ROUNDS {
                self.read_and_write(mode).await;
            }
        };
        if self.supervised(&hold, rounds).await.is_none() {
            return self.leave(hold, mode, Act::Lost).await;
        }
        if !stage.is_fault_due() {
            return self.leave(hold, mode, Act::Released).await;
        }
        // Half of the faults are crashes, and the other half are freezes.
        if stage.pick(2) == 0 {
            self.record(mode, Act::Crashed);
            self.process.kill();
            hold.abandon().await;
            return Ok(());
        }
        self.keep_writing_while_frozen(&hold, mode).await;
        hold.release().await.map(drop)
    }

    /// Simulates a SIGSTOP of tuslock. The hold is no longer renewed, but the command keeps running
    /// until `supervised` stops it, shortly before the hold expires. tuslock stays frozen until
    /// after the hold has expired, or until the simulation ends.
    async fn keep_writing_while_frozen(&self, hold: &Hold, mode: Mode) {
        let stage = self.operator.stage;
        let _frozen = self.process.freeze().await;
        self.record(mode, Act::Paused);
        let keep_writing = async {
            while !stage.end.is_cancelled() {
                self.read_and_write(mode).await;
            }
        };
        let command = async {
            self.supervised(hold, keep_writing).await;
            self.record(mode, Act::Lost);
        };
        futures::join!(command, stage.rest(stage.longer_than_a_lease()));
    }

    /// Reads the value of each upload, and waits for the time that the work takes. In write mode,
    /// it then adds one to each value that it read, and writes the result.
    async fn read_and_write(&self, mode: Mode) {
        let stage = self.operator.stage;
        let read = |&upload: &usize| (upload, stage.recorder.read(upload));
        let values: Vec<_> = self.uploads.iter().map(read).collect();
        sleep(stage.work_time()).await;
        if mode != Mode::Write {
            return;
        }
        for (upload, value) in values {
            self.operator.record(&[upload], mode, Act::Wrote(value + 1));
        }
    }

    /// Runs `work` and returns its result. If the hold is lost or is about to expire, stops `work`
    /// and returns `None`.
    pub(super) async fn supervised<T>(
        &self,
        hold: &Hold,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let deadline = async {
            while !self.has_run_out(hold) {
                let time_to_end = self.store.profile().timing.time_to_end();
                sleep(hold.time_left().saturating_sub(time_to_end)).await;
            }
        };
        tokio::select! {
            biased;
            _ = hold.lost() => None,
            () = deadline => None,
            done = work => Some(done),
        }
    }

    /// Returns whether the hold is so close to expiry that the command must be ended now.
    /// `time_to_end` is the time that a command gets to exit after SIGTERM.
    pub(super) fn has_run_out(&self, hold: &Hold) -> bool {
        hold.time_left() <= self.store.profile().timing.time_to_end()
    }

    /// Records `act` and releases the hold.
    pub(super) async fn leave(&self, hold: Hold, mode: Mode, act: Act) -> Result<()> {
        self.record(mode, act);
        hold.release().await.map(drop)
    }
}
