//! Formats the list of uploads, and the summary of how much space they use.

use comfy_table::Color;
use console::truncate_str;
use indicatif::HumanBytes;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::json::{self, UploadFields};
use super::{Cell, Column, List, count, printable, rows};
use crate::engine::uploads::{UploadState, UploadStatus, UploadTotal, Usage};
use crate::lock::secrets::HIDDEN;
use crate::lock::{Span, Upload, UploadId, UploadInfo};
use crate::store::{Error, Profile};

/// The maximum width of a file name or of the metadata in a table. A client may send megabytes of
/// metadata. The JSON output is not shortened.
const NOTE_WIDTH: usize = 120;
/// More entries of metadata than this cannot fit into that width.
const MAX_ENTRIES: usize = 30;

/// The JSON record of an upload.
#[derive(Serialize)]
pub struct Record<'a, More = ()> {
    r#type: &'static str,
    store: &'a str,
    id: &'a UploadId,
    state: &'static str,
    bytes: Option<u64>,
    idle_ms: Option<i64>,
    #[serde(flatten)]
    fields: UploadFields<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    more: More,
}

impl<'a, More> Record<'a, More> {
    /// Creates the record. `more` contains extra fields that are specific to the command.
    pub fn new(profile: &'a Profile, status: &'a UploadStatus, more: More) -> Self {
        Self {
            r#type: "upload",
            store: &profile.address,
            id: &status.id,
            state: status.state.as_str(),
            bytes: status.bytes,
            idle_ms: json::millis(status.idle()),
            fields: status.upload.as_ref().into(),
            error: status.failure.as_ref().map(ToString::to_string),
            more,
        }
    }

    /// Replaces the record's `error` field.
    pub fn with_error(self, error: Option<&Error>) -> Self {
        Self { error: error.map(ToString::to_string), ..self }
    }
}

/// The JSON record with the number and size of the uploads in each state.
pub struct Summary<'a> {
    pub usage: &'a Usage,
    pub errors: u64,
}

impl Serialize for Summary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", "summary")?;
        for (state, state_total) in self.usage.by_state() {
            map.serialize_entry(state.as_str(), &state_total)?;
        }
        let total = self.usage.total();
        map.serialize_entry("count", &total.count)?;
        map.serialize_entry("bytes", &total.bytes)?;
        map.serialize_entry("errors", &self.errors)?;
        map.end()
    }
}

impl From<UploadState> for Cell {
    fn from(state: UploadState) -> Self {
        let color = match state {
            UploadState::Stalled
            | UploadState::OffsetMismatch
            | UploadState::Damaged
            | UploadState::Unassembled => Color::Red,
            UploadState::Unknown | UploadState::NoData => Color::Yellow,
            UploadState::Held => Color::Cyan,
            UploadState::Uploading => Color::Green,
            UploadState::Paused | UploadState::Unfinished | UploadState::Complete => {
                return state.as_str().into();
            }
        };
        Self::colored(state.as_str(), color)
    }
}

/// Builds the table of uploads, with one row for each.
pub fn table(statuses: &[UploadStatus]) -> List {
    use Column::{File, Id, Note, Whole};
    let mut table = List::new(&[
        Id,
        Whole("STATE"),
        Whole("DONE"),
        Whole("SIZE"),
        Whole("IDLE"),
        File,
        Note("DETAILS"),
    ]);
    let common = statuses.iter().map(entries_of).reduce(|mut common, entries| {
        common.retain(|entry| entries.contains(entry));
        common
    });
    let common = common.unwrap_or_default();
    for status in statuses {
        table.push(vec![
            status.id.as_str().into(),
            status.state.into(),
            percent(status).into(),
            size(status).into(),
            status.idle().into(),
            title(status).into(),
            details(status, &common).into(),
        ]);
    }
    table
}

/// Like [`percent_of`], for an upload that may not have been read.
pub fn percent(status: &UploadStatus) -> Option<String> {
    status.upload.as_ref().and_then(percent_of)
}

/// Formats how much of the upload has arrived, rounded down, such as `42%`. Returns `None` if that
/// is unknown.
pub fn percent_of(upload: &Upload) -> Option<String> {
    Some(format!("{}%", upload.percent()?.floor()))
}

/// Formats the upload's size, such as `1.50 MiB`. Returns `None` if the size is unknown.
pub fn size(status: &UploadStatus) -> Option<String> {
    status.bytes.map(|bytes| HumanBytes(bytes).to_string())
}

/// Returns the upload's file name, or a description of the problem if the upload cannot be read.
pub fn title(status: &UploadStatus) -> String {
    if let Some(error) = &status.failure {
        return error.to_string();
    }
    let Some(upload) = &status.upload else { return "no such upload".into() };
    rows::file_name(upload).unwrap_or("-".into())
}

/// Returns the last column of an upload's row, which has its owner key and its other metadata. If
/// the upload's state is unknown, the column first says why. The `common` entries come last,
/// because the end of the column may be cut off.
fn details(status: &UploadStatus, common: &[String]) -> Option<String> {
    let doubtful_lock = status.lock.as_ref().filter(|_| status.state == UploadState::Unknown);
    let mut parts = Vec::from_iter(doubtful_lock.map(|lock| lock.verdict.reason.clone()));
    let mut entries = entries_of(status);
    entries.sort_by_key(|entry| common.contains(entry));
    parts.extend((!entries.is_empty()).then(|| shortened(&entries.join(", "))));
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Returns the upload's owner key and the first entries of its other metadata, as `key=value`.
fn entries_of(status: &UploadStatus) -> Vec<String> {
    let Some(info) = status.info() else { return Vec::new() };
    let owner_key = info.owner_key.as_ref().map(|key| format!("owner_key={key}"));
    owner_key.into_iter().chain(other_metadata(info)).take(MAX_ENTRIES).collect()
}

/// Returns each entry of the upload's metadata as `key=value`, except the file name.
pub fn other_metadata(info: &UploadInfo) -> impl Iterator<Item = String> {
    // Every secret value has been replaced by the same text, `HIDDEN`. So a hidden value can equal
    // a hidden file name although the real values differ.
    let is_the_file_name =
        |value: &str| value != HIDDEN && Some(value) == info.file_name.as_deref();
    let others = info.metadata.iter().filter(move |(_, value)| !is_the_file_name(value));
    others.map(|(key, value)| format!("{key}={value}"))
}

/// Escapes `text`, and then cuts it to [`NOTE_WIDTH`]. Escaping must come first, because the width
/// of text with terminal control codes cannot be measured.
pub fn shortened(text: &str) -> String {
    truncate_str(&printable(text), NOTE_WIDTH, "…").into_owned()
}

/// Formats a total, such as `3 uploads, 1.50 MiB`.
pub fn amount(total: UploadTotal) -> String {
    format!("{}, {}", count(total.count, "upload"), HumanBytes(total.bytes))
}

/// Builds the table with the number and size of the uploads in each state. Below the paused uploads
/// (unfinished, and not locked), it says how many of them have been idle for 1, 7 and 30 days.
pub fn usage_table(usage: &Usage) -> List {
    let mut table = List::new(&["STATE", "UPLOADS", "SIZE"].map(Column::Whole));
    let mut add = |label: Cell, UploadTotal { count, bytes }| {
        table.push(vec![label, count.to_string().into(), HumanBytes(bytes).to_string().into()]);
    };
    let mut pauses = usage.paused_for().filter(|(_, total)| total.count > 0).fuse();
    for (state, total) in usage.by_state().filter(|(_, total)| total.count > 0) {
        add(state.into(), total);
        if state.is_resting() {
            for (idle, total) in pauses.by_ref() {
                add(format!("  idle for {} or more", Span(idle)).into(), total);
            }
        }
    }
    table
}

/// Formats one line with the total of the uploads and the number in each state. `is_filtered` says
/// whether the operator selected only some uploads, which changes the text for an empty result.
pub fn summary_line(usage: &Usage, profile: &Profile, is_filtered: bool) -> String {
    let address = &profile.name;
    let nonzero = usage.by_state().filter(|(_, total)| total.count > 0);
    let states: Vec<_> =
        nonzero.map(|(state, total)| format!("{} {}", total.count, state.as_str())).collect();
    match (states.is_empty(), is_filtered) {
        (true, true) => format!("No upload in {address} matches"),
        (true, false) => format!("No uploads in {address}"),
        (false, _) => format!("{} in {address}: {}", amount(usage.total()), states.join(", ")),
    }
}

/// Builds the note about the uploads that `--ids` left out. In these uploads, the search text
/// matched only part of a word. `uploads` is their number.
pub fn partial_matches_note(uploads: u64) -> String {
    format!(
        "--ids matches whole words, so it left out {} with that text only inside a word. Search without --ids to see every match",
        count(uploads, "upload")
    )
}
