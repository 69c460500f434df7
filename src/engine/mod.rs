//! The operations that work on any store: reading locks, taking them, asking a holder to release
//! one, and removing stale ones.
//!
//! Each larger operation has its own module. Long operations take a [`CancellationToken`]. To stop
//! an operation, cancel the token instead of dropping the future. The operation then finishes its
//! current request, and removes any stop signal (a request to release a lock) that it wrote.

mod abbreviations;
mod abilities;
mod counts;
mod diagnose;
mod doctor;
mod finding;
mod guard;
pub mod hold;
mod holder;
mod journal;
mod limits;
mod locker;
mod missing;
mod moment;
mod preempt;
pub mod prune;
pub mod release;
mod resolve;
mod scan;
mod stall;
pub mod sweep;
mod symptoms;
#[cfg(test)]
mod tests;
pub mod uploads;
mod wait;
pub mod watch;

pub use tokio_util::sync::CancellationToken;

pub use self::abilities::Ability;
pub use self::counts::ScanCounts;
pub(crate) use self::diagnose::Observed;
pub use self::diagnose::{Examination, diagnose};
pub use self::doctor::{check, probe};
pub use self::finding::Finding;
pub use self::guard::{Guard, Loss};
pub use self::journal::Journal;
pub use self::locker::Locker;
pub use self::missing::is_locked;
pub(crate) use self::missing::{Named, near_matches, with_file_name};
pub use self::resolve::{Resolved, resolve_all, resolve_one};
pub(crate) use self::resolve::{excerpt, ids_of};
pub use self::scan::{inspect, scan};
pub(crate) use self::stall::Stall;
pub(crate) use self::symptoms::{Symptoms, SymptomsSoFar};
