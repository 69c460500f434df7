//! What a prune needs to know of `uploads/<id>/`. The whole folder is set aside: for a folder that
//! only lacks its info the server answers 500, on which a client would not start again.

use std::io;
use std::sync::Arc;

use super::entry;
use super::layout::{LOCKS_ARE_OURS, Layout};
use crate::lock::{InfoDamage, PruneEvidence, PrunePermit, ReasonToKeep, UploadId, UploadInfo};
use crate::providers::java::info;
use crate::store::{Error, ErrorKind, Removal, Result};
use crate::sys::{self, Folder, Record, Shape, UploadEntries, found};

const SHAPE: Shape = Shape::Folder { info: "info", data: "data", is_servers_file };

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

pub(super) fn entries<'a>(
    uploads: &'a Folder,
    id: &'a UploadId,
) -> UploadEntries<'a, impl Fn(&str) -> io::Result<Option<Record>>> {
    let read_record = |key: &str| read_record(uploads, key);
    UploadEntries { folder: uploads, name: id.as_str(), shape: SHAPE, read_record }
}

fn read_record(uploads: &Folder, key: &str) -> io::Result<Option<Record>> {
    let Some(folder) = found(uploads.descend(key))? else { return Ok(None) };
    let Some((stat, content)) = found(folder.read("info", UploadInfo::MAX_BYTES))? else {
        return Ok(None);
    };
    let info = content.as_deref().ok_or(InfoDamage::Oversized).and_then(info::parse);
    let mut objection = info::check_known(&content.unwrap_or_default()).err();
    if !sys::files_in(&folder)?.iter().all(|file| file.to_str().is_some_and(is_servers_file)) {
        objection.get_or_insert(ReasonToKeep::NotUnderstood);
    }
    Ok(Some(Record { info, written_at: stat.modified, objection }))
}

fn is_servers_file(name: &str) -> bool {
    matches!(name, "info" | "data") || name.starts_with("info.tmp.")
}

pub(super) fn read_for_prune(layout: &Layout, id: &UploadId) -> io::Result<Option<PruneEvidence>> {
    found(layout.uploads.open())?.map_or(Ok(None), |uploads| entries(&uploads, id).read_for_prune())
}

pub(super) fn prune(layout: &Arc<Layout>, permit: &PrunePermit) -> io::Result<Removal> {
    let read_locks = || match layout.open().map_err(io::Error::other)? {
        Some(locks) => entry::inspect_upload(&locks, permit.id()),
        None => Ok(Vec::new()),
    };
    let uploads = layout.uploads.open()?;
    entries(&uploads, permit.id()).delete(permit, &layout.profile.policy(), read_locks)
}

pub(super) fn put_back(layout: &Layout, id: &UploadId) -> io::Result<()> {
    entries(&layout.uploads.open()?, id).put_back()
}
