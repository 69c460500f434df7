//! `tuslock prune`: deletes unfinished uploads that their clients have abandoned.

mod words;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use clap::ArgGroup;
use tokio::time::Instant;

use super::removals::{Preview, Printer, Question};
use crate::cli::args::{self, Limits};
use crate::cli::audit::Audit;
use crate::cli::context::{Context, host_name, operator_name};
use crate::cli::each_store::{StoreRun, on_each_store};
use crate::cli::failure::{Exit, Failure};
use crate::cli::ids::{self, IdLimit};
use crate::cli::settings::{StoreSpec, Use};
use crate::engine::hold::HoldRequest;
use crate::engine::prune::{Prune, PruneOutcome, PruneReport};
use crate::engine::sweep::{Halt, RemovalOutcome};
use crate::engine::uploads::UploadStatus;
use crate::engine::{self, Ability};
use crate::lock::{PruneRule, UploadId};
use crate::store::{Store, View};

const ID_LIMIT: IdLimit = IdLimit { ids: 1_000_000, stdin_mib: 64 };

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["ids", "all"]))]
pub struct Args {
    /// The exact id of an upload; use - to read ids from stdin, one per line
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// Check every upload in the store, instead of the given ids
    #[arg(long)]
    all: bool,

    /// Delete only uploads that have not been written to for this long; at least 1h
    #[arg(long, value_name = "T", value_parser = idle_time)]
    idle_for: PruneRule,

    /// Also delete uploads that have not reached the expiry time set by their server
    #[arg(long)]
    ignore_expiry: bool,

    /// Show what would be deleted, and delete nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    limits: Limits,

    /// The reason to record in the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,
}

/// Parses `--idle-for` into the rule that says which uploads are abandoned. Fails if the time is
/// too short to be safe.
fn idle_time(text: &str) -> Result<PruneRule, String> {
    PruneRule::idle_for(args::duration(text)?).map_err(|error| error.to_string())
}

/// Runs `tuslock prune`: deletes the abandoned uploads of one store, and writes the metrics.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let deadline = args.limits.start(&context.interrupt);
    // A dry run has its own name in the metrics. Otherwise it would update the time of the last
    // successful prune, and an alert that warns when no prune has run would not fire.
    let command = if args.dry_run { "prune-dry-run" } else { "prune" };
    let select = async {
        let texts = ids::with_stdin(&args.ids, ID_LIMIT)?;
        let usage = Use { changes: !args.dry_run, is_a_prune: true, ids: &texts, ..Use::default() };
        Ok::<_, Failure>((context.named_store_or_all_found(usage).await?, texts))
    };
    let (stores, texts) = select.await.inspect_err(|_| context.fail_metrics(command))?;
    // `--max-delete` is one limit for all stores together.
    let mut deletions_left = args.limits.max_delete;
    let prune = async |spec: &StoreSpec, deadline| {
        let report = match prune_store(&args, context, spec, &texts, deadline, deletions_left).await
        {
            Ok(report) => report,
            Err(failure) => return StoreRun { removed_bytes: Some(0), ..failure.into() },
        };
        deletions_left = deletions_left.map(|it| it.saturating_sub(report.counted_against_cap()));
        let failures = words::failures(&report, args.limits.max_delete);
        StoreRun {
            removed: report.removed.count,
            removed_bytes: Some(report.removed.bytes),
            errors: words::errors(&report),
            is_success: failures.is_empty(),
            failures,
            ..StoreRun::default()
        }
    };
    let runs =
        on_each_store(stores.iter(), deadline, |failure| context.ui.report(failure), prune).await;
    Ok(runs.exit.max(context.write_metrics(command, runs.runs)).max(context.interrupt.exit()))
}

/// Opens the store and deletes its abandoned uploads, or only lists them with `--dry-run`. Asks
/// first unless `--yes` was given. Prints the outcomes and a summary, and returns the report.
async fn prune_store(
    args: &Args,
    context: &Context,
    spec: &StoreSpec,
    texts: &[String],
    deadline: Option<Instant>,
    max_delete: Option<u64>,
) -> Result<PruneReport, Failure> {
    let ui = &context.ui;
    if texts.is_empty() && !args.all {
        ui.say("No ids were given, so nothing was removed.");
        ui.json(&words::summary(&PruneReport::default()));
        return Ok(PruneReport::default());
    }
    let store = spec.before_deadline(deadline, spec.open()).await?;
    let profile = store.profile();
    Ability::Prune.check(&store)?;
    let ids = exact_ids(&store, texts).await?;
    context.interrupt.listen()?;

    let mut rule = args.idle_for;
    rule.ignores_expiry = args.ignore_expiry;
    let mut prune = Prune {
        ids: (!args.all).then_some(ids),
        max_delete,
        rate: args.limits.rate,
        deadline,
        cancel: context.interrupt.token(),
        ..Prune::new(rule)
    };
    let mut plan = None;
    if args.yes {
        prune.check_trusts_sizes(profile)?;
    } else if !args.dry_run {
        plan = Some(confirm(context, &store, &mut prune).await?);
    }

    if !args.dry_run {
        prune.journal = Audit::journal(context, "prune", profile, args.reason.as_deref())?;
    }
    let progress = ui.progress(None);
    let mut printer = Printer::new(ui, words::table, plan.is_some(), &prune.cancel);
    let print = |status: &UploadStatus, outcome: &PruneOutcome| {
        progress.set_message(status.id.as_str());
        let is_removed = matches!(outcome, PruneOutcome::Deletion(RemovalOutcome::Removed));
        let row = || args.is_worth_a_row(outcome).then(|| words::row(status, outcome));
        printer.print(is_removed, || words::record(profile, status, outcome), row);
        // The operator must learn of a change at once, even if we are killed right after it.
        if !args.dry_run && !matches!(outcome, PruneOutcome::Kept(_)) {
            ui.flush();
        }
        printer.cancel_if_nobody_reads();
    };
    let mut report = if args.dry_run {
        prune.plan(&store, print).await
    } else {
        let mut operator = HoldRequest::new(operator_name(), host_name());
        operator.reason = Some("prune".into());
        prune.run(&store, operator, print).await
    };
    drop(progress);
    if let Some(plan) = plan {
        // `plan` is the report of the dry run that `confirm` made. The real run covered only the
        // uploads that the plan would change, so add the plan's results for the other uploads.
        report.add_unchanged_uploads_from(plan);
    }
    printer.finish();
    if report.halt.is_none() || report.examined > 0 {
        ui.say(&words::summary_line(&report, profile, args.dry_run));
        ui.json(&words::summary(&report));
    }
    if let Some(note) =
        profile.prune_note.filter(|_| report.removed.count + report.planned.count > 0)
    {
        ui.say(note);
    }
    // If only the file size shows that an upload is unfinished, tell the operator that a real run
    // with `--yes` also needs `--trust-sizes`.
    if report.planned.count > 0 && prune.lacks_trust_in_sizes(profile) {
        ui.say(&format!("{} {}", words::ONLY_SIZES, words::NEEDS_TRUST));
    }
    Ok(report)
}

impl Args {
    /// Whether to print a table row for this outcome. With `--all`, kept uploads are only counted.
    fn is_worth_a_row(&self, outcome: &PruneOutcome) -> bool {
        !self.all || !matches!(outcome, PruneOutcome::Kept(_))
    }
}

/// Parses each text as an exact id, and drops duplicates. Unlike other commands, `prune` does not
/// look for an id inside a URL, a path or a log line, because a wrong guess would delete the wrong
/// upload.
async fn exact_ids(view: &View, texts: &[String]) -> Result<Vec<UploadId>, Failure> {
    let mut ids = Vec::new();
    let mut seen = HashSet::new();
    for text in texts {
        let id = exact_id(view, text).await?;
        if seen.insert(id.clone()) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// Parses one id. Removes spaces at its start and end, unless an upload exists whose id includes
/// those spaces.
async fn exact_id(view: &View, text: &str) -> Result<UploadId, Failure> {
    let trimmed = text.trim();
    if trimmed != text
        && let Ok(with_spaces) = UploadId::new(text)
        && matches!(view.upload(&with_spaces).await, Ok(Some(_)))
    {
        return Ok(with_spaces);
    }
    UploadId::new(trimmed).map_err(|cause| {
        let excerpt = engine::excerpt(trimmed);
        let hint =
            "prune takes exact ids, as tuslock uploads --ids prints them; nothing was deleted";
        Failure::usage(format!("bad upload id \"{excerpt}\": {cause}"), hint)
    })
}

/// Finds the uploads that would be deleted, shows them, and asks the operator to confirm. Returns
/// that plan, and limits `prune` to the uploads in it. Fails if the operator declines, or if there
/// is no terminal to ask on.
async fn confirm(
    context: &Context,
    store: &Arc<Store>,
    prune: &mut Prune,
) -> Result<PruneReport, Failure> {
    let ui = &context.ui;
    let lacks_trust_in_sizes = prune.lacks_trust_in_sizes(store.profile());
    if !ui.can_ask() {
        let flags = if lacks_trust_in_sizes { "--yes --trust-sizes" } else { "--yes" };
        return Err(Failure::new(
            Exit::Refused,
            "prune needs a confirmation, and there is no terminal to ask on",
            format!("see what it would delete with --dry-run, then add {flags}"),
        ));
    }
    let (mut planned, mut spared) = (Vec::new(), BTreeSet::new());
    let mut preview = Preview(words::table());
    let progress = ui.spinner("looking for abandoned uploads");
    let add_to_plan = |status: &UploadStatus, outcome: &PruneOutcome| {
        match outcome {
            PruneOutcome::Deletion(RemovalOutcome::WouldRemove) => {
                preview.add(|| words::row(status, outcome));
            }
            PruneOutcome::PutBack(_) => _ = spared.insert(status.id.clone()),
            _ => return,
        }
        planned.push(status.id.clone());
    };
    let plan = prune.plan(store, add_to_plan).await;
    drop(progress);
    match &plan.halt {
        Some(Halt::Failed(error)) => return Err(error.clone().into()),
        Some(Halt::Cancelled) => planned.clear(),
        _ => {}
    }
    // Ask only if something will be deleted. A prune renames an upload before it deletes it, so a
    // prune that was killed can leave renamed uploads. This prune may give them their old names
    // back (`PutBack`), but that is harmless and needs no confirmation.
    let must_ask = plan.planned.count > 0 && !planned.is_empty();
    (prune.ids, prune.spared) = (Some(planned), spared);
    if !must_ask {
        return Ok(plan);
    }
    let question = Question {
        planned: plan.planned.count,
        note: lacks_trust_in_sizes.then_some(words::ONLY_SIZES),
        text: words::question(&plan, lacks_trust_in_sizes),
        refusal: "not confirmed, so nothing was deleted",
    };
    preview.confirm(context, question).await?;
    // On some servers only the file size shows that an upload is unfinished. In that case the
    // question warned about it, so the "yes" also counts as `--trust-sizes`.
    prune.trusts_sizes = true;
    Ok(plan)
}
