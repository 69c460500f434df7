//! Draws a timeline with one lane (row) for each replica (simulated server). To stay readable, the
//! timeline shows only a short period of one upload's history.

use std::time::Duration;

use console::{StyledObject, style};

use crate::sim::{Act, ClientAct, History, Record, Report, Violation};

const LABEL_WIDTH: usize = 11;
const MAX_COLUMNS: usize = 140;
/// The timeline is long enough to show about this many acquisitions of the lock.
const ACQUISITIONS_SHOWN: usize = 8;

/// Whose actions the rows show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lanes {
    Replicas,
    /// The clients of this many real servers. A row has the name of its client's server.
    ClientsOf(usize),
}

/// The symbol in one cell of the timeline. If two symbols fall in the same cell, the variant that
/// is declared later is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Idle,
    Waiting,
    Holding,
    /// The replica was asked to release the lock, and is finishing its current write.
    Draining,
    Frozen,
    /// A client of a real server has stopped sending in the middle of its request.
    Silent,
    Crashed,
    Violation,
}

impl Mark {
    const LEGEND: [(Self, &str); 7] = [
        (Self::Holding, "holds"),
        (Self::Waiting, "waits"),
        (Self::Draining, "drains"),
        (Self::Frozen, "frozen"),
        (Self::Silent, "silent"),
        (Self::Crashed, "dies"),
        (Self::Violation, "violation"),
    ];

    /// Returns the coloured character that is drawn for this `Mark`.
    fn glyph(self) -> StyledObject<char> {
        match self {
            Self::Idle => style(' '),
            Self::Waiting => style('·').yellow(),
            Self::Holding => style('█').green(),
            Self::Draining => style('▒').cyan(),
            Self::Frozen => style('z').blue(),
            Self::Silent => style('░').blue(),
            Self::Crashed => style('x').red(),
            Self::Violation => style('!').red().bold(),
        }
    }

    /// Returns the symbol that the replica's row shows after `act`, or `None` if `act` does not
    /// change the symbol.
    fn after(act: &Act) -> Option<Self> {
        match act {
            Act::Asked | Act::Client(ClientAct::SentHead | ClientAct::SentPatch(_)) => {
                Some(Self::Waiting)
            }
            Act::Client(ClientAct::FellSilent) => Some(Self::Silent),
            Act::Acquired | Act::Resumed => Some(Self::Holding),
            Act::Interrupted => Some(Self::Draining),
            Act::Paused => Some(Self::Frozen),
            Act::Wrote(_) | Act::Reported(_) | Act::Swept => None,
            Act::TimedOut
            | Act::GaveUp
            | Act::Released
            | Act::Lost
            | Act::Crashed
            | Act::Failed(_)
            | Act::Client(_) => Some(Self::Idle),
        }
    }
}

/// Returns the timeline as text that fits in `width` columns. The timeline shows the period around
/// one event. That event is the first violation (a failure of the lock) if there is one, otherwise
/// the first crash or silent client, and otherwise the first acquisition. Returns an empty string
/// if there is no such event.
pub fn draw(history: &History, report: &Report, lanes: Lanes, width: usize) -> String {
    let focus = report.violations.first().map(|violation| &violation.record);
    let first = |is_wanted: fn(&Act) -> bool| history.records.iter().find(|it| is_wanted(&it.act));
    let mishap = first(|act| matches!(act, Act::Crashed | Act::Client(ClientAct::FellSilent)));
    let Some(focus) = focus.or(mishap).or(first(Act::is_an_acquisition)) else {
        return String::new();
    };
    let records: Vec<&Record> =
        history.records.iter().filter(|record| record.upload == focus.upload).collect();
    // Each upload on real servers lasts only for a part of the run.
    let whole = match (lanes, records.first().zip(records.last())) {
        (Lanes::ClientsOf(_), Some((first, last))) => (first.at, last.at),
        _ => (Duration::ZERO, history.length),
    };
    let (from, to) = period_around(&records, focus.at, whole);

    let columns = width.saturating_sub(LABEL_WIDTH + 2).clamp(10, MAX_COLUMNS);
    // `skews_ms` has one entry (the error of its clock) for each replica.
    let replica_count = history.skews_ms.len();
    let mut chart =
        Chart { from, to, columns, lanes: vec![vec![Mark::Idle; columns]; replica_count] };
    chart.paint_records(&records);
    for Violation { record, .. } in &report.violations {
        if record.upload == focus.upload {
            chart.paint(record.replica, record.at, record.at, Mark::Violation);
        }
    }
    let title = format!(
        "Upload {}, from {:.2}s to {:.2}s\n",
        focus.upload + 1,
        from.as_secs_f64(),
        to.as_secs_f64()
    );
    title + &chart.lanes_as_text(lanes) + &chart.legend()
}

/// The cells of a timeline that covers the period between `from` and `to`.
struct Chart {
    from: Duration,
    to: Duration,
    columns: usize,
    /// One row for each replica, with one symbol for each column.
    lanes: Vec<Vec<Mark>>,
}

impl Chart {
    /// Returns the index of the column that shows the time `at`.
    fn column(&self, at: Duration) -> usize {
        let fraction = (at - self.from).as_secs_f64() / (self.to - self.from).as_secs_f64();
        let column = (fraction * self.columns as f64) as usize;
        column.min(self.columns - 1)
    }

    /// Fills the replica's row with `mark` from `start` to `end`. A cell keeps its old symbol if
    /// that symbol is declared later in [`Mark`]. Times outside the chart are ignored.
    fn paint(&mut self, replica: usize, start: Duration, end: Duration, mark: Mark) {
        if start > self.to || end < self.from {
            return;
        }
        let first = self.column(start.max(self.from));
        let last = self.column(end.min(self.to));
        // A simulated process that only removes abandoned locks has no row in the chart.
        let Some(lane) = self.lanes.get_mut(replica) else { return };
        for cell in &mut lane[first..=last] {
            *cell = mark.max(*cell);
        }
    }

    /// Fills each replica's row with what the replica was doing between its records, and draws the
    /// crashes.
    fn paint_records(&mut self, records: &[&Record]) {
        // For each replica, this list has the start time and the symbol of its current activity.
        let mut activities = vec![(Duration::ZERO, Mark::Idle); self.lanes.len()];
        for record in records {
            if let Some(current) = activities.get_mut(record.replica)
                && let Some(next) = Mark::after(&record.act)
            {
                let (since, mark) = std::mem::replace(current, (record.at, next));
                // A client learns only from the answer that its request had the lock.
                let is_accepted = matches!(record.act, Act::Client(ClientAct::Stored(_)));
                let mark = if is_accepted { mark.max(Mark::Holding) } else { mark };
                self.paint(record.replica, since, record.at, mark);
            }
            if record.act == Act::Crashed {
                self.paint(record.replica, record.at, record.at, Mark::Crashed);
            }
        }
    }

    /// Returns one line of text for each replica: a label, and then the replica's symbols.
    fn lanes_as_text(&self, lanes: Lanes) -> String {
        let mut text = String::new();
        for (number, lane) in self.lanes.iter().enumerate() {
            let replica = match lanes {
                Lanes::Replicas => number,
                Lanes::ClientsOf(_) if lane.iter().all(|&mark| mark == Mark::Idle) => continue,
                Lanes::ClientsOf(servers) => number % servers,
            };
            let label = format!("replica {}", replica + 1);
            let lane: String = lane.iter().map(|mark| mark.glyph().to_string()).collect();
            text += &format!("{label:<LABEL_WIDTH$}│{lane}│\n");
        }
        text
    }

    /// Returns a line that explains the symbols that appear in the chart.
    fn legend(&self) -> String {
        let mut entries = Vec::new();
        for (mark, meaning) in Mark::LEGEND {
            if self.lanes.iter().any(|lane| lane.contains(&mark)) {
                entries.push(format!("{} {meaning}", mark.glyph()));
            }
        }
        format!("{:LABEL_WIDTH$} {}\n", "", entries.join("  "))
    }
}

/// Returns the start and end of the period to draw: from a few acquisitions before `focus` to a few
/// after it. The period lies between `start` and `end`.
fn period_around(
    records: &[&Record],
    focus: Duration,
    (start, end): (Duration, Duration),
) -> (Duration, Duration) {
    let acquisitions: Vec<_> =
        records.iter().filter(|it| it.act.is_an_acquisition()).map(|it| it.at).collect();
    let first =
        acquisitions.partition_point(|&at| at < focus).saturating_sub(ACQUISITIONS_SHOWN / 2);
    let from = if first == 0 { start } else { acquisitions[first] };
    let to = acquisitions.get(first + ACQUISITIONS_SHOWN).copied().unwrap_or(end);
    (from, to.max(from + Duration::from_millis(1)))
}
