//! Reads and removes single entries of `locks/`. An entry's name and file type tell us what it is.
//! Reading an entry gives an `Artifact`, which describes the entry at one moment. "1.x" and "2.x"
//! are versions of tus-java-server.

use std::io;

use nix::errno::Errno;

use super::layout::with_last_bytes;
use super::mutex::Mutex;
use super::{barrier, kernel, lease, mutex};
use crate::lock::{Artifact, Evidence, Kind, Mechanism, Permit, UploadId, name};
use crate::providers::folder::{self, FileRemoval, OpenFolder};
use crate::store::Removal;
use crate::sys::{self, found};

/// Reads the entry `name`. Returns `None` if the entry was removed after it was listed.
pub(super) fn read(locks: &OpenFolder, name: &str) -> Option<Artifact> {
    let Some(entry) = LockEntry::named(name) else { return Some(locks.root().foreign_name(name)) };
    entry.read(locks).unwrap_or_else(|cause| Some(entry.unreadable(locks, &cause)))
}

/// Whether the entry `name` is really another upload's lock file, and not a stop signal (a request
/// to release a lock). For example, `x.stop` may be the lock file of an upload with the id
/// `x.stop`.
pub(super) fn is_lock_file(locks: &OpenFolder, name: &str) -> io::Result<bool> {
    Ok(LockEntry::lock_file(locks, name)?.is_some())
}

/// Reads all the entries that belong to the upload `id`.
pub(super) fn inspect_upload(locks: &OpenFolder, id: &UploadId) -> io::Result<Vec<Artifact>> {
    // If we cannot access the folder at all, report one error instead of four unreadable entries.
    locks.folder.stat(".")?;
    let names = [name::lock(id), id.to_string(), name::stop(id), name::mutex(id)];
    let artifacts = names.iter().filter_map(|name| read(locks, name));
    Ok(artifacts.filter(|artifact| artifact.id.as_ref() == Some(id)).collect())
}

/// Removes the entry named in `permit`, unless it has changed since we decided to remove it.
pub(super) fn remove(locks: &OpenFolder, permit: &Permit) -> io::Result<FileRemoval> {
    let artifact = permit.artifact();
    match (&artifact.evidence, &artifact.id) {
        (Evidence::Kernel(_), Some(id)) => kernel::remove(locks, id, permit),
        _ => remove_by_name(locks, permit).map(FileRemoval::from),
    }
}

/// Removes any entry other than a 1.x lock file. The entry's name decides how it is removed.
fn remove_by_name(locks: &OpenFolder, permit: &Permit) -> io::Result<Removal> {
    let artifact = permit.artifact();
    let Some(entry) = LockEntry::named(&artifact.name) else { return Ok(Removal::Changed) };
    let name = entry.name;
    // Reads the entry again, and calls `remove` only if the permit is still valid for it.
    let if_unchanged = |remove: &dyn Fn() -> io::Result<Removal>| match entry.read(locks)? {
        None => Ok(Removal::Gone),
        Some(fresh) if permit.covers(&fresh) => remove(),
        Some(_) => Ok(Removal::Changed),
    };
    match (artifact.kind, entry.role) {
        // A foreign entry is one that no server wrote. It may be a file or a folder.
        (Kind::Foreign, _) => if_unchanged(&|| match locks.folder.unlink(name) {
            Err(error) if sys::has_errno(&error, &[Errno::EISDIR]) => {
                lease::remove_folder(locks, name)
            }
            unlinked => folder::removal_of(unlinked),
        }),
        (_, Role::Lease) => lease::remove(locks, &entry.id, permit),
        // Only a barrier without a hold comes here. The mutex keeps a new hold from adopting it.
        (_, Role::Kernel) => match Mutex::try_take(locks, &entry.id)? {
            Some(mutex) => if_unchanged(&|| {
                barrier::lower(&mutex, locks, &entry.id).map(|()| Removal::Removed)
            }),
            None => Ok(Removal::Busy),
        },
        (_, Role::Stop) => if_unchanged(&|| folder::removal_of(locks.folder.unlink(name))),
        (_, Role::Leftover) => if_unchanged(&|| lease::remove_folder(locks, name)),
        (_, Role::Mutex) => mutex::remove_abandoned(locks, &entry.id, &artifact.version),
    }
}

/// What an entry is, according to its name.
#[derive(Clone, Copy)]
enum Role {
    /// The lease folder of a 2.x server, `<id>.lock`. A lease is a lock that expires.
    Lease,
    /// The lock file of a 1.x server, `<id>`.
    Kernel,
    /// A stop signal, `<id>.stop`, which asks the holder to release the lock.
    Stop,
    /// The folder `<id>.mutex`, which exists while a process changes the lease.
    Mutex,
    /// A lease folder that was renamed, and no longer locks anything.
    Leftover,
}

/// The name of an entry in `locks/`, with the upload id and the role that the name shows.
struct LockEntry<'a> {
    name: &'a str,
    id: UploadId,
    role: Role,
}

impl<'a> LockEntry<'a> {
    /// Parses an entry's name. A name without a known suffix is a 1.x lock file. Returns `None` if
    /// the name contains no valid upload id.
    fn named(name: &'a str) -> Option<Self> {
        let (stem, role) = match name::split(name) {
            Some((stem, Kind::Lock)) => (stem, Role::Lease),
            Some((stem, Kind::Stop)) => (stem, Role::Stop),
            Some((stem, Kind::Mutex)) => (stem, Role::Mutex),
            Some((stem, _)) => (stem, Role::Leftover),
            None => (name, Role::Kernel),
        };
        Some(Self { name, id: UploadId::new(stem).ok().filter(|id| !id.is_hidden())?, role })
    }

    /// Checks whether the entry `name` is a 1.x lock file, although the name has a suffix such as
    /// `.stop`. That can happen because an upload id may itself end in such a suffix. Returns the
    /// entry with the role of a lock file, or `None` if it is not one.
    fn lock_file(locks: &OpenFolder, name: &'a str) -> io::Result<Option<Self>> {
        let Ok(id) = UploadId::new(name) else { return Ok(None) };
        let is_lock_file = kernel::is_lock_file(locks, &id)?;
        Ok(is_lock_file.then_some(Self { name, id, role: Role::Kernel }))
    }

    /// Reads the entry as an artifact. Returns `None` if the entry does not exist. The suffix of
    /// the name may be part of an upload id. In that case the entry is a 1.x lock file, and we read
    /// it as one.
    fn read(&self, locks: &OpenFolder) -> io::Result<Option<Artifact>> {
        let artifact = match self.role {
            Role::Lease => {
                // For an expired or damaged lease, also record when the upload's data was last
                // written. A recent write shows that the upload is still in use.
                let lease = lease::look(locks, &self.id);
                lease.map(|it| {
                    barrier::note_in(locks, &self.id, with_last_bytes(locks, &self.id, it))
                })
            }
            Role::Kernel => kernel::read(locks, &self.id),
            Role::Stop => self.read_stop(locks),
            Role::Mutex => self.read_mutex(locks),
            Role::Leftover => self.read_leftover(locks),
        };
        let Some(artifact) = found(artifact)? else { return Ok(None) };
        let may_be_a_lock_file = match self.role {
            Role::Kernel => false,
            Role::Stop => true,
            _ => matches!(artifact.evidence, Evidence::Foreign { .. }),
        };
        if may_be_a_lock_file && let Some(lock_file) = Self::lock_file(locks, self.name)? {
            return lock_file.read(locks);
        }
        Ok(Some(self.classify(artifact, locks)))
    }

    /// Builds the artifact for this entry when reading it has failed with `cause`.
    fn unreadable(&self, locks: &OpenFolder, cause: &io::Error) -> Artifact {
        self.classify(locks.root().unreadable(self.name, cause), locks)
    }

    /// Sets the artifact's upload id, kind and locking mechanism, based on the entry's name.
    fn classify(&self, artifact: Artifact, locks: &OpenFolder) -> Artifact {
        let exists = |name: &str| locks.folder.stat(name).is_ok();
        let (kind, mechanism) = match self.role {
            Role::Lease => (Kind::Lock, Some(Mechanism::Lease)),
            Role::Kernel => (Kind::Lock, Some(Mechanism::Fcntl)),
            Role::Mutex => (Kind::Mutex, Some(Mechanism::Lease)),
            Role::Leftover => (Kind::Leftover, Some(Mechanism::Lease)),
            // 1.x and 2.x servers write the same stop signal, so only the lock next to the signal
            // shows which locking mechanism is in use.
            Role::Stop if exists(&name::lock(&self.id)) => (Kind::Stop, Some(Mechanism::Lease)),
            Role::Stop => (Kind::Stop, exists(self.id.as_str()).then_some(Mechanism::Fcntl)),
        };
        artifact.of(self.id.clone(), kind, mechanism)
    }

    /// Reads an entry that is named like a stop signal. Only an empty file counts as a stop signal.
    fn read_stop(&self, locks: &OpenFolder) -> io::Result<Artifact> {
        let stat = locks.folder.stat(self.name)?;
        Ok(if stat.is_empty_file() {
            locks.root().artifact(self.name, Evidence::Marker, &stat)
        } else {
            let blocks_servers = false;
            locks.root().foreign(self.name, &stat, blocks_servers)
        })
    }

    /// Reads an entry that is named like a mutex. Only an empty folder counts as a mutex.
    fn read_mutex(&self, locks: &OpenFolder) -> io::Result<Artifact> {
        let stat = locks.folder.stat(self.name)?;
        Ok(if mutex::is_a_mutex(locks, self.name, &stat)? {
            locks.root().artifact(self.name, Evidence::Marker, &stat)
        } else {
            let blocks_servers = false;
            locks.root().foreign(self.name, &stat, blocks_servers)
        })
    }

    /// Reads a leftover, which is a lease folder that was renamed. The lease in it no longer locks
    /// anything, so we report it as `Evidence::Marker`, an entry whose content does not matter.
    fn read_leftover(&self, locks: &OpenFolder) -> io::Result<Artifact> {
        let mut artifact = lease::read(locks, self.name)?;
        match &mut artifact.evidence {
            Evidence::Foreign { blocks, .. } => *blocks = false,
            evidence @ (Evidence::Lease(_) | Evidence::Damaged(_)) => *evidence = Evidence::Marker,
            _ => {}
        }
        Ok(artifact)
    }
}
