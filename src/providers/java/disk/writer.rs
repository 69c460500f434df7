//! What an upload's data says about its lock: when bytes last came, and who is writing them.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::layout::Locks;
use super::{entry, kernel, upload};
use crate::lock::{Artifact, Evidence, KernelLock, Process, UploadId};
use crate::sys::Stat;
use crate::sys::host::{describe, stray_writer, with_stray_writer};

impl Locks {
    /// `None` also if we may not look. The lock is then judged by itself.
    fn data(&self, id: &UploadId) -> Option<Stat> {
        self.uploads()?.stat(&upload::data_name(id)).ok()
    }

    /// Adds the time of the last bytes to a lock that would otherwise become stale.
    pub(super) fn with_last_bytes(&self, id: &UploadId, mut lock: Artifact) -> Artifact {
        let is_unheld = match &lock.evidence {
            Evidence::Lease(lease) => lease.expires_at < Some(lock.seen_at),
            Evidence::Damaged(_) | Evidence::Kernel(KernelLock::Free) => true,
            _ => false,
        };
        if is_unheld {
            lock.last_bytes_at = self.data(id).map(|data| data.modified);
        }
        lock
    }

    /// A writer on this host shows by its open file, and one elsewhere by its kernel lock.
    fn writer(&self, id: &UploadId) -> Option<Artifact> {
        let users = self.processes.users(self.data(id)?.id);
        let process = match users.into_iter().find(Process::is_writing) {
            Some(process) => Some(process),
            None => kernel::lock_on_the_data(self, id).ok()??.pid.and_then(describe),
        };
        let name = format!("../uploads/{}", upload::data_name(id));
        Some(stray_writer(id, name, process, self.layout.clock.earliest()))
    }
}

/// The upload's entries, and a writer that none of them stands for.
pub(super) fn inspect(locks: &Locks, id: &UploadId) -> io::Result<Vec<Artifact>> {
    let policy = locks.layout.profile.policy();
    with_stray_writer(&policy, || entry::inspect_upload(locks, id), || locks.writer(id))
}

pub(super) fn stray(locks: &Locks, id: &UploadId) -> io::Result<Option<Artifact>> {
    let artifacts = inspect(locks, id)?;
    Ok(artifacts.into_iter().find(Artifact::is_writer_without_lock))
}

/// The writers on this host that no entry stands for.
pub(super) fn strays(locks: &Locks) -> Vec<Artifact> {
    let Some(uploads) = locks.uploads().and_then(|it| it.own_stat().ok()) else {
        return Vec::new();
    };
    let written = locks.processes.written_on(uploads.id.device);
    let ids: BTreeSet<_> = written.iter().filter_map(|(_, path)| upload_at(path)).collect();
    ids.iter().filter_map(|id| stray(locks, id).ok()?).collect()
}

fn upload_at(data: &Path) -> Option<UploadId> {
    let folder = data.parent().filter(|_| data.ends_with("data"))?;
    UploadId::new(folder.file_name()?.to_str()?).ok()
}
