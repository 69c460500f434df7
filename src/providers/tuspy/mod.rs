//! Support for tuspyserver. An upload consists of the files `<id>` and `<id>.info`. Its lock is a
//! `flock` on `.locks/<id>.lock`.

mod flock;
mod info;
mod provider;

pub use self::provider::Tuspy;
use super::folder::{
    self, FileRemoval, FlatLayout, FolderStore, Folders, LockFiles, LockFolder, OpenFolder, Parts,
    Shape, busy_if_deleted, single_lock_file,
};
use crate::lock::{Artifact, Known, Locking, MissingEvidence, Permit, UploadId, name};
use crate::store::{
    Address, Check, Error, HeldLock, Options, Outcome, Profile, Result, Sign, Store, Taker,
};
use crate::sys::{FolderPath, FolderSample, found};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

const LOCKS: &str = ".locks";

async fn open(address: &Address, options: &Options, sign: Option<Sign>) -> Result<Store> {
    Ok(FolderStore::open(address, options, sign, find_parts).await?.to_store())
}

/// Describes tuspyserver's upload folder at `path`, and the lock folder `.locks` in it.
fn find_parts(path: PathBuf, options: &Options) -> Result<Parts> {
    let mut profile =
        folder::profile(&provider::SERVER, format!("tuspy:{}", path.display()), options);
    profile.descriptors_per_lock = 1;
    Ok(Parts {
        locks: FolderPath::find(path.join(LOCKS)),
        uploads: FolderPath::find(path),
        lock_folder: LockFolder::MadeByTheServer,
        profile,
        layout: Box::new(FlatLayout {
            shape: Shape::Files { info: Some(".info"), others: &[".info.tmp"] },
            read_record: |uploads, _, key| info::read(uploads, key),
        }),
        lock_files: Box::new(FlockFiles),
    })
}

/// tuspyserver's lock files, which the server locks with `flock`.
struct FlockFiles;

/// A reason why the server may be writing without a lock. If tuspyserver cannot create a lock file,
/// it continues without one and reports no error.
enum Unlocked {
    /// The lock folder `.locks` does not exist.
    NoFolder,
    /// The server's user cannot write in the lock folder. `why` and `fix` are texts for the
    /// operator.
    NotWritable { why: String, fix: String },
}

#[async_trait]
impl LockFiles for FlockFiles {
    fn is_wanted(&self, name: &str) -> bool {
        single_lock_file::parse(name).is_some()
    }

    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact> {
        single_lock_file::read(locks, name, flock::read)
    }

    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>> {
        Ok(Vec::from_iter(self.read(locks, &name::lock(id))))
    }

    fn remove(&self, locks: &OpenFolder, _name: &str, permit: &Permit) -> io::Result<FileRemoval> {
        single_lock_file::remove(locks, permit, flock::remove)
    }

    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>> {
        let taken = store
            .on_lock(id, "lock", move |locks, id| busy_if_deleted(flock::acquire(locks, id, taker)))
            .await?;
        Ok(taken
            .ok_or_else(|| Error::useless_hold(Unlocked::NoFolder.into()))?
            .map(|flock| store.held_lock(id, flock)))
    }

    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()> {
        let identity = &mut profile.identity;
        let is_empty = || FolderSample::take(&folders.root.uploads).is_ok_and(|it| it.is_empty());
        identity.why_holds_may_fail = single_lock_file::why_holds_may_fail(&folders.root);
        identity.locking = match why_unlocked(folders)? {
            None => Known::because(Locking::InStore("flock"), "the server can write in .locks"),
            // We never create the lock folder: if it had the wrong owner, the server would stop
            // locking.
            Some(Unlocked::NoFolder) if is_empty() => {
                identity.why_holds_may_fail = Some(Unlocked::NoFolder.into());
                Known::because(Locking::NothingYet, "the store has no upload yet")
            }
            Some(unlocked) => Err(unlocked.into()),
        };
        if folders.root.is_examined_fully || identity.locking.is_err() {
            identity.host = folders.find_host();
        }
        Ok(())
    }

    /// Returns the `doctor` checks for the mount, and for whether the server can take locks that we
    /// can see.
    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>> {
        const NAME: &str = "locking";
        let unlocked = store.on_folders("read", why_unlocked).await?;
        let locking = match (unlocked, single_lock_file::doubt_about_other_hosts(&store.root)) {
            (Some(it @ Unlocked::NoFolder), _) => Check::warn(NAME, it.why(), it.fix()),
            (Some(it), _) => Check::fail(NAME, it.why(), it.fix()),
            (None, Some(doubt)) => {
                Check::warn(NAME, doubt, "if every server runs on this host, add --same-host")
            }
            (None, None) => {
                Check::pass(NAME, "the server can write .locks, so it can take its locks")
            }
        };
        Ok(vec![folder::check_mount(&store.root.locks.mount), locking])
    }
}

/// Returns the reason why the server may be writing without locks: the lock folder is missing, or
/// the server cannot write in it. Returns `None` if the server can create its lock files.
fn why_unlocked(folders: &Arc<Folders>) -> io::Result<Option<Unlocked>> {
    let Some(locks) = found(folders.locks())? else { return Ok(Some(Unlocked::NoFolder)) };
    let path = &folders.root.locks.path;
    let user = folders.likely_server_user(None, &folders.uploads()?.folder)?;
    let obstacle = user.obstacle(path, &locks.folder.own_stat()?);
    Ok(obstacle.map(|why| Unlocked::NotWritable { why, fix: user.fix_for(path) }))
}

impl From<Unlocked> for MissingEvidence {
    fn from(unlocked: Unlocked) -> Self {
        Self::new(unlocked.why(), unlocked.fix())
    }
}

impl Unlocked {
    /// Describes the problem for the operator.
    fn why(&self) -> String {
        match self {
            Self::NoFolder => "there is no .locks, so no server has taken a lock here yet. Versions up to 4.1.10 never do".into(),
            Self::NotWritable { why, .. } => format!("{why}, and goes on with no lock"),
        }
    }

    /// Tells the operator how to fix the problem.
    fn fix(&self) -> &str {
        match self {
            Self::NoFolder => {
                "the server creates .locks at its first PATCH, or you can create it as the server's user"
            }
            Self::NotWritable { fix, .. } => fix,
        }
    }
}
