//! What a provider must say about its server to get a [`FolderStore`].

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Entry, FileRemoval, FolderStore, Folders, OpenFolder, Record, Root, ServerUser, Shape, Walk,
};
use crate::error::{Outcome, Result};
use crate::lock::{Artifact, BlindSpot, Permit, ReasonToKeep, Trouble, Upload, UploadId, name};
use crate::store::{Check, HeldLock, Profile, Taker};
use crate::sys::{FolderPath, Stat};

/// A server's folders, and the rules for what is in them.
pub struct Parts {
    pub uploads: FolderPath,
    /// This may be the same folder as `uploads`.
    pub locks: FolderPath,
    pub lock_folder: LockFolder,
    /// Start from [`profile`](super::profile).
    pub profile: Profile,
    pub layout: Box<dyn UploadLayout>,
    pub lock_files: Box<dyn LockFiles>,
}

/// Who makes the folder of the locks.
pub enum LockFolder {
    /// The folder must exist.
    Required,
    /// The server makes the folder at its first request. We never make it.
    MadeByTheServer,
    /// The server makes both the lock folder and the upload folder in `parent`, when it first needs
    /// them. We make the lock folder in the same way.
    MadeOnDemand { parent: FolderPath },
}

/// The steps of a listing. A step is `None` if it has passed a name of no interest.
pub type Entries = Box<dyn Iterator<Item = Result<Option<Entry>>> + Send>;

/// How a server lays out its uploads. `uploads` is always the top of the upload folder.
#[async_trait]
pub trait UploadLayout: Send + Sync {
    /// Which files make up one upload.
    fn shape(&self) -> Shape;

    /// Whether an id may contain slashes, each of which makes a subfolder.
    fn has_nested_ids(&self) -> bool {
        false
    }

    /// Whether a data file that has this id as its name belongs to an upload.
    fn is_upload(&self, uploads: &OpenFolder, id: &UploadId) -> bool;

    /// Reads one upload. `None` if there is no such upload.
    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>>;

    /// Reads what the server has recorded about an upload, with the care that a prune needs. `key` is
    /// the present name, in `parent`, of the entry by which the server finds the upload.
    fn read_record(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>>;

    /// Some entries that the server has made, if possible those of the upload `id`. Their owner is
    /// the server's user.
    fn made_by_server(&self, uploads: &OpenFolder, id: Option<&UploadId>) -> io::Result<Vec<Stat>>;

    /// Lists the entries that may stand for an upload.
    fn list(&self, uploads: OpenFolder) -> Result<Entries> {
        Ok(Box::new(Walk::new(uploads, |_| true)?))
    }

    /// The upload that a listed entry stands for. Each upload must have exactly one such entry.
    fn id_of(&self, entry: &Entry) -> Option<UploadId> {
        // If a new upload has the id of one that a prune has moved, we list only the new upload.
        let moved =
            name::before_the_prune(&entry.path).filter(|id| entry.top.folder.stat(id).is_err());
        let id = UploadId::new(moved.unwrap_or(&entry.path)).ok()?;
        self.is_upload(&entry.top, &id).then_some(id)
    }

    /// Reads the upload that a listed entry stands for.
    fn read_listed(&self, entry: &Entry) -> Option<(UploadId, io::Result<Upload>)> {
        let id = self.id_of(entry)?;
        let upload = self.read(&entry.top, &id).transpose()?;
        Some((id, upload))
    }

    /// A reason to keep `upload` that shows only in the files of other uploads.
    async fn objection_of_other_uploads(
        &self,
        _store: &FolderStore,
        _id: &UploadId,
        _upload: &Upload,
    ) -> Result<Option<ReasonToKeep>> {
        Ok(None)
    }

    /// Whether the folders really belong to another server, whose locks this store does not show.
    fn blind_spot(&self, _root: &Root) -> Option<BlindSpot> {
        None
    }
}

/// How a server's locks work. `locks` is always the folder that directly contains the entry.
#[async_trait]
pub trait LockFiles: Send + Sync {
    /// Whether a scan must read an entry with this name. The folder may also contain uploads.
    fn is_wanted(&self, name: &str) -> bool;

    /// Reads one entry. `None` if it is missing, or is nothing that a scan should report.
    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact>;

    /// Reads all the entries of one upload.
    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>>;

    /// Finds a process that is writing the upload. The artifact is reported if the upload has no lock.
    fn find_writer(&self, folders: &Arc<Folders>, id: &UploadId) -> Option<Artifact> {
        let writer = folders.writer_of(folders.data(id).ok()??.id)?;
        Some(folders.writer_artifact(id, Some(writer)))
    }

    /// Removes the entry `name` if the permit still covers it.
    fn remove(&self, locks: &OpenFolder, name: &str, permit: &Permit) -> io::Result<FileRemoval>;

    /// See [`LockStore::guards_removal`](crate::store::LockStore::guards_removal).
    fn guards_removal(&self, _root: &Root) -> bool {
        true
    }

    /// See [`LockStore::try_acquire`](crate::store::LockStore::try_acquire).
    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>>;

    /// Fails if a lock of ours might not keep the servers out.
    async fn check_can_hold(&self, store: &FolderStore) -> Result<()>;

    /// The checks for `doctor` that concern the mount and this kind of lock.
    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>>;

    /// The checks for `doctor --probe`, which may write scratch entries.
    async fn probe(&self, _store: &FolderStore) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// What keeps the server's `user` from locking the upload, although the store's main folder is fine.
    fn trouble(
        &self,
        _folders: &Arc<Folders>,
        _id: &UploadId,
        _user: &ServerUser,
    ) -> io::Result<Option<Trouble>> {
        Ok(None)
    }
}
