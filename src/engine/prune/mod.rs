//! Deleting abandoned uploads, one at a time.

mod locking;
mod report;

use std::num::NonZeroU32;
use std::sync::Arc;

use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::locking::{Locked, Locking};
pub use self::report::{PruneOutcome, PruneReport};
use super::journal::{Batch, journaled};
use super::limits::{Pace, StopCondition};
use super::uploads::{check_can_be_seen, status_of};
use super::{
    Halt, Hold, HoldRequest, Journal, RemovalOutcome, UploadFilter, UploadStatus, list_uploads,
};
use crate::lock::{PrunePermit, PruneRule, ReasonToKeep, UploadId};
use crate::store::{Error, ErrorKind, Outage, Profile, Removal, Result, Store, View};

/// A prune of one store. It deletes unfinished uploads that have been abandoned.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prune {
    /// What counts as abandoned.
    pub rule: PruneRule,
    /// Whether the operator has confirmed that nothing makes a finished upload's file smaller.
    pub trusts_sizes: bool,
    /// The uploads to consider. `None` means every upload.
    pub ids: Option<Vec<UploadId>>,
    /// Stop rather than delete more uploads than this.
    pub max_delete: Option<u64>,
    /// The most deletions in a second.
    pub rate: Option<NonZeroU32>,
    /// Records each deletion, before and after it happens.
    pub journal: Option<Arc<dyn Journal<UploadStatus>>>,
    /// No deletion starts after this time.
    pub deadline: Option<Instant>,
    /// Ends the prune once the present deletion is done.
    pub cancel: CancellationToken,
}

/// What to do with one upload.
enum Decision {
    Delete(PrunePermit),
    /// A killed prune has set the upload aside, and it must be kept for this reason.
    PutBack(ReasonToKeep),
    Nothing(PruneOutcome),
}

/// What came of one upload's turn.
struct Turn {
    /// `None` if the upload was left untried.
    pruned: Option<PruneOutcome>,
    /// Why there must be no more turns.
    halt: Option<Halt>,
}

impl From<PruneOutcome> for Turn {
    fn from(pruned: PruneOutcome) -> Self {
        Self { pruned: Some(pruned), halt: None }
    }
}

impl From<Halt> for Turn {
    fn from(halt: Halt) -> Self {
        Self { pruned: None, halt: Some(halt) }
    }
}

impl From<Error> for Turn {
    /// An error that would repeat for every upload ends the prune.
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Full | ErrorKind::Unsupported => Halt::Failed(error).into(),
            _ => PruneOutcome::Deletion(RemovalOutcome::Failed(error)).into(),
        }
    }
}

impl Prune {
    /// A prune of every upload that `rule` calls abandoned.
    pub fn new(rule: PruneRule) -> Self {
        Self {
            rule,
            trusts_sizes: false,
            ids: None,
            max_delete: None,
            rate: None,
            journal: None,
            deadline: None,
            cancel: CancellationToken::new(),
        }
    }

    /// Fails if no upload can be deleted from this store. [`Prune::plan`] and [`Prune::run`] begin
    /// with this check. It writes nothing.
    pub async fn check(view: &View) -> Result<()> {
        view.check_has_pruning()?;
        check_can_be_seen(view).await
    }

    /// Whether only the size of a file shows that its upload is unfinished, and the operator has
    /// yet to confirm that the sizes are right.
    pub fn lacks_trust_in_sizes(&self, profile: &Profile) -> bool {
        !profile.can_tell_finished && !self.trusts_sizes
    }

    /// Fails if the prune [lacks trust in the sizes](Self::lacks_trust_in_sizes).
    pub fn check_trusts_sizes(&self, profile: &Profile) -> Result<()> {
        if !self.lacks_trust_in_sizes(profile) {
            return Ok(());
        }
        let why = "this server does not record that an upload has finished, so a finished file that was made smaller would be deleted as unfinished";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint(
            "if no hook, application or restore makes finished files smaller, add --trust-sizes",
        ))
    }

    /// Tells what [`Prune::run`] would do, and writes nothing.
    pub async fn plan(
        &self,
        store: &Arc<Store>,
        on: impl FnMut(&UploadStatus, &PruneOutcome),
    ) -> PruneReport {
        if let Err(error) = Self::check(store).await {
            return PruneReport::failed(error);
        }
        let locking = Locking::new(store);
        let predict = async |_: &UploadStatus, decision| match decision {
            Decision::Delete(permit) => match locking.check(&permit).await {
                Ok(()) => PruneOutcome::Deletion(RemovalOutcome::WouldRemove).into(),
                Err(error) => Halt::Failed(error).into(),
            },
            Decision::PutBack(reason) => PruneOutcome::PutBack(reason).into(),
            Decision::Nothing(pruned) => pruned.into(),
        };
        self.go_through(store, on, predict).await
    }

    /// Deletes the abandoned uploads, and calls `on` for each upload. The locks that this takes name
    /// the user, host and reason of `operator`.
    pub async fn run(
        &self,
        store: &Arc<Store>,
        operator: HoldRequest,
        on: impl FnMut(&UploadStatus, &PruneOutcome),
    ) -> PruneReport {
        if let Err(error) = Self::check(store).and_then(|()| store.learn_clock()).await {
            return PruneReport::failed(error);
        }
        let locking = Locking::new(store);
        let mut pace = Pace::new(self.rate);
        let mut act = async |status: &UploadStatus, decision| match decision {
            Decision::Delete(permit) => {
                self.check_trusts_sizes(store.profile())?;
                locking.check(&permit).await?;
                pace.wait(self.stop()).await;
                if self.stop().is_due() {
                    return Ok(Halt::Cancelled.into());
                }
                let hold = match locking.lock(&operator, &permit).await? {
                    Locked::ByUs(hold) => Some(hold),
                    Locked::NotNeeded => None,
                    Locked::BySomebodyElse => {
                        return Ok(PruneOutcome::Kept(ReasonToKeep::Locked).into());
                    }
                };
                Ok(delete(store, hold, self.journal.clone(), status, permit).await)
            }
            Decision::PutBack(reason) => {
                store.put_back(&status.id).await?;
                Ok(PruneOutcome::PutBack(reason).into())
            }
            Decision::Nothing(pruned) => Ok::<Turn, Error>(pruned.into()),
        };
        let take_turn = async |status: &UploadStatus, decision| {
            act(status, decision).await.unwrap_or_else(Turn::from)
        };
        self.go_through(store, on, take_turn).await
    }

    fn stop(&self) -> StopCondition<'_> {
        StopCondition { cancel: &self.cancel, deadline: self.deadline }
    }

    /// Decides about each upload, and passes the decision to `act`.
    async fn go_through(
        &self,
        view: &View,
        mut on: impl FnMut(&UploadStatus, &PruneOutcome),
        mut act: impl AsyncFnMut(&UploadStatus, Decision) -> Turn,
    ) -> PruneReport {
        let mut report = PruneReport::default();
        let mut outage = Outage::default();
        let every_upload = UploadFilter::default();
        let mut candidates = self.candidates(view, &every_upload);
        report.halt = loop {
            let status = match self.stop().unless_due(candidates.try_next()).await {
                Some(Ok(Some(status))) => status,
                Some(Ok(None)) => break None,
                Some(Err(error)) => break Some(Halt::Failed(error)),
                None => break Some(Halt::Cancelled),
            };
            let is_capped = self.max_delete == Some(report.counted_against_cap());
            let turn = match self.decide(view, &status).await {
                Ok(Decision::Delete(_)) if is_capped => Halt::Capped.into(),
                Ok(decision) => act(&status, decision).await,
                Err(error) => PruneOutcome::Deletion(RemovalOutcome::Failed(error)).into(),
            };
            if let Some(pruned) = &turn.pruned {
                report.add(&status, pruned);
                on(&status, pruned);
                outage.record(pruned.failure());
            }
            let halt = turn.halt.or(outage.cause().cloned().map(Halt::Failed));
            if halt.is_some() {
                break halt;
            }
        };
        report
    }

    fn candidates<'a>(
        &'a self,
        view: &'a View,
        every_upload: &'a UploadFilter,
    ) -> LocalBoxStream<'a, Result<UploadStatus>> {
        if let Some(ids) = &self.ids {
            return stream::iter(ids).then(move |id| status_of(view, id)).boxed_local();
        }
        let batches = stream::once(list_uploads(view, every_upload)).try_flatten();
        batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed_local()
    }

    async fn decide(&self, view: &View, status: &UploadStatus) -> Result<Decision> {
        let keep = |reason| Ok(Decision::Nothing(PruneOutcome::Kept(reason)));
        let gone = Ok(Decision::Nothing(PruneOutcome::Deletion(RemovalOutcome::Gone)));
        if let Some(error) = &status.failure {
            return Err(error.clone());
        }
        let Some(upload) = &status.upload else { return gone };
        let unless_locked = if status.lock.is_some() { Err(ReasonToKeep::Locked) } else { Ok(()) };
        // The listing settles most uploads, but it shows nothing of one that is set aside.
        if !upload.is_set_aside()
            && let Err(reason) = self.rule.check(upload, status.seen_at).and(unless_locked)
        {
            return keep(reason);
        }

        let Some(evidence) = view.read_for_prune(&status.id).await? else { return gone };
        // On a shared mount, the lock may be that of a prune on another host that is still at work.
        let may_put_back = status.lock.is_none() || evidence.is_open.is_some();
        let permit = self.rule.permit(&status.id, evidence, view.clock().earliest());
        match unless_locked.and(permit) {
            Ok(permit) => Ok(Decision::Delete(permit)),
            Err(reason) if upload.is_set_aside() && may_put_back => Ok(Decision::PutBack(reason)),
            Err(reason) => keep(reason),
        }
    }
}

/// Deletes one upload between its two journal entries, and gives `hold` back.
async fn delete(
    store: &Store,
    hold: Option<Hold>,
    journal: Option<Arc<dyn Journal<UploadStatus>>>,
    status: &UploadStatus,
    permit: PrunePermit,
) -> Turn {
    let deletion = async {
        // The journal may have taken so long that the lock is lost.
        vec![match hold.as_ref().map(Hold::check) {
            None => store.delete_upload(&permit).await,
            Some(Ok(())) => store.delete_upload(&permit.with_the_lock()).await,
            Some(Err(_)) => Ok(Removal::Changed),
        }]
    };
    let Batch { mut results, journal_failure, .. } =
        journaled(journal, vec![status.clone()], deletion).await;
    if let Some(hold) = hold {
        // A lock that is left behind is taken over or swept like any other.
        hold.release().await.ok();
    }
    let outcome = results.pop().map(|result| match result {
        Ok(Removal::Removed) => RemovalOutcome::Removed,
        Ok(Removal::Gone) => RemovalOutcome::Gone,
        Ok(Removal::Changed | Removal::Busy | Removal::Unguarded) => RemovalOutcome::Changed,
        Err(error) => RemovalOutcome::Failed(error),
    });
    Turn { pruned: outcome.map(PruneOutcome::Deletion), halt: journal_failure.map(Halt::Failed) }
}
