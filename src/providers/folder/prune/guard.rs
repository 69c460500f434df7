//! Deleting an upload beside a live server. Every store in a folder uses this one guard.
//!
//! 1. Rename the upload's key, and then its data. From now on no request can find them.
//! 2. Check that no process has the data open, and that no file has changed since it was judged.
//! 3. If so, rename the key to the tombstone and delete the files. If not, put the upload back.
//!
//! No step creates a file, so the guard works on a full volume. After a crash before step 3, the
//! next prune judges the upload again. After a crash in step 3, it finishes the deletion.

use std::ffi::OsString;
use std::{io, thread};

use super::entries::{Place, Stage, UploadEntries};
use crate::lock::{Artifact, Policy, PrunePermit, judge};
use crate::providers::folder::Shape;
use crate::store::Removal;
use crate::sys::{Folder, TIME_TO_OPEN, found, unless_taken};

/// An upload's folder has two files, and one more for each crash while its info was replaced.
const MAX_FILES: usize = 100;

impl UploadEntries<'_> {
    /// Deletes the upload if the permit still covers it, and otherwise leaves it in its place.
    /// `read_locks` is called if the caller could not take the upload's lock.
    pub fn delete(
        &self,
        permit: &PrunePermit,
        policy: &Policy,
        read_locks: impl FnOnce() -> io::Result<Vec<Artifact>>,
    ) -> io::Result<Removal> {
        let _only_prune = self.folder.lock_among_tuslocks()?;
        let place = self.find()?;
        let Some(fresh) = self.evidence_at(&place)? else { return Ok(Removal::Gone) };
        if !permit.covers(&fresh) {
            self.put_back_from(&place)?;
            return Ok(Removal::Changed);
        }
        if place.stage == Stage::Condemned && place.data == self.condemned().data {
            self.delete_condemned()?;
            return Ok(Removal::Removed);
        }

        let is_in_the_way = |lock: &Artifact| judge(lock, lock.seen_at, policy).way_out.is_some();
        let check = || {
            self.move_aside(&place)?;
            thread::sleep(TIME_TO_OPEN);
            let is_locked = !permit.has_the_lock() && read_locks()?.iter().any(is_in_the_way);
            Ok(!is_locked && self.is_unused(permit)?)
        };
        match check().and_then(|is_unused| self.condemn_if(is_unused)) {
            Ok(true) => self.delete_condemned().map(|()| Removal::Removed),
            kept => {
                self.put_back_from(&self.set_aside())?;
                kept.map(|_| Removal::Changed)
            }
        }
    }

    /// Puts back an upload that a killed prune has left set aside.
    pub fn put_back(&self) -> io::Result<()> {
        let _only_prune = self.folder.lock_among_tuslocks()?;
        self.put_back_from(&self.find()?)
    }

    fn move_aside(&self, from: &Place) -> io::Result<()> {
        // An earlier upload with this id may have left a tombstone.
        if from.stage == Stage::InPlace && self.is_moved_key(&self.condemned().key)? {
            self.delete_condemned()?;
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

    /// The second look, at an upload that is set aside.
    fn is_unused(&self, permit: &PrunePermit) -> io::Result<bool> {
        let own = self.in_place();
        // A new upload with this id has both entries. An info file alone is a request for this one.
        if self.exists(&own.key)? && !self.exists(&own.data)? {
            return Ok(false);
        }
        Ok(self.evidence_at(&self.set_aside())?.is_some_and(|fresh| permit.covers(&fresh)))
    }

    fn condemn_if(&self, is_unused: bool) -> io::Result<bool> {
        if is_unused {
            self.folder.rename_for_good(&self.set_aside().key, &self.condemned().key)?;
        }
        Ok(is_unused)
    }

    /// The data goes back first, so that a server never finds the upload without it.
    fn put_back_from(&self, place: &Place) -> io::Result<()> {
        let aside = self.set_aside();
        let own = self.in_place();
        if place.stage != Stage::SetAside || !self.exists(&aside.key)? {
            return Ok(());
        }
        if !self.has_separate_data() {
            return self.rename_back(&aside.key, &own.key);
        }
        found(self.rename_back(&aside.data, &own.data))?;
        match unless_taken(self.folder.rename_unless_taken(&aside.key, &own.key))? {
            Some(()) => Ok(()),
            // The server has written a newer info file, which would have replaced this one.
            None => self.folder.unlink(&*aside.key),
        }
    }

    fn rename_back(&self, aside: &str, own: &str) -> io::Result<()> {
        unless_taken(self.folder.rename_unless_taken(aside, own))?.ok_or_else(|| {
            io::Error::other(format!(
                "the upload is still in use, but a new {own} has appeared, so its data stays as {aside}"
            ))
        })
    }

    /// The tombstone goes last, so that the next prune finds whatever a crash leaves.
    fn delete_condemned(&self) -> io::Result<()> {
        let Place { key: tombstone, data, .. } = self.condemned();
        match self.shape {
            Shape::Folder { is_servers_file, .. } => {
                remove_folder(self.folder, &tombstone, is_servers_file)
            }
            Shape::Files { others, .. } => {
                if self.has_separate_data() {
                    found(self.folder.unlink(&*data))?;
                }
                // If a new upload has this id, the other files are that upload's.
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

/// The names in an upload's own folder.
pub fn files_in(upload: &Folder) -> io::Result<Vec<OsString>> {
    upload.names()?.take(MAX_FILES).collect()
}

/// A file that no server wrote stays, and makes this fail.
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
