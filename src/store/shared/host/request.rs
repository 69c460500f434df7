//! The connections of the process that writes an upload, and the ending of one.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::Uid;
use procfs::ProcError;
use procfs::process::{FDInfo, FDTarget};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::RIGHT_TO_LOOK;
use super::processes::written_path;
use super::sockets::{Socket, SocketTable};
use crate::lock::{
    Artifact, Connection, DataFile, FileId, Match, Process, Timestamp, Trace, Traffic, Upload,
};
use crate::store::error::Cause;
use crate::store::{Error, ErrorKind, Result, StoreClock};

/// A process that is blocked on one request, and what that request has left of itself.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub writer: Process,
    pub data: DataFile,
    /// The data's size at the time of the trace.
    pub size: u64,
    pub trace: Trace,
    /// How far the store's clock is ahead of ours.
    offset_ms: i64,
    /// The traces of the writer's other requests, by their data and its size. For any that is
    /// missing, the time of its data stands in.
    pub others: Arc<OtherTraces>,
}

pub(crate) type OtherTraces = HashMap<(FileId, u64), Trace>;

/// Another file that the writer has open in the store.
pub(crate) struct OtherFile {
    /// Its path below the folder of all uploads.
    pub name: String,
    id: FileId,
    size: u64,
    /// By our clock.
    pub written_at: Timestamp,
}

/// A writer's descriptors and sockets, read afresh.
struct WritersSockets {
    table: SocketTable,
    /// Its own sockets, each with its descriptor.
    sockets: Vec<(Socket, i32)>,
    found: Match,
}

impl Request {
    /// `None` where the store does not show every byte.
    pub fn new(
        writer: &Process,
        lock: &Artifact,
        upload: &Upload,
        clock: &StoreClock,
    ) -> Option<Self> {
        Some(Self {
            writer: writer.clone(),
            data: upload.data_file.clone()?,
            size: upload.data_size?,
            trace: Trace::of(lock, upload, clock.offset_ms())?,
            offset_ms: clock.offset_ms(),
            others: Arc::default(),
        })
    }

    pub(super) fn other_files(&self) -> Result<Vec<OtherFile>> {
        Ok(self.files_beside_its_own(&self.descriptors()?).unwrap_or_default())
    }

    fn trace_of(&self, file: &OtherFile) -> Trace {
        let by_its_time = Trace { at: file.written_at, bytes: 0 };
        self.others.get(&(file.id, file.size)).copied().unwrap_or(by_its_time)
    }

    pub(super) fn connection(&self) -> Result<Match> {
        Ok(self.look()?.found)
    }

    /// Looks once more, and ends `connection` only if it is still the one. Says whether it did.
    pub(super) fn disconnect(&self, connection: &Connection) -> Result<bool> {
        let WritersSockets { table, sockets, found } = self.look()?;
        let is_the_one = matches!(found, Match::One(it) if it.inode == connection.inode);
        let socket = sockets.iter().find(|(it, _)| is_the_one && it.inode() == connection.inode);
        let Some((socket, descriptor)) = socket else { return Ok(false) };

        // Root may do the first. The server's own user may do the second, unless Yama forbids it.
        let Err(not_destroyed) = table.destroy(socket) else { return Ok(true) };
        if not_destroyed.kind() == io::ErrorKind::NotFound {
            return Ok(false);
        }
        self.shut_down(*descriptor, connection).map_err(|not_shut_down| {
            let why = format!(
                "resetting it takes CAP_NET_ADMIN and a kernel with INET_DIAG_DESTROY ({}), and closing it takes the right to trace the process ({})",
                Cause::from(&not_destroyed),
                Cause::from(&not_shut_down)
            );
            forbidden(format!("end the connection from {}", connection.peer), &why)
        })
    }

    fn shut_down(&self, descriptor: i32, connection: &Connection) -> io::Result<bool> {
        let pid = Pid::from_raw(self.writer.pid).ok_or(io::ErrorKind::NotFound)?;
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        let socket = pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())?;
        if rustix::fs::fstat(&socket)?.st_ino != connection.inode {
            return Ok(false);
        }
        shutdown(socket, Shutdown::Both)?;
        Ok(true)
    }

    fn look(&self) -> Result<WritersSockets> {
        let pid = self.writer.pid;
        let descriptors = self.descriptors()?;
        let unlisted = |cause: io::Error| {
            let needs = match cause.kind() {
                io::ErrorKind::PermissionDenied => "another network namespace takes CAP_SYS_ADMIN",
                _ => "it takes Linux 5.4 with INET_TCP_DIAG",
            };
            let why = format!("{}; {needs}", Cause::from(&cause));
            forbidden(format!("list the connections of pid {pid}"), &why)
        };
        let table = SocketTable::of(pid).map_err(unlisted)?;
        let socket_descriptors: HashMap<u64, i32> =
            descriptors.iter().filter_map(as_socket).collect();
        let with_descriptor = |socket: Socket| {
            socket_descriptors.get(&socket.inode()).map(|&descriptor| (socket, descriptor))
        };
        let all_sockets = table.sockets().map_err(unlisted)?;
        let sockets: Vec<_> = all_sockets.into_iter().filter_map(with_descriptor).collect();

        // The files come last, so that bytes which came while we looked at the sockets show.
        let found = match self.files_beside_its_own(&descriptors) {
            Some(files) => {
                let other_traces = files.iter().map(|file| self.trace_of(file)).collect();
                self.trace.find_in(&Traffic { connections: accepted(&sockets), other_traces })
            }
            None => Match::None,
        };
        Ok(WritersSockets { table, sockets, found })
    }

    fn descriptors(&self) -> Result<Vec<FDInfo>> {
        let pid = self.writer.pid;
        let list = || procfs::process::Process::new(pid)?.fd()?.collect();
        let action = format!("look at pid {pid}");
        match (list(), self.writer.open.and_then(|open| open.descriptor)) {
            (Ok(descriptors), Some(_)) => Ok(descriptors),
            (Ok(_) | Err(ProcError::PermissionDenied(_)), _) => {
                Err(forbidden(action, RIGHT_TO_LOOK))
            }
            (Err(cause), _) => Err(Error::cannot(ErrorKind::Other, action, &*cause.to_string())),
        }
    }

    /// `None` if the writer has closed the upload's own data, or has written more.
    fn files_beside_its_own(&self, descriptors: &[FDInfo]) -> Option<Vec<OtherFile>> {
        let own_number = self.writer.open?.descriptor?;
        let own = descriptors.iter().find(|it| it.fd == own_number)?;
        // The writer may know the store by another path.
        let depth = self.data.name.split('/').count();
        let store: PathBuf = written_path(own)?.ancestors().nth(depth)?.into();
        let read = |descriptor: &FDInfo| {
            let name =
                written_path(descriptor)?.strip_prefix(&store).ok()?.to_string_lossy().into();
            let link = format!("/proc/{}/fd/{}", self.writer.pid, descriptor.fd);
            let file = fs::metadata(link).ok().filter(fs::Metadata::is_file)?;
            Some(OtherFile {
                name,
                id: FileId { device: file.dev(), inode: file.ino() },
                size: file.len(),
                written_at: Timestamp::from(file.modified().ok()?).shifted(-self.offset_ms),
            })
        };
        read(own).filter(|data| (data.id, data.size) == (self.data.id, self.size))?;
        // No upload's name starts with a dot, and a folder of lock files may.
        let is_anothers_data = |it: &OtherFile| it.id != self.data.id && !it.name.starts_with('.');
        Some(descriptors.iter().filter_map(read).filter(is_anothers_data).collect())
    }
}

fn as_socket(descriptor: &FDInfo) -> Option<(u64, i32)> {
    match descriptor.target {
        FDTarget::Socket(inode) => Some((inode, descriptor.fd)),
        _ => None,
    }
}

/// The connections that came in on a port where the process listens, and not those that it made.
fn accepted(sockets: &[(Socket, i32)]) -> Vec<Connection> {
    let sockets = sockets.iter().map(|(socket, _)| socket);
    let listeners = sockets.clone().filter(|socket| socket.is_listening());
    let ports: Vec<_> = listeners.map(|listener| listener.local().port()).collect();
    sockets.filter_map(Socket::connection).filter(|it| ports.contains(&it.local.port())).collect()
}

/// Denied means that root might do it. If we are root, the container or the kernel is in the way.
fn forbidden(action: String, why: &str) -> Error {
    let kind = if Uid::effective().is_root() { ErrorKind::Unsupported } else { ErrorKind::Denied };
    Error::cannot(kind, action, why)
}
