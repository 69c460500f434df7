//! Formats findings as table rows. A finding is an artifact together with its verdict. An artifact
//! is one entry of a store, such as a lock. Its verdict gives its state, and the reason for that
//! state.

use indicatif::HumanBytes;

use super::{Cell, Column};
use crate::engine::Finding;
use crate::lock::{
    Artifact, Evidence, KernelLock, Kind, Owner, Span, State, Timestamp, Upload, Verdict,
};

/// The columns with which every table of findings begins.
pub const COLUMNS: [Column; 4] =
    [Column::Id, Column::Whole("STATE"), Column::Whole("HOLDER"), Column::Whole("AGE")];
/// The HOLDER column shows at most this many characters of a name.
const SHORT_HOLDER: usize = 8;

/// Returns the cells of a finding's row, one for each of [`COLUMNS`].
pub fn cells(finding: &Finding) -> Vec<Cell> {
    let artifact = &finding.artifact;
    vec![
        subject(artifact).into(),
        finding.verdict.state.into(),
        holder(artifact).into(),
        artifact.age().into(),
    ]
}

/// Whether the finding is the second lock of a hold. The row of the hold's lease stands for both.
pub fn repeats_a_hold(Finding { artifact, verdict }: &Finding) -> bool {
    artifact.is_part_of_a_hold && verdict.state == State::Held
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

/// Returns the text for the HOLDER column: an operator's name, the number of holds (locks that
/// operators took), a pid, or a server's random id. That id is shortened, but is still long enough
/// for `release --holder`. Returns `None` if the artifact names nobody.
pub fn holder(artifact: &Artifact) -> Option<String> {
    let short = |name: &str| String::from_iter(name.chars().take(SHORT_HOLDER));
    Some(match (artifact.owners(), artifact.pid()) {
        ([], Some(pid)) => format!("pid {pid}"),
        ([], None) => format!("server {}", short(&artifact.holder()?)),
        ([owner], _) => short(&owner.user),
        (owners, _) => format!("{} holds", owners.len()),
    })
}

/// Returns a few words that explain the artifact's state, and that its other cells do not repeat.
pub fn note(artifact: &Artifact, verdict: &Verdict) -> String {
    // After the semicolon, a reason has the artifact's age and the limits for it.
    let brief = verdict.reason.split("; written ").next().unwrap_or_default();
    let time_left = artifact.expires_at().filter(|&at| at >= artifact.seen_at);
    let has_lost_its_lock = matches!(
        artifact.evidence,
        Evidence::Writer(_) | Evidence::Kernel(KernelLock::DataOnly(_))
    );
    match (verdict.state, artifact.owners(), time_left) {
        (State::Held, [], Some(end)) => format!("{} left", Span(end.since(artifact.seen_at))),
        _ if verdict.is_orphaned => "the holder is gone".into(),
        (State::Held, [], None) if artifact.pid().is_some() && !has_lost_its_lock => "-".into(),
        (State::Held, owners @ [_, ..], _) => {
            let describe = |owner: &Owner| {
                let reason = owner.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                format!("{}, {}{reason}", owner.hold, lasts(owner, artifact.seen_at))
            };
            Vec::from_iter(owners.iter().map(describe)).join("; ")
        }
        _ => brief.into(),
    }
}

/// Returns the reason for the artifact's state, and then a paragraph for each operator who holds
/// it.
pub fn notes(finding: &Finding) -> Vec<String> {
    let mut notes = vec![finding.verdict.reason.clone()];
    notes.extend(owner_notes(&finding.artifact));
    notes
}

/// Describes each operator who holds the lock, and says how long that operator's hold lasts.
pub fn owner_notes(artifact: &Artifact) -> impl Iterator<Item = String> {
    artifact.owners().iter().map(|owner| format!("{owner}, {}", lasts(owner, artifact.seen_at)))
}

/// Says how long the hold of `owner` lasts. A hold that a command renews has no known end.
fn lasts(owner: &Owner, now: Timestamp) -> String {
    match owner.expires_at() {
        expiry if expiry < now => "expired".into(),
        expiry if Some(expiry) == owner.durable_until => {
            format!("{} left", Span(expiry.since(now)))
        }
        _ => "until its command ends".into(),
    }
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

/// Returns the upload's file name, or says what is wrong with its info file.
pub fn file_name(upload: &Upload) -> Option<String> {
    match &upload.info {
        Ok(info) => info.file_name.as_deref().map(super::uploads::shortened),
        Err(damage) => Some(format!("the info file {damage}")),
    }
}
