//! Handles the keys that the operator presses on the `watch` screen. A [`Subject`] identifies one
//! upload in one store. The panel is the view that shows the diagnosis of one upload.

use std::collections::BTreeMap;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::{Board, Panel, Subject};
use crate::engine::uploads::{Tracked, UploadState};
use crate::lock::UploadId;

/// How many rows PageUp and PageDown move.
const PAGE: isize = 10;
const MAX_FILTER_CHARACTERS: usize = 250;
/// The value of `disconnects` that requests `release --disconnect`.
const WITH_DISCONNECT: bool = true;
/// The value of `disconnects` that requests a plain `release`.
const WITHOUT_DISCONNECT: bool = false;

/// The key help while the table is shown.
pub(super) const ON_THE_TABLE: &str =
    "Enter diagnose  / filter  r release  d disconnect  ? help  q quit";
/// The key help while the diagnosis panel is open.
pub(super) const ON_THE_PANEL: &str =
    "↑↓ scroll  Enter read again  r release  d disconnect  Esc back";
/// The key help while the list of all keys is shown.
pub(super) const ON_THE_HELP: &str = "Any key goes back";
/// What `?` shows.
pub(super) const HELP: [(&str, &str); 10] = [
    ("↑ ↓ j k", "Select an upload. PageUp, PageDown, Home and End move further."),
    ("Enter", "Explain the selected upload, as tuslock show does."),
    ("/", "Filter by a state, or by words of a file name, an id or metadata."),
    ("Esc", "Clear the filter, or close the explanation."),
    ("r", "Ask the holder of the selected upload to release it."),
    ("d", "End the silent connection of the selected upload."),
    ("R D", "Do the same for every stalled upload. While a filter is set,"),
    ("", "they act on every upload that the filter shows."),
    ("q", "Quit."),
    ("", "r, d, R and D ask first. Answer with y or n."),
];

/// An action that the operator asked for with a key. The event loop performs the action, because
/// [`Board`] only keeps the state of the screen.
pub enum Request {
    Quit,
    Suspend,
    Diagnose(Subject),
    Release {
        /// The uploads to release, by the index of their store.
        uploads: BTreeMap<usize, Vec<UploadId>>,
        /// The lock holder that the screen shows for a single upload. Another holder may have taken
        /// the lock since the screen was updated. If this field is `Some`, we do not release the
        /// lock of that new holder.
        holder: Option<String>,
        /// Whether to run `release` with `--disconnect`.
        disconnects: bool,
    },
}

impl Board {
    /// Handles a key press or pasted text. Returns a request if the event loop must do something.
    pub fn handle(&mut self, event: Event) -> Option<Request> {
        match event {
            Event::Key(key) if key.is_press() => self.press(key),
            // Pasted text goes into the filter, so that the letters of an id do not act as keys.
            Event::Paste(text) => {
                if !self.is_typing {
                    self.filter.clear();
                }
                self.panel = None;
                text.trim().chars().for_each(|character| self.add_to_filter(character));
                None
            }
            _ => None,
        }
    }

    /// Handles one key press. Returns a request if the event loop must do something. In this
    /// full-screen mode Ctrl-C and Ctrl-Z arrive as keys, and not as signals.
    fn press(&mut self, key: KeyEvent) -> Option<Request> {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return match key.code {
                KeyCode::Char('c') => Some(Request::Quit),
                KeyCode::Char('z') => Some(Request::Suspend),
                _ => None,
            };
        }
        if std::mem::take(&mut self.shows_help) {
            return None;
        }
        if self.is_typing {
            self.edit_filter(key.code);
            return None;
        }
        match key.code {
            KeyCode::Esc | KeyCode::Char('q') if self.panel.is_some() => self.panel = None,
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('/') if self.panel.is_none() => self.is_typing = true,
            KeyCode::Char('r') => return self.release(WITHOUT_DISCONNECT),
            KeyCode::Char('d') => return self.release(WITH_DISCONNECT),
            KeyCode::Char('R') => return self.release_all(WITHOUT_DISCONNECT),
            KeyCode::Char('D') => return self.release_all(WITH_DISCONNECT),
            KeyCode::Char('?') => self.shows_help = true,
            KeyCode::Enter => return self.diagnose(),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-PAGE),
            KeyCode::PageDown => self.move_by(PAGE),
            KeyCode::Home => self.move_by(isize::MIN),
            KeyCode::End => self.move_by(isize::MAX),
            _ => {}
        }
        None
    }

    /// Handles a key while the operator is typing into the filter.
    fn edit_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(character) => self.add_to_filter(character),
            KeyCode::Backspace => _ = self.filter.pop(),
            KeyCode::Enter | KeyCode::Down => self.is_typing = false,
            KeyCode::Esc => {
                self.filter.clear();
                self.is_typing = false;
            }
            _ => {}
        }
    }

    fn add_to_filter(&mut self, character: char) {
        if self.filter.chars().count() < MAX_FILTER_CHARACTERS {
            self.filter.push(character);
        }
    }

    /// Moves the selection down by `rows_down` rows, or up if the number is negative. If the panel
    /// is open, scrolls the panel instead, by at most `PAGE` lines.
    fn move_by(&mut self, rows_down: isize) {
        if let Some(panel) = &mut self.panel {
            panel.scroll = panel.scroll.saturating_add_signed(rows_down.clamp(-PAGE, PAGE) as i16);
            return;
        }
        let rows = self.rows();
        let position = self.position(&rows).saturating_add_signed(rows_down);
        self.selected = rows.get(position).or(rows.last()).map(|(subject, _)| subject.clone());
    }

    /// Returns the upload that the panel shows. If the panel is closed, returns the upload that is
    /// selected in the table, or `None` if the table is empty.
    fn current_upload(&self) -> Option<Subject> {
        if let Some(panel) = &self.panel {
            return Some(panel.subject.clone());
        }
        let rows = self.rows();
        rows.get(self.position(&rows)).map(|(subject, _)| subject.clone())
    }

    /// Opens an empty diagnosis panel for the current upload, and returns a request to load its
    /// content. Returns `None` if there is no upload to diagnose.
    fn diagnose(&mut self) -> Option<Request> {
        let subject = self.current_upload()?;
        self.panel = Some(Panel { subject: subject.clone(), page: None, scroll: 0 });
        Some(Request::Diagnose(subject))
    }

    /// Closes the panel and returns a request to release the current upload. If `disconnects` is
    /// true, the request is for `release --disconnect`. Returns `None` if there is no current
    /// upload.
    fn release(&mut self, disconnects: bool) -> Option<Request> {
        let subject = self.current_upload()?;
        self.panel = None;
        let is_its_row = |row: &&Tracked| row.status.id == subject.id;
        let row = self.stores[subject.store].rows.iter().find(is_its_row);
        let holder = row.and_then(|row| row.status.lock.as_ref()?.artifact.holder());
        let uploads = [(subject.store, vec![subject.id])].into();
        Some(Request::Release { uploads, holder, disconnects })
    }

    /// Returns a request to release every upload that the filter shows, or every stalled upload if
    /// there is no filter. Returns `None` if there is no such upload, or if the table is hidden.
    fn release_all(&self, disconnects: bool) -> Option<Request> {
        let mut uploads = BTreeMap::<_, Vec<_>>::new();
        for (subject, row) in self.rows() {
            if !self.filter.trim().is_empty() || row.status.state == UploadState::Stalled {
                uploads.entry(subject.store).or_default().push(subject.id);
            }
        }
        let can_act = self.panel.is_none() && !uploads.is_empty();
        can_act.then_some(Request::Release { uploads, holder: None, disconnects })
    }
}
