//! Runs a command on several stores, one after another. A store that fails or hangs does not keep
//! the command from the others.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Exit, Failure};
use super::settings::StoreSpec;
use crate::engine::{ScanCounts, Symptoms};

/// Under a deadline, each later store keeps this much time, or an even share if that is less.
const RESERVE_PER_STORE: Duration = Duration::from_secs(30);

/// What a command has seen and done on one store.
#[derive(Clone, Default)]
pub struct StoreRun {
    /// [`on_each_store`] fills in this field and the duration.
    pub store: String,
    pub duration: Duration,
    pub counts: ScanCounts,
    /// Whether the counts cover the whole store. If not, a count of zero does not mean "no locks".
    pub is_whole: bool,
    /// The locks that were too young to need reading.
    pub skipped: u64,
    pub removed: u64,
    /// The size of the uploads that were removed, if the command removes uploads.
    pub removed_bytes: Option<u64>,
    /// `None` unless the command has looked for symptoms in the whole store.
    pub symptoms: Option<Symptoms>,
    /// How many reads and removals have failed.
    pub errors: u64,
    pub is_success: bool,
    /// What the operator must be told. These decide the exit code.
    pub failures: Vec<Failure>,
}

impl From<Failure> for StoreRun {
    /// The run on a store that could not be worked on at all.
    fn from(failure: Failure) -> Self {
        Self { errors: 1, failures: vec![failure], ..Self::default() }
    }
}

/// The runs of one command, and the exit that they add up to.
pub struct Runs {
    pub runs: Vec<StoreRun>,
    pub exit: Exit,
}

impl Runs {
    /// If this is false, a summary would have only zeroes, and so would wrongly say "no locks".
    pub fn has_seen_anything(&self) -> bool {
        self.runs.iter().any(|run| run.is_success || run.counts.total() + run.skipped > 0)
    }
}

/// Calls `run_on` with each store and that store's share of `deadline`, and reports the failures.
pub async fn on_each_store<'a>(
    mut stores: impl ExactSizeIterator<Item = &'a StoreSpec>,
    deadline: Option<Instant>,
    report: impl Fn(&Failure) -> Exit,
    mut run_on: impl AsyncFnMut(&StoreSpec, Option<Instant>) -> StoreRun,
) -> Runs {
    let (mut runs, mut exits) = (Vec::new(), Vec::new());
    while let Some(store) = stores.next() {
        let deadline = deadline.map(|end| leaving_time_for(stores.len(), end));
        let started = Instant::now();
        let run = run_on(store, deadline).await;
        exits.push(run.failures.iter().map(&report).max().unwrap_or(Exit::Done));
        runs.push(StoreRun { store: store.name.clone(), duration: started.elapsed(), ..run });
    }
    Runs { runs, exit: Exit::combined(&exits) }
}

/// A store that hangs must not starve the later ones on every run.
fn leaving_time_for(later_stores: usize, end: Instant) -> Instant {
    let later_stores = later_stores as u32;
    let time_left = end.saturating_duration_since(Instant::now());
    let reserve = (time_left / (later_stores + 1)).min(RESERVE_PER_STORE);
    end - reserve * later_stores
}
