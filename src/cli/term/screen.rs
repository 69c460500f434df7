//! The whole terminal as a screen, which is given back however the command ends.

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

pub struct Screen<'a> {
    ui: &'a Ui,
    terminal: Terminal<CrosstermBackend<Queued<'a>>>,
    events: EventStream,
}

/// Stdout by way of the queue, as all output goes.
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
    /// Whether there is a terminal that is ours to draw on and to read keys from.
    pub fn can_take_the_screen(&self) -> bool {
        let is_in_the_foreground = tcgetpgrp(io::stdin()) == Ok(getpgrp());
        self.is_text() && io::stdout().is_terminal() && is_in_the_foreground && !console::is_dumb()
    }

    /// Does nothing unless the screen is taken.
    pub fn give_the_screen_back(&self) {
        if terminal::is_raw_mode_enabled().unwrap_or(false) {
            execute!(Queued(self), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show).ok();
            self.deliver().ok();
            terminal::disable_raw_mode().ok();
        }
    }

    /// Waits for a key, but not for one that was typed before.
    pub async fn any_key(&self) -> io::Result<()> {
        self.deliver()?;
        self.streams.deliver_messages();
        terminal::enable_raw_mode()?;
        while event::poll(Duration::ZERO)? {
            event::read()?;
        }
        let mut events = EventStream::new();
        while !next(&mut events).await?.is_key_press() {}
        Ok(())
    }
}

impl<'a> Screen<'a> {
    pub fn take(ui: &'a Ui) -> io::Result<Self> {
        ui.streams.deliver_messages();
        let terminal = Terminal::new(CrosstermBackend::new(Queued(ui)))?;
        terminal::enable_raw_mode()?;
        let screen = Self { ui, terminal, events: EventStream::new() };
        execute!(Queued(ui), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?;
        Ok(screen)
    }

    /// The frame has the terminal's size of this moment.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// A key, a paste or a resize.
    pub async fn next_event(&mut self) -> io::Result<Event> {
        next(&mut self.events).await
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.ui.give_the_screen_back();
    }
}

async fn next(events: &mut EventStream) -> io::Result<Event> {
    events.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
}
