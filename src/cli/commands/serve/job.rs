//! One task on one store, again and again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::cli::Context;
use crate::cli::audit::Audit;
use crate::cli::commands::sweep::visit_of;
use crate::cli::failure::{Exit, Failure};
use crate::cli::metrics::Metrics;
use crate::cli::present::sweep as words;
use crate::engine::{self, StoreSpec, Sweep, Visit};
use crate::store::Store;

#[derive(Clone, Copy)]
pub enum Task {
    Scan,
    Sweep { max_delete: Option<u64> },
}

impl Task {
    /// The command that does the same, so that one set of alerts fits cron and `serve`.
    pub const fn command(self) -> &'static str {
        match self {
            Self::Scan => "ls",
            Self::Sweep { .. } => "sweep",
        }
    }
}

pub struct Job<'a> {
    context: &'a Context,
    spec: &'a StoreSpec,
    task: Task,
    /// It is opened anew after a failure, since it may come back as another mount.
    store: Option<Arc<Store>>,
    is_failing: bool,
}

impl<'a> Job<'a> {
    pub fn new(context: &'a Context, spec: &'a StoreSpec, task: Task) -> Self {
        Self { context, spec, task, store: None, is_failing: false }
    }

    /// Returns once a signal has come.
    pub async fn repeat(mut self, period: Duration, metrics: &Mutex<Metrics>) {
        let stop = self.context.interrupt.token();
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let started = Instant::now();
            let result = match self.task {
                Task::Scan => stop.run_until_cancelled(self.scan()).await,
                // It ends by itself, once the removals in flight are done.
                Task::Sweep { max_delete } => Some(self.sweep(max_delete).await),
            };
            let Some(result) = result.filter(|_| !stop.is_cancelled()) else { return };
            let failed = Visit { errors: 1, ..Visit::default() };
            let (visit, failures) = result.unwrap_or_else(|failure| (failed, vec![failure]));
            self.tell_of_changes(&failures);
            if !failures.is_empty() {
                self.store = None;
            }
            let visit =
                Visit { store: self.spec.name.clone(), duration: started.elapsed(), ..visit };
            metrics.lock().record(self.task.command(), visit);
        }
    }

    async fn store(&mut self) -> Result<Arc<Store>, Failure> {
        // A caveat is of the moment of opening, as of a volume that was not yet mounted.
        if let Some(store) = self.store.as_ref().filter(|it| it.profile().warning.is_none()) {
            return Ok(store.clone());
        }
        Ok(self.store.insert(self.spec.open().await?).clone())
    }

    async fn scan(&mut self) -> Result<(Visit, Vec<Failure>), Failure> {
        let store = self.store().await?;
        let visit = engine::summarize_store(&store, self.spec.policy).await?;
        let unread = (!visit.is_success).then(|| {
            let message = format!(
                "{} of the artifacts and locked uploads in {} could not be read",
                visit.errors, self.spec.name
            );
            let hint = words::see_the_unread(&self.context.suggestions(self.spec));
            Failure::new(Exit::Incomplete, message, hint)
        });
        Ok((visit, Vec::from_iter(unread)))
    }

    async fn sweep(&mut self, max_delete: Option<u64>) -> Result<(Visit, Vec<Failure>), Failure> {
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
            ui.note(words::summary_line(&report, store.profile(), false));
        }
        let suggestions = self.context.suggestions(self.spec);
        let failures = words::failures(&report, max_delete, &self.spec.name, &suggestions);
        Ok((visit_of(Some(report), &failures), failures))
    }

    /// An outage is logged at its start and at its end, and not at each try.
    fn tell_of_changes(&mut self, failures: &[Failure]) {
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
