//! What tells one server of a [`FlatStore`] from another.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::{FlatStore, Folders};
use crate::lock::{Artifact, Mode, Owner, OwnerChange, Permit, Trouble, UploadId};
use crate::store::{Check, Error, HeldLock, Options, Outcome, Profile, Result, Server};
use crate::sys::{FileRemoval, Folder, Record, ServerUser, Shape};

#[async_trait]
pub trait FlatServer: Sync {
    fn words(&self) -> &'static Server;

    fn shape(&self) -> Shape;

    /// The folder of the locks.
    fn find_locks(&self, uploads: &Path, options: &Options) -> Result<PathBuf>;

    /// Whether it makes that folder itself, at its first request. If not, it must be there.
    fn makes_its_lock_folder(&self) -> bool {
        false
    }

    /// Says how its locks differ from those of a store with no quirks.
    fn fit(&self, profile: &mut Profile, options: &Options);

    /// Reads the upload's record, given the name that the entry has now by which the server finds
    /// the upload. `None` if nothing records the upload.
    fn read_record(&self, uploads: &Folder, id: &UploadId, key: &str)
    -> io::Result<Option<Record>>;

    /// Reads the regular file `<id>.lock`.
    fn read_lock(&self, folders: &Folders, id: &UploadId) -> io::Result<Artifact>;

    /// Removes that file if the permit still covers it.
    fn remove(&self, folders: &Folders, id: &UploadId, permit: &Permit) -> io::Result<FileRemoval>;

    /// What is wrong with the folder of the locks, if that fails requests.
    fn trouble_with_locks(&self, _: &Folders, _: &ServerUser) -> io::Result<Option<Trouble>> {
        Ok(None)
    }

    /// For `doctor`: whether the server locks here, and whether its locks can be judged.
    fn check_locking(&self, folders: &Folders) -> io::Result<Check>;

    async fn try_acquire(&self, store: &FlatStore, id: &UploadId) -> Outcome<Box<dyn HeldLock>>;

    async fn check_hold(&self, store: &FlatStore, mode: Mode, durable: bool) -> Result<()>;

    async fn try_hold(
        &self,
        store: &FlatStore,
        id: &UploadId,
        owner: &Owner,
    ) -> Outcome<Box<dyn HeldLock>>;

    async fn try_queue(
        &self,
        _: &FlatStore,
        _: &UploadId,
        _: &Owner,
    ) -> Result<Option<Box<dyn HeldLock>>> {
        Ok(None)
    }

    async fn change_owners(&self, _: &FlatStore, _: &UploadId, _: &OwnerChange) -> Outcome {
        Err(Error::records_no_owners())
    }
}
