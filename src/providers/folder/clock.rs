//! Finds out the current time on the file server. File times come from that server's clock, which
//! may differ from ours.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::{Folders, LockFolder, Root};
use crate::lock::name;
use crate::store::StoreClock;
use crate::sys::{Folder, found, has_errno};

/// The precision that we assume for file times. The kernel takes them from a clock that advances
/// only every few milliseconds.
const MTIME_RESOLUTION: Duration = Duration::from_millis(50);

/// Finds out the file server's current time, and updates the store's clock with it. The time comes
/// from a temporary file in the lock folder. If the lock folder does not exist, we use the upload
/// folder or the lock folder's parent.
pub(super) fn learn(folders: &Arc<Folders>) -> io::Result<()> {
    let Root { clock, lock_folder, .. } = &*folders.root;
    match (found(folders.locks())?, lock_folder) {
        (Some(locks), _) => learn_from_a_scratch_file(&locks.folder, clock),
        (None, LockFolder::MadeOnDemand { parent }) => {
            // We ignore errors here. A sweep (the removal of stale locks) has nothing to do if
            // there is no lock folder. So missing write access to the parent should not make the
            // sweep fail.
            if let Ok(parent) = parent.open()
                && !learn_without_a_trace(&parent, clock)
            {
                learn_clock_by_touch(&parent, clock).ok();
            }
            Ok(())
        }
        (None, _) => learn_from_a_scratch_file(&folders.uploads()?.folder, clock),
    }
}

/// Sets `clock` from the time of a new file that has no name. Returns whether that was possible.
/// This changes nothing in the folder, so a dry run on a local disk leaves no trace.
fn learn_without_a_trace(folder: &Folder, clock: &StoreClock) -> bool {
    let stat = folder.is_local().then(|| folder.stat_of_a_nameless_file().ok()).flatten();
    stat.inspect(|stat| clock.observe(stat.modified, MTIME_RESOLUTION)).is_some()
}

/// Sets `clock` from the file server's time: creates a temporary (scratch) file, reads its
/// modification time, and removes the file again.
fn learn_from_a_scratch_file(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    if learn_without_a_trace(folder, clock) {
        return Ok(());
    }
    let scratch = name::scratch(clock.node().uuid());
    let file = match folder.create_file(&scratch) {
        // The volume or the quota is full, so we cannot create a file.
        Err(error) if has_errno(&error, &[Errno::ENOSPC, Errno::EDQUOT]) => {
            return learn_clock_by_touch(folder, clock);
        }
        created => created?,
    };
    // Close the file first. If a file is unlinked while it is open, NFS keeps it under another
    // name.
    drop(file);
    let stat = folder.stat(&scratch);
    found(folder.unlink(&*scratch))?;
    clock.observe(stat?.modified, MTIME_RESOLUTION);
    Ok(())
}

/// Sets `clock` from the file server's time: touches the folder and reads its new modification
/// time. We use this method where we cannot create a temporary file.
fn learn_clock_by_touch(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    clock.observe(folder.touch()?.modified, MTIME_RESOLUTION);
    Ok(())
}
