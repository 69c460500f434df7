//! A held lock that consists of files. Such a lock has no expiry: we never need to extend it.

use std::fs::File;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::{FolderStore, OpenFolder};
use crate::error::Outcome;
use crate::lock::{Refusal, UploadId, name};
use crate::store::HeldLock;
use crate::sys::{Stat, drop_elsewhere, found, is_stale_handle};

/// The files of a lock that we have taken. `locks` is the folder that contains the lock.
pub trait HeldFile: Send + Sync + 'static {
    /// Returns the open files on which we hold a kernel lock.
    fn open_files(&self) -> Vec<Arc<File>> {
        Vec::new()
    }

    /// Whether the lock is still ours. It is ours if its name still refers to the file that we
    /// created or locked.
    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool>;

    /// Releases the lock. Returns whether the lock was still ours.
    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool>;
}

/// A file `<id>.lock` that we have created. This type is for servers that treat the existence of
/// that file as the lock. The `Stat` lets us check later that the file is still the same one.
pub struct CreatedFile(pub Stat);

impl HeldFile for CreatedFile {
    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        let current = found(locks.folder.stat(locks.name_of(&name::lock(id))))?;
        Ok(current.is_some_and(|current| current.version() == self.0.version()))
    }

    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        let is_ours = self.is_ours(locks, id)?;
        if is_ours {
            locks.folder.unlink(locks.name_of(&name::lock(id)))?;
        }
        Ok(is_ours)
    }
}

/// Refuses with `Busy` if an attempt to take a lock file has failed with `ESTALE`. On NFS, that error
/// means that a server on another host has deleted the file during our attempt.
pub fn busy_if_deleted<T>(
    attempt: io::Result<Result<T, Refusal>>,
) -> io::Result<Result<T, Refusal>> {
    match attempt {
        Err(error) if is_stale_handle(&error) => Ok(Err(Refusal::Busy)),
        attempt => attempt,
    }
}

impl FolderStore {
    /// Wraps the files of a lock that was just taken in a [`HeldLock`], with which the caller can
    /// renew and release the lock.
    pub fn held_lock(&self, id: &UploadId, file: impl HeldFile) -> Box<dyn HeldLock> {
        Box::new(FileLock { store: self.clone(), id: id.clone(), file: Some(Arc::new(file)) })
    }
}

/// A [`HeldLock`] that consists of files.
struct FileLock {
    store: FolderStore,
    id: UploadId,
    /// `None` once the lock has been released.
    file: Option<Arc<dyn HeldFile>>,
}

impl Drop for FileLock {
    /// Closes the files of a lock that was not released. On a shared mount, another thread does it.
    fn drop(&mut self) {
        let root = &self.store.root;
        let is_local = root.locks.mount.is_local() && root.uploads.mount.is_local();
        if !is_local && let Some(file) = self.file.take() {
            drop_elsewhere(file);
        }
    }
}

#[async_trait]
impl HeldLock for FileLock {
    /// Always false, because a lock that consists of files has no expiry time.
    fn expires(&self) -> bool {
        false
    }

    fn files(&self) -> Vec<Arc<File>> {
        self.file.as_ref().map(|file| file.open_files()).unwrap_or_default()
    }

    /// Checks that the lock is still ours. The lock never expires, so there is nothing to extend.
    async fn renew(&mut self) -> Outcome {
        let Some(file) = self.file.clone() else { return Ok(Err(Refusal::NotOurs)) };
        let is_ours =
            self.store.on_lock(&self.id, "read", move |locks, id| file.is_ours(locks, id));
        Ok(refuse_unless_ours(is_ours.await?))
    }

    async fn release(&mut self) -> Outcome {
        let Some(file) = self.file.take() else { return Ok(Err(Refusal::NotOurs)) };
        let was_ours =
            self.store.on_lock(&self.id, "unlock", move |locks, id| file.release(locks, id));
        Ok(refuse_unless_ours(was_ours.await?))
    }
}

/// Returns `Refusal::NotOurs` unless `is_ours` is `Some(true)`. `is_ours` is `None` if the lock's
/// folder no longer exists.
fn refuse_unless_ours(is_ours: Option<bool>) -> Result<(), Refusal> {
    if is_ours == Some(true) { Ok(()) } else { Err(Refusal::NotOurs) }
}
