//! Reading an upload, and deleting one.

use std::io;

use super::layout::Entry;
use super::{Folders, Record, entry};
use crate::lock::{
    Footprint, InfoDamage, PrunePermit, ReasonToKeep, Upload, UploadId, judge, name,
};
use crate::store::fs::{self, FileType, Stat, found};
use crate::store::{Error, ListedUpload, Removal};

impl Folders {
    /// The upload whose data would have this name.
    pub(super) fn upload_called(&self, name: &str) -> Option<UploadId> {
        let mut suffixes = self.layout.server.upload_files().all().chain([".lock"]);
        let is_another_file = suffixes.any(|suffix| !suffix.is_empty() && name.ends_with(suffix));
        UploadId::new(name).ok().filter(|_| !is_another_file && !name::is_scratch(name))
    }

    fn upload_file(&self, id: &UploadId, suffix: &str) -> io::Result<Option<Stat>> {
        found(self.uploads.stat(&format!("{id}{suffix}")))
    }

    fn tombstone(&self, id: &UploadId) -> io::Result<Option<Stat>> {
        found(self.uploads.stat(&name::tombstone(id.as_str())))
    }
}

pub(super) fn id_of(Entry { folders, name }: &Entry) -> Option<UploadId> {
    // While its data is there, a half-pruned upload is listed by that.
    let entombed = name::under_tombstone(name).filter(|id| folders.uploads.stat(id).is_err());
    folders.upload_called(entombed.unwrap_or(name))
}

pub(super) fn read_listed(entry: Entry) -> Option<ListedUpload> {
    let id = id_of(&entry)?;
    let upload = read(&entry.folders, &id).transpose()?;
    let upload = upload.map_err(|cause| Error::io(format_args!("read {id}"), &cause));
    Some((id, upload))
}

pub(super) fn read(folders: &Folders, id: &UploadId) -> io::Result<Option<Upload>> {
    let Some((upload, _)) = read_with_objection(folders, id)? else { return Ok(None) };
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
    Ok(read_with_objection(folders, id)?.is_some_and(|(again, _)| again == *seen))
}

fn read_with_objection(
    folders: &Folders,
    id: &UploadId,
) -> io::Result<Option<(Upload, Option<ReasonToKeep>)>> {
    if folders.upload_called(id.as_str()).is_none() {
        return Ok(None);
    }
    let server = folders.layout.server;
    let record = server.read_record(&folders.uploads, id)?;
    let data = folders.data(id)?;
    let with_data = |upload, data| fs::with_data(upload, id.to_string(), data);

    let key = server.upload_files().key;
    if (record.is_none() || data.is_none())
        && folders.upload_file(id, key)?.is_none()
        && let Some(tombstone) = folders.tombstone(id)?
    {
        let data = if key.is_empty() { Some(tombstone) } else { data };
        let is_ours = data.is_none_or(|data| data.modified <= tombstone.changed)
            && server.is_tombstone(&folders.uploads, id)?;
        let upload = with_data(Upload::new(Err(InfoDamage::Pruned)), data);
        return Ok(Some((upload, (!is_ours).then_some(ReasonToKeep::NotUnderstood))));
    }
    Ok(match record {
        Some(Record { info, written_at, objection }) => {
            let upload = Upload { info_written_at: Some(written_at), ..Upload::new(info) };
            Some((with_data(upload, data), objection))
        }
        None => data.map(|_| (with_data(Upload::new(Err(InfoDamage::Missing)), data), None)),
    })
}

pub(super) fn footprint(folders: &Folders, id: &UploadId) -> io::Result<Option<Footprint>> {
    // The version comes first, so that a write after it shows as a change.
    let suffixes = folders.layout.server.upload_files().all();
    let files: Vec<_> = suffixes.map(|it| folders.upload_file(id, it)).collect::<Result<_, _>>()?;
    let has_another_type = files.iter().flatten().any(|file| file.file_type != FileType::File);
    let version = fs::version_of(files);
    let Some((upload, objection)) = read_with_objection(folders, id)? else { return Ok(None) };
    let objection = objection.or(has_another_type.then_some(ReasonToKeep::NotUnderstood));
    Ok(Some(Footprint { upload, objection, version }))
}

pub(super) fn prune(folders: &Folders, permit: &PrunePermit) -> io::Result<Removal> {
    let id = permit.id();
    let Some(fresh) = footprint(folders, id)? else { return Ok(Removal::Gone) };
    if !permit.covers(&fresh) {
        return Ok(Removal::Changed);
    }
    let files = folders.layout.server.upload_files();
    let tombstone = name::tombstone(id.as_str());
    if !fresh.upload.is_half_pruned() {
        folders.uploads.rename_for_good(&format!("{id}{}", files.key), &tombstone)?;
    }
    for suffix in files.others {
        found(folders.uploads.unlink(&*format!("{id}{suffix}")))?;
    }
    folders.uploads.unlink(&*tombstone)?;
    Ok(Removal::Removed)
}
