//! Taking a lock as tusd does, and removing one.
//!
//! tusd takes over a lock whose pid is dead: it reads the file, unlinks it, and links its own. An
//! unlink of ours at that moment would remove its live lock, and its unlink would remove ours. So we
//! first keep every tusd from reading the dead pid, and then check that none has read it already.

use std::io;
use std::os::unix::fs::FileExt;

use super::entry::UploadFolder;
use crate::lock::{Artifact, Evidence, Kind, Permit, Refusal, State, judge};
use crate::store::Removal;
use crate::sys::{self, FileLease, Folder, Stat, found};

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
    if let Some(dead) = artifacts.first() {
        let taken = found(take_over(parent, &lock, dead, is_hold))?;
        return Ok(taken.flatten().ok_or(Refusal::Busy));
    }
    let temp = format!("{lock}.{}", parent.root.clock.node().uuid().as_fields().0);
    let create = if is_hold { Folder::create_marked_file } else { Folder::create_file };
    let folder = &parent.folder;
    let file = create(folder, &temp)?;
    let linked = folder
        .fill(file, content(parent.root.holder_pid).as_bytes())
        .and_then(|()| folder.link(&temp, &lock))
        // Only now, since SMB dates a file when it is closed.
        .and_then(|()| folder.stat(&temp));
    // If this fails the lock stands all the same, and a sweep removes the leftover.
    folder.unlink(&*temp).ok();
    Ok(sys::unless_taken(linked)?.ok_or(Refusal::Held))
}

fn content(pid: impl std::fmt::Display) -> String {
    format!("{pid}\n")
}

/// Writes our pid into the lock `name`, which was judged as `dead`. A tusd that reads it from then
/// on waits. `None` if somebody else is taking the lock over.
fn take_over(
    parent: &UploadFolder,
    name: &str,
    dead: &Artifact,
    is_hold: bool,
) -> io::Result<Option<Stat>> {
    let folder = &parent.folder;
    let Evidence::Pid(dead_pid, _) = dead.evidence else { return Ok(None) };
    let Some(_claim) = folder.lock_entry(name)? else { return Ok(None) };
    let file = folder.open_to_lock(name)?;
    let judged = folder.stat_of_opened(&file)?;
    if judged.version() != dead.version {
        return Ok(None);
    }
    let write = |content: String| {
        file.write_all_at(content.as_bytes(), 0)?;
        file.set_len(content.len() as u64)
    };
    write(content(parent.root.holder_pid))?;
    if parent.is_being_taken(name, &judged)? || !folder.still_names(name, &file)? {
        write(content(dead_pid))?;
        return Ok(None);
    }
    sys::set_mark(&file, &judged, is_hold);
    // SMB dates a file when it is closed.
    drop(file);
    folder.stat(name).map(Some)
}

impl UploadFolder {
    /// Removes the entry `name` if the permit still covers it.
    pub fn remove(&self, name: &str, permit: &Permit) -> io::Result<Removal> {
        let Some(claim) = self.folder.lock_entry(name)? else { return Ok(Removal::Busy) };
        let Some(fresh) = self.read(name) else { return Ok(Removal::Gone) };
        if fresh.version != claim.stat.version() || !permit.covers(&fresh) {
            return Ok(Removal::Changed);
        }
        if fresh.kind == Kind::Lock {
            // While we have the file lease, a tusd that opens the lock has to wait.
            match self.folder.take_file_lease(&claim.locked)? {
                FileLease::Refused => return Ok(Removal::Busy),
                FileLease::Unavailable if !permit.needs_no_guard() => {
                    return Ok(Removal::Unguarded);
                }
                FileLease::Unavailable => {}
                FileLease::Granted if self.is_being_taken(name, &claim.stat)? => {
                    return Ok(Removal::Busy);
                }
                FileLease::Granted if self.folder.stat(name)?.version() != fresh.version => {
                    return Ok(Removal::Changed);
                }
                FileLease::Granted => {}
            }
        }
        sys::removal(self.folder.unlink(name))
    }

    fn is_being_taken(&self, name: &str, lock: &Stat) -> io::Result<bool> {
        self.root.attempts.lock().has_one_for(self, name, lock)
    }
}
