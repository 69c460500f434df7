//! Finds processes that write an upload without a lock, for example after an operator has removed
//! the lock without asking its holder. Such a writer is a problem for the next request, just as a
//! lock is. So we report the writer as an `Artifact`, the type that also describes locks.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Folders;
use crate::lock::{Artifact, Evidence, FileId, Kind, Process, UploadId, judge};

impl Folders {
    /// Returns the upload's entries in the lock folder. If nobody holds the upload's lock but a
    /// process is writing the upload, the result also has an artifact for that writer.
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
        // We saw a writer but no lock, so we check again to be sure that it is not a normal
        // request. A request takes the lock before it opens the data, and closes the data before it
        // unlocks. If the request has just begun, the second check finds its lock. If the request
        // has just ended, the second check finds no writer.
        let mut entries = self.lock_entries(id)?;
        if !entries.iter().any(is_taken) {
            entries.extend(find_writer());
        }
        Ok(entries)
    }

    /// Returns an artifact for each upload that a process on this host is writing without a lock.
    pub(super) fn writers_without_lock(self: &Arc<Self>) -> Vec<Artifact> {
        let ids: BTreeSet<_> = self.written_uploads().into_iter().map(|(id, _)| id).collect();
        let artifacts = ids.iter().filter_map(|id| self.inspect(id).ok()).flatten();
        artifacts.filter(Artifact::is_writer_without_lock).collect()
    }

    /// Returns the uploads that a process on this host has open for writing, each with its data
    /// file.
    pub fn written_uploads(self: &Arc<Self>) -> Vec<(UploadId, FileId)> {
        let Ok(uploads) = self.uploads() else { return Vec::new() };
        let Ok(top) = uploads.folder.own_stat() else { return Vec::new() };
        let layout = &self.root.layout;
        let max_id_parts = if layout.has_nested_ids() { usize::MAX } else { 1 };
        // Takes a file that is open for writing, and returns the upload whose data file it is.
        let upload_at = |(file, path): (FileId, PathBuf)| {
            let path = path.to_string_lossy();
            let path = layout.shape().upload_of(&path)?;
            // The writer may see the upload folder under a different path than we do. So we try the
            // text after each slash as the id.
            let starts = path.rmatch_indices('/').take(max_id_parts);
            let mut ids = starts.flat_map(|(slash, _)| UploadId::new(&path[slash + 1..]));
            let id = ids.find(|id| matches!(self.data(id), Ok(Some(data)) if data.id == file))?;
            layout.is_upload(&uploads, &id).then_some((id, file))
        };
        self.processes
            .written_on(&self.root.uploads.mount, top.id.device)
            .into_iter()
            .filter_map(upload_at)
            .collect()
    }

    /// Returns a process on this host that has the file `data` open for writing.
    pub fn writer_of(&self, data: FileId) -> Option<Process> {
        self.processes.users(data).into_iter().find(Process::is_writing)
    }

    /// Builds the artifact for a writer of the upload. `process` is `None` if we cannot see the
    /// writer's process.
    pub fn writer_artifact(&self, id: &UploadId, process: Option<Process>) -> Artifact {
        let root = &self.root;
        // Every artifact is named by a path relative to the lock folder. A writer has no entry in
        // that folder, so we use the relative path of its data file.
        let data = root.uploads.path.join(root.layout.shape().data_of(id.as_str()));
        let name = pathdiff::diff_paths(&data, &root.locks.path).unwrap_or(data);
        let evidence = Evidence::Writer(process.as_ref().map(|process| process.pid));
        let artifact = Artifact::new(name.to_string_lossy(), evidence, root.clock.earliest());
        Artifact { process: process.map(Box::new), ..artifact.of(id.clone(), Kind::Lock, None) }
    }
}
