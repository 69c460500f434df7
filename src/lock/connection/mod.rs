//! Finds out which of a server's TCP connections carries which upload.
//!
//! The kernel does not link a connection to a file. Timestamps cannot prove such a link either,
//! because a busy server writes late. So we compare the numbers of uploads and connections.
//!
//! On HTTP/1, each upload has exactly one connection that is waiting for a response. If only N
//! connections can carry a set of N uploads, those connections belong to those uploads. If there
//! are more than N, at least one connection is *unrelated*: it carries some other request. We do
//! not know which one that is, so none of the connections may be closed.

mod graph;
mod pairing;
mod rules;
mod trace;

use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use self::pairing::{Group, Pairing};
pub(crate) use self::trace::Trace;
use super::{STALL, Timestamp};

/// A server that has sent at most this many bytes has not sent a final response. The size is enough
/// for `HTTP/1.1 100 Continue` with its line ends, but too small for any final response.
const CONTINUE_BYTES: u64 = 32;

/// A TCP connection that a process has accepted. Its times are by our clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The server's address and port.
    pub local: SocketAddr,
    /// The address and port of the client, or of a proxy in front of the server.
    pub peer: SocketAddr,
    /// The socket's inode number, which identifies the connection for as long as it is open.
    pub inode: u64,
    /// When the server last received data.
    pub last_received_at: Timestamp,
    /// The time since the server last received data.
    pub silent_for: Duration,
    /// The total number of bytes that the server has received on this connection.
    pub bytes_received: u64,
    /// When the server last sent data. The value has no meaning if `bytes_sent` is zero.
    pub last_sent_at: Timestamp,
    /// The total number of bytes that the server has sent on this connection.
    pub bytes_sent: u64,
    /// Whether the server still has work to do on the connection: bytes are waiting to be read or
    /// sent, or the peer has closed its side and the server has not.
    pub has_queue: bool,
    /// The number of the inspection in which this connection first appeared. We inspect the server
    /// process repeatedly, and number the inspections in order.
    pub first_seen_in_inspection: u32,
}

/// The uploads and connections of one server process at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Traffic {
    pub now: Timestamp,
    /// For each upload that the process is writing, when and how much its request has written.
    pub uploads: Vec<Trace>,
    pub connections: Vec<Connection>,
}

/// What is known about the connection of one upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    /// We have identified the upload's connection, and it may be closed, because it has no queued
    /// bytes and has received no data recently. If there are several connections, they belong to
    /// the same number of uploads, and we cannot tell which belongs to which. They may then be
    /// closed only together.
    Silent(Candidates),
    /// We have identified the connections, as in [`Match::Silent`]. But they must not be closed,
    /// because one of them has queued bytes or has received data recently.
    Busy(Candidates),
    /// One connection may carry several uploads, as with HTTP/2. Closing that connection could
    /// interrupt the other uploads.
    Shared(Candidates),
    /// One of the connections may belong to an unrelated request.
    Ambiguous(Candidates),
    /// No connection of the process can carry the upload.
    None,
}

/// The connections that may carry an upload. Only a few are stored, because there can be thousands
/// when many uploads stall at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidates {
    /// The total number of possible connections.
    pub count: usize,
    /// The first few of the possible connections.
    pub examples: Vec<Connection>,
}

impl Connection {
    /// Whether the server last sent data after `time`. Always false if the server has sent so
    /// little in total that it can only have been a `100 Continue`.
    fn has_sent_after(&self, time: Timestamp) -> bool {
        self.bytes_sent > CONTINUE_BYTES && self.last_sent_at > time
    }

    /// Whether the server sent data after it last received data. On HTTP/1, a server does that only
    /// after the request body has ended.
    fn is_answered(&self) -> bool {
        self.has_sent_after(self.last_received_at)
    }

    /// Like [`Self::is_answered`], but also true if the last send and the last receive have the
    /// same timestamp. The kernel's clock is not precise, so we then do not know which came first.
    /// The server may have answered a request quickly, or a new request may have arrived just after
    /// a response.
    fn may_be_answered(&self) -> bool {
        self.has_sent_after(self.last_received_at.shifted(-1))
    }

    /// Whether the server has received nothing on the connection for at least [`STALL`].
    fn is_silent(&self) -> bool {
        self.silent_for >= STALL
    }

    /// Whether the connection has received nothing for at least [`STALL`], and has no queued bytes.
    fn is_at_rest(&self) -> bool {
        self.is_silent() && !self.has_queue
    }
}

impl Match {
    /// Returns the connections that may carry the upload, if there are any.
    pub fn candidates(&self) -> Option<&Candidates> {
        match self {
            Self::Silent(candidates)
            | Self::Busy(candidates)
            | Self::Shared(candidates)
            | Self::Ambiguous(candidates) => Some(candidates),
            Self::None => None,
        }
    }

    /// Returns the upload's connection, if we know exactly which one it is.
    pub fn connection(&self) -> Option<&Connection> {
        self.candidates().filter(|_| self.is_counted())?.only()
    }

    /// Whether we know that every candidate connection carries an upload, and no other kind of
    /// request. We know that when a group of uploads has exactly as many possible connections as
    /// uploads.
    pub fn is_counted(&self) -> bool {
        matches!(self, Self::Silent(_) | Self::Busy(_))
    }

    /// Whether the upload can be disconnected only together with other uploads. That is so when we
    /// know the connections of a group of uploads, but not which of them carries this upload.
    pub fn needs_other_uploads(&self) -> bool {
        self.is_counted() && self.connection().is_none()
    }
}

impl Candidates {
    /// The maximum number of connections that are kept as examples.
    const EXAMPLES: usize = 3;

    /// Counts the connections, and keeps the first few as examples.
    fn of<'a>(mut connections: impl Iterator<Item = &'a Connection>) -> Self {
        let examples: Vec<_> = connections.by_ref().take(Self::EXAMPLES).cloned().collect();
        Self { count: examples.len() + connections.count(), examples }
    }

    /// Returns all the connections, or `None` if only some of them were kept in `examples`.
    pub fn all(&self) -> Option<&[Connection]> {
        (self.examples.len() == self.count).then_some(&self.examples)
    }

    /// Returns the connection, if there is exactly one.
    pub fn only(&self) -> Option<&Connection> {
        self.examples.first().filter(|_| self.count == 1)
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
