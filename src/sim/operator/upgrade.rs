//! Simulates two ways in which an operator upgrades a hold (an operator's lock) to write mode. The
//! hold starts in option mode, which is read mode with the right to upgrade. It either lasts as
//! long as a command, or is durable. A durable hold outlives the tuslock process.
//!
//! Meanwhile, a second operator (the colleague) tries to change the mode of the same hold.

use std::time::Duration;

use super::{Operator, Run};
use crate::engine::hold::{HoldRequest, StoredHold};
use crate::lock::{Artifact, Mode};
use crate::sim::Act;
use crate::store::{Error, ErrorKind, Result};

/// The lifetime of a durable hold, in lease periods. A lease period is how long an ordinary lock
/// lasts without renewal. All work under the hold fits in this lifetime.
const LEASES_PER_TTL: u32 = 20;

impl Operator<'_> {
    /// Simulates `hold --mode option -- CMD`, where CMD runs `hold --resume --mode write`. `outer`
    /// is the tuslock process that takes the hold. CMD starts the process `inner`.
    pub(super) async fn upgrade_under_a_command(&self, uploads: &[usize]) -> Result<()> {
        let outer = self.start(uploads).await?;
        let inner = self.start(uploads).await?;
        let Some(hold) = outer.take(Mode::Option).await else { return Ok(()) };
        if outer.has_run_out(&hold) {
            return outer.leave(hold, Mode::Option, Act::Lost).await;
        }
        outer.record(Mode::Option, Act::Acquired);

        let id = hold.id().to_owned();
        let request =
            HoldRequest { runs_under: Some(hold.token().into()), ..self.upgrade_request() };
        let upgrade = async {
            let stored = inner.find(&id).await?;
            request.change_mode(&inner.store, &stored).await
        };
        let work = async {
            match outer.supervised(&hold, inner.wait_for(Mode::Write, upgrade)).await {
                // The upgrade succeeded.
                Some(Some(())) => outer.command(hold, Mode::Write).await,
                // The upgrade was refused or failed.
                Some(None) => outer.leave(hold, Mode::Option, Act::Released).await,
                // The hold was lost, or was about to expire, while we waited for the upgrade.
                None => outer.leave(hold, Mode::Option, Act::Lost).await,
            }
        };
        let (result, ()) = futures::join!(work, self.interfere(uploads, &id));
        result
    }

    /// Simulates `hold --detach --mode option`, then `hold --resume --mode write -- CMD`, and then
    /// `unhold`.
    pub(super) async fn resume_a_durable_hold(&self, uploads: &[usize]) -> Result<()> {
        let run = self.start(uploads).await?;
        let request = self.request(Mode::Option);
        let ttl = self.stage.timing.lease * LEASES_PER_TTL;
        let ids = run.ids();
        let taken =
            run.wait_for(Mode::Option, request.take_known_durable(&run.store, &ids, ttl)).await;
        let mut resumed = Ok(());
        if let Some(id) = taken {
            // Record only read mode, because another operator (see `interfere`) may downgrade the
            // hold while no command is running under it.
            run.record(Mode::Read, Act::Acquired);
            self.stage.rest(self.stage.work_time()).await;
            (resumed, ()) = futures::join!(self.resume(uploads, &id), self.interfere(uploads, &id));
        }
        // End the hold. After an error, try again until the simulation ends.
        while let Err(error) = run.unhold().await {
            run.record(Mode::Read, Act::Failed(error.to_string()));
            if self.stage.end.is_cancelled() {
                break;
            }
            self.stage.rest(self.stage.timing.poll).await;
        }
        resumed
    }

    /// Simulates `hold --resume --mode write -- CMD` on the durable hold `id`. If the hold cannot
    /// be resumed, records that the operator has stopped using it.
    async fn resume(&self, uploads: &[usize], id: &str) -> Result<()> {
        let run = self.start(uploads).await.inspect_err(|_| {
            self.record(uploads, Mode::Read, Act::Released);
        })?;
        let request = self.upgrade_request();
        let resume = async { request.resume(&run.store, &run.find(id).await?, None).await };
        match run.wait_for(Mode::Write, resume).await {
            Some(hold) => run.command(hold, Mode::Write).await,
            None => {
                run.record(Mode::Read, Act::Released);
                Ok(())
            }
        }
    }

    /// Builds a request for write mode that waits for at most one lease period.
    fn upgrade_request(&self) -> HoldRequest {
        let request = self.request(Mode::Write);
        HoldRequest { wait: request.wait.min(self.stage.timing.lease), ..request }
    }

    /// Simulates a colleague who knows the hold's id. The colleague reads the hold and waits a
    /// moment, so that this copy of the hold may become outdated. The colleague then uses that copy
    /// to ask for read or write mode. We ignore the result, because the simulation only tests that
    /// a running command keeps its mode.
    async fn interfere(&self, uploads: &[usize], id: &str) {
        let stage = self.stage;
        let Ok(run) = self.start(uploads).await else { return };
        let Ok(stored) = run.find(id).await else { return };
        stage.rest(stage.random.between(Duration::ZERO, stage.work_time() * 10)).await;
        let mode = [Mode::Read, Mode::Write][stage.pick(2)];
        let wait = stage.random.between(Duration::ZERO, stage.work_time() * 2);
        let request = HoldRequest { wait, ..self.request(mode) };
        request.change_mode(&run.store, &stored).await.ok();
    }
}

impl Run<'_> {
    /// Reads the hold `id` from the store. Fails if the hold is missing from any of its uploads.
    async fn find(&self, id: &str) -> Result<StoredHold> {
        let stored = StoredHold::find(&self.store, id).await?;
        stored
            .filter(StoredHold::is_whole)
            .ok_or_else(|| failure("the hold no longer covers all its uploads"))
    }

    /// Ends this operator's remaining durable holds on the uploads. The search is by user name, so
    /// it also finds a hold whose id the operator never received.
    async fn unhold(&self) -> Result<()> {
        let user = self.operator.user();
        for id in self.ids() {
            let artifacts = self.store.inspect(&id).await?;
            let mut owners = artifacts.iter().flat_map(Artifact::owners);
            let ours = owners.find(|owner| owner.user == user && owner.durable_until.is_some());
            let Some(owner) = ours else { continue };
            let Some(stored) = StoredHold::find(&self.store, &owner.hold).await? else { continue };
            stored.end(&self.store).await?.map_err(|denied| failure(&denied.to_string()))?;
        }
        Ok(())
    }
}

/// Wraps `message` in an error of no specific kind.
fn failure(message: &str) -> Error {
    Error::new(ErrorKind::Other, message)
}
