//! Taking a lock as tusd does.

use std::io::{self, Write};

use nix::errno::Errno;

use super::entry::UploadFolder;
use crate::lock::{Artifact, Evidence, Liveness, Refusal};
use crate::store::fs::{self, Stat};

/// Returns the lock file's identity, by which we know it as ours.
pub(super) fn acquire(parent: &UploadFolder, base: &str) -> io::Result<Result<Stat, Refusal>> {
    if !parent.is_upload(base)? {
        return Err(io::Error::other("there is no such upload"));
    }
    let lock = format!("{base}.lock");
    let is_dead = |found: &Artifact| matches!(found.evidence, Evidence::Pid(_, Liveness::Dead));
    if let Some(found) = parent.read(&lock) {
        if !is_dead(&found) {
            return Ok(Err(Refusal::Held));
        }
        parent.remove_if(&lock, is_dead)?;
    }
    let temp = format!("{lock}.{}", parent.root.clock.node().uuid().as_fields().0);
    let mut file = parent.folder.create_file(&temp)?;
    let linked = file
        .write_all(format!("{}\n", parent.root.holder_pid).as_bytes())
        .and_then(|()| Stat::of(&file))
        .and_then(|stat| parent.folder.link(&temp, &lock).map(|()| stat));
    // If this fails the lock stands all the same, and a sweep removes the leftover.
    parent.folder.unlink(&*temp).ok();
    match linked {
        Err(error) if fs::has_errno(&error, &[Errno::EEXIST]) => Ok(Err(Refusal::Held)),
        linked => linked.map(Ok),
    }
}
