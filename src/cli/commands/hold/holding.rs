//! Takes, resumes or changes a hold, writes the audit log before and after, and reports the result.
//! A hold is a set of locks that an operator takes to keep servers away from uploads.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::args::Args;
use crate::cli::audit::HoldsAudit;
use crate::cli::commands::unhold;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Suggestions, count, json, rows};
use crate::engine;
use crate::engine::hold::{Consent, Denied, Hold, HoldOutcome, HoldRequest, StoredHold};
use crate::engine::release::{Activity, ReleasePlan};
use crate::error::Hint;
use crate::lock::{Mode, Refusal, Span, UploadId};
use crate::store::Store;

/// We log this outcome if the operator did not agree to interrupt a server's work on the upload.
/// The hold is then not taken.
const NOT_CONFIRMED: &str = "not-confirmed";

/// The JSON record for a durable hold that was taken or changed. A durable hold stays in place
/// after tuslock exits.
#[derive(Serialize)]
#[serde(tag = "type", rename = "hold")]
struct Record<'a> {
    store: &'a str,
    hold: &'a str,
    ids: &'a [UploadId],
    mode: Mode,
    expires_at: Option<String>,
}

/// Everything that one `hold` command needs to take and release its locks.
pub struct Holding<'a> {
    pub audit: HoldsAudit<'a>,
    pub request: HoldRequest,
    pub context: &'a Context,
    pub suggestions: Suggestions,
    pub args: &'a Args,
    pub store: &'a Arc<Store>,
    pub ids: &'a [UploadId],
}

impl Holding<'_> {
    /// Asks the operator whether `--preempt` may interrupt the uploads on which a server is working
    /// now. Fails if the operator declines. Does nothing if there is no such upload. Also does
    /// nothing without a terminal: the hold is then refused later if it needs a confirmation.
    pub async fn ask_before_interrupting(&mut self) -> Result<(), Failure> {
        let Context { ui, interrupt, .. } = self.context;
        if !ui.can_ask() {
            return Ok(());
        }
        let plans = self.request.unconfirmed_interruptions(self.store, self.ids).await?;
        if plans.is_empty() {
            return Ok(());
        }
        ui.warn_all(plans.iter().filter_map(what_would_be_interrupted).collect());
        let question = format!("Interrupt {}?", count(plans.len(), "upload"));
        if ui.confirm(question, interrupt).await? != Some(true) {
            self.audit.before("hold", None).await?;
            self.warn_if_not_logged(self.audit.after("hold", None, Ok(NOT_CONFIRMED)).await);
            let message = "not confirmed, so nothing was changed";
            return Err(Failure::without_hint(Exit::Refused, message));
        }
        self.request.consent = Consent::For(plans.into_iter().map(|plan| plan.id).collect());
        Ok(())
    }

    /// Takes a new hold on all the uploads, waiting up to `--wait`, and records it in the audit
    /// log.
    pub async fn take(&self) -> Result<Hold, Failure> {
        self.logged(None, self.request.take(self.store, self.ids), |hold| Some(hold.id())).await
    }

    /// Takes a hold that lasts for `ttl` even after this process exits, and prints its id.
    pub async fn take_durable(&self, ttl: Duration) -> Result<Exit, Failure> {
        let attempt = self.request.take_durable(self.store, self.ids, ttl);
        let hold = self.logged(None, attempt, |hold| Some(hold)).await?;
        let ui = &self.context.ui;
        let mode = self.request.mode.unwrap_or(Mode::Write);
        // Print the id even with `--quiet`, because the operator needs it to end the hold.
        if ui.is_json() {
            ui.raw_json(&self.record(&hold, mode, ttl));
        } else {
            ui.raw(&format!("{hold}\n"));
        }
        self.announce(&hold, mode, ttl).await;
        if ui.deliver().is_err() {
            return Err(Failure::new(
                Exit::Incomplete,
                format!("the hold {hold} was taken, but its id could not be printed"),
                Hint::command("to end it", &self.command("unhold", &hold)),
            ));
        }
        Ok(Exit::Done)
    }

    /// Attaches this process to an existing durable hold, which means that this process now renews
    /// the locks. Extends the hold if `--ttl` was given, and records the action in the audit log.
    pub async fn resume(&self, stored: &StoredHold) -> Result<Hold, Failure> {
        let attempt = self.request.resume(self.store, stored, self.args.ttl);
        self.logged(Some(&stored.owner.hold), attempt, |_| None).await
    }

    /// Extends an existing hold or changes its mode (what other operators may do during the hold),
    /// and prints how long the hold now lasts. This is `--resume` without a command to run.
    pub async fn alter(&self, stored: &StoredHold) -> Result<Exit, Failure> {
        let owner = &stored.owner;
        if self.args.ttl.is_some() {
            let hold = self.resume(stored).await?;
            // Releasing a resumed hold only detaches this process. The durable hold remains.
            if let Err(denied) = hold.release().await? {
                return Err(self.denial(denied).await);
            }
        } else {
            let attempt = self.request.change_mode(self.store, stored);
            self.logged(Some(&owner.hold), attempt, |()| None).await?;
        }
        let time_left_before = owner.expires_at().since(self.store.clock().earliest());
        let time_left = time_left_before.max(self.args.ttl.unwrap_or_default());
        let mode = self.request.mode.unwrap_or(owner.mode);
        self.context.ui.json(&self.record(&owner.hold, mode, time_left));
        self.announce(&owner.hold, mode, time_left).await;
        Ok(Exit::Done)
    }

    /// Builds the JSON record for a hold that expires after `time_left`.
    fn record<'a>(&'a self, hold: &'a str, mode: Mode, time_left: Duration) -> Record<'a> {
        let expires_at = json::time(self.store.clock().earliest() + time_left);
        Record { store: &self.store.profile().address, hold, ids: self.ids, mode, expires_at }
    }

    /// Tells the operator how long the hold lasts, and how to end it.
    async fn announce(&self, hold: &str, mode: Mode, time_left: Duration) {
        let ui = &self.context.ui;
        let end = self.store.clock().earliest() + time_left;
        let uploads = count(self.ids.len(), "upload");
        ui.note(format!("Holding {uploads} in {mode} mode for {}, until {end}.", Span(time_left)));
        ui.note(Hint::command("To end it", &self.command("unhold", hold)));
        if let Some(warning) = self.store.profile().server.durable_hold_warning {
            ui.warn(warning);
        } else if self.blocks_after_its_expiry().await {
            ui.warn("after it has expired, the hold still keeps 1.x servers out until a sweep or unhold ends it");
        }
    }

    /// Whether the hold's lock shows that it will not end by itself. Only a lock on disk can.
    async fn blocks_after_its_expiry(&self) -> bool {
        let Some(id) = self.ids.first().filter(|_| self.store.profile().host.is_some()) else {
            return false;
        };
        let locks = self.store.inspect(id).await.unwrap_or_default();
        locks.iter().any(|lock| lock.blocks_after_its_expiry)
    }

    /// Returns the command line `tuslock NAME SUBJECT` for this store, for use in a hint.
    fn command(&self, name: &str, subject: &str) -> String {
        self.suggestions.command(name, Some(subject), &[])
    }

    /// Runs `attempt`, which takes or changes a hold, and writes to the audit log before and after
    /// it. `resumed` is the id of the hold if it already exists. Otherwise the function `new_id`
    /// reads the id from the result. If the second write to the log fails, the result is returned
    /// anyway: the hold may now exist, so the operator must learn its id.
    async fn logged<T>(
        &self,
        resumed: Option<&str>,
        attempt: impl Future<Output = HoldOutcome<T>>,
        new_id: fn(&T) -> Option<&str>,
    ) -> Result<T, Failure> {
        let action = if resumed.is_some() { "resume" } else { "hold" };
        self.audit.before(action, resumed).await?;
        let outcome = self.with_progress(attempt).await;
        let is_unconfirmed =
            matches!(outcome, Ok(Err(Denied { refusal: Refusal::NotConfirmed, .. })));
        let granted = self.explain_failure(outcome).await;
        let hold = resumed.or(granted.as_ref().ok().and_then(new_id));
        let ending =
            if is_unconfirmed { Ok(NOT_CONFIRMED) } else { granted.as_ref().map(|_| "held") };
        self.warn_if_not_logged(self.audit.after(action, hold, ending).await);
        granted
    }

    /// Prints the error if writing to the audit log has failed, and lets the `hold` command
    /// continue. Use this when the change is already made, or when our locks must be released
    /// anyway.
    pub fn warn_if_not_logged(&self, logged: Result<(), Failure>) {
        if let Err(failure) = logged {
            self.context.ui.report(&Failure { hint: None, ..failure });
        }
    }

    /// Runs `attempt`, which takes or changes a hold, and shows a progress message until it ends.
    async fn with_progress<T>(&self, attempt: impl Future<Output = T>) -> T {
        let progress = self.context.ui.progress(None);
        let locks = count(self.ids.len(), "lock");
        progress.set_message(&format!("waiting up to {} for {locks}", Span(self.args.wait)));
        attempt.await
    }

    /// Returns the value in `outcome` if the hold was granted. Converts a refusal, an interruption
    /// or a store error to an error for the operator.
    async fn explain_failure<T>(&self, outcome: HoldOutcome<T>) -> Result<T, Failure> {
        match outcome {
            Ok(Ok(granted)) => Ok(granted),
            Ok(Err(_)) if self.request.cancel.is_cancelled() => Err(self.interruption()),
            Ok(Err(denied)) => Err(self.denial(denied).await),
            Err(error) => Err(self.context.interrupt.explain(error.into())),
        }
    }

    /// Returns the error for a `hold` that a signal, such as Ctrl-C, has interrupted.
    pub fn interruption(&self) -> Failure {
        let exit = self.context.interrupt.exit();
        Failure { exit, message: "interrupted; no lock was kept".into(), hint: None }
    }

    /// Converts the engine's refusal to an error with an exit status and a hint.
    async fn denial(&self, Denied { id, refusal, .. }: Denied) -> Failure {
        let has_command = !self.args.command.is_empty();
        match (&refusal, &self.args.resume) {
            (Refusal::Held | Refusal::Busy, _) => {
                let exit = if has_command { Exit::NotInTime } else { Exit::StillHeld };
                self.not_in_time(exit, &id, refusal).await
            }
            (Refusal::NotConfirmed, _) => Failure::new(
                Exit::Refused,
                format!("{id}: {refusal}; no lock was kept"),
                "add --yes to interrupt it, or leave --preempt out to wait until it ends",
            ),
            (Refusal::Attached, Some(hold)) => unhold::attached(&self.suggestions, &id, hold),
            _ => Failure::new(
                if has_command { Exit::Lost } else { Exit::StillHeld },
                format!("{id}: {refusal}"),
                "take a new hold",
            ),
        }
    }

    /// Returns the error for a lock that did not become free within `--wait`. If other operators
    /// hold the upload, the message names them.
    async fn not_in_time(&self, exit: Exit, id: &UploadId, refusal: Refusal) -> Failure {
        let policy = self.store.profile().policy();
        let findings = engine::inspect(self.store, id, &policy).await.unwrap_or_default();
        let blocking = findings.iter().filter(|finding| finding.verdict.blocks);
        let mut owners: Vec<_> =
            blocking.flat_map(|finding| finding.blocking_owners(&policy)).cloned().collect();
        owners.retain(|owner| Some(&owner.hold) != self.args.resume.as_ref());

        let (cause, advice) = if owners.is_empty() && !self.store.has_stop_signals() {
            (refusal.to_string(), "see who it is, and what frees it")
        } else if owners.is_empty() {
            (refusal.to_string(), "--preempt asks a server to let go; see who it is")
        } else {
            let cause = format!("still held by {}", rows::all_owners(&owners));
            (cause, "ask its owner, or wait longer with --wait; see the hold")
        };
        let message = format!("{id}: {cause} after {}; nothing was changed", Span(self.args.wait));
        Failure::new(exit, message, Hint::command(advice, &self.command("show", id.as_str())))
    }
}

/// Returns a warning that says what the server is doing with the upload, and what harm an
/// interruption may do. Returns `None` if the server was not seen to do anything.
fn what_would_be_interrupted(plan: &ReleasePlan) -> Option<String> {
    let harm = match plan.activity? {
        Activity::Moving(idle) => {
            format!("received bytes {} ago, and its client may give up", Span(idle))
        }
        Activity::Complete => "is complete, and the server's work on it may be cancelled".into(),
        Activity::Hook => "is in a hook, and that may be cancelled".into(),
        Activity::Download => "is being downloaded, and the download may be interrupted".into(),
        Activity::Unseen | Activity::Unreadable => {
            "may be receiving bytes, and its client may give up".into()
        }
    };
    Some(format!("{} {harm}", plan.id))
}
