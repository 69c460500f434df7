//! The files and sockets that one process has open, read afresh.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::unistd::Uid;
use procfs::ProcError;
use procfs::process::{FDInfo, FDTarget};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};

use super::processes::{describe, written_path};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::{DataFile, FileId, Timestamp};

/// What it takes to see other users' open files.
pub const RIGHT_TO_LOOK: &str = "seeing other users' open files takes root or CAP_SYS_PTRACE, or run tuslock as the server's user";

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
    /// By the clock of its file system.
    pub written_at: Timestamp,
}

/// What a process is writing in one store.
pub struct Writes {
    pub files: Vec<DataFile>,
    pub writer_started_at: Timestamp,
}

impl OpenFiles {
    pub fn of(pid: i32) -> Result<Self> {
        let action = format!("look at pid {pid}");
        let listing = procfs::process::Process::new(pid).and_then(|process| process.fd());
        let descriptors: Vec<_> = match listing {
            // A descriptor that was closed while we listed them is left out.
            Ok(descriptors) => descriptors.flatten().collect(),
            Err(ProcError::PermissionDenied(_)) => Vec::new(),
            Err(cause) => return Err(Error::cannot(ErrorKind::Other, action, &*cause.to_string())),
        };
        // A server always has descriptors, so if we see none, we lack the right to read them.
        if descriptors.is_empty() {
            return Err(forbidden(action, RIGHT_TO_LOOK));
        }
        Ok(Self { pid, descriptors })
    }

    /// The descriptor of each socket, by the socket's inode.
    pub fn sockets(&self) -> HashMap<u64, i32> {
        let as_socket = |descriptor: &FDInfo| match descriptor.target {
            FDTarget::Socket(inode) => Some((inode, descriptor.fd)),
            _ => None,
        };
        self.descriptors.iter().filter_map(as_socket).collect()
    }

    /// The files that are still open for writing, with their present sizes.
    pub fn written(&self) -> impl Iterator<Item = WrittenFile> {
        self.descriptors.iter().filter_map(|descriptor| {
            let path = written_path(descriptor)?;
            let link = format!("/proc/{}/fd/{}", self.pid, descriptor.fd);
            // The writer runs here, so this kernel knows the size and need not ask a file server.
            let stat = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS).ok()?;
            let is_regular = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile;
            let device = makedev(stat.stx_dev_major, stat.stx_dev_minor);
            let second = Timestamp::from_millis(stat.stx_mtime.tv_sec.saturating_mul(1000));
            is_regular.then(|| WrittenFile {
                id: FileId { device, inode: stat.stx_ino },
                path,
                size: stat.stx_size,
                written_at: second + Duration::from_nanos(stat.stx_mtime.tv_nsec.into()),
            })
        })
    }

    /// The files that the process writes in the store to which the `known` files belong. The
    /// process may know that store by another path than we do.
    pub fn writes_beside(&self, known: &[DataFile]) -> Writes {
        let written: Vec<_> = self.written().collect();
        let root_by = |data: &DataFile| -> Option<&Path> {
            let file = written.iter().find(|file| file.id == data.id)?;
            file.path.ancestors().nth(data.name.split('/').count())
        };
        let root = known.iter().find_map(root_by);
        let in_the_store = |file: &WrittenFile| {
            let name = file.path.strip_prefix(root?).ok()?.to_str()?;
            Some(DataFile { id: file.id, name: name.into() })
        };
        let age = describe(self.pid).map(|process| process.age).unwrap_or_default();
        Writes {
            files: written.iter().filter_map(in_the_store).collect(),
            writer_started_at: Timestamp::from(SystemTime::now()) - age,
        }
    }
}

/// `Denied` means that root might do it. If we are root, the container or the kernel is in the way.
pub(super) fn forbidden(action: String, why: &str) -> Error {
    let kind = if Uid::effective().is_root() { ErrorKind::Unsupported } else { ErrorKind::Denied };
    Error::cannot(kind, action, why)
}
