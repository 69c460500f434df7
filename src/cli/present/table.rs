//! A table for reports, with whole sentences in its last column (the "notes"). That column is
//! wrapped, or moved below its row. Nothing is cut. For a table with many rows, use a
//! [`List`](super::List).

use comfy_table::{Attribute, Color, ColumnConstraint, Width, presets};
use console::{measure_text_width, style};

use super::text::{printable, wrap};
use crate::lock::{Span, State};

/// The last column moves below its row if fewer than this many characters fit beside the row. The
/// column stays beside the row if its longest paragraph fits there without wrapping.
const MIN_NOTE_WIDTH: usize = 36;
/// The number of spaces between two columns.
pub(super) const GAP: u16 = 2;
/// Separates the texts in a [`Line`]. This character cannot occur inside a text, because
/// `printable` escapes it.
const SEPARATOR: &str = "\0";

/// The text of one table cell, with an optional colour.
pub struct Cell {
    pub(super) text: String,
    pub(super) color: Option<Color>,
}

impl Cell {
    pub fn colored(text: impl Into<String>, color: Color) -> Self {
        Self { text: text.into(), color: Some(color) }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, color: None }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<std::time::Duration> for Cell {
    fn from(duration: std::time::Duration) -> Self {
        Span(duration).to_string().into()
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    /// Converts the value to a cell. `None` is shown as `-`.
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| "-".into(), Into::into)
    }
}

impl From<State> for Cell {
    fn from(state: State) -> Self {
        let color = match state {
            State::Held => Color::Green,
            State::Stale => Color::Yellow,
            State::Unknown => Color::Red,
            State::Pending => Color::Cyan,
            State::Free | State::Foreign => return state.as_str().into(),
        };
        Self::colored(state.as_str(), color)
    }
}

/// A table row. It is stored compactly, because a sorted table keeps all its rows in memory.
pub struct Line {
    /// The cells and then the paragraphs of the last column, joined by [`SEPARATOR`].
    texts: Box<str>,
    /// The colour of each cell. The length of this list is also the number of cells.
    colors: Box<[Option<Color>]>,
}

impl From<Vec<Cell>> for Line {
    fn from(cells: Vec<Cell>) -> Self {
        Self::new(cells, Vec::new())
    }
}

impl Line {
    /// Creates a row from its cells and the paragraphs of its last column. Escapes all the texts.
    fn new(cells: Vec<Cell>, notes: Vec<String>) -> Self {
        let texts = cells.iter().map(|cell| &cell.text).chain(&notes);
        let texts: Vec<_> = texts.map(|text| printable(text)).collect();
        Self {
            texts: texts.join(SEPARATOR).into(),
            colors: cells.iter().map(|cell| cell.color).collect(),
        }
    }

    /// Returns the text and the colour of each cell.
    pub(super) fn cells(&self) -> impl Iterator<Item = (&str, Option<Color>)> {
        self.texts.split(SEPARATOR).zip(self.colors.iter().copied())
    }

    /// Returns the paragraphs of the last column.
    fn notes(&self) -> impl Iterator<Item = &str> {
        self.texts.split(SEPARATOR).skip(self.colors.len())
    }
}

/// A table of text. It tracks the width that each column needs while rows are added.
pub struct Table {
    /// The heading, and then the rows.
    lines: Vec<Line>,
    /// The width of each column except the last.
    widths: Vec<usize>,
    /// The width of the longest paragraph in the last column.
    longest_note: usize,
}

/// Where the last column goes.
#[derive(Clone, Copy)]
enum Notes {
    /// On the same line, without wrapping. Used for a pipe, where each row must be one line.
    InLine,
    /// To the right of the other columns. The text starts at `indent`, and is wrapped to the width
    /// `room`.
    Beside { indent: usize, room: usize },
    /// On separate lines below the row, wrapped to the width `room`.
    Below { room: usize },
}

impl Table {
    /// Creates a table without rows. `note_heading` is the heading of the last column, and
    /// `headings` are those of the other columns.
    pub fn new(headings: &[&str], note_heading: &str) -> Self {
        let mut table =
            Self { lines: Vec::new(), widths: vec![1; headings.len()], longest_note: 0 };
        table.add(headings.iter().map(|&text| text.into()).collect(), vec![note_heading.into()]);
        table
    }

    /// Appends a row, and widens the columns so that it fits. `notes` has the paragraphs of its
    /// last column.
    pub fn add(&mut self, cells: Vec<Cell>, notes: Vec<String>) {
        let line = Line::new(cells, notes);
        for (width, (text, _)) in self.widths.iter_mut().zip(line.cells()) {
            *width = measure_text_width(text).max(*width);
        }
        self.longest_note =
            line.notes().map(measure_text_width).fold(self.longest_note, usize::max);
        self.lines.push(line);
    }

    /// Renders the table. `width` is the width of the terminal, or `None` if lines must not be
    /// wrapped. A table without rows produces no output, not even a heading.
    pub fn render(&self, width: Option<usize>) -> String {
        if self.lines.len() == 1 {
            return String::new();
        }
        let indent = self.widths.iter().map(|column| column + usize::from(GAP)).sum::<usize>();
        // If the other columns alone are wider than the terminal, use a gap of only one space.
        let is_too_wide = width.is_some_and(|width| indent > width + usize::from(GAP));
        let gap = if is_too_wide { 1 } else { GAP };
        let notes = match width.map(|width| (width, width.saturating_sub(indent))) {
            None => Notes::InLine,
            Some((_, room)) if room >= MIN_NOTE_WIDTH.min(self.longest_note) => {
                Notes::Beside { indent, room }
            }
            Some((width, _)) => Notes::Below { room: width.saturating_sub(2) },
        };
        let has_heading = true;
        let grid = grid(&self.lines, &self.widths, has_heading, gap);
        let rows = grid.lines().zip(&self.lines).enumerate();
        rows.map(|(index, (row, line))| notes.add_to(&row, line, index == 0)).collect()
    }
}

/// Lays out the cells of `lines` in columns that have these `widths`.
pub(super) fn grid(
    lines: &[Line],
    widths: &[usize],
    has_heading: bool,
    gap: u16,
) -> comfy_table::Table {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING).force_no_tty();
    if console::colors_enabled() {
        grid.enforce_styling();
    }
    for (index, line) in lines.iter().enumerate() {
        grid.add_row(line.cells().map(|(text, color)| {
            let cell = comfy_table::Cell::new(text);
            match color {
                _ if has_heading && index == 0 => cell.add_attribute(Attribute::Bold),
                Some(color) => cell.fg(color),
                None => cell,
            }
        }));
    }
    for (index, (column, &width)) in grid.column_iter_mut().zip(widths).enumerate() {
        let gap = if index + 1 == widths.len() { 0 } else { gap };
        let width = u16::try_from(width).unwrap_or(u16::MAX).saturating_add(gap);
        column.set_padding((0, gap));
        column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(width)));
    }
    grid
}

impl Notes {
    /// Returns the complete text of one row. `row` contains the other columns, which are already
    /// rendered, and this function adds the last column of `line`.
    fn add_to(self, row: &str, line: &Line, is_heading: bool) -> String {
        let wrapped = |room| line.notes().flat_map(move |note| wrap(note, Some(room)));
        match self {
            Self::InLine => format!("{row}  {}\n", Vec::from_iter(line.notes()).join("; ")),
            Self::Beside { indent, room } => {
                let note = Vec::from_iter(wrapped(room)).join(&format!("\n{:indent$}", ""));
                let note = if is_heading { style(note).bold() } else { style(note) };
                format!("{row}  {note}\n")
            }
            Self::Below { room } => {
                let below = wrapped(room).filter(|_| !is_heading);
                let below: String =
                    below.map(|text| format!("  {}\n", style(text).dim())).collect();
                format!("{}\n{below}", row.trim_end())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

    /// Renders a table with one row at `width`, without colours.
    fn render(width: Option<usize>) -> String {
        let mut table = Table::new(&["ID", "STATE"], "REASON");
        table.add(
            vec![ID.into(), State::Stale.into()],
            vec!["lease expired 4m 30s ago; written 5m ago, limit 2m".into()],
        );
        console::strip_ansi_codes(&table.render(width)).into_owned()
    }

    #[test]
    fn fits_each_width_and_keeps_the_id_whole() {
        for width in [44, 60, 80, 90, 160] {
            let text = render(Some(width));
            assert!(text.contains(ID), "{text}");
            assert!(text.lines().all(|line| line.len() <= width), "{text}");
            assert!(text.split_whitespace().any(|word| word == "2m"), "{text}");
        }
    }

    #[test]
    fn a_pipe_gets_one_line_for_each_row() {
        assert_eq!(render(None).lines().count(), 2);
    }
}
