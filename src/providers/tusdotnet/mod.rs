//! tusdotnet with its `DiskFileLockProvider`: an upload is `<id>` and some text files, and its lock
//! the marker `<id>.lock`, in a folder that the application chooses.

mod marker;
mod owners;
mod provider;
mod sidecars;

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::flat::{FlatServer, FlatStore, Folders};
use crate::lock::{Artifact, Mode, Owner, OwnerChange, Permit, Trouble, UploadId};
use crate::store::{
    Check, Error, ErrorKind, HeldLock, Options, Outcome, Profile, Result, Server, held_lock,
};
use crate::sys::{
    self, FileRemoval, Folder, FolderSettings, Record, ServerUser, Shape, cannot_open,
};

const NO_LOCK_DIR: &str = "tusdotnet locks in memory unless it is given a DiskFileLockProvider";
const GIVE_LOCK_DIR: &str = "if it has one, name that provider's folder with --lock-dir";

pub struct Tusdotnet;

#[async_trait]
impl FlatServer for Tusdotnet {
    fn words(&self) -> &'static Server {
        &provider::SERVER
    }

    fn shape(&self) -> Shape {
        Shape::Files { info: None, others: &sidecars::SUFFIXES }
    }

    fn find_locks(&self, uploads: &Path, options: &Options) -> Result<PathBuf> {
        let Some(given) = provider::lock_dir(options) else { return Ok(uploads.into()) };
        let locks = sys::absolute(Path::new(given))?;
        let hint =
            "check --lock-dir. If it is the server's, make it: without it every request gets 423";
        locks.read_dir().map_err(|cause| cannot_open(&locks, &cause).with_hint(hint))?;
        Ok(locks)
    }

    fn fit(&self, profile: &mut Profile, options: &Options) {
        if provider::lock_dir(options).is_none() {
            profile.warning.get_or_insert(format!(
                "markers were looked for only beside the uploads. {NO_LOCK_DIR}; {GIVE_LOCK_DIR}"
            ));
        }
        profile.holds_outlive_expiry = true;
        profile.can_tell_finished = FolderSettings::parse(&options.settings).trusts_sizes;
    }

    fn read_record(&self, uploads: &Folder, id: &UploadId, _: &str) -> io::Result<Option<Record>> {
        sidecars::read(uploads, id)
    }

    fn read_lock(&self, folders: &Folders, id: &UploadId) -> io::Result<Artifact> {
        marker::read(folders, id)
    }

    fn remove(&self, folders: &Folders, id: &UploadId, permit: &Permit) -> io::Result<FileRemoval> {
        marker::remove(folders, id, permit).map(FileRemoval::from)
    }

    fn trouble_with_locks(
        &self,
        folders: &Folders,
        user: &ServerUser,
    ) -> io::Result<Option<Trouble>> {
        sys::trouble(&folders.layout.locks.path, folders.locks()?, user)
    }

    fn check_locking(&self, folders: &Folders) -> io::Result<Check> {
        const NAME: &str = "locking";
        let layout = &folders.layout;
        let path = &layout.locks.path;
        let user = folders.likely_server_user()?;
        Ok(if let Some(why) = user.obstacle(path, &folders.locks()?.own_stat()?) {
            Check::fail(NAME, format!("{why}, and will answer 423"), user.fix_for(path))
        } else if provider::lock_dir(&layout.options).is_none() {
            Check::warn(NAME, NO_LOCK_DIR, GIVE_LOCK_DIR)
        } else if !FolderSettings::parse(&layout.options.settings).is_same_host {
            let finding = "a marker that a crash leaves blocks its upload, and none is ever swept";
            Check::warn(NAME, finding, "run tuslock beside the server, and add --same-host")
        } else {
            Check::pass(
                NAME,
                format!("the markers in {} are judged as this host's", path.display()),
            )
        })
    }

    async fn try_acquire(&self, store: &FlatStore, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        marker::take(store, id).await
    }

    async fn check_hold(&self, store: &FlatStore, _: Mode, _: bool) -> Result<()> {
        if provider::lock_dir(&store.layout.options).is_some() {
            return Ok(());
        }
        let message = format!("our lock might keep no server out: {NO_LOCK_DIR}");
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(GIVE_LOCK_DIR))
    }

    async fn try_hold(
        &self,
        store: &FlatStore,
        id: &UploadId,
        owner: &Owner,
    ) -> Outcome<Box<dyn HeldLock>> {
        held_lock::join(store, id, owner).await
    }

    async fn try_queue(
        &self,
        store: &FlatStore,
        id: &UploadId,
        owner: &Owner,
    ) -> Result<Option<Box<dyn HeldLock>>> {
        held_lock::queue(store, id, owner).await
    }

    async fn change_owners(
        &self,
        store: &FlatStore,
        id: &UploadId,
        change: &OwnerChange,
    ) -> Outcome {
        let change = change.clone();
        store.on_upload(id, "lock", move |folders, id| owners::amend(folders, id, &change)).await
    }
}
