//! Takes, shares and breaks the lease of a lock blob. A lease is Azure's lock on a blob, and
//! normally expires. To break a lease means to end it without asking its holder.
//!
//! A hold is a lock that an operator takes with tuslock. Several holds can share one lease. These
//! holds are the lease's owners, and the owner list in the blob's metadata names them.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::blob::{LOCK, encode_owner_list};
use super::sdk::{Declined, Expect};
use super::store::{AzureStore, lease_length};
use crate::lock::{BlobState, Now, OwnerChange, OwnerList, Refusal, UploadId, name};
use crate::providers::java::signals::ObjectStore;
use crate::store::{
    Check, Error, ErrorKind, HeldLock, Outcome, Removal, Result, return_if_refused,
};

/// How long Azure waits before it ends a lease that we break (end by force). A server renews its
/// lease at the same interval, so a running server notices the break before anybody else can take
/// the lock.
const BREAK_PERIOD: Duration = Duration::from_secs(10);
/// How often we check whether Azure has finished breaking a lease.
const BREAK_POLL: Duration = Duration::from_millis(200);

impl AzureStore {
    /// Leases the lock blob with the lease id `lease`, and creates the blob if it is missing.
    /// Returns the blob's ETag. Refuses with `Held` if somebody else has a lease, and with `Busy`
    /// if the blob disappears again before we can lease it.
    async fn take_new_lease(&self, blob: &str, lease: &str) -> Outcome<String> {
        let take = || self.container.lease(blob, lease, Some(self.profile.timing.lease), None);
        let mut answer = take().await?;
        if answer == Err(Declined::Missing) {
            // A server may have just created the blob, and we must not overwrite it.
            let overwrite = false;
            self.container.put(blob, LOCK.text, overwrite).await?.ok();
            answer = take().await?;
        }
        Ok(match answer {
            Ok(etag) => Ok(etag),
            Err(Declined::Conflict) => Err(Refusal::Held),
            Err(Declined::Missing) => Err(Refusal::Busy),
        })
    }

    /// Tries once to take the upload's lock as a server does, by leasing its lock blob.
    pub(super) async fn acquire_lease(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        // Never lease a blob that a server did not write, because releasing the lock deletes the
        // blob.
        if self.read(&name::lock(id)).await?.is_some_and(|found| found.is_obstacle()) {
            return Ok(Err(Refusal::Held));
        }
        let blob = self.blob_name(&name::lock(id));
        let lease = self.clock.node().uuid().to_string();
        return_if_refused!(self.take_new_lease(&blob, &lease).await?);
        Ok(Ok(Box::new(HeldBlobLease { store: self.clone(), blob, lease })))
    }

    /// Applies `change` to the owner list of the upload's lock, and takes or ends the lease if
    /// necessary.
    ///
    /// We write the owner list first and set the lease's length afterwards. An infinite lease
    /// without an owner list would look like a server's lease, and we could never end it.
    pub(super) async fn amend(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        let blob = self.blob_name(&name::lock(id));
        let found = self.read(&name::lock(id)).await?;
        // An obstacle is a blob with the lock's name that no server wrote.
        let is_obstacle = found.as_ref().is_some_and(|found| found.is_obstacle());
        let timing = &self.profile.timing;
        let now = Now { earliest: self.clock.earliest(), latest: self.clock.latest() };
        let current = found.as_ref().and_then(|it| Some((it.owner_list()?, &it.version)));
        // `next` is the owner list after the change.
        let (next, etag) = match current {
            Some((owner_list, etag)) => {
                (return_if_refused!(owner_list.apply(change, now, &timing.policy())), etag.clone())
            }
            None if !matches!(change, OwnerChange::Join(_)) => return Ok(Err(Refusal::NotOurs)),
            None if is_obstacle => return Ok(Err(Refusal::Held)),
            None => {
                // Applying the change can fail, so do that before taking a lease.
                let owner_list = OwnerList::new(self.clock.node().uuid().to_string());
                let first = return_if_refused!(owner_list.apply(change, now, &timing.policy()));
                let etag = return_if_refused!(self.take_new_lease(&blob, first.lease_id()).await?);
                (first, etag)
            }
        };
        let expect = Expect { lease: Some(next.lease_id()), etag: Some(&etag) };

        // No owner is left, so release the lock by deleting the blob.
        if next.owners().is_empty() {
            return Ok(match self.container.delete(&blob, expect).await? {
                Ok(()) | Err(Declined::Missing) => Ok(()),
                Err(Declined::Conflict) => Err(Refusal::Busy),
            });
        }
        let Ok(etag) =
            self.container.set_owner_list(&blob, encode_owner_list(&next), expect).await?
        else {
            return Ok(Err(Refusal::Busy));
        };
        let is_durable = next.owners().iter().any(|owner| owner.durable_until > Some(now.earliest));
        // The lease must last until the last owner's hold expires, and that owner may have
        // configured a longer lease than we have.
        let needed =
            next.expires_at().map_or(timing.lease, |end| end.since(now.earliest).max(timing.lease));
        // A durable hold is a hold that must last even if no process renews it. It gets an infinite
        // lease, for which `length` is `None`. For other holds, adding 999 ms rounds the length up
        // to whole seconds.
        let length = (!is_durable).then(|| lease_length(needed + Duration::from_millis(999)));
        // Another owner may have just joined and made the lease infinite. Joining changes the ETag,
        // so the ETag condition stops us from shortening that lease.
        let leased = self.container.lease(&blob, next.lease_id(), length, Some(&etag)).await?;
        let has_left = matches!(change, OwnerChange::Detach(_) | OwnerChange::End(_));
        // An owner that leaves is already off the list, so leaving succeeds even if the lease's
        // length could not be set.
        Ok(if leased.is_ok() || has_left { Ok(()) } else { Err(Refusal::Busy) })
    }

    /// Runs the `doctor` check that the service refuses to delete a leased blob. We rely on this
    /// refusal when we remove unused locks. It stops us from deleting a held lock by mistake.
    pub(super) async fn lease_check(&self) -> Result<Check> {
        const NAME: &str = "blob-lease";
        let blob = self.blob_name(&name::lock(&name::scratch_id(self.clock.node().uuid())));
        let fail =
            |finding| Check::fail(NAME, finding, "use a service with Azure's lease semantics");
        let lease = self.clock.node().uuid().to_string();
        if self.take_new_lease(&blob, &lease).await?.is_err() {
            return Ok(fail("a new blob could not be leased"));
        }
        let delete_without_lease = self.container.delete(&blob, Expect::default()).await;
        self.container.delete(&blob, Expect { lease: Some(&lease), etag: None }).await?.ok();
        Ok(match delete_without_lease? {
            Err(Declined::Conflict) => {
                Check::pass(NAME, "a leased blob cannot be deleted without its lease id")
            }
            _ => fail("a leased blob was deleted without its lease id"),
        })
    }

    /// Breaks the lease and waits until the break is complete. We do not delete the blob. A server
    /// notices a broken lease at its next renewal, but needs 28 s to notice a deleted blob.
    pub(super) async fn break_lease(&self, blob: &str) -> Result<Removal> {
        if self.container.break_lease(blob, BREAK_PERIOD).await?.is_err() {
            return Ok(Removal::Gone);
        }
        let deadline = Instant::now() + BREAK_PERIOD * 2;
        while Instant::now() < deadline {
            let found = self.container.properties(blob, None).await?;
            if !found.is_ok_and(|blob| blob.state == Some(BlobState::Breaking)) {
                return Ok(Removal::Removed);
            }
            sleep(BREAK_POLL).await;
        }
        let message = format!("the lease of {blob} is still being broken");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

/// A lock that we hold: the name of the lock blob, and the id of our lease on it.
struct HeldBlobLease {
    store: AzureStore,
    blob: String,
    lease: String,
}

#[async_trait]
impl HeldLock for HeldBlobLease {
    async fn renew(&mut self) -> Outcome {
        Ok(self.store.container.renew(&self.blob, &self.lease).await?.map_err(|_| Refusal::NotOurs))
    }

    /// Releases the lock by deleting the blob. Refuses if the lease is no longer ours.
    async fn release(&mut self) -> Outcome {
        let expect = Expect { lease: Some(&self.lease), etag: None };
        Ok(self.store.container.delete(&self.blob, expect).await?.map_err(|_| Refusal::NotOurs))
    }
}
