//! Draws the `watch` screen. All text that comes from a store first passes through `printable`, so
//! that the text cannot send control characters to the terminal.

use indicatif::HumanBytes;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Block, Borders, Cell, Paragraph, Table, TableState, Wrap};

use super::keys::{HELP, ON_THE_HELP, ON_THE_PANEL, ON_THE_TABLE};
use super::{Board, RECENT_EVENTS, Row};
use crate::cli::present::{Page, Part, printable, rows, text, uploads};
use crate::engine::uploads::{Tracked, UploadState};
use crate::lock::Span;

const HEADINGS: [&str; 7] = ["STATE", "ID", "FILE", "DONE", "RATE", "IDLE", "HOLDER"];
/// A terminal with at least this many columns has room for a whole UUID in each row.
const MIN_WIDTH_FOR_WHOLE_IDS: u16 = 120;
const MAX_HEADER_LINES: usize = 6;
const DETAIL_LINES: u16 = 2;

impl Board {
    /// Draws the whole screen. The top has a headline for each store. The middle has the diagnosis
    /// panel if that is open, and otherwise the table. The bottom has the help for the keys.
    pub fn draw(&mut self, frame: &mut Frame) {
        let header = self.header_lines(frame.area().width);
        let heights = [Length(header.len() as u16), Fill(1), Length(1)];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(Paragraph::new(header), top);
        frame.render_widget(line(&self.footer_text()).reversed(), bottom);
        if self.shows_help {
            let lines = HELP.map(|(keys, meaning)| line(&format!("{keys:9}{meaning}")));
            let block = Block::new().borders(Borders::TOP).title("Keys ");
            frame.render_widget(Paragraph::new(Vec::from(lines)).block(block), middle);
            return;
        }
        let Some(panel) = &mut self.panel else {
            self.draw_rows(frame, middle);
            return;
        };

        let block = Block::new().borders(Borders::TOP).title("Diagnosis ");
        let inner = block.inner(middle);
        let lines =
            panel.page.as_ref().map_or(vec![line("Reading…")], |it| lines_of(it, inner.width));
        // Limit the scrolling, so that the text cannot move completely out of the panel.
        panel.scroll = panel.scroll.min((lines.len() as u16).saturating_sub(inner.height / 2));
        let diagnosis = Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((panel.scroll, 0));
        frame.render_widget(diagnosis.block(block), middle);
    }

    /// Returns the lines at the top of the screen: each store's headline and warning. The headline
    /// is red if the latest attempt to read the store failed.
    fn header_lines(&self, width: u16) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let mut add = |words: &str, style: Style| {
            let wrapped = text::wrap(words, Some(width.into()));
            lines.extend(wrapped.into_iter().map(|it| Line::styled(it, style)));
        };
        for part in &self.stores {
            let style = if part.is_current { Style::new() } else { colored(Color::Red) };
            add(&part.headline, style.bold());
            if let Some(warning) = &part.doubt {
                add(warning, colored(Color::Yellow));
            }
        }
        lines.truncate(MAX_HEADER_LINES.max(self.stores.len()));
        lines
    }

    /// Returns the line at the bottom of the screen: the filter and the help for the keys.
    fn footer_text(&self) -> String {
        if self.shows_help {
            ON_THE_HELP.into()
        } else if self.panel.is_some() {
            ON_THE_PANEL.into()
        } else if self.is_typing {
            format!("Filter: {}▏ Enter keeps it, Esc clears it", self.filter)
        } else if self.filter.is_empty() {
            ON_THE_TABLE.into()
        } else {
            format!("/{:.10}  {ON_THE_TABLE}", self.filter)
        }
    }

    /// Draws the middle of the screen: the table of locked uploads, the details of the selected
    /// upload, and the recent events.
    fn draw_rows(&self, frame: &mut Frame, area: Rect) {
        let heights = [Fill(1), Length(DETAIL_LINES + 1), Length(RECENT_EVENTS as u16 + 1)];
        let [table, detail, events] = Layout::vertical(heights).areas(area);
        let rows = self.rows();
        let position = self.position(&rows);
        let section = |title: String| Block::new().borders(Borders::TOP).title(title);

        if let Some((_, selected)) = rows.get(position) {
            draw_table(frame, table, &rows, position);
            let title = format!("{} of {} ", position + 1, rows.len());
            frame.render_widget(Paragraph::new(details(selected)).block(section(title)), detail);
        } else if !self.filter.is_empty() {
            frame.render_widget(line("No locked upload matches. Esc clears the filter."), table);
        }
        let recent: Vec<_> = self.recent.iter().map(|event| line(event)).collect();
        let title = "Recent events; a lock that lasts less than --interval can be missed ";
        frame.render_widget(Paragraph::new(recent).block(section(title.into())), events);
    }
}

/// Converts `text` to a screen line that is safe to print.
fn line(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

/// Returns a style with the text colour `color`, or a plain style if colours are turned off.
fn colored(color: Color) -> Style {
    if console::colors_enabled() { Style::new().fg(color) } else { Style::new() }
}

/// Draws the table of locked uploads, and highlights the row at index `position`.
fn draw_table(frame: &mut Frame, area: Rect, rows: &[Row], position: usize) {
    // The table scrolls by whole pages. Show the page that contains the selected row.
    let rows_per_page = usize::from(area.height.saturating_sub(1)).max(1);
    let first = position / rows_per_page * rows_per_page;
    let visible = rows.iter().skip(first).take(rows_per_page).map(|(_, row)| cells(row));
    // Show a whole UUID (36 characters) if there is room, and otherwise only its start.
    let id_width = if area.width >= MIN_WIDTH_FOR_WHOLE_IDS { 36 } else { 8 };
    let longest_state = rows.iter().map(|(_, row)| row.status.state.as_str().len()).max();
    let state_width = longest_state.unwrap_or(0).max("uploading".len()) as u16;
    let holders = rows.iter().skip(first).take(rows_per_page).filter_map(|(_, row)| holder(row));
    let holder_width = holders.map(|holder| line(&holder).width()).max().unwrap_or(0);
    let widths = [
        Length(state_width),
        Length(id_width),
        Fill(1),
        Length(4),
        Length(13),
        Length(7),
        Length(holder_width.max("HOLDER".len()) as u16),
    ];
    let table = Table::new(visible, widths)
        .header(widgets::Row::new(HEADINGS).bold())
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(
        table,
        area,
        &mut TableState::new().with_selected(position - first),
    );
}

/// Returns the table row for one upload, with one cell for each of the `HEADINGS`.
fn cells(row: &Tracked) -> widgets::Row<'static> {
    let Tracked { status, rate, .. } = row;
    let color = match status.state {
        state if state == UploadState::Stalled || state.is_a_silent_failure() => Color::Red,
        UploadState::Uploading => Color::Green,
        UploadState::Held => Color::Cyan,
        _ => Color::Yellow,
    };
    let cell_or_dash = |text: Option<String>| Cell::new(line(text.as_deref().unwrap_or("-")));
    widgets::Row::new([
        Cell::new(status.state.as_str()).style(colored(color)),
        Cell::new(line(status.id.as_str())),
        Cell::new(line(&uploads::title(status))),
        cell_or_dash(uploads::percent(status)),
        cell_or_dash(rate.map(|rate| format!("{}/s", HumanBytes(rate)))),
        cell_or_dash(status.idle().map(|idle| Span(idle).to_string())),
        cell_or_dash(holder(row)),
    ])
}

fn holder(row: &Tracked) -> Option<String> {
    rows::holder(&row.status.lock.as_ref()?.artifact)
}

/// Returns the two lines below the table: the id and title of the selected upload, and notes about
/// its lock.
fn details(Tracked { status, is_stop_requested, .. }: &Tracked) -> Vec<Line<'static>> {
    let mut about_the_lock = status.lock.as_deref().map(rows::notes).unwrap_or_default();
    if *is_stop_requested {
        about_the_lock.insert(0, "stop signal sent".into());
    }
    vec![
        line(&format!("{}  {}", status.id, uploads::title(status))),
        line(&about_the_lock.join("; ")),
    ]
}

/// Converts the paragraphs and the shell commands of `page` to screen lines, and skips its other
/// parts. Wraps the paragraphs to `width`, but does not wrap the commands.
fn lines_of(page: &Page, width: u16) -> Vec<Line<'static>> {
    let plain = console::Style::new();
    let mut lines = Vec::new();
    for part in &page.0 {
        let paragraph = match part {
            Part::Text { label, text, .. } => {
                text::paragraph(label, &plain, text, Some(width.into()))
            }
            Part::Command { label, command } => text::paragraph(label, &plain, command, None),
            Part::Table(_) | Part::Drawing(_) | Part::Record(_) => continue,
        };
        lines.extend(paragraph.lines().map(line));
    }
    lines
}
