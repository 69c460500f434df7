//! What locks are, and what they mean. Pure: no I/O and no clock.
//!
//! A store turns what it reads into an [`Artifact`]. [`judge`] gives that a [`Verdict`], and only
//! a stale verdict or a forced release yields the [`Permit`] that a removal needs.

mod artifact;
mod blind_spot;
mod change;
mod connection;
mod diagnosis;
mod id;
mod lease;
pub(crate) mod name;
mod owner;
mod permit;
mod policy;
mod process;
mod prune;
mod reading;
mod roster;
pub(crate) mod secrets;
mod time;
pub(crate) mod transition;
mod upload;
mod verdict;

pub(crate) use artifact::Claim;
pub use artifact::{
    Artifact, BlobLease, BlobState, Damage, Evidence, KernelLock, Kind, Liveness, Mechanism,
};
pub(crate) use blind_spot::{BlindSpot, WayRound};
pub(crate) use change::Switch;
pub use change::{Change, Refusal};
pub(crate) use connection::{Candidates, Connection, Group, Match, Pairing, Trace, Traffic};
pub use diagnosis::{Diagnosis, Trouble, Work};
pub(crate) use diagnosis::{Snapshot, diagnose, ends_implausibly_late, idle_time};
pub use id::{InvalidId, UploadId};
pub(crate) use id::{Pasted, SpelledId, Spelling, is_uuid, lower_case_uuid};
pub use lease::Lease;
pub use owner::{Mode, Owner, Session};
pub use permit::Permit;
pub use policy::{Policy, Timing};
pub(crate) use process::{DataFile, FileId, OpenData, Process, ProcessState};
pub(crate) use prune::{Abandonment, Footprint, PrunePermit, ReasonToKeep};
pub(crate) use reading::Readings;
pub(crate) use roster::Now;
pub use roster::Roster;
pub use time::{Span, Timestamp};
pub use upload::{InfoDamage, Upload, UploadInfo};
pub(crate) use upload::{Metadata, OffsetMismatch, decode_metadata, read_json, strict};
pub(crate) use verdict::{STALL, WayOut};
pub use verdict::{State, Verdict, judge};

#[cfg(test)]
pub(crate) mod fixtures;
