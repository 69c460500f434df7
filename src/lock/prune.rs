//! The rules for a prune, which is the deletion of abandoned uploads. This module decides which
//! uploads are abandoned, and creates the permission (the *permit*) that is needed to delete one.

use std::time::Duration;

use super::{InfoDamage, Timestamp, Upload, UploadId, UploadsRead};

/// Why a prune keeps an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReasonToKeep {
    /// All of the upload's bytes have arrived.
    Complete,
    /// The upload has not been idle for long enough, or the time of its last write is unknown.
    Recent,
    /// The server promised to keep the upload until an expiry time that is still in the future.
    NotYetExpired,
    /// The upload is locked.
    Locked,
    /// A process has the upload's data open.
    Open,
    /// The upload is a concatenation: it joins the data of other uploads.
    Concatenation,
    /// Every byte is stored, and the parts only need to be joined.
    Unassembled,
    /// No length is recorded, so the upload may be complete.
    NoLength,
    /// The upload has no data file.
    NoData,
    /// The info file points to data in another place, so the data here may be only a copy.
    DataElsewhere,
    /// Another upload's info file points to this upload's data.
    DataShared,
    /// The info file is missing or cannot be parsed.
    Damaged,
    /// The upload has a field or a value that tuslock does not know.
    NotUnderstood,
}

impl ReasonToKeep {
    /// Returns the reason as it appears in output. The text completes "the upload is …".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Recent => "written within --idle-for",
            Self::NotYetExpired => "not yet expired",
            Self::Locked => "locked",
            Self::Open => "open in a process",
            Self::NoLength => "without a recorded length",
            Self::Concatenation => "a concatenation",
            Self::Unassembled => "unassembled",
            Self::NoData => "without a data file",
            Self::DataElsewhere => "with data elsewhere",
            Self::DataShared => "with a file or name that something else uses",
            Self::Damaged => "without a usable info file",
            Self::NotUnderstood => "in a form that is not fully understood",
        }
    }
}

/// What the store found for one upload that a prune may delete. The store checks the
/// upload's files more strictly here than when it lists uploads.
#[derive(Clone, Debug)]
pub struct PruneEvidence {
    /// The upload's info and progress.
    pub upload: Upload,
    /// The store's reason to keep the upload regardless of its age, if there is one.
    pub objection: Option<ReasonToKeep>,
    /// A text that changes with every write to the upload's files.
    pub version: String,
    /// Whether a process has the data open. `None` if we cannot be sure, as on a shared mount.
    pub is_open: Option<bool>,
}

/// The rule that decides whether an upload is abandoned.
#[derive(Clone, Copy, Debug)]
pub struct PruneRule {
    idle_for: Duration,
    /// If true, we delete an upload even if its expiry time is still in the future.
    pub ignores_expiry: bool,
}

/// The error that [`PruneRule::idle_for`] returns if the idle time is less than one hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it must be at least 1h, because clients can pause an upload and resume it later")]
pub struct IdleTimeTooShort;

/// Permission to delete one upload. The permit is valid only while the upload stays unchanged.
#[derive(Clone, Debug)]
pub struct PrunePermit {
    id: UploadId,
    version: String,
    needs_the_lock: bool,
    has_the_lock: bool,
}

impl PruneRule {
    /// Creates a rule that selects an upload if it has not been written for `idle_for`.
    ///
    /// Fails if that time is under one hour. The minimum protects clients that are only slow or are
    /// waiting to retry.
    pub fn idle_for(idle_for: Duration) -> Result<Self, IdleTimeTooShort> {
        if idle_for < Duration::from_hours(1) {
            return Err(IdleTimeTooShort);
        }
        Ok(Self { idle_for, ignores_expiry: false })
    }

    /// Checks whether the upload may be abandoned, using only what a listing of uploads shows.
    /// Fails with the reason to keep the upload. An upload that passes must also pass
    /// [`Self::permit`] before it is deleted.
    pub(crate) fn check(self, upload: &Upload, now: Timestamp) -> Result<(), ReasonToKeep> {
        // An earlier prune has begun to delete this upload, so the deletion must be finished.
        if upload.is_half_pruned() {
            return Ok(());
        }
        let info = upload.info.as_ref().map_err(|damage| match damage {
            InfoDamage::KeptForDuplicates => ReasonToKeep::DataShared,
            _ => ReasonToKeep::Damaged,
        })?;
        if info.is_concatenation {
            return Err(ReasonToKeep::Concatenation);
        }
        if upload.is_complete() {
            return Err(ReasonToKeep::Complete);
        }
        if upload.is_in_parts && upload.offset() == upload.length() {
            return Err(ReasonToKeep::Unassembled);
        }
        if upload.data_size.is_none() && !upload.is_in_parts {
            return Err(ReasonToKeep::NoData);
        }
        if upload.written_at().is_none_or(|at| now.since(at) < self.idle_for) {
            return Err(ReasonToKeep::Recent);
        }
        if !self.ignores_expiry && info.expires_at > Some(now) {
            return Err(ReasonToKeep::NotYetExpired);
        }
        Ok(())
    }

    /// Runs all checks on `evidence`, which is what the store found for the upload. Returns
    /// a permit, or the reason to keep the upload.
    pub(crate) fn permit(
        self,
        id: &UploadId,
        evidence: PruneEvidence,
        now: Timestamp,
        _: UploadsRead,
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
            // If we cannot tell whether a process has the data open, only taking the lock shows
            // that no request is using the upload.
            needs_the_lock: evidence.is_open.is_none(),
            has_the_lock: false,
        })
    }
}

impl PrunePermit {
    /// Returns the id of the upload that may be deleted.
    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Whether the caller must take the upload's lock before deleting. This is needed if there is
    /// no other way to be sure that no request is using the upload.
    pub fn needs_the_lock(&self) -> bool {
        self.needs_the_lock
    }

    /// Whether the caller holds the upload's lock.
    pub fn has_the_lock(&self) -> bool {
        self.has_the_lock
    }

    /// Returns the same permit, changed to record that the caller holds the upload's lock.
    pub(crate) fn with_the_lock(self) -> Self {
        Self { has_the_lock: true, ..self }
    }

    /// Whether the permit is still valid for `fresh`, the evidence from reading the upload again.
    /// The upload must be unchanged and not in use.
    pub fn covers(&self, fresh: &PruneEvidence) -> bool {
        let is_unused = match fresh.is_open {
            Some(is_open) => !is_open,
            // We cannot tell whether the data is open. The upload then counts as unused only if the
            // permit asked for the lock and the caller holds it.
            None => self.needs_the_lock && self.has_the_lock,
        };
        is_unused && self.is_for(fresh)
    }

    /// Whether the upload in `fresh` is unchanged since the permit was given.
    pub fn is_for(&self, fresh: &PruneEvidence) -> bool {
        fresh.version == self.version && fresh.objection.is_none()
    }
}
