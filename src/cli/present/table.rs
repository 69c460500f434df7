//! A table that fits the terminal by moving and wrapping its last column, and cuts no other.

use comfy_table::{Attribute, Color, presets};
use console::{measure_text_width, style};

use super::text::{printable, wrap};
use crate::lock::{Span, State};

/// With less room than this beside the other columns, the last one goes below its row.
const MIN_NOTE_WIDTH: usize = 36;
const GAP: u16 = 2;

pub struct Cell {
    text: String,
    color: Option<Color>,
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
    fn from(known: Option<T>) -> Self {
        known.map_or_else(|| "-".into(), Into::into)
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

pub struct Table {
    grid: comfy_table::Table,
    /// The last column, from its heading down. Each cell is a list of paragraphs.
    notes: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str], note_heading: &str) -> Self {
        let mut grid = comfy_table::Table::new();
        grid.load_preset(presets::NOTHING).force_no_tty();
        if console::colors_enabled() {
            grid.enforce_styling();
        }
        grid.set_header(
            headings.iter().map(|text| comfy_table::Cell::new(text).add_attribute(Attribute::Bold)),
        );
        set_gap(&mut grid, GAP);
        Self { grid, notes: vec![vec![note_heading.into()]] }
    }

    pub fn add(&mut self, cells: Vec<Cell>, notes: Vec<String>) {
        self.grid.add_row(cells.into_iter().map(|Cell { text, color }| {
            let cell = comfy_table::Cell::new(printable(&text));
            match color {
                Some(color) => cell.fg(color),
                None => cell,
            }
        }));
        self.notes.push(notes);
    }

    pub fn len(&self) -> usize {
        self.notes.len() - 1
    }

    pub fn render(mut self, width: Option<usize>) -> String {
        if self.len() == 0 {
            return String::new();
        }
        let content: Vec<u16> = self.grid.column_max_content_widths();
        let taken = |gap: u16| {
            content.iter().map(|&column| usize::from(column) + usize::from(gap)).sum::<usize>()
        };
        if width.is_some_and(|width| taken(GAP) > width + usize::from(GAP)) {
            set_gap(&mut self.grid, 1);
        }
        if let Some(last) = self.grid.column_iter_mut().last() {
            last.set_padding((0, 0));
        }
        let longest =
            self.notes.iter().flatten().map(|note| measure_text_width(note)).max().unwrap_or(0);
        let room = width.map(|width| width.saturating_sub(taken(GAP)));
        let is_beside = room.is_none_or(|room| room >= MIN_NOTE_WIDTH.min(longest));

        let mut text = String::new();
        for (index, (row, notes)) in self.grid.lines().zip(&self.notes).enumerate() {
            match room {
                None => text += &format!("{row}  {}\n", printable(&notes.join("; "))),
                Some(_) if is_beside => {
                    let lines: Vec<_> = notes.iter().flat_map(|note| wrap(note, room)).collect();
                    let note = lines.join(&format!("\n{:1$}", "", taken(GAP)));
                    let note = if index == 0 { style(note).bold() } else { style(note) };
                    text += &format!("{row}  {note}\n");
                }
                Some(_) => {
                    text += &format!("{}\n", row.trim_end());
                    let below = width.map(|width| width.saturating_sub(2));
                    for line in
                        notes.iter().filter(|_| index > 0).flat_map(|note| wrap(note, below))
                    {
                        text += &format!("  {}\n", style(line).dim());
                    }
                }
            }
        }
        text
    }
}

fn set_gap(grid: &mut comfy_table::Table, gap: u16) {
    for column in grid.column_iter_mut() {
        column.set_padding((0, gap));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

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
