//! The output of `show`: the state of an upload, why it is stuck, and what to run next.
//!
//! A stop signal is an entry in the store that asks a lock's holder to release the lock. A hold is
//! a lock that an operator takes to keep the servers away from an upload. A lease is a lock that
//! expires unless its holder renews it.

mod next;
mod silent;
mod verdict;

use std::net::SocketAddr;
use std::time::Duration;

use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::present::json::{ArtifactRecord, UploadFields};
use crate::cli::present::{Page, Part, Suggestions, connection, count, rows, uploads};
use crate::engine::hold::StoredHold;
use crate::engine::{Examination, Finding, Observed};
use crate::lock::{
    Diagnosis, Match, Process, STALL, Span, State, Timestamp, Upload, UploadId, WayOut,
};
use crate::store::Profile;

const MAX_METADATA_LINES: usize = 12;

#[derive(Serialize)]
#[serde(tag = "type", rename = "upload")]
struct UploadRecord<'a> {
    store: &'a str,
    id: &'a UploadId,
    #[serde(flatten)]
    fields: UploadFields<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "holder")]
struct HolderRecord<'a> {
    store: &'a str,
    id: &'a UploadId,
    pid: i32,
    command: &'a str,
    peer: Option<SocketAddr>,
    access: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "diagnosis")]
struct DiagnosisRecord<'a> {
    store: &'a str,
    id: &'a UploadId,
    verdict: &'static str,
    message: &'a str,
    next: Option<&'a str>,
    renewed: Option<bool>,
    grown_bytes: Option<u64>,
    near_matches: &'a [UploadId],
}

/// Everything needed to build the output for one upload.
pub struct Shown<'a> {
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    /// The id, URL or other text that the operator typed.
    pub pasted: &'a str,
    /// The hold, if `pasted` is the id of a hold. `id` is then the hold's first upload.
    pub hold: Option<&'a StoredHold>,
    pub id: &'a UploadId,
    pub examination: &'a Examination,
    /// Similar ids that exist in the store, if the upload itself does not exist.
    pub near_matches: &'a [UploadId],
    /// Whether `pasted` is the file name of several uploads. `near_matches` then has some of them.
    pub is_a_common_name: bool,
    /// The age flags that the operator gave, such as `--lock-age`. They set how old an entry must
    /// be to count as stale (no longer in use).
    pub thresholds: &'a [String],
    /// How long the upload was watched (`--observe`).
    pub period: Option<Duration>,
    pub now: Timestamp,
}

impl Shown<'_> {
    /// Builds the whole output, as text and as JSON records. It shows the upload, its locks and
    /// stop signals, the process that holds it, the diagnosis, and the command to run next.
    pub fn page(&self) -> Page {
        let Examination { findings, upload, observed, .. } = self.examination;
        let store = self.profile.address.as_str();
        let id = self.id;
        let mut page = Page::default();

        if let Some(StoredHold { owner, uploads, .. }) = self.hold {
            let covered = count(uploads.len(), "upload");
            field(&mut page, "Hold", format!("{} on {covered}: {}", owner.hold, listed(uploads)));
        }
        if self.is_a_common_name {
            field(&mut page, "File", self.pasted);
        } else {
            field(&mut page, "Upload", id.as_str());
        }
        field(&mut page, "Store", &self.profile.name);
        match upload {
            _ if self.is_a_common_name => {}
            Ok(Some(upload)) => add_upload(&mut page, upload, self.now),
            Ok(None) if matches!(self.examination.diagnosis, Diagnosis::Unseen(_)) => {
                field(&mut page, "Progress", "cannot be seen from here");
            }
            Ok(None) => field(&mut page, "Progress", "no upload with this id was found"),
            Err(error) => field(&mut page, "Progress", format!("not known: {error}")),
        }
        for finding in findings {
            add_finding(&mut page, self.profile, finding);
        }
        if let Some(holder) = self.holder() {
            self.add_holder(&mut page, holder);
        }
        if let Some((observed, period)) = observed.zip(self.period) {
            field(&mut page, "Watched", describe_observed(observed, period));
        }

        let (verdict, message) = self.verdict();
        let search = || self.suggestions.command("uploads", Some(self.pasted), &["--exact"]);
        let next = self.is_a_common_name.then(search).or_else(|| self.next_command());
        page.say("");
        field(&mut page, "Verdict", &message);
        if let Some(command) = self.command_by_hand() {
            page.0.push(Part::Command { label: label("By hand"), command });
        }
        if let Some(command) = next.clone() {
            page.0.push(Part::Command { label: label("Next"), command });
        }

        if let Some(upload) = self.upload() {
            page.record(&UploadRecord { store, id, fields: upload.into() });
        }
        page.record(&DiagnosisRecord {
            store,
            id,
            verdict,
            message: &message,
            next: next.as_deref(),
            renewed: observed.and_then(|it| it.renewed),
            grown_bytes: observed.and_then(|it| it.grown),
            near_matches: self.near_matches,
        });
        page
    }

    /// Adds the process that has the data file open, and what is known about its client's
    /// connection.
    fn add_holder(&self, page: &mut Page, holder: &Process) {
        let access = if holder.is_writing() { "write" } else { "read" };
        field(page, "Holder", format!("{holder} has the data open to {access}"));
        match &self.examination.connection {
            // The upload is receiving bytes, and we could not identify its connection. We do not
            // report that, because nobody needs to disconnect such an upload.
            Some(Ok(found)) if self.is_moving() && found.connection().is_none() => {}
            Some(Ok(found)) => field(page, "", connection::describe(found, holder)),
            Some(Err(error)) => field(page, "", error.to_string()),
            None => {}
        }
        let peer = self.connection().and_then(Match::connection).map(|connection| connection.peer);
        let Process { pid, command, .. } = holder;
        let store = &self.profile.address;
        page.record(&HolderRecord { store, id: self.id, pid: *pid, command, peer, access });
    }

    /// Returns the upload, or `None` if it does not exist or could not be read.
    fn upload(&self) -> Option<&Upload> {
        self.examination.upload.as_ref().ok()?.as_ref()
    }

    /// Returns the process that holds the lock, if we saw it with the data file open.
    fn holder(&self) -> Option<&Process> {
        self.examination.holder.as_ref().filter(|holder| holder.open.is_some())
    }

    /// Returns the result of the search for the client's TCP connection to the holder. Returns
    /// `None` if there was no search, or if the search failed.
    fn connection(&self) -> Option<&Match> {
        self.examination.connection.as_ref()?.as_ref().ok()
    }

    /// Returns the time since the last bytes arrived. Returns `None` if that is unknown, or if the
    /// store does not show each byte as it arrives.
    fn idle(&self) -> Option<Duration> {
        let upload = self.upload().filter(|upload| upload.data_size.is_some())?;
        Some(self.now.since(upload.last_bytes_at?))
    }

    /// Whether we know that the upload received bytes within the last `STALL`.
    fn is_moving(&self) -> bool {
        self.idle().is_some_and(|idle| idle < STALL)
    }

    /// Returns the first of the upload's locks, stop signals and other entries that is in `state`.
    fn first_in(&self, state: State) -> Option<&Finding> {
        self.examination.findings.iter().find(|finding| finding.verdict.state == state)
    }

    /// Whether one of the upload's locks can be ended in the way that `way_out` describes. For
    /// example, `WayOut::AskOnly` means that we can only ask the holder to release the lock.
    fn has_lock_that_ends_by(&self, way_out: WayOut) -> bool {
        self.examination.findings.iter().any(|finding| finding.ends_by(way_out))
    }
}

/// Joins the ids with commas.
fn listed(ids: &[UploadId]) -> String {
    ids.iter().map(UploadId::as_str).collect::<Vec<_>>().join(", ")
}

/// Pads a name to the width of the left column.
fn label(name: &str) -> String {
    format!("{name:<10}")
}

/// Adds a line with `name` in the left column. An empty name continues the field above.
fn field(page: &mut Page, name: &str, text: impl Into<String>) {
    page.say_labelled(label(name), text);
}

/// Adds the upload's file name, owner key, metadata, expiry time and progress to the page.
fn add_upload(page: &mut Page, upload: &Upload, now: Timestamp) {
    match &upload.info {
        Err(damage) => field(page, "Info", format!("the info file {damage}")),
        Ok(info) => {
            if let Some(name) = &info.file_name {
                field(page, "File", name);
            }
            if let Some(key) = &info.owner_key {
                field(page, "Owner key", key);
            }
            let mut entries = uploads::other_metadata(info);
            for (index, entry) in entries.by_ref().take(MAX_METADATA_LINES).enumerate() {
                field(page, if index == 0 { "Metadata" } else { "" }, uploads::shortened(&entry));
            }
            if let hidden @ 1.. = entries.count() {
                field(page, "", format!("and {hidden} more, which --json lists"));
            }
            match upload.expires_at() {
                Some(at) if at < now => {
                    field(page, "Expires", format!("expired {} ago", Span(now.since(at))));
                }
                Some(at) => field(page, "Expires", format!("in {}", Span(at.since(now)))),
                None => {}
            }
        }
    }
    field(page, "Progress", rows::progress(upload, now));
}

/// Adds one lock, stop signal or other entry to the page: its state, the reason for that state, its
/// owners or holder, and its name in the store.
fn add_finding(page: &mut Page, profile: &Profile, finding: &Finding) {
    let Finding { artifact, verdict, .. } = finding;
    page.record(&ArtifactRecord::new(profile, artifact, verdict, ()));
    if rows::repeats_a_hold(finding) {
        return;
    }

    let mut name = artifact.kind.as_str().to_owned();
    name[..1].make_ascii_uppercase();
    field(page, &name, format!("{}: {}", verdict.state.as_str(), verdict.reason));
    for owner in rows::owner_notes(artifact) {
        field(page, "", owner);
    }
    // Only the lease of an operator's hold has an owner list, and its owners were added above. For
    // any other lease, name the holder.
    if let Some(lease) = artifact.lease().filter(|lease| lease.owner_list.is_none()) {
        let mut text = format!("holder {}", lease.holder.as_deref().unwrap_or("not named"));
        if let Some(age) = lease.acquired_at.and(artifact.age()) {
            text += &format!(", since {} ago", Span(age));
        }
        field(page, "", text);
    }
    field(page, "", &artifact.name);
}

/// Describes what `--observe` saw during `period`: whether the lease was renewed, and by how many
/// bytes the upload grew.
fn describe_observed(observed: Observed, period: Duration) -> String {
    let renewal = match observed.renewed {
        Some(true) => "the lease was renewed",
        Some(false) => "the lease was not renewed",
        None => "no renewal can be seen here",
    };
    let growth = observed.grown.map(|bytes| format!("; the offset moved by {}", HumanBytes(bytes)));
    format!("for {}: {renewal}{}", Span(period), growth.unwrap_or_default())
}
