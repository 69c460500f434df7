//! The lock of every 1.0.0-x server: a POSIX record lock on the empty file `locks/<id>`.
//!
//! A server that is refused tries again on the descriptor that it opened, and never checks that
//! the name still leads there. So we leave the file when we let go: had we unlinked it, that server
//! would lock the old file while the next holder locked a new one.

use std::fs::File;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use nix::errno::Errno;

use super::layout::{Layout, Locks};
use super::{DiskStore, lease};
use crate::lock::{Artifact, Evidence, KernelLock, Owner, Permit, Refusal, UploadId, name};
use crate::store::{HeldLock, Outcome, Removal};
use crate::sys::{self, FileRemoval, FileType, RecordLock, Region, Sharing, found};

/// Far beyond the end of any file, so that a lock here hinders no read or write even where locks
/// are mandatory, as on SMB. Servers lock whole files, and so meet it.
const FAR_BYTE: Region = Region { start: 1 << 62, length: 1 };

/// In the lock file, what an operator's hold locks. No server locks just that.
const HELD: Region = Region { start: 0, length: FAR_BYTE.start };
/// In the lock file, what a writer locks while it waits. New readers wait behind it.
const WRITER_WAITS: Region = FAR_BYTE;
/// In the data, what a holder of ours locks. It stops a server that got past the lock file.
const DATA_GUARD: Region = FAR_BYTE;
/// In the data, where we test for a server's lock. SMB tests by locking, which must fail no write.
const DATA_PROBE: Region = Region { start: FAR_BYTE.start - 1, length: 1 };

/// The lock file and the data.
pub(super) const FILES_PER_LOCK: usize = 2;

/// As whom we take the lock.
#[derive(Clone, Copy)]
pub(super) enum Taker {
    Server,
    Hold(Sharing),
}

/// The open files that make up a lock of ours.
#[derive(Clone)]
pub(super) struct Locked {
    lock_file: Arc<File>,
    /// What is locked of the lock file.
    region: Region,
    data: Option<Arc<File>>,
}

/// A server drops its lock by accident when a second request of its own tries the same file. Its
/// lock on the data, which it takes while it streams, then shows that it is still there.
pub(super) fn lock_on_the_data(locks: &Locks, id: &UploadId) -> io::Result<Option<RecordLock>> {
    let data = found(locks.layout.open_upload(id).and_then(|upload| upload.open_to_read("data")))?;
    data.map_or(Ok(None), |data| DATA_PROBE.find_lock(&data))
}

/// Whether a file that is named like another artifact is the lock file of an upload that has that
/// very name, such as `x.stop`.
pub(super) fn is_lock_file(locks: &Locks, id: &UploadId) -> io::Result<bool> {
    let Some(stat) = found(locks.folder.stat(id.as_str()))? else { return Ok(false) };
    if stat.file_type != FileType::File {
        return Ok(false);
    }
    if stat.is_marked() || locks.layout.open_upload(id).is_ok() {
        return Ok(true);
    }
    match found(locks.folder.open_to_read(id.as_str()))? {
        Some(file) => Ok(Region::WHOLE.find_lock(&file)?.is_some()),
        None => Ok(false),
    }
}

pub(super) fn read(locks: &Locks, id: &UploadId) -> io::Result<Artifact> {
    let stat = locks.folder.stat(id.as_str())?;
    if stat.file_type != FileType::File {
        return Ok(locks.foreign(id.as_str(), &stat, stat.file_type == FileType::Folder));
    }
    let read = || {
        let file = locks.folder.open_to_read(id.as_str())?;
        read_open(locks, id, &file, Region::WHOLE.find_lock(&file)?)
    };
    let mut artifact = sys::unless_stale(read)?;
    let lease = lease::look(locks, id).ok();
    let owners = lease.as_ref().map_or(&[][..], Artifact::owners);
    // A killed hold leaves its lease, which a 1.x server neither heeds nor removes.
    let policy = locks.layout.profile.policy();
    let is_running =
        |owner: &Owner| owner.durable_until.is_none() && owner.is_live(artifact.seen_at, &policy);
    artifact.is_part_of_a_hold = match artifact.evidence {
        // A server whose lock we cannot see may have taken the file that a hold left.
        Evidence::Kernel(KernelLock::Free) if artifact.doubt.is_some() => {
            owners.iter().any(is_running)
        }
        Evidence::Kernel(KernelLock::Free) => stat.is_marked() || !owners.is_empty(),
        Evidence::Kernel(KernelLock::Taken(None)) => owners.iter().any(is_running),
        _ => false,
    };
    Ok(artifact)
}

fn read_open(
    locks: &Locks,
    id: &UploadId,
    file: &File,
    holder: Option<RecordLock>,
) -> io::Result<Artifact> {
    let stat = locks.folder.stat_of_opened(file)?;
    let lock = match holder {
        Some(holder) => KernelLock::Taken(holder.pid),
        None if !stat.is_empty_file() => return Ok(locks.foreign(id.as_str(), &stat, false)),
        None => {
            lock_on_the_data(locks, id)?.map_or(KernelLock::Free, |it| KernelLock::DataOnly(it.pid))
        }
    };
    let mut artifact = locks.artifact(id.as_str(), Evidence::Kernel(lock), &stat);
    artifact.is_unnamed_hold = holder.is_some_and(|holder| holder.region == HELD);
    artifact.is_inherited = stat.is_marked();
    artifact.is_removal_unguarded = !locks.folder.can_lease(&stat);
    artifact.doubt = locks.layout.kernel_lock_doubt.clone();
    Ok(locks.with_last_bytes(id, artifact))
}

pub(super) fn acquire(
    locks: &Locks,
    id: &UploadId,
    taker: Taker,
) -> io::Result<Result<Locked, Refusal>> {
    let (region, sharing) = match taker {
        Taker::Server => (Region::WHOLE, Sharing::Exclusive),
        Taker::Hold(sharing) => (HELD, sharing),
    };
    let Some(_turn) = locks.folder.turn_to_lock(id.as_str())? else {
        return Ok(Err(Refusal::Held));
    };
    let data = found(locks.layout.open_upload(id).and_then(|upload| upload.open_apart("data")))?;
    if let Some(data) = &data
        && DATA_PROBE.find_lock(data)?.is_some()
    {
        return Ok(Err(Refusal::Held));
    }
    let Some(lock_file) = open_or_create(locks, id)? else { return Ok(Err(Refusal::Busy)) };
    if sharing == Sharing::Shared && WRITER_WAITS.find_lock(&lock_file)?.is_some() {
        return Ok(Err(Refusal::Held));
    }
    if !region.try_lock(&lock_file, sharing)? {
        return Ok(Err(Refusal::Held));
    }
    if !locks.folder.still_names(id.as_str(), &lock_file)? {
        return Ok(Err(Refusal::Busy));
    }
    // A prune must not keep the data open: it checks that nobody does, and then deletes the file.
    let data = data.filter(|_| !locks.layout.is_pruning);
    if let Some(data) = &data
        && !DATA_GUARD.try_lock(data, Sharing::Shared)?
    {
        return Ok(Err(Refusal::Held));
    }
    touch_unless_shared(locks, id, &lock_file)?;
    let data = data.map(|data| locks.folder.keep_open(data)).transpose()?;
    Ok(Ok(Locked { lock_file: locks.folder.keep_open(lock_file)?, region, data }))
}

/// `None` if the file went between the two tries.
fn open_or_create(locks: &Locks, id: &UploadId) -> io::Result<Option<File>> {
    // The mark tells the file that we leave from the sign of a 1.x server.
    match locks.folder.create_marked_file(id.as_str()) {
        Err(error) if sys::has_errno(&error, &[Errno::EEXIST]) => {
            found(locks.folder.open_to_lock(id.as_str()))
        }
        created => created.map(Some),
    }
}

/// The file's time tells one holder from the next. It also keeps a sweep from unlinking the file
/// just after we let go, when a server may be waiting on it.
fn touch_unless_shared(locks: &Locks, id: &UploadId, lock_file: &File) -> io::Result<()> {
    // On SMB the test would find our own lock, and none is shared there.
    let can_be_shared = locks.layout.locks.mount.can_share_kernel_locks();
    if !can_be_shared || HELD.find_lock(lock_file)?.is_none() {
        found(locks.folder.touch_entry(id.as_str()))?;
    }
    Ok(())
}

/// Takes a writer's place in line behind the operators who hold the lock.
pub(super) fn queue(locks: &Locks, id: &UploadId) -> io::Result<Option<Locked>> {
    // Where no readers can share the lock, none can starve a writer.
    if !locks.layout.locks.mount.can_share_kernel_locks() {
        return Ok(None);
    }
    let Some(file) = found(locks.folder.open_to_lock(id.as_str()))? else { return Ok(None) };
    if HELD.find_lock(&file)?.is_none() || !WRITER_WAITS.try_lock(&file, Sharing::Exclusive)? {
        return Ok(None);
    }
    Ok(Some(Locked { lock_file: locks.folder.keep_open(file)?, region: WRITER_WAITS, data: None }))
}

fn release(locks: &Locks, id: &UploadId, locked: &Locked) -> io::Result<Result<(), Refusal>> {
    let is_ours = locks.folder.still_names(id.as_str(), &locked.lock_file)?;
    // With no upload to guard, the file would only take the inode that a prune has freed.
    let is_pruned =
        || locks.layout.is_pruning && matches!(found(locks.layout.open_upload(id)), Ok(None));
    if is_ours && (name::is_scratch(id.as_str()) || is_pruned()) {
        found(locks.folder.unlink(id.as_str()))?;
    } else if is_ours {
        touch_unless_shared(locks, id, &locked.lock_file)?;
    }
    if let Some(data) = &locked.data {
        DATA_GUARD.unlock(data)?;
    }
    locked.region.unlock(&locked.lock_file)?;
    Ok(if is_ours { Ok(()) } else { Err(Refusal::NotOurs) })
}

pub(super) fn remove(locks: &Locks, id: &UploadId, permit: &Permit) -> io::Result<FileRemoval> {
    let Some(file) = found(locks.folder.open_to_lock(id.as_str()))? else {
        return Ok(Removal::Gone.into());
    };
    // Our own lock shows that there is no other. To test for one would find ours, on SMB.
    let is_covered = Region::WHOLE.try_lock(&file, Sharing::Exclusive)?
        && permit.covers(&read_open(locks, id, &file, None)?)
        && locks.folder.still_names(id.as_str(), &file)?;
    if !is_covered {
        return Ok(Removal::Changed.into());
    }
    locks.folder.unlink_lock_file(id.as_str(), file, permit)
}

pub(super) struct KernelTenure {
    store: DiskStore,
    id: UploadId,
    locked: Option<Locked>,
}

impl KernelTenure {
    pub fn boxed(store: &DiskStore, id: &UploadId, locked: Locked) -> Box<dyn HeldLock> {
        Box::new(Self { store: store.clone(), id: id.clone(), locked: Some(locked) })
    }
}

#[async_trait]
impl HeldLock for KernelTenure {
    fn expires(&self) -> bool {
        false
    }

    fn files(&self) -> Vec<Arc<File>> {
        let Some(Locked { lock_file, data, .. }) = self.locked.clone() else { return Vec::new() };
        [lock_file].into_iter().chain(data).collect()
    }

    async fn renew(&mut self) -> Outcome {
        let Some(locked) = self.locked.clone() else { return Ok(Err(Refusal::NotOurs)) };
        let check = move |locks: &Locks, id: &UploadId| {
            locks.folder.still_names(id.as_str(), &locked.lock_file)
        };
        let is_ours = self.store.on_upload(&self.id, "read", Layout::open, check).await?;
        Ok(if is_ours == Some(true) { Ok(()) } else { Err(Refusal::NotOurs) })
    }

    async fn release(&mut self) -> Outcome {
        let Some(locked) = self.locked.take() else { return Ok(Err(Refusal::NotOurs)) };
        let unlock = move |locks: &Locks, id: &UploadId| release(locks, id, &locked);
        let outcome = self.store.on_upload(&self.id, "unlock", Layout::open, unlock).await?;
        Ok(outcome.unwrap_or(Err(Refusal::NotOurs)))
    }
}
