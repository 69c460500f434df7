//! Releases one upload: writes the stop signal, waits, and decides what to do if the holder keeps
//! the lock.
//!
//! A stop signal is an entry in the store that asks the holder to release the lock. The "targets"
//! are the locks that we want to release. To "force" is to remove a lock without its holder's
//! agreement. An upload "moves" when it receives bytes.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep, has_stalled};
use crate::engine::{Finding, inspect};
use crate::lock::{Kind, Policy, WayOut};
use crate::store::{Result, Store};

/// After we remove our stop signal, a holder that had already seen it gets this long to release the
/// lock.
const TIME_TO_OBEY: Duration = Duration::from_secs(1);

/// The state of our own stop signal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    /// We have not written a signal, or we have removed it again.
    Absent,
    /// We wrote the signal, and as far as we know it is still in the store.
    Written,
    /// Somebody else removed our signal, usually the holder. Any signal that appears later is not
    /// ours. We do not write another, because it could interrupt the next holder.
    Consumed,
}

/// The current state of the locks that we want to release.
pub(super) enum Targets {
    /// The targets that still block the upload, in their latest state.
    Remaining(Vec<Finding>),
    /// The release is over, with this outcome.
    Settled(ReleaseOutcome),
}

/// The running release of one upload. `on` is called at each step.
pub(super) struct Attempt<'a, F> {
    pub release: &'a Release,
    pub store: &'a Store,
    pub policy: Policy,
    pub plan: ReleasePlan,
    pub on: F,
    /// If bytes arrive, the attempt stops with this outcome. `None` if it continues anyway.
    outcome_if_active: Option<ReleaseOutcome>,
    /// Whether each read of the locks also checks if the upload has received bytes.
    watches_progress: bool,
    /// Whether we have already tried to write a stop signal.
    has_asked: bool,
    signal: Signal,
}

impl<'a, F: FnMut(ReleaseStep)> Attempt<'a, F> {
    /// Creates the attempt that runs `plan`. Nothing is read or written yet.
    pub fn new(release: &'a Release, store: &'a Store, plan: ReleasePlan, on: F) -> Self {
        let outcome_if_active = release.outcome_if_it_moves(&plan);
        Self {
            release,
            store,
            policy: store.profile().policy(),
            plan,
            on,
            watches_progress: outcome_if_active.is_some() || release.force || release.disconnect,
            outcome_if_active,
            has_asked: false,
            signal: Signal::Absent,
        }
    }

    /// The last step of every attempt. Removes our stop signal, unless the caller asked to leave
    /// the signal in the store. After a forced removal, also checks whether the holder is really
    /// gone.
    pub async fn finish(&mut self, outcome: Result<ReleaseOutcome>) -> Result<ReleaseOutcome> {
        let is_left_on_purpose = matches!(outcome, Ok(ReleaseOutcome::Signalled));
        if !is_left_on_purpose && let Err(not_withdrawn) = self.withdraw_signal().await {
            let first_error = outcome.err().unwrap_or(not_withdrawn);
            let hint = "the stop signal may still be there; sweep ID --stop-age 0s removes it";
            return Err(first_error.with_hint(hint));
        }
        match outcome? {
            ReleaseOutcome::Forced => self.confirm_force().await,
            outcome => Ok(outcome),
        }
    }

    /// Removes our stop signal from the store, if we wrote one and nobody has removed it yet.
    pub async fn withdraw_signal(&mut self) -> Result<()> {
        if self.signal == Signal::Written {
            self.store.clear_stop(&self.plan.id).await?;
            self.signal = Signal::Absent;
        }
        Ok(())
    }

    /// Reads the upload again, because the plan may have become outdated while the operator was
    /// confirming it. Then, if `asks` is true and we have not asked before, asks the holder to stop
    /// and waits for it. Returns the locks that remain, or the outcome if the release is over.
    pub async fn begin(&mut self, asks: bool) -> Result<Targets> {
        if self.is_cancelled() {
            return Ok(Targets::Settled(ReleaseOutcome::Cancelled));
        }
        match self.inspect().await? {
            _ if self.is_cancelled() => Ok(Targets::Settled(ReleaseOutcome::Cancelled)),
            Targets::Remaining(_) if asks && !self.has_asked => self.ask().await,
            targets => Ok(targets),
        }
    }

    /// Asks the holder to stop. If the holder keeps the lock and [`Release::force`] is set, removes
    /// the lock.
    pub async fn ask_then_force(&mut self) -> Result<ReleaseOutcome> {
        let remaining = match self.begin(self.plan.asks()).await? {
            Targets::Settled(outcome) => return Ok(outcome),
            Targets::Remaining(remaining) => remaining,
        };
        if self.is_cancelled() {
            return Ok(ReleaseOutcome::Cancelled);
        }
        if self.has_lost_track() {
            return Ok(ReleaseOutcome::HolderUnknown);
        }
        if self.release.force {
            return self.force(remaining).await;
        }
        Ok(ReleaseOutcome::TimedOut { is_consumed: self.signal == Signal::Consumed })
    }

    /// Writes the stop signal, and waits for the holder to release the lock. If [`Release::wait`]
    /// is `None`, reads the locks only once and does not wait.
    async fn ask(&mut self) -> Result<Targets> {
        self.has_asked = true;
        // Record the signal before we write it, because a write that fails may still have reached
        // the store.
        self.signal = Signal::Written;
        self.store.request_stop(&self.plan.id).await?;
        let Some(wait) = self.release.wait else {
            return Ok(match self.inspect().await? {
                Targets::Remaining(_) => Targets::Settled(ReleaseOutcome::Signalled),
                settled => settled,
            });
        };
        (self.on)(ReleaseStep::Signalled);
        let deadline = Instant::now() + wait;
        match self.wait(deadline).await? {
            Targets::Settled(outcome) if outcome.has_begun_to_move() => {
                self.withdraw_from_active_upload(outcome, deadline).await.map(Targets::Settled)
            }
            targets => Ok(targets),
        }
    }

    /// Removes our stop signal from an upload that has started to receive bytes again.
    ///
    /// The holder may already have seen the signal, and the new bytes may be only its last write
    /// before it stops. So we wait for [`TIME_TO_OBEY`], and return `outcome` only if the holder
    /// keeps the lock. If the holder has removed the signal itself, we wait until `deadline`
    /// instead, and report a timeout if the holder keeps the lock.
    async fn withdraw_from_active_upload(
        &mut self,
        outcome: ReleaseOutcome,
        deadline: Instant,
    ) -> Result<ReleaseOutcome> {
        self.stop_watching_progress();
        // Read again, because the holder may have seen and removed the signal since our last read.
        if let Targets::Settled(settled) = self.inspect().await? {
            return Ok(settled);
        }
        self.withdraw_signal().await?;
        let is_consumed = self.signal == Signal::Consumed;
        let deadline = if is_consumed { deadline } else { Instant::now() + TIME_TO_OBEY };
        Ok(match self.wait(deadline).await? {
            Targets::Settled(settled) => settled,
            Targets::Remaining(_) if self.has_lost_track() => ReleaseOutcome::HolderUnknown,
            Targets::Remaining(_) if is_consumed => ReleaseOutcome::TimedOut { is_consumed },
            Targets::Remaining(_) => outcome,
        })
    }

    /// Ignores new bytes from now on, for example after we have ended the connection.
    pub fn stop_watching_progress(&mut self) {
        self.watches_progress = false;
    }

    /// Whether we have seen new bytes arrive since the plan was made.
    pub fn has_moved(&self) -> bool {
        self.plan.progress.is_some_and(|progress| progress.has_moved())
    }

    pub fn is_cancelled(&self) -> bool {
        self.release.cancel.is_cancelled()
    }

    /// Whether we no longer know who holds the lock. After somebody has removed our stop signal,
    /// the holder may have released the lock and another request may have taken it. On some stores
    /// we cannot see such a change of holder.
    pub fn has_lost_track(&self) -> bool {
        self.signal == Signal::Consumed && self.store.profile().has_silent_handover
    }

    /// Polls until the release has an outcome, or until `deadline`. A read error is ignored, unless
    /// it happens on the last read.
    pub async fn wait(&mut self, deadline: Instant) -> Result<Targets> {
        loop {
            let targets = self.inspect().await;
            if matches!(targets, Ok(Targets::Settled(_))) {
                return targets;
            }
            if self.is_cancelled() {
                return Ok(Targets::Settled(ReleaseOutcome::Cancelled));
            }
            if Instant::now() >= deadline {
                return targets;
            }
            self.pause(deadline).await;
        }
    }

    /// Sleeps for one poll interval. Returns earlier at `deadline`, or if the release is cancelled.
    pub async fn pause(&self, deadline: Instant) {
        let pause = sleep_until(deadline.min(Instant::now() + self.release.poll));
        self.release.cancel.run_until_cancelled(pause).await;
    }

    /// Whether the newly read entry `fresh` is one of the locks that we want to release. Two
    /// uncertain cases also count. The first is an entry that has the name of such a lock, but
    /// cannot be read or is being replaced. The second is a process that keeps writing after its
    /// lock is gone.
    fn is_target(&self, fresh: &Finding) -> bool {
        let is_the_same = |target: &Finding| {
            let is_being_replaced = fresh.verdict.blocks && !fresh.verdict.has_holder;
            let is_unclear = is_being_replaced || fresh.ends_by(WayOut::Unknown);
            is_unclear && target.artifact.name == fresh.artifact.name
                || target.artifact.has_same_holder(&fresh.artifact)
        };
        fresh.artifact.is_writer_without_lock() || self.plan.targets.iter().any(is_the_same)
    }

    /// Reads the upload's locks again, and records whether somebody has removed our stop signal.
    /// Returns the targets that still block the upload, or the outcome if the release is over.
    pub async fn inspect(&mut self) -> Result<Targets> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let is_signal_listed = findings.iter().any(|finding| finding.artifact.kind == Kind::Stop);
        let (targets, others): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| self.is_target(finding));
        let (remaining, harmless): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(Finding::is_in_the_way);

        // Some stores do not list stop signals. So we look our signal up directly before we
        // conclude that the signal is gone.
        if self.signal == Signal::Written
            && !is_signal_listed
            && !self.store.is_stop_requested(&self.plan.id).await?
        {
            self.signal = Signal::Consumed;
            if !remaining.is_empty() {
                (self.on)(ReleaseStep::Consumed);
            }
        }
        if !remaining.is_empty() {
            return self.stop_if_active(remaining).await;
        }
        let has_expired = harmless.iter().any(|target| target.artifact.expires_at().is_some());
        let released = match others.iter().find(|other| other.verdict.has_holder) {
            Some(successor) => ReleaseOutcome::HandedOver(successor.artifact.holder()),
            None if has_expired => ReleaseOutcome::Expired,
            None => ReleaseOutcome::Left,
        };
        Ok(Targets::Settled(released))
    }

    /// Checks whether the upload has become active again. If it has, and the release must therefore
    /// stop, returns the outcome. Otherwise returns the locks in `remaining`. Every step of a
    /// release begins with this check, so we notice activity before we take the step.
    async fn stop_if_active(&mut self, remaining: Vec<Finding>) -> Result<Targets> {
        let Some(progress) = self.plan.progress.as_mut().filter(|_| self.watches_progress) else {
            return Ok(Targets::Remaining(remaining));
        };
        let upload = progress.update(self.store, &self.plan.id).await?;
        let is_no_longer_stalled = |limit| !has_stalled(&remaining, upload.as_ref(), limit);
        let is_active =
            self.has_moved() || self.release.stalled_for.is_some_and(is_no_longer_stalled);
        Ok(match &self.outcome_if_active {
            Some(outcome) if is_active => Targets::Settled(outcome.clone()),
            _ => Targets::Remaining(remaining),
        })
    }
}
