//! A progress bar or a spinner on stderr.

use std::fmt;
use std::io;
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};

use super::streams::Streams;
use crate::cli::present::printable;

const FRAMES_PER_SECOND: u8 = 20;
/// How often the bar or spinner is redrawn when nothing else changes it.
const TICK: Duration = Duration::from_millis(120);

/// A progress bar or spinner. It is cleared from the terminal when this value is dropped.
pub struct Progress(pub(super) ProgressBar);

impl Progress {
    /// Returns a progress bar that draws nothing.
    pub(super) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    /// Starts a bar with `length` steps, or a spinner if `length` is `None`.
    pub(super) fn start(streams: Streams, length: Option<u64>) -> Self {
        let template = match length {
            Some(_) => "{bar:30} {pos}/{len} {wide_msg}",
            None => "{spinner} {elapsed:>3} {wide_msg}",
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let terminal = Box::new(QueuedTerminal(streams));
        let target = ProgressDrawTarget::term_like_with_hz(terminal, FRAMES_PER_SECOND);
        let bar = ProgressBar::with_draw_target(length, target).with_style(style);
        bar.enable_steady_tick(TICK);
        Self(bar)
    }

    pub fn set_message(&self, message: &str) {
        self.0.set_message(printable(message).into_owned());
    }

    /// Moves the bar forward by one step.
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

/// The terminal that a progress bar draws on. It writes to stderr through the queue in [`Streams`],
/// because a direct write could block. For example, a terminal accepts no output after the user has
/// pressed Ctrl-S.
struct QueuedTerminal(Streams);

impl QueuedTerminal {
    /// Moves the cursor by `steps`. `direction` is the last letter of the ANSI escape sequence: `A`
    /// is up, `B` is down, `C` is right and `D` is left.
    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        // A terminal treats a move of zero steps as one step, so send nothing.
        if steps == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{steps}{direction}")) }
    }
}

impl TermLike for QueuedTerminal {
    fn width(&self) -> u16 {
        Term::stderr().size().1
    }

    fn move_cursor_up(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'A')
    }

    fn move_cursor_down(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'B')
    }

    fn move_cursor_right(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'C')
    }

    fn move_cursor_left(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0.send_optional(text.into());
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    /// Does nothing. The text is already queued, and waiting for the reader could block us.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for QueuedTerminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stderr")
    }
}
