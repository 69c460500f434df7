//! Helpers for servers whose lock is a single regular file, `<id>.lock`. The lock folder may also
//! contain uploads, so we report only entries that are named like a lock or like one of our
//! temporary files. The description of such an entry is called an artifact.

use std::io;

use super::{FileRemoval, OpenFolder, Root};
use crate::lock::{Artifact, Evidence, Kind, MissingEvidence, Permit, UploadId, name};
use crate::store::Removal;
use crate::sys::{FileType, Stat, found};

/// A function that reads the regular file `<id>.lock` of one kind of server.
type ReadLock = fn(&OpenFolder, &UploadId) -> io::Result<Artifact>;

/// Reads the entry `name` in the lock folder. If it is a regular lock file, `read_lock` reads it.
/// Returns `None` if the entry is missing, or is not named like a lock or a temporary file.
pub fn read(locks: &OpenFolder, name: &str, read_lock: ReadLock) -> Option<Artifact> {
    let (id, kind) = parse(name)?;
    let root = locks.root();
    let read = || {
        let stat = locks.folder.stat(name)?;
        match kind {
            // The entry is one of our temporary files.
            Kind::Leftover => {
                Ok(root.artifact(name, Evidence::Marker, &stat).of(id.clone(), kind, None))
            }
            _ if stat.file_type == FileType::File => read_lock(locks, &id),
            _ => {
                let blocks_servers = true;
                Ok(foreign(locks, &id, &stat, blocks_servers))
            }
        }
    };
    found(locks.folder.unless_stale(name, read))
        .unwrap_or_else(|cause| Some(root.unreadable(name, &cause).of(id.clone(), kind, None)))
}

/// Parses the name of a lock or of one of our temporary files into the upload id and the kind.
/// Returns `None` for any other name.
pub fn parse(name: &str) -> Option<(UploadId, Kind)> {
    let (stem, kind) = match name::split(name)? {
        (stem, Kind::Lock) => (stem, Kind::Lock),
        // Our temporary files are named `<id>.stop`, where the id is a scratch id (one that tuslock
        // made up, with no real upload).
        (stem, Kind::Stop) if name::is_scratch(stem) => (stem, Kind::Leftover),
        _ => return None,
    };
    Some((UploadId::new(stem).ok().filter(|id| !id.is_hidden())?, kind))
}

/// Builds the artifact for an entry that has the name of the upload's lock, but is not a lock.
/// `blocks` says whether the entry prevents servers from taking the lock.
pub fn foreign(locks: &OpenFolder, id: &UploadId, stat: &Stat, blocks: bool) -> Artifact {
    locks.root().foreign(&name::lock(id), stat, blocks).of(id.clone(), Kind::Foreign, None)
}

/// Removes the entry named in `permit`, unless it has changed since we decided to remove it. A real
/// lock file is passed to `remove_lock`, which must then check for changes itself.
pub fn remove(
    locks: &OpenFolder,
    permit: &Permit,
    remove_lock: fn(&OpenFolder, &UploadId, &Permit) -> io::Result<FileRemoval>,
) -> io::Result<FileRemoval> {
    let artifact = permit.artifact();
    if let (Kind::Lock, Some(id)) = (artifact.kind, &artifact.id) {
        return remove_lock(locks, id, permit);
    }
    let name = artifact.name.as_str();
    let Some(fresh) = locks.root().lock_files.read(locks, name) else {
        return Ok(Removal::Gone.into());
    };
    if !permit.covers(&fresh) {
        return Ok(Removal::Changed.into());
    }
    let folder = &locks.folder;
    let is_folder = folder.stat(name).is_ok_and(|stat| stat.file_type == FileType::Folder);
    Ok(super::removal_of(if is_folder { folder.rmdir(name) } else { folder.unlink(name) })?.into())
}

/// Explains why a server on another host may not see a lock on this host. Returns `None` if both
/// folders are local, or if `--same-host` is set.
pub fn doubt_about_other_hosts(root: &Root) -> Option<String> {
    let mut mounts = [&root.locks.mount, &root.uploads.mount].into_iter();
    let shared = mounts.find(|mount| !mount.is_local()).filter(|_| !root.settings.is_same_host)?;
    Some(format!(
        "{} may be shared, but this server's locks can be checked only on one host",
        shared.kind
    ))
}

/// Objects to a hold if a server on another host may not see our locks. See
/// [`doubt_about_other_hosts`].
pub fn why_holds_may_fail(root: &Root) -> Option<MissingEvidence> {
    let advice = "if every server and every tuslock runs on this host, add --same-host";
    doubt_about_other_hosts(root).map(|doubt| MissingEvidence::new(doubt, advice))
}
