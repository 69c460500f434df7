//! File operations relative to an open folder. They never follow a symbolic link below the folder,
//! never remove anything recursively, and never block when they open a FIFO.
//!
//! A shared mount is one that other hosts may also use, such as NFS or SMB. On a shared mount,
//! [`Folder`] gives all its callers these guarantees:
//!
//! - A read returns the data that is on the file server, and not an older copy from a cache.
//! - A finished write has reached the file server.
//! - This host keeps no open handle or NFS delegation (the right to cache a file) afterwards. An
//!   open handle or a delegation could delay another host.
//!
//! On a local disk, the extra work for these guarantees is skipped.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::NixPath;
use nix::dir::{Dir, OwningIter, Type};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{self, Mode, UtimensatFlags};
use nix::sys::statvfs;
use nix::sys::time::TimeSpec;
use nix::unistd::{self, Gid, Uid, UnlinkatFlags};
use rustix::fs::{AtFlags, RenameFlags, renameat_with};

use super::lock_files::{self, Turn};
use super::mount::{Family, Mount};
use super::stat::MARK;
use super::{FileType, Region, Stat, found, has_errno, unless_stale};

/// The flags that we add whenever we open an entry in a folder. They prevent `open` from following
/// a symbolic link and from blocking on a FIFO.
const SAFE_OPEN_FLAGS: OFlag =
    OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

/// The `statx` flags that read an open file's cached attributes without asking the file server.
const FROM_CACHE: AtFlags = AtFlags::EMPTY_PATH.union(AtFlags::STATX_DONT_SYNC);
/// How long we retry an operation that fails because another process is using the file. Tus servers
/// take a mutex while they change a lock, and that mutex expires. We may hold such a mutex while we
/// retry, so our retry time is much shorter than that expiry time.
const BUSY_RETRY_TIME: Duration = Duration::from_secs(1);

static OUR_UID: LazyLock<Uid> = LazyLock::new(Uid::effective);

/// An open folder. Its methods take the names of entries in that folder.
#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    /// The kind of file system that contains the folder, such as a local disk, NFS or SMB.
    family: Family,
    /// Whether an entry's attributes are up to date right after it is opened. That is true on a
    /// local disk, and on NFS unless it is mounted with `nocto`, which turns off the refresh at
    /// each `open`.
    is_fresh_once_open: bool,
    /// The folder's own attributes, read once. New entries get their owner and mode from these.
    template: OnceLock<Stat>,
}

/// A folder's path and the mount that contains it. If the folder does not exist yet, this is the
/// mount on which it would be created.
#[derive(Clone, Debug)]
pub struct FolderPath {
    pub path: PathBuf,
    pub mount: Mount,
}

impl FolderPath {
    /// Finds the mount of `path`. This contacts the file server, so it can hang.
    pub fn find(path: PathBuf) -> Self {
        Self { mount: Mount::of(&path), path }
    }

    /// Opens the folder at this path.
    pub fn open(&self) -> io::Result<Folder> {
        Folder::open(&self.path, &self.mount)
    }
}

/// A function that opens a file for reading, such as [`Folder::open_to_read`].
pub type Open = fn(&Folder, &str) -> io::Result<File>;

/// A lock on an entry in a folder. While the lock exists, no other tuslock process on this host
/// removes the entry. The exception is a mount that does not support the lock: there we continue
/// without it.
pub struct EntryLock {
    pub stat: Stat,
    /// The open file on which we have the `flock`. On a local disk this is the entry itself. On a
    /// shared mount it is the folder that contains the entry.
    pub locked: File,
}

/// The free and total space of a file system.
pub struct Capacity {
    /// The free and total number of inodes. `None` if the file system does not count inodes.
    pub inodes: Option<(u64, u64)>,
    /// The free and total number of bytes.
    pub bytes: (u64, u64),
    /// Additional free bytes that only root may use.
    pub bytes_for_root: u64,
}

impl Folder {
    /// Opens a path that the operator gave. Links in that path are followed, because the operator
    /// chose them.
    fn open(path: &Path, mount: &Mount) -> io::Result<Self> {
        let family = mount.family;
        let folder = Self {
            fd: fcntl::open(path, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?,
            family,
            is_fresh_once_open: mount.is_local()
                || family == Family::Nfs && !mount.has_any(&["nocto"]),
            template: OnceLock::new(),
        };
        folder.refreshed()
    }

    /// Fetches the folder's attributes from the file server, unless opening the folder already did
    /// that.
    ///
    /// An NFS or SMB client caches the names in a folder. It drops those names only when new
    /// attributes show that the folder has changed.
    fn refreshed(self) -> io::Result<Self> {
        if !self.is_fresh_once_open {
            self.own_stat()?;
        }
        Ok(self)
    }

    /// Whether this folder is on a local disk, and not on a mount that other hosts may share.
    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }

    /// Runs `find`, an operation on the entry `name`. If that fails with "not found" on SMB,
    /// refreshes the client's cache and runs `find` again, because the cached answer may be
    /// outdated.
    fn look_up<T>(&self, name: &str, find: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match find() {
            Err(error) if self.family == Family::Smb && has_errno(&error, &[Errno::ENOENT]) => {
                // The SMB client caches "not found" for a second, but skips that cache for a name
                // that is about to be created. So we try to create `name` as a hard link to this
                // folder. That always fails and creates nothing, but it refreshes the name.
                unistd::linkat(&self.fd, ".", &self.fd, name, fcntl::AtFlags::empty()).ok();
                find()
            }
            found => found,
        }
    }

    /// Opens the entry `name` with `flags` and [`SAFE_OPEN_FLAGS`], and returns its descriptor.
    fn open_at(&self, name: &str, flags: OFlag) -> io::Result<OwnedFd> {
        let mode = Mode::from_bits_truncate(0o666);
        // Retry on `EAGAIN`. We get that error while another tuslock process has a Linux file lease
        // (`F_SETLEASE`) on the file.
        let open = || fcntl::openat(&self.fd, name, flags | SAFE_OPEN_FLAGS, mode);
        self.look_up(name, || retrying(&[Errno::EAGAIN], open))
    }

    /// Like [`Folder::open_at`], but also stops an NFS or SMB client from caching the file's
    /// content or its handle.
    fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        // With `O_DIRECT`, NFS bypasses its cache. NFS 4.1 or later also asks for no delegation
        // (the right to cache a file). A delegation delays other hosts that want the file.
        let direct = if self.family == Family::Nfs { OFlag::O_DIRECT } else { OFlag::empty() };
        let file = match self.open_at(name, flags | direct) {
            // `O_DIRECT` works only for regular files, so try again without it.
            Err(error) if has_errno(&error, &[Errno::EINVAL]) => self.open_at(name, flags)?,
            opened => opened?,
        };
        let file = File::from(file);
        if self.family == Family::Smb {
            // After we close a file, the SMB client keeps its handle open for a second and reuses
            // it. The client does not do that if a lock operation was used on the file. So we
            // unlock a range that is never locked. This has no other effect.
            Region::NEVER_LOCKED.unlock(&file).ok();
        }
        Ok(file)
    }

    /// Opens the subfolder `name`. Fails if that entry is a symbolic link.
    pub fn open_folder(&self, name: &str) -> io::Result<Self> {
        let fd = self.open_at(name, OFlag::O_DIRECTORY)?;
        Self { fd, template: OnceLock::new(), ..*self }.refreshed()
    }

    /// Opens a subfolder whose name comes from an upload id. If the entry is a file or a special
    /// file, fails with `ENOENT`, as if the entry did not exist. A symbolic link gives the same
    /// error as in [`Folder::open_folder`].
    pub fn descend(&self, name: &str) -> io::Result<Self> {
        match self.open_folder(name) {
            Err(error) if has_errno(&error, &[Errno::ENOTDIR]) && !self.is_symlink(name) => {
                Err(Errno::ENOENT.into())
            }
            opened => opened,
        }
    }

    /// Whether the entry `name` is a symbolic link.
    fn is_symlink(&self, name: &str) -> bool {
        self.stat(name).is_ok_and(|stat| stat.file_type == FileType::Link)
    }

    /// Opens the file `name` for reading only.
    pub fn open_to_read(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDONLY)
    }

    /// Opens the file `name` for reading and writing, because an exclusive record lock needs write
    /// access. Does not take the lock.
    pub fn open_to_lock(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDWR)
    }

    /// Opens a file for reading, with a different SMB handle than [`Folder::open_to_read`] gets.
    ///
    /// The SMB client shares one handle among all processes that open a file with the same flags,
    /// even after the file has been replaced. `O_APPEND` has no effect on reading, but it makes the
    /// flags differ.
    pub fn open_with_own_handle(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDONLY | OFlag::O_APPEND)
    }

    /// Whether a read may return the old version of a file that has been replaced. This happens on
    /// SMB while another process on this host has the old version open.
    pub fn may_show_a_replaced_file(&self) -> bool {
        self.family == Family::Smb
    }

    /// Whether a rename fails if it would replace a file that somebody has open. This happens on
    /// SMB.
    pub fn readers_block_a_rename(&self) -> bool {
        self.family == Family::Smb
    }

    /// Checks that this process may open and lock the file `name`. Keep the returned [`Turn`] while
    /// you do that: on SMB, other threads wait here until the `Turn` is dropped. Returns `None` on
    /// SMB if this process already has that lock file open.
    ///
    /// On SMB, a process that opens a file twice with the same flags gets one shared handle, and
    /// closing either descriptor releases the locks. So we must not open a lock file twice.
    pub fn turn_to_lock(&self, name: &str) -> io::Result<Option<Turn>> {
        if self.family != Family::Smb {
            return Ok(Some(Turn::ANY_TIME));
        }
        let turn = Turn::alone();
        let is_open = found(self.stat(name))?.is_some_and(|stat| lock_files::is_open(stat.id));
        Ok((!is_open).then_some(turn))
    }

    /// Puts `file` in an `Arc`. Use this for a file that must stay open because we have a kernel
    /// lock on it.
    ///
    /// On a shared mount, also adds the file to this process's list of open lock files. That list
    /// is used by [`Folder::turn_to_lock`], and when the process exits.
    pub fn keep_open(&self, file: File) -> io::Result<Arc<File>> {
        let file = Arc::new(file);
        if self.family != Family::Local {
            lock_files::register(Stat::at(&file, "", FROM_CACHE)?.id, &file);
        }
        Ok(file)
    }

    /// Reads the entry's attributes and content. The content is `None` if the entry is not a
    /// regular file, or is larger than `limit` bytes.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<(Stat, Option<Vec<u8>>)> {
        self.read_by(Self::open_to_read, name, limit)
    }

    /// Like [`Folder::read`], but opens the file with `open`.
    pub fn read_by(
        &self,
        open: Open,
        name: &str,
        limit: usize,
    ) -> io::Result<(Stat, Option<Vec<u8>>)> {
        unless_stale(|| {
            let file = match open(self, name) {
                // The entry is a symbolic link (`ELOOP`), or a socket or device (`ENXIO`).
                Err(error) if has_errno(&error, &[Errno::ELOOP, Errno::ENXIO]) => {
                    return Ok((self.stat(name)?, None));
                }
                file => file?,
            };
            self.read_opened(file, limit)
        })
    }

    /// Reads the attributes and content of the file at `path`, which is in a subfolder. This is
    /// faster than [`Folder::read`], because it does not open the subfolder first.
    ///
    /// Returns `None` on any failure, or if the entry is not a regular file of at most `limit`
    /// bytes. Always returns `None` on a shared mount, where we must open the subfolder to bypass
    /// the cache.
    pub fn read_below(&self, path: &str, limit: usize) -> Option<(Stat, Vec<u8>)> {
        if self.family != Family::Local {
            return None;
        }
        let how = OpenHow::new().flags(SAFE_OPEN_FLAGS).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let file = fcntl::openat2(&self.fd, path, how).ok()?;
        let (stat, content) = self.read_opened(file.into(), limit).ok()?;
        Some((stat, content?))
    }

    /// Reads the attributes and content of a file that was just opened. The content is `None` if
    /// the file is not a regular file, or is larger than `limit` bytes.
    fn read_opened(&self, file: File, limit: usize) -> io::Result<(Stat, Option<Vec<u8>>)> {
        let stat = self.stat_of_opened(&file)?;
        if stat.file_type != FileType::File || stat.size > limit as u64 {
            return Ok((stat, None));
        }
        let mut content = Vec::with_capacity(stat.size as usize);
        file.take(stat.size).read_to_end(&mut content)?;
        Ok((stat, Some(content)))
    }

    /// Returns the `statx` flags that make a shared mount ask the file server instead of its cache.
    fn cache_bypass_flags(&self) -> AtFlags {
        if self.family == Family::Local { AtFlags::empty() } else { AtFlags::STATX_FORCE_SYNC }
    }

    /// Returns the current attributes of the entry `name`. Does not follow a symbolic link.
    pub fn stat(&self, name: &str) -> io::Result<Stat> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | self.cache_bypass_flags();
        self.look_up(name, || unless_stale(|| Stat::at(&self.fd, name, flags)))
    }

    /// Returns the current attributes of this folder itself.
    pub fn own_stat(&self) -> io::Result<Stat> {
        self.stat_of(&self.fd)
    }

    /// Returns this folder's attributes from the cache. They are from the moment when we opened the
    /// folder, or newer. On a shared mount, this saves a request to the file server.
    pub fn stat_as_opened(&self) -> io::Result<Stat> {
        Stat::at(&self.fd, "", FROM_CACHE)
    }

    /// Returns the current attributes of an open file that is in this folder.
    pub fn stat_of(&self, file: &impl AsFd) -> io::Result<Stat> {
        Stat::at(file, "", AtFlags::EMPTY_PATH | self.cache_bypass_flags())
    }

    /// Like [`Folder::stat_of`] for a file that was just opened. Saves a request if opening the
    /// file already fetched its attributes.
    pub fn stat_of_opened(&self, file: &File) -> io::Result<Stat> {
        if self.is_fresh_once_open { Stat::at(file, "", FROM_CACHE) } else { self.stat_of(file) }
    }

    /// Whether `name` still refers to `file`. Callers check this because a lock on an unlinked file
    /// does not block anybody.
    pub fn still_names(&self, name: &str, file: &File) -> io::Result<bool> {
        let opened = self.stat_of_opened(file)?;
        Ok(found(self.stat(name))?.is_some_and(|named| named.is_same_inode(&opened)))
    }

    /// Returns the free and total space of the file system that contains this folder.
    pub fn capacity(&self) -> io::Result<Capacity> {
        let stats = statvfs::fstatvfs(&self.fd)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
        Ok(Capacity {
            inodes: (stats.files() > 0).then(|| (stats.files_available(), stats.files())),
            bytes: (bytes(stats.blocks_available()), bytes(stats.blocks())),
            bytes_for_root: bytes(stats.blocks_free().saturating_sub(stats.blocks_available())),
        })
    }

    /// Starts a listing of the names in this folder.
    pub fn names(&self) -> io::Result<Names> {
        Ok(Names(Dir::from_fd(self.open_at(".", OFlag::O_DIRECTORY)?)?.into_iter()))
    }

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

    /// Locks this folder against other tuslock processes on this host, and waits if one of them has
    /// the lock. If the mount cannot lock a folder, succeeds without a lock. Dropping the result
    /// releases the lock. Servers do not see this lock.
    pub fn lock_among_tuslocks(&self) -> io::Result<File> {
        let folder = File::from(self.open_at(".", OFlag::O_DIRECTORY)?);
        // The error is ignored, because some shared mounts cannot lock a folder.
        folder.lock().ok();
        Ok(folder)
    }

    /// Takes an `flock` that keeps other tuslock processes on this host away from the entry `name`.
    /// Servers do not see this lock. Use this function if nothing else, such as a server's mutex,
    /// stops two processes from removing the entry at the same time.
    ///
    /// If another process has the lock, returns `None` on a local disk, and waits on a shared
    /// mount.
    pub fn lock_entry(&self, name: &str) -> io::Result<Option<EntryLock>> {
        // On a shared mount we lock the folder, because only this host sees a folder's `flock`.
        // Locking the file would not work. On SMB, servers would see that lock. NFS refuses an
        // exclusive `flock` on a file that is open only for reading.
        if self.family != Family::Local {
            let folder = self.lock_among_tuslocks()?;
            return Ok(Some(EntryLock { stat: self.stat(name)?, locked: folder }));
        }
        let entry = self.open_to_read(name)?;
        if matches!(entry.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Ok(None);
        }
        Ok(Some(EntryLock { stat: self.stat_of(&entry)?, locked: entry }))
    }
}

/// Sets the sticky bit of `file` if `is_marked` is true, and clears it otherwise. The bit says that
/// the file is tuslock's own. Errors are ignored, because some mounts cannot store the bit.
pub fn set_mark(file: &File, stat: &Stat, is_marked: bool) {
    let mode = if is_marked { stat.mode | MARK } else { stat.mode & !MARK };
    stat::fchmod(file, Mode::from_bits_truncate(mode)).ok();
}

/// Repeats `call` for a short time while it fails with one of the errors in `busy`.
fn retrying<T>(busy: &[Errno], call: impl Fn() -> nix::Result<T>) -> io::Result<T> {
    let mut first_failure = None;
    loop {
        match call() {
            Err(errno)
                if busy.contains(&errno)
                    && first_failure.get_or_insert_with(Instant::now).elapsed()
                        < BUSY_RETRY_TIME =>
            {
                thread::sleep(BUSY_RETRY_TIME / 100);
            }
            result => return Ok(result?),
        }
    }
}

/// An iterator over the names of a folder's entries. It skips `.` and `..`.
pub struct Names(OwningIter);

impl Names {
    /// Returns the next name, and whether that entry is a folder. The second value is `None` if the
    /// file system does not report types in its listings.
    pub fn next_typed(&mut self) -> Option<io::Result<(OsString, Option<bool>)>> {
        self.0.find_map(|entry| match entry {
            Ok(entry) => match entry.file_name().to_bytes() {
                b"." | b".." => None,
                name => {
                    let is_folder = entry.file_type().map(|kind| kind == Type::Directory);
                    Some(Ok((OsString::from_vec(name.to_vec()), is_folder)))
                }
            },
            Err(errno) => Some(Err(errno.into())),
        })
    }
}

impl Iterator for Names {
    type Item = io::Result<OsString>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_typed()?.map(|(name, _)| name))
    }
}
