//! The optional abilities of a store. Each ability is a separate trait.

use std::ops::ControlFlow;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Check, Removal};
use crate::error::{Batches, ErrorKind, Result};
use crate::lock::{PruneEvidence, PrunePermit, Trouble, Upload, UploadId};

/// One item in a listing of uploads: the upload's id, and the result of reading that upload.
pub type ListedUpload = (UploadId, Result<Upload>);

/// Reads and writes stop signals. A stop signal is an entry in the store. It asks the holder of an
/// upload's lock to release that lock.
#[async_trait]
pub trait StopSignals: Send + Sync {
    /// Whether the upload has a stop signal.
    async fn has_signal(&self, id: &UploadId) -> Result<bool>;

    /// Writes the upload's stop signal.
    async fn write_signal(&self, id: &UploadId) -> Result<()>;

    /// Removes the upload's stop signal, if it has one.
    async fn remove_signal(&self, id: &UploadId) -> Result<()>;
}

/// Reads information about the uploads, such as their progress, without locking them.
#[async_trait]
pub trait Uploads: Send + Sync {
    /// Reads one upload. Returns `None` if there is no such upload.
    ///
    /// An implementation should build the upload's info with
    /// [`UploadInfo::with_metadata`](crate::lock::UploadInfo::with_metadata) and
    /// [`with_owner_key`](crate::lock::UploadInfo::with_owner_key). Those methods hide any secrets
    /// in the metadata and the owner key.
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>>;

    /// Lists the ids of the uploads. The store may leave out those that do not begin with `start`.
    fn upload_ids(&self, start: &str) -> Batches<UploadId>;

    /// Reads every upload, with up to `concurrency` reads at once. Override this if the store has a
    /// faster way than reading each upload separately.
    ///
    /// If the store is unavailable, the stream yields an error. Any other read error is returned
    /// together with the upload's id. An upload that no longer exists is skipped.
    fn uploads(&self, concurrency: usize) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let read = move |id: UploadId| async move {
            match self.upload(&id).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
                read => Ok(Vec::from_iter(read.transpose().map(|upload| (id, upload)))),
            }
        };
        let ids = self.upload_ids("").map_ok(|ids| stream::iter(ids).map(Ok)).try_flatten();
        ids.map_ok(read).try_buffer_unordered(concurrency).boxed()
    }

    /// Like [`Uploads::uploads`], but may leave out the finished uploads if that saves work.
    fn unfinished_uploads(&self, concurrency: usize) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        self.uploads(concurrency)
    }
}

/// Deletes abandoned uploads for the `prune` command.
#[async_trait]
pub trait Pruning: Send + Sync {
    /// Reads all the facts that we need to decide whether the upload may be deleted. Returns `None`
    /// if there is no such upload.
    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>>;

    /// Like [`read_for_prune`](Self::read_for_prune), with one result for each id. The whole call
    /// fails if the store is unavailable. The caller passes at most
    /// [`Profile::batch`](super::Profile::batch) ids.
    async fn read_all_for_prune(
        &self,
        ids: &[UploadId],
    ) -> Result<Vec<Result<Option<PruneEvidence>>>> {
        let mut results = Vec::with_capacity(ids.len());
        for id in ids {
            match self.read_for_prune(id).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                result => results.push(result),
            }
        }
        Ok(results)
    }

    /// Fails if no upload can be deleted safely. This may write a temporary entry, and is called
    /// only if the store's profile has a [`prune_wait`](super::Profile::prune_wait).
    async fn check_can_delete(&self) -> Result<()> {
        Ok(())
    }

    /// Hides the upload from the servers, in a way that can be undone. Returns `Break` if the
    /// upload has changed or is gone. This is called only if the store's profile has a
    /// [`prune_wait`](super::Profile::prune_wait).
    async fn set_aside(&self, _permit: &PrunePermit) -> Result<ControlFlow<Removal>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Deletes the upload that `permit` names, if no request is using the upload and it has not
    /// changed. `permit` records the earlier read that allowed the deletion.
    ///
    /// The process may be killed at any step. A later prune must then be able to finish the
    /// deletion or restore the upload.
    async fn delete_upload(&self, permit: &PrunePermit) -> Result<Removal>;

    /// Restores an upload whose deletion was interrupted. A prune moves an upload out of its normal
    /// place before deleting it. If the prune is killed, the upload can stay in the wrong place.
    async fn put_back(&self, id: &UploadId) -> Result<()>;
}

/// Checks of a store's own health. By default, each method reports no problem.
#[async_trait]
pub trait Diagnostics: Send + Sync {
    /// Runs this store's checks for `doctor`. The checks must not write to the store.
    async fn checks(&self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// Runs this store's checks for `doctor --probe`. The checks may write temporary entries, which
    /// they remove afterwards.
    async fn probe(&self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// Looks for a problem that prevents the servers from writing the upload's lock, such as a full
    /// disk. Returns `None` if it finds no problem.
    async fn trouble(&self, _id: &UploadId) -> Result<Option<Trouble>> {
        Ok(None)
    }
}
