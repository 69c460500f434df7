//! What this host's kernel shows of the processes that use a store's files.

mod processes;
mod stray;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub(in crate::store) use self::processes::{Processes, describe};
pub(in crate::store) use self::stray::{stray_writer, with_stray_writer};
use super::fs::Worker;
use crate::lock::{DataFile, Process};
use crate::store::Result;

/// One reading of the process table serves a whole scan, and the look-ups of this long.
const TABLE_LIFE: Duration = Duration::from_secs(1);

/// What it takes to see other users' open files.
pub(crate) const RIGHT_TO_LOOK: &str = "seeing other users' open files takes root or CAP_SYS_PTRACE, or run tuslock as the server's user";

/// This host, for a store on a file system.
#[derive(Clone)]
pub(crate) struct Host {
    worker: Worker,
    latest: Arc<Mutex<Arc<Processes>>>,
}

/// The processes that have an upload's data open.
#[derive(Clone, Debug, Default)]
pub(crate) struct Users {
    pub processes: Vec<Process>,
    /// Whether we lack the right to look at some processes.
    pub may_be_more: bool,
}

impl Host {
    pub(in crate::store) fn new(worker: Worker) -> Self {
        Self { worker, latest: Arc::default() }
    }

    /// The table is read only if it is used.
    pub(in crate::store) fn processes(&self) -> Arc<Processes> {
        let mut latest = self.latest.lock();
        if latest.age() > TABLE_LIFE {
            *latest = Arc::default();
        }
        latest.clone()
    }

    pub async fn users(&self, data: &DataFile) -> Result<Users> {
        let table = self.processes();
        let file = data.id;
        let read =
            move || Ok(Users { processes: table.users(file), may_be_more: table.is_partial() });
        self.worker.run(read).await
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
