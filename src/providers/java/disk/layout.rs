//! How tus-java-server lays out its uploads: `uploads/<id>/` has the files `info` and `data`.

use std::io;

use super::duplicates::DeletedParents;
use crate::lock::{
    Artifact, Evidence, InfoDamage, KernelLock, ReasonToKeep, Upload, UploadId, UploadInfo,
};
use crate::providers::folder::{self, OpenFolder, Record, Root, Shape, UploadLayout};
use crate::providers::java::info;
use crate::sys::{Folder, Stat, found};

/// The layout of tus-java-server, which has one folder for each upload.
#[derive(Default)]
pub(super) struct UploadFolders {
    deleted_parents: DeletedParents,
}

impl UploadLayout for UploadFolders {
    /// An upload is one folder. So a prune (the deletion of old uploads) renames the whole folder
    /// to hide the upload from the server. Renaming only the info file would not work: the server
    /// would answer 500, and a client does not restart its upload after that status.
    fn shape(&self) -> Shape {
        Shape::Folder { info: "info", data: "data", is_servers_file }
    }

    /// Whether the entry `id` in `uploads/` is an upload. Only `lost+found`, which the file system
    /// creates, is not.
    fn is_upload(&self, _: &OpenFolder, id: &UploadId) -> bool {
        !id.is_hidden() && id.as_str() != "lost+found"
    }

    /// Reads the upload's `info` and `data`. If the upload's folder is missing, looks for a folder
    /// that an unfinished prune has renamed.
    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
        let Some(folder) = found(uploads.folder.descend(id.as_str()))? else {
            return uploads.entries_of(id).left_by_a_prune();
        };
        let (stat, content) = found(folder.read("info", UploadInfo::MAX_BYTES))?.unzip();
        // `content` is `None` if the file is missing, and `Some(None)` if we did not read it
        // because it is too large.
        let info = match content {
            Some(Some(bytes)) => info::parse(&bytes),
            Some(None) => Err(InfoDamage::Oversized),
            None if self.deleted_parents.contains(uploads.root(), id)? => {
                Err(InfoDamage::KeptForDuplicates)
            }
            None => Err(InfoDamage::Missing),
        };
        let upload =
            Upload { info_written_at: stat.map(|stat| stat.modified), ..Upload::new(info) };
        Ok(Some(folder::with_data(
            upload,
            self.shape().data_of(id.as_str()),
            found(folder.stat("data"))?,
        )))
    }

    /// Reads `info` in the upload's folder, whose current name is `key`. Returns `None` if the
    /// folder or `info` is missing. The record's `objection` is a reason not to delete the upload.
    /// The objection is set if `info::check_known` rejects the info file, or if the folder contains
    /// an unknown file.
    fn read_record(
        &self,
        parent: &OpenFolder,
        _: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>> {
        let Some(folder) = found(parent.folder.descend(key))? else { return Ok(None) };
        let Some((stat, content)) = found(folder.read("info", UploadInfo::MAX_BYTES))? else {
            return Ok(None);
        };
        let info = content.as_deref().ok_or(InfoDamage::Oversized).and_then(info::parse);
        let mut objection = info::check_known(&content.unwrap_or_default()).err();
        if !folder::files_in(&folder)?.iter().all(|file| file.to_str().is_some_and(is_servers_file))
        {
            objection.get_or_insert(ReasonToKeep::NotUnderstood);
        }
        Ok(Some(Record { info, written_at: stat.modified, objection }))
    }

    /// Returns the `Stat` of the folder of the upload `id`. If there is no such folder, returns the
    /// `Stat` of `uploads/`. The server creates both folders itself, so their owner is the server's
    /// user.
    fn made_by_server(&self, uploads: &OpenFolder, id: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        let upload = id.and_then(|id| uploads.folder.descend(id.as_str()).ok());
        Ok(Vec::from_iter(upload.as_ref().unwrap_or(&uploads.folder).own_stat().ok()))
    }
}

/// Whether the server creates files with this name in an upload's folder.
fn is_servers_file(name: &str) -> bool {
    matches!(name, "info" | "data") || name.starts_with("info.tmp.")
}

/// Opens the folder with an upload's `info` and `data`.
pub(super) fn open_upload(root: &Root, id: &UploadId) -> io::Result<Folder> {
    root.uploads.open()?.descend(id.as_str())
}

/// Records in `lock` when the upload's data was last written, but only if the lock seems to have no
/// holder. A recent write shows that the upload is still in use, so the lock then does not count as
/// abandoned. If we cannot access the data, the time stays unknown.
pub(super) fn with_last_bytes(locks: &OpenFolder, id: &UploadId, mut lock: Artifact) -> Artifact {
    let seems_free = match &lock.evidence {
        Evidence::Lease(lease) => lease.expires_at < Some(lock.seen_at),
        Evidence::Damaged(_) | Evidence::Kernel(KernelLock::Free) => true,
        _ => false,
    };
    if seems_free {
        lock.last_bytes_at = locks.folders.data(id).ok().flatten().map(|data| data.modified);
    }
    lock
}
