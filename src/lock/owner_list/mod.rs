//! The owner list: the operators who share one of the store's locks, the queue of those who wait
//! for it, and the rules for changing both.
//!
//! A *hold* is a lock that an operator has taken with tuslock. Each [`Owner`] is one hold. Its mode
//! is read, option or write, from lowest to highest. A higher mode shares the lock with fewer other
//! holds. Option mode shares the lock with readers, and reserves the right to be the next writer.

use serde::{Deserialize, Serialize};

use super::owner::{AwaitedMode, Switched};
use super::{Mode, Owner, OwnerChange, Policy, Refusal, Session, Switch, Timestamp};

/// The version of the stored format. A new field needs no new version if older releases can safely
/// ignore and drop it.
const FORMAT_VERSION: u32 = 1;
/// The largest size of an owner list as JSON. On Azure the list is stored as Base64 in the blob's
/// metadata, and must fit into the 8 KiB that Azure allows there.
const MAX_OWNER_LIST_BYTES: usize = 6000;

/// The owners of one lock. This is the stored format of a hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerList {
    version: u32,
    lease_id: String,
    owners: Vec<Owner>,
    /// The operators who wait to become owners, in order of arrival.
    #[serde(rename = "line", default, skip_serializing_if = "Vec::is_empty")]
    queue: Vec<Owner>,
}

/// The current time by our clock and by the store's clock. The two clocks may disagree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// The earlier time. Existing holds are checked against it, so that no hold is ended too early.
    pub earliest: Timestamp,
    /// The later time. A new hold must not expire before this time, so that it is valid by both
    /// clocks.
    pub latest: Timestamp,
}

impl OwnerList {
    /// Creates an empty owner list for the store's lock with this id. See [`Self::lease_id`].
    pub(crate) fn new(lease_id: String) -> Self {
        Self { version: FORMAT_VERSION, lease_id, owners: Vec::new(), queue: Vec::new() }
    }

    /// Parses a stored owner list. Returns `None` if it is invalid or has an unknown version. The
    /// lock is then treated like a server's lock, which cannot be shared.
    pub(crate) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json)
            .ok()
            .filter(|owner_list: &Self| owner_list.version == FORMAT_VERSION)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
    }

    /// Returns the id of the store's lock that the owners share: a holder id, or an Azure lease id.
    /// A lease is a lock that expires unless its holder renews it.
    pub fn lease_id(&self) -> &str {
        &self.lease_id
    }

    /// Returns the owners, sorted by the time at which their holds were taken.
    pub fn owners(&self) -> &[Owner] {
        &self.owners
    }

    /// Returns the latest expiry of all owners. The lock uses this expiry, so that a renewal by one
    /// owner never shortens the hold of another.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.owners.iter().map(Owner::expires_at).max()
    }

    /// Whether `later` describes the same lock, and still has at least one of this list's owners.
    /// Comparing the lease id is not enough, because the same lease is passed on to the next waiter
    /// in the queue.
    pub(super) fn shares_an_owner_with(&self, later: &Self) -> bool {
        self.lease_id == later.lease_id
            && self.owners.iter().any(|owner| later.has_owner(&owner.hold))
    }

    /// Whether the hold with this id is an owner. A waiter in the queue does not count.
    fn has_owner(&self, hold: &str) -> bool {
        self.owners.iter().any(|owner| owner.hold == hold)
    }

    /// Returns the owner list after `change`, with expired owners and waiters removed. If the
    /// result has no owners, the caller must release the store's lock. Fails if the change is not
    /// allowed, for example because two modes conflict.
    pub(crate) fn apply(
        &self,
        change: &OwnerChange,
        now: Now,
        policy: &Policy,
    ) -> Result<Self, Refusal> {
        let mut edit = Edit::new(self, now, policy);
        match change {
            OwnerChange::Join(owner) => edit.join(owner)?,
            OwnerChange::Queue(owner) => edit.queue(owner)?,
            OwnerChange::QueueEarly(owner) => edit.queue_early(owner)?,
            OwnerChange::Renew(session) => edit.renew(session)?,
            OwnerChange::Extend(hold, until) => edit.extend(hold, *until)?,
            OwnerChange::Switch(switch) => edit.switch(switch)?,
            OwnerChange::AwaitSwitch(switch, until) => edit.await_switch(switch, *until)?,
            OwnerChange::UndoSwitch(switch) => edit.undo_switch(switch)?,
            OwnerChange::Detach(token) => edit.detach(token)?,
            OwnerChange::End(hold) => edit.end(hold)?,
        }
        let mut next = edit.finish();
        // If the list is too large, we drop waiters to make room for the change. But we drop nobody
        // to make room for another waiter. That request is refused below instead.
        if !matches!(change, OwnerChange::Queue(_) | OwnerChange::QueueEarly(_)) {
            next.shorten_queue_to_fit();
        }
        let is_renewal = matches!(change, OwnerChange::Renew(_));
        // Refuse a change that makes the list grow beyond its size limit. A renewal is always
        // allowed, because a refused renewal would end a hold that is still in use.
        if !is_renewal && next.is_too_large() && next.to_json().len() > self.to_json().len() {
            return Err(Refusal::Held);
        }
        Ok(next)
    }

    /// Drops waiters from the end of the queue until the list fits its size limit. Otherwise a full
    /// queue could block a change by the owner that the waiters are waiting for.
    fn shorten_queue_to_fit(&mut self) {
        while self.is_too_large() && !self.queue.is_empty() {
            self.queue.pop();
        }
    }

    fn is_too_large(&self) -> bool {
        self.to_json().len() > MAX_OWNER_LIST_BYTES
    }
}

/// The working state while one change is applied to an owner list.
struct Edit<'a> {
    before: &'a OwnerList,
    next: OwnerList,
    now: Now,
    policy: &'a Policy,
}

impl<'a> Edit<'a> {
    /// Starts an edit from a copy of `before`. The copy leaves out expired owners, expired waiters,
    /// and expired requests for a higher mode.
    fn new(before: &'a OwnerList, now: Now, policy: &'a Policy) -> Self {
        let is_live = |owner: &Owner| owner.is_live(now.earliest, policy);
        let mut next = before.clone();
        next.owners.retain(is_live);
        next.queue.retain(is_live);
        for owner in &mut next.owners {
            owner.awaited.take_if(|it| policy.has_expired(it.request.expires_at, now.earliest));
        }
        // If all owners have expired, a server may be taking the lock at this moment. So the lock
        // must not be passed on to a waiter.
        if next.owners.is_empty() {
            next.queue.clear();
        }
        Self { before, next, now, policy }
    }

    /// Returns the new list. If the last owner has left, the first waiter becomes the owner.
    /// Releasing the lock instead would lose the queue, because the queue is stored in the lock.
    fn finish(mut self) -> OwnerList {
        if self.next.owners.is_empty() && !self.next.queue.is_empty() {
            self.next.owners.push(self.next.queue.remove(0));
        }
        self.next
    }

    /// Adds `owner`, and removes it from the queue. Fails if its hold has already expired, or if
    /// its mode conflicts with another owner or with somebody who has waited longer.
    fn join(&mut self, owner: &Owner) -> Result<(), Refusal> {
        if owner.expires_at() < self.now.latest {
            return Err(Refusal::Expired);
        }
        // The hold is already an owner if the lock was passed on to it, or if this request is a
        // retry after a lost reply. In both cases it does not have to wait.
        if !self.next.has_owner(&owner.hold) && self.must_wait(owner) {
            return Err(Refusal::Held);
        }
        self.next.queue.retain(|waiter| waiter.hold != owner.hold);
        self.add_or_replace(owner.clone())
    }

    /// Whether the newcomer must wait, because its mode conflicts with an earlier waiting request.
    /// Such a request comes from an owner who waits for a higher mode, or from a waiter who is
    /// ahead of the newcomer in the queue.
    fn must_wait(&self, newcomer: &Owner) -> bool {
        let OwnerList { owners, queue, .. } = &self.next;
        let mut upgrades = owners.iter().filter_map(|owner| owner.awaited.as_ref());
        if upgrades.any(|upgrade| !upgrade.mode.shares_with(newcomer.mode)) {
            return true;
        }
        // While an owner has `Mode::Option`, a reader may skip the queue, for two reasons. First,
        // that owner has reserved the right to write next, so no queued writer could be next
        // anyway. Second, that owner may be waiting for this same reader on another upload. If the
        // reader waited here, each would wait for the other for ever.
        let has_option = owners.iter().any(|owner| owner.mode == Mode::Option);
        if has_option && newcomer.mode == Mode::Read {
            return false;
        }
        let mut ahead = queue.iter().take_while(|waiter| waiter.hold != newcomer.hold);
        ahead.any(|waiter| !waiter.mode.shares_with(newcomer.mode))
    }

    /// Adds the waiter to the end of the queue, or updates its entry if it is already queued. Does
    /// nothing if the waiter is already an owner. Fails if the lock has no live owner to wait for.
    fn queue(&mut self, waiter: &Owner) -> Result<(), Refusal> {
        if self.next.owners.is_empty() {
            return Err(Refusal::NotOurs);
        }
        if self.next.has_owner(&waiter.hold) {
            return Ok(());
        }
        match self.next.queue.iter_mut().find(|queued| queued.hold == waiter.hold) {
            Some(queued) => *queued = waiter.clone(),
            None => self.next.queue.push(waiter.clone()),
        }
        Ok(())
    }

    /// Applies [`OwnerChange::QueueEarly`].
    fn queue_early(&mut self, waiter: &Owner) -> Result<(), Refusal> {
        let Some(owner) = self.next.owners.iter().find(|owner| owner.hold == waiter.hold) else {
            return self.queue(waiter);
        };
        // A request that arrives late must not give away a lock that the hold has begun to use.
        if waiter.expires_at() <= owner.expires_at() {
            return Ok(());
        }
        if self.next.queue.is_empty() {
            return self.add_or_replace(waiter.clone());
        }
        self.remove(&waiter.hold);
        self.next.queue.push(waiter.clone());
        Ok(())
    }

    /// Extends the expiry of the process that keeps a hold alive. `session` has the token of that
    /// process and its new expiry. Fails if no live hold has a process with that token.
    fn renew(&mut self, session: &Session) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.is_attached_to(&session.token))?;
        // Never move the expiry to an earlier time. If the process's clock was set back, the new
        // expiry is earlier, but the process may still rely on the old one.
        let old_expiry = owner.session.as_ref().map(|session| session.expires_at);
        let expires_at = old_expiry.map_or(session.expires_at, |at| at.max(session.expires_at));
        owner.session = Some(Session { expires_at, ..session.clone() });
        self.add_or_replace(owner)
    }

    /// Makes the hold last at least until `until`, even if no process renews it. Fails if the hold
    /// is not an owner or has expired.
    fn extend(&mut self, hold: &str, until: Timestamp) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == hold)?;
        owner.durable_until = owner.durable_until.max(Some(until));
        self.add_or_replace(owner)
    }

    /// Changes the mode of a hold, and records the old mode so that the change can be undone. If
    /// `switch.attaches_until` is set, also makes the requesting process the one that keeps the
    /// hold alive.
    ///
    /// Fails if the new mode conflicts with another owner, or if the hold is missing or has
    /// expired. If another process keeps the hold alive, also fails when the request would lower
    /// the mode or replace that process.
    fn switch(&mut self, switch: &Switch) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        let mut asker_token = switch.runs_under.as_deref();
        if let Some(expires_at) = switch.attaches_until {
            self.attach(&mut owner, Session { token: switch.request.clone(), expires_at })?;
            asker_token = Some(&switch.request);
        }
        // `owner.switched` lets an earlier request undo its mode change. This request now relies on
        // the current mode, so we normally drop that record. We keep the record if this same
        // request wrote it. We also keep it if the old mode is high enough for this request.
        owner.switched.take_if(|other| {
            let is_old_mode_high_enough =
                switch.keeps_higher && !other.from.is_lower_than(switch.mode);
            other.by != switch.request && !is_old_mode_high_enough
        });
        let from = owner.mode;
        let stays_higher = switch.keeps_higher && switch.mode.is_lower_than(from);
        if from != switch.mode && !stays_higher {
            set_mode(&mut owner, switch.mode, asker_token)?;
            owner.switched = Some(Switched { by: switch.request.clone(), from });
        }
        owner.awaited.take_if(|awaited| awaited.request.token == switch.request);
        self.add_or_replace(owner)
    }

    /// Records that the hold is waiting to change its mode. Until the time `until`, new owners
    /// whose mode conflicts with the wanted mode must wait.
    fn await_switch(&mut self, switch: &Switch, until: Timestamp) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        let request = Session { token: switch.request.clone(), expires_at: until };
        owner.awaited = Some(AwaitedMode { mode: switch.mode, request });
        self.add_or_replace(owner)
    }

    /// Cancels this request's wait for a mode change. If this request has already changed the mode
    /// and no other request relies on the new mode, restores the old mode.
    fn undo_switch(&mut self, switch: &Switch) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        owner.awaited.take_if(|awaited| awaited.request.token == switch.request);
        if let Some(ours) = owner.switched.take_if(|switched| switched.by == switch.request) {
            owner.mode = ours.from;
        }
        self.add_or_replace(owner)
    }

    /// Removes the process with this [`Session::token`] from the queue or from its hold. The hold
    /// stays only if it has an [`Owner::durable_until`] time that has not expired.
    fn detach(&mut self, token: &str) -> Result<(), Refusal> {
        if self.before.queue.iter().any(|waiter| waiter.is_attached_to(token)) {
            self.next.queue.retain(|waiter| !waiter.is_attached_to(token));
            return Ok(());
        }
        let mut owner = self.owner(|owner| owner.is_attached_to(token))?;
        owner.session = None;
        if owner.durable_until.is_some() && owner.is_live(self.now.earliest, self.policy) {
            return self.add_or_replace(owner);
        }
        self.remove(&owner.hold);
        Ok(())
    }

    /// Removes the hold with this id. Fails if the hold is not an owner, or if a process is still
    /// keeping it alive.
    fn end(&mut self, hold: &str) -> Result<(), Refusal> {
        if self.owner(|owner| owner.hold == hold)?.session.is_some() {
            return Err(Refusal::Attached);
        }
        self.remove(hold);
        Ok(())
    }

    /// Records `session` as the process that keeps the owner's hold alive. Fails if another process
    /// already does that, or if `session` has already expired.
    fn attach(&self, owner: &mut Owner, session: Session) -> Result<(), Refusal> {
        if owner.session.is_some() && !owner.is_attached_to(&session.token) {
            return Err(Refusal::Attached);
        }
        if session.expires_at < self.now.latest {
            return Err(Refusal::Expired);
        }
        owner.session = Some(session);
        Ok(())
    }

    /// Returns a copy of the first owner that `is_wanted` accepts, even if that owner has expired.
    /// If the process that kept the hold alive has expired, the copy has no [`Owner::session`].
    /// Fails if no owner is accepted.
    fn owner(&self, is_wanted: impl Fn(&Owner) -> bool) -> Result<Owner, Refusal> {
        let mut live_first = self.next.owners.iter().chain(&self.before.owners);
        let mut owner = live_first.find(|owner| is_wanted(owner)).ok_or(Refusal::NotOurs)?.clone();
        owner.session.take_if(|it| self.policy.has_expired(it.expires_at, self.now.earliest));
        Ok(owner)
    }

    /// Like [`Self::owner`], but fails if the owner has expired.
    fn live_owner(&self, is_wanted: impl Fn(&Owner) -> bool) -> Result<Owner, Refusal> {
        let owner = self.owner(is_wanted)?;
        if self.next.has_owner(&owner.hold) { Ok(owner) } else { Err(Refusal::Expired) }
    }

    /// Adds or replaces an owner. Fails if its mode conflicts with the mode of another owner.
    fn add_or_replace(&mut self, owner: Owner) -> Result<(), Refusal> {
        self.remove(&owner.hold);
        let others = &mut self.next.owners;
        if !others.iter().all(|other| other.mode.shares_with(owner.mode)) {
            return Err(Refusal::Held);
        }
        // Keep the owners sorted by the time at which their holds were taken.
        let index = others.partition_point(|other| other.since <= owner.since);
        others.insert(index, owner);
        Ok(())
    }

    /// Removes the hold with this id from the owners, if it is one of them.
    fn remove(&mut self, hold: &str) {
        self.next.owners.retain(|owner| owner.hold != hold);
    }
}

/// Sets the owner's mode. tuslock can run an operator's command while it keeps the hold alive, and
/// that command relies on the hold's mode. So only that command may lower the mode.
///
/// `asker_token` is the [`Session::token`] of the process that asks. Fails if the mode would be
/// lowered while a different process keeps the hold alive.
fn set_mode(owner: &mut Owner, mode: Mode, asker_token: Option<&str>) -> Result<(), Refusal> {
    let is_attached_to_another =
        owner.session.is_some() && !asker_token.is_some_and(|token| owner.is_attached_to(token));
    if mode.is_lower_than(owner.mode) && is_attached_to_another {
        return Err(Refusal::Attached);
    }
    owner.mode = mode;
    Ok(())
}

#[cfg(test)]
mod tests;
