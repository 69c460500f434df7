//! The command under a hold, with a model of its supervisor.

use tokio::time::sleep;

use super::Run;
use crate::engine::Hold;
use crate::lock::Mode;
use crate::sim::Act;
use crate::store::Result;

/// How often a command goes through its uploads.
const ROUNDS: usize = 3;

impl Run<'_> {
    /// Runs a command in `mode` under `hold`, and gives that back.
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
        if stage.pick(2) == 0 {
            self.record(mode, Act::Crashed);
            self.process.kill();
            hold.abandon().await;
            return Ok(());
        }
        self.write_on_while_frozen(&hold, mode).await;
        hold.release().await.map(drop)
    }

    /// As after SIGSTOP: nothing is renewed, and the command goes on until the supervisor ends it.
    async fn write_on_while_frozen(&self, hold: &Hold, mode: Mode) {
        let stage = self.operator.stage;
        let _frozen = self.process.freeze().await;
        self.record(mode, Act::Paused);
        let write_on = async {
            while !stage.end.is_cancelled() {
                self.read_and_write(mode).await;
            }
        };
        let command = async {
            self.supervised(hold, write_on).await;
            self.record(mode, Act::Lost);
        };
        futures::join!(command, stage.rest(stage.longer_than_a_lease()));
    }

    /// A slow read of each upload, and in write mode a write of that value plus one.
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

    /// Does `work`, unless the hold is lost or about to run out first.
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

    pub(super) fn has_run_out(&self, hold: &Hold) -> bool {
        hold.time_left() <= self.store.profile().timing.time_to_end()
    }

    pub(super) async fn leave(&self, hold: Hold, mode: Mode, act: Act) -> Result<()> {
        self.record(mode, act);
        hold.release().await.map(drop)
    }
}
