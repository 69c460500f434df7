//! A record of what a sweep removes.

use std::fmt::Debug;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::lock::Permit;
use crate::store::{Error, Removal, Result, Store};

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

pub(super) async fn remove_journaled(
    store: Arc<Store>,
    journal: Option<Arc<dyn Journal>>,
    permits: Vec<Permit>,
) -> Batch {
    let Some(journal) = journal else {
        return Batch { results: store.remove_all(&permits).await, permits, journal_failure: None };
    };
    if let Err(error) = log_before(journal.clone(), permits.clone()).await {
        return Batch { permits, results: Vec::new(), journal_failure: Some(error) };
    }
    let results = store.remove_all(&permits).await;
    let logged = log_after(journal, permits.clone(), results.clone()).await;
    Batch { permits, results, journal_failure: logged.err() }
}

async fn log_before(journal: Arc<dyn Journal>, permits: Vec<Permit>) -> Result<()> {
    spawn_blocking(move || journal.before_removing(&permits)).await?
}

async fn log_after(
    journal: Arc<dyn Journal>,
    permits: Vec<Permit>,
    results: Vec<Result<Removal>>,
) -> Result<()> {
    spawn_blocking(move || journal.after_removing(&permits, &results)).await?
}
