//! The simulated process of a server or an operator. The process can be frozen or killed.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::{RwLock, RwLockWriteGuard};

use crate::store::{Checkpoint, Error, ErrorKind, Result};

/// A simulated process. Each of its store calls first goes through [`Checkpoint::pass`]. That
/// method delays the call while the process is frozen. It fails the call after the process was
/// killed.
#[derive(Default)]
pub(super) struct Process {
    /// Store calls wait while this lock is held for writing.
    frozen: RwLock<()>,
    is_killed: AtomicBool,
}

impl Process {
    /// Blocks the process's store calls until the returned guard is dropped. This simulates a long
    /// pause, such as a garbage collection.
    pub async fn freeze(&self) -> RwLockWriteGuard<'_, ()> {
        self.frozen.write().await
    }

    /// Makes all later store calls of the process fail before they reach the store.
    pub fn kill(&self) {
        self.is_killed.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Checkpoint for Process {
    /// Waits while the process is frozen. Fails if the process was killed.
    async fn pass(&self) -> Result<()> {
        // We can get the read lock only when the process is not frozen. We need it only to wait.
        drop(self.frozen.read().await);
        if self.is_killed.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Other, "the process was killed"));
        }
        Ok(())
    }
}
