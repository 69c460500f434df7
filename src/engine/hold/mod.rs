//! Operators' own locks. A hold takes the servers' native lock, so servers are refused in every
//! mode; modes arbitrate among the operators who share it.

mod contenders;
mod preempt;
mod refusals;
mod request;
mod stored;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use futures::{FutureExt, Stream, stream::FuturesUnordered};

pub use self::preempt::Consent;
pub(super) use self::preempt::{Holder, HolderWatch};
pub(crate) use self::refusals::{check_upload_count, useless_hold};
pub use self::request::HoldRequest;
pub use self::stored::StoredHold;
use super::guard::{Guard, Loss};
use crate::lock::{OwnerChange, Refusal, UploadId};
use crate::store::{Outcome, Result, Store};

/// The answer to a request on several uploads. If one is refused, none is kept.
pub type HoldOutcome<T> = Result<Result<T, Denied>>;

/// The upload on which a hold was refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{id}: {refusal}")]
#[non_exhaustive]
pub struct Denied {
    /// The upload.
    pub id: UploadId,
    /// Why.
    pub refusal: Refusal,
}

/// A hold with this process attached, renewed in the background.
pub struct Hold {
    id: String,
    /// The token of our session.
    token: String,
    guards: Vec<Guard>,
}

impl Hold {
    /// The hold's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits until the lock on any upload is lost.
    pub async fn lost(&self) -> (&UploadId, Loss) {
        let losses =
            self.guards.iter().map(|guard| async { (guard.id(), guard.lost().await) }.boxed());
        // `select_all` panics on an empty list, and a hold may have no uploads.
        let never = std::future::pending().boxed();
        let (first_loss, ..) = select_all(losses.chain([never])).await;
        first_loss
    }

    /// Each upload that a client asks for, once. A hold does not obey.
    pub fn stop_requests(&self) -> impl Stream<Item = &UploadId> + Unpin {
        let requests = self.guards.iter().map(|guard| guard.stop_requested().map(|()| guard.id()));
        requests.collect::<FuturesUnordered<_>>()
    }

    /// Leaves every upload. It is refused if one of them was no longer ours.
    pub async fn release(self) -> HoldOutcome<()> {
        let release = |guard: Guard| async {
            let id = guard.id().clone();
            denied_on(&id, guard.release().await)
        };
        first_failure(join_all(self.guards.into_iter().map(release)).await)
    }

    /// The session's token. A request that carries it comes from the command under this hold.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The open files on which its locks rest.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.guards.iter().flat_map(Guard::files)
    }

    /// Whether every lock is still ours, as far as can be known without a request.
    pub fn check(&self) -> Result<(), Loss> {
        self.guards.iter().try_for_each(Guard::check)
    }

    /// For how long the last renewals vouch for all its locks.
    pub(crate) fn time_left(&self) -> Duration {
        self.guards.iter().map(Guard::time_left).min().unwrap_or_default()
    }

    /// The upload whose time runs out first, and why it was not renewed.
    pub(crate) fn impending_loss(&self) -> Option<(&UploadId, Loss)> {
        let guard = self.guards.iter().min_by_key(|guard| guard.time_left())?;
        Some((guard.id(), guard.impending_loss()))
    }

    /// Stops renewing and releases nothing, as a crash would.
    pub(crate) async fn abandon(self) {
        join_all(self.guards.into_iter().map(Guard::abandon)).await;
    }
}

fn denied_on<T>(id: &UploadId, outcome: Outcome<T>) -> HoldOutcome<T> {
    Ok(outcome?.map_err(|refusal| Denied { id: id.clone(), refusal }))
}

/// The first error, or else the first refusal.
fn first_failure(outcomes: Vec<HoldOutcome<()>>) -> HoldOutcome<()> {
    let answers: Vec<Result<(), Denied>> = outcomes.into_iter().collect::<Result<_>>()?;
    Ok(answers.into_iter().collect())
}

/// Tries every upload, even after one has failed.
async fn change_owners_of_all(
    store: &Store,
    ids: &[UploadId],
    change: &OwnerChange,
) -> HoldOutcome<()> {
    let amend = |id| async move {
        match (change, store.change_owners_with_retries(id, change).await) {
            // What is gone already needs no ending, and must not hide an upload that does.
            (OwnerChange::End(_), Ok(Err(Refusal::NotOurs))) => Ok(Ok(())),
            (_, outcome) => denied_on(id, outcome),
        }
    };
    first_failure(join_all(ids.iter().map(amend)).await)
}
