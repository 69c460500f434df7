//! What a release may do only after the operator has said yes.

use std::time::Duration;

use super::{Release, ReleaseOutcome, ReleasePlan};

/// How far the operator has agreed to a release that can do harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confirmation {
    /// Nothing is forced, and no upload that is moving, complete or being downloaded is interrupted.
    #[default]
    None,
    /// The operator has seen the plan and agreed to it. An upload that was stalled in the plan is
    /// left alone if it starts to move.
    OfThePlan,
    /// The operator has agreed in advance, whatever the uploads are doing.
    InAdvance,
}

/// What a holder is doing that is no stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The last bytes came this long ago.
    Moving(Duration),
    Complete,
    /// The holder runs a hook, though the upload does not look complete.
    Hook,
    Download,
}

/// A step that needs the operator's yes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Interruption(Activity),
    Disconnect,
    Force,
}

impl Release {
    /// What the operator must agree to before `plan` is carried out.
    pub(crate) fn harm_of(&self, plan: &ReleasePlan) -> Option<Harm> {
        let interruption = plan.activity.map(Harm::Interruption);
        let harm = interruption.or(self.disconnect.then_some(Harm::Disconnect));
        harm.or(self.force.then_some(Harm::Force)).filter(|_| plan.outcome.is_none())
    }

    /// Settles `plan` as not confirmed if it needs a yes that the operator has not given.
    pub(crate) fn refuse_if_unconfirmed(&self, plan: ReleasePlan) -> ReleasePlan {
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
