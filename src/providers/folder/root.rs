//! Where a store's folders are, and opening them for one operation.

use std::io;
use std::sync::Arc;
use std::sync::OnceLock;

use super::server_user::UserFinder;
use super::{FolderSettings, LockFiles, LockFolder, OpenFolder, Parts, ServerUser, UploadLayout};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::lock::{Artifact, Evidence, Process, UploadId};
use crate::store::{Options, Profile, Server, StoreClock};
use crate::sys::host::{Flocks, Host, Processes};
use crate::sys::{self, FileType, Folder, FolderPath, FolderSample, Stat, cannot_open, found};

/// Removals take turns at the folder's lock in the kernel, so more threads would only wait there.
pub(super) const CONCURRENCY: usize = 4;
/// A batch of this size hides the cost of moving to a thread, and still ends soon after Ctrl-C.
const BATCH: usize = 64;
/// This file records that a server had stored uploads without making its lock folder, and that we
/// then made that folder.
const LOCKS_ARE_OURS: &str = ".tuslock-made-locks";

/// Everything about a store that is fixed when the store is opened.
pub struct Root {
    pub uploads: FolderPath,
    pub locks: FolderPath,
    pub profile: Profile,
    pub clock: StoreClock,
    pub settings: FolderSettings,
    pub layout: Box<dyn UploadLayout>,
    pub lock_files: Box<dyn LockFiles>,
    pub(super) lock_folder: LockFolder,
    pub(super) user_finder: UserFinder,
    host: Host,
}

/// A store's folders and this host's processes, as one operation sees them. Each operation opens the
/// folders again, so that we notice a volume that was unmounted or replaced.
pub struct Folders {
    pub root: Arc<Root>,
    pub processes: Arc<Processes>,
    pub flocks: Flocks,
    /// A server that uses this store from another pid namespace. A provider looks for it only once.
    pub server_in_a_container: OnceLock<Option<Process>>,
    uploads: LazyFolder,
    locks: LazyFolder,
}

/// A folder that is opened when it is first needed. A failure is kept as its error number.
type LazyFolder = OnceLock<Result<Arc<Folder>, i32>>;

/// The profile of a store in a folder, for a provider to adjust.
pub fn profile(server: &'static Server, address: String, options: &Options) -> Profile {
    Profile { batch: BATCH, ..Profile::new(server, address, CONCURRENCY, options) }
}

impl Root {
    pub(super) fn new(parts: Parts, options: &Options, host: Host) -> Result<Self> {
        let Parts { uploads, locks, lock_folder, mut profile, layout, lock_files } = parts;
        profile.root = format!("{}/", locks.path.display());
        profile.data_root = format!("{}/", uploads.path.display());
        profile.host = Some(host.clone());
        if !matches!(lock_folder, LockFolder::MadeOnDemand { .. }) {
            profile.warning = warning_if_empty(&uploads)?.or(profile.warning);
        }
        let settings = FolderSettings::parse(&options.settings);
        Ok(Self {
            user_finder: UserFinder::new(&settings)?,
            clock: options.clock(),
            uploads,
            locks,
            profile,
            settings,
            layout,
            lock_files,
            lock_folder,
            host,
        })
    }

    /// Begins an operation. Fails if a folder that must exist cannot be opened.
    pub(super) fn open(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = Arc::new(Folders {
            root: self.clone(),
            processes: self.host.processes(),
            flocks: Flocks::default(),
            server_in_a_container: OnceLock::new(),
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

    /// Begins an operation that lists the upload folder.
    pub fn open_uploads(self: &Arc<Self>) -> Result<OpenFolder> {
        let failed =
            |cause| Error::io(format_args!("list {}", self.uploads.path.display()), &cause);
        found(self.open()?.uploads()).map_err(failed)?.ok_or_else(Error::shows_no_uploads)
    }

    /// Begins an operation on locks. The lock folder may be missing only if no server has made it yet.
    pub(super) fn open_for_locks(self: &Arc<Self>) -> Result<Arc<Folders>> {
        let folders = self.open()?;
        // A link that leads nowhere means that a volume is not mounted.
        let is_new = || !self.locks.path.is_symlink() && self.uploads.path.is_dir();
        match folders.locks() {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound || !is_new() => {
                Err(cannot_open(&self.locks.path, &cause))
            }
            _ => Ok(folders),
        }
    }

    /// Like [`Root::open_for_locks`], but first makes a missing lock folder if we may do that.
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

    fn make_lock_folder(&self, parent: &FolderPath) -> io::Result<()> {
        let parent = parent.open()?;
        let has_entries = |folder: Folder| folder.names().is_ok_and(|mut it| it.next().is_some());
        if self.uploads.open().is_ok_and(has_entries) {
            sys::unless_taken(parent.create_file(LOCKS_ARE_OURS))?;
        }
        let name = self.locks.path.file_name().unwrap_or_default().to_string_lossy();
        sys::unless_taken(parent.create_folder(&name)).map(drop)
    }

    /// Fails if no server has made the lock folder, although a server that locks on disk does that at
    /// its first request.
    pub(super) fn check_servers_lock_here(self: &Arc<Self>) -> Result<()> {
        let LockFolder::MadeOnDemand { parent } = &self.lock_folder else { return Ok(()) };
        let locks = self.locks.path.display();
        let mark = parent.path.join(LOCKS_ARE_OURS);
        let (sign, remedy) = if self.open_for_locks()?.locks().is_err() {
            (format!("there is no {locks}"), "make that folder".into())
        } else if mark.exists() {
            (format!("tuslock made {locks}, and no server"), format!("remove {}", mark.display()))
        } else {
            return Ok(());
        };
        let why = format!(
            "{sign}, so the servers may lock in memory or elsewhere, and would not heed our lock"
        );
        let hint = format!(
            "use the server's own cleanup, or stop every server, {remedy} and run prune again"
        );
        Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint))
    }

    /// The artifact for an entry that was just read.
    pub fn artifact(&self, name: &str, evidence: Evidence, stat: &Stat) -> Artifact {
        Artifact::new(name, evidence, self.clock.earliest()).written(stat.modified, stat.version())
    }

    /// The artifact for an entry that no server has written. `blocks` says whether it makes servers
    /// fail to take a lock.
    pub fn foreign(&self, name: &str, stat: &Stat, blocks: bool) -> Artifact {
        self.artifact(name, Evidence::Foreign { what: stat.describe(), blocks }, stat)
    }

    /// The artifact for an entry whose name no server would choose.
    pub fn foreign_name(&self, name: &str) -> Artifact {
        let evidence = Evidence::Foreign { what: "not a name that servers use", blocks: false };
        Artifact::new(name, evidence, self.clock.earliest())
    }

    /// The artifact for an entry that could not be read.
    pub fn unreadable(&self, name: &str, cause: &io::Error) -> Artifact {
        let evidence = Evidence::Unreadable(Cause::from(cause).to_string());
        Artifact::new(name, evidence, self.clock.earliest())
    }
}

/// A new upload folder is empty, but so is the mount point of a volume that is not mounted.
fn warning_if_empty(at: &FolderPath) -> Result<Option<String>> {
    let sample = FolderSample::take(at).map_err(|cause| cannot_open(&at.path, &cause))?;
    Ok(sample.is_empty().then(|| format!("{} is empty: is the volume mounted?", at.path.display())))
}

impl Folders {
    /// The top of the upload folder. Fails with `ENOENT` if the server has not made it yet.
    pub fn uploads(self: &Arc<Self>) -> io::Result<OpenFolder> {
        self.open_once(&self.uploads, &self.root.uploads)
    }

    /// The top of the lock folder. Fails with `ENOENT` if the server has not made it yet.
    pub fn locks(self: &Arc<Self>) -> io::Result<OpenFolder> {
        if self.root.locks.path.as_os_str() == self.root.uploads.path.as_os_str() {
            return self.uploads();
        }
        self.open_once(&self.locks, &self.root.locks)
    }

    fn open_once(self: &Arc<Self>, cell: &LazyFolder, at: &FolderPath) -> io::Result<OpenFolder> {
        let number = |cause: io::Error| cause.raw_os_error().unwrap_or_default();
        let opened = cell.get_or_init(|| at.open().map(Arc::new).map_err(number));
        let folder = opened.clone().map_err(io::Error::from_raw_os_error)?;
        Ok(OpenFolder { folders: self.clone(), folder, prefix: String::new() })
    }

    /// The folder that contains the lock of `id`. `None` if that folder does not exist.
    pub fn parent_of_lock(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<OpenFolder>> {
        found(self.locks().and_then(|top| top.parent_of(id.as_str())))
    }

    /// The folder that contains the upload `id`. `None` if that folder does not exist.
    pub fn parent_of_upload(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<OpenFolder>> {
        found(self.uploads().and_then(|top| top.parent_of(id.as_str())))
    }

    /// The entries of the upload `id` in the lock folder.
    pub(super) fn lock_entries(self: &Arc<Self>, id: &UploadId) -> io::Result<Vec<Artifact>> {
        let Some(locks) = self.parent_of_lock(id)? else { return Ok(Vec::new()) };
        self.root.lock_files.read_all_of(&locks, id)
    }

    /// The upload's data file, if it is in its usual place.
    pub fn data(self: &Arc<Self>, id: &UploadId) -> io::Result<Option<Stat>> {
        let stat = self.uploads()?.stat_below(&self.root.layout.shape().data_of(id.as_str()))?;
        Ok(stat.filter(|stat| stat.file_type == FileType::File))
    }

    /// The user that the server runs as, as far as the operator or the files of the upload `id` tell.
    /// Without such files, we take the owner of the `fallback` folder.
    pub fn likely_server_user(
        self: &Arc<Self>,
        id: Option<&UploadId>,
        fallback: &Folder,
    ) -> io::Result<ServerUser> {
        Ok(self.root.user_finder.guess(&self.made_by_server(id)?, &fallback.own_stat()?))
    }

    pub(super) fn made_by_server(self: &Arc<Self>, id: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        let Ok(uploads) = self.uploads() else { return Ok(Vec::new()) };
        self.root.layout.made_by_server(&uploads, id)
    }
}
