//! The requests that a hold (an operator's lock) repeats on one upload until the store grants them.
//!
//! Each lock has an owner list, which records the holds that share the lock. There are three
//! requests. The first joins that list. The second attaches to a stored hold, so that this process
//! renews it. The third changes the hold's mode. The mode decides which other holds may share the
//! lock.

use std::time::Duration;

use tokio::time::Instant;

use super::queue::{LaterPlaces, Place, next_renewal};
use crate::engine::guard::Grant;
use crate::engine::moment::Moment;
use crate::engine::wait::{Contender, Wait};
use crate::engine::{Finding, inspect};
use crate::error::Error;
use crate::lock::{
    MissingEvidence, Owner, OwnerChange, Refusal, ServersKeptOut, Session, Switch, UploadId, WayOut,
};
use crate::store::{Outcome, Result, Store, StoreClock, Taker, Turn, return_if_refused};

/// Waits until `owner` can be added to the upload's owner list, and adds it. `token` identifies
/// this process as the one that renews the hold. If the wait fails, removes whatever it has
/// written, such as its place in the queue of waiting operators.
pub(super) async fn join(
    wait: &Wait<'_>,
    owner: &Owner,
    token: &str,
    taker: Taker,
    proof: ServersKeptOut,
    later_places: &mut LaterPlaces,
) -> Outcome<Grant> {
    let Wait { store, id, .. } = *wait;
    let mut contender = Join {
        owner,
        token,
        taker,
        proof,
        was_refused: false,
        place: Place::default(),
        later_places,
    };
    let outcome = wait.until_granted(&mut contender).await;
    if matches!(outcome, Ok(Ok(_))) {
        contender.later_places.forget(id);
        return outcome;
    }
    // `Held` and `Expired` mean that the store did not add our owner, so there is no owner to
    // remove. After any other failure, the store may have added the owner.
    let is_clearly_refused = matches!(outcome, Ok(Err(Refusal::Held | Refusal::Expired)));
    // Errors in this cleanup are ignored: whatever we fail to remove expires by itself.
    if contender.place.is_taken() {
        contender.place.leave(store).await;
    } else if !is_clearly_refused {
        detach_just_in_case(store, id, token).await;
    }
    outcome
}

/// Waits until this process can attach to a stored hold on an upload, that is, become the process
/// that renews it. Then attaches. `switch` names the hold, and the mode that the hold should get.
pub(super) async fn attach(wait: &Wait<'_>, switch: &Switch) -> Outcome<Grant> {
    let mut contender = Switching { switch, attaches: true, renew_place_at: Instant::now() };
    let outcome = wait.until_granted(&mut contender).await;
    if matches!(outcome, Err(_) | Ok(Err(Refusal::Busy))) {
        detach_just_in_case(wait.store, wait.id, &switch.request).await;
    }
    let asked_at = return_if_refused!(outcome?);
    let held_lock = wait.store.attached_hold(wait.id, &switch.request)?;
    Ok(Ok(Grant { held_lock, asked_at }))
}

/// Waits until a hold's mode on one upload can be changed as `switch` asks, and changes it. This
/// process does not start to renew the hold.
pub(super) async fn switch(wait: &Wait<'_>, switch: &Switch) -> Outcome {
    let mut contender = Switching { switch, attaches: false, renew_place_at: Instant::now() };
    return_if_refused!(wait.until_granted(&mut contender).await?);
    Ok(Ok(()))
}

/// Fails if the upload's lock belongs to a kind of server that tuslock does not know. Such a server
/// would ignore our lock, so waiting for its lock to go away is useless.
async fn check_server_is_known(wait: &Wait<'_>) -> Result<()> {
    let policy = wait.store.profile().policy();
    let findings = inspect(wait.store, wait.id, &policy).await.unwrap_or_default();
    let Some(lock) = findings.iter().find(|it| it.ends_by(WayOut::ForceOnly)) else {
        return Ok(());
    };
    let Finding { artifact, verdict } = lock;
    let why = format!("{} is {}", artifact.name, verdict.reason);
    Err(Error::useless_hold(MissingEvidence::new(why, "stop the servers instead")))
}

/// Removes this process from the upload's record of who renews a hold. `token` identifies this
/// process. Called after a failed request, because the store may have written that record anyway.
async fn detach_just_in_case(store: &Store, id: &UploadId, token: &str) {
    store.change_owners_with_retries(id, &OwnerChange::Detach(token.into())).await.ok();
}

/// A request to add an owner to an upload's owner list.
struct Join<'a> {
    owner: &'a Owner,
    token: &'a str,
    taker: Taker,
    proof: ServersKeptOut,
    /// Whether an earlier attempt already found that somebody else holds the lock.
    was_refused: bool,
    place: Place,
    later_places: &'a mut LaterPlaces,
}

impl Join<'_> {
    /// Returns a copy of our owner record that starts now. The copy includes a [`Session`], which
    /// says that this process renews the record. The session expires after `length`.
    fn owner_for(&self, length: Duration, clock: &StoreClock) -> Owner {
        let session = Session { token: self.token.into(), expires_at: clock.latest() + length };
        Owner { since: clock.earliest(), session: Some(session), ..self.owner.clone() }
    }
}

impl Contender for Join<'_> {
    type Granted = Grant;

    /// Tries once to add the owner. When we first find that somebody else holds the lock, we also
    /// check the holder. We fail if it is an unknown kind of server.
    async fn attempt(&mut self, wait: &Wait<'_>) -> Outcome<Grant> {
        let asked_at = Moment::now(wait.store.clock());
        let owner = self.owner_for(wait.store.profile().timing.lease, wait.store.clock());
        let taken = wait.store.try_hold(wait.id, owner, self.taker, self.proof).await?;
        if matches!(taken, Err(Refusal::Held)) && !self.was_refused {
            self.was_refused = true;
            check_server_is_known(wait).await?;
        }
        let held_lock = return_if_refused!(taken);
        Ok(Ok(Grant { held_lock, asked_at }))
    }

    async fn wait_in_queue(&mut self, Wait { store, id, .. }: &Wait<'_>) {
        let life = store.profile().timing.life_of_a_place_in_queue();
        let waiter = self.owner_for(life, store.clock());
        self.place.keep(store, id, &waiter, Turn::Now).await;
        self.later_places.keep(store, id, &waiter).await;
    }
}

/// A request to change a hold's mode on one upload. If `attaches` is set, this process also becomes
/// the one that renews the hold.
struct Switching<'a> {
    switch: &'a Switch,
    attaches: bool,
    renew_place_at: Instant,
}

impl Contender for Switching<'_> {
    /// The time at which the successful request was sent.
    type Granted = Moment;

    /// Tries once to change the hold's mode in the upload's owner list.
    async fn attempt(&mut self, wait: &Wait<'_>) -> Outcome<Moment> {
        let asked_at = Moment::now(wait.store.clock());
        let session_end = wait.store.clock().latest() + wait.store.profile().timing.lease;
        let switch =
            Switch { attaches_until: self.attaches.then_some(session_end), ..self.switch.clone() };
        return_if_refused!(wait.store.change_owners(wait.id, &OwnerChange::Switch(switch)).await?);
        Ok(Ok(asked_at))
    }

    /// Records in the owner list that the hold is waiting for its new mode. The record expires, so
    /// we write it again each time that `renew_place_at` has passed.
    async fn wait_in_queue(&mut self, wait: &Wait<'_>) {
        if Instant::now() < self.renew_place_at {
            return;
        }
        let until =
            wait.store.clock().latest() + wait.store.profile().timing.life_of_a_place_in_queue();
        let waiting = OwnerChange::AwaitSwitch(self.switch.clone(), until);
        if let Ok(Ok(())) = wait.store.change_owners(wait.id, &waiting).await {
            self.renew_place_at = next_renewal(wait.store);
        }
    }
}
