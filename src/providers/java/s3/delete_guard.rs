//! Safe ways to delete an object on a store that ignores the If-Match header of a DELETE. We call
//! each of these ways a "guard".
//!
//! A plain DELETE removes whatever the key holds when the request arrives, even a lease (a lock
//! object) that a server has just written. There are two guards against that. Ceph can refuse to
//! delete an object that is newer than a given time. A bucket that keeps versions can delete one
//! version and keep a newer one.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::conditions::{PROBE_LIFE, is_same_etag};
use super::{Conditions, S3Store};
use crate::lock::{Artifact, Permit, Timestamp};
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{Condition, GuardedDeletes, History, NO_BODY, Version, Written};
use crate::store::{ErrorKind, Removal, Result, StoreClock};

/// A time in 2001. The temporary object that `probe_delete_guard` writes is certainly newer.
const LONG_AGO: Timestamp = Timestamp::from_millis(1_000_000_000_000);
/// How long we wait, from the start of a second, to be sure that this second has ended on the
/// store's clock. We add a margin, because HTTP dates show the store's time only in whole seconds.
const SECOND_IS_OVER: Duration =
    Duration::from_secs(1).saturating_add(StoreClock::HTTP_DATE_RESOLUTION);

/// A way to stop a DELETE from removing a newer object than the one that we decided to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DeleteGuard {
    /// Ceph's header `x-amz-delete-if-unmodified-since`.
    UnmodifiedSince,
    /// The `versionId` parameter, in a bucket that keeps versions.
    VersionId,
}

/// The result and the time of the last test ("probe") of which [`DeleteGuard`] the store supports.
pub(super) struct KnownDeleteGuard {
    /// Whether the operator configured `--s3-conditions none`, so that we trust no guard.
    is_ruled_out: bool,
    /// The guard that the last probe found, if any, and the time of that probe. `None` before the
    /// first probe. The mutex is locked during a probe, so that concurrent callers wait for that
    /// probe and do not start another one.
    found: tokio::sync::Mutex<Option<(Option<DeleteGuard>, Instant)>>,
}

impl KnownDeleteGuard {
    pub fn new(configured: Option<Conditions>) -> Self {
        Self { is_ruled_out: configured == Some(Conditions::None), found: Default::default() }
    }
}

impl S3Store {
    /// Returns the [`DeleteGuard`] that the store supports, if any. Tests the store unless a recent
    /// result is known.
    pub(super) async fn delete_guard(&self) -> Result<Option<DeleteGuard>> {
        self.delete_guard_within(PROBE_LIFE).await
    }

    /// Like `delete_guard`, but probes again if the last result is older than `max_age`.
    async fn delete_guard_within(&self, max_age: Duration) -> Result<Option<DeleteGuard>> {
        if self.delete_guard.is_ruled_out {
            return Ok(None);
        }
        let mut found = self.delete_guard.found.lock().await;
        if let Some((guard, _)) = found.filter(|(_, probed_at)| probed_at.elapsed() < max_age) {
            return Ok(guard);
        }
        let guard = self.probe_delete_guard(self.honoured().await?.create).await?;
        *found = Some((guard, Instant::now()));
        Ok(guard)
    }

    /// Tries each [`DeleteGuard`] on a temporary object, and returns the first that works.
    ///
    /// `can_create` says whether the store honours PUT If-None-Match. If it does, we create the
    /// object with that condition, because a bucket's policy may forbid unconditional writes.
    pub(super) async fn probe_delete_guard(&self, can_create: bool) -> Result<Option<DeleteGuard>> {
        let Some(deletes) = self.bucket.guarded_deletes() else { return Ok(None) };
        let key = self.scratch_key();
        let condition = if can_create { Condition::IfAbsent } else { Condition::Always };
        if unless_refused(self.bucket.put(&key, Vec::new(), condition).await)?.is_none() {
            return Ok(None);
        }
        // Try versions first, because Ceph ignores its time condition in a versioned bucket.
        if unless_refused(self.can_delete_a_version(deletes, &key).await)? == Some(true) {
            return Ok(Some(DeleteGuard::VersionId));
        }
        if unless_refused(self.honours_unmodified_since(deletes, &key).await)? == Some(true) {
            return Ok(Some(DeleteGuard::UnmodifiedSince));
        }
        if self.bucket.get(&key, NO_BODY).await?.is_some() {
            self.bucket.delete(&key, Condition::Always).await?;
        }
        Ok(None)
    }

    /// Tests whether the store can delete one version by its id, by deleting the temporary object
    /// at `key` in that way.
    async fn can_delete_a_version(&self, deletes: &dyn GuardedDeletes, key: &str) -> Result<bool> {
        let history = deletes.history(key).await?;
        let Some(version) = history.current().filter(|version| version.has_own_id()) else {
            return Ok(false);
        };
        deletes.delete_version(key, &version.id).await?;
        // A store that ignores the id adds a delete marker, and keeps the version.
        let after = deletes.history(key).await?;
        Ok(after.versions.is_empty() && after.last_deleted_at.is_none())
    }

    /// Tests Ceph's time condition on the temporary object at `key`. The store must refuse a delete
    /// with an earlier time, and carry out a delete with the object's own time.
    async fn honours_unmodified_since(
        &self,
        deletes: &dyn GuardedDeletes,
        key: &str,
    ) -> Result<bool> {
        if deletes.delete_unless_modified(key, LONG_AGO).await? != Written::Mismatch {
            return Ok(false);
        }
        let object = self.bucket.get(key, NO_BODY).await?;
        let Some(written_at) = object.and_then(|object| object.listed.modified) else {
            return Ok(false);
        };
        deletes.delete_unless_modified(key, written_at).await?;
        Ok(self.bucket.get(key, NO_BODY).await?.is_none())
    }

    /// Removes an abandoned lease or `<id>.mutex` object using the store's [`DeleteGuard`].
    /// `permit` names the object, and records our decision that it may be removed. Does nothing and
    /// returns [`Removal::Unguarded`] if the store has no guard, or if we lack the permission to
    /// use it.
    pub(super) async fn remove_under_guard(&self, permit: &Permit) -> Result<Removal> {
        match self.delete_guard().await?.zip(self.bucket.guarded_deletes()) {
            Some((DeleteGuard::UnmodifiedSince, deletes)) => {
                self.delete_by_time(deletes, permit).await
            }
            Some((DeleteGuard::VersionId, deletes)) => {
                match self.delete_by_version(deletes, permit.artifact()).await {
                    Err(error) if error.kind() == ErrorKind::Denied => Ok(Removal::Unguarded),
                    removal => removal,
                }
            }
            None => Ok(Removal::Unguarded),
        }
    }

    /// Deletes the object in `permit` with Ceph's condition "unless modified since".
    ///
    /// The condition compares whole seconds, so it cannot detect a newer object from the same
    /// second. We therefore wait until that second has ended, and read the object again.
    async fn delete_by_time(
        &self,
        deletes: &dyn GuardedDeletes,
        permit: &Permit,
    ) -> Result<Removal> {
        let target = permit.artifact();
        let Some(second) = target.written_at.map(start_of_second) else {
            return Ok(Removal::Unguarded);
        };
        sleep((second + SECOND_IS_OVER).since(self.clock.earliest()).min(SECOND_IS_OVER)).await;
        match self.read(&target.name).await? {
            None => return Ok(Removal::Gone),
            Some(fresh) if !permit.covers(&fresh) => return Ok(Removal::Changed),
            Some(_) => {}
        }
        Ok(match deletes.delete_unless_modified(&self.key(&target.name), second).await? {
            Written::Done(_) => Removal::Removed,
            Written::Mismatch | Written::Conflict => self.after_a_refused_delete(target).await?,
            Written::NotImplemented | Written::Throttled => Removal::Unguarded,
        })
    }

    /// Deletes `target`, the object that we decided to remove, by its version id.
    ///
    /// Deleting the current version makes the previous version current, and that version may be a
    /// server's or an operator's lock that has not expired. So we delete the earlier versions first
    /// and the version of `target` last.
    async fn delete_by_version(
        &self,
        deletes: &dyn GuardedDeletes,
        target: &Artifact,
    ) -> Result<Removal> {
        let key = self.key(&target.name);
        let history = deletes.history(&key).await?;
        match history.current() {
            None => return Ok(Removal::Gone),
            Some(current) if !is_same_object(current, target) => return Ok(Removal::Changed),
            Some(_) => {}
        }
        let to_delete = versions_since_last_delete(&history);
        // If a version has the id "null", probe again. Versioning may have been suspended since the
        // last probe, and then a new object would get the same id.
        if !to_delete.iter().all(|version| version.has_own_id())
            && self.delete_guard_within(Duration::ZERO).await? != Some(DeleteGuard::VersionId)
        {
            return Ok(Removal::Unguarded);
        }
        for version in to_delete {
            deletes.delete_version(&key, &version.id).await?;
        }
        Ok(Removal::Removed)
    }
}

/// Turns a refusal, such as a missing permission or feature, into `None`. An unavailable store
/// stays an error, because it tells us nothing about what the store supports.
fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        result => Ok(result.ok()),
    }
}

fn start_of_second(time: Timestamp) -> Timestamp {
    time.shifted(-time.millis().rem_euclid(1000))
}

/// Whether `version` is still the object `target`, which we decided to remove: it has the same ETag
/// and is not newer.
fn is_same_object(version: &Version, target: &Artifact) -> bool {
    is_same_etag(&version.listed.etag, &target.version)
        && version.listed.modified.map(start_of_second) <= target.written_at.map(start_of_second)
}

/// Returns the versions written since the last delete marker, oldest first and the current one
/// last. A version is also included if the times do not show whether it is older than the marker.
fn versions_since_last_delete(history: &History) -> Vec<&Version> {
    let is_before_delete = |version: &Version| {
        let times = version.listed.modified.zip(history.last_deleted_at);
        !version.is_current && times.is_some_and(|(written, deleted)| written < deleted)
    };
    let mut versions: Vec<_> =
        history.versions.iter().rev().filter(|it| !is_before_delete(it)).collect();
    versions.sort_by_key(|version| version.is_current);
    versions
}
