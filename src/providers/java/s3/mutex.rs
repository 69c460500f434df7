//! The `<id>.mutex` object, which the newest servers take before they evict a lease.

use tokio::time::{Instant, sleep};

use super::S3Store;
use super::client::{THROTTLE_PAUSE, Write, Written};
use crate::lock::{Artifact, Evidence, Kind, UploadId, name};
use crate::providers::java::signals::ObjectStore;
use crate::store::Result;

impl S3Store {
    /// Runs `work` under the upload's mutex, or returns `None` if that is busy. For a store that
    /// can create a key only if it is missing.
    pub(super) async fn with_mutex<T>(
        &self,
        id: &UploadId,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let name = name::mutex(id);
        let end_of_life = Instant::now() + self.profile.timing.grace;
        let Written::Done(version) = self.take_mutex(&name).await? else { return Ok(None) };
        let result = work.await;
        let mutex =
            Artifact { version, ..Artifact::new(name, Evidence::Marker, self.clock.earliest()) };
        // One that we leave behind is broken by the next to come.
        self.drop_mutex(&mutex, end_of_life).await.ok();
        result.map(Some)
    }

    async fn take_mutex(&self, name: &str) -> Result<Written> {
        let time = self.clock.latest().millis().to_string().into_bytes();
        let first = self.create(name, &time).await?;
        if matches!(first, Written::Done(_)) {
            return Ok(first);
        }
        let policy = self.profile.policy();
        let abandoned = self.read(name).await?.filter(|mutex| {
            mutex.kind == Kind::Mutex
                && mutex.written_at.is_some_and(|at| policy.is_abandoned(at, mutex.seen_at))
        });
        let Some(abandoned) = abandoned else { return Ok(first) };
        if self.honoured().await?.replace.is_some() {
            return self.if_unchanged(&abandoned, Write::Put(&time)).await;
        }
        self.delete_if_same(&abandoned).await?;
        self.create(name, &time).await
    }

    async fn drop_mutex(&self, mutex: &Artifact, end_of_life: Instant) -> Result<()> {
        if self.honoured().await?.delete.is_some() {
            return self.if_unchanged(mutex, Write::Delete).await.map(drop);
        }
        // After its life the object may be a server's new mutex.
        while let Some(left) = end_of_life.checked_duration_since(Instant::now())
            && self.bucket.delete_once(&self.key(&mutex.name), left).await? == Written::Throttled
        {
            sleep(THROTTLE_PAUSE).await;
        }
        Ok(())
    }
}
