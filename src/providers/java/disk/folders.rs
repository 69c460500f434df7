//! Finds `locks/` and `uploads/`, and checks whether our locks can block the servers on the file
//! system that contains these folders.

use std::path::Path;

use super::layout::UploadFolders;
use super::provider::{self, DiskMechanism};
use super::{LockEntries, kernel};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::{Mechanism, MissingEvidence};
use crate::providers::folder::{self, LockFolder, Parts, Root};
use crate::store::{Check, Options};
use crate::sys::{self, Family, FolderPath, FolderSample, Mount, cannot_open};

/// Finds the server's `locks/` and `uploads/`, and describes them for the folder store. `path` is
/// the server's storage path, or the `locks` folder in it.
pub(super) fn find_parts(path: &Path, options: &Options) -> Result<Parts> {
    let storage = find_storage(path)?;
    let locks = FolderPath::find(storage.join("locks"));
    let mechanism = DiskMechanism::parse(&options.settings);

    let mut profile =
        folder::profile(&provider::SERVER, locks.path.to_string_lossy().into(), options);
    profile.signal_delay = locks.mount.signal_delay();
    profile.renews_under_a_mutex = mechanism != Some(DiskMechanism::Fcntl);
    if mechanism != Some(DiskMechanism::Lease) {
        profile.descriptors_per_lock = kernel::FILES_PER_LOCK;
    }
    // If the operator has chosen one kind of lock, record the other kind, which we do not take.
    profile.lock_left_out = mechanism.map(|taken| match taken {
        DiskMechanism::Lease => Mechanism::Fcntl,
        DiskMechanism::Fcntl => Mechanism::Lease,
    });
    Ok(Parts {
        uploads: FolderPath::find(storage.join("uploads")),
        locks,
        lock_folder: LockFolder::MadeOnDemand { parent: FolderPath::find(storage.into()) },
        profile,
        layout: Box::new(UploadFolders::default()),
        lock_files: Box::new(LockEntries { mechanism }),
    })
}

/// Returns the server's storage path, which is the folder that contains `locks/` and `uploads/`.
/// `path` may be that folder, or the `locks` folder in it.
fn find_storage(path: &Path) -> Result<&Path> {
    path.read_dir().map_err(|cause| sys::cannot_open(path, &cause))?;
    let is_locks = path.ends_with("locks") && !has_folder(path, "uploads")?;
    if is_locks && let Some(parent) = path.parent() {
        Ok(parent)
    } else if has_folder(path, "locks")? || has_folder(path, "uploads")? || is_empty(path) {
        Ok(path)
    } else {
        Err(not_a_store(path))
    }
}

fn has_folder(parent: &Path, name: &str) -> Result<bool> {
    let path = parent.join(name);
    let metadata = sys::found(path.metadata()).map_err(|cause| cannot_open(&path, &cause))?;
    Ok(metadata.is_some_and(|metadata| metadata.is_dir()))
}

fn is_empty(path: &Path) -> bool {
    FolderSample::take(&FolderPath::find(path.into())).is_ok_and(|sample| sample.is_empty())
}

/// Builds the error for a folder that has entries, but no sign of any server.
fn not_a_store(path: &Path) -> Error {
    let message = format!("{} is not a store: no file in it is a tus server's", path.display());
    Error::new(ErrorKind::NotAStore, message).with_hint(
        "check the path, and that the volume is mounted. If the store is new, state its server: write tusd:PATH, tuspy:PATH or tusdotnet:PATH, or for tus-java-server create locks/ as its user",
    )
}

/// Returns the reason why a lease might fail to block a server on this mount. A lease is a lock
/// folder with an expiry time. Returns `None` if we know of no such reason, or if the operator says
/// that all servers run on this host.
pub(super) fn lease_doubt(root: &Root) -> Option<String> {
    root.locks.mount.why_files_exclude_nobody().filter(|_| !root.settings.is_same_host)
}

/// Objects to a hold if the mount may hide a lock of ours from a server on another host.
/// `mechanism` is the kind of lock that the hold takes, or `None` for both kinds.
pub(super) fn why_holds_may_fail(
    root: &Root,
    mechanism: Option<DiskMechanism>,
) -> Option<MissingEvidence> {
    const ADVICE: &str = "run doctor to see how to mount the store, or add --same-host if every server runs on this host";
    if let Some(doubt) = lease_doubt(root).filter(|_| mechanism != Some(DiskMechanism::Fcntl)) {
        return Some(MissingEvidence::new(doubt, ADVICE));
    }
    let doubt =
        kernel::kernel_lock_doubt(root).filter(|_| mechanism != Some(DiskMechanism::Lease))?;
    let advice =
        format!("if every server uses lease folders (2.x), add --mechanism lease; {ADVICE}");
    Some(MissingEvidence::new(doubt, advice))
}

/// Returns the `doctor` checks for the mount of the lock folder.
pub(super) fn mount_checks(mount: &Mount) -> Vec<Check> {
    let setting = if mount.is_local() {
        "Servers on this one host may use kernel locks (1.x) or lease folders (2.x), as long as all use the same kind."
    } else {
        "On a shared mount use lease folders (2.x) on every server, and keep their clocks within 2 s."
    };
    let mut checks = vec![folder::check_mount(mount).with_setting(setting)];
    if mount.family == Family::Smb {
        checks.push(Check::warn(
            "looking",
            "on SMB, testing a kernel lock takes it for an instant, so the file server can refuse a 1.x server the lock. Also, the lock file that a hold leaves looks like a 1.x server's",
            "use lease folders (2.x), and hold with --mechanism lease",
        ));
    }
    checks
}
