//! The rules for which connection can carry which upload. We rule out a connection only because of
//! a fact, such as too few received bytes or a response from the server. A difference between the
//! times of the connection and the upload is never enough on its own.

use std::time::Duration;

use super::{Connection, Trace, Traffic};

/// A server that is not overloaded writes what it has received within this time.
const WRITE_DELAY: Duration = Duration::from_millis(700);
/// The tolerance for comparing file times with socket times. Both come from clocks with low
/// precision.
const CLOCK_ERROR: Duration = Duration::from_millis(200);
/// An upload counts as active if its request wrote data or took the lock within this time.
const ACTIVE_WITHIN: Duration = Duration::from_secs(5);
/// The most bytes that we expect a request to send for its headers and the TLS handshake.
const HEAD_BYTES: u64 = 4096;
/// Protocols such as TLS add their own bytes to a request body. We expect at most one added byte
/// per `BODY_BYTES_PER_FRAMING_BYTE` bytes of the body.
const BODY_BYTES_PER_FRAMING_BYTE: u64 = 50;

/// Applies the rules to one [`Traffic`]. Uploads and connections are given by their index in it.
pub(super) struct Rules<'a> {
    traffic: &'a Traffic,
    /// For each upload, whether it has a likely connection. Such a connection stopped receiving
    /// data at about the same time as the upload, and the server has not responded on it.
    has_likely_connection: Vec<bool>,
    /// For each connection, whether it seems to carry an upload although the server has sent a
    /// response on it, as can happen with HTTP/2.
    may_be_multiplexed: Vec<bool>,
}

impl<'a> Rules<'a> {
    /// Prepares the rules for `traffic`, by calculating once the facts about each upload and each
    /// connection that several rules need.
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

        let is_answered_candidate = |upload, connection| {
            rules.is_answered(upload, connection)
                && rules.is_possible(upload, connection)
                && rules.resembles(upload, connection)
        };
        let is_candidate_for_any =
            |connection| uploads.clone().any(|it| is_answered_candidate(it, connection));
        rules.may_be_multiplexed = connections.map(is_candidate_for_any).collect();
        rules
    }

    /// Whether the connection may be the one that carries the upload. A connection on which the
    /// server has sent a response normally cannot carry an upload. See
    /// [`Self::is_candidate_despite_response`] for the exceptions.
    pub fn can_carry(&self, upload: usize, connection: usize) -> bool {
        self.is_possible(upload, connection)
            && (!self.is_answered(upload, connection)
                || self.is_candidate_despite_response(upload, connection))
    }

    /// Whether the server seems to have sent a response on the connection. On HTTP/1, a server
    /// sends no response while it reads an upload, so such a connection normally does not carry the
    /// upload.
    pub fn is_answered(&self, upload: usize, connection: usize) -> bool {
        let fits_in_time = self.fits_in_time(upload, connection);
        let (trace, connection) = self.trace_and_connection(upload, connection);
        let last_write = trace.at.filter(|_| trace.has_written);
        // The server has responded in any of three cases. It sent data after it last received data.
        // Or it sent and received at the same time, and that time does not fit the upload. Or it
        // sent data after the upload's last write.
        connection.is_answered()
            || connection.may_be_answered() && !fits_in_time
            || last_write.is_some_and(|at| connection.has_sent_after(at + CLOCK_ERROR))
    }

    /// Whether the connection last received data at about the time of the upload's last activity.
    pub fn fits_in_time(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.trace_and_connection(upload, connection);
        let window = trace.at.map(|at| at - WRITE_DELAY..=at + CLOCK_ERROR);
        window.is_some_and(|window| window.contains(&connection.last_received_at))
    }

    /// Whether the upload is active: its request wrote data or took the lock within
    /// [`ACTIVE_WITHIN`].
    pub fn is_moving(&self, upload: usize) -> bool {
        self.traffic.uploads[upload].at.is_some_and(|at| self.traffic.now.since(at) < ACTIVE_WITHIN)
    }

    /// Whether the connection could carry the upload on any HTTP version. The connection must have
    /// received at least the stored bytes, must not have appeared after the request, and must not
    /// be silent while the upload is active.
    fn is_possible(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.trace_and_connection(upload, connection);
        let has_received_enough = connection.bytes_received >= trace.stored.unwrap_or(0).max(1);
        // We inspect the server repeatedly, and number the inspections in order. A connection that
        // first appeared in a later inspection than the request cannot carry that request.
        let existed_before_the_request =
            connection.first_seen_in_inspection <= trace.first_seen_in_inspection;
        has_received_enough
            && existed_before_the_request
            && !(connection.is_silent() && self.is_moving(upload))
    }

    /// Whether a connection stays a candidate for carrying the upload, although the server has sent
    /// data on that connection.
    ///
    /// A connection on which the server has sent data is usually an idle keep-alive connection. If
    /// all those were candidates, there would always be too many. But a server can also send data
    /// during an upload: on HTTP/2, as TLS session tickets, or as `100 Continue` on a reused
    /// connection. So the connection stays a candidate in two cases:
    ///
    /// - It looks like this upload's connection.
    /// - It looks like another upload's connection, and this upload has no likely connection.
    ///   HTTP/2 can carry both uploads on one connection, and we never close a connection that two
    ///   uploads may share.
    fn is_candidate_despite_response(&self, upload: usize, connection: usize) -> bool {
        self.resembles(upload, connection)
            || self.may_be_multiplexed[connection] && !self.has_likely_connection[upload]
    }

    /// Whether the connection's times or byte count suggest that it carries the upload.
    fn resembles(&self, upload: usize, connection: usize) -> bool {
        let has_no_better_candidate = !self.has_likely_connection[upload];
        let fits_in_bytes = self.fits_in_bytes(upload, connection);
        // If only the time or only the byte count fits, we need one more reason. One reason is that
        // the upload has no likely connection. Another is a normal cause for the difference: the
        // request has written nothing yet, or the client sent other data after the upload stopped.
        if self.fits_in_time(upload, connection) {
            fits_in_bytes || has_no_better_candidate || !self.traffic.uploads[upload].has_written
        } else {
            fits_in_bytes
                && (has_no_better_candidate || self.received_after_upload(upload, connection))
        }
    }

    /// Whether the connection received data after the upload's last activity. On HTTP/2, a client
    /// may send pings or other requests after its upload has stalled.
    fn received_after_upload(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.trace_and_connection(upload, connection);
        trace.at.is_some_and(|at| connection.last_received_at > at)
    }

    /// Whether the connection has received the upload's bytes and only a little more. The extra
    /// bytes must be few enough to be headers and protocol overhead.
    fn fits_in_bytes(&self, upload: usize, connection: usize) -> bool {
        let (trace, connection) = self.trace_and_connection(upload, connection);
        let body = trace.stored.unwrap_or(trace.size);
        let overhead = connection.bytes_received.checked_sub(body);
        overhead.is_some_and(|bytes| bytes <= HEAD_BYTES + body / BODY_BYTES_PER_FRAMING_BYTE)
    }

    /// Looks up an upload and a connection by their indexes. The upload's [`Trace`] says when its
    /// request last wrote, and how much it has written.
    fn trace_and_connection(&self, upload: usize, connection: usize) -> (&Trace, &Connection) {
        (&self.traffic.uploads[upload], &self.traffic.connections[connection])
    }
}
