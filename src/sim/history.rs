//! What the replicas did, in the order in which they did it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lock::{Mode, Timing};
use crate::store::Exclusion;

/// One run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    /// The times that were in force.
    pub timing: Timing,
    /// What exclusion rested on.
    pub exclusion: Exclusion,
    /// How far each replica's clock was ahead, in milliseconds.
    pub skews_ms: Vec<i64>,
    /// How long it went on.
    pub length: Duration,
    /// What happened.
    pub records: Vec<Record>,
}

/// One act of one replica on one upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The time since the start, by the one true clock.
    pub at: Duration,
    /// Who. Sweepers are numbered after the replicas.
    pub replica: usize,
    /// On which upload.
    pub upload: usize,
    /// What.
    pub act: Act,
    pub(crate) lock_kind: LockKind,
}

/// What a replica holds or asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    /// A server's lock.
    ServersLock,
    /// An operator's hold on so many uploads.
    Hold { mode: Mode, uploads: usize },
}

impl LockKind {
    pub fn mode(self) -> Mode {
        match self {
            Self::ServersLock => Mode::Write,
            Self::Hold { mode, .. } => mode,
        }
    }
}

/// What a replica can do. It holds from `Acquired` to `Released`, `Lost` or `Crashed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    /// It began to wait for the lock.
    Asked,
    /// It has the lock, or has it in another mode now.
    Acquired,
    /// Its wait ran out.
    TimedOut,
    /// The run ended while it waited.
    GaveUp,
    /// It noticed a stop signal, and drains.
    Interrupted,
    /// It froze, with its heartbeat.
    Paused,
    /// It thawed.
    Resumed,
    /// It stored this value, one more than it had read.
    Wrote(u64),
    /// It told a client that this is the offset.
    Reported(u64),
    /// It stopped using the lock, and is about to release it.
    Released,
    /// Its ownership check failed, so it did not write.
    Lost,
    /// It died.
    Crashed,
    /// It removed a stale artifact.
    Swept,
    /// The store failed it.
    Failed(String),
}

impl Act {
    /// Its name in output.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Asked => "asked",
            Self::Acquired => "acquired",
            Self::TimedOut => "timed-out",
            Self::GaveUp => "gave-up",
            Self::Interrupted => "interrupted",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::Wrote(_) => "wrote",
            Self::Reported(_) => "reported",
            Self::Released => "released",
            Self::Lost => "lost",
            Self::Crashed => "crashed",
            Self::Swept => "swept",
            Self::Failed(_) => "failed",
        }
    }
}

/// The records and the guarded values. One mutex over both keeps the order of the records true;
/// it is never held between a read and its write.
pub(super) struct Recorder {
    started: Instant,
    state: Mutex<Recorded>,
}

struct Recorded {
    records: Vec<Record>,
    /// The guarded value of each upload.
    values: Vec<u64>,
}

impl Recorder {
    pub fn new(uploads: usize) -> Self {
        let state = Recorded { records: Vec::new(), values: vec![0; uploads] };
        Self { started: Instant::now(), state: Mutex::new(state) }
    }

    pub fn record(&self, replica: usize, upload: usize, lock_kind: LockKind, act: Act) {
        let mut state = self.state.lock();
        if let Act::Wrote(value) = act {
            state.values[upload] = value;
        }
        state.records.push(Record { at: self.elapsed(), replica, upload, act, lock_kind });
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn read(&self, upload: usize) -> u64 {
        self.state.lock().values[upload]
    }

    pub fn take_records(&self) -> Vec<Record> {
        std::mem::take(&mut self.state.lock().records)
    }
}
