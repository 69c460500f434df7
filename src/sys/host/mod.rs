//! Finds the processes on this host that use a store's files, and their network connections.

mod flocks;
mod lock_list;
mod open_files;
mod processes;
mod program;
mod request;
mod sharing;
mod sockets;
mod stand_in;
mod table;
mod write_watch;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::flocks::Flocks;
use self::open_files::OpenFiles;
pub use self::open_files::{RIGHTS_TO_SEE_OPEN_FILES, Writes, listens_on_a_unix_socket};
pub use self::processes::{Processes, describe, status_of};
pub use self::program::Program;
pub use self::request::{Disconnection, EndedConnection, Observer, Request, RequestKey};
pub use self::sharing::{container_with, why_servers_may_be_unseen};
pub use self::stand_in::{Role, StandIn};
pub use self::write_watch::WriteWatch;
use super::Worker;
use crate::error::Result;
use crate::lock::{DataFile, FileId, Match, Process};

/// How long we reuse a snapshot of the processes and their open files. A scan of a whole store
/// ignores this limit, and keeps one snapshot until it ends.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);
/// We check a snapshot before we remove a lock by force (without asking its holder). This is the
/// maximum age of that snapshot. The age is not zero, so that several removals at the same time can
/// share one snapshot.
const MAX_FRESH_SNAPSHOT_AGE: Duration = Duration::from_millis(20);
/// The maximum number of inspections that one [`Host`] runs at the same time.
const CALLS_AT_ONCE: usize = 2;

/// Inspects the processes of this host, for a store that is on a file system.
#[derive(Clone)]
pub struct Host {
    worker: Worker,
    /// The most recent snapshot of the process table.
    latest: Arc<Mutex<Arc<Processes>>>,
    /// Limits how many calls run at once, because each call uses a thread and some descriptors. The
    /// store's own concurrency limit does not cover these calls.
    call_slots: Arc<Semaphore>,
}

/// An [`Observer`] that async code can share with a worker thread. An observer inspects one server
/// process repeatedly, and remembers what it saw.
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
        let call_slots = Arc::new(Semaphore::new(CALLS_AT_ONCE));
        Self { worker, latest: Arc::default(), call_slots }
    }

    /// Returns a recent snapshot of the process table. `/proc` is not read until the snapshot is
    /// first used.
    pub fn processes(&self) -> Arc<Processes> {
        self.processes_no_older_than(MAX_SNAPSHOT_AGE)
    }

    /// Returns the latest snapshot of the process table, or a new one if the latest is older than
    /// `limit`.
    fn processes_no_older_than(&self, limit: Duration) -> Arc<Processes> {
        let mut latest = self.latest.lock();
        if latest.age() > limit {
            // A default snapshot is empty, and reads `/proc` when it is first used.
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
        let table = self.processes_no_older_than(MAX_FRESH_SNAPSHOT_AGE);
        let file = data.id;
        self.run(move || Ok(table.users(file).into_iter().find(Process::is_writing))).await
    }

    /// Lists the files of one store that the process `pid` has open for writing. `known` contains
    /// data files of that store. We use them to find the path under which the process sees the
    /// store.
    pub async fn writes_of(&self, pid: i32, known: Vec<DataFile>) -> Result<Writes> {
        self.run(move || Ok(OpenFiles::of(pid)?.writes_beside(&known))).await
    }

    /// Finds the TCP connection that carries the upload whose data file is `file`. `requests` must
    /// list all the requests that the observed server process is handling.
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
        // The worker thread may keep running after we stop waiting for it. If it then ended a
        // connection, nobody would report that. So we cancel the work when this function returns or
        // is dropped.
        let cancel = cancel.child_token();
        let _cancel_on_return = cancel.clone().drop_guard();
        self.run(move || observer.lock().disconnect(&requests, &selected, &cancel)).await
    }

    /// Runs `work` on a worker thread. Waits first if [`CALLS_AT_ONCE`] calls are already running.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _slot = self.call_slots.acquire().await;
        self.worker.run(work).await
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
