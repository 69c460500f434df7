//! A store whose locks cannot be seen, where finding none says nothing.

use super::{Artifact, Evidence, Kind, LockReport, Timestamp, UploadId};

/// Why a store's locks cannot be seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlindSpot {
    pub why: String,
    pub workaround: Workaround,
}

/// What the operator can do about a [`BlindSpot`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Workaround {
    None,
    /// A HEAD request makes the server that has the lock let go. This is the id, if it was found.
    SendHead(Option<UploadId>),
    /// The locks show under this address.
    OpenAs(String),
}

impl BlindSpot {
    /// One lock of unknown state, which stands for all that may be there.
    pub fn artifact(&self, now: Timestamp) -> Artifact {
        let report = LockReport { reason: self.why.clone(), ..LockReport::default() };
        Artifact { kind: Kind::Lock, ..Artifact::new("*", Evidence::Reported(report), now) }
    }
}
