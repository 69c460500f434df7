//! Finds the TCP connection of each upload that a server process is writing, and can end those
//! connections.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::time::SystemTime;

use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tokio_util::sync::CancellationToken;

use super::open_files::{OpenFiles, forbidden};
use super::sockets::{Socket, SocketTable};
use crate::error::{Cause, Error, Result};
use crate::lock::{Connection, FileId, Group, Match, Pairing, Timestamp, Trace, Traffic};

/// An HTTP request that is writing an upload. The values come from a recent read of the store.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub key: RequestKey,
    /// When the request last wrote data, and how much it has written.
    pub trace: Trace,
}

/// Identifies a request, and distinguishes it from earlier and later requests for the same upload.
/// Such requests differ in when they took the lock, or in the offset that the server has saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey {
    /// The upload's data file.
    pub data: FileId,
    pub lock_taken_at: Option<Timestamp>,
    pub saved_offset: Option<u64>,
}

/// The result of one attempt to end an upload's connection.
#[derive(Clone, Debug)]
pub enum Disconnection {
    Ended(EndedConnection),
    /// We did not end the connection. If it is still open, a later attempt may end it. The
    /// [`Match`] says what we know about the connection.
    Left(Match),
    Failed(Error),
}

/// A client connection that tuslock has ended.
#[derive(Clone, Copy, Debug)]
pub struct EndedConnection {
    /// The address and port of the client.
    pub peer: SocketAddr,
    /// The number of connections that we ended together. We end several together if we cannot tell
    /// which connection belongs to which upload. In that case, `peer` may be the client of another
    /// upload in the group.
    pub group_size: usize,
}

/// Inspects one server process repeatedly, and remembers the earlier results. The inspections are
/// numbered from 1.
#[derive(Debug)]
pub struct Observer {
    pid: i32,
    /// How far the store's clock is ahead of ours.
    offset_ms: i64,
    /// The number of inspections of the process so far.
    inspection_count: u32,
    /// For each socket inode, the number of the inspection that first found the socket.
    socket_first_seen_in: HashMap<u64, u32>,
    /// For each request, the number of the inspection that first found the request.
    request_first_seen_in: HashMap<RequestKey, u32>,
    /// The inodes of the connections that the previous call to `disconnect` found safe to end.
    safe_to_end: HashSet<u64>,
    /// The requests whose connections have already ended. Later inspections ignore these requests.
    disconnected: HashSet<RequestKey>,
}

/// The result of one inspection of the process.
struct Inspection {
    table: SocketTable,
    /// The uploads that the process is writing, and its incoming connections.
    traffic: Traffic,
    /// The request for each upload in `traffic`, in the same order.
    requests: Vec<RequestKey>,
    /// The socket and the descriptor for each connection in `traffic`, in the same order.
    sockets: Vec<(Socket, i32)>,
}

impl Observer {
    /// Creates an observer of the process `pid`. `offset_ms` is how far the store's clock is ahead
    /// of ours.
    pub fn new(pid: i32, offset_ms: i64) -> Self {
        Self {
            pid,
            offset_ms,
            inspection_count: 0,
            socket_first_seen_in: HashMap::new(),
            request_first_seen_in: HashMap::new(),
            safe_to_end: HashSet::new(),
            disconnected: HashSet::new(),
        }
    }

    /// Finds the connection of the upload whose data file is `file`. Returns [`Match::None`] if the
    /// process is not writing that file. `requests` must list all the requests that the process is
    /// handling.
    pub(super) fn find(&mut self, requests: &[Request], file: FileId) -> Result<Match> {
        let inspection = self.inspect(requests)?;
        let index = inspection.requests.iter().position(|request| request.data == file);
        Ok(index.map_or(Match::None, |index| Pairing::of(&inspection.traffic).match_of(index)))
    }

    /// Ends the connections of the uploads whose data files are in `selected`. Returns a result for
    /// each of those files that the process is still writing. A file gets no result if an earlier
    /// call found that its connection has ended.
    ///
    /// Each call inspects the process once. A single inspection can be wrong, because the kernel's
    /// lists can change while we read them. So a connection is ended only if both this call and the
    /// previous call found it safe to end.
    pub(super) fn disconnect(
        &mut self,
        requests: &[Request],
        selected: &HashSet<FileId>,
        cancel: &CancellationToken,
    ) -> Result<HashMap<FileId, Disconnection>> {
        let inspection = self.inspect(requests)?;
        // The pairing matches uploads to connections, and refers to both by their indexes in
        // `inspection.traffic`. Uploads that the pairing cannot tell apart form one group. A group
        // is safe to end only if all its uploads are selected.
        let pairing = Pairing::of(&inspection.traffic);
        let file_of = |upload: usize| inspection.requests[upload].data;
        let is_selected = |upload| selected.contains(&file_of(upload));
        let inodes_of = |group: &Group| {
            Vec::from_iter(
                group.pairs.iter().map(|&(_, it)| inspection.traffic.connections[it].inode),
            )
        };
        let groups = pairing.groups_to_end(is_selected);
        let safe_to_end = groups.iter().flat_map(|group| inodes_of(group)).collect();
        let was_safe_to_end = std::mem::replace(&mut self.safe_to_end, safe_to_end);

        let mut results = HashMap::new();
        for group in groups {
            if !cancel.is_cancelled()
                && inodes_of(group).iter().all(|it| was_safe_to_end.contains(it))
            {
                self.end_group(&inspection, group, &mut results);
            }
        }
        // Report each remaining selected upload as not disconnected.
        for upload in (0..inspection.requests.len()).filter(|&upload| is_selected(upload)) {
            let left = || Disconnection::Left(pairing.match_of(upload));
            results.entry(file_of(upload)).or_insert_with(left);
        }
        Ok(results)
    }

    /// Ends every connection in `group`, and adds the result for each upload to `results`.
    fn end_group(
        &mut self,
        inspection: &Inspection,
        group: &Group,
        results: &mut HashMap<FileId, Disconnection>,
    ) {
        for &(upload, connection) in &group.pairs {
            let request = inspection.requests[upload];
            let (socket, descriptor) = &inspection.sockets[connection];
            let peer = inspection.traffic.connections[connection].peer;
            let result = match self.end_connection(&inspection.table, socket, *descriptor, peer) {
                Ok(true) => {
                    Disconnection::Ended(EndedConnection { peer, group_size: group.pairs.len() })
                }
                Ok(false) => Disconnection::Left(Match::None),
                Err(error) => Disconnection::Failed(error),
            };
            if !matches!(result, Disconnection::Failed(_)) {
                self.disconnected.insert(request);
            }
            results.insert(request.data, result);
        }
    }

    /// Ends a connection. Returns `true` if we ended it, and `false` if it had already ended.
    fn end_connection(
        &self,
        table: &SocketTable,
        socket: &Socket,
        descriptor: i32,
        peer: SocketAddr,
    ) -> Result<bool> {
        // First try to destroy the socket, which resets the connection. That needs `CAP_NET_ADMIN`,
        // which root usually has. If it fails, try to shut the socket down. The server's own user
        // may do that, unless the Yama security module of Linux forbids it.
        let Err(destroy_error) = table.destroy(socket) else { return Ok(true) };
        if destroy_error.kind() == io::ErrorKind::NotFound {
            return Ok(false);
        }
        self.shut_down(descriptor, socket.inode()).map_err(|shutdown_error| {
            let why = format!(
                "resetting it requires CAP_NET_ADMIN and a kernel with INET_DIAG_DESTROY ({}), and closing it requires the right to trace the process ({})",
                Cause::from(&destroy_error),
                Cause::from(&shutdown_error)
            );
            forbidden(format!("end the connection from {peer}"), &why)
        })
    }

    /// Copies the socket's descriptor from the process, and shuts the socket down. Returns `false`
    /// if the descriptor no longer refers to the socket with this `inode`.
    fn shut_down(&self, descriptor: i32, inode: u64) -> io::Result<bool> {
        let pid = Pid::from_raw(self.pid).ok_or(io::ErrorKind::NotFound)?;
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        let socket = pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())?;
        if rustix::fs::fstat(&socket)?.st_ino != inode {
            return Ok(false);
        }
        shutdown(socket, Shutdown::Both)?;
        Ok(true)
    }

    /// Reads the current connections of the process, and the uploads that it is writing.
    fn inspect(&mut self, requests: &[Request]) -> Result<Inspection> {
        let open_files = OpenFiles::of(self.pid)?;
        let table = SocketTable::of(self.pid).map_err(|cause| self.listing_error(&cause))?;
        let all_sockets = table.sockets().map_err(|cause| self.listing_error(&cause))?;
        self.inspection_count += 1;
        let (connections, sockets) = self.incoming_connections(all_sockets, &open_files.sockets());
        // Read the file sizes last. They then include bytes that arrived while we read the sockets.
        let (requests, uploads) = self.still_writing(requests, &open_files);
        let traffic = Traffic { now: SystemTime::now().into(), uploads, connections };
        Ok(Inspection { table, traffic, requests, sockets })
    }

    /// Selects the incoming connections of the process from `sockets`: those on a port where the
    /// process listens. `descriptors` maps the inode of each of the process's sockets to its
    /// descriptor.
    ///
    /// Returns two lists in the same order: the connections, and the socket and descriptor of each.
    /// Also records which inspection first found each socket.
    fn incoming_connections(
        &mut self,
        sockets: Vec<Socket>,
        descriptors: &HashMap<u64, i32>,
    ) -> (Vec<Connection>, Vec<(Socket, i32)>) {
        for &inode in descriptors.keys() {
            self.socket_first_seen_in.entry(inode).or_insert(self.inspection_count);
        }
        let is_its_listener =
            |it: &&Socket| it.is_listening() && descriptors.contains_key(&it.inode());
        let listeners = sockets.iter().filter(is_its_listener);
        let ports: Vec<_> = listeners.map(|listener| listener.local().port()).collect();
        let describe = |socket: Socket| {
            let descriptor = *descriptors.get(&socket.inode())?;
            let connection = socket.connection(*self.socket_first_seen_in.get(&socket.inode())?)?;
            ports.contains(&connection.local.port()).then_some((connection, (socket, descriptor)))
        };
        sockets.into_iter().filter_map(describe).unzip()
    }

    /// Selects the requests whose data file is still open for writing, and whose connection has not
    /// ended.
    ///
    /// Returns two lists in the same order: the keys of those requests, and their traces. A
    /// [`Trace`] says when and how much a request has written. If a file's size has changed, its
    /// trace gets the time of the latest write.
    fn still_writing(
        &mut self,
        requests: &[Request],
        open_files: &OpenFiles,
    ) -> (Vec<RequestKey>, Vec<Trace>) {
        let files: HashMap<_, _> = open_files.written().map(|file| (file.id, file)).collect();
        let refresh = |&Request { key, mut trace }: &Request| {
            let file = files.get(&key.data).filter(|_| !self.disconnected.contains(&key))?;
            if file.size != trace.size {
                // Convert the file's time from the store's clock to our clock.
                trace = trace.written_again(file.written_at.shifted(-self.offset_ms));
            }
            trace.first_seen_in_inspection =
                *self.request_first_seen_in.entry(key).or_insert(self.inspection_count);
            Some((key, trace))
        };
        requests.iter().filter_map(refresh).unzip()
    }

    /// Builds the error for a failure to list the process's connections. The message names the
    /// permission or kernel feature that is needed.
    fn listing_error(&self, cause: &io::Error) -> Error {
        let needs = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "entering another network namespace requires CAP_SYS_ADMIN"
            }
            _ => "this requires Linux 5.4 or later with INET_TCP_DIAG",
        };
        let why = format!("{}; {needs}", Cause::from(cause));
        forbidden(format!("list the connections of pid {}", self.pid), &why)
    }
}
