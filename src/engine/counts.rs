//! Counts the artifacts that a scan finds.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Finding;
use crate::lock::{Artifact, Kind, Mechanism, State};

/// Counts of the artifacts that a scan of a store has found.
#[derive(Clone, Debug, Default)]
pub struct ScanCounts {
    states: [u64; State::ALL.len()],
    unreadable: u64,
    oldest_stop: Option<Duration>,
    /// The mechanisms that the servers' locks use. Operators' holds are not included.
    mechanisms: BTreeSet<Mechanism>,
}

impl ScanCounts {
    /// Counts an artifact in `state`.
    pub fn add(&mut self, artifact: &Artifact, state: State) {
        self.states[state as usize] += 1;
        self.unreadable += u64::from(artifact.read_failure().is_some());
        if artifact.kind == Kind::Stop {
            self.oldest_stop = self.oldest_stop.max(artifact.age());
        }
        if artifact.kind == Kind::Lock && !artifact.is_operators() {
            self.mechanisms.extend(artifact.mechanism);
        }
    }

    /// Counts the artifact of each finding, in the state that its verdict gives.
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

    /// The age of the oldest stop signal. A holder removes a signal when it obeys it, so an old
    /// signal has not been obeyed.
    pub fn oldest_stop(&self) -> Option<Duration> {
        self.oldest_stop
    }

    /// Whether the servers' locks use more than one mechanism. Locks of different mechanisms do not
    /// exclude each other.
    pub fn is_mixed(&self) -> bool {
        self.mechanisms.len() > 1
    }
}
