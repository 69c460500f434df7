//! Lease folders: `<id>.lock/lease.json`, replaced by a rename under the mutex.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::time::Duration;

use nix::errno::Errno;

use super::layout::Locks;
use super::mutex::Mutex;
use crate::lock::name::{self, LEASE_FILE, LEASE_TEMP_PREFIX};
use crate::lock::transition::{Intent, Step, next_step};
use crate::lock::{Artifact, Damage, Evidence, Lease, Permit, Refusal, UploadId};
use crate::store::Removal;
use crate::store::fs::{self, FileType, Folder, found};

/// Evidence older than this is read again before the mutex is taken for it.
const FRESH: Duration = Duration::from_secs(1);

/// Reads the entry `name`, and returns it open if it is a folder.
pub(super) fn read(locks: &Locks, name: &str) -> io::Result<(Artifact, Option<Folder>)> {
    let folder = match locks.folder.open_folder(name) {
        Err(error) if fs::has_errno(&error, &[Errno::ENOTDIR, Errno::ELOOP]) => {
            return Ok((locks.foreign(name, &locks.folder.stat(name)?, true), None));
        }
        folder => folder?,
    };
    let file = found(folder.read(LEASE_FILE, Lease::MAX_BYTES))?;
    let foreign = |what, blocks| Evidence::Foreign { what, blocks };
    let evidence = match &file {
        Some((_, Some(content))) => Lease::evidence(content),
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
    let stat = folder.own_stat()?;
    if file.is_none() && stat.is_unlinked {
        return Err(Errno::ENOENT.into());
    }
    let mut artifact = locks.artifact(name, evidence, &stat);
    if let Some((stat, _)) = file {
        artifact.written_at = artifact.written_at.max(Some(stat.modified));
        artifact.version.push('/');
        artifact.version.push_str(&stat.version());
    }
    Ok((artifact, Some(folder)))
}

/// [`read`], with all that decides whether the upload's lease is stale.
pub(super) fn read_lock(locks: &Locks, id: &UploadId) -> io::Result<(Artifact, Option<Folder>)> {
    let (artifact, folder) = read(locks, &name::lock(id))?;
    Ok((locks.with_last_bytes(id, artifact), folder))
}

fn is_lease_file(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name == LEASE_FILE || name.starts_with(LEASE_TEMP_PREFIX))
}

fn has_other_files(folder: &Folder) -> io::Result<bool> {
    folder.names()?.try_fold(false, |seen, name| Ok(seen || !is_lease_file(&name?)))
}

pub(super) fn transact(
    locks: &Locks,
    id: &UploadId,
    intent: &Intent,
) -> io::Result<Result<(), Refusal>> {
    let name = name::lock(id);
    let layout = &locks.layout;
    let plan = || -> io::Result<_> {
        let (artifact, folder) = found(read(locks, &name))?.unzip();
        let step =
            next_step(id, intent, artifact.as_ref(), layout.clock.latest(), &layout.profile.timing);
        Ok(step.map(|step| (step, folder.flatten())))
    };
    if let Err(refusal) = plan()? {
        return Ok(Err(refusal));
    }
    let Some(mutex) = Mutex::take_or_break(locks, id)? else { return Ok(Err(Refusal::Busy)) };
    match plan()? {
        Err(refusal) => Ok(Err(refusal)),
        Ok(_) if !mutex.is_safe() => Ok(Err(Refusal::Busy)),
        Ok((Step::Remove, None)) => Ok(Ok(())),
        Ok((Step::Remove, Some(folder))) => {
            match remove_then_unlock(locks, &name, &folder, mutex) {
                // The lease is gone, and so the lock. What is left is not ours to remove.
                Err(error) if fs::has_errno(&error, &[Errno::ENOTEMPTY]) => Ok(Ok(())),
                removed => removed.map(|_| Ok(())),
            }
        }
        Ok((Step::Write(lease), Some(folder))) => write(locks, id, &folder, &lease, &mutex),
        Ok((Step::Write(lease), None)) => {
            let written = write(locks, id, &locks.folder.create_folder(&name)?, &lease, &mutex);
            if written.is_err() && mutex.is_safe() {
                locks.folder.rmdir(&name).ok();
            }
            written
        }
    }
}

fn write(
    locks: &Locks,
    id: &UploadId,
    folder: &Folder,
    lease: &Lease,
    mutex: &Mutex,
) -> io::Result<Result<(), Refusal>> {
    let root = &locks.layout.profile.root;
    let json =
        lease.to_json(&format!("{root}{}", name::lock(id)), &format!("{root}{}", name::stop(id)));
    let temp = format!("{LEASE_TEMP_PREFIX}{}", locks.layout.clock.node().uuid());
    let written = folder.create_file(&temp).and_then(|mut file| file.write_all(&json));
    let outcome = match written {
        Ok(()) if mutex.is_safe() => folder.rename(&temp, LEASE_FILE).map(Ok),
        written => written.map(|()| Err(Refusal::Busy)),
    };
    if !matches!(outcome, Ok(Ok(()))) {
        folder.unlink(&*temp).ok();
    }
    outcome
}

pub(super) fn evict(locks: &Locks, id: &UploadId, permit: &Permit) -> io::Result<Removal> {
    let name = &permit.artifact().name;
    let recheck = || -> io::Result<_> {
        Ok(match found(read_lock(locks, id))? {
            None => Err(Removal::Gone),
            Some((fresh, folder)) if permit.covers(&fresh) => Ok(folder),
            Some(_) => Err(Removal::Changed),
        })
    };
    if locks.layout.clock.earliest().since(permit.artifact().seen_at) > FRESH
        && let Err(removal) = recheck()?
    {
        return Ok(removal);
    }
    let take = if permit.is_forced() { Mutex::take_or_break } else { Mutex::try_take };
    let Some(mutex) = take(locks, id)? else { return Ok(Removal::Busy) };
    match recheck()? {
        Err(removal) => Ok(removal),
        Ok(Some(folder)) if mutex.is_safe() => remove_then_unlock(locks, name, &folder, mutex),
        Ok(_) => Ok(Removal::Busy),
    }
}

/// Freeing a folder's blocks is the slow part, and happens when it is closed. The caller does that
/// after the mutex has been given back.
fn remove_then_unlock(
    locks: &Locks,
    name: &str,
    folder: &Folder,
    _mutex: Mutex,
) -> io::Result<Removal> {
    remove_open(locks, name, folder)
}

/// Removes a lease folder and the files that servers put there. Anything else in it stays, and
/// makes this fail.
pub(super) fn remove_folder(locks: &Locks, name: &str) -> io::Result<Removal> {
    found(locks.folder.open_folder(name))?
        .map_or(Ok(Removal::Gone), |folder| remove_open(locks, name, &folder))
}

fn remove_open(locks: &Locks, name: &str, folder: &Folder) -> io::Result<Removal> {
    found(folder.unlink(LEASE_FILE))?;
    match locks.folder.rmdir(name) {
        Err(error) if fs::has_errno(&error, &[Errno::ENOTEMPTY, Errno::EEXIST]) => {}
        removed => return fs::removal(removed),
    }
    for entry in folder.names()? {
        let entry = entry?;
        if is_lease_file(&entry) && entry != LEASE_FILE {
            found(folder.unlink(entry.as_os_str()))?;
        }
    }
    fs::removal(locks.folder.rmdir(name))
}
