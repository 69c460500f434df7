//! tusd's file locker. The lock is the file `<id>.lock`, which contains a pid. It is in the same
//! folder as the upload's data and `<id>.info`.
//!
//! tusd creates the lock by hard-linking a temporary file. The lock never expires, but tusd takes
//! it over if the process with that pid is dead. A pid is valid only on the server's own host and
//! in its pid namespace.

mod attempts;
mod checks;
mod entry;
mod holder;
mod identify;
mod info;
mod layout;
mod names;
mod other_infos;
mod pairs;
mod pid_file;
mod program;
mod provider;
#[cfg(feature = "s3")]
mod s3;
mod servers;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::info::TusdInfo;
use self::layout::TusdLayout;
use self::pid_file::PidFiles;
pub use self::provider::{Tusd, spell};
use super::folder::{
    self, FileRemoval, FolderSettings, FolderStore, Folders, LockFiles, LockFolder, OpenFolder,
    Parts, SignalFiles,
};
use crate::error::{Error, ErrorKind, Outcome, Result};
use crate::lock::{Artifact, Kind, Mechanism, Permit, UploadId, name};
use crate::store::{Address, Check, HeldLock, Options, Profile, Sign, Store, Taker};
use crate::sys::FolderPath;

/// Opens the tusd folder at `address` as a store that also supports stop signals. A stop signal is
/// a file `<id>.stop` that asks the holder of the lock to release it. tusd 1.x has no such signal.
async fn open(address: &Address, options: &Options, sign: Option<Sign>) -> Result<Store> {
    let store = FolderStore::open(address, options, sign, find_parts).await?;
    let version = store.root.profile.identity.version.as_ref();
    if version.is_ok_and(|version| identify::is_version_1(&version.value)) {
        return Ok(store.to_store());
    }
    let signals = SignalFiles {
        store: store.clone(),
        is_signal: |parent, name| {
            Ok(entry::read(parent, name).is_some_and(|it| it.kind == Kind::Stop))
        },
        belongs_to_another_upload: names::has_info,
    };
    Ok(store.to_store().with_stop_signals(signals))
}

/// Describes tusd's folder at `path`, which contains both the uploads and the locks.
fn find_parts(path: PathBuf, options: &Options) -> Result<Parts> {
    let top = FolderPath::find(path);
    let mut profile =
        folder::profile(&provider::SERVER, format!("tusd:{}", top.path.display()), options);
    profile.can_tell_finished = FolderSettings::parse(&options.settings).trusts_sizes;
    profile.signal_delay = top.mount.signal_delay();
    Ok(Parts {
        uploads: top.clone(),
        locks: top,
        lock_folder: LockFolder::Required,
        profile,
        layout: Box::new(TusdLayout::default()),
        lock_files: Box::new(PidFiles::new(options.holder_pid)),
    })
}

#[async_trait]
impl LockFiles for PidFiles {
    fn is_wanted(&self, name: &str) -> bool {
        names::split(name).is_some()
    }

    fn read(&self, locks: &OpenFolder, name: &str) -> Option<Artifact> {
        entry::read(locks, name)
    }

    fn read_all_of(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>> {
        let paths = [name::lock(id), name::stop(id)];
        Ok(paths.iter().filter_map(|path| entry::read(locks, locks.name_of(path))).collect())
    }

    /// Finds a process on this host that is writing the upload's data file, and returns a
    /// description of the process as an `Artifact`. Returns `None` if there is no such process, or
    /// if `id` is not an upload.
    fn find_writer(&self, folders: &Arc<Folders>, id: &UploadId) -> Option<Artifact> {
        let writer = folders.writer_of(holder::data(folders, id)?.id)?;
        let is_upload = entry::can_have_a_lock(&folders.parent_of_lock(id).ok()??, id).ok()?;
        let artifact = folders.writer_artifact(id, Some(writer));
        is_upload.then_some(Artifact { mechanism: Some(Mechanism::Tusd), ..artifact })
    }

    fn remove(&self, locks: &OpenFolder, name: &str, permit: &Permit) -> io::Result<FileRemoval> {
        self.remove_entry(locks, name, permit).map(FileRemoval::from)
    }

    /// Tries once to take the upload's lock. Fails if tusd would accept no pid of ours as alive,
    /// because tusd would then take the lock from us.
    async fn try_acquire(
        &self,
        store: &FolderStore,
        id: &UploadId,
        taker: Taker,
    ) -> Outcome<Box<dyn HeldLock>> {
        let pid_files = self.clone();
        let acquire = move |parent: &OpenFolder, id: &UploadId| {
            let host = &parent.root().profile.identity.host;
            Ok(match servers::role_for_a_lock(&parent.folders, host, Some(id)) {
                Ok(role) => Ok(pid_files.acquire(parent, id, taker, role)?),
                Err(missing) => Err(Error::useless_hold(missing)),
            })
        };
        let Some(taken) = store.on_lock(id, "lock", acquire).await? else {
            let message = format!("there is no upload {id}: its folder is missing");
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("check the id"));
        };
        Ok(taken?.map(|file| store.held_lock(id, file)))
    }

    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()> {
        identify::identify(folders, profile);
        Ok(())
    }

    /// Returns two `doctor` checks: one for the mount, and one for whether we can tell if the pids
    /// in locks are alive.
    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>> {
        Ok(vec![folder::check_mount(&store.root.locks.mount), checks::check_pids(store).await?])
    }

    /// Tests whether hard links work in the folder, for `doctor --probe`.
    async fn probe(&self, store: &FolderStore) -> Result<Vec<Check>> {
        Ok(vec![checks::check_hard_links(store).await?])
    }
}
