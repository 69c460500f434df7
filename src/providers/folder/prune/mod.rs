//! Deletes abandoned uploads from a folder. Such a deletion is called a prune.

mod entries;
mod guard;

use std::slice;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::entries::{Record, Shape};
pub use self::guard::files_in;
use super::{FolderStore, Folders};
use crate::error::Result;
use crate::lock::{PruneEvidence, PrunePermit, UploadId};
use crate::store::{Pruning, Removal};

#[async_trait]
impl Pruning for FolderStore {
    /// Reads one upload, as a batch of one.
    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        self.read_all_for_prune(slice::from_ref(id)).await?.pop().unwrap_or(Ok(None))
    }

    /// Reads the facts that a prune needs to decide whether it may delete each upload. If an
    /// upload's own files give no reason to keep it (an objection), the files of other uploads are
    /// checked too.
    async fn read_all_for_prune(
        &self,
        ids: &[UploadId],
    ) -> Result<Vec<Result<Option<PruneEvidence>>>> {
        let read = |folders: &Arc<Folders>, id: &UploadId| {
            let Some(parent) = folders.parent_of_upload(id)? else { return Ok(None) };
            parent.entries_of(id).read_for_prune()
        };
        let mut results = self.on_each_upload(ids, "read", read).await?;
        for (id, result) in ids.iter().zip(&mut results) {
            let Ok(Some(evidence @ PruneEvidence { objection: None, .. })) = result else {
                continue;
            };
            match self.root.layout.objection_of_other_uploads(self, id, &evidence.upload).await {
                Ok(objection) => evidence.objection = objection,
                Err(error) => *result = Err(error),
            }
        }
        Ok(results)
    }

    /// Deletes the upload, if it is unused and has not changed since we decided to delete it.
    /// `permit` records the upload as it was then.
    async fn delete_upload(&self, permit: &PrunePermit) -> Result<Removal> {
        let owned_permit = permit.clone();
        let delete = move |folders: &Arc<Folders>, id: &UploadId| {
            let Some(parent) = folders.parent_of_upload(id)? else { return Ok(Removal::Gone) };
            let policy = folders.root.profile.policy();
            parent.entries_of(id).delete(&owned_permit, &policy, || folders.lock_entries(id))
        };
        self.on_upload(permit.id(), "delete", delete).await
    }

    /// Gives the upload its normal names again, if an interrupted prune has renamed it.
    async fn put_back(&self, id: &UploadId) -> Result<()> {
        let put_back = |folders: &Arc<Folders>, id: &UploadId| {
            folders.parent_of_upload(id)?.map_or(Ok(()), |parent| parent.entries_of(id).put_back())
        };
        self.on_upload(id, "put back", put_back).await
    }
}
