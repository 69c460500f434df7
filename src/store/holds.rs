//! Shared holds: the trait that a store implements, and the code that joins, renews and leaves a
//! hold. That code is the same for every store.
//!
//! A hold is a lock that an operator takes to keep servers away from an upload. The operators who
//! share a hold are its owners, and the lock stores a list of them.

use std::sync::Arc;

use async_trait::async_trait;

use super::{HeldLock, StoreClock, Taker};
use crate::error::{Outcome, Result, return_if_refused};
use crate::lock::{Mode, Owner, OwnerChange, Session, Timestamp, Timing, UploadId};

/// The ability of a store to record the owners of a lock. Operators can then share a lock, and the
/// lock can outlive their processes. Without this ability, a hold is exclusive and ends with its
/// process.
#[async_trait]
pub trait SharedHolds: Send + Sync {
    /// Changes the owner list of the upload's lock, in one atomic step.
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome;

    /// Fails with [`Unsupported`](super::ErrorKind::Unsupported) if the store does not support a
    /// hold with this mode and durability. A durable hold is one that outlives its process. The
    /// default accepts every kind of hold.
    async fn check_mode(&self, _mode: Mode, _is_durable: bool) -> Result<()> {
        Ok(())
    }

    /// Fails with [`Unsupported`](super::ErrorKind::Unsupported) if the store itself would delete
    /// the lock of one of these uploads before `until`. A bucket's lifecycle rule can do that. The
    /// default assumes that the store never deletes a lock by itself.
    async fn check_locks_last(&self, _ids: &[UploadId], _until: Timestamp) -> Result<()> {
        Ok(())
    }

    /// Tries once to make `applicant` an owner of the upload's lock.
    ///
    /// The lock with the owner list may not be enough to block your servers. In that case, override
    /// this method and also take a second lock.
    async fn try_join(&self, applicant: Applicant, _taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        applicant.join().await
    }

    /// Tries once to add `applicant` to the queue for the upload's lock. This is called after an
    /// attempt to join was refused. Operators who ask later must then wait behind the applicant.
    ///
    /// Returns a handle that renews or removes the queue entry. Returns `None` if there is no
    /// queue, for example when a server has the lock.
    async fn try_queue(&self, applicant: Applicant) -> Result<Option<Box<dyn HeldLock>>> {
        applicant.queue().await
    }
}

/// An operator's process that wants to become an owner of one upload's lock.
pub struct Applicant {
    pub(super) owners: StoredOwners,
    pub(super) owner: Owner,
    pub(super) turn: Turn,
}

/// When a hold on several uploads will try to take one of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Now,
    /// The hold must first get another upload.
    Later,
}

/// A handle for changing the owner list of one upload's lock.
pub(super) struct StoredOwners {
    pub holds: Arc<dyn SharedHolds>,
    pub id: UploadId,
    pub clock: StoreClock,
    pub timing: Timing,
}

impl StoredOwners {
    /// Applies `change` to the upload's owner list, in one atomic step.
    async fn change(&self, change: OwnerChange) -> Outcome {
        self.holds.change_owners(&self.id, &change).await
    }
}

impl Applicant {
    /// The upload that the applicant wants.
    pub fn id(&self) -> &UploadId {
        &self.owners.id
    }

    /// The mode of the hold that the applicant wants.
    pub fn mode(&self) -> Mode {
        self.owner.mode
    }

    /// Whether the applicant must get another upload before it takes this one. Until then it must
    /// not keep other holds away from this upload, because they may have that other upload.
    pub fn is_early(&self) -> bool {
        self.turn == Turn::Later
    }

    /// Tries once to add the applicant to the lock's owners. On success, returns a handle that
    /// renews and releases the hold.
    pub async fn join(self) -> Outcome<Box<dyn HeldLock>> {
        let token = self.token();
        // `return_if_refused!` returns early if the store refused.
        return_if_refused!(self.owners.change(OwnerChange::Join(self.owner)).await?);
        Ok(Ok(Box::new(JoinedHold { owners: self.owners, token })))
    }

    /// Tries once to add the applicant to the lock's queue. Returns a handle for the queue entry,
    /// which expires unless it is renewed. Returns `None` if the store refused.
    pub async fn queue(self) -> Result<Option<Box<dyn HeldLock>>> {
        let queued = self.write_place_in_queue().await?;
        Ok(queued.ok().map(|()| Box::new(PlaceInQueue(self)) as Box<dyn HeldLock>))
    }

    async fn write_place_in_queue(&self) -> Outcome {
        let queue = if self.is_early() { OwnerChange::QueueEarly } else { OwnerChange::Queue };
        self.owners.change(queue(self.owner.clone())).await
    }

    /// Returns the random token that identifies the applicant's process in the owner list. The
    /// token is empty if `owner.session`, which describes that process, is `None`.
    fn token(&self) -> String {
        self.owner.session.as_ref().map(|session| session.token.clone()).unwrap_or_default()
    }
}

/// A hold that this process has joined. `token` identifies this process in the lock's owner list.
pub(super) struct JoinedHold {
    pub owners: StoredOwners,
    pub token: String,
}

#[async_trait]
impl HeldLock for JoinedHold {
    /// Extends this process's entry in the owner list, so that it expires one lease period from
    /// now. A lease period is how long a lock lasts without renewal.
    async fn renew(&mut self) -> Outcome {
        let expires_at = self.owners.clock.latest() + self.owners.timing.lease;
        let session = Session { token: self.token.clone(), expires_at };
        self.owners.change(OwnerChange::Renew(session)).await
    }

    /// Removes this process from the hold. The hold ends too, unless it is durable and has time
    /// left.
    async fn release(&mut self) -> Outcome {
        self.owners.change(OwnerChange::Detach(self.token.clone())).await
    }
}

/// This process's entry in the queue of operators who are waiting to become owners.
struct PlaceInQueue(Applicant);

#[async_trait]
impl HeldLock for PlaceInQueue {
    /// Writes the queue entry again, with a later expiry time.
    async fn renew(&mut self) -> Outcome {
        let Applicant { owners, owner, .. } = &mut self.0;
        if let Some(session) = &mut owner.session {
            session.expires_at = owners.clock.latest() + owners.timing.life_of_a_place_in_queue();
        }
        self.0.write_place_in_queue().await
    }

    /// Removes this process from the queue.
    async fn release(&mut self) -> Outcome {
        self.0.owners.change(OwnerChange::Detach(self.0.token())).await
    }
}
