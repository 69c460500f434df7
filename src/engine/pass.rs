//! One pass over several stores, of which one that fails or hangs does not stop the others.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{ScanCounts, Symptoms};
use crate::lock::Policy;
use crate::store::{Address, Error, ErrorKind, Options, Registry, Result, Store, View};

/// A deadline leaves each later store this much, or else an even share.
const RESERVE_PER_STORE: Duration = Duration::from_secs(30);

/// A store that was asked for, with all its settings resolved.
pub(crate) struct StoreSpec {
    /// Its name in the config file, or else its address.
    pub name: String,
    /// What the operator called it.
    pub as_typed: String,
    pub registry: Registry,
    pub address: Address,
    pub options: Options,
    pub policy: Policy,
}

impl StoreSpec {
    pub async fn open(&self) -> Result<Arc<Store>> {
        self.registry.open(&self.address, &self.options).await
    }

    /// For the commands that only read.
    pub async fn view(&self) -> Result<View> {
        Ok(self.open().await?.view())
    }

    /// Awaits what prepares the work on it, and is safe to drop, unless `deadline` comes first.
    pub async fn before_deadline<T>(
        &self,
        deadline: Option<Instant>,
        preparation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(deadline) = deadline else { return preparation.await };
        timeout_at(deadline, preparation).await.unwrap_or_else(|_| {
            let message = format!("{} was not reached by the deadline", self.name);
            Err(Error::new(ErrorKind::Unavailable, message)
                .with_hint("check whether it hangs, or raise --deadline"))
        })
    }
}

/// What came of one store's turn.
#[derive(Clone, Default)]
pub(crate) struct Visit {
    /// The pass fills in this, and the duration.
    pub store: String,
    pub duration: Duration,
    pub counts: ScanCounts,
    /// Whether the tally is of the whole store. Zeroes from a blind run would read as "no locks".
    pub is_whole: bool,
    /// Locks that were too young to need reading.
    pub skipped: u64,
    pub removed: u64,
    /// Where it is uploads that were removed.
    pub removed_bytes: Option<u64>,
    /// Where they were looked for in the whole store.
    pub symptoms: Option<Symptoms>,
    pub errors: u64,
    pub is_success: bool,
}

#[derive(Default)]
pub(crate) struct Pass {
    pub visits: Vec<Visit>,
}

impl Pass {
    /// Calls `visit` with each store and that store's own deadline.
    pub async fn over(
        stores: &[StoreSpec],
        deadline: Option<Instant>,
        mut visit: impl AsyncFnMut(&StoreSpec, Option<Instant>) -> Visit,
    ) -> Self {
        let mut pass = Self::default();
        for (index, store) in stores.iter().enumerate() {
            let later_stores = stores.len() - index - 1;
            let deadline = deadline.map(|end| leaving_time_for(later_stores, end));
            let started = Instant::now();
            let visited = visit(store, deadline).await;
            let duration = started.elapsed();
            pass.visits.push(Visit { store: store.name.clone(), duration, ..visited });
        }
        pass
    }

    /// If not, a summary would be all zeroes, and would say "no locks".
    pub fn has_seen_anything(&self) -> bool {
        self.visits.iter().any(|visit| visit.is_success || visit.counts.total() + visit.skipped > 0)
    }
}

/// A store that hangs must not starve the later ones on every run.
fn leaving_time_for(later_stores: usize, end: Instant) -> Instant {
    let later_stores = later_stores as u32;
    let time_left = end.saturating_duration_since(Instant::now());
    let reserve = (time_left / (later_stores + 1)).min(RESERVE_PER_STORE);
    end - reserve * later_stores
}
