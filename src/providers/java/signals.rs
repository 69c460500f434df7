//! Stop signals, as every store of objects keeps them.

use crate::lock::{Artifact, Kind, UploadId, name};
use crate::store::Result;

/// An object with a signal's name is a signal to servers whatever it holds. It may be somebody's,
/// so only one with a signal's content is overwritten or removed.
pub trait ObjectStore {
    /// `name` is below the lock prefix.
    async fn read(&self, name: &str) -> Result<Option<Artifact>>;

    async fn put_signal(&self, name: &str) -> Result<()>;

    async fn delete_signal(&self, signal: &Artifact) -> Result<()>;

    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        Ok(self.read(&name::stop(id)).await?.is_some())
    }

    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        let name = name::stop(id);
        match self.read(&name).await? {
            Some(found) if found.kind != Kind::Stop => Ok(()),
            _ => self.put_signal(&name).await,
        }
    }

    /// Reading first also spares a versioned bucket a delete marker.
    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        match self.read(&name::stop(id)).await? {
            Some(found) if found.kind == Kind::Stop => self.delete_signal(&found).await,
            _ => Ok(()),
        }
    }
}
