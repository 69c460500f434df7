//! Judges what the clients of real servers have seen. They cannot see a lock, so there are only
//! three rules:
//!
//! - No byte is acknowledged to two requests.
//! - An offset includes every byte that was acknowledged before the client asked for it.
//! - An offset includes no byte that was never sent.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Step, ViolationKind};
use crate::sim::ClientAct;

/// What the clients of one upload have sent, and what the servers have acknowledged.
#[derive(Default)]
pub(super) struct Traffic {
    writes: Vec<Write>,
    /// The end of the furthest bytes that a client has begun to send.
    sent_up_to: u64,
    /// For each client, how many writes were acknowledged when it sent its latest HEAD request.
    writes_before_head: BTreeMap<usize, usize>,
    has_a_silent_client: bool,
}

/// Bytes that a server has acknowledged to `client`.
struct Write {
    client: usize,
    bytes: Range<u64>,
    is_lost: bool,
}

impl Step<'_> {
    pub(super) fn client(&mut self, act: &ClientAct) {
        let (client, traffic) = (self.record.replica, &mut self.state.traffic);
        match act {
            ClientAct::SentHead => {
                _ = traffic.writes_before_head.insert(client, traffic.writes.len())
            }
            ClientAct::SentPatch(bytes) => traffic.sent_up_to = traffic.sent_up_to.max(bytes.end),
            ClientAct::FellSilent => traffic.has_a_silent_client = true,
            ClientAct::GotOffset(offset) => self.got_offset(*offset),
            ClientAct::Stored(bytes) => self.stored(bytes),
            ClientAct::Overwritten(bytes) => {
                if self.lose(|_, write| write.client == client && write.bytes == *bytes).is_some() {
                    self.violation(ViolationKind::LostWrite, client);
                }
            }
            ClientAct::StayedLockedOut => {
                self.report.timeouts += 1;
                self.state.waiting_since.remove(&client);
                self.violation(ViolationKind::FailedResume, client);
            }
            ClientAct::NotFound => self.violation(ViolationKind::FailedResume, client),
            ClientAct::NotInTheStore => self.violation(ViolationKind::WrongStore, client),
            ClientAct::IgnoredAHold => {
                self.report.writes_beside_holds += 1;
                self.violation(ViolationKind::WriteBesideHold, client);
            }
            ClientAct::Refused => {}
        }
    }

    fn stored(&mut self, bytes: &Range<u64>) {
        let client = self.record.replica;
        self.report.acquisitions += 1;
        self.report.writes += 1;
        if let Some(asked_at) = self.state.waiting_since.remove(&client) {
            let waited = self.record.at - asked_at;
            self.report.waits.0.push(waited);
            self.report
                .handovers
                .0
                .extend(self.state.traffic.has_a_silent_client.then_some(waited));
        }
        // A place in the file cannot have the bytes of both clients, so the earlier write is lost.
        let overlaps =
            |write: &Write| write.bytes.start < bytes.end && bytes.start < write.bytes.end;
        let other = self.state.traffic.writes.iter().rfind(|it| overlaps(it)).map(|it| it.client);
        if let Some(other) = other {
            self.lose(|_, write| overlaps(write));
            self.report.overlaps += 1;
            self.violation(ViolationKind::Overlap, other);
        }
        self.state.traffic.writes.push(Write { client, bytes: bytes.clone(), is_lost: false });
    }

    fn got_offset(&mut self, offset: u64) {
        let (client, traffic) = (self.record.replica, &self.state.traffic);
        let known = traffic.writes_before_head.get(&client).copied().unwrap_or(0);
        let is_too_high = offset > traffic.sent_up_to;
        let loser = self.lose(|index, write| index < known && write.bytes.end > offset);
        self.report.offsets += 1;
        self.report.wrong_offsets += u64::from(is_too_high || loser.is_some());
        if let Some(loser) = loser {
            self.violation(ViolationKind::LostWrite, loser);
        } else if is_too_high {
            self.violation(ViolationKind::WrongOffset, client);
        }
    }

    /// Counts the writes for which `is_lost` is true, unless they were lost before. `is_lost` gets
    /// each write with its index. Returns the client of the last write that was counted.
    fn lose(&mut self, is_lost: impl Fn(usize, &Write) -> bool) -> Option<usize> {
        let mut loser = None;
        for (index, write) in self.state.traffic.writes.iter_mut().enumerate() {
            if !write.is_lost && is_lost(index, write) {
                write.is_lost = true;
                self.report.lost_writes += 1;
                loser = Some(write.client);
            }
        }
        loser
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::report;
    use super::ClientAct::*;
    use super::ViolationKind::*;
    use super::*;
    use crate::sim::Act;

    fn kinds(acts: &[(usize, ClientAct)]) -> Vec<ViolationKind> {
        let acts =
            Vec::from_iter(acts.iter().map(|(client, act)| (*client, Act::Client(act.clone()))));
        report(&acts).violations.iter().map(|violation| violation.kind).collect()
    }

    #[test]
    fn bytes_that_are_acknowledged_twice_are_an_overlap_in_whatever_order_the_answers_come() {
        assert_eq!(kinds(&[(1, Stored(5..9)), (0, Stored(0..5))]), []);
        assert_eq!(kinds(&[(1, Stored(4..9)), (0, Stored(0..5))]), [Overlap]);
    }

    #[test]
    fn an_offset_lies_between_what_was_acknowledged_and_what_was_sent() {
        let asked_after = |offset| {
            let first =
                [(0, SentPatch(0..4)), (0, Stored(0..4)), (0, SentPatch(4..8)), (0, Refused)];
            kinds(&[&first[..], &[(1, SentHead), (1, GotOffset(offset))]].concat())
        };
        assert_eq!(
            [3, 4, 8, 9].map(asked_after),
            [vec![LostWrite], vec![], vec![], vec![WrongOffset]]
        );
    }

    #[test]
    fn an_offset_need_not_include_a_write_that_ended_while_it_was_asked_for() {
        assert_eq!(
            kinds(&[(0, SentPatch(0..4)), (1, SentHead), (0, Stored(0..4)), (1, GotOffset(0))]),
            []
        );
    }
}
