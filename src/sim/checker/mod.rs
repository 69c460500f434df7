//! Finds the moments at which a lock failed (the violations) in the history of a simulation. The
//! checker knows nothing about scenarios, engines or stores.
//!
//! A replica is a simulated server or a simulated operator, and an operator's lock is called a
//! hold. Each write adds one to a value that only the lock protects. So if no write is lost, the
//! value equals the number of writes.

mod clients;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use self::clients::Traffic;
use super::fairness::Fairness;
use super::history::LockKind;
use super::{Act, History, Record};
use crate::lock::Span;
use crate::store::Exclusion;

/// The counts, wait times and violations that the checker found in a history.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// How often a replica got a lock.
    pub acquisitions: u64,
    /// How often a wait for a lock timed out.
    pub timeouts: u64,
    /// How often a replica got a lock that another replica still had in a conflicting mode.
    pub overlaps: u64,
    /// How many writes were made.
    pub writes: u64,
    /// How many writes are missing from the final values.
    pub lost_writes: u64,
    /// How many writes were made while another replica had the lock, where at least one of the two
    /// replicas was an operator.
    pub writes_beside_holds: u64,
    /// How often an operator starved: the operator waited for a write hold, and too many operators
    /// who asked later got the lock first.
    pub starved_writers: u64,
    /// How many writes were prevented because the replica found that it had lost its lock.
    pub stopped_writes: u64,
    /// How many offsets were reported to clients.
    pub offsets: u64,
    /// How many of the reported offsets left out bytes that had already been received.
    pub wrong_offsets: u64,
    /// How many holders died.
    pub crashes: u64,
    /// How many abandoned locks and related entries were removed by a cleanup (a sweep).
    pub swept: u64,
    /// How many requests failed.
    pub errors: u64,
    /// The times from asking for a lock to getting it.
    pub waits: Spread,
    /// The times from when one replica stopped holding a lock until a waiting replica got that
    /// lock.
    pub handovers: Spread,
    /// Every failure that was found, such as an overlap, a lost write or a failed resume.
    pub violations: Vec<Violation>,
}

/// Measured durations, in ascending order.
#[derive(Clone, Debug, Default)]
pub struct Spread(Vec<Duration>);

impl Spread {
    /// Returns the given percentile of the samples, for example the median if `percent` is 50.
    /// Returns `None` if there are no samples.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }

    /// Returns all samples, in ascending order.
    pub fn samples(&self) -> &[Duration] {
        &self.0
    }
}

/// A moment at which the lock failed.
#[derive(Clone, Debug)]
pub struct Violation {
    pub(crate) kind: ViolationKind,
    /// The acquisition or the write that should not have happened.
    pub record: Record,
    /// The other replica involved: the one that also held the lock, lost its write, or kept waiting
    /// while too many later requests got the lock.
    pub other: usize,
    /// The assumption of the protocol that was broken at that moment. `None` means that no broken
    /// assumption explains the failure, so the store or our locking code is at fault.
    pub breach: Option<Breach>,
}

/// The way in which the lock failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ViolationKind {
    /// Two replicas had the lock at the same time, in conflicting modes.
    Overlap,
    /// A replica overwrote a value that it had not read.
    LostWrite,
    /// A replica wrote while another had the lock, and at least one of the two was an operator.
    WriteBesideHold,
    /// An operator waited to write, and too many operators who asked later got the lock first.
    Starvation,
    /// A real server reported more bytes than any client had sent.
    WrongOffset,
    /// A client could not resume its upload on a real server.
    FailedResume,
    /// The real servers do not use the store that the operator named.
    WrongStore,
}

/// An assumption of the protocol that was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// A holder had been frozen for this long, so its lease may have expired. A lease is a lock
    /// that expires unless its holder renews it.
    Pause(Duration),
    /// The clocks of the two replicas were this far apart.
    Skew(Duration),
    /// The store ignores a condition that the replicas rely on.
    IgnoredCondition,
    /// The store has no conditional writes, and a request took longer than the jitter (the random
    /// pause between writing a lease and reading it back).
    Latency,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause(time) => {
                write!(f, "a holder was frozen for {}, past its lease", Span(*time))
            }
            Self::Skew(skew) => {
                write!(f, "their clocks were {} apart, more than the margin", Span(*skew))
            }
            Self::IgnoredCondition => f.write_str("the store ignores a condition that was assumed"),
            Self::Latency => {
                f.write_str("without conditional writes, a request took longer than the jitter")
            }
        }
    }
}

/// What the checker knows about one upload, from the records that it has read so far.
#[derive(Default)]
struct UploadState {
    /// The number of each replica that has the lock, and the kind of its lock.
    holders: Vec<(usize, LockKind)>,
    waiting_since: BTreeMap<usize, Duration>,
    /// When a replica last stopped holding the lock. Cleared by the next acquisition.
    vacated_at: Option<Duration>,
    writes: u64,
    /// The value from the latest write.
    value: u64,
    last_writer: usize,
    /// The replicas that have frozen since they last got the lock. Each entry has the time when the
    /// replica froze, and the time when it continued (`None` if it is still frozen).
    pauses: BTreeMap<usize, (Duration, Option<Duration>)>,
    /// The replicas that are operators and not servers.
    operators: BTreeSet<usize>,
    fairness: Fairness,
    traffic: Traffic,
}

/// Finds the violations in `history`, and measures its waits.
pub fn check(history: &History) -> Report {
    let mut report = Report::default();
    let mut uploads = BTreeMap::<usize, UploadState>::new();
    for record in &history.records {
        let state = uploads.entry(record.upload).or_default();
        Step { history, record, state, report: &mut report }.apply();
    }
    for state in uploads.values() {
        report.writes += state.writes;
        report.lost_writes += state.writes.saturating_sub(state.value);
    }
    report.waits.0.sort();
    report.handovers.0.sort();
    report
}

/// Applies one record to the state of its upload and to the report.
struct Step<'a> {
    history: &'a History,
    record: &'a Record,
    state: &'a mut UploadState,
    report: &'a mut Report,
}

impl Step<'_> {
    /// Updates the upload's state and the report's counts with this record, and adds any violation
    /// that the record shows.
    fn apply(mut self) {
        let Record { at, replica, lock_kind, .. } = *self.record;
        if lock_kind != LockKind::ServersLock {
            self.state.operators.insert(replica);
        }
        for starved in self.state.fairness.observe(self.record, self.history) {
            self.report.starved_writers += 1;
            self.violation(ViolationKind::Starvation, starved);
        }
        match self.record.act {
            Act::Asked => {
                self.state.waiting_since.insert(replica, at);
            }
            Act::Acquired => self.acquired(),
            Act::Wrote(value) => self.wrote(value),
            Act::Reported(offset) => {
                // The correct offset is the number of writes so far. An offset also counts as wrong
                // if several replicas have the lock, because another one may be writing.
                let is_wrong = offset != self.state.writes || self.state.holders.len() > 1;
                self.report.offsets += 1;
                self.report.wrong_offsets += u64::from(is_wrong);
            }
            Act::Released | Act::Lost | Act::Crashed => {
                self.report.stopped_writes += u64::from(self.record.act == Act::Lost);
                self.report.crashes += u64::from(self.record.act == Act::Crashed);
                self.state.holders.retain(|&(holder, _)| holder != replica);
                self.state.vacated_at = Some(at);
            }
            Act::Paused => {
                self.state.pauses.insert(replica, (at, None));
            }
            Act::Resumed => {
                self.state.pauses.entry(replica).and_modify(|(_, resumed)| *resumed = Some(at));
            }
            Act::TimedOut => self.report.timeouts += 1,
            Act::Swept => self.report.swept += 1,
            Act::Failed(_) => self.report.errors += 1,
            Act::Client(ref act) => self.client(act),
            Act::GaveUp | Act::Interrupted => {}
        }
    }

    /// Handles a record in which a replica got the lock. Reports an overlap if the lock is still
    /// held in a conflicting mode, and measures how long the replica waited.
    fn acquired(&mut self) {
        let Record { at, replica, lock_kind, .. } = *self.record;
        self.report.acquisitions += 1;
        self.state.pauses.remove(&replica);
        // If an operator acquires a hold that it already has, it only changed the mode, so drop the
        // old entry. If a server acquires a lock that it already has, that is an overlap.
        self.state
            .holders
            .retain(|&(holder, held)| holder != replica || held == LockKind::ServersLock);
        let conflicts = |(_, held): &&(usize, LockKind)| !held.mode().shares_with(lock_kind.mode());
        if let Some(&(other, _)) = self.state.holders.iter().find(conflicts) {
            self.report.overlaps += 1;
            self.violation(ViolationKind::Overlap, other);
        }
        self.state.holders.push((replica, lock_kind));

        let asked_at = self.state.waiting_since.remove(&replica).unwrap_or(at);
        self.report.waits.0.push(at - asked_at);
        if let Some(vacated_at) = self.state.vacated_at.take().filter(|&end| asked_at < end) {
            self.report.handovers.0.push(at - vacated_at);
        }
    }

    /// Handles a record in which a replica wrote `value`. Reports a violation if the write
    /// conflicts with an operator's hold, or if it overwrites a value that the replica had not
    /// read.
    fn wrote(&mut self, value: u64) {
        let Record { replica, lock_kind, .. } = *self.record;
        let conflicts_with_hold = |&&(holder, held): &&(usize, LockKind)| {
            holder != replica
                && (held != LockKind::ServersLock || lock_kind != LockKind::ServersLock)
        };
        if let Some(&(other, _)) = self.state.holders.iter().find(conflicts_with_hold) {
            self.report.writes_beside_holds += 1;
            self.violation(ViolationKind::WriteBesideHold, other);
        }
        if value != self.state.value + 1 {
            self.violation(ViolationKind::LostWrite, self.state.last_writer);
        }
        self.state.value = value;
        self.state.last_writer = replica;
        self.state.writes += 1;
    }

    /// Records a violation between this record's replica and the `other` one. Also records which
    /// broken assumption (the breach) explains the violation, if any does.
    fn violation(&mut self, kind: ViolationKind, other: usize) {
        let breach_by_store = match self.history.exclusion {
            Exclusion::IgnoredCondition => Some(Breach::IgnoredCondition),
            Exclusion::Jitter => Some(Breach::Latency),
            Exclusion::Atomic => None,
        };
        let breach = self.breach_by_servers(other).or(breach_by_store);
        self.report.violations.push(Violation { kind, record: self.record.clone(), other, breach });
    }

    /// Returns the pause or clock difference (skew) that explains a violation between two servers,
    /// or `None` if there is none.
    ///
    /// Also returns `None` if an operator is involved. An operator must stay safe despite pauses
    /// and clock differences. For this, tuslock ends the operator's command before the hold
    /// expires, and uses the store's clock.
    fn breach_by_servers(&self, other: usize) -> Option<Breach> {
        let pair = [self.record.replica, other];
        if pair.iter().any(|replica| self.state.operators.contains(replica)) {
            return None;
        }
        let timing = &self.history.timing;
        let pauses = pair.iter().filter_map(|replica| self.state.pauses.get(replica));
        let longest = pauses.map(|&(from, to)| to.unwrap_or(self.record.at) - from).max();
        // A holder renews its lease often, so at least two thirds of the lease time always remain.
        // So only a pause of at least that length can make the lease expire.
        if let Some(pause) = longest.filter(|&pause| pause >= timing.lease * 2 / 3) {
            return Some(Breach::Pause(pause));
        }
        let skew_of = |replica| self.history.skews_ms.get(replica).copied().unwrap_or(0_i64);
        let skew = Duration::from_millis(skew_of(pair[0]).abs_diff(skew_of(pair[1])));
        (skew > timing.margin).then_some(Breach::Skew(skew))
    }
}

#[cfg(test)]
mod tests {
    use super::Act::*;
    use super::*;
    use crate::lock::Mode::{Option as Opt, Read, Write};
    use crate::lock::{Mode, Timing};

    /// Checks a history in which servers perform `acts`, one per second.
    pub(super) fn report(acts: &[(usize, Act)]) -> Report {
        report_of(acts.iter().map(|(replica, act)| (*replica, LockKind::ServersLock, act.clone())))
    }

    /// Returns an action of an operator whose hold covers one upload in `mode`.
    fn hold(replica: usize, mode: Mode, act: Act) -> (usize, LockKind, Act) {
        (replica, LockKind::Hold { mode, uploads: 1 }, act)
    }

    /// Checks a history made of `acts`, and returns the kind of each violation.
    fn kinds(acts: impl IntoIterator<Item = (usize, LockKind, Act)>) -> Vec<ViolationKind> {
        report_of(acts).violations.iter().map(|violation| violation.kind).collect()
    }

    /// Checks a history in which `acts` happen on one upload, one per second.
    fn report_of(acts: impl IntoIterator<Item = (usize, LockKind, Act)>) -> Report {
        let record = |(second, (replica, lock_kind, act))| Record {
            at: Duration::from_secs(second),
            replica,
            upload: 0,
            act,
            lock_kind,
        };
        let records = (0..).zip(acts).map(record).collect();
        check(&History {
            timing: Timing::default(),
            exclusion: Exclusion::Atomic,
            skews_ms: vec![0, 0],
            length: Duration::ZERO,
            records,
        })
    }

    #[test]
    fn a_clean_handover_is_measured() {
        let report = report(&[
            (0, Acquired),
            (1, Asked),
            (0, Wrote(1)),
            (0, Released),
            (1, Acquired),
            (1, Reported(1)),
        ]);
        assert!(report.violations.is_empty() && report.wrong_offsets == 0);
        assert_eq!(report.waits.percentile(100), Some(Duration::from_secs(3)));
        assert_eq!(report.handovers.samples(), [Duration::from_secs(1)]);
    }

    #[test]
    fn readers_share_and_a_write_beside_one_is_caught_though_nothing_is_lost() {
        let shared = [hold(0, Read, Acquired), hold(1, Opt, Acquired)];
        assert_eq!(kinds(shared.clone()), []);
        let upgraded = [hold(1, Write, Acquired), hold(1, Write, Wrote(1))];
        assert_eq!(
            kinds(shared.into_iter().chain(upgraded)),
            [ViolationKind::Overlap, ViolationKind::WriteBesideHold]
        );
    }

    #[test]
    fn a_writer_that_readers_keep_overtaking_is_starved_unless_there_is_a_reason() {
        let waits = hold(0, Write, Asked);
        let read = [Asked, Acquired, Released].map(|act| hold(1, Read, act));
        let reads = |count| std::iter::repeat_n(read.clone(), count).flatten();
        assert_eq!(kinds([waits.clone()].into_iter().chain(reads(5))), []);
        assert_eq!(
            kinds([waits.clone()].into_iter().chain(reads(40))),
            [ViolationKind::Starvation]
        );

        let behind_an_option = [hold(2, Opt, Asked), hold(2, Opt, Acquired), waits];
        assert_eq!(kinds(behind_an_option.into_iter().chain(reads(40))), []);
    }

    #[test]
    fn two_holders_that_read_the_same_value_lose_a_write() {
        let report =
            report(&[(0, Acquired), (1, Acquired), (1, Reported(0)), (0, Wrote(1)), (1, Wrote(1))]);
        assert_eq!((report.overlaps, report.lost_writes, report.wrong_offsets), (1, 1, 1));
        assert!(report.violations.iter().all(|it| it.other == 0 && it.breach.is_none()));
    }
}
