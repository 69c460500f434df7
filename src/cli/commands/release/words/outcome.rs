//! The message for each outcome of a release.
//!
//! A hold is a lock that an operator takes to keep the servers away from an upload. A lease is a
//! lock that expires unless its holder renews it. To force a lock means to remove it without the
//! holder's agreement.

use super::Answers;
use super::warnings::activity_and_risk;
use crate::cli::present::{connection, rows};
use crate::engine::Finding;
use crate::engine::release::{Harm, HeadAnswer, ReleaseOutcome, ReleasePlan, WhyNotDisconnected};
use crate::lock::{Span, WayOut};
use crate::sys::host::{EndedConnection, RIGHTS_TO_SEE_OPEN_FILES};

const NOT_CONFIRMED: &str = "not confirmed, so nothing was changed";

impl Answers<'_> {
    /// Returns the outcome's machine-readable name and its message. `after` is how long the release
    /// has waited.
    pub(super) fn describe(
        &self,
        plan: &ReleasePlan,
        outcome: &ReleaseOutcome,
        after: Span,
    ) -> (&'static str, String) {
        let server = self.profile.server;
        // The name of the kind of lock that cannot be forced on this server.
        let unforceable = server.unforceable_lock;
        // The holder that the release asks to stop, such as "pid 42".
        let asked = asked(plan);
        let reason = || plan.targets.first().map_or("", |target| &target.verdict.reason);
        // This is `Some` if we cannot test the lock, and so do not know whether it has a holder.
        let unseen = plan
            .why_holder_is_unseen()
            .map(|why| format!("whether it is held is not known: {why}"));
        match outcome {
            ReleaseOutcome::Disconnected { connection, has_left: true } => (
                "disconnected",
                format!("released after {after}, by ending {}", describe_ended(connection)),
            ),
            ReleaseOutcome::Disconnected { connection, has_left: false } => (
                "disconnected-but-held",
                format!(
                    "the holder had not been seen to leave after {after}, although tuslock ended {}",
                    describe_ended(connection)
                ),
            ),
            ReleaseOutcome::NotDisconnected(cause) => (
                "not-disconnected",
                format!(
                    "still held after {after}, and no connection was ended: {}",
                    why_not_disconnected(plan, cause)
                ),
            ),
            ReleaseOutcome::StillWriting(writer) => {
                let writer =
                    writer.as_ref().map_or("a process on another host".into(), ToString::to_string);
                (
                    "still-writing",
                    format!(
                        "its lock is gone, but {writer} still has the upload open to write, so a resumed request would hang or write at the same time"
                    ),
                )
            }
            ReleaseOutcome::NotForced(writer) => {
                let evidence = match writer {
                    Some(writer) => format!("{writer} still has the upload open to write"),
                    None => "bytes have arrived since this command began".into(),
                };
                (
                    "still-writing",
                    format!("{evidence}, so its lock was not removed: a second writer would corrupt the file"),
                )
            }
            ReleaseOutcome::NotConfirmed(harm) => ("not-confirmed", self.not_confirmed(*harm)),
            ReleaseOutcome::BeganToMove => (
                "not-confirmed",
                "the upload has begun to move, so it was left alone. Any stop signal of ours was withdrawn".into(),
            ),
            ReleaseOutcome::NotStalled => {
                ("not-stalled", "it is not stalled any more, and was left alone".into())
            }
            ReleaseOutcome::Unseen(missing) => {
                ("unknown", format!("whether it is locked is not known: {}", missing.why))
            }
            ReleaseOutcome::NoStopSignal => (
                "no-stop-signal",
                "this server has no stop signal, so its holder cannot be asked. Nothing was changed"
                    .into(),
            ),
            ReleaseOutcome::NotUnderstood => (
                "unknown",
                "its lock belongs to a kind of server that tuslock does not know, so nothing was changed"
                    .into(),
            ),
            ReleaseOutcome::NoSuchUpload => (
                "not-held",
                "there is no such upload and no lock, so nothing was changed. It may have been finished and removed".into(),
            ),
            ReleaseOutcome::NotHeld(_) => {
                ("not-held", "nobody holds the lock, so nothing was changed".into())
            }
            ReleaseOutcome::Left => ("released", format!("released after {after}")),
            ReleaseOutcome::Expired => (
                "expired",
                format!("free after {after}: {asked} never answered, and its lease expired"),
            ),
            ReleaseOutcome::HandedOver(next) => {
                let next = next.as_deref().map_or("a new holder".into(), name_of);
                (
                    "handed-over",
                    format!("released after {after}; {next} has the lock now, and was left alone"),
                )
            }
            ReleaseOutcome::Signalled => (
                "signalled",
                "the stop signal is written, and stays until the holder or a sweep removes it"
                    .into(),
            ),
            ReleaseOutcome::Asked(answers) => (
                "asked",
                format!(
                    "each server that you named has answered a HEAD request, which makes it end its own request for the upload: {}. tuslock cannot see whether there was such a request",
                    list(answers)
                ),
            ),
            ReleaseOutcome::NotFreedByHead(answers) if plan.targets.is_empty() => (
                "head-refused",
                format!("not every replica has accepted a HEAD request: {}", list(answers)),
            ),
            ReleaseOutcome::NotFreedByHead(answers) => (
                "timed-out",
                format!("{asked} still has the upload after a HEAD request: {}", list(answers)),
            ),
            ReleaseOutcome::Forced => ("forced", format!("forced. {}", server.risk_of_force)),
            ReleaseOutcome::Cleared => ("forced", format!("removed {}", reason())),
            ReleaseOutcome::TimedOut { .. } if let Some(unseen) = &unseen => {
                ("timed-out", unseen.clone())
            }
            ReleaseOutcome::Unforceable(_) if let Some(unseen) = &unseen => {
                ("unforceable", format!("nothing was forced, and {unseen}"))
            }
            ReleaseOutcome::TimedOut { is_consumed: true } => (
                "timed-out",
                format!(
                    "still held after {after}: the stop signal is gone, removed by {asked} or by a sweep, but the lock is still there"
                ),
            ),
            ReleaseOutcome::TimedOut { is_consumed: false } => (
                "timed-out",
                format!(
                    "still held after {after}: {asked} did not let go, and the stop signal was withdrawn. {}",
                    server.signal_ignored_by
                ),
            ),
            ReleaseOutcome::HolderUnknown => (
                "holder-unknown",
                format!(
                    "still leased after {after}, and the stop signal is gone. The holder is unknown: it may be the resumed upload, so this run forces nothing"
                ),
            ),
            ReleaseOutcome::OtherHolder(None) => (
                "other-holder",
                "the lock does not name its holder, so --holder cannot match. Nothing was changed"
                    .into(),
            ),
            ReleaseOutcome::OtherHolder(Some(actual)) => (
                "other-holder",
                format!(
                    "held by {}, not by {}. Nothing was changed",
                    name_of(actual),
                    self.holder.unwrap_or_default()
                ),
            ),
            ReleaseOutcome::OperatorHold(owners) => (
                "operator-hold",
                format!(
                    "held by {}. A hold ignores stop signals, so nothing was changed",
                    rows::all_owners(owners)
                ),
            ),
            ReleaseOutcome::Obstructed => {
                ("obstructed", format!("nobody holds the lock, but there is {}", reason()))
            }
            ReleaseOutcome::Unforceable(Some(pid)) => {
                ("unforceable", format!("pid {pid} holds a {unforceable}, which cannot be forced"))
            }
            // An operator's hold has two locks here. We removed its lease, and the other lock
            // (`WithItsHold`) remains until the hold ends. The upload may also have a lock that
            // only its holder can release (`AskOnly`). In that case we removed nothing, so this
            // message is not used.
            ReleaseOutcome::Unforceable(None)
                if plan.has_target(WayOut::WithItsHold) && !plan.has_target(WayOut::AskOnly) =>
            {
                (
                    "unforceable",
                    format!(
                        "its lease was removed, so the hold will end, but the hold still has its {unforceable}"
                    ),
                )
            }
            ReleaseOutcome::Unforceable(None) if plan.targets.iter().any(Finding::is_a_hold) => (
                "unforceable",
                format!("an operator's hold has a {unforceable}, which cannot be forced"),
            ),
            ReleaseOutcome::Unforceable(None) => (
                "unforceable",
                format!(
                    "a process on another host or in another container holds a {unforceable}, which cannot be forced"
                ),
            ),
            ReleaseOutcome::Returned => (
                "returned",
                format!("the lock was removed, but {asked} is alive and has written it again"),
            ),
            ReleaseOutcome::Cancelled => {
                ("interrupted", "interrupted; any stop signal of ours was withdrawn".into())
            }
        }
    }

    /// Returns the message for a release that the operator did not confirm. The message says why a
    /// confirmation was needed.
    fn not_confirmed(&self, harm: Harm) -> String {
        let why = match harm {
            Harm::Interruption(activity) => {
                format!("The upload {}", activity_and_risk(activity, self.profile.server))
            }
            Harm::Disconnect => "Ending a connection needs a confirmation".into(),
            Harm::Force => "Forcing a lock needs a confirmation".into(),
        };
        format!("{NOT_CONFIRMED}. {why}")
    }
}

fn list(answers: &[HeadAnswer]) -> String {
    Vec::from_iter(answers.iter().map(ToString::to_string)).join("; ")
}

/// Describes the connection that was ended. `group_size` is the number of connections that were
/// ended together, because we could not tell which upload each one carried.
fn describe_ended(&EndedConnection { peer, group_size }: &EndedConnection) -> String {
    if group_size == 1 {
        return format!("the connection from {peer}");
    }
    format!(
        "the connection from {peer}. It is one of {group_size} that were ended together, and may have carried another of their uploads"
    )
}

/// Explains why no connection was ended.
fn why_not_disconnected(plan: &ReleasePlan, cause: &WhyNotDisconnected) -> String {
    match (cause, plan.writer()) {
        (WhyNotDisconnected::Stopped, _) => "its process has been stopped".into(),
        (WhyNotDisconnected::Moving, _) => "bytes are arriving".into(),
        (WhyNotDisconnected::Forbidden(error), _) => error.to_string(),
        (WhyNotDisconnected::Unidentified(found), Some(writer)) => {
            connection::describe(found, writer)
        }
        _ if plan.may_miss_the_process => {
            format!("no writer is visible, but {RIGHTS_TO_SEE_OPEN_FILES}")
        }
        _ => "no process here has the upload open to write".into(),
    }
}

/// Returns a name for the lock's holder, for use in a message, such as "pid 42". Returns "the
/// holder" if the plan does not know who that is.
pub(super) fn asked(plan: &ReleasePlan) -> String {
    plan.holder().as_deref().map_or("the holder".into(), name_of)
}

/// Formats a holder for a message: "pid 42" if the holder is a number, and otherwise "holder NAME".
fn name_of(holder: &str) -> String {
    let is_pid = holder.parse::<i32>().is_ok();
    if is_pid { format!("pid {holder}") } else { format!("holder {holder}") }
}
