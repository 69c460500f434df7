//! Code that `sweep` and `prune` share: asking for confirmation, and printing each removal.
//!
//! A sweep removes entries that are no longer in use, such as old locks. A prune deletes abandoned
//! uploads.

use comfy_table::Color;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Line, List, TABLE_PART};
use crate::cli::term::Ui;
use crate::engine::sweep::{Halt, RemovalOutcome};

/// The confirmation prompt shows at most this many rows of the plan.
const PREVIEW_ROWS: usize = 20;

/// The first rows of the list of planned removals, which the operator sees before confirming.
pub struct Preview(pub List);

/// The texts of the prompt that asks the operator to confirm the planned removals.
pub struct Question {
    /// How many removals the plan has.
    pub planned: u64,
    /// A sentence to print between the rows and the question.
    pub note: Option<&'static str>,
    pub text: String,
    /// The error message to show if the operator does not confirm.
    pub refusal: &'static str,
}

impl Preview {
    /// Adds a row, unless the preview is full. `row` is called only if the row is needed.
    pub fn add(&mut self, row: impl FnOnce() -> Line) {
        if self.0.len() < PREVIEW_ROWS {
            self.0.push(row());
        }
    }

    /// Prints the rows, and asks the operator the question. Fails unless the operator says yes.
    pub async fn confirm(self, context: &Context, question: Question) -> Result<(), Failure> {
        let ui = &context.ui;
        let more = question.planned - self.0.len() as u64;
        ui.list(&self.0);
        if more > 0 {
            ui.say(&format!("and {more} more, which --dry-run lists"));
        }
        match question.note {
            Some(note) if ui.is_text() => ui.say(note),
            Some(note) => ui.warn_even_if_quiet(note),
            None => {}
        }
        match ui.confirm(question.text, &context.interrupt).await? {
            Some(true) => Ok(()),
            _ => Err(Failure::without_hint(Exit::Refused, question.refusal)),
        }
    }
}

/// Prints each outcome as it arrives, either as a JSON record or as a table row. A long table is
/// printed in several parts.
pub struct Printer<'a> {
    ui: &'a Ui,
    new_table: fn() -> List,
    table: List,
    /// Whether the operator has already seen the planned removals in the confirmation prompt. If
    /// so, successful removals get no row.
    was_previewed: bool,
    /// Cancels the sweep or prune.
    cancel: &'a CancellationToken,
}

impl<'a> Printer<'a> {
    /// Creates a printer. `new_table` makes an empty table with the command's headings, and
    /// `was_previewed` says whether the operator has already seen the planned removals. The printer
    /// uses `cancel` to stop the sweep or prune if stdout is closed.
    pub fn new(
        ui: &'a Ui,
        new_table: fn() -> List,
        was_previewed: bool,
        cancel: &'a CancellationToken,
    ) -> Self {
        Self { ui, new_table, table: new_table(), was_previewed, cancel }
    }

    /// Prints one outcome: `record` in JSON mode, or `row` in text mode. No row is printed if `row`
    /// returns `None`. A successful removal (`is_removed`) also gets no row if the operator has
    /// already confirmed the planned removals.
    pub fn print<R: Serialize>(
        &mut self,
        is_removed: bool,
        record: impl FnOnce() -> R,
        row: impl FnOnce() -> Option<Line>,
    ) {
        if self.ui.is_json() {
            self.ui.json(&record());
        } else if self.ui.is_text()
            && !(is_removed && self.was_previewed)
            && let Some(row) = row()
        {
            self.table.push(row);
        }
        if self.table.len() >= TABLE_PART {
            self.ui.list(&std::mem::replace(&mut self.table, (self.new_table)()));
        }
    }

    /// Cancels the run if stdout is closed, because nobody would see the remaining removals.
    pub fn cancel_if_nobody_reads(&self) {
        if self.ui.is_closed() {
            self.cancel.cancel();
        }
    }

    /// Prints the rows that are still buffered.
    pub fn finish(self) {
        self.ui.list(&self.table);
    }
}

/// Returns the name that an outcome has in JSON and in tables, and its colour in tables.
pub fn outcome_name(outcome: &RemovalOutcome) -> (&'static str, Color) {
    match outcome {
        RemovalOutcome::Removed => ("removed", Color::Green),
        RemovalOutcome::WouldRemove => ("would-remove", Color::Yellow),
        RemovalOutcome::Changed => ("changed", Color::Cyan),
        RemovalOutcome::Busy => ("busy", Color::Cyan),
        RemovalOutcome::Kept(_) => ("kept", Color::Cyan),
        RemovalOutcome::Gone => ("gone", Color::Cyan),
        RemovalOutcome::Failed(_) => ("failed", Color::Red),
    }
}

/// Returns the error for a sweep or a prune that stopped early. `run` is its name in the message,
/// such as "the prune". `removable` is an adjective for the things that it removes, such as "stale"
/// or "abandoned".
pub fn halted(halt: &Halt, max_delete: Option<u64>, run: &str, removable: &str) -> Failure {
    let cap = max_delete.unwrap_or_default();
    match halt {
        Halt::Failed(error) => error.clone().into(),
        Halt::Capped => Failure::new(
            Exit::Refused,
            format!("stopped at --max-delete {cap}, but more {removable} items remain"),
            "see what is left with --dry-run, then run again or raise the cap",
        ),
        Halt::Cancelled => Failure::new(
            Exit::Refused,
            format!("{run} was stopped early by --deadline, a signal or a closed pipe"),
            "run it again to finish",
        ),
    }
}
