//! `uploads/<id>/`, which is read and never written or locked, and the state of the folders.

use std::io;

use super::layout::Layout;
use crate::lock::{Ailment, InfoDamage, Upload, UploadId, UploadInfo, name};
use crate::store::fs::{self, FileType, Folder, ServerUser, found};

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
pub(super) fn server_user(layout: &Layout, id: Option<&UploadId>) -> Option<ServerUser> {
    let upload = id.and_then(|id| layout.open_upload(id).ok());
    let folder = upload.or_else(|| Folder::open(&layout.storage.join("uploads")).ok());
    let made = folder.and_then(|folder| folder.own_stat().ok());
    ServerUser::infer(layout.server_user.as_ref(), made.as_slice())
}

pub(super) fn ailment(layout: &Layout, id: &UploadId) -> io::Result<Option<Ailment>> {
    let (path, folder) = layout.nearest_folder()?;
    let stat = folder.own_stat()?;
    let lease =
        found(folder.stat(&*name::lock(id)))?.filter(|lease| lease.file_type == FileType::Folder);
    let user = server_user(layout, Some(id)).unwrap_or_else(|| ServerUser::owning(&stat));
    let obstacle =
        user.obstacle(path, &stat).or_else(|| user.obstacle(&path.join(name::lock(id)), &lease?));
    fs::ailment(&folder, obstacle)
}
