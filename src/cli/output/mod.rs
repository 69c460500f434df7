//! Everything that reaches stdout or stderr passes through here, and is made harmless here.

pub mod json;
mod outlet;
mod progress;
mod prompt;
pub mod rows;
mod streams;
mod table;
mod text;

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::ColorChoice;
use console::{Style, Term};
use indicatif::ProgressBar;
use serde::Serialize;

pub use self::progress::Progress;
pub use self::streams::Streams;
pub use self::table::{Cell, Table};
pub use self::text::{count, printable};
use super::args::Globals;
use super::failure::{Exit, Failure};

const BUFFER_BYTES: usize = 64 * 1024;

pub struct Ui {
    is_json: bool,
    is_quiet: bool,
    streams: Streams,
    /// The part of the result that is not yet sent.
    buffer: Mutex<Vec<u8>>,
    progress: Mutex<Option<ProgressBar>>,
}

/// A table between two blocks of text.
pub struct Screen {
    pub head: Vec<String>,
    pub table: Table,
    pub foot: Vec<String>,
}

impl Ui {
    pub fn new(globals: &Globals, streams: Streams) -> Self {
        if globals.color != ColorChoice::Auto {
            console::set_colors_enabled(globals.color == ColorChoice::Always);
            console::set_colors_enabled_stderr(globals.color == ColorChoice::Always);
        }
        Self {
            is_json: globals.json,
            is_quiet: globals.quiet,
            streams,
            buffer: Mutex::default(),
            progress: Mutex::default(),
        }
    }

    pub fn streams(&self) -> &Streams {
        &self.streams
    }

    fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = lock(&self.buffer);
        write(&mut buffer);
        let is_full = buffer.len() >= BUFFER_BYTES;
        drop(buffer);
        if is_full || self.progress_on_stdout().is_some() {
            self.flush();
        }
    }

    fn running_progress(&self) -> Option<ProgressBar> {
        lock(&self.progress).clone().filter(|bar| !bar.is_finished())
    }

    /// A progress display that the result would be written over.
    fn progress_on_stdout(&self) -> Option<ProgressBar> {
        self.running_progress().filter(|_| io::stdout().is_terminal())
    }

    fn send_buffer(&self) {
        let bytes = std::mem::take(&mut *lock(&self.buffer));
        match self.progress_on_stdout() {
            _ if bytes.is_empty() => {}
            Some(bar) => bar.suspend(|| self.streams.send_result(bytes)),
            None => self.streams.send_result(bytes),
        }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Whether the result is wanted as text for people.
    pub fn is_text(&self) -> bool {
        !self.is_json && !self.is_quiet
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

    /// A command to run next. It is never wrapped, so that it can be pasted.
    pub fn suggest(&self, label: &str, command: &str) {
        if self.is_text() {
            self.raw(&text::paragraph(label, &Style::new().bold(), command, None));
        }
    }

    pub fn table(&self, table: Table) {
        if self.is_text() {
            self.raw(&table.render(self.width()));
        }
    }

    /// Replaces what the terminal shows. Rows that do not fit are left out.
    pub fn redraw(&self, screen: Screen) {
        let (height, width) = Term::stdout().size();
        let width = Some(usize::from(width));
        let lines = |texts: &[String]| {
            texts.iter().flat_map(|it| text::wrap(it, width)).collect::<Vec<_>>()
        };
        let (head, foot, table) =
            (lines(&screen.head), lines(&screen.foot), screen.table.render(width));
        let room = usize::from(height).saturating_sub(head.len() + foot.len() + 4);
        let cut = (table.lines().count() > room).then_some("… and more, which ls lists");
        let rows = table.lines().take(room).chain(cut);
        let frame = head
            .iter()
            .map(String::as_str)
            .chain([""])
            .chain(rows)
            .chain([""])
            .chain(foot.iter().map(String::as_str));
        // Each line clears its own rest, since clearing the screen first would flicker.
        self.raw(&format!(
            "\x1b[H{}\x1b[J",
            frame.map(|line| format!("\x1b[K{line}\n")).collect::<String>()
        ));
    }

    pub fn json(&self, record: &impl Serialize) {
        if self.is_json && !self.is_quiet {
            self.raw_json(record);
        }
    }

    /// Writes a record, whatever the mode.
    pub fn raw_json(&self, record: &impl Serialize) {
        // Writing our own records into memory cannot fail.
        self.write(|buffer| json::write_line(buffer, record).unwrap_or_default());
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
    pub fn note(&self, text: &str) {
        if !self.is_quiet {
            self.tell("", Style::new(), text);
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
            self.tell("warning: ", Style::new().yellow(), text);
        }
    }

    /// Prints a failure, and returns the exit that it calls for.
    pub fn report(&self, failure: &Failure) -> Exit {
        self.tell("error: ", Style::new().red(), &failure.message);
        if let Some(hint) = &failure.hint {
            self.tell("hint: ", Style::new().cyan(), hint);
        }
        failure.exit
    }

    fn tell(&self, label: &str, style: Style, text: &str) {
        let (style, width) = (style.bold().for_stderr(), width_of(&Term::stderr()));
        // A command at the end gets a line of its own, unbroken, so that it can be pasted.
        let text = match text.find(": tuslock ").filter(|_| width.is_some()) {
            Some(colon) => {
                let (prose, command) = text.split_at(colon + 1);
                text::paragraph(label, &style, prose, width)
                    + &text::paragraph(" ", &style, command, None)
            }
            None => text::paragraph(label, &style, text, width),
        };
        self.send_buffer();
        match self.running_progress() {
            Some(bar) => bar.suspend(|| self.streams.send_message(text)),
            None => self.streams.send_message(text),
        }
    }

    /// A bar of `length` steps, or a spinner without one, on stderr if that is a terminal.
    pub fn progress(&self, length: Option<u64>) -> Progress {
        if self.is_quiet || !io::stderr().is_terminal() || console::is_dumb() {
            return Progress::hidden();
        }
        let progress = Progress::start(self.streams.clone(), length);
        *lock(&self.progress) = Some(progress.0.clone());
        progress
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn width_of(terminal: &Term) -> Option<usize> {
    terminal.size_checked().map(|(_, columns)| columns.into())
}
