//! What the screen of `watch` shows, and where on it the operator is.

mod draw;
mod keys;

use std::cmp::Reverse;
use std::collections::VecDeque;

pub use self::keys::Request;
use super::words::{self, time_of_day};
use crate::cli::present::{Page, count};
use crate::engine::{Poll, Tracked, UploadFilter, UploadState};
use crate::lock::UploadId;

const RECENT_EVENTS: usize = 4;

/// An upload, and the place of its store among those watched.
#[derive(Clone, PartialEq, Eq)]
pub struct Subject {
    pub store: usize,
    pub id: UploadId,
}

pub struct Board {
    stores: Vec<StorePart>,
    /// The latest first.
    recent: VecDeque<String>,
    filter: String,
    is_typing: bool,
    /// By its id and not its row, since the rows move.
    selected: Option<Subject>,
    panel: Option<Panel>,
}

pub struct StorePart {
    address: String,
    /// Why its locks may not be what they seem.
    doubt: Option<String>,
    headline: String,
    is_current: bool,
    rows: Vec<Tracked>,
}

/// `show`'s diagnosis, over the table.
struct Panel {
    subject: Subject,
    /// `None` until it has been read.
    page: Option<Page>,
    scroll: u16,
}

type Row<'a> = (Subject, &'a Tracked);

impl StorePart {
    pub fn new(address: String, doubt: Option<String>) -> Self {
        Self {
            headline: format!("Reading {address}"),
            address,
            doubt,
            is_current: true,
            rows: Vec::new(),
        }
    }

    fn counts(&self) -> String {
        let mut counts = vec![format!("{} locked", self.rows.len())];
        for state in UploadState::ALL {
            let rows = self.rows.iter().filter(|row| row.status.state == state).count();
            if rows > 0 {
                counts.push(format!("{rows} {}", state.as_str()));
            }
        }
        let stops = self.rows.iter().filter(|row| row.is_stop_requested).count();
        if stops > 0 {
            counts.push(count(stops, "stop signal"));
        }
        counts.join(", ")
    }
}

impl Board {
    pub fn new(stores: Vec<StorePart>) -> Self {
        Self {
            stores,
            recent: VecDeque::new(),
            filter: String::new(),
            is_typing: false,
            selected: None,
            panel: None,
        }
    }

    /// Takes in a poll. After one that failed, the store's rows stay as they were.
    pub fn update(&mut self, store: usize, changes: &Poll, rows: Vec<Tracked>) {
        let part = &mut self.stores[store];
        part.is_current = changes.events.is_ok();
        if let Err(error) = &changes.events {
            part.headline = format!("NOT CURRENT: {error}");
            return;
        }
        part.rows = rows;
        let mut counts = part.counts();
        if changes.unreadable > 0 {
            counts += &format!(", {} UNREADABLE", changes.unreadable);
        }
        part.headline = format!("{} UTC  {counts} in {}", time_of_day(changes.at), part.address);
        for record in words::records(&part.address, changes).iter().filter(|it| !it.initial) {
            self.recent.push_front(record.line(changes.at));
        }
        self.recent.truncate(RECENT_EVENTS);
    }

    /// Fills the panel, if that is still open.
    pub fn show(&mut self, page: Page) {
        if let Some(panel) = &mut self.panel {
            panel.page = Some(page);
        }
    }

    /// Those that pass the filter, stalled first and the longest stalled at the top. Moving ones
    /// stay in the order of their ids, so that they do not jump about.
    fn rows(&self) -> Vec<Row<'_>> {
        let filter = UploadFilter::for_text(&self.filter);
        let mut rows = Vec::new();
        for (store, part) in self.stores.iter().enumerate() {
            for row in &part.rows {
                let status = &row.status;
                let is_of_that_state =
                    status.state.as_str().eq_ignore_ascii_case(self.filter.trim());
                if is_of_that_state || filter.has_text(&status.id, status.upload.as_ref()) {
                    rows.push((Subject { store, id: status.id.clone() }, row));
                }
            }
        }
        rows.sort_by_key(|(_, Tracked { status, .. })| {
            let idle = status.idle().filter(|_| status.state < UploadState::Held);
            (status.state, Reverse(idle.map(|idle| idle.as_secs())))
        });
        rows
    }

    /// The selected one's place among `rows`, or else the first.
    fn position(&self, rows: &[Row]) -> usize {
        rows.iter().position(|(subject, _)| Some(subject) == self.selected.as_ref()).unwrap_or(0)
    }
}
