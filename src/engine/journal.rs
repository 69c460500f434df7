//! Records what a sweep or a prune removes. A sweep removes stale (old and unused) locks. A prune
//! deletes abandoned uploads.

use std::fmt::Debug;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::store::{Error, Removal, Result};

/// A record of removals, such as an audit log.
///
/// `T` is a [`Permit`](crate::lock::Permit) for a sweep, and an
/// [`UploadStatus`](super::uploads::UploadStatus) for a prune. The methods may block. If a method
/// fails, the sweep or prune ends.
pub trait Journal<T>: Debug + Send + Sync {
    /// Records that `subjects` are about to be removed. If this call fails, none of them is
    /// removed.
    fn before_removing(&self, subjects: &[T]) -> Result<()>;

    /// Records the result of each removal.
    fn after_removing(&self, subjects: &[T], results: &[Result<Removal>]) -> Result<()>;
}

/// The items that we asked the store to remove in one call, and the result for each item. `results`
/// is empty if the removal never started.
pub(super) struct Batch<T> {
    pub subjects: Vec<T>,
    pub results: Vec<Result<Removal>>,
    /// The error from writing the journal, before or after the removal.
    pub journal_failure: Option<Error>,
}

/// Records `subjects` in the journal, runs `removal`, and then records the results. If the first
/// record cannot be written, `removal` is never started.
pub(super) async fn journaled<T: Clone + Send + 'static>(
    journal: Option<Arc<dyn Journal<T>>>,
    subjects: Vec<T>,
    removal: impl Future<Output = Vec<Result<Removal>>>,
) -> Batch<T> {
    let Some(journal) = journal else {
        return Batch { subjects, results: removal.await, journal_failure: None };
    };
    let (writer, records) = (journal.clone(), subjects.clone());
    if let Err(error) = on_a_thread(move || writer.before_removing(&records)).await {
        return Batch { subjects, results: Vec::new(), journal_failure: Some(error) };
    }
    let results = removal.await;
    let (records, results_copy) = (subjects.clone(), results.clone());
    let logged = on_a_thread(move || journal.after_removing(&records, &results_copy)).await;
    Batch { subjects, results, journal_failure: logged.err() }
}

/// Runs `write` on a thread for blocking work, because a journal's methods may block.
async fn on_a_thread(write: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    spawn_blocking(write).await?
}
