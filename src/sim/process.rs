//! The process that a participant stands for, which can be frozen or killed.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::{RwLock, RwLockWriteGuard};

use crate::store::{Checkpoint, Error, ErrorKind, Result};

/// The gate in front of a participant's store.
#[derive(Default)]
pub(super) struct Process {
    /// Calls wait while this is locked for writing.
    frozen: RwLock<()>,
    is_killed: AtomicBool,
}

impl Process {
    /// It makes no call until the result is dropped, as in a long garbage collection.
    pub async fn freeze(&self) -> RwLockWriteGuard<'_, ()> {
        self.frozen.write().await
    }

    /// None of its later calls reaches the store.
    pub fn kill(&self) {
        self.is_killed.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Checkpoint for Process {
    async fn pass(&self) -> Result<()> {
        drop(self.frozen.read().await);
        if self.is_killed.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Other, "the process was killed"));
        }
        Ok(())
    }
}
