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

mod cached_names;
mod changes;
mod locking;
mod names;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::Mode;
use nix::sys::statvfs;
use rustix::fs::AtFlags;

pub use self::changes::set_mark;
pub use self::names::Names;
use super::errors::retry_while_stale;
use super::mount::{Family, Mount};
use super::{FileType, Region, Stat, found, has_errno, is_stale_handle};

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

    /// Opens the file that has the name `name` now, for a read that decides who has a lock.
    pub fn open_latest(&self, name: &str) -> io::Result<File> {
        self.forget_a_replaced_file(name);
        self.open_with_own_handle(name)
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
        self.unless_stale(name, || {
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
        self.look_up(name, || retry_while_stale(|| Stat::at(&self.fd, name, flags), || true))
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
        self.forget_a_replaced_file(name);
        let Some(named) = found(self.stat(name))? else { return Ok(false) };
        match self.stat_of_opened(file) {
            // Another host has removed our file.
            Err(error) if is_stale_handle(&error) => Ok(false),
            opened => Ok(named.is_same_inode(&opened?)),
        }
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
