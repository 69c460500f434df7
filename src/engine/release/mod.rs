//! Releases an upload's lock: asks the holder to stop, and waits until it has released the lock. If
//! the operator asks for "force", we remove the lock without the holder's agreement.
//!
//! We ask a holder to stop by writing a stop signal, an entry in the store that the holder checks
//! for. A release first makes a plan. The plan's "targets" are the locks that it will release.

mod attempt;
mod confirmation;
mod disconnect;
mod force;
mod head;
mod many;
mod outcome;
mod plans;
mod progress;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::head::HeadAnswer;
pub use self::many::ReleaseUpdate;
pub use self::outcome::{Activity, Harm, ReleaseOutcome, WhyNotDisconnected};
pub use self::plans::Plans;
use self::progress::Progress;
use super::{Finding, holder, inspect};
use crate::lock::{
    Artifact, DataFile, Policy, Process, Remedy, STALL, State, Timing, Upload, UploadId, WayOut,
    idle_time,
};
use crate::store::{Error, ErrorKind, Profile, Result, View};
pub use crate::sys::host::EndedConnection;
use crate::tus::Replicas;

/// Tables show this many characters of a holder id, so a prefix of this length is accepted as the
/// holder's name.
const SHORT_HOLDER: usize = 8;

/// A request to release uploads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// How long to wait for the holder. With `None`, the release writes the stop signal, leaves it
    /// in the store, and returns at once.
    pub wait: Option<Duration>,
    /// The pause between two reads of the upload.
    pub poll: Duration,
    /// Act only on this holder. The value is a holder id (or at least its first 8 characters), a
    /// pid, or the id of a hold (a lock that an operator took with tuslock).
    pub holder: Option<String>,
    /// Remove the lock if the holder still has it at the end of the wait. Needs a confirmation. A
    /// server's lock is not removed while we can see that its upload is being written.
    pub force: bool,
    /// What the operator has agreed to, for a release that can do harm.
    pub confirmation: Confirmation,
    /// Cancel this token to end the wait. The stop signal is then removed, and nothing is forced.
    pub cancel: CancellationToken,
    /// End the client's connection to the holder, once that connection is silent. Needs a
    /// confirmation. Works only for a store on disk, and only on the server's host.
    pub disconnect: bool,
    /// Act only while the upload has been stalled (locked, but receiving no bytes) for this long.
    pub stalled_for: Option<Duration>,
    /// Whether the plans will only be shown. Planning then also works on a read-only store.
    pub is_dry_run: bool,
    /// The servers that use the store. If they have no stop signal, each gets a HEAD request.
    pub replicas: Option<Replicas>,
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
            is_dry_run: false,
            replicas: None,
        }
    }
}

/// What the operator has agreed to, for a release that can do harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confirmation {
    /// The operator has agreed to nothing. No lock is forced, and an upload is not interrupted if
    /// it is receiving bytes, is complete, or is being downloaded.
    #[default]
    None,
    /// The operator has seen the plan and agreed to it. An upload that was stalled in the plan is
    /// left alone if it starts to receive bytes again.
    OfThePlan,
    /// The operator has agreed in advance, whatever the uploads are doing.
    InAdvance,
}

/// What a release found on one upload, and therefore what it will do. The plan applies only to the
/// holder that it found. A later holder is left alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReleasePlan {
    /// The upload.
    pub id: UploadId,
    /// The locks that are held or may be held. Also includes any entry that has the name of a lock
    /// although no server wrote it.
    pub targets: Vec<Finding>,
    /// The outcome, if planning has already decided it and there is nothing to do.
    pub outcome: Option<ReleaseOutcome>,
    /// The process that holds the lock, if we can see one.
    pub(crate) process: Option<Process>,
    /// Whether the lock's holder may be hidden from us, because we lack permission to see it.
    pub(crate) may_miss_the_process: bool,
    /// The work of the holder that a release would interrupt. `None` if we see no sign of work.
    pub(crate) activity: Option<Activity>,
    /// The time since the holder last received bytes. `None` if the store does not show that.
    pub(crate) idle: Option<Duration>,
    /// The upload's data, if it is a file.
    data: Option<DataFile>,
    /// The upload's progress at the time of planning. `None` if the upload could not be read, or if
    /// no server holds it.
    progress: Option<Progress>,
    /// Whether this kind of server supports stop signals.
    has_stop_signal: bool,
    /// Whether the release sends each replica a HEAD request, instead of writing a stop signal.
    pub(crate) sends_head: bool,
}

/// What a release is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseStep {
    /// We have asked the holder to stop, by a stop signal or a HEAD request, and we are waiting.
    Signalled,
    /// The stop signal is gone, but the lock is still held: the holder is finishing its work.
    Consumed,
    /// The lock is being removed by force. On Azure, this is called breaking the lease (Azure's
    /// name for a lock).
    Forcing,
    /// The lock was removed. We now watch for this long to see whether the holder comes back.
    Watching(Duration),
}

impl ReleasePlan {
    /// Creates a plan to release `targets`, without any details of the upload or its holder yet.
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
            sends_head: false,
        }
    }

    /// Sets the plan's outcome, so that running the plan does nothing.
    fn settle(self, outcome: ReleaseOutcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// Returns why we cannot tell whether anybody holds the plan's locks. Returns `None` unless
    /// every target is in an unknown state and can be released only by its holder.
    pub(crate) fn why_holder_is_unseen(&self) -> Option<&str> {
        let is_untested = |target: &Finding| {
            target.verdict.state == State::Unknown
                && target.verdict.way_out == Some(WayOut::AskOnly)
        };
        let first = self.targets.first().filter(|_| self.targets.iter().all(is_untested))?;
        Some(&first.verdict.reason)
    }

    /// Returns the process that holds the lock, if it has the upload's data open for writing.
    pub(crate) fn writer(&self) -> Option<&Process> {
        self.process.as_ref().filter(|process| process.is_writing())
    }

    /// Whether a forced release would refuse to remove the lock, because we can see a process
    /// writing the upload.
    pub(crate) fn is_guarded_by_a_writer(&self) -> bool {
        self.writer().is_some() && self.targets.iter().any(Finding::is_a_servers_removable_lock)
    }

    /// Adds details from `upload` to the plan, such as its data file. If a server holds the lock,
    /// also adds that server's activity and idle time, and the upload's progress.
    fn add_upload_details(&mut self, upload: &Upload) {
        if let Some(lock) = self.targets.iter().find(|target| target.could_stall()) {
            self.activity = self.activity(lock, upload);
            self.idle = idle_time(&lock.artifact, upload);
            self.progress = Some(Progress::of(upload));
        }
        self.data.clone_from(&upload.data_file);
    }

    /// Returns what the holder is doing, or `None` if it shows no sign of work.
    fn activity(&self, lock: &Finding, upload: &Upload) -> Option<Activity> {
        if self.process.as_ref().is_some_and(Process::is_reading) {
            return Some(Activity::Download);
        }
        if upload.is_complete() {
            return Some(Activity::Complete);
        }
        if lock.is_not_waiting_for_bytes() {
            return Some(Activity::Hook);
        }
        let idle = lock.artifact.seen_at.since(upload.last_bytes_at?);
        (idle < STALL).then_some(Activity::Moving(idle))
    }

    /// Whether the release can ask the holder to stop: a server holds the lock, and this kind of
    /// server supports stop signals.
    pub fn asks(&self) -> bool {
        self.has_stop_signal && self.has_a_servers_lock()
    }

    /// Whether a server holds one of the targets, so that there is a holder to ask.
    pub(crate) fn has_a_servers_lock(&self) -> bool {
        self.has_target(WayOut::AskOrForce) || self.has_target(WayOut::AskOnly)
    }

    /// Whether `way_out` is the way to get rid of at least one of the plan's targets.
    pub(crate) fn has_target(&self, way_out: WayOut) -> bool {
        self.targets.iter().any(|target| target.ends_by(way_out))
    }

    /// Returns the first holder that one of the targets names.
    pub(crate) fn holder(&self) -> Option<String> {
        self.targets.iter().find_map(|target| target.artifact.holder())
    }
}

impl Release {
    /// Returns how long the release really waits on this store, or `None` if it does not wait.
    /// Before we remove a lock by force or end a connection, the holder must have had time to see
    /// our stop signal. So in those cases we wait for at least `profile.signal_delay`, unless the
    /// wait is zero.
    pub fn wait_on(&self, profile: &Profile) -> Option<Duration> {
        let wait = self.wait?;
        let must_be_seen = (self.force || self.disconnect) && !wait.is_zero();
        Some(if must_be_seen { wait.max(profile.signal_delay) } else { wait })
    }

    /// Whether force was requested and is possible. It is not possible if a target can be released
    /// only by its holder.
    pub(crate) fn may_force(&self, plan: &ReleasePlan) -> bool {
        self.force && !plan.has_target(WayOut::AskOnly)
    }

    /// Whether the release starts with a stop signal. On some servers, the client of a stalled
    /// upload does not recover from a stop signal. A disconnect skips the signal on those servers.
    pub(crate) fn asks_first(&self, plan: &ReleasePlan, profile: &Profile) -> bool {
        plan.asks() && !(self.disconnect && profile.server.signal_cost.is_some())
    }

    /// Makes the plan for one upload. Fails if one of its locks cannot be read. This method does
    /// not measure the store's clock, so the caller must already have done that.
    pub(super) async fn plan_visible(&self, view: &View, id: &UploadId) -> Result<ReleasePlan> {
        let policy = view.profile().policy();
        let mut targets = self.inspect_with_holders(view, id, &policy).await?;
        targets.retain(Finding::is_in_the_way);
        if let Some(unread) = targets.iter().find(|target| target.ends_by(WayOut::Unknown)) {
            let path = view.profile().path(&unread.artifact);
            let hint = "tuslock does not change a lock that it cannot read; if access is denied, run as the server's user";
            return Err(Error::new(ErrorKind::Other, format!("{path} {}", unread.verdict.reason))
                .with_hint(hint));
        }
        let mut plan = ReleasePlan::new(id, targets);
        plan.has_stop_signal = view.has_stop_signals();
        plan.sends_head = self.sends_head(view);
        if plan.targets.is_empty() {
            let upload = view.upload(id).await;
            return match view.identity().sees_lock_of(upload.as_ref().ok().and_then(Option::as_ref))
            {
                Ok(proof) => Ok(plan.settle(ReleaseOutcome::NotHeld(proof))),
                Err(missing) if plan.sends_head && missing.remedy == Remedy::SendHead => {
                    self.plan_for_an_unseen_lock(view, plan, upload)
                }
                Err(missing) => Ok(plan.settle(ReleaseOutcome::Unseen(missing))),
            };
        }
        if let Some(outcome) = self.outcome_from_locks(&plan, &policy) {
            return Ok(plan.settle(outcome));
        }
        if let Some(holder) = &self.holder {
            plan.targets.retain(|target| {
                target.ends_by(WayOut::WithItsHold) || is_named(&target.artifact, holder)
            });
        }
        let plan = self.add_upload_and_process(view, plan).await?;
        let cannot_act =
            !plan.has_stop_signal && !plan.sends_head && !self.force && !self.disconnect;
        if cannot_act && plan.outcome.is_none() {
            return Ok(plan.settle(ReleaseOutcome::NoStopSignal));
        }
        Ok(plan)
    }

    /// Reads the upload's locks and stop signals, including the holder of each lock, which a plan
    /// must name. Opening a lease (a lock with an expiry time) at the wrong moment could make the
    /// holder's next renewal fail. The store then leaves the lease unread, so we wait for that
    /// renewal and read the lease after it. We fail if the renewal does not come in time.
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

    /// Returns the outcome of the release if the locks alone decide it, for example because an
    /// operator holds the lock. Returns `None` if planning must continue and read the upload.
    fn outcome_from_locks(&self, plan: &ReleasePlan, policy: &Policy) -> Option<ReleaseOutcome> {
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

    /// Reads the upload, finds the process that holds its lock, and adds both to the plan. If
    /// `stalled_for` is set and the upload has not stalled for that long, sets the plan's outcome
    /// to `NotStalled`.
    async fn add_upload_and_process(
        &self,
        view: &View,
        mut plan: ReleasePlan,
    ) -> Result<ReleasePlan> {
        let upload = match view.upload(&plan.id).await {
            Err(error) if self.stalled_for.is_some() => return Err(error),
            Err(error) => {
                // A role for a bucket's locks need not read uploads, which show no bytes in flight.
                let is_expected = error.kind() == ErrorKind::Unsupported
                    || error.kind() == ErrorKind::Denied && !view.profile().shows_every_byte;
                let is_in_use = plan.targets.iter().any(Finding::could_stall);
                plan.activity = (is_in_use && !is_expected).then_some(Activity::Unreadable);
                None
            }
            Ok(upload) => upload,
        };
        let seen = holder::find(view, &plan.targets, upload.as_ref()).await?;
        plan.process = seen.process;
        plan.may_miss_the_process = seen.may_be_hidden;
        if let Some(upload) = &upload {
            plan.add_upload_details(upload);
        }

        let Some(limit) = self.stalled_for else { return Ok(plan) };
        if plan.activity == Some(Activity::Download)
            || !has_stalled(&plan.targets, upload.as_ref(), limit)
        {
            return Ok(plan.settle(ReleaseOutcome::NotStalled));
        }
        // The operator's `stalled_for` replaces our own definition of a stall, so the upload does
        // not count as active.
        Ok(ReleasePlan { activity: None, ..plan })
    }
}

/// Whether the upload counts as stalled for each lock in `locks`. In general, that means that no
/// bytes have arrived for at least `limit`. [`Finding::may_have_stalled`] has the exact rule.
fn has_stalled(locks: &[Finding], upload: Option<&Upload>, limit: Duration) -> bool {
    locks.iter().all(|lock| lock.may_have_stalled(upload, limit))
}

/// Whether `named` is the holder id of the lock `artifact`, its pid, or the id of one of its holds.
/// A prefix of at least [`SHORT_HOLDER`] characters also matches.
fn is_named(artifact: &Artifact, named: &str) -> bool {
    let named = named.trim().to_lowercase();
    let holds = artifact.owners().iter().map(|owner| owner.hold.clone());
    let recorded_pid = artifact.recorded_pid().map(|pid| pid.to_string());
    artifact.holder().into_iter().chain(recorded_pid).chain(holds).any(|holder| {
        let holder = holder.to_lowercase();
        let is_abbreviated = named.len() >= SHORT_HOLDER && holder.starts_with(&named);
        holder == named || is_abbreviated
    })
}
