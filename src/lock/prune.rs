//! Which uploads are abandoned, and the right to delete one.

use std::time::Duration;

use super::{Timestamp, Upload, UploadId};

/// Why an upload stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReasonToKeep {
    Complete,
    Recent,
    Promised,
    Locked,
    Open,
    Concatenation,
    NoLength,
    NoData,
    DataElsewhere,
    DataShared,
    Damaged,
    NotUnderstood,
}

impl ReasonToKeep {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Recent => "written within --idle-for",
            Self::Promised => "not yet expired",
            Self::Locked => "locked",
            Self::Open => "open in a process",
            Self::NoLength => "without a recorded length",
            Self::Concatenation => "a concatenation",
            Self::NoData => "without a data file",
            Self::DataElsewhere => "with data elsewhere",
            Self::DataShared => "with data that another upload names",
            Self::Damaged => "without a usable info file",
            Self::NotUnderstood => "in a form that is not fully understood",
        }
    }
}

/// All that an upload has on disk, read with more care than for a listing.
#[derive(Clone, Debug)]
pub struct PruneEvidence {
    pub upload: Upload,
    /// What the store sees against deleting it, however old it is.
    pub objection: Option<ReasonToKeep>,
    /// A text that changes with every write to the upload's files.
    pub version: String,
    /// Whether a process has the data open. `None` where that cannot be proved, as on a shared mount.
    pub is_open: Option<bool>,
}

/// What counts as an abandoned upload.
#[derive(Clone, Copy, Debug)]
pub struct PruneRule {
    idle_for: Duration,
    /// Whether to delete even an upload that the server has promised to keep until later.
    pub ignores_expiry: bool,
}

/// The error for an idle time under one hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it must be at least 1h, since clients pause and come back")]
pub struct IdleTimeTooShort;

/// The right to delete one upload, as long as it stays in the state in which it was judged.
#[derive(Clone, Debug)]
pub struct PrunePermit {
    id: UploadId,
    version: String,
    needs_the_lock: bool,
    has_the_lock: bool,
}

impl PruneRule {
    /// A rule for the uploads that nothing has written for `idle_for`. That time must be at least one
    /// hour, so that a client that is only slow, or is waiting to try again, never looks gone.
    pub fn idle_for(idle_for: Duration) -> Result<Self, IdleTimeTooShort> {
        if idle_for < Duration::from_hours(1) {
            return Err(IdleTimeTooShort);
        }
        Ok(Self { idle_for, ignores_expiry: false })
    }

    /// Judges by what a listing shows, which settles most uploads.
    pub(crate) fn check(self, upload: &Upload, now: Timestamp) -> Result<(), ReasonToKeep> {
        if upload.is_half_pruned() {
            return Ok(());
        }
        let info = upload.info.as_ref().map_err(|_| ReasonToKeep::Damaged)?;
        if info.is_concatenation {
            return Err(ReasonToKeep::Concatenation);
        }
        if upload.is_complete() {
            return Err(ReasonToKeep::Complete);
        }
        if upload.data_size.is_none() {
            return Err(ReasonToKeep::NoData);
        }
        if upload.written_at().is_none_or(|at| now.since(at) < self.idle_for) {
            return Err(ReasonToKeep::Recent);
        }
        if !self.ignores_expiry && info.expires_at > Some(now) {
            return Err(ReasonToKeep::Promised);
        }
        Ok(())
    }

    pub(crate) fn permit(
        self,
        id: &UploadId,
        evidence: PruneEvidence,
        now: Timestamp,
    ) -> Result<PrunePermit, ReasonToKeep> {
        self.check(&evidence.upload, now)?;
        if let Some(objection) = evidence.objection {
            return Err(objection);
        }
        if evidence.is_open == Some(true) {
            return Err(ReasonToKeep::Open);
        }
        Ok(PrunePermit {
            id: id.clone(),
            version: evidence.version,
            needs_the_lock: evidence.is_open.is_none(),
            has_the_lock: false,
        })
    }
}

impl PrunePermit {
    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Whether only the server's own lock can show that no request uses the upload.
    pub fn needs_the_lock(&self) -> bool {
        self.needs_the_lock
    }

    pub fn has_the_lock(&self) -> bool {
        self.has_the_lock
    }

    /// The same permit, for a caller that holds the upload's lock.
    pub(crate) fn with_the_lock(self) -> Self {
        Self { has_the_lock: true, ..self }
    }

    /// Whether the upload, as it was read again, is still what was judged and is not in use.
    pub fn covers(&self, fresh: &PruneEvidence) -> bool {
        let is_unused = match fresh.is_open {
            Some(is_open) => !is_open,
            None => self.needs_the_lock && self.has_the_lock,
        };
        is_unused && fresh.version == self.version && fresh.objection.is_none()
    }
}
