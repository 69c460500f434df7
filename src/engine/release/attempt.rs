//! The release of one upload: the stop signal, the wait, and what follows if the holder stays.

use tokio::time::{Instant, sleep_until};

use super::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep, Released, has_stalled};
use crate::engine::{Finding, inspect};
use crate::lock::{Kind, Policy, WayOut};
use crate::store::{LockStore, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    /// We have written none, or have withdrawn it.
    Absent,
    Standing,
    /// Any signal from now on is somebody else's. We write none: it could hit the next holder.
    Consumed,
}

/// What has become of the plan's targets.
pub(super) enum Targets {
    /// These are still there, as they are now.
    Remaining(Vec<Finding>),
    Settled(ReleaseOutcome),
}

pub(super) struct Attempt<'a, F> {
    pub release: &'a Release,
    pub store: &'a dyn LockStore,
    pub policy: Policy,
    pub plan: ReleasePlan,
    pub on: F,
    /// Whether we have ended its connection or removed its lock, which may well stir the upload.
    pub has_intervened: bool,
    signal: Signal,
}

impl<'a, F: FnMut(ReleaseStep)> Attempt<'a, F> {
    pub fn new(release: &'a Release, store: &'a dyn LockStore, plan: ReleasePlan, on: F) -> Self {
        let policy = store.profile().policy();
        Self { release, store, policy, plan, on, has_intervened: false, signal: Signal::Absent }
    }

    pub async fn run(mut self) -> Result<ReleaseOutcome> {
        let outcome = self.ask_then_insist().await;
        let is_left_on_purpose = matches!(outcome, Ok(ReleaseOutcome::Common(Released::Signalled)));
        if !is_left_on_purpose && let Err(not_withdrawn) = self.withdraw_signal().await {
            let first_error = outcome.err().unwrap_or(not_withdrawn);
            let hint = "the stop signal may still be there; sweep ID --stop-age 0s removes it";
            return Err(first_error.with_hint(hint));
        }
        match outcome? {
            ReleaseOutcome::Common(Released::Forced) => self.confirm_force().await,
            outcome => Ok(outcome),
        }
    }

    pub async fn withdraw_signal(&mut self) -> Result<()> {
        if self.signal == Signal::Standing {
            self.store.clear_stop(&self.plan.id).await?;
            self.signal = Signal::Absent;
        }
        Ok(())
    }

    async fn ask_then_insist(&mut self) -> Result<ReleaseOutcome> {
        if self.is_cancelled() {
            return Ok(Released::Cancelled.into());
        }
        // The plan may be as old as the operator's confirmation.
        let mut targets = self.inspect().await?;
        if self.is_cancelled() {
            return Ok(Released::Cancelled.into());
        }
        if matches!(targets, Targets::Remaining(_)) && self.plan.asks() {
            targets = self.ask().await?;
        }
        let disconnects = self.release.disconnect && self.plan.has_a_servers_lock();
        if matches!(targets, Targets::Remaining(_)) && disconnects {
            let outcome = self.disconnect().await?;
            // What was done to a connection must reach the operator, so nothing is forced after it.
            let is_untouched = matches!(outcome, ReleaseOutcome::NotDisconnected(_));
            if !is_untouched || !self.release.may_force(&self.plan) {
                return Ok(outcome);
            }
            targets = self.inspect().await?;
        }
        let remaining = match targets {
            Targets::Settled(outcome) => return Ok(outcome),
            Targets::Remaining(remaining) => remaining,
        };
        if self.is_cancelled() {
            return Ok(Released::Cancelled.into());
        }
        if self.has_lost_track() {
            return Ok(Released::HolderUnknown.into());
        }
        if self.release.force {
            return self.force(remaining).await;
        }
        Ok(Released::TimedOut { is_consumed: self.signal == Signal::Consumed }.into())
    }

    async fn ask(&mut self) -> Result<Targets> {
        self.signal = Signal::Standing;
        self.store.request_stop(&self.plan.id).await?;
        let Some(wait) = self.release.wait else {
            return Ok(match self.inspect().await? {
                Targets::Remaining(_) => Targets::Settled(Released::Signalled.into()),
                settled => settled,
            });
        };
        (self.on)(ReleaseStep::Signalled);
        self.wait(Instant::now() + wait).await
    }

    pub fn is_cancelled(&self) -> bool {
        self.release.cancel.is_cancelled()
    }

    /// Whether the lock may have changed hands without a trace since our signal was consumed.
    pub fn has_lost_track(&self) -> bool {
        self.signal == Signal::Consumed && self.store.profile().has_silent_handover
    }

    /// A failed read does not end the wait, but the last one must succeed.
    pub async fn wait(&mut self, deadline: Instant) -> Result<Targets> {
        loop {
            let targets = self.inspect().await;
            if matches!(targets, Ok(Targets::Settled(_))) {
                return targets;
            }
            if self.is_cancelled() {
                return Ok(Targets::Settled(Released::Cancelled.into()));
            }
            if Instant::now() >= deadline {
                return targets;
            }
            self.pause(deadline).await;
        }
    }

    pub async fn pause(&self, deadline: Instant) {
        let pause = sleep_until(deadline.min(Instant::now() + self.release.poll));
        self.release.cancel.run_until_cancelled(pause).await;
    }

    /// Whether `fresh` is one of the targets read again. One that cannot be read, or is
    /// being replaced, may still be. So is a writer that has outlasted its lock.
    fn is_target(&self, fresh: &Finding) -> bool {
        let is_the_same = |target: &Finding| {
            let is_in_transit = fresh.verdict.blocks && !fresh.verdict.has_holder;
            let is_unclear = is_in_transit || fresh.ends_by(WayOut::Unknown);
            is_unclear && target.artifact.name == fresh.artifact.name
                || target.artifact.has_same_holder(&fresh.artifact)
        };
        fresh.artifact.is_stray_writer() || self.plan.targets.iter().any(is_the_same)
    }

    /// Reads the upload again, and notes whether our signal has been consumed.
    pub async fn inspect(&mut self) -> Result<Targets> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let lists_a_signal = findings.iter().any(|finding| finding.artifact.kind == Kind::Stop);
        let (targets, others): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| self.is_target(finding));
        let (remaining, harmless): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(Finding::is_in_the_way);

        // A store need not list its signals, so we ask before we believe that ours has gone.
        if self.signal == Signal::Standing
            && !lists_a_signal
            && !self.store.is_stop_requested(&self.plan.id).await?
        {
            self.signal = Signal::Consumed;
            if !remaining.is_empty() {
                (self.on)(ReleaseStep::Consumed);
            }
        }
        if !remaining.is_empty() {
            return self.while_stalled(remaining).await;
        }
        let has_expired = harmless.iter().any(|target| target.artifact.expires_at().is_some());
        let released = match others.iter().find(|other| other.verdict.has_holder) {
            Some(successor) => Released::HandedOver(successor.artifact.holder()),
            None if has_expired => Released::Expired,
            None => Released::Left,
        };
        Ok(Targets::Settled(released.into()))
    }

    /// Every step starts from an inspection, so an upload that stirs is left alone from then on.
    async fn while_stalled(&self, remaining: Vec<Finding>) -> Result<Targets> {
        if let Some(limit) = self.release.stalled_for.filter(|_| !self.has_intervened) {
            let upload = self.store.upload(&self.plan.id).await?;
            if !has_stalled(&remaining, upload.as_ref(), limit) {
                return Ok(Targets::Settled(ReleaseOutcome::NotStalled));
            }
        }
        Ok(Targets::Remaining(remaining))
    }
}
