//! `tuslock sweep`

mod printer;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use self::printer::{Printer, add_row, summary_line, table};
use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::Audit;
use crate::cli::failure::{Exit, Failure};
use crate::cli::metrics::Pass;
use crate::cli::output::count;
use crate::cli::output::json::Summary;
use crate::cli::stores::{self, Choice};
use crate::engine::{Halt, Sweep, SweepEvent, SweepReport};
use crate::lock::Span;
use crate::store::LockStore;

const RESERVE_PER_STORE: Duration = Duration::from_secs(30);
/// So many rows come before the question.
const PREVIEW_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Sweep only these uploads
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// Show what would be removed, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    #[command(flatten)]
    thresholds: Thresholds,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Stop with exit 4 rather than remove more than N, over all stores
    #[arg(long, value_name = "N")]
    max_delete: Option<u64>,

    /// Remove at most N a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Stop after this long, even if a store hangs
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    deadline: Option<Duration>,

    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// Remove leases even on an S3 store without conditional writes, where a server that takes
    /// one over at that instant can lose its lock
    #[arg(long)]
    best_effort: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    removed: u64,
    skipped: u64,
    would_remove: u64,
    changed: u64,
    gone: u64,
    failed: u64,
    complete: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let deadline = args.deadline.map(|limit| Instant::now() + limit);
    if let Some(deadline) = deadline {
        context.interrupt.set_deadline(deadline);
    }
    let choices =
        context.choices(args.thresholds).inspect_err(|_| context.fail_metrics("sweep"))?;
    context.interrupt.listen()?;
    let cancel = context.interrupt.token();
    let mut summary =
        Summary { more: Totals { complete: true, ..Totals::default() }, ..Summary::default() };
    let (mut exits, mut passes, mut has_seen) = (Vec::new(), Vec::new(), false);

    for (index, choice) in choices.iter().enumerate() {
        let spent = if args.dry_run { summary.more.would_remove } else { summary.more.removed };
        let sweep = Sweep {
            policy: choice.policy,
            rate: args.rate,
            deadline: deadline.map(|end| leaving_time_for(choices.len() - index - 1, end)),
            best_effort: args.best_effort,
            cancel: cancel.clone(),
            max_delete: args.max_delete.map(|cap| cap.saturating_sub(spent)),
            ..Sweep::default()
        };

        let (started, result) = (Instant::now(), sweep_store(&args, context, choice, sweep).await);
        let failures = match &result {
            Ok(report) => failures(report, &args, &choice.name),
            Err(failure) => vec![failure.clone()],
        };
        let is_whole =
            args.ids.is_empty() && result.as_ref().is_ok_and(|report| report.halt.is_none());
        let report = result.unwrap_or_default();
        has_seen |= failures.is_empty() || report.tally.total() + report.skipped > 0;
        add(&mut summary, &report, &failures);
        passes.push(Pass {
            store: choice.name.clone(),
            skipped: report.skipped,
            removed: report.removed,
            errors: errors(&report, &failures),
            is_success: failures.is_empty(),
            duration: started.elapsed(),
            tally: is_whole.then_some(report.tally),
        });
        exits.push(
            failures.iter().map(|failure| context.ui.report(failure)).max().unwrap_or(Exit::Done),
        );
    }
    if has_seen {
        context.ui.json(&summary);
    }
    // A dry run must not reset the alert on the last real sweep.
    let metrics =
        context.write_metrics(if args.dry_run { "sweep-dry-run" } else { "sweep" }, &passes);
    Ok(stores::combined(&exits).max(metrics).max(context.interrupt.exit()))
}

/// A deadline that keeps some time for each of the `later` stores, so that one that hangs does not
/// starve them on every run.
fn leaving_time_for(later: usize, end: Instant) -> Instant {
    let (later, left) = (later as u32, end.saturating_duration_since(Instant::now()));
    end - (left / (later + 1)).min(RESERVE_PER_STORE) * later
}

fn add(summary: &mut Summary<Totals>, report: &SweepReport, failures: &[Failure]) {
    summary.counts.add(&report.tally);
    summary.errors += errors(report, failures);
    let totals = &mut summary.more;
    totals.removed += report.removed;
    totals.skipped += report.skipped;
    totals.would_remove += report.planned + report.unguarded;
    totals.changed += report.changed;
    totals.gone += report.gone;
    totals.failed += report.failed;
    totals.complete &= failures.is_empty() && report.halt.is_none();
}

fn errors(report: &SweepReport, failures: &[Failure]) -> u64 {
    let has_failed = failures.iter().any(|failure| failure.exit != Exit::Refused);
    (report.failed + report.tally.unreadable()).max(has_failed.into())
}

async fn sweep_store(
    args: &Args,
    context: &Context,
    choice: &Choice,
    mut sweep: Sweep,
) -> Result<SweepReport, Failure> {
    let ui = &context.ui;
    let open = async {
        let store = choice.open().await?;
        Ok::<_, Failure>((stores::resolve_ids(&*store, &args.ids).await?, store))
    };
    let late = |_| {
        Failure::new(
            Exit::Incomplete,
            format!("{} was not reached by the deadline", choice.name),
            "check whether it hangs, or raise --deadline",
        )
    };
    let (ids, store) = match sweep.deadline {
        Some(deadline) => timeout_at(deadline, open).await.map_err(late)??,
        None => open.await?,
    };
    let profile = store.profile();
    sweep.ids = Some(ids).filter(|ids| !ids.is_empty());
    if !args.dry_run && context.globals.audit_log.is_some() {
        sweep.journal =
            Some(Arc::new(Audit::open(context, "sweep", profile, args.reason.as_deref())?));
    }
    if sweep.policy.lock_age < profile.timing.lease {
        ui.warn(&format!(
            "--lock-age is below a lease's {}, so a server whose clock is slow could lose a live lock",
            Span(profile.timing.lease)
        ));
    }
    let expected = match ui.can_ask() && !args.yes && !args.dry_run {
        true => Some(confirm(context, &store, &mut sweep).await?),
        false => None,
    };

    let mut printer = Printer::new(ui, profile, &sweep, expected);
    let report = match args.dry_run {
        true => sweep.plan(&*store, |event| printer.print(event)).await,
        false => sweep.run(&store, |event| printer.print(event)).await,
    };
    printer.finish();
    if report.halt.is_none() || report.tally.total() > 0 {
        ui.say(&summary_line(&report, profile, args.dry_run));
    }
    context.warn_about(&*store, &report.tally);
    if report.met_shortage && report.failed == 0 {
        ui.warn("the file system had no free inodes or space; locks were removed after what needs no mutex. Check df -i");
    }
    Ok(report)
}

/// Shows the plan and asks. The sweep then leaves whatever became stale after this began.
async fn confirm(
    context: &Context,
    store: &Arc<dyn LockStore>,
    sweep: &mut Sweep,
) -> Result<u64, Failure> {
    let ui = &context.ui;
    store.learn_clock().await?;
    sweep.as_of = Some(store.clock().earliest());
    let (mut preview, progress) = (table(), ui.progress(None));
    let on = |event: SweepEvent| match event {
        SweepEvent::Examined(seen) => progress.set_message(&format!("{seen} examined")),
        SweepEvent::Stale(permit, swept) if preview.len() < PREVIEW_ROWS => {
            add_row(&mut preview, permit, swept)
        }
        _ => {}
    };
    let plan = sweep.plan(&**store, on).await;
    drop(progress);
    match plan.halt {
        Some(Halt::Failed(error)) => return Err(error.into()),
        Some(Halt::Cancelled) => return Ok(0),
        _ if plan.planned == 0 => return Ok(0),
        _ => {}
    }
    let more = plan.planned - preview.len() as u64;
    ui.table(preview);
    if more > 0 {
        ui.say(&format!("and {more} more, which --dry-run lists"));
    }
    let question = format!("Remove {}?", count(plan.planned, "stale artifact"));
    match ui.confirm(question, &context.interrupt).await {
        Some(true) => Ok(plan.planned),
        _ => Err(Failure {
            exit: Exit::Refused,
            message: "not confirmed, so nothing was removed".into(),
            hint: None,
        }),
    }
}

/// All that keeps a sweep from being a success.
fn failures(report: &SweepReport, args: &Args, store: &str) -> Vec<Failure> {
    let mut failures = Vec::new();
    if let Some(error) = &report.first_failure {
        let failure = Failure::from(error.clone());
        let message = format!(
            "{} failed, the first with: {}",
            count(report.failed, "removal"),
            failure.message
        );
        failures.push(Failure { exit: Exit::Incomplete, message, ..failure });
    }
    if report.tally.unreadable() > 0 {
        let message = format!(
            "{} could not be read, and stayed",
            count(report.tally.unreadable(), "artifact")
        );
        failures.push(Failure::new(
            Exit::Incomplete,
            message,
            "see which and why: tuslock ls --state unknown",
        ));
    }
    if report.unguarded > 0 {
        failures.push(Failure::new(
            Exit::Refused,
            format!("left {}: this store ignores conditional writes, so a removal could hit a server that takes the lock at that instant", count(report.unguarded, "stale lease")),
            "stale leases block no upload; to remove them all the same, add --best-effort",
        ));
    }
    failures.extend(match &report.halt {
        Some(Halt::Failed(error)) => Some(error.clone().into()),
        Some(Halt::Capped) => Some(Failure::new(
            Exit::Refused,
            format!(
                "stopped at --max-delete {}, with more that is stale",
                args.max_delete.unwrap_or_default()
            ),
            "see what is left with --dry-run, then run again or raise the cap",
        )),
        Some(Halt::Cancelled) => Some(Failure::new(
            Exit::Refused,
            format!("the sweep of {store} was stopped before its end, by --deadline, a signal or a closed pipe"),
            "run it again to finish",
        )),
        None => None,
    });
    failures
}
