//! An operator's hold: a marker with its owners inside, which the server does not read.

use std::io;

use super::marker;
use crate::lock::{Now, OwnerChange, OwnerList, Refusal, UploadId, name};
use crate::providers::flat::Folders;
use crate::store::granted;
use crate::sys::{self, Folder, found};

pub(super) fn amend(
    folders: &Folders,
    id: &UploadId,
    change: &OwnerChange,
) -> io::Result<Result<(), Refusal>> {
    let layout = &folders.layout;
    let apply = |owner_list: &OwnerList| {
        let now = Now { earliest: layout.clock.earliest(), latest: layout.clock.latest() };
        owner_list.apply(change, now, &layout.profile.policy())
    };
    let is_a_join = matches!(change, OwnerChange::Join(_));
    let name = name::lock(id);

    let locks = folders.locks()?;
    match found(locks.stat(&name))? {
        None if is_a_join => {
            let first = granted!(apply(&OwnerList::new(layout.clock.node().uuid().to_string())));
            return publish(folders, &name, &first, Folder::link);
        }
        Some(stat) if stat.file_type == sys::FileType::File && stat.size > 0 => {}
        Some(_) if is_a_join => return Ok(Err(Refusal::Held)),
        _ => return Ok(Err(Refusal::NotOurs)),
    }

    let Some(guarded) = found(marker::guard(folders, id))?.flatten() else {
        return Ok(Err(Refusal::Busy));
    };
    let Some(owner_list) = guarded.marker.owner_list() else {
        return Ok(Err(if is_a_join { Refusal::Held } else { Refusal::NotOurs }));
    };
    let next = granted!(apply(owner_list));
    if next.owners().is_empty() {
        return locks.unlink(&*name).map(Ok);
    }
    publish(folders, &name, &next, Folder::rename)
}

/// Writes the roster under a scratch name, and has `give_name` put it in place in one step.
fn publish(
    folders: &Folders,
    name: &str,
    owner_list: &OwnerList,
    give_name: fn(&Folder, &str, &str) -> io::Result<()>,
) -> io::Result<Result<(), Refusal>> {
    let locks = folders.locks()?;
    let scratch = name::scratch(folders.layout.clock.node().uuid());
    let file = locks.create_file(&scratch)?;
    let published = locks
        .fill(file, owner_list.to_json().as_bytes())
        .and_then(|()| give_name(locks, &scratch, name));
    // After a rename it is gone. If it stays otherwise, a sweep removes it.
    locks.unlink(&*scratch).ok();
    Ok(sys::unless_taken(published)?.ok_or(Refusal::Busy))
}
