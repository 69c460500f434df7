//! Upload ids: from what an operator has at hand to the name that the servers use on storage.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;

use super::name;

/// A file name holds 255 bytes, and `.mutex` is the longest suffix that we add.
const MAX_ID_BYTES: usize = 249;
pub(super) const MAX_INPUT_BYTES: usize = 4096;

/// An upload's id as it is spelt on storage. It is safe to put in a path or a key: no part of it
/// is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct UploadId(String);

/// Why a text names no upload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidId {
    /// Nothing is left once white space is trimmed.
    #[error("it is empty")]
    Empty,
    /// No file can have such a name.
    #[error("it is longer than {MAX_ID_BYTES} bytes")]
    TooLong,
    /// It holds a character that a path or a URL would change.
    #[error("it holds a control character or a backslash")]
    Character,
    /// It could lead out of the store.
    #[error("a part of it is empty or starts with a dot")]
    Segment,
}

impl UploadId {
    /// The id whose name on storage is exactly `name`.
    pub fn new(name: &str) -> Result<Self, InvalidId> {
        if name.is_empty() {
            Err(InvalidId::Empty)
        } else if name.len() > MAX_ID_BYTES {
            Err(InvalidId::TooLong)
        } else if name.contains(|c: char| c.is_control() || c == '\\') {
            Err(InvalidId::Character)
        } else if name.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            Err(InvalidId::Segment)
        } else {
            Ok(Self(name.to_owned()))
        }
    }

    /// The ids that an operator may mean by `text`, the likeliest first. Never empty.
    pub(crate) fn read(text: &str, spelling: IdSpelling) -> Result<Vec<Self>, InvalidId> {
        let pasted = Pasted::new(text)?;
        let SpelledId { on_storage, as_written } = spelling(&pasted);
        // Encoding makes a name longer, so one from a listing may fit only as it stands.
        let likeliest = match Self::new(&on_storage) {
            Err(InvalidId::TooLong) => Self::new(as_written)?,
            likeliest => likeliest?,
        };
        let mut readings = vec![likeliest];
        for other in [as_written, pasted.path].into_iter().flat_map(Self::new) {
            if !readings.contains(&other) {
                readings.push(other);
            }
        }
        Ok(readings)
    }

    /// The name on storage.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UploadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a server turns what an operator has pasted into an id.
pub type IdSpelling = for<'a> fn(&Pasted<'a>) -> SpelledId<'a>;

/// What an operator has pasted, trimmed to the parts that may hold an id.
pub struct Pasted<'a> {
    /// The text without quotes, or a URL's path.
    pub path: &'a str,
    /// The path without the suffix of a lock, a stop signal or the like.
    pub stem: &'a str,
    /// The stem's last part.
    pub last: &'a str,
    pub is_url: bool,
}

/// An id as one server spells it.
pub struct SpelledId<'a> {
    pub on_storage: String,
    /// The part of the text that it was made from.
    pub as_written: &'a str,
}

impl<'a> Pasted<'a> {
    /// A text that is all id.
    pub(super) fn bare(id: &'a str) -> Self {
        Self { path: id, stem: id, last: id, is_url: false }
    }

    fn new(text: &'a str) -> Result<Self, InvalidId> {
        if text.len() > MAX_INPUT_BYTES {
            return Err(InvalidId::TooLong);
        }
        let text = text.trim().trim_matches(['"', '\'']).trim();
        if text.contains(char::is_control) {
            return Err(InvalidId::Character);
        }
        let after_scheme = text.split_once("://").map(|(_, rest)| rest);
        let path = after_scheme.map_or(text, url_path);
        if path.split('/').any(|part| part == "..") {
            return Err(InvalidId::Segment);
        }
        let path = path.trim_end_matches('/');
        let entry = path.strip_suffix("/lease.json").unwrap_or(path);
        let stem = name::split(entry).map_or(entry, |(stem, _)| stem);
        let last = stem.rsplit('/').next().unwrap_or(stem);
        Ok(Self { path, stem, last, is_url: after_scheme.is_some() })
    }
}

/// The path of `host/path?query#fragment`. A URL parser would decode and resolve it.
pub(super) fn url_path(after_scheme: &str) -> &str {
    let end = after_scheme.find(['?', '#']).unwrap_or(after_scheme.len());
    let address = &after_scheme[..end];
    address.find('/').map_or("", |start| &address[start..])
}

pub(crate) fn is_uuid(text: &str) -> bool {
    matches!(text.len(), 32 | 36) && Uuid::try_parse(text).is_ok()
}

pub(crate) fn lower_case_uuid(text: &str) -> String {
    if is_uuid(text) { text.to_ascii_lowercase() } else { text.to_owned() }
}
