//! The state of the `watch` screen: the data to show, and the operator's selection and filter.
//!
//! A poll is one read of a store's locks. An upload is stalled if it is locked but receives no
//! bytes.

mod draw;
mod keys;

use std::cmp::Reverse;
use std::collections::VecDeque;

pub use self::keys::Request;
use super::words::{self, time_of_day};
use crate::cli::present::{Page, count};
use crate::engine::uploads::{Tracked, UploadFilter, UploadState};
use crate::engine::watch::Poll;
use crate::lock::UploadId;

const RECENT_EVENTS: usize = 4;

/// Identifies an upload by its id and by the index of its store among the watched stores.
#[derive(Clone, PartialEq, Eq)]
pub struct Subject {
    pub store: usize,
    pub id: UploadId,
}

/// Everything that the `watch` screen shows, and what the operator has selected or typed.
pub struct Board {
    stores: Vec<StorePart>,
    /// The most recent events as text lines, newest first.
    recent: VecDeque<String>,
    filter: String,
    /// Whether the operator is typing into the filter.
    is_typing: bool,
    /// The selected upload. We store its id and not its row number, because rows move.
    selected: Option<Subject>,
    /// The diagnosis panel. `None` while it is closed.
    panel: Option<Panel>,
    /// Whether the list of keys covers the table.
    shows_help: bool,
}

/// What the screen shows for one store.
pub struct StorePart {
    address: String,
    /// A warning that the locks shown for this store may be incomplete or misleading.
    doubt: Option<String>,
    headline: String,
    /// False if the latest poll failed, so that `rows` may be out of date.
    is_current: bool,
    rows: Vec<Tracked>,
}

/// A panel that covers the table and displays the diagnosis of one upload. The diagnosis is the
/// output of `tuslock show`.
struct Panel {
    subject: Subject,
    /// `None` while the diagnosis is still loading.
    page: Option<Page>,
    /// How many lines the operator has scrolled down.
    scroll: u16,
}

/// One row of the table: which upload it shows, and the latest state of that upload.
type Row<'a> = (Subject, &'a Tracked);

impl StorePart {
    /// Creates the state of a store that has not been polled yet. `doubt` is an optional warning to
    /// show below its headline.
    pub fn new(address: String, doubt: Option<String>) -> Self {
        Self {
            headline: format!("Reading {address}"),
            address,
            doubt,
            is_current: true,
            rows: Vec::new(),
        }
    }

    /// Returns the counts for the headline, such as `3 locked, 1 stalled, 2 uploading`.
    fn counts(&self) -> String {
        let mut counts = vec![match self.doubt {
            None => format!("{} locked", self.rows.len()),
            Some(_) => format!("LOCKS NOT VISIBLE, {} seen", self.rows.len()),
        }];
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
            shows_help: false,
        }
    }

    /// Updates the screen's state after a poll of the store at index `store`. `rows` lists the
    /// store's locked uploads. If the poll failed, the store keeps its previous rows, and its
    /// headline shows the error.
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
        // The first poll lists locks that already existed, so its records are not recent events.
        for record in words::records(&part.address, changes).filter(|it| !it.initial) {
            self.recent.push_front(record.line(changes.at));
        }
        self.recent.truncate(RECENT_EVENTS);
    }

    /// Puts the diagnosis `page` in the diagnosis panel, if that panel is still open.
    pub fn show(&mut self, page: Page) {
        if let Some(panel) = &mut self.panel {
            panel.page = Some(page);
        }
    }

    /// Returns the rows that match the filter, which is either a search text or the name of a
    /// state. Stalled uploads come first, with the longest stalled at the top. Uploads that are
    /// making progress stay in id order, so that their rows do not jump around.
    fn rows(&self) -> Vec<Row<'_>> {
        let filter = UploadFilter::for_terms(self.filter.split_whitespace());
        let is_named =
            |state: &UploadState| state.as_str().eq_ignore_ascii_case(self.filter.trim());
        let state = UploadState::ALL.into_iter().find(is_named);
        let mut rows = Vec::new();
        for (store, part) in self.stores.iter().enumerate() {
            for row in &part.rows {
                let status = &row.status;
                let has_text = || filter.has_text(&status.id, status.upload.as_ref());
                if state.map_or_else(has_text, |state| state == status.state) {
                    rows.push((Subject { store, id: status.id.clone() }, row));
                }
            }
        }
        rows.sort_by_key(|(_, Tracked { status, .. })| {
            // Sort by idle time only in the states before `Held`, which are `Stalled` and
            // `Unknown`. The idle time of an active upload changes all the time, so its row would
            // jump around.
            let idle = status.idle().filter(|_| status.state < UploadState::Held);
            (status.state, Reverse(idle.map(|idle| idle.as_secs())))
        });
        rows
    }

    /// Returns the index of the selected upload in `rows`, or 0 if it is not there.
    fn position(&self, rows: &[Row]) -> usize {
        rows.iter().position(|(subject, _)| Some(subject) == self.selected.as_ref()).unwrap_or(0)
    }
}
