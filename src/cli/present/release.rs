//! How each release ended.

use std::time::Duration;

use serde::Serialize;

use super::{Suggestions, json, rows};
use crate::cli::failure::{Exit, Failure};
use crate::engine::{Release, ReleasePlan, ReleaseStep, Released};
use crate::lock::{Span, UploadId};
use crate::store::{Error, Hint, Profile};

#[derive(Serialize)]
#[serde(tag = "type", rename = "release")]
pub struct Record<'a> {
    store: &'a str,
    id: UploadId,
    pub outcome: &'static str,
    holder: Option<String>,
    message: String,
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

/// What the operator is told of one upload.
pub struct Answer<'a> {
    pub record: Record<'a>,
    pub failure: Option<Failure>,
}

/// Words the answers of one command, and counts them.
pub struct Answers<'a> {
    pub release: &'a Release,
    /// `--holder` as it was typed.
    holder: Option<&'a str>,
    profile: &'a Profile,
    suggestions: &'a Suggestions,
    pub summary: Summary,
}

impl Record<'_> {
    pub fn line(&self) -> String {
        format!("{}: {}", self.id, self.message)
    }
}

impl<'a> Answers<'a> {
    pub fn new(
        release: &'a Release,
        holder: Option<&'a str>,
        profile: &'a Profile,
        suggestions: &'a Suggestions,
    ) -> Self {
        Self { release, holder, profile, suggestions, summary: Summary::default() }
    }

    /// What a dry run says.
    pub fn planned(&mut self, plan: &ReleasePlan) -> Answer<'a> {
        if let Some(settled) = &plan.settled {
            return self.ended(plan, settled, Duration::ZERO);
        }
        let ask = format!("would ask {} to let go", asked(plan));
        let words = match (plan.asks(), self.release.wait.map(Span)) {
            (false, _) => ("would-force", "would remove the lock at once".into()),
            (true, None) => ("would-signal", ask),
            (true, Some(wait)) if self.release.force => {
                ("would-force", format!("{ask}, and force it after {wait}"))
            }
            (true, Some(wait)) => ("would-signal", format!("{ask}, and wait up to {wait}")),
        };
        let record = self.record(&plan.id, plan.holder(), words, Duration::ZERO);
        Answer { record, failure: None }
    }

    pub fn failed(&mut self, id: &UploadId, error: Error, waited: Duration) -> Answer<'a> {
        self.summary.errors += 1;
        let record = self.record(id, None, ("failed", error.to_string()), waited);
        Answer { record, failure: Some(error.into()) }
    }

    pub fn ended(
        &mut self,
        plan: &ReleasePlan,
        released: &Released,
        waited: Duration,
    ) -> Answer<'a> {
        let words = self.describe(plan, released, Span(waited));
        let record = self.record(&plan.id, plan.holder(), words, waited);
        if !released.is_success() {
            self.summary.still_held += 1;
            let hint = self.hint(&plan.id, released);
            let failure = Failure { exit: Exit::StillHeld, message: record.line(), hint };
            return Answer { record, failure: Some(failure) };
        }
        match released {
            Released::NotHeld => self.summary.not_held += 1,
            Released::Signalled => self.summary.still_held += 1,
            _ => self.summary.released += 1,
        }
        Answer { record, failure: None }
    }

    fn record(
        &self,
        id: &UploadId,
        holder: Option<String>,
        (outcome, message): (&'static str, String),
        waited: Duration,
    ) -> Record<'a> {
        let store = &self.profile.address;
        Record { store, id: id.clone(), outcome, holder, message, waited_ms: json::millis(waited) }
    }

    /// The outcome's name for scripts, and its words for people.
    fn describe(
        &self,
        plan: &ReleasePlan,
        released: &Released,
        after: Span,
    ) -> (&'static str, String) {
        let server = self.profile.server;
        let unforceable = server.unforceable_lock;
        let asked = asked(plan);
        let reason = || plan.targets.first().map_or("", |target| &target.verdict.reason);
        match released {
            Released::NotHeld => {
                ("not-held", "nobody holds the lock, so nothing was changed".into())
            }
            Released::Left => ("released", format!("released after {after}")),
            Released::Expired => (
                "expired",
                format!("free after {after}: {asked} never answered, and its lease ran out"),
            ),
            Released::HandedOver(next) => {
                let next = next.as_deref().map_or("a new holder".into(), name_of);
                (
                    "handed-over",
                    format!("released after {after}; {next} has the lock now, and was left alone"),
                )
            }
            Released::Signalled => (
                "signalled",
                "the stop signal is written, and stays until the holder or a sweep removes it"
                    .into(),
            ),
            Released::Forced => ("forced", format!("forced. {}", server.risk_of_force)),
            Released::Cleared => ("forced", format!("removed {}", reason())),
            Released::TimedOut { is_consumed: true } => (
                "timed-out",
                format!(
                    "still held after {after}: the stop signal is gone, taken by {asked} or by a sweep, but the lock is not"
                ),
            ),
            Released::TimedOut { is_consumed: false } => (
                "timed-out",
                format!(
                    "still held after {after}: {asked} did not let go, and the stop signal was withdrawn. {}",
                    server.ignoring_a_signal
                ),
            ),
            Released::HolderUnknown => (
                "holder-unknown",
                format!(
                    "still leased after {after}, and the stop signal is gone. The holder is unknown: it may be the resumed upload, so this run forces nothing"
                ),
            ),
            Released::OtherHolder(None) => (
                "other-holder",
                "the lock does not name its holder, so --holder cannot match. Nothing was changed"
                    .into(),
            ),
            Released::OtherHolder(Some(actual)) => (
                "other-holder",
                format!(
                    "held by {}, not by {}. Nothing was changed",
                    name_of(actual),
                    self.holder.unwrap_or_default()
                ),
            ),
            Released::OperatorHold(owners) => (
                "operator-hold",
                format!(
                    "held by {}. A hold obeys no stop signal, so nothing was changed",
                    rows::all_owners(owners)
                ),
            ),
            Released::Obstructed => {
                ("obstructed", format!("nobody holds the lock, but there is {}", reason()))
            }
            Released::Unforceable(Some(pid)) => {
                ("unforceable", format!("pid {pid} holds a {unforceable}, which cannot be forced"))
            }
            Released::Unforceable(None) => (
                "unforceable",
                format!(
                    "a process on another host or in another container holds a {unforceable}, which cannot be forced"
                ),
            ),
            Released::Returned => (
                "returned",
                format!("the lock was removed, but {asked} is alive and has written it again"),
            ),
            Released::Cancelled => {
                ("interrupted", "interrupted; any stop signal of ours was withdrawn".into())
            }
        }
    }

    fn hint(&self, id: &UploadId, released: &Released) -> Option<Hint> {
        let command = |name, more: &[&str]| self.suggestions.command(name, Some(id.as_str()), more);
        Some(match released {
            Released::Obstructed => {
                Hint::command("to remove it", &command("release", &["--force"]))
            }
            Released::OperatorHold(_) => {
                "ask its owner; unhold ends a durable hold, and release --force any hold".into()
            }
            Released::Unforceable(_) | Released::Returned => {
                "end the client's connection, or restart that server".into()
            }
            Released::TimedOut { .. } | Released::HolderUnknown => Hint::command(
                &format!("{}. Look with", self.profile.server.letting_go_late),
                &command("show", &["--observe", "12s"]),
            ),
            Released::Cancelled => return None,
            _ => Hint::command("see what the holder is doing", &command("show", &[])),
        })
    }
}

pub fn step(step: ReleaseStep, wait: Duration) -> String {
    match step {
        ReleaseStep::Signalled => format!("asked, waiting up to {}", Span(wait)),
        ReleaseStep::Consumed => "signal gone, lock still held".into(),
        ReleaseStep::Forcing => "forcing".into(),
        ReleaseStep::Watching(period) => format!("removed, watching for {}", Span(period)),
    }
}

/// Whom the plan asks to let go.
fn asked(plan: &ReleasePlan) -> String {
    plan.holder().as_deref().map_or("the holder".into(), name_of)
}

fn name_of(holder: &str) -> String {
    let is_pid = holder.parse::<i32>().is_ok();
    if is_pid { format!("pid {holder}") } else { format!("holder {holder}") }
}
