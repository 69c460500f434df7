//! Stop signals on the object stores, S3 and Azure.

use async_trait::async_trait;

use crate::lock::{Artifact, Kind, UploadId, name};
use crate::store::{Result, StopSignals};

/// The operations that stop signals need from an object store.
///
/// Servers treat any object with the name of a stop signal as a signal, whatever its content. Such
/// an object may be somebody else's data, so we overwrite or remove it only if it also has the
/// content of a stop signal.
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

    /// Reads the object first to check its content. In a versioned bucket, this also avoids adding
    /// a delete marker when there is no signal.
    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        match self.0.read(&name::stop(id)).await? {
            Some(found) if found.kind == Kind::Stop => self.0.delete_signal(&found).await,
            _ => Ok(()),
        }
    }
}
