//! A job repeats one task, such as a scan or a sweep, on one store at a fixed interval.
//!
//! A scan reads and counts the store's locks. A sweep removes stale entries, which are entries that
//! nobody uses any more. A stop signal is an entry in the store that asks a lock's holder to
//! release the lock.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::cli::audit::Audit;
use crate::cli::commands::sweep::{run_of, words};
use crate::cli::context::Context;
use crate::cli::each_store::StoreRun;
use crate::cli::failure::{Exit, Failure};
use crate::cli::metrics::Metrics;
use crate::cli::settings::StoreSpec;
use crate::engine::sweep::Sweep;
use crate::engine::uploads::count_uploads;
use crate::engine::{self, Ability, ScanCounts, SymptomsSoFar};
use crate::store::{ErrorKind, Store};

/// How long we keep using a bucket in which we have seen no server yet. Opening a bucket may fetch
/// credentials, so we do not open it for every run.
const REUSE_A_BUCKET_FOR: Duration = Duration::from_mins(1);

/// The work that a job repeats.
#[derive(Clone, Copy)]
pub enum Task {
    Scan,
    CountUploads,
    Sweep { max_delete: Option<u64> },
}

impl Task {
    /// Returns the name of the command that does the same work. The metrics use that name as a
    /// label, so that the same alerts work whether `serve` or a cron job does the work.
    pub const fn command(self) -> &'static str {
        match self {
            Self::Scan => "ls",
            Self::CountUploads => "uploads",
            Self::Sweep { .. } => "sweep",
        }
    }
}

/// Repeats one task on one store.
pub struct Job<'a> {
    context: &'a Context,
    spec: &'a StoreSpec,
    task: Task,
    /// The open store, and when we opened it.
    store: Option<(Arc<Store>, Instant)>,
    /// Whether we have already logged that the servers' locks cannot be seen.
    has_unseen_locks: bool,
    /// Whether the last run of the task failed.
    is_failing: bool,
}

impl<'a> Job<'a> {
    pub fn new(context: &'a Context, spec: &'a StoreSpec, task: Task) -> Self {
        Self { context, spec, task, store: None, has_unseen_locks: false, is_failing: false }
    }

    /// Runs the task every `period`, and records each result in `metrics`. Returns when a signal,
    /// such as Ctrl-C, tells the process to stop.
    pub async fn repeat(mut self, period: Duration, metrics: &Mutex<Metrics>) {
        let stop = self.context.interrupt.token();
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let started = Instant::now();
            let result = match self.task {
                Task::Scan => stop.run_until_cancelled(self.scan()).await,
                Task::CountUploads => stop.run_until_cancelled(self.count_uploads()).await,
                // Do not cancel a sweep from here. The sweep watches for the same signal, and
                // finishes the removals in progress before it returns.
                Task::Sweep { max_delete } => Some(self.sweep(max_delete).await),
            };
            let Some(result) = result.filter(|_| !stop.is_cancelled()) else { return };
            let run = result.unwrap_or_else(StoreRun::from);
            self.log_failure_or_recovery(&run.failures);
            if !run.failures.is_empty() {
                self.store = None;
            }
            let run =
                StoreRun { store: self.spec.name.clone(), duration: started.elapsed(), ..run };
            metrics.lock().record(self.task.command(), run);
        }
    }

    /// Returns the store for the next run. We open it again whenever its identity may have changed,
    /// for example because a volume was mounted or a server has made its first files.
    async fn store(&mut self) -> Result<Arc<Store>, Failure> {
        let is_current = |(store, opened_at): &&(Arc<Store>, Instant)| {
            self.spec.address.bucket().is_some()
                && (store.identity().has_a_sure_sign || opened_at.elapsed() < REUSE_A_BUCKET_FOR)
        };
        if let Some((store, _)) = self.store.as_ref().filter(is_current) {
            return Ok(store.clone());
        }
        let store = self.spec.open().await?;
        // Without its server, the store may be the wrong one, and must not look healthy.
        if store.identity().server.is_err() {
            Ability::SeeLocks.check(&store)?;
        }
        let missing = store.identity().sees_locks().err();
        let should_warn = !self.has_unseen_locks && matches!(self.task, Task::Scan);
        if let Some(missing) = missing.as_ref().filter(|_| should_warn) {
            self.context.ui.warn_of_unseen_locks(missing);
        }
        self.has_unseen_locks = missing.is_some();
        Ok(self.store.insert((store, Instant::now())).0.clone())
    }

    /// Scans the store's locks, and returns the counts for the metrics. The result includes a
    /// failure if some artifacts (locks, stop signals and other entries) or uploads could not be
    /// read.
    async fn scan(&mut self) -> Result<StoreRun, Failure> {
        let store = self.store().await?;
        let mut counts = ScanCounts::default();
        let mut symptoms = SymptomsSoFar::default();
        let mut batches = engine::scan(&store, self.spec.policy);
        while let Some(findings) = batches.try_next().await? {
            counts.add_all(&findings);
            symptoms.add(&store, &findings).await;
        }
        let symptoms = symptoms.finish(&store);
        let errors = counts.unreadable() + symptoms.unread_uploads;
        let unread = (errors > 0).then(|| {
            let message = format!(
                "{errors} of the locks, stop signals and locked uploads in {} could not be read",
                self.spec.name
            );
            let hint = words::see_the_unread(&self.context.suggestions(self.spec));
            Failure::new(Exit::Incomplete, message, hint)
        });
        Ok(StoreRun {
            counts,
            is_whole: true,
            symptoms: Some(symptoms),
            errors,
            is_success: errors == 0,
            failures: Vec::from_iter(unread),
            ..StoreRun::default()
        })
    }

    /// Counts the store's uploads by state. A store that shows no uploads gets no such gauges, and
    /// that is not a failure.
    async fn count_uploads(&mut self) -> Result<StoreRun, Failure> {
        let store = self.store().await?;
        let (usage, errors) = match count_uploads(&store).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => (None, 0),
            counted => counted.map(|(usage, unreadable)| (Some(usage), unreadable))?,
        };
        let unread = (errors > 0).then(|| {
            let message =
                format!("{errors} of the uploads in {} could not be read", self.spec.name);
            Failure::new(Exit::Incomplete, message, "tuslock uploads --state unknown lists them")
        });
        let failures = Vec::from_iter(unread);
        Ok(StoreRun { usage, errors, is_success: errors == 0, failures, ..StoreRun::default() })
    }

    /// Removes the store's stale locks, stop signals and leftover files, without asking. Removes at
    /// most `max_delete` of them. Prints a summary if anything was removed, and returns the counts
    /// for the metrics.
    async fn sweep(&mut self, max_delete: Option<u64>) -> Result<StoreRun, Failure> {
        let Context { ui, interrupt, .. } = self.context;
        let store = self.store().await?;
        let sweep = Sweep {
            journal: Audit::journal(self.context, "serve", store.profile(), None)?,
            policy: self.spec.policy,
            max_delete,
            cancel: interrupt.token(),
            ..Sweep::default()
        };
        let report = sweep.run(&store, |_| {}).await;
        if report.removed > 0 {
            let is_dry_run = false;
            ui.note(words::summary_line(&report, store.profile(), is_dry_run));
        }
        let suggestions = self.context.suggestions(self.spec);
        let failures = words::failures(&report, max_delete, &self.spec.name, &suggestions);
        Ok(run_of(Some(report), failures))
    }

    /// Prints `failures` unless the previous run also failed, and prints a note if the task works
    /// again after a failure. Prints nothing while the task keeps failing.
    fn log_failure_or_recovery(&mut self, failures: &[Failure]) {
        let ui = &self.context.ui;
        if !self.is_failing {
            for failure in failures {
                ui.report(failure);
            }
        } else if failures.is_empty() {
            ui.note(format!("{} works again on {}", self.task.command(), self.spec.name));
        }
        self.is_failing = !failures.is_empty();
    }
}
