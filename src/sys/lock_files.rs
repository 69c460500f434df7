//! The files on which our kernel locks on a shared mount rest.
//!
//! The last process to close one waits until the file server has dropped its lock. A process that
//! is exiting cannot even be killed in that wait, so on a hung mount it must not be us.

use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::lock::FileId;

static OPEN: Mutex<Vec<(FileId, Weak<File>)>> = Mutex::new(Vec::new());
static TURN: Mutex<()> = Mutex::new(());

/// The right to open a lock file and lock it.
pub struct Turn {
    _alone: Option<MutexGuard<'static, ()>>,
}

impl Turn {
    pub(super) const ANY_TIME: Self = Self { _alone: None };

    pub(super) fn alone() -> Self {
        Self { _alone: Some(TURN.lock()) }
    }
}

pub(super) fn register(id: FileId, file: &Arc<File>) {
    let mut open = OPEN.lock();
    open.retain(|(_, file)| file.strong_count() > 0);
    open.push((id, Arc::downgrade(file)));
}

pub(super) fn is_open(id: FileId) -> bool {
    OPEN.lock().iter().any(|(open, file)| *open == id && file.strong_count() > 0)
}

/// Just before the exit, gives those that are still open to a process that outlives ours.
pub fn hand_over_lock_files() {
    let files: Vec<_> = OPEN.lock().iter().filter_map(|(_, file)| file.upgrade()).collect();
    // Unlike the originals, these are inherited.
    let copies: Vec<_> = files.iter().flat_map(nix::unistd::dup).collect();
    if !copies.is_empty() {
        let mut heir = Command::new("sleep");
        heir.arg("2").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        heir.spawn().ok();
    }
}
