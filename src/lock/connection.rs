//! Which of a server's connections carries a stalled upload. Nothing in the kernel ties the two
//! together, so they are matched by when both fell silent, and any doubt is a refusal.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Artifact, STALL, Timestamp, Upload};

/// A busy server may write what it has received this much later.
const WRITE_DELAY: Duration = Duration::from_millis(700);
/// The times of files and of sockets come from coarse clocks.
const CLOCK_ERROR: Duration = Duration::from_millis(200);

/// A TCP connection that a process has accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Connection {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The socket's, which no other connection has while this one lasts.
    pub inode: u64,
    /// By our clock.
    pub last_data_at: Timestamp,
    pub silent_for: Duration,
    pub bytes_received: u64,
    /// Whether bytes wait to be read or to be sent.
    pub has_queue: bool,
    /// Whether the server has sent anything since the last data came.
    pub is_answered: bool,
}

/// All that one process has under way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    pub connections: Vec<Connection>,
    /// Those of the other uploads that it writes.
    pub other_traces: Vec<Trace>,
}

/// The last sign of the request that holds an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    /// By our clock.
    pub at: Timestamp,
    /// How many bytes it has brought, at the least.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Match {
    /// It is identified beyond doubt, and has been silent for long enough.
    One(Connection),
    /// It is the only one, but has bytes queued or has not been silent for long enough.
    Busy(Connection),
    /// It is the only one, but may be another upload's, or carry several as HTTP/2 does.
    Shared(Connection),
    Several(Vec<Connection>),
    None,
}

impl Trace {
    /// `None` where the store does not show every byte, or the request has left no sign of when it
    /// came. `offset_ms` is how far the store's clock is ahead of ours.
    pub fn of(lock: &Artifact, upload: &Upload, offset_ms: i64) -> Option<Self> {
        let size = upload.data_size?;
        let last_bytes_at = upload.last_bytes_at?.shifted(-offset_ms);
        // The holder dates a lease by this host's clock.
        let taken_at = lock.acquired_at().or(lock.taken_at().map(|at| at.shifted(-offset_ms)));
        // The recorded offset is the one at which the request began.
        let began_at_offset = upload.info.as_ref().ok().and_then(|info| info.offset);
        let bytes = began_at_offset.map(|offset| size.saturating_sub(offset));
        let at = match bytes {
            Some(1..) => last_bytes_at,
            // It has sent nothing but its head.
            Some(0) => taken_at?.max(last_bytes_at),
            None => taken_at.unwrap_or(last_bytes_at).max(last_bytes_at),
        };
        Some(Self { at, bytes: bytes.unwrap_or(0) })
    }

    pub fn find_in(&self, traffic: &Traffic) -> Match {
        let mut matches = traffic.connections.clone();
        matches.retain(|connection| connection.fits(self));
        let only = match <[Connection; 1]>::try_from(matches) {
            Ok([only]) => only,
            Err(matches) if matches.is_empty() => return Match::None,
            Err(matches) => return Match::Several(matches),
        };
        if only.has_queue || only.silent_for < STALL {
            return Match::Busy(only);
        }
        // HTTP/1 answers only once the body has ended.
        let is_shared = only.is_answered
            || traffic.other_traces.iter().any(|other| only.may_carry(other, traffic));
        if is_shared { Match::Shared(only) } else { Match::One(only) }
    }
}

impl Connection {
    fn fits(&self, trace: &Trace) -> bool {
        let window = trace.at - WRITE_DELAY..=trace.at + CLOCK_ERROR;
        window.contains(&self.last_data_at) && self.bytes_received >= trace.bytes
    }

    /// Whether another upload may be coming over this connection. Its client can have been heard
    /// at any time after its trace, so only a connection of its own rules that out.
    fn may_carry(&self, other: &Trace, traffic: &Traffic) -> bool {
        let is_its_own = |it: &Self| it.inode != self.inode && it.fits(other) && !it.is_answered;
        self.last_data_at >= other.at - WRITE_DELAY
            && self.bytes_received >= other.bytes
            && !traffic.connections.iter().any(is_its_own)
    }
}

impl Match {
    /// The connections that it names.
    pub fn connections(&self) -> &[Connection] {
        match self {
            Self::One(only) | Self::Busy(only) | Self::Shared(only) => std::slice::from_ref(only),
            Self::Several(several) => several,
            Self::None => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::fixtures::{NOW, artifact};
    use crate::lock::{Evidence, KernelLock, Kind, UploadInfo};

    const STORE_IS_AHEAD_BY: i64 = 90_000;

    fn ago(millis: i64) -> Timestamp {
        NOW.shifted(STORE_IS_AHEAD_BY - millis)
    }

    /// Of a request that took its lock 40 s ago.
    fn trace(bytes: u64, idle_ms: i64) -> Trace {
        let kernel_lock = Evidence::Kernel(KernelLock::Taken(Some(7)));
        let lock =
            Artifact { written_at: Some(ago(40_000)), ..artifact(Kind::Lock, kernel_lock, 0) };
        let info = UploadInfo { offset: Some(500), ..UploadInfo::default() };
        let upload = Upload {
            data_size: Some(500 + bytes),
            last_bytes_at: Some(ago(idle_ms)),
            ..Upload::new(Ok(info))
        };
        Trace::of(&lock, &upload, STORE_IS_AHEAD_BY).unwrap()
    }

    fn silent(millis: u64) -> Connection {
        let silent_for = Duration::from_millis(millis);
        Connection {
            local: ([127, 0, 0, 1], 8080).into(),
            peer: ([127, 0, 0, 1], 1).into(),
            inode: millis,
            last_data_at: NOW - silent_for,
            silent_for,
            bytes_received: 1000,
            has_queue: false,
            is_answered: false,
        }
    }

    fn find(connections: &[Connection], others_idle_ms: &[i64]) -> Match {
        let other_traces = others_idle_ms.iter().map(|&idle_ms| trace(1000, idle_ms)).collect();
        trace(1000, 20_000).find_in(&Traffic { connections: connections.into(), other_traces })
    }

    #[test]
    fn a_second_apart_is_enough_to_tell_connections_apart() {
        let ours = silent(20_030);
        let all = [silent(21_000), ours.clone(), silent(19_000), silent(5)];
        assert_eq!(find(&all, &[21_000, 19_000, 5]), Match::One(ours));
    }

    #[test]
    fn any_doubt_is_a_refusal() {
        let ours = silent(20_000);
        let twins = [ours.clone(), silent(20_300)];
        assert_eq!(find(&twins, &[]), Match::Several(twins.into()));
        assert_eq!(find(&[silent(21_000), silent(19_000)], &[]), Match::None);

        let queued = Connection { has_queue: true, ..ours.clone() };
        let answered = Connection { is_answered: true, ..ours.clone() };
        for (only, others, refusal) in [
            (queued, &[][..], Match::Busy as fn(_) -> _),
            (answered, &[], Match::Shared),
            (ours.clone(), &[19_900], Match::Shared),
            (ours, &[60_000], Match::Shared),
        ] {
            assert_eq!(find(std::slice::from_ref(&only), others), refusal(only));
        }
    }

    #[test]
    fn a_connection_that_brought_too_few_bytes_is_not_the_one() {
        let ours = silent(20_000);
        let idle = Connection { bytes_received: 999, ..silent(20_010) };
        assert_eq!(find(&[idle, ours.clone()], &[]), Match::One(ours));
    }

    #[test]
    fn ten_seconds_of_silence_are_needed() {
        let traffic = Traffic { connections: vec![silent(9_999)], ..Traffic::default() };
        assert_eq!(trace(1000, 9_999).find_in(&traffic), Match::Busy(silent(9_999)));
    }

    #[test]
    fn a_request_without_bytes_goes_by_its_lock() {
        let traffic =
            Traffic { connections: vec![silent(40_000), silent(90_000)], ..Traffic::default() };
        assert_eq!(trace(0, 90_000).find_in(&traffic), Match::One(silent(40_000)));
    }
}
