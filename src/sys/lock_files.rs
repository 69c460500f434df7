//! Keeps a list of our open lock files on network mounts. We have a kernel lock on each of them.
//!
//! The last process that closes such a file waits until the file server has released the lock. A
//! process that waits like this while it exits cannot even be killed. A hung mount could therefore
//! block our exit. To prevent that, we let another process be the last one to close these files.

use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::lock::FileId;

static OPEN_LOCK_FILES: Mutex<Vec<(FileId, Weak<File>)>> = Mutex::new(Vec::new());
/// On an SMB mount, a thread holds this mutex while it opens and locks a lock file. Two threads
/// then cannot open the same file at once. On SMB they would share one handle, and closing either
/// descriptor would release the locks.
static TURN: Mutex<()> = Mutex::new(());

/// Permission to open a lock file and lock it. The permission ends when this value is dropped.
pub struct Turn {
    /// Keeps [`TURN`] locked. It is `None` if other threads do not need to wait.
    _alone: Option<MutexGuard<'static, ()>>,
}

impl Turn {
    /// A permission that does not block other threads, for mounts where a file may be opened twice.
    pub(super) const ANY_TIME: Self = Self { _alone: None };

    /// Waits until no other thread has the exclusive permission to open a lock file, and takes it.
    pub(super) fn alone() -> Self {
        Self { _alone: Some(TURN.lock()) }
    }
}

/// Adds `file` to the list of open lock files, and drops the entries of files that are closed.
pub(super) fn register(id: FileId, file: &Arc<File>) {
    let mut open = OPEN_LOCK_FILES.lock();
    open.retain(|(_, file)| file.strong_count() > 0);
    open.push((id, Arc::downgrade(file)));
}

/// Whether this process still has the lock file `id` open, according to the list of such files.
pub(super) fn is_open(id: FileId) -> bool {
    OPEN_LOCK_FILES.lock().iter().any(|(file_id, file)| *file_id == id && file.strong_count() > 0)
}

/// Passes our open lock files to a `sleep` child process, which outlives this process. If the mount
/// hangs, the child then blocks instead of us. Call this just before the process exits.
pub fn hand_over_lock_files() {
    let files: Vec<_> =
        OPEN_LOCK_FILES.lock().iter().filter_map(|(_, file)| file.upgrade()).collect();
    // The original descriptors close on `exec`, but the child inherits these duplicates.
    let copies: Vec<_> = files.iter().flat_map(nix::unistd::dup).collect();
    if !copies.is_empty() {
        let mut child = Command::new("sleep");
        let seconds = "2";
        child.arg(seconds).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        child.spawn().ok();
    }
}
