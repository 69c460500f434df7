//! A blind spot: the store's locks are invisible to us, so an empty scan does not prove that there
//! are no locks.

use super::{Artifact, Evidence, Kind, LockReport, Timestamp, UploadId};

/// Why a store's locks cannot be seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlindSpot {
    /// The explanation for the operator.
    pub why: String,
    /// What the operator can do instead.
    pub workaround: Workaround,
}

/// What the operator can do about a [`BlindSpot`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Workaround {
    /// There is no workaround.
    None,
    /// Send a HEAD request for the upload, so that the server asks the lock's holder to release the
    /// lock. The value is the upload's id, if it was found.
    SendHead(Option<UploadId>),
    /// Open the store with this other address. The locks are visible there.
    OpenAs(String),
}

impl BlindSpot {
    /// Returns a placeholder entry (an `Artifact`) that represents all the locks that we cannot
    /// see. It looks like one lock whose state is unknown, and it carries the explanation from
    /// `why`.
    pub fn artifact(&self, now: Timestamp) -> Artifact {
        let report = LockReport { reason: self.why.clone(), ..LockReport::default() };
        Artifact { kind: Kind::Lock, ..Artifact::new("*", Evidence::Reported(report), now) }
    }
}
