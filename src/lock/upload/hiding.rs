//! Keeps the secrets in an upload's metadata out of the fields that commands print.
//!
//! The secrets are hidden when an [`UploadInfo`] is created, so a command cannot print one by
//! mistake.

use std::fmt;

use super::{Metadata, Upload, UploadInfo};
use crate::lock::secrets::hide_value;

/// The metadata keys that may contain the file name, in order of preference.
const FILE_NAME_KEYS: [&str; 2] = ["filename", "name"];

/// The original values of the fields that are hidden. Most uploads have none.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secrets {
    metadata: Metadata,
    owner_key: Option<String>,
}

impl fmt::Debug for Secrets {
    /// Prints no fields, so that debug output cannot reveal a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl UploadInfo {
    /// Creates an `UploadInfo` with this metadata, and hides the secrets in it.
    pub fn with_metadata(mut metadata: Metadata) -> Self {
        let mut secrets = Secrets::default();
        for (key, value) in &mut metadata {
            if let Some(hidden) = hide_value(key, value) {
                secrets.metadata.insert(key.clone(), std::mem::replace(value, hidden));
            }
        }
        Self { file_name: file_name(&metadata), metadata, secrets, ..Self::default() }
    }

    /// Sets [`UploadInfo::owner_key`], which identifies the user who owns the upload. Hides any
    /// secret in that key.
    pub fn with_owner_key(mut self, owner_key: Option<String>) -> Self {
        match owner_key.as_deref().and_then(|key| hide_value("owner", key)) {
            Some(hidden) => (self.owner_key, self.secrets.owner_key) = (Some(hidden), owner_key),
            None => self.owner_key = owner_key,
        }
        self
    }

    /// Returns the original metadata and owner key, including secrets. Never print the values.
    pub(crate) fn entries_for_search(&self) -> impl Iterator<Item = (&str, &str)> {
        let owner_key = self.secrets.owner_key.as_ref().or(self.owner_key.as_ref());
        let metadata = self.metadata.iter().map(|(key, value)| {
            (key.as_str(), self.secrets.metadata.get(key).unwrap_or(value).as_str())
        });
        // The owner key comes first, because a client could send metadata with the same key.
        owner_key.map(|value| ("owner_key", value.as_str())).into_iter().chain(metadata)
    }

    /// Returns a copy that is safe to store permanently. The only metadata in the copy is the file
    /// name. Secrets are hidden in the copy, even if they were revealed in `self`.
    pub(crate) fn for_audit_log(&self) -> Self {
        let entry = file_name_entry(&self.metadata).map(|(key, name)| (key.clone(), name.clone()));
        let Self { file_name, owner_key, metadata, .. } =
            Self::with_metadata(Metadata::from_iter(entry)).with_owner_key(self.owner_key.clone());
        Self { file_name, owner_key, metadata, secrets: Secrets::default(), ..self.clone() }
    }
}

impl Upload {
    /// Replaces the hidden values with the original ones, for an operator who asked to see them.
    pub(crate) fn reveal_secrets(&mut self) {
        let Ok(info) = &mut self.info else { return };
        let Secrets { metadata, owner_key } = std::mem::take(&mut info.secrets);
        info.metadata.extend(metadata);
        info.file_name = file_name(&info.metadata);
        info.owner_key = owner_key.or(info.owner_key.take());
    }
}

/// Returns the file name that the client sent in `metadata`, if any.
fn file_name(metadata: &Metadata) -> Option<String> {
    file_name_entry(metadata).map(|(_, name)| name.clone())
}

/// Returns the key and value of the first of the [`FILE_NAME_KEYS`] whose value is not empty.
fn file_name_entry(metadata: &Metadata) -> Option<(&String, &String)> {
    let mut entries = FILE_NAME_KEYS.iter().filter_map(|key| metadata.get_key_value(*key));
    entries.find(|(_, name)| !name.is_empty())
}
