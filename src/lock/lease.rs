//! The JSON format of a lease, which is the same on disk and on S3. A lease is a lock that expires
//! unless its holder renews it.

use std::fmt;
use std::time::Duration;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{OwnerList, Span, Timestamp};

/// The request URI of a placeholder lease. tuslock writes such a lease while it removes a lock. See
/// [`Lease::stand_in`].
const STAND_IN_URI: &str = "tuslock:removing";

/// A lease, as its holder wrote it.
///
/// The stored JSON also contains file paths. This type leaves them out, because they refer to the
/// mounts of another machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The holder id, a new random value each time the lock is taken. This id is all that
    /// identifies the holder, because servers record no host or pid.
    pub holder: Option<String>,
    /// The URI of the request that took the lock.
    pub request_uri: Option<String>,
    /// How long the lease lasts after each renewal.
    pub duration: Option<Duration>,
    /// When the lock was taken, by the holder's clock.
    pub acquired_at: Option<Timestamp>,
    /// When the lease expires, by the holder's clock. Servers treat a lease that has no expiry as
    /// expired.
    pub expires_at: Option<Timestamp>,
    /// The operators who share this lease, if operators took it with tuslock. `None` for a server's
    /// lease.
    pub owner_list: Option<Box<OwnerList>>,
    /// Whether the lease has the field names of early server builds. Those builds changed a lease
    /// without checking who held the lease. They also did not take the mutex, the entry that lets
    /// only one process change a lease at a time.
    pub is_early_format: bool,
}

/// The JSON object that tuslock writes for a lease. The Java server's fields come first, in the
/// order in which that server writes them. The last field is our own, and the Java server ignores
/// it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    holder_id: Option<&'a str>,
    request_uri: Option<&'a str>,
    lease_duration_ms: i64,
    acquired_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    lock_path: &'a str,
    stop_path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tuslock: Option<&'a OwnerList>,
}

/// The JSON keys of a lease, from all known server versions and from tuslock itself.
#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Key {
    HolderId,
    RequestUri,
    LeaseDurationMs,
    AcquiredAt,
    ExpiresAt,
    Tuslock,
    Holder,
    UploadUri,
    #[serde(alias = "lockKey")]
    StoragePath,
    #[serde(alias = "stopPath")]
    LockPath,
    #[serde(other)]
    Other,
}

/// The raw JSON value of each [`Key`], in an array that is indexed by the key. If a key is
/// repeated, its last value is kept. A derived `Deserialize` is not used, because it would reject a
/// repeated key.
#[derive(Default)]
struct Fields<'a>([Option<&'a str>; Key::Other as usize + 1]);

impl<'a> Fields<'a> {
    /// Parses the first JSON value in `text`, and ignores anything after it. Fails if that value is
    /// missing, is `null` or is not a valid object.
    fn parse(text: &'a str) -> Result<Self, Damage> {
        match serde_json::Deserializer::from_str(text).into_iter().next() {
            None | Some(Ok(None)) => Err(Damage::Empty),
            Some(Err(_)) => Err(Damage::Torn),
            Some(Ok(Some(fields))) => Ok(fields),
        }
    }
}

/// Whether the JSON object has a key that we do not know, or an expiry that is a string. The Java
/// server writes neither, so another kind of server may have written the object.
pub(super) fn has_unknown_fields(bytes: &[u8]) -> bool {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let is_unknown = |Fields(values): Fields| {
        values[Key::Other as usize].is_some()
            || values[Key::ExpiresAt as usize].is_some_and(is_json_string)
    };
    Fields::parse(&text).is_ok_and(is_unknown)
}

/// Whether the raw JSON value is a string.
fn is_json_string(json: &str) -> bool {
    json.starts_with('"')
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a lease")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Key, &RawValue>()? {
            self.0[key as usize] = Some(value.get());
        }
        Ok(self)
    }
}

impl Lease {
    /// The maximum number of bytes that are read from a lease. A server's lease is about 400 bytes.
    pub const MAX_BYTES: usize = 64 * 1024;

    /// Creates the lease that `holder` takes at `now`.
    pub fn new(holder: String, request_uri: String, now: Timestamp, duration: Duration) -> Self {
        Self {
            holder: Some(holder),
            request_uri: Some(request_uri),
            duration: Some(duration),
            acquired_at: Some(now),
            expires_at: Some(now + duration),
            owner_list: None,
            is_early_format: false,
        }
    }

    /// Creates a placeholder lease, which stops others from taking a lock while we delete it.
    pub(crate) fn stand_in(holder: String, now: Timestamp, duration: Duration) -> Self {
        Self::new(holder, STAND_IN_URI.into(), now, duration)
    }

    /// Whether this is the placeholder lease that tuslock writes while it removes a lock. See
    /// [`Lease::stand_in`].
    pub(crate) fn is_stand_in(&self) -> bool {
        self.request_uri.as_deref() == Some(STAND_IN_URI)
    }

    /// Parses a lease from any server version.
    ///
    /// The parser is at least as tolerant as the Java server's parser. If a server treats a lease
    /// as live, that lease must never look damaged to us. So a number may be quoted or be a float,
    /// the last value of a repeated key is used, and text after the object is ignored.
    pub fn parse(bytes: &[u8]) -> Result<Self, Damage> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let fields = Fields::parse(&text)?;
        let field = |key: Key| fields.0[key as usize];
        let time = |key| field(key).and_then(parse_integer).map(Timestamp::from_millis);
        let early_keys = [Key::Holder, Key::UploadUri, Key::StoragePath];
        Ok(Self {
            holder: field(Key::HolderId).or(field(Key::Holder)).and_then(parse_string),
            request_uri: field(Key::RequestUri).or(field(Key::UploadUri)).and_then(parse_string),
            duration: field(Key::LeaseDurationMs)
                .and_then(parse_integer)
                .and_then(|millis| millis.try_into().ok())
                .map(Duration::from_millis),
            acquired_at: time(Key::AcquiredAt),
            expires_at: time(Key::ExpiresAt),
            owner_list: field(Key::Tuslock).and_then(OwnerList::parse).map(Box::new),
            is_early_format: early_keys.into_iter().any(|key| field(key).is_some()),
        })
    }

    /// Serializes the lease in the format that a Java server writes and reads.
    pub fn to_json(&self, lock_path: &str, stop_path: &str) -> Vec<u8> {
        let stored = Stored {
            holder_id: self.holder.as_deref(),
            request_uri: self.request_uri.as_deref(),
            lease_duration_ms: Span(self.duration.unwrap_or_default()).millis(),
            acquired_at: self.acquired_at,
            expires_at: self.expires_at,
            lock_path,
            stop_path,
            tuslock: self.owner_list.as_deref(),
        };
        serde_json::to_vec(&stored).expect("strings and numbers always serialize")
    }
}

/// Converts a raw JSON value to a string. Returns `None` for `null`. A value of another type is
/// returned as its JSON text.
fn parse_string(json: &str) -> Option<String> {
    if is_json_string(json) && !json.contains('\\') {
        return Some(json[1..json.len() - 1].into());
    }
    match serde_json::from_str(json) {
        Ok(text) => text,
        // The Java server accepts a number or a boolean here and uses its text, so we do the same.
        Err(_) => Some(json.to_owned()),
    }
}

/// Converts a raw JSON value to an integer. The number may be quoted, and a fraction is dropped.
/// Returns `None` if the value is not a number.
fn parse_integer(json: &str) -> Option<i64> {
    let unquoted = if json.starts_with('"') { parse_string(json) } else { None };
    let digits = unquoted.as_deref().map_or(json, str::trim);
    if let Ok(integer) = digits.parse() {
        return Some(integer);
    }
    let float: f64 = digits.parse().ok()?;
    Some(float as i64)
}

/// Why a lease cannot be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// There is no `lease.json`.
    Missing,
    /// The file is empty, for example after a power loss.
    Empty,
    /// The content is not a valid JSON object, for example after an incomplete write.
    Torn,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::Empty => "empty",
            Self::Torn => "corrupt",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;

    #[test]
    fn writes_what_java_writes() {
        let now = Timestamp::from_millis(1000);
        let lease = Lease::new("h".into(), "/files/a".into(), now, Duration::from_secs(30));
        let json = lease.to_json("locks/a.lock", "locks/a.stop");
        assert_eq!(
            String::from_utf8_lossy(&json),
            r#"{"holderId":"h","requestUri":"/files/a","leaseDurationMs":30000,"acquiredAt":1000,"expiresAt":31000,"lockPath":"locks/a.lock","stopPath":"locks/a.stop"}"#
        );
        assert_eq!(Lease::parse(&json), Ok(lease));
    }

    #[test]
    fn what_java_reads_as_live_keeps_its_expiry() {
        let deep = format!(r#"{{"x":{}{},"expiresAt":9000}}"#, "[".repeat(500), "]".repeat(500));
        for json in [
            r#"{"expiresAt":"9000"}"#,
            r#"{"expiresAt":" 9000 "}"#,
            r#"{"expiresAt":9000.7}"#,
            r#"{"expiresAt":9e3}"#,
            "\u{feff}{\"expiresAt\":9000}",
            r#"{"expiresAt":9000} and more"#,
            r#"{"expiresAt":1,"expiresAt":9000}"#,
            r#"{"holderId":7,"requestUri":"\ud800","expiresAt":9000}"#,
            r#"{"expiresAt":9000,"tuslock":{"version":99}}"#,
            &deep,
        ] {
            let expiry = Lease::parse(json.as_bytes()).map(|lease| lease.expires_at);
            assert_eq!(expiry, Ok(Some(Timestamp::from_millis(9000))), "{json}");
        }
    }

    #[test]
    fn reads_the_older_spellings() {
        let lease = Lease::parse(br#"{"holder":"h","uploadUri":"/u","expiresAt":1}"#).unwrap();
        assert_eq!(lease.holder.as_deref(), Some("h"));
        assert_eq!(lease.request_uri.as_deref(), Some("/u"));
    }

    #[test]
    fn tells_empty_from_torn() {
        assert_eq!(Lease::parse(b""), Err(Damage::Empty));
        assert_eq!(Lease::parse(b"null"), Err(Damage::Empty));
        assert_eq!(Lease::parse(br#"{"expiresAt":9"#), Err(Damage::Torn));
        assert_eq!(Lease::parse(b"[1]"), Err(Damage::Torn));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn bytes_that_open_no_object_are_never_a_lease(bytes: Vec<u8>) {
            prop_assert!(Lease::parse(&bytes).is_err() || bytes.contains(&b'{'), "read as a lease");
        }

        #[test]
        fn any_holder_and_expiry_survive_a_round_trip(holder: String, millis: i64) {
            let lease = Lease::new(holder, "/".into(), Timestamp::from_millis(millis), Duration::ZERO);
            prop_assert_eq!(Lease::parse(&lease.to_json("", "")), Ok(lease));
        }
    }
}
