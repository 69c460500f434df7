//! Linux's file leases, which show whether any other process has a file open.
//!
//! The kernel grants a write lease only if no other descriptor of the file is open, in any
//! container of this host. While we have the lease, a process that opens the file has to wait. A
//! file lease cannot detect processes on other hosts. A file lease is not related to the lease (a
//! lock that expires) of a tus server.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::sys::stat::fstat;
use nix::unistd::{Uid, setfsuid};

use super::{Folder, Stat};

/// How long we wait after we rename or unlink a file, before we ask for a file lease.
///
/// Another process may have started to `open` the file by its old name just before our change. That
/// `open` should finish within this time. The lease request then detects the process.
pub const TIME_TO_OPEN: Duration = Duration::from_millis(5);
/// This `fcntl` command chooses the signal that the kernel sends for a file. We define it here
/// because the `libc` crate lacks it. The number is the same on x86 and Arm.
const F_SETSIG: c_int = 10;

/// The kernel's answer to a request for a file lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileLease {
    /// Nobody else has the file open. The lease normally lasts until we close the file. The kernel
    /// ends it earlier if another process waits too long to open the file.
    Granted,
    /// Another descriptor of the file is open.
    Refused,
    /// File leases do not work for this file, so we do not know whether anybody has it open.
    Unavailable,
}

impl Folder {
    /// Whether [`Folder::take_file_lease`] is expected to work on a file in this folder. The folder
    /// must be on a local disk, because a file lease cannot detect other hosts. We must also be
    /// root or own the file, because the kernel refuses other users.
    pub fn can_lease(&self, file: &Stat) -> bool {
        let our_uid = Uid::effective();
        self.is_local() && (our_uid.is_root() || our_uid.as_raw() == file.uid)
    }

    /// Asks the kernel for a write lease on `file`, which is in this folder. The answer is always
    /// [`FileLease::Unavailable`] if the folder is not on a local disk.
    pub fn take_file_lease(&self, file: &File) -> io::Result<FileLease> {
        if self.is_local() { take(file) } else { Ok(FileLease::Unavailable) }
    }

    /// Whether `file`, which is in this folder, is also open through another descriptor. Returns
    /// `None` if we cannot tell.
    pub fn is_open_elsewhere(&self, file: &File) -> io::Result<Option<bool>> {
        if self.is_local() { is_open_elsewhere(file) } else { Ok(None) }
    }
}

/// Whether `file` is also open through another descriptor. Returns `None` if we cannot tell. The
/// file must be on a local disk.
pub fn is_open_elsewhere(file: &File) -> io::Result<Option<bool>> {
    Ok(match take(file)? {
        FileLease::Granted => {
            // We needed the lease only as a test, so release it at once.
            as_its_owner(file, || fcntl(file, libc::F_SETLEASE, libc::F_UNLCK))?;
            Some(false)
        }
        FileLease::Refused => Some(true),
        FileLease::Unavailable => None,
    })
}

/// Asks the kernel for a write lease on `file`.
fn take(file: &File) -> io::Result<FileLease> {
    // The kernel sends us a signal when somebody opens the leased file. The default signal, SIGIO,
    // would end this process, so we choose SIGURG, which is ignored.
    let answer = fcntl(file, F_SETSIG, libc::SIGURG)
        .and_then(|_| as_its_owner(file, || fcntl(file, libc::F_SETLEASE, libc::F_WRLCK)));
    match answer {
        Ok(_) => Ok(FileLease::Granted),
        Err(Errno::EAGAIN) => Ok(FileLease::Refused),
        Err(Errno::EACCES | Errno::EPERM | Errno::EINVAL) => Ok(FileLease::Unavailable),
        Err(errno) => Err(errno.into()),
    }
}

/// Runs `call`. If we are root and `call` is denied, runs it again as the owner of `file`.
///
/// Only the file's owner, or a process with `CAP_LEASE`, may take a lease. Root in a container
/// usually lacks `CAP_LEASE`, but it may switch one thread to the owner's uid.
fn as_its_owner(file: &File, call: impl Fn() -> nix::Result<c_int>) -> nix::Result<c_int> {
    match call() {
        Err(Errno::EACCES) if Uid::effective().is_root() => {
            let our_uid = setfsuid(Uid::from_raw(fstat(file)?.st_uid));
            let answer = call();
            setfsuid(our_uid);
            answer
        }
        answer => answer,
    }
}

/// Makes the `fcntl` system call with a command that takes an integer argument.
#[expect(unsafe_code, reason = "neither nix nor rustix has the commands for file leases")]
fn fcntl(file: &File, command: c_int, argument: c_int) -> nix::Result<c_int> {
    // SAFETY: `file` keeps the descriptor open. The commands that this module uses take a plain
    // integer, so the kernel does not read or write any of our memory.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}
