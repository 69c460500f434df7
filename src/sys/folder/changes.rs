//! Creates, renames and removes the entries of a folder. A new entry gets the folder's owner and
//! mode, so that the tus server can use it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{self, Mode, UtimensatFlags};
use nix::sys::time::TimeSpec;
use nix::unistd::{self, Gid, Uid, UnlinkatFlags};
use rustix::fs::{RenameFlags, renameat_with};

use super::{Folder, retrying};
use crate::sys::stat::MARK;
use crate::sys::{Family, Stat, found};

static OUR_UID: LazyLock<Uid> = LazyLock::new(Uid::effective);

impl Folder {
    /// Creates a file with this folder's owner and its read and write permissions, so that the tus
    /// server can use the file. Fails if the name is already in use.
    pub fn create_file(&self, name: &str) -> io::Result<File> {
        let file = self.open_file(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)?;
        let read_and_write_bits = 0o666;
        self.copy_owner_and_mode(&file, read_and_write_bits)?;
        Ok(file)
    }

    /// Writes `content` to a newly created file, and closes the file. On a shared mount, also
    /// flushes the file, because a file server may report a full disk only when the bytes reach it.
    pub fn fill(&self, mut file: File, content: &[u8]) -> io::Result<()> {
        file.write_all(content)?;
        if self.family != Family::Local {
            file.sync_all()?;
        }
        Ok(unistd::close(file)?)
    }

    /// Like [`Folder::create_file`], for a long-lived file. Also sets the file's sticky bit, so
    /// that a later reader can tell that tuslock created the file.
    pub fn create_marked_file(&self, name: &str) -> io::Result<File> {
        let file = self.create_file(name)?;
        let stat = self.stat_of_opened(&file)?;
        // If we could not give the file the folder's owner, let everybody read and write it.
        // Otherwise the server might not be able to use the file.
        let has_folders_owner = stat.uid == self.template()?.uid;
        let mode = if has_folders_owner { stat.mode } else { 0o666 };
        stat::fchmod(&file, Mode::from_bits_truncate(mode | MARK)).ok();
        Ok(file)
    }

    /// Creates a folder with this folder's owner and mode, so that the tus server can use it.
    pub fn create_folder(&self, name: &str) -> io::Result<Self> {
        self.mkdir(name)?;
        let folder = self.open_folder(name)?;
        let permission_and_setgid_bits = 0o2777;
        self.copy_owner_and_mode(&folder.fd, permission_and_setgid_bits)?;
        Ok(folder)
    }

    /// Creates a subfolder that will stay empty.
    ///
    /// If we own this folder, one `mkdir` is enough. That is the case when we run as the server's
    /// user. Otherwise we also give the subfolder this folder's owner and mode.
    pub fn create_marker_folder(&self, name: &str) -> io::Result<()> {
        if self.is_ours()? { self.mkdir(name) } else { self.create_folder(name).map(drop) }
    }

    /// Creates the subfolder `name`, without adjusting its owner or mode.
    fn mkdir(&self, name: &str) -> io::Result<()> {
        Ok(stat::mkdirat(&self.fd, name, Mode::from_bits_truncate(0o777))?)
    }

    /// Returns this folder's attributes, from which new entries get their owner and mode.
    fn template(&self) -> io::Result<Stat> {
        if let Some(stat) = self.template.get() {
            return Ok(*stat);
        }
        let stat = self.stat_as_opened()?;
        Ok(*self.template.get_or_init(|| stat))
    }

    /// Whether the user that we run as owns this folder.
    pub fn is_ours(&self) -> io::Result<bool> {
        Ok(self.template()?.uid == OUR_UID.as_raw())
    }

    /// Gives a new entry this folder's owner, group and mode. Only the mode bits in `mode_mask` are
    /// copied. Without this, the server could not use our entries if we run as root with a strict
    /// umask, for example from cron.
    ///
    /// A failure to change the entry is ignored, because only root may change a file's owner, and
    /// some mounts have no owners.
    fn copy_owner_and_mode(&self, entry: &impl AsFd, mode_mask: u32) -> io::Result<()> {
        let template = self.template()?;
        let owner = OUR_UID.is_root().then_some(Uid::from_raw(template.uid));
        unistd::fchown(entry, owner, Some(Gid::from_raw(template.gid))).ok();
        stat::fchmod(entry, Mode::from_bits_truncate(template.mode & mode_mask)).ok();
        Ok(())
    }

    /// Creates a file that has no name, and returns its attributes. That leaves no trace in the
    /// folder. Fails with `EOPNOTSUPP` on a file system that has no such files, such as NFS.
    pub fn stat_of_a_nameless_file(&self) -> io::Result<Stat> {
        let flags = OFlag::O_TMPFILE | OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        self.stat_of(&fcntl::openat(&self.fd, ".", flags, Mode::empty())?)
    }

    /// Sets this folder's modification time to the file server's current time, and returns the new
    /// attributes.
    pub fn touch(&self) -> io::Result<Stat> {
        self.touch_entry(".")?;
        self.own_stat()
    }

    /// Sets the access and modification times of the entry `name` to the current time.
    pub fn touch_entry(&self, name: &str) -> io::Result<()> {
        let now = &TimeSpec::UTIME_NOW;
        Ok(stat::utimensat(&self.fd, name, now, now, UtimensatFlags::NoFollowSymlink)?)
    }

    /// Renames the entry `from` to `to`, and replaces any file that has the name `to`. On SMB,
    /// retries for a short time while a reader blocks the rename.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let busy = [Errno::EACCES, Errno::EBUSY, Errno::ENOENT];
        self.retry_while_readers_block(&busy, || fcntl::renameat(&self.fd, from, &self.fd, to))
    }

    /// Like [`Folder::rename`], but the rename survives a power failure. Only a local disk needs an
    /// `fsync`, because a file server makes a rename durable before it replies.
    pub fn rename_durably(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename(from, to)?;
        if self.family == Family::Local {
            unistd::fsync(&self.fd)?;
        }
        Ok(())
    }

    /// Runs `change`. On SMB, retries for a short time while it fails with an error in `busy`.
    ///
    /// SMB removes a file only after every reader has closed it. A rename that would replace such a
    /// file fails, but it still marks the old file for removal. If we gave up at once, the old file
    /// would disappear and the new file would not take its name.
    fn retry_while_readers_block(
        &self,
        busy: &[Errno],
        change: impl Fn() -> nix::Result<()>,
    ) -> io::Result<()> {
        retrying(if self.family == Family::Smb { busy } else { &[] }, change)
    }

    /// Like [`Folder::rename`], but fails with `EEXIST` if an entry already has the name `to`.
    pub fn rename_unless_taken(&self, from: &str, to: &str) -> io::Result<()> {
        if self.is_local() {
            match renameat_with(&self.fd, from, &self.fd, to, RenameFlags::NOREPLACE) {
                // This file system does not support `NOREPLACE`, so use the check below.
                Err(rustix::io::Errno::INVAL) => {}
                renamed => return Ok(renamed?),
            }
        }
        // Check `from` first, so that a missing `from` gives `ENOENT` even if `to` exists. The
        // check of `to` and the rename are not one atomic step.
        self.stat(from)?;
        match found(self.stat(to))? {
            Some(_) => Err(Errno::EEXIST.into()),
            None => self.rename(from, to),
        }
    }

    /// Gives the folder `folder` the name `file`, and removes the file that has this name.
    ///
    /// That is one step only if the file system can exchange two entries. Otherwise the name is
    /// free for a moment, and we fail with `ENOTDIR` if a new file has taken it.
    pub fn replace_file_with_folder(&self, file: &str, folder: &str) -> io::Result<()> {
        match renameat_with(&self.fd, folder, &self.fd, file, RenameFlags::EXCHANGE) {
            Ok(()) => self.unlink(folder),
            Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOSYS) => {
                self.unlink(file)?;
                self.rename(folder, file)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Like [`Folder::rename`]. Use this when you have just checked that no entry has the name
    /// `to`.
    ///
    /// On NFS that check can be wrong. If two changes happen in the same clock tick, the NFS client
    /// misses the second one. So on NFS we link and unlink instead. The link fails with `EEXIST` if
    /// `to` exists.
    pub fn rename_to_vacant(&self, from: &str, to: &str) -> io::Result<()> {
        if self.family != Family::Nfs {
            return self.rename(from, to);
        }
        self.link(from, to)?;
        self.unlink(from)
    }

    /// Creates `new` as a hard link to the file `existing`. Fails if `new` already exists.
    pub fn link(&self, existing: &str, new: &str) -> io::Result<()> {
        Ok(unistd::linkat(&self.fd, existing, &self.fd, new, fcntl::AtFlags::empty())?)
    }

    /// Removes the entry `name`, which must not be a folder.
    pub fn unlink(&self, name: &(impl NixPath + ?Sized)) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir)?)
    }

    /// Removes the subfolder `name`, which must be empty.
    pub fn rmdir(&self, name: &str) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::RemoveDir)?)
    }

    /// Like [`Folder::rmdir`], for a folder whose files were just unlinked. Retries on SMB, where
    /// an unlinked file stays in its folder while a reader has it open.
    pub fn rmdir_emptied(&self, name: &str) -> io::Result<()> {
        let remove = || unistd::unlinkat(&self.fd, name, UnlinkatFlags::RemoveDir);
        self.retry_while_readers_block(&[Errno::ENOTEMPTY], remove)
    }
}

/// Sets the sticky bit of `file` if `is_marked` is true, and clears it otherwise. The bit says that
/// the file is tuslock's own. Errors are ignored, because some mounts cannot store the bit.
pub fn set_mark(file: &File, stat: &Stat, is_marked: bool) {
    let mode = if is_marked { stat.mode | MARK } else { stat.mode & !MARK };
    stat::fchmod(file, Mode::from_bits_truncate(mode)).ok();
}
