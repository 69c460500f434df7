//! Deleting abandoned uploads, each under its own lock. They go one at a time, so that on a full
//! volume each makes room for the next one's lock.

mod fitness;
mod report;

use std::num::NonZeroU32;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::fitness::check_can_prune;
pub(crate) use self::report::{PruneReport, Pruned};
use super::limits::{Pace, Stop};
use super::uploads::status_of;
use super::{Halt, Hold, HoldRequest, Swept, UploadFilter, UploadStatus, list_uploads};
use crate::lock::{Abandonment, PrunePermit, ReasonToKeep, UploadId};
use crate::store::throttle::Outage;
use crate::store::{Error, ErrorKind, LockStore, LockView, Removal, Result};

/// Told of every deletion. If it fails, the prune ends.
pub(crate) trait PruneJournal {
    /// If this fails, the upload stays.
    fn before_pruning(&self, status: &UploadStatus) -> Result<()>;

    fn after_pruning(&self, status: &UploadStatus, result: &Result<Removal>) -> Result<()>;
}

/// A prune of one store, which has passed [`check_can_prune`].
pub(crate) struct Prune {
    pub abandonment: Abandonment,
    /// `None` for every upload.
    pub ids: Option<Vec<UploadId>>,
    pub max_delete: Option<u64>,
    /// Deletions a second.
    pub rate: Option<NonZeroU32>,
    pub deadline: Option<Instant>,
    pub cancel: CancellationToken,
}

/// What came of one upload's turn.
struct Turn {
    /// `None` if it was left untried.
    pruned: Option<Pruned>,
    /// Why there must be no more turns.
    halt: Option<Halt>,
}

impl From<Pruned> for Turn {
    fn from(pruned: Pruned) -> Self {
        Self { pruned: Some(pruned), halt: None }
    }
}

impl From<Halt> for Turn {
    fn from(halt: Halt) -> Self {
        Self { pruned: None, halt: Some(halt) }
    }
}

impl Prune {
    /// Tells what [`Prune::run`] would delete, and writes nothing.
    pub async fn plan(
        &self,
        view: &dyn LockView,
        on: impl FnMut(&UploadStatus, &Pruned),
    ) -> PruneReport {
        self.go_through(view, on, async |_, _| Pruned::Swept(Swept::WouldRemove).into()).await
    }

    /// `operator` says who takes the locks.
    pub async fn run(
        &self,
        store: &Arc<dyn LockStore>,
        operator: HoldRequest,
        journal: &dyn PruneJournal,
        on: impl FnMut(&UploadStatus, &Pruned),
    ) -> PruneReport {
        if let Err(error) = store.learn_clock().await {
            return PruneReport { halt: Some(Halt::Failed(error)), ..PruneReport::default() };
        }
        let request = HoldRequest { wait: Duration::ZERO, preempt: false, ..operator };
        let mut pace = Pace::new(self.rate);
        let delete = async |status: &UploadStatus, permit: PrunePermit| {
            pace.wait(self.stop()).await;
            if self.stop().is_due() {
                return Halt::Cancelled.into();
            }
            let hold = match request.take(store, slice::from_ref(&status.id)).await {
                Ok(Ok(hold)) => hold,
                Ok(Err(_)) => return Pruned::Kept(ReasonToKeep::Locked).into(),
                Err(error) => return after_failing_to_lock(error),
            };
            let deleted = delete_under(&hold, &**store, journal, status, &permit).await;
            // A lock that is left guards nothing, and is taken over or swept like any other.
            hold.release().await.ok();
            deleted
        };
        self.go_through(&**store, on, delete).await
    }

    fn stop(&self) -> Stop<'_> {
        Stop { cancel: &self.cancel, deadline: self.deadline }
    }

    /// Judges each upload, and has `act` deal with the abandoned ones.
    async fn go_through(
        &self,
        view: &dyn LockView,
        mut on: impl FnMut(&UploadStatus, &Pruned),
        mut act: impl AsyncFnMut(&UploadStatus, PrunePermit) -> Turn,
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
            let is_capped = self.max_delete == Some(report.removed.count + report.planned.count);
            let turn = match self.judge(view, &status).await {
                Ok(_) if is_capped => Halt::Capped.into(),
                Ok(permit) => act(&status, permit).await,
                Err(pruned) => pruned.into(),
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
        view: &'a dyn LockView,
        every_upload: &'a UploadFilter,
    ) -> LocalBoxStream<'a, Result<UploadStatus>> {
        if let Some(ids) = &self.ids {
            return stream::iter(ids).then(move |id| status_of(view, id)).boxed_local();
        }
        let batches = stream::once(list_uploads(view, every_upload)).try_flatten();
        batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed_local()
    }

    /// The permit to delete an upload, or else what becomes of it.
    async fn judge(
        &self,
        view: &dyn LockView,
        status: &UploadStatus,
    ) -> Result<PrunePermit, Pruned> {
        let failed = |error| Pruned::Swept(Swept::Failed(error));
        let gone = Pruned::Swept(Swept::Gone);
        if let Some(error) = &status.failure {
            return Err(failed(error.clone()));
        }
        let upload = status.upload.as_ref().ok_or(gone.clone())?;
        self.abandonment.check(upload, status.seen_at).map_err(Pruned::Kept)?;
        if status.lock.is_some() {
            return Err(Pruned::Kept(ReasonToKeep::Locked));
        }
        let footprint = view.footprint(&status.id).await.map_err(failed)?.ok_or(gone)?;
        self.abandonment
            .permit(&status.id, footprint, view.clock().earliest())
            .map_err(Pruned::Kept)
    }
}

/// What would fail for every upload ends the prune.
fn after_failing_to_lock(error: Error) -> Turn {
    match error.kind() {
        ErrorKind::Full => Halt::Failed(error.with_hint(
            "prune deletes nothing without its lock, which takes 16 kB and 4 inodes. Free that much first, by sweep or by moving any other file away; each deletion then makes room for the next",
        )).into(),
        ErrorKind::Unsupported => Halt::Failed(error).into(),
        _ => Pruned::Swept(Swept::Failed(error)).into(),
    }
}

async fn delete_under(
    hold: &Hold,
    store: &dyn LockStore,
    journal: &dyn PruneJournal,
    status: &UploadStatus,
    permit: &PrunePermit,
) -> Turn {
    if let Err(error) = journal.before_pruning(status) {
        return Halt::Failed(error).into();
    }
    // The journal may have taken long.
    let result = match hold.check() {
        Ok(()) => store.prune(permit).await,
        Err(_) => Ok(Removal::Changed),
    };
    let logged = journal.after_pruning(status, &result);
    let pruned = Pruned::Swept(match result {
        Ok(Removal::Removed) => Swept::Removed,
        Ok(Removal::Gone) => Swept::Gone,
        Ok(Removal::Changed | Removal::Busy | Removal::Unguarded) => Swept::Changed,
        Err(error) => Swept::Failed(error),
    });
    Turn { pruned: Some(pruned), halt: logged.err().map(Halt::Failed) }
}
