//! Changes of locks as lines and records, and what stands as a screen.

use std::collections::VecDeque;

use serde::Serialize;

use super::json::{self, OwnerRecord};
use super::{Screen, count, rows};
use crate::engine::{Changes, Event, EventKind, Finding};
use crate::lock::{Mechanism, Timestamp, UploadId};

/// No terminal shows more.
const MAX_ROWS: usize = 200;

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
    pub initial: bool,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    events: u64,
    errors: u64,
}

/// A store's part of the screen.
#[derive(Clone, Default)]
pub struct Standing {
    headline: Option<String>,
    rows: Vec<Finding>,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        if record.event == EventKind::Unreadable.as_str() {
            self.errors += 1;
        } else {
            self.events += 1;
        }
    }
}

pub fn records<'a>(store: &'a str, changes: &'a Changes) -> Vec<Record<'a>> {
    let base = || Record {
        store,
        at: json::time(changes.at),
        initial: changes.is_initial,
        ..Record::default()
    };
    let of_event = |Event { kind, finding, .. }: &'a Event| Record {
        event: kind.as_str(),
        id: finding.artifact.id.as_ref(),
        mechanism: finding.artifact.mechanism.map(Mechanism::as_str),
        holder: finding.artifact.holder(),
        owners: json::owners(finding.artifact.owners()),
        reason: finding.verdict.reason.clone(),
        ..base()
    };
    match &changes.events {
        Ok(events) => events.iter().map(of_event).collect(),
        Err(error) => {
            let event = EventKind::Unreadable.as_str();
            vec![Record { event, reason: error.to_string(), ..base() }]
        }
    }
}

impl Record<'_> {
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

impl Standing {
    pub fn new(address: &str, changes: &Changes, standing: &[&Finding]) -> Self {
        let rows = standing.iter().take(MAX_ROWS).map(|&finding| finding.clone()).collect();
        if let Err(error) = &changes.events {
            return Self { headline: Some(format!("NOT CURRENT: {error}")), rows };
        }
        let held = standing.iter().filter(|finding| finding.may_be_held()).count();
        let locks = count(held, "lock");
        let stops = count(standing.len() - held, "stop signal");
        let mut headline = format!("{} UTC  {address}: {locks}, {stops}", time_of_day(changes.at));
        if changes.unreadable > 0 {
            headline += &format!(", {} UNREADABLE", changes.unreadable);
        }
        Self { headline: Some(headline), rows }
    }
}

pub fn screen(notice: &str, stores: &[Standing], recent: &VecDeque<String>) -> Screen {
    let mut head = vec![notice.into()];
    head.extend(stores.iter().filter_map(|store| store.headline.clone()));
    let table = rows::table(stores.iter().flat_map(|store| &store.rows));
    Screen { head, table, foot: recent.iter().cloned().collect() }
}

fn time_of_day(at: Timestamp) -> String {
    at.to_string().chars().skip("1970-01-01T".len()).take("00:00:00".len()).collect()
}
