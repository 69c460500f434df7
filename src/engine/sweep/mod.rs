//! A sweep removes stale artifacts: the locks, stop signals (requests to release a lock) and
//! similar entries that nobody uses any more. Each stale artifact gets a [`Permit`], which allows
//! its removal.
//!
//! To "judge" an artifact is to decide whether it is stale. Scanning, judging and removing run as
//! one pipeline, which keeps only a limited number of artifacts in memory.

mod removals;
mod report;
mod unguarded;

use std::num::NonZeroU32;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::report::{Halt, RemovalOutcome, SweepEvent, SweepReport, WhyKept};
use self::unguarded::{Decision, Run};
use super::Ability;
use super::abilities::check_locks_are_stored;
use super::journal::Journal;
use super::limits::StopCondition;
use super::scan::{artifacts, with_unseen_locks};
use crate::lock::{Artifact, Permit, Policy, Timestamp, UploadId};
use crate::store::{Depth, Result, Store, View};

/// A sweep of one store. By default it covers the whole store and uses the default thresholds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sweep {
    /// The limits that decide when an artifact is stale.
    pub policy: Policy,
    /// Sweep only these uploads. Each is looked up by its id, so the sweep misses some leftover
    /// entries. Only a full scan lists those.
    pub ids: Option<Vec<UploadId>>,
    /// Keep any artifact that was not yet stale at this time. Set it to the time of the confirmed
    /// plan, so that nothing newer is removed.
    pub as_of: Option<Timestamp>,
    /// The maximum number of artifacts to remove. The sweep stops if there are more.
    pub max_delete: Option<u64>,
    /// The maximum number of removals per second.
    pub rate: Option<NonZeroU32>,
    /// Also remove a stale lock or mutex when a server could take it during the removal. Without
    /// this setting, such an artifact may be [kept](RemovalOutcome::Kept).
    pub best_effort: bool,
    /// Records each removal, before and after it happens.
    pub journal: Option<Arc<dyn Journal<Permit>>>,
    /// Cancels the sweep at this time. Removals that have already started get 2 more seconds to
    /// finish. After that the sweep returns, even if the store hangs.
    pub deadline: Option<Instant>,
    /// Cancel this token to end the sweep early. Removals that have already started still finish.
    pub cancel: CancellationToken,
}

impl Sweep {
    /// Reports what [`Sweep::run`] would remove, and calls `on` for each event.
    ///
    /// This changes no lock and no signal. But like the real run, it may make and remove temporary
    /// entries, to read the store's clock and to test the store's conditional requests. If we may
    /// not write to the store, the plan can list a lock that the real run would keep.
    pub async fn plan(&self, store: &Store, mut on: impl FnMut(SweepEvent)) -> SweepReport {
        if let Some(Err(error)) = self.stop().unless_due(store.learn_clock_if_allowed()).await {
            return SweepReport { halt: Some(Halt::Failed(error)), ..SweepReport::default() };
        }
        let mut report = SweepReport::default();
        let mut scan = self.scan(store);
        while let Some(stale) = self.next_stale(store, &mut scan, &mut report, &mut on).await {
            let permits = match self.removable(store, Run::Dry, stale, &mut report, &mut on).await {
                Continue(permits) => permits,
                Break(halt) => return SweepReport { halt: Some(halt), ..report },
            };
            for permit in permits {
                if self.max_delete == Some(report.planned) {
                    report.halt = Some(Halt::Capped);
                    return report;
                }
                report.planned += 1;
                on(SweepEvent::Stale(&permit, &RemovalOutcome::WouldRemove));
            }
        }
        report
    }

    /// Returns the condition that ends the sweep early: its cancellation or its deadline.
    fn stop(&self) -> StopCondition<'_> {
        StopCondition { cancel: &self.cancel, deadline: self.deadline }
    }

    /// Returns the artifacts that the sweep examines, in batches. If the store's locks cannot be
    /// seen from here, the stream ends with a placeholder artifact that says why.
    fn scan<'a>(&'a self, view: &'a View) -> BoxStream<'a, Result<Vec<Artifact>>> {
        if let Err(refusal) = check_locks_are_stored(view) {
            return futures::stream::iter([Err(refusal)]).boxed();
        }
        with_unseen_locks(view, artifacts(view, self.ids.as_deref(), Depth::Sweepable(self.policy)))
    }

    /// Returns a permit for each stale artifact in the next batch. Returns `None` at the end of the
    /// scan, or if the sweep must halt. The reason for a halt is stored in `report`.
    async fn next_stale(
        &self,
        view: &View,
        scan: &mut BoxStream<'_, Result<Vec<Artifact>>>,
        report: &mut SweepReport,
        on: &mut impl FnMut(SweepEvent),
    ) -> Option<Vec<Permit>> {
        let Some(batch) = self.stop().unless_due(scan.next()).await else {
            report.halt = Some(Halt::Cancelled);
            return None;
        };
        match batch? {
            // The scan ends with this entry if the store may have locks that we cannot see.
            Ok(artifacts) if artifacts.iter().any(Artifact::stands_for_unseen_locks) => {
                report.halt = Ability::Sweep.check(view).err().map(Halt::Failed);
                None
            }
            Ok(mut artifacts) => {
                // If we do not know the server, an entry may only look like one of its own.
                if view.identity().server.is_err() {
                    artifacts.retain(Artifact::shows_its_server);
                }
                Some(self.judge_batch(artifacts, report, on))
            }
            Err(error) => {
                report.halt = Some(Halt::Failed(error));
                None
            }
        }
    }

    /// Returns the permits in `stale` that are safe to use now. A lock is not safe to remove if a
    /// server could take it between our last check and the removal. Such a lock is reported as
    /// kept, unless `unguarded::decide` allows an exception. Returns `Break` if the store fails or
    /// the sweep is cancelled.
    ///
    /// We test whether the store prevents that race. The test may write a temporary entry.
    async fn removable(
        &self,
        store: &Store,
        run: Run,
        stale: Vec<Permit>,
        report: &mut SweepReport,
        on: &mut impl FnMut(SweepEvent),
    ) -> ControlFlow<Halt, Vec<Permit>> {
        let decisions =
            match unguarded::decide(store, run, stale, self.best_effort, self.stop()).await {
                Ok(Some(decisions)) => decisions,
                Ok(None) => return Break(Halt::Cancelled),
                Err(error) => return Break(Halt::Failed(error)),
            };
        let mut permits = Vec::with_capacity(decisions.len());
        for decision in decisions {
            match decision {
                Decision::Remove(permit) => permits.push(permit),
                Decision::Keep(permit, why) => {
                    report.kept += 1;
                    on(SweepEvent::Stale(&permit, &RemovalOutcome::Kept(why)));
                }
            }
        }
        Continue(permits)
    }

    /// Judges each artifact, and adds it to the counts in `report`. Returns a permit for each stale
    /// artifact, except those that were written or became stale after [`Sweep::as_of`].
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
            let count = |artifact: &Artifact, state| report.counts.add(artifact, state);
            let permit = Permit::if_stale(artifact, now, &self.policy, count);
            if !is_newer_than_plan {
                permits.extend(permit);
            }
        }
        on(SweepEvent::Examined(report.counts.total() + report.skipped));
        permits
    }
}
