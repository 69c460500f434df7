//! How each release ended.

mod hint;
mod outcome;

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;

use self::outcome::asked;
use super::{Suggestions, json};
use crate::cli::failure::{Exit, Failure};
use crate::engine::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep, Released};
use crate::lock::{Span, UploadId, WayOut};
use crate::store::{Error, Profile};

#[derive(Serialize)]
#[serde(tag = "type", rename = "release")]
pub struct Record<'a> {
    store: &'a str,
    id: UploadId,
    pub outcome: &'static str,
    holder: Option<String>,
    message: String,
    waited_ms: Option<i64>,
    /// The client whose connection was ended.
    pub peer: Option<SocketAddr>,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    released: u64,
    not_held: u64,
    still_held: u64,
    not_stalled: u64,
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
    pub holder: Option<&'a str>,
    /// What the operator gave for the upload, if there is just one.
    pub pasted: Option<&'a str>,
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    pub summary: Summary,
}

impl Record<'_> {
    pub fn line(&self) -> String {
        format!("{}: {}", self.id, self.message)
    }
}

impl<'a> Answers<'a> {
    /// What a dry run says.
    pub fn planned(&mut self, plan: &ReleasePlan) -> Answer<'a> {
        if let Some(outcome) = &plan.outcome {
            return self.ended(plan, outcome, Duration::ZERO);
        }
        let ask = format!("would ask {} to let go", asked(plan));
        let mut disconnect =
            "end its client's connection if that is silent and identified".to_owned();
        if self.release.may_force(plan) {
            disconnect += ", or else force it";
        }
        let words = match (plan.asks(), self.release.wait.map(Span)) {
            (false, _) if self.release.disconnect && !self.profile.server.has_stop_signal() => {
                ("would-disconnect", format!("would {disconnect}"))
            }
            (false, _) if plan.has_target(WayOut::AskOnly) => {
                return self.ended(plan, &Released::Unforceable(None).into(), Duration::ZERO);
            }
            (false, _) => ("would-force", "would remove the lock at once".into()),
            (true, None) => ("would-signal", ask),
            (true, Some(wait)) if self.release.disconnect => {
                ("would-disconnect", format!("{ask}, and after {wait} {disconnect}"))
            }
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
        outcome: &ReleaseOutcome,
        waited: Duration,
    ) -> Answer<'a> {
        let words = self.describe(plan, outcome, Span(waited));
        let record =
            Record { peer: outcome.peer(), ..self.record(&plan.id, plan.holder(), words, waited) };
        if !outcome.released().is_success() {
            self.summary.still_held += 1;
            let hint = self.hint(plan, outcome);
            let failure = Failure { exit: Exit::StillHeld, message: record.line(), hint };
            return Answer { record, failure: Some(failure) };
        }
        match outcome {
            ReleaseOutcome::NotStalled => self.summary.not_stalled += 1,
            ReleaseOutcome::Common(Released::NotHeld) => self.summary.not_held += 1,
            ReleaseOutcome::Common(Released::Signalled) => self.summary.still_held += 1,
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
        let waited_ms = json::millis(waited);
        Record { store, id: id.clone(), outcome, holder, message, waited_ms, peer: None }
    }
}

pub fn step(step: ReleaseStep, release: &Release) -> String {
    let wait = release.wait.unwrap_or_default();
    match step {
        ReleaseStep::Signalled if release.disconnect => {
            format!("asked, and disconnecting after {}", Span(wait))
        }
        ReleaseStep::Signalled => format!("asked, waiting up to {}", Span(wait)),
        ReleaseStep::Consumed => "signal gone, lock still held".into(),
        ReleaseStep::Forcing => "forcing".into(),
        ReleaseStep::Watching(period) => format!("removed, watching for {}", Span(period)),
    }
}
