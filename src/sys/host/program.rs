//! Reads how a process of this host was started: its arguments, its user and its pid namespace.
//!
//! Any user can start a process with any name and any arguments. So treat what you read here as a
//! hint about where to look, and never as an instruction.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use super::processes::{describe, status_of};
use super::table::namespace_of;
use crate::lock::Process;
use crate::sys::Stat;
use crate::sys::mount::MountTable;

/// The flags that open a folder only to refer to it. They need no permission to read the folder.
const BY_NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// The permission bits that let a folder's group, or everybody, write in the folder.
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// A running process, and the user that it runs as.
#[derive(Clone, Debug)]
pub struct Program {
    pub process: Process,
    pub uid: u32,
    pub gid: u32,
    /// The name of its pid namespace. `None` if we are not allowed to read that name.
    pub namespace: Option<PathBuf>,
}

/// A folder that a [`Program`] has named, opened through that program's own mounts.
pub struct NamedFolder {
    pub stat: Stat,
    pid: i32,
    opened: OwnedFd,
}

impl Program {
    /// Reads the process `pid`. Returns `None` if it has exited.
    pub fn of(pid: i32) -> Option<Self> {
        let status = status_of(pid)?;
        let namespace = namespace_of(pid).ok();
        Some(Self { process: describe(pid)?, uid: status.euid, gid: status.egid, namespace })
    }

    /// Returns the arguments, without the program's own name.
    pub fn arguments(&self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.process.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').skip(1).map(Into::into).collect()
    }

    /// Whether the process is in another pid namespace than ours, as in a container.
    pub fn is_contained(&self) -> bool {
        self.process.inner_pid.is_some()
    }

    /// Opens the folder that this program means by `path`. Returns `None` if there is no such
    /// folder, or if the program's user could not write in it. A server must be able to write in
    /// its folder, so a process that cannot is not that folder's server.
    pub fn folder(&self, path: &Path) -> Option<NamedFolder> {
        let opened = self.open(path)?;
        let stat = Stat::at(&opened, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC).ok()?;
        let may_write = [0, stat.uid].contains(&self.uid) || stat.mode & WRITABLE_BY_OTHERS != 0;
        may_write.then_some(NamedFolder { stat, pid: self.process.pid, opened })
    }

    /// Opens the folder `path` as the program would: from its own root or working directory.
    fn open(&self, path: &Path) -> Option<OwnedFd> {
        let pid = self.process.pid;
        if path.is_relative() {
            let path = Path::new(&format!("/proc/{pid}/cwd")).join(path);
            return open(path, BY_NAME_ONLY, Mode::empty()).ok();
        }
        // `IN_ROOT` keeps a symbolic link in a container from leading to the host's files.
        let in_its_root = open(format!("/proc/{pid}/root"), BY_NAME_ONLY, Mode::empty())
            .map(|root| openat2(root, path, BY_NAME_ONLY, Mode::empty(), ResolveFlags::IN_ROOT));
        match in_its_root {
            // Only root may open the root of another user's process, and `openat2` needs Linux 5.6.
            // Outside a container, the process normally has the same mounts as we do.
            Err(_) | Ok(Err(Errno::NOSYS)) if !self.is_contained() => {
                open(path, BY_NAME_ONLY, Mode::empty()).ok()
            }
            opened => opened.flatten().ok(),
        }
    }
}

impl NamedFolder {
    /// Returns a path at which we can open this folder. That is a path in our own mounts if there
    /// is one. Otherwise it leads through `/proc`, and works only while the program runs.
    pub fn our_path(&self) -> Option<PathBuf> {
        let theirs = fs::read_link(format!("/proc/self/fd/{}", self.opened.as_raw_fd())).ok()?;
        let through_proc =
            Path::new(&format!("/proc/{}/root", self.pid)).join(theirs.strip_prefix("/").ok()?);
        let their_mount = MountTable::of(&self.pid.to_string()).mount_of(&self.opened);
        let in_our_mounts = their_mount.map(|mount| mount.other_paths_to(&theirs, "self"));
        let mut candidates =
            [theirs].into_iter().chain(in_our_mounts.into_iter().flatten()).chain([through_proc]);
        candidates.find(|path| Stat::of_path(path).is_ok_and(|it| it.is_same_inode(&self.stat)))
    }
}
