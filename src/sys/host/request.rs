//! The requests and connections of a process that writes uploads, and the ending of connections.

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

/// A request that is writing an upload, as the store showed it a moment ago.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub key: RequestKey,
    pub trace: Trace,
}

/// What tells a request from an earlier or a later one for the same upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey {
    pub data: FileId,
    pub lock_taken_at: Option<Timestamp>,
    pub saved_offset: Option<u64>,
}

/// What one try to end an upload's connection has done.
#[derive(Clone, Debug)]
pub enum Disconnection {
    Ended(EndedConnection),
    /// The connection was left. A later try may end it.
    Left(Match),
    Failed(Error),
}

#[derive(Clone, Copy, Debug)]
pub struct EndedConnection {
    pub peer: SocketAddr,
    /// The number of connections in its group. If there are several, `peer` may have been the
    /// client of another upload of the group.
    pub group_size: usize,
}

/// Looks at one process again and again, and remembers what the earlier looks showed.
#[derive(Debug)]
pub struct Observer {
    pid: i32,
    /// How far the store's clock is ahead of ours.
    offset_ms: i64,
    looks: u32,
    /// For each socket by its inode, and for each request, the look that showed it first.
    first_look_at_socket: HashMap<u64, u32>,
    first_look_at_request: HashMap<RequestKey, u32>,
    /// The inodes of the connections that the previous look allowed us to end.
    cleared: HashSet<u64>,
    /// These requests have lost their connections, so they no longer count.
    disconnected: HashSet<RequestKey>,
}

/// What one look has shown.
struct Look {
    table: SocketTable,
    traffic: Traffic,
    /// The request behind each upload of `traffic`.
    requests: Vec<RequestKey>,
    /// The socket and the descriptor of each connection of `traffic`.
    sockets: Vec<(Socket, i32)>,
}

impl Observer {
    pub fn new(pid: i32, offset_ms: i64) -> Self {
        Self {
            pid,
            offset_ms,
            looks: 0,
            first_look_at_socket: HashMap::new(),
            first_look_at_request: HashMap::new(),
            cleared: HashSet::new(),
            disconnected: HashSet::new(),
        }
    }

    /// Finds the connection of the upload whose data is `file`. `requests` are all of the process's.
    pub(super) fn find(&mut self, requests: &[Request], file: FileId) -> Result<Match> {
        let look = self.look(requests)?;
        let upload = look.requests.iter().position(|request| request.data == file);
        Ok(upload.map_or(Match::None, |upload| Pairing::of(&look.traffic).match_of(upload)))
    }

    /// Ends the connections of the uploads whose data is `selected`, where both this look and the
    /// previous one allow it. The kernel's lists are no snapshots, so one look alone can be wrong.
    pub(super) fn disconnect(
        &mut self,
        requests: &[Request],
        selected: &HashSet<FileId>,
        cancel: &CancellationToken,
    ) -> Result<HashMap<FileId, Disconnection>> {
        let look = self.look(requests)?;
        let pairing = Pairing::of(&look.traffic);
        let file_of = |upload: usize| look.requests[upload].data;
        let is_selected = |upload| selected.contains(&file_of(upload));
        let inodes_of = |group: &Group| {
            Vec::from_iter(group.pairs.iter().map(|&(_, it)| look.traffic.connections[it].inode))
        };
        let groups = pairing.groups_to_end(is_selected);
        let cleared = groups.iter().flat_map(|group| inodes_of(group)).collect();
        let was_cleared = std::mem::replace(&mut self.cleared, cleared);

        let mut results = HashMap::new();
        for group in groups {
            if !cancel.is_cancelled() && inodes_of(group).iter().all(|it| was_cleared.contains(it))
            {
                self.end_group(&look, group, &mut results);
            }
        }
        for upload in (0..look.requests.len()).filter(|&upload| is_selected(upload)) {
            let left = || Disconnection::Left(pairing.match_of(upload));
            results.entry(file_of(upload)).or_insert_with(left);
        }
        Ok(results)
    }

    fn end_group(
        &mut self,
        look: &Look,
        group: &Group,
        results: &mut HashMap<FileId, Disconnection>,
    ) {
        for &(upload, connection) in &group.pairs {
            let request = look.requests[upload];
            let (socket, descriptor) = &look.sockets[connection];
            let peer = look.traffic.connections[connection].peer;
            let result = match self.end(&look.table, socket, *descriptor, peer) {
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

    /// Ends a connection. Returns `false` if it has just ended by itself.
    fn end(
        &self,
        table: &SocketTable,
        socket: &Socket,
        descriptor: i32,
        peer: SocketAddr,
    ) -> Result<bool> {
        // Root may destroy the socket. The server's own user may shut it down, unless Yama forbids it.
        let Err(not_destroyed) = table.destroy(socket) else { return Ok(true) };
        if not_destroyed.kind() == io::ErrorKind::NotFound {
            return Ok(false);
        }
        self.shut_down(descriptor, socket.inode()).map_err(|not_shut_down| {
            let why = format!(
                "resetting it takes CAP_NET_ADMIN and a kernel with INET_DIAG_DESTROY ({}), and closing it takes the right to trace the process ({})",
                Cause::from(&not_destroyed),
                Cause::from(&not_shut_down)
            );
            forbidden(format!("end the connection from {peer}"), &why)
        })
    }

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

    fn look(&mut self, requests: &[Request]) -> Result<Look> {
        let open_files = OpenFiles::of(self.pid)?;
        let table = SocketTable::of(self.pid).map_err(|cause| self.cannot_list(&cause))?;
        let all_sockets = table.sockets().map_err(|cause| self.cannot_list(&cause))?;
        self.looks += 1;
        let (connections, sockets) = self.accepted(all_sockets, &open_files.sockets());
        // The files come last, so that we see bytes that came while we read the sockets.
        let (requests, uploads) = self.still_writing(requests, &open_files);
        let traffic = Traffic { now: SystemTime::now().into(), uploads, connections };
        Ok(Look { table, traffic, requests, sockets })
    }

    /// The connections that came in on a port where the process listens, and not those that it made.
    /// `descriptors` has the process's own sockets, by inode.
    fn accepted(
        &mut self,
        sockets: Vec<Socket>,
        descriptors: &HashMap<u64, i32>,
    ) -> (Vec<Connection>, Vec<(Socket, i32)>) {
        for &inode in descriptors.keys() {
            self.first_look_at_socket.entry(inode).or_insert(self.looks);
        }
        let is_its_listener =
            |it: &&Socket| it.is_listening() && descriptors.contains_key(&it.inode());
        let listeners = sockets.iter().filter(is_its_listener);
        let ports: Vec<_> = listeners.map(|listener| listener.local().port()).collect();
        let describe = |socket: Socket| {
            let descriptor = *descriptors.get(&socket.inode())?;
            let connection = socket.connection(*self.first_look_at_socket.get(&socket.inode())?)?;
            ports.contains(&connection.local.port()).then_some((connection, (socket, descriptor)))
        };
        sockets.into_iter().filter_map(describe).unzip()
    }

    /// The requests whose data is still open, each with its trace brought up to date.
    fn still_writing(
        &mut self,
        requests: &[Request],
        open_files: &OpenFiles,
    ) -> (Vec<RequestKey>, Vec<Trace>) {
        let files: HashMap<_, _> = open_files.written().map(|file| (file.id, file)).collect();
        let refresh = |&Request { key, mut trace }: &Request| {
            let file = files.get(&key.data).filter(|_| !self.disconnected.contains(&key))?;
            if file.size != trace.size {
                trace = trace.written_again(file.written_at.shifted(-self.offset_ms));
            }
            trace.first_look = *self.first_look_at_request.entry(key).or_insert(self.looks);
            Some((key, trace))
        };
        requests.iter().filter_map(refresh).unzip()
    }

    fn cannot_list(&self, cause: &io::Error) -> Error {
        let needs = match cause.kind() {
            io::ErrorKind::PermissionDenied => "another network namespace takes CAP_SYS_ADMIN",
            _ => "it takes Linux 5.4 with INET_TCP_DIAG",
        };
        let why = format!("{}; {needs}", Cause::from(cause));
        forbidden(format!("list the connections of pid {}", self.pid), &why)
    }
}
