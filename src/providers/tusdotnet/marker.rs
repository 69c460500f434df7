//! The lock: an empty file, which is made exclusively and unlinked at the end of the request.
//!
//! It names no holder and never expires, so a crash leaves its upload blocked for ever. Only the
//! `flock` that a PATCH has on the data shows a request. Testing that lock could fail the PATCH.

use std::fs::File;
use std::io;

use super::sidecars;
use crate::lock::{
    Artifact, Evidence, Kind, LockReport, Mechanism, OwnerList, Permit, UploadId, name,
};
use crate::providers::folder::{self, CreatedFile, FileRemoval, OpenFolder, single_lock_file};
use crate::store::Removal;
use crate::sys::{self, Region, Sharing, Stat};

const MECHANISM: Mechanism = Mechanism::Other("tusdotnet");
/// Well over the largest roster.
const MAX_FILE_BYTES: usize = 64 << 10;

pub(super) fn read(locks: &OpenFolder, id: &UploadId) -> io::Result<Artifact> {
    let (stat, content) = locks.folder.read(&name::lock(id), MAX_FILE_BYTES)?;
    let lock = |report| {
        let evidence = Evidence::Reported(LockReport { outlives_its_holder: true, ..report });
        locks.root().artifact(&name::lock(id), evidence, &stat).of(
            id.clone(),
            Kind::Lock,
            MECHANISM,
        )
    };
    let data = locks.folders.data(id)?;
    if !stat.is_empty_file() {
        let owner_list =
            content.and_then(|bytes| OwnerList::parse(&String::from_utf8_lossy(&bytes)));
        return Ok(match owner_list.filter(|owner_list| !owner_list.owners().is_empty()) {
            Some(owner_list) => lock(LockReport {
                is_held: Some(true),
                owner_list: Some(owner_list),
                ..LockReport::default()
            }),
            None => single_lock_file::foreign(locks, id, &stat, data.is_some()),
        });
    }
    let Some(data) = data else {
        return Ok(lock(unattended(None, "its upload is not in this folder, so check --store")));
    };

    let writer = locks.folders.writer_of(data.id);
    let flock = locks.folders.flocks.on(&data, &locks.root().uploads.mount, stat.modified)?;
    let report = match (&writer, flock) {
        (Some(writer), _) => written(format!("{writer} has the upload open to write")),
        (None, Some(_)) => written("the upload's data is locked".into()),
        (None, None) => without_a_writer(locks, id, &data)?,
    };
    Ok(Artifact {
        last_bytes_at: Some(data.modified),
        process: writer.map(Box::new),
        ..lock(report)
    })
}

/// Removing the marker would let no second writer in: the data is locked too.
fn written(reason: String) -> LockReport {
    LockReport { is_held: Some(true), can_be_forced: false, reason, ..LockReport::default() }
}

fn unattended(is_held: Option<bool>, why: &str) -> LockReport {
    let reason = format!("marker with no writer in sight; {why}");
    LockReport { is_held, can_be_forced: true, reason, ..LockReport::default() }
}

fn without_a_writer(locks: &OpenFolder, id: &UploadId, data: &Stat) -> io::Result<LockReport> {
    if !locks.root().settings.is_same_host {
        return Ok(unattended(None, "without --same-host, one may be elsewhere"));
    }
    let info = sidecars::read(&locks.folders.uploads()?.folder, id)?.and_then(|it| it.info.ok());
    Ok(match info.map(|info| info.length.is_some_and(|length| data.size >= length)) {
        Some(false) => unattended(Some(false), "the upload is unfinished"),
        Some(true) => unattended(None, "the upload is complete, so a callback may have it"),
        None => unattended(None, "whether the upload is complete cannot be read"),
    })
}

/// The marker, read while no other tuslock can change it.
pub(super) struct Guarded {
    pub marker: Artifact,
    _locked: File,
}

/// The guard is a record lock, which the server's own `flock` on a new marker does not meet.
/// `None` if another tuslock has it, or has just replaced the marker.
pub(super) fn guard(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Guarded>> {
    let file = locks.folder.open_to_lock(&name::lock(id))?;
    if !Region::WHOLE.try_lock(&file, Sharing::Exclusive)? {
        return Ok(None);
    }
    let marker = read(locks, id)?;
    let is_current = marker.version == locks.folder.stat_of(&file)?.version();
    Ok(is_current.then_some(Guarded { marker, _locked: file }))
}

pub(super) fn remove(
    locks: &OpenFolder,
    id: &UploadId,
    permit: &Permit,
) -> io::Result<FileRemoval> {
    let removal = match guard(locks, id)? {
        None => Removal::Busy,
        Some(guarded) if !permit.covers(&guarded.marker) => Removal::Changed,
        Some(_guarded) => folder::removal_of(locks.folder.unlink(&*name::lock(id)))?,
    };
    Ok(removal.into())
}

/// Takes the lock as the server does, and so never takes over an existing marker. `None` if the
/// marker exists.
pub(super) fn create(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<CreatedFile>> {
    let created = sys::unless_taken(locks.folder.create_file(&name::lock(id)))?;
    created.map(|file| locks.folder.stat_of(&file).map(CreatedFile)).transpose()
}
