//! Taking a lock as tusd does.

use std::io;

use super::entry::UploadFolder;
use crate::lock::{Artifact, Kind, Refusal, State, judge};
use crate::store::fs::{self, Folder, Stat};

/// Returns the lock file's identity, by which we know it as ours. A hold's file gets a mark, since
/// it has no room for owners.
pub(super) fn acquire(
    parent: &UploadFolder,
    base: &str,
    is_hold: bool,
) -> io::Result<Result<Stat, Refusal>> {
    if !parent.is_upload(base)? {
        return Err(io::Error::other("there is no such upload"));
    }
    let lock = format!("{base}.lock");
    let policy = parent.root.profile.policy();
    let is_unheld = |found: &Artifact| {
        matches!(judge(found, found.seen_at, &policy).state, State::Free | State::Stale)
    };
    let mut artifacts = parent.inspect(base)?;
    artifacts.retain(|artifact| artifact.kind == Kind::Lock);
    if !artifacts.iter().all(is_unheld) {
        return Ok(Err(Refusal::Held));
    }
    if !artifacts.is_empty() {
        parent.remove_if(&lock, is_unheld)?;
    }
    let temp = format!("{lock}.{}", parent.root.clock.node().uuid().as_fields().0);
    let create = if is_hold { Folder::create_marked_file } else { Folder::create_file };
    let folder = &parent.folder;
    let file = create(folder, &temp)?;
    let linked = folder
        .fill(file, format!("{}\n", parent.root.holder_pid).as_bytes())
        .and_then(|()| folder.link(&temp, &lock))
        // Only now, since SMB dates a file when it is closed.
        .and_then(|()| folder.stat(&temp));
    // If this fails the lock stands all the same, and a sweep removes the leftover.
    folder.unlink(&*temp).ok();
    Ok(fs::unless_taken(linked)?.ok_or(Refusal::Held))
}
