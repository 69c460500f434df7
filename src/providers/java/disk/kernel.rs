//! The kernel lock that versions 1.0.0-x of tus-java-server use. It is a POSIX record lock on the
//! empty file `locks/<id>`. In this file, a "hold" is a lock that an operator takes with tuslock.
//!
//! A server that does not get the lock tries again on the file that it has already opened. It never
//! checks that the name still refers to that file. So we do not unlink the file when we release the
//! lock. If we did, the waiting server would lock the old file while the next holder locked a new
//! one.

use std::fs::File;
use std::io;
use std::sync::Arc;

use nix::errno::Errno;

use super::layout::{open_upload, with_last_bytes};
use super::{barrier, lease};
use crate::lock::{Artifact, Evidence, KernelLock, Owner, Permit, Refusal, UploadId, name};
use crate::providers::folder::{self, FileRemoval, HeldFile, OpenFolder, Root};
use crate::store::{Removal, Taker};
use crate::sys::{self, FileType, RecordLock, Region, Sharing, found};

/// One byte far beyond the end of any real file. A lock on this byte blocks no read or write, even
/// where locks are mandatory, as on SMB. It still conflicts with a server's lock, because servers
/// lock whole files.
const FAR_BYTE: Region = Region { start: 1 << 62, length: 1 };

/// The region of the lock file that an operator's hold locks. No server locks exactly this region,
/// so it identifies a hold.
const HOLD_REGION: Region = Region { start: 0, length: FAR_BYTE.start };
/// A hold in write mode does not share the upload's lock. While it waits for that lock, it locks
/// this region of the lock file. No new shared hold may start during that time, so the waiting hold
/// gets the lock next.
const WRITER_WAITS: Region = FAR_BYTE;
/// A hold that waits behind another one shares a lock on this region of the lock file. So no server
/// gets in between the two holds.
const NEXT_HOLD_WAITS: Region = Region { start: FAR_BYTE.start + 1, length: 1 };
/// The regions of the lock file that only holds lock.
const REGIONS_OF_HOLDS: [Region; 3] = [HOLD_REGION, WRITER_WAITS, NEXT_HOLD_WAITS];
/// The region of the data file that we lock while we have the upload's lock. This second lock
/// blocks a server even if our lock on the lock file has failed to block it.
const DATA_GUARD: Region = FAR_BYTE;
/// The region of the data file on which we test for a server's lock. On SMB a test briefly takes
/// the lock, so the region must be one that no write touches.
const DATA_PROBE: Region = Region { start: FAR_BYTE.start - 1, length: 1 };

/// One lock keeps two files open: the lock file and the data file.
pub(super) const FILES_PER_LOCK: usize = 2;

/// The open files of a kernel lock that we hold.
pub(super) struct Locked {
    lock_file: Arc<File>,
    /// The region of the lock file that we have locked.
    region: Region,
    data: Option<Arc<File>>,
    /// Who took the lock: a hold, a prune (which deletes uploads), or code that acts as a server.
    taker: Taker,
}

/// Explains why kernel locks might not be visible between this host and a server's host. Returns
/// `None` if they are visible.
pub(super) fn kernel_lock_doubt(root: &Root) -> Option<String> {
    root.locks.mount.why_locks_stay_local().filter(|_| !root.settings.is_same_host)
}

/// Finds a server's lock on the upload's data file.
///
/// A server loses its lock on the lock file by accident when a second request in the same process
/// tries to lock that file. But the server also locks the data file while it writes the data, and
/// that lock shows that the first request is still running.
pub(super) fn lock_on_the_data(root: &Root, id: &UploadId) -> io::Result<Option<RecordLock>> {
    let data = found(open_upload(root, id).and_then(|upload| upload.open_to_read("data")))?;
    data.map_or(Ok(None), |data| DATA_PROBE.find_lock(&data))
}

/// Whether the file `locks/<id>` is the lock file of the upload `id`, although it is named like
/// another kind of entry. For example, `x.stop` may be the lock file of an upload with the id
/// `x.stop`. The answer is yes if tuslock created the file (`is_marked`), if an upload with that id
/// exists, or if a process has locked the file.
pub(super) fn is_lock_file(locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
    let Some(stat) = found(locks.folder.stat(id.as_str()))? else { return Ok(false) };
    if stat.file_type != FileType::File {
        return Ok(false);
    }
    if stat.is_marked() || open_upload(locks.root(), id).is_ok() {
        return Ok(true);
    }
    match found(locks.folder.open_to_read(id.as_str()))? {
        Some(file) => Ok(Region::WHOLE.find_lock(&file)?.is_some()),
        None => Ok(false),
    }
}

/// Reads the upload's lock file into an artifact (a description of the file at one moment), and
/// finds out whether the file belongs to an operator's hold. A hold's barrier counts as missing,
/// because the hold's lease stands for it.
pub(super) fn read(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    let stat = locks.folder.stat(id.as_str())?;
    if stat.file_type == FileType::Folder && barrier::stands(locks, id)? {
        let has_a_hold = found(lease::look(locks, id))?
            .is_some_and(|lease| lease.owner_list().is_some() || lease.read_failure().is_some());
        if has_a_hold {
            return Err(Errno::ENOENT.into());
        }
        return Ok(barrier::without_a_hold(locks, id, &stat));
    }
    if stat.file_type != FileType::File {
        let blocks_servers = stat.file_type == FileType::Folder;
        return Ok(locks.root().foreign(id.as_str(), &stat, blocks_servers));
    }
    let read = || {
        let file = locks.folder.open_to_read(id.as_str())?;
        read_open(locks, id, &file, Region::WHOLE.find_lock(&file)?)
    };
    let mut artifact = locks.folder.unless_stale(id.as_str(), read)?;
    let lease = lease::look(locks, id).ok();
    let owners = lease.as_ref().map_or(&[][..], Artifact::owners);
    // A hold normally also takes a lease (the lock of 2.x servers), which lists the holds that own
    // it. We look for an owner whose process is still running. A hold that was killed leaves its
    // lease behind, and a 1.x server ignores that lease. So the lease alone does not prove that the
    // kernel lock belongs to a hold.
    let policy = locks.root().profile.policy();
    let is_running =
        |owner: &Owner| owner.durable_until.is_none() && owner.is_live(artifact.seen_at, &policy);
    artifact.is_part_of_a_hold = match artifact.evidence {
        // Locks of other hosts may be invisible here, so a server may have locked the file that an
        // earlier hold left behind.
        Evidence::Kernel(KernelLock::Free) if artifact.doubt.is_some() => {
            owners.iter().any(is_running)
        }
        // Nobody has locked the file. It belongs to a hold if tuslock created it (`is_marked`), or
        // if the lease has owners.
        Evidence::Kernel(KernelLock::Free) => stat.is_marked() || !owners.is_empty(),
        // The file is locked, and the kernel reports no process id for the lock. So we use the
        // lease's owners to decide whether a hold has the lock.
        Evidence::Kernel(KernelLock::Taken(None)) => owners.iter().any(is_running),
        _ => false,
    };
    Ok(artifact)
}

/// Builds the artifact for a lock file that is already open. `holder` is the lock that was found on
/// the file, or `None` if the file is not locked.
fn read_open(
    locks: &OpenFolder,
    id: &UploadId,
    file: &File,
    holder: Option<RecordLock>,
) -> io::Result<Artifact> {
    let stat = locks.folder.stat_of_opened(file)?;
    let lock = match holder {
        Some(holder) => KernelLock::Taken(holder.pid),
        None if !stat.is_empty_file() => {
            let blocks_servers = false;
            return Ok(locks.root().foreign(id.as_str(), &stat, blocks_servers));
        }
        None => lock_on_the_data(locks.root(), id)?
            .map_or(KernelLock::Free, |it| KernelLock::DataOnly(it.pid)),
    };
    let mut artifact = locks.root().artifact(id.as_str(), Evidence::Kernel(lock), &stat);
    artifact.is_unnamed_hold =
        holder.is_some_and(|holder| REGIONS_OF_HOLDS.contains(&holder.region));
    // A marked file was created by tuslock and stays after the release. So its time does not show
    // when the current holder took the lock.
    artifact.is_older_than_its_holder = stat.is_marked();
    // A safe removal needs a Linux file lease, which shows whether another process has the file
    // open.
    artifact.is_removal_unguarded = !locks.folder.can_lease(&stat);
    artifact.doubt = kernel_lock_doubt(locks.root());
    Ok(with_last_bytes(locks, id, artifact))
}

/// Tries once to take the upload's kernel lock, and creates the lock file if it is missing. Also
/// locks the data file, unless `taker` is a prune. Refuses with `Held` if the upload is locked, or
/// if a shared hold must let a waiting writer go first. Refuses with `Busy` if the lock file was
/// removed or replaced during the attempt.
pub(super) fn acquire(
    locks: &OpenFolder,
    id: &UploadId,
    taker: Taker,
    sharing: Sharing,
) -> io::Result<Result<Locked, Refusal>> {
    let region = if taker == Taker::Server { Region::WHOLE } else { HOLD_REGION };
    // On SMB this process may have a lock file open only once, so refuse if it is already open.
    let Some(_turn) = locks.folder.turn_to_lock(id.as_str())? else {
        return Ok(Err(Refusal::Held));
    };
    let data = found(
        open_upload(locks.root(), id).and_then(|upload| upload.open_with_own_handle("data")),
    )?;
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
    // A prune must not keep the data open: it checks that no process has the file open before it
    // deletes the file.
    let data = data.filter(|_| taker != Taker::Prune);
    if let Some(data) = &data
        && !DATA_GUARD.try_lock(data, Sharing::Shared)?
    {
        return Ok(Err(Refusal::Held));
    }
    touch_unless_shared(locks, id, &lock_file)?;
    let data = data.map(|data| locks.folder.keep_open(data)).transpose()?;
    Ok(Ok(Locked { lock_file: locks.folder.keep_open(lock_file)?, region, data, taker }))
}

/// Creates the lock file, or opens it if it exists. Returns `None` if the file was removed between
/// these two attempts.
fn open_or_create(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<File>> {
    // We leave this file behind after the release. We set its sticky bit to show that tuslock
    // created it, so that it is not mistaken for evidence of a 1.x server.
    match locks.folder.create_marked_file(id.as_str()) {
        Err(error) if sys::has_errno(&error, &[Errno::EEXIST]) => {
            found(locks.folder.open_to_lock(id.as_str()))
        }
        created => created.map(Some),
    }
}

/// Updates the lock file's modification time, unless another hold shares the lock.
///
/// The new time distinguishes one holder from the next. It also prevents a sweep (the removal of
/// unused locks) from unlinking the file just after we release the lock. A server may be waiting
/// for the lock at that moment.
fn touch_unless_shared(locks: &OpenFolder, id: &UploadId, lock_file: &File) -> io::Result<()> {
    // On SMB we skip the test: it would find our own lock, and locks are never shared there.
    let can_be_shared = locks.root().locks.mount.can_share_kernel_locks();
    if !can_be_shared || HOLD_REGION.find_lock(lock_file)?.is_none() {
        found(locks.folder.touch_entry(id.as_str()))?;
    }
    Ok(())
}

/// Opens the upload's lock file, if it is a file and a hold has a lock on it. Returns `None` on
/// SMB, where a process can have the file open only once.
fn open_if_a_hold_has_it(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<File>> {
    let is_a_file =
        found(locks.folder.stat(id.as_str()))?.is_some_and(|it| it.file_type == FileType::File);
    if !is_a_file || !locks.root().locks.mount.can_share_kernel_locks() {
        return Ok(None);
    }
    let Some(file) = found(locks.folder.open_to_lock(id.as_str()))? else { return Ok(None) };
    let holder = Region::WHOLE.find_lock(&file)?;
    Ok(holder.is_some_and(|it| REGIONS_OF_HOLDS.contains(&it.region)).then_some(file))
}

/// Whether a hold has the upload's kernel lock, so that a barrier can replace it without a gap.
pub(super) fn can_become_a_barrier(locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
    Ok(open_if_a_hold_has_it(locks, id)?.is_some())
}

/// Keeps the servers out from now until the returned lock is dropped, if a hold has the upload's
/// kernel lock. Other holds can still take that lock.
pub(super) fn keep_servers_out(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Locked>> {
    lock_beside_a_hold(locks, id, NEXT_HOLD_WAITS, Sharing::Shared)
}

/// Records that a hold in write mode is waiting for other operators to release the lock. It does so
/// by locking `WRITER_WAITS`, and returns that lock. Returns `None` if no operator holds the lock,
/// if another writer is already waiting, or if this mount needs no queue.
pub(super) fn queue(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Locked>> {
    lock_beside_a_hold(locks, id, WRITER_WAITS, Sharing::Exclusive)
}

/// Locks `region` of the upload's lock file, if a hold has a lock on that file.
fn lock_beside_a_hold(
    locks: &OpenFolder,
    id: &UploadId,
    region: Region,
    sharing: Sharing,
) -> io::Result<Option<Locked>> {
    let Some(file) = open_if_a_hold_has_it(locks, id)? else { return Ok(None) };
    if !region.try_lock(&file, sharing)? {
        return Ok(None);
    }
    let lock_file = locks.folder.keep_open(file)?;
    Ok(Some(Locked { lock_file, region, data: None, taker: Taker::Hold }))
}

impl HeldFile for Locked {
    fn open_files(&self) -> Vec<Arc<File>> {
        [self.lock_file.clone()].into_iter().chain(self.data.clone()).collect()
    }

    /// Whether the name `locks/<id>` still refers to the file that we have locked, or to a barrier
    /// that has replaced it.
    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        Ok(locks.folder.still_names(id.as_str(), &self.lock_file)? || barrier::stands(locks, id)?)
    }

    /// Unlocks the lock file and the data file, and returns whether the lock was still ours. We
    /// unlink the lock file only if no upload needs it. This is the case if a prune has deleted the
    /// upload, or if the id is a scratch id. A scratch id is made up by tuslock and has no real
    /// upload.
    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        let has_its_name = locks.folder.still_names(id.as_str(), &self.lock_file)?;
        let is_ours = has_its_name || barrier::stands(locks, id)?;
        // After the upload is deleted, the lock file protects nothing and only takes up an inode.
        let is_pruned = || {
            self.taker == Taker::Prune && matches!(found(open_upload(locks.root(), id)), Ok(None))
        };
        if has_its_name && (name::is_scratch(id.as_str()) || is_pruned()) {
            found(locks.folder.unlink(id.as_str()))?;
        } else if has_its_name {
            touch_unless_shared(locks, id, &self.lock_file)?;
        }
        if let Some(data) = &self.data {
            DATA_GUARD.unlock(data)?;
        }
        self.region.unlock(&self.lock_file)?;
        Ok(is_ours)
    }
}

/// Removes the lock file if we can lock it, and it has not changed since we decided to remove it.
/// `permit` records the file as it was then.
pub(super) fn remove(
    locks: &OpenFolder,
    id: &UploadId,
    permit: &Permit,
) -> io::Result<FileRemoval> {
    let Some(file) = found(locks.folder.open_to_lock(id.as_str()))? else {
        return Ok(Removal::Gone.into());
    };
    // If we get the lock, no other process has it, so we pass `None` as the holder. We do not test
    // for a holder, because on SMB the test would find our own lock.
    let may_remove = Region::WHOLE.try_lock(&file, Sharing::Exclusive)?
        && permit.covers(&read_open(locks, id, &file, None)?)
        && locks.folder.still_names(id.as_str(), &file)?;
    if !may_remove {
        return Ok(Removal::Changed.into());
    }
    folder::unlink_lock_file(&locks.folder, id.as_str(), file, permit)
}
