//! Data that more than one upload names. A hook can give an upload any path, even another's data.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use futures::TryStreamExt;
use serde_json::Value;

use super::TusdStore;
use super::entry::UploadFolder;
use super::walk::{Candidate, Walk};
use crate::lock::{Timestamp, Upload, UploadId, is_data_beside, read_json};
use crate::store::fs::{FileType, found};
use crate::store::{Error, LockView, Result};

/// tusd takes a megabyte of headers, which JSON's escapes can make several times as long.
const MAX_INFO_BYTES: usize = 8 << 20;

/// The data that info files name in place of their own. The recorded paths are those of the
/// server's mounts and links, so only their last parts can be compared.
pub(super) struct NamedData {
    file_names: Result<HashSet<String>>,
    read_at: Timestamp,
}

impl TusdStore {
    /// Whether the info of another upload may name this one's data.
    pub(super) async fn is_data_shared(&self, id: &UploadId, upload: &Upload) -> Result<bool> {
        // tusd truncates the data of a new upload, so a reading misses none on data older than itself.
        let margin = self.profile().timing.margin;
        let is_current = |named: &NamedData| upload.last_bytes_at < Some(named.read_at - margin);
        let mut latest = self.root.named_data.lock().await;
        let named = match latest.take().filter(is_current) {
            Some(named) => named,
            None => self.read_named_data().await,
        };
        let file_names = latest.insert(named).file_names.as_ref().map_err(Error::clone)?;
        Ok(file_name(id.as_str()).is_some_and(|name| file_names.contains(name)))
    }

    async fn read_named_data(&self) -> NamedData {
        let read_at = self.clock().earliest();
        let root = self.root.clone();
        let list = move || Walk::over_infos(root);
        let batches = self.worker.scan(self.profile().concurrency, list, read);
        let add = async |mut all: HashSet<String>, batch: Vec<Result<String>>| {
            for name in batch {
                all.insert(name?);
            }
            Ok(all)
        };
        NamedData { file_names: batches.try_fold(HashSet::new(), add).await, read_at }
    }
}

fn read(candidate: Candidate) -> Option<Result<String>> {
    let Candidate { top, path, failure } = candidate;
    let named = failure.map_or_else(|| data_named_by(&top, &path), Err);
    let failed = |cause| {
        let action = format!("read {path}, to learn whether it names another upload's data");
        Error::io(action, &cause).with_hint(
            "nothing is deleted until it can be read; mend it, or move it out of the folder",
        )
    };
    named.map_err(failed).transpose()
}

/// `None` if the info at `path` names the data beside it. Nor does a damaged one, which tusd refuses.
fn data_named_by(top: &UploadFolder, path: &str) -> io::Result<Option<String>> {
    let Some((parent, file)) = found(top.holding(path))? else { return Ok(None) };
    let Some((stat, content)) = found(parent.folder.read(file, MAX_INFO_BYTES))? else {
        return Ok(None);
    };
    let Some(content) = content else {
        let is_an_info = stat.file_type == FileType::File && !parent.has_info(file)?;
        return if is_an_info { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(None) };
    };
    let Ok(info) = read_json::<Value>(&content) else { return Ok(None) };
    let Some(data) = info["Storage"]["Path"].as_str() else { return Ok(None) };
    let recorded_info = info["Storage"]["InfoPath"].as_str();
    let id = path.strip_suffix(".info").unwrap_or(path);
    let is_its_own = is_data_beside(data, recorded_info, id);
    Ok(file_name(data).filter(|_| !is_its_own).map(str::to_owned))
}

fn file_name(path: &str) -> Option<&str> {
    Path::new(path).file_name()?.to_str()
}
