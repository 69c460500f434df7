//! `tuslock hold`

mod command;
mod holding;

use std::ffi::OsString;
use std::time::Duration;

use clap::ArgGroup;

use self::holding::Holding;
use super::unhold;
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::{Audit, HoldsAudit};
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Suggestions, missing};
use crate::cli::supervise::{PASSED_ON, SUSPENDING, Supervisor};
use crate::cli::{Context, interrupt, operator};
use crate::engine::{self, Absence, Consent, HoldRequest};
use crate::lock::{Mode, Span, UploadId};
use crate::store::{Profile, Taker, View};

const HOLD_VARIABLE: &str = "TUSLOCK_HOLD";
/// Shows that a `hold --resume` comes from the command under that hold.
const SESSION_VARIABLE: &str = "TUSLOCK_SESSION";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["ids", "resume"]))]
pub struct Args {
    /// The uploads to hold: all of them or none
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    /// What other operators may do meanwhile; servers are always refused [default: write]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,

    /// How long to wait for all the locks
    #[arg(long, value_name = "T", default_value = "60s", value_parser = args::duration)]
    wait: Duration,

    /// Ask a server that holds a lock to let go
    #[arg(long)]
    preempt: bool,

    /// Let --preempt interrupt an upload that is moving, complete or being downloaded
    #[arg(short, long)]
    yes: bool,

    /// Hold even on a store without conditional writes, where the hold could overwrite a lock that
    /// a server takes at that instant
    #[arg(long)]
    best_effort: bool,

    /// Why, for whoever finds the hold
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,

    /// Make a hold that outlives this process, and print its id; on Java's disk it needs
    /// --mechanism lease
    #[arg(long, requires = "ttl", conflicts_with = "command")]
    detach: bool,

    /// How long a durable hold lasts, from now
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    ttl: Option<Duration>,

    /// Extend a durable hold, change its mode, or run a command under it
    #[arg(long, value_name = "HOLD", conflicts_with = "reason")]
    resume: Option<String>,

    /// How long the locks would outlast a crash of tuslock; Azure allows 15s to 60s
    #[arg(long, value_name = "T", default_value = "30s", value_parser = lease)]
    lease: Duration,

    /// The command to run. It finds the hold's id in TUSLOCK_HOLD
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = args::duration(text)?;
    if !(1..=3600).contains(&lease.as_secs()) {
        return Err("it must be from 1s to 1h".into());
    }
    Ok(lease)
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    args.check()?;
    let supervisor = (!args.command.is_empty()).then(Supervisor::start).transpose();
    let mut supervisor = supervisor.map_err(|cause| {
        let message = format!("cannot start the command's supervisor: {cause}");
        Failure::new(Exit::Incomplete, message, "check that /proc is mounted, and ulimit -u")
    })?;
    let exit = hold(&args, context, &mut supervisor).await;
    if let Some(supervisor) = supervisor {
        supervisor.dismiss().await;
    }
    exit
}

async fn hold(
    args: &Args,
    context: &Context,
    supervisor: &mut Option<Supervisor>,
) -> Result<Exit, Failure> {
    let mut chosen = context.store(Thresholds::default())?;
    chosen.options.timing.lease = args.lease;
    if let Some(supervisor) = supervisor {
        chosen.options.holder_pid = supervisor.pid();
    }
    let store = chosen.open().await?;
    let suggestions = context.suggestions(&chosen);
    let stored = match &args.resume {
        Some(hold) => Some(unhold::find_unbroken(&store, hold).await?),
        None => None,
    };
    let ids = match &stored {
        Some(stored) => stored.uploads.clone(),
        None => find_uploads(args, context, &store, &suggestions).await?,
    };
    if supervisor.is_some() {
        warn_of_a_short_lease(context, store.profile());
    }
    warn_of_the_server(args, context, &store);

    let audit = Audit::open(context, "hold", store.profile(), args.reason.as_deref())?;
    context.interrupt.listen_for(&PASSED_ON)?;
    // Once they are caught they do nothing, whether or not anybody reads them.
    drop(interrupt::catch(&SUSPENDING)?);
    let mut holding = Holding {
        audit: HoldsAudit { audit, view: &store, ids: &ids },
        request: args.request(context),
        suggestions,
        context,
        args,
        store: &store,
        ids: &ids,
    };
    if stored.is_none() {
        holding.ask_before_interrupting().await?;
    }
    let hold = match (&stored, args.ttl) {
        (Some(stored), _) if supervisor.is_none() => return holding.alter(stored).await,
        (Some(stored), _) => holding.resume(stored).await?,
        (None, Some(ttl)) => return holding.take_durable(ttl).await,
        (None, None) => holding.take().await?,
    };
    holding.run_command(hold, supervisor).await
}

/// If the servers would not notice our lock, the hint says how to reach their locks instead.
async fn find_uploads(
    args: &Args,
    context: &Context,
    view: &View,
    suggestions: &Suggestions,
) -> Result<Vec<UploadId>, Failure> {
    let resolved = engine::resolve_all(view, &args.ids).await?;
    let ids = engine::ids_of(&resolved);
    let absence = engine::absence_among(view, &resolved).await?;
    if absence == Some(Absence::NoSuchUpload) {
        context.ui.warn(&missing::warning(&resolved, &view.profile().address));
    }
    let Some(Absence::Unseen(blind_spot)) = absence else { return Ok(ids) };
    let pasted = args.ids.first().map_or("", String::as_str);
    let refusal = Failure::from(engine::useless_hold(&blind_spot.why));
    let hint = missing::workaround(&blind_spot, suggestions, "show", pasted).or(refusal.hint);
    Err(Failure { hint, ..refusal })
}

fn warn_of_the_server(args: &Args, context: &Context, view: &View) {
    if let Some(warning) = view.profile().server.hold_warning {
        context.ui.warn(warning);
    }
    if args.preempt && !view.has_stop_signals() {
        context.ui.warn("this server has no stop signal, so --preempt only waits for it");
    }
}

fn warn_of_a_short_lease(context: &Context, profile: &Profile) {
    if profile.renews_under_a_mutex && !profile.timing.outlasts_an_abandoned_mutex() {
        context.ui.warn(&format!(
            "a lease of {} may be lost: a mutex that a crashed server leaves holds up renewals for {}. The default lease outlasts that",
            Span(profile.timing.lease),
            Span(profile.policy().mutex_break_age())
        ));
    }
}

impl Args {
    fn request(&self, context: &Context) -> HoldRequest {
        HoldRequest {
            user: operator::user(),
            host: operator::host(),
            reason: self.reason.clone(),
            mode: self.mode,
            wait: self.wait,
            preempt: self.preempt,
            consent: if self.yes { Consent::ForAll } else { Consent::Withheld },
            best_effort: self.best_effort,
            cancel: context.interrupt.token(),
            runs_under: std::env::var(SESSION_VARIABLE).ok(),
            taker: Taker::Hold,
        }
    }

    fn check(&self) -> Result<(), Failure> {
        let has_command = !self.command.is_empty();
        let has_ttl = self.ttl.is_some();
        let is_new = self.resume.is_none();
        if !is_new && !has_command && !has_ttl && self.mode.is_none() {
            let hint = "add --ttl to extend the hold, --mode to change it, or -- CMD";
            return Err(Failure::usage("--resume has nothing to do", hint));
        }
        if is_new && !has_command && !self.detach {
            let hint = "add -- CMD, or --detach --ttl 2h";
            return Err(Failure::usage("there is nothing to hold the upload for", hint));
        }
        if is_new && has_ttl && !self.detach {
            let hint = "add --detach, or leave --ttl out";
            return Err(Failure::usage("--ttl is for a durable hold", hint));
        }
        Ok(engine::check_upload_count(self.ids.len())?)
    }
}
