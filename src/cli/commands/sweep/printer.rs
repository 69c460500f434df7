//! What a sweep prints while it runs, and when it is over.

use comfy_table::Color;
use serde::Serialize;

use crate::cli::output::json::{ArtifactRecord, Counts};
use crate::cli::output::{Cell, Progress, Table, Ui, rows};
use crate::engine::{Sweep, SweepEvent, SweepReport, Swept};
use crate::lock::{Evidence, Permit};
use crate::store::Profile;

/// A long table is printed in parts of this many rows, so that memory stays bounded.
const TABLE_PART: usize = 1000;

pub struct Printer<'a> {
    ui: &'a Ui,
    profile: &'a Profile,
    sweep: &'a Sweep,
    table: Table,
    progress: Progress,
    is_confirmed: bool,
    has_told_unreadable: bool,
}

#[derive(Serialize)]
struct OutcomeFields {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl<'a> Printer<'a> {
    pub fn new(ui: &'a Ui, profile: &'a Profile, sweep: &'a Sweep, confirmed: Option<u64>) -> Self {
        let progress = ui.progress(confirmed.filter(|&expected| expected > 0));
        Self {
            ui,
            profile,
            sweep,
            table: table(),
            progress,
            is_confirmed: confirmed.is_some(),
            has_told_unreadable: false,
        }
    }

    pub fn print(&mut self, event: SweepEvent) {
        match event {
            SweepEvent::Examined(seen) => {
                self.progress.set_message(&format!("{seen} examined"));
                self.ui.flush();
                // Nobody would learn what is removed from here on.
                if self.ui.is_closed() {
                    self.sweep.cancel.cancel();
                }
            }
            SweepEvent::Unreadable(artifact)
                if !std::mem::replace(&mut self.has_told_unreadable, true) =>
            {
                if let Evidence::Unreadable(cause) = &artifact.evidence {
                    self.ui.warn(&format!("cannot read {}: {cause}", self.profile.path(artifact)));
                }
            }
            SweepEvent::Stale(permit, swept) => self.print_stale(permit, swept),
            _ => {}
        }
    }

    fn print_stale(&mut self, permit: &Permit, swept: &Swept) {
        self.progress.advance();
        if self.ui.is_json() {
            let fields = OutcomeFields { outcome: outcome(swept).0, error: error_of(swept) };
            self.ui.json(&ArtifactRecord::new(
                self.profile,
                permit.artifact(),
                permit.verdict(),
                fields,
            ));
        } else if self.ui.is_text() && !(self.is_confirmed && matches!(swept, Swept::Removed)) {
            add_row(&mut self.table, permit, swept);
            if self.table.len() >= TABLE_PART {
                self.ui.table(std::mem::replace(&mut self.table, table()));
            }
        }
    }

    pub fn finish(self) {
        drop(self.progress);
        self.ui.table(self.table);
    }
}

pub fn table() -> Table {
    Table::new(&["ID", "KIND", "AGE", "OUTCOME"], "REASON")
}

pub fn add_row(table: &mut Table, permit: &Permit, swept: &Swept) {
    let (artifact, (outcome, color)) = (permit.artifact(), outcome(swept));
    let cells = vec![
        rows::subject(artifact).into(),
        artifact.kind.as_str().into(),
        artifact.age().into(),
        Cell::colored(outcome, color),
    ];
    table.add(cells, vec![error_of(swept).unwrap_or_else(|| permit.verdict().reason.clone())]);
}

fn outcome(swept: &Swept) -> (&'static str, Color) {
    match swept {
        Swept::Removed => ("removed", Color::Green),
        Swept::WouldRemove => ("would-remove", Color::Yellow),
        Swept::Changed => ("changed", Color::Cyan),
        Swept::Gone => ("gone", Color::Cyan),
        Swept::Failed(_) => ("failed", Color::Red),
    }
}

fn error_of(swept: &Swept) -> Option<String> {
    match swept {
        Swept::Failed(error) => Some(error.to_string()),
        _ => None,
    }
}

pub fn summary_line(report: &SweepReport, profile: &Profile, is_dry_run: bool) -> String {
    let (verb, number) =
        if is_dry_run { ("Would remove", report.planned) } else { ("Removed", report.removed) };
    let mut line = format!("{verb} {number} from {}.", profile.address);
    let seen = Counts::from(&report.tally).in_words();
    let skipped = (report.skipped > 0).then(|| format!("{} too young to read", report.skipped));
    match seen.into_iter().chain(skipped).collect::<Vec<_>>().join(", ") {
        seen if seen.is_empty() => line += " It has no locks or stop signals.",
        seen => line += &format!(" Saw {seen}."),
    }
    if report.changed + report.gone > 0 {
        line += &format!(" {} changed or went meanwhile.", report.changed + report.gone);
    }
    line
}
