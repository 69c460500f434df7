//! Deleting `uploads/<id>/`. The whole folder becomes the tombstone: for one that merely lacks its
//! info the server answers 500, on which a client would not start again.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use super::layout::{LOCKS_ARE_OURS, Layout};
use super::upload;
use crate::lock::{
    Footprint, PrunePermit, ReasonToKeep, UploadId, UploadInfo, check_javas_info, name,
};
use crate::store::fs::{self, Folder, found};
use crate::store::{Error, ErrorKind, Removal, Result};

/// An upload's folder has two files, and one more for each crash while its info was replaced.
const MAX_FILES: usize = 100;

/// A server that locks on disk makes `locks/` at its first request.
pub(super) fn check_servers_lock_here(layout: &Arc<Layout>) -> Result<()> {
    let locks = layout.locks.path.display();
    let mark = layout.storage.path.join(LOCKS_ARE_OURS);
    let (sign, remedy) = if layout.open()?.is_none() {
        (format!("there is no {locks}"), "make that folder".into())
    } else if mark.exists() {
        (format!("tuslock made {locks}, and no server"), format!("remove {}", mark.display()))
    } else {
        return Ok(());
    };
    let why = format!(
        "{sign}, so the servers may lock in memory or elsewhere, and would not heed our lock"
    );
    let hint =
        format!("use the server's own cleanup, or stop every server, {remedy} and run prune again");
    Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint))
}

pub(super) fn footprint(layout: &Layout, id: &UploadId) -> io::Result<Option<Footprint>> {
    found(layout.uploads.open())?.map_or(Ok(None), |uploads| footprint_in(&uploads, id))
}

fn footprint_in(uploads: &Folder, id: &UploadId) -> io::Result<Option<Footprint>> {
    let Some(folder) = found(uploads.descend(id.as_str()))? else {
        let tombstone = upload::read_in(uploads, id)?.filter(|it| it.is_half_pruned());
        return Ok(tombstone.map(|upload| Footprint {
            upload,
            objection: None,
            version: String::new(),
        }));
    };
    // The version comes first, so that a write after it shows as a change.
    let (stat, content) = found(folder.read("info", UploadInfo::MAX_BYTES))?.unzip();
    let version = fs::version_of([stat, found(folder.stat("data"))?]);
    let mut objection = check_javas_info(&content.flatten().unwrap_or_default()).err();
    if !files(&folder)?.iter().all(is_a_servers) {
        objection.get_or_insert(ReasonToKeep::NotUnderstood);
    }
    Ok(upload::read_in(uploads, id)?.map(|upload| Footprint { upload, objection, version }))
}

fn files(folder: &Folder) -> io::Result<Vec<OsString>> {
    folder.names()?.take(MAX_FILES).collect()
}

fn is_a_servers(file: &OsString) -> bool {
    file.to_str()
        .is_some_and(|file| matches!(file, "info" | "data") || file.starts_with("info.tmp."))
}

pub(super) fn prune(layout: &Layout, permit: &PrunePermit) -> io::Result<Removal> {
    let id = permit.id();
    let uploads = layout.uploads.open()?;
    let Some(fresh) = footprint_in(&uploads, id)? else { return Ok(Removal::Gone) };
    if !permit.covers(&fresh) {
        return Ok(Removal::Changed);
    }
    let tombstone = name::tombstone(id.as_str());
    found(remove(&uploads, &tombstone))?;
    if !fresh.upload.is_half_pruned() {
        uploads.rename_for_good(id.as_str(), &tombstone)?;
        found(remove(&uploads, &tombstone))?;
    }
    Ok(Removal::Removed)
}

/// Anything that no server wrote stays, and makes this fail.
fn remove(uploads: &Folder, tombstone: &str) -> io::Result<()> {
    let folder = uploads.open_folder(tombstone)?;
    for file in files(&folder)?.iter().filter(|file| is_a_servers(file)) {
        found(folder.unlink(file.as_os_str()))?;
    }
    drop(folder);
    uploads.rmdir_emptied(tombstone)
}
