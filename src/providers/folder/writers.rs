//! Processes that write an upload without a lock, as after a forced release. Such a writer is in the
//! way of the next request just as a lock is, so we report it as an artifact.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Folders;
use crate::lock::{Artifact, Evidence, FileId, Kind, Process, UploadId, judge};

impl Folders {
    /// The upload's entries in the lock folder. If none of them may be a held lock, and a process is
    /// writing the upload, that writer is added.
    pub fn inspect(self: &Arc<Self>, id: &UploadId) -> io::Result<Vec<Artifact>> {
        let policy = self.root.profile.policy();
        let is_taken = |entry: &Artifact| {
            let verdict = judge(entry, entry.seen_at, &policy);
            verdict.blocks || verdict.has_holder
        };
        let find_writer = || self.root.lock_files.find_writer(self, id);
        let entries = self.lock_entries(id)?;
        if entries.iter().any(is_taken) || find_writer().is_none() {
            return Ok(entries);
        }
        // A request takes the lock before it opens the data, and closes the data before it unlocks.
        // So if the request has just begun, a second look shows its lock. If it has just ended, a
        // second look shows no writer.
        let mut entries = self.lock_entries(id)?;
        if !entries.iter().any(is_taken) {
            entries.extend(find_writer());
        }
        Ok(entries)
    }

    /// Every process of this host that writes an upload of this store without a lock.
    pub(super) fn writers_without_lock(self: &Arc<Self>) -> Vec<Artifact> {
        let ids: BTreeSet<_> = self.written_uploads().into_iter().map(|(id, _)| id).collect();
        let artifacts = ids.iter().filter_map(|id| self.inspect(id).ok()).flatten();
        artifacts.filter(Artifact::is_writer_without_lock).collect()
    }

    /// The uploads that a process of this host has open for writing, each with its data file.
    pub fn written_uploads(self: &Arc<Self>) -> Vec<(UploadId, FileId)> {
        let Ok(uploads) = self.uploads() else { return Vec::new() };
        let Ok(top) = uploads.folder.own_stat() else { return Vec::new() };
        let layout = &self.root.layout;
        let most_parts = if layout.has_nested_ids() { usize::MAX } else { 1 };
        let upload_at = |(file, path): (FileId, PathBuf)| {
            let path = path.to_string_lossy();
            let path = layout.shape().upload_of(&path)?;
            // The writer may know the folder by another path, so the id can start after any slash.
            let starts = path.rmatch_indices('/').take(most_parts);
            let mut ids = starts.flat_map(|(slash, _)| UploadId::new(&path[slash + 1..]));
            let id = ids.find(|id| matches!(self.data(id), Ok(Some(data)) if data.id == file))?;
            layout.is_upload(&uploads, &id).then_some((id, file))
        };
        self.processes.written_on(top.id.device).into_iter().filter_map(upload_at).collect()
    }

    /// The process of this host that has the file `data` open for writing.
    pub fn writer_of(&self, data: FileId) -> Option<Process> {
        self.processes.users(data).into_iter().find(Process::is_writing)
    }

    /// The artifact for a writer of the upload. `process` is `None` if we cannot see that writer.
    pub fn writer_artifact(&self, id: &UploadId, process: Option<Process>) -> Artifact {
        let root = &self.root;
        // Like the name of every artifact, this name is a path from the lock folder.
        let data = root.uploads.path.join(root.layout.shape().data_of(id.as_str()));
        let name = pathdiff::diff_paths(&data, &root.locks.path).unwrap_or(data);
        let evidence = Evidence::Writer(process.as_ref().map(|process| process.pid));
        let artifact = Artifact::new(name.to_string_lossy(), evidence, root.clock.earliest());
        Artifact { process: process.map(Box::new), ..artifact.of(id.clone(), Kind::Lock, None) }
    }
}
