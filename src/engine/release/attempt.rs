//! The release of one upload, from the stop signal to the forced removal.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Release, ReleasePlan, ReleaseStep, Released};
use crate::engine::{Finding, inspect};
use crate::lock::{Permit, Policy, WayOut, name};
use crate::store::{Error, ErrorKind, LockStore, Removal, Result};

/// No server renews more often.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Unsent,
    Standing,
    /// Any signal from now on is somebody else's. We write none: it could hit the next holder.
    Consumed,
}

/// What has become of the plan's targets.
enum Targets {
    /// These are still there, as they are now.
    Remaining(Vec<Finding>),
    Settled(Released),
}

pub(super) struct Attempt<'a, F> {
    release: &'a Release,
    store: &'a dyn LockStore,
    policy: Policy,
    plan: ReleasePlan,
    on: F,
    signal: Signal,
}

impl<'a, F: FnMut(ReleaseStep)> Attempt<'a, F> {
    pub fn new(release: &'a Release, store: &'a dyn LockStore, plan: ReleasePlan, on: F) -> Self {
        let policy = store.profile().timing.policy();
        Self { release, store, policy, plan, on, signal: Signal::Unsent }
    }

    pub async fn run(mut self) -> Result<Released> {
        let outcome = self.ask_then_force().await;
        let id = &self.plan.id;
        let must_withdraw =
            self.signal == Signal::Standing && !matches!(outcome, Ok(Released::Signalled));
        if must_withdraw && let Err(not_withdrawn) = self.store.clear_stop(id).await {
            let first_error = outcome.err().unwrap_or(not_withdrawn);
            let sweep = format!("tuslock sweep --stop-age 0s {id}");
            return Err(first_error.with_command("the stop signal may still be there", &sweep));
        }
        match outcome? {
            Released::Forced => self.confirm_force().await,
            outcome => Ok(outcome),
        }
    }

    async fn ask_then_force(&mut self) -> Result<Released> {
        if self.is_cancelled() {
            return Ok(Released::Cancelled);
        }
        // The plan may be as old as the operator's confirmation.
        let mut targets = self.inspect().await?;
        if self.is_cancelled() {
            return Ok(Released::Cancelled);
        }
        if matches!(targets, Targets::Remaining(_)) && self.plan.asks() {
            targets = self.ask().await?;
        }
        let remaining = match targets {
            Targets::Settled(outcome) => return Ok(outcome),
            Targets::Remaining(remaining) => remaining,
        };
        if self.has_lost_track() {
            return Ok(Released::HolderUnknown);
        }
        if self.release.force {
            return self.force(remaining).await;
        }
        Ok(Released::TimedOut { is_consumed: self.signal == Signal::Consumed })
    }

    async fn ask(&mut self) -> Result<Targets> {
        self.signal = Signal::Standing;
        self.store.request_stop(&self.plan.id).await?;
        let Some(wait) = self.release.wait else {
            return Ok(match self.inspect().await? {
                Targets::Remaining(_) => Targets::Settled(Released::Signalled),
                settled => settled,
            });
        };
        (self.on)(ReleaseStep::Signalled);
        self.wait(Instant::now() + wait).await
    }

    fn is_cancelled(&self) -> bool {
        self.release.cancel.is_cancelled()
    }

    /// Whether the lock may have changed hands without a trace since our signal was consumed.
    fn has_lost_track(&self) -> bool {
        self.signal == Signal::Consumed && self.store.profile().has_silent_handover
    }

    /// A failed read does not end the wait, but the last one must succeed.
    async fn wait(&mut self, deadline: Instant) -> Result<Targets> {
        loop {
            let targets = self.inspect().await;
            if matches!(targets, Ok(Targets::Settled(_))) {
                return targets;
            }
            if self.is_cancelled() {
                return Ok(Targets::Settled(Released::Cancelled));
            }
            if Instant::now() >= deadline {
                return targets;
            }
            self.pause(deadline).await;
        }
    }

    async fn pause(&self, deadline: Instant) {
        let pause = sleep_until(deadline.min(Instant::now() + self.release.poll));
        self.release.cancel.run_until_cancelled(pause).await;
    }

    /// Whether `fresh` is one of the targets read again. One that cannot be read may still be.
    fn is_target(&self, fresh: &Finding) -> bool {
        self.plan.targets.iter().any(|target| {
            let is_unread =
                target.artifact.name == fresh.artifact.name && fresh.ends_by(WayOut::Unknown);
            is_unread || target.artifact.has_same_holder(&fresh.artifact)
        })
    }

    /// Reads the upload again, and notes whether our signal has been consumed.
    async fn inspect(&mut self) -> Result<Targets> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let signal = name::stop(&self.plan.id);
        let has_signal = findings.iter().any(|finding| finding.artifact.name == signal);
        let (targets, others): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| self.is_target(finding));
        let (remaining, harmless): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(Finding::is_in_the_way);

        if self.signal == Signal::Standing && !has_signal {
            self.signal = Signal::Consumed;
            if !remaining.is_empty() {
                (self.on)(ReleaseStep::Consumed);
            }
        }
        if !remaining.is_empty() {
            return Ok(Targets::Remaining(remaining));
        }
        if let Some(successor) = others.iter().find(|other| other.verdict.has_holder) {
            return Ok(Targets::Settled(Released::HandedOver(successor.artifact.holder())));
        }
        let has_expired = harmless.iter().any(|target| target.artifact.expires_at().is_some());
        Ok(Targets::Settled(if has_expired { Released::Expired } else { Released::Left }))
    }

    async fn force(&mut self, mut targets: Vec<Finding>) -> Result<Released> {
        if let Some(lock) = targets.iter().find(|target| target.ends_by(WayOut::AskOnly)) {
            return Ok(Released::Unforceable(lock.artifact.pid()));
        }
        (self.on)(ReleaseStep::Forcing);
        let is_only_foreign = targets.iter().all(|target| target.ends_by(WayOut::Remove));
        // The holder may renew, or have the mutex, between our read and our removal.
        let deadline = Instant::now() + self.policy.grace * 4;
        while !self.remove_all(targets).await? {
            self.pause(deadline).await;
            targets = match self.inspect().await? {
                Targets::Settled(outcome) => return Ok(outcome),
                Targets::Remaining(targets) => targets,
            };
            if self.is_cancelled() {
                return Ok(Released::Cancelled);
            }
            if self.has_lost_track() {
                return Ok(Released::HolderUnknown);
            }
            if Instant::now() >= deadline {
                let message =
                    format!("the lock of {} kept changing, or its mutex stayed busy", self.plan.id);
                return Err(Error::new(ErrorKind::Other, message).with_hint("run it again"));
            }
        }
        Ok(if is_only_foreign { Released::Cleared } else { Released::Forced })
    }

    /// Says whether each target that is ours to remove was removed.
    async fn remove_all(&self, targets: Vec<Finding>) -> Result<bool> {
        let mut is_clear = true;
        for target in targets {
            match target.verdict.way_out {
                Some(
                    WayOut::AskOrForce | WayOut::EndTheHold | WayOut::Remove | WayOut::ForceOnly,
                ) => {
                    let permit = Permit::forced(target.artifact, target.verdict);
                    is_clear &= self.store.evict(&permit).await? == Removal::Removed;
                }
                Some(WayOut::Unknown) => is_clear = false,
                Some(WayOut::AskOnly | WayOut::WithItsHold) | None => {}
            }
        }
        Ok(is_clear)
    }

    /// A live holder learns of a removal at its next renewal. Some then write their lock again,
    /// and an operator's hold only then gives up the rest of its locks.
    async fn confirm_force(&mut self) -> Result<Released> {
        if self.plan.has_target(WayOut::WithItsHold) {
            return self.wait_for_the_hold_to_end().await;
        }
        if !self.store.profile().holder_can_return {
            return Ok(Released::Forced);
        }
        self.watch_for_a_return().await
    }

    async fn watch_for_a_return(&mut self) -> Result<Released> {
        let deadline = self.start_watching();
        loop {
            self.pause(deadline).await;
            let is_over = Instant::now() >= deadline || self.is_cancelled();
            if let Targets::Remaining(_) = self.inspect().await? {
                return Ok(Released::Returned);
            }
            if is_over {
                return Ok(Released::Forced);
            }
        }
    }

    async fn wait_for_the_hold_to_end(&mut self) -> Result<Released> {
        let deadline = self.start_watching() + self.policy.margin;
        loop {
            self.pause(deadline).await;
            let is_over = Instant::now() >= deadline || self.is_cancelled();
            if let Targets::Settled(_) = self.inspect().await? {
                return Ok(Released::Forced);
            }
            if is_over {
                return Ok(Released::Unforceable(None));
            }
        }
    }

    /// Announces the watch, and returns the time by which a live holder must have renewed.
    fn start_watching(&mut self) -> Instant {
        let usual = self.store.profile().timing.lease;
        let recorded = self.plan.targets.iter().find_map(|target| target.artifact.lease_length());
        let lease = recorded.unwrap_or(usual).min(usual * 4);
        let period = (lease / 3).max(SHORTEST_RENEWAL) + self.policy.margin;
        (self.on)(ReleaseStep::Watching(period));
        Instant::now() + period
    }
}
