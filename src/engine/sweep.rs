//! Removing what is stale. Scan, judge and remove form one bounded pipeline.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Tally;
use super::journal::{Batch, Journal, evict_journaled};
use super::limits::{Pace, Stop};
use super::scan::{artifacts, blind_spot_behind};
use crate::lock::{
    Ailment, Artifact, BlindSpot, Kind, Permit, Policy, State, Timestamp, UploadId, name,
};
use crate::store::throttle::Outage;
use crate::store::{Depth, Error, ErrorKind, LockStore, LockView, Removal, Result};

/// How many removals may be put off to the end. The next sweep gets the rest.
const MAX_DEFERRED: usize = 10_000;
/// How long after its deadline a sweep waits for the store.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// A sweep of one store. The default sweeps all of it, with the default thresholds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sweep {
    /// What counts as stale.
    pub policy: Policy,
    /// Sweep only these uploads, by point look-ups. Those do not find leftovers.
    pub ids: Option<Vec<UploadId>>,
    /// Leave whatever was not yet stale at this time, such as that of a plan that was confirmed.
    pub as_of: Option<Timestamp>,
    /// Stop rather than remove more than this.
    pub max_delete: Option<u64>,
    /// Removals a second.
    pub rate: Option<NonZeroU32>,
    /// Remove locks even where the store cannot guard that.
    pub best_effort: bool,
    /// Told of each removal, before and after.
    pub journal: Option<Arc<dyn Journal>>,
    /// Cancels the sweep at this time. What is in flight gets 2 s more, even on a store that hangs.
    pub deadline: Option<Instant>,
    /// Ends the sweep once the removals in flight are done.
    pub cancel: CancellationToken,
}

/// What a sweep tells while it runs.
#[derive(Debug)]
#[non_exhaustive]
pub enum SweepEvent<'a> {
    /// A batch was judged, and this many artifacts have been so far.
    Examined(u64),
    /// An artifact could not be read, and stays.
    Unreadable(&'a Artifact),
    /// A stale artifact was dealt with.
    Stale(&'a Permit, &'a Swept),
}

/// What became of a stale artifact.
#[derive(Clone, Debug)]
pub enum Swept {
    /// We removed it.
    Removed,
    /// This is only a plan, or the store cannot guard the removal.
    WouldRemove,
    /// Somebody wrote it after it was judged, or is doing so. It stays.
    Changed,
    /// Somebody else removed it.
    Gone,
    /// The store failed.
    Failed(Error),
}

/// Why a sweep ended before it had seen the whole store.
#[derive(Clone, Debug)]
pub enum Halt {
    /// There was more to remove than [`Sweep::max_delete`].
    Capped,
    /// [`Sweep::cancel`] fired, or the deadline came.
    Cancelled,
    /// The store failed.
    Failed(Error),
}

/// What a sweep saw and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SweepReport {
    /// The artifacts that were judged.
    pub tally: Tally,
    /// Locks too young to need reading, which the tally leaves out.
    pub skipped: u64,
    /// Stale artifacts that we removed.
    pub removed: u64,
    /// Those that a plan would remove.
    pub planned: u64,
    /// Stale locks that stay, since the store cannot guard their removal.
    pub unguarded: u64,
    /// Those that changed after they were judged.
    pub changed: u64,
    /// Those that somebody else removed.
    pub gone: u64,
    /// Those whose removal failed.
    pub failed: u64,
    /// The first such failure.
    pub first_failure: Option<Error>,
    /// Whether the file system had no free inode or space, so that locks had to wait for the rest.
    pub met_shortage: bool,
    /// Why it ended early, if it did.
    pub halt: Option<Halt>,
    /// Why there may be locks that it could not see.
    pub(crate) blind_spot: Option<BlindSpot>,
}

impl Sweep {
    /// Tells what [`Sweep::run`] would remove. It writes nothing, and so probes nothing.
    pub async fn plan(&self, view: &dyn LockView, mut on: impl FnMut(SweepEvent)) -> SweepReport {
        let mut report = SweepReport::default();
        let mut scan = self.scan(view);
        while let Some(permits) = self.next_stale(&mut scan, &mut report, &mut on).await {
            for permit in permits {
                if self.max_delete == Some(report.planned) {
                    report.halt = Some(Halt::Capped);
                    return report;
                }
                report.planned += 1;
                on(SweepEvent::Stale(&permit, &Swept::WouldRemove));
            }
        }
        self.look_for_a_blind_spot(view, &mut report).await;
        report
    }

    /// Removes what is stale. Each removal checks again under the mechanism's own guard.
    pub async fn run(&self, store: &Arc<dyn LockStore>, on: impl FnMut(SweepEvent)) -> SweepReport {
        let mut removals = Removals {
            sweep: self,
            store,
            on,
            report: SweepReport::default(),
            tasks: JoinSet::new(),
            in_flight: 0,
            deferred: VecDeque::new(),
            is_second_try: false,
            outage: Outage::default(),
            pace: Pace::new(self.rate),
        };
        let work = async {
            if let Break(halt) = removals.remove_all().await {
                removals.report.halt = Some(halt);
            }
            removals.finish_in_flight().await;
            removals.give_up_deferred();
            self.look_for_a_blind_spot(&**store, &mut removals.report).await;
        };
        tokio::select! {
            biased;
            () = work => {}
            () = self.stop().past_deadline(LAST_CHANCE) => {
                removals.report.halt = Some(Halt::Failed(no_answer_from(&store.profile().address)));
            }
        }
        removals.report
    }

    fn stop(&self) -> Stop<'_> {
        Stop { cancel: &self.cancel, deadline: self.deadline }
    }

    fn scan<'a>(&'a self, view: &'a dyn LockView) -> BoxStream<'a, Result<Vec<Artifact>>> {
        artifacts(view, self.ids.as_deref(), Depth::Sweepable(self.policy))
    }

    /// Finding nothing says nothing where the locks cannot be seen. They count as one unknown.
    async fn look_for_a_blind_spot(&self, view: &dyn LockView, report: &mut SweepReport) {
        if report.halt.is_some() || report.skipped > 0 {
            return;
        }
        match self.stop().unless_due(blind_spot_behind(view, &report.tally)).await {
            None => report.halt = Some(Halt::Cancelled),
            Some(Err(error)) => report.halt = Some(Halt::Failed(error)),
            Some(Ok(None)) => {}
            Some(Ok(Some(blind_spot))) => {
                report.tally.add(&blind_spot.artifact(view.clock().earliest()), State::Unknown);
                report.blind_spot = Some(blind_spot);
            }
        }
    }

    /// The stale artifacts of the next batch, or `None` at the end of the scan or on a halt.
    async fn next_stale(
        &self,
        scan: &mut BoxStream<'_, Result<Vec<Artifact>>>,
        report: &mut SweepReport,
        on: &mut impl FnMut(SweepEvent),
    ) -> Option<Vec<Permit>> {
        let Some(batch) = self.stop().unless_due(scan.next()).await else {
            report.halt = Some(Halt::Cancelled);
            return None;
        };
        match batch? {
            Ok(artifacts) => Some(self.judge_batch(artifacts, report, on)),
            Err(error) => {
                report.halt = Some(Halt::Failed(error));
                None
            }
        }
    }

    /// Counts each artifact in `report`, and returns a permit for each that is to be removed.
    fn judge_batch(
        &self,
        artifacts: Vec<Artifact>,
        report: &mut SweepReport,
        on: &mut impl FnMut(SweepEvent),
    ) -> Vec<Permit> {
        let mut permits = Vec::new();
        for artifact in artifacts {
            if artifact.was_skipped() {
                report.skipped += 1;
                continue;
            }
            if artifact.read_failure().is_some() {
                on(SweepEvent::Unreadable(&artifact));
            }
            let now = self.as_of.unwrap_or(artifact.seen_at);
            let is_newer_than_plan = self.as_of.is_some() && artifact.written_at > self.as_of;
            let count = |artifact: &Artifact, state| report.tally.add(artifact, state);
            let permit = Permit::if_stale(artifact, now, &self.policy, count);
            if !is_newer_than_plan {
                permits.extend(permit);
            }
        }
        on(SweepEvent::Examined(report.tally.total() + report.skipped));
        permits
    }
}

fn no_answer_from(address: &str) -> Error {
    let message = format!(
        "{address} had not answered by the deadline; removals in flight may or may not have happened"
    );
    Error::new(ErrorKind::Unavailable, message)
        .with_hint("check whether the store hangs, then run it again")
}

/// The removing half of the pipeline. Removals run as tasks, so they finish even while the
/// caller's output is blocked.
struct Removals<'a, F> {
    sweep: &'a Sweep,
    store: &'a Arc<dyn LockStore>,
    on: F,
    report: SweepReport,
    tasks: JoinSet<Batch>,
    in_flight: u64,
    /// Removals that met a busy mutex or a full disk, which the others may cure.
    deferred: VecDeque<(Permit, Result<Removal>)>,
    is_second_try: bool,
    outage: Outage,
    pace: Pace,
}

impl<F: FnMut(SweepEvent)> Removals<'_, F> {
    async fn remove_all(&mut self) -> ControlFlow<Halt> {
        match self.sweep.stop().unless_due(self.store.learn_clock()).await {
            Some(Ok(())) => {}
            Some(Err(error)) => return Break(Halt::Failed(error)),
            None => return Break(Halt::Cancelled),
        }
        let sweep = self.sweep;
        let store = self.store;
        let ailment = store.ailment(&name::scratch_id(store.clock().node().uuid())).await;
        self.report.met_shortage = matches!(ailment, Ok(Some(Ailment::NoInodes)));
        let mut scan = sweep.scan(&**store);
        while let Some(permits) = sweep.next_stale(&mut scan, &mut self.report, &mut self.on).await
        {
            let permits = self.keep_guarded(permits).await?;
            self.submit(permits, store.profile().concurrency).await?;
        }
        self.finish_in_flight().await;
        self.retry_deferred().await
    }

    async fn retry_deferred(&mut self) -> ControlFlow<Halt> {
        if self.deferred.is_empty() || self.report.halt.is_some() {
            return Continue(());
        }
        self.is_second_try = true;
        sleep(self.store.profile().timing.retry).await;
        while let Some((permit, _)) = self.deferred.front() {
            // One at a time, so that a single freed inode serves them all.
            self.submit(vec![permit.clone()], 1).await?;
            self.deferred.pop_front();
        }
        Continue(())
    }

    /// After a halt, the first try is all that they get.
    fn give_up_deferred(&mut self) {
        while let Some((permit, result)) = self.deferred.pop_front() {
            self.settle(&permit, result);
        }
    }

    /// Drops the permits for locks if the store cannot guard their removal.
    async fn keep_guarded(&mut self, mut permits: Vec<Permit>) -> ControlFlow<Halt, Vec<Permit>> {
        let is_lock = |permit: &Permit| permit.artifact().kind == Kind::Lock;
        if self.sweep.best_effort || !permits.iter().any(is_lock) {
            return Continue(permits);
        }
        match self.store.guards_removal().await {
            Err(error) => return Break(Halt::Failed(error)),
            Ok(true) => {}
            Ok(false) => {
                for permit in permits.extract_if(.., |permit| is_lock(permit)) {
                    self.report.unguarded += 1;
                    (self.on)(SweepEvent::Stale(&permit, &Swept::WouldRemove));
                }
            }
        }
        Continue(permits)
    }

    async fn submit(&mut self, permits: Vec<Permit>, concurrency: usize) -> ControlFlow<Halt> {
        let size = if self.sweep.rate.is_some() { 1 } else { self.store.profile().batch.max(1) };
        let mut permits = permits.into_iter();
        while permits.len() > 0 {
            let allowed = self.wait_for_a_slot(concurrency).await?;
            let batch: Vec<Permit> = permits.by_ref().take(size.min(allowed)).collect();
            self.in_flight += batch.len() as u64;
            self.tasks.spawn(evict_journaled(
                self.store.clone(),
                self.sweep.journal.clone(),
                batch,
            ));
        }
        Continue(())
    }

    /// Waits until another batch may start, and returns how many removals the cap leaves it.
    async fn wait_for_a_slot(&mut self, concurrency: usize) -> ControlFlow<Halt, usize> {
        while let Some(done) = self.tasks.try_join_next() {
            self.record(done);
        }
        while (self.tasks.len() >= concurrency || self.allowance() == 0)
            && let Some(done) = self.tasks.join_next().await
        {
            self.record(done);
        }
        if self.allowance() == 0 {
            return Break(Halt::Capped);
        }
        self.pace.wait(self.sweep.stop()).await;
        if let Some(halt) = &self.report.halt {
            return Break(halt.clone());
        }
        if self.sweep.stop().is_due() {
            return Break(Halt::Cancelled);
        }
        Continue(self.allowance())
    }

    /// How many more removals may start under [`Sweep::max_delete`].
    fn allowance(&self) -> usize {
        let cap = self.sweep.max_delete.unwrap_or(u64::MAX);
        cap.saturating_sub(self.report.removed + self.in_flight).try_into().unwrap_or(usize::MAX)
    }

    async fn finish_in_flight(&mut self) {
        while let Some(done) = self.tasks.join_next().await {
            self.record(done);
        }
    }

    fn record(&mut self, done: Result<Batch, JoinError>) {
        let Batch { permits, results, journal_failure } = match done {
            Ok(batch) => batch,
            Err(error) => {
                self.report.halt = Some(Halt::Failed(error.into()));
                return;
            }
        };
        self.in_flight -= permits.len() as u64;
        if let Some(error) = journal_failure {
            self.report.halt = Some(Halt::Failed(error));
        }
        for (permit, result) in permits.into_iter().zip(results) {
            let is_full = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Full);
            self.report.met_shortage |= is_full;
            let may_work_later = is_full || matches!(result, Ok(Removal::Busy));
            if may_work_later && !self.is_second_try && self.deferred.len() < MAX_DEFERRED {
                self.deferred.push_back((permit, result));
            } else {
                self.settle(&permit, result);
            }
        }
    }

    fn settle(&mut self, permit: &Permit, result: Result<Removal>) {
        let swept = self.count(result);
        (self.on)(SweepEvent::Stale(permit, &swept));
    }

    fn count(&mut self, result: Result<Removal>) -> Swept {
        let report = &mut self.report;
        self.outage.record(result.as_ref().err());
        match result {
            Ok(Removal::Removed) => {
                report.removed += 1;
                Swept::Removed
            }
            Ok(Removal::Gone) => {
                report.gone += 1;
                Swept::Gone
            }
            Ok(Removal::Changed | Removal::Busy) => {
                report.changed += 1;
                Swept::Changed
            }
            Err(error) => {
                if self.outage.cause().is_some() {
                    report.halt.get_or_insert_with(|| Halt::Failed(error.clone()));
                }
                report.first_failure.get_or_insert_with(|| error.clone());
                report.failed += 1;
                Swept::Failed(error)
            }
        }
    }
}
