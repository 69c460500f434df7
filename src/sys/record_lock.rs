//! The kernel's record locks.
//!
//! Ours belong to an open file description. They conflict with Java's, unlike `flock`, and closing
//! another descriptor of the file does not drop them.

use std::fs::File;
use std::io;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// A part of a file, which may lie beyond its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub start: i64,
    /// Zero reaches to any end.
    pub length: i64,
}

/// Somebody who has a lock.
#[derive(Clone, Copy)]
pub struct RecordLock {
    /// Known for a POSIX lock of a process in our pid namespace.
    pub pid: Option<i32>,
    pub region: Region,
}

impl Region {
    pub const WHOLE: Self = Self { start: 0, length: 0 };
    /// No lock lies within it, so unlocking it ends none.
    pub const NEVER_LOCKED: Self = Self { start: i64::MAX - 1, length: 1 };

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

    /// Ends the lock for every process that shares `file`, which closing it would not. On SMB,
    /// processes that open a file alike share one handle, and this ends their locks in the region too.
    pub fn unlock(self, file: &File) -> io::Result<()> {
        fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(libc::F_UNLCK)))?;
        Ok(())
    }

    /// Looks without touching. A lock that was taken through `file` itself does not show.
    pub fn find_lock(self, file: &File) -> io::Result<Option<RecordLock>> {
        let mut lock = self.request(libc::F_WRLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        let is_locked = i32::from(lock.l_type) != libc::F_UNLCK;
        let pid = Some(lock.l_pid).filter(|&pid| pid > 0);
        let region = Self { start: lock.l_start, length: lock.l_len };
        Ok(is_locked.then_some(RecordLock { pid, region }))
    }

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
