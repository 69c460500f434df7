//! Upload ids: from what an operator has at hand to the name that the servers use on storage.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::Serialize;
use uuid::Uuid;

use super::name;

/// A file name holds 255 bytes, and `.mutex` is the longest suffix that we add.
const MAX_ID_BYTES: usize = 249;
const MAX_INPUT_BYTES: usize = 4096;

/// An upload's id as it is spelt on storage. It is safe to put in a path or a key: no part of it
/// is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct UploadId(String);

/// How a server turns an id into a name on storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdStyle {
    /// tus-java-server: form-encoded, unless it looks encoded already.
    Java,
    /// tusd: as it is, with `/` making folders.
    Tusd,
}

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
    ///
    /// `text` is an id, a UUID in upper case, an upload's URL, or a name or path from a listing.
    /// There are several readings where, say, `a.lock` may be a lock's name or an upload's id.
    pub fn readings(text: &str, style: IdStyle) -> Result<Vec<Self>, InvalidId> {
        if text.len() > MAX_INPUT_BYTES {
            return Err(InvalidId::TooLong);
        }
        let text = text.trim().trim_matches(['"', '\'']).trim();
        if text.contains(char::is_control) {
            return Err(InvalidId::Character);
        }
        let (path, is_url) = match text.split_once("://") {
            Some((_, rest)) => (url_path(rest), true),
            None => (text, false),
        };
        if path.split('/').any(|part| part == "..") {
            return Err(InvalidId::Segment);
        }
        let path = path.trim_end_matches('/');
        let entry = path.strip_suffix("/lease.json").unwrap_or(path);
        let stem = name::split(entry).map_or(entry, |(stem, _)| stem);
        let last = stem.rsplit('/').next().unwrap_or(stem);
        let is_path = is_url || stem.starts_with('/') || stem.contains("locks/") || is_uuid(last);

        let (likeliest, literal) = match style {
            IdStyle::Java if is_path => (java_name(&lower_case_uuid(last)), last),
            IdStyle::Java => (java_name(stem), stem),
            IdStyle::Tusd if is_url || stem.starts_with('/') => {
                let id = stem.split_once("/files/").map_or(last, |(_, id)| id);
                (lower_case_uuid(&percent_decode_str(id).decode_utf8_lossy()), id)
            }
            IdStyle::Tusd => (lower_case_uuid(stem), stem),
        };
        // Encoding makes a name longer, so one from a listing may fit only as it stands.
        let first = match Self::new(&likeliest) {
            Err(InvalidId::TooLong) => Self::new(literal),
            first => first,
        };
        let mut readings = vec![first?];
        for other in [literal, path].into_iter().flat_map(Self::new) {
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

    /// Whether a Java server could have chosen this name for a key below its prefix. It encodes
    /// every `/`, unless the id already looks encoded.
    pub(crate) fn is_java_key(&self) -> bool {
        !self.0.contains('/') || java_name(&self.0) == self.0
    }
}

impl fmt::Display for UploadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The path of `host/path?query#fragment`. A URL parser would decode and resolve it.
fn url_path(after_scheme: &str) -> &str {
    let end = after_scheme.find(['?', '#']).unwrap_or(after_scheme.len());
    let address = &after_scheme[..end];
    address.find('/').map_or("", |start| &address[start..])
}

fn is_uuid(text: &str) -> bool {
    matches!(text.len(), 32 | 36) && Uuid::try_parse(text).is_ok()
}

fn lower_case_uuid(text: &str) -> String {
    if is_uuid(text) { text.to_ascii_lowercase() } else { text.to_owned() }
}

/// Java form-decodes an id, and encodes it only if decoding worked and changed nothing.
fn java_name(id: &str) -> String {
    if !id.is_ascii() || id.contains(['%', '+']) {
        id.to_owned()
    } else {
        form_urlencoded::byte_serialize(id.as_bytes()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;

    const UUID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

    fn read(text: &str, style: IdStyle) -> String {
        UploadId::readings(text, style).unwrap()[0].to_string()
    }

    #[test]
    fn whatever_an_operator_has_at_hand_names_the_same_upload() {
        for text in [
            UUID.to_uppercase(),
            format!("  {UUID}\r\n"),
            format!("\"{UUID}\""),
            format!("https://tus.example/files/upload/{UUID}?token=a/b#top"),
            format!("http://tus.example:8080/{}/", UUID.to_uppercase()),
            format!("files/upload/{UUID}"),
            format!("{UUID}.stop"),
            format!("locks/{UUID}.lock"),
            format!("/mnt/tus/locks/{UUID}.lock/lease.json"),
            format!("{UUID}.lock.evicting.{UUID}"),
        ] {
            assert_eq!(read(&text, IdStyle::Java), UUID, "{text}");
        }
    }

    #[test]
    fn names_are_encoded_as_java_encodes_them() {
        for (id, name) in [
            ("a b", "a+b"),
            ("a/b", "a%2Fb"),
            ("~", "%7E"),
            ("a%2Fb", "a%2Fb"),
            ("x+y", "x+y"),
            ("50%", "50%"),
            ("é a", "é a"),
            ("v1.2*", "v1.2*"),
        ] {
            assert_eq!(read(id, IdStyle::Java), name);
        }
    }

    #[test]
    fn a_listed_name_that_is_too_long_to_encode_is_read_as_it_stands() {
        let name = "}".repeat(100);
        assert_eq!(read(&format!("{name}.stop"), IdStyle::Java), name);
    }

    #[test]
    fn tusd_ids_nest() {
        assert_eq!(read("http://h/files/acme/a%40b", IdStyle::Tusd), "acme/a@b");
        assert_eq!(read("acme/7.lock", IdStyle::Tusd), "acme/7");
    }

    #[test]
    fn an_id_that_ends_like_a_lock_is_a_later_reading() {
        let readings = UploadId::readings("a.lock", IdStyle::Java).unwrap();
        assert_eq!(readings, [UploadId("a".into()), UploadId("a.lock".into())]);
    }

    #[test]
    fn bad_ids_are_refused_with_their_cause() {
        for (text, cause) in [
            (" ", InvalidId::Empty),
            ("https://tus.example", InvalidId::Empty),
            ("../etc/passwd", InvalidId::Segment),
            (".hidden", InvalidId::Segment),
            ("a\u{1b}[31m", InvalidId::Character),
            ("a\nb", InvalidId::Character),
            (&"x".repeat(250), InvalidId::TooLong),
        ] {
            assert_eq!(UploadId::readings(text, IdStyle::Java), Err(cause), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_reading_leaves_the_store(text in r"([./\\%:é ]|\.\.|lock|://|\PC){0,12}", tusd: bool) {
            let style = if tusd { IdStyle::Tusd } else { IdStyle::Java };
            for id in UploadId::readings(&text, style).unwrap_or_default() {
                prop_assert!(id.as_str().split('/').all(|part| !["", ".", ".."].contains(&part)));
            }
        }
    }
}
