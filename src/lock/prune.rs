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
    Concatenation,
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
pub struct Footprint {
    pub upload: Upload,
    /// What the store sees against deleting it, however old it is.
    pub objection: Option<ReasonToKeep>,
    /// It changes with every write to the upload's files.
    pub version: String,
}

/// What counts as abandoned.
#[derive(Clone, Copy, Debug)]
pub struct Abandonment {
    pub idle_for: Duration,
    pub ignores_expiry: bool,
}

/// The right to delete one upload, in the state in which it was judged and under its lock.
#[derive(Clone, Debug)]
pub struct PrunePermit {
    id: UploadId,
    version: String,
}

impl Abandonment {
    /// Judges by what a listing shows, which settles most uploads.
    pub fn check(self, upload: &Upload, now: Timestamp) -> Result<(), ReasonToKeep> {
        if upload.is_half_pruned() {
            return Ok(());
        }
        let info = upload.info.as_ref().map_err(|_| ReasonToKeep::Damaged)?;
        if info.is_concatenation {
            return Err(ReasonToKeep::Concatenation);
        }
        // Its data may have been cut since, but to its server it is complete.
        let is_recorded_complete = info.length.is_some() && info.offset >= info.length;
        if upload.is_complete() || is_recorded_complete {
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

    pub fn permit(
        self,
        id: &UploadId,
        footprint: Footprint,
        now: Timestamp,
    ) -> Result<PrunePermit, ReasonToKeep> {
        self.check(&footprint.upload, now)?;
        match footprint.objection {
            Some(objection) => Err(objection),
            None => Ok(PrunePermit { id: id.clone(), version: footprint.version }),
        }
    }
}

impl PrunePermit {
    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Whether the upload, as read again under its lock, is still what was judged.
    pub fn covers(&self, fresh: &Footprint) -> bool {
        fresh.version == self.version && fresh.objection.is_none()
    }
}
