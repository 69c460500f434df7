//! Converts the text that an operator has pasted to the id that a server uses on storage.

use super::{InvalidId, UploadId, name};

/// The longest pasted text in which we look for an id.
pub(super) const MAX_INPUT_BYTES: usize = 4096;

impl UploadId {
    /// Returns the ids that an operator may mean by `text`, with the most likely id first. The list
    /// is never empty. `spelling` applies the server's rules for naming uploads. Fails if the most
    /// likely id is not valid.
    pub(crate) fn read(text: &str, spelling: IdSpelling) -> Result<Vec<Self>, InvalidId> {
        let pasted = Pasted::new(text)?;
        let SpelledId { on_storage, as_written } = spelling(&pasted);
        // Some servers encode an id, which makes it longer. If the encoded id is too long, the
        // operator may have copied an already encoded name from a listing. So we use the text as it
        // was written.
        let likeliest = match Self::new(&on_storage) {
            Err(InvalidId::TooLong) => Self::new(as_written)?,
            likeliest => likeliest?,
        };
        let mut candidates = vec![likeliest];
        for other in [as_written, pasted.path].into_iter().flat_map(Self::new) {
            if !candidates.contains(&other) {
                candidates.push(other);
            }
        }
        Ok(candidates)
    }
}

/// A function that converts pasted text to an id, by the naming rules of one kind of server.
pub type IdSpelling = for<'a> fn(&Pasted<'a>) -> SpelledId<'a>;

/// The parts of an operator's pasted text that may contain an id.
pub struct Pasted<'a> {
    /// The text without its surrounding quotes. For a URL, only the path.
    pub path: &'a str,
    /// `path` without a suffix such as `.lock` or `.stop`.
    pub stem: &'a str,
    /// The part of `stem` after its last slash.
    pub last: &'a str,
    /// Whether the pasted text was a URL.
    pub is_url: bool,
}

/// An id, as one kind of server writes it.
pub struct SpelledId<'a> {
    /// The name that the server uses on storage.
    pub on_storage: String,
    /// The part of the pasted text from which `on_storage` was made.
    pub as_written: &'a str,
}

impl<'a> Pasted<'a> {
    /// Treats the whole text as the id, without trimming anything.
    pub(super) fn bare(id: &'a str) -> Self {
        Self { path: id, stem: id, last: id, is_url: false }
    }

    /// Splits pasted text into the parts that may be an id. Fails if the text is too long, contains
    /// a control character, or has a `..` segment.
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
        // The operator may have pasted the path of a lock, such as `<id>.lock/lease.json`. Remove
        // the file name and then the suffix, so that the id remains.
        let entry = path.strip_suffix("/lease.json").unwrap_or(path);
        let stem = name::split(entry).map_or(entry, |(stem, _)| stem);
        let last = stem.rsplit('/').next().unwrap_or(stem);
        Ok(Self { path, stem, last, is_url: after_scheme.is_some() })
    }
}

/// Takes the part of a URL after `://`, such as `host/path?query#fragment`, and returns its `/path`
/// unchanged. We do not use a URL parser, because it would decode the path and resolve `..`.
pub(super) fn url_path(after_scheme: &str) -> &str {
    let end = after_scheme.find(['?', '#']).unwrap_or(after_scheme.len());
    let address = &after_scheme[..end];
    address.find('/').map_or("", |start| &address[start..])
}
