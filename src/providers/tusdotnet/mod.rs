//! Support for tusdotnet with its `DiskFileLockProvider`. An upload consists of the data file
//! `<id>` and some text files. Its lock is the marker file `<id>.lock`, in a folder that the
//! application chooses.

mod marker;
mod owners;
mod provider;
mod sidecars;

use self::owners::MarkerHolds;
pub use self::provider::Tusdotnet;
use super::folder::{
    self, FileRemoval, FlatLayout, FolderSettings, FolderStore, Folders, LockFiles, LockFolder,
    OpenFolder, Parts, ServerUser, Shape, busy_if_deleted, single_lock_file,
};
use crate::lock::{
    Artifact, Known, Locking, MissingEvidence, Permit, Refusal, Trouble, UploadId, name,
};
use crate::store::{
    Address, Check, HeldLock, Options, Outcome, Profile, Result, Sign, Store, Taker,
};
use crate::sys::{self, FolderPath, FolderSample, cannot_open};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

const NO_LOCK_DIR: &str = "tusdotnet locks in memory unless it is given a DiskFileLockProvider";
const GIVE_LOCK_DIR: &str = "if the server uses one, pass that provider's folder with --lock-dir";

/// Opens the tusdotnet folder at `address` as a store. In this store, several operators can hold
/// one upload's lock together.
async fn open(address: &Address, options: &Options, sign: Option<Sign>) -> Result<Store> {
    let store = FolderStore::open(address, options, sign, find_parts).await?;
    Ok(store.to_store().with_shared_holds(MarkerHolds(store)))
}

/// Describes tusdotnet's upload folder at `path`, and its lock folder. Without `--lock-dir`, we
/// look for locks in the upload folder.
fn find_parts(path: PathBuf, options: &Options) -> Result<Parts> {
    let lock_dir = provider::lock_dir(options).map(find_lock_dir).transpose()?;
    let mut profile =
        folder::profile(&provider::SERVER, format!("tusdotnet:{}", path.display()), options);
    profile.holds_outlive_expiry = true;
    profile.can_tell_finished = FolderSettings::parse(&options.settings).trusts_sizes;
    Ok(Parts {
        lock_files: Box::new(Markers { has_lock_dir: lock_dir.is_some() }),
        locks: FolderPath::find(lock_dir.unwrap_or_else(|| path.clone())),
        uploads: FolderPath::find(path),
        lock_folder: LockFolder::Required,
        profile,
        layout: Box::new(FlatLayout {
            shape: Shape::Files { info: None, others: &sidecars::SUFFIXES },
            read_record: |uploads, id, _| sidecars::read(uploads, id),
        }),
    })
}

/// Converts the value of `--lock-dir` to an absolute path. Fails if that folder cannot be read.
fn find_lock_dir(given: &str) -> Result<PathBuf> {
    let locks = sys::absolute(Path::new(given))?;
    let hint = "check --lock-dir. If the server is configured with this folder, create it: while it is missing, every request gets 423";
    locks.read_dir().map_err(|cause| cannot_open(&locks, &cause).with_hint(hint))?;
    Ok(locks)
}

/// tusdotnet's lock files. An upload is locked as long as its file `<id>.lock` exists.
struct Markers {
    /// Whether the operator has passed `--lock-dir`, and so has confirmed that the server locks on
    /// disk.
    has_lock_dir: bool,
}

#[async_trait]
impl LockFiles for Markers {
    fn is_wanted(&self, name: &str) -> bool {
        single_lock_file::parse(name).is_some()
    }

    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact> {
        single_lock_file::read(locks, name, marker::read)
    }

    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>> {
        Ok(Vec::from_iter(self.read(locks, &name::lock(id))))
    }

    fn remove(&self, locks: &OpenFolder, _name: &str, permit: &Permit) -> io::Result<FileRemoval> {
        single_lock_file::remove(locks, permit, marker::remove)
    }

    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        _taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>> {
        let created =
            store.on_lock(id, "lock", |locks, id| busy_if_deleted(marker::create(locks, id)));
        Ok(created.await?.unwrap_or(Err(Refusal::Held)).map(|file| store.held_lock(id, file)))
    }

    /// Without `--lock-dir` the server may lock in memory or in any other folder. Only a marker in
    /// the upload folder then shows that it locks there.
    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()> {
        const MARKERS: Locking = Locking::InStore("markers");
        let identity = &mut profile.identity;
        let unstated = MissingEvidence::new(NO_LOCK_DIR, GIVE_LOCK_DIR);
        identity.host = folders.find_host();
        if self.has_lock_dir {
            identity.locking = Known::because(MARKERS, "--lock-dir says so");
            identity.why_holds_may_fail = single_lock_file::why_holds_may_fail(&folders.root);
            return Ok(());
        }
        let (locks, sample) = (folders.locks()?, FolderSample::take(&folders.root.locks)?);
        let mut markers = sample.names_ending_with(".lock").filter_map(|it| self.read(&locks, it));
        identity.locking = match markers.find(Artifact::is_a_servers_lock) {
            Some(marker) => Known::because(MARKERS, format!("a server made {}", marker.name)),
            None if sample.is_empty() => {
                Known::because(Locking::NothingYet, "the store has no upload yet")
            }
            None => Err(unstated.clone().unless_a_lock_is_seen()),
        };
        identity.why_holds_may_fail = Some(unstated);
        Ok(())
    }

    /// Returns the `doctor` checks for the mount and for the server's lock folder.
    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>> {
        let has_lock_dir = self.has_lock_dir;
        let locking = store.on_folders("read", move |folders| check_locking(folders, has_lock_dir));
        Ok(vec![folder::check_mount(&store.root.locks.mount), locking.await?])
    }

    /// Looks for a problem that prevents the server's `user` from creating a file in the lock
    /// folder.
    fn trouble(
        &self,
        folders: &Arc<Folders>,
        _id: &UploadId,
        user: &ServerUser,
    ) -> io::Result<Option<Trouble>> {
        folder::trouble_in(&folders.root.locks.path, &folders.locks()?.folder, user)
    }
}

/// Runs the `doctor` check for whether the server can create its lock files, and whether we can
/// recognise a lock file that a crash has left behind.
fn check_locking(folders: &Arc<Folders>, has_lock_dir: bool) -> io::Result<Check> {
    const NAME: &str = "locking";
    let path = &folders.root.locks.path;
    let user = folders.likely_server_user(None, &folders.uploads()?.folder)?;
    Ok(if let Some(why) = user.obstacle(path, &folders.locks()?.folder.own_stat()?) {
        Check::fail(NAME, format!("{why}, and will answer 423"), user.fix_for(path))
    } else if !has_lock_dir {
        Check::warn(NAME, NO_LOCK_DIR, GIVE_LOCK_DIR)
    } else if let Err(missing) = &folders.root.profile.identity.host {
        let finding = format!(
            "a marker left by a crash blocks its upload, and sweep does not remove it, because {}",
            missing.why
        );
        Check::warn(NAME, finding, missing.advice())
    } else {
        Check::pass(
            NAME,
            format!("the markers in {} are checked against this host's processes", path.display()),
        )
    })
}
