//! The entries among the locks. That folder may hold the uploads too, so only a name that ends in
//! `.lock`, or a scratch file of ours, counts.

use std::collections::BTreeSet;
use std::io;

use super::Folders;
use super::layout::Entry;
use crate::lock::{Artifact, Evidence, Kind, Permit, Process, UploadId, name};
use crate::store::Removal;
use crate::sys::host::{stray_writer, with_stray_writer};
use crate::sys::{self, FileRemoval, FileType, Stat, found};

impl Folders {
    pub fn artifact(&self, name: &str, evidence: Evidence, stat: &Stat) -> Artifact {
        let seen_at = self.layout.clock.earliest();
        Artifact::new(name, evidence, seen_at).written(stat.modified, stat.version())
    }

    /// Something else where the upload's lock would go.
    pub fn foreign(&self, id: &UploadId, stat: &Stat, blocks: bool) -> Artifact {
        let evidence = Evidence::Foreign { what: stat.describe(), blocks };
        self.artifact(&name::lock(id), evidence, stat).of(id.clone(), Kind::Foreign, None)
    }

    /// The process on this host that has the upload's data open to write.
    pub fn writer(&self, data: &Stat) -> Option<Process> {
        self.processes.users(data.id).into_iter().find(Process::is_writing)
    }

    /// `None` if there is no such entry.
    pub fn read_entry(&self, name: &str) -> Option<Artifact> {
        let (stem, kind) = match name::split(name)? {
            (stem, Kind::Lock) => (stem, Kind::Lock),
            (stem, Kind::Stop) if name::is_scratch(stem) => (stem, Kind::Leftover),
            _ => return None,
        };
        let id = UploadId::new(stem).ok()?;
        let unreadable = |cause| {
            Some(sys::unreadable(name, &cause, &self.layout.clock).of(id.clone(), kind, None))
        };
        found(self.read(name, &id, kind)).unwrap_or_else(unreadable)
    }

    fn read(&self, name: &str, id: &UploadId, kind: Kind) -> io::Result<Artifact> {
        let stat = self.locks()?.stat(name)?;
        if kind == Kind::Leftover {
            return Ok(self.artifact(name, Evidence::Marker, &stat).of(id.clone(), kind, None));
        }
        if stat.file_type != FileType::File {
            return Ok(self.foreign(id, &stat, true));
        }
        self.layout.server.read_lock(self, id)
    }

    fn stray_writer(&self, id: &UploadId) -> Option<Artifact> {
        let writer = self.writer(&self.data(id).ok()??)?;
        let layout = &self.layout;
        let data = layout.uploads.path.join(id.as_str());
        let from_locks = pathdiff::diff_paths(data, &layout.locks.path)?;
        let name = from_locks.to_string_lossy().into_owned();
        Some(stray_writer(id, name, Some(writer), layout.clock.earliest()))
    }
}

pub(super) fn read_listed(entry: Entry) -> Option<Artifact> {
    entry.folders.read_entry(&entry.name)
}

/// The upload's lock, and a writer that it does not stand for.
pub(super) fn inspect(folders: &Folders, id: &UploadId) -> io::Result<Vec<Artifact>> {
    let policy = folders.layout.profile.policy();
    let read_lock = || Ok(Vec::from_iter(folders.read_entry(&name::lock(id))));
    with_stray_writer(&policy, read_lock, || folders.stray_writer(id))
}

/// The writers on this host that no lock stands for.
pub(super) fn strays(folders: &Folders) -> Vec<Artifact> {
    let Ok(uploads) = folders.uploads.own_stat() else { return Vec::new() };
    let written = folders.processes.written_on(uploads.id.device);
    let names = written.iter().filter_map(|(_, path)| path.file_name()?.to_str());
    let ids: BTreeSet<_> = names.filter_map(|name| folders.upload_called(name)).collect();
    let artifacts = ids.iter().filter_map(|id| inspect(folders, id).ok()).flatten();
    artifacts.filter(Artifact::is_writer_without_lock).collect()
}

pub(super) fn remove(folders: &Folders, permit: &Permit) -> io::Result<FileRemoval> {
    let judged = permit.artifact();
    if let (Kind::Lock, Some(id)) = (judged.kind, &judged.id) {
        let file_removal = found(folders.layout.server.remove(folders, id, permit))?;
        return Ok(file_removal.unwrap_or(Removal::Gone.into()));
    }
    remove_by_name(folders, permit).map(FileRemoval::from)
}

fn remove_by_name(folders: &Folders, permit: &Permit) -> io::Result<Removal> {
    let judged = permit.artifact();
    let Some(fresh) = folders.read_entry(&judged.name) else { return Ok(Removal::Gone) };
    if !permit.covers(&fresh) {
        return Ok(Removal::Changed);
    }
    let locks = folders.locks()?;
    let name = judged.name.as_str();
    let is_folder = locks.stat(name).is_ok_and(|stat| stat.file_type == FileType::Folder);
    sys::removal(if is_folder { locks.rmdir(name) } else { locks.unlink(name) })
}
