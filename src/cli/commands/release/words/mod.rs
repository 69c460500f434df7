//! The output of `release`: the result for each upload, and the totals.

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
use crate::engine::release::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
use crate::lock::{Span, UploadId};
use crate::store::{Error, Profile};

/// The result for one upload, as a JSON record, as text, and as an exit status.
pub struct Answer<'a> {
    pub record: Record<'a>,
    pub telling: Telling,
    pub exit: Exit,
}

/// The result for one upload, as text for the operator.
pub enum Telling {
    /// A line of normal output.
    Line(String),
    /// An error message, with a hint on what to do next.
    Failure(Failure),
}

/// Builds the result ([`Answer`]) for each upload of one `release` command, and keeps the totals.
pub struct Answers<'a> {
    pub release: &'a Release,
    /// The value of `--holder`, exactly as the operator typed it.
    pub holder: Option<&'a str>,
    /// The flags needed to repeat this release, except those that select the uploads.
    pub flags: Vec<String>,
    /// The id, URL or other text that the operator typed, if there was exactly one.
    pub pasted: Option<&'a str>,
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    /// Whether the command covers several uploads. If so, each upload gets only a short line, and a
    /// single hint is printed after the totals.
    pub is_about_several: bool,
    pub totals: Totals,
}

impl<'a> Answers<'a> {
    /// Returns the predicted result for one upload in a dry run, and adds it to the totals.
    pub fn planned(&mut self, plan: &ReleasePlan) -> Answer<'a> {
        match self.predict(plan) {
            dry_run::Prediction::Outcome(outcome) => self.ended(plan, &outcome, Duration::ZERO),
            dry_run::Prediction::Steps(name, steps) => {
                let record = self.record(&plan.id, plan.holder(), (name, steps), Duration::ZERO);
                self.totals.count_outcome_name(name);
                Answer { telling: Telling::Line(record.line()), record, exit: Exit::Done }
            }
        }
    }

    /// Returns the result for an upload whose release failed with an error, and adds it to the
    /// totals.
    pub fn failed(&mut self, id: &UploadId, error: Error, waited: Duration) -> Answer<'a> {
        let record = self.record(id, None, ("failed", error.to_string()), waited);
        let failure = Failure::from(error);
        let exit = failure.exit;
        self.totals.count_error(&record, &failure);
        // The outcome name "failed" explains nothing, so add the cause to the short line.
        let telling = if self.is_about_several {
            Telling::Line(format!("{}: {}", record.short_line(), record.message))
        } else {
            Telling::Failure(failure)
        };
        Answer { record, telling, exit }
    }

    /// Returns the result for an upload whose release ended with `outcome`, and adds it to the
    /// totals.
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

    /// Returns a warning about the risk of forcing, or `None` if no lock was forced (removed
    /// without its holder's agreement). A release of several uploads prints this warning once at
    /// the end, because the short line for each upload does not mention the risk.
    pub fn warning_after_force(&self) -> Option<String> {
        self.totals.has_forced_a_lock().then(|| self.profile.server.risk_of_force.into())
    }

    /// Returns the most common failure, with one hint for all the uploads that had it. Returns
    /// `None` if no upload failed.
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

    /// Builds the JSON record for one upload, from the name and the message of its outcome.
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

/// Returns the exit status for the outcome of one upload's release.
fn exit_of(outcome: &ReleaseOutcome) -> Exit {
    match outcome {
        _ if outcome.is_success() => Exit::Done,
        _ if outcome.lacks_confirmation() => Exit::Refused,
        _ => Exit::StillHeld,
    }
}

/// Returns the progress message for a step of a release.
pub fn step(step: ReleaseStep, release: &Release, profile: &Profile) -> String {
    let wait = release.wait.unwrap_or_default();
    match step {
        // "Asked" means that we have written the stop signal, an entry in the store that asks the
        // holder to release its lock. `signal_cost` is `None` if that signal does not harm the
        // clients of this server. A disconnect follows the signal only in that case.
        ReleaseStep::Signalled if release.disconnect && profile.server.signal_cost.is_none() => {
            format!("asked, and disconnecting after {}", Span(wait))
        }
        ReleaseStep::Signalled => format!("asked, waiting up to {}", Span(wait)),
        ReleaseStep::Consumed => "signal gone, lock still held".into(),
        ReleaseStep::Forcing => "forcing".into(),
        ReleaseStep::Watching(period) => format!("removed, watching for {}", Span(period)),
    }
}
