//! Removes leases and mutexes as safely as the store's conditional requests allow.
//!
//! A lease is a lock that expires unless its holder renews it. A mutex is the object `<id>.mutex`,
//! which a process holds while it removes or replaces a lease.
//!
//! The "judged" object is the one that we decided to remove. A "guard" stops a DELETE from removing
//! a newer object. The best guard is DELETE If-Match, and the module `delete_guard` has two others.
//!
//! A `Permit` is our permission to remove the judged object. `permit.covers(fresh)` says whether
//! that permission is still valid after we have read the object again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::S3Store;
use crate::lock::{Artifact, Kind, Lease, Permit, UploadId};
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{THROTTLE_PAUSE, Write, Written};
use crate::store::{Error, ErrorKind, Removal, Result};

/// How long our temporary lease is valid. `swap_and_delete` writes that lease over the lease that
/// we are removing.
const TEMPORARY_LEASE_LIFE: Duration = Duration::from_secs(10);
/// The time limit for deleting our temporary lease (see `swap_and_delete`). The DELETE must finish
/// well before that lease expires and a server can replace it.
const DELETE_WITHIN: Duration = Duration::from_secs(5);
/// The time limit for deleting an object that we have not first replaced with our own lease.
///
/// The limit stops the retries if the store keeps answering HTTP 429. Each single DELETE is also
/// limited to `DELETE_WITHIN`.
const PLAIN_DELETE_WITHIN: Duration = Duration::from_secs(60);
/// After we replace a lease with our temporary one, we wait for the duration of that write
/// multiplied by this factor. A server that was already removing the old lease can then finish.
const WAIT_FACTOR: u32 = 2;
/// The upper limit for the wait after we replace a lease with our temporary one.
const MAX_WAIT: Duration = Duration::from_secs(1);

impl S3Store {
    /// Removes a lease or a mutex with the best guard that the store has. If there is no guard,
    /// removes the object only if the removal is forced or `permit` allows a removal without a
    /// guard. A forced removal does not ask the lock's holder.
    pub(super) async fn remove_lock_or_mutex(&self, permit: &Permit) -> Result<Removal> {
        let judged = permit.artifact();
        if self.honoured().await?.delete.is_some() {
            return self.delete_if_match(judged).await;
        }
        // The two other guards delete by modification time or by version id. They are safe only if
        // nobody renews the lock. We skip both for a forced removal, because the holder may still
        // be renewing that lock.
        if !permit.is_forced() {
            match self.remove_under_guard(permit).await? {
                Removal::Unguarded if permit.needs_no_guard() => {}
                Removal::Unguarded => return self.leave_in_place(permit).await,
                removal => return Ok(removal),
            }
        }
        match judged.kind {
            Kind::Mutex => self.delete_if_covered(permit).await,
            _ => self.remove_lock_without_guard(permit).await,
        }
    }

    /// Chooses the result for an object that we cannot remove safely, and changes nothing. Returns
    /// `Gone` or `Changed` if the object has disappeared or changed since `permit` was given.
    /// Otherwise returns `Unguarded`, which means that we kept the object because there is no
    /// guard.
    async fn leave_in_place(&self, permit: &Permit) -> Result<Removal> {
        Ok(match self.read(&permit.artifact().name).await? {
            None => Removal::Gone,
            Some(fresh) if permit.covers(&fresh) => Removal::Unguarded,
            Some(_) => Removal::Changed,
        })
    }

    /// Removes a lease with an unconditional DELETE. Uses conditional PUTs, if the store supports
    /// them, to reduce the risk of deleting a lease that a server has just written.
    async fn remove_lock_without_guard(&self, permit: &Permit) -> Result<Removal> {
        let judged = permit.artifact();
        let Some(id) = &judged.id else { return Ok(Removal::Changed) };
        let honoured = self.honoured().await?;
        let remove = async {
            if honoured.replace.is_none() {
                return self.delete_if_covered(permit).await;
            }
            match self.read(&judged.name).await? {
                None => Ok(Removal::Gone),
                Some(fresh) if permit.covers(&fresh) => self.swap_and_delete(id, judged).await,
                Some(_) => Ok(Removal::Changed),
            }
        };
        // We can take the mutex only if the store honours PUT If-None-Match (`create`).
        if !honoured.create {
            return remove.await;
        }
        Ok(self.with_mutex(id, remove).await?.unwrap_or(Removal::Busy))
    }

    /// Removes the lease `found`, which was read a moment ago, with the safest request that the
    /// store honours.
    pub(super) async fn remove_lease(&self, id: &UploadId, found: &Artifact) -> Result<Removal> {
        let honoured = self.honoured().await?;
        match (honoured.delete, honoured.replace) {
            (Some(_), _) => self.delete_if_match(found).await,
            (None, Some(_)) => self.swap_and_delete(id, found).await,
            (None, None) => self.delete_if_same(found).await,
        }
    }

    /// Deletes the object only if it still has the ETag of `judged`. Uses DELETE If-Match.
    async fn delete_if_match(&self, judged: &Artifact) -> Result<Removal> {
        if let Written::Done(_) = self.if_unchanged(judged, Write::Delete).await? {
            return Ok(Removal::Removed);
        }
        self.after_a_refused_delete(judged).await
    }

    /// Reads the object again to find out why the store refused a conditional DELETE. Returns
    /// `Gone` if it is missing, `Changed` if it has a new ETag, and `Busy` otherwise.
    pub(super) async fn after_a_refused_delete(&self, judged: &Artifact) -> Result<Removal> {
        Ok(match self.read(&judged.name).await? {
            None => Removal::Gone,
            Some(fresh) if fresh.version == judged.version => Removal::Busy,
            Some(_) => Removal::Changed,
        })
    }

    /// Removes a lease on a store that honours If-Match for PUT but not for DELETE. We first
    /// replace the lease with a temporary one. It expires soon, and no other process can share it.
    /// The unconditional DELETE then removes only our own lease.
    async fn swap_and_delete(&self, id: &UploadId, judged: &Artifact) -> Result<Removal> {
        let holder = self.clock.node().uuid().to_string();
        let started = Instant::now();
        let temporary = Lease::stand_in(holder, self.clock.latest(), TEMPORARY_LEASE_LIFE);
        if !self.swap(id, &temporary, Some(judged)).await? {
            return Ok(Removal::Changed);
        }
        // A server that read the old lease just before we replaced it will delete our temporary
        // lease and write its own. A server that reads later respects our lease. So we wait for the
        // requests in progress to finish, and then read the object again.
        sleep((started.elapsed() * WAIT_FACTOR).min(MAX_WAIT)).await;
        let is_ours = |fresh: &Artifact| fresh.lease() == Some(&temporary);
        self.delete_if(&judged.name, started + DELETE_WITHIN, is_ours).await
    }

    /// Deletes the object if `permit` still applies to it when it is read again.
    async fn delete_if_covered(&self, permit: &Permit) -> Result<Removal> {
        let deadline = Instant::now() + PLAIN_DELETE_WITHIN;
        self.delete_if(&permit.artifact().name, deadline, |fresh| permit.covers(fresh)).await
    }

    /// Deletes the object if it still has the ETag of `seen` when it is read again.
    pub(super) async fn delete_if_same(&self, seen: &Artifact) -> Result<Removal> {
        let deadline = Instant::now() + PLAIN_DELETE_WITHIN;
        self.delete_if(&seen.name, deadline, |fresh| fresh.version == seen.version).await
    }

    /// Reads the object and, if `should_delete` accepts it, immediately deletes it without a
    /// condition. Anything that is written between the read and the delete is lost. Tries again if
    /// the store answers HTTP 429, and fails if `deadline` has passed.
    async fn delete_if(
        &self,
        name: &str,
        deadline: Instant,
        should_delete: impl Fn(&Artifact) -> bool,
    ) -> Result<Removal> {
        let key = self.key(name);
        loop {
            match self.read(name).await? {
                None => return Ok(Removal::Gone),
                Some(fresh) if !should_delete(&fresh) => return Ok(Removal::Changed),
                Some(_) => {}
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                let message = format!("the store was too slow to delete {key} safely");
                return Err(Error::new(ErrorKind::Unavailable, message));
            };
            if self.bucket.delete_once(&key, left.min(DELETE_WITHIN)).await? != Written::Throttled {
                return Ok(Removal::Removed);
            }
            sleep(THROTTLE_PAUSE).await;
        }
    }
}
