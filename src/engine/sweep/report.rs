//! What a sweep reports while it runs, and at its end. A sweep removes stale artifacts: the locks,
//! stop signals (requests to release a lock) and similar entries that nobody uses any more.

use std::fmt;

use crate::engine::ScanCounts;
use crate::error::Error;
use crate::lock::{Artifact, Permit};

/// An event that a sweep reports while it runs.
#[derive(Debug)]
#[non_exhaustive]
pub enum SweepEvent<'a> {
    /// A batch of artifacts was judged: we decided which of them are stale. The value is the number
    /// of artifacts examined so far.
    Examined(u64),
    /// An artifact could not be read, so it is not removed.
    Unreadable(&'a Artifact),
    /// A stale artifact was handled, with this outcome.
    Stale(&'a Permit, &'a RemovalOutcome),
}

/// What happened to a stale artifact. A prune reports the same outcomes for an abandoned upload.
#[derive(Clone, Debug)]
pub enum RemovalOutcome {
    /// We removed the artifact.
    Removed,
    /// A real run would remove the artifact. Only a plan (a dry run) reports this outcome.
    WouldRemove,
    /// The artifact was not removed, because somebody wrote to it after it was judged.
    Changed,
    /// The artifact was not removed, because at every attempt somebody else held the mutex (or
    /// similar guard) that protects it.
    Busy,
    /// The artifact was not removed, because it blocks nobody and cannot be removed safely.
    Kept(WhyKept),
    /// Somebody else had already removed the artifact.
    Gone,
    /// The store failed.
    Failed(Error),
}

/// Why a sweep left a stale artifact in place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WhyKept {
    /// A server could take the lock while we remove it, and a client may still resume the upload.
    UploadUnfinished,
    /// A server could take the lock while we remove it, and reading the upload failed with this
    /// error.
    UploadUnreadable(Error),
    /// The store cannot keep a server from taking the lock while we remove it. Either the store
    /// discovered that only during the removal, or the lock names no upload that we could check.
    GuardUnavailable,
}

impl fmt::Display for WhyKept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a server could take it while it is being removed")?;
        match self {
            Self::UploadUnfinished => f.write_str(", and its upload is unfinished"),
            Self::UploadUnreadable(error) => write!(f, ", and its upload cannot be read: {error}"),
            Self::GuardUnavailable => Ok(()),
        }
    }
}

/// Why a sweep or a prune ended before it had seen the whole store.
#[derive(Clone, Debug)]
pub enum Halt {
    /// There was more to remove than [`max_delete`](super::Sweep::max_delete).
    Capped,
    /// [`cancel`](super::Sweep::cancel) was triggered, or the deadline passed.
    Cancelled,
    /// The store failed.
    Failed(Error),
}

/// What a sweep saw and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SweepReport {
    /// The counts of the artifacts that were judged.
    pub counts: ScanCounts,
    /// Locks that were too new to be stale, and so were not read. `counts` does not include them.
    pub skipped: u64,
    /// Stale artifacts that we removed.
    pub removed: u64,
    /// Stale artifacts that a real run would remove. Only a plan sets this count.
    pub planned: u64,
    /// Stale artifacts that were kept because they block nobody and cannot be removed safely.
    pub kept: u64,
    /// Stale artifacts that were not removed because somebody else held the mutex (or similar
    /// guard) that protects them.
    pub busy: u64,
    /// Stale artifacts that were not removed because they changed after they were judged.
    pub changed: u64,
    /// Stale artifacts that somebody else had already removed.
    pub gone: u64,
    /// Stale artifacts whose removal failed.
    pub failed: u64,
    /// The failed removals that the store never answered. The store may have carried them out
    /// anyway.
    pub unanswered: u64,
    /// The error of the first removal that failed.
    pub first_failure: Option<Error>,
    /// Whether the file system had no free inodes or space. In that case a lock can be removed only
    /// after other removals have made room.
    pub met_shortage: bool,
    /// Why the sweep ended early, if it did.
    pub halt: Option<Halt>,
}

impl SweepReport {
    /// The number of removals that count towards the limit
    /// [`max_delete`](super::Sweep::max_delete). A removal that the store never answered counts
    /// too, because it may have happened.
    pub fn counted_against_cap(&self) -> u64 {
        self.removed + self.planned + self.unanswered
    }
}
