//! Terminal output. A command prints its result and its messages through this module. The module
//! escapes the characters that could control a terminal. It does not escape text that the caller
//! has already made safe (see `Ui::raw`).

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
pub use self::prompt::Keys;
pub use self::screen::Screen;
pub use self::streams::Streams;
use super::args::Globals;
use super::failure::{Exit, Failure};
use super::present::{List, Page, Part, Table, count, json, printable, text};
use crate::error::Hint;
use crate::lock::MissingEvidence;

const BUFFER_BYTES: usize = 64 * 1024;

/// Prints a command's result on stdout and its messages on stderr, in the selected output mode.
pub struct Ui {
    is_json: bool,
    is_quiet: bool,
    /// Whether stdout gets only ids (`--ids`), and so no text or JSON records.
    is_ids_only: bool,
    streams: Streams,
    /// The part of the result that has not been sent to stdout yet.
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

    /// Lets `write` append to the stdout buffer. Flushes the buffer if it is then full. Also
    /// flushes it if a progress bar is showing and stdout is a terminal, so that results appear
    /// while the work goes on.
    fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = self.buffer.lock();
        write(&mut buffer);
        let is_full = buffer.len() >= BUFFER_BYTES;
        drop(buffer);
        if is_full || self.progress_sharing_the_terminal().is_some() {
            self.flush();
        }
        if is_full {
            // More output is likely to follow. Reserve a full buffer, plus room for the line that
            // exceeds the limit.
            self.buffer.lock().reserve(BUFFER_BYTES + BUFFER_BYTES / 16);
        }
    }

    /// Returns the current progress bar, or `None` if there is none or it has finished.
    fn running_progress(&self) -> Option<ProgressBar> {
        self.progress.lock().clone().filter(|bar| !bar.is_finished())
    }

    /// Returns the running progress bar, but only if stdout is a terminal. In that case, text that
    /// we write to stdout could overwrite the bar.
    fn progress_sharing_the_terminal(&self) -> Option<ProgressBar> {
        self.running_progress().filter(|_| io::stdout().is_terminal())
    }

    /// Moves the buffered result to the stdout queue, and does not wait for the reader. If a
    /// progress bar is on the same terminal, hides the bar during this call, so that the result
    /// does not overwrite it.
    fn send_buffer(&self) {
        let bytes = std::mem::take(&mut *self.buffer.lock());
        if bytes.is_empty() {
            return;
        }
        match self.progress_sharing_the_terminal() {
            Some(bar) => bar.suspend(|| self.streams.send_result(bytes)),
            None => self.streams.send_result(bytes),
        }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Whether the result is printed as human-readable text.
    pub fn is_text(&self) -> bool {
        !self.is_json && !self.is_quiet && !self.is_ids_only
    }

    /// The terminal's width, or `None` if stdout is not a terminal.
    pub fn width(&self) -> Option<usize> {
        width_of(&Term::stdout())
    }

    /// Writes `text` to stdout in every output mode. Nothing is escaped, so `text` must be safe for
    /// a terminal.
    pub fn raw(&self, text: &str) {
        self.write(|buffer| buffer.extend_from_slice(text.as_bytes()));
    }

    /// Prints a paragraph of the result. Does nothing unless the output mode is text.
    pub fn say(&self, text: &str) {
        self.say_labelled("", &Style::new(), text);
    }

    /// Like [`Ui::say`], but starts with a label, and indents wrapped lines by the label's width.
    pub fn say_labelled(&self, label: &str, style: &Style, text: &str) {
        if self.is_text() {
            self.raw(&text::paragraph(label, style, text, self.width()));
        }
    }

    /// Prints the parts of `page` that belong to the selected output mode, text or JSON.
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

    /// Prints `table` at the terminal's width. Does nothing unless the output mode is text.
    pub fn table(&self, table: Table) {
        if self.is_text() {
            self.raw(&table.render(self.width()));
        }
    }

    /// Like [`Ui::table`], for a list. Programs such as `watch(1)` read our output through a pipe,
    /// and give its width in `COLUMNS`.
    pub fn list(&self, list: &List) {
        if self.is_text() {
            let width = self.width().or_else(|| std::env::var("COLUMNS").ok()?.parse().ok());
            list.render(width).for_each(|part| self.raw(&part));
        }
    }

    /// Prints `record` as one line of JSON. Does nothing unless the output mode is JSON and
    /// `--quiet` is off.
    pub fn json(&self, record: &impl Serialize) {
        if self.is_json && !self.is_quiet {
            self.raw_json(record);
        }
    }

    /// Like [`Ui::json`], for a record that is already serialized.
    pub fn json_line(&self, line: &[u8]) {
        if self.is_json && !self.is_quiet {
            self.write(|buffer| buffer.extend_from_slice(line));
        }
    }

    /// Writes a JSON record to stdout in every output mode.
    pub fn raw_json(&self, record: &impl Serialize) {
        self.write(|buffer| json::append_line(buffer, record));
    }

    /// Sends the buffered result to stdout. If too much output is still unread, waits until the
    /// reader has read more of it, or until the command is interrupted or past its deadline.
    pub fn flush(&self) {
        self.send_buffer();
        self.streams.wait_for_room();
    }

    /// Waits until all of the result so far has been written. Fails if it could not be written.
    pub fn deliver(&self) -> io::Result<()> {
        self.send_buffer();
        self.streams.deliver()
    }

    /// Whether writing to stdout has failed, for example because `head` closed the pipe.
    pub fn is_closed(&self) -> bool {
        self.streams.has_failed()
    }

    /// Waits until the reader has closed stdout. We notice that even if we write nothing to stdout.
    pub async fn closed(&self) {
        self.streams.reader_left().await;
    }

    /// Writes the rest of the result at the end of a command. Prints a warning if log lines were
    /// dropped because stderr was read too slowly.
    pub fn finish(&self) -> Result<(), Failure> {
        self.send_buffer();
        let dropped = self.streams.dropped_log_lines();
        if dropped > 0 {
            self.warn(&format!(
                "stderr was not read in time, so the log is missing {}",
                count(dropped, "line")
            ));
        }
        self.streams.finish()
    }

    /// Prints a status message on stderr, unless `--quiet` was given.
    pub fn note(&self, text: impl Into<Hint>) {
        if !self.is_quiet {
            self.print_message("", Style::new(), &text.into());
        }
    }

    /// Prints a note on stderr, unless `--quiet` was given. The note starts with "tuslock:", so use
    /// this method while another program also writes to stderr.
    pub fn note_aside(&self, text: &str) {
        if !self.is_quiet {
            self.streams.send_message(format!("tuslock: {}\n", printable(text)));
        }
    }

    /// Prints a warning on stderr, unless `--quiet` was given.
    pub fn warn(&self, text: &str) {
        if !self.is_quiet {
            self.warn_even_if_quiet(text);
        }
    }

    /// Prints a warning that the answer is incomplete.
    pub fn warn_even_if_quiet(&self, text: &str) {
        self.print_message("warning: ", Style::new().yellow(), &text.into());
    }

    pub fn warn_all(&self, warnings: Vec<String>) {
        for warning in warnings {
            self.warn(&warning);
        }
    }

    /// Says on stderr that the servers' locks cannot be seen, and what to do about it. `--quiet`
    /// does not hide this, because the answer is incomplete.
    pub fn warn_of_unseen_locks(&self, missing: &MissingEvidence) {
        self.warn_even_if_quiet(&format!("the servers' locks cannot be seen: {}", missing.why));
        self.print_message("hint: ", Style::new().cyan(), &missing.advice().into());
    }

    /// Prints a failure and its hint on stderr, and returns the exit status for that failure.
    pub fn report(&self, failure: &Failure) -> Exit {
        self.print_message("error: ", Style::new().red(), &Hint::from(&failure.message));
        if let Some(hint) = &failure.hint {
            self.print_message("hint: ", Style::new().cyan(), hint);
        }
        failure.exit
    }

    /// Prints `label` and `message` on stderr. Sends the buffered result to stdout first, so that
    /// the output stays in order.
    fn print_message(&self, label: &str, style: Style, message: &Hint) {
        let style = style.bold().for_stderr();
        let width = width_of(&Term::stderr());
        // On a terminal, print a suggested command on its own line and without wrapping, so that
        // the operator can copy and paste it.
        let text = match message.split().filter(|_| width.is_some()) {
            Some((prose, command)) => {
                text::paragraph(label, &style, prose, width)
                    + &text::paragraph("  ", &style, command, None)
            }
            None => text::paragraph(label, &style, message.as_str(), width),
        };
        self.send_buffer();
        match self.running_progress() {
            Some(bar) => bar.suspend(|| self.streams.send_message(text)),
            None => self.streams.send_message(text),
        }
    }

    /// Shows a spinner with `message` on stderr, until the returned value is dropped.
    pub fn spinner(&self, message: &str) -> Progress {
        let progress = self.progress(None);
        progress.set_message(message);
        progress
    }

    /// Shows a progress bar with `length` steps on stderr, or a spinner if `length` is `None`.
    /// Shows nothing with `--quiet`, or if stderr is not a terminal that can move its cursor.
    pub fn progress(&self, length: Option<u64>) -> Progress {
        if self.is_quiet || !io::stderr().is_terminal() || console::is_dumb() {
            return Progress::hidden();
        }
        let progress = Progress::start(self.streams.clone(), length);
        *self.progress.lock() = Some(progress.0.clone());
        progress
    }
}

/// Returns the number of columns, or `None` if the stream is not a terminal.
fn width_of(terminal: &Term) -> Option<usize> {
    terminal.size_checked().map(|(_, columns)| columns.into())
}
