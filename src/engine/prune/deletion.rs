//! Deletes one upload, and keeps track of the deletions that take some time.

use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{PruneOutcome, Step};
use crate::engine::Journal;
use crate::engine::hold::Hold;
use crate::engine::journal::{Batch, journaled};
use crate::engine::sweep::{Halt, RemovalOutcome};
use crate::engine::uploads::UploadStatus;
use crate::lock::PrunePermit;
use crate::store::{Removal, Result, Store};

/// The most deletions that wait at the same time.
const MAX_WAITING: usize = 2000;

/// The deletion of one upload.
pub(super) struct Deletion {
    pub store: Arc<Store>,
    pub journal: Option<Arc<dyn Journal<UploadStatus>>>,
    pub status: UploadStatus,
    /// Our lock on the upload, or `None` if the deletion does not need one.
    pub hold: Option<Hold>,
    pub permit: PrunePermit,
    /// Ends a deletion that is still waiting, and puts its upload back.
    pub cancel: CancellationToken,
}

impl Deletion {
    /// Deletes the upload, with a journal entry before and after. Releases the lock at the end.
    pub async fn run(self) -> Step {
        let Self { store, journal, status, hold, permit, cancel } = self;
        let deletion = async {
            // Writing the journal may have taken so long that we have lost the lock.
            vec![match hold.as_ref().map(Hold::check) {
                None => delete_without_a_lock(&store, &permit, &cancel).await,
                Some(Ok(())) => store.delete_upload(&permit.with_the_lock()).await,
                Some(Err(_)) => Ok(Removal::Changed),
            }]
        };
        let Batch { mut results, journal_failure, .. } =
            journaled(journal, vec![status], deletion).await;
        if let Some(hold) = hold {
            // Errors are ignored: if we leave the lock behind, a server later takes it over, or the
            // `sweep` command removes it.
            hold.release().await.ok();
        }
        let outcome = results.pop().map(|result| match result {
            Ok(Removal::Removed) => RemovalOutcome::Removed,
            Ok(Removal::Gone) => RemovalOutcome::Gone,
            Ok(Removal::Changed | Removal::Busy | Removal::Unguarded) => RemovalOutcome::Changed,
            Err(error) => RemovalOutcome::Failed(error),
        });
        let halt = journal_failure.map(Halt::Failed);
        Step { pruned: outcome.map(PruneOutcome::Deletion), halt }
    }
}

/// If the store cannot see requests, first hides the upload, and lets the running requests end.
async fn delete_without_a_lock(
    store: &Store,
    permit: &PrunePermit,
    cancel: &CancellationToken,
) -> Result<Removal> {
    if let Some(wait) = store.profile().prune_wait {
        if let ControlFlow::Break(removal) = store.set_aside(permit).await? {
            return Ok(removal);
        }
        if cancel.run_until_cancelled(sleep(wait)).await.is_none() {
            return store.put_back(permit.id()).await.map(|()| Removal::Changed);
        }
    }
    store.delete_upload(permit).await
}

/// The deletions that are running in the background.
#[derive(Default)]
pub(super) struct Waiting(JoinSet<(UploadStatus, Step)>);

impl Waiting {
    pub fn add(&mut self, deletion: Deletion) {
        self.0.spawn(async { (deletion.status.clone(), deletion.run().await) });
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Returns a deletion that has ended. Waits for one only if `must_wait` is true, or if there is
    /// no room for another deletion.
    pub async fn next(&mut self, must_wait: bool) -> Option<(UploadStatus, Step)> {
        let ended = if must_wait || self.0.len() >= MAX_WAITING {
            self.0.join_next().await
        } else {
            self.0.try_join_next()
        };
        // Nothing aborts these tasks, so an error is a panic, which we pass on.
        ended.map(|it| it.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }
}
