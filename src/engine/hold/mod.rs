//! Holds: the locks that operators take.
//!
//! A hold takes the same lock that the servers use, so it keeps the servers out in every mode. The
//! mode only decides which other operators may share the lock.

mod consent;
mod contenders;
mod intruders;
mod queue;
mod refusals;
mod request;
mod stored;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use futures::{FutureExt, Stream, stream::FuturesUnordered};

pub use self::consent::Consent;
use self::intruders::IntruderWatch;
pub(crate) use self::refusals::{check_lease, check_upload_count};
pub use self::request::HoldRequest;
pub use self::stored::StoredHold;
use super::guard::{Guard, Loss};
use crate::lock::{OwnerChange, Refusal, UploadId};
use crate::store::{Outcome, Result, Store, View};

/// The result of a request on several uploads. The outer error means that the request failed. The
/// inner error means that one upload was refused. If a new hold is refused on one upload, none of
/// the uploads stays held.
pub type HoldOutcome<T> = Result<Result<T, Denied>>;

/// The upload on which a hold was refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{id}: {refusal}")]
#[non_exhaustive]
pub struct Denied {
    /// The upload.
    pub id: UploadId,
    /// The reason for the refusal.
    pub refusal: Refusal,
}

/// A hold that this process renews in the background. We say that the process is "attached" to the
/// hold.
pub struct Hold {
    id: String,
    /// A random value that identifies this process in the store's records of the hold.
    token: String,
    guards: Vec<Guard>,
    /// `None` until we have every lock, and on a store whose writers we cannot see.
    intruder_watch: Option<IntruderWatch>,
}

impl Hold {
    /// Creates a hold that has no lock yet.
    fn new(id: String, token: String) -> Self {
        Self { id, token, guards: Vec::new(), intruder_watch: None }
    }

    /// Starts to watch for other processes that write the uploads in spite of the hold.
    async fn watched(self, view: &View) -> Self {
        Self { intruder_watch: IntruderWatch::start(view, &self.guards).await, ..self }
    }

    /// The hold's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits until the lock on any upload is lost. Returns that upload, and the reason for the
    /// loss.
    pub async fn lost(&self) -> (&UploadId, Loss) {
        let losses =
            self.guards.iter().map(|guard| async { (guard.id(), guard.lost().await) }.boxed());
        // `select_all` panics on an empty list, and a hold may have no uploads.
        let never = std::future::pending().boxed();
        let (first_loss, ..) = select_all(losses.chain([never])).await;
        first_loss
    }

    /// Returns a stream of the uploads that get a stop signal, which asks us to release the lock.
    /// Each upload appears at most once. The hold does not obey the signals, and keeps its locks.
    pub fn stop_requests(&self) -> impl Stream<Item = &UploadId> + Unpin {
        let requests = self.guards.iter().map(|guard| guard.stop_requested().map(|()| guard.id()));
        requests.collect::<FuturesUnordered<_>>()
    }

    /// Releases this process's hold on every upload. If the hold was stored to last without a
    /// process, it stays, and this process only stops renewing it. Returns a refusal if one of the
    /// locks was no longer ours.
    pub async fn release(self) -> HoldOutcome<()> {
        if let Some(watch) = self.intruder_watch {
            watch.finish().await;
        }
        let release = |guard: Guard| async {
            let (id, health) = (guard.id().clone(), guard.check());
            let released = guard.release().await;
            match health {
                Err(Loss::Refused(bypassed @ Refusal::Bypassed(_))) => {
                    denied_on(&id, Ok(Err(bypassed)))
                }
                _ => denied_on(&id, released),
            }
        };
        first_failure(join_all(self.guards.into_iter().map(release)).await)
    }

    /// The token: a random value that identifies this process. It shows which process renews the
    /// hold. We give it to the command that `tuslock hold` runs. So if a request includes the
    /// token, we know that the request comes from that command.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The open files with the hold's kernel locks. A kernel lock lasts only while its file is
    /// open.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.guards.iter().flat_map(Guard::files)
    }

    /// Fails if one of the locks is lost, as far as we can know without a request to the store.
    pub fn check(&self) -> Result<(), Loss> {
        self.guards.iter().try_for_each(Guard::check)
    }

    /// How much longer we can rely on all the locks without another renewal.
    pub(crate) fn time_left(&self) -> Duration {
        self.guards.iter().map(Guard::time_left).min().unwrap_or_default()
    }

    /// Returns the upload whose lock expires first, and why that lock is lost or will be lost
    /// without a renewal. Returns `None` if the hold has no uploads.
    pub(crate) fn impending_loss(&self) -> Option<(&UploadId, Loss)> {
        let guard = self.guards.iter().min_by_key(|it| (it.check().is_ok(), it.time_left()))?;
        Some((guard.id(), guard.impending_loss()))
    }

    /// Stops renewing the locks, but does not release them. This imitates a crash of this process.
    pub(crate) async fn abandon(self) {
        join_all(self.guards.into_iter().map(Guard::abandon)).await;
    }
}

/// Adds the upload's id to a refusal.
fn denied_on<T>(id: &UploadId, outcome: Outcome<T>) -> HoldOutcome<T> {
    Ok(outcome?.map_err(|refusal| Denied { id: id.clone(), refusal }))
}

/// Returns the first error. If there is none, returns the first refusal, if any.
fn first_failure(outcomes: Vec<HoldOutcome<()>>) -> HoldOutcome<()> {
    let answers: Vec<Result<(), Denied>> = outcomes.into_iter().collect::<Result<_>>()?;
    Ok(answers.into_iter().collect())
}

/// Applies `change` to the owner list of every upload in `ids`. An owner list records the holds
/// that share an upload's lock. A failure on one upload does not stop the changes on the others.
async fn change_owners_of_all(
    store: &Store,
    ids: &[UploadId],
    change: &OwnerChange,
) -> HoldOutcome<()> {
    let change_one = |id| async move {
        match (change, store.change_owners_with_retries(id, change).await) {
            // A hold that is already gone from this upload counts as ended. Reporting that refusal
            // could hide a real failure on another upload.
            (OwnerChange::End(_), Ok(Err(Refusal::NotOurs))) => Ok(Ok(())),
            (_, outcome) => denied_on(id, outcome),
        }
    };
    first_failure(join_all(ids.iter().map(change_one)).await)
}
