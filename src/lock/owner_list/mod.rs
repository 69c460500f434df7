//! Who shares one native lock and who waits for it, and how that may change.

use serde::{Deserialize, Serialize};

use super::owner::{AwaitedMode, Switched};
use super::{Mode, Owner, OwnerChange, Policy, Refusal, Session, Switch, Timestamp};

/// Fields that older releases may ignore and drop are added within a version.
const FORMAT_VERSION: u32 = 1;
/// Azure allows 8 KiB of metadata, and the roster goes there in base64.
const MAX_OWNER_LIST_BYTES: usize = 6000;

/// The owners of one lock. This is the stored format of a hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerList {
    version: u32,
    lease_id: String,
    owners: Vec<Owner>,
    /// Those who wait to join, first come first.
    #[serde(rename = "line", default, skip_serializing_if = "Vec::is_empty")]
    queue: Vec<Owner>,
}

/// The time by our clock and by the store's, which may disagree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// Others' claims are judged by this, so that none is ended early.
    pub earliest: Timestamp,
    /// A new claim of ours must be live by this, so that everybody honours it.
    pub latest: Timestamp,
}

impl OwnerList {
    pub(crate) fn new(lease_id: String) -> Self {
        Self { version: FORMAT_VERSION, lease_id, owners: Vec::new(), queue: Vec::new() }
    }

    /// A roster of a later version reads as none, which makes its lock as closed as a server's.
    pub(crate) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json)
            .ok()
            .filter(|owner_list: &Self| owner_list.version == FORMAT_VERSION)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
    }

    /// The native lock that the owners share: its holder id, or its Azure lease id.
    pub fn lease_id(&self) -> &str {
        &self.lease_id
    }

    /// The owners, in the order in which they joined.
    pub fn owners(&self) -> &[Owner] {
        &self.owners
    }

    /// When the last owner's claim ends, so that no owner's renewal shortens another's.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.owners.iter().map(Owner::expires_at).max()
    }

    /// Whether one of these owners is still among those of `later`. The native lock alone does not
    /// tell, since it is handed down the line.
    pub(super) fn shares_an_owner_with(&self, later: &Self) -> bool {
        self.lease_id == later.lease_id && self.owners.iter().any(|owner| later.has(&owner.hold))
    }

    fn has(&self, hold: &str) -> bool {
        self.owners.iter().any(|owner| owner.hold == hold)
    }

    /// The roster after `change`, without those who have expired. If it has no owners, the native
    /// lock is to be released.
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
            OwnerChange::Renew(session) => edit.renew(session)?,
            OwnerChange::Extend(hold, until) => edit.extend(hold, *until)?,
            OwnerChange::Switch(switch) => edit.switch(switch)?,
            OwnerChange::AwaitSwitch(switch, until) => edit.await_switch(switch, *until)?,
            OwnerChange::UndoSwitch(switch) => edit.undo_switch(switch)?,
            OwnerChange::Detach(token) => edit.detach(token)?,
            OwnerChange::End(hold) => edit.end(hold)?,
        }
        let mut next = edit.finish();
        if !matches!(change, OwnerChange::Queue(_)) {
            next.shorten_line_to_fit();
        }
        let is_renewal = matches!(change, OwnerChange::Renew(_));
        if !is_renewal && next.is_too_large() && next.to_json().len() > self.to_json().len() {
            return Err(Refusal::Held);
        }
        Ok(next)
    }

    /// Those last in line make room, or they could keep out the very owner that they wait for.
    fn shorten_line_to_fit(&mut self) {
        while self.is_too_large() && !self.queue.is_empty() {
            self.queue.pop();
        }
    }

    fn is_too_large(&self) -> bool {
        self.to_json().len() > MAX_OWNER_LIST_BYTES
    }
}

/// One change in the making.
struct Edit<'a> {
    before: &'a OwnerList,
    next: OwnerList,
    now: Now,
    policy: &'a Policy,
}

impl<'a> Edit<'a> {
    fn new(before: &'a OwnerList, now: Now, policy: &'a Policy) -> Self {
        let is_live = |owner: &Owner| owner.is_live(now.earliest, policy);
        let mut next = before.clone();
        next.owners.retain(is_live);
        next.queue.retain(is_live);
        for owner in &mut next.owners {
            owner.awaited.take_if(|it| policy.has_expired(it.request.expires_at, now.earliest));
        }
        // A server may be taking an expired lock over, so nobody inherits it.
        if next.owners.is_empty() {
            next.queue.clear();
        }
        Self { before, next, now, policy }
    }

    /// The last owner hands the lock to the first in line. If it let go instead, the line would
    /// go with the lock.
    fn finish(mut self) -> OwnerList {
        if self.next.owners.is_empty() && !self.next.queue.is_empty() {
            self.next.owners.push(self.next.queue.remove(0));
        }
        self.next
    }

    fn join(&mut self, owner: &Owner) -> Result<(), Refusal> {
        if owner.expires_at() < self.now.latest {
            return Err(Refusal::Expired);
        }
        // It is an owner already if it was handed the lock, or if a reply was lost.
        if !self.next.has(&owner.hold) && self.must_wait(owner) {
            return Err(Refusal::Held);
        }
        self.next.queue.retain(|waiter| waiter.hold != owner.hold);
        self.put(owner.clone())
    }

    /// Whether somebody who asked earlier would find the newcomer in their way.
    fn must_wait(&self, newcomer: &Owner) -> bool {
        let OwnerList { owners, queue, .. } = &self.next;
        let mut upgrades = owners.iter().filter_map(|owner| owner.awaited.as_ref());
        if upgrades.any(|upgrade| !upgrade.mode.shares_with(newcomer.mode)) {
            return true;
        }
        // While an option stands, no writer is next. And its upgrade may be waiting, on another
        // upload, for this very reader to finish.
        let has_option = owners.iter().any(|owner| owner.mode == Mode::Option);
        if has_option && newcomer.mode == Mode::Read {
            return false;
        }
        let mut ahead = queue.iter().take_while(|waiter| waiter.hold != newcomer.hold);
        ahead.any(|waiter| !waiter.mode.shares_with(newcomer.mode))
    }

    fn queue(&mut self, waiter: &Owner) -> Result<(), Refusal> {
        if self.next.owners.is_empty() {
            return Err(Refusal::NotOurs);
        }
        if self.next.has(&waiter.hold) {
            return Ok(());
        }
        match self.next.queue.iter_mut().find(|queued| queued.hold == waiter.hold) {
            Some(queued) => *queued = waiter.clone(),
            None => self.next.queue.push(waiter.clone()),
        }
        Ok(())
    }

    fn renew(&mut self, session: &Session) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.is_attached_to(&session.token))?;
        // Its process may still count on an earlier renewal, if its clock has been set back.
        let promised = owner.session.as_ref().map(|session| session.expires_at);
        let expires_at = promised.map_or(session.expires_at, |at| at.max(session.expires_at));
        owner.session = Some(Session { expires_at, ..session.clone() });
        self.put(owner)
    }

    fn extend(&mut self, hold: &str, until: Timestamp) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == hold)?;
        owner.durable_until = owner.durable_until.max(Some(until));
        self.put(owner)
    }

    fn switch(&mut self, switch: &Switch) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        let mut asker_token = switch.runs_under.as_deref();
        if let Some(expires_at) = switch.attaches_until {
            self.attach(&mut owner, Session { token: switch.request.clone(), expires_at })?;
            asker_token = Some(&switch.request);
        }
        // We rely on this mode from now on, so no other request may take it back.
        owner.switched.take_if(|other| {
            let leaves_enough = switch.keeps_higher && !other.from.is_lower_than(switch.mode);
            other.by != switch.request && !leaves_enough
        });
        let from = owner.mode;
        let stays_higher = switch.keeps_higher && switch.mode.is_lower_than(from);
        if from != switch.mode && !stays_higher {
            set_mode(&mut owner, switch.mode, asker_token)?;
            owner.switched = Some(Switched { by: switch.request.clone(), from });
        }
        owner.awaited.take_if(|awaited| awaited.request.token == switch.request);
        self.put(owner)
    }

    fn await_switch(&mut self, switch: &Switch, until: Timestamp) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        let request = Session { token: switch.request.clone(), expires_at: until };
        owner.awaited = Some(AwaitedMode { mode: switch.mode, request });
        self.put(owner)
    }

    fn undo_switch(&mut self, switch: &Switch) -> Result<(), Refusal> {
        let mut owner = self.live_owner(|owner| owner.hold == switch.hold)?;
        owner.awaited.take_if(|awaited| awaited.request.token == switch.request);
        if let Some(ours) = owner.switched.take_if(|switched| switched.by == switch.request) {
            owner.mode = ours.from;
        }
        self.put(owner)
    }

    fn detach(&mut self, token: &str) -> Result<(), Refusal> {
        if self.before.queue.iter().any(|waiter| waiter.is_attached_to(token)) {
            self.next.queue.retain(|waiter| !waiter.is_attached_to(token));
            return Ok(());
        }
        let mut owner = self.owner(|owner| owner.is_attached_to(token))?;
        owner.session = None;
        if owner.durable_until.is_some() && owner.is_live(self.now.earliest, self.policy) {
            return self.put(owner);
        }
        self.remove(&owner.hold);
        Ok(())
    }

    fn end(&mut self, hold: &str) -> Result<(), Refusal> {
        if self.owner(|owner| owner.hold == hold)?.session.is_some() {
            return Err(Refusal::Attached);
        }
        self.remove(hold);
        Ok(())
    }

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

    /// The owner to change, without its session if that has expired.
    fn owner(&self, is_wanted: impl Fn(&Owner) -> bool) -> Result<Owner, Refusal> {
        let mut live_first = self.next.owners.iter().chain(&self.before.owners);
        let mut owner = live_first.find(|owner| is_wanted(owner)).ok_or(Refusal::NotOurs)?.clone();
        owner.session.take_if(|it| self.policy.has_expired(it.expires_at, self.now.earliest));
        Ok(owner)
    }

    fn live_owner(&self, is_wanted: impl Fn(&Owner) -> bool) -> Result<Owner, Refusal> {
        let owner = self.owner(is_wanted)?;
        if self.next.has(&owner.hold) { Ok(owner) } else { Err(Refusal::Expired) }
    }

    /// Adds or replaces an owner, unless another is in its way.
    fn put(&mut self, owner: Owner) -> Result<(), Refusal> {
        self.remove(&owner.hold);
        let others = &mut self.next.owners;
        if !others.iter().all(|other| other.mode.shares_with(owner.mode)) {
            return Err(Refusal::Held);
        }
        let index = others.partition_point(|other| other.since <= owner.since);
        others.insert(index, owner);
        Ok(())
    }

    fn remove(&mut self, hold: &str) {
        self.next.owners.retain(|owner| owner.hold != hold);
    }
}

/// A running command counts on its hold's mode, so only its own session may lower that.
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
