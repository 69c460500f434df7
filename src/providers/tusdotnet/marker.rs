//! tusdotnet's lock, which is an empty file that we call the marker. The server creates the marker
//! exclusively, and unlinks it at the end of the request.
//!
//! The marker does not name its holder and never expires, so after a crash the upload stays blocked
//! forever. The only sign of a running request is the `flock` that a PATCH has on the data file. We
//! do not test that lock by trying to take it, because that could make the PATCH fail.

use std::fs::File;
use std::io;

use super::sidecars;
use crate::lock::{
    Artifact, Evidence, Kind, LockReport, Mechanism, OwnerList, Permit, Refusal, UploadId, name,
};
use crate::providers::folder::{self, CreatedFile, FileRemoval, OpenFolder, single_lock_file};
use crate::store::Removal;
use crate::sys::{self, Region, Sharing, Stat};

const MECHANISM: Mechanism = Mechanism::Other("tusdotnet");
/// The largest number of bytes that we read from a lock file. An operator's lock (a "hold") stores
/// the list of its owners in the file, and that list is always much smaller.
const MAX_FILE_BYTES: usize = 64 << 10;

/// Reads the upload's lock file. An empty file is a server's lock, and we look for a running
/// request to find out whether it is held. A file that contains a list of owners is an operator's
/// hold. Any other file is reported as foreign, which means that neither a server nor tuslock wrote
/// it.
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
                owner_list: Some(Box::new(owner_list)),
                ..LockReport::default()
            }),
            None => {
                let blocks_servers = data.is_some();
                single_lock_file::foreign(locks, id, &stat, blocks_servers)
            }
        });
    }
    let Some(data) = data else {
        let why = "its upload is not in this folder, so check --store";
        return Ok(lock(report_no_writer(None, why)));
    };

    let writer = locks.folders.writer_of(data.id);
    let flock = locks.folders.flocks.on(&data, &locks.root().uploads.mount, stat.modified)?;
    let report = match (&writer, flock) {
        (Some(writer), _) => report_with_writer(format!("{writer} has the upload open to write")),
        (None, Some(_)) => report_with_writer("the upload's data is locked".into()),
        (None, None) => decide_if_held(locks, id, &data)?,
    };
    Ok(Artifact {
        last_bytes_at: Some(data.modified),
        process: writer.map(Box::new),
        ..lock(report)
    })
}

/// Builds the report for a lock whose upload is being written. We do not let the operator remove
/// such a lock by force (without asking its holder). The data file is locked too, so a second
/// writer would still be blocked.
fn report_with_writer(reason: String) -> LockReport {
    LockReport { is_held: Some(true), can_be_forced: false, reason, ..LockReport::default() }
}

/// Builds the lock report for a lock file whose upload has no visible writer. `is_held` is `None`
/// if we cannot tell whether a request still holds the lock.
fn report_no_writer(is_held: Option<bool>, why: &str) -> LockReport {
    let reason = format!("marker with no writer in sight; {why}");
    LockReport { is_held, can_be_forced: true, reason, ..LockReport::default() }
}

/// Builds the report for a lock whose upload has no visible writer. Decides whether a request may
/// still hold that lock. We report it as not held only if every server runs on this host and the
/// upload is unfinished. We cannot see a writer on another host, and the application's completion
/// callback may still be using a complete upload.
fn decide_if_held(locks: &OpenFolder, id: &UploadId, data: &Stat) -> io::Result<LockReport> {
    if locks.root().profile.identity.host.is_err() {
        let why = "without --same-host, the writer may be on another host";
        return Ok(report_no_writer(None, why));
    }
    let info = sidecars::read(&locks.folders.uploads()?.folder, id)?.and_then(|it| it.info.ok());
    let is_complete = info.map(|info| info.length.is_some_and(|length| data.size >= length));
    Ok(match is_complete {
        Some(false) => {
            let is_held = Some(false);
            report_no_writer(is_held, "the upload is unfinished")
        }
        Some(true) => report_no_writer(
            None,
            "the upload is complete, so a completion callback may still be using it",
        ),
        None => report_no_writer(None, "tuslock cannot tell whether the upload is complete"),
    })
}

/// A lock file that no other tuslock process can change until this value is dropped.
pub(super) struct Guarded {
    pub marker: Artifact,
    _locked: File,
}

/// Locks the marker against other tuslock processes, and reads it. We use an `fcntl` record lock,
/// because that does not conflict with the `flock` that the server takes on a new marker.
///
/// Returns `None` if another tuslock process has locked the marker, or has just replaced it.
pub(super) fn guard(locks: &OpenFolder, id: &UploadId) -> io::Result<Option<Guarded>> {
    let file = locks.folder.open_to_lock(&name::lock(id))?;
    if !Region::WHOLE.try_lock(&file, Sharing::Exclusive)? {
        return Ok(None);
    }
    let marker = read(locks, id)?;
    let is_current = marker.version == locks.folder.stat_of(&file)?.version();
    Ok(is_current.then_some(Guarded { marker, _locked: file }))
}

/// Removes the lock file if it has not changed since the earlier read that allowed its removal.
/// `permit` records that read. Returns `Busy` if another tuslock process is changing the file.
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

/// Takes the lock by creating the marker. Like the server, we never take over an existing marker.
/// Refuses with `Held` if the marker already exists.
pub(super) fn create(
    locks: &OpenFolder,
    id: &UploadId,
) -> io::Result<Result<CreatedFile, Refusal>> {
    Ok(match sys::unless_taken(locks.folder.create_file(&name::lock(id)))? {
        Some(file) => Ok(CreatedFile(locks.folder.stat_of(&file)?)),
        None => Err(Refusal::Held),
    })
}
