//! What can be done with any store: read, lock, ask for release, and sweep.
//!
//! Long operations take a [`CancellationToken`]. Cancel that instead of dropping their future:
//! they then finish the request under way, and withdraw any stop signal that they wrote.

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
mod pass;
mod prune;
mod release;
mod resolve;
mod scan;
mod stall;
mod summarize_store;
mod sweep;
mod symptoms;
mod uploads;
mod wait;
mod watch;

pub use tokio_util::sync::CancellationToken;

pub use self::counts::ScanCounts;
pub(crate) use self::diagnose::diagnose_resolved;
pub use self::diagnose::{Examination, Observed, diagnose};
pub use self::doctor::{check, probe};
pub use self::finding::Finding;
pub use self::guard::{Guard, Loss};
pub use self::hold::{Consent, Denied, Hold, HoldOutcome, HoldRequest, StoredHold};
pub use self::journal::Journal;
pub use self::locker::Locker;
pub(crate) use self::missing::{Absence, absence_among, near_matches};
pub(crate) use self::pass::{Pass, StoreSpec, Visit};
pub(crate) use self::prune::{Prune, PruneJournal, PruneOutcome, PruneReport, check_can_prune};
pub(crate) use self::release::{
    Activity, Harm, ReleaseUpdate, WhyNotDisconnected, prepare_to_disconnect,
};
pub use self::release::{Confirmation, Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
pub(crate) use self::resolve::{Resolved, excerpt, ids_of, resolve_all, resolve_one};
pub(crate) use self::scan::blind_spot_behind;
pub use self::scan::{inspect, is_locked, scan};
pub(crate) use self::stall::{Stall, find_stalls};
pub(crate) use self::summarize_store::summarize_store;
pub use self::sweep::{Halt, RemovalOutcome, Sweep, SweepEvent, SweepReport, WhyKept};
pub(crate) use self::symptoms::{Symptoms, SymptomsSoFar};
pub(crate) use self::uploads::{
    Tracked, Tracker, UploadFilter, UploadState, UploadStatus, UploadTotal, Usage, list_uploads,
};
pub use self::watch::{Event, EventKind, Poll, Watcher};
