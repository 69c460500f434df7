//! Operators' locks on tusdotnet, which we call holds. A hold is a lock file `<id>.lock` (the
//! marker) that contains the list of the hold's owners. The server checks only whether the marker
//! exists, so the content does not disturb it.

use std::io;

use async_trait::async_trait;

use super::marker;
use crate::error::Outcome;
use crate::lock::{Now, OwnerChange, OwnerList, Refusal, UploadId, name};
use crate::providers::folder::{FolderStore, OpenFolder, busy_if_deleted};
use crate::store::{Applicant, HeldLock, SharedHolds, Taker, return_if_refused};
use crate::sys::{self, Folder, found};

/// Stores the owners of each hold in the upload's lock file.
pub(super) struct MarkerHolds(pub FolderStore);

#[async_trait]
impl SharedHolds for MarkerHolds {
    /// Applies `change` to the owners of the upload's hold. Refuses with `NotOurs` if the lock
    /// folder does not exist.
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        let change = change.clone();
        let changed = self.0.on_lock(id, "lock", move |locks, id| {
            busy_if_deleted(change_owners(locks, id, &change))
        });
        Ok(changed.await?.unwrap_or(Err(Refusal::NotOurs)))
    }

    /// Tries once to add `applicant`, the operator who asks for the lock, to the owners of the
    /// hold. Refuses while a process is writing the upload without a lock, because our hold would
    /// not stop that process.
    async fn try_join(&self, applicant: Applicant, _taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        if self.0.has_writer_without_lock(applicant.id()).await? {
            return Ok(Err(Refusal::Held));
        }
        applicant.join().await
    }
}

/// Applies `change` to the owner list in the upload's lock file. The first owner creates the file,
/// and the file is removed when the last owner leaves. Refuses if the file is not an operator's
/// hold, or if another tuslock process is changing it.
fn change_owners(
    locks: &OpenFolder,
    id: &UploadId,
    change: &OwnerChange,
) -> io::Result<Result<(), Refusal>> {
    let root = locks.root();
    let apply = |owner_list: &OwnerList| {
        let now = Now { earliest: root.clock.earliest(), latest: root.clock.latest() };
        owner_list.apply(change, now, &root.profile.policy())
    };
    let is_a_join = matches!(change, OwnerChange::Join(_));
    let name = name::lock(id);

    match found(locks.folder.stat(&name))? {
        None if is_a_join => {
            let first_list =
                return_if_refused!(apply(&OwnerList::new(root.clock.node().uuid().to_string())));
            return publish(locks, &name, &first_list, Folder::link);
        }
        // A file with content may be a hold, so we read it below. A server's lock file is empty.
        Some(stat) if stat.file_type == sys::FileType::File && stat.size > 0 => {}
        Some(_) if is_a_join => return Ok(Err(Refusal::Held)),
        _ => return Ok(Err(Refusal::NotOurs)),
    }

    // `guard` keeps other tuslock processes from changing the file until we return.
    let Some(guarded) = found(marker::guard(locks, id))?.flatten() else {
        return Ok(Err(Refusal::Busy));
    };
    let Some(owner_list) = guarded.marker.owner_list() else {
        return Ok(Err(if is_a_join { Refusal::Held } else { Refusal::NotOurs }));
    };
    let next = return_if_refused!(apply(owner_list));
    if next.owners().is_empty() {
        return locks.folder.unlink(&*name).map(Ok);
    }
    publish(locks, &name, &next, Folder::rename)
}

/// Writes the owner list to a temporary file, and then gives that file the lock file's `name` in
/// one atomic step. `give_name` does that step, with a hard link or a rename. Refuses with `Busy`
/// if the link fails because a file with that name already exists.
fn publish(
    locks: &OpenFolder,
    name: &str,
    owner_list: &OwnerList,
    give_name: fn(&Folder, &str, &str) -> io::Result<()>,
) -> io::Result<Result<(), Refusal>> {
    let scratch = name::scratch(locks.root().clock.node().uuid());
    let file = locks.folder.create_file(&scratch)?;
    let published = locks
        .folder
        .fill(file, owner_list.to_json().as_bytes())
        .and_then(|()| give_name(&locks.folder, &scratch, name));
    // Errors are ignored: after a rename the temporary file is already gone, and otherwise
    // `tuslock sweep` removes it.
    locks.folder.unlink(&*scratch).ok();
    Ok(sys::unless_taken(published)?.ok_or(Refusal::Busy))
}
