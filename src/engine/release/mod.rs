//! Asking a holder to let go, waiting until it has, and forcing it if the operator says so.

mod attempt;
mod many;

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::attempt::Attempt;
pub(crate) use self::many::ReleaseUpdate;
use super::{Finding, inspect};
use crate::lock::{Artifact, Owner, Policy, UploadId, WayOut};
use crate::store::{Error, ErrorKind, LockStore, LockView, Result};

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
        self.has_target(WayOut::AskOrForce) || self.has_target(WayOut::AskOnly)
    }

    fn has_target(&self, way_out: WayOut) -> bool {
        self.targets.iter().any(|target| target.ends_by(way_out))
    }

    /// The first holder that its targets name.
    pub(crate) fn holder(&self) -> Option<String> {
        self.targets.iter().find_map(|target| target.artifact.holder())
    }
}

impl Release {
    /// Inspects the upload, and changes nothing.
    pub async fn plan(&self, view: &dyn LockView, id: &UploadId) -> Result<ReleasePlan> {
        let policy = view.profile().timing.policy();
        let mut targets = inspect(view, id, &policy).await?;
        targets.retain(Finding::is_in_the_way);
        if let Some(unread) = targets.iter().find(|target| target.ends_by(WayOut::Unknown)) {
            let path = view.profile().path(&unread.artifact);
            let hint = "nothing is done to a lock that cannot be read; if access is denied, run as the server's user";
            return Err(Error::new(ErrorKind::Other, format!("{path} {}", unread.verdict.reason))
                .with_hint(hint));
        }
        let mut plan = ReleasePlan { id: id.clone(), targets, settled: None };
        plan.settled = self.settled(&plan, &policy);
        if plan.settled.is_none()
            && let Some(holder) = &self.holder
        {
            plan.targets.retain(|target| {
                target.ends_by(WayOut::WithItsHold) || is_named(&target.artifact, holder)
            });
        }
        Ok(plan)
    }

    /// The outcome, if it is clear without changing anything.
    fn settled(&self, plan: &ReleasePlan, policy: &Policy) -> Option<Released> {
        if plan.targets.is_empty() {
            return Some(Released::NotHeld);
        }
        if let Some(holder) = &self.holder
            && !plan.targets.iter().any(|target| is_named(&target.artifact, holder))
        {
            return Some(Released::OtherHolder(plan.holder()));
        }
        if self.force {
            return None;
        }
        if plan.has_target(WayOut::EndTheHold) {
            let owners = plan.targets.iter().flat_map(|target| target.blocking_owners(policy));
            return Some(Released::OperatorHold(owners.cloned().collect()));
        }
        if plan.has_target(WayOut::Remove) {
            return Some(Released::Obstructed);
        }
        None
    }

    /// Carries a plan out. However it ends, no stop signal of ours is left, unless `wait` is `None`.
    pub async fn run(
        &self,
        store: &dyn LockStore,
        plan: ReleasePlan,
        on: impl FnMut(ReleaseStep),
    ) -> Result<Released> {
        match plan.settled {
            Some(settled) => Ok(settled),
            None => Attempt::new(self, store, plan, on).run().await,
        }
    }
}

fn is_named(artifact: &Artifact, named: &str) -> bool {
    let named = named.trim().to_lowercase();
    let holds = artifact.owners().iter().map(|owner| owner.hold.clone());
    artifact.holder().into_iter().chain(holds).any(|holder| {
        let holder = holder.to_lowercase();
        let is_abbreviated = named.len() >= SHORT_HOLDER && holder.starts_with(&named);
        holder == named || is_abbreviated
    })
}
