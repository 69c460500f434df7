//! What can be done with any store: look, lock, ask for release, and sweep.
//!
//! Long operations take a [`CancellationToken`]. Cancel that instead of dropping their future:
//! they then finish the request under way, and withdraw any stop signal that they wrote.

mod doctor;
mod examine;
mod guard;
mod hold;
mod journal;
mod locker;
mod moment;
mod release;
mod survey;
mod sweep;
mod wait;
mod watch;

pub use tokio_util::sync::CancellationToken;

pub use self::doctor::{checkup, probe};
pub use self::examine::{Examination, Observed, examine};
pub use self::guard::{Guard, Loss};
pub use self::hold::{Denied, Hold, HoldOutcome, HoldRequest, StoredHold};
pub use self::journal::Journal;
pub use self::locker::Locker;
pub use self::release::{Release, ReleasePlan, ReleaseStep, Released};
pub use self::survey::{Finding, Tally, inspect, is_locked, resolve, survey};
pub use self::sweep::{Halt, Sweep, SweepEvent, SweepReport, Swept};
pub use self::watch::{Event, EventKind, Poll, watch};
