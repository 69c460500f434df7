//! A Prometheus textfile, for node_exporter's textfile collector.

use std::fmt::Write as _;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Context;
use super::failure::{Exit, Failure};
use super::in_time::in_time;
use super::output::printable;
use crate::engine::Tally;
use crate::lock::State;

const LAST_SUCCESS: &str = "tuslock_last_success_timestamp_seconds";
const MAX_PREVIOUS_BYTES: u64 = 1 << 20;

/// One command's pass over one store.
#[derive(Clone, Default)]
pub struct Pass {
    pub store: String,
    /// `None` unless the whole store was seen. Zeroes from a blind run would read as "no locks".
    pub tally: Option<Tally>,
    pub skipped: u64,
    pub removed: u64,
    pub errors: u64,
    pub is_success: bool,
    pub duration: Duration,
}

impl Context {
    /// Writes `--metrics-file`, if it was given, and returns the exit that its failure calls for.
    pub fn write_metrics(&self, command: &'static str, passes: &[Pass]) -> Exit {
        let Some(path) = &self.globals.metrics_file else { return Exit::Done };
        let file = path.clone();
        let passes = passes.to_vec();
        in_time(move || replace(&file, command, &passes)).map_or_else(
            |cause| {
                let message = format!("cannot write the metrics file {}: {cause}", path.display());
                self.ui.report(&Failure::new(
                    Exit::Incomplete,
                    message,
                    "its folder must exist and be writable",
                ))
            },
            |()| Exit::Done,
        )
    }

    /// Records a run that failed before it came to any store.
    pub fn fail_metrics(&self, command: &'static str) {
        self.write_metrics(command, &[Pass { errors: 1, ..Pass::default() }]);
    }
}

fn replace(path: &Path, command: &str, passes: &[Pass]) -> io::Result<()> {
    let mut previous = Vec::new();
    if let Ok(metadata) = fs::metadata(path) {
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)?.take(MAX_PREVIOUS_BYTES).read_to_end(&mut previous)?;
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let text = render(command, passes, now, &String::from_utf8_lossy(&previous));

    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn render(command: &str, passes: &[Pass], now: Duration, previous: &str) -> String {
    let labels = |pass: &Pass| {
        let store = printable(&pass.store).replace('\\', r"\\").replace('"', r#"\""#);
        format!(r#"command="{command}",store="{store}""#)
    };
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge").ok();
        samples.iter().for_each(|(labels, value)| _ = writeln!(text, "{name}{{{labels}}} {value}"));
    };
    let each = |value: &dyn Fn(&Pass) -> Option<f64>| {
        passes.iter().filter_map(|pass| Some((labels(pass), value(pass)?))).collect()
    };

    let by_state = passes
        .iter()
        .filter_map(|pass| Some((labels(pass), pass.tally.as_ref()?)))
        .flat_map(|(labels, tally)| {
            State::ALL.map(|state| {
                (format!(r#"{labels},state="{}""#, state.as_str()), tally.count(state) as f64)
            })
        });
    gauge(
        "tuslock_artifacts",
        "Artifacts seen by the last run, before any removal.",
        by_state.collect(),
    );
    let oldest_stop =
        |pass: &Pass| Some(pass.tally.as_ref()?.oldest_stop().unwrap_or_default().as_secs_f64());
    gauge(
        "tuslock_oldest_stop_signal_seconds",
        "Age of the oldest unanswered stop signal.",
        each(&oldest_stop),
    );
    gauge(
        "tuslock_skipped",
        "Locks that the last run found too young to read.",
        each(&|pass| Some(pass.skipped as f64)),
    );
    gauge(
        "tuslock_removed",
        "Artifacts that the last run removed.",
        each(&|pass| Some(pass.removed as f64)),
    );
    gauge(
        "tuslock_errors",
        "Reads and removals that failed in the last run.",
        each(&|pass| Some(pass.errors as f64)),
    );
    gauge(
        "tuslock_run_success",
        "Whether the last run did its whole job.",
        each(&|pass| Some(pass.is_success.into())),
    );
    gauge(
        "tuslock_run_duration_seconds",
        "How long the last run took.",
        each(&|pass| Some(pass.duration.as_secs_f64())),
    );

    // The file is the only memory between runs, so the times that this run does not set are kept.
    let fresh: Vec<(String, f64)> = each(&|pass| pass.is_success.then_some(now.as_secs() as f64));
    let kept = previous.lines().filter_map(|line| {
        let (labels, value) =
            line.strip_prefix(LAST_SUCCESS)?.strip_prefix('{')?.rsplit_once("} ")?;
        Some((labels.to_owned(), value.parse().ok()?))
    });
    let is_current = |kept: &String| {
        passes.iter().any(|pass| pass.store.is_empty() || !pass.is_success && labels(pass) == *kept)
    };
    gauge(
        LAST_SUCCESS,
        "When a run last did its whole job.",
        kept.filter(|(labels, _)| is_current(labels)).chain(fresh).collect(),
    );
    text
}
