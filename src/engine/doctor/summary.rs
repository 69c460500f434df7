//! What one scan of a store shows about its health.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::{Finding, ScanCounts};
use crate::lock::{Kind, Policy, Span, State, UploadId, ends_implausibly_late};
use crate::store::{Check, Generation, Server};

/// The maximum length of [`ScanSummary::unheld`]. For each upload in that list, `doctor` later
/// checks whether the folder of its lock is writable.
const FOLDERS_SAMPLED: usize = 50;

/// The counts and examples that one scan has collected. Most methods turn them into one check.
#[derive(Default)]
pub(super) struct ScanSummary {
    counts: ScanCounts,
    /// The server versions that wrote the entries. A generation is a range of versions.
    generations: BTreeSet<Generation>,
    /// A sample of the uploads whose lock nobody holds.
    pub unheld: Vec<UploadId>,
    /// How far the timestamp of the newest artifact is in the future. An artifact is an entry of
    /// the store, such as a lock.
    pub furthest_ahead: Duration,
    /// The leases (locks with an expiry time) that expire implausibly far in the future.
    late_leases: Examples,
    /// The foreign entries (not written by a server) with the name of a lock. They block that lock.
    obstacles: Examples,
    /// The uploads that a process is writing although it holds no lock.
    writers_without_lock: Examples,
}

/// How often a problem was seen, and the name of the first artifact that had it.
#[derive(Default)]
struct Examples {
    count: u64,
    first: Option<String>,
}

impl Examples {
    /// Counts one more artifact with the problem, and keeps its name if it is the first.
    fn add(&mut self, name: &str) {
        self.first.get_or_insert_with(|| name.into());
        self.count += 1;
    }
}

impl ScanSummary {
    /// Counts one finding (an artifact and its state), and records any problem that it shows.
    pub fn add(&mut self, Finding { artifact, verdict }: &Finding, server: &Server) {
        self.counts.add(artifact, verdict.state);
        let ahead = artifact.written_at.map(|written| written.since(artifact.seen_at));
        self.furthest_ahead = self.furthest_ahead.max(ahead.unwrap_or_default());
        if ends_implausibly_late(artifact) {
            self.late_leases.add(&artifact.name);
        }
        if artifact.is_obstacle() {
            self.obstacles.add(&artifact.name);
        }
        if artifact.kind == Kind::Lock
            && verdict.state != State::Held
            && self.unheld.len() < FOLDERS_SAMPLED
        {
            self.unheld.extend(artifact.id.clone());
        }
        if artifact.is_writer_without_lock() {
            self.writers_without_lock.add(&artifact.name);
        } else if artifact.belongs_to_an_operator() {
            self.generations.insert(Generation::without_flaw("operators' holds"));
        } else {
            self.generations.extend((server.generation)(artifact));
        }
    }

    /// Returns a check that passes if every entry of the store at `address` could be read.
    pub fn reachable(&self, address: &str) -> Check {
        const NAME: &str = "reachable";
        match self.counts.unreadable() {
            0 => Check::pass(NAME, format!("listed {address}, entries: {}", self.counts.total())),
            unread => Check::fail(
                NAME,
                format!("entries of {address} that could not be read: {unread}"),
                "ls --state unknown shows the cause",
            ),
        }
    }

    /// Returns a check that warns if a foreign entry (not written by a server) has the name of a
    /// lock. It also warns if an upload is being written without a lock. Otherwise the check lists
    /// the server versions that wrote the locks, and warns if one of these versions has a known
    /// problem.
    pub fn check_layout(&self) -> Check {
        const NAME: &str = "layout";
        if let Examples { count, first: Some(first) } = &self.obstacles {
            let finding =
                format!("foreign entries that have the name of a lock: {count}, such as {first}");
            return Check::warn(NAME, finding, "release ID --force removes one");
        }
        if let Examples { count, first: Some(first) } = &self.writers_without_lock {
            let finding =
                format!("uploads that are written with no lock: {count}, such as {first}");
            return Check::warn(NAME, finding, "show ID names the writer");
        }
        if self.generations.is_empty() {
            return Check::pass(
                NAME,
                "there are no locks right now, so the servers' generation cannot be detected",
            );
        }
        let names: Vec<&str> = self.generations.iter().map(|generation| generation.seen).collect();
        let seen = format!("seen: {}", names.join(", "));
        match self.generations.iter().find_map(|generation| generation.flaw) {
            Some(flaw) => Check::warn(NAME, format!("{seen}. {}", flaw.what), flaw.fix),
            None => Check::pass(NAME, seen),
        }
    }

    /// Returns a check that warns if the servers use two lock mechanisms (ways of locking). Two
    /// servers could then lock the same upload at the same time.
    pub fn check_mixed_mechanisms(&self, server: &Server) -> Check {
        const NAME: &str = "mixed-mechanisms";
        match &server.mixture {
            Some(mixture) if self.counts.is_mixed() => {
                let finding =
                    format!("there are {}, and the two do not exclude each other", mixture.both);
                Check::warn(NAME, finding, mixture.fix)
            }
            _ => Check::pass(NAME, "at most one mechanism was seen"),
        }
    }

    /// Returns a check that warns if the oldest stop signal is at least `policy.stop_age` old. A
    /// stop signal is an entry that asks a lock's holder to release the lock.
    pub fn check_stop_signals(&self, policy: &Policy) -> Check {
        match self.counts.oldest_stop().filter(|&age| age >= policy.stop_age) {
            None => Check::pass("stop-signals", "no stop signal is overdue"),
            Some(age) => Check::warn(
                "stop-signals",
                format!(
                    "a stop signal is {} old: its holder has not obeyed it, or it was left behind",
                    Span(age)
                ),
                "ls --kind stop lists them, show ID explains why, and sweep removes them",
            ),
        }
    }

    /// Warns if a lease expires implausibly far in the future, which suggests a wrong server clock.
    pub fn check_expiry_times(&self) -> Check {
        const NAME: &str = "expiries";
        let Examples { count, first: Some(first) } = &self.late_leases else {
            return Check::pass(NAME, "no lease ends implausibly late");
        };
        let finding = format!("leases that end implausibly late: {count}, such as {first}");
        Check::warn(
            NAME,
            finding,
            "correct the servers' clocks; release ID --force frees the upload",
        )
    }
}
