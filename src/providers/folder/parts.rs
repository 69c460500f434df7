//! The description of a server's files, from which a [`FolderStore`] is built. Each provider (the
//! code for one kind of server) supplies such a description.
//!
//! In this file, an artifact describes an entry such as a lock or a stop signal (a file that asks
//! the server to release a lock). A prune is the deletion of abandoned uploads.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Entry, FileRemoval, FolderStore, Folders, OpenFolder, Record, Root, ServerUser, Shape, Walk,
};
use crate::error::{Outcome, Result};
use crate::lock::{Artifact, Permit, ReasonToKeep, Trouble, Upload, UploadId, name};
use crate::store::{Check, HeldLock, Profile, Taker};
use crate::sys::{FolderPath, Stat};

/// A server's upload folder and lock folder, and the code that understands their contents.
pub struct Parts {
    pub uploads: FolderPath,
    /// The lock folder, which may be the same folder as `uploads`.
    pub locks: FolderPath,
    pub lock_folder: LockFolder,
    /// The store's properties and limits. Build this value with [`profile`](super::profile), and
    /// then adjust it for the server.
    pub profile: Profile,
    pub layout: Box<dyn UploadLayout>,
    pub lock_files: Box<dyn LockFiles>,
}

/// Says who creates the lock folder.
#[derive(Clone)]
pub enum LockFolder {
    /// The folder must exist.
    Required,
    /// The server creates the lock folder at its first request. We never create it.
    MadeByTheServer,
    /// The server creates both the lock folder and the upload folder in `parent`, when it first
    /// needs them. We also create the lock folder when we first need it.
    MadeOnDemand { parent: FolderPath },
}

/// An iterator over a folder listing. An item is `None` if the listing skipped a name.
pub type Entries = Box<dyn Iterator<Item = Result<Option<Entry>>> + Send>;

/// How a server lays out its uploads. The parameter `uploads` is always the upload folder itself,
/// and never a subfolder.
#[async_trait]
pub trait UploadLayout: Send + Sync {
    /// Which files make up one upload.
    fn shape(&self) -> Shape;

    /// Whether an id may contain slashes. Each slash in an id means one level of subfolders.
    fn has_nested_ids(&self) -> bool {
        false
    }

    /// Whether the data file for `id` belongs to a real upload, and is not some other file.
    fn is_upload(&self, uploads: &OpenFolder, id: &UploadId) -> bool;

    /// Reads one upload. Returns `None` if there is no such upload.
    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>>;

    /// Reads what the server has recorded about an upload, including any reason not to prune it.
    ///
    /// `key` is the current name, in `parent`, of the entry by which the server finds the upload. A
    /// prune may have renamed that entry.
    fn read_record(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>>;

    /// Returns some entries that the server has created, if possible those of the upload `id`. The
    /// owner of these entries tells us which user the server runs as.
    fn made_by_server(&self, uploads: &OpenFolder, id: Option<&UploadId>) -> io::Result<Vec<Stat>>;

    /// Lists the entries in the upload folder that may represent an upload.
    fn list(&self, uploads: OpenFolder) -> Result<Entries> {
        Ok(Box::new(Walk::new(uploads, |_| true)?))
    }

    /// Returns the id of the upload that a listed entry represents, or `None` if the entry
    /// represents no upload. For each upload, exactly one entry must give its id.
    fn id_of(&self, entry: &Entry) -> Option<UploadId> {
        // A prune renames an upload before it deletes the upload. A renamed entry is listed under
        // its original id, unless a new upload now has that id.
        let original_id =
            name::before_the_prune(&entry.path).filter(|id| entry.top.folder.stat(id).is_err());
        let id = UploadId::new(original_id.unwrap_or(&entry.path)).ok()?;
        self.is_upload(&entry.top, &id).then_some(id)
    }

    /// Reads the upload that a listed entry represents. Returns the upload's id, together with the
    /// upload or the read error. Returns `None` if the entry represents no upload.
    fn read_listed(&self, entry: &Entry) -> Option<(UploadId, io::Result<Upload>)> {
        let id = self.id_of(entry)?;
        let upload = self.read(&entry.top, &id).transpose()?;
        Some((id, upload))
    }

    /// Looks in the files of other uploads for a reason not to prune `upload`.
    async fn objection_of_other_uploads(
        &self,
        _store: &FolderStore,
        _id: &UploadId,
        _upload: &Upload,
    ) -> Result<Option<ReasonToKeep>> {
        Ok(None)
    }
}

/// How a server's locks work. If a method works on an entry, its parameter `locks` is always the
/// direct parent folder of that entry.
#[async_trait]
pub trait LockFiles: Send + Sync {
    /// Whether a scan for locks must read an entry with this name. The filter is needed because
    /// some servers keep their uploads in the lock folder.
    fn is_wanted(&self, name: &str) -> bool;

    /// Reads one entry. Returns `None` if the entry is missing, or if a scan should not report it.
    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact>;

    /// Reads all entries in the lock folder that belong to the upload `id`.
    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>>;

    /// Finds a process that is writing the upload, and returns an artifact for that process. The
    /// caller reports the artifact only if the upload has no lock.
    fn find_writer(&self, folders: &Arc<Folders>, id: &UploadId) -> Option<Artifact> {
        let writer = folders.writer_of(folders.data(id).ok()??.id)?;
        Some(folders.writer_artifact(id, Some(writer)))
    }

    /// Removes the entry `name` if it has not changed since we decided to remove it. `permit`
    /// records the entry as it was then.
    fn remove(&self, locks: &OpenFolder, name: &str, permit: &Permit) -> io::Result<FileRemoval>;

    /// Whether this store can stop a server from taking a lock while we remove that lock. See
    /// [`LockStore::guards_removal`](crate::store::LockStore::guards_removal).
    fn guards_removal(&self, _root: &Root) -> bool {
        true
    }

    /// Tries once to take the upload's lock. See
    /// [`LockStore::try_acquire`](crate::store::LockStore::try_acquire).
    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>>;

    /// Completes the identity in `profile`: how the servers lock, where they run, and whether they
    /// would respect a lock of ours. The work must not grow with the size of the store.
    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()>;

    /// Runs the `doctor` checks for the mount and for this kind of lock.
    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>>;

    /// Runs the checks for `doctor --probe`, which may create temporary files and folders.
    async fn probe(&self, _store: &FolderStore) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// Looks for a problem that prevents the server's `user` from locking the upload. The caller
    /// has already checked the free space and the permissions of one folder: the lock folder if it
    /// is [`LockFolder::MadeOnDemand`], and otherwise the upload folder.
    fn trouble(
        &self,
        _folders: &Arc<Folders>,
        _id: &UploadId,
        _user: &ServerUser,
    ) -> io::Result<Option<Trouble>> {
        Ok(None)
    }
}
