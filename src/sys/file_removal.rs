//! Removing a file on which servers take a kernel lock.
//!
//! A server opens such a file, and then tries to lock it for a while. It never checks that the name
//! still leads there. If it locked a file that we had unlinked, the next request would lock a new
//! file, and both would write. So we keep our own lock until nobody else has the old file open.

use std::fs::File;
use std::io;
use std::thread;
use std::time::{Duration, Instant};

use super::file_lease::is_open_elsewhere;
use super::{Folder, TIME_TO_OPEN, removal};
use crate::lock::Permit;
use crate::store::Removal;

/// No server waits so long for a lock. tuspyserver waits longest, for 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// What came of the removal of one entry.
pub struct FileRemoval {
    pub(super) removal: Removal,
    /// A lock file that has lost its name. It goes to [`outlast_waiters`].
    pub(super) unlinked: Option<File>,
}

impl From<Removal> for FileRemoval {
    fn from(removal: Removal) -> Self {
        Self { removal, unlinked: None }
    }
}

impl Folder {
    /// Unlinks the lock file `name`, which the caller has open as `locked` and has locked.
    pub fn unlink_lock_file(
        &self,
        name: &str,
        locked: File,
        permit: &Permit,
    ) -> io::Result<FileRemoval> {
        match self.is_open_elsewhere(&locked)? {
            Some(true) => Ok(Removal::Busy.into()),
            Some(false) => {
                Ok(FileRemoval { removal: removal(self.unlink(name))?, unlinked: Some(locked) })
            }
            None if permit.needs_no_guard() => Ok(removal(self.unlink(name))?.into()),
            None => Ok(Removal::Unguarded.into()),
        }
    }
}

/// Closes each of the `unlinked` files, and so unlocks it, once nobody else has it open.
/// `on_progress` is called throughout, to show that the wait is no hung mount.
pub(super) fn outlast_waiters(unlinked: &mut Vec<File>, on_progress: impl Fn()) {
    let started = Instant::now();
    while !unlinked.is_empty() && started.elapsed() < LONGEST_WAIT {
        on_progress();
        thread::sleep(TIME_TO_OPEN);
        unlinked.retain(|file| !matches!(is_open_elsewhere(file), Ok(Some(false))));
    }
    unlinked.clear();
}
