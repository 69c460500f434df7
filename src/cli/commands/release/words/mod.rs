//! How each release ended.

mod dry_run;
mod hint;
mod outcome;
mod totals;
mod warnings;

use std::time::Duration;

use self::totals::Setback;
pub use self::totals::{Record, Totals};
pub use self::warnings::warnings;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Suggestions, json};
use crate::engine::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
use crate::lock::{Span, UploadId};
use crate::store::{Error, Profile};

/// What the operator is told of one upload.
pub struct Answer<'a> {
    pub record: Record<'a>,
    pub telling: Telling,
    pub exit: Exit,
}

/// The form that an answer takes for people.
pub enum Telling {
    /// A line of the result.
    Line(String),
    /// An error with its next step.
    Failure(Failure),
}

/// Words the answers of one command, and counts them.
pub struct Answers<'a> {
    pub release: &'a Release,
    /// `--holder` as it was typed.
    pub holder: Option<&'a str>,
    /// The flags that repeat this release, without those that select its uploads.
    pub flags: Vec<String>,
    /// What the operator gave for the upload, if there is just one.
    pub pasted: Option<&'a str>,
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    /// With several uploads each gets only a short line, and one next step follows the totals.
    pub is_about_several: bool,
    pub totals: Totals,
}

impl<'a> Answers<'a> {
    /// What a dry run says.
    pub fn planned(&mut self, plan: &ReleasePlan) -> Answer<'a> {
        match self.predict(plan) {
            dry_run::Prediction::Outcome(outcome) => self.ended(plan, &outcome, Duration::ZERO),
            dry_run::Prediction::Steps(name, steps) => {
                let record = self.record(&plan.id, plan.holder(), (name, steps), Duration::ZERO);
                self.totals.count_line(name);
                Answer { telling: Telling::Line(record.line()), record, exit: Exit::Done }
            }
        }
    }

    pub fn failed(&mut self, id: &UploadId, error: Error, waited: Duration) -> Answer<'a> {
        let record = self.record(id, None, ("failed", error.to_string()), waited);
        let failure = Failure::from(error);
        let exit = failure.exit;
        self.totals.count_error(&record, &failure);
        // The name of this outcome says nothing, so the line has the cause.
        let telling = if self.is_about_several {
            Telling::Line(format!("{}: {}", record.short_line(), record.message))
        } else {
            Telling::Failure(failure)
        };
        Answer { record, telling, exit }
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
        self.totals.count_outcome(&record, plan, outcome);
        let exit = exit_of(outcome);
        let telling = match exit {
            _ if self.is_about_several => Telling::Line(record.short_line()),
            Exit::Done => Telling::Line(record.line()),
            _ => {
                let ids = std::slice::from_ref(&plan.id);
                let hint = self.hint(plan, ids, outcome);
                Telling::Failure(Failure { exit, message: record.line(), hint })
            }
        };
        Answer { record, telling, exit }
    }

    /// The short lines leave out what a force risks, so a run over several uploads says it once.
    pub fn warning_after_force(&self) -> Option<String> {
        self.totals.has_forced_a_lock().then(|| self.profile.server.risk_of_force.into())
    }

    /// The failure that most uploads of the run had, with the next step for all of them.
    pub fn commonest_failure(&self) -> Option<Failure> {
        let failures = self.totals.commonest_failure()?;
        let (exit, hint) = match &failures.first {
            Setback::Error(failure) => (failure.exit, failure.hint.clone()),
            Setback::Outcome(plan, outcome) => {
                (exit_of(outcome), self.hint(plan, &failures.ids, outcome))
            }
        };
        Some(Failure { exit, message: failures.message(), hint })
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

fn exit_of(outcome: &ReleaseOutcome) -> Exit {
    match outcome {
        _ if outcome.is_success() => Exit::Done,
        _ if outcome.lacks_confirmation() => Exit::Refused,
        _ => Exit::StillHeld,
    }
}

pub fn step(step: ReleaseStep, release: &Release, profile: &Profile) -> String {
    let wait = release.wait.unwrap_or_default();
    match step {
        ReleaseStep::Signalled if release.disconnect && profile.server.signal_cost.is_none() => {
            format!("asked, and disconnecting after {}", Span(wait))
        }
        ReleaseStep::Signalled => format!("asked, waiting up to {}", Span(wait)),
        ReleaseStep::Consumed => "signal gone, lock still held".into(),
        ReleaseStep::Forcing => "forcing".into(),
        ReleaseStep::Watching(period) => format!("removed, watching for {}", Span(period)),
    }
}
