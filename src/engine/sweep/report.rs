//! What a sweep reports while it runs, and at its end.

use std::fmt;

use crate::engine::ScanCounts;
use crate::error::Error;
use crate::lock::{Artifact, Permit};

/// What a sweep tells while it runs.
#[derive(Debug)]
#[non_exhaustive]
pub enum SweepEvent<'a> {
    /// A batch was judged, and this many artifacts have been so far.
    Examined(u64),
    /// An artifact could not be read, and stays.
    Unreadable(&'a Artifact),
    /// A stale artifact was dealt with.
    Stale(&'a Permit, &'a RemovalOutcome),
}

/// What became of a stale artifact.
#[derive(Clone, Debug)]
pub enum RemovalOutcome {
    /// We removed it.
    Removed,
    /// This is only a plan.
    WouldRemove,
    /// Somebody wrote it after it was judged. It stays.
    Changed,
    /// Somebody else had its guard, such as its mutex, at every try. It stays.
    Busy,
    /// It blocks nobody and cannot be removed safely, so it stays.
    Kept(WhyKept),
    /// Somebody else removed it.
    Gone,
    /// The store failed.
    Failed(Error),
}

/// Why a sweep left a stale artifact in place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WhyKept {
    /// The removal has no guard, and a client may still resume the upload.
    UploadUnfinished,
    /// The removal has no guard, and reading the upload failed with this error.
    UploadUnreadable(Error),
    /// The store found that it had no guard only when it tried the removal.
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

/// Why a sweep ended before it had seen the whole store.
#[derive(Clone, Debug)]
pub enum Halt {
    /// There was more to remove than [`max_delete`](super::Sweep::max_delete).
    Capped,
    /// [`cancel`](super::Sweep::cancel) fired, or the deadline came.
    Cancelled,
    /// The store failed.
    Failed(Error),
}

/// What a sweep saw and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SweepReport {
    /// The artifacts that were judged.
    pub counts: ScanCounts,
    /// Locks too young to need reading, which the tally leaves out.
    pub skipped: u64,
    /// Stale artifacts that we removed.
    pub removed: u64,
    /// Those that a plan would remove.
    pub planned: u64,
    /// Those that stay because they block nobody and cannot be removed safely.
    pub kept: u64,
    /// Those that stay because somebody else had their guard.
    pub busy: u64,
    /// Those that changed after they were judged.
    pub changed: u64,
    /// Those that somebody else removed.
    pub gone: u64,
    /// Those whose removal failed.
    pub failed: u64,
    /// The failed removals that the store never answered. Each may have happened all the same.
    pub unanswered: u64,
    /// The first failure of a removal.
    pub first_failure: Option<Error>,
    /// Whether the file system had no free inode or space, so that locks had to wait for the rest.
    pub met_shortage: bool,
    /// Why it ended early, if it did.
    pub halt: Option<Halt>,
    /// Why the store's locks cannot be seen from here, if that is so.
    pub why_locks_are_unseen: Option<String>,
}

impl SweepReport {
    /// How much of [`max_delete`](super::Sweep::max_delete) has been used.
    pub fn counted_against_cap(&self) -> u64 {
        self.removed + self.planned + self.unanswered
    }
}
