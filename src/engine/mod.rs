//! The operations that work on any store: reading locks, taking them, asking a holder to release
//! one, and removing stale ones.
//!
//! Long operations take a [`CancellationToken`]. To stop an operation, cancel the token instead of
//! dropping the future. The operation then finishes its current request, and removes any stop
//! signal (a request to release a lock) that it wrote.

mod counts;
mod diagnose;
mod doctor;
mod finding;
mod guard;
mod hold;
mod holder;
mod journal;
mod limits;
mod locker;
mod missing;
mod moment;
mod prune;
mod release;
mod resolve;
mod scan;
mod stall;
mod sweep;
mod symptoms;
#[cfg(test)]
mod tests;
mod uploads;
mod wait;
mod watch;

pub use tokio_util::sync::CancellationToken;

pub use self::counts::ScanCounts;
pub use self::diagnose::{Examination, Observed, diagnose};
pub use self::doctor::{check, probe};
pub use self::finding::Finding;
pub use self::guard::{Guard, Loss};
pub use self::hold::{Consent, Denied, Hold, HoldOutcome, HoldRequest, StoredHold};
pub(crate) use self::hold::{check_lease, check_upload_count, useless_hold};
pub use self::journal::Journal;
pub use self::locker::Locker;
pub use self::missing::{Absence, absence_among, is_locked, near_matches};
pub use self::prune::{Prune, PruneOutcome, PruneReport};
pub use self::release::{
    Activity, Confirmation, Harm, Plans, Release, ReleaseOutcome, ReleasePlan, ReleaseStep,
    ReleaseUpdate, WhyNotDisconnected,
};
pub use self::resolve::{Resolved, resolve_all, resolve_one};
pub(crate) use self::resolve::{excerpt, ids_of};
pub use self::scan::{inspect, scan};
pub(crate) use self::stall::Stall;
pub use self::sweep::{Halt, RemovalOutcome, Sweep, SweepEvent, SweepReport, WhyKept};
pub(crate) use self::symptoms::{Symptoms, SymptomsSoFar};
pub(crate) use self::uploads::{Tracked, Tracker};
pub use self::uploads::{
    UploadFilter, UploadState, UploadStatus, UploadTotal, Usage, list_uploads,
};
pub use self::watch::{Event, EventKind, Poll, Watcher};
pub use crate::sys::host::EndedConnection;
