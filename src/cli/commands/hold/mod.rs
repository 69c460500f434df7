//! `tuslock hold`: takes a hold, which is a set of locks that keeps servers away from uploads.

mod args;
mod command;
mod holding;

pub use self::args::Args;
use self::holding::Holding;
use super::unhold;
use crate::cli::audit::{Audit, HoldsAudit};
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::interrupt;
use crate::cli::settings::Use;
use crate::cli::supervise::{PASSED_ON, SUSPENDING, Supervisor};
use crate::engine::{self, Ability, Resolved};
use crate::lock::{Span, UploadId};
use crate::store::{Profile, View};

/// The environment variable that passes the hold's id to the command.
const HOLD_VARIABLE: &str = "TUSLOCK_HOLD";

/// Runs `tuslock hold`. If there is a command to run, first starts the [`Supervisor`], a second
/// process that ends the command if the hold is lost or tuslock dies.
pub async fn run(mut args: Args, context: &Context) -> Result<Exit, Failure> {
    args.take_ids_with_a_dash();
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

/// Opens the store, and does one of three things. It takes a durable hold, changes an existing
/// hold, or runs the command under a new or resumed hold. A durable hold stays after tuslock exits.
/// `supervisor` is the process that will run the command, and is `None` if there is no command.
async fn hold(
    args: &Args,
    context: &Context,
    supervisor: &mut Option<Supervisor>,
) -> Result<Exit, Failure> {
    let mut spec = context.store(Use { changes: true, ids: &args.ids, ..Use::default() }).await?;
    spec.options.timing.lease = args.lease;
    if let Some(supervisor) = supervisor {
        // A lock file of the tusd server names a pid, and the lock is valid only while that process
        // lives. We use the supervisor's pid, because the supervisor outlives the command even if
        // tuslock dies.
        spec.options.holder_pid = supervisor.pid();
    }
    let store = spec.open().await?;
    let suggestions = context.suggestions(&spec);
    let stored = match &args.resume {
        Some(hold) => Some(unhold::find_unbroken(&store, hold, &suggestions).await?),
        None => None,
    };
    let ids = match &stored {
        Some(stored) => stored.uploads.clone(),
        None => find_uploads(args, context, &store).await?,
    };
    if supervisor.is_some() {
        warn_of_a_short_lease(context, store.profile());
    }
    warn_about_server_limits(args, context, &store);

    let audit = Audit::open(context, "hold", store.profile(), args.reason.as_deref())?;
    context.interrupt.listen_for(&PASSED_ON)?;
    // Catch the signals that suspend a process, such as Ctrl-Z, because tuslock cannot renew its
    // locks while it is suspended. We do not need the stream that `catch` returns: the signals are
    // still caught after the stream is dropped.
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

/// Returns the ids of the uploads that the arguments name. Prints the whole id of each upload that
/// was given only by the start of its id.
async fn find_uploads(
    args: &Args,
    context: &Context,
    view: &View,
) -> Result<Vec<UploadId>, Failure> {
    Ability::Hold.check(view)?;
    let resolved = engine::resolve_all(view, &args.ids).await?;
    for Resolved { id, abbreviation, .. } in &resolved {
        if let Some(start) = abbreviation {
            context.ui.note_aside(&format!("{start} is the upload {id}"));
        }
    }
    Ok(engine::ids_of(&resolved))
}

/// Warns about the limits of a hold on this kind of server.
fn warn_about_server_limits(args: &Args, context: &Context, view: &View) {
    if let Some(warning) = view.profile().server.hold_warning {
        context.ui.warn(warning);
    }
    if args.preempt && !view.has_stop_signals() {
        context.ui.warn("this server has no stop signal, so --preempt only waits for it");
    }
}

/// Warns if the lease is too short for this store. The lease is how long a lock stays valid without
/// a renewal. On some stores we must take a mutex to renew a lease. A server that crashes can leave
/// that mutex locked for a while. A short lease could expire during that time.
fn warn_of_a_short_lease(context: &Context, profile: &Profile) {
    if profile.renews_under_a_mutex && !profile.timing.outlasts_an_abandoned_mutex() {
        context.ui.warn(&format!(
            "a lease of {} may be lost: if a crashed server leaves a mutex behind, renewals are blocked for {}. The default lease is longer than that",
            Span(profile.timing.lease),
            Span(profile.policy().mutex_break_age())
        ));
    }
}
