//! Takes a lock in the same way as tusd, and removes locks safely.
//!
//! tusd takes over a lock whose pid is dead: it reads the lock file, unlinks it, and links its own
//! file in its place. If we replaced or removed the same lock at that moment, our unlink could
//! remove tusd's new lock, or tusd's unlink could remove ours. So we first prevent every tusd from
//! reading the dead pid, and then check that no tusd has already read it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::attempts::Attempts;
use super::entry;
use crate::lock::{Artifact, Evidence, Kind, Permit, Refusal, State, UploadId, judge, name};
use crate::providers::folder::{self, CreatedFile, HeldFile, OpenFolder};
use crate::store::{Removal, Taker};
use crate::sys::host::{Role, StandIn};
use crate::sys::{self, FileLease, Folder, Stat, found};

/// A helper process whose pid goes into our locks, and its role: its user and pid namespace.
type StandInWithRole = (Role, Arc<StandIn>);

/// tusd's lock files, each of which contains the pid of its holder.
#[derive(Clone)]
pub(super) struct PidFiles {
    /// The pid that we write into our own locks, if tusd accepts it.
    our_pid: u32,
    /// The process whose pid we write if tusd would not accept ours. All our locks share it.
    stand_in: Arc<Mutex<Option<StandInWithRole>>>,
    /// Detects whether a tusd is trying to take a lock right now.
    attempts: Arc<Mutex<Attempts>>,
}

/// A lock file that we have created.
pub(super) struct HeldPidFile {
    file: CreatedFile,
    /// The process whose pid is in the file, unless that pid is ours.
    stand_in: Option<Arc<StandIn>>,
}

impl HeldFile for HeldPidFile {
    fn open_files(&self) -> Vec<Arc<File>> {
        Vec::from_iter(self.stand_in.as_ref().map(|stand_in| stand_in.lifeline.clone()))
    }

    fn is_ours(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        Ok(self.stand_in.as_ref().is_none_or(|it| it.is_running())
            && self.file.is_ours(locks, id)?)
    }

    fn release(&self, locks: &OpenFolder, id: &UploadId) -> io::Result<bool> {
        // Once the pid is dead, a tusd may be replacing the file. So we leave it to that tusd.
        Ok(self.is_ours(locks, id)? && self.file.release(locks, id)?)
    }
}

impl PidFiles {
    pub fn new(our_pid: u32) -> Self {
        Self { our_pid, stand_in: Arc::default(), attempts: Arc::default() }
    }

    /// Tries once to take the lock. If a `role` is given, the lock gets the pid of a process that
    /// has this role. Refuses if the lock is held, or if another process is taking it over.
    pub fn acquire(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        taker: Taker,
        role: Option<Role>,
    ) -> io::Result<Result<HeldPidFile, Refusal>> {
        let stand_in = role.map(|role| self.stand_in_for(role)).transpose()?;
        let pid = stand_in.as_ref().map_or(self.our_pid.cast_signed(), |stand_in| stand_in.pid);
        let created = folder::busy_if_deleted(self.create(parent, id, taker, pid))?;
        Ok(created.map(|stat| HeldPidFile { file: CreatedFile(stat), stand_in }))
    }

    /// Returns a running process that has `role`, and starts one if necessary.
    fn stand_in_for(&self, role: Role) -> io::Result<Arc<StandIn>> {
        let mut latest = self.stand_in.lock();
        let running = latest.take().filter(|(its_role, it)| *its_role == role && it.is_running());
        let stand_in = match running {
            Some((_, stand_in)) => stand_in,
            None => Arc::new(StandIn::start(&role)?),
        };
        Ok(latest.insert((role, stand_in)).1.clone())
    }

    /// Writes `pid` into the upload's lock, unless that lock is held. Returns the lock file's
    /// `Stat`, by which we later recognise the file as ours.
    ///
    /// An operator's lock (a "hold") normally records its owners, but a pid file has no room for
    /// their names. So we mark the file of a hold with the sticky bit, to distinguish it from a
    /// server's lock.
    fn create(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        taker: Taker,
        pid: i32,
    ) -> io::Result<Result<Stat, Refusal>> {
        if !entry::can_have_a_lock(parent, id)? {
            return Err(io::Error::other("there is no such upload"));
        }
        let is_hold = taker != Taker::Server;
        let lock = parent.name_of(&name::lock(id)).to_owned();
        let policy = parent.root().profile.policy();
        let is_unheld = |found: &Artifact| {
            matches!(judge(found, found.seen_at, &policy).state, State::Free | State::Stale)
        };
        let mut artifacts = parent.folders.inspect(id)?;
        artifacts.retain(|artifact| artifact.kind == Kind::Lock);
        if !artifacts.iter().all(is_unheld) {
            return Ok(Err(Refusal::Held));
        }
        if let Some(dead) = artifacts.first() {
            let taken = found(self.take_over(parent, &lock, dead, pid, is_hold))?;
            return Ok(taken.flatten().ok_or(Refusal::Busy));
        }
        // There is no lock file. Like tusd, we write our pid to a temporary file with a random
        // number in its name, and then create the lock as a hard link to that file.
        let temp = format!("{lock}.{}", parent.root().clock.node().uuid().as_fields().0);
        let create = if is_hold { Folder::create_marked_file } else { Folder::create_file };
        let folder = &parent.folder;
        let file = create(folder, &temp)?;
        let linked = folder
            .fill(file, content(pid).as_bytes())
            .and_then(|()| folder.link(&temp, &lock))
            // Read the file's time only now, because SMB sets that time when the file is closed.
            .and_then(|()| folder.stat(&temp));
        // Errors are ignored: the lock is valid anyway, and `tuslock sweep` removes the temporary
        // file.
        folder.unlink(&*temp).ok();
        Ok(sys::unless_taken(linked)?.ok_or(Refusal::Held))
    }

    /// Takes over the lock file `name` by writing `pid` into it, and returns the file's new
    /// `Stat`. `dead` is the result of our earlier read, which showed that the lock's pid is dead.
    /// A tusd that reads the file after our write sees a live pid, and waits.
    ///
    /// Returns `None` if the file has changed, or if another process is taking over the same lock.
    fn take_over(
        &self,
        parent: &OpenFolder,
        name: &str,
        dead: &Artifact,
        pid: i32,
        is_hold: bool,
    ) -> io::Result<Option<Stat>> {
        let folder = &parent.folder;
        let Evidence::Pid(dead_pid, _) = dead.evidence else { return Ok(None) };
        // Keep other tuslock processes away from this file until we return.
        let Some(_entry_lock) = folder.lock_entry(name)? else { return Ok(None) };
        // The version alone does not show another takeover. A takeover keeps the inode, and with a
        // coarse clock it can keep the file's time too.
        if entry::read(parent, name).is_none_or(|fresh| fresh.evidence != dead.evidence) {
            return Ok(None);
        }
        let file = folder.open_to_lock(name)?;
        let stat = folder.stat_of_opened(&file)?;
        if stat.version() != dead.version {
            return Ok(None);
        }
        let write = |content: String| {
            file.write_all_at(content.as_bytes(), 0)?;
            file.set_len(content.len() as u64)
        };
        write(content(pid))?;
        // A tusd may have read the dead pid before our write, and may be replacing the file or have
        // replaced it already. In that case, restore the dead pid and give up.
        if self.is_being_taken(parent, name, &stat)? || !folder.still_names(name, &file)? {
            write(content(dead_pid))?;
            return Ok(None);
        }
        sys::set_mark(&file, &stat, is_hold);
        // Close the file before reading its time, because SMB sets that time when the file is
        // closed.
        drop(file);
        folder.stat(name).map(Some)
    }

    /// Removes the file `name` if it has not changed since the earlier read that allowed its
    /// removal. `permit` records that read.
    ///
    /// Keeps a lock file and returns `Busy` if a tusd is trying to take it right now. Keeps it and
    /// returns `Unguarded` if we cannot block tusd during the removal, unless `permit` accepts that
    /// risk.
    pub fn remove_entry(
        &self,
        parent: &OpenFolder,
        name: &str,
        permit: &Permit,
    ) -> io::Result<Removal> {
        let Some(entry_lock) = parent.folder.lock_entry(name)? else { return Ok(Removal::Busy) };
        let Some(fresh) = entry::read(parent, name) else { return Ok(Removal::Gone) };
        if fresh.version != entry_lock.stat.version() || !permit.covers(&fresh) {
            return Ok(Removal::Changed);
        }
        if fresh.kind == Kind::Lock {
            // While we have the kernel's file lease on the lock file, a tusd that opens the file
            // has to wait. So no tusd can read the dead pid during the removal.
            match parent.folder.take_file_lease(&entry_lock.locked)? {
                FileLease::Refused => return Ok(Removal::Busy),
                FileLease::Unavailable if !permit.needs_no_guard() => {
                    return Ok(Removal::Unguarded);
                }
                FileLease::Unavailable => {}
                FileLease::Granted if self.is_being_taken(parent, name, &entry_lock.stat)? => {
                    return Ok(Removal::Busy);
                }
                FileLease::Granted if parent.folder.stat(name)?.version() != fresh.version => {
                    return Ok(Removal::Changed);
                }
                FileLease::Granted => {}
            }
        }
        folder::removal_of(parent.folder.unlink(name))
    }

    /// Whether a tusd is in the middle of an attempt to take this lock.
    fn is_being_taken(&self, parent: &OpenFolder, name: &str, lock: &Stat) -> io::Result<bool> {
        self.attempts.lock().has_one_for(parent, name, lock)
    }
}

/// Returns the text of a lock file that belongs to the process `pid`.
fn content(pid: i32) -> String {
    format!("{pid}\n")
}
