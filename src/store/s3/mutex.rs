//! The `<id>.mutex` object, which the newest servers take before they evict a lease.

use tokio::time::Instant;

use super::S3Store;
use super::bucket::{Condition, Written};
use crate::lock::{Kind, Permit, UploadId, name};
use crate::store::signals::ObjectStore;
use crate::store::{Conditions, Removal, Result};

impl S3Store {
    /// Runs `work` under the upload's mutex, or returns `None` if that is busy.
    pub(super) async fn with_mutex<T>(
        &self,
        id: &UploadId,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let name = name::mutex(id);
        let taken = Instant::now();
        let key = self.key(&name);
        let conditions = self.conditions().await?;
        let Written::Done(etag) = self.take_mutex(&name).await? else { return Ok(None) };
        let result = work.await;
        // After its life the object may be a server's new mutex. One that we leave behind, then
        // or through a failure, is broken by the next to come.
        if conditions == Conditions::Delete {
            self.bucket.delete(&key, Condition::IfMatch(&etag)).await.ok();
        } else if let Some(left) = self.profile.timing.grace.checked_sub(taken.elapsed()) {
            self.bucket.delete_once(&key, left).await.ok();
        }
        result.map(Some)
    }

    async fn take_mutex(&self, name: &str) -> Result<Written> {
        let key = self.key(name);
        let time = self.clock.latest().millis().to_string();
        let first = self.bucket.put(&key, time.clone().into(), Condition::IfAbsent).await?;
        if first != Written::Conflict {
            return Ok(first);
        }
        let policy = self.profile.timing.policy();
        let abandoned = self.read(name).await?.filter(|mutex| {
            mutex.kind == Kind::Mutex
                && mutex.written_at.is_some_and(|at| policy.is_abandoned(at, mutex.seen_at))
        });
        let Some(abandoned) = abandoned else { return Ok(first) };
        self.bucket.put(&key, time.into(), Condition::IfMatch(&abandoned.version)).await
    }

    pub(super) async fn evict_mutex(&self, permit: &Permit) -> Result<Removal> {
        match self.conditions().await? {
            Conditions::Delete => self.delete_version(permit.artifact()).await,
            Conditions::Put | Conditions::None => {
                self.if_covered(permit, self.delete_unguarded(permit.artifact())).await
            }
        }
    }
}
