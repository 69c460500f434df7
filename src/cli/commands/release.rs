//! `tuslock release`

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cli::Context;
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::{Audit, Change, Ending};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::release::{self as words, Answer, Answers};
use crate::cli::present::{count, rows};
use crate::cli::term::Ui;
use crate::engine::{self, Release, ReleasePlan, ReleaseUpdate};
use crate::lock::Span;
use crate::store::{ErrorKind, LockStore, Profile};

const MAX_IDS: usize = 10_000;
const MAX_STDIN_BYTES: u64 = 4 << 20;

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

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let spec = context.store(Thresholds::default())?;
    let texts = with_stdin(&args.ids)?;
    let store = spec.open().await?;
    let ids = engine::ids_of(&engine::resolve_all(&*store, &texts).await?);
    // With a fast clock, a live lease would look like one that nobody holds. If we cannot write,
    // the stop signal will say so.
    if !args.dry_run
        && let Err(error) = store.learn_clock().await
        && error.kind() == ErrorKind::Unavailable
    {
        return Err(error.into());
    }

    let release = Release {
        wait: (!args.no_wait).then_some(args.wait),
        holder: args.holder.as_ref().map(|holder| holder.trim_start_matches("pid ").into()),
        force: args.force,
        cancel: context.interrupt.token(),
        ..Release::default()
    };
    let suggestions = context.suggestions(&spec);
    let mut answers = Answers::new(&release, args.holder.as_deref(), store.profile(), &suggestions);
    let mut exit = Exit::Done;
    let mut plans = Vec::new();
    for (id, plan) in ids.iter().zip(release.plan_all(&*store, &ids).await?) {
        match plan {
            Ok(plan) => plans.push(plan),
            Err(error) => exit = exit.max(print(ui, answers.failed(id, error, Duration::ZERO))),
        }
    }

    if args.dry_run {
        for plan in &plans {
            exit = exit.max(print(ui, answers.planned(plan)));
        }
    } else {
        if args.force && !args.yes {
            confirm(context, store.profile(), &plans, args.wait).await?;
        }
        exit = exit.max(release_all(&args, context, &store, plans, &mut answers).await?);
    }
    ui.json(&answers.summary);
    Ok(exit.max(context.interrupt.exit()))
}

/// Runs the plans between their audit lines, and prints each answer as it comes.
async fn release_all(
    args: &Args,
    context: &Context,
    store: &Arc<dyn LockStore>,
    plans: Vec<ReleasePlan>,
    answers: &mut Answers<'_>,
) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let release = answers.release;
    let started = Instant::now();
    let audit = Audit::open(context, "release", store.profile(), args.reason.as_deref())?;
    let action = if args.force { "force" } else { "signal" };
    audit.before(plans.iter().filter_map(|plan| change(action, plan)))?;
    context.interrupt.listen()?;

    let mut exit = Exit::Done;
    let mut updates = release.run_all(store, plans);
    let progress = ui.progress(None);
    while let Some(update) = updates.recv().await {
        let (plan, result) = match update {
            ReleaseUpdate::End(plan, result) => (plan, result),
            ReleaseUpdate::Step(id, step) => {
                progress.set_message(&format!("{}: {id}", words::step(step, args.wait)));
                continue;
            }
        };
        let error = result.as_ref().err().map(ToString::to_string);
        let answer = match result {
            Ok(released) => answers.ended(&plan, &released, started.elapsed()),
            Err(error) => answers.failed(&plan.id, error, started.elapsed()),
        };
        let ending = Ending { outcome: answer.record.outcome, error };
        if let Err(error) = audit.after(change(action, &plan).map(|change| (change, ending))) {
            release.cancel.cancel();
            exit = exit.max(ui.report(&error.into()));
        }
        exit = exit.max(print(ui, answer));
    }
    Ok(exit)
}

/// What the audit log is told of a plan, unless it changes nothing.
fn change<'a>(action: &'static str, plan: &'a ReleasePlan) -> Option<Change<'a>> {
    plan.settled.is_none().then(|| Change::on(action, &plan.id, None, &plan.targets))
}

fn print(ui: &Ui, answer: Answer) -> Exit {
    ui.json(&answer.record);
    ui.flush();
    match answer.failure {
        Some(failure) => ui.report(&failure),
        None => {
            ui.say(&answer.record.line());
            Exit::Done
        }
    }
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

async fn confirm(
    context: &Context,
    profile: &Profile,
    plans: &[ReleasePlan],
    wait: Duration,
) -> Result<(), Failure> {
    let ui = &context.ui;
    let unsettled = plans.iter().filter(|plan| plan.settled.is_none());
    let targets: Vec<_> = unsettled.flat_map(|plan| &plan.targets).collect();
    if targets.is_empty() {
        return Ok(());
    }
    let locks = count(targets.len(), "lock");
    if ui.can_ask() {
        ui.table(rows::table(targets));
        ui.warn(profile.server.risk_of_force);
    }
    let question = if plans.iter().any(ReleasePlan::asks) {
        format!("Ask, wait up to {}, then force {locks}?", Span(wait))
    } else {
        format!("Force {locks} now?")
    };
    match ui.confirm(question, &context.interrupt).await {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Failure::without_hint(Exit::Refused, "not confirmed, so nothing was changed"))
        }
        None => Err(Failure::new(
            Exit::Refused,
            "--force needs a confirmation, and there is no terminal to ask on",
            "add --yes",
        )),
    }
}
