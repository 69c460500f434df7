//! Full-screen mode. The terminal is restored even if the command fails or is interrupted.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, EventStream};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use futures::StreamExt;
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

use super::Ui;

/// The terminal in full-screen mode. Dropping this value restores the terminal.
pub struct Screen<'a> {
    ui: &'a Ui,
    terminal: Terminal<CrosstermBackend<Queued<'a>>>,
    events: EventStream,
}

/// Writes to stdout through the output queue, like all other output.
struct Queued<'a>(&'a Ui);

impl Write for Queued<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(|buffer| buffer.extend_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush();
        Ok(())
    }
}

impl Ui {
    /// Whether full-screen mode is possible: the output is text on a terminal, and this process is
    /// in the foreground, so that it can draw and read keys.
    pub fn can_take_the_screen(&self) -> bool {
        let is_in_the_foreground = tcgetpgrp(io::stdin()) == Ok(getpgrp());
        self.is_text() && io::stdout().is_terminal() && is_in_the_foreground && !console::is_dumb()
    }

    /// Leaves full-screen mode and restores the terminal. Does nothing unless we have put the
    /// terminal in raw mode, which full-screen mode always does.
    pub fn give_the_screen_back(&self) {
        if terminal::is_raw_mode_enabled().unwrap_or(false) {
            execute!(Queued(self), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show).ok();
            self.deliver().ok();
            terminal::disable_raw_mode().ok();
        }
    }

    /// Waits for a key press, and ignores keys that were typed before this call. Leaves the
    /// terminal in raw mode.
    pub async fn any_key(&self) -> io::Result<()> {
        self.deliver()?;
        self.streams.deliver_messages();
        terminal::enable_raw_mode()?;
        while event::poll(Duration::ZERO)? {
            event::read()?;
        }
        let mut events = EventStream::new();
        while !read_event(&mut events).await?.is_key_press() {}
        Ok(())
    }
}

impl<'a> Screen<'a> {
    /// Enters full-screen mode, which lasts until the returned value is dropped.
    pub fn take(ui: &'a Ui) -> io::Result<Self> {
        ui.streams.deliver_messages();
        let terminal = Terminal::new(CrosstermBackend::new(Queued(ui)))?;
        terminal::enable_raw_mode()?;
        let screen = Self { ui, terminal, events: EventStream::new() };
        execute!(Queued(ui), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?;
        Ok(screen)
    }

    /// Draws one frame, at the terminal's current size.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Waits for the next key press, paste or resize.
    pub async fn next_event(&mut self) -> io::Result<Event> {
        read_event(&mut self.events).await
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.ui.give_the_screen_back();
    }
}

/// Waits for the next terminal event. Fails if the input has ended.
async fn read_event(events: &mut EventStream) -> io::Result<Event> {
    events.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
}
