//! The lock: a BSD `flock` on `.locks/<id>.lock`.
//!
//! A request opens the file, writes its pid, and only then tries the lock, every 100 ms. So the
//! file's content and time may be a waiter's. A waiter never checks that the name still leads to
//! its file, so we leave the file when we let go.

use std::fs::{File, TryLockError};
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::lock::{
    Artifact, Evidence, KernelLock, Kind, Mechanism, Permit, Refusal, Timestamp, UploadId, name,
};
use crate::providers::folder::{self, FileRemoval, HeldFile, OpenFolder, single_lock_file};
use crate::store::{Removal, Taker, granted};
use crate::sys::host::{Flocks, Processes, describe};
use crate::sys::{self, Region, Sharing, Stat, found};

const MECHANISM: Mechanism = Mechanism::Other("tuspy");
/// No pid has more digits.
const MAX_FILE_BYTES: u64 = 10;
/// A record lock here, beside the `flock`, shows an operator's hold. The server takes none.
const HOLDS_SIGN: Region = Region { start: 1 << 62, length: 1 };
/// A holder unlinks the name only after it has unlocked, and would take our lock's name with it.
const TIME_TO_UNLINK: Duration = Duration::from_millis(200);

pub(super) fn read(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    let file = locks.folder.open_to_read(&name::lock(id))?;
    let stat = locks.folder.stat_of_opened(&file)?;
    if HOLDS_SIGN.find_lock(&file)?.is_some_and(|lock| lock.region == HOLDS_SIGN) {
        return Ok(Artifact { is_unnamed_hold: true, ..taken(locks, id, &stat, None) });
    }
    let mount = &locks.root().locks.mount;
    if let Some(flock) = locks.folders.flocks.on(&stat, mount, stat.modified)? {
        return Ok(taken(locks, id, &stat, flock.pid));
    }
    // The only other way to tell. A request that comes in that instant tries again.
    if !Flocks::shows_all_on(mount) && !is_granted(file.try_lock_shared())? {
        return Ok(taken(locks, id, &stat, None));
    }
    free(locks, id, &stat)
}

fn artifact(locks: &OpenFolder, id: &UploadId, stat: &Stat, lock: KernelLock) -> Artifact {
    let artifact = locks.root().artifact(&name::lock(id), Evidence::Kernel(lock), stat);
    artifact.of(id.clone(), Kind::Lock, MECHANISM)
}

/// It is dated by the file's birth, which no waiter moves, unless a crash left the file to its holder.
fn taken(locks: &OpenFolder, id: &UploadId, stat: &Stat, pid: Option<i32>) -> Artifact {
    let now = locks.root().clock.earliest();
    let holder = pid.and_then(describe);
    let is_its_own = |born: &Timestamp| holder.is_none_or(|holder| now.since(*born) <= holder.age);
    let made_at = stat.born.filter(is_its_own).unwrap_or(stat.modified);
    let lock = artifact(locks, id, stat, KernelLock::Taken(pid));
    let lock = lock.written(made_at, format!("{}@{:?}", stat.id.inode, stat.born));
    Artifact { is_inherited: stat.is_marked(), ..lock }
}

fn free(locks: &OpenFolder, id: &UploadId, stat: &Stat) -> io::Result<Artifact> {
    if stat.size > MAX_FILE_BYTES {
        return Ok(single_lock_file::foreign(locks, id, stat, false));
    }
    Ok(Artifact {
        last_bytes_at: locks.folders.data(id)?.map(|data| data.modified),
        doubt: single_lock_file::doubt_about_other_hosts(locks.root()),
        is_removal_unguarded: !locks.folder.can_lease(stat),
        ..artifact(locks, id, stat, KernelLock::Free)
    })
}

fn is_granted(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn is_current(locks: &OpenFolder, id: &UploadId, file: &File) -> io::Result<bool> {
    locks.folder.still_names(&name::lock(id), file)
}

pub(super) fn remove(
    locks: &OpenFolder,
    id: &UploadId,
    permit: &Permit,
) -> io::Result<FileRemoval> {
    let file = locks.folder.open_to_lock(&name::lock(id))?;
    let is_covered = is_granted(file.try_lock())?
        && is_current(locks, id, &file)?
        && permit.covers(&free(locks, id, &locks.folder.stat_of(&file)?)?);
    if !is_covered {
        return Ok(Removal::Changed.into());
    }
    folder::unlink_lock_file(&locks.folder, &name::lock(id), file, permit)
}

pub(super) fn acquire(
    locks: &OpenFolder,
    id: &UploadId,
    taker: Taker,
) -> io::Result<Result<HeldFlock, Refusal>> {
    let file = match found(locks.folder.open_to_lock(&name::lock(id)))? {
        None => granted!(create_locked(locks, id)?),
        Some(file) if !is_granted(file.try_lock())? => return Ok(Err(Refusal::Held)),
        Some(file) => {
            if taker != Taker::Server {
                thread::sleep(TIME_TO_UNLINK);
            }
            file
        }
    };
    if taker != Taker::Server {
        if has_a_request_on_an_unlinked_file(locks, id, taker)? {
            return Ok(Err(Refusal::Held));
        }
        HOLDS_SIGN.try_lock(&file, Sharing::Exclusive)?;
    }
    if !is_current(locks, id, &file)? {
        return Ok(Err(Refusal::Busy));
    }
    Ok(Ok(HeldFlock { file: locks.folder.keep_open(file)?, taker }))
}

/// The file gets its name last: a server that may not yet open it would go on with no lock.
fn create_locked(locks: &OpenFolder, id: &UploadId) -> io::Result<Result<File, Refusal>> {
    let scratch = name::scratch(locks.root().clock.node().uuid());
    let file = locks.folder.create_marked_file(&scratch)?;
    let linked = file.lock().and_then(|()| locks.folder.link(&scratch, &name::lock(id)));
    // If this fails the lock stands all the same, and a sweep removes the leftover.
    locks.folder.unlink(&*scratch).ok();
    Ok(sys::unless_taken(linked)?.map(|()| file).ok_or(Refusal::Busy))
}

/// A request that waited behind another gets the lock of a file that has been unlinked by then.
fn has_a_request_on_an_unlinked_file(
    locks: &OpenFolder,
    id: &UploadId,
    taker: Taker,
) -> io::Result<bool> {
    // A prune reads the upload again, and so sees any request that a recent table has missed.
    let processes: Arc<Processes> =
        if taker == Taker::Prune { locks.folders.processes.clone() } else { Arc::default() };
    let device = locks.folder.own_stat()?.id.device;
    let unlinked = format!("{}/{} (deleted)", super::LOCKS, name::lock(id));
    Ok(processes.written_on(device).iter().any(|(_, path)| path.ends_with(&unlinked)))
}

/// Our `flock` on a lock file.
pub(super) struct HeldFlock {
    file: Arc<File>,
    taker: Taker,
}

impl HeldFile for HeldFlock {
    fn open_files(&self) -> Vec<Arc<File>> {
        vec![self.file.clone()]
    }

    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        is_current(locks, id, &self.file)
    }

    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        let is_ours = self.is_ours(locks, id)?;
        let is_pruned = self.taker == Taker::Prune && locks.folders.data(id)?.is_none();
        if is_ours && (is_pruned || name::is_scratch(id.as_str())) {
            found(locks.folder.unlink(&*name::lock(id)))?;
        } else if is_ours {
            // A request may be waiting for the file. The new time keeps a sweep from unlinking it now.
            found(locks.folder.touch_entry(&name::lock(id)))?;
        }
        HOLDS_SIGN.unlock(&self.file)?;
        self.file.unlock()?;
        Ok(is_ours)
    }
}
