//! Looks in the info files of all other uploads for a reason not to prune (delete) an upload:
//!
//! - A tusd hook (the application's own code) can give an upload any data path, even the path of
//!   another upload's data.
//! - Our folder may be a copy, and the server may still write this upload in the original folder.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::Value;

use super::TusdInfo;
use super::info::is_data_beside;
use super::names::{has_info, is_at};
use crate::lock::{ReasonToKeep, Timestamp, Upload, UploadId, read_json};
use crate::providers::folder::{Entry, FolderStore, Folders, OpenFolder, Walk};
use crate::store::{Error, Result};
use crate::sys::{FileType, found};

/// The largest info file that we read. tusd accepts a megabyte of request headers and stores their
/// metadata in the info file, where JSON escapes can make the text several times as long.
const MAX_INFO_BYTES: usize = 8 << 20;

/// The cached result of reading all info files. The result is reused for many uploads.
pub(super) type LatestReading = tokio::sync::Mutex<Option<Arc<OtherInfos>>>;

/// The result of reading all the info files once.
pub(super) struct OtherInfos {
    paths: Result<RecordedPaths>,
    read_at: Timestamp,
}

/// The paths that are recorded in the info files. These paths are valid on the server, whose mounts
/// may differ from ours.
#[derive(Default)]
struct RecordedPaths {
    /// The file names of all data files that are not at the default path for their upload.
    custom_data_names: HashSet<String>,
    /// The modification time of the newest info file, and the upload folder that is recorded in it.
    newest_folder: Option<(Timestamp, String)>,
}

/// The paths in one info file.
struct InfoPaths {
    /// The name of the upload's data file, if that file is not at the default path.
    custom_data_name: Option<String>,
    /// The path of the upload folder, as the server sees it.
    folder: Option<String>,
    written_at: Timestamp,
}

/// Returns a reason to keep the upload `id` if another upload may use its data file, or if our
/// files may be only a copy.
pub(super) async fn objection(
    store: &FolderStore,
    latest: &LatestReading,
    id: &UploadId,
    upload: &Upload,
) -> Result<Option<ReasonToKeep>> {
    let infos = infos_newer_than(store, latest, upload).await;
    let paths = infos.paths.as_ref().map_err(Error::clone)?;
    if file_name(id.as_str()).is_some_and(|name| paths.custom_data_names.contains(name)) {
        return Ok(Some(ReasonToKeep::DataShared));
    }
    // The newest info file shows which folder the server uses now. Our files may be a copy if this
    // upload was created in a folder that is neither that one nor ours.
    let newest = paths.newest_folder.as_ref().map(|(_, folder)| folder);
    let created_in = upload.info.as_ref().ok().and_then(|info| info.created_in.as_ref());
    let Some((_, folder)) = newest.zip(created_in).filter(|(newest, its)| newest != its) else {
        return Ok(None);
    };
    let folder = folder.clone();
    let check = move |folders: &Arc<Folders>, _: &UploadId| Ok(!is_at(&folders.root, &folder));
    let may_be_a_copy = store.on_upload(id, "read", check).await?;
    Ok(may_be_a_copy.then_some(ReasonToKeep::DataElsewhere))
}

/// Returns the recorded paths of all info files. Uses the cached result in `latest` if it is newer
/// than the last write to `upload`. Otherwise reads the files again.
///
/// The cache is safe to use because tusd truncates the data file when it creates an upload. So if
/// the data file has not changed since we read the info files, no newer upload uses that file.
async fn infos_newer_than(
    store: &FolderStore,
    latest: &LatestReading,
    upload: &Upload,
) -> Arc<OtherInfos> {
    let margin = store.root.profile.timing.margin;
    let mut latest = latest.lock().await;
    match latest.as_ref().filter(|it| upload.last_bytes_at < Some(it.read_at - margin)) {
        Some(infos) => infos.clone(),
        None => latest.insert(Arc::new(read_infos(store).await)).clone(),
    }
}

/// Reads every info file in the upload folder, and collects the paths that they record.
async fn read_infos(store: &FolderStore) -> OtherInfos {
    let read_at = store.root.clock.earliest();
    let root = store.root.clone();
    let list = move || Walk::new(root.open_uploads()?, |file| file.ends_with(".info"));
    let batches = store.worker.scan(store.root.profile.concurrency, list, read);
    let add = async |mut all: RecordedPaths, batch: Vec<Result<InfoPaths>>| {
        for paths in batch {
            let InfoPaths { custom_data_name, folder, written_at } = paths?;
            all.custom_data_names.extend(custom_data_name);
            all.newest_folder = all.newest_folder.max(folder.map(|it| (written_at, it)));
        }
        Ok(all)
    };
    OtherInfos { paths: batches.try_fold(RecordedPaths::default(), add).await, read_at }
}

/// Reads the paths in one listed info file. Returns `None` if the file is missing or damaged. An
/// error gets a hint that tells the operator how to continue the prune.
fn read(entry: Entry) -> Option<Result<InfoPaths>> {
    let Entry { top, path, failure, .. } = entry;
    let paths = failure.map_or_else(|| paths_in(&top, &path), Err);
    let failed = |cause| {
        let action = format!("read {path}, to learn whether it names another upload's data");
        Error::io(action, &cause).with_hint(
            "nothing is deleted until that file can be read; repair it, or move it out of the folder",
        )
    };
    paths.map_err(failed).transpose()
}

/// Reads the paths in the info file at `path`. Returns `None` if the file is missing or damaged. A
/// damaged file can be ignored, because tusd does not use it.
fn paths_in(top: &OpenFolder, path: &str) -> io::Result<Option<InfoPaths>> {
    let Some(parent) = found(top.parent_of(path))? else { return Ok(None) };
    let file = parent.name_of(path);
    let Some((stat, content)) = found(parent.folder.read(file, MAX_INFO_BYTES))? else {
        return Ok(None);
    };
    let Some(content) = content else {
        // The entry is too large, or is not a regular file. We can ignore it if it is not a file,
        // or if it is the data of an upload whose id ends in `.info`.
        let is_an_info = stat.file_type == FileType::File && !has_info(&parent, file)?;
        return if is_an_info { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(None) };
    };
    let Ok(info) = read_json::<Value>(&content) else { return Ok(None) };
    let id = path.strip_suffix(".info").unwrap_or(path);
    let recorded_info = info["Storage"]["InfoPath"].as_str();
    let data = info["Storage"]["Path"].as_str();
    let custom_data_name = data.filter(|data| !is_data_beside(data, recorded_info, id));
    let stored = TusdInfo::deserialize(&info).ok();
    Ok(Some(InfoPaths {
        custom_data_name: custom_data_name.and_then(file_name).map(Into::into),
        folder: stored.and_then(|stored| stored.recorded_folder(id).map(Into::into)),
        written_at: stat.modified,
    }))
}

fn file_name(path: &str) -> Option<&str> {
    Path::new(path).file_name()?.to_str()
}
