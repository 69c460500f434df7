//! Everything that reaches stdout or stderr passes through here, and is made harmless here.

mod outlet;
mod progress;
mod prompt;
mod screen;
mod streams;

use std::io::{self, IsTerminal};

use clap::ColorChoice;
use console::{Style, Term};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::progress::Progress;
pub use self::screen::Screen;
pub use self::streams::Streams;
use super::args::Globals;
use super::failure::{Exit, Failure};
use super::present::{Page, Part, Table, count, json, printable, text};
use crate::error::Hint;

const BUFFER_BYTES: usize = 64 * 1024;

pub struct Ui {
    is_json: bool,
    is_quiet: bool,
    /// Whether the result is ids alone, which leaves no room for text or records.
    is_ids_only: bool,
    streams: Streams,
    /// The part of the result that is not yet sent.
    buffer: Mutex<Vec<u8>>,
    progress: Mutex<Option<ProgressBar>>,
}

impl Ui {
    pub fn new(globals: &Globals, streams: Streams) -> Self {
        if globals.color != ColorChoice::Auto {
            console::set_colors_enabled(globals.color == ColorChoice::Always);
            console::set_colors_enabled_stderr(globals.color == ColorChoice::Always);
        }
        Self {
            is_json: globals.json && !globals.is_ids_only,
            is_quiet: globals.quiet,
            is_ids_only: globals.is_ids_only,
            streams,
            buffer: Mutex::default(),
            progress: Mutex::default(),
        }
    }

    pub fn streams(&self) -> &Streams {
        &self.streams
    }

    fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = self.buffer.lock();
        write(&mut buffer);
        let is_full = buffer.len() >= BUFFER_BYTES;
        drop(buffer);
        if is_full || self.progress_on_stdout().is_some() {
            self.flush();
        }
        if is_full {
            // As much again is likely to come, and a line more.
            self.buffer.lock().reserve(BUFFER_BYTES + BUFFER_BYTES / 16);
        }
    }

    fn running_progress(&self) -> Option<ProgressBar> {
        self.progress.lock().clone().filter(|bar| !bar.is_finished())
    }

    /// A progress display that the result would be written over.
    fn progress_on_stdout(&self) -> Option<ProgressBar> {
        self.running_progress().filter(|_| io::stdout().is_terminal())
    }

    fn send_buffer(&self) {
        let bytes = std::mem::take(&mut *self.buffer.lock());
        if bytes.is_empty() {
            return;
        }
        match self.progress_on_stdout() {
            Some(bar) => bar.suspend(|| self.streams.send_result(bytes)),
            None => self.streams.send_result(bytes),
        }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Whether the result is wanted as text for people.
    pub fn is_text(&self) -> bool {
        !self.is_json && !self.is_quiet && !self.is_ids_only
    }

    /// The terminal's width, if stdout is one.
    pub fn width(&self) -> Option<usize> {
        width_of(&Term::stdout())
    }

    /// Writes text of our own making as it is, whatever the mode.
    pub fn raw(&self, text: &str) {
        self.write(|buffer| buffer.extend_from_slice(text.as_bytes()));
    }

    /// A paragraph of the result.
    pub fn say(&self, text: &str) {
        self.say_labelled("", &Style::new(), text);
    }

    /// A paragraph of the result, hanging from a label.
    pub fn say_labelled(&self, label: &str, style: &Style, text: &str) {
        if self.is_text() {
            self.raw(&text::paragraph(label, style, text, self.width()));
        }
    }

    pub fn print(&self, page: Page) {
        for part in page.0 {
            match part {
                Part::Text { label, style, text } => self.say_labelled(&label, &style, &text),
                Part::Command { label, command } if self.is_text() => {
                    self.raw(&text::paragraph(&label, &Style::new().bold(), &command, None));
                }
                Part::Drawing(drawing) if self.is_text() => self.raw(&drawing),
                Part::Table(table) => self.table(table),
                Part::Record(line) => self.json_line(&line),
                Part::Command { .. } | Part::Drawing(_) => {}
            }
        }
    }

    pub fn table(&self, table: Table) {
        if self.is_text() {
            table.render(self.width()).for_each(|part| self.raw(&part));
        }
    }

    pub fn json(&self, record: &impl Serialize) {
        if self.is_json && !self.is_quiet {
            self.raw_json(record);
        }
    }

    /// [`Ui::json`] for a record that is written out already.
    pub fn json_line(&self, line: &[u8]) {
        if self.is_json && !self.is_quiet {
            self.write(|buffer| buffer.extend_from_slice(line));
        }
    }

    /// Writes a record, whatever the mode.
    pub fn raw_json(&self, record: &impl Serialize) {
        self.write(|buffer| json::append_line(buffer, record));
    }

    /// Sends the result so far, and waits if its reader is far behind.
    pub fn flush(&self) {
        self.send_buffer();
        self.streams.wait_for_room();
    }

    /// Waits until the result so far is written, and fails if it could not be.
    pub fn deliver(&self) -> io::Result<()> {
        self.send_buffer();
        self.streams.deliver()
    }

    /// Whether stdout takes no more, as when `head` has seen enough.
    pub fn is_closed(&self) -> bool {
        self.streams.has_failed()
    }

    /// Waits until the reader of stdout has left, though nothing may be written to it.
    pub async fn closed(&self) {
        self.streams.reader_left().await;
    }

    pub fn finish(&self) -> Result<(), Failure> {
        self.send_buffer();
        let dropped = self.streams.dropped_log_lines();
        if dropped > 0 {
            self.warn(&format!(
                "stderr was not read in time, so the log lacks {}",
                count(dropped, "line")
            ));
        }
        self.streams.finish()
    }

    /// Tells on stderr what is going on.
    pub fn note(&self, text: impl Into<Hint>) {
        if !self.is_quiet {
            self.tell("", Style::new(), &text.into());
        }
    }

    /// A note among the output of another program, which says whose it is.
    pub fn note_aside(&self, text: &str) {
        if !self.is_quiet {
            self.streams.send_message(format!("tuslock: {}\n", printable(text)));
        }
    }

    pub fn warn(&self, text: &str) {
        if !self.is_quiet {
            self.tell("warning: ", Style::new().yellow(), &text.into());
        }
    }

    pub fn warn_all(&self, warnings: Vec<String>) {
        for warning in warnings {
            self.warn(&warning);
        }
    }

    /// Prints a failure, and returns the exit that it calls for.
    pub fn report(&self, failure: &Failure) -> Exit {
        self.tell("error: ", Style::new().red(), &Hint::from(&failure.message));
        if let Some(hint) = &failure.hint {
            self.tell("hint: ", Style::new().cyan(), hint);
        }
        failure.exit
    }

    fn tell(&self, label: &str, style: Style, words: &Hint) {
        let style = style.bold().for_stderr();
        let width = width_of(&Term::stderr());
        // On a terminal a command gets a line of its own, unbroken, so that it can be pasted.
        let text = match words.split().filter(|_| width.is_some()) {
            Some((prose, command)) => {
                text::paragraph(label, &style, prose, width)
                    + &text::paragraph("  ", &style, command, None)
            }
            None => text::paragraph(label, &style, words.as_str(), width),
        };
        self.send_buffer();
        match self.running_progress() {
            Some(bar) => bar.suspend(|| self.streams.send_message(text)),
            None => self.streams.send_message(text),
        }
    }

    pub fn spinner(&self, message: &str) -> Progress {
        let progress = self.progress(None);
        progress.set_message(message);
        progress
    }

    /// A bar of `length` steps, or a spinner without one, on stderr if that is a terminal.
    pub fn progress(&self, length: Option<u64>) -> Progress {
        if self.is_quiet || !io::stderr().is_terminal() || console::is_dumb() {
            return Progress::hidden();
        }
        let progress = Progress::start(self.streams.clone(), length);
        *self.progress.lock() = Some(progress.0.clone());
        progress
    }
}

fn width_of(terminal: &Term) -> Option<usize> {
    terminal.size_checked().map(|(_, columns)| columns.into())
}
