//! Formats findings as table rows. A finding is an artifact together with its verdict. An artifact
//! is one entry of a store, such as a lock. Its verdict gives its state, and the reason for that
//! state.

use indicatif::HumanBytes;

use super::{Cell, Table};
use crate::engine::Finding;
use crate::lock::{Artifact, Kind, Owner, Span, Timestamp, Upload};

pub const HEADINGS: [&str; 6] = ["ID", "KIND", "STATE", "OWNER", "AGE", "LEFT"];
/// The OWNER column shows at most this many characters of a name.
const SHORT_OWNER: usize = 8;

/// Builds the table of findings, with one row for each.
pub fn table<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Table {
    let mut table = Table::new(&HEADINGS, "REASON");
    for finding in findings {
        table.add(cells(finding), notes(finding));
    }
    table
}

/// Returns the cells of a finding's row, one for each of [`HEADINGS`].
pub fn cells(finding: &Finding) -> Vec<Cell> {
    let artifact = &finding.artifact;
    vec![
        subject(artifact).into(),
        artifact.kind.as_str().into(),
        finding.verdict.state.into(),
        owner(artifact).into(),
        artifact.age().into(),
        finding.time_left().into(),
    ]
}

/// Returns the text for the ID column, which is normally the upload's id. Returns the artifact's
/// whole name instead if the artifact has no id, or if it is foreign (not an entry that servers
/// write).
pub fn subject(artifact: &Artifact) -> &str {
    match &artifact.id {
        Some(id) if artifact.kind != Kind::Foreign => id.as_str(),
        _ => &artifact.name,
    }
}

/// Returns the short text for the OWNER column: an operator's name, the number of holds (locks that
/// operators took), a pid, or a holder id. A holder id is shortened, but is still long enough to
/// pass to `release --holder`. Returns `None` if the artifact names no owner.
pub fn owner(artifact: &Artifact) -> Option<String> {
    let owner = match (artifact.owners(), artifact.pid()) {
        ([], Some(pid)) => return Some(format!("pid {pid}")),
        ([], None) => artifact.holder()?,
        ([owner], _) => owner.user.clone(),
        (owners, _) => return Some(format!("{} holds", owners.len())),
    };
    Some(owner.chars().take(SHORT_OWNER).collect())
}

/// Returns the paragraphs for the last column. The first is the reason for the artifact's state.
/// Then there is one paragraph for each operator who holds the lock.
pub fn notes(finding: &Finding) -> Vec<String> {
    let mut notes = vec![finding.verdict.reason.clone()];
    notes.extend(owner_notes(&finding.artifact));
    notes
}

/// Describes each operator who holds the lock, and gives the time until that operator's hold
/// expires.
pub fn owner_notes(artifact: &Artifact) -> impl Iterator<Item = String> {
    let now = artifact.seen_at;
    artifact.owners().iter().map(move |owner| match owner.expires_at() {
        expiry if expiry < now => format!("{owner}, expired"),
        expiry => format!("{owner}, {} left", Span(expiry.since(now))),
    })
}

/// Describes all `owners` in one phrase, joined by "and".
pub fn all_owners(owners: &[Owner]) -> String {
    let owners: Vec<_> = owners.iter().map(ToString::to_string).collect();
    owners.join(" and ")
}

/// Describes how much of the upload has arrived, and when it was last written.
pub fn progress(upload: &Upload, now: Timestamp) -> String {
    let size = |bytes: Option<u64>, unknown: &str| {
        bytes.map_or(unknown.into(), |bytes| HumanBytes(bytes).to_string())
    };
    let mut text = format!(
        "{} of {}",
        size(upload.offset(), "an unknown amount"),
        size(upload.length(), "an unknown length")
    );
    text.extend(upload.percent().map(|percent| format!(" ({percent}%)")));
    let has_bytes = upload.data_size.is_some_and(|size| size > 0);
    let event = if has_bytes { "last bytes" } else { "last written" };
    text.extend(upload.last_bytes_at.map(|at| format!("; {event} {} ago", Span(now.since(at)))));
    text
}

/// Describes an upload by its file name and its progress. If the info file is damaged, describes
/// the damage in place of the name.
pub fn upload_note(upload: &Upload, now: Timestamp) -> String {
    let prefix = match &upload.info {
        Ok(info) => info.file_name.as_ref().map(|name| format!("{name:.60}: ")),
        Err(damage) => Some(format!("the info file {damage}: ")),
    };
    prefix.unwrap_or_default() + &progress(upload, now)
}
