//! Judges a history. It knows nothing of scenarios, engines or stores.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Act, Exclusion, History, Record};
use crate::lock::Span;

/// What a history shows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How often a replica got a lock.
    pub acquisitions: u64,
    /// How often a wait ran out.
    pub timeouts: u64,
    /// How often a replica got a lock that another still had.
    pub overlaps: u64,
    /// How many writes were made.
    pub writes: u64,
    /// How many of them the final values lack.
    pub lost_writes: u64,
    /// How many writes an ownership check stopped.
    pub stopped_writes: u64,
    /// How many offsets were told to clients.
    pub offsets: u64,
    /// How many of those left out bytes that had been received.
    pub wrong_offsets: u64,
    /// How many holders died.
    pub crashes: u64,
    /// How many artifacts the sweepers removed.
    pub swept: u64,
    /// How many requests failed.
    pub errors: u64,
    /// From asking for a lock to having it.
    pub waits: Spread,
    /// From one holder's end to the start of one who was waiting.
    pub handovers: Spread,
    /// Each overlap, and each write that overwrote another.
    pub violations: Vec<Violation>,
}

/// Durations, in rising order.
#[derive(Clone, Debug, Default)]
pub struct Spread(Vec<Duration>);

impl Spread {
    /// The duration that `percent` of them do not exceed.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }

    /// All of them.
    pub fn samples(&self) -> &[Duration] {
        &self.0
    }
}

/// A moment at which the lock failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Violation {
    /// The acquisition that overlapped, or the write that overwrote.
    pub record: Record,
    /// The replica that held the lock too, or whose write was lost.
    pub other: usize,
    /// The assumption of the protocol that was broken at that moment. With none, the store or the
    /// engine is at fault.
    pub breach: Option<Breach>,
}

/// An assumption of the protocol that did not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// A holder had been frozen for this long.
    Pause(Duration),
    /// The two clocks were this far apart.
    Skew(Duration),
    /// The store ignores a condition that the replicas rely on.
    IgnoredCondition,
    /// The store has no conditions, and a request took longer than the jitter.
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
                f.write_str("with no conditional writes, a request outlasted the jitter")
            }
        }
    }
}

#[derive(Default)]
struct UploadState {
    holders: Vec<usize>,
    waiting_since: BTreeMap<usize, Duration>,
    vacated_at: Option<Duration>,
    writes: u64,
    value: u64,
    last_writer: usize,
    /// For each replica, when it froze during its latest hold, and when it thawed.
    pauses: BTreeMap<usize, (Duration, Option<Duration>)>,
}

/// Finds the overlaps and lost writes in `history`, and measures its waits.
pub fn check(history: &History) -> Report {
    let mut report = Report::default();
    let mut uploads = BTreeMap::<usize, UploadState>::new();
    for record in &history.records {
        let (&Record { at, replica, .. }, state) =
            (record, uploads.entry(record.upload).or_default());
        let violation = |state: &UploadState, other| Violation {
            record: record.clone(),
            other,
            breach: breach(history, state, record, other),
        };
        match record.act {
            Act::Asked => _ = state.waiting_since.insert(replica, at),
            Act::Acquired => {
                report.acquisitions += 1;
                state.pauses.remove(&replica);
                if let Some(&other) = state.holders.first() {
                    report.overlaps += 1;
                    report.violations.push(violation(state, other));
                }
                state.holders.push(replica);
                let asked = state.waiting_since.remove(&replica).unwrap_or(at);
                report.waits.0.push(at - asked);
                report
                    .handovers
                    .0
                    .extend(state.vacated_at.take().filter(|&end| asked < end).map(|end| at - end));
            }
            Act::Wrote(value) => {
                if value != state.value + 1 {
                    report.violations.push(violation(state, state.last_writer));
                }
                (state.value, state.last_writer) = (value, replica);
                state.writes += 1;
            }
            Act::Reported(offset) => {
                report.offsets += 1;
                report.wrong_offsets +=
                    u64::from(offset != state.writes || state.holders.len() > 1);
            }
            Act::Released | Act::Lost | Act::Crashed => {
                report.stopped_writes += u64::from(record.act == Act::Lost);
                report.crashes += u64::from(record.act == Act::Crashed);
                state.holders.retain(|&holder| holder != replica);
                state.vacated_at = Some(at);
            }
            Act::Paused => _ = state.pauses.insert(replica, (at, None)),
            Act::Resumed => _ = state.pauses.entry(replica).and_modify(|pause| pause.1 = Some(at)),
            Act::TimedOut => report.timeouts += 1,
            Act::Swept => report.swept += 1,
            Act::Failed(_) => report.errors += 1,
            Act::GaveUp | Act::Interrupted => {}
        }
    }
    report.writes = uploads.values().map(|state| state.writes).sum();
    report.lost_writes =
        uploads.values().map(|state| state.writes.saturating_sub(state.value)).sum();
    report.waits.0.sort();
    report.handovers.0.sort();
    report
}

fn breach(history: &History, state: &UploadState, record: &Record, other: usize) -> Option<Breach> {
    let pair = [record.replica, other];
    let pauses = pair.iter().filter_map(|replica| state.pauses.get(replica));
    let pause = pauses.map(|&(from, to)| to.unwrap_or(record.at) - from).max();
    let [ours, theirs] = pair.map(|replica| history.skews_ms.get(replica).copied().unwrap_or(0));
    let skew = Duration::from_millis(ours.abs_diff(theirs));
    match (pause, history.exclusion) {
        // A lease has at least two thirds left when its holder freezes.
        (Some(pause), _) if pause >= history.timing.lease * 2 / 3 => Some(Breach::Pause(pause)),
        _ if skew > history.timing.margin => Some(Breach::Skew(skew)),
        (_, Exclusion::IgnoredCondition) => Some(Breach::IgnoredCondition),
        (_, Exclusion::Jitter) => Some(Breach::Latency),
        (_, Exclusion::Atomic) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Act::*;
    use super::*;
    use crate::lock::Timing;

    /// One act a second.
    fn report(acts: &[(usize, Act)]) -> Report {
        let record = |(second, (replica, act))| Record {
            at: Duration::from_secs(second),
            replica,
            upload: 0,
            act,
        };
        let records = (0..).zip(acts.iter().cloned()).map(record).collect();
        let (timing, length) = (Timing::default(), Duration::ZERO);
        check(&History {
            timing,
            exclusion: Exclusion::Atomic,
            skews_ms: vec![0, 0],
            length,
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
    fn two_holders_that_read_the_same_value_lose_a_write() {
        let report =
            report(&[(0, Acquired), (1, Acquired), (1, Reported(0)), (0, Wrote(1)), (1, Wrote(1))]);
        assert_eq!((report.overlaps, report.lost_writes, report.wrong_offsets), (1, 1, 1));
        assert!(report.violations.iter().all(|it| it.other == 0 && it.breach.is_none()));
    }
}
