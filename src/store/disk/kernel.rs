//! The lock of every 1.0.0-x server: a POSIX record lock on the empty file `locks/<id>`.
//!
//! We use open-file-description locks. They conflict with Java's, unlike `flock`, and closing
//! another descriptor of the file does not drop them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::layout::{Layout, Locks};
use super::{DiskStore, lease};
use crate::lock::{Artifact, Evidence, KernelLock, Owner, Permit, Refusal, UploadId, name};
use crate::store::fs::{self, FileType, Stat, found};
use crate::store::{Outcome, Removal, Tenure};

#[derive(Clone, Copy)]
pub(super) enum Sharing {
    /// A read lock: operators share it, and it still keeps Java out.
    Shared,
    Exclusive,
}

fn whole_file(sharing: Sharing) -> libc::flock {
    let l_type = match sharing {
        Sharing::Shared => libc::F_RDLCK,
        Sharing::Exclusive => libc::F_WRLCK,
    };
    libc::flock {
        l_type: l_type as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

fn try_lock(file: &File, sharing: Sharing) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(sharing))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Looks without touching. `taken` wraps the pid of a holder, where the kernel knows it.
fn probe(file: &File, taken: fn(Option<i32>) -> KernelLock) -> io::Result<KernelLock> {
    let mut lock = whole_file(Sharing::Exclusive);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(match i32::from(lock.l_type) {
        libc::F_UNLCK => KernelLock::Free,
        _ => taken(Some(lock.l_pid).filter(|&pid| pid > 0)),
    })
}

/// A server drops its lock by accident when a second request of its own tries the same file. Its
/// lock on the data, which it takes while it streams, then shows that it is still there.
fn probe_data(locks: &Locks, id: &UploadId) -> io::Result<KernelLock> {
    let data = locks.layout.open_upload(id).and_then(|upload| upload.open_to_read("data"));
    found(data)?.map_or(Ok(KernelLock::Free), |data| probe(&data, KernelLock::DataOnly))
}

pub(super) fn read(locks: &Locks, id: &UploadId) -> io::Result<Artifact> {
    let stat = locks.folder.stat(id.as_str())?;
    if stat.file_type != FileType::File {
        return Ok(locks.foreign(id.as_str(), &stat, stat.file_type == FileType::Folder));
    }
    let mut artifact = read_open(locks, id, &locks.folder.open_to_read(id.as_str())?)?;
    if let Ok((lease, _)) = lease::read(locks, &name::lock(id)) {
        // A killed hold leaves its lease, which a 1.x server neither heeds nor removes.
        let policy = locks.layout.profile.timing.policy();
        let is_running =
            |owner: &Owner| owner.durable_until.is_none() && owner.is_live(lease.seen_at, &policy);
        artifact.is_companion = match artifact.evidence {
            Evidence::Kernel(KernelLock::Free) => !lease.owners().is_empty(),
            Evidence::Kernel(KernelLock::Taken(None)) => lease.owners().iter().any(is_running),
            _ => false,
        };
    }
    Ok(artifact)
}

fn read_open(locks: &Locks, id: &UploadId, file: &File) -> io::Result<Artifact> {
    let stat = Stat::of(file)?;
    let lock = match probe(file, KernelLock::Taken)? {
        KernelLock::Free if !stat.is_empty_file() => {
            return Ok(locks.foreign(id.as_str(), &stat, false));
        }
        KernelLock::Free => probe_data(locks, id)?,
        taken => taken,
    };
    Ok(locks.artifact(id.as_str(), Evidence::Kernel(lock), &stat))
}

/// Whether the name still leads to `file`. A lock on an unlinked file keeps nobody out.
fn is_current(locks: &Locks, id: &UploadId, file: &File) -> io::Result<bool> {
    let ours = Stat::of(file)?;
    Ok(found(locks.folder.stat(id.as_str()))?.is_some_and(|named| named.is_same_inode(&ours)))
}

pub(super) fn acquire(
    locks: &Locks,
    id: &UploadId,
    sharing: Sharing,
) -> io::Result<Result<File, Refusal>> {
    if probe_data(locks, id)? != KernelLock::Free {
        return Ok(Err(Refusal::Held));
    }
    let file = match locks.folder.create_file(id.as_str()) {
        Err(error) if fs::is(&error, &[Errno::EEXIST]) => {
            found(locks.folder.open_to_lock(id.as_str()))?
        }
        created => Some(created?),
    };
    Ok(match file {
        Some(file) if !try_lock(&file, sharing)? => Err(Refusal::Held),
        Some(file) if is_current(locks, id, &file)? => Ok(file),
        _ => Err(Refusal::Busy),
    })
}

/// Unlinks the file unless another operator still shares it. Closing it then ends our lock.
fn release(locks: &Locks, id: &UploadId, file: &File) -> io::Result<Result<(), Refusal>> {
    if !is_current(locks, id, file)? {
        return Ok(Err(Refusal::NotOurs));
    }
    if !try_lock(file, Sharing::Exclusive)? {
        // Two sharers who leave at once each see the other. Whoever tries last after letting go
        // finds the file free.
        let unlock = libc::flock { l_type: libc::F_UNLCK as _, ..whole_file(Sharing::Shared) };
        fcntl(file, FcntlArg::F_OFD_SETLK(&unlock))?;
        if !(try_lock(file, Sharing::Exclusive)? && is_current(locks, id, file)?) {
            return Ok(Ok(()));
        }
    }
    if Stat::of(file)?.is_empty_file() {
        found(locks.folder.unlink(id.as_str()))?;
    }
    Ok(Ok(()))
}

pub(super) fn evict(locks: &Locks, id: &UploadId, permit: &Permit) -> io::Result<Removal> {
    let Some(file) = found(locks.folder.open_to_lock(id.as_str()))? else {
        return Ok(Removal::Gone);
    };
    // Our own lock does not show in a probe through the same descriptor.
    let is_covered = try_lock(&file, Sharing::Exclusive)?
        && permit.covers(&read_open(locks, id, &file)?)
        && is_current(locks, id, &file)?;
    if is_covered { fs::removal(locks.folder.unlink(id.as_str())) } else { Ok(Removal::Changed) }
}

pub(super) struct KernelTenure {
    store: DiskStore,
    id: UploadId,
    file: Option<Arc<File>>,
}

impl KernelTenure {
    pub fn new(store: DiskStore, id: UploadId, file: File) -> Self {
        Self { store, id, file: Some(Arc::new(file)) }
    }
}

#[async_trait]
impl Tenure for KernelTenure {
    fn expires(&self) -> bool {
        false
    }

    async fn renew(&mut self) -> Outcome {
        let Some(file) = self.file.clone() else { return Ok(Err(Refusal::NotOurs)) };
        let check = move |locks: &Locks, id: &UploadId| is_current(locks, id, &file);
        let is_ours = self.store.on_upload(&self.id, "read", Layout::open, check).await?;
        Ok(if is_ours == Some(true) { Ok(()) } else { Err(Refusal::NotOurs) })
    }

    async fn release(&mut self) -> Outcome {
        let Some(file) = self.file.take() else { return Ok(Err(Refusal::NotOurs)) };
        let unlock = move |locks: &Locks, id: &UploadId| release(locks, id, &file);
        let outcome = self.store.on_upload(&self.id, "unlock", Layout::open, unlock).await?;
        Ok(outcome.unwrap_or(Err(Refusal::NotOurs)))
    }
}
