//! The barrier, which keeps 1.x servers away from an upload while no process of ours is running.
//!
//! A kernel lock ends with its process, so a durable hold needs something else. The barrier is a
//! folder in the place of the lock file `locks/<id>`. A server cannot open the folder as a file, so
//! it refuses every request. The folder has one file, because a server would delete an empty one.
//!
//! The hold's owners are in the upload's lease. The barrier stands for as long as that lease has
//! owners, and whoever removes the lease also removes the barrier.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use tokio::time::{Instant, sleep};

use super::mutex::Mutex;
use crate::lock::{Artifact, Evidence, LockReport, Refusal, UploadId, name};
use crate::providers::folder::{FolderStore, HeldFile, OpenFolder};
use crate::sys::{self, FileType, Folder, Stat, found};

/// The file that marks a folder as a barrier. Its name has the version of this format.
const MARKER: &str = "tuslock-hold-1";
const MARKER_TEXT: &str =
    "This folder keeps tus-java-server away from an upload. tuslock ls shows who holds it.\n";
/// A server tries for 1 s to lock a file that it has opened. We allow for a slow server.
const LONGEST_WAIT_OF_A_SERVER: Duration = Duration::from_secs(3);
const PAUSE_BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// Whether the upload has a barrier.
pub(super) fn stands(locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
    let is_a_folder = |stat: Stat| stat.file_type == FileType::Folder;
    if !found(locks.folder.stat(id.as_str()))?.is_some_and(is_a_folder) {
        return Ok(false);
    }
    let marker = locks.folder.descend(id.as_str()).and_then(|folder| folder.stat(MARKER));
    Ok(found(marker)?.is_some())
}

/// Puts a barrier in the place of the upload's lock file, which a hold must have locked.
///
/// On a local disk that is one step. Elsewhere the name is free for a moment. If a server takes it
/// in that moment, this function refuses.
pub(super) fn raise(
    _mutex: &Mutex,
    locks: &OpenFolder,
    id: &UploadId,
) -> io::Result<Result<(), Refusal>> {
    let (folder, temp) = (&locks.folder, name::scratch_folder(locks.root().clock.node().uuid()));
    let raised = folder.create_folder(&temp).and_then(|barrier| {
        barrier.fill(barrier.create_file(MARKER)?, MARKER_TEXT.as_bytes())?;
        folder.replace_file_with_folder(id.as_str(), &temp)
    });
    if raised.is_err() {
        delete(folder, &temp).ok();
    }
    match raised {
        Err(error) if sys::has_errno(&error, &[Errno::ENOTDIR, Errno::ENOENT]) => {
            Ok(Err(Refusal::Held))
        }
        raised => raised.map(Ok),
    }
}

/// Removes the upload's barrier, if it has one.
pub(super) fn lower(_mutex: &Mutex, locks: &OpenFolder, id: &UploadId) -> io::Result<()> {
    if !stands(locks, id)? {
        return Ok(());
    }
    // We rename it first. Otherwise a crash could leave an empty folder that nobody recognises.
    let temp = name::scratch_folder(locks.root().clock.node().uuid());
    locks.folder.rename(id.as_str(), &temp)?;
    delete(&locks.folder, &temp)
}

fn delete(parent: &Folder, name: &str) -> io::Result<()> {
    found(parent.open_folder(name)?.unlink(MARKER))?;
    parent.rmdir(name)
}

/// Records in a hold's `lease` whether the hold has a barrier.
pub(super) fn note_in(locks: &OpenFolder, id: &UploadId, mut lease: Artifact) -> Artifact {
    lease.blocks_after_its_expiry =
        lease.owner_list().is_some() && stands(locks, id).unwrap_or(false);
    lease
}

/// Describes a barrier that has lost its hold. That happens if a 2.x server takes the expired lease
/// over, or if somebody deletes the lease by hand.
pub(super) fn without_a_hold(locks: &OpenFolder, id: &UploadId, stat: &Stat) -> Artifact {
    let report = LockReport {
        is_held: Some(false),
        can_be_forced: true,
        outlives_its_holder: true,
        reason: "the folder of a hold that has ended, which still keeps 1.x servers out".into(),
        ..LockReport::default()
    };
    let artifact = locks.root().artifact(id.as_str(), Evidence::Reported(report), stat);
    Artifact { is_unnamed_hold: true, ..artifact }
}

/// If a barrier has replaced `lock_file`, waits until no server has that file open. Call this
/// before you unlock the file.
///
/// A server that opened the file earlier is still trying to lock it, and would never notice the
/// barrier.
pub(super) async fn outlast_waiting_servers(
    store: &FolderStore,
    id: &UploadId,
    lock_file: &Arc<File>,
) {
    if !matches!(store.on_lock(id, "read", stands).await, Ok(Some(true))) {
        return;
    }
    let deadline = Instant::now() + LONGEST_WAIT_OF_A_SERVER;
    while Instant::now() < deadline {
        sleep(PAUSE_BETWEEN_CHECKS).await;
        let file = lock_file.clone();
        let is_open = move |locks: &OpenFolder, _: &UploadId| locks.folder.is_open_elsewhere(&file);
        if let Ok(Some(Some(false))) = store.on_lock(id, "read", is_open).await {
            return;
        }
    }
}

/// A barrier that was already there, which a hold uses instead of a kernel lock.
pub(super) struct Barrier;

impl HeldFile for Barrier {
    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        stands(locks, id)
    }

    /// Leaves the barrier, because the last owner removes it together with the lease.
    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        stands(locks, id)
    }
}
