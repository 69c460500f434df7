//! The part of a sweep that removes stale artifacts: the locks and similar entries that nobody uses
//! any more. A `Permit` allows the removal of one artifact. Removals run as separate tasks, so they
//! finish even while the caller is blocked writing its output.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;

use super::unguarded::Run;
use super::{Halt, RemovalOutcome, Sweep, SweepEvent, SweepReport, WhyKept};
use crate::engine::journal::{Batch, journaled};
use crate::engine::limits::Pace;
use crate::error::Error;
use crate::lock::{Permit, Trouble, name};
use crate::store::{ErrorKind, Outage, Removal, Result, Store};

/// At most this many removals are retried at the end of the sweep. Any others are left for the next
/// sweep.
const MAX_DEFERRED: usize = 10_000;

/// How long a sweep still waits for the store after the deadline.
const WAIT_AFTER_DEADLINE: Duration = Duration::from_secs(2);

impl Sweep {
    /// Removes the stale artifacts, and calls `on` for each event. The store checks each artifact
    /// again just before deleting it. During the check and the deletion, the store uses whatever
    /// protection it has, such as a mutex, to keep servers from changing the artifact.
    pub async fn run(&self, store: &Arc<Store>, on: impl FnMut(SweepEvent)) -> SweepReport {
        let mut removals = Removals::new(self, store, on);
        tokio::select! {
            biased;
            () = removals.run() => {}
            () = self.stop().past_deadline(WAIT_AFTER_DEADLINE) => {
                removals.report.halt = Some(Halt::Failed(no_answer_from(&store.profile().address)));
            }
        }
        removals.report
    }
}

/// Builds the error for a store that has not answered by the sweep's deadline.
fn no_answer_from(address: &str) -> Error {
    let message = format!(
        "{address} had not answered by the deadline; removals in flight may or may not have happened"
    );
    Error::new(ErrorKind::Unavailable, message)
        .with_hint("check whether the store hangs, then run it again")
}

/// The state of a running sweep.
struct Removals<'a, F> {
    sweep: &'a Sweep,
    store: &'a Arc<Store>,
    /// The caller's function, which is called for each event.
    on: F,
    pub report: SweepReport,
    /// The running tasks. Each task removes one batch of artifacts.
    tasks: JoinSet<Batch<Permit>>,
    /// The number of removals that have started, and whose results we have not yet collected.
    in_flight: u64,
    /// Removals to retry at the end, each with its first result. They failed because a mutex was
    /// busy or the disk was full. By the end of the sweep, the mutex may be free, and the other
    /// removals may have made room.
    deferred: VecDeque<(Permit, Result<Removal>)>,
    /// Whether the sweep has begun to retry the `deferred` removals.
    is_second_try: bool,
    /// Detects from the failed removals that the store is down.
    outage: Outage,
    /// Limits the number of removals per second.
    pace: Pace,
}

impl<'a, F: FnMut(SweepEvent)> Removals<'a, F> {
    /// Creates the state of a sweep that has not started yet. `on` is called for each event.
    pub fn new(sweep: &'a Sweep, store: &'a Arc<Store>, on: F) -> Self {
        Self {
            sweep,
            store,
            on,
            report: SweepReport::default(),
            tasks: JoinSet::new(),
            in_flight: 0,
            deferred: VecDeque::new(),
            is_second_try: false,
            outage: Outage::default(),
            pace: Pace::new(sweep.rate),
        }
    }

    /// Runs the sweep. Every removal that was started is in the report, even if the sweep ends
    /// early.
    pub async fn run(&mut self) {
        if let Break(halt) = self.remove_all().await {
            self.report.halt = Some(halt);
        }
        self.finish_in_flight().await;
        self.report_removals_not_retried();
    }

    /// Measures the store's clock, scans the store and removes each stale artifact. Then retries
    /// the removals that failed because a mutex was busy or the disk was full. Returns `Break` if
    /// the sweep must halt.
    async fn remove_all(&mut self) -> ControlFlow<Halt> {
        match self.sweep.stop().unless_due(self.store.learn_clock()).await {
            Some(Ok(())) => {}
            Some(Err(error)) => return Break(Halt::Failed(error)),
            None => return Break(Halt::Cancelled),
        }
        let sweep = self.sweep;
        let store = self.store;
        // Find out whether the file system has run out of inodes. The check needs an upload id, so
        // we pass a random id that no real upload has.
        let trouble = store.trouble(&name::scratch_id(store.clock().node().uuid())).await;
        self.report.met_shortage = matches!(trouble, Ok(Some(Trouble::NoInodes)));
        let mut scan = sweep.scan(store);
        while let Some(stale) =
            sweep.next_stale(store, &mut scan, &mut self.report, &mut self.on).await
        {
            let Self { report, on, .. } = self;
            let permits = sweep.removable(store, Run::Real, stale, report, on).await?;
            self.start_removals(permits, store.profile().concurrency).await?;
        }
        self.finish_in_flight().await;
        self.retry_deferred().await
    }

    /// Makes a second and last attempt at each removal that failed because a mutex was busy or the
    /// disk was full. Returns `Break` if the sweep must halt.
    async fn retry_deferred(&mut self) -> ControlFlow<Halt> {
        if self.deferred.is_empty() || self.report.halt.is_some() {
            return Continue(());
        }
        self.is_second_try = true;
        sleep(self.store.profile().timing.retry).await;
        while let Some((permit, _)) = self.deferred.front() {
            // A removal may need a free inode for a moment, for example to create a mutex. We retry
            // one removal at a time, so that a single free inode is enough.
            self.start_removals(vec![permit.clone()], 1).await?;
            self.deferred.pop_front();
        }
        Continue(())
    }

    /// Reports the removals that still wait for a retry, because the sweep halted before it reached
    /// them. The result of the first attempt becomes the final result.
    fn report_removals_not_retried(&mut self) {
        while let Some((permit, result)) = self.deferred.pop_front() {
            self.report_final_result(&permit, result);
        }
    }

    /// Starts the removals that `permits` allow. They run in batches, with at most `concurrency`
    /// batches at a time. Returns `Break` if the sweep must halt before all of them have started.
    async fn start_removals(
        &mut self,
        permits: Vec<Permit>,
        concurrency: usize,
    ) -> ControlFlow<Halt> {
        // With a rate limit, each batch holds one removal, so that we can wait between removals.
        let size = if self.sweep.rate.is_some() { 1 } else { self.store.profile().batch.max(1) };
        let mut permits = permits.into_iter();
        while permits.len() > 0 {
            let allowed = self.wait_for_a_slot(concurrency).await?;
            let batch: Vec<Permit> = permits.by_ref().take(size.min(allowed)).collect();
            self.in_flight += batch.len() as u64;
            let (store, permits) = (self.store.clone(), batch.clone());
            let removal = async move { store.remove_all(&permits).await };
            self.tasks.spawn(journaled(self.sweep.journal.clone(), batch, removal));
        }
        Continue(())
    }

    /// Waits until another batch may start. Returns how many more removals [`Sweep::max_delete`]
    /// allows. Returns `Break` if it allows no more, or if the sweep has failed or was cancelled.
    async fn wait_for_a_slot(&mut self, concurrency: usize) -> ControlFlow<Halt, usize> {
        while let Some(done) = self.tasks.try_join_next() {
            self.record(done);
        }
        while (self.tasks.len() >= concurrency || self.removals_left() == 0)
            && let Some(done) = self.tasks.join_next().await
        {
            self.record(done);
        }
        if self.removals_left() == 0 {
            return Break(Halt::Capped);
        }
        self.pace.wait(self.sweep.stop()).await;
        if let Some(halt) = &self.report.halt {
            return Break(halt.clone());
        }
        if self.sweep.stop().is_due() {
            return Break(Halt::Cancelled);
        }
        Continue(self.removals_left())
    }

    /// How many more removals may start under [`Sweep::max_delete`].
    fn removals_left(&self) -> usize {
        let cap = self.sweep.max_delete.unwrap_or(u64::MAX);
        let used = self.report.counted_against_cap() + self.in_flight;
        cap.saturating_sub(used).try_into().unwrap_or(usize::MAX)
    }

    /// Waits for every running batch of removals, and records its results.
    async fn finish_in_flight(&mut self) {
        while let Some(done) = self.tasks.join_next().await {
            self.record(done);
        }
    }

    /// Handles a finished batch. Each result is either reported, or deferred for a second attempt.
    fn record(&mut self, done: Result<Batch<Permit>, JoinError>) {
        let Batch { subjects: permits, results, journal_failure } = match done {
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
                self.report_final_result(&permit, result);
            }
        }
    }

    /// Counts the final result of a removal, and reports it to the caller.
    fn report_final_result(&mut self, permit: &Permit, result: Result<Removal>) {
        let outcome = self.add_to_report(result);
        (self.on)(SweepEvent::Stale(permit, &outcome));
    }

    /// Adds the `result` of one removal to the report, and returns it as an outcome. Halts the
    /// sweep if the failures so far show that the store is down.
    fn add_to_report(&mut self, result: Result<Removal>) -> RemovalOutcome {
        let report = &mut self.report;
        self.outage.record(result.as_ref().err());
        match result {
            Ok(Removal::Removed) => {
                report.removed += 1;
                RemovalOutcome::Removed
            }
            Ok(Removal::Gone) => {
                report.gone += 1;
                RemovalOutcome::Gone
            }
            Ok(Removal::Changed) => {
                report.changed += 1;
                RemovalOutcome::Changed
            }
            Ok(Removal::Busy) => {
                report.busy += 1;
                RemovalOutcome::Busy
            }
            Ok(Removal::Unguarded) => {
                report.kept += 1;
                RemovalOutcome::Kept(WhyKept::GuardUnavailable)
            }
            Err(error) => {
                if self.outage.cause().is_some() {
                    report.halt.get_or_insert_with(|| Halt::Failed(error.clone()));
                }
                report.first_failure.get_or_insert_with(|| error.clone());
                report.failed += 1;
                report.unanswered += u64::from(error.kind() == ErrorKind::Unavailable);
                RemovalOutcome::Failed(error)
            }
        }
    }
}
