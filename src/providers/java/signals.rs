//! Stop signals on the object stores, S3 and Azure. A stop signal is an object `<id>.stop` that
//! asks the holder of an upload's lock to release it.

use async_trait::async_trait;

use crate::lock::{Artifact, Kind, UploadId, name};
use crate::store::{Result, StopSignals};

/// The operations that stop signals need from an object store.
///
/// Servers treat any object with the name of a stop signal as a signal, whatever its content. Such
/// an object may be somebody else's data, so we overwrite or remove it only if it also has the
/// content of a stop signal.
pub trait ObjectStore: Send + Sync {
    /// Reads the object `name`, which is below the lock prefix. Returns `None` if it is missing.
    fn read(&self, name: &str) -> impl Future<Output = Result<Option<Artifact>>> + Send;
    /// Writes a stop signal as the object `name`, and overwrites any object with that name.
    fn put_signal(&self, name: &str) -> impl Future<Output = Result<()>> + Send;
    /// Deletes the object from which `signal` was read.
    fn delete_signal(&self, signal: &Artifact) -> impl Future<Output = Result<()>> + Send;
}

/// The stop signals of an [`ObjectStore`].
pub struct SignalObjects<S>(pub S);

#[async_trait]
impl<S: ObjectStore> StopSignals for SignalObjects<S> {
    /// Whether an object has the name of the upload's stop signal, whatever its content.
    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        Ok(self.0.read(&name::stop(id)).await?.is_some())
    }

    /// Writes the stop signal, unless an object with other content already has its name.
    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        let name = name::stop(id);
        match self.0.read(&name).await? {
            Some(found) if found.kind != Kind::Stop => Ok(()),
            _ => self.0.put_signal(&name).await,
        }
    }

    /// Deletes the upload's stop signal. We read the object first, for two reasons. The object may
    /// be somebody else's data. And in a bucket that keeps versions, deleting a missing object
    /// would add a needless delete marker.
    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        match self.0.read(&name::stop(id)).await? {
            Some(found) if found.kind == Kind::Stop => self.0.delete_signal(&found).await,
            _ => Ok(()),
        }
    }
}
