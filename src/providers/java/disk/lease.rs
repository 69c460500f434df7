//! Lease folders: `<id>.lock/lease.json`, replaced by a rename under the mutex.

use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use nix::errno::Errno;

use super::layout::with_last_bytes;
use super::mutex::Mutex;
use super::smb;
use crate::lock::name::{self, LEASE_FILE, LEASE_TEMP_PREFIX};
use crate::lock::{
    Artifact, Damage, Evidence, Lease, LeaseIntent, LeaseStep, Permit, Refusal, UploadId,
    next_lease_step,
};
use crate::providers::folder::{self, OpenFolder};
use crate::store::Removal;
use crate::sys::{self, FileType, Folder, Open, Stat, found};

/// Evidence older than this is checked before the mutex is taken for it.
const FRESH: Duration = Duration::from_secs(1);
/// What an NFS client calls a lease that was replaced while it had that open.
const NFS_LEFTOVER_PREFIX: &str = ".nfs";

/// Reads the lease of `id`, unless that could disturb its holder.
pub(super) fn look(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    smb::unopened_lease(locks, id)?.map_or_else(|| read(locks, &name::lock(id)), Ok)
}

pub(super) fn read(locks: &OpenFolder, name: &str) -> io::Result<Artifact> {
    if let Some(lease) = read_if_ordinary(locks, name) {
        return Ok(lease);
    }
    let (artifact, _) = sys::unless_stale(|| read_once(locks, name, Folder::open_to_read))?;
    Ok(artifact)
}

/// A folder with a readable lease on a local disk takes five calls, and not seven.
fn read_if_ordinary(locks: &OpenFolder, name: &str) -> Option<Artifact> {
    let path = [name, "/", LEASE_FILE].concat();
    let (file, content) = locks.folder.read_below(&path, Lease::MAX_BYTES)?;
    let folder = locks.folder.stat(name).ok().filter(|it| it.file_type == FileType::Folder)?;
    Some(with_file(locks.root().artifact(name, Evidence::of_lease(&content), &folder), &file))
}

/// Adds the time and the version of its lease file to a folder's artifact.
fn with_file(mut folder: Artifact, file: &Stat) -> Artifact {
    folder.written_at = folder.written_at.max(Some(file.modified));
    folder.version = [&folder.version, "/", &file.version()].concat();
    folder
}

/// Also returns the entry open, if it is a folder. Only one reader at a time has the mutex, so it
/// shares its handle with nobody.
fn read_under(
    _mutex: &Mutex,
    locks: &OpenFolder,
    name: &str,
) -> io::Result<(Artifact, Option<Folder>)> {
    sys::unless_stale(|| read_once(locks, name, Folder::open_apart))
}

fn read_once(locks: &OpenFolder, name: &str, open: Open) -> io::Result<(Artifact, Option<Folder>)> {
    let folder = match locks.folder.open_folder(name) {
        Err(error) if sys::has_errno(&error, &[Errno::ENOTDIR, Errno::ELOOP]) => {
            return Ok((locks.root().foreign(name, &locks.folder.stat(name)?, true), None));
        }
        folder => folder?,
    };
    let file = found(folder.read_by(open, LEASE_FILE, Lease::MAX_BYTES))?;
    let foreign = |what, blocks| Evidence::Foreign { what, blocks };
    let evidence = match &file {
        Some((_, Some(content))) => Evidence::of_lease(content),
        Some((stat, None)) if stat.file_type == FileType::File => {
            Evidence::Unreadable(format!("lease.json is over {} bytes", Lease::MAX_BYTES))
        }
        Some((_, None)) => foreign("a folder whose lease.json is not a file", true),
        None if has_other_files(&folder)? => {
            foreign("a folder with other files and no lease", false)
        }
        None => Evidence::Damaged(Damage::Missing),
    };
    // Taken last, the folder's time is at least that of whatever made the lease go missing.
    let stat = if file.is_none() { folder.own_stat()? } else { folder.stat_as_opened()? };
    if file.is_none() && stat.is_unlinked {
        return Err(Errno::ENOENT.into());
    }
    let mut artifact = locks.root().artifact(name, evidence, &stat);
    if let Some((stat, _)) = file {
        if folder.may_show_a_replaced_file() && is_outdated(locks, &artifact, &stat) {
            artifact.evidence = Evidence::Damaged(Damage::Torn);
        }
        artifact = with_file(artifact, &stat);
    }
    Ok((artifact, Some(folder)))
}

/// Whether an expired lease is far older than a change of its folder that was made just now.
fn is_outdated(locks: &OpenFolder, lease: &Artifact, file: &Stat) -> bool {
    let Some(changed_at) = lease.written_at else { return false };
    lease.expires_at().is_some_and(|expiry| expiry < lease.seen_at)
        && changed_at.since(file.modified) > FRESH
        && lease.seen_at.since(changed_at) < locks.root().profile.timing.grace
}

fn is_lease_file(name: &OsStr) -> bool {
    let is_leftover =
        |name: &str| name.starts_with(LEASE_TEMP_PREFIX) || name.starts_with(NFS_LEFTOVER_PREFIX);
    name.to_str().is_some_and(|name| name == LEASE_FILE || is_leftover(name))
}

fn has_other_files(folder: &Folder) -> io::Result<bool> {
    folder.names()?.try_fold(false, |seen, name| Ok(seen || !is_lease_file(&name?)))
}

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
        // On SMB a lease is missing for a moment while it is replaced. Only the mutex can tell.
        Err(Refusal::NotOurs) if seen.as_ref().is_some_and(lacks_its_file) => {}
        Err(refusal) => return Ok(Err(refusal)),
        Ok(_) => {}
    }
    let Some(mutex) = Mutex::take_or_break(locks, id)? else { return Ok(Err(Refusal::Busy)) };
    let (fresh, folder) = found(read_under(&mutex, locks, &name))?.unzip();
    let is_missing = fresh.as_ref().is_some_and(lacks_its_file);
    match plan(fresh.as_ref()).map(|step| (step, folder.flatten())) {
        Err(refusal) => Ok(Err(refusal)),
        Ok(_) if !mutex.is_safe() => Ok(Err(Refusal::Busy)),
        Ok((LeaseStep::Remove, None)) => Ok(Ok(())),
        Ok((LeaseStep::Remove, Some(folder))) => {
            match remove_then_unlock(locks, &name, &folder, mutex) {
                // The lease is gone, and so the lock. What is left is not ours to remove.
                Err(error) if sys::has_errno(&error, &[Errno::ENOTEMPTY]) => Ok(Ok(())),
                removed => removed.map(|_| Ok(())),
            }
        }
        Ok((LeaseStep::Write(lease), Some(folder))) => {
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

fn lacks_its_file(lease: &Artifact) -> bool {
    lease.evidence == Evidence::Damaged(Damage::Missing)
}

/// A name that seemed free is taken, so the lease must be read again.
fn busy_if_taken(outcome: io::Result<Result<(), Refusal>>) -> io::Result<Result<(), Refusal>> {
    Ok(sys::unless_taken(outcome)?.unwrap_or(Err(Refusal::Busy)))
}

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

pub(super) fn remove(locks: &OpenFolder, id: &UploadId, permit: &Permit) -> io::Result<Removal> {
    let name = &permit.artifact().name;
    if locks.root().clock.earliest().since(permit.artifact().seen_at) > FRESH {
        // Whoever writes a lease renames it into its folder, so one look at that tells.
        let Some(folder) = found(locks.folder.stat(name))? else { return Ok(Removal::Gone) };
        if permit.artifact().version.split('/').next() != Some(&folder.version()) {
            return Ok(Removal::Changed);
        }
    }
    let take = if permit.is_forced() { Mutex::take_or_break } else { Mutex::try_take };
    let Some(mutex) = take(locks, id)? else { return Ok(Removal::Busy) };
    let Some((fresh, folder)) = found(read_under(&mutex, locks, name))? else {
        return Ok(Removal::Gone);
    };
    let fresh = with_last_bytes(locks, id, fresh);
    match folder {
        _ if !permit.covers(&fresh) => Ok(Removal::Changed),
        Some(folder) if mutex.is_safe() => remove_then_unlock(locks, name, &folder, mutex),
        _ => Ok(Removal::Busy),
    }
}

/// Freeing a folder's blocks is the slow part, and happens when it is closed. The caller does that
/// after the mutex has been given back.
fn remove_then_unlock(
    locks: &OpenFolder,
    name: &str,
    folder: &Folder,
    _mutex: Mutex,
) -> io::Result<Removal> {
    remove_open(locks, name, folder)
}

/// Removes a lease folder and the files that servers put there. Anything else in it stays, and
/// makes this fail.
pub(super) fn remove_folder(locks: &OpenFolder, name: &str) -> io::Result<Removal> {
    found(locks.folder.open_folder(name))?
        .map_or(Ok(Removal::Gone), |folder| remove_open(locks, name, &folder))
}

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
                // A process on this host has it open, and NFS removes it once that has closed it.
                Err(error) if sys::has_errno(&error, &[Errno::EBUSY]) => return Ok(Removal::Busy),
                unlinked => _ = unlinked?,
            }
        }
    }
    folder::removal_of(locks.folder.rmdir_emptied(name))
}
