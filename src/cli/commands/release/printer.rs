//! How each release ended, in words and in JSON.

use serde::Serialize;
use tokio::time::Instant;

use super::Args;
use crate::cli::failure::{Exit, Failure};
use crate::cli::output::{Ui, json};
use crate::cli::stores::Choice;
use crate::engine::{ReleasePlan, Released};
use crate::lock::{Span, UploadId};

pub const FORCE_RISK: &str = "Forcing does not stop a live writer: it may go on writing for 10 s, on older servers for longer, beside the next one.";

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
pub struct Summary {
    released: u64,
    not_held: u64,
    still_held: u64,
    errors: u64,
}

pub struct Printer<'a> {
    pub ui: &'a Ui,
    pub args: &'a Args,
    pub choice: &'a Choice,
    pub store: &'a str,
    pub summary: Summary,
    pub exit: Exit,
    pub started: Instant,
}

impl Printer<'_> {
    fn record(&self, id: &UploadId, holder: Option<String>, outcome: &'static str, message: &str) {
        let waited_ms = json::millis(self.started.elapsed());
        self.ui.json(&Record { store: self.store, id, outcome, holder, message, waited_ms });
        self.ui.flush();
    }

    fn say(&self, plan: &ReleasePlan, outcome: &'static str, message: &str) {
        self.record(&plan.id, holder(plan), outcome, message);
        self.ui.say(&format!("{}: {message}", plan.id));
    }

    pub fn plan(&mut self, plan: &ReleasePlan) {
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

    pub fn error(&mut self, id: &UploadId, failure: Failure) {
        self.summary.errors += 1;
        self.record(id, None, "failed", &failure.message);
        self.exit = self.exit.max(self.ui.report(&failure));
    }

    pub fn outcome(&mut self, plan: &ReleasePlan, released: &Released) {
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

    pub fn describe(&self, plan: &ReleasePlan, released: &Released) -> (&'static str, String) {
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
            Released::TimedOut { is_consumed: true } => ("timed-out", format!("still held after {after}: the stop signal is gone, taken by {asked} or by a sweep, but the lock is not")),
            Released::TimedOut { is_consumed: false } => ("timed-out", format!("still held after {after}: {asked} did not let go, and the stop signal was withdrawn. Servers before 1.0.0-3.2, and requests without a body, never react")),
            Released::HolderUnknown => ("holder-unknown", format!("still leased after {after}, and the stop signal is gone. The holder is unknown: it may be the resumed upload, so this run forces nothing")),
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
            Released::TimedOut { .. } | Released::HolderUnknown => format!(
                "a server that is blocked reading a silent client lets go only when that connection ends or times out, and a cloud holder may drain for 55 s. Look with: {}",
                command("show", &["--observe", "12s"])
            ),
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
