//! Operators' own locks. A hold takes the servers' native lock, so servers are refused in every
//! mode; modes arbitrate among the operators who share it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::guard::{Guard, Loss, OnStop};
use super::locker::Wait;
use crate::lock::{Change, Evidence, Mode, Owner, Refusal, Session, Timestamp, UploadId};
use crate::store::tenure::{OwnerTenure, Patience};
use crate::store::{
    Depth, Error, ErrorKind, LockStore, LockView, Outcome, Result, Tenure, granted,
};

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

/// What an operator asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HoldRequest {
    /// Who asks.
    pub user: String,
    /// From where.
    pub host: String,
    /// Why.
    pub reason: Option<String>,
    /// Without it a new hold is a write hold, and one that is resumed keeps its mode.
    pub mode: Option<Mode>,
    /// How long to wait, for all the uploads together.
    pub wait: Duration,
    /// Whether to ask holders to let go. Otherwise nobody is interrupted.
    pub preempt: bool,
    /// Ends the wait, and gives back what was taken.
    pub cancel: CancellationToken,
}

/// A hold with this process attached, renewed in the background.
pub struct Hold {
    id: String,
    guards: Vec<Guard>,
}

/// A hold as a store records it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredHold {
    /// Its record on the upload where it ends first.
    pub owner: Owner,
    /// The uploads that still record it, in order.
    pub uploads: Vec<UploadId>,
    /// When it was read.
    pub seen_at: Timestamp,
}

impl HoldRequest {
    /// A request that waits for up to 60 s, and interrupts nobody.
    pub fn new(user: String, host: String) -> Self {
        let (wait, cancel) = (Duration::from_secs(60), CancellationToken::new());
        Self { user, host, reason: None, mode: None, wait, preempt: false, cancel }
    }

    /// Holds all of `ids` for as long as this process renews them, or holds none.
    pub async fn take(&self, store: &Arc<dyn LockStore>, ids: &[UploadId]) -> HoldOutcome<Hold> {
        let mode = self.mode.unwrap_or(Mode::Write);
        store.check_hold(mode, false).await?;
        store.learn_clock().await?;
        // Everybody takes uploads in the same order, so no two holds wait for each other.
        let mut ids = ids.to_vec();
        ids.sort();
        ids.dedup();

        let node = store.clock().node();
        let (hold, token) =
            (format!("h-{}", &node.uuid().simple().to_string()[..12]), node.uuid().to_string());
        let owner = || Owner {
            hold: hold.clone(),
            user: self.user.clone(),
            host: self.host.clone(),
            mode,
            reason: self.reason.clone(),
            since: store.clock().earliest(),
            uploads: ids.len(),
            durable_until: None,
            session: Some(session(&**store, &token)),
        };
        self.attach_all(store, &hold, &ids, |id| async move { store.try_hold(id, &owner()).await })
            .await
    }

    /// Holds all of `ids` for `ttl` with no process behind the hold, and returns its id.
    pub async fn take_durable(
        &self,
        store: &Arc<dyn LockStore>,
        ids: &[UploadId],
        ttl: Duration,
    ) -> HoldOutcome<String> {
        store.check_hold(self.mode.unwrap_or(Mode::Write), true).await?;
        // Nothing is made durable until everything is had, so a crash while we wait costs one lease.
        let hold = granted!(self.take(store, ids).await?);
        let (id, until) = (hold.id.clone(), store.clock().latest() + ttl);
        let extend = Change::Resume {
            hold: id.clone(),
            mode: None,
            durable_until: Some(until),
            session: None,
        };
        let extended = amend_all(&**store, ids, &extend).await;
        let detached = hold.release().await;
        match extended.and_then(|extended| Ok(extended.and(detached?))) {
            Ok(Ok(())) => Ok(Ok(id)),
            failed => {
                amend_all(&**store, ids, &Change::End(id.clone()))
                    .await
                    .map_err(|error| {
                        error.with_hint(format!(
                            "part of the hold may stand; end it with: tuslock unhold {id}"
                        ))
                    })?
                    .ok();
                failed.map(|denied| denied.map(|()| id))
            }
        }
    }

    /// Attaches this process to a durable hold, in this request's mode, and makes it last for at
    /// least `ttl` from now. Releasing the result leaves the hold standing.
    pub async fn resume(
        &self,
        store: &Arc<dyn LockStore>,
        stored: &StoredHold,
        ttl: Option<Duration>,
    ) -> HoldOutcome<Hold> {
        if let (None, Some(id)) = (stored.owner.durable_until, stored.uploads.first()) {
            // It belongs to its process, and may rest on a lock that dies with that.
            return Ok(Err(Denied { id: id.clone(), refusal: Refusal::Attached }));
        }
        let (hold, token) = (&stored.owner.hold, &store.clock().node().uuid().to_string());
        store.check_hold(self.mode.unwrap_or(stored.owner.mode), false).await?;
        let durable_until = ttl.map(|ttl| store.clock().latest() + ttl);
        let attach = |id: &UploadId| {
            let (id, session) = (id.clone(), Some(session(&**store, token)));
            async move {
                let change =
                    Change::Resume { hold: hold.clone(), mode: self.mode, durable_until, session };
                granted!(store.amend_hold(&id, &change).await?);
                let tenure = OwnerTenure { store: store.clone(), id, token: token.clone() };
                Ok(Ok(Box::new(tenure) as Box<dyn Tenure>))
            }
        };
        let outcome = self.attach_all(store, hold, &stored.uploads, attach).await;
        self.undo_mode_unless_granted(&**store, stored, outcome).await
    }

    /// Gives a hold this request's mode without attaching to it, so that a command can upgrade the
    /// option that it runs under.
    pub async fn change_mode(&self, store: &dyn LockStore, stored: &StoredHold) -> HoldOutcome<()> {
        store.check_hold(self.mode.unwrap_or(stored.owner.mode), false).await?;
        let (change, deadline) = (stored.in_mode(self.mode), Instant::now() + self.wait);
        let changed = async {
            for id in &stored.uploads {
                let wait = Wait { store, id, deadline, asks: false, cancel: &self.cancel };
                granted!(denied_on(
                    id,
                    wait.until_granted(|| store.amend_hold(id, &change)).await
                )?);
            }
            Ok(Ok(()))
        };
        self.undo_mode_unless_granted(store, stored, changed.await).await
    }

    async fn undo_mode_unless_granted<T>(
        &self,
        store: &dyn LockStore,
        stored: &StoredHold,
        outcome: HoldOutcome<T>,
    ) -> HoldOutcome<T> {
        let has_waited_in_vain = matches!(
            &outcome,
            Err(_) | Ok(Err(Denied { refusal: Refusal::Held | Refusal::Busy, .. }))
        );
        if self.mode.is_some() && has_waited_in_vain {
            amend_all(store, &stored.uploads, &stored.in_mode(Some(stored.owner.mode))).await?.ok();
        }
        outcome
    }

    async fn attach_all<'a, F>(
        &self,
        store: &Arc<dyn LockStore>,
        hold: &str,
        ids: &'a [UploadId],
        attempt: impl Fn(&'a UploadId) -> F,
    ) -> HoldOutcome<Hold>
    where
        F: Future<Output = Outcome<Box<dyn Tenure>>>,
    {
        let deadline = Instant::now() + self.wait;
        let mut hold = Hold { id: hold.into(), guards: Vec::new() };
        let attached = async {
            for id in ids {
                let wait = Wait {
                    store: &**store,
                    id,
                    deadline,
                    asks: self.preempt,
                    cancel: &self.cancel,
                };
                let timed = || async {
                    let asked_at = Instant::now();
                    Ok(attempt(id).await?.map(|tenure| (tenure, asked_at)))
                };
                let (tenure, asked_at) = granted!(denied_on(id, wait.until_granted(timed).await)?);
                store.clear_stop(id).await.ok();
                hold.guards.push(Guard::start(
                    store.clone(),
                    id.clone(),
                    tenure,
                    asked_at,
                    OnStop::Report,
                ));
            }
            // One of the first may have been lost while we waited for the last.
            let lost = hold.guards.iter().find(|guard| guard.check().is_err());
            Ok(lost.map_or(Ok(()), |guard| {
                Err(Denied { id: guard.id().clone(), refusal: Refusal::NotOurs })
            }))
        };
        match attached.await {
            Ok(Ok(())) => Ok(Ok(hold)),
            Ok(Err(denied)) => hold.release().await.map(|_| Err(denied)),
            Err(error) => hold.release().await.and(Err(error)),
        }
    }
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
        select_all(losses.chain([std::future::pending().boxed()])).await.0
    }

    /// Each upload that a client asks for, once. A hold does not obey.
    pub fn stop_requests(&self) -> impl Stream<Item = &UploadId> + Unpin {
        let requests = self.guards.iter().map(|guard| guard.stop_requested().map(|()| guard.id()));
        requests.collect::<FuturesUnordered<_>>()
    }

    /// Leaves every upload. It is refused if one of them was no longer ours.
    pub async fn release(self) -> HoldOutcome<()> {
        let release =
            |guard: Guard| async { denied_on(&guard.id().clone(), guard.release().await) };
        first_failure(join_all(self.guards.into_iter().map(release)).await)
    }
}

impl StoredHold {
    /// Looks through the store for the hold with this id.
    pub async fn find(view: &dyn LockView, hold: &str) -> Result<Option<Self>> {
        let (mut found, mut unread) = (None::<Self>, None);
        let mut scan = view.scan(Depth::Full);
        while !found.as_ref().is_some_and(Self::is_whole)
            && let Some(batch) = scan.next().await
        {
            for artifact in batch? {
                if let Evidence::Unreadable(cause) = &artifact.evidence {
                    unread =
                        Some(format!("cannot read {}: {cause}", view.profile().path(&artifact)));
                }
                let owner = artifact
                    .owners()
                    .iter()
                    .find(|owner| owner.hold.eq_ignore_ascii_case(hold.trim()));
                let Some((owner, id)) = owner.zip(artifact.id.clone()) else { continue };
                let stored = found.get_or_insert_with(|| Self {
                    owner: owner.clone(),
                    uploads: Vec::new(),
                    seen_at: artifact.seen_at,
                });
                stored.uploads.insert(stored.uploads.partition_point(|other| *other < id), id);
                if owner.expires_at() < stored.owner.expires_at() {
                    stored.owner = owner.clone();
                }
            }
        }
        match unread {
            Some(message) if !found.as_ref().is_some_and(Self::is_whole) => {
                Err(Error::new(ErrorKind::Other, message)
                    .with_hint("the hold may be recorded there; run tuslock as the server's user"))
            }
            _ => Ok(found),
        }
    }

    /// Whether every upload that it took still records it.
    pub fn is_whole(&self) -> bool {
        self.uploads.len() >= self.owner.uploads
    }

    /// Ends the hold on each upload. It is refused while a process is attached.
    pub async fn end(&self, store: &dyn LockStore) -> HoldOutcome<()> {
        amend_all(store, &self.uploads, &Change::End(self.owner.hold.clone())).await
    }

    fn in_mode(&self, mode: Option<Mode>) -> Change {
        Change::Resume { hold: self.owner.hold.clone(), mode, durable_until: None, session: None }
    }
}

fn session(view: &dyn LockView, token: &str) -> Session {
    Session { token: token.into(), expires_at: view.clock().latest() + view.profile().timing.lease }
}

fn denied_on<T>(id: &UploadId, outcome: Outcome<T>) -> HoldOutcome<T> {
    Ok(outcome?.map_err(|refusal| Denied { id: id.clone(), refusal }))
}

fn first_failure(outcomes: Vec<HoldOutcome<()>>) -> HoldOutcome<()> {
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().collect())
}

/// Tries every upload, even after one has failed.
async fn amend_all(store: &dyn LockStore, ids: &[UploadId], change: &Change) -> HoldOutcome<()> {
    let mut outcomes = Vec::new();
    for id in ids {
        let patience = Patience::new(&store.profile().timing);
        let mut outcome = store.amend_hold(id, change).await;
        while patience.retries(&outcome).await {
            outcome = store.amend_hold(id, change).await;
        }
        // What is gone already needs no ending, and must not hide an upload that does.
        if !matches!((change, &outcome), (Change::End(_), Ok(Err(Refusal::NotOurs)))) {
            outcomes.push(denied_on(id, outcome));
        }
    }
    first_failure(outcomes)
}
