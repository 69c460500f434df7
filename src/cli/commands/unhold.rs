//! `tuslock unhold` ends a durable hold. A hold is a lock that an operator takes on one or more
//! uploads, to keep the servers from writing to them. A durable hold comes from `hold --detach`,
//! and stays in the store after that command has exited.

use serde::Serialize;

use crate::cli::args;
use crate::cli::audit::{Audit, HoldsAudit};
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Suggestions, count};
use crate::cli::settings::Use;
use crate::engine::hold::StoredHold;
use crate::engine::{self, Ability};
use crate::error::Hint;
use crate::lock::{Artifact, Owner, Refusal, UploadId};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// The hold's id, which hold --detach printed; ls also shows this id
    hold: String,

    /// The reason to record in the audit log
    #[arg(long, value_name = "TEXT", value_parser = args::reason)]
    reason: Option<String>,
}

/// The JSON record for a hold that was ended.
#[derive(Serialize)]
#[serde(tag = "type", rename = "unhold")]
struct Record<'a> {
    store: &'a str,
    hold: &'a str,
    ids: &'a [UploadId],
}

/// Runs `tuslock unhold`: ends a durable hold, and records that in the audit log. The hold is
/// removed even if it did not protect its uploads the whole time, but the command then returns an
/// error.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let spec = context.store(Use { changes: true, ..Use::default() }).await?;
    let store = spec.open().await?;
    let suggestions = context.suggestions(&spec);
    let stored = find(&store, &args.hold, &suggestions).await?;
    context.interrupt.listen()?;
    let hold = &*stored.owner.hold;
    let audit = Audit::open(context, "unhold", store.profile(), args.reason.as_deref())?;
    let audit = HoldsAudit { audit, view: &store, ids: &stored.uploads };
    audit.before("unhold", Some(hold)).await?;
    let ended = end(&store, &stored, &suggestions).await;
    // The hold has ended even if the log fails now, so the operator must still get the result.
    let logged = audit.after("unhold", Some(hold), ended.as_ref().map(|()| "ended")).await;
    let exit =
        logged.map_or_else(|it| context.ui.report(&Failure { hint: None, ..it }), |()| Exit::Done);
    ended.map_err(|failure| context.interrupt.explain(failure))?;

    // If the hold expired, or is missing from one of its uploads, tell the operator that the
    // uploads were unprotected for a while. There is one exception: on some stores an expired hold
    // still blocks the servers. On those stores, the hold only needs to be present on all its
    // uploads. `is_whole` checks that.
    let kept_servers_out = stored.is_whole() && store.profile().holds_outlive_expiry;
    if !kept_servers_out && let Some(why_broken) = stored.why_broken(&store) {
        let hint = "the rest of the hold was removed; check whether a server wrote to the uploads meanwhile";
        return Err(Failure::usage(why_broken, hint));
    }
    context.ui.json(&Record { store: &store.profile().address, hold, ids: &stored.uploads });
    context.ui.say(&format!("Ended {hold} on {}.", count(stored.uploads.len(), "upload")));
    if let Some(next) = stored.uploads.first().map(|id| next_owner(&store, id))
        && let Some(Owner { hold, user, host, .. }) = next.await
    {
        context.ui.say(&format!("The lock has passed to {user}@{host}, whose hold is {hold}."));
    }
    Ok(exit)
}

/// Returns a hold that has the upload now. That hold may have shared the lock, or waited for it.
async fn next_owner(store: &Store, id: &UploadId) -> Option<Owner> {
    let findings = engine::inspect(store, id, &store.profile().policy()).await.ok()?;
    let locks = findings.iter().filter(|it| it.verdict.blocks);
    locks.flat_map(|it| it.artifact.owners()).next().cloned()
}

/// Removes the hold from all its uploads. Fails if the engine refuses, for example because a
/// command is running under the hold.
async fn end(store: &Store, stored: &StoredHold, suggestions: &Suggestions) -> Result<(), Failure> {
    stored.end(store).await?.map_err(|denied| match denied.refusal {
        Refusal::Attached => attached(suggestions, &denied.id, &stored.owner.hold),
        _ => Failure::new(Exit::StillHeld, denied.to_string(), "run it again"),
    })
}

/// Finds the hold with this id in the store. Fails if there is none, or if we cannot tell.
async fn find(store: &Store, hold: &str, suggestions: &Suggestions) -> Result<StoredHold, Failure> {
    store.learn_clock().await?;
    if let Some(stored) = StoredHold::find(store, hold).await? {
        return Ok(stored);
    }
    // No hold can exist beside a server that locks in memory.
    if !store.identity().locks_in_memory() {
        Ability::SeeLocks.check(store)?;
    }
    if let Some(mistake) = names_a_held_upload(store, hold, suggestions).await {
        return Err(mistake);
    }
    let address = &store.profile().name;
    Err(Failure::usage(
        format!("there is no hold {hold:.40} in {address}: it has ended, or never existed"),
        "ls lists each hold with its id",
    ))
}

/// If `text` names an upload that an operator holds, returns the error that says so.
async fn names_a_held_upload(
    store: &Store,
    text: &str,
    suggestions: &Suggestions,
) -> Option<Failure> {
    let upload = engine::resolve_one(store, text).await.ok()?.id;
    let findings = engine::inspect(store, &upload, &store.profile().policy()).await.ok()?;
    let mut locks = findings.iter().filter(|it| it.verdict.blocks).map(|it| &it.artifact);
    let (lead, subject) = match locks.clone().flat_map(Artifact::owners).next() {
        Some(Owner { hold, .. }) => {
            (format!("its hold is {hold}, which may cover other uploads too"), hold.as_str())
        }
        None if locks.any(Artifact::belongs_to_an_operator) => {
            ("its hold has no id, and ends with its command".into(), upload.as_str())
        }
        None => return None,
    };
    let show = suggestions.command("show", Some(subject), &[]);
    let hint = Hint::command(&format!("{lead}. To see that hold"), &show);
    Some(Failure::usage(format!("{upload} is an upload, and not a hold"), hint))
}

/// Finds the hold with this id. Fails if the hold does not exist, has expired, or is missing from
/// one of the uploads that it locked.
pub async fn find_unbroken(
    store: &Store,
    hold: &str,
    suggestions: &Suggestions,
) -> Result<StoredHold, Failure> {
    let stored = find(store, hold, suggestions).await?;
    stored.check_is_unbroken(store)?;
    Ok(stored)
}

/// Returns the error for a hold that cannot be changed because a command is running under it.
pub fn attached(suggestions: &Suggestions, upload: &UploadId, hold: &str) -> Failure {
    Failure::new(
        Exit::StillHeld,
        "a command is still running under the hold",
        Hint::command(
            "wait for that command to end; if it has died, the hold is free again when its --lease has run out. To end the hold and its command now",
            &suggestions.force_hold(upload, hold),
        ),
    )
}
