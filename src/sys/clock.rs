//! Learning a file server's time.

use std::io;
use std::time::Duration;

use nix::errno::Errno;

use super::{Folder, found, has_errno};
use crate::lock::name;
use crate::store::StoreClock;

/// File times come from the kernel's coarse clock.
const MTIME_RESOLUTION: Duration = Duration::from_millis(50);

/// Learns the file server's time from a scratch entry.
pub fn learn_clock(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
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
pub fn learn_clock_by_touch(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    clock.observe(folder.touch()?.modified, MTIME_RESOLUTION);
    Ok(())
}
