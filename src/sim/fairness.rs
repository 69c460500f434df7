//! Whether an operator who waits to write one upload gets its turn.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::LockKind;
use super::{Act, History, Record};
use crate::lock::Mode;

/// Each replica may overtake so often while the writer is getting into line.
const OVERTAKES_PER_REPLICA: usize = 3;

#[derive(Default)]
pub(super) struct Fairness {
    asked_at: BTreeMap<usize, Duration>,
    /// For each waiting writer, how many who asked later have got in.
    overtaken: BTreeMap<usize, usize>,
    /// For each operator, until when an option of its may stand. Readers pass a writer meanwhile.
    option_until: BTreeMap<usize, Duration>,
}

impl Fairness {
    /// Returns the writers whom this record starves.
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
                // A fast clock dates a lease late, and a slow one sees it expire late.
                let skews = Duration::from_millis(skew.unwrap_or(0)) * 2;
                let lingers = history.timing.lease + history.timing.margin + skews;
                self.option_until.entry(replica).and_modify(|until| *until = record.at + lingers);
            }
            _ => {}
        }
        Vec::new()
    }

    fn asked(&mut self, record: &Record) {
        self.asked_at.insert(record.replica, record.at);
        match record.lock_kind {
            // One that asks for several uploads may be waiting for another.
            LockKind::Hold { mode: Mode::Write, uploads: 1 } => {
                self.overtaken.insert(record.replica, 0);
            }
            LockKind::Hold { mode: Mode::Option, .. } => {
                self.option_until.insert(record.replica, Duration::MAX);
            }
            _ => {}
        }
    }

    /// There is no line behind a server, and a crash or a failure may lose the line.
    fn reset_counts(&mut self) {
        for count in self.overtaken.values_mut() {
            *count = 0;
        }
    }

    fn granted(&mut self, record: &Record, history: &History) -> Vec<usize> {
        self.overtaken.remove(&record.replica);
        let limit = OVERTAKES_PER_REPLICA * history.skews_ms.len();
        let mut starved = Vec::new();
        for (&writer, count) in &mut self.overtaken {
            let asked_later = self.asked_at.get(&record.replica) > self.asked_at.get(&writer);
            let mut options = self.option_until.iter();
            let has_option = options.any(|(&owner, &until)| owner != writer && until > record.at);
            let may_pass = has_option && record.lock_kind.mode() == Mode::Read;
            if asked_later && !may_pass {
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
