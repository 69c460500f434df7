//! `uploads/<id>/`, which is read and never written or locked, and the state of the folders.

use std::io;

use super::layout::Layout;
use crate::lock::{Ailment, InfoDamage, Upload, UploadId, UploadInfo, name};
use crate::store::fs::{self, FileType, Folder, Stat, found};

pub(super) fn read(layout: &Layout, id: &UploadId) -> io::Result<Option<Upload>> {
    let Some(folder) = found(layout.open_upload(id))? else { return Ok(None) };
    let info = match found(folder.read("info", UploadInfo::MAX_BYTES))? {
        Some((_, Some(bytes))) => UploadInfo::parse_java(&bytes),
        Some((_, None)) => Err(InfoDamage::Oversized),
        None => Err(InfoDamage::Missing),
    };
    Ok(Some(fs::with_data(Upload::new(info), found(folder.stat("data"))?)))
}

/// Servers make `uploads/`, and a folder in it for each upload.
pub(super) fn made_by_server(layout: &Layout, id: Option<&UploadId>) -> Option<Stat> {
    let upload = id.and_then(|id| layout.open_upload(id).ok());
    let folder = upload.or_else(|| Folder::open(&layout.storage.join("uploads")).ok());
    folder?.own_stat().ok()
}

pub(super) fn ailment(layout: &Layout, id: &UploadId) -> io::Result<Option<Ailment>> {
    let (path, folder) = layout.nearest_folder()?;
    let stat = folder.own_stat()?;
    let lease =
        found(folder.stat(&*name::lock(id)))?.filter(|lease| lease.file_type == FileType::Folder);
    let user = layout.user_finder.guess(made_by_server(layout, Some(id)).as_slice(), &stat);
    let obstacle =
        user.obstacle(path, &stat).or_else(|| user.obstacle(&path.join(name::lock(id)), &lease?));
    fs::ailment(&folder, obstacle)
}
