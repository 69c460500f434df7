//! Finding `locks/` and `uploads/`, and refusing a folder that is neither.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;

use super::{kernel, provider};
use crate::lock::UploadId;
use crate::store::fs::{self, Folder, UserFinder, cannot_open};
use crate::store::host::{Host, Processes};
use crate::store::{DiskMechanism, Error, ErrorKind, Options, Profile, Result, StoreClock};

pub(super) struct Layout {
    pub storage: PathBuf,
    pub locks: PathBuf,
    pub profile: Profile,
    pub clock: StoreClock,
    pub user_finder: UserFinder,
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
        self.uploads
            .get_or_init(|| Folder::open(&self.layout.storage.join("uploads")).ok())
            .as_ref()
    }
}

impl Layout {
    pub fn find(given: &Path, options: &Options, host: Host) -> Result<Self> {
        let path = fs::absolute(given)?;
        Folder::open(&path).map_err(|cause| cannot_open(&path, &cause))?;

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
            options.profile(&provider::SERVER, address.clone(), address + "/", fs::CONCURRENCY);
        profile.batch = fs::BATCH;
        profile.host = Some(host.clone());
        profile.renews_under_a_mutex = options.mechanism != Some(DiskMechanism::Fcntl);
        if options.mechanism != Some(DiskMechanism::Lease) {
            profile.descriptors_per_lock = kernel::FILES_PER_LOCK;
        }
        let user_finder = UserFinder::new(options)?;
        Ok(Self { storage, locks, profile, clock: options.clock(), user_finder, host })
    }

    /// `None` if no server has made the folder yet.
    pub fn open(self: &Arc<Self>) -> Result<Option<Locks>> {
        match fs::found(Folder::open(&self.locks)) {
            Ok(Some(folder)) => Ok(Some(Locks {
                folder,
                layout: self.clone(),
                processes: self.host.processes(),
                uploads: OnceLock::new(),
            })),
            // A link that leads nowhere is a volume that is not mounted.
            Ok(None) if !self.locks.is_symlink() && has_folder(&self.storage, "uploads")? => {
                Ok(None)
            }
            Ok(None) => Err(cannot_open(&self.locks, &Errno::ENOENT.into())),
            Err(cause) => Err(cannot_open(&self.locks, &cause)),
        }
    }

    /// [`Layout::open`], making the folder first as a server would.
    pub fn create(self: &Arc<Self>) -> Result<Option<Locks>> {
        if let Some(locks) = self.open()? {
            return Ok(Some(locks));
        }
        match Folder::open(&self.storage).and_then(|storage| storage.create_folder("locks")) {
            Err(cause) if !fs::has_errno(&cause, &[Errno::EEXIST]) => {
                Err(Error::io(format_args!("create {}", self.locks.display()), &cause))
            }
            _ => self.open(),
        }
    }

    /// `locks`, or the storage path in which a server would make it.
    pub fn nearest_folder(&self) -> io::Result<(&Path, Folder)> {
        Ok(match fs::found(Folder::open(&self.locks))? {
            Some(folder) => (&self.locks, folder),
            None => (&self.storage, Folder::open(&self.storage)?),
        })
    }

    /// The folder with an upload's `info` and `data`.
    pub fn open_upload(&self, id: &UploadId) -> io::Result<Folder> {
        Folder::open(&self.storage.join("uploads"))?.descend(id.as_str())
    }
}

fn has_folder(parent: &Path, name: &str) -> Result<bool> {
    let path = parent.join(name);
    let metadata = fs::found(path.metadata()).map_err(|cause| cannot_open(&path, &cause))?;
    Ok(metadata.is_some_and(|metadata| metadata.is_dir()))
}

fn not_a_store(path: &Path) -> Error {
    let path = path.display();
    let message = format!("{path} is not a lock store: it holds neither locks/ nor uploads/");
    Error::new(ErrorKind::NotAStore, message).with_hint(
        "the store may be new: a server makes both at its first request, or you can mkdir locks/ as its user. Otherwise check that the volume is mounted, and pass the server's storage path as --store; for tusd, write tusd:PATH",
    )
}
