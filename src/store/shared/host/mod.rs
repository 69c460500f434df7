//! What this host's kernel shows of the processes that use a store's files.

mod flocks;
mod processes;
mod request;
mod sockets;
mod stray;
mod table;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(in crate::store) use self::flocks::Flocks;
pub(in crate::store) use self::processes::{Processes, describe};
pub(crate) use self::request::{OtherFile, OtherTraces, Request};
pub(in crate::store) use self::stray::{stray_writer, with_stray_writer};
use super::fs::Worker;
use crate::lock::{Connection, DataFile, Match, Process};
use crate::store::Result;

/// One reading of the process table serves a whole scan, and the look-ups of this long.
const TABLE_LIFE: Duration = Duration::from_secs(1);
const CALLS_AT_ONCE: usize = 2;

/// What it takes to see other users' open files.
pub(crate) const RIGHT_TO_LOOK: &str = "seeing other users' open files takes root or CAP_SYS_PTRACE, or run tuslock as the server's user";

/// This host, for a store on a file system.
#[derive(Clone)]
pub(crate) struct Host {
    worker: Worker,
    latest: Arc<Mutex<Arc<Processes>>>,
    /// These calls pass no throttle, and each takes a thread and some descriptors.
    turns: Arc<Semaphore>,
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
        Self { worker, latest: Arc::default(), turns: Arc::new(Semaphore::new(CALLS_AT_ONCE)) }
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
        self.run(read).await
    }

    pub async fn other_files(&self, request: &Request) -> Result<Vec<OtherFile>> {
        let request = request.clone();
        self.run(move || request.other_files()).await
    }

    pub async fn connection(&self, request: &Request) -> Result<Match> {
        let request = request.clone();
        self.run(move || request.connection()).await
    }

    /// Ends `connection` if it still is the request's beyond doubt, and says whether it did.
    pub async fn disconnect(&self, request: &Request, connection: &Connection) -> Result<bool> {
        let request = request.clone();
        let connection = connection.clone();
        self.run(move || request.disconnect(&connection)).await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        self.worker.run(work).await
    }
}

// The library's `Profile` has these traits. All that a host shares is a cache, which is replaced whole.
impl UnwindSafe for Host {}
impl RefUnwindSafe for Host {}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
