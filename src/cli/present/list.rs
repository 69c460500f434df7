//! A table with exactly one line for each row. If the terminal is too narrow, the table abbreviates
//! its ids, and then cuts its file names and notes.

use std::collections::HashMap;

use console::{measure_text_width, truncate_str};

use super::TABLE_PART;
use super::table::{Cell, GAP, Line, grid};
use crate::lock::is_random;

/// We keep ids whole for as long as this many characters remain for file names and notes.
const ROOM_FOR_TEXT: usize = 48;
/// We never cut a text to fewer characters. In a very narrow terminal, a row is then too long.
const MIN_TEXT_WIDTH: usize = 8;
/// Commands accept this many characters in place of a whole id.
const SHORT_ID: usize = 8;
/// How many characters we keep at the end of a file name. Its number and type are usually there.
const END_OF_A_NAME: usize = 7;

/// A column, with its heading. The variant says what may happen to the column if it does not fit.
#[derive(Clone, Copy)]
pub enum Column {
    /// An upload's id, which may be abbreviated.
    Id,
    /// The column is never cut.
    Whole(&'static str),
    /// A file name, which may lose its middle. The column is left out if no row has a name.
    File,
    /// A text that may lose its end. The column is left out if no row has such a text.
    Note(&'static str),
}

impl Column {
    fn heading(self) -> &'static str {
        match self {
            Self::Id => "ID",
            Self::File => "FILE",
            Self::Whole(heading) | Self::Note(heading) => heading,
        }
    }

    fn is_text(self) -> bool {
        matches!(self, Self::File | Self::Note(_))
    }

    /// Returns `text` in a form that is at most `width` characters wide.
    fn fit(self, text: &str, width: usize) -> String {
        match self {
            _ if measure_text_width(text) <= width => text.into(),
            Self::Id => abbreviated(text).into(),
            Self::File => {
                let starts = text.char_indices().map(|(start, _)| &text[start..]).rev();
                let limit = END_OF_A_NAME.min(width / 2);
                let end = starts.take_while(|end| measure_text_width(end) <= limit).last();
                truncate_str(text, width, &format!("…{}", end.unwrap_or_default())).into()
            }
            Self::Whole(_) | Self::Note(_) => truncate_str(text, width, "…").into(),
        }
    }
}

/// Returns the start of a random id, with any folders before it. Returns any other id unchanged,
/// because its start may name another upload.
fn abbreviated(id: &str) -> &str {
    let name_start = id.rfind('/').map_or(0, |slash| slash + 1);
    if is_random(id) { &id[..name_start + SHORT_ID] } else { id }
}

/// The rows of a table, and its columns.
pub struct List {
    columns: Vec<Column>,
    rows: Vec<Line>,
}

impl List {
    pub fn new(columns: &[Column]) -> Self {
        Self { columns: columns.into(), rows: Vec::new() }
    }

    /// Appends a row, which has one cell for each column.
    pub fn push(&mut self, row: impl Into<Line>) {
        self.rows.push(row.into());
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Renders the table in parts of [`TABLE_PART`] lines. Nothing is cut if `width` is `None`. A
    /// table without rows produces no output, not even a heading.
    pub fn render(&self, width: Option<usize>) -> impl Iterator<Item = String> {
        let widths = self.widths(width);
        let heading = Line::from(Vec::from_iter(self.columns.iter().map(|it| it.heading().into())));
        self.rows.chunks(TABLE_PART).enumerate().map(move |(number, rows)| {
            let has_heading = number == 0;
            let fit = |row: &Line| {
                let cells = row.cells().zip(&self.columns).zip(&widths);
                let shown = cells.filter(|(_, width)| **width > 0);
                Line::from(Vec::from_iter(shown.map(|(((text, color), column), &width)| Cell {
                    text: column.fit(text, width),
                    color,
                })))
            };
            let lines: Vec<_> =
                has_heading.then_some(&heading).into_iter().chain(rows).map(fit).collect();
            let shown = Vec::from_iter(widths.iter().copied().filter(|&width| width > 0));
            let grid = grid(&lines, &shown, has_heading, GAP);
            grid.lines().map(|line| format!("{}\n", line.trim_end())).collect()
        })
    }

    /// Returns the width of each column in a terminal that is `limit` characters wide. A column
    /// that is left out has the width 0.
    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        let mut widths = vec![0; self.columns.len()];
        for row in &self.rows {
            for (((text, _), column), width) in row.cells().zip(&self.columns).zip(&mut widths) {
                if !column.is_text() || !matches!(text, "" | "-") {
                    *width = measure_text_width(text).max(column.heading().len()).max(*width);
                }
            }
        }
        let Some(limit) = limit else { return widths };
        let excess = |widths: &[usize]| {
            let shown = widths.iter().filter(|&&width| width > 0);
            let total: usize = shown.map(|width| width + usize::from(GAP)).sum();
            total.saturating_sub(limit + usize::from(GAP))
        };
        let texts = Vec::from_iter((0..widths.len()).filter(|&it| self.columns[it].is_text()));
        let text_width: usize = texts.iter().map(|&index| widths[index]).sum();
        if excess(&widths) > text_width.saturating_sub(ROOM_FOR_TEXT)
            && let Some(width) = self.width_of_short_ids()
        {
            widths[0] = width;
        }
        for _ in 0..excess(&widths) {
            match texts.iter().max_by_key(|&&index| widths[index]) {
                Some(&widest) if widths[widest] > MIN_TEXT_WIDTH => widths[widest] -= 1,
                _ => break,
            }
        }
        widths
    }

    /// Returns the width of the first column with abbreviated ids. Returns `None` if that column
    /// has no ids, or if two different ids would look the same.
    fn width_of_short_ids(&self) -> Option<usize> {
        let [Column::Id, ..] = self.columns[..] else { return None };
        let mut whole_ids = HashMap::new();
        for (id, _) in self.rows.iter().filter_map(|row| row.cells().next()) {
            if *whole_ids.entry(abbreviated(id)).or_insert(id) != id {
                return None;
            }
        }
        whole_ids.into_keys().chain([Column::Id.heading()]).map(measure_text_width).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";

    fn render(id: &str, file: &str, note: &str, width: Option<usize>) -> String {
        let columns = [Column::Id, Column::Whole("STATE"), Column::File, Column::Note("NOTE")];
        let mut list = List::new(&columns);
        list.push(vec![id.into(), "held".into(), file.into(), note.into()]);
        console::strip_ansi_codes(&list.render(width).collect::<String>()).into_owned()
    }

    #[test]
    fn a_row_is_one_line_that_fits_and_keeps_the_end_of_the_file_name() {
        for file in ["x".repeat(90), "写".repeat(60)] {
            for width in [50, 80, 120, 400] {
                let text = render(ID, &format!("{file}.mov"), &"why ".repeat(20), Some(width));
                assert_eq!(text.lines().count(), 2, "{text}");
                assert!(text.lines().all(|line| measure_text_width(line) <= width), "{text}");
                assert!(text.contains(".mov  why") || text.contains(".mov   why"), "{text}");
                assert_eq!(text.contains(ID), width >= 120, "{text}");
            }
        }
    }

    #[test]
    fn only_a_random_id_is_abbreviated() {
        assert_eq!(abbreviated(&format!("team/7/{ID}+part")), "team/7/85d3c383");
        let chosen = "tenant-7-and-a-name-that-the-application-chose";
        assert_eq!(abbreviated(chosen), chosen);
    }

    #[test]
    fn ids_that_would_look_the_same_stay_whole() {
        let mut list = List::new(&[Column::Id, Column::File]);
        for id in [ID, &ID[..SHORT_ID]] {
            list.push(vec![id.into(), "x".repeat(90).into()]);
        }
        assert!(list.render(Some(80)).collect::<String>().contains(ID));
    }

    #[test]
    fn a_pipe_gets_everything_except_empty_columns() {
        let text = render(ID, "-", "why", None);
        assert_eq!(text, format!("{:38}STATE  NOTE\n{ID}  held   why\n", "ID"));
    }

    #[test]
    fn the_last_row_of_a_long_table_widens_the_first() {
        let mut list = List::new(&[Column::Id, Column::Whole("STATE")]);
        for id in std::iter::repeat_n("a", TABLE_PART * 2).chain([ID]) {
            list.push(vec![id.into(), "held".into()]);
        }
        let text: String = list.render(None).collect();
        assert_eq!(text.lines().count(), TABLE_PART * 2 + 2);
        assert!(text.lines().skip(1).all(|line| line.find("held") == Some(ID.len() + 2)));
    }
}
