//! The operator's consent to interrupt a server's healthy request.

use crate::lock::UploadId;

/// The uploads on which we may interrupt a healthy request, because the operator has agreed. A
/// request is healthy if its upload is receiving bytes, is complete, or is being downloaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Consent {
    /// No upload. A holder is asked to stop only if it shows no sign of work.
    #[default]
    Withheld,
    /// Only these uploads.
    For(Vec<UploadId>),
    /// Every upload.
    ForAll,
}

impl Consent {
    /// Whether the operator has agreed to interrupt a working request on the upload `id`.
    pub(super) fn covers(&self, id: &UploadId) -> bool {
        match self {
            Self::Withheld => false,
            Self::For(ids) => ids.contains(id),
            Self::ForAll => true,
        }
    }
}
