//! What a release may do only after the operator has said yes.

use super::{Release, ReleaseOutcome, ReleasePlan};
use crate::engine::{Confirmation, Harm};

impl Release {
    /// What the operator must agree to before `plan` is carried out.
    pub fn harm_of(&self, plan: &ReleasePlan) -> Option<Harm> {
        let interruption = plan.activity.map(Harm::Interruption);
        let harm = interruption.or(self.disconnect.then_some(Harm::Disconnect));
        harm.or(self.force.then_some(Harm::Force)).filter(|_| plan.outcome.is_none())
    }

    /// Settles `plan` as not confirmed if it needs a yes that the operator has not given.
    pub fn refuse_if_unconfirmed(&self, plan: ReleasePlan) -> ReleasePlan {
        match self.harm_of(&plan) {
            Some(harm) if self.confirmation == Confirmation::None => {
                plan.settle(ReleaseOutcome::NotConfirmed(harm))
            }
            _ => plan,
        }
    }

    /// The outcome with which the release of `plan` stops if bytes arrive. `None` if it goes on.
    pub(super) fn outcome_if_it_moves(&self, plan: &ReleasePlan) -> Option<ReleaseOutcome> {
        if self.stalled_for.is_some() {
            return Some(ReleaseOutcome::NotStalled);
        }
        // Whoever asks for a disconnect means a silent client, even with a yes in advance.
        let is_agreed = self.confirmation == Confirmation::InAdvance && !self.disconnect;
        (plan.activity.is_none() && !is_agreed).then_some(ReleaseOutcome::BeganToMove)
    }
}
