//! Upload ids, in the form that servers use on storage.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;

/// The longest valid id. A file name can have at most 255 bytes, and 6 of them are needed for
/// `.mutex`, the longest suffix that we add to an id.
const MAX_ID_BYTES: usize = 249;
/// A random id has at least this many characters.
pub(crate) const MIN_RANDOM_LENGTH: usize = 32;

/// An upload's id, as it is written on storage. The id is safe to use in a path or an object key,
/// because none of its segments is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct UploadId(String);

/// Why a text is not a valid upload id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidId {
    /// The text is empty after white space is trimmed.
    #[error("it is empty")]
    Empty,
    /// The id is too long for a file name.
    #[error("it is longer than {MAX_ID_BYTES} bytes")]
    TooLong,
    /// The id contains a control character or a backslash, which could be changed in a path or a
    /// URL.
    #[error("it contains a control character or a backslash")]
    Character,
    /// A segment of the id is empty, `.` or `..`, so a path could lead outside the store.
    #[error("one of its path segments is empty, '.' or '..'")]
    Segment,
}

impl UploadId {
    /// Creates the id whose name on storage is exactly `name`. Fails if that name is not safe.
    pub fn new(name: &str) -> Result<Self, InvalidId> {
        if name.is_empty() {
            Err(InvalidId::Empty)
        } else if name.len() > MAX_ID_BYTES {
            Err(InvalidId::TooLong)
        } else if name.contains(|c: char| c.is_control() || c == '\\') {
            Err(InvalidId::Character)
        } else if name.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            Err(InvalidId::Segment)
        } else {
            Ok(Self(name.to_owned()))
        }
    }

    /// Creates an id that can stand for `name` in a message, although `name` is not a valid id. No
    /// upload has the new id.
    pub(crate) fn standing_for(name: &str) -> Self {
        let replace =
            |c: char| if c.is_control() || c == '\\' { char::REPLACEMENT_CHARACTER } else { c };
        let name: String = name.chars().map(replace).collect();
        Self(format!("{}…", &name[..name.floor_char_boundary(MAX_ID_BYTES - '…'.len_utf8())]))
    }

    /// Whether the id starts with a dot. Only tusd can have such an id. In another server's store,
    /// an entry with such a name belongs to the file system or to tuslock.
    pub(crate) fn is_hidden(&self) -> bool {
        self.0.starts_with('.')
    }

    /// Returns the id as it is written on storage.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UploadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether `text` is a UUID, with or without dashes. Forms with braces or `urn:` do not count.
pub(crate) fn is_uuid(text: &str) -> bool {
    matches!(text.len(), 32 | 36) && Uuid::try_parse(text).is_ok()
}

/// Whether `id`, after any folders, starts with random hex digits, as the ids that servers generate
/// do.
pub(crate) fn is_random(id: &str) -> bool {
    let name = id.rsplit('/').next().unwrap_or(id);
    name.get(..MIN_RANDOM_LENGTH).is_some_and(is_hex)
}

/// Whether `text` has only hex digits and dashes.
fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Converts `text` to lower case if it is a UUID. Any other text is returned unchanged.
pub(crate) fn lower_case_uuid(text: &str) -> String {
    if is_uuid(text) { text.to_ascii_lowercase() } else { text.to_owned() }
}

/// Converts `text` to lower case if it has only hex digits and dashes, as the start of a UUID does.
/// Any other text is returned unchanged.
pub(crate) fn lower_case_hex(text: &str) -> String {
    if is_hex(text) { text.to_ascii_lowercase() } else { text.to_owned() }
}
