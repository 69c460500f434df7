//! An artifact with the verdict on it, which is all that the engine goes by.

use std::time::Duration;

use crate::lock::{Artifact, Kind, Owner, Policy, State, Verdict, WayOut, judge};

/// An artifact with the verdict on it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was seen.
    pub artifact: Artifact,
    /// What it meant at that moment.
    pub verdict: Verdict,
}

impl Finding {
    /// Judges an artifact as of the moment at which it was seen.
    pub fn new(artifact: Artifact, policy: &Policy) -> Self {
        Self { verdict: judge(&artifact, artifact.seen_at, policy), artifact }
    }

    /// Whether it is a lock that is held, or may be.
    pub fn may_be_held(&self) -> bool {
        self.artifact.kind == Kind::Lock
            && matches!(self.verdict.state, State::Held | State::Unknown)
    }

    /// If this finding stands for all the locks of a store whose locks cannot be seen, why that is so.
    pub fn why_locks_are_unseen(&self) -> Option<&str> {
        self.artifact.why_locks_are_unseen()
    }

    /// How long it is held for unless it is renewed, where that is recorded.
    pub fn time_left(&self) -> Option<Duration> {
        let expiry = self.artifact.expires_at().filter(|_| self.verdict.state == State::Held)?;
        Some(expiry.since(self.artifact.seen_at))
    }

    /// Whether it is an operator's hold, live or not. A lock that only goes with one is not.
    pub(crate) fn is_a_hold(&self) -> bool {
        self.artifact.is_operators() && !self.artifact.is_part_of_a_hold
    }

    /// Whether a live holder is seen to do something else than wait for bytes.
    pub(crate) fn is_at_other_work(&self) -> bool {
        self.artifact.is_at_other_work && !self.verdict.is_orphaned
    }

    pub(crate) fn is_in_the_way(&self) -> bool {
        self.verdict.way_out.is_some()
    }

    pub(crate) fn ends_by(&self, way_out: WayOut) -> bool {
        self.verdict.way_out == Some(way_out)
    }

    /// The operators who keep the servers out: the live ones, or all of a hold that has expired
    /// and does so still.
    pub(crate) fn blocking_owners(&self, policy: &Policy) -> Vec<&Owner> {
        let owners = self.artifact.owners().iter();
        let is_live = |owner: &&Owner| owner.is_live(self.artifact.seen_at, policy);
        let live: Vec<_> = owners.clone().filter(is_live).collect();
        if live.is_empty() { owners.collect() } else { live }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Mode;
    use crate::lock::fixtures::{artifact, hold_until, owner};

    #[test]
    fn a_lease_that_outlasts_its_owners_still_names_them() {
        let policy = Policy::default();
        let expired = owner("h-1", Mode::Write, -60_000);
        let lock = artifact(Kind::Lock, hold_until(20_000, expired.clone()), 0);
        assert_eq!(Finding::new(lock, &policy).blocking_owners(&policy), [&expired]);
    }
}
