//! Deleting an upload. Its info file becomes the tombstone, and goes last.

use std::io;

use super::entry::UploadFolder;
use super::upload;
use crate::lock::{
    Footprint, PrunePermit, ReasonToKeep, UploadId, UploadInfo, check_tusds_info, name,
};
use crate::store::Removal;
use crate::store::fs::{self, found};

pub(super) fn footprint(top: &UploadFolder, id: &UploadId) -> io::Result<Option<Footprint>> {
    let Some((parent, base)) = found(top.holding(id.as_str()))? else { return Ok(None) };
    // The version comes first, so that a write after it shows as a change.
    let info_name = format!("{base}.info");
    let (info, content) = found(parent.folder.read(&info_name, UploadInfo::MAX_BYTES))?.unzip();
    let data = found(parent.folder.stat(base))?;
    let version = fs::version_of([info, data]);
    let Some(upload) = upload::read(top, id)? else { return Ok(None) };

    // A hook chooses ids, so one upload's file can have the name of another's.
    let has_anothers_name = parent.has_info(&info_name)?
        || parent.has_info(&name::tombstone(base))?
        || data.is_some_and(|data| !upload::is_data(base, &data));
    let objection = if has_anothers_name {
        Some(ReasonToKeep::NotUnderstood)
    } else if upload.is_half_pruned() {
        None
    } else {
        check_tusds_info(&content.flatten().unwrap_or_default(), id.as_str()).err()
    };
    Ok(Some(Footprint { upload, objection, version }))
}

pub(super) fn prune(top: &UploadFolder, permit: &PrunePermit) -> io::Result<Removal> {
    let Some(fresh) = footprint(top, permit.id())? else { return Ok(Removal::Gone) };
    if !permit.covers(&fresh) {
        return Ok(Removal::Changed);
    }
    let (parent, base) = top.holding(permit.id().as_str())?;
    let tombstone = name::tombstone(base);
    if !fresh.upload.is_half_pruned() {
        parent.folder.rename_for_good(&format!("{base}.info"), &tombstone)?;
    }
    found(parent.folder.unlink(base))?;
    parent.folder.unlink(&*tombstone)?;
    Ok(Removal::Removed)
}
