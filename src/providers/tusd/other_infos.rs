//! Reasons to keep an upload that show only in the info files of the other uploads.
//!
//! - A hook can give an upload any path, even that of another upload's data.
//! - The server may write this upload in another folder, of which ours is a copy.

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

/// tusd takes a megabyte of headers, which JSON's escapes can make several times as long.
const MAX_INFO_BYTES: usize = 8 << 20;

/// The latest reading of the info files, which serves for many uploads.
pub(super) type LatestReading = tokio::sync::Mutex<Option<Arc<OtherInfos>>>;

/// One reading of all the info files.
pub(super) struct OtherInfos {
    paths: Result<RecordedPaths>,
    read_at: Timestamp,
}

/// The paths in the info files. They are those of the server's mounts, which may not be ours.
#[derive(Default)]
struct RecordedPaths {
    /// The file names of the data that uploads use in place of their own.
    borrowed_data: HashSet<String>,
    /// The upload folder in the newest info file, with that file's time.
    newest_folder: Option<(Timestamp, String)>,
}

/// The paths in one info file.
struct InfoPaths {
    borrowed_data: Option<String>,
    folder: Option<String>,
    written_at: Timestamp,
}

pub(super) async fn objection(
    store: &FolderStore,
    latest: &LatestReading,
    id: &UploadId,
    upload: &Upload,
) -> Result<Option<ReasonToKeep>> {
    let infos = infos_newer_than(store, latest, upload).await;
    let paths = infos.paths.as_ref().map_err(Error::clone)?;
    if file_name(id.as_str()).is_some_and(|name| paths.borrowed_data.contains(name)) {
        return Ok(Some(ReasonToKeep::DataShared));
    }
    let Some((_, newest)) = paths.newest_folder.clone() else { return Ok(None) };
    let path = format!("{id}.info");
    let check = move |folders: &Arc<Folders>, _: &UploadId| {
        let own = paths_in(&folders.uploads()?, &path)?.and_then(|paths| paths.folder);
        Ok(own.is_some_and(|own| own != newest && !is_at(&folders.root, &own)))
    };
    let may_be_a_copy = store.on_upload(id, "read", check).await?;
    Ok(may_be_a_copy.then_some(ReasonToKeep::DataElsewhere))
}

/// tusd truncates the data of a new upload. So if the data is older than our last reading, no
/// upload that was made since then uses it.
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

async fn read_infos(store: &FolderStore) -> OtherInfos {
    let read_at = store.root.clock.earliest();
    let root = store.root.clone();
    let list = move || Walk::new(root.open_uploads()?, |file| file.ends_with(".info"));
    let batches = store.worker.scan(store.root.profile.concurrency, list, read);
    let add = async |mut all: RecordedPaths, batch: Vec<Result<InfoPaths>>| {
        for paths in batch {
            let InfoPaths { borrowed_data, folder, written_at } = paths?;
            all.borrowed_data.extend(borrowed_data);
            all.newest_folder = all.newest_folder.max(folder.map(|it| (written_at, it)));
        }
        Ok(all)
    };
    OtherInfos { paths: batches.try_fold(RecordedPaths::default(), add).await, read_at }
}

fn read(entry: Entry) -> Option<Result<InfoPaths>> {
    let Entry { top, path, failure, .. } = entry;
    let paths = failure.map_or_else(|| paths_in(&top, &path), Err);
    let failed = |cause| {
        let action = format!("read {path}, to learn whether it names another upload's data");
        Error::io(action, &cause).with_hint(
            "nothing is deleted until it can be read; mend it, or move it out of the folder",
        )
    };
    paths.map_err(failed).transpose()
}

/// `None` if the info file at `path` is missing or damaged. tusd does not use a damaged one.
fn paths_in(top: &OpenFolder, path: &str) -> io::Result<Option<InfoPaths>> {
    let Some(parent) = found(top.parent_of(path))? else { return Ok(None) };
    let file = parent.name_of(path);
    let Some((stat, content)) = found(parent.folder.read(file, MAX_INFO_BYTES))? else {
        return Ok(None);
    };
    let Some(content) = content else {
        let is_an_info = stat.file_type == FileType::File && !has_info(&parent, file)?;
        return if is_an_info { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(None) };
    };
    let Ok(info) = read_json::<Value>(&content) else { return Ok(None) };
    let id = path.strip_suffix(".info").unwrap_or(path);
    let recorded_info = info["Storage"]["InfoPath"].as_str();
    let data = info["Storage"]["Path"].as_str();
    let borrowed_data = data.filter(|data| !is_data_beside(data, recorded_info, id));
    let stored = TusdInfo::deserialize(&info).ok();
    Ok(Some(InfoPaths {
        borrowed_data: borrowed_data.and_then(file_name).map(Into::into),
        folder: stored.and_then(|stored| stored.recorded_folder(id).map(Into::into)),
        written_at: stat.modified,
    }))
}

fn file_name(path: &str) -> Option<&str> {
    Path::new(path).file_name()?.to_str()
}
