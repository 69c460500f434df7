//! What the stores on a file system share: an open folder, and threads that may hang.

mod access;
mod checkup;
mod folder;
mod record_lock;
mod worker;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;

pub(super) use self::access::{SERVER_USER, ServerUser, UserFinder};
pub(super) use self::checkup::{Mount, check_folder};
pub(super) use self::folder::{FileType, Folder, Names, Stat};
pub(super) use self::record_lock::{Region, Sharing};
pub(super) use self::worker::{Worker, evict_one};
use super::error::Cause;
use super::{Error, ErrorKind, Removal, StoreClock};
use crate::lock::{Ailment, Artifact, Evidence, Upload, name};

/// Removals take turns at the folder's lock in the kernel, so more threads only spin there.
pub(super) const CONCURRENCY: usize = 4;
/// Enough removals to hide the hop to a thread, and few enough to finish soon after Ctrl-C.
pub(super) const BATCH: usize = 64;
/// File times come from the kernel's coarse clock.
const MTIME_RESOLUTION: Duration = Duration::from_millis(50);

/// Learns the file server's time from a scratch entry.
pub(super) fn learn_clock(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    let scratch = name::scratch(clock.node().uuid());
    let file = match folder.create_file(&scratch) {
        Err(error) if is(&error, &[Errno::ENOSPC, Errno::EDQUOT]) => {
            return learn_clock_by_touch(folder, clock);
        }
        created => created?,
    };
    let stat = Stat::of(&file);
    found(folder.unlink(&*scratch))?;
    clock.observe(stat?.modified, MTIME_RESOLUTION);
    Ok(())
}

/// Learns it from the folder's own time, where no entry can be made.
pub(super) fn learn_clock_by_touch(folder: &Folder, clock: &StoreClock) -> io::Result<()> {
    clock.observe(folder.touch()?.modified, MTIME_RESOLUTION);
    Ok(())
}

/// Writes a stop signal, or refreshes the one that is there.
pub(super) fn write_signal(folder: &Folder, name: &str) -> io::Result<()> {
    match folder.create_file(name) {
        Err(error) if is(&error, &[Errno::EEXIST]) => match found(folder.touch_entry(name))? {
            Some(()) => Ok(()),
            None => folder.create_file(name).map(drop),
        },
        created => created.map(drop),
    }
}

/// Removes a stop signal, but nothing else of that name.
pub(super) fn remove_signal(folder: &Folder, name: &str) -> io::Result<()> {
    if found(folder.stat(name))?.is_some_and(|stat| stat.is_empty_file()) {
        found(folder.unlink(name))?;
    }
    Ok(())
}

/// Adds what the data file shows. It grows as bytes arrive, while the info file waits for the end.
pub(super) fn with_data(upload: Upload, data: Option<Stat>) -> Upload {
    let data = data.filter(|data| data.file_type == FileType::File);
    Upload {
        data_size: data.map(|data| data.size),
        last_bytes_at: data.map(|data| data.modified),
        ..upload
    }
}

/// `obstacle` says why the server's user cannot write the folder, if so.
pub(super) fn ailment(folder: &Folder, obstacle: Option<String>) -> io::Result<Option<Ailment>> {
    let has_no_inodes = folder.capacity()?.inodes.is_some_and(|(free, _)| free == 0);
    Ok(has_no_inodes.then_some(Ailment::NoInodes).or(obstacle.map(Ailment::NotWritable)))
}

/// Turns "no such entry" into `None`. On NFS, an entry that another client removed is stale.
pub(super) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is(&error, &[Errno::ENOENT, Errno::ESTALE]) => Ok(None),
        result => result.map(Some),
    }
}

/// The outcome of an unlink that nothing guards.
pub(super) fn removal(unlinked: io::Result<()>) -> io::Result<Removal> {
    Ok(found(unlinked)?.map_or(Removal::Gone, |()| Removal::Removed))
}

pub(super) fn is(error: &io::Error, errnos: &[Errno]) -> bool {
    error.raw_os_error().is_some_and(|code| errnos.contains(&Errno::from_raw(code)))
}

pub(super) fn unreadable(name: &str, cause: &io::Error, clock: &StoreClock) -> Artifact {
    Artifact::new(name, Evidence::Unreadable(Cause::from(cause).to_string()), clock.earliest())
}

/// The error for a store's own folder. A missing one is never "no locks".
pub(crate) fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("open {}", path.display()), cause);
    if is(cause, &[Errno::ENOENT, Errno::ENOTDIR]) {
        error.with_kind(ErrorKind::NotAStore).with_hint(
            "check that the volume is mounted, and name the server's storage with --store or TUSLOCK_STORE",
        )
    } else {
        error
    }
}

/// The path as it is shown: absolute, and with no slash at its end.
pub(super) fn absolute(given: &Path) -> Result<PathBuf, Error> {
    let path = std::path::absolute(given).map_err(|cause| cannot_open(given, &cause))?;
    Ok(path.components().collect())
}
