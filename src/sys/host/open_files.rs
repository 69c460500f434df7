//! Lists the files and sockets that one process has open. Each listing reads `/proc` again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::Uid;
use procfs::ProcError;
use procfs::process::{FDInfo, FDTarget};
use rustix::fs::{AtFlags, CWD};

use super::processes::{describe, written_path};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::{DataFile, FileId, Timestamp};
use crate::sys::{FileType, Stat};

/// The message that names the permission needed to see other users' open files.
pub const RIGHTS_TO_SEE_OPEN_FILES: &str = "seeing other users' open files requires root or CAP_SYS_PTRACE (or run tuslock as the server's user)";

/// The descriptors that one process had open when we listed them.
pub(super) struct OpenFiles {
    pid: i32,
    descriptors: Vec<FDInfo>,
}

/// A regular file that is open for writing.
pub(super) struct WrittenFile {
    pub id: FileId,
    /// The path by which the process knows the file.
    path: PathBuf,
    pub size: u64,
    /// When the file was last written, according to the clock of its file system.
    pub written_at: Timestamp,
}

/// The files that a process is writing in one store.
pub struct Writes {
    pub files: Vec<DataFile>,
    pub writer_started_at: Timestamp,
}

impl OpenFiles {
    /// Lists the open descriptors of the process `pid`. Fails if we may not inspect that process.
    pub fn of(pid: i32) -> Result<Self> {
        let action = format!("inspect pid {pid}");
        let listing = procfs::process::Process::new(pid).and_then(|process| process.fd());
        let descriptors: Vec<_> = match listing {
            // A descriptor that was closed while we listed them is left out.
            Ok(descriptors) => descriptors.flatten().collect(),
            Err(ProcError::PermissionDenied(_)) => Vec::new(),
            Err(cause) => return Err(Error::cannot(ErrorKind::Other, action, &*cause.to_string())),
        };
        // A server always has open descriptors. If we see none, we have no permission to read them.
        if descriptors.is_empty() {
            return Err(forbidden(action, RIGHTS_TO_SEE_OPEN_FILES));
        }
        Ok(Self { pid, descriptors })
    }

    /// Maps the inode of each open socket to its descriptor.
    pub fn sockets(&self) -> HashMap<u64, i32> {
        let as_socket = |descriptor: &FDInfo| match descriptor.target {
            FDTarget::Socket(inode) => Some((inode, descriptor.fd)),
            _ => None,
        };
        self.descriptors.iter().filter_map(as_socket).collect()
    }

    /// Lists the regular files that the process has open for writing, with their current sizes.
    pub fn written(&self) -> impl Iterator<Item = WrittenFile> {
        self.descriptors.iter().filter_map(|descriptor| {
            let path = written_path(descriptor)?;
            let link = format!("/proc/{}/fd/{}", self.pid, descriptor.fd);
            // The writer runs on this host, so the kernel knows the size without asking a file
            // server.
            let stat = Stat::at(CWD, link, AtFlags::STATX_DONT_SYNC).ok()?;
            let file =
                WrittenFile { id: stat.id, path, size: stat.size, written_at: stat.modified };
            (stat.file_type == FileType::File).then_some(file)
        })
    }

    /// Lists the files of one store that the process has open for writing. `known` contains data
    /// files of that store.
    ///
    /// The process may see the store under a different path than we do, for example in a container.
    /// So we derive the store's path from a `known` file that the process has open. If the process
    /// has no `known` file open for writing, the list is empty.
    pub fn writes_beside(&self, known: &[DataFile]) -> Writes {
        let written: Vec<_> = self.written().collect();
        let store_root_from = |data: &DataFile| -> Option<&Path> {
            let file = written.iter().find(|file| file.id == data.id)?;
            // `data.name` is relative to the store. Remove that many parts from the end of the full
            // path to get the store's path.
            file.path.ancestors().nth(data.name.split('/').count())
        };
        let root = known.iter().find_map(store_root_from);
        let in_the_store = |file: &WrittenFile| {
            let name = file.path.strip_prefix(root?).ok()?.to_str()?;
            Some(DataFile { id: file.id, name: name.into() })
        };
        let started_at = describe(self.pid).map(|process| process.started_at);
        Writes {
            files: written.iter().filter_map(in_the_store).collect(),
            writer_started_at: started_at.unwrap_or_else(|| SystemTime::now().into()),
        }
    }
}

/// Builds the error for an action that we were not allowed to do. The kind is `Denied` if running
/// as root might help. If we are already root, the container or the kernel prevents the action, so
/// the kind is `Unsupported`.
pub(super) fn forbidden(action: String, why: &str) -> Error {
    let kind = if Uid::effective().is_root() { ErrorKind::Unsupported } else { ErrorKind::Denied };
    Error::cannot(kind, action, why)
}

/// Whether the process `pid` accepts connections on a unix socket.
pub fn listens_on_a_unix_socket(pid: i32) -> bool {
    /// The flag of a listening socket in `/proc/net/unix`, whose fourth column has the flags and
    /// whose seventh column has the inode.
    const LISTENING: &str = "00010000";
    let sockets = OpenFiles::of(pid).map(|files| files.sockets()).unwrap_or_default();
    let table = std::fs::read(format!("/proc/{pid}/net/unix")).unwrap_or_default();
    String::from_utf8_lossy(&table).lines().any(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let is_its_own = |inode: &str| inode.parse().is_ok_and(|it| sockets.contains_key(&it));
        matches!(columns[..], [_, _, _, LISTENING, _, _, inode, ..] if is_its_own(inode))
    })
}
