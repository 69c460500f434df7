//! Holds the paths of a store's folders, and opens the folders for one operation. Also builds
//! artifacts. An artifact describes an entry in the lock folder, such as a lock or a stop signal. A
//! stop signal is a file that asks a server to release a lock.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::OnceLock;

use super::removal::CONCURRENCY;
use super::server_user::UserFinder;
use super::{FolderSettings, LockFiles, LockFolder, OpenFolder, Parts, ServerUser, UploadLayout};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::lock::{Artifact, Evidence, FileId, UploadId};
use crate::store::{Options, Profile, Purpose, Server, StoreClock};
use crate::sys::host::{Flocks, Host, Processes, Program};
use crate::sys::{self, FileType, Folder, FolderPath, Stat, cannot_open, found};

/// How many entries are removed in one batch. With this size, passing a batch to a thread costs
/// little compared with the removals, and a batch still finishes soon after Ctrl-C.
const BATCH: usize = 64;
/// The name of a marker file. It records that tuslock, and not a server, created the lock folder.
/// We write this file only if the store already had uploads: uploads without a lock folder suggest
/// that the servers do not lock on disk.
const LOCKS_ARE_OURS: &str = ".tuslock-made-locks";

/// Everything about a store that is fixed when the store is opened.
#[derive(Clone)]
pub struct Root {
    pub uploads: FolderPath,
    pub locks: FolderPath,
    pub profile: Profile,
    pub clock: StoreClock,
    pub settings: FolderSettings,
    pub layout: Arc<dyn UploadLayout>,
    pub lock_files: Arc<dyn LockFiles>,
    /// Whether to identify everything that we can, even if no decision depends on it.
    pub is_examined_fully: bool,
    /// The upload folder that we identified. `None` if it did not exist then.
    pub(super) opened_folder: Option<FileId>,
    pub(super) lock_folder: LockFolder,
    pub(super) user_finder: UserFinder,
    pub(super) host: Host,
}

/// A store's folders and this host's processes, as one operation sees them. Each operation opens
/// the folders again, so that we notice a volume that was unmounted or replaced.
pub struct Folders {
    pub root: Arc<Root>,
    pub processes: Arc<Processes>,
    pub flocks: Flocks,
    /// The running servers of this store. We search for them at most once in each operation.
    pub servers: OnceLock<Vec<Program>>,
    uploads: LazyFolder,
    locks: LazyFolder,
}

/// A folder that is opened when it is first needed. If opening fails, the `errno` is cached.
type LazyFolder = OnceLock<Result<Arc<Folder>, i32>>;

/// Returns the default profile (the properties and limits) of a store in a folder. The code for
/// each kind of server then adjusts that profile.
pub fn profile(server: &'static Server, address: String, options: &Options) -> Profile {
    Profile {
        batch: BATCH,
        shows_every_byte: true,
        ..Profile::new(server, address, CONCURRENCY, options)
    }
}

impl Root {
    /// Combines `parts`, which describe the server's folders, with the user's `options`.
    pub(super) fn new(parts: Parts, options: &Options, host: Host) -> Result<Self> {
        let Parts { uploads, locks, lock_folder, mut profile, layout, lock_files } = parts;
        profile.root = format!("{}/", locks.path.display());
        profile.data_root = format!("{}/", uploads.path.display());
        profile.host = Some(host.clone());
        let settings = FolderSettings::parse(&options.settings);
        Ok(Self {
            user_finder: UserFinder::new(&settings)?,
            clock: options.clock(),
            uploads,
            locks,
            profile,
            settings,
            layout: layout.into(),
            lock_files: lock_files.into(),
            is_examined_fully: options.purpose == Purpose::Describe,
            opened_folder: None,
            lock_folder,
            host,
        })
    }

    /// Opens the folders for one operation. Fails if a folder that must exist cannot be opened.
    pub(super) fn open(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = Arc::new(Folders {
            root: self.clone(),
            processes: self.host.processes(),
            flocks: Flocks::default(),
            servers: OnceLock::new(),
            uploads: OnceLock::new(),
            locks: OnceLock::new(),
        });
        if !matches!(self.lock_folder, LockFolder::MadeOnDemand { .. }) {
            folders.uploads().map_err(|cause| cannot_open(&self.uploads.path, &cause))?;
        }
        if matches!(self.lock_folder, LockFolder::Required) {
            folders.locks().map_err(|cause| cannot_open(&self.locks.path, &cause))?;
        }
        Ok(folders)
    }

    /// Opens the upload folder for a listing. Fails if that folder does not exist.
    pub fn open_uploads(self: &Arc<Self>) -> Result<OpenFolder> {
        let failed =
            |cause| Error::io(format_args!("list {}", self.uploads.path.display()), &cause);
        found(self.open()?.uploads()).map_err(failed)?.ok_or_else(Error::shows_no_uploads)
    }

    /// Opens the folders for one operation on locks. A server may not have created the lock folder
    /// yet. So a missing lock folder is accepted if the upload folder exists, unless the lock
    /// folder is required or is a broken symbolic link.
    pub(super) fn open_for_locks(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = self.open()?;
        match folders.locks() {
            Err(cause)
                if cause.kind() == io::ErrorKind::NotFound && self.locks.path.is_symlink() =>
            {
                let hint = "it is a symbolic link whose target is missing, so check that the volume is mounted";
                Err(cannot_open(&self.locks.path, &cause).with_hint(hint))
            }
            Err(cause)
                if cause.kind() != io::ErrorKind::NotFound || !self.has_uploads_or_is_new() =>
            {
                Err(cannot_open(&self.locks.path, &cause))
            }
            _ => Ok(folders),
        }
    }

    /// Like [`Root::open_for_locks`], but also creates the lock folder if it is missing and is
    /// [`LockFolder::MadeOnDemand`].
    pub(super) fn open_for_a_new_lock(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = self.open_for_locks()?;
        let LockFolder::MadeOnDemand { parent } = &self.lock_folder else { return Ok(folders) };
        if folders.locks().is_ok() {
            return Ok(folders);
        }
        let failed =
            |cause| Error::io(format_args!("create {}", self.locks.path.display()), &cause);
        self.make_lock_folder(parent).map_err(failed)?;
        self.open_for_locks()
    }

    /// Creates the lock folder in `parent`. If the store already has uploads, first writes the file
    /// [`LOCKS_ARE_OURS`].
    fn make_lock_folder(&self, parent: &FolderPath) -> io::Result<()> {
        let parent = parent.open()?;
        let has_entries = |folder: Folder| folder.names().is_ok_and(|mut it| it.next().is_some());
        if self.uploads.open().is_ok_and(has_entries) {
            sys::unless_taken(parent.create_file(LOCKS_ARE_OURS))?;
        }
        let name = self.locks.path.file_name().unwrap_or_default().to_string_lossy();
        sys::unless_taken(parent.create_folder(&name)).map(drop)
    }

    /// Returns the path of the marker file which says that tuslock, and not a server, created the
    /// lock folder. Returns `None` if there is no such file.
    pub fn our_lock_folder_marker(&self) -> Option<PathBuf> {
        let LockFolder::MadeOnDemand { parent } = &self.lock_folder else { return None };
        Some(parent.path.join(LOCKS_ARE_OURS)).filter(|marker| marker.exists())
    }

    /// Whether the upload folder exists, or the store was accepted although it is entirely empty.
    fn has_uploads_or_is_new(&self) -> bool {
        self.uploads.path.is_dir() || self.profile.identity.server.is_err()
    }

    /// Builds the artifact for an entry that was just read.
    pub fn artifact(&self, name: &str, evidence: Evidence, stat: &Stat) -> Artifact {
        Artifact::new(name, evidence, self.clock.earliest()).written(stat.modified, stat.version())
    }

    /// Builds the artifact for an entry that no server has written. `blocks` says whether the entry
    /// prevents servers from taking the lock.
    pub fn foreign(&self, name: &str, stat: &Stat, blocks: bool) -> Artifact {
        self.artifact(name, Evidence::Foreign { what: stat.describe(), blocks }, stat)
    }

    /// Builds the artifact for an entry whose name no server would use.
    pub fn foreign_name(&self, name: &str) -> Artifact {
        let evidence = Evidence::Foreign { what: "not a name that servers use", blocks: false };
        Artifact::new(name, evidence, self.clock.earliest())
    }

    /// Builds the artifact for an entry that could not be read.
    pub fn unreadable(&self, name: &str, cause: &io::Error) -> Artifact {
        let evidence = Evidence::Unreadable(Cause::from(cause).to_string());
        Artifact::new(name, evidence, self.clock.earliest())
    }

    /// Like [`Root::open_for_locks`], but fails if the upload folder is no longer the folder that
    /// we identified. That happens when its volume is mounted or unmounted, and the identity then
    /// says nothing about the new folder.
    pub(super) fn open_if_unchanged(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = self.open_for_locks()?;
        let now = folders.uploads().and_then(|it| it.folder.stat_as_opened()).ok().map(|it| it.id);
        if self.opened_folder.zip(now).is_none_or(|(before, now)| before == now) {
            return Ok(folders);
        }
        let message = format!("{} was replaced or unmounted", self.uploads.path.display());
        Err(Error::new(ErrorKind::NotAStore, message).with_hint("check that the volume is mounted"))
    }
}

impl Folders {
    /// Opens the upload folder. Fails with `ENOENT` if the server has not created it yet.
    pub fn uploads(self: &Arc<Self>) -> io::Result<OpenFolder> {
        self.open_once(&self.uploads, &self.root.uploads)
    }

    /// Opens the lock folder. Fails with `ENOENT` if the server has not created it yet.
    pub fn locks(self: &Arc<Self>) -> io::Result<OpenFolder> {
        if self.root.locks.path.as_os_str() == self.root.uploads.path.as_os_str() {
            return self.uploads();
        }
        self.open_once(&self.locks, &self.root.locks)
    }

    /// Opens the folder `at` on the first call, and stores the result in `cell`. Later calls return
    /// the stored folder or the stored error.
    fn open_once(self: &Arc<Self>, cell: &LazyFolder, at: &FolderPath) -> io::Result<OpenFolder> {
        let errno_of = |cause: io::Error| cause.raw_os_error().unwrap_or_default();
        let opened = cell.get_or_init(|| at.open().map(Arc::new).map_err(errno_of));
        let folder = opened.clone().map_err(io::Error::from_raw_os_error)?;
        Ok(OpenFolder { folders: self.clone(), folder, prefix: String::new() })
    }

    /// Opens the folder that contains the lock of `id`. Returns `None` if that folder does not
    /// exist.
    pub fn parent_of_lock(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<OpenFolder>> {
        found(self.locks().and_then(|top| top.parent_of(id.as_str())))
    }

    /// Opens the folder that contains the upload `id`. Returns `None` if that folder does not
    /// exist.
    pub fn parent_of_upload(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<OpenFolder>> {
        found(self.uploads().and_then(|top| top.parent_of(id.as_str())))
    }

    /// Reads the entries of the upload `id` in the lock folder.
    pub(super) fn lock_entries(self: &Arc<Self>, id: &UploadId) -> io::Result<Vec<Artifact>> {
        let Some(locks) = self.parent_of_lock(id)? else { return Ok(Vec::new()) };
        self.root.lock_files.read_all_of(&locks, id)
    }

    /// Looks up the upload's data file at its usual path. Returns `None` if no regular file is
    /// there.
    pub fn data(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<Stat>> {
        let stat = self.uploads()?.stat_below(&self.root.layout.shape().data_of(id.as_str()))?;
        Ok(stat.filter(|stat| stat.file_type == FileType::File))
    }

    /// Returns the user that the server most likely runs as. If the operator has named a user, we
    /// return that user. Otherwise we use the owner of the server's files (if possible those of the
    /// upload `id`). The last choice is the owner of the `fallback` folder.
    pub fn likely_server_user(
        self: &Arc<Self>,
        id: Option<&UploadId>,
        fallback: &Folder,
    ) -> io::Result<ServerUser> {
        Ok(self.root.user_finder.guess(&self.made_by_server(id)?, &fallback.own_stat()?))
    }

    /// Returns some entries that the server has created, if possible those of the upload `id`. The
    /// list is empty if the upload folder cannot be opened.
    pub(super) fn made_by_server(self: &Arc<Self>, id: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        let Ok(uploads) = self.uploads() else { return Ok(Vec::new()) };
        self.root.layout.made_by_server(&uploads, id)
    }
}
