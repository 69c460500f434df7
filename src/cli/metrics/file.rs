//! Writes the metrics to a file for node_exporter's textfile collector.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Job, LAST_SUCCESS, Metrics};
use crate::cli::context::Context;
use crate::cli::each_store::StoreRun;
use crate::cli::failure::{Exit, Failure};
use crate::cli::in_time::in_time;

/// We read at most this many bytes of the old metrics file.
const MAX_PREVIOUS_BYTES: u64 = 1 << 20;

impl Context {
    /// Writes the file that `--metrics-file` names, if the flag was given. If the write fails,
    /// reports the error and returns `Incomplete`.
    pub fn write_metrics(&self, command: &'static str, runs: Vec<StoreRun>) -> Exit {
        let Some(path) = &self.globals.metrics_file else { return Exit::Done };
        let mut metrics = Metrics::default();
        for run in runs {
            metrics.record(command, run);
        }
        let file = path.clone();
        let Err(cause) = in_time(move || replace(&file, metrics)) else { return Exit::Done };
        let message = format!("cannot write the metrics file {}: {cause}", path.display());
        let hint = "its folder must exist and be writable";
        self.ui.report(&Failure::new(Exit::Incomplete, message, hint))
    }

    /// Writes the metrics of a command that failed before it reached any store.
    pub fn fail_metrics(&self, command: &'static str) {
        self.write_metrics(command, vec![StoreRun { errors: 1, ..StoreRun::default() }]);
    }
}

/// Atomically replaces the metrics file, so that the collector never reads half a file. First reads
/// the old file, to keep the times at which commands last succeeded.
fn replace(path: &Path, mut metrics: Metrics) -> io::Result<()> {
    let mut previous = Vec::new();
    if let Ok(metadata) = fs::metadata(path) {
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)?.take(MAX_PREVIOUS_BYTES).read_to_end(&mut previous)?;
    }
    metrics.copy_last_success_times(&String::from_utf8_lossy(&previous));
    let text = metrics.render().map_err(io::Error::other)?;

    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

impl Metrics {
    /// Copies the times of earlier successes from `previous`, the text of the old metrics file.
    /// That file is the only thing that is stored between runs.
    ///
    /// A time is copied if its command has just run on its store, either as a real run or as a dry
    /// run (a run that changes nothing). So a store that failed keeps its earlier time. If the
    /// command failed before it reached any store, all times are copied. An old time never replaces
    /// a new one.
    fn copy_last_success_times(&mut self, previous: &str) {
        // `fail_metrics` records a run with an empty store name.
        let reached_no_store = self.runs.values().any(|run| run.store.is_empty());
        for (job, time) in previous.lines().filter_map(parse_last_success) {
            let [command, store] = &job;
            let dry_run = [format!("{command}-dry-run"), store.clone()];
            if reached_no_store || self.runs.contains_key(&dry_run) || self.runs.contains_key(&job)
            {
                self.last_success.entry(job).or_insert(time);
            }
        }
    }
}

/// Parses one line of the metric [`LAST_SUCCESS`]. Returns the names of the command and the store,
/// and the time in seconds since the Unix epoch. Returns `None` for any other line.
fn parse_last_success(line: &str) -> Option<(Job, f64)> {
    let sample = line.strip_prefix(LAST_SUCCESS)?.strip_prefix("{command=")?;
    let (labels, value) = sample.rsplit_once("} ")?;
    let (command, store) = labels.split_once(",store=")?;
    // Label values are quoted in the same way as JSON strings.
    let unquoted = |label| serde_json::from_str(label).ok();
    Some(([unquoted(command)?, unquoted(store)?], value.parse().ok()?))
}
