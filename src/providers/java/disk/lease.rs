//! Reads, writes and removes lease folders. A lease is a lock that expires, and is stored in the
//! file `<id>.lock/lease.json`. To change a lease, a process takes the upload's mutex (it creates
//! the folder `<id>.mutex`) and renames a new file over the old one.

use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use nix::errno::Errno;

use super::layout::with_last_bytes;
use super::mutex::Mutex;
use super::{barrier, kernel, smb};
use crate::lock::name::{self, LEASE_FILE, LEASE_TEMP_PREFIX};
use crate::lock::{
    Artifact, Damage, Evidence, Lease, LeaseIntent, LeaseStep, Permit, Refusal, UploadId,
    next_lease_step,
};
use crate::providers::folder::{self, OpenFolder};
use crate::store::Removal;
use crate::sys::{self, FileType, Folder, Open, Stat, found};

/// If more than this time has passed since we read a lease, [`remove`] does an extra check. It
/// checks that the lease is unchanged before it takes the mutex. [`is_outdated`] also uses this
/// value, and ignores time differences up to it.
const FRESH: Duration = Duration::from_secs(1);
/// An NFS client gives this prefix to a lease file that was replaced while the client had it open.
const NFS_LEFTOVER_PREFIX: &str = ".nfs";

/// Reads the lease of `id` without disturbing its holder. On SMB, opening the lease file can make
/// the holder's renewal fail. When that risk exists, we read only the metadata of the lease's
/// folder.
pub(super) fn look(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    smb::unopened_lease(locks, id)?.map_or_else(|| read(locks, &name::lock(id)), Ok)
}

/// Reads the lease folder `name`, including its lease file.
pub(super) fn read(locks: &OpenFolder, name: &str) -> io::Result<Artifact> {
    if let Some(lease) = read_if_ordinary(locks, name) {
        return Ok(lease);
    }
    let read = || read_once(locks, name, Folder::open_to_read);
    let (artifact, _) = locks.folder.unless_stale(name, read)?;
    Ok(artifact)
}

/// Reads the lease folder `name` in the usual case, which is a readable lease on a local disk. This
/// fast path takes five system calls instead of seven. Returns `None` in every other case.
fn read_if_ordinary(locks: &OpenFolder, name: &str) -> Option<Artifact> {
    let path = [name, "/", LEASE_FILE].concat();
    let (file, content) = locks.folder.read_below(&path, Lease::MAX_BYTES)?;
    let folder = locks.folder.stat(name).ok().filter(|it| it.file_type == FileType::Folder)?;
    let artifact = locks.root().artifact(name, Evidence::of_lease(&content), &folder);
    Some(with_lease_file(artifact, &file))
}

/// Adds the modification time and the version of the lease file to `folder`, which describes the
/// lease folder. The result has the later of the two times, and both versions joined by a slash.
fn with_lease_file(mut folder: Artifact, file: &Stat) -> Artifact {
    folder.written_at = folder.written_at.max(Some(file.modified));
    folder.version.push('/');
    file.append_version(&mut folder.version);
    folder
}

/// Reads the lease while we hold the mutex. Also returns the open folder, if the entry is a folder.
///
/// On SMB, readers that open a file in the same way share one handle, which may show a replaced
/// file. Only the holder of the mutex uses `open_latest`, so it gets a handle of its own.
fn read_under_mutex(
    _mutex: &Mutex,
    locks: &OpenFolder,
    name: &str,
) -> io::Result<(Artifact, Option<Folder>)> {
    locks.folder.unless_stale(name, || read_once(locks, name, Folder::open_latest))
}

/// Makes one attempt to read the lease folder `name`. `open` is used to open the lease file. Also
/// returns the open folder, or `None` if the entry is not a folder.
fn read_once(locks: &OpenFolder, name: &str, open: Open) -> io::Result<(Artifact, Option<Folder>)> {
    let folder = match locks.folder.open_folder(name) {
        Err(error) if sys::has_errno(&error, &[Errno::ENOTDIR, Errno::ELOOP]) => {
            let stat = locks.folder.stat(name)?;
            let blocks_servers = true;
            return Ok((locks.root().foreign(name, &stat, blocks_servers), None));
        }
        folder => folder?,
    };
    let file = found(folder.read_by(open, LEASE_FILE, Lease::MAX_BYTES))?;
    // `file` is `None` if the lease file is missing. Its content is `None` if it is too large or is
    // not a regular file.
    let evidence = match &file {
        Some((_, Some(content))) => Evidence::of_lease(content),
        Some((stat, None)) if stat.file_type == FileType::File => {
            Evidence::Unreadable(format!("lease.json is over {} bytes", Lease::MAX_BYTES))
        }
        Some((_, None)) => {
            Evidence::Foreign { what: "a folder whose lease.json is not a file", blocks: true }
        }
        None if has_other_files(&folder)? => {
            Evidence::Foreign { what: "a folder with other files and no lease", blocks: false }
        }
        None => Evidence::Damaged(Damage::Missing),
    };
    // If the lease file is missing, read the folder's time again now. That time then includes the
    // change that removed the file.
    let stat = if file.is_none() { folder.own_stat()? } else { folder.stat_as_opened()? };
    if file.is_none() && stat.is_unlinked {
        return Err(Errno::ENOENT.into());
    }
    let mut artifact = locks.root().artifact(name, evidence, &stat);
    if let Some((stat, _)) = file {
        if folder.may_show_a_replaced_file() && is_outdated(locks, &artifact, &stat) {
            // We cannot trust what we read, so treat the lease like a partly written ("torn") file.
            artifact.evidence = Evidence::Damaged(Damage::Torn);
        }
        artifact = with_lease_file(artifact, &stat);
    }
    Ok((artifact, Some(folder)))
}

/// Whether we may have read an old version of the lease file, which can happen on SMB. We assume so
/// if three things are true: the lease has expired, its folder changed more than `FRESH` after the
/// file did, and that change is recent.
fn is_outdated(locks: &OpenFolder, lease: &Artifact, file: &Stat) -> bool {
    let Some(changed_at) = lease.written_at else { return false };
    lease.expires_at().is_some_and(|expiry| expiry < lease.seen_at)
        && changed_at.since(file.modified) > FRESH
        && lease.seen_at.since(changed_at) < locks.root().profile.timing.grace
}

/// Whether `name` is the lease file, or a temporary file that replacing a lease can leave behind.
fn is_lease_file(name: &OsStr) -> bool {
    let is_leftover =
        |name: &str| name.starts_with(LEASE_TEMP_PREFIX) || name.starts_with(NFS_LEFTOVER_PREFIX);
    name.to_str().is_some_and(|name| name == LEASE_FILE || is_leftover(name))
}

/// Whether the lease folder contains anything other than the lease file and its temporary files.
fn has_other_files(folder: &Folder) -> io::Result<bool> {
    folder.names()?.try_fold(false, |seen, name| Ok(seen || !is_lease_file(&name?)))
}

/// Changes the upload's lease as `intent` describes. We first plan the change without the mutex, so
/// that a refused change never takes the mutex. Then we take the mutex, read the lease again, and
/// plan the change again before we make it.
pub(super) fn transact(
    locks: &OpenFolder,
    id: &UploadId,
    intent: &LeaseIntent,
) -> io::Result<Result<(), Refusal>> {
    let name = name::lock(id);
    let root = locks.root();
    let plan = |lease: Option<&Artifact>| {
        next_lease_step(id, intent, lease, root.clock.latest(), &root.profile.timing)
    };
    let seen = found(look(locks, id))?;
    match plan(seen.as_ref()) {
        // On SMB the lease file is missing for a moment while it is replaced. Only a read under the
        // mutex shows whether it is really gone.
        Err(Refusal::NotOurs) if seen.as_ref().is_some_and(lacks_its_file) => {}
        Err(refusal) => return Ok(Err(refusal)),
        Ok(_) => {}
    }
    let Some(mutex) = Mutex::take_or_break(locks, id)? else { return Ok(Err(Refusal::Busy)) };
    let (fresh, folder) = found(read_under_mutex(&mutex, locks, &name))?.unzip();
    let is_missing = fresh.as_ref().is_some_and(lacks_its_file);
    match plan(fresh.as_ref()).map(|step| (step, folder.flatten())) {
        Err(refusal) => Ok(Err(refusal)),
        // We have held the mutex for so long that a server may soon remove it.
        Ok(_) if !mutex.is_safe() => Ok(Err(Refusal::Busy)),
        Ok((LeaseStep::Remove, None)) => Ok(Ok(())),
        Ok((LeaseStep::Remove, Some(folder))) => {
            barrier::lower(&mutex, locks, id)?;
            match remove_then_unlock(locks, &name, &folder, mutex) {
                // The lease file is gone, so the lock is released. The other files in the folder
                // are not ours, so we leave them.
                Err(error) if sys::has_errno(&error, &[Errno::ENOTEMPTY]) => Ok(Ok(())),
                removed => removed.map(|_| Ok(())),
            }
        }
        Ok((LeaseStep::Write(lease), Some(folder))) => {
            // A hold's kernel lock would end with its process, so a barrier takes its place.
            if intent.makes_a_hold_durable()
                && kernel::can_become_a_barrier(locks, id)?
                && let Err(refusal) = barrier::raise(&mutex, locks, id)?
            {
                return Ok(Err(refusal));
            }
            // If the lease file seems to be missing, we must not overwrite one that another process
            // has just created. On NFS, `rename_to_vacant` fails in that case.
            let rename = if is_missing { Folder::rename_to_vacant } else { Folder::rename };
            busy_if_taken(write(locks, id, &folder, &lease, &mutex, rename))
        }
        Ok((LeaseStep::Write(lease), None)) => {
            busy_if_taken(locks.folder.create_folder(&name).and_then(|folder| {
                let written = write(locks, id, &folder, &lease, &mutex, Folder::rename);
                if written.is_err() && mutex.is_safe() {
                    locks.folder.rmdir(&name).ok();
                }
                written
            }))
        }
    }
}

/// Whether the lease folder exists, but has no `lease.json`.
fn lacks_its_file(lease: &Artifact) -> bool {
    lease.evidence == Evidence::Damaged(Damage::Missing)
}

/// Converts an "already exists" error to `Refusal::Busy`. That error means that another process has
/// just created the file or folder, so the lease must be read again.
fn busy_if_taken(outcome: io::Result<Result<(), Refusal>>) -> io::Result<Result<(), Refusal>> {
    Ok(sys::unless_taken(outcome)?.unwrap_or(Err(Refusal::Busy)))
}

/// Writes `lease` to a temporary file, and renames that file to the lease file. Refuses with `Busy`
/// if we have held the mutex for too long to make the change safely.
fn write(
    locks: &OpenFolder,
    id: &UploadId,
    folder: &Folder,
    lease: &Lease,
    mutex: &Mutex,
    rename: fn(&Folder, &str, &str) -> io::Result<()>,
) -> io::Result<Result<(), Refusal>> {
    let root = &locks.root().profile.root;
    let mut json =
        lease.to_json(&format!("{root}{}", name::lock(id)), &format!("{root}{}", name::stop(id)));
    smb::mark_as_ours(locks, &mut json);
    let temp = format!("{LEASE_TEMP_PREFIX}{}", locks.root().clock.node().uuid());
    let written = folder.create_file(&temp).and_then(|file| folder.fill(file, &json));
    let outcome = match written {
        Ok(()) if mutex.is_safe() => rename(folder, &temp, LEASE_FILE).map(Ok),
        written => written.map(|()| Err(Refusal::Busy)),
    };
    if !matches!(outcome, Ok(Ok(()))) {
        folder.unlink(&*temp).ok();
    }
    outcome
}

/// Takes the mutex, and removes the upload's lease folder if the lease has not changed since we
/// decided to remove it. `permit` records the lease as it was then.
pub(super) fn remove(locks: &OpenFolder, id: &UploadId, permit: &Permit) -> io::Result<Removal> {
    let name = &permit.artifact().name;
    if locks.root().clock.earliest().since(permit.artifact().seen_at) > FRESH {
        // Every new lease file is renamed into the folder, which changes the folder's version. So
        // one `stat` of the folder shows whether the lease has changed.
        let Some(folder) = found(locks.folder.stat(name))? else { return Ok(Removal::Gone) };
        if permit.artifact().version.split('/').next() != Some(&folder.version()) {
            return Ok(Removal::Changed);
        }
    }
    // A forced removal does not ask the lock's holder. Only such a removal may remove a mutex that
    // another process has abandoned.
    let take = if permit.is_forced() { Mutex::take_or_break } else { Mutex::try_take };
    let Some(mutex) = take(locks, id)? else { return Ok(Removal::Busy) };
    let Some((fresh, folder)) = found(read_under_mutex(&mutex, locks, name))? else {
        return Ok(Removal::Gone);
    };
    let fresh = barrier::note_in(locks, id, with_last_bytes(locks, id, fresh));
    match folder {
        _ if !permit.covers(&fresh) => Ok(Removal::Changed),
        Some(folder) if mutex.is_safe() => {
            if fresh.blocks_after_its_expiry {
                barrier::lower(&mutex, locks, id)?;
            }
            remove_then_unlock(locks, name, &folder, mutex)
        }
        _ => Ok(Removal::Busy),
    }
}

/// Removes the lease folder, and then releases the mutex by dropping it.
///
/// The slow part is freeing the folder's disk blocks, which happens when `folder` is closed. The
/// caller closes `folder` later, so we do not hold the mutex during that time.
fn remove_then_unlock(
    locks: &OpenFolder,
    name: &str,
    folder: &Folder,
    _mutex: Mutex,
) -> io::Result<Removal> {
    remove_open(locks, name, folder)
}

/// Removes a lease folder and the files that servers put there. Any other file is kept, and the
/// function then fails because the folder is not empty.
pub(super) fn remove_folder(locks: &OpenFolder, name: &str) -> io::Result<Removal> {
    found(locks.folder.open_folder(name))?
        .map_or(Ok(Removal::Gone), |folder| remove_open(locks, name, &folder))
}

/// Removes the lease folder `name`, which is already open as `folder`. Deletes the lease file
/// first, and any temporary lease files if the folder is still not empty.
fn remove_open(locks: &OpenFolder, name: &str, folder: &Folder) -> io::Result<Removal> {
    found(folder.unlink(LEASE_FILE))?;
    match locks.folder.rmdir(name) {
        Err(error) if sys::has_errno(&error, &[Errno::ENOTEMPTY, Errno::EEXIST]) => {}
        removed => return folder::removal_of(removed),
    }
    for entry in folder.names()? {
        let entry = entry?;
        if is_lease_file(&entry) && entry != LEASE_FILE {
            match found(folder.unlink(entry.as_os_str())) {
                // A process on this host has the file open. NFS removes the file when that process
                // closes it.
                Err(error) if sys::has_errno(&error, &[Errno::EBUSY]) => return Ok(Removal::Busy),
                unlinked => _ = unlinked?,
            }
        }
    }
    folder::removal_of(locks.folder.rmdir_emptied(name))
}
