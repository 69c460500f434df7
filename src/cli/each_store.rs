//! Runs a command on several stores, one after another. If one store fails or hangs, the command
//! still runs on the others.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Exit, Failure};
use super::present::json::{Counts, Summary};
use super::settings::StoreSpec;
use crate::engine::uploads::Usage;
use crate::engine::{ScanCounts, Symptoms};
use crate::lock::State;

/// If the command has a deadline, we reserve this much time for each store that comes after the
/// current one. If time is too short for that, we divide the remaining time equally among the
/// stores.
const RESERVE_PER_STORE: Duration = Duration::from_secs(30);

/// What a command has seen and done on one store.
#[derive(Clone, Default)]
pub struct StoreRun {
    /// The store's name. [`on_each_store`] fills in this field and `duration`.
    pub store: String,
    pub duration: Duration,
    pub counts: ScanCounts,
    /// Whether the counts cover the whole store. If not, a count of zero does not mean "no locks".
    pub is_whole: bool,
    /// How many locks were not read because they are too new to count as abandoned.
    pub skipped: u64,
    pub removed: u64,
    /// The size of the uploads that were removed, if the command removes uploads.
    pub removed_bytes: Option<u64>,
    /// The signs of stuck uploads, such as a locked upload that receives no bytes, or an ignored
    /// request to release a lock. `None` unless the command has searched the whole store for them.
    pub symptoms: Option<Symptoms>,
    /// The number and size of the uploads. `None` unless the command has counted all of them.
    pub usage: Option<Usage>,
    /// How many reads and removals have failed.
    pub errors: u64,
    pub is_success: bool,
    /// The failures to report to the operator. They decide the exit code.
    pub failures: Vec<Failure>,
}

impl StoreRun {
    /// Whether the run has read the whole store, and that store shows every lock of its servers.
    pub fn has_counted_all_locks(&self) -> bool {
        self.is_whole && !self.counts.has_unseen_locks()
    }
}

impl From<Failure> for StoreRun {
    /// Creates the result for a store on which the command could not run at all.
    fn from(failure: Failure) -> Self {
        Self { errors: 1, failures: vec![failure], ..Self::default() }
    }
}

/// The results of one command on all its stores, and the exit code for the whole command.
pub struct Runs {
    pub runs: Vec<StoreRun>,
    pub exit: Exit,
}

impl Runs {
    /// Adds up the counts and the errors of all stores. `more` contains extra fields that are
    /// specific to the command.
    pub fn summary<More>(&self, more: More) -> Summary<More> {
        let sum = |state| self.runs.iter().map(|run| run.counts.count(state)).sum();
        let errors = self.runs.iter().map(|run| run.errors).sum();
        Summary { counts: Counts(State::ALL.map(sum)), errors, more }
    }

    /// Whether the command succeeded on any store, or found any lock or related entry. If not, a
    /// summary would contain only zeroes. This would wrongly suggest that there are no locks.
    pub fn has_seen_anything(&self) -> bool {
        self.runs.iter().any(|run| run.is_success || run.counts.total() + run.skipped > 0)
    }
}

/// Calls `run_on` for each store in turn, and collects the results. `run_on` also gets a deadline
/// for that store, which leaves time for the later stores before `deadline`. Passes each failure to
/// `report`, which prints the failure and returns its exit code.
pub async fn on_each_store<'a>(
    mut stores: impl ExactSizeIterator<Item = &'a StoreSpec>,
    deadline: Option<Instant>,
    report: impl Fn(&Failure) -> Exit,
    mut run_on: impl AsyncFnMut(&StoreSpec, Option<Instant>) -> StoreRun,
) -> Runs {
    let (mut runs, mut exits) = (Vec::new(), Vec::new());
    while let Some(store) = stores.next() {
        let deadline = deadline.map(|end| deadline_for_store(stores.len(), end));
        let started = Instant::now();
        let run = run_on(store, deadline).await;
        exits.push(run.failures.iter().map(&report).max().unwrap_or(Exit::Done));
        runs.push(StoreRun { store: store.name.clone(), duration: started.elapsed(), ..run });
    }
    Runs { runs, exit: Exit::combined(&exits) }
}

/// Returns the deadline for the current store. `end` is the deadline of the whole command. We
/// reserve time before `end` for each later store. A store that always hangs then cannot use up the
/// time of the stores after it.
fn deadline_for_store(later_stores: usize, end: Instant) -> Instant {
    let later_stores = later_stores as u32;
    let time_left = end.saturating_duration_since(Instant::now());
    let reserve = (time_left / (later_stores + 1)).min(RESERVE_PER_STORE);
    end - reserve * later_stores
}
