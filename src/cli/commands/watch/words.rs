//! Formats lock events as text lines and as JSON records.

use serde::Serialize;

use crate::cli::present::json::{self, OwnerRecord};
use crate::engine::uploads::UploadStatus;
use crate::engine::watch::{Event, EventKind, Poll};
use crate::lock::{Mechanism, Timestamp, UploadId};

/// One lock event, or one error, in the form that `watch` prints.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "event")]
pub struct Record<'a> {
    event: &'static str,
    id: Option<&'a UploadId>,
    store: &'a str,
    at: Option<String>,
    mechanism: Option<&'static str>,
    holder: Option<String>,
    owners: Vec<OwnerRecord<'a>>,
    reason: String,
    /// Whether the record comes from the initial poll, which lists what already existed.
    pub initial: bool,
}

/// The last JSON record of `watch`, with the number of events and errors that it printed.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    events: u64,
    errors: u64,
}

impl Summary {
    /// Counts `record` as an error if it reports something unreadable, and otherwise as an event.
    pub fn add(&mut self, record: &Record) {
        if record.event == EventKind::Unreadable.as_str() {
            self.errors += 1;
        } else {
            self.events += 1;
        }
    }
}

/// Returns one record for each event of a poll (one read of the store). If the poll failed, returns
/// a single error record.
pub fn records<'a>(store: &'a str, changes: &'a Poll) -> impl Iterator<Item = Record<'a>> {
    let base = move || Record {
        store,
        at: json::time(changes.at),
        initial: changes.is_initial,
        ..Record::default()
    };
    let to_record = move |Event { kind, finding, .. }: &'a Event| Record {
        event: kind.as_str(),
        id: finding.artifact.id.as_ref(),
        mechanism: finding.artifact.mechanism.map(Mechanism::as_str),
        holder: finding.artifact.holder(),
        owners: json::owners(finding.artifact.owners()),
        reason: finding.verdict.reason.clone(),
        ..base()
    };
    let of_failure = move |status: &'a UploadStatus| Record {
        event: status.state.as_str(),
        id: Some(&status.id),
        reason:
            "the upload has failed, and its client may not notice; tuslock show has the details"
                .into(),
        ..base()
    };
    let error = changes.events.as_ref().err().map(|error| Record {
        event: EventKind::Unreadable.as_str(),
        reason: error.to_string(),
        ..base()
    });
    let events = changes.events.iter().flatten().map(to_record);
    events.chain(changes.failures.iter().map(of_failure)).chain(error)
}

impl Record<'_> {
    /// Formats the record as one line: the time, the event, the upload id (or the reason, if there
    /// is no id), and the owners or the holder.
    pub fn line(&self, at: Timestamp) -> String {
        let subject = self.id.map_or(self.reason.as_str(), UploadId::as_str);
        let mut line = format!("{} {:<14} {subject}", time_of_day(at), self.event);
        if !self.owners.is_empty() {
            let owners: Vec<_> = self.owners.iter().map(OwnerRecord::in_brief).collect();
            line += &format!(" {}", owners.join(", "));
        } else if let Some(holder) = &self.holder {
            line += &format!(" {holder:.8}");
        }
        line
    }
}

/// Formats `at` as `HH:MM:SS`, in UTC.
pub(super) fn time_of_day(at: Timestamp) -> String {
    at.to_string().chars().skip("1970-01-01T".len()).take("00:00:00".len()).collect()
}
