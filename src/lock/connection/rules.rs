//! Which connection can carry which upload. Only facts rule a connection out, and never time alone.

use std::time::Duration;

use super::{Connection, Trace, Traffic};

/// A server that is not overloaded writes what it has received within this time.
const WRITE_DELAY: Duration = Duration::from_millis(700);
/// The times of files and of sockets come from coarse clocks.
const CLOCK_ERROR: Duration = Duration::from_millis(200);
/// An upload counts as moving if its request has left a mark within this time.
const MOVING: Duration = Duration::from_secs(5);
/// Besides its body, a request brings up to this many bytes of headers and TLS handshake.
const HEAD_BYTES: u64 = 4096;
/// Framing adds up to one byte for this many bytes of the body.
const BODY_BYTES_PER_FRAMING_BYTE: u64 = 50;

/// The rules, for uploads and connections that are given by their index in a [`Traffic`].
pub(super) struct Rules<'a> {
    traffic: &'a Traffic,
    /// For each upload, whether an unanswered connection fell silent at the time of its trace.
    has_likely_connection: Vec<bool>,
    /// For each connection, whether it seems to carry an upload although the server has answered.
    may_be_multiplexed: Vec<bool>,
}

impl<'a> Rules<'a> {
    pub fn new(traffic: &'a Traffic) -> Self {
        let mut rules =
            Self { traffic, has_likely_connection: Vec::new(), may_be_multiplexed: Vec::new() };
        let uploads = 0..traffic.uploads.len();
        let connections = 0..traffic.connections.len();

        let is_likely = |upload, connection| {
            rules.fits_in_time(upload, connection)
                && rules.is_possible(upload, connection)
                && !rules.is_answered(upload, connection)
        };
        let has_likely = |upload| connections.clone().any(|it| is_likely(upload, it));
        rules.has_likely_connection = uploads.clone().map(has_likely).collect();

        let is_rival = |upload, connection| {
            rules.is_answered(upload, connection)
                && rules.is_possible(upload, connection)
                && rules.resembles(upload, connection)
        };
        let is_any_rival = |connection| uploads.clone().any(|it| is_rival(it, connection));
        rules.may_be_multiplexed = connections.map(is_any_rival).collect();
        rules
    }

    pub fn can_carry(&self, upload: usize, connection: usize) -> bool {
        self.is_possible(upload, connection)
            && (!self.is_answered(upload, connection) || self.stays_a_rival(upload, connection))
    }

    /// Whether the server has sent something that it would not send while it reads the upload
    /// over HTTP/1.
    pub fn is_answered(&self, upload: usize, connection: usize) -> bool {
        let fits_in_time = self.fits_in_time(upload, connection);
        let (trace, connection) = self.pair(upload, connection);
        let last_write = trace.at.filter(|_| trace.has_written);
        connection.is_answered()
            || connection.may_be_answered() && !fits_in_time
            || last_write.is_some_and(|at| connection.has_sent_after(at + CLOCK_ERROR))
    }

    /// Whether the connection fell silent at the time of the upload's trace.
    pub fn fits_in_time(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.pair(upload, connection);
        let window = trace.at.map(|at| at - WRITE_DELAY..=at + CLOCK_ERROR);
        window.is_some_and(|window| window.contains(&connection.last_received_at))
    }

    pub fn is_moving(&self, upload: usize) -> bool {
        self.traffic.uploads[upload].at.is_some_and(|at| self.traffic.now.since(at) < MOVING)
    }

    /// Checks the facts that hold for every protocol.
    fn is_possible(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.pair(upload, connection);
        let has_brought_enough = connection.bytes_received >= trace.stored.unwrap_or(0).max(1);
        let was_there_in_time = connection.first_look <= trace.first_look;
        has_brought_enough
            && was_there_in_time
            && !(connection.is_silent() && self.is_moving(upload))
    }

    /// Most answered connections are idle ones that are kept alive, and those must not block every
    /// count. But a server also speaks during an upload: on HTTP/2, with TLS session tickets, or
    /// with `100 Continue` on a connection that was used before. So an answered connection still
    /// counts if it looks like the upload's. We never end such a connection.
    fn stays_a_rival(&self, upload: usize, connection: usize) -> bool {
        self.resembles(upload, connection)
            || self.may_be_multiplexed[connection] && !self.has_likely_connection[upload]
    }

    fn resembles(&self, upload: usize, connection: usize) -> bool {
        let is_the_best_left = !self.has_likely_connection[upload];
        let fits_in_bytes = self.fits_in_bytes(upload, connection);
        if self.fits_in_time(upload, connection) {
            fits_in_bytes || is_the_best_left || !self.traffic.uploads[upload].has_written
        } else {
            fits_in_bytes && (is_the_best_left || self.was_heard_later(upload, connection))
        }
    }

    /// On HTTP/2 a client may send pings or other requests after its upload has stalled.
    fn was_heard_later(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.pair(upload, connection);
        trace.at.is_some_and(|at| connection.last_received_at > at)
    }

    /// Whether the connection has brought the upload's bytes and little else.
    fn fits_in_bytes(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.pair(upload, connection);
        let body = trace.stored.unwrap_or(trace.size);
        let overhead = connection.bytes_received.checked_sub(body);
        overhead.is_some_and(|bytes| bytes <= HEAD_BYTES + body / BODY_BYTES_PER_FRAMING_BYTE)
    }

    fn pair(&self, upload: usize, connection: usize) -> (&Trace, &Connection) {
        (&self.traffic.uploads[upload], &self.traffic.connections[connection])
    }
}
