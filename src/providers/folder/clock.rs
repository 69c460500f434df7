//! Finds out the current time on the file server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::{Folders, LockFolder, Root};
use crate::lock::name;
use crate::store::StoreClock;
use crate::sys::{Folder, found, has_errno};

/// The precision that we assume for file times, which come from the kernel's coarse clock.
const MTIME_RESOLUTION: Duration = Duration::from_millis(50);

/// Reads the file server's time into the store's clock.
pub(super) fn learn(folders: &Arc<Folders>) -> io::Result<()> {
    let Root { clock, lock_folder, .. } = &*folders.root;
    match (found(folders.locks())?, lock_folder) {
        (Some(locks), _) => learn_from_a_scratch_file(&locks.folder, clock),
        (None, LockFolder::MadeOnDemand { parent }) => {
            // Errors are ignored: without a lock folder there is nothing to sweep, so a sweep
            // should not need write permission here.
            parent.open().and_then(|parent| learn_clock_by_touch(&parent, clock)).ok();
            Ok(())
        }
        (None, _) => learn_from_a_scratch_file(&folders.uploads()?.folder, clock),
    }
}

/// Sets `clock` from the file server's time: creates a temporary file, reads its modification time,
/// and removes the file again.
fn learn_from_a_scratch_file(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    let scratch = name::scratch(clock.node().uuid());
    let file = match folder.create_file(&scratch) {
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
