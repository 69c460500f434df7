//! Gets past the names that an NFS or SMB client has cached. Such a name can lead to a file that
//! another host has replaced, or hide a file that another host has created.

use std::io;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::unistd;

use super::Folder;
use crate::sys::errors::retry_while_stale;
use crate::sys::{Family, has_errno, is_stale_handle};

impl Folder {
    /// Runs `find`, an operation on the entry `name`. If that fails with "not found" on SMB,
    /// refreshes the client's cache and runs `find` again, because the cached answer may be
    /// outdated.
    pub(super) fn look_up<T>(&self, name: &str, find: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match find() {
            Err(error) if self.family == Family::Smb && has_errno(&error, &[Errno::ENOENT]) => {
                // The SMB client caches "not found" for a second.
                self.refresh_name(name);
                find()
            }
            found => found,
        }
    }

    /// Makes the client ask the file server which entry has the name `name`.
    ///
    /// A client skips its cache for a name that is about to be created. So we try to create `name`
    /// as a hard link to this folder. That always fails and creates nothing.
    fn refresh_name(&self, name: &str) {
        unistd::linkat(&self.fd, ".", &self.fd, name, AtFlags::empty()).ok();
    }

    /// Makes sure that `name` no longer leads to a file that another host has replaced. This costs
    /// a request on NFS, so use it only for a check that decides who has a lock.
    ///
    /// An NFS client trusts its cached names while the folder's time stays the same. Two changes in
    /// one tick of the clock leave the same time, and the file server may still serve the old file.
    pub(super) fn forget_a_replaced_file(&self, name: &str) {
        if self.family == Family::Nfs {
            self.refresh_name(name);
        }
    }

    /// Runs `work`, which opens the entry `name`. Tries again a few times if another host has
    /// replaced or removed the entry meanwhile, so `work` must be safe to repeat.
    ///
    /// While any process on this host has the old file open, an NFS 4 client can go on opening that
    /// old file. A `stat` makes the client look the name up again. If even that `stat` stays stale,
    /// then this folder itself was probably replaced, and we give up.
    pub fn unless_stale<T>(&self, name: &str, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
        retry_while_stale(work, || !self.stat(name).is_err_and(|error| is_stale_handle(&error)))
    }
}
