//! An artifact (one entry of a store, such as a lock) together with its verdict (our conclusion
//! about its state). The engine bases its decisions on these pairs.

use crate::lock::{Artifact, Kind, Owner, Policy, State, Verdict, WayOut, judge};

/// An artifact together with its verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The entry that was read from the store.
    pub artifact: Artifact,
    /// The artifact's state, such as held or stale (old and unused), at the time when it was read.
    pub verdict: Verdict,
}

impl Finding {
    /// Creates the finding for `artifact`. The verdict is for the time when the artifact was read,
    /// and not for the current time.
    pub fn new(artifact: Artifact, policy: &Policy) -> Self {
        Self { verdict: judge(&artifact, artifact.seen_at, policy), artifact }
    }

    /// Whether the artifact is a lock that is held, or whose state is unknown.
    pub fn may_be_held(&self) -> bool {
        self.artifact.kind == Kind::Lock
            && matches!(self.verdict.state, State::Held | State::Unknown)
    }

    /// Whether this entry stands for locks that cannot be seen. The reason in its verdict says why.
    pub fn stands_for_unseen_locks(&self) -> bool {
        self.artifact.stands_for_unseen_locks()
    }

    /// Whether the artifact is a hold (a lock that an operator took), live or expired. A hold can
    /// consist of a lease (a record with an expiry time) and an additional kernel lock. This method
    /// is true only for the lease, so that the hold is not counted twice.
    pub(crate) fn is_a_hold(&self) -> bool {
        self.artifact.belongs_to_an_operator() && !self.artifact.is_part_of_a_hold
    }

    /// Whether we know that the lock's holder is busy, and is not waiting for bytes from the
    /// client. For example, it may be running a hook (application code that the server runs). False
    /// if the holder is gone.
    pub(crate) fn is_not_waiting_for_bytes(&self) -> bool {
        self.artifact.is_not_waiting_for_bytes && !self.verdict.is_orphaned
    }

    /// Whether this is the expired hold of a command that was killed, such as an earlier prune. On
    /// some servers such a hold blocks requests until it is removed, but a new hold replaces it.
    pub(crate) fn is_left_by_a_dead_command(&self) -> bool {
        let owners = self.artifact.owners();
        let has_no_durable_owner = owners.iter().all(|owner| owner.durable_until.is_none());
        self.verdict.state == State::Stale && !owners.is_empty() && has_no_durable_owner
    }

    /// Whether the artifact may keep a server from taking the lock.
    pub(crate) fn is_in_the_way(&self) -> bool {
        self.verdict.way_out.is_some()
    }

    /// Whether `way_out` is the action that ends this artifact. Examples are asking its holder to
    /// release it, and removing it by force (without asking the holder).
    pub(crate) fn ends_by(&self, way_out: WayOut) -> bool {
        self.verdict.way_out == Some(way_out)
    }

    /// Returns the owners that keep the servers from taking the lock. An owner is an operator's
    /// hold, as recorded in the lock. Normally returns the owners that have not expired. If all
    /// have expired, returns all of them, because an expired hold can still block the servers.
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
