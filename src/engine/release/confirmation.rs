//! Decides when a release, which frees an upload's lock, needs the operator's confirmation.

use super::{Confirmation, Harm, Release, ReleaseOutcome, ReleasePlan};

impl Release {
    /// Returns the harm that running `plan` could do, which the operator must agree to first. If
    /// there are several, an interrupted request comes first, then a disconnect, then a forced
    /// removal. Returns `None` if the plan does no harm, or if it already has an outcome and so
    /// will not run.
    pub fn harm_of(&self, plan: &ReleasePlan) -> Option<Harm> {
        let interruption = plan.activity.map(Harm::Interruption);
        let harm = interruption.or(self.disconnect.then_some(Harm::Disconnect));
        harm.or(self.force.then_some(Harm::Force)).filter(|_| plan.outcome.is_none())
    }

    /// Sets the outcome of `plan` to "not confirmed" if the plan needs a confirmation that the
    /// operator has not given.
    pub fn refuse_if_unconfirmed(&self, plan: ReleasePlan) -> ReleasePlan {
        match self.harm_of(&plan) {
            Some(harm) if self.confirmation == Confirmation::None => {
                plan.settle(ReleaseOutcome::NotConfirmed(harm))
            }
            _ => plan,
        }
    }

    /// Decides what happens if the upload receives bytes while `plan` runs. Returns `Some(outcome)`
    /// if the release must then stop with that outcome, and `None` if the release continues.
    pub(super) fn outcome_if_it_moves(&self, plan: &ReleasePlan) -> Option<ReleaseOutcome> {
        if self.stalled_for.is_some() {
            return Some(ReleaseOutcome::NotStalled);
        }
        // A disconnect ends a client's connection, and is meant for a client that sends nothing. So
        // the release stops if bytes arrive, even if the operator agreed in advance.
        let is_agreed = self.confirmation == Confirmation::InAdvance && !self.disconnect;
        // If the upload was already active in the plan, the operator has agreed to interrupt it.
        (plan.activity.is_none() && !is_agreed).then_some(ReleaseOutcome::BeganToMove)
    }
}
