//! A Prometheus textfile, for node_exporter's textfile collector.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Context;
use super::failure::{Exit, Failure};
use super::in_time::in_time;
use super::present::printable;
use crate::engine::Visit;
use crate::lock::State;

const LAST_SUCCESS: &str = "tuslock_last_success_timestamp_seconds";
const MAX_PREVIOUS_BYTES: u64 = 1 << 20;

impl Context {
    /// Writes `--metrics-file`, if it was given, and returns the exit that its failure calls for.
    pub fn write_metrics(&self, command: &'static str, visits: Vec<Visit>) -> Exit {
        let Some(path) = &self.globals.metrics_file else { return Exit::Done };
        let file = path.clone();
        let Err(cause) = in_time(move || replace(&file, command, &visits)) else {
            return Exit::Done;
        };
        let message = format!("cannot write the metrics file {}: {cause}", path.display());
        let hint = "its folder must exist and be writable";
        self.ui.report(&Failure::new(Exit::Incomplete, message, hint))
    }

    /// Records a run that failed before it came to any store.
    pub fn fail_metrics(&self, command: &'static str) {
        self.write_metrics(command, vec![Visit { errors: 1, ..Visit::default() }]);
    }
}

fn replace(path: &Path, command: &str, visits: &[Visit]) -> io::Result<()> {
    let mut previous = Vec::new();
    if let Ok(metadata) = fs::metadata(path) {
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)?.take(MAX_PREVIOUS_BYTES).read_to_end(&mut previous)?;
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let text = render(command, visits, now, &String::from_utf8_lossy(&previous));

    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn render(command: &str, visits: &[Visit], now: Duration, previous: &str) -> String {
    let mut file = Textfile { command, visits, text: String::new() };
    file.artifacts_by_state();
    file.gauge(
        "tuslock_oldest_stop_signal_seconds",
        "Age of the oldest unanswered stop signal.",
        oldest_stop_seconds,
    );
    file.gauge("tuslock_skipped", "Locks that the last run found too young to read.", |visit| {
        Some(visit.skipped as f64)
    });
    file.gauge("tuslock_removed", "Artifacts that the last run removed.", |visit| {
        Some(visit.removed as f64)
    });
    file.gauge("tuslock_errors", "Reads and removals that failed in the last run.", |visit| {
        Some(visit.errors as f64)
    });
    file.gauge("tuslock_run_success", "Whether the last run did its whole job.", |visit| {
        Some(visit.is_success.into())
    });
    file.gauge("tuslock_run_duration_seconds", "How long the last run took.", |visit| {
        Some(visit.duration.as_secs_f64())
    });
    file.last_success(now, previous);
    file.text
}

fn oldest_stop_seconds(visit: &Visit) -> Option<f64> {
    let age = visit.tally.oldest_stop().unwrap_or_default();
    visit.is_whole.then_some(age.as_secs_f64())
}

/// The file's text, as it is being written.
struct Textfile<'a> {
    command: &'a str,
    visits: &'a [Visit],
    text: String,
}

impl Textfile<'_> {
    fn labels(&self, visit: &Visit) -> String {
        let store = printable(&visit.store).replace('\\', r"\\").replace('"', r#"\""#);
        format!(r#"command="{}",store="{store}""#, self.command)
    }

    fn header(&mut self, name: &str, help: &str) {
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
    }

    fn sample(&mut self, name: &str, labels: &str, value: f64) {
        self.text += &format!("{name}{{{labels}}} {value}\n");
    }

    /// A gauge with a sample for each store that has a value.
    fn gauge(&mut self, name: &str, help: &str, value_of: fn(&Visit) -> Option<f64>) {
        self.header(name, help);
        for visit in self.visits {
            if let Some(value) = value_of(visit) {
                self.sample(name, &self.labels(visit), value);
            }
        }
    }

    fn artifacts_by_state(&mut self) {
        const NAME: &str = "tuslock_artifacts";
        self.header(NAME, "Artifacts seen by the last run, before any removal.");
        for visit in self.visits.iter().filter(|visit| visit.is_whole) {
            for state in State::ALL {
                let labels = format!(r#"{},state="{}""#, self.labels(visit), state.as_str());
                self.sample(NAME, &labels, visit.tally.count(state) as f64);
            }
        }
    }

    /// The file is the only memory between runs, so a store that failed keeps its earlier time.
    fn last_success(&mut self, now: Duration, previous: &str) {
        self.header(LAST_SUCCESS, "When a run last did its whole job.");
        for (labels, time) in previous.lines().filter_map(parse_last_success) {
            if self.has_failed(labels) {
                self.sample(LAST_SUCCESS, labels, time);
            }
        }
        for visit in self.visits.iter().filter(|visit| visit.is_success) {
            self.sample(LAST_SUCCESS, &self.labels(visit), now.as_secs() as f64);
        }
    }

    /// Whether this run failed on the store with these labels, or before it came to any store.
    fn has_failed(&self, labels: &str) -> bool {
        let is_that_failure = |visit: &Visit| !visit.is_success && self.labels(visit) == labels;
        self.visits.iter().any(|visit| visit.store.is_empty() || is_that_failure(visit))
    }
}

/// The labels and the value of a line, if it is a sample of [`LAST_SUCCESS`].
fn parse_last_success(line: &str) -> Option<(&str, f64)> {
    let sample = line.strip_prefix(LAST_SUCCESS)?.strip_prefix('{')?;
    let (labels, value) = sample.rsplit_once("} ")?;
    Some((labels, value.parse().ok()?))
}
