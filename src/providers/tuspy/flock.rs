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

use async_trait::async_trait;

use crate::lock::{
    Artifact, Evidence, KernelLock, Kind, Mechanism, Permit, Refusal, Timestamp, UploadId, name,
};
use crate::providers::flat::{FlatStore, Folders};
use crate::store::{HeldLock, Outcome, Removal, granted};
use crate::sys::host::{Flocks, Processes, describe};
use crate::sys::{self, FileRemoval, Region, Sharing, Stat, found};

const MECHANISM: Mechanism = Mechanism::Other("tuspy");
/// No pid has more digits.
const MAX_FILE_BYTES: u64 = 10;
/// A record lock here, beside the `flock`, shows an operator's hold. The server takes none.
const HOLDS_SIGN: Region = Region { start: 1 << 62, length: 1 };
/// A holder unlinks the name only after it has unlocked, and would take our lock's name with it.
const TIME_TO_UNLINK: Duration = Duration::from_millis(200);

/// As whom we take the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Taker {
    Server,
    Hold,
}

pub(super) fn read(folders: &Folders, id: &UploadId) -> io::Result<Artifact> {
    let locks = folders.locks()?;
    let file = locks.open_to_read(&name::lock(id))?;
    let stat = locks.stat_of_opened(&file)?;
    if HOLDS_SIGN.find_lock(&file)?.is_some_and(|lock| lock.region == HOLDS_SIGN) {
        return Ok(Artifact { is_unnamed_hold: true, ..taken(folders, id, &stat, None) });
    }
    let mount = &folders.layout.locks.mount;
    if let Some(flock) = folders.flocks.on(&stat, mount, stat.modified)? {
        return Ok(taken(folders, id, &stat, flock.pid));
    }
    // The only other way to tell. A request that comes in that instant tries again.
    if !Flocks::shows_all_on(mount) && !is_granted(file.try_lock_shared())? {
        return Ok(taken(folders, id, &stat, None));
    }
    free(folders, id, &stat)
}

fn artifact(folders: &Folders, id: &UploadId, stat: &Stat, lock: KernelLock) -> Artifact {
    let artifact = folders.artifact(&name::lock(id), Evidence::Kernel(lock), stat);
    artifact.of(id.clone(), Kind::Lock, MECHANISM)
}

/// It is dated by the file's birth, which no waiter moves, unless a crash left the file to its holder.
fn taken(folders: &Folders, id: &UploadId, stat: &Stat, pid: Option<i32>) -> Artifact {
    let now = folders.layout.clock.earliest();
    let holder = pid.and_then(describe);
    let is_its_own = |born: &Timestamp| holder.is_none_or(|holder| now.since(*born) <= holder.age);
    let made_at = stat.born.filter(is_its_own).unwrap_or(stat.modified);
    let lock = artifact(folders, id, stat, KernelLock::Taken(pid));
    let lock = lock.written(made_at, format!("{}@{:?}", stat.id.inode, stat.born));
    Artifact { is_inherited: stat.is_marked(), ..lock }
}

fn free(folders: &Folders, id: &UploadId, stat: &Stat) -> io::Result<Artifact> {
    if stat.size > MAX_FILE_BYTES {
        return Ok(folders.foreign(id, stat, false));
    }
    Ok(Artifact {
        last_bytes_at: folders.data(id)?.map(|data| data.modified),
        doubt: folders.layout.doubt.clone(),
        is_removal_unguarded: !folders.locks()?.can_lease(stat),
        ..artifact(folders, id, stat, KernelLock::Free)
    })
}

fn is_granted(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn is_current(folders: &Folders, id: &UploadId, file: &File) -> io::Result<bool> {
    found(folders.locks())?.map_or(Ok(false), |locks| locks.still_names(&name::lock(id), file))
}

pub(super) fn remove(folders: &Folders, id: &UploadId, permit: &Permit) -> io::Result<FileRemoval> {
    let locks = folders.locks()?;
    let file = locks.open_to_lock(&name::lock(id))?;
    let is_covered = is_granted(file.try_lock())?
        && is_current(folders, id, &file)?
        && permit.covers(&free(folders, id, &locks.stat_of(&file)?)?);
    if !is_covered {
        return Ok(Removal::Changed.into());
    }
    locks.unlink_lock_file(&name::lock(id), file, permit)
}

pub(super) async fn take(
    store: &FlatStore,
    id: &UploadId,
    taker: Taker,
) -> Outcome<Box<dyn HeldLock>> {
    let acquire = move |folders: &Folders, id: &UploadId| acquire(folders, id, taker);
    let file = granted!(store.on_upload(id, "lock", acquire).await?);
    Ok(Ok(Box::new(FlockTenure { store: store.clone(), id: id.clone(), file: Some(file) })))
}

fn acquire(
    folders: &Folders,
    id: &UploadId,
    taker: Taker,
) -> io::Result<Result<Arc<File>, Refusal>> {
    let locks = folders.locks()?;
    let file = match found(locks.open_to_lock(&name::lock(id)))? {
        None => granted!(create_locked(folders, id)?),
        Some(file) if !is_granted(file.try_lock())? => return Ok(Err(Refusal::Held)),
        Some(file) => {
            if taker == Taker::Hold {
                thread::sleep(TIME_TO_UNLINK);
            }
            file
        }
    };
    if taker == Taker::Hold {
        if has_a_request_on_an_unlinked_file(folders, id)? {
            return Ok(Err(Refusal::Held));
        }
        HOLDS_SIGN.try_lock(&file, Sharing::Exclusive)?;
    }
    if !is_current(folders, id, &file)? {
        return Ok(Err(Refusal::Busy));
    }
    Ok(Ok(locks.keep_open(file)?))
}

/// The file gets its name last: a server that may not yet open it would go on with no lock.
fn create_locked(folders: &Folders, id: &UploadId) -> io::Result<Result<File, Refusal>> {
    let locks = folders.locks()?;
    let scratch = name::scratch(folders.layout.clock.node().uuid());
    let file = locks.create_marked_file(&scratch)?;
    let linked = file.lock().and_then(|()| locks.link(&scratch, &name::lock(id)));
    // If this fails the lock stands all the same, and a sweep removes the leftover.
    locks.unlink(&*scratch).ok();
    Ok(sys::unless_taken(linked)?.map(|()| file).ok_or(Refusal::Busy))
}

/// A request that waited behind another gets the lock of a file that has been unlinked by then.
fn has_a_request_on_an_unlinked_file(folders: &Folders, id: &UploadId) -> io::Result<bool> {
    // A prune reads the upload again, and so sees any request that a recent table has missed.
    let is_pruning = folders.layout.options.is_pruning;
    let processes: Arc<Processes> =
        if is_pruning { folders.processes.clone() } else { Arc::default() };
    let device = folders.locks()?.own_stat()?.id.device;
    let unlinked = format!("{}/{} (deleted)", super::LOCKS, name::lock(id));
    Ok(processes.written_on(device).iter().any(|(_, path)| path.ends_with(&unlinked)))
}

fn release(folders: &Folders, id: &UploadId, file: &File) -> io::Result<Result<(), Refusal>> {
    let is_ours = is_current(folders, id, file)?;
    let is_pruned = folders.layout.options.is_pruning && folders.data(id)?.is_none();
    if is_ours && (is_pruned || name::is_scratch(id.as_str())) {
        found(folders.locks()?.unlink(&*name::lock(id)))?;
    } else if is_ours {
        // So that no sweep unlinks it just now, when a request may be waiting on it.
        found(folders.locks()?.touch_entry(&name::lock(id)))?;
    }
    HOLDS_SIGN.unlock(file)?;
    file.unlock()?;
    Ok(if is_ours { Ok(()) } else { Err(Refusal::NotOurs) })
}

struct FlockTenure {
    store: FlatStore,
    id: UploadId,
    file: Option<Arc<File>>,
}

#[async_trait]
impl HeldLock for FlockTenure {
    fn expires(&self) -> bool {
        false
    }

    fn files(&self) -> Vec<Arc<File>> {
        Vec::from_iter(self.file.clone())
    }

    async fn renew(&mut self) -> Outcome {
        let Some(file) = self.file.clone() else { return Ok(Err(Refusal::NotOurs)) };
        let check = move |folders: &Folders, id: &UploadId| is_current(folders, id, &file);
        let is_ours = self.store.on_upload(&self.id, "read", check).await?;
        Ok(if is_ours { Ok(()) } else { Err(Refusal::NotOurs) })
    }

    async fn release(&mut self) -> Outcome {
        let Some(file) = self.file.take() else { return Ok(Err(Refusal::NotOurs)) };
        let unlock = move |folders: &Folders, id: &UploadId| release(folders, id, &file);
        self.store.on_upload(&self.id, "unlock", unlock).await
    }
}
