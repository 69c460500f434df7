//! Guards for a removal on a store that ignores DELETE If-Match.
//!
//! A plain DELETE removes whatever the key holds when the request arrives, even a lease that a
//! server has just written. Ceph can refuse to delete an object that is newer than a given time.
//! A bucket that keeps versions can delete one version and leave a newer one alone.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client::{Condition, GuardedDeletes, History, Version, Written};
use super::conditions::{PROBE_LIFE, is_same_etag};
use super::{Conditions, S3Store};
use crate::lock::{Artifact, Permit, Timestamp};
use crate::providers::java::signals::ObjectStore;
use crate::store::{ErrorKind, Removal, Result, StoreClock};

/// A time before any object of the probe was written.
const LONG_AGO: Timestamp = Timestamp::from_millis(1_000_000_000_000);
/// How long after the start of a second we can be sure that the store's clock has left it.
const SECOND_IS_OVER: Duration =
    Duration::from_secs(1).saturating_add(StoreClock::HTTP_DATE_RESOLUTION);

/// How a DELETE is kept from removing a newer object than the one that was judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DeleteGuard {
    /// Ceph's header `x-amz-delete-if-unmodified-since`.
    UnmodifiedSince,
    /// The `versionId` parameter, in a bucket that keeps versions.
    VersionId,
}

/// What the last probe for a [`DeleteGuard`] found, and when.
pub(super) struct KnownDeleteGuard {
    /// The operator has said that no condition of this store can be trusted.
    is_ruled_out: bool,
    /// Locked during a probe, so that callers share one.
    found: tokio::sync::Mutex<Option<(Option<DeleteGuard>, Instant)>>,
}

impl KnownDeleteGuard {
    pub fn new(configured: Option<Conditions>) -> Self {
        Self { is_ruled_out: configured == Some(Conditions::None), found: Default::default() }
    }
}

impl S3Store {
    /// The store's guard, if it has one. This probes unless a recent probe has the answer.
    pub(super) async fn delete_guard(&self) -> Result<Option<DeleteGuard>> {
        self.delete_guard_within(PROBE_LIFE).await
    }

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

    /// Tries both guards on a scratch object. `can_create` says whether the store honours PUT
    /// If-None-Match, which a bucket's policy may demand.
    pub(super) async fn probe_delete_guard(&self, can_create: bool) -> Result<Option<DeleteGuard>> {
        let Some(deletes) = self.bucket.guarded_deletes() else { return Ok(None) };
        let key = self.scratch_key();
        let condition = if can_create { Condition::IfAbsent } else { Condition::Always };
        if unless_refused(self.bucket.put(&key, Vec::new(), condition).await)?.is_none() {
            return Ok(None);
        }
        // Ceph ignores its time condition in a bucket that keeps versions, so versions come first.
        if unless_refused(self.can_delete_a_version(deletes, &key).await)? == Some(true) {
            return Ok(Some(DeleteGuard::VersionId));
        }
        if unless_refused(self.honours_unmodified_since(deletes, &key).await)? == Some(true) {
            return Ok(Some(DeleteGuard::UnmodifiedSince));
        }
        if self.bucket.get(&key, 0).await?.is_some() {
            self.bucket.delete(&key, Condition::Always).await?;
        }
        Ok(None)
    }

    async fn can_delete_a_version(&self, deletes: &dyn GuardedDeletes, key: &str) -> Result<bool> {
        let history = deletes.history(key).await?;
        let Some(version) = history.current().filter(|version| version.has_own_id()) else {
            return Ok(false);
        };
        deletes.delete_version(key, &version.id).await?;
        // A store that ignores the id adds a delete marker, and keeps the version.
        let left = deletes.history(key).await?;
        Ok(left.versions.is_empty() && left.last_deleted_at.is_none())
    }

    async fn honours_unmodified_since(
        &self,
        deletes: &dyn GuardedDeletes,
        key: &str,
    ) -> Result<bool> {
        if deletes.delete_unless_modified(key, LONG_AGO).await? != Written::Mismatch {
            return Ok(false);
        }
        let object = self.bucket.get(key, 0).await?;
        let Some(written_at) = object.and_then(|object| object.listed.modified) else {
            return Ok(false);
        };
        deletes.delete_unless_modified(key, written_at).await?;
        Ok(self.bucket.get(key, 0).await?.is_none())
    }

    /// Removes a stale lease or mutex under the store's [`DeleteGuard`]. If the store has none, or
    /// we may not use it, nothing is done and the answer is [`Removal::Unguarded`].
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

    /// The condition compares whole seconds, so it cannot tell the judged object from another one
    /// of the same second. So we read the object again after that second has ended.
    async fn delete_by_time(
        &self,
        deletes: &dyn GuardedDeletes,
        permit: &Permit,
    ) -> Result<Removal> {
        let judged = permit.artifact();
        let Some(second) = judged.written_at.map(start_of_second) else {
            return Ok(Removal::Unguarded);
        };
        sleep((second + SECOND_IS_OVER).since(self.clock.earliest()).min(SECOND_IS_OVER)).await;
        match self.read(&judged.name).await? {
            None => return Ok(Removal::Gone),
            Some(fresh) if !permit.covers(&fresh) => return Ok(Removal::Changed),
            Some(_) => {}
        }
        Ok(match deletes.delete_unless_modified(&self.key(&judged.name), second).await? {
            Written::Done(_) => Removal::Removed,
            Written::Mismatch | Written::Conflict => self.after_a_refused_delete(judged).await?,
            Written::NotImplemented | Written::Throttled => Removal::Unguarded,
        })
    }

    /// Deleting the current version makes the one before it current, and that may be a lease or a
    /// hold that has not expired. So the earlier versions go first, and the judged one goes last.
    async fn delete_by_version(
        &self,
        deletes: &dyn GuardedDeletes,
        judged: &Artifact,
    ) -> Result<Removal> {
        let key = self.key(&judged.name);
        let history = deletes.history(&key).await?;
        match history.current() {
            None => return Ok(Removal::Gone),
            Some(current) if !is_judged(current, judged) => return Ok(Removal::Changed),
            Some(_) => {}
        }
        let doomed = since_last_delete(&history);
        // A new object would share the id "null" if versioning has been suspended since the probe.
        if !doomed.iter().all(|version| version.has_own_id())
            && self.delete_guard_within(Duration::ZERO).await? != Some(DeleteGuard::VersionId)
        {
            return Ok(Removal::Unguarded);
        }
        for version in doomed {
            deletes.delete_version(&key, &version.id).await?;
        }
        Ok(Removal::Removed)
    }
}

/// Turns a refusal, such as that of a missing right or feature, into `None`. If the store did not
/// answer, we have learnt nothing, so that stays an error.
fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        result => Ok(result.ok()),
    }
}

fn start_of_second(time: Timestamp) -> Timestamp {
    time.shifted(-time.millis().rem_euclid(1000))
}

fn is_judged(version: &Version, judged: &Artifact) -> bool {
    is_same_etag(&version.listed.etag, &judged.version)
        && version.listed.modified.map(start_of_second) <= judged.written_at.map(start_of_second)
}

/// The versions that no delete marker hides, from the oldest to the current one. A version whose
/// time does not show on which side of the marker it lies is included.
fn since_last_delete(history: &History) -> Vec<&Version> {
    let is_hidden = |version: &Version| {
        let times = version.listed.modified.zip(history.last_deleted_at);
        !version.is_current && times.is_some_and(|(written, deleted)| written < deleted)
    };
    let mut versions: Vec<_> = history.versions.iter().rev().filter(|it| !is_hidden(it)).collect();
    versions.sort_by_key(|version| version.is_current);
    versions
}
