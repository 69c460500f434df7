//! Takes, resumes and changes a hold (an operator's lock) on several uploads. If an operation fails
//! on one upload, we try to undo it on the others.
//!
//! A normal hold lasts only while a process renews it. That process is "attached" to the hold. A
//! durable hold lasts until a given time, even if no process is attached.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::queue::LaterPlaces;
use super::refusals::{check_are_uploads, check_size};
use super::{
    Consent, Denied, Hold, HoldOutcome, StoredHold, change_owners_of_all, contenders, denied_on,
};
use crate::engine::guard::{Guard, Role};
use crate::engine::preempt::plan_release;
use crate::engine::release::ReleasePlan;
use crate::engine::wait::{Asks, Wait};
use crate::lock::{Mode, Owner, OwnerChange, Refusal, ServersKeptOut, Switch, Timestamp, UploadId};
use crate::store::{Error, ErrorKind, Result, Store, Taker, View, return_if_refused};

/// An operator's request for a hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HoldRequest {
    /// The operator's user name.
    pub user: String,
    /// The host that the operator works on.
    pub host: String,
    /// The operator's reason for the hold.
    pub reason: Option<String>,
    /// The mode of the hold, which decides which other holds may share the lock. From lowest (most
    /// sharing) to highest (no sharing), the modes are read, option and write. With `None`, a new
    /// hold is a write hold, and a resumed hold keeps its mode.
    pub mode: Option<Mode>,
    /// How long to wait, for all the uploads together.
    pub wait: Duration,
    /// Whether to ask holders to release their locks. If false, nobody is interrupted.
    pub preempt: bool,
    /// The uploads on which `preempt` may interrupt a request that is still working. Such a request
    /// on any other upload makes the hold fail with [`Refusal::NotConfirmed`].
    pub consent: Consent,
    /// On some stores, a new hold can overwrite a server's lock if both are taken at the same
    /// moment. If true, take the hold anyway.
    pub best_effort: bool,
    /// Cancelling this token ends the wait, and releases the locks that were already taken.
    pub cancel: CancellationToken,
    /// If the caller is a command that was started under a hold, this is that hold's
    /// [token](Hold::token). While a process renews a hold, only a request with its token may lower
    /// the hold's mode.
    pub runs_under: Option<String>,
    /// Who takes the hold: an operator, or the `prune` command. `prune` holds an upload briefly
    /// while deleting it.
    pub(crate) taker: Taker,
}

/// How this process gets the lock of each upload. It either joins the lock's owners as a new hold,
/// or attaches to a stored hold.
enum LockMethod<'a> {
    Join(&'a Owner, ServersKeptOut, &'a mut LaterPlaces),
    Attach(&'a Switch),
}

impl HoldRequest {
    /// Creates a request that waits for up to 60 s, and interrupts nobody.
    pub fn new(user: String, host: String) -> Self {
        Self {
            user,
            host,
            reason: None,
            mode: None,
            wait: Duration::from_secs(60),
            preempt: false,
            consent: Consent::Withheld,
            best_effort: false,
            cancel: CancellationToken::new(),
            runs_under: None,
            taker: Taker::Hold,
        }
    }

    /// Holds all of `ids`, or none of them. The hold lasts for as long as this process renews it.
    ///
    /// Fails with [`ErrorKind::Unsupported`] if the hold might not keep the servers out.
    pub async fn take(&self, store: &Arc<Store>, ids: &[UploadId]) -> HoldOutcome<Hold> {
        check_size(store.profile(), ids.len())?;
        check_are_uploads(store, ids).await?;
        let hold = return_if_refused!(self.take_known(store, ids).await?);
        Ok(Ok(hold.watched(store).await))
    }

    /// Like [`HoldRequest::take`], but does not check the number of uploads or whether they exist,
    /// and does not watch for other writers. Use it for a few uploads that are known to belong to
    /// this store.
    pub(crate) async fn take_known(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
    ) -> HoldOutcome<Hold> {
        let mode = self.mode.unwrap_or(Mode::Write);
        let is_durable = false;
        let proof = store.check_hold(mode, is_durable).await?;
        self.check_cannot_overwrite_a_lock(store).await?;
        store.learn_clock().await?;
        // Every hold locks its uploads in sorted order, so two holds cannot deadlock.
        let mut ids = ids.to_vec();
        ids.sort();
        ids.dedup();

        let node = store.clock().node();
        let owner = Owner {
            hold: format!("{}{}", Owner::HOLD_PREFIX, &node.uuid().simple().to_string()[..12]),
            user: self.user.clone(),
            host: self.host.clone(),
            mode,
            reason: self.reason.clone(),
            since: store.clock().earliest(),
            uploads: ids.len(),
            durable_until: None,
            session: None,
            awaited: None,
            switched: None,
        };
        let mut hold = Hold::new(owner.hold.clone(), node.uuid().to_string());
        let mut places = LaterPlaces::new(&ids);
        let method = LockMethod::Join(&owner, proof, &mut places);
        let locked = self.lock_all(store, &mut hold, &ids, method).await;
        places.leave(store).await;
        keep_if_granted(hold, locked).await
    }

    /// Fails if taking a lock on this store could overwrite a server's new lock, unless
    /// `best_effort` is set.
    async fn check_cannot_overwrite_a_lock(&self, store: &Store) -> Result<()> {
        if self.best_effort || store.guards_takeover().await? {
            return Ok(());
        }
        let why = "this store ignores conditional writes, or some of them, so a hold could overwrite a lock that a server takes at the same moment";
        Err(Error::new(ErrorKind::Unsupported, why)
            .with_hint("to accept that risk, add --best-effort"))
    }

    /// Finds the uploads among `ids` on which this hold would interrupt a working request without
    /// the operator's consent. Returns a release plan for each of these uploads. The plan describes
    /// the request. The list is empty unless `preempt` is set.
    pub async fn unconfirmed_interruptions(
        &self,
        view: &View,
        ids: &[UploadId],
    ) -> Result<Vec<ReleasePlan>> {
        let mut plans = Vec::new();
        for id in ids.iter().filter(|id| self.asks_for(id) == Asks::IfIdle) {
            plans.push(plan_release(view, id).await?);
        }
        plans.retain(|plan| plan.asks() && plan.activity.is_some());
        Ok(plans)
    }

    /// Returns in which cases this request may ask the holder of the upload `id` to release its
    /// lock: never, only if the holder is idle, or always.
    fn asks_for(&self, id: &UploadId) -> Asks {
        match (self.preempt, self.consent.covers(id)) {
            (false, _) => Asks::Never,
            (true, false) => Asks::IfIdle,
            (true, true) => Asks::Always,
        }
    }

    /// Takes a durable hold, which lasts for `ttl` without a process to renew it, on all of `ids`.
    /// Returns the hold's id.
    pub async fn take_durable(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
        ttl: Duration,
    ) -> HoldOutcome<String> {
        check_size(store.profile(), ids.len())?;
        check_are_uploads(store, ids).await?;
        self.take_known_durable(store, ids, ttl).await
    }

    /// Like [`HoldRequest::take_durable`], but does not check the number of uploads or whether
    /// they exist. Use it for a few uploads that are known to belong to this store.
    pub(crate) async fn take_known_durable(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
        ttl: Duration,
    ) -> HoldOutcome<String> {
        let is_durable = true;
        store.check_hold(self.mode.unwrap_or(Mode::Write), is_durable).await?;
        check_store_keeps_locks_for(store, ids, ttl).await?;
        // The hold becomes durable only after we have every lock. So if we crash while we wait, the
        // uploads stay locked only until the locks expire without a renewal.
        let hold = return_if_refused!(self.take_known(store, ids).await?);
        let id = hold.id.clone();
        let made_durable = self.make_durable(store, hold, ttl).await;
        if !matches!(made_durable, Ok(Ok(()))) {
            end_incomplete_hold(store, ids, &id).await?;
        }
        Ok(made_durable?.map(|()| id))
    }

    /// Extends `hold` to last for `ttl` from now, and stops renewing it from this process. Returns
    /// a refusal if that time has already passed when we are done, or if the request was cancelled.
    async fn make_durable(&self, store: &Store, hold: Hold, ttl: Duration) -> HoldOutcome<()> {
        let ids: Vec<UploadId> = hold.guards.iter().map(|guard| guard.id().clone()).collect();
        let until = store.clock().latest() + ttl;
        let extended = extend(store, &hold.id, &ids, until).await;
        let detached = hold.release().await;
        return_if_refused!(extended?);
        return_if_refused!(detached?);

        let Some(id) = ids.first() else { return Ok(Ok(())) };
        if store.profile().policy().has_expired(until, store.clock().latest()) {
            return Ok(Err(Denied { id: id.clone(), refusal: Refusal::Expired }));
        }
        Ok(self.refuse_if_cancelled(id))
    }

    /// Attaches this process to a durable hold, so that this process renews the hold. The hold gets
    /// this request's mode. If `ttl` is given, makes the hold last for at least that long from now.
    /// Releasing the returned [`Hold`] only detaches this process, and the durable hold remains.
    pub async fn resume(
        &self,
        store: &Arc<Store>,
        stored: &StoredHold,
        ttl: Option<Duration>,
    ) -> HoldOutcome<Hold> {
        if stored.owner.durable_until.is_none()
            && let Some(id) = stored.uploads.first()
        {
            // A hold that is not durable belongs to its process, and may depend on a lock that ends
            // when that process exits.
            return Ok(Err(Denied { id: id.clone(), refusal: Refusal::Attached }));
        }
        let switch = self.prepare_switch(store, stored).await?;
        let ids = &stored.uploads;
        if let Some(ttl) = ttl {
            check_store_keeps_locks_for(store, ids, ttl).await?;
        }
        let mut hold = Hold::new(switch.hold.clone(), switch.request.clone());
        let mut resumed = self.lock_all(store, &mut hold, ids, LockMethod::Attach(&switch)).await;
        // An extension cannot be undone, so it is the last step.
        if matches!(resumed, Ok(Ok(())))
            && let Some(ttl) = ttl
        {
            resumed = extend(store, &hold.id, ids, store.clock().latest() + ttl).await;
        }
        // If attaching failed on an upload, we may already have changed the hold's mode there. The
        // `+ 1` includes that upload in the undo.
        let attempted = &ids[..ids.len().min(hold.guards.len() + 1)];
        let resumed = undo_unless_granted(store, attempted, switch, resumed).await;
        let hold = return_if_refused!(keep_if_granted(hold, resumed).await?);
        Ok(Ok(hold.watched(store).await))
    }

    /// Changes a hold to this request's mode. This process does not start to renew the hold. A
    /// command that runs under a hold in [`Mode::Option`] uses this method to raise that hold to
    /// write mode.
    ///
    /// While a process renews the hold, a change to a lower mode is refused, unless
    /// [`HoldRequest::runs_under`] is that hold's token. Otherwise other holds could begin to share
    /// a lock that the process still relies on.
    pub async fn change_mode(&self, store: &Store, stored: &StoredHold) -> HoldOutcome<()> {
        let switch = self.prepare_switch(store, stored).await?;
        let deadline = Instant::now() + self.wait;
        let mut attempted = 0;
        let switch_all = async {
            for id in &stored.uploads {
                return_if_refused!(self.refuse_if_cancelled(id));
                attempted += 1;
                let wait = Wait { store, id, deadline, asks: Asks::Never, cancel: &self.cancel };
                return_if_refused!(denied_on(id, contenders::switch(&wait, &switch).await)?);
            }
            Ok(Ok(()))
        };
        let switched = switch_all.await;
        undo_unless_granted(store, &stored.uploads[..attempted], switch, switched).await
    }

    /// Builds the request that changes the hold `stored` to this request's mode. Fails if the hold
    /// has expired or has lost an upload, or if the store does not support the mode.
    async fn prepare_switch(&self, store: &Store, stored: &StoredHold) -> Result<Switch> {
        stored.check_is_unbroken(store)?;
        let mode = self.mode.unwrap_or(stored.owner.mode);
        let is_durable = false;
        store.check_hold(mode, is_durable).await?;
        store.learn_clock().await?;
        Ok(Switch {
            hold: stored.owner.hold.clone(),
            request: store.clock().node().uuid().to_string(),
            mode,
            // If no mode was given, `mode` is the mode that the hold had when we read it. If the
            // hold's mode has been lowered since then, we restore it. If it has been raised, we
            // keep the higher mode.
            keeps_higher: self.mode.is_none(),
            attaches_until: None,
            runs_under: self.runs_under.clone(),
        })
    }

    /// Takes the lock of each upload in order, and adds to `hold` a [`Guard`] that renews it. Stops
    /// at the first refusal. The caller must then release the locks that were already taken.
    async fn lock_all(
        &self,
        store: &Arc<Store>,
        hold: &mut Hold,
        ids: &[UploadId],
        mut method: LockMethod<'_>,
    ) -> HoldOutcome<()> {
        // Check all uploads first. If this check refuses the hold, we have not interrupted anybody.
        if let Some(plan) = self.unconfirmed_interruptions(store, ids).await?.first() {
            return Ok(Err(Denied { id: plan.id.clone(), refusal: Refusal::NotConfirmed }));
        }
        let deadline = Instant::now() + self.wait;
        let role = Role::Operator { uploads: ids.len().try_into().unwrap_or(u32::MAX) };
        for id in ids {
            return_if_refused!(self.refuse_if_cancelled(id));
            let wait = Wait { store, id, deadline, asks: self.asks_for(id), cancel: &self.cancel };
            let outcome = match &mut method {
                LockMethod::Join(owner, proof, places) => {
                    contenders::join(&wait, owner, &hold.token, self.taker, *proof, places).await
                }
                LockMethod::Attach(switch) => contenders::attach(&wait, switch).await,
            };
            let grant = return_if_refused!(denied_on(id, outcome)?);
            hold.guards.push(Guard::start(store.clone(), id.clone(), grant, role));
            // Remove any stop signal (a request to release the lock), because it was meant for the
            // previous holder.
            store.clear_stop(id).await.ok();
        }
        // We may have lost one of the first locks while we waited for the later ones.
        for guard in &hold.guards {
            if guard.check().is_err() {
                return Ok(Err(Denied { id: guard.id().clone(), refusal: Refusal::NotOurs }));
            }
            return_if_refused!(self.refuse_if_cancelled(guard.id()));
        }
        Ok(Ok(()))
    }

    /// Returns a refusal for the upload `id` if this request has been cancelled.
    fn refuse_if_cancelled(&self, id: &UploadId) -> Result<(), Denied> {
        if self.cancel.is_cancelled() {
            return Err(Denied { id: id.clone(), refusal: Refusal::Cancelled });
        }
        Ok(())
    }
}

/// Ends a hold that could not be made durable on all its uploads. If ending it fails too, the error
/// tells the operator how to end it.
async fn end_incomplete_hold(store: &Store, ids: &[UploadId], hold: &str) -> Result<()> {
    let error = match change_owners_of_all(store, ids, &OwnerChange::End(hold.into())).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(denied)) => Error::new(
            ErrorKind::Other,
            format!("the incomplete hold could not be removed from {denied}"),
        ),
        Err(error) => error,
    };
    Err(error.with_hint(format!("some uploads may still be held; unhold {hold} ends the hold")))
}

/// Fails if the store itself would delete the locks before `ttl` has passed. We call this before we
/// wait for any lock or interrupt anybody.
async fn check_store_keeps_locks_for(store: &Store, ids: &[UploadId], ttl: Duration) -> Result<()> {
    store.check_locks_last(ids, store.clock().latest() + ttl).await
}

/// Makes `hold` last until `until` on all of `ids`, even if no process renews it. Fails if the
/// store itself would delete the locks before then.
async fn extend(store: &Store, hold: &str, ids: &[UploadId], until: Timestamp) -> HoldOutcome<()> {
    // Check again, because some stores reveal when they will delete a lock only after the lock has
    // been written.
    store.check_locks_last(ids, until).await?;
    change_owners_of_all(store, ids, &OwnerChange::Extend(hold.into(), until)).await
}

/// Returns `hold` if `outcome` is a success. Otherwise releases `hold`, and returns the refusal or
/// the error.
async fn keep_if_granted(hold: Hold, outcome: HoldOutcome<()>) -> HoldOutcome<Hold> {
    match outcome {
        Ok(Ok(())) => Ok(Ok(hold)),
        Ok(Err(denied)) => {
            // A refusal is ignored: a lock that is no longer ours does not need to be released.
            hold.release().await?.ok();
            Ok(Err(denied))
        }
        Err(error) => {
            hold.release().await.ok();
            Err(error)
        }
    }
}

/// Returns `outcome`. If `outcome` is a refusal or an error, first undoes the change of mode in
/// `switch` on the uploads `ids`. If `outcome` is a refusal and the undo fails with an error,
/// returns that error instead.
async fn undo_unless_granted(
    store: &Store,
    ids: &[UploadId],
    switch: Switch,
    outcome: HoldOutcome<()>,
) -> HoldOutcome<()> {
    if matches!(outcome, Ok(Ok(()))) {
        return outcome;
    }
    // If the store refuses the undo, we ignore that. The hold may be gone from that upload. Or the
    // hold now has a lower mode, and other holds have begun to share the lock.
    let undone = change_owners_of_all(store, ids, &OwnerChange::UndoSwitch(switch)).await;
    let refusal = outcome?;
    undone.map(|_| refusal)
}
