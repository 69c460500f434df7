//! Learning a file server's time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::{Folders, LockFolder, Root};
use crate::lock::name;
use crate::store::StoreClock;
use crate::sys::{Folder, found, has_errno};

/// File times come from the kernel's coarse clock.
const MTIME_RESOLUTION: Duration = Duration::from_millis(50);

/// Reads the file server's time into the store's clock.
pub(super) fn learn(folders: &Arc<Folders>) -> io::Result<()> {
    let Root { clock, lock_folder, .. } = &*folders.root;
    match (found(folders.locks())?, lock_folder) {
        (Some(locks), _) => learn_from_a_scratch_file(&locks.folder, clock),
        (None, LockFolder::MadeOnDemand { parent }) => {
            // Errors are ignored: a sweep has nothing to do here, so it needs no right to write.
            parent.open().and_then(|parent| learn_clock_by_touch(&parent, clock)).ok();
            Ok(())
        }
        (None, _) => learn_from_a_scratch_file(&folders.uploads()?.folder, clock),
    }
}

fn learn_from_a_scratch_file(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    let scratch = name::scratch(clock.node().uuid());
    let file = match folder.create_file(&scratch) {
        Err(error) if has_errno(&error, &[Errno::ENOSPC, Errno::EDQUOT]) => {
            return learn_clock_by_touch(folder, clock);
        }
        created => created?,
    };
    // NFS would keep a file that is unlinked while it is open, under another name.
    drop(file);
    let stat = folder.stat(&scratch);
    found(folder.unlink(&*scratch))?;
    clock.observe(stat?.modified, MTIME_RESOLUTION);
    Ok(())
}

/// Learns it from the folder's own time, where no entry can be made.
fn learn_clock_by_touch(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    clock.observe(folder.touch()?.modified, MTIME_RESOLUTION);
    Ok(())
}
