//! Finds the processes on this host that use a store's files, and their network connections.

mod flocks;
mod open_files;
mod processes;
mod request;
mod sockets;
mod table;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::flocks::Flocks;
use self::open_files::OpenFiles;
pub use self::open_files::{RIGHTS_TO_SEE_OPEN_FILES, Writes};
pub use self::processes::{Processes, describe};
pub use self::request::{Disconnection, EndedConnection, Observer, Request, RequestKey};
use super::Worker;
use crate::error::Result;
use crate::lock::{DataFile, FileId, Match, Process};

/// How long a snapshot of the process table is reused for look-ups. A scan of a store is an
/// exception: it keeps one snapshot until it ends.
const TABLE_LIFE: Duration = Duration::from_secs(1);
/// The maximum age of the snapshot that we check before forcing a lock. It is not zero, so that
/// locks that are forced together can share one snapshot.
const FRESH_TABLE_LIFE: Duration = Duration::from_millis(20);
const CALLS_AT_ONCE: usize = 2;

/// Inspects the processes of this host, for a store that is on a file system.
#[derive(Clone)]
pub struct Host {
    worker: Worker,
    /// The most recent snapshot of the process table.
    latest: Arc<Mutex<Arc<Processes>>>,
    /// Limits how many calls run at once, because each call uses a thread and some descriptors. The
    /// store's own concurrency limit does not cover these calls.
    turns: Arc<Semaphore>,
}

/// An [`Observer`] that can be shared with the worker thread that runs a call.
pub type SharedObserver = Arc<Mutex<Observer>>;

/// The processes that have an upload's data open.
#[derive(Clone, Debug, Default)]
pub struct Users {
    pub processes: Vec<Process>,
    /// Whether the list may be incomplete, because we have no permission to inspect some processes.
    pub may_be_more: bool,
}

impl Host {
    /// Creates a `Host` that does its blocking reads of `/proc` on `worker`.
    pub fn new(worker: Worker) -> Self {
        Self { worker, latest: Arc::default(), turns: Arc::new(Semaphore::new(CALLS_AT_ONCE)) }
    }

    /// Returns a recent snapshot of the process table. `/proc` is not read until the snapshot is
    /// first used.
    pub fn processes(&self) -> Arc<Processes> {
        self.processes_no_older_than(TABLE_LIFE)
    }

    /// Returns the latest snapshot of the process table, or a new one if the latest is older than
    /// `limit`.
    fn processes_no_older_than(&self, limit: Duration) -> Arc<Processes> {
        let mut latest = self.latest.lock();
        if latest.age() > limit {
            *latest = Arc::default();
        }
        latest.clone()
    }

    /// Finds the processes that have `data` open.
    pub async fn users(&self, data: &DataFile) -> Result<Users> {
        let table = self.processes();
        let file = data.id;
        let read =
            move || Ok(Users { processes: table.users(file), may_be_more: table.is_partial() });
        self.run(read).await
    }

    /// Finds a process that has `data` open for writing right now.
    pub async fn writer(&self, data: &DataFile) -> Result<Option<Process>> {
        let table = self.processes_no_older_than(FRESH_TABLE_LIFE);
        let file = data.id;
        self.run(move || Ok(table.users(file).into_iter().find(Process::is_writing))).await
    }

    /// Lists the files that the process `pid` is writing in the store that contains the `known`
    /// files.
    pub async fn writes_of(&self, pid: i32, known: Vec<DataFile>) -> Result<Writes> {
        self.run(move || Ok(OpenFiles::of(pid)?.writes_beside(&known))).await
    }

    /// Finds the connection of the upload whose data is `file`.
    pub async fn connection(
        &self,
        observer: &SharedObserver,
        requests: Vec<Request>,
        file: FileId,
    ) -> Result<Match> {
        let observer = observer.clone();
        self.run(move || observer.lock().find(&requests, file)).await
    }

    /// Inspects the process that `observer` watches, and ends the connections of the uploads whose
    /// data files are in `selected`. Both steps are in one call so that little time passes between
    /// them. Returns the result for each data file.
    pub async fn disconnect(
        &self,
        observer: &SharedObserver,
        requests: Vec<Request>,
        selected: HashSet<FileId>,
        cancel: &CancellationToken,
    ) -> Result<HashMap<FileId, Disconnection>> {
        let observer = observer.clone();
        // If we stop waiting, the worker thread may keep running. Cancel it in that case, because
        // nobody would report a connection that it ended later.
        let cancel = cancel.child_token();
        let _cancel_on_return = cancel.clone().drop_guard();
        self.run(move || observer.lock().disconnect(&requests, &selected, &cancel)).await
    }

    /// Runs `work` on a worker thread. Waits first if [`CALLS_AT_ONCE`] calls are already running.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        self.worker.run(work).await
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
