//! Keeps tuslock's own threads and processes from working on one entry at the same time.

use std::fs::File;
use std::io;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::{FROM_CACHE, Folder};
use crate::sys::lock_files::{self, Turn};
use crate::sys::{Family, Stat, found};

/// A lock on an entry in a folder. While the lock exists, no other tuslock process on this host
/// removes the entry. The exception is a mount that does not support the lock: there we continue
/// without it.
pub struct EntryLock {
    pub stat: Stat,
    /// The open file on which we have the `flock`. On a local disk this is the entry itself. On a
    /// shared mount it is the folder that contains the entry.
    pub locked: File,
}

impl Folder {
    /// Checks that this process may open and lock the file `name`. Keep the returned [`Turn`] while
    /// you do that: on SMB, other threads wait here until the `Turn` is dropped. Returns `None` on
    /// SMB if this process already has that lock file open.
    ///
    /// On SMB, a process that opens a file twice with the same flags gets one shared handle, and
    /// closing either descriptor releases the locks. So we must not open a lock file twice.
    pub fn turn_to_lock(&self, name: &str) -> io::Result<Option<Turn>> {
        if self.family != Family::Smb {
            return Ok(Some(Turn::ANY_TIME));
        }
        let turn = Turn::alone();
        let is_open = found(self.stat(name))?.is_some_and(|stat| lock_files::is_open(stat.id));
        Ok((!is_open).then_some(turn))
    }

    /// Puts `file` in an `Arc`. Use this for a file that must stay open because we have a kernel
    /// lock on it.
    ///
    /// On SMB, also adds the file to this process's list of open lock files, which
    /// [`Folder::turn_to_lock`] uses.
    pub fn keep_open(&self, file: File) -> io::Result<Arc<File>> {
        let file = Arc::new(file);
        if self.family == Family::Smb {
            lock_files::register(Stat::at(&file, "", FROM_CACHE)?.id, &file);
        }
        Ok(file)
    }

    /// Locks this folder against other tuslock processes on this host, and waits if one of them has
    /// the lock. If the mount cannot lock a folder, succeeds without a lock. Dropping the result
    /// releases the lock. Servers do not see this lock.
    pub fn lock_among_tuslocks(&self) -> io::Result<File> {
        let folder = File::from(self.open_at(".", OFlag::O_DIRECTORY)?);
        // The error is ignored, because some shared mounts cannot lock a folder.
        folder.lock().ok();
        Ok(folder)
    }

    /// Takes an `flock` that keeps other tuslock processes on this host away from the entry `name`.
    /// Servers do not see this lock. Use this function if nothing else, such as a server's mutex,
    /// stops two processes from removing the entry at the same time.
    ///
    /// If another process has the lock, returns `None` on a local disk, and waits on a shared
    /// mount.
    pub fn lock_entry(&self, name: &str) -> io::Result<Option<EntryLock>> {
        // On a shared mount we lock the folder, because only this host sees a folder's `flock`.
        // Locking the file would not work. On SMB, servers would see that lock. NFS refuses an
        // exclusive `flock` on a file that is open only for reading.
        if self.family != Family::Local {
            let folder = self.lock_among_tuslocks()?;
            return Ok(Some(EntryLock { stat: self.stat(name)?, locked: folder }));
        }
        let entry = self.open_to_read(name)?;
        if matches!(entry.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Ok(None);
        }
        Ok(Some(EntryLock { stat: self.stat_of(&entry)?, locked: entry }))
    }
}
