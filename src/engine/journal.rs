//! A record of what a sweep removes.

use std::fmt::Debug;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::lock::Permit;
use crate::store::{Error, LockStore, Removal, Result};

/// Told of every removal. Its methods may block. If one fails, the sweep ends.
pub trait Journal: Debug + Send + Sync {
    /// If this fails, none of these is removed.
    fn before_removing(&self, permits: &[Permit]) -> Result<()>;

    /// What became of each.
    fn after_removing(&self, permits: &[Permit], results: &[Result<Removal>]) -> Result<()>;
}

/// The permits of one call to the store, and what became of those that were tried.
pub(super) struct Batch {
    pub permits: Vec<Permit>,
    pub results: Vec<Result<Removal>>,
    pub journal_failure: Option<Error>,
}

pub(super) async fn evict_journaled(
    store: Arc<dyn LockStore>,
    journal: Option<Arc<dyn Journal>>,
    permits: Vec<Permit>,
) -> Batch {
    let Some(journal) = journal else {
        return Batch { results: store.evict_all(&permits).await, permits, journal_failure: None };
    };
    let record = |results: Option<Vec<Result<Removal>>>| {
        let (journal, permits) = (journal.clone(), permits.clone());
        let write = spawn_blocking(move || match results {
            None => journal.before_removing(&permits),
            Some(results) => journal.after_removing(&permits, &results),
        });
        async { write.await? }
    };
    let (results, recorded) = match record(None).await {
        Ok(()) => {
            let results = store.evict_all(&permits).await;
            (results.clone(), record(Some(results)).await)
        }
        refused => (Vec::new(), refused),
    };
    Batch { permits, results, journal_failure: recorded.err() }
}
