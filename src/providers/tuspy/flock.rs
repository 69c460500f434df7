//! tuspyserver's lock, which is a BSD `flock` on `.locks/<id>.lock`.
//!
//! A request opens the file, writes its pid, and only then tries to lock the file, every 100 ms. So
//! the file's content and time may come from a waiting request, and not from the holder. After a
//! waiting request has opened the file, it never checks whether the name still refers to that file.
//! So we normally do not unlink the file when we release the lock.

use std::fs::{File, TryLockError};
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::lock::{
    Artifact, Evidence, KernelLock, Kind, Mechanism, Permit, Refusal, Timestamp, UploadId, name,
};
use crate::providers::folder::{self, FileRemoval, HeldFile, OpenFolder, single_lock_file};
use crate::store::{Removal, Taker, return_if_refused};
use crate::sys::host::{Flocks, Processes, describe};
use crate::sys::{self, Region, Sharing, Stat, found};

const MECHANISM: Mechanism = Mechanism::Other("tuspy");
/// The lock file contains only a pid, and a pid has at most this many digits.
const MAX_FILE_BYTES: u64 = 10;
/// An operator's lock (a "hold") takes an `fcntl` record lock on this byte range, in addition to
/// the `flock`. The server never takes record locks, so such a lock shows us that the holder is an
/// operator.
const HOLD_REGION: Region = Region { start: 1 << 62, length: 1 };
/// How long we wait for the previous holder to unlink the lock file. A server unlinks the file only
/// after it has unlocked it, so it may unlink a file that we have just locked.
const TIME_TO_UNLINK: Duration = Duration::from_millis(200);

/// Reads the upload's lock file, and finds out whether a process has it locked.
pub(super) fn read(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    let file = locks.folder.open_to_read(&name::lock(id))?;
    let stat = locks.folder.stat_of_opened(&file)?;
    if HOLD_REGION.find_lock(&file)?.is_some_and(|lock| lock.region == HOLD_REGION) {
        return Ok(Artifact { is_unnamed_hold: true, ..held(locks, id, &stat, None) });
    }
    let mount = &locks.root().locks.mount;
    if let Some(flock) = locks.folders.flocks.on(&stat, mount, stat.modified)? {
        return Ok(held(locks, id, &stat, flock.pid));
    }
    // If `/proc/locks` does not show every lock, the only way to tell is to try the lock ourselves.
    // That does no harm, because a request that arrives at that moment simply tries again.
    if !Flocks::shows_all_on(mount) && !is_granted(file.try_lock_shared())? {
        return Ok(held(locks, id, &stat, None));
    }
    free(locks, id, &stat)
}

/// Builds the `Artifact` that describes the upload's lock file. `lock` says whether a process has
/// the `flock` on the file.
fn artifact(locks: &OpenFolder, id: &UploadId, stat: &Stat, lock: KernelLock) -> Artifact {
    let artifact = locks.root().artifact(&name::lock(id), Evidence::Kernel(lock), stat);
    artifact.of(id.clone(), Kind::Lock, MECHANISM)
}

/// Builds the `Artifact` for a lock file that a process has locked. `pid` is that process, if we
/// know it.
///
/// We report the file's creation time (`born`) as the time of the lock, because waiting requests do
/// not change that time. But if the file is older than the holder's process, the file was left by a
/// crash, and we use its modification time.
fn held(locks: &OpenFolder, id: &UploadId, stat: &Stat, pid: Option<i32>) -> Artifact {
    let started_at = pid.and_then(describe).map(|it| locks.root().clock.earliest_at(it.started_at));
    let is_made_by_holder = |born: &Timestamp| started_at <= Some(*born);
    let made_at = stat.born.filter(is_made_by_holder).unwrap_or(stat.modified);
    let lock = artifact(locks, id, stat, KernelLock::Taken(pid));
    // The second argument is the lock's version. It consists of the inode and the creation time, so
    // that a write by a waiting request does not look like a new lock.
    let lock = lock.written(made_at, format!("{}@{:?}", stat.id.inode, stat.born));
    // The default storage has the data open during a request. `LocalFileStorage` does not: it
    // writes all the bytes at the end.
    let data = locks.folders.data(id).ok().flatten();
    let may_buffer_its_request = data.and_then(|it| locks.folders.writer_of(it.id)).is_none();
    // A marked file (one with the sticky bit) was created by tuslock, which leaves the file in
    // place. So the file's time does not show when the current holder took the lock.
    Artifact { is_older_than_its_holder: stat.is_marked(), may_buffer_its_request, ..lock }
}

/// Builds the `Artifact` that describes a lock file that no process has locked.
fn free(locks: &OpenFolder, id: &UploadId, stat: &Stat) -> io::Result<Artifact> {
    if stat.size > MAX_FILE_BYTES {
        // The file is too large to be a lock file, but a server can still lock it.
        let blocks_servers = false;
        return Ok(single_lock_file::foreign(locks, id, stat, blocks_servers));
    }
    Ok(Artifact {
        last_bytes_at: locks.folders.data(id)?.map(|data| data.modified),
        doubt: single_lock_file::doubt_about_other_hosts(locks.root()),
        is_removal_unguarded: !locks.folder.can_lease(stat),
        ..artifact(locks, id, stat, KernelLock::Free)
    })
}

/// Converts the result of a `try_lock` call: true if we got the lock, and false if someone else has
/// it.
fn is_granted(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Whether the name of the upload's lock still refers to `file`.
fn is_current(locks: &OpenFolder, id: &UploadId, file: &File) -> io::Result<bool> {
    locks.folder.still_names(&name::lock(id), file)
}

/// Removes the lock file if we can lock it and it has not changed since the earlier read that
/// allowed its removal. `permit` records that read. Otherwise returns `Changed`.
pub(super) fn remove(
    locks: &OpenFolder,
    id: &UploadId,
    permit: &Permit,
) -> io::Result<FileRemoval> {
    let file = locks.folder.open_to_lock(&name::lock(id))?;
    let may_remove = is_granted(file.try_lock())?
        && is_current(locks, id, &file)?
        && permit.covers(&free(locks, id, &locks.folder.stat_of(&file)?)?);
    if !may_remove {
        return Ok(Removal::Changed.into());
    }
    folder::unlink_lock_file(&locks.folder, &name::lock(id), file, permit)
}

/// Tries once to take the upload's lock, and creates the lock file if it is missing. `taker` says
/// who wants the lock: a simulated server, an operator's hold, or a prune (the command that deletes
/// abandoned uploads).
///
/// Refuses with `Held` if another process has the lock. Refuses with `Busy` if the file was
/// created, removed or replaced at the same time.
pub(super) fn acquire(
    locks: &OpenFolder,
    id: &UploadId,
    taker: Taker,
) -> io::Result<Result<HeldFlock, Refusal>> {
    let file = match found(locks.folder.open_to_lock(&name::lock(id)))? {
        None => return_if_refused!(create_locked(locks, id)?),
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
        HOLD_REGION.try_lock(&file, Sharing::Exclusive)?;
    }
    if !is_current(locks, id, &file)? {
        return Ok(Err(Refusal::Busy));
    }
    Ok(Ok(HeldFlock { file: locks.folder.keep_open(file)?, taker }))
}

/// Creates the lock file, already locked. Refuses with `Busy` if another process creates it first.
///
/// We prepare the file under a temporary name, and give it its real name last. Otherwise a server
/// could find the file before the server has permission to open it, and would then continue without
/// a lock.
fn create_locked(locks: &OpenFolder, id: &UploadId) -> io::Result<Result<File, Refusal>> {
    let scratch = name::scratch(locks.root().clock.node().uuid());
    let file = locks.folder.create_marked_file(&scratch)?;
    let linked = file.lock().and_then(|()| locks.folder.link(&scratch, &name::lock(id)));
    // Errors are ignored: the lock is valid anyway, and `tuslock sweep` removes the temporary file.
    locks.folder.unlink(&*scratch).ok();
    Ok(sys::unless_taken(linked)?.map(|()| file).ok_or(Refusal::Busy))
}

/// Whether a request still has an old, unlinked lock file of this upload open.
///
/// This happens when request B waits for request A. A unlinks the file when it ends, and B then
/// locks the unlinked file. B may be writing the upload, although the current lock file is free.
fn has_a_request_on_an_unlinked_file(
    locks: &OpenFolder,
    id: &UploadId,
    taker: Taker,
) -> io::Result<bool> {
    // A prune can use the cached list of processes, because it checks the upload again later, and
    // then sees any request that the list has missed. Other callers need a new list.
    let processes: Arc<Processes> =
        if taker == Taker::Prune { locks.folders.processes.clone() } else { Arc::default() };
    let device = locks.folder.own_stat()?.id.device;
    let unlinked = format!("{}/{} (deleted)", super::LOCKS, name::lock(id));
    Ok(processes
        .written_on(&locks.root().locks.mount, device)
        .iter()
        .any(|(_, path)| path.ends_with(&unlinked)))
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

    /// Unlocks the file, and returns whether the lock was still ours. We unlink the file only if no
    /// upload needs it. That is the case if a prune has deleted the upload, or if the id is a
    /// scratch id. A scratch id is a temporary id from tuslock, with no real upload.
    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        let is_ours = self.is_ours(locks, id)?;
        let is_pruned = self.taker == Taker::Prune && locks.folders.data(id)?.is_none();
        if is_ours && (is_pruned || name::is_scratch(id.as_str())) {
            found(locks.folder.unlink(&*name::lock(id)))?;
        } else if is_ours {
            // A request may be waiting for this file. Update the file's time, so that
            // `tuslock sweep`, which removes old unused lock files, does not unlink it right now.
            found(locks.folder.touch_entry(&name::lock(id)))?;
        }
        HOLD_REGION.unlock(&self.file)?;
        self.file.unlock()?;
        Ok(is_ours)
    }
}
