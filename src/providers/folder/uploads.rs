//! Reads and lists the uploads of a folder, without taking any lock.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::{Entry, FolderStore, Folders, not_an_id};
use crate::error::{Batches, Error, Result};
use crate::lock::{DataFile, Upload, UploadId, UploadInfo};
use crate::store::{ListedUpload, Uploads};
use crate::sys::{FileType, Stat, found};

#[async_trait]
impl Uploads for FolderStore {
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let read = |folders: &Arc<Folders>, id: &UploadId| {
            let Some(uploads) = found(folders.uploads())? else { return Ok(None) };
            folders.root.layout.read(&uploads, id)
        };
        self.on_upload(id, "read", read).await
    }

    /// Lists the ids of all uploads. Skips names that are not valid UTF-8.
    fn upload_ids(&self, _start: &str) -> Batches<UploadId> {
        let root = self.root.clone();
        let id_of = |entry: Entry| entry.top.root().layout.id_of(&entry).filter(|_| entry.is_text);
        let threads = 1;
        self.worker.scan(threads, move || root.layout.list(root.open_uploads()?), id_of)
    }

    fn uploads(&self, concurrency: usize) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let root = self.root.clone();
        self.worker.scan(concurrency, move || root.layout.list(root.open_uploads()?), read_listed)
    }
}

/// Reads the upload that a listed entry represents, and returns its id with the upload or the read
/// error. Returns `None` if the entry does not represent an upload.
fn read_listed(mut entry: Entry) -> Option<ListedUpload> {
    let (id, upload) = match entry.failure.take() {
        // We cannot list the uploads in a subfolder that cannot be opened. So we report one error,
        // with the subfolder's path as the id.
        Some(cause) => (
            UploadId::new(&entry.path).unwrap_or_else(|_| UploadId::standing_for(&entry.path)),
            Err(cause),
        ),
        None if let Some(why) = why_it_has_no_id(&entry) => {
            (UploadId::standing_for(&entry.path), Err(not_an_id(why)))
        }
        None if !entry.is_text => return None,
        None => entry.top.root().layout.read_listed(&entry)?,
    };
    let folder = entry.top.root().uploads.path.display();
    let upload = upload.map_err(|cause| Error::io(format_args!("read {id} in {folder}"), &cause));
    Some((id, upload))
}

/// If `entry` is the info file of an upload whose id we cannot use, says what is wrong with that
/// id.
fn why_it_has_no_id(entry: &Entry) -> Option<String> {
    let layout = &entry.top.root().layout;
    let suffix = layout.shape().suffixes().next().filter(|_| layout.has_nested_ids())?;
    let name = entry.path.strip_suffix(suffix)?;
    match UploadId::new(name) {
        _ if !entry.is_text => Some("it is not valid UTF-8".into()),
        id => id.err().map(|why| why.to_string()),
    }
}

/// Adds the size, modification time and identity of the data file to `upload`. `name` is the path
/// of that file, and `data` is `None` if the file is missing. The data file shows the real
/// progress: it grows as bytes arrive, but the info file is not updated before the request ends.
pub fn with_data(upload: Upload, name: String, data: Option<Stat>) -> Upload {
    // A concatenation is an upload that joins other uploads. The bytes stay in those other uploads,
    // so the concatenation's own data file does not show the progress.
    let is_elsewhere = upload.info.as_ref().is_ok_and(|info| info.is_concatenation);
    let data = data.filter(|data| data.file_type == FileType::File && !is_elsewhere);
    // Some servers create the data file only when the first bytes arrive.
    let must_have_data = |info: &UploadInfo| {
        !info.is_concatenation && !info.is_a_duplicate && info.offset != Some(0)
    };
    Upload {
        has_no_data: data.is_none() && upload.info.as_ref().is_ok_and(must_have_data),
        data_size: data.map(|data| data.size),
        last_bytes_at: data.map(|data| data.modified),
        data_file: data.map(|data| DataFile { id: data.id, name }),
        ..upload
    }
}
