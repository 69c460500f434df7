//! Predicts what a release would do, for `--dry-run`.
//!
//! To "ask" a holder means to write a stop signal: an entry in the store that asks the holder to
//! release its lock. To "force" a lock means to remove it without the holder's agreement.

use super::Answers;
use super::outcome::asked;
use crate::engine::release::{ReleaseOutcome, ReleasePlan};
use crate::lock::Span;

/// What the release of one upload would do if this were not a dry run.
pub(super) enum Prediction {
    /// The release would end with this outcome, and change nothing.
    Outcome(ReleaseOutcome),
    /// The release would change something. The first field is the machine-readable name of the
    /// outcome, and the second describes the steps.
    Steps(&'static str, String),
}

impl Answers<'_> {
    /// Returns the steps that the release would take for this plan, or the outcome with which it
    /// would end without changing anything.
    pub(super) fn predict(&self, plan: &ReleasePlan) -> Prediction {
        if let Some(outcome) = &plan.outcome {
            return Prediction::Outcome(outcome.clone());
        }
        if plan.sends_head {
            let steps = "would send each replica a HEAD request, which asks it to let go";
            return Prediction::Steps("would-ask", steps.into());
        }
        let release = self.release;
        let ask = format!("would ask {} to let go", asked(plan));
        // `wait` is `None` with `--no-wait`, which only writes the stop signal.
        let Some(wait) = release.wait.map(Span) else {
            return Prediction::Steps("would-signal", ask);
        };
        // A lock is not forced while we can see a process writing its upload, because a second
        // writer would corrupt the file.
        let would_force = release.may_force(plan) && !plan.is_guarded_by_a_writer();

        if release.disconnect && plan.has_a_servers_lock() {
            let end = "end its client's connection if it is silent and can be identified";
            let first = if release.asks_first(plan, self.profile) {
                format!("{ask}, and after {wait} {end}")
            } else {
                format!("would {end}")
            };
            let otherwise = if would_force { ", or else force it" } else { "" };
            return Prediction::Steps("would-disconnect", first + otherwise);
        }
        let would_signal = plan.asks();
        match (would_signal, would_force) {
            (true, true) => {
                Prediction::Steps("would-force", format!("{ask}, and force it after {wait}"))
            }
            (true, false) => {
                let refusal = match plan.writer().filter(|_| release.force) {
                    Some(writer) => format!(". Nothing would be forced while {writer} is writing"),
                    None => String::new(),
                };
                Prediction::Steps("would-signal", format!("{ask}, and wait up to {wait}{refusal}"))
            }
            (false, _) if let Some(outcome) = ReleaseOutcome::if_unforceable(&plan.targets) => {
                Prediction::Outcome(outcome)
            }
            (false, false) => {
                Prediction::Outcome(ReleaseOutcome::NotForced(plan.writer().cloned()))
            }
            (false, true) => {
                Prediction::Steps("would-force", "would remove the lock at once".into())
            }
        }
    }
}
