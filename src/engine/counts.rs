//! Counts of what has been seen.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Finding;
use crate::lock::{Artifact, Kind, Mechanism, State};

/// What a pass over a store has seen.
#[derive(Clone, Debug, Default)]
pub struct ScanCounts {
    states: [u64; State::ALL.len()],
    unreadable: u64,
    oldest_stop: Option<Duration>,
    /// Those of the servers' own locks.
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

    /// How many of the unknown ones could not be read.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    /// The age of the oldest stop signal. A holder that answers one removes it.
    pub fn oldest_stop(&self) -> Option<Duration> {
        self.oldest_stop
    }

    /// Whether servers left locks of two mechanisms, which do not exclude each other.
    pub fn is_mixed(&self) -> bool {
        self.mechanisms.len() > 1
    }
}
