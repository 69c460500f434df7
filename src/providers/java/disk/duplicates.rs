//! Finds the uploads that were deleted, but whose data tus-java-server 2.x keeps.
//!
//! With deduplication, the server stores equal uploads only once. The first of them is the
//! *parent*, and has the data. When a client deletes the parent, the server removes only its info
//! file. It records that in `checksums/<algorithm>/<digest>/`, with a file `parent-deleted` beside
//! the file `parent` that has the parent's id.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::lock::UploadId;
use crate::providers::folder::Root;
use crate::sys::{Folder, FolderPath, found};

/// How long we reuse one reading of the index. Reading it takes time for every stored content.
const REUSE_FOR: Duration = Duration::from_secs(30);
/// The largest `parent` file that we read. The file has only an id.
const MAX_ID_BYTES: usize = 512;

/// The ids of the deleted parents, and when we read them.
#[derive(Default)]
pub(super) struct DeletedParents(Mutex<Option<(Instant, HashSet<String>)>>);

impl DeletedParents {
    /// Whether `id` is a deleted parent. Call this only for an upload that has no info file.
    pub fn contains(&self, root: &Root, id: &UploadId) -> io::Result<bool> {
        let mut latest = self.0.lock();
        let reading = match latest.take().filter(|(read_at, _)| read_at.elapsed() < REUSE_FOR) {
            Some(reading) => reading,
            None => {
                let ids = read_index(root)?;
                (Instant::now(), ids)
            }
        };
        Ok(latest.insert(reading).1.contains(id.as_str()))
    }
}

/// Reads the id of every deleted parent.
fn read_index(root: &Root) -> io::Result<HashSet<String>> {
    let path = root.uploads.path.with_file_name("checksums");
    let mut ids = HashSet::new();
    let Some(index) = found(FolderPath { path, ..root.uploads.clone() }.open())? else {
        return Ok(ids);
    };
    for algorithm in subfolders(&index)? {
        for digest in subfolders(&algorithm)?.filter(|it| it.stat("parent-deleted").is_ok()) {
            let id = found(digest.read("parent", MAX_ID_BYTES))?.and_then(|(_, content)| content);
            ids.extend(id.map(|id| String::from_utf8_lossy(&id).trim().to_owned()));
        }
    }
    Ok(ids)
}

/// Opens each folder in `parent`, and skips the other entries.
fn subfolders(parent: &Folder) -> io::Result<impl Iterator<Item = Folder>> {
    Ok(parent.names()?.filter_map(|name| parent.open_folder(name.ok()?.to_str()?).ok()))
}
