//! The `<id>.mutex` object, which the newest servers take before they remove an expired lease. A
//! lease is the object that locks an upload.

use tokio::time::{Instant, sleep};

use super::S3Store;
use crate::lock::{Artifact, Evidence, Kind, UploadId, name};
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{THROTTLE_PAUSE, Write, Written};
use crate::store::Result;

impl S3Store {
    /// Runs `work` while holding the upload's mutex. Returns `None` if the mutex is busy. The store
    /// must enforce PUT If-None-Match.
    pub(super) async fn with_mutex<T>(
        &self,
        id: &UploadId,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let name = name::mutex(id);
        // Servers respect a mutex only for the time `grace`. After that, it counts as abandoned.
        let expires_at = Instant::now() + self.profile.timing.grace;
        let Written::Done(version) = self.take_mutex(&name).await? else { return Ok(None) };
        let result = work.await;
        // Describe the mutex object that we wrote. `version` is its ETag.
        let mutex =
            Artifact { version, ..Artifact::new(name, Evidence::Marker, self.clock.earliest()) };
        // We ignore errors here. If the mutex stays, it later counts as abandoned, and the next
        // process that needs it replaces it.
        self.delete_mutex(&mutex, expires_at).await.ok();
        result.map(Some)
    }

    /// Creates the mutex object, which contains the current time. If the mutex exists and is so old
    /// that it counts as abandoned, replaces it. `Written::Done` means that we hold the mutex.
    async fn take_mutex(&self, name: &str) -> Result<Written> {
        let time = self.clock.latest().millis().to_string().into_bytes();
        let first_attempt = self.create(name, &time).await?;
        if matches!(first_attempt, Written::Done(_)) {
            return Ok(first_attempt);
        }
        let policy = self.profile.policy();
        let abandoned = self.read(name).await?.filter(|mutex| {
            mutex.kind == Kind::Mutex
                && mutex.written_at.is_some_and(|at| policy.is_abandoned(at, mutex.seen_at))
        });
        let Some(abandoned) = abandoned else { return Ok(first_attempt) };
        if self.honoured().await?.replace.is_some() {
            return self.if_unchanged(&abandoned, Write::Put(&time)).await;
        }
        self.delete_if_same(&abandoned).await?;
        self.create(name, &time).await
    }

    /// Deletes our mutex object. On a store without DELETE If-Match, gives up at `expires_at`, when
    /// others may treat the mutex as abandoned.
    async fn delete_mutex(&self, mutex: &Artifact, expires_at: Instant) -> Result<()> {
        if self.honoured().await?.delete.is_some() {
            return self.if_unchanged(mutex, Write::Delete).await.map(drop);
        }
        // Never delete after `expires_at`: by then a server may have replaced our mutex with its
        // own.
        while let Some(time_left) = expires_at.checked_duration_since(Instant::now())
            && self.bucket.delete_once(&self.key(&mutex.name), time_left).await?
                == Written::Throttled
        {
            sleep(THROTTLE_PAUSE).await;
        }
        Ok(())
    }
}
