//! Asking a holder to let go, waiting until it has, and forcing it if the operator says so.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Finding, inspect};
use crate::lock::{Artifact, Evidence, Owner, Permit, Policy, UploadId, name};
use crate::store::{Error, ErrorKind, LockStore, LockView, Removal, Result};

/// So much of a holder id is shown in a table, and is enough to name it.
const SHORT_HOLDER: usize = 8;

/// A request to release uploads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// How long to wait. `None` leaves the stop signal and returns.
    pub wait: Option<Duration>,
    /// The pause between looks.
    pub poll: Duration,
    /// Act only on this holder: its id or the first 8 characters of that, a pid, or a hold's id.
    pub holder: Option<String>,
    /// Remove the lock if the holder has not left by the end of the wait.
    pub force: bool,
    /// Ends the wait. The stop signal is withdrawn, and nothing is forced.
    pub cancel: CancellationToken,
}

impl Default for Release {
    fn default() -> Self {
        Self {
            wait: Some(Duration::from_secs(60)),
            poll: Duration::from_millis(100),
            holder: None,
            force: false,
            cancel: CancellationToken::new(),
        }
    }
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
    pub settled: Option<Released>,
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

/// How a release ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Released {
    /// Nobody held the lock. Nothing was changed.
    NotHeld,
    /// The holder left.
    Left,
    /// The holder never answered, and its lease ran out.
    Expired,
    /// The holder left, and this one has the lock now.
    HandedOver(Option<String>),
    /// The stop signal was written and left there.
    Signalled,
    /// The lock was removed or broken. Its holder may still be writing.
    Forced,
    /// The foreign entry in the lock's place was removed.
    Cleared,
    /// The holder is still there.
    TimedOut {
        /// Whether the stop signal went meanwhile: the holder took it, or a sweep did.
        is_consumed: bool,
    },
    /// The signal was consumed and the lock is still taken, perhaps by the resumed upload.
    HolderUnknown,
    /// The holder is this one, and not the one that was named. Nothing was changed.
    OtherHolder(Option<String>),
    /// These operators hold it, and holds obey no stop signal. Nothing was changed.
    OperatorHold(Vec<Owner>),
    /// A foreign entry stands in the lock's place, and only force removes that.
    Obstructed,
    /// It is a kernel lock, which only its process, this one if known, can give up.
    Unforceable(Option<i32>),
    /// The lock was removed, and its holder wrote it again.
    Returned,
    /// The wait was cancelled.
    Cancelled,
}

impl Released {
    /// Whether the holder that was asked is out of the way, or we were not to wait for that.
    pub fn is_success(&self) -> bool {
        use Released::{Cleared, Expired, Forced, HandedOver, Left, NotHeld, Signalled};
        matches!(self, NotHeld | Left | Expired | HandedOver(_) | Signalled | Forced | Cleared)
    }
}

impl ReleasePlan {
    /// Whether a holder is there that may obey a stop signal.
    pub fn asks(&self) -> bool {
        self.targets.iter().any(|Finding { artifact, .. }| {
            !artifact.is_obstacle() && !artifact.is_companion && artifact.owners().is_empty()
        })
    }
}

impl Release {
    /// Looks at the upload, and changes nothing.
    pub async fn plan(&self, view: &dyn LockView, id: &UploadId) -> Result<ReleasePlan> {
        let policy = view.profile().timing.policy();
        let mut targets = inspect(view, id, &policy).await?;
        targets.retain(is_in_the_way);
        if let Some(blind) = targets.iter().find(|target| is_unreadable(target)) {
            let message =
                format!("{} {}", view.profile().path(&blind.artifact), blind.verdict.reason);
            return Err(
                Error::new(ErrorKind::Other, message).with_hint("nothing is done to a lock that cannot be read; if access is denied, run as the server's user")
            );
        }
        let mut plan = ReleasePlan { id: id.clone(), targets, settled: None };
        plan.settled = self.settled(&plan, &policy);
        if let (Some(holder), None) = (&self.holder, &plan.settled) {
            plan.targets.retain(|target| {
                target.artifact.is_companion || is_named(&target.artifact, holder)
            });
        }
        Ok(plan)
    }

    fn settled(&self, plan: &ReleasePlan, policy: &Policy) -> Option<Released> {
        let artifacts = || plan.targets.iter().map(|target| &target.artifact);
        let owners: Vec<Owner> = artifacts()
            .flat_map(|lock| {
                lock.owners().iter().filter(|owner| {
                    owner.is_live(lock.seen_at, policy) || lock.is_leased_for_ever()
                })
            })
            .cloned()
            .collect();
        match &self.holder {
            _ if plan.targets.is_empty() => Some(Released::NotHeld),
            Some(holder) if !artifacts().any(|artifact| is_named(artifact, holder)) => {
                Some(Released::OtherHolder(artifacts().find_map(Artifact::holder)))
            }
            _ if self.force => None,
            _ if !owners.is_empty() => Some(Released::OperatorHold(owners)),
            _ if artifacts().any(Artifact::is_obstacle) => Some(Released::Obstructed),
            _ => None,
        }
    }

    /// Carries a plan out. However it ends, no stop signal of ours is left, unless `wait` is `None`.
    pub async fn run(
        &self,
        store: &dyn LockStore,
        plan: ReleasePlan,
        on: impl FnMut(ReleaseStep),
    ) -> Result<Released> {
        if let Some(settled) = plan.settled {
            return Ok(settled);
        }
        let policy = store.profile().timing.policy();
        let mut attempt =
            Attempt { release: self, store, policy, plan, on, signal: Signal::Unsent };
        let outcome = attempt.ask_then_force().await;
        if attempt.signal == Signal::Standing && !matches!(outcome, Ok(Released::Signalled)) {
            store.clear_stop(&attempt.plan.id).await.map_err(|error| {
                let hint = format!(
                    "the stop signal may still be there: tuslock sweep --stop-age 0s {}",
                    attempt.plan.id
                );
                outcome.clone().err().unwrap_or(error).with_hint(hint)
            })?;
        }
        match outcome? {
            Released::Forced => attempt.see_that_it_sticks().await,
            outcome => Ok(outcome),
        }
    }
}

fn is_in_the_way(finding: &Finding) -> bool {
    finding.may_be_held() || finding.artifact.is_obstacle() || finding.artifact.is_leased_for_ever()
}

fn is_unreadable(finding: &Finding) -> bool {
    matches!(finding.artifact.evidence, Evidence::Unreadable(_))
}

fn is_named(artifact: &Artifact, named: &str) -> bool {
    let named = named.trim().to_lowercase();
    let holds = artifact.owners().iter().map(|owner| owner.hold.clone());
    artifact.holder().into_iter().chain(holds).any(|holder| {
        let holder = holder.to_lowercase();
        holder == named || named.len() >= SHORT_HOLDER && holder.starts_with(&named)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Unsent,
    Standing,
    /// Any signal from now on is somebody else's. We write none: it could hit the next holder.
    Consumed,
}

struct Attempt<'a, F> {
    release: &'a Release,
    store: &'a dyn LockStore,
    policy: Policy,
    plan: ReleasePlan,
    on: F,
    signal: Signal,
}

/// What one look shows of the targets.
enum Sight {
    /// These are still there, as they are now.
    Remaining(Vec<Finding>),
    Settled(Released),
}

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    async fn ask_then_force(&mut self) -> Result<Released> {
        if self.release.cancel.is_cancelled() {
            return Ok(Released::Cancelled);
        }
        // The plan may be as old as the operator's confirmation.
        let mut sight = self.look().await?;
        if self.release.cancel.is_cancelled() {
            return Ok(Released::Cancelled);
        }
        if matches!(sight, Sight::Remaining(_)) && self.plan.asks() {
            self.signal = Signal::Standing;
            self.store.request_stop(&self.plan.id).await?;
            let Some(wait) = self.release.wait else {
                return Ok(match self.look().await? {
                    Sight::Settled(outcome) => outcome,
                    Sight::Remaining(_) => Released::Signalled,
                });
            };
            (self.on)(ReleaseStep::Signalled);
            sight = self.wait(Instant::now() + wait).await?;
        }
        match sight {
            Sight::Settled(outcome) => Ok(outcome),
            Sight::Remaining(_) if self.has_lost_track() => Ok(Released::HolderUnknown),
            Sight::Remaining(targets) if self.release.force => self.force(targets).await,
            Sight::Remaining(_) => {
                Ok(Released::TimedOut { is_consumed: self.signal == Signal::Consumed })
            }
        }
    }

    fn has_lost_track(&self) -> bool {
        self.signal == Signal::Consumed && self.store.profile().has_silent_handover
    }

    /// A failed look does not end the wait, but the last one must succeed.
    async fn wait(&mut self, deadline: Instant) -> Result<Sight> {
        loop {
            let sight = self.look().await;
            if self.release.cancel.is_cancelled() && !matches!(sight, Ok(Sight::Settled(_))) {
                return Ok(Sight::Settled(Released::Cancelled));
            }
            if matches!(sight, Ok(Sight::Settled(_))) || Instant::now() >= deadline {
                return sight;
            }
            self.pause(deadline).await;
        }
    }

    async fn pause(&self, deadline: Instant) {
        let pause = sleep_until(deadline.min(Instant::now() + self.release.poll));
        self.release.cancel.run_until_cancelled(pause).await;
    }

    async fn look(&mut self) -> Result<Sight> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let stop = name::stop(&self.plan.id);
        let is_target = |fresh: &Finding| {
            self.plan.targets.iter().any(|Finding { artifact, .. }| {
                artifact.has_same_holder(&fresh.artifact)
                    || artifact.name == fresh.artifact.name && is_unreadable(fresh)
            })
        };
        let has_signal = findings.iter().any(|finding| finding.artifact.name == stop);
        let has_expired =
            findings.iter().any(|fresh| is_target(fresh) && fresh.artifact.lease().is_some());
        let (remaining, others): (Vec<_>, Vec<_>) =
            findings.into_iter().filter(is_in_the_way).partition(is_target);

        if self.signal == Signal::Standing && !has_signal {
            self.signal = Signal::Consumed;
            if !remaining.is_empty() {
                (self.on)(ReleaseStep::Consumed);
            }
        }
        let successor = others.iter().find(|it| it.may_be_held() && !it.artifact.is_in_transit());
        Ok(match successor {
            _ if !remaining.is_empty() => Sight::Remaining(remaining),
            Some(successor) => Sight::Settled(Released::HandedOver(successor.artifact.holder())),
            None if has_expired => Sight::Settled(Released::Expired),
            None => Sight::Settled(Released::Left),
        })
    }

    async fn force(&mut self, mut targets: Vec<Finding>) -> Result<Released> {
        let is_kernel_lock =
            |target: &Finding| matches!(target.artifact.evidence, Evidence::Kernel(_));
        if let Some(lock) =
            targets.iter().find(|target| is_kernel_lock(target) && !target.artifact.is_companion)
        {
            return Ok(Released::Unforceable(lock.artifact.pid()));
        }
        (self.on)(ReleaseStep::Forcing);
        let is_obstacle = targets.iter().all(|target| target.artifact.is_obstacle());
        // The holder may renew, or have the mutex, between our look and our removal.
        let deadline = Instant::now() + self.policy.grace * 4;
        loop {
            let mut is_clear = true;
            for target in targets.into_iter().filter(|target| !is_kernel_lock(target)) {
                is_clear &= !is_unreadable(&target)
                    && self.store.evict(&Permit::forced(target.artifact, target.verdict)).await?
                        == Removal::Removed;
            }
            if is_clear {
                return Ok(if is_obstacle { Released::Cleared } else { Released::Forced });
            }
            self.pause(deadline).await;
            targets = match self.look().await? {
                Sight::Settled(outcome) => return Ok(outcome),
                _ if self.release.cancel.is_cancelled() => return Ok(Released::Cancelled),
                _ if self.has_lost_track() => return Ok(Released::HolderUnknown),
                _ if Instant::now() >= deadline => {
                    let message = format!(
                        "the lock of {} kept changing, or its mutex stayed busy",
                        self.plan.id
                    );
                    return Err(Error::new(ErrorKind::Other, message).with_hint("run it again"));
                }
                Sight::Remaining(targets) => targets,
            };
        }
    }

    /// A live holder learns of a removal at its next renewal. Some then write their lock again,
    /// and an operator's hold only then gives up its kernel lock.
    async fn see_that_it_sticks(&mut self) -> Result<Released> {
        let profile = self.store.profile();
        let targets = || self.plan.targets.iter().map(|target| &target.artifact);
        let has_companion = targets().any(|target| target.is_companion);
        if !profile.holder_can_return && !has_companion {
            return Ok(Released::Forced);
        }
        let lease =
            targets().find_map(|target| target.lease()?.duration).unwrap_or(profile.timing.lease);
        let period = (lease.min(profile.timing.lease * 4) / 3).max(Duration::from_secs(1))
            + self.policy.margin;
        (self.on)(ReleaseStep::Watching(period));
        let deadline = Instant::now()
            + period
            + if has_companion { self.policy.margin } else { Duration::ZERO };
        loop {
            self.pause(deadline).await;
            let is_over = Instant::now() >= deadline || self.release.cancel.is_cancelled();
            match self.look().await? {
                Sight::Remaining(_) if !has_companion => return Ok(Released::Returned),
                Sight::Remaining(_) if is_over => return Ok(Released::Unforceable(None)),
                Sight::Settled(_) if is_over || has_companion => return Ok(Released::Forced),
                _ => {}
            }
        }
    }
}
