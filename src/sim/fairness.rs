//! Detects starvation: an operator waits to write one upload, but others keep getting it first.
//!
//! An operator's lock is called a hold. A waiting writer is "overtaken" when an operator who asked
//! later gets the lock first. A replica is a simulated server or a simulated operator.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::LockKind;
use super::{Act, History, Record};
use crate::lock::Mode;

/// The limit on overtakes is this number multiplied by the number of replicas. A waiting writer
/// counts as starved above that limit. Some overtaking is normal, because the writer needs time to
/// join the queue.
const OVERTAKES_PER_REPLICA: usize = 3;

/// Tracks, for one upload, how often each waiting writer is overtaken.
#[derive(Default)]
pub(super) struct Fairness {
    /// When each replica last asked for the lock. All maps here use the replica's number as the
    /// key.
    asked_at: BTreeMap<usize, Duration>,
    /// For each waiting writer, how many times an operator who asked later got the lock first.
    overtaken: BTreeMap<usize, usize>,
    /// For each operator, the latest time at which it may still have a hold in option mode (a read
    /// hold with the right to upgrade). While another operator has such a hold, readers are allowed
    /// to overtake a waiting writer.
    option_until: BTreeMap<usize, Duration>,
}

impl Fairness {
    /// Updates the state with `record`. Returns the writers that now count as starved.
    pub fn observe(&mut self, record: &Record, history: &History) -> Vec<usize> {
        let replica = record.replica;
        match record.act {
            Act::Asked => self.asked(record),
            Act::Acquired if record.lock_kind == LockKind::ServersLock => self.reset_counts(),
            Act::Acquired => return self.granted(record, history),
            Act::TimedOut | Act::GaveUp => {
                self.overtaken.remove(&replica);
                if record.lock_kind.mode() == Mode::Option {
                    self.option_until.remove(&replica);
                }
            }
            Act::Released => {
                self.option_until.remove(&replica);
            }
            Act::Crashed | Act::Lost | Act::Failed(_) => {
                self.overtaken.remove(&replica);
                self.reset_counts();
                let skew = history.skews_ms.iter().map(|skew| skew.unsigned_abs()).max();
                // An option hold that was not released remains until it expires. The clock
                // difference delays the expiry twice: a fast clock writes a later expiry time, and
                // a slow clock notices the expiry later.
                let skews = Duration::from_millis(skew.unwrap_or(0)) * 2;
                let time_to_expire = history.timing.lease + history.timing.margin + skews;
                self.option_until
                    .entry(replica)
                    .and_modify(|until| *until = record.at + time_to_expire);
            }
            _ => {}
        }
        Vec::new()
    }

    /// Notes when a replica began to wait. Also starts tracking the request if it is for write mode
    /// or option mode.
    fn asked(&mut self, record: &Record) {
        self.asked_at.insert(record.replica, record.at);
        match record.lock_kind {
            // Track only writers that ask for one upload. A writer that asks for several may be
            // waiting for one of the other uploads.
            LockKind::Hold { mode: Mode::Write, uploads: 1 } => {
                self.overtaken.insert(record.replica, 0);
            }
            LockKind::Hold { mode: Mode::Option, .. } => {
                self.option_until.insert(record.replica, Duration::MAX);
            }
            _ => {}
        }
    }

    /// Sets all overtake counts to zero. We call this when the waiting operators may have lost
    /// their order. There is no queue while a server has the lock, and a crash or a failure may
    /// destroy the queue.
    fn reset_counts(&mut self) {
        for count in self.overtaken.values_mut() {
            *count = 0;
        }
    }

    /// Handles a granted hold: adds one to the count of each waiting writer that the hold overtook.
    /// Returns the writers whose count is now over the limit, and stops tracking them so that each
    /// is reported once.
    fn granted(&mut self, record: &Record, history: &History) -> Vec<usize> {
        self.overtaken.remove(&record.replica);
        // `skews_ms` has one entry for each replica.
        let limit = OVERTAKES_PER_REPLICA * history.skews_ms.len();
        let mut starved = Vec::new();
        for (&writer, count) in &mut self.overtaken {
            let asked_later = self.asked_at.get(&record.replica) > self.asked_at.get(&writer);
            let mut options = self.option_until.iter();
            let has_option_hold =
                options.any(|(&owner, &until)| owner != writer && until > record.at);
            let may_overtake = has_option_hold && record.lock_kind.mode() == Mode::Read;
            if asked_later && !may_overtake {
                *count += 1;
            }
            if *count > limit {
                starved.push(writer);
            }
        }
        self.overtaken.retain(|writer, _| !starved.contains(writer));
        starved
    }
}
