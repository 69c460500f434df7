//! The right to remove one artifact, in the very state in which it was judged.

use std::sync::Arc;

use super::{Artifact, Policy, State, Timestamp, Verdict, judge};

/// What a removal needs. Only a stale verdict or a forced release makes one.
#[derive(Clone, Debug)]
pub struct Permit {
    grounds: Arc<Grounds>,
    needs_no_guard: bool,
}

#[derive(Debug)]
struct Grounds {
    artifact: Artifact,
    verdict: Verdict,
    /// The policy under which the artifact must still be stale. A forced removal has none.
    policy: Option<Policy>,
}

impl Permit {
    /// A permit if `artifact` is stale at `now`, or when it was seen if that is earlier: its
    /// holder may have renewed since. Either way `seen` is told its state.
    pub fn if_stale(
        artifact: Artifact,
        now: Timestamp,
        policy: &Policy,
        seen: impl FnOnce(&Artifact, State),
    ) -> Option<Self> {
        let verdict = judge(&artifact, now.min(artifact.seen_at), policy);
        seen(&artifact, verdict.state);
        if verdict.state != State::Stale {
            return None;
        }
        let grounds = Arc::new(Grounds { artifact, verdict, policy: Some(*policy) });
        Some(Self { grounds, needs_no_guard: false })
    }

    pub(crate) fn forced(artifact: Artifact, verdict: Verdict) -> Self {
        let grounds = Arc::new(Grounds { artifact, verdict, policy: None });
        Self { grounds, needs_no_guard: true }
    }

    /// Returns the same permit, with [`Permit::needs_no_guard`] set.
    pub(crate) fn needing_no_guard(self) -> Self {
        Self { needs_no_guard: true, ..self }
    }

    /// The artifact as it was judged.
    pub fn artifact(&self) -> &Artifact {
        &self.grounds.artifact
    }

    /// The verdict on it.
    pub fn verdict(&self) -> &Verdict {
        &self.grounds.verdict
    }

    /// Whether the operator forced this removal, so that the lock may be held.
    pub fn is_forced(&self) -> bool {
        self.grounds.policy.is_none()
    }

    /// Whether a store that has no guard for this removal may go ahead without one. That is so if
    /// the operator asked for it, if the artifact blocks servers, or if its upload is complete or
    /// gone. A store that does have a guard still uses it.
    pub fn needs_no_guard(&self) -> bool {
        self.needs_no_guard
    }

    /// Whether the permit still stands for `fresh`, the same entry read again. A store asks this
    /// under its guard, just before it removes.
    pub fn covers(&self, fresh: &Artifact) -> bool {
        let is_stale = |policy| judge(fresh, fresh.seen_at, &policy).state == State::Stale;
        fresh.version == self.grounds.artifact.version
            && fresh.evidence == self.grounds.artifact.evidence
            && self.grounds.policy.is_none_or(is_stale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Kind;
    use crate::lock::fixtures::{NOW, artifact, lease_until};

    #[test]
    fn old_evidence_of_a_live_lock_never_ripens() {
        let held = artifact(Kind::Lock, lease_until(20_000), 10_000);
        let an_hour_later = NOW.shifted(3_600_000);
        assert!(Permit::if_stale(held, an_hour_later, &Policy::default(), |_, _| {}).is_none());
    }

    #[test]
    fn a_permit_covers_only_what_was_judged() {
        let judged = artifact(Kind::Lock, lease_until(-300_000), 330_000);
        let permit = Permit::if_stale(judged.clone(), NOW, &Policy::default(), |_, _| {}).unwrap();
        assert!(permit.covers(&judged));

        let rewritten = Artifact { version: "other".into(), ..judged.clone() };
        let renewed = Artifact { evidence: lease_until(-200_000), ..judged.clone() };
        let clock_stepped_back = Artifact { seen_at: NOW.shifted(-400_000), ..judged };
        for fresh in [rewritten, renewed, clock_stepped_back] {
            assert!(!permit.covers(&fresh), "{fresh:?}");
        }
    }
}
