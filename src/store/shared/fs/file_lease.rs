//! Linux's file leases, which show whether any other process has a file open.
//!
//! The kernel grants a write lease only if no other descriptor of the file is open, in any
//! container of this host. While we have the lease, a process that opens the file has to wait.
//! A file lease has nothing to do with the lease that a tus server writes, and it does not see
//! other hosts.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::unistd::{Uid, setfsuid};

use super::Folder;

/// A process may have looked a name up just before we renamed the file. After this time, its
/// `open` has finished, and a file lease shows it.
pub(in crate::store) const TIME_TO_OPEN: Duration = Duration::from_millis(5);
/// The `libc` crate lacks this command. It has the same number on x86 and Arm.
const F_SETSIG: c_int = 10;

/// The kernel's answer to a request for a file lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum FileLease {
    /// Nobody else has the file open. The lease lasts until we close the file.
    Granted,
    /// Another descriptor of the file is open.
    Refused,
    /// No lease can be had here, so we do not know who has the file open.
    Unavailable,
}

impl Folder {
    /// Asks for a write lease on a file in this folder.
    pub fn take_file_lease(&self, file: &File) -> io::Result<FileLease> {
        if !self.is_local() {
            return Ok(FileLease::Unavailable);
        }
        let mut answer = request(file);
        if answer == Err(Errno::EACCES) && Uid::effective().is_root() {
            // Root in a container usually lacks CAP_LEASE, but may act as the file's owner.
            let ours = setfsuid(Uid::from_raw(self.stat_of_opened(file)?.uid));
            answer = request(file);
            setfsuid(ours);
        }
        match answer {
            Ok(()) => Ok(FileLease::Granted),
            Err(Errno::EAGAIN) => Ok(FileLease::Refused),
            Err(Errno::EACCES | Errno::EPERM | Errno::EINVAL) => Ok(FileLease::Unavailable),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn request(file: &File) -> nix::Result<()> {
    // The kernel sends a signal when somebody opens the file. Its default, SIGIO, would end this
    // process. SIGURG is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    fcntl(file, libc::F_SETLEASE, libc::F_WRLCK).map(drop)
}

#[expect(unsafe_code, reason = "neither nix nor rustix has the commands for file leases")]
fn fcntl(file: &File, command: c_int, argument: c_int) -> nix::Result<c_int> {
    // SAFETY: `file` keeps the descriptor open, and the commands of this module take a plain
    // number, so the kernel reads and writes no memory of ours.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}
