//! Reading `uploads/<id>/`, without a lock, and the state of the folders.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use super::layout::Layout;
use super::prune;
use crate::lock::{BlindSpot, InfoDamage, Trouble, Upload, UploadId, UploadInfo, Workaround, name};
use crate::providers::java::info;
use crate::store::{Address, Error, ListedUpload, Result};
use crate::sys::{self, FileType, Folder, FolderPath, Sample, Stat, found};

pub(super) fn read(layout: &Layout, id: &UploadId) -> io::Result<Option<Upload>> {
    found(layout.uploads.open())?.map_or(Ok(None), |uploads| read_in(&uploads, id))
}

pub(super) fn read_in(uploads: &Folder, id: &UploadId) -> io::Result<Option<Upload>> {
    let Some(folder) = found(uploads.descend(id.as_str()))? else {
        return prune::entries(uploads, id).left_by_a_prune();
    };
    let (stat, content) = found(folder.read("info", UploadInfo::MAX_BYTES))?.unzip();
    let info = match content {
        Some(Some(bytes)) => info::parse(&bytes),
        Some(None) => Err(InfoDamage::Oversized),
        None => Err(InfoDamage::Missing),
    };
    let upload = Upload { info_written_at: stat.map(|stat| stat.modified), ..Upload::new(info) };
    Ok(Some(sys::with_data(upload, data_name(id), found(folder.stat("data"))?)))
}

/// The path of an upload's data below `uploads/`.
pub(super) fn data_name(id: &UploadId) -> String {
    format!("{id}/data")
}

/// A name in `uploads/`.
pub(super) struct Entry {
    uploads: Arc<Folder>,
    name: OsString,
}

pub(super) fn list(layout: &Layout) -> Result<impl Iterator<Item = Result<Option<Entry>>> + use<>> {
    let path = layout.uploads.path.clone();
    let failed = move |cause| Error::io(format_args!("list {}", path.display()), &cause);
    let uploads = found(layout.uploads.open()).map_err(&failed)?;
    let uploads = Arc::new(uploads.ok_or_else(Error::shows_no_uploads)?);
    let names = uploads.names().map_err(&failed)?;
    let entry = move |name| Some(Entry { uploads: uploads.clone(), name });
    Ok(names.map(move |name| name.map(&entry).map_err(&failed)))
}

impl Entry {
    pub fn id(&self) -> Option<UploadId> {
        let listed = self.name.to_str().filter(|name| *name != "lost+found")?;
        // A new upload with the same id is listed by its own name.
        let moved = name::before_the_prune(listed).filter(|id| self.uploads.stat(id).is_err());
        UploadId::new(moved.unwrap_or(listed)).ok()
    }

    pub fn read(self) -> Option<ListedUpload> {
        let id = self.id()?;
        let upload = read_in(&self.uploads, &id).transpose()?;
        let upload = upload.map_err(|cause| Error::io(format_args!("read uploads/{id}"), &cause));
        Some((id, upload))
    }
}

/// Another server's folder is often called `uploads`, and its parent then passes for a storage path.
pub(super) fn blind_spot(layout: &Layout) -> Option<BlindSpot> {
    let of_another_server = |at: &FolderPath| {
        let (server, address) = layout.registry.recognise(&Sample::take(at).ok()?)?;
        let why = format!(
            "{} is {server}'s folder, whose locks show only as {address}",
            at.path.display()
        );
        (!matches!(address, Address::Disk(_))).then_some((why, address))
    };
    let (why, right) = [&layout.uploads, &layout.locks].into_iter().find_map(of_another_server)?;
    Some(BlindSpot { why, workaround: Workaround::OpenAs(right.to_string()) })
}

/// Servers make `uploads/`, and a folder in it for each upload.
pub(super) fn made_by_server(layout: &Layout, id: Option<&UploadId>) -> Option<Stat> {
    let upload = id.and_then(|id| layout.open_upload(id).ok());
    let folder = upload.or_else(|| layout.uploads.open().ok());
    folder?.own_stat().ok()
}

pub(super) fn trouble(layout: &Layout, id: &UploadId) -> io::Result<Option<Trouble>> {
    let (FolderPath { path, .. }, folder) = layout.nearest_folder()?;
    let stat = folder.own_stat()?;
    let lease =
        found(folder.stat(&name::lock(id)))?.filter(|lease| lease.file_type == FileType::Folder);
    let user = layout.user_finder.guess(made_by_server(layout, Some(id)).as_slice(), &stat);
    let of_the_lease = || user.trouble_with(&path.join(name::lock(id)), &lease?);
    Ok(sys::trouble(path, &folder, &user)?.or_else(of_the_lease))
}
