//! The layout of a server that keeps each upload as a few files in one folder: the data file
//! `<id>`, and other files that are named `<id>` plus a suffix.

use std::io;

use super::{OpenFolder, Record, Shape, UploadLayout};
use crate::lock::{InfoDamage, Upload, UploadId, judge, name};
use crate::sys::{FileType, Folder, Stat};

/// An [`UploadLayout`] without subfolders. The servers tuspyserver and tusdotnet use this layout.
pub struct FlatLayout {
    /// Which files make up one upload.
    pub shape: Shape,
    /// Reads what the server has recorded about an upload. See [`UploadLayout::read_record`].
    pub read_record: fn(&Folder, &UploadId, &str) -> io::Result<Option<Record>>,
}

impl UploadLayout for FlatLayout {
    fn shape(&self) -> Shape {
        self.shape
    }

    /// Whether `id` can be the name of an upload's data file. Returns false for an upload's other
    /// files, for lock files, and for tuslock's temporary files.
    fn is_upload(&self, _: &OpenFolder, id: &UploadId) -> bool {
        let mut suffixes = self.shape.suffixes().chain([".lock"]);
        !suffixes.any(|suffix| id.as_str().ends_with(suffix))
            && !id.is_hidden()
            && !name::is_scratch(id.as_str())
    }

    /// Reads one upload. A mismatch between the data size and the saved offset is reported only if
    /// the server does not repair the offset itself, and no request is running.
    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
        let Some(upload) = self.read_files(uploads, id)? else { return Ok(None) };
        let repairs_its_offset = uploads.root().profile.server.repairs_its_offset;
        let mismatch = upload.apparent_mismatch().filter(|_| !repairs_its_offset);
        if mismatch.is_some() && self.is_idle(uploads, id, &upload)? {
            return Ok(Some(Upload { mismatch, ..upload }));
        }
        Ok(Some(upload))
    }

    fn read_record(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>> {
        (self.read_record)(&parent.folder, id, key)
    }

    fn made_by_server(&self, uploads: &OpenFolder, _: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        let is_part_of_an_upload = |name: &str| {
            let has_beside_it = |suffix| uploads.folder.stat(&format!("{name}{suffix}")).is_ok();
            self.shape.suffixes().any(|suffix| name.ends_with(suffix) || has_beside_it(suffix))
        };
        uploads.sample(FileType::File, is_part_of_an_upload)
    }
}

impl FlatLayout {
    /// Returns true if no request holds the upload's lock, and the upload still equals `seen`.
    ///
    /// Only then is a mismatch between the data size and the saved offset a real problem. During a
    /// request, the data is always ahead of the saved offset.
    fn is_idle(&self, uploads: &OpenFolder, id: &UploadId, seen: &Upload) -> io::Result<bool> {
        let policy = uploads.root().profile.policy();
        let locks = uploads.folders.inspect(id)?;
        if locks.iter().any(|lock| judge(lock, lock.seen_at, &policy).has_holder) {
            return Ok(false);
        }
        Ok(self.read_files(uploads, id)?.is_some_and(|again| again == *seen))
    }

    /// Reads what the server has recorded about the upload, and looks up its data file. Does not
    /// compare the data size with the saved offset. Returns `None` if there is no such upload.
    fn read_files(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
        if !self.is_upload(uploads, id) {
            return Ok(None);
        }
        let record = (self.read_record)(&uploads.folder, id, &self.shape.key_of(id.as_str()))?;
        let data = uploads.folders.data(id)?;
        // A file may be missing because a prune (the deletion of abandoned uploads) renamed it.
        if (record.is_none() || data.is_none())
            && let Some(upload) = uploads.entries_of(id).left_by_a_prune()?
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
        Ok(Some(super::with_data(upload, id.to_string(), data)))
    }
}
