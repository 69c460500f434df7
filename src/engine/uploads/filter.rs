//! Filters uploads by text, state, idle time and expiry.

use std::time::Duration;

use super::term::{Extent, Term};
use super::{UploadState, UploadStatus};
use crate::lock::{Upload, UploadId};

/// The conditions that an upload must meet to be listed. The default matches every upload.
#[derive(Clone, Debug, Default)]
pub struct UploadFilter {
    terms: Vec<Term>,
    /// Whether each term must equal a whole id or value, instead of only a part of one.
    pub is_exact: bool,
    /// Match only uploads in one of these states. An empty list matches every state.
    pub states: Vec<UploadState>,
    /// Match only uploads whose last write was at least this long ago.
    pub idle_for: Option<Duration>,
    /// Match only uploads whose recorded expiry time has passed.
    pub only_expired: bool,
}

impl UploadFilter {
    /// Creates a filter for the uploads that match all of the `terms`.
    ///
    /// A term matches if the upload's id starts with it, or if its owner key or a metadata value
    /// contains it. The term `key=value` looks for the value under that key alone. The owner key
    /// identifies the user who owns the upload. The file name is one of the metadata values.
    pub fn for_terms(terms: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let terms = terms.into_iter().map(|term| Term::new(term.as_ref())).collect();
        Self { terms, ..Self::default() }
    }

    /// Whether the upload matches every term.
    pub fn has_text(&self, id: &UploadId, upload: Option<&Upload>) -> bool {
        let extent = if self.is_exact { Extent::Whole } else { Extent::Part };
        self.terms.iter().all(|term| term.matches(id, upload, extent))
    }

    /// Like [`Self::has_text`], but a match must not begin or end inside a word. So `tenant-7` does
    /// not match `tenant-70`.
    pub fn has_whole_words(&self, id: &UploadId, upload: Option<&Upload>) -> bool {
        self.terms.iter().all(|term| term.matches(id, upload, Extent::Words))
    }

    /// Whether the upload meets every condition other than the text.
    pub(super) fn admits(&self, status: &UploadStatus) -> bool {
        let expiry = status.upload.as_ref().and_then(Upload::expires_at);
        (self.states.is_empty() || self.states.contains(&status.state))
            && self.idle_for.is_none_or(|limit| status.idle() >= Some(limit))
            && (!self.only_expired || expiry.is_some_and(|expiry| expiry < status.seen_at))
    }
}
