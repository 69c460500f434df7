//! tus-java-server on disk. Its `locks` folder can contain both lease folders (the expiring locks
//! of server versions 2.x) and files with kernel locks (versions 1.x).

mod barrier;
mod duplicates;
mod entry;
mod folders;
mod identify;
mod kernel;
mod layout;
mod lease;
mod mutex;
mod probe;
mod provider;
mod smb;
mod taking;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::provider::Disk;
use self::provider::DiskMechanism;
use self::taking::OwnLocks;
use crate::error::{Outcome, Result};
use crate::lock::{Artifact, Permit, Trouble, UploadId, name};
use crate::providers::folder::{
    FileRemoval, FolderStore, Folders, LockFiles, OpenFolder, Root, ServerUser, SignalFiles,
};
use crate::store::{Address, Check, HeldLock, Options, Profile, Sign, Store, Taker};
use crate::sys::{self, FileType, found};

/// Opens the server's storage path as a store with two optional features: stop signals and shared
/// holds. A stop signal asks a server to release a lock. A shared hold is a lock that several
/// operators hold together.
async fn open(address: &Address, options: &Options, sign: Option<Sign>) -> Result<Store> {
    let find_parts = |path: PathBuf, options: &Options| folders::find_parts(&path, options);
    let store = FolderStore::open(address, options, sign, find_parts).await?;
    let signals = SignalFiles {
        store: store.clone(),
        is_signal: |locks, name| Ok(found(locks.folder.stat(name))?.is_some()),
        belongs_to_another_upload: entry::is_lock_file,
    };
    let holds =
        OwnLocks { store: store.clone(), mechanism: DiskMechanism::parse(&options.settings) };
    Ok(store.to_store().with_stop_signals(signals).with_shared_holds(holds))
}

/// Tells the folder store how to read, take and remove the locks in `locks/`.
struct LockEntries {
    /// The kind of lock that we take. `None` means both kinds.
    mechanism: Option<DiskMechanism>,
}

#[async_trait]
impl LockFiles for LockEntries {
    /// A scan reads every entry, because this server keeps no uploads in `locks/`.
    fn is_wanted(&self, _name: &str) -> bool {
        true
    }

    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact> {
        entry::read(locks, name)
    }

    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>> {
        entry::inspect_upload(locks, id)
    }

    /// Looks for a process that is writing the upload's data, and returns `None` if we see none. We
    /// find a process on this host because it has the data file open. We find a process on another
    /// host because it has a kernel lock on that file.
    fn find_writer(&self, folders: &Arc<Folders>, id: &UploadId) -> Option<Artifact> {
        let process = match folders.writer_of(folders.data(id).ok()??.id) {
            Some(process) => Some(process),
            None => {
                kernel::lock_on_the_data(&folders.root, id).ok()??.pid.and_then(sys::host::describe)
            }
        };
        Some(folders.writer_artifact(id, process))
    }

    fn remove(&self, locks: &OpenFolder, _name: &str, permit: &Permit) -> io::Result<FileRemoval> {
        entry::remove(locks, permit)
    }

    /// Whether the lease's mutex keeps servers out while we remove a lease. The mutex is a folder
    /// that a process creates before it changes the lease. It works on every mount where leases
    /// work.
    fn guards_removal(&self, root: &Root) -> bool {
        folders::lease_doubt(root).is_none()
    }

    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>> {
        OwnLocks { store: store.clone(), mechanism: self.mechanism }.try_acquire(id, taker).await
    }

    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()> {
        super::name_the_store(profile);
        identify::identify(folders, self.mechanism, &mut profile.identity);
        Ok(())
    }

    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>> {
        Ok(folders::mount_checks(&store.root.locks.mount))
    }

    /// Tests `mkdir`, `rename` and kernel locks in the lock folder, for `doctor --probe`.
    async fn probe(&self, store: &FolderStore) -> Result<Vec<Check>> {
        let scratch = name::scratch_id(store.root.clock.node().uuid());
        Ok(store.on_new_lock(&scratch, "probe", probe::exclusion).await?.unwrap_or_default())
    }

    /// Checks that the server can write in the upload's lease folder. If that folder belongs to
    /// another user, the server may be unable to take over the lease. Returns the problem, or
    /// `None` if there is none.
    fn trouble(
        &self,
        folders: &Arc<Folders>,
        id: &UploadId,
        user: &ServerUser,
    ) -> io::Result<Option<Trouble>> {
        let Some(locks) = found(folders.locks())? else { return Ok(None) };
        let name = name::lock(id);
        let lease = locks.stat_below(&name)?.filter(|lease| lease.file_type == FileType::Folder);
        Ok(lease.and_then(|lease| user.trouble_with(&folders.root.locks.path.join(name), &lease)))
    }
}
