//! Reads, writes and removes stop signals. A stop signal is an empty file that asks the server to
//! end its request and release the upload's lock.

use std::io;

use async_trait::async_trait;
use nix::errno::Errno;

use super::{FolderStore, OpenFolder};
use crate::error::Result;
use crate::lock::{UploadId, name};
use crate::store::StopSignals;
use crate::sys::{Folder, found, has_errno};

/// The stop signals of a server that looks for the file `<id>.stop` beside the lock.
pub struct SignalFiles {
    pub store: FolderStore,
    /// Whether the server treats the entry with this name as a stop signal.
    pub is_signal: fn(&OpenFolder, &str) -> io::Result<bool>,
    /// Whether the entry with this name is a file of another upload, whose id ends in `.stop`. We
    /// never change or remove such an entry.
    pub belongs_to_another_upload: fn(&OpenFolder, &str) -> io::Result<bool>,
}

impl SignalFiles {
    /// Returns a closure that applies `change` to an upload's stop signal. The closure does nothing
    /// if the file with the signal's name belongs to another upload.
    fn change(
        &self,
        change: fn(&Folder, &str) -> io::Result<()>,
    ) -> impl FnOnce(&OpenFolder, &UploadId) -> io::Result<()> + use<> {
        let belongs_to_another_upload = self.belongs_to_another_upload;
        move |locks, id| {
            let path = name::stop(id);
            let name = locks.name_of(&path);
            if belongs_to_another_upload(locks, name)? {
                Ok(())
            } else {
                change(&locks.folder, name)
            }
        }
    }
}

#[async_trait]
impl StopSignals for SignalFiles {
    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        let is_signal = self.is_signal;
        let read = move |locks: &OpenFolder, id: &UploadId| {
            is_signal(locks, locks.name_of(&name::stop(id)))
        };
        Ok(self.store.on_lock(id, "read", read).await? == Some(true))
    }

    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        self.store
            .on_new_lock(id, "write a stop signal for", self.change(write_file))
            .await
            .map(drop)
    }

    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        self.store.on_lock(id, "remove the stop signal of", self.change(remove_file)).await?;
        // Otherwise the signal is still in the folder that we can no longer reach.
        self.store.check_is_unchanged().await
    }
}

/// Creates a stop signal, or updates the modification time of an existing one.
fn write_file(folder: &Folder, name: &str) -> io::Result<()> {
    match folder.create_file(name) {
        Err(error) if has_errno(&error, &[Errno::EEXIST]) => match found(folder.touch_entry(name))?
        {
            Some(()) => {
                // An NFS client remembers that a name is missing until the folder's time changes.
                // The signal may have been created too soon after another change to move that time.
                if !folder.is_local() {
                    folder.touch_entry(".").ok();
                }
                Ok(())
            }
            // Another process has just removed the signal, so create it again.
            None => folder.create_file(name).map(drop),
        },
        created => created.map(drop),
    }
}

/// Removes a stop signal. An entry with that name is kept if it is not an empty file, because it
/// may then contain somebody's data.
fn remove_file(folder: &Folder, name: &str) -> io::Result<()> {
    if found(folder.stat(name))?.is_some_and(|stat| stat.is_empty_file()) {
        found(folder.unlink(name))?;
    }
    Ok(())
}
