//! `tuslock sweep` removes stale artifacts. An artifact is one entry of a store, such as a lock or
//! a stop signal (a request to release a lock). An artifact is stale if nobody uses it any more.

pub(super) mod words;

use std::sync::Arc;

use self::words::Totals;
use super::removals::{Preview, Printer, Question};
use crate::cli::args::{self, Limits, Thresholds};
use crate::cli::audit::Audit;
use crate::cli::context::Context;
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{self, count};
use crate::cli::settings::{StoreSpec, Use};
use crate::cli::term::Ui;
use crate::engine;
use crate::engine::sweep::{Halt, RemovalOutcome, Sweep, SweepEvent, SweepReport};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// Sweep only these uploads
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// Show what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    #[command(flatten)]
    thresholds: Thresholds,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    limits: Limits,

    /// The reason to record in the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// Also remove stale locks when the check and the removal cannot be one step. If a server takes
    /// the lock between them, its new lock is removed
    #[arg(long)]
    best_effort: bool,
}

/// Runs `tuslock sweep`: removes the stale artifacts of each store, and then writes the JSON
/// summary and the metrics.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    // A dry run has its own name in the metrics. Otherwise it would update the time of the last
    // successful sweep, and an alert about missed sweeps would not fire.
    let command = if args.dry_run { "sweep-dry-run" } else { "sweep" };
    let deadline = args.limits.start(&context.interrupt);
    let usage = Use {
        changes: !args.dry_run,
        ids: &args.ids,
        thresholds: args.thresholds,
        ..Use::default()
    };
    let stores = context.stores(usage).await.inspect_err(|_| context.fail_metrics(command))?;
    context.interrupt.listen()?;

    let cancel = context.interrupt.token();
    let mut totals = Totals { complete: true, ..Totals::default() };
    // `--max-delete` is one limit for all stores together. `limit_used` counts how much of that
    // limit the earlier stores have used.
    let mut limit_used = 0;
    let runs = on_each_store(
        stores.iter(),
        deadline,
        |failure| context.ui.report(failure),
        async |store, deadline| {
            let sweep = Sweep {
                policy: store.policy,
                rate: args.limits.rate,
                deadline,
                best_effort: args.best_effort,
                cancel: cancel.clone(),
                max_delete: args.limits.max_delete.map(|cap| cap.saturating_sub(limit_used)),
                ..Sweep::default()
            };
            let result = sweep_store(&args, context, store, sweep).await;
            let suggestions = context.suggestions(store);
            let failures = match &result {
                Ok(report) => {
                    words::failures(report, args.limits.max_delete, &store.name, &suggestions)
                }
                Err(failure) => vec![failure.clone()],
            };
            if let Ok(report) = &result {
                totals.add(report);
                limit_used += report.counted_against_cap();
            }
            totals.complete &= failures.is_empty();
            let run = run_of(result.ok(), failures);
            // A sweep of only some uploads has not counted the whole store.
            StoreRun { is_whole: run.is_whole && args.ids.is_empty(), ..run }
        },
    )
    .await;

    if runs.has_seen_anything() {
        context.ui.json(&runs.summary(totals));
    }
    let metrics_exit = context.write_metrics(command, runs.runs);
    Ok(runs.exit.max(metrics_exit).max(context.interrupt.exit()))
}

/// Converts the result of a sweep to a [`StoreRun`]. The metrics and the exit status are computed
/// from that value. `report` is `None` if the sweep did not start.
pub(super) fn run_of(report: Option<SweepReport>, failures: Vec<Failure>) -> StoreRun {
    let has_finished = report.as_ref().is_some_and(|report| report.halt.is_none());
    let has_failed = failures.iter().any(|failure| failure.exit != Exit::Refused);
    let report = report.unwrap_or_default();
    StoreRun {
        is_whole: has_finished,
        skipped: report.skipped,
        removed: report.removed,
        // If the sweep failed, count at least one error, even if no read or removal failed. A
        // refusal, such as a stop at `--max-delete`, does not count as such an error.
        errors: (report.failed + report.counts.unreadable()).max(has_failed.into()),
        is_success: failures.is_empty(),
        counts: report.counts,
        failures,
        ..StoreRun::default()
    }
}

/// Opens one store and sweeps it. With `--dry-run`, only shows what a sweep would remove. On a
/// terminal, a real sweep first asks for confirmation, unless `--yes` was given. Prints the
/// outcomes and a summary, and returns the report.
async fn sweep_store(
    args: &Args,
    context: &Context,
    spec: &StoreSpec,
    mut sweep: Sweep,
) -> Result<SweepReport, Failure> {
    let ui = &context.ui;
    let store = spec.before_deadline(sweep.deadline, spec.open()).await?;
    let profile = store.profile();
    if !args.ids.is_empty() {
        let resolving = engine::resolve_all(&store, &args.ids);
        let resolved = spec.before_deadline(sweep.deadline, resolving).await?;
        sweep.ids = Some(engine::ids_of(&resolved));
    }
    if !args.dry_run {
        sweep.journal = Audit::journal(context, "sweep", profile, args.reason.as_deref())?;
    }
    if sweep.policy.lock_age < profile.timing.lease {
        ui.warn(&words::low_lock_age(profile));
    }
    let mut confirmed = None;
    if ui.can_ask() && !args.yes && !args.dry_run {
        confirmed = Some(confirm(context, &store, &mut sweep).await?);
    }

    let report = sweep_and_print(ui, &store, &sweep, args.dry_run, confirmed).await;
    // Print no summary if the sweep stopped early and had not seen any artifact. The summary would
    // wrongly suggest that the store has no locks.
    if report.halt.is_none() || report.counts.total() > 0 {
        ui.say(&words::summary_line(&report, profile, args.dry_run));
    }
    ui.warn_all(present::warnings(&store, &report.counts));
    // `met_shortage` means that the file system had no free inodes or space.
    if report.met_shortage && report.failed == 0 {
        ui.warn(words::SHORTAGE);
    }
    Ok(report)
}

/// Runs the sweep or its dry run, and prints each outcome. `confirmed` is the number of removals
/// that the operator agreed to, or `None` if the operator was not asked.
async fn sweep_and_print(
    ui: &Ui,
    store: &Arc<Store>,
    sweep: &Sweep,
    is_dry_run: bool,
    confirmed: Option<u64>,
) -> SweepReport {
    let profile = store.profile();
    let progress = ui.progress(confirmed.filter(|&expected| expected > 0));
    let mut printer = Printer::new(ui, words::table, confirmed.is_some(), &sweep.cancel);
    let mut has_warned = false;
    let print = |event: SweepEvent| match event {
        SweepEvent::Examined(seen) => {
            progress.set_message(&format!("{seen} examined"));
            ui.flush();
            printer.cancel_if_nobody_reads();
        }
        // Warn only about the first artifact that cannot be read.
        SweepEvent::Unreadable(artifact) if !has_warned => {
            has_warned = true;
            let cause = artifact.read_failure().unwrap_or_default();
            ui.warn(&format!("cannot read {}: {cause}", profile.path(artifact)));
        }
        SweepEvent::Stale(permit, outcome) => {
            progress.advance();
            let is_removed = matches!(outcome, RemovalOutcome::Removed);
            printer.print(
                is_removed,
                || words::record(profile, permit, outcome),
                || Some(words::row(permit, outcome)),
            );
        }
        _ => {}
    };
    let report =
        if is_dry_run { sweep.plan(store, print).await } else { sweep.run(store, print).await };
    drop(progress);
    printer.finish();
    report
}

/// Shows the plan, asks for confirmation, and returns the number of planned removals. Also sets
/// `sweep.as_of`, so that the sweep does not remove anything that became stale after planning
/// began. Fails if the operator does not confirm. Returns 0 without asking if there is nothing to
/// remove, or if planning was cancelled.
async fn confirm(context: &Context, store: &Store, sweep: &mut Sweep) -> Result<u64, Failure> {
    let ui = &context.ui;
    store.learn_clock().await?;
    sweep.as_of = Some(store.clock().earliest());
    let mut preview = Preview(words::table());
    let progress = ui.progress(None);
    let on_event = |event: SweepEvent| match event {
        SweepEvent::Examined(seen) => progress.set_message(&format!("{seen} examined")),
        SweepEvent::Stale(permit, outcome @ RemovalOutcome::WouldRemove) => {
            preview.add(|| words::row(permit, outcome))
        }
        _ => {}
    };
    let plan = sweep.plan(store, on_event).await;
    drop(progress);
    if let Some(Halt::Failed(error)) = plan.halt {
        return Err(error.into());
    }
    if plan.planned == 0 || matches!(plan.halt, Some(Halt::Cancelled)) {
        return Ok(0);
    }
    let question = Question {
        planned: plan.planned,
        note: None,
        text: format!("Remove {}?", count(plan.planned, "stale item")),
        refusal: "not confirmed, so nothing was removed",
    };
    preview.confirm(context, question).await?;
    Ok(plan.planned)
}
