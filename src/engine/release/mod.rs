//! Asking a holder to let go, waiting until it has, and forcing it if the operator says so.

mod attempt;
mod confirmation;
mod disconnect;
mod force;
mod many;
mod outcome;
mod plans;
mod progress;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::many::ReleaseUpdate;
pub use self::outcome::{Activity, Harm, ReleaseOutcome, WhyNotDisconnected};
pub use self::plans::Plans;
use self::progress::Progress;
use super::{Finding, holder, inspect};
use crate::lock::{
    Artifact, BlindSpot, DataFile, Policy, Process, STALL, State, Timing, Upload, UploadId, WayOut,
    idle_time,
};
use crate::store::{Error, ErrorKind, Profile, Result, View};

/// So much of a holder id is shown in a table, and is enough to name it.
const SHORT_HOLDER: usize = 8;

/// A request to release uploads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// How long to wait. `None` leaves the stop signal and returns.
    pub wait: Option<Duration>,
    /// The pause between two reads of the upload.
    pub poll: Duration,
    /// Act only on this holder: its id or the first 8 characters of that, a pid, or a hold's id.
    pub holder: Option<String>,
    /// Remove the lock if the holder has not left by the end of the wait. This needs a
    /// confirmation, and a server's lock stays while its upload is seen to be written.
    pub force: bool,
    /// How far the operator has agreed to a release that can do harm.
    pub confirmation: Confirmation,
    /// Ends the wait. The stop signal is withdrawn, and nothing is forced.
    pub cancel: CancellationToken,
    /// End the holder's connection once that is silent. This works only for a store on disk, on
    /// the server's host, and it needs a confirmation.
    pub disconnect: bool,
    /// Act only while the upload has been stalled for this long.
    pub stalled_for: Option<Duration>,
}

impl Default for Release {
    fn default() -> Self {
        Self {
            wait: Some(Duration::from_secs(60)),
            poll: Duration::from_millis(100),
            holder: None,
            force: false,
            confirmation: Confirmation::None,
            cancel: CancellationToken::new(),
            disconnect: false,
            stalled_for: None,
        }
    }
}

/// How far the operator has agreed to a release that can do harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confirmation {
    /// Nothing is forced, and no upload that is moving, complete or being downloaded is interrupted.
    #[default]
    None,
    /// The operator has seen the plan and agreed to it. An upload that was stalled in the plan is
    /// left alone if it starts to move.
    OfThePlan,
    /// The operator has agreed in advance, whatever the uploads are doing.
    InAdvance,
}

/// What a release found, and so will do. It pins the holder: a later one is left alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReleasePlan {
    /// The upload.
    pub id: UploadId,
    /// The locks that are held, and any foreign entry that stands in a lock's place.
    pub targets: Vec<Finding>,
    /// The outcome, if there is nothing to do.
    pub outcome: Option<ReleaseOutcome>,
    /// The process behind the lock, if one is visible.
    pub(crate) process: Option<Process>,
    /// Whether there may be one that we lack the right to see.
    pub(crate) may_miss_the_process: bool,
    /// What a release would interrupt.
    pub(crate) activity: Option<Activity>,
    /// For how long the holder has brought no bytes, where the store can tell.
    pub(crate) idle: Option<Duration>,
    /// The upload's data, if it is a file.
    data: Option<DataFile>,
    /// `None` if the upload could not be read, or no server's request holds it.
    progress: Option<Progress>,
    has_stop_signal: bool,
}

/// What a release is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseStep {
    /// The stop signal is written, and we wait.
    Signalled,
    /// The signal is gone, but the lock is not: the holder is draining.
    Consumed,
    /// The lock is being removed or broken.
    Forcing,
    /// We watch for so long whether the holder comes back.
    Watching(Duration),
}

impl ReleasePlan {
    fn new(id: &UploadId, targets: Vec<Finding>) -> Self {
        Self {
            id: id.clone(),
            targets,
            outcome: None,
            process: None,
            may_miss_the_process: false,
            activity: None,
            idle: None,
            data: None,
            progress: None,
            has_stop_signal: false,
        }
    }

    /// For an upload in a store whose locks cannot be seen.
    fn unseen(id: &UploadId, blind_spot: BlindSpot) -> Self {
        Self::new(id, Vec::new()).settle(ReleaseOutcome::Unseen(blind_spot))
    }

    fn settle(self, outcome: ReleaseOutcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// Why no holder was seen, if all that stands for one is a lock that we cannot test.
    pub(crate) fn why_holder_is_unseen(&self) -> Option<&str> {
        let is_untested = |target: &Finding| {
            target.verdict.state == State::Unknown
                && target.verdict.way_out == Some(WayOut::AskOnly)
        };
        let first = self.targets.first().filter(|_| self.targets.iter().all(is_untested))?;
        Some(&first.verdict.reason)
    }

    pub(crate) fn writer(&self) -> Option<&Process> {
        self.process.as_ref().filter(|process| process.is_writing())
    }

    /// Whether a force would leave the lock, because a process is seen writing the upload.
    pub(crate) fn is_guarded_by_a_writer(&self) -> bool {
        self.writer().is_some() && self.targets.iter().any(Finding::is_a_servers_removable_lock)
    }

    /// Notes what the upload shows of the request that holds it.
    fn note(&mut self, upload: &Upload) {
        if let Some(lock) = self.targets.iter().find(|target| target.could_stall()) {
            self.activity = self.activity(lock, upload);
            self.idle = idle_time(&lock.artifact, upload);
            self.progress = Some(Progress::of(upload));
        }
        self.data.clone_from(&upload.data_file);
    }

    fn activity(&self, lock: &Finding, upload: &Upload) -> Option<Activity> {
        if self.process.as_ref().is_some_and(Process::is_reading) {
            return Some(Activity::Download);
        }
        if upload.is_complete() {
            return Some(Activity::Complete);
        }
        if lock.is_at_other_work() {
            return Some(Activity::Hook);
        }
        let idle = lock.artifact.seen_at.since(upload.last_bytes_at?);
        (idle < STALL).then_some(Activity::Moving(idle))
    }

    /// Whether a holder is there that may obey a stop signal.
    pub fn asks(&self) -> bool {
        self.has_stop_signal && self.has_a_servers_lock()
    }

    pub(crate) fn has_a_servers_lock(&self) -> bool {
        self.has_target(WayOut::AskOrForce) || self.has_target(WayOut::AskOnly)
    }

    pub(crate) fn has_target(&self, way_out: WayOut) -> bool {
        self.targets.iter().any(|target| target.ends_by(way_out))
    }

    /// The first holder that its targets name.
    pub(crate) fn holder(&self) -> Option<String> {
        self.targets.iter().find_map(|target| target.artifact.holder())
    }
}

impl Release {
    /// How long the release really waits on this store. A holder must have had the time to see our
    /// stop signal before we force its lock or end its connection, unless the wait is zero.
    pub fn wait_on(&self, profile: &Profile) -> Option<Duration> {
        let wait = self.wait?;
        let must_be_seen = (self.force || self.disconnect) && !wait.is_zero();
        Some(if must_be_seen { wait.max(profile.signal_delay) } else { wait })
    }

    pub(crate) fn may_force(&self, plan: &ReleasePlan) -> bool {
        self.force && !plan.has_target(WayOut::AskOnly)
    }

    /// Whether the first step is a stop signal. A disconnect goes without one where the client
    /// would not recover from it.
    pub(crate) fn asks_first(&self, plan: &ReleasePlan, profile: &Profile) -> bool {
        plan.asks() && !(self.disconnect && profile.server.signal_cost.is_some())
    }

    /// The plan for an upload in a store whose locks are known to be visible.
    pub(super) async fn plan_visible(&self, view: &View, id: &UploadId) -> Result<ReleasePlan> {
        let policy = view.profile().policy();
        let mut targets = self.inspect_with_holders(view, id, &policy).await?;
        targets.retain(Finding::is_in_the_way);
        if let Some(unread) = targets.iter().find(|target| target.ends_by(WayOut::Unknown)) {
            let path = view.profile().path(&unread.artifact);
            let hint = "nothing is done to a lock that cannot be read; if access is denied, run as the server's user";
            return Err(Error::new(ErrorKind::Other, format!("{path} {}", unread.verdict.reason))
                .with_hint(hint));
        }
        let mut plan = ReleasePlan::new(id, targets);
        plan.has_stop_signal = view.has_stop_signals();
        if let Some(outcome) = self.settled(&plan, &policy) {
            return Ok(plan.settle(outcome));
        }
        if let Some(holder) = &self.holder {
            plan.targets.retain(|target| {
                target.ends_by(WayOut::WithItsHold) || is_named(&target.artifact, holder)
            });
        }
        let plan = self.with_the_upload(view, plan).await?;
        let has_no_means = !plan.has_stop_signal && !self.force && !self.disconnect;
        if has_no_means && plan.outcome.is_none() {
            return Ok(plan.settle(ReleaseOutcome::NoStopSignal));
        }
        Ok(plan)
    }

    /// A plan must name the holder. So if a lease cannot be opened now, we wait for its next renewal.
    async fn inspect_with_holders(
        &self,
        view: &View,
        id: &UploadId,
        policy: &Policy,
    ) -> Result<Vec<Finding>> {
        let deadline = Instant::now() + Timing::default().lease + policy.margin * 2;
        loop {
            let findings = inspect(view, id, policy).await?;
            if !findings.iter().any(|finding| finding.artifact.is_unopened()) {
                return Ok(findings);
            }
            let is_cancelled = self.cancel.run_until_cancelled(sleep(self.poll)).await.is_none();
            if is_cancelled || Instant::now() >= deadline {
                let message = format!(
                    "the lease of {id} could not be opened safely, so its holder is not known"
                );
                return Err(Error::new(ErrorKind::Other, message)
                    .with_hint("check that this host's clock agrees with the file server's"));
            }
        }
    }

    /// The outcome, if the locks alone make it clear.
    fn settled(&self, plan: &ReleasePlan, policy: &Policy) -> Option<ReleaseOutcome> {
        if plan.targets.is_empty() {
            return Some(ReleaseOutcome::NotHeld);
        }
        if let Some(holder) = &self.holder
            && !plan.targets.iter().any(|target| is_named(&target.artifact, holder))
        {
            return Some(ReleaseOutcome::OtherHolder(plan.holder()));
        }
        if self.stalled_for.is_some() && !plan.targets.iter().all(Finding::could_stall) {
            return Some(ReleaseOutcome::NotStalled);
        }
        if self.force {
            return None;
        }
        if plan.has_target(WayOut::EndTheHold) {
            let owners = plan.targets.iter().flat_map(|target| target.blocking_owners(policy));
            return Some(ReleaseOutcome::OperatorHold(owners.cloned().collect()));
        }
        if plan.has_target(WayOut::Remove) {
            return Some(ReleaseOutcome::Obstructed);
        }
        plan.has_target(WayOut::ForceOnly).then_some(ReleaseOutcome::NotUnderstood)
    }

    /// Adds what the upload and its writer show.
    async fn with_the_upload(&self, view: &View, mut plan: ReleasePlan) -> Result<ReleasePlan> {
        let upload = match view.upload(&plan.id).await {
            Err(error) if self.stalled_for.is_some() => return Err(error),
            // The right to release does not need the right to read uploads.
            upload => upload.ok().flatten(),
        };
        let seen = holder::find(view, &plan.targets, upload.as_ref()).await?;
        plan.process = seen.process;
        plan.may_miss_the_process = seen.may_be_hidden;
        if let Some(upload) = &upload {
            plan.note(upload);
        }

        let Some(limit) = self.stalled_for else { return Ok(plan) };
        if plan.activity == Some(Activity::Download)
            || !has_stalled(&plan.targets, upload.as_ref(), limit)
        {
            return Ok(plan.settle(ReleaseOutcome::NotStalled));
        }
        // The operator has said what counts as a stall.
        Ok(ReleasePlan { activity: None, ..plan })
    }
}

fn has_stalled(locks: &[Finding], upload: Option<&Upload>, limit: Duration) -> bool {
    locks.iter().all(|lock| lock.may_have_stalled(upload, limit))
}

fn is_named(artifact: &Artifact, named: &str) -> bool {
    let named = named.trim().to_lowercase();
    let holds = artifact.owners().iter().map(|owner| owner.hold.clone());
    let inner_pid = artifact.recorded_pid().map(|pid| pid.to_string());
    artifact.holder().into_iter().chain(inner_pid).chain(holds).any(|holder| {
        let holder = holder.to_lowercase();
        let is_abbreviated = named.len() >= SHORT_HOLDER && holder.starts_with(&named);
        holder == named || is_abbreviated
    })
}
