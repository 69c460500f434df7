//! Counts the artifacts that a scan finds. An artifact is one entry of a store, such as a lock or a
//! stop signal (a request to release a lock).

use std::collections::BTreeSet;
use std::time::Duration;

use super::Finding;
use crate::lock::{Artifact, Kind, Mechanism, State};

/// Counts of the artifacts that a scan of a store has found.
#[derive(Clone, Debug, Default)]
pub struct ScanCounts {
    /// The number of artifacts in each state. The index is the state's number.
    states: [u64; State::ALL.len()],
    unreadable: u64,
    has_unseen_locks: bool,
    oldest_stop: Option<Duration>,
    /// The mechanisms (ways of locking) that the servers' locks use. Locks that operators took are
    /// not included, because they say nothing about the servers.
    mechanisms: BTreeSet<Mechanism>,
}

impl ScanCounts {
    /// Counts `artifact`, whose state is `state`. Also updates the number of unreadable artifacts,
    /// the age of the oldest stop signal, and the set of lock mechanisms.
    pub fn add(&mut self, artifact: &Artifact, state: State) {
        self.states[state as usize] += 1;
        self.unreadable += u64::from(artifact.read_failure().is_some());
        self.has_unseen_locks |= artifact.stands_for_unseen_locks();
        if artifact.kind == Kind::Stop {
            self.oldest_stop = self.oldest_stop.max(artifact.age());
        }
        if artifact.kind == Kind::Lock && !artifact.belongs_to_an_operator() {
            self.mechanisms.extend(artifact.mechanism);
        }
    }

    /// Counts the artifact of each finding. A finding is an artifact together with its state.
    pub(crate) fn add_all(&mut self, findings: &[Finding]) {
        for finding in findings {
            self.add(&finding.artifact, finding.verdict.state);
        }
    }

    /// How many artifacts were in `state`.
    pub fn count(&self, state: State) -> u64 {
        self.states[state as usize]
    }

    /// How many artifacts there were.
    pub fn total(&self) -> u64 {
        self.states.iter().sum()
    }

    /// How many artifacts could not be read. They are also counted as unknown.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    /// The age of the oldest stop signal, or `None` if no signal with a known age was found. A
    /// lock's holder removes the signal when it obeys, so an old signal has not been obeyed.
    pub fn oldest_stop(&self) -> Option<Duration> {
        self.oldest_stop
    }

    /// Whether the servers' locks use more than one mechanism. That is a problem, because two
    /// servers with different mechanisms can both lock the same upload at the same time.
    pub fn is_mixed(&self) -> bool {
        self.mechanisms.len() > 1
    }

    /// Whether the store may have locks that the scan could not see.
    pub fn has_unseen_locks(&self) -> bool {
        self.has_unseen_locks
    }
}
