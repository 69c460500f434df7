//! The prune operation, which deletes abandoned uploads one at a time.
//!
//! A prune renames an upload to a temporary name before it deletes the upload. An upload with such
//! a name is "set aside". To restore its name is to "put it back".

mod decision;
mod deletion;
mod locking;
mod report;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream, TryReadyChunksError};
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::decision::{Decision, decide_all};
use self::deletion::{Deletion, Waiting};
use self::locking::{Locked, Locking};
pub use self::report::{PruneOutcome, PruneReport};
use super::hold::HoldRequest;
use super::limits::{Pace, StopCondition};
use super::sweep::{Halt, RemovalOutcome};
use super::uploads::{UploadFilter, UploadStatus, list_uploads, status_of};
use super::{Ability, Journal, abbreviations};
use crate::lock::{PruneRule, ReasonToKeep, Span, UploadId, is_random};
use crate::store::{Error, ErrorKind, Outage, Profile, Result, Store, View};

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
    /// The maximum number of uploads to delete. The prune stops if there are more.
    pub max_delete: Option<u64>,
    /// The maximum number of deletions per second.
    pub rate: Option<NonZeroU32>,
    /// Records each deletion, before and after it happens.
    pub journal: Option<Arc<dyn Journal<UploadStatus>>>,
    /// No deletion starts after this time.
    pub deadline: Option<Instant>,
    /// Ends the prune as soon as the current deletion is done. Uploads that are only set aside are
    /// put back.
    pub cancel: CancellationToken,
    /// The uploads that may be put back but not deleted, because the operator has confirmed a plan
    /// that keeps them.
    pub(crate) spared: BTreeSet<UploadId>,
}

/// The result of handling one upload.
struct Step {
    /// What happened to the upload. `None` if the prune halted before it tried the upload.
    pruned: Option<PruneOutcome>,
    /// Why the prune must stop now, if it must.
    halt: Option<Halt>,
}

/// What has been done about one upload.
enum Action {
    Done(Step),
    /// The deletion must wait for some time, so it should run beside the next ones.
    Begun(Box<Deletion>),
}

impl<T: Into<Step>> From<T> for Action {
    fn from(step: T) -> Self {
        Self::Done(step.into())
    }
}

impl From<PruneOutcome> for Step {
    fn from(pruned: PruneOutcome) -> Self {
        Self { pruned: Some(pruned), halt: None }
    }
}

impl From<Halt> for Step {
    fn from(halt: Halt) -> Self {
        Self { pruned: None, halt: Some(halt) }
    }
}

impl From<Error> for Step {
    /// Converts an error on one upload into a step. A full disk or an unsupported operation would
    /// fail every upload, so it ends the prune. Any other error fails only this upload.
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Full | ErrorKind::Unsupported => Halt::Failed(error).into(),
            _ => PruneOutcome::Deletion(RemovalOutcome::Failed(error)).into(),
        }
    }
}

impl Prune {
    /// Creates a prune of every upload that is abandoned according to `rule`.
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
            spared: BTreeSet::new(),
        }
    }

    /// Whether the operator still has to confirm that file sizes are reliable. Some servers do not
    /// record that an upload has finished. For those servers we can tell a finished upload only by
    /// the size of its file, so we need the confirmation.
    pub fn lacks_trust_in_sizes(&self, profile: &Profile) -> bool {
        !profile.can_tell_finished && !self.trusts_sizes
    }

    /// Fails if the operator [still has to confirm](Self::lacks_trust_in_sizes) that file sizes are
    /// reliable.
    pub fn check_trusts_sizes(&self, profile: &Profile) -> Result<()> {
        if !self.lacks_trust_in_sizes(profile) {
            return Ok(());
        }
        let why = "this server does not record that an upload has finished, so a finished file that was made smaller would be deleted as unfinished";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint(
            "if no hook, application or restore makes finished files smaller, add --trust-sizes",
        ))
    }

    /// Reports what [`Prune::run`] would do, and calls `on` for each upload. Changes no upload.
    pub async fn plan(
        &self,
        store: &Arc<Store>,
        on: impl FnMut(&UploadStatus, &PruneOutcome),
    ) -> PruneReport {
        let prepare = async {
            self.prepare(store).await?;
            store.learn_clock_if_allowed().await
        };
        if let Err(error) = prepare.await {
            return PruneReport::failed(error);
        }
        let locking = Locking::new(store);
        let predict = async |_: &UploadStatus, decision| match decision {
            Decision::Delete(permit) => match locking.check(&permit).await {
                // A dry run must also work for a role that may not write.
                Err(error) if error.kind() != ErrorKind::Denied => Halt::Failed(error).into(),
                _ => PruneOutcome::Deletion(RemovalOutcome::WouldRemove).into(),
            },
            Decision::PutBack(reason) => PruneOutcome::PutBack(reason).into(),
            Decision::Nothing(pruned) => pruned.into(),
        };
        let Profile { batch, concurrency, .. } = store.profile();
        self.process_uploads(store, (batch * concurrency).max(1), on, predict).await
    }

    /// Deletes the abandoned uploads, and calls `on` for each upload. The locks that the prune
    /// takes record the user, host and reason of `operator`.
    pub async fn run(
        &self,
        store: &Arc<Store>,
        operator: HoldRequest,
        on: impl FnMut(&UploadStatus, &PruneOutcome),
    ) -> PruneReport {
        let prepare = async {
            self.prepare(store).await?;
            store.learn_clock().await
        };
        if let Err(error) = prepare.await {
            return PruneReport::failed(error);
        }
        let locking = Locking::new(store);
        let mut pace = Pace::new(self.rate);
        let mut act = async |status: &UploadStatus, decision| match decision {
            Decision::Delete(_) if self.spared.contains(&status.id) => {
                Ok(PruneOutcome::Deletion(RemovalOutcome::Changed).into())
            }
            Decision::Delete(permit) => {
                self.check_trusts_sizes(store.profile())?;
                locking.check(&permit).await?;
                pace.wait(self.stop()).await;
                if self.stop().is_due() {
                    return Ok(Halt::Cancelled.into());
                }
                let deletion = |hold, permit| Deletion {
                    store: store.clone(),
                    journal: self.journal.clone(),
                    status: status.clone(),
                    cancel: self.cancel.clone(),
                    hold,
                    permit,
                };
                if let Some(wait) = store.profile().prune_wait {
                    return Ok(if self.is_too_late_for(wait) {
                        Halt::Cancelled.into()
                    } else {
                        Action::Begun(deletion(None, permit).into())
                    });
                }
                let hold = match locking.lock(&operator, &permit).await? {
                    Locked::ByUs(hold) => Some(hold),
                    Locked::NotNeeded => None,
                    Locked::BySomebodyElse => {
                        return Ok(PruneOutcome::Kept(ReasonToKeep::Locked).into());
                    }
                };
                Ok(deletion(hold, permit).run().await.into())
            }
            Decision::PutBack(reason) => {
                store.put_back(&status.id).await?;
                Ok(PruneOutcome::PutBack(reason).into())
            }
            Decision::Nothing(pruned) => Ok::<Action, Error>(pruned.into()),
        };
        let run_step = async |status: &UploadStatus, decision| {
            act(status, decision).await.unwrap_or_else(Action::from)
        };
        // A deletion needs fresh evidence, so we decide on an upload only when its turn has come.
        self.process_uploads(store, 1, on, run_step).await
    }

    /// Fails if this store cannot be pruned, or if one of the ids is only the start of an id. Such
    /// an upload would otherwise be reported as gone.
    async fn prepare(&self, view: &View) -> Result<()> {
        Ability::Prune.check(view)?;
        if let Some(wait) = view.profile().prune_wait.filter(|&wait| self.is_too_late_for(wait)) {
            let message =
                format!("each deletion here waits for {}, which is past the deadline", Span(wait));
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint("raise --deadline"));
        }
        let mut starts = BTreeSet::new();
        for id in self.ids.iter().flatten() {
            if let Some(start) = abbreviations::start_in(id)
                && matches!(view.upload(id).await, Ok(None))
            {
                starts.insert(start);
            }
        }
        for (start, ids) in abbreviations::ids_starting_with(view, starts).await? {
            // An id that is gone can still have a lock, or be the start of another tenant's id.
            let is_shortened = |id: &&UploadId| {
                is_random(id.as_str())
                    && id.as_str() != start
                    && abbreviations::is_clearly_shortened(&start, id)
            };
            if let Some(id) = ids.first().filter(is_shortened) {
                let message =
                    format!("prune takes only whole ids, and {start} is the start of {id}");
                return Err(
                    Error::new(ErrorKind::Invalid, message).with_hint("nothing was deleted")
                );
            }
        }
        Ok(())
    }

    /// Whether a deletion that must `wait` would end after the deadline.
    fn is_too_late_for(&self, wait: Duration) -> bool {
        self.deadline.is_some_and(|deadline| deadline < Instant::now() + wait)
    }

    /// Returns the condition that ends the prune early: its cancellation or its deadline.
    fn stop(&self) -> StopCondition<'_> {
        StopCondition { cancel: &self.cancel, deadline: self.deadline }
    }

    /// Decides what to do with each upload, passes the decision to `act`, and reports the result to
    /// `on`. Stops early if the prune is cancelled, reaches its deadline or `max_delete`, or cannot
    /// continue, for example because the store is down. The report's `halt` then says why.
    async fn process_uploads(
        &self,
        view: &View,
        decisions_at_once: usize,
        mut on: impl FnMut(&UploadStatus, &PruneOutcome),
        mut act: impl AsyncFnMut(&UploadStatus, Decision) -> Action,
    ) -> PruneReport {
        let (mut report, mut outage) = (PruneReport::default(), Outage::default());
        let mut record = |report: &mut PruneReport, status: &UploadStatus, step: Step| {
            if let Some(pruned) = &step.pruned {
                report.add(status, pruned);
                on(status, pruned);
                outage.record(pruned.failure());
            }
            let halt = step.halt.or(outage.cause().cloned().map(Halt::Failed));
            report.halt = report.halt.take().or(halt);
        };
        let every_upload = UploadFilter::default();
        let decide = async |listed: Result<Vec<UploadStatus>, TryReadyChunksError<_, Error>>| {
            let (statuses, failure) = match listed {
                Ok(statuses) => (statuses, None),
                Err(TryReadyChunksError(statuses, failure)) => (statuses, Some(failure)),
            };
            let decisions = decide_all(view, self.rule, &statuses).await;
            stream::iter(decisions.into_iter().zip(statuses).map(Ok).chain(failure.map(Err)))
        };
        let batches = self.candidates(view, &every_upload).try_ready_chunks(decisions_at_once);
        let mut candidates = batches.then(decide).flatten().boxed_local();
        let mut waiting = Waiting::default();
        while report.halt.is_none() {
            // A deletion that is waiting may still be undone, so it counts only provisionally.
            let counted = report.counted_against_cap() + waiting.count();
            let is_capped = self.max_delete.is_some_and(|cap| counted >= cap);
            if let Some((status, step)) = waiting.next(is_capped).await {
                record(&mut report, &status, step);
                continue;
            }
            let (decision, status) = match self.stop().unless_due(candidates.try_next()).await {
                Some(Ok(Some(decided))) => decided,
                Some(Ok(None)) => break,
                end => {
                    report.halt =
                        Some(end.and_then(Result::err).map_or(Halt::Cancelled, Halt::Failed));
                    break;
                }
            };
            let action = match decision {
                Ok(Decision::Delete(_)) if is_capped => Halt::Capped.into(),
                Ok(decision) => act(&status, decision).await,
                Err(error) => PruneOutcome::Deletion(RemovalOutcome::Failed(error)).into(),
            };
            match action {
                Action::Done(step) => record(&mut report, &status, step),
                Action::Begun(deletion) => waiting.add(*deletion),
            }
        }
        let must_wait = true;
        while let Some((status, step)) = waiting.next(must_wait).await {
            record(&mut report, &status, step);
        }
        report
    }

    /// Returns the status of each upload to consider: the uploads in [`Prune::ids`] if that is set,
    /// and otherwise all the uploads of the store.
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
}
