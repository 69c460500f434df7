//! The kernel's record locks (`fcntl` locks).
//!
//! We use open file description (OFD) locks. Unlike `flock`, they conflict with the locks that a
//! Java server takes. Unlike POSIX locks, they are not released when another descriptor of the file
//! is closed.

use std::fs::File;
use std::io;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// Whether a record lock allows other shared locks on the same bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// A byte range of a file. The range may lie beyond the end of the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub start: i64,
    /// The number of bytes. Zero means everything from `start` on, however large the file grows.
    pub length: i64,
}

/// An existing lock that [`Region::find_lock`] has found.
#[derive(Clone, Copy)]
pub struct RecordLock {
    /// The process that has the lock. The kernel reports it only for a POSIX lock (not an OFD lock)
    /// of a process in our pid namespace.
    pub pid: Option<i32>,
    pub region: Region,
}

impl Region {
    /// The whole file, however large it grows.
    pub const WHOLE: Self = Self { start: 0, length: 0 };
    /// One byte far beyond the end of any file. Nobody takes a lock on just this byte. We unlock it
    /// when we need an unlock call that releases no real lock.
    pub const NEVER_LOCKED: Self = Self { start: i64::MAX - 1, length: 1 };

    /// Tries to lock this region without waiting. Returns `false` if another lock conflicts.
    pub fn try_lock(self, file: &File, sharing: Sharing) -> io::Result<bool> {
        let lock_type = match sharing {
            Sharing::Shared => libc::F_RDLCK,
            Sharing::Exclusive => libc::F_WRLCK,
        };
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(lock_type))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Releases the lock on this region, even if other processes have inherited `file` from us.
    /// Closing `file` would not release the lock while they have it open.
    ///
    /// On SMB, processes that open a file with the same flags share one handle, so this also
    /// releases their locks in the region.
    pub fn unlock(self, file: &File) -> io::Result<()> {
        fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(libc::F_UNLCK)))?;
        Ok(())
    }

    /// Finds a lock that overlaps this region, without taking any lock. A lock that was taken
    /// through `file` itself is not reported.
    pub fn find_lock(self, file: &File) -> io::Result<Option<RecordLock>> {
        // Ask what would block a write lock, because a write lock conflicts with every other lock.
        let mut lock = self.request(libc::F_WRLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        let is_locked = i32::from(lock.l_type) != libc::F_UNLCK;
        let pid = Some(lock.l_pid).filter(|&pid| pid > 0);
        let region = Self { start: lock.l_start, length: lock.l_len };
        Ok(is_locked.then_some(RecordLock { pid, region }))
    }

    /// Builds the `fcntl` argument that describes a lock of `lock_type` on this region.
    fn request(self, lock_type: i32) -> libc::flock {
        libc::flock {
            l_type: lock_type as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self.start,
            l_len: self.length,
            l_pid: 0,
        }
    }
}
