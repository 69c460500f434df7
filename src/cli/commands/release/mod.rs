//! `tuslock release` frees locked uploads.
//!
//! The command usually writes a stop signal: an entry in the store that asks the lock's holder to
//! release the lock. A server without stop signals gets a HEAD request instead. The command can
//! also end the client's connection (a disconnect), or remove the lock (force). An upload is
//! stalled if it is locked but receives no bytes.

mod confirm;
mod words;

use std::sync::Arc;
use std::time::Duration;

use clap::ArgGroup;
use tokio::time::Instant;

use self::words::{Answer, Answers, Telling};
use crate::cli::args;
use crate::cli::audit::{Audit, AuditedChange, Ending};
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::ids::{self, IdLimit};
use crate::cli::present::count;
use crate::cli::servers::ServerFlags;
use crate::cli::settings::{StoreSpec, Use};
use crate::cli::term::Ui;
use crate::engine::release::{Confirmation, Harm, Plans, Release, ReleasePlan, ReleaseUpdate};
use crate::engine::{self, Resolved};
use crate::lock::{Span, UploadId};
use crate::store::{Profile, Store};

const ID_LIMIT: IdLimit = IdLimit { ids: 10_000, stdin_mib: 4 };
/// The default wait for the holder to release its lock.
const WAIT: Duration = Duration::from_secs(60);
/// The default time between writing the stop signal and ending the client's connection.
///
/// The time can be short, because a server that checks for stop signals does so more often. We add
/// `signal_delay`, the time that a new signal may need to become visible to a server.
const WAIT_BEFORE_A_DISCONNECT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Default)]
#[command(group = ArgGroup::new("subject").required(true).args(["ids", "stalled_for"]))]
pub struct Args {
    /// An upload id, or a URL, path or log line that contains one; - reads these from stdin
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// Release every upload that has been stalled this long
    ///
    /// Give this instead of ids. It works only on disk.
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    stalled_for: Option<Duration>,

    /// How long to wait for the holder [default: 60s, or 5s before a disconnect]
    #[arg(long, value_name = "T", value_parser = args::duration)]
    wait: Option<Duration>,

    /// Write the stop signal and exit without waiting; the signal stays in place
    #[arg(long, conflicts_with_all = ["wait", "force", "disconnect"])]
    no_wait: bool,

    /// Act only if H holds the lock; write H as ls shows the holder
    #[arg(long, value_name = "H")]
    holder: Option<String>,

    /// End the client's connection to the holder when that connection has been silent for 10s (disk
    /// only)
    #[arg(long)]
    disconnect: bool,

    /// Remove the lock if the holder still has it after the wait, unless tuslock sees that the
    /// holder is writing
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    servers: ServerFlags,

    /// The reason to record in the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// Do not ask for confirmation
    ///
    /// tuslock asks before --force or --disconnect, and before it interrupts an upload that is
    /// receiving bytes or is complete.
    #[arg(short, long)]
    yes: bool,

    /// Show what would be done, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Ask for confirmation even if the release is harmless. `watch` sets this, because it is easy
    /// to press a key by accident.
    #[arg(skip)]
    always_asks: bool,
}

/// Runs `tuslock release` for the ids in the arguments or on stdin, or for all stalled uploads.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let texts = ids::with_stdin(&args.ids, ID_LIMIT)?;
    let usage = Use { changes: !args.dry_run, ids: &texts, ..Use::default() };
    let mut exits = Vec::new();
    for spec in context.named_store_or_all_found(usage).await? {
        let released = release(&args, context, &spec, &texts).await;
        exits.push(released.unwrap_or_else(|it| context.ui.report(&context.interrupt.explain(it))));
    }
    Ok(Exit::combined(&exits))
}

/// Releases uploads when the operator presses a key in `watch`. Always asks for confirmation.
pub(super) async fn run_for_a_key(
    context: &Context,
    spec: &StoreSpec,
    ids: &[UploadId],
    holder: Option<String>,
    disconnect: bool,
) -> Result<Exit, Failure> {
    let args = Args { holder, disconnect, always_asks: true, ..Args::default() };
    release(&args, context, spec, &Vec::from_iter(ids.iter().map(UploadId::to_string))).await
}

/// Makes a release plan for each upload that `texts` names, or for each stalled upload with
/// `--stalled-for`. Gets any confirmation that is needed, and runs the plans unless this is a dry
/// run. Prints the results, and returns the worst exit status.
async fn release(
    args: &Args,
    context: &Context,
    spec: &StoreSpec,
    texts: &[String],
) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let replicas = args.servers.replicas(&spec.servers)?;
    let store = spec.open().await?;
    let resolved = engine::resolve_all(&store, texts).await?;
    let profile = store.profile();
    let mut release = Release { replicas, ..args.release(context, profile) };
    if !args.servers.urls.is_empty() && !release.sends_head(&store) {
        ui.warn("no server is contacted: --server is only for a plain release on a store that has no stop signal");
    }
    let planned = plan(ui, &store, &release, &resolved).await?;
    let mut plans = Vec::new();
    let mut planning_errors = Vec::new();
    for (id, plan) in planned.plans {
        match plan {
            Ok(plan) => plans.push(plan),
            Err(error) => planning_errors.push((id, error)),
        }
    }

    let can_confirm = args.yes || ui.can_ask();
    ui.warn_all(words::warnings(&release, profile, &plans, can_confirm));
    release.confirmation = args.confirmation(context, &release, &store, &plans).await?;
    let plans = refuse_unconfirmed(ui, &release, plans);

    let mut answers = Answers {
        release: &release,
        holder: args.holder.as_deref(),
        flags: args.flags(),
        pasted: texts.first().filter(|_| texts.len() == 1).map(String::as_str),
        profile,
        suggestions: &context.suggestions(spec),
        is_about_several: plans.len() + planning_errors.len() > 1,
        totals: words::Totals::default(),
    };
    let mut exit = Exit::Done;
    for (id, error) in planning_errors {
        exit = exit.max(print(ui, answers.failed(&id, error, Duration::ZERO)));
    }
    if args.dry_run {
        for plan in &plans {
            exit = exit.max(print(ui, answers.planned(plan)));
        }
    } else {
        exit = exit.max(release_all(args, context, &store, plans, &mut answers).await?);
    }
    if answers.is_about_several {
        print_totals(ui, &answers);
    }
    ui.json(&answers.totals.summary);
    Ok(exit.max(context.interrupt.exit()))
}

/// Ends each plan that needs a confirmation which the operator has not given.
///
/// A dry run still describes a force or a disconnect, because the operator has asked for that step
/// by name, and wants to see it before confirming it.
fn refuse_unconfirmed(ui: &Ui, release: &Release, plans: Vec<ReleasePlan>) -> Vec<ReleasePlan> {
    let is_only_described = |plan: &ReleasePlan| {
        release.is_dry_run && matches!(release.harm_of(plan), Some(Harm::Force | Harm::Disconnect))
    };
    if release.confirmation == Confirmation::None && plans.iter().any(is_only_described) {
        ui.warn("without a terminal, the real run also needs --yes");
    }
    let refuse =
        |plan| if is_only_described(&plan) { plan } else { release.refuse_if_unconfirmed(plan) };
    plans.into_iter().map(refuse).collect()
}

/// Plans the release of the named uploads, or of all stalled uploads with `--stalled-for`. Tells
/// the operator about uploads that were not found or could not be checked.
async fn plan(
    ui: &Ui,
    store: &Store,
    release: &Release,
    named: &[Resolved],
) -> Result<Plans, Failure> {
    let address = &store.profile().name;
    let Some(limit) = release.stalled_for else {
        return Ok(release.plan_all(store, named).await?);
    };
    let planned = release.plan_stalled(store).await?;
    if planned.undecided > 0 {
        let uploads = count(planned.undecided, "locked upload");
        ui.warn_even_if_quiet(&format!(
            "the data of {uploads} cannot be seen, so --stalled-for leaves them out"
        ));
    } else if planned.plans.is_empty() {
        ui.say(&format!("No upload in {address} has been stalled for {}", Span(limit)));
    }
    Ok(planned)
}

impl Args {
    /// Returns how long to wait for the holder: `--wait` if given, and otherwise a default. The
    /// default is short if the stop signal is followed by a disconnect.
    fn wait(&self, profile: &Profile) -> Duration {
        // `signal_cost` is set if a stop signal harms the clients of this server. A disconnect then
        // sends no signal first.
        let precedes_a_disconnect = self.disconnect && profile.server.signal_cost.is_none();
        let default = if precedes_a_disconnect {
            WAIT_BEFORE_A_DISCONNECT + profile.signal_delay
        } else {
            WAIT
        };
        self.wait.unwrap_or(default)
    }

    /// Builds the engine's `Release` from the arguments. Warns if the wait is shorter than the time
    /// that a server may need to see a stop signal. With `--force` or `--disconnect`, such a wait
    /// is extended unless it is zero.
    fn release(&self, context: &Context, profile: &Profile) -> Release {
        let release = Release {
            wait: (!self.no_wait).then(|| self.wait(profile)),
            holder: self.holder.as_deref().map(without_its_label),
            force: self.force,
            disconnect: self.disconnect,
            stalled_for: self.stalled_for,
            is_dry_run: self.dry_run,
            cancel: context.interrupt.token(),
            ..Release::default()
        };
        let wait = release.wait_on(profile);
        if release.wait.is_some_and(|given| given < profile.signal_delay) {
            let effect = if wait > release.wait {
                "so the wait is extended to that time"
            } else {
                "which is longer than --wait"
            };
            let delay = Span(profile.signal_delay);
            context.ui.warn(&format!(
                "on this mount a server may see a stop signal only after {delay}, {effect}"
            ));
        }
        Release { wait, ..release }
    }

    /// Gets the operator's confirmation, from `--yes` or by asking. A dry run on a terminal does
    /// not ask: it shows what would happen if the operator agreed.
    async fn confirmation(
        &self,
        context: &Context,
        release: &Release,
        store: &Store,
        plans: &[ReleasePlan],
    ) -> Result<Confirmation, Failure> {
        if self.yes {
            Ok(Confirmation::InAdvance)
        } else if self.dry_run && context.ui.can_ask() {
            Ok(Confirmation::OfThePlan)
        } else {
            confirm::ask(context, release, store, plans, self.always_asks).await
        }
    }

    /// Returns the flags that control how to release, for use in a suggested command.
    fn flags(&self) -> Vec<String> {
        let boolean_flags = [
            (self.disconnect, "--disconnect"),
            (self.force, "--force"),
            (self.no_wait, "--no-wait"),
        ];
        let given = boolean_flags.into_iter().filter(|(is_given, _)| *is_given);
        let wait = self.wait.map(|wait| humantime::format_duration(wait).to_string());
        let options = [
            ("--wait", wait),
            ("--holder", self.holder.clone()),
            ("--reason", self.reason.clone()),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        let given = given.map(|(_, flag)| flag.into());
        given.chain(options.flatten()).chain(self.servers.repeated()).collect()
    }

    /// Returns the names under which the audit log records this release. A stop signal that comes
    /// before a disconnect or a force is not listed separately.
    fn actions(&self) -> &'static [&'static str] {
        match (self.disconnect, self.force) {
            (false, false) => &["signal"],
            (false, true) => &["force"],
            (true, false) => &["disconnect"],
            (true, true) => &["disconnect", "force"],
        }
    }
}

/// Removes the word that `ls` prints before a pid or a server's id.
fn without_its_label(holder: &str) -> String {
    holder.trim_start_matches("pid ").trim_start_matches("server ").into()
}

/// Runs the plans, and prints the result for each upload as it arrives. Writes to the audit log
/// before the plans start and after each one ends.
async fn release_all(
    args: &Args,
    context: &Context,
    store: &Arc<Store>,
    plans: Vec<ReleasePlan>,
    answers: &mut Answers<'_>,
) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let release = answers.release;
    let started = Instant::now();
    let audit = Audit::open(context, "release", store.profile(), args.reason.as_deref())?;
    let actions = args.actions();
    audit.before(plans.iter().flat_map(|plan| changes(actions, plan)))?;
    context.interrupt.listen()?;

    let mut exit = Exit::Done;
    let mut updates = release.run_all(store, plans);
    let progress = ui.progress(None);
    while let Some(update) = updates.recv().await {
        let (plan, result) = match update {
            ReleaseUpdate::End(plan, result) => (plan, result),
            ReleaseUpdate::Step(id, step) => {
                progress
                    .set_message(&format!("{}: {id}", words::step(step, release, store.profile())));
                continue;
            }
        };
        let error = result.as_ref().err().map(ToString::to_string);
        let answer = match result {
            Ok(outcome) => answers.ended(&plan, &outcome, started.elapsed()),
            Err(error) => answers.failed(&plan.id, error, started.elapsed()),
        };
        let words::Record { outcome, peer, .. } = answer.record;
        let ending = || Ending { outcome, error: error.clone(), peer };
        if let Err(error) = audit.after(changes(actions, &plan).map(|change| (change, ending()))) {
            // We make no change that we cannot log, so stop the remaining releases.
            release.cancel.cancel();
            exit = exit.max(ui.report(&error.into()));
        }
        exit = exit.max(print(ui, answer));
    }
    Ok(exit)
}

/// Returns one audit log entry for each of the `actions` on the plan's upload. Returns no entries
/// if the plan already has an outcome, because such a plan changes nothing.
fn changes<'a>(
    actions: &[&'static str],
    plan: &'a ReleasePlan,
) -> impl Iterator<Item = AuditedChange<'a>> {
    let actions = actions.iter().filter(|_| plan.outcome.is_none());
    actions.map(|action| AuditedChange::on(action, &plan.id, None, &plan.targets))
}

/// Prints the result for one upload, as JSON or as text, and returns its exit status.
fn print(ui: &Ui, answer: Answer) -> Exit {
    ui.json(&answer.record);
    ui.flush();
    match answer.telling {
        Telling::Line(line) => ui.say(&line),
        Telling::Failure(failure) => _ = ui.report(&failure),
    }
    answer.exit
}

/// Prints the end of a release of several uploads: the count of each outcome, a warning if a lock
/// was forced, and the most common failure with its hint.
fn print_totals(ui: &Ui, answers: &Answers) {
    ui.say(&answers.totals.line());
    ui.warn_all(Vec::from_iter(answers.warning_after_force()));
    if let Some(failure) = answers.commonest_failure() {
        ui.report(&failure);
    }
}
