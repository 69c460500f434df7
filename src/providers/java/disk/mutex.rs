//! The mutex that a process must hold while it changes a lease (an upload's expiring lock). To take
//! the mutex, the process creates the folder `<id>.mutex`.
//!
//! A server that finds the mutex busy skips a renewal, refuses a PATCH or fails to release its
//! lease. So we take the mutex only after we have read the lease and found something to change. We
//! also take and release the mutex within one blocking call. This way, we cannot keep the mutex by
//! accident when our output is blocked or a future is cancelled.

use std::io;
use std::time::{Duration, Instant};

use crate::lock::{UploadId, name};
use crate::providers::folder::OpenFolder;
use crate::store::Removal;
use crate::sys::{self, FileType, Stat, found};

/// An upload's mutex that we hold. Dropping this value releases the mutex.
pub(super) struct Mutex<'a> {
    locks: &'a OpenFolder,
    name: String,
    taken: Instant,
}

impl<'a> Mutex<'a> {
    /// Tries once to take the mutex. Returns `None` if the mutex is busy.
    pub fn try_take(locks: &'a OpenFolder, id: &UploadId) -> io::Result<Option<Self>> {
        let name = name::mutex(id);
        let taken = Instant::now();
        let created = sys::unless_taken(locks.folder.create_marker_folder(&name))?;
        Ok(created.map(|()| Self { locks, name, taken }))
    }

    /// Like [`Mutex::try_take`], but first removes ("breaks") a very old mutex, because its holder
    /// must be dead.
    pub fn take_or_break(locks: &'a OpenFolder, id: &UploadId) -> io::Result<Option<Self>> {
        if let Some(mutex) = Self::try_take(locks, id)? {
            return Ok(Some(mutex));
        }
        let name = name::mutex(id);
        if let Some(stat) = found(locks.folder.stat(&name))? {
            let policy = locks.root().profile.policy();
            if !policy.is_abandoned(stat.modified, locks.root().clock.earliest()) {
                return Ok(None);
            }
            if found(is_a_mutex(locks, &name, &stat))? == Some(false) {
                return Err(io::Error::other(format!(
                    "{name} is in the way, and is not a mutex; move it out of the lock folder"
                )));
            }
            remove_abandoned(locks, id, &stat.version())?;
        }
        Self::try_take(locks, id)
    }

    /// Whether we still have time to change the lease. A server may remove our mutex once it is
    /// older than `max_age`, so we make changes only during the first half of that time.
    pub fn is_safe(&self) -> bool {
        self.taken.elapsed() < self.max_age() / 2
    }

    /// The age at which a server may treat the mutex as abandoned and remove it.
    fn max_age(&self) -> Duration {
        self.locks.root().profile.timing.grace
    }
}

impl Drop for Mutex<'_> {
    /// Releases the mutex by removing its folder, unless we have held it for too long.
    fn drop(&mut self) {
        // Near or after the maximum age, a server may have removed our mutex and created its own,
        // so we must not remove the folder. If our folder stays behind, the next server removes it.
        if self.taken.elapsed() < self.max_age().mul_f64(0.9) {
            self.locks.folder.rmdir(&self.name).ok();
        }
    }
}

/// Whether the entry `name` is an empty folder. Any other entry only has the name of a mutex.
pub(super) fn is_a_mutex(locks: &OpenFolder, name: &str, stat: &Stat) -> io::Result<bool> {
    Ok(stat.file_type == FileType::Folder
        && locks.folder.open_folder(name)?.names()?.next().is_none())
}

/// Removes an abandoned mutex. `version` is the version that the mutex had when we decided to
/// remove it. If the mutex now has a different version, we keep it.
///
/// A server may remove the mutex and take a new one just after our check. So we rename the folder
/// first, and rename it back if it turns out to be the server's new mutex.
pub(super) fn remove_abandoned(
    locks: &OpenFolder,
    id: &UploadId,
    version: &str,
) -> io::Result<Removal> {
    let folder = &locks.folder;
    let name = name::mutex(id);
    // Take an `flock`, so that no other tuslock process on this host removes the mutex at the same
    // time.
    let Some(entry_lock) = found(folder.lock_entry(&name))? else { return Ok(Removal::Gone) };
    let Some(_entry_lock) = entry_lock else { return Ok(Removal::Busy) };
    let Some(current) = found(folder.stat(&name))? else { return Ok(Removal::Gone) };
    if current.version() != version {
        return Ok(Removal::Changed);
    }
    let temp_name = name::scratch_folder(locks.root().clock.node().uuid());
    if found(folder.rename(&name, &temp_name))?.is_none() {
        return Ok(Removal::Gone);
    }
    let is_new = found(folder.stat(&temp_name))?.is_some_and(|moved| moved.version() != version);
    if is_new && sys::unless_taken(folder.rename_unless_taken(&temp_name, &name))?.is_some() {
        return Ok(Removal::Changed);
    }
    found(folder.rmdir(&temp_name))?;
    Ok(Removal::Removed)
}
