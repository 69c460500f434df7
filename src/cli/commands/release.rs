//! `tuslock release`

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use console::Style;
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tuslock::engine::{Release, ReleasePlan, ReleaseStep, Released};
use tuslock::lock::{Span, UploadId};

use super::rows;
use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::failure::{Exit, Failure};
use crate::cli::interrupt::Interrupt;
use crate::cli::output::{Table, Ui, count, json};
use crate::cli::stores::{self, Choice};

const MAX_IDS: usize = 10_000;
const MAX_STDIN_BYTES: u64 = 4 << 20;
/// So many uploads are signalled at once. Each must be looked at more often than its next holder
/// looks for a signal, and the store should get no more than 500 looks a second.
const AT_ONCE: usize = 250;
const POLL_PER_UPLOAD: Duration = Duration::from_millis(2);
const FORCE_RISK: &str = "Forcing does not stop a live writer: it may go on writing for 10 s, on older servers for longer, beside the next one.";

#[derive(clap::Args)]
pub struct Args {
    /// An id, an upload's URL or a name from ls; - reads them from stdin, one a line
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,

    /// How long to wait for the holder to leave
    #[arg(long, value_name = "T", default_value = "60s", value_parser = args::duration)]
    wait: Duration,

    /// Write the stop signal, leave it there, and return
    #[arg(long, conflicts_with_all = ["wait", "force"])]
    no_wait: bool,

    /// Act only if this is the holder, as ls shows it
    #[arg(long, value_name = "H")]
    holder: Option<String>,

    /// Remove the lock if the holder has not left after the wait
    #[arg(long)]
    force: bool,

    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// Do not ask before forcing
    #[arg(short, long)]
    yes: bool,

    /// Show what would be done, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "release")]
struct Record<'a> {
    store: &'a str,
    id: &'a UploadId,
    outcome: &'static str,
    holder: Option<String>,
    message: &'a str,
    waited_ms: Option<i64>,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Summary {
    released: u64,
    not_held: u64,
    still_held: u64,
    errors: u64,
}

enum News {
    Step(UploadId, ReleaseStep),
    End(ReleasePlan, tuslock::store::Result<Released>),
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (ui, choice) = (&context.ui, context.choice(Thresholds::default())?);
    let texts = with_stdin(&args.ids)?;
    let store = choice.open().await?;
    let ids = stores::resolve_ids(&*store, &texts).await?;

    let mut release = Release::default();
    release.wait = (!args.no_wait).then_some(args.wait);
    release.holder = args.holder.as_ref().map(|holder| holder.trim_start_matches("pid ").into());
    release.force = args.force;
    if !args.dry_run {
        // With a fast clock, a live lease would look like one that nobody holds. If we cannot
        // write, the stop signal will say so.
        store.learn_clock().await.ok();
    }
    let plans = stream::iter(&ids)
        .map(|id| release.plan(&*store, id))
        .buffered(store.profile().concurrency);
    let looks: Vec<_> = plans.collect().await;
    if let Some(Err(error)) = looks.first().filter(|_| looks.iter().all(Result::is_err)) {
        return Err(error.clone().into());
    }

    let mut printer = Printer {
        ui,
        args: &args,
        choice: &choice,
        store: &store.profile().address,
        summary: Summary::default(),
        exit: Exit::Done,
        started: Instant::now(),
    };
    let mut plans = Vec::new();
    for (id, look) in ids.iter().zip(looks) {
        match look {
            Ok(plan) => plans.push(plan),
            Err(error) => printer.error(id, error.into()),
        }
    }
    if args.dry_run {
        plans.iter().for_each(|plan| printer.plan(plan));
        ui.json(&printer.summary);
        return Ok(printer.exit);
    }
    if args.force && !args.yes {
        confirm(ui, &plans, args.wait)?;
        printer.started = Instant::now();
    }

    let interrupt = Interrupt::listen()?;
    release.cancel = interrupt.token.clone();
    let active = plans.iter().filter(|plan| plan.settled.is_none()).count().min(AT_ONCE);
    release.poll = release.poll.max(POLL_PER_UPLOAD * active as u32);
    let slots = Arc::new(Semaphore::new(AT_ONCE));
    // As tasks, the releases withdraw their signals even while our output is blocked.
    let (sender, mut news) = mpsc::unbounded_channel();
    for plan in plans {
        let (release, store, sender) = (release.clone(), store.clone(), sender.clone());
        let slots = slots.clone();
        tokio::spawn(async move {
            let _slot = slots.acquire().await;
            let on = |step| _ = sender.send(News::Step(plan.id.clone(), step));
            let result = release.run(&*store, plan.clone(), on).await;
            sender.send(News::End(plan, result)).ok();
        });
    }
    drop(sender);
    let progress = ui.progress(None);
    while let Some(news) = news.recv().await {
        match news {
            News::Step(id, step) => {
                progress.set_message(&format!("{}: {id}", describe_step(step, args.wait)))
            }
            News::End(plan, Ok(released)) => printer.outcome(&plan, &released),
            News::End(plan, Err(error)) => printer.error(&plan.id, error.into()),
        }
    }
    ui.json(&printer.summary);
    Ok(printer.exit.max(interrupt.exit()))
}

fn with_stdin(ids: &[String]) -> Result<Vec<String>, Failure> {
    let mut texts: Vec<String> = ids.iter().filter(|id| *id != "-").cloned().collect();
    let mut input = Vec::new();
    if texts.len() < ids.len() {
        let mut stdin = std::io::stdin().take(MAX_STDIN_BYTES);
        stdin.read_to_end(&mut input).map_err(|cause| Failure::io("read ids from stdin", cause))?;
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&input);
    texts.extend(text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).map(Into::into));
    if texts.len() > MAX_IDS || input.len() as u64 == MAX_STDIN_BYTES {
        return Err(Failure::usage(
            format!("the limit is {MAX_IDS} ids, and 4 MiB on stdin"),
            "release them in parts",
        ));
    }
    Ok(texts)
}

fn confirm(ui: &Ui, plans: &[ReleasePlan], wait: Duration) -> Result<(), Failure> {
    let targets: Vec<_> =
        plans.iter().filter(|plan| plan.settled.is_none()).flat_map(|plan| &plan.targets).collect();
    if targets.is_empty() {
        return Ok(());
    }
    if ui.can_ask() {
        let mut table = Table::new(&rows::HEADINGS, "REASON");
        targets.iter().for_each(|target| table.add(rows::cells(target), rows::notes(target)));
        ui.table(table);
        ui.warn(FORCE_RISK);
    }
    let locks = count(targets.len(), "lock");
    let question = match plans.iter().any(ReleasePlan::asks) {
        true => format!("Ask, wait up to {}, then force {locks}?", Span(wait)),
        false => format!("Force {locks} now?"),
    };
    match ui.confirm(&question) {
        Some(true) => Ok(()),
        Some(false) => Err(Failure {
            exit: Exit::Refused,
            message: "not confirmed, so nothing was changed".into(),
            hint: None,
        }),
        None => Err(Failure::new(
            Exit::Refused,
            "--force needs a confirmation, and there is no terminal to ask on",
            "add --yes",
        )),
    }
}

fn describe_step(step: ReleaseStep, wait: Duration) -> String {
    match step {
        ReleaseStep::Signalled => format!("asked, waiting up to {}", Span(wait)),
        ReleaseStep::Consumed => "signal gone, lock still held".into(),
        ReleaseStep::Forcing => "forcing".into(),
        ReleaseStep::Watching(period) => format!("removed, watching for {}", Span(period)),
    }
}

struct Printer<'a> {
    ui: &'a Ui,
    args: &'a Args,
    choice: &'a Choice,
    store: &'a str,
    summary: Summary,
    exit: Exit,
    started: Instant,
}

impl Printer<'_> {
    fn record(&self, id: &UploadId, holder: Option<String>, outcome: &'static str, message: &str) {
        let waited_ms = json::millis(self.started.elapsed());
        self.ui.json(&Record { store: self.store, id, outcome, holder, message, waited_ms });
        self.ui.flush();
    }

    fn say(&self, plan: &ReleasePlan, outcome: &'static str, message: &str) {
        self.record(&plan.id, holder(plan), outcome, message);
        self.ui.say_labelled("", &Style::new(), &format!("{}: {message}", plan.id));
    }

    fn plan(&mut self, plan: &ReleasePlan) {
        let ask = format!("would ask {} to let go", who(holder(plan)));
        let wait = Span(self.args.wait);
        match (&plan.settled, plan.asks()) {
            (Some(settled), _) => self.outcome(plan, settled),
            (None, false) => self.say(plan, "would-force", "would remove the lock at once"),
            (None, true) if self.args.force => {
                self.say(plan, "would-force", &format!("{ask}, and force it after {wait}"))
            }
            (None, true) if self.args.no_wait => self.say(plan, "would-signal", &ask),
            (None, true) => {
                self.say(plan, "would-signal", &format!("{ask}, and wait up to {wait}"))
            }
        }
    }

    fn error(&mut self, id: &UploadId, failure: Failure) {
        self.summary.errors += 1;
        self.record(id, None, "failed", &failure.message);
        self.exit = self.exit.max(self.ui.report(&failure));
    }

    fn outcome(&mut self, plan: &ReleasePlan, released: &Released) {
        let (outcome, message) = self.describe(plan, released);
        if !released.is_success() {
            self.summary.still_held += 1;
            self.record(&plan.id, holder(plan), outcome, &message);
            let failure = Failure {
                exit: Exit::StillHeld,
                message: format!("{}: {message}", plan.id),
                hint: self.hint(plan, released),
            };
            return self.exit = self.exit.max(self.ui.report(&failure));
        }
        *match released {
            Released::NotHeld => &mut self.summary.not_held,
            Released::Signalled => &mut self.summary.still_held,
            _ => &mut self.summary.released,
        } += 1;
        self.say(plan, outcome, &message);
    }

    fn describe(&self, plan: &ReleasePlan, released: &Released) -> (&'static str, String) {
        let (asked, after) = (who(holder(plan)), Span(self.started.elapsed()));
        let reason = || plan.targets.first().map_or("", |target| &target.verdict.reason);
        match released {
            Released::NotHeld => ("not-held", "nobody holds the lock, so nothing was changed".into()),
            Released::Left => ("released", format!("released after {after}")),
            Released::Expired => ("expired", format!("free after {after}: {asked} never answered, and its lease ran out")),
            Released::HandedOver(next) => ("handed-over", format!("released after {after}; {} has the lock now, and was left alone", next.as_ref().map_or("a new holder".into(), |next| who(Some(next.clone()))))),
            Released::Signalled => ("signalled", "the stop signal is written, and stays until the holder or a sweep removes it".into()),
            Released::Forced => ("forced", format!("forced. {FORCE_RISK}")),
            Released::Cleared => ("forced", format!("removed {}", reason())),
            Released::TimedOut { is_consumed: true } => ("timed-out", format!("still held after {after}: the stop signal is gone, taken by {asked} or by a sweep, but the lock is not. A cloud holder may drain for 55 s")),
            Released::TimedOut { is_consumed: false } => ("timed-out", format!("still held after {after}: {asked} did not react, and the stop signal was withdrawn. Servers before 1.0.0-3.2, and requests without a body, never react")),
            Released::HolderUnknown => ("holder-unknown", "the stop signal is gone and the blob is still leased. The holder is unknown: it may be the resumed upload, so nothing was forced".into()),
            Released::OtherHolder(None) => ("other-holder", "the lock does not name its holder, so --holder cannot match. Nothing was changed".into()),
            Released::OtherHolder(actual) => ("other-holder", format!("held by {}, not by {}. Nothing was changed", who(actual.clone()), self.args.holder.as_deref().unwrap_or_default())),
            Released::OperatorHold(owners) => {
                let owners: Vec<_> = owners.iter().map(ToString::to_string).collect();
                ("operator-hold", format!("held by {}. A hold obeys no stop signal, so nothing was changed", owners.join(" and ")))
            }
            Released::Obstructed => ("obstructed", format!("nobody holds the lock, but there is {}", reason())),
            Released::Unforceable(Some(pid)) => ("unforceable", format!("pid {pid} holds a kernel lock, which cannot be forced")),
            Released::Unforceable(None) => ("unforceable", "a process on another host or in another container holds a kernel lock, which cannot be forced".into()),
            Released::Returned => ("returned", format!("the lock was removed, but {asked} is alive and has written it again")),
            Released::Cancelled => ("interrupted", "interrupted; any stop signal of ours was withdrawn".into()),
        }
    }

    fn hint(&self, plan: &ReleasePlan, released: &Released) -> Option<String> {
        let command = |name, more: &[&str]| self.choice.command(name, Some(plan.id.as_str()), more);
        Some(match released {
            Released::Obstructed => format!("to remove it: {}", command("release", &["--force"])),
            Released::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force any hold".into()
            }
            Released::Unforceable(_) | Released::Returned => {
                "end the client's connection, or restart that server".into()
            }
            Released::Cancelled => return None,
            _ => format!("see what the holder is doing: {}", command("show", &[])),
        })
    }
}

fn holder(plan: &ReleasePlan) -> Option<String> {
    plan.targets.iter().find_map(|target| target.artifact.holder())
}

fn who(holder: Option<String>) -> String {
    match holder {
        Some(pid) if pid.parse::<i32>().is_ok() => format!("pid {pid}"),
        Some(holder) => format!("holder {holder}"),
        None => "the holder".into(),
    }
}
