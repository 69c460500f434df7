//! Taking, resuming and changing a hold on several uploads: on all of them, or on none.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::preempt::plan_release;
use super::refusals::{check_is_seen, check_size};
use super::{
    Consent, Denied, Hold, HoldOutcome, StoredHold, change_owners_of_all, contenders, denied_on,
};
use crate::engine::ReleasePlan;
use crate::engine::guard::{Guard, Role};
use crate::engine::wait::{Asks, Wait};
use crate::lock::{Mode, Owner, OwnerChange, Refusal, Switch, Timestamp, UploadId};
use crate::store::{Error, ErrorKind, Result, Store, Taker, View, granted};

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
    /// Whose healthy requests `preempt` may interrupt. Any other healthy request makes the hold
    /// fail with [`Refusal::NotConfirmed`].
    pub consent: Consent,
    /// Take a new hold even where that could overwrite a lock that a server takes at that moment.
    pub best_effort: bool,
    /// Ends the wait, and gives back what was taken.
    pub cancel: CancellationToken,
    /// The [token](Hold::token) of the hold that the asker runs under. Only that may lower it.
    pub runs_under: Option<String>,
    /// Whether the hold is an operator's own, or the short one of a prune.
    pub(crate) taker: Taker,
}

/// How this process gets onto each upload: as a new owner, or by attaching to a stored hold.
enum Entry<'a> {
    Join(&'a Owner),
    Attach(&'a Switch),
}

impl HoldRequest {
    /// A request that waits for up to 60 s, and interrupts nobody.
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

    /// Holds all of `ids` for as long as this process renews them, or holds none.
    ///
    /// It fails with [`ErrorKind::Unsupported`] if the hold might not keep the servers out.
    pub async fn take(&self, store: &Arc<Store>, ids: &[UploadId]) -> HoldOutcome<Hold> {
        check_size(store.profile(), ids.len())?;
        check_is_seen(store, ids).await?;
        self.take_known(store, ids).await
    }

    /// Like [`HoldRequest::take`], for a few uploads that the caller knows to be this store's.
    pub(crate) async fn take_known(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
    ) -> HoldOutcome<Hold> {
        let mode = self.mode.unwrap_or(Mode::Write);
        store.check_hold(mode, false).await?;
        self.check_takeover(store).await?;
        store.learn_clock().await?;
        // Everybody takes uploads in the same order, so no two holds wait for each other.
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
        let mut hold =
            Hold { id: owner.hold.clone(), token: node.uuid().to_string(), guards: Vec::new() };
        let entered = self.enter_all(store, &mut hold, &ids, Entry::Join(&owner)).await;
        keep_if_granted(hold, entered).await
    }

    async fn check_takeover(&self, store: &Store) -> Result<()> {
        if self.best_effort || store.guards_takeover().await? {
            return Ok(());
        }
        let why = "this store ignores conditional writes, or some of them, so a hold could overwrite a lock that a server takes at the same moment";
        Err(Error::new(ErrorKind::Unsupported, why)
            .with_hint("to accept that risk, add --best-effort"))
    }

    /// The healthy requests that this hold would have to interrupt, and has no consent for.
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

    fn asks_for(&self, id: &UploadId) -> Asks {
        match (self.preempt, self.consent.covers(id)) {
            (false, _) => Asks::Never,
            (true, false) => Asks::IfIdle,
            (true, true) => Asks::Always,
        }
    }

    /// Holds all of `ids` for `ttl` with no process behind the hold, and returns its id.
    pub async fn take_durable(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
        ttl: Duration,
    ) -> HoldOutcome<String> {
        check_size(store.profile(), ids.len())?;
        check_is_seen(store, ids).await?;
        self.take_known_durable(store, ids, ttl).await
    }

    /// Like [`HoldRequest::take_durable`], for a few uploads that the caller knows to be this store's.
    pub(crate) async fn take_known_durable(
        &self,
        store: &Arc<Store>,
        ids: &[UploadId],
        ttl: Duration,
    ) -> HoldOutcome<String> {
        store.check_hold(self.mode.unwrap_or(Mode::Write), true).await?;
        check_lasts(store, ids, ttl).await?;
        // Nothing is made durable until every lock is ours, so a crash while we wait costs one lease.
        let hold = granted!(self.take_known(store, ids).await?);
        let id = hold.id.clone();
        let made = self.make_durable(store, hold, ttl).await;
        if !matches!(made, Ok(Ok(()))) {
            end_or_advise(store, ids, &id).await?;
        }
        Ok(made?.map(|()| id))
    }

    async fn make_durable(&self, store: &Store, hold: Hold, ttl: Duration) -> HoldOutcome<()> {
        let ids: Vec<UploadId> = hold.guards.iter().map(|guard| guard.id().clone()).collect();
        let until = store.clock().latest() + ttl;
        let extended = extend(store, &hold.id, &ids, until).await;
        let detached = hold.release().await;
        granted!(extended?);
        granted!(detached?);

        let Some(id) = ids.first() else { return Ok(Ok(())) };
        if store.profile().policy().has_expired(until, store.clock().latest()) {
            return Ok(Err(Denied { id: id.clone(), refusal: Refusal::Expired }));
        }
        Ok(self.unless_cancelled(id))
    }

    /// Attaches this process to a durable hold, in this request's mode, and makes it last for at
    /// least `ttl` from now. Releasing the result leaves the hold standing.
    pub async fn resume(
        &self,
        store: &Arc<Store>,
        stored: &StoredHold,
        ttl: Option<Duration>,
    ) -> HoldOutcome<Hold> {
        if stored.owner.durable_until.is_none()
            && let Some(id) = stored.uploads.first()
        {
            // It belongs to its process, and may rest on a lock that dies with that.
            return Ok(Err(Denied { id: id.clone(), refusal: Refusal::Attached }));
        }
        let switch = self.switch_for(store, stored).await?;
        let ids = &stored.uploads;
        if let Some(ttl) = ttl {
            check_lasts(store, ids, ttl).await?;
        }
        let mut hold =
            Hold { id: switch.hold.clone(), token: switch.request.clone(), guards: Vec::new() };
        let mut resumed = self.enter_all(store, &mut hold, ids, Entry::Attach(&switch)).await;
        // An extension cannot be taken back, so it comes last.
        if matches!(resumed, Ok(Ok(())))
            && let Some(ttl) = ttl
        {
            resumed = extend(store, &hold.id, ids, store.clock().latest() + ttl).await;
        }
        // The upload that failed may have been switched too.
        let reached = &ids[..ids.len().min(hold.guards.len() + 1)];
        let resumed = undo_unless_granted(store, reached, switch, resumed).await;
        keep_if_granted(hold, resumed).await
    }

    /// Gives a hold this request's mode without attaching to it, so that a command can upgrade the
    /// option that it runs under. It is refused if that would lower an attached hold.
    pub async fn change_mode(&self, store: &Store, stored: &StoredHold) -> HoldOutcome<()> {
        let switch = self.switch_for(store, stored).await?;
        let deadline = Instant::now() + self.wait;
        let mut reached = 0;
        let switch_all = async {
            for id in &stored.uploads {
                granted!(self.unless_cancelled(id));
                reached += 1;
                let wait = Wait { store, id, deadline, asks: Asks::Never, cancel: &self.cancel };
                granted!(denied_on(id, contenders::switch(&wait, &switch).await)?);
            }
            Ok(Ok(()))
        };
        let switched = switch_all.await;
        undo_unless_granted(store, &stored.uploads[..reached], switch, switched).await
    }

    async fn switch_for(&self, store: &Store, stored: &StoredHold) -> Result<Switch> {
        stored.check_is_unbroken(store)?;
        let mode = self.mode.unwrap_or(stored.owner.mode);
        store.check_hold(mode, false).await?;
        store.learn_clock().await?;
        Ok(Switch {
            hold: stored.owner.hold.clone(),
            request: store.clock().node().uuid().to_string(),
            mode,
            // Without a mode we ask for the one that we found, in case it has been lowered since.
            keeps_higher: self.mode.is_none(),
            attaches_until: None,
            runs_under: self.runs_under.clone(),
        })
    }

    /// Adds a guard to `hold` for each upload, until one is refused.
    async fn enter_all(
        &self,
        store: &Arc<Store>,
        hold: &mut Hold,
        ids: &[UploadId],
        entry: Entry<'_>,
    ) -> HoldOutcome<()> {
        // All uploads are checked first, so that a hold that must fail interrupts none of them.
        if let Some(plan) = self.unconfirmed_interruptions(store, ids).await?.first() {
            return Ok(Err(Denied { id: plan.id.clone(), refusal: Refusal::NotConfirmed }));
        }
        let deadline = Instant::now() + self.wait;
        let role = Role::Operator { uploads: ids.len().try_into().unwrap_or(u32::MAX) };
        for id in ids {
            granted!(self.unless_cancelled(id));
            let wait =
                Wait { store: store, id, deadline, asks: self.asks_for(id), cancel: &self.cancel };
            let outcome = match entry {
                Entry::Join(owner) => contenders::join(&wait, owner, &hold.token, self.taker).await,
                Entry::Attach(switch) => contenders::attach(&wait, switch).await,
            };
            let grant = granted!(denied_on(id, outcome)?);
            hold.guards.push(Guard::start(store.clone(), id.clone(), grant, role));
            store.clear_stop(id).await.ok();
        }
        // One of the first may have been lost while we waited for the last.
        for guard in &hold.guards {
            if guard.check().is_err() {
                return Ok(Err(Denied { id: guard.id().clone(), refusal: Refusal::NotOurs }));
            }
            granted!(self.unless_cancelled(guard.id()));
        }
        Ok(Ok(()))
    }

    fn unless_cancelled(&self, id: &UploadId) -> Result<(), Denied> {
        if self.cancel.is_cancelled() {
            return Err(Denied { id: id.clone(), refusal: Refusal::Cancelled });
        }
        Ok(())
    }
}

/// Takes back a durable hold that could not be made whole.
async fn end_or_advise(store: &Store, ids: &[UploadId], hold: &str) -> Result<()> {
    let error = match change_owners_of_all(store, ids, &OwnerChange::End(hold.into())).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(denied)) => {
            Error::new(ErrorKind::Other, format!("the hold could not be taken back from {denied}"))
        }
        Err(error) => error,
    };
    Err(error.with_hint(format!("part of the hold may stand; unhold {hold} ends it")))
}

/// Refuses a `ttl` that is known to be too long before we wait for any lock or interrupt anybody.
async fn check_lasts(store: &Store, ids: &[UploadId], ttl: Duration) -> Result<()> {
    store.check_locks_last(ids, store.clock().latest() + ttl).await
}

async fn extend(store: &Store, hold: &str, ids: &[UploadId], until: Timestamp) -> HoldOutcome<()> {
    // Some stores tell when they will delete a lock only once it has been written.
    store.check_locks_last(ids, until).await?;
    change_owners_of_all(store, ids, &OwnerChange::Extend(hold.into(), until)).await
}

/// Returns `hold` if `outcome` is a grant, and releases it otherwise.
async fn keep_if_granted(hold: Hold, outcome: HoldOutcome<()>) -> HoldOutcome<Hold> {
    match outcome {
        Ok(Ok(())) => Ok(Ok(hold)),
        Ok(Err(denied)) => {
            // A lock that is no longer ours needs no releasing.
            hold.release().await?.ok();
            Ok(Err(denied))
        }
        Err(error) => {
            hold.release().await.ok();
            Err(error)
        }
    }
}

async fn undo_unless_granted(
    store: &Store,
    ids: &[UploadId],
    switch: Switch,
    outcome: HoldOutcome<()>,
) -> HoldOutcome<()> {
    if matches!(outcome, Ok(Ok(()))) {
        return outcome;
    }
    // A refusal means that the hold is gone there, or that others share its lower mode by now.
    let undone = change_owners_of_all(store, ids, &OwnerChange::UndoSwitch(switch)).await;
    let denied = outcome?;
    undone.map(|_| denied)
}
