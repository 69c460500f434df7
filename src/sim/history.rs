//! The record of a simulation: what the replicas did, in the order in which they did it. A replica
//! is a simulated server or a simulated operator.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lock::{Mode, Timing};
use crate::store::Exclusion;

/// Everything that was recorded during one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    /// The timing settings that the run used.
    pub timing: Timing,
    /// How the store tried to prevent two replicas from holding the same lock.
    pub exclusion: Exclusion,
    /// How far each replica's clock was ahead, in milliseconds.
    pub skews_ms: Vec<i64>,
    /// How long the run lasted.
    pub length: Duration,
    /// All actions, in the order in which they happened.
    pub records: Vec<Record>,
}

/// One action of one replica on one upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The time since the start of the run, by the simulator's own clock. The clock errors in
    /// `skews_ms` do not affect this time.
    pub at: Duration,
    /// The number of the replica that acted. Participants that only remove abandoned locks are
    /// numbered after the replicas.
    pub replica: usize,
    /// The number of the upload.
    pub upload: usize,
    /// What the replica did.
    pub act: Act,
    pub(crate) lock_kind: LockKind,
}

/// The kind of lock that a replica has or asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    /// A server's lock.
    ServersLock,
    /// An operator's lock, which we call a hold. `uploads` is the number of uploads that the hold
    /// covers.
    Hold { mode: Mode, uploads: usize },
}

impl LockKind {
    /// Returns the lock's mode. A server's lock is exclusive, so it counts as write mode.
    pub fn mode(self) -> Mode {
        match self {
            Self::ServersLock => Mode::Write,
            Self::Hold { mode, .. } => mode,
        }
    }
}

/// An action of a replica. The replica has the lock from `Acquired` until `Released`, `Lost` or
/// `Crashed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    /// The replica began to wait for the lock.
    Asked,
    /// The replica got the lock, or changed the mode of a hold that it already had.
    Acquired,
    /// The replica's wait for the lock timed out.
    TimedOut,
    /// The simulation ended while the replica was still waiting for the lock.
    GaveUp,
    /// The replica noticed a stop signal (a request to release the lock), and is finishing its
    /// current write.
    Interrupted,
    /// The replica froze, so it no longer renews its lock, and the lock may expire.
    Paused,
    /// The replica continued after being frozen.
    Resumed,
    /// The replica wrote this value, which is one more than the value that it had read.
    Wrote(u64),
    /// The replica reported this offset to a client.
    Reported(u64),
    /// The replica stopped using the lock, and is about to release it.
    Released,
    /// The replica found that it could no longer rely on its lock, so it did not write.
    Lost,
    /// The replica died without releasing the lock.
    Crashed,
    /// A cleanup (a sweep) removed an abandoned lock or a related entry.
    Swept,
    /// An operation on the store failed with this message.
    Failed(String),
    /// In a run against real servers, the "replica" is a client, and this is what it sent or saw.
    Client(ClientAct),
}

/// What a client of a real server sent or saw. The client cannot see a lock, so it records only its
/// requests and their answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientAct {
    /// The client began to ask for the upload's offset.
    SentHead,
    /// The server reported this offset.
    GotOffset(u64),
    /// The client began to write these bytes.
    SentPatch(Range<u64>),
    /// The client stopped sending in the middle of its request, and kept its connection open.
    FellSilent,
    /// The server acknowledged these bytes.
    Stored(Range<u64>),
    /// The server refused or interrupted the request.
    Refused,
    /// The client's acknowledged bytes are not in the upload that was read back.
    Overwritten(Range<u64>),
    /// The server does not know the upload, although another request has just created it.
    NotFound,
    /// The client could not resume within its wait.
    StayedLockedOut,
    /// The upload that the client has created is not in the store that the operator named.
    NotInTheStore,
    /// The server stored the client's bytes while tuslock held the upload.
    IgnoredAHold,
}

impl ClientAct {
    fn as_str(&self) -> &'static str {
        match self {
            Self::SentHead => "sent-head",
            Self::GotOffset(_) => "reported",
            Self::SentPatch(_) => "sent-patch",
            Self::FellSilent => "fell-silent",
            Self::Stored(_) => "wrote",
            Self::Refused => "refused",
            Self::Overwritten(_) => "overwritten",
            Self::NotFound => "not-found",
            Self::StayedLockedOut => "timed-out",
            Self::NotInTheStore => "not-in-the-store",
            Self::IgnoredAHold => "ignored-a-hold",
        }
    }
}

impl Act {
    /// Returns the name that the output uses for this action.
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
            Self::Client(act) => act.as_str(),
        }
    }

    /// Returns the value or the offset that was written or reported.
    pub fn value(&self) -> Option<u64> {
        match self {
            Self::Wrote(value) | Self::Reported(value) => Some(*value),
            Self::Client(ClientAct::GotOffset(offset)) => Some(*offset),
            Self::Client(ClientAct::Stored(bytes)) => Some(bytes.end),
            _ => None,
        }
    }

    /// Whether the action shows that its replica got the upload's lock.
    pub fn is_an_acquisition(&self) -> bool {
        matches!(self, Self::Acquired | Self::Client(ClientAct::Stored(_)))
    }
}

/// Stores the records, and the values that the locks protect.
///
/// One mutex covers both, so the records are in the same order as the writes. The mutex is never
/// held between a read and the following write: only the lock under test prevents lost writes.
pub(super) struct Recorder {
    started: Instant,
    state: Mutex<Recorded>,
}

struct Recorded {
    records: Vec<Record>,
    /// For each upload, the value that its lock protects.
    values: Vec<u64>,
}

impl Recorder {
    /// Creates a recorder for this number of uploads. The value of each upload starts at zero.
    pub fn new(uploads: usize) -> Self {
        let state = Recorded { records: Vec::new(), values: vec![0; uploads] };
        Self { started: Instant::now(), state: Mutex::new(state) }
    }

    /// Appends a record. For [`Act::Wrote`], also stores the written value.
    pub fn record(&self, replica: usize, upload: usize, lock_kind: LockKind, act: Act) {
        let mut state = self.state.lock();
        if let Act::Wrote(value) = act {
            state.values[upload] = value;
        }
        state.records.push(Record { at: self.elapsed(), replica, upload, act, lock_kind });
    }

    /// Returns the time since the start of the run.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Returns the current value that the upload's lock protects.
    pub fn read(&self, upload: usize) -> u64 {
        self.state.lock().values[upload]
    }

    /// Removes and returns all records, oldest first.
    pub fn take_records(&self) -> Vec<Record> {
        std::mem::take(&mut self.state.lock().records)
    }
}
