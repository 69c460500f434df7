//! Everything that reaches stdout or stderr passes through here, and is made harmless here.

pub mod json;
pub mod rows;
mod table;
mod text;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clap::ColorChoice;
use console::{Style, Term};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub use self::table::{Cell, Table};
pub use self::text::{count, printable};
use super::args::Globals;
use super::failure::{Exit, Failure};

const BUFFER_BYTES: usize = 64 * 1024;

pub struct Ui {
    is_json: bool,
    is_quiet: bool,
    out: Mutex<Out>,
}

/// A table between two blocks of text.
pub struct Screen {
    pub head: Vec<String>,
    pub table: Table,
    pub foot: Vec<String>,
}

struct Out {
    writer: BufWriter<Stdout>,
    failure: Option<io::Error>,
    progress: Option<ProgressBar>,
}

impl Out {
    fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if self.failure.is_some() {
            return;
        }
        let result = match self.progress.as_ref().filter(|bar| !bar.is_finished()) {
            Some(bar) if io::stdout().is_terminal() => {
                bar.suspend(|| write(&mut self.writer).and_then(|()| self.writer.flush()))
            }
            _ => write(&mut self.writer),
        };
        self.failure = result.err();
    }
}

impl Ui {
    pub fn new(globals: &Globals) -> Self {
        if globals.color != ColorChoice::Auto {
            console::set_colors_enabled(globals.color == ColorChoice::Always);
            console::set_colors_enabled_stderr(globals.color == ColorChoice::Always);
        }
        let writer = BufWriter::with_capacity(BUFFER_BYTES, io::stdout());
        let out = Mutex::new(Out { writer, failure: None, progress: None });
        Self { is_json: globals.json, is_quiet: globals.quiet, out }
    }

    fn out(&self) -> MutexGuard<'_, Out> {
        self.out.lock().unwrap_or_else(PoisonError::into_inner)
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
        self.out().write(|out| out.write_all(text.as_bytes()));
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
            self.out().write(|out| json::write_line(out, record));
        }
    }

    pub fn flush(&self) {
        self.out().write(Write::flush);
    }

    /// Whether stdout takes no more, as when `head` has seen enough.
    pub fn is_closed(&self) -> bool {
        self.out().failure.is_some()
    }

    pub fn finish(&self) -> Result<(), Failure> {
        self.flush();
        match &self.out().failure {
            Some(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::io("write the output", cause))
            }
            _ => Ok(()),
        }
    }

    /// Tells on stderr what is going on.
    pub fn note(&self, text: &str) {
        if !self.is_quiet {
            self.tell("", Style::new(), text);
        }
    }

    /// A note that cannot hold us up, for when a full pipe must not delay what we do next.
    pub fn note_aside(&self, text: String) {
        if !self.is_quiet {
            tokio::task::spawn_blocking(move || {
                writeln!(io::stderr(), "tuslock: {}", printable(&text))
            });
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
        self.flush();
        let write = || io::stderr().write_all(text.as_bytes()).ok();
        match self.out().progress.as_ref().filter(|bar| !bar.is_finished()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        };
    }

    /// Asks on the terminal. `None` if there is nobody to ask.
    pub fn confirm(&self, question: &str) -> Option<bool> {
        self.can_ask().then(|| {
            self.flush();
            let prompt = dialoguer::Confirm::new().with_prompt(question).default(false);
            let answer = prompt.wait_for_newline(true).interact_opt();
            Term::stderr().show_cursor().ok();
            matches!(answer, Ok(Some(true)))
        })
    }

    pub fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// A bar of `length` steps, or a spinner without one, on stderr if that is a terminal.
    pub fn progress(&self, length: Option<u64>) -> Progress {
        if self.is_quiet || !io::stderr().is_terminal() {
            return Progress(ProgressBar::hidden());
        }
        let (bar, template) = match length {
            Some(length) => (ProgressBar::new(length), "{bar:30} {pos}/{len} {wide_msg}"),
            None => (ProgressBar::new_spinner(), "{spinner} {elapsed:>3} {wide_msg}"),
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        self.out().progress = Some(bar.clone());
        Progress(bar)
    }
}

/// A progress display, which goes when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn set_message(&self, message: &str) {
        self.0.set_message(printable(message).into_owned());
    }

    pub fn advance(&self) {
        if !self.0.is_hidden() {
            self.0.inc(1);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn width_of(terminal: &Term) -> Option<usize> {
    terminal.size_checked().map(|(_, columns)| columns.into())
}

/// Only our own log is shown: the SDKs' logs hold signed URLs and headers.
pub fn log_requests() {
    let ours = Targets::new().with_target("tuslock", LevelFilter::DEBUG);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry().with(layer.with_filter(ours)).try_init().ok();
}
