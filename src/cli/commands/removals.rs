//! What `sweep` and `prune` share: the question before they remove anything, and the printing of
//! each removal.

use comfy_table::Color;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Line, TABLE_PART, Table};
use crate::cli::term::Ui;
use crate::engine::{Halt, RemovalOutcome};

/// The question shows this many rows of the plan.
const PREVIEW_ROWS: usize = 20;

/// The first rows of a plan, which the operator sees before agreeing to it.
pub struct Preview(pub Table);

/// What the operator is asked about a plan.
pub struct Question {
    /// How many removals the plan has.
    pub planned: u64,
    /// A sentence to print between the rows and the question.
    pub note: Option<&'static str>,
    pub text: String,
    /// The message after a no.
    pub refusal: &'static str,
}

impl Preview {
    pub fn add(&mut self, row: impl FnOnce() -> Line) {
        if self.0.len() < PREVIEW_ROWS {
            self.0.push(row());
        }
    }

    /// Prints the rows and asks. Fails unless the operator says yes.
    pub async fn confirm(self, context: &Context, question: Question) -> Result<(), Failure> {
        let ui = &context.ui;
        let more = question.planned - self.0.len() as u64;
        ui.table(self.0);
        if more > 0 {
            ui.say(&format!("and {more} more, which --dry-run lists"));
        }
        if let Some(note) = question.note {
            ui.say(note);
        }
        match ui.confirm(question.text, &context.interrupt).await? {
            Some(true) => Ok(()),
            _ => Err(Failure::without_hint(Exit::Refused, question.refusal)),
        }
    }
}

/// Prints the outcomes of a run as they come, as JSON records or as a table in parts.
pub struct Printer<'a> {
    ui: &'a Ui,
    new_table: fn() -> Table,
    table: Table,
    /// Whether the operator has seen the plan. A removal that went as planned then needs no row.
    was_previewed: bool,
    /// Ends the run.
    cancel: &'a CancellationToken,
}

impl<'a> Printer<'a> {
    pub fn new(
        ui: &'a Ui,
        new_table: fn() -> Table,
        was_previewed: bool,
        cancel: &'a CancellationToken,
    ) -> Self {
        Self { ui, new_table, table: new_table(), was_previewed, cancel }
    }

    /// Prints either the `record` or the `row`. `row` returns `None` if it is not worth printing.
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
            self.ui.table(std::mem::replace(&mut self.table, (self.new_table)()));
        }
    }

    /// Ends the run if our output has been closed, because nobody would learn of further removals.
    pub fn cancel_if_nobody_reads(&self) {
        if self.ui.is_closed() {
            self.cancel.cancel();
        }
    }

    pub fn finish(self) {
        self.ui.table(self.table);
    }
}

/// The name of an outcome in JSON and in tables, and its colour.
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

/// `removable` is the word for what the `run` removes.
pub fn halted(halt: &Halt, max_delete: Option<u64>, run: &str, removable: &str) -> Failure {
    let cap = max_delete.unwrap_or_default();
    match halt {
        Halt::Failed(error) => error.clone().into(),
        Halt::Capped => Failure::new(
            Exit::Refused,
            format!("stopped at --max-delete {cap}, with more that is {removable}"),
            "see what is left with --dry-run, then run again or raise the cap",
        ),
        Halt::Cancelled => Failure::new(
            Exit::Refused,
            format!("{run} was stopped before its end, by --deadline, a signal or a closed pipe"),
            "run it again to finish",
        ),
    }
}
