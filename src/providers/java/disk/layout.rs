//! Finding `locks/` and `uploads/`, and refusing a folder that is neither.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;

use super::kernel;
use super::provider::{self, DiskMechanism};
use crate::lock::{Mechanism, UploadId};
use crate::store::{Error, ErrorKind, Options, Profile, Registry, Result, StoreClock};
use crate::sys::host::{Host, Processes};
use crate::sys::{self, Folder, FolderPath, FolderSettings, UserFinder, cannot_open};

/// This file says that a server had stored uploads without making `locks/`, and that we made it.
pub(super) const LOCKS_ARE_OURS: &str = ".tuslock-made-locks";

pub(super) struct Layout {
    pub storage: FolderPath,
    pub locks: FolderPath,
    pub uploads: FolderPath,
    /// Why a server's kernel lock may not show here, or ours there.
    pub kernel_lock_doubt: Option<String>,
    /// Why a lease may not exclude a server.
    pub lease_doubt: Option<String>,
    /// Whether locks are taken in order to delete their uploads.
    pub is_pruning: bool,
    pub profile: Profile,
    pub clock: StoreClock,
    pub user_finder: UserFinder,
    pub registry: Registry,
    host: Host,
}

/// The open `locks` folder. It is opened anew for each operation, so that a volume that was
/// unmounted or replaced is noticed.
pub(super) struct Locks {
    pub folder: Folder,
    pub layout: Arc<Layout>,
    pub processes: Arc<Processes>,
    uploads: OnceLock<Option<Folder>>,
}

impl Locks {
    /// The `uploads` folder beside it, if that can be opened.
    pub fn uploads(&self) -> Option<&Folder> {
        self.uploads.get_or_init(|| self.layout.uploads.open().ok()).as_ref()
    }
}

impl Layout {
    pub fn find(given: &Path, options: &Options, host: Host, registry: Registry) -> Result<Self> {
        let path = sys::absolute(given)?;
        path.read_dir().map_err(|cause| cannot_open(&path, &cause))?;

        let is_locks = path.ends_with("locks") && !has_folder(&path, "uploads")?;
        let (storage, locks) = if is_locks && let Some(parent) = path.parent() {
            (parent.to_owned(), path.clone())
        } else if has_folder(&path, "locks")? || has_folder(&path, "uploads")? {
            (path.clone(), path.join("locks"))
        } else {
            return Err(not_a_store(&path));
        };
        let address = locks.to_string_lossy().into_owned();
        let mut profile =
            Profile::new(&provider::SERVER, address.clone(), sys::CONCURRENCY, options);
        profile.root = address + "/";
        profile.batch = sys::BATCH;
        profile.host = Some(host.clone());
        profile.renews_under_a_mutex =
            DiskMechanism::parse(&options.settings) != Some(DiskMechanism::Fcntl);
        if DiskMechanism::parse(&options.settings) != Some(DiskMechanism::Lease) {
            profile.descriptors_per_lock = kernel::FILES_PER_LOCK;
        }
        profile.lock_left_out = DiskMechanism::parse(&options.settings).map(|taken| match taken {
            DiskMechanism::Lease => Mechanism::Fcntl,
            DiskMechanism::Fcntl => Mechanism::Lease,
        });
        let locks = FolderPath::find(locks);
        profile.signal_delay = locks.mount.signal_delay();
        let unless_same_host = |doubt: Option<String>| {
            doubt.filter(|_| !FolderSettings::parse(&options.settings).is_same_host)
        };
        Ok(Self {
            kernel_lock_doubt: unless_same_host(locks.mount.why_locks_stay_local()),
            lease_doubt: unless_same_host(locks.mount.why_files_exclude_nobody()),
            uploads: FolderPath::find(storage.join("uploads")),
            storage: FolderPath::find(storage),
            locks,
            is_pruning: options.is_pruning,
            profile,
            clock: options.clock(),
            user_finder: UserFinder::new(options)?,
            registry,
            host,
        })
    }

    /// `None` if no server has made the folder yet.
    pub fn open(self: &Arc<Self>) -> Result<Option<Locks>> {
        match sys::found(self.locks.open()) {
            Ok(Some(folder)) => Ok(Some(Locks {
                folder,
                layout: self.clone(),
                processes: self.host.processes(),
                uploads: OnceLock::new(),
            })),
            // A link that leads nowhere is a volume that is not mounted.
            Ok(None)
                if !self.locks.path.is_symlink() && has_folder(&self.storage.path, "uploads")? =>
            {
                Ok(None)
            }
            Ok(None) => Err(cannot_open(&self.locks.path, &Errno::ENOENT.into())),
            Err(cause) => Err(cannot_open(&self.locks.path, &cause)),
        }
    }

    /// [`Layout::open`], making the folder first as a server would.
    pub fn create(self: &Arc<Self>) -> Result<Option<Locks>> {
        if let Some(locks) = self.open()? {
            return Ok(Some(locks));
        }
        let failed =
            |cause| Error::io(format_args!("create {}", self.locks.path.display()), &cause);
        self.make_locks_folder().map_err(failed)?;
        self.open()
    }

    fn make_locks_folder(&self) -> io::Result<()> {
        let storage = self.storage.open()?;
        let has_uploads =
            self.uploads.open().is_ok_and(|it| it.names().is_ok_and(|mut it| it.next().is_some()));
        if has_uploads {
            sys::unless_taken(storage.create_file(LOCKS_ARE_OURS))?;
        }
        sys::unless_taken(storage.create_folder("locks")).map(drop)
    }

    /// `locks`, or the storage path in which a server would make it.
    pub fn nearest_folder(&self) -> io::Result<(&FolderPath, Folder)> {
        Ok(match sys::found(self.locks.open())? {
            Some(folder) => (&self.locks, folder),
            None => (&self.storage, self.storage.open()?),
        })
    }

    /// The folder with an upload's `info` and `data`.
    pub fn open_upload(&self, id: &UploadId) -> io::Result<Folder> {
        self.uploads.open()?.descend(id.as_str())
    }
}

fn has_folder(parent: &Path, name: &str) -> Result<bool> {
    let path = parent.join(name);
    let metadata = sys::found(path.metadata()).map_err(|cause| cannot_open(&path, &cause))?;
    Ok(metadata.is_some_and(|metadata| metadata.is_dir()))
}

fn not_a_store(path: &Path) -> Error {
    let path = path.display();
    let message = format!("{path} is not a lock store: it holds neither locks/ nor uploads/");
    Error::new(ErrorKind::NotAStore, message).with_hint(
        "the store may be new: a server makes both at its first request, or you can mkdir locks/ as its user. Otherwise check that the volume is mounted, and pass the server's storage path as --store; for tusd, write tusd:PATH",
    )
}
