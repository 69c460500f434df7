//! Deletes an upload safely while a server is running. A run that deletes abandoned uploads is
//! called a prune. Every store in a folder uses these steps:
//!
//! 1. Rename the upload's key (the entry by which the server finds it), and then its data. The
//!    upload is now "set aside": no request can find it.
//! 2. Check that no process has the data open, and that no file has changed since we decided to
//!    delete the upload.
//! 3. If the check passes, rename the key again and delete the files. The key's new name (the
//!    tombstone, `condemned()` in the code) records that the deletion has begun. If the check
//!    fails, give the upload its normal names again.
//!
//! No step creates a file, so deleting works on a full volume. After a crash before step 3, the
//! next prune checks the upload again. After a crash in step 3, the next prune finishes the
//! deletion.

use std::ffi::OsString;
use std::{io, thread};

use super::entries::{Place, Stage, UploadEntries};
use crate::lock::{Artifact, Policy, PrunePermit, judge};
use crate::providers::folder::Shape;
use crate::store::Removal;
use crate::sys::{Folder, TIME_TO_OPEN, found, unless_taken};

/// The maximum number of names that we read from an upload's folder. Such a folder has two files,
/// plus one for each time that the server crashed while it replaced the info file.
const MAX_FILES: usize = 100;

impl UploadEntries<'_> {
    /// Deletes the upload if it is unused and has not changed since we decided to delete it.
    /// `permit` records the upload as it was then. An upload that we do not delete gets its normal
    /// names back, unless its deletion had already begun. If the caller does not hold the upload's
    /// lock, `read_locks` is called to check that nobody else holds it.
    pub fn delete(
        &self,
        permit: &PrunePermit,
        policy: &Policy,
        read_locks: impl FnOnce() -> io::Result<Vec<Artifact>>,
    ) -> io::Result<Removal> {
        let _folder_lock = self.folder.lock_among_tuslocks()?;
        let place = self.find()?;
        let Some(fresh) = self.evidence_at(&place)? else { return Ok(Removal::Gone) };
        if !permit.covers(&fresh) {
            self.put_back_from(&place)?;
            return Ok(Removal::Changed);
        }
        // An earlier prune has already renamed all entries and begun the deletion, so finish it.
        if place.stage == Stage::Condemned && place.data == self.condemned().data {
            self.finish_deletion()?;
            return Ok(Removal::Removed);
        }

        // `judge` gives a `way_out` (a way to free the upload) only if the lock may be blocking
        // servers.
        let may_block = |lock: &Artifact| judge(lock, lock.seen_at, policy).way_out.is_some();
        let rename_and_check = || {
            self.move_aside(&place)?;
            // A request may have looked up the old name just before the rename. Wait until it has
            // opened the file, so that the check below sees it.
            thread::sleep(TIME_TO_OPEN);
            let is_locked = !permit.has_the_lock() && read_locks()?.iter().any(may_block);
            Ok(!is_locked && self.is_unused(permit)?)
        };
        match rename_and_check().and_then(|is_unused| self.begin_deletion_if(is_unused)) {
            Ok(true) => self.finish_deletion().map(|()| Removal::Removed),
            // The upload is in use or has changed, or a step failed. Undo the renames.
            kept => {
                self.put_back_from(&self.set_aside())?;
                kept.map(|_| Removal::Changed)
            }
        }
    }

    /// Gives the upload its normal names again, if a prune renamed it and was killed before the
    /// deletion began.
    pub fn put_back(&self) -> io::Result<()> {
        let _folder_lock = self.folder.lock_among_tuslocks()?;
        self.put_back_from(&self.find()?)
    }

    /// Step 1 of a deletion: renames the upload's entries, so that servers cannot find them.
    fn move_aside(&self, from: &Place) -> io::Result<()> {
        // The deletion of an earlier upload with this id may be unfinished. Finish that deletion
        // first, because its files have the names that we need.
        if from.stage == Stage::InPlace && self.is_moved_key(&self.condemned().key)? {
            self.finish_deletion()?;
        }
        let to = self.set_aside();
        if from.key != to.key {
            self.folder.rename(&from.key, &to.key)?;
        }
        if self.has_separate_data() && from.data != to.data {
            self.folder.rename(&from.data, &to.data)?;
        }
        Ok(())
    }

    /// Step 2 of a deletion: checks that the renamed upload is still unchanged and unused.
    fn is_unused(&self, permit: &PrunePermit) -> io::Result<bool> {
        let normal = self.in_place();
        // If only the info file has reappeared, a request for this upload wrote it, so the upload
        // is in use. A new upload with the same id would have a data file too.
        if self.exists(&normal.key)? && !self.exists(&normal.data)? {
            return Ok(false);
        }
        Ok(self.evidence_at(&self.set_aside())?.is_some_and(|fresh| permit.covers(&fresh)))
    }

    /// Step 3 of a deletion: if `is_unused` is true, renames the upload once more to record that
    /// its deletion has begun. Returns `is_unused`.
    fn begin_deletion_if(&self, is_unused: bool) -> io::Result<bool> {
        if is_unused {
            self.folder.rename_durably(&self.set_aside().key, &self.condemned().key)?;
        }
        Ok(is_unused)
    }

    /// Undoes [`Self::move_aside`] by giving the upload its normal names again. The data is renamed
    /// first, so that a server never finds the upload without its data.
    fn put_back_from(&self, place: &Place) -> io::Result<()> {
        let renamed = self.set_aside();
        let normal = self.in_place();
        if place.stage != Stage::SetAside || !self.exists(&renamed.key)? {
            return Ok(());
        }
        if !self.has_separate_data() {
            return self.rename_back(&renamed.key, &normal.key);
        }
        found(self.rename_back(&renamed.data, &normal.data))?;
        match unless_taken(self.folder.rename_unless_taken(&renamed.key, &normal.key))? {
            Some(()) => Ok(()),
            // The server has written a newer info file under the normal name. That file would have
            // replaced the old one if we had not renamed it, so delete the old one.
            None => self.folder.unlink(&*renamed.key),
        }
    }

    /// Renames the entry `aside` back to its normal name `own`. Fails if another entry now has that
    /// name.
    fn rename_back(&self, aside: &str, own: &str) -> io::Result<()> {
        unless_taken(self.folder.rename_unless_taken(aside, own))?.ok_or_else(|| {
            io::Error::other(format!(
                "the upload is still in use, but a new {own} has appeared, so the upload's data keeps the name {aside}"
            ))
        })
    }

    /// Deletes the files of an upload whose deletion has begun. The entry that records the deletion
    /// (the tombstone) is deleted last. After a crash, the next prune can then still find the
    /// remaining files.
    fn finish_deletion(&self) -> io::Result<()> {
        let Place { key: tombstone, data, .. } = self.condemned();
        match self.shape {
            Shape::Folder { is_servers_file, .. } => {
                remove_folder(self.folder, &tombstone, is_servers_file)
            }
            Shape::Files { others, .. } => {
                if self.has_separate_data() {
                    found(self.folder.unlink(&*data))?;
                }
                // If a new upload has the same id, the other files belong to the new upload.
                if !self.exists(&self.in_place().key)? {
                    for suffix in others {
                        found(self.folder.unlink(&*format!("{}{suffix}", self.name)))?;
                    }
                }
                self.folder.unlink(&*tombstone)
            }
        }
    }
}

/// Lists the names in an upload's own folder. Returns at most `MAX_FILES` names.
pub fn files_in(upload: &Folder) -> io::Result<Vec<OsString>> {
    upload.names()?.take(MAX_FILES).collect()
}

/// Removes an upload's folder and the server's files in it. Any other file is kept, and the
/// function then fails because the folder is not empty.
fn remove_folder(parent: &Folder, name: &str, is_servers_file: fn(&str) -> bool) -> io::Result<()> {
    let folder = parent.open_folder(name)?;
    for file in files_in(&folder)? {
        if file.to_str().is_some_and(is_servers_file) {
            found(folder.unlink(file.as_os_str()))?;
        }
    }
    drop(folder);
    parent.rmdir_emptied(name)
}
