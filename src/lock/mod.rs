//! The model of locks, and the rules that judge them. This module does no I/O and reads no clock.
//!
//! A store is the place where a server keeps its locks. Each entry that we read there, such as a
//! lock file, becomes an [`Artifact`]. [`judge`] gives the artifact a [`Verdict`], which is its
//! state and the reason for that state. Removing an artifact needs a permission, the [`Permit`]. A
//! permit is created only if the verdict says that the artifact is stale (old, and held by nobody).
//! The one exception is a forced release: the operator removes a lock without asking its holder.

pub(crate) mod artifact;
pub(crate) mod change;
mod connection;
mod diagnosis;
mod id;
mod identity;
pub(crate) mod lease;
pub(crate) mod name;
mod owner;
pub(crate) mod owner_list;
pub(crate) mod pasted;
mod permit;
mod policy;
mod process;
pub(crate) mod prune;
mod reading;
pub(crate) mod secrets;
mod silence;
mod time;
pub(crate) mod transition;
mod upload;
pub(crate) mod verdict;

pub use artifact::{Artifact, Kind, Mechanism};
pub(crate) use artifact::{BlobLease, BlobState, Evidence, KernelLock, Liveness, LockReport};
pub use change::Refusal;
pub(crate) use change::{OwnerChange, Switch};
pub use connection::{Candidates, Connection, Match};
pub(crate) use connection::{Group, Pairing, Trace, Traffic};
pub use diagnosis::{Diagnosis, Trouble, Work};
pub(crate) use diagnosis::{Snapshot, diagnose, ends_implausibly_late};
pub use id::{InvalidId, UploadId};
pub(crate) use id::{MIN_RANDOM_LENGTH, is_random, is_uuid, lower_case_hex, lower_case_uuid};
pub use identity::{Fact, Identity, Known, Locking, LocksSeen, MissingEvidence, Remedy, ThisHost};
pub(crate) use identity::{RequestsSeen, ServersKeptOut, UploadsRead};
pub(crate) use lease::{Damage, Lease};
pub use owner::{Mode, Owner, Session};
pub(crate) use owner_list::{Now, OwnerList};
pub(crate) use pasted::{IdSpelling, Pasted, SpelledId};
pub use permit::Permit;
pub use policy::{Policy, Timing};
pub(crate) use process::{DataFile, FileId, OpenData};
pub use process::{Process, ProcessState};
pub use prune::{IdleTimeTooShort, PruneRule, ReasonToKeep};
pub(crate) use prune::{PruneEvidence, PrunePermit};
pub(crate) use reading::Readings;
pub use silence::Silence;
pub(crate) use silence::idle_time;
pub(crate) use time::Span;
pub use time::Timestamp;
pub(crate) use transition::{LeaseIntent, LeaseStep, next_lease_step};
pub use upload::{
    InfoDamage, Metadata, OffsetMismatch, Repair, SilentFailure, SilentFault, Upload, UploadInfo,
};
pub(crate) use upload::{decode_metadata, read_json, strict};
pub(crate) use verdict::{STALL, WayOut, judge};
pub use verdict::{State, Verdict};

#[cfg(test)]
pub(crate) mod fixtures;
