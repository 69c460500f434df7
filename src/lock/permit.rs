//! A permit allows the removal of one artifact (a lock or a related entry in a store). The permit
//! is valid only while the artifact stays exactly as it was when we judged it.
//!
//! To *judge* an artifact is to decide its state, and the result is a *verdict*. An artifact is
//! *stale* if it is old and nobody holds it. To *force* a release is to remove a lock without
//! asking its holder.

use std::sync::Arc;

use super::{Artifact, Policy, State, Timestamp, Verdict, judge};

/// Permission to remove one artifact. A permit is created only if the artifact was judged stale, or
/// if the operator forces a release.
#[derive(Clone, Debug)]
pub struct Permit {
    grounds: Arc<Grounds>,
    needs_no_guard: bool,
}

/// The artifact and the verdict on which a permit is based.
#[derive(Debug)]
struct Grounds {
    artifact: Artifact,
    verdict: Verdict,
    /// The age limits by which the artifact must still be stale when it is removed. `None` for a
    /// forced removal.
    policy: Option<Policy>,
}

impl Permit {
    /// Returns a permit if `artifact` is stale. Always calls `on_judged` with the artifact and its
    /// state, whether or not it is stale.
    ///
    /// The artifact is judged at `now` or at the time when it was read, whichever is earlier. Its
    /// holder may have renewed it after that read.
    pub fn if_stale(
        artifact: Artifact,
        now: Timestamp,
        policy: &Policy,
        on_judged: impl FnOnce(&Artifact, State),
    ) -> Option<Self> {
        let verdict = judge(&artifact, now.min(artifact.seen_at), policy);
        on_judged(&artifact, verdict.state);
        if verdict.state != State::Stale {
            return None;
        }
        let grounds = Arc::new(Grounds { artifact, verdict, policy: Some(*policy) });
        Some(Self { grounds, needs_no_guard: false })
    }

    /// Creates a permit for a forced release, whatever the verdict is.
    pub(crate) fn forced(artifact: Artifact, verdict: Verdict) -> Self {
        let grounds = Arc::new(Grounds { artifact, verdict, policy: None });
        Self { grounds, needs_no_guard: true }
    }

    /// Returns the same permit, but allows the removal even if the store cannot stop a server from
    /// taking the lock at the same time. See [`Permit::needs_no_guard`].
    pub(crate) fn needing_no_guard(self) -> Self {
        Self { needs_no_guard: true, ..self }
    }

    /// Returns the artifact as it was when it was judged.
    pub fn artifact(&self) -> &Artifact {
        &self.grounds.artifact
    }

    /// Returns the verdict on the artifact.
    pub fn verdict(&self) -> &Verdict {
        &self.grounds.verdict
    }

    /// Whether the operator forced this removal. If so, the lock may still be held.
    pub fn is_forced(&self) -> bool {
        self.grounds.policy.is_none()
    }

    /// Whether the store may remove the artifact even without a guard. A guard is a way to stop a
    /// server from taking the lock during the removal.
    ///
    /// True if the operator allowed such a removal or forced the release. Also true if the artifact
    /// blocks servers, or if its upload is complete or gone. A store that does have a guard still
    /// uses it.
    pub fn needs_no_guard(&self) -> bool {
        self.needs_no_guard
    }

    /// Whether the permit is still valid for `fresh`, the result of reading the same entry again. A
    /// store calls this just before the removal, while it keeps servers from changing the entry.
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
    fn old_evidence_of_a_live_lock_never_becomes_stale() {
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
