//! Reading an upload.

use std::io;

use super::layout::Entry;
use super::{Folders, entry};
use crate::lock::{InfoDamage, Upload, UploadId, judge, name};
use crate::store::{Error, ListedUpload};
use crate::sys::{self, Record, UploadEntries};

impl Folders {
    /// The upload whose data would have this name.
    pub(super) fn upload_called(&self, name: &str) -> Option<UploadId> {
        let mut suffixes = self.layout.server.shape().suffixes().chain([".lock"]);
        let is_another_file = suffixes.any(|suffix| name.ends_with(suffix));
        UploadId::new(name).ok().filter(|_| !is_another_file && !name::is_scratch(name))
    }

    /// What the server has written about the upload.
    pub fn record(&self, id: &UploadId) -> io::Result<Option<Record>> {
        let server = self.layout.server;
        server.read_record(&self.uploads, id, &server.shape().key_of(id.as_str()))
    }

    pub(super) fn entries<'a>(
        &'a self,
        id: &'a UploadId,
    ) -> UploadEntries<'a, impl Fn(&str) -> io::Result<Option<Record>>> {
        let server = self.layout.server;
        UploadEntries {
            folder: &self.uploads,
            name: id.as_str(),
            shape: server.shape(),
            read_record: move |key: &str| server.read_record(&self.uploads, id, key),
        }
    }
}

pub(super) fn id_of(Entry { folders, name }: &Entry) -> Option<UploadId> {
    // While the data has its own name, the upload is listed by that name.
    let moved = name::before_the_prune(name).filter(|id| folders.uploads.stat(id).is_err());
    folders.upload_called(moved.unwrap_or(name))
}

pub(super) fn read_listed(entry: Entry) -> Option<ListedUpload> {
    let id = id_of(&entry)?;
    let upload = read(&entry.folders, &id).transpose()?;
    let upload = upload.map_err(|cause| Error::io(format_args!("read {id}"), &cause));
    Some((id, upload))
}

pub(super) fn read(folders: &Folders, id: &UploadId) -> io::Result<Option<Upload>> {
    let Some(upload) = read_files(folders, id)? else { return Ok(None) };
    let mends_it = folders.layout.profile.server.mends_its_offset;
    let mismatch = upload.apparent_mismatch().filter(|_| !mends_it);
    if mismatch.is_some() && is_at_rest(folders, id, &upload)? {
        return Ok(Some(Upload { mismatch, ..upload }));
    }
    Ok(Some(upload))
}

/// Whether there was a moment with no request at which the upload was as it was `seen`.
fn is_at_rest(folders: &Folders, id: &UploadId, seen: &Upload) -> io::Result<bool> {
    let policy = folders.layout.profile.policy();
    let locks = entry::inspect(folders, id)?;
    if locks.iter().any(|lock| judge(lock, lock.seen_at, &policy).has_holder) {
        return Ok(false);
    }
    Ok(read_files(folders, id)?.is_some_and(|again| again == *seen))
}

fn read_files(folders: &Folders, id: &UploadId) -> io::Result<Option<Upload>> {
    if folders.upload_called(id.as_str()).is_none() {
        return Ok(None);
    }
    let record = folders.record(id)?;
    let data = folders.data(id)?;
    if (record.is_none() || data.is_none())
        && let Some(upload) = folders.entries(id).left_by_a_prune()?
    {
        return Ok(Some(upload));
    }
    let upload = match record {
        Some(Record { info, written_at, .. }) => {
            Upload { info_written_at: Some(written_at), ..Upload::new(info) }
        }
        None if data.is_some() => Upload::new(Err(InfoDamage::Missing)),
        None => return Ok(None),
    };
    Ok(Some(sys::with_data(upload, id.to_string(), data)))
}
