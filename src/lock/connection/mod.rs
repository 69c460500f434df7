//! Which of a server's connections carries which upload.
//!
//! Nothing in the kernel ties a connection to a file, and times cannot prove such a tie, because a
//! busy server writes late. So we count. On HTTP/1 each upload has exactly one connection that
//! waits for its answer. If some uploads can only be on as many connections as there are uploads,
//! then those connections are theirs. One connection more means that one of them belongs to a
//! *stranger*: a request that is none of these uploads. Then none of them may be ended.

mod graph;
mod pairing;
mod rules;
mod trace;

use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use self::pairing::{Group, Pairing};
pub(crate) use self::trace::Trace;
use super::{STALL, Timestamp};

/// `HTTP/1.1 100 Continue` with its line ends fits into this, and no final response does.
const CONTINUE_BYTES: u64 = 32;

/// A TCP connection that a process has accepted. Its times are by our clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The inode of its socket, which no other connection has while this one lasts.
    pub inode: u64,
    pub last_received_at: Timestamp,
    pub silent_for: Duration,
    pub bytes_received: u64,
    /// This has no meaning if no bytes were sent.
    pub last_sent_at: Timestamp,
    pub bytes_sent: u64,
    /// Whether bytes wait to be read or sent, or the peer has closed and the server has not.
    pub has_queue: bool,
    /// The number of the first of our looks at the process that showed this connection.
    pub first_look: u32,
}

/// All that one process has under way at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Traffic {
    pub now: Timestamp,
    /// One trace for each upload that the process is writing.
    pub uploads: Vec<Trace>,
    pub connections: Vec<Connection>,
}

/// What is known about the connection of one upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    /// The connections belong to this upload and, if there are several, to as many other uploads
    /// that cannot be told from it. All are silent, so they may be ended together.
    Silent(Candidates),
    /// Like `Silent`, but a connection has a queue or has not been silent for long enough.
    Busy(Candidates),
    /// One connection may carry several uploads, as with HTTP/2.
    Shared(Candidates),
    /// One of the connections may be a stranger's.
    Ambiguous(Candidates),
    /// No connection of the process can carry the upload.
    None,
}

/// The connections that may carry an upload. In an outage there can be thousands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidates {
    pub count: usize,
    /// The first few of them.
    pub examples: Vec<Connection>,
}

impl Connection {
    /// Whether the server has sent more than `100 Continue`, and some of it after `time`.
    fn has_sent_after(&self, time: Timestamp) -> bool {
        self.bytes_sent > CONTINUE_BYTES && self.last_sent_at > time
    }

    /// Whether the server spoke last. On HTTP/1 it does so only once the request's body has ended.
    fn is_answered(&self) -> bool {
        self.has_sent_after(self.last_received_at)
    }

    /// A quick answer falls into the same tick of the kernel's clock as its request. So does a
    /// request that quickly follows an answer.
    fn may_be_answered(&self) -> bool {
        self.has_sent_after(self.last_received_at.shifted(-1))
    }

    fn is_silent(&self) -> bool {
        self.silent_for >= STALL
    }

    fn is_at_rest(&self) -> bool {
        self.is_silent() && !self.has_queue
    }
}

impl Match {
    pub fn candidates(&self) -> Option<&Candidates> {
        match self {
            Self::Silent(candidates)
            | Self::Busy(candidates)
            | Self::Shared(candidates)
            | Self::Ambiguous(candidates) => Some(candidates),
            Self::None => None,
        }
    }

    /// The upload's connection, if we know exactly which one it is.
    pub fn connection(&self) -> Option<&Connection> {
        self.candidates().filter(|_| self.is_counted())?.only()
    }

    /// Whether the count has shown that no stranger is among the candidates.
    pub fn is_counted(&self) -> bool {
        matches!(self, Self::Silent(_) | Self::Busy(_))
    }

    /// Whether the upload can be disconnected only together with other uploads.
    pub fn needs_other_uploads(&self) -> bool {
        self.is_counted() && self.connection().is_none()
    }
}

impl Candidates {
    const EXAMPLES: usize = 3;

    fn of<'a>(mut connections: impl Iterator<Item = &'a Connection>) -> Self {
        let examples: Vec<_> = connections.by_ref().take(Self::EXAMPLES).cloned().collect();
        Self { count: examples.len() + connections.count(), examples }
    }

    /// All of the connections, if they are few.
    pub fn all(&self) -> Option<&[Connection]> {
        (self.examples.len() == self.count).then_some(&self.examples)
    }

    pub fn only(&self) -> Option<&Connection> {
        self.examples.first().filter(|_| self.count == 1)
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
