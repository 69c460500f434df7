//! tuspyserver's info file, `<id>.info`. The server saves the offset in it only when a PATCH ends.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::lock::{InfoDamage, Metadata, ReasonToKeep, Timestamp, UploadInfo, read_json};
use crate::providers::folder::Record;
use crate::sys::{Folder, found};

/// The fields that we know about but do not use. A field is unknown if it is neither in this list
/// nor in [`Info`]. `prune` (the command that deletes old uploads) keeps an upload with an unknown
/// field. We cannot tell whether such a field makes the deletion unsafe.
const OTHER_FIELDS: [&str; 5] =
    ["created_at", "error", "is_partial", "upload_chunk_size", "upload_part"];

/// The contents of `<id>.info`.
#[derive(Deserialize)]
struct Info {
    metadata: Metadata,
    size: Option<u64>,
    offset: u64,
    #[serde(default)]
    expires: Value,
    #[serde(default)]
    is_final: bool,
    #[serde(default)]
    defer_length: bool,
    partial_uploads: Option<Vec<String>>,
    /// The names of all other fields in the file.
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// Whether `bytes` looks like an info file of tuspyserver.
pub(super) fn is_info(bytes: &[u8]) -> bool {
    // Other servers, such as rustus, write similar fields. But they also write the id.
    read_json(bytes).is_ok_and(|info: Info| {
        info.others.contains_key("created_at") && !info.others.contains_key("id")
    })
}

/// Reads the info file `name`. Returns `None` if the file does not exist.
pub(super) fn read(uploads: &Folder, name: &str) -> io::Result<Option<Record>> {
    let file = found(uploads.read(name, UploadInfo::MAX_BYTES))?;
    let Some((stat, content)) = file else { return Ok(None) };
    let stored = content.ok_or(InfoDamage::Oversized).and_then(|bytes| read_json::<Info>(&bytes));
    let objection = stored.as_ref().ok().and_then(Info::objection);
    let info = stored.map(Info::into_upload_info);
    Ok(Some(Record { info, written_at: stat.modified, objection }))
}

impl Info {
    /// Returns when the upload expires, or `None` if `expires` is not an HTTP date.
    fn expires_at(&self) -> Option<Timestamp> {
        httpdate::parse_http_date(self.expires.as_str()?).ok().map(Timestamp::from)
    }

    /// Returns a reason why `prune` must not delete the upload, or `None` if the info file gives no
    /// such reason. `is_final` means that the upload is a concatenation of other uploads.
    fn objection(&self) -> Option<ReasonToKeep> {
        let has_unknown_field = self.others.keys().any(|it| !OTHER_FIELDS.contains(&it.as_str()));
        let has_unknown_expiry = !self.expires.is_null() && self.expires_at().is_none();
        if self.is_final {
            Some(ReasonToKeep::Concatenation)
        } else if self.size.is_none() && !self.defer_length {
            Some(ReasonToKeep::NoLength)
        } else {
            (has_unknown_field || has_unknown_expiry).then_some(ReasonToKeep::NotUnderstood)
        }
    }

    /// Converts tuspyserver's fields to the form that tuslock uses for every server.
    fn into_upload_info(self) -> UploadInfo {
        UploadInfo {
            offset: Some(self.offset),
            length: self.size,
            expires_at: self.expires_at(),
            joined_from: self.partial_uploads.unwrap_or_default(),
            ..UploadInfo::with_metadata(self.metadata)
        }
    }
}
