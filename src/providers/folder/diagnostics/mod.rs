//! Checks whether a server can create its locks in a folder. The checks cover the folder's
//! permissions, its free space and its mount.

mod mount;

use async_trait::async_trait;

pub use self::mount::check_mount;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{FolderStore, Folders, LockFolder, OpenFolder, ServerUser};
use crate::error::{Cause, Result};
use crate::lock::{Trouble, UploadId, name};
use crate::store::{Check, Diagnostics};
use crate::sys::{Folder, Stat, found};

/// We warn if less than 1/20 of the space or of the inodes is free.
const LOW_SPACE_DIVISOR: u64 = 20;
const MIB: u64 = 1 << 20;

#[async_trait]
impl Diagnostics for FolderStore {
    /// Runs the `doctor` checks for permissions and free space, and then the checks that are
    /// specific to this kind of server.
    async fn checks(&self) -> Result<Vec<Check>> {
        let check = |folders: &Arc<Folders>| {
            let (path, main) = main_folder(folders)?;
            check_folder(
                path,
                &main.folder,
                folders.root.user_finder.find(&folders.made_by_server(None)?),
            )
        };
        let mut checks = self.on_folders("read", check).await?;
        checks.extend(self.root.lock_files.checks(self).await?);
        Ok(checks)
    }

    /// Runs the checks for `doctor --probe`, which may create temporary files and folders.
    async fn probe(&self) -> Result<Vec<Check>> {
        self.root.lock_files.probe(self).await
    }

    /// Looks for a problem that prevents the server from locking the upload `id`.
    async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        self.on_upload(id, "read", trouble_of_upload).await
    }
}

/// Returns the path and the handle of the first folder that a server must be able to write.
///
/// Usually that is the upload folder. But some servers create the lock folder when they first need
/// it. For those servers we return the lock folder, or its parent if the lock folder does not exist
/// yet.
fn main_folder(folders: &Arc<Folders>) -> io::Result<(&Path, OpenFolder)> {
    let root = &folders.root;
    let LockFolder::MadeOnDemand { parent } = &root.lock_folder else {
        return Ok((&root.uploads.path, folders.uploads()?));
    };
    if let Some(locks) = found(folders.locks())? {
        return Ok((&root.locks.path, locks));
    }
    let folder = parent.open()?.into();
    Ok((&parent.path, OpenFolder { folders: folders.clone(), folder, prefix: String::new() }))
}

/// Looks for a problem that prevents the server from locking the upload `id`. Checks free space and
/// permissions first, and then runs the checks for this kind of server. Returns `None` if no
/// problem is found.
fn trouble_of_upload(folders: &Arc<Folders>, id: &UploadId) -> io::Result<Option<Trouble>> {
    let (top_path, top) = main_folder(folders)?;
    let Some(parent) = found(top.parent_of(id.as_str()))? else { return Ok(None) };
    let path: PathBuf = top_path.join(&parent.prefix).components().collect();
    let user = folders.likely_server_user(Some(id), &parent.folder)?;
    match trouble_in(&path, &parent.folder, &user)? {
        None => folders.root.lock_files.trouble(folders, id, &user),
        trouble => Ok(trouble),
    }
}

/// Looks for a problem that prevents the server's `user` from creating a lock in the folder at
/// `path`.
pub fn trouble_in(path: &Path, folder: &Folder, user: &ServerUser) -> io::Result<Option<Trouble>> {
    let capacity = folder.capacity()?;
    if capacity.inodes.is_some_and(|(free, _)| free == 0) {
        return Ok(Some(Trouble::NoInodes));
    }
    let (free, all) = capacity.bytes;
    // A file system can reserve some space that only root may use.
    let reserve = if user.uid() == 0 { capacity.bytes_for_root } else { 0 };
    if all > 0 && free + reserve == 0 {
        return Ok(Some(Trouble::NoSpace));
    }
    Ok(user.trouble_with(path, &folder.own_stat()?))
}

/// Returns the `doctor` checks for the folder's permissions, free inodes and free space.
fn check_folder(path: &Path, folder: &Folder, user: Option<ServerUser>) -> io::Result<Vec<Check>> {
    let stat = folder.own_stat()?;
    let capacity = folder.capacity()?;
    let (free, all) = capacity.bytes;
    let mebibytes = (all >= MIB).then(|| (free.div_ceil(MIB), all / MIB));
    Ok(vec![
        check_permissions(path, &stat, user),
        check_free("inodes", "inodes", capacity.inodes, "sweep, and remove expired uploads"),
        check_free("space", "MiB", mebibytes, "remove expired uploads, or grow the volume"),
    ])
}

/// Checks whether the server's `user` can reach the folder at `path` and write in it. Warns if the
/// user is not known.
fn check_permissions(path: &Path, folder: &Stat, user: Option<ServerUser>) -> Check {
    const NAME: &str = "permissions";
    let Stat { uid: owner, mode, .. } = folder;
    let shown = path.display();
    let Some(user) = user else {
        let finding = format!(
            "{shown} has owner {owner} and mode {mode:o}, but the servers' user is not known"
        );
        return Check::warn(NAME, finding, "pass --server-user");
    };
    let uid = user.uid();
    if let Some(why) = user.obstacle(path, folder) {
        return Check::fail(NAME, format!("{why}, and its requests will fail"), user.fix_for(path));
    }
    // This is only a warning. A server in a container may mount the store directly, and then does
    // not need to enter the folders above the store.
    if let Some(why) = user.obstacle_above(path) {
        let fix =
            "let the servers enter that folder, unless they mount the store from a path below it";
        return Check::warn(NAME, why, fix);
    }
    Check::pass(NAME, format!("uid {uid} can write {shown} (owner {owner}, mode {mode:o})"))
}

/// Checks how much space or how many inodes are free. `counts` is the free amount and the total
/// amount, or `None` if the file system does not report them. `fix` is the advice that we show if
/// little or nothing is free.
fn check_free(name: &'static str, unit: &str, counts: Option<(u64, u64)>, fix: &str) -> Check {
    let Some((free, all)) = counts else {
        return Check::pass(name, "this file system gives no count");
    };
    let finding = format!("{free} of {all} {unit} free");
    if free == 0 {
        Check::fail(name, format!("{finding}, so servers cannot make a lock"), fix)
    } else if free < all / LOW_SPACE_DIVISOR {
        Check::warn(name, finding, fix)
    } else {
        Check::pass(name, finding)
    }
}

/// Tests a file operation such as a link or a rename. Creates a temporary file, calls `operation`
/// with the name of that file and a second name, and then removes both names. Both names are made
/// from `scratch`, a temporary id that no real upload has. The outer error means that we could not
/// create or remove the files. The inner result is the result of `operation`.
pub fn try_on_scratch(
    folder: &Folder,
    scratch: &UploadId,
    operation: fn(&Folder, &str, &str) -> io::Result<()>,
) -> io::Result<Result<(), Cause>> {
    let first = name::stop(scratch);
    let second = format!("{scratch}-2.stop");
    folder.create_file(&first)?;
    let outcome = operation(folder, &first, &second);
    found(folder.unlink(&*first))?;
    found(folder.unlink(&*second))?;
    Ok(outcome.map_err(|error| Cause::from(&error)))
}
