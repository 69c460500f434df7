//! The release of one upload: the stop signal, the wait, and what follows if the holder stays.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep, has_stalled};
use crate::engine::{Finding, inspect};
use crate::lock::{Kind, Policy, WayOut};
use crate::store::{Result, Store};

/// After we have withdrawn a signal, a holder that had already seen it gets this long to leave.
const TIME_TO_OBEY: Duration = Duration::from_secs(1);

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
    pub store: &'a Store,
    pub policy: Policy,
    pub plan: ReleasePlan,
    pub on: F,
    /// The outcome with which the attempt stops if bytes arrive. `None` if it goes on.
    if_it_moves: Option<ReleaseOutcome>,
    watches_progress: bool,
    has_asked: bool,
    signal: Signal,
}

impl<'a, F: FnMut(ReleaseStep)> Attempt<'a, F> {
    pub fn new(release: &'a Release, store: &'a Store, plan: ReleasePlan, on: F) -> Self {
        let if_it_moves = release.outcome_if_it_moves(&plan);
        Self {
            release,
            store,
            policy: store.profile().policy(),
            plan,
            on,
            watches_progress: if_it_moves.is_some() || release.force || release.disconnect,
            if_it_moves,
            has_asked: false,
            signal: Signal::Absent,
        }
    }

    /// The last step of every attempt: it withdraws our signal, and sees what a force has done.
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

    pub async fn withdraw_signal(&mut self) -> Result<()> {
        if self.signal == Signal::Standing {
            self.store.clear_stop(&self.plan.id).await?;
            self.signal = Signal::Absent;
        }
        Ok(())
    }

    /// Reads the upload again, since the plan may be as old as the operator's confirmation. Then
    /// it asks the holder, if `asks` says so and we have not asked before.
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

    /// Asks the holder, and forces its lock if it stays and the release says so.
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

    async fn ask(&mut self) -> Result<Targets> {
        self.has_asked = true;
        self.signal = Signal::Standing;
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
                self.back_off(outcome, deadline).await.map(Targets::Settled)
            }
            targets => Ok(targets),
        }
    }

    /// Withdraws the signal from an upload that has begun to move. That is too late if the holder
    /// has seen the signal, and it is then the holder's last bytes that we saw. So we wait a little,
    /// and report `outcome` only if the holder stays.
    async fn back_off(
        &mut self,
        outcome: ReleaseOutcome,
        deadline: Instant,
    ) -> Result<ReleaseOutcome> {
        self.stop_watching_progress();
        // The holder may have taken the signal between our last look for it and its last bytes.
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

    /// For when new bytes no longer matter, as after we have ended the connection.
    pub fn stop_watching_progress(&mut self) {
        self.watches_progress = false;
    }

    /// Whether bytes have arrived since the plan was made.
    pub fn has_moved(&self) -> bool {
        self.plan.progress.is_some_and(|progress| progress.has_moved())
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
                return Ok(Targets::Settled(ReleaseOutcome::Cancelled));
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
        fresh.artifact.is_writer_without_lock() || self.plan.targets.iter().any(is_the_same)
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
            return self.unless_it_moves(remaining).await;
        }
        let has_expired = harmless.iter().any(|target| target.artifact.expires_at().is_some());
        let released = match others.iter().find(|other| other.verdict.has_holder) {
            Some(successor) => ReleaseOutcome::HandedOver(successor.artifact.holder()),
            None if has_expired => ReleaseOutcome::Expired,
            None => ReleaseOutcome::Left,
        };
        Ok(Targets::Settled(released))
    }

    /// Every step starts from an inspection, so an upload that moves is noticed before the next one.
    async fn unless_it_moves(&mut self, remaining: Vec<Finding>) -> Result<Targets> {
        let Some(progress) = self.plan.progress.as_mut().filter(|_| self.watches_progress) else {
            return Ok(Targets::Remaining(remaining));
        };
        let upload = progress.update(self.store, &self.plan.id).await?;
        let is_no_longer_stalled = |limit| !has_stalled(&remaining, upload.as_ref(), limit);
        let is_active =
            self.has_moved() || self.release.stalled_for.is_some_and(is_no_longer_stalled);
        Ok(match &self.if_it_moves {
            Some(outcome) if is_active => Targets::Settled(outcome.clone()),
            _ => Targets::Remaining(remaining),
        })
    }
}
