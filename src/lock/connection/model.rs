//! Property tests for matching uploads with connections. Each test generates random servers, so it
//! knows which upload each connection really carries.

use fastrand::Rng;

use super::tests::{ago, answered, silent, upload};
use super::{Connection, Pairing, Trace, Traffic};
use crate::lock::fixtures::NOW;

const SEEDS: u64 = 5000;

/// A randomly generated server process, with its uploads and connections.
struct Server {
    rng: Rng,
    uploads: Vec<Trace>,
    /// Each connection, with the index of its upload. The index is `None` for an unrelated
    /// connection, which is one that carries no upload.
    connections: Vec<(Connection, Option<usize>)>,
}

impl Server {
    fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), uploads: Vec::new(), connections: Vec::new() }
    }

    /// Returns a random idle time of a stalled upload, in milliseconds. The times are close to one
    /// of four values, so that uploads often stall at nearly the same time.
    fn stall_time(&mut self) -> u64 {
        20_000 + self.rng.u64(0..4) * 1500 + self.rng.u64(0..50)
    }

    /// Returns one of four byte counts at random, so that uploads often have the same size.
    fn size(&mut self) -> u64 {
        [0, 100, 3000, 100_000][self.rng.usize(0..4)]
    }

    /// Adds an upload that was last written `idle_ms` ago, and its connection, which last received
    /// data `silent_ms` ago.
    fn add_upload(&mut self, idle_ms: u64, silent_ms: u64) {
        let stored = self.size();
        let earlier = self.size();
        let is_kept_alive = self.rng.bool();
        let mut connection = Connection { bytes_received: stored + 200, ..silent(silent_ms) };
        // A reused (kept-alive) connection has already carried an earlier request and its 300-byte
        // response. On a new connection, the server may have sent a 25-byte `100 Continue`.
        if is_kept_alive {
            connection.bytes_received += earlier;
            connection.bytes_sent = 300;
            connection.last_sent_at = ago(idle_ms.max(silent_ms) + self.rng.u64(1..5000));
        } else if self.rng.bool() {
            connection = Connection { bytes_sent: 25, ..answered(connection) };
        }
        self.connections.push((connection, Some(self.uploads.len())));
        self.uploads.push(Trace {
            has_written: stored > 0,
            stored: self.rng.bool().then_some(stored),
            size: earlier + stored,
            ..upload(idle_ms)
        });
    }

    /// Adds some stalled uploads and some active ones. For each stalled upload, the server wrote
    /// the last bytes less than 100 ms after it received them.
    fn add_uploads_written_promptly(&mut self) {
        for _ in 0..self.rng.usize(1..6) {
            let idle_ms = self.stall_time();
            let delay_ms = self.rng.u64(0..100);
            self.add_upload(idle_ms, idle_ms + delay_ms);
        }
        for _ in 0..self.rng.usize(0..4) {
            let (idle_ms, silent_ms) = (self.rng.u64(0..4000), self.rng.u64(0..4000));
            self.add_upload(idle_ms, silent_ms);
        }
    }

    /// Adds stalled uploads whose last write can be far in time from the last data on their
    /// connection. Either the server wrote late, or the client sent more data after the last write.
    fn add_uploads_with_mismatched_times(&mut self) {
        for _ in 0..self.rng.usize(0..3) {
            let (idle_ms, silent_ms) = (self.stall_time(), self.stall_time());
            self.add_upload(idle_ms, silent_ms);
        }
    }

    /// Adds a stalled upload whose connection also carries data from the server, as on HTTP/2.
    fn add_http2_upload(&mut self) {
        let (idle_ms, stored) = (self.stall_time(), self.size());
        // The client may have sent a ping after the upload stalled.
        let silent_ms = idle_ms - self.rng.u64(0..2) * 3000;
        let connection = answered(Connection { bytes_received: stored + 500, ..silent(silent_ms) });
        self.connections.push((connection, Some(self.uploads.len())));
        let has_written = stored > 0;
        self.uploads.push(Trace { has_written, stored: Some(stored), ..upload(idle_ms) });
    }

    /// Adds up to two connections that carry no upload.
    fn add_unrelated_connections(&mut self) {
        for _ in 0..self.rng.usize(0..3) {
            let silent_ms = if self.rng.u8(0..4) == 0 { 300 } else { self.stall_time() };
            let unrelated = Connection { bytes_received: self.size() + 50, ..silent(silent_ms) };
            let unrelated = if self.rng.bool() { answered(unrelated) } else { unrelated };
            self.connections.push((unrelated, None));
        }
    }

    /// Returns the indexes of the stalled uploads. Each is wrapped in `Some`, so that the list can
    /// be compared with the result of [`Self::uploads_of_closed_connections`].
    fn stalled(&self) -> Vec<Option<usize>> {
        let is_stalled = |&upload: &usize| self.uploads[upload].at < Some(ago(10_000));
        (0..self.uploads.len()).filter(is_stalled).map(Some).collect()
    }

    /// Asks [`Pairing`] which connections to close in order to disconnect the `selected` uploads.
    /// Returns, for each of those connections, the index of the upload that it really carries, or
    /// `None` if it carries no upload. The result is sorted.
    fn uploads_of_closed_connections(&mut self, selected: &[Option<usize>]) -> Vec<Option<usize>> {
        self.rng.shuffle(&mut self.connections);
        let connections = self.connections.iter().map(|(it, _)| it.clone()).collect();
        let traffic = Traffic { now: NOW, uploads: self.uploads.clone(), connections };
        let pairing = Pairing::of(&traffic);
        let groups = pairing.groups_to_end(|upload| selected.contains(&Some(upload)));
        let pairs = groups.iter().flat_map(|group| &group.pairs);
        let mut owners: Vec<_> = pairs.map(|&(_, it)| self.connections[it].1).collect();
        owners.sort_unstable();
        owners
    }
}

#[test]
fn only_the_connections_of_stalled_uploads_are_ever_ended() {
    let mut ended_despite_unrelated = 0;
    for seed in 0..SEEDS {
        let mut server = Server::new(seed);
        server.add_uploads_written_promptly();
        server.add_uploads_with_mismatched_times();
        server.add_unrelated_connections();
        if server.rng.u8(0..4) == 0 {
            server.add_http2_upload();
        }
        let stalled = server.stalled();
        let everything = Vec::from_iter((0..server.uploads.len()).map(Some));
        let owners = server.uploads_of_closed_connections(&everything);
        assert!(owners.iter().all(|owner| stalled.contains(owner)), "seed {seed}: {owners:?}");
        if server.connections.len() > server.uploads.len() {
            ended_despite_unrelated += owners.len();
        }
    }
    // Code that never closes a connection would pass the check above. So we also check that many
    // connections were closed although the server had unrelated connections.
    assert!(ended_despite_unrelated > 800, "always in doubt: {ended_despite_unrelated}");
}

#[test]
fn without_unrelated_connections_one_run_ends_every_stalled_upload_whatever_the_times() {
    for seed in 0..SEEDS {
        let mut server = Server::new(seed);
        server.add_uploads_written_promptly();
        server.add_uploads_with_mismatched_times();
        // Remove the 300-byte earlier responses on kept-alive connections. Those responses can make
        // a connection look like HTTP/2, and an HTTP/2 connection is never closed.
        server.connections.iter_mut().for_each(|(connection, _)| connection.bytes_sent %= 300);
        let stalled = server.stalled();
        assert_eq!(server.uploads_of_closed_connections(&stalled), stalled, "seed {seed}");
    }
}

#[test]
fn if_the_server_writes_at_once_only_selected_uploads_lose_their_connections() {
    let mut ended = 0;
    for seed in 0..SEEDS {
        let mut server = Server::new(seed);
        server.add_uploads_written_promptly();
        server.add_unrelated_connections();
        let mut selected = server.stalled();
        selected.retain(|_| server.rng.bool());
        let owners = server.uploads_of_closed_connections(&selected);
        assert!(owners.iter().all(|owner| selected.contains(owner)), "seed {seed}: {owners:?}");
        ended += owners.len();
    }
    assert!(ended > 1000, "the model must not be in doubt all the time");
}
