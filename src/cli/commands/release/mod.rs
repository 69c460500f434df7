//! `tuslock release`

mod printer;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use self::printer::{FORCE_RISK, Printer, Summary};
use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::{Audit, Change, Ending};
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::{Table, count, rows};
use crate::cli::stores;
use crate::engine::{Release, ReleasePlan, ReleaseStep, Released};
use crate::lock::{Span, UploadId};
use crate::store::ErrorKind;

const MAX_IDS: usize = 10_000;
const MAX_STDIN_BYTES: u64 = 4 << 20;
/// So many uploads are signalled at once. Each must be looked at more often than its next holder
/// looks for a signal, and the store should get no more than 500 looks a second.
const AT_ONCE: usize = 250;
const POLL_PER_UPLOAD: Duration = Duration::from_millis(2);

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

enum News {
    Step(UploadId, ReleaseStep),
    End(ReleasePlan, crate::store::Result<Released>),
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (ui, choice) = (&context.ui, context.choice(Thresholds::default())?);
    let texts = with_stdin(&args.ids)?;
    let store = choice.open().await?;
    let ids = stores::resolve_ids(&*store, &texts).await?;

    let mut release = Release {
        wait: (!args.no_wait).then_some(args.wait),
        holder: args.holder.as_ref().map(|holder| holder.trim_start_matches("pid ").into()),
        force: args.force,
        ..Release::default()
    };
    // With a fast clock, a live lease would look like one that nobody holds. If we cannot write,
    // the stop signal will say so.
    if !args.dry_run
        && let Err(error) = store.learn_clock().await
        && error.kind() == ErrorKind::Unavailable
    {
        return Err(error.into());
    }
    let looks = join_all(ids.iter().map(|id| release.plan(&*store, id))).await;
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
        confirm(context, &plans, args.wait).await?;
        printer.started = Instant::now();
    }

    let audit = Audit::open(context, "release", store.profile(), args.reason.as_deref())?;
    let action = if args.force { "force" } else { "signal" };
    let changes = plans.iter().filter(|plan| plan.settled.is_none());
    audit.before(changes.map(|plan| Change::on(action, &plan.id, None, &plan.targets)))?;

    context.interrupt.listen()?;
    release.cancel = context.interrupt.token();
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
            News::End(plan, result) => {
                let outcome = result
                    .as_ref()
                    .map_or("failed", |released| printer.describe(&plan, released).0);
                let ending =
                    Ending { outcome, error: result.as_ref().err().map(ToString::to_string) };
                let change = plan
                    .settled
                    .is_none()
                    .then(|| (Change::on(action, &plan.id, None, &plan.targets), ending));
                if let Err(error) = audit.after(change) {
                    release.cancel.cancel();
                    printer.exit = printer.exit.max(ui.report(&error.into()));
                }
                match result {
                    Ok(released) => printer.outcome(&plan, &released),
                    Err(error) => printer.error(&plan.id, error.into()),
                }
            }
        }
    }
    ui.json(&printer.summary);
    Ok(printer.exit.max(context.interrupt.exit()))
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

async fn confirm(context: &Context, plans: &[ReleasePlan], wait: Duration) -> Result<(), Failure> {
    let ui = &context.ui;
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
    match ui.confirm(question, &context.interrupt).await {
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
