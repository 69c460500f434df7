//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::{Board, Panel, Subject};
use crate::engine::Tracked;

/// How many rows PageUp and PageDown move.
const PAGE: isize = 10;
const MAX_FILTER_CHARACTERS: usize = 250;
/// The value of `disconnects` that requests `release --disconnect`.
const WITH_DISCONNECT: bool = true;
/// The value of `disconnects` that requests a plain `release`.
const WITHOUT_DISCONNECT: bool = false;

/// The key help while the table is shown.
pub(super) const ON_THE_TABLE: &str =
    "↑↓ move  Enter diagnose  / filter  r release  d disconnect  q quit";
/// The key help while the diagnosis panel is open.
pub(super) const ON_THE_PANEL: &str =
    "↑↓ scroll  Enter read again  r release  d disconnect  Esc back";

/// An action that the operator asked for with a key. The event loop performs the action, because
/// [`Board`] only keeps the state of the screen.
pub enum Request {
    Quit,
    Suspend,
    Diagnose(Subject),
    Release {
        subject: Subject,
        /// The holder that the screen shows. If another holder has taken the lock since then, its
        /// lock is not released.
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

    /// Handles one key press. Returns a request if the event loop must do something.
    fn press(&mut self, key: KeyEvent) -> Option<Request> {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return match key.code {
                KeyCode::Char('c') => Some(Request::Quit),
                KeyCode::Char('z') => Some(Request::Suspend),
                _ => None,
            };
        }
        if self.is_typing {
            self.type_in(key.code);
            return None;
        }
        match key.code {
            KeyCode::Esc | KeyCode::Char('q') if self.panel.is_some() => self.panel = None,
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('/') if self.panel.is_none() => self.is_typing = true,
            KeyCode::Char('r') => return self.release(WITHOUT_DISCONNECT),
            KeyCode::Char('d') => return self.release(WITH_DISCONNECT),
            KeyCode::Enter => return self.diagnose(),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            _ => {}
        }
        None
    }

    /// Handles a key while the operator is typing into the filter.
    fn type_in(&mut self, code: KeyCode) {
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

    /// Moves the selection by `by` rows. If the panel is open, scrolls it instead, by at most
    /// `PAGE` lines.
    fn step(&mut self, by: isize) {
        if let Some(panel) = &mut self.panel {
            panel.scroll = panel.scroll.saturating_add_signed(by.clamp(-PAGE, PAGE) as i16);
            return;
        }
        let rows = self.rows();
        let position = self.position(&rows).saturating_add_signed(by);
        self.selected = rows.get(position).or(rows.last()).map(|(subject, _)| subject.clone());
    }

    /// Returns the upload in the open panel, or else the upload that is selected in the table.
    fn subject(&self) -> Option<Subject> {
        if let Some(panel) = &self.panel {
            return Some(panel.subject.clone());
        }
        let rows = self.rows();
        rows.get(self.position(&rows)).map(|(subject, _)| subject.clone())
    }

    /// Opens an empty diagnosis panel for the current upload, and returns a request to load its
    /// content. Returns `None` if there is no upload to diagnose.
    fn diagnose(&mut self) -> Option<Request> {
        let subject = self.subject()?;
        self.panel = Some(Panel { subject: subject.clone(), page: None, scroll: 0 });
        Some(Request::Diagnose(subject))
    }

    /// Closes the panel and returns a request to release the current upload. With `disconnects`,
    /// the request is for `release --disconnect`.
    fn release(&mut self, disconnects: bool) -> Option<Request> {
        let subject = self.subject()?;
        self.panel = None;
        let is_its_row = |row: &&Tracked| row.status.id == subject.id;
        let row = self.stores[subject.store].rows.iter().find(is_its_row);
        let holder = row.and_then(|row| row.status.lock.as_ref()?.artifact.holder());
        Some(Request::Release { subject, holder, disconnects })
    }
}
