//! Stop signals, as every store of objects keeps them.

use async_trait::async_trait;

use crate::lock::{Artifact, Kind, UploadId, name};
use crate::store::{Result, StopSignals};

/// An object with a signal's name is a signal to servers whatever it holds. It may be somebody's,
/// so only one with a signal's content is overwritten or removed.
pub trait ObjectStore: Send + Sync {
    /// Reads the object `name`, which is below the lock prefix.
    fn read(&self, name: &str) -> impl Future<Output = Result<Option<Artifact>>> + Send;
    fn put_signal(&self, name: &str) -> impl Future<Output = Result<()>> + Send;
    fn delete_signal(&self, signal: &Artifact) -> impl Future<Output = Result<()>> + Send;
}

/// The stop signals of an [`ObjectStore`].
pub struct SignalObjects<S>(pub S);

#[async_trait]
impl<S: ObjectStore> StopSignals for SignalObjects<S> {
    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        Ok(self.0.read(&name::stop(id)).await?.is_some())
    }

    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        let name = name::stop(id);
        match self.0.read(&name).await? {
            Some(found) if found.kind != Kind::Stop => Ok(()),
            _ => self.0.put_signal(&name).await,
        }
    }

    /// Reading first also spares a versioned bucket a delete marker.
    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        match self.0.read(&name::stop(id)).await? {
            Some(found) if found.kind == Kind::Stop => self.0.delete_signal(&found).await,
            _ => Ok(()),
        }
    }
}
