//! The Prometheus gauges. Both `--metrics-file` and `serve` use them.

mod file;

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

use super::each_store::StoreRun;
use super::present::printable;
use crate::engine::uploads::Usage;
use crate::lock::State;

const LAST_SUCCESS: &str = "tuslock_last_success_timestamp_seconds";

/// A Prometheus gauge with one sample for each [`Job`] (a command and a store). If the job's last
/// run did not measure the value, `value` returns `None` and the job has no sample.
struct Gauge {
    name: &'static str,
    help: &'static str,
    value: fn(&StoreRun) -> Option<f64>,
}

const GAUGES: &[Gauge] = &[
    Gauge {
        name: "tuslock_oldest_stop_signal_seconds",
        help: "Age of the oldest unanswered stop signal.",
        value: |it| {
            it.has_counted_all_locks()
                .then(|| it.counts.oldest_stop().unwrap_or_default().as_secs_f64())
        },
    },
    Gauge {
        name: "tuslock_oldest_ignored_stop_signal_seconds",
        help: "Age of the oldest stop signal whose upload a server holds.",
        value: |it| {
            Some(
                it.symptoms
                    .filter(|_| it.has_counted_all_locks())?
                    .oldest_ignored_stop
                    .as_secs_f64(),
            )
        },
    },
    Gauge {
        name: "tuslock_stalled_uploads",
        help: "Locked, unfinished uploads that have had no bytes for a minute.",
        value: |it| Some(it.symptoms?.stalls?.count as f64),
    },
    Gauge {
        name: "tuslock_oldest_stall_seconds",
        help: "Longest time that a stalled upload has received no bytes.",
        value: |it| Some(it.symptoms?.stalls?.longest.as_secs_f64()),
    },
    Gauge {
        name: "tuslock_operator_holds",
        help: "Operators' holds that keep the servers out.",
        value: |it| Some(it.symptoms.filter(|_| it.has_counted_all_locks())?.operator_holds as f64),
    },
    Gauge {
        name: "tuslock_skipped",
        help: "Locks that the last run did not read, because they were too new to be stale.",
        value: |it| Some(it.skipped as f64),
    },
    Gauge {
        name: "tuslock_removed",
        help: "Artifacts that the last run removed.",
        value: |it| Some(it.removed as f64),
    },
    Gauge {
        name: "tuslock_removed_bytes",
        help: "Size of the uploads that the last run removed.",
        value: |it| Some(it.removed_bytes? as f64),
    },
    Gauge {
        name: "tuslock_errors",
        help: "Reads and removals that failed in the last run.",
        value: |it| Some(it.errors as f64),
    },
    Gauge {
        name: "tuslock_run_success",
        help: "Whether the last run succeeded completely.",
        value: |it| Some(it.is_success.into()),
    },
    Gauge {
        name: "tuslock_run_duration_seconds",
        help: "How long the last run took.",
        value: |it| Some(it.duration.as_secs_f64()),
    },
];

/// A command name and a store name. Every sample has these two labels.
type Job = [String; 2];

/// The last run of each command on each store, from which the gauges are computed.
#[derive(Default)]
pub struct Metrics {
    runs: BTreeMap<Job, StoreRun>,
    /// When each command last succeeded on each store, in seconds since the Unix epoch.
    last_success: BTreeMap<Job, f64>,
}

impl Metrics {
    /// Records a run that has just ended, in place of the previous run of the same command on the
    /// same store.
    pub fn record(&mut self, command: &str, run: StoreRun) {
        let job = [command.into(), printable(&run.store).into_owned()];
        if run.is_success {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            self.last_success.insert(job.clone(), now.as_secs() as f64);
        }
        self.runs.insert(job, run);
    }

    /// Returns the number of stores on which the last run of `command` succeeded.
    pub fn successes(&self, command: &str) -> usize {
        self.runs.iter().filter(|([name, _], run)| name == command && run.is_success).count()
    }

    /// Renders the metrics in Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        let registry = Registry::new();
        let register = |name: &str, help: &str, labels: &[&str]| {
            let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        for Gauge { name, help, value } in GAUGES {
            let gauge = register(name, help, &["command", "store"])?;
            for (job, value) in self.runs.iter().filter_map(|(job, it)| Some((job, value(it)?))) {
                gauge.get_metric_with_label_values(job)?.set(value);
            }
        }

        let help = "Artifacts seen by the last run, before any removal.";
        let gauge = register("tuslock_artifacts", help, &["command", "store", "state"])?;
        // This gauge counts the artifacts (the entries of a store, such as locks) in each state.
        // Skip runs that did not count the whole store, because their counts could be too low.
        for ([command, store], run) in
            self.runs.iter().filter(|(_, run)| run.has_counted_all_locks())
        {
            for state in State::ALL {
                let labels = [command.as_str(), store, state.as_str()];
                gauge.get_metric_with_label_values(&labels)?.set(run.counts.count(state) as f64);
            }
        }

        let labels = ["command", "store", "state"];
        let uploads = register("tuslock_uploads", "Uploads that the last run saw.", &labels)?;
        let bytes = register("tuslock_upload_bytes", "Bytes stored for those uploads.", &labels)?;
        for ([command, store], run) in &self.runs {
            for (state, total) in run.usage.iter().flat_map(Usage::by_state) {
                let labels = [command.as_str(), store, state.as_str()];
                uploads.get_metric_with_label_values(&labels)?.set(total.count as f64);
                bytes.get_metric_with_label_values(&labels)?.set(total.bytes as f64);
            }
        }

        let help = "When a run last succeeded completely.";
        let gauge = register(LAST_SUCCESS, help, &["command", "store"])?;
        for (job, time) in &self.last_success {
            gauge.get_metric_with_label_values(job)?.set(*time);
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
