//! `tuslock sweep`

use std::num::NonZeroU32;
use std::sync::Arc;

use comfy_table::Color;
use serde::Serialize;
use tuslock::engine::{Halt, Sweep, SweepEvent, SweepReport, Swept};
use tuslock::lock::{Evidence, Permit, Span};
use tuslock::store::{LockStore, Profile};

use super::rows;
use crate::cli::Context;
use crate::cli::args::Thresholds;
use crate::cli::failure::{Exit, Failure};
use crate::cli::interrupt::Interrupt;
use crate::cli::output::json::{ArtifactRecord, Counts, Summary};
use crate::cli::output::{Cell, Progress, Table, Ui, count};
use crate::cli::stores::{self, Choice};

/// A long table is printed in parts of this many rows, so that memory stays bounded.
const TABLE_PART: usize = 1000;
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
    let choices = context.choices(args.thresholds)?;
    let interrupt = Interrupt::listen()?;
    let mut summary =
        Summary { more: Totals { complete: true, ..Totals::default() }, ..Summary::default() };
    let (mut exits, mut has_seen) = (Vec::new(), false);

    for choice in &choices {
        let mut sweep = Sweep::default();
        sweep.policy = choice.policy;
        sweep.rate = args.rate;
        sweep.best_effort = args.best_effort;
        sweep.cancel = interrupt.token.clone();
        let spent = if args.dry_run { summary.more.would_remove } else { summary.more.removed };
        sweep.max_delete = args.max_delete.map(|cap| cap.saturating_sub(spent));

        let result = sweep_store(&args, context, choice, sweep).await;
        let failures = match &result {
            Ok(report) => failures(report, &args),
            Err(failure) => vec![failure.clone()],
        };
        let report = result.unwrap_or_default();
        has_seen |= failures.is_empty() || report.tally.total() + report.skipped > 0;
        add(&mut summary, &report, &failures);
        exits.push(
            failures.iter().map(|failure| context.ui.report(failure)).max().unwrap_or(Exit::Done),
        );
    }
    if has_seen {
        context.ui.json(&summary);
    }
    Ok(stores::combined(&exits).max(interrupt.exit()))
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
    let (ui, store) = (&context.ui, choice.open().await?);
    let profile = store.profile();
    if !args.ids.is_empty() {
        sweep.ids = Some(stores::resolve_ids(&*store, &args.ids).await?);
    }
    if sweep.policy.lock_age < profile.timing.lease {
        ui.warn(&format!(
            "--lock-age is below a lease's {}, so a server whose clock is slow could lose a live lock",
            Span(profile.timing.lease)
        ));
    }
    let expected = match ui.can_ask() && !args.yes && !args.dry_run {
        true => Some(confirm(ui, &store, &mut sweep).await?),
        false => None,
    };

    // What was confirmed has been listed already.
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
async fn confirm(ui: &Ui, store: &Arc<dyn LockStore>, sweep: &mut Sweep) -> Result<u64, Failure> {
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
    match ui.confirm(&format!("Remove {}?", count(plan.planned, "stale artifact"))) {
        Some(true) => Ok(plan.planned),
        _ => Err(Failure {
            exit: Exit::Refused,
            message: "not confirmed, so nothing was removed".into(),
            hint: None,
        }),
    }
}

struct Printer<'a> {
    ui: &'a Ui,
    profile: &'a Profile,
    sweep: &'a Sweep,
    table: Table,
    progress: Progress,
    is_confirmed: bool,
    has_told_unreadable: bool,
}

#[derive(Serialize)]
struct OutcomeFields {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl<'a> Printer<'a> {
    fn new(ui: &'a Ui, profile: &'a Profile, sweep: &'a Sweep, confirmed: Option<u64>) -> Self {
        let progress = ui.progress(confirmed.filter(|&expected| expected > 0));
        Self {
            ui,
            profile,
            sweep,
            table: table(),
            progress,
            is_confirmed: confirmed.is_some(),
            has_told_unreadable: false,
        }
    }

    fn print(&mut self, event: SweepEvent) {
        match event {
            SweepEvent::Examined(seen) => {
                self.progress.set_message(&format!("{seen} examined"));
                self.ui.flush();
                // Nobody would learn what is removed from here on.
                if self.ui.is_closed() {
                    self.sweep.cancel.cancel();
                }
            }
            SweepEvent::Unreadable(artifact)
                if !std::mem::replace(&mut self.has_told_unreadable, true) =>
            {
                if let Evidence::Unreadable(cause) = &artifact.evidence {
                    self.ui.warn(&format!("cannot read {}: {cause}", self.profile.path(artifact)));
                }
            }
            SweepEvent::Stale(permit, swept) => self.print_stale(permit, swept),
            _ => {}
        }
    }

    fn print_stale(&mut self, permit: &Permit, swept: &Swept) {
        self.progress.advance();
        if self.ui.is_json() {
            let fields = OutcomeFields { outcome: outcome(swept).0, error: error_of(swept) };
            self.ui.json(&ArtifactRecord::new(
                self.profile,
                permit.artifact(),
                permit.verdict(),
                fields,
            ));
        } else if self.ui.is_text() && !(self.is_confirmed && matches!(swept, Swept::Removed)) {
            add_row(&mut self.table, permit, swept);
            if self.table.len() >= TABLE_PART {
                self.ui.table(std::mem::replace(&mut self.table, table()));
            }
        }
    }

    fn finish(self) {
        drop(self.progress);
        self.ui.table(self.table);
    }
}

fn table() -> Table {
    Table::new(&["ID", "KIND", "AGE", "OUTCOME"], "REASON")
}

fn add_row(table: &mut Table, permit: &Permit, swept: &Swept) {
    let (artifact, (outcome, color)) = (permit.artifact(), outcome(swept));
    let cells = vec![
        rows::subject(artifact).into(),
        artifact.kind.as_str().into(),
        artifact.age().into(),
        Cell::colored(outcome, color),
    ];
    table.add(cells, vec![error_of(swept).unwrap_or_else(|| permit.verdict().reason.clone())]);
}

fn outcome(swept: &Swept) -> (&'static str, Color) {
    match swept {
        Swept::Removed => ("removed", Color::Green),
        Swept::WouldRemove => ("would-remove", Color::Yellow),
        Swept::Changed => ("changed", Color::Cyan),
        Swept::Gone => ("gone", Color::Cyan),
        Swept::Failed(_) => ("failed", Color::Red),
    }
}

fn error_of(swept: &Swept) -> Option<String> {
    match swept {
        Swept::Failed(error) => Some(error.to_string()),
        _ => None,
    }
}

fn summary_line(report: &SweepReport, profile: &Profile, is_dry_run: bool) -> String {
    let (verb, number) =
        if is_dry_run { ("Would remove", report.planned) } else { ("Removed", report.removed) };
    let mut line = format!("{verb} {number} from {}.", profile.address);
    let seen = Counts::from(&report.tally).in_words();
    let skipped = (report.skipped > 0).then(|| format!("{} too young to read", report.skipped));
    match seen.into_iter().chain(skipped).collect::<Vec<_>>().join(", ") {
        seen if seen.is_empty() => line += " It has no locks or stop signals.",
        seen => line += &format!(" Saw {seen}."),
    }
    if report.changed + report.gone > 0 {
        line += &format!(" {} changed or went meanwhile.", report.changed + report.gone);
    }
    line
}

/// All that keeps a sweep from being a success.
fn failures(report: &SweepReport, args: &Args) -> Vec<Failure> {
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
            "stopped before the end of the store",
            "run it again to finish",
        )),
        None => None,
    });
    failures
}
