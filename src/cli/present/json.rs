//! The JSON records that several commands print. Scripts depend on every field.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::text::is_unsafe;
use crate::engine::ScanCounts;
use crate::lock::secrets::hide_in_url;
use crate::lock::{
    Artifact, Lease, Mechanism, Metadata, Mode, Owner, Span, State, Timestamp, Upload, UploadId,
    Verdict,
};
use crate::store::Profile;

/// The last ASCII character.
const DEL: u8 = 0x7f;

/// Appends `record` to `buffer` as one line of JSON, and escapes the characters that could control
/// a terminal.
pub fn append_line(buffer: &mut Vec<u8>, record: &impl Serialize) {
    let start = buffer.len();
    serde_json::to_writer(&mut *buffer, record).expect("our records always serialize");
    // `serde_json` has already escaped every unsafe character below DEL. A fold is faster here than
    // a search, because the compiler can then check many bytes at once.
    if buffer[start..].iter().fold(0, |highest, &byte| byte.max(highest)) >= DEL {
        let line = escape_unsafe(&String::from_utf8_lossy(&buffer[start..]));
        buffer.splice(start.., line.into_bytes());
    }
    buffer.push(b'\n');
}

/// Replaces each unsafe character with a `\u` escape. JSON allows DEL, the C1 control characters,
/// the Unicode line separators and the text direction marks in a string, but a terminal obeys them.
fn escape_unsafe(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Formats a time in RFC 3339. `None` becomes null in the JSON output.
pub fn time(at: impl Into<Option<Timestamp>>) -> Option<String> {
    at.into()?.to_rfc3339()
}

/// Converts a duration to milliseconds. `None` becomes null in the JSON output.
pub fn millis(duration: impl Into<Option<std::time::Duration>>) -> Option<i64> {
    duration.into().map(|duration| Span(duration).millis())
}

/// The JSON record of an artifact (one entry of a store, such as a lock) and its verdict (the state
/// that we found it in, and the reason).
#[derive(Serialize)]
pub struct ArtifactRecord<'a, More = ()> {
    r#type: &'static str,
    store: &'a str,
    id: Option<&'a UploadId>,
    kind: &'static str,
    mechanism: Option<&'static str>,
    state: &'static str,
    reason: &'a str,
    holder: Option<String>,
    acquired_at: Option<String>,
    expires_at: Option<String>,
    age_ms: Option<i64>,
    path: String,
    written_at: Option<String>,
    pid: Option<i32>,
    request_uri: Option<Cow<'a, str>>,
    owners: Vec<OwnerRecord<'a>>,
    #[serde(flatten)]
    more: More,
}

impl<'a, More> ArtifactRecord<'a, More> {
    /// Creates the record. `more` contains extra fields that are specific to the command.
    pub fn new(
        store: &'a Profile,
        artifact: &'a Artifact,
        verdict: &'a Verdict,
        more: More,
    ) -> Self {
        Self {
            r#type: "artifact",
            store: &store.address,
            id: artifact.id.as_ref(),
            kind: artifact.kind.as_str(),
            mechanism: artifact.mechanism.map(Mechanism::as_str),
            state: verdict.state.as_str(),
            reason: &verdict.reason,
            holder: artifact.holder(),
            acquired_at: time(artifact.acquired_at()),
            expires_at: time(artifact.expires_at()),
            age_ms: millis(artifact.age()),
            path: store.path(artifact),
            written_at: time(artifact.written_at),
            pid: artifact.pid(),
            request_uri: artifact.lease().and_then(|lease| request_uri(store, lease)),
            owners: owners(artifact.owners()),
            more,
        }
    }
}

/// Returns the request URL that a lease (a lock with an expiry time) records. Secrets in the URL
/// are hidden, unless `--show-secrets` was given. The `Lease` itself keeps the real URL, because it
/// may be written back to the store.
pub fn request_uri<'a>(store: &Profile, lease: &'a Lease) -> Option<Cow<'a, str>> {
    let uri = lease.request_uri.as_deref()?;
    Some(if store.shows_secrets { uri.into() } else { hide_in_url(uri) })
}

/// The JSON record of one hold, which is a lock that an operator took with `tuslock hold`.
#[derive(Serialize)]
pub struct OwnerRecord<'a> {
    hold: &'a str,
    user: &'a str,
    host: &'a str,
    mode: Mode,
    reason: Option<&'a str>,
    since: Option<String>,
    expires_at: Option<String>,
    /// Whether the hold stays in the store after its process has exited.
    durable: bool,
    attached: bool,
}

impl OwnerRecord<'_> {
    /// Formats the owner as `user@host (mode)`.
    pub fn in_brief(&self) -> String {
        format!("{}@{} ({})", self.user, self.host, self.mode)
    }
}

/// Converts the owners of a lock (the operators' holds that share it) to their JSON records.
pub fn owners(owners: &[Owner]) -> Vec<OwnerRecord<'_>> {
    let records = owners.iter().map(|owner| OwnerRecord {
        hold: &owner.hold,
        user: &owner.user,
        host: &owner.host,
        mode: owner.mode,
        reason: owner.reason.as_deref(),
        since: time(owner.since),
        expires_at: time(owner.expires_at()),
        durable: owner.durable_until.is_some(),
        attached: owner.session.is_some(),
    });
    records.collect()
}

/// The fields that describe an upload. Several kinds of record include them.
#[derive(Serialize)]
pub struct UploadFields<'a> {
    offset: Option<u64>,
    length: Option<u64>,
    percent: Option<f64>,
    file_name: Option<&'a str>,
    owner_key: Option<&'a str>,
    expires_at: Option<String>,
    last_bytes_at: Option<String>,
    damage: Option<String>,
    metadata: &'a Metadata,
}

impl<'a> From<&'a Upload> for UploadFields<'a> {
    fn from(upload: &'a Upload) -> Self {
        Some(upload).into()
    }
}

impl<'a> From<Option<&'a Upload>> for UploadFields<'a> {
    /// Collects the fields of `upload`. If it is `None`, the metadata is empty and all other fields
    /// are null.
    fn from(upload: Option<&'a Upload>) -> Self {
        static NO_METADATA: Metadata = Metadata::new();
        let info = upload.and_then(|upload| upload.info.as_ref().ok());
        let damage = upload.and_then(|upload| upload.info.as_ref().err());
        Self {
            offset: upload.and_then(Upload::offset),
            length: upload.and_then(Upload::length),
            percent: upload.and_then(Upload::percent),
            file_name: info.and_then(|info| info.file_name.as_deref()),
            owner_key: info.and_then(|info| info.owner_key.as_deref()),
            expires_at: time(info.and_then(|info| info.expires_at)),
            last_bytes_at: time(upload.and_then(|upload| upload.last_bytes_at)),
            damage: damage.map(|damage| format!("the info file {damage}")),
            metadata: info.map_or(&NO_METADATA, |info| &info.metadata),
        }
    }
}

/// The number of artifacts in each state, including states with a count of zero.
pub struct Counts(pub [u64; State::ALL.len()]);

impl Counts {
    /// Formats the counts, such as `2 held, 1 stale`. Returns `None` if all counts are zero.
    pub fn in_words(&self) -> Option<String> {
        let nonzero = self.0.iter().zip(State::ALL).filter(|(count, _)| **count > 0);
        let words: Vec<_> =
            nonzero.map(|(count, state)| format!("{count} {}", state.as_str())).collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}

impl From<&ScanCounts> for Counts {
    fn from(counts: &ScanCounts) -> Self {
        Self(State::ALL.map(|state| counts.count(state)))
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (count, state) in self.0.iter().zip(State::ALL) {
            map.serialize_entry(state.as_str(), count)?;
        }
        map.end()
    }
}

/// The JSON record with the number of artifacts in each state, and the number of errors.
#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary<More = ()> {
    #[serde(flatten)]
    pub counts: Counts,
    pub errors: u64,
    #[serde(flatten)]
    pub more: More,
}
