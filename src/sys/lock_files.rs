//! Keeps a list of our open lock files on SMB mounts. We have a kernel lock on each of them.
//!
//! On SMB, a process that opens a file twice gets one shared handle, and closing either descriptor
//! releases the locks. The list lets us refuse to open a lock file for a second time.

use std::fs::File;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::lock::FileId;

static OPEN_LOCK_FILES: Mutex<Vec<(FileId, Weak<File>)>> = Mutex::new(Vec::new());
/// A thread holds this mutex while it opens and locks a lock file, so that two threads cannot open
/// the same file at once.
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
