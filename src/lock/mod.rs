//! The model of locks, and the rules that judge them. This module does no I/O and reads no clock.
//!
//! A store is the place where a server keeps its locks. Each entry that we read there, such as a
//! lock file, becomes an [`Artifact`]. [`judge`] gives the artifact a [`Verdict`], which is its
//! state and the reason for that state. Removing an artifact needs a permission, the [`Permit`]. A
//! permit is created only if the verdict says that the artifact is stale (old, and held by nobody).
//! The one exception is a forced release: the operator removes a lock without asking its holder.

mod artifact;
mod blind_spot;
mod change;
mod connection;
mod diagnosis;
mod id;
mod lease;
pub(crate) mod name;
mod owner;
mod owner_list;
mod pasted;
mod permit;
mod policy;
mod process;
mod prune;
mod reading;
pub(crate) mod secrets;
mod time;
mod transition;
mod upload;
mod verdict;

pub use artifact::{
    Artifact, BlobLease, BlobState, Evidence, KernelLock, Kind, Liveness, LockReport, Mechanism,
};
pub use blind_spot::{BlindSpot, Workaround};
pub use change::{OwnerChange, Refusal, Switch};
pub use connection::{Candidates, Connection, Match};
pub(crate) use connection::{Group, Pairing, Trace, Traffic};
pub use diagnosis::{Diagnosis, Trouble, Work};
pub(crate) use diagnosis::{Snapshot, diagnose, ends_implausibly_late, idle_time};
pub use id::{InvalidId, UploadId};
pub(crate) use id::{is_uuid, lower_case_uuid};
pub use lease::{Damage, Lease};
pub use owner::{Mode, Owner, Session};
pub(crate) use owner_list::Now;
pub use owner_list::OwnerList;
pub use pasted::{IdSpelling, Pasted, SpelledId};
pub use permit::Permit;
pub use policy::{Policy, Timing};
pub(crate) use process::{DataFile, FileId, OpenData};
pub use process::{Process, ProcessState};
pub use prune::{IdleTimeTooShort, PruneEvidence, PrunePermit, PruneRule, ReasonToKeep};
pub(crate) use reading::Readings;
pub use time::{Span, Timestamp};
pub use transition::{LeaseIntent, LeaseStep, next_lease_step};
pub use upload::{InfoDamage, Metadata, OffsetMismatch, Upload, UploadInfo};
pub(crate) use upload::{decode_metadata, read_json, strict};
pub(crate) use verdict::{STALL, WayOut};
pub use verdict::{State, Verdict, judge};

#[cfg(test)]
pub(crate) mod fixtures;
