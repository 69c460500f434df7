//! An open folder. Everything is done relative to it: no link below it is followed, nothing is
//! removed recursively, and no open blocks on a FIFO.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use nix::NixPath;
use nix::dir::{Dir, OwningIter, Type};
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, FileStat, Mode, SFlag, UtimensatFlags};
use nix::sys::statvfs;
use nix::sys::time::TimeSpec;
use nix::unistd::{self, Gid, Uid, UnlinkatFlags};

use crate::lock::{FileId, Timestamp};

const SAFELY: OFlag =
    OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

/// The sticky bit, which means nothing on a regular file.
const MARK: u32 = 0o1000;

static OUR_UID: LazyLock<Uid> = LazyLock::new(Uid::effective);

#[derive(Debug)]
pub(in crate::store) struct Folder {
    fd: OwnedFd,
    /// Read once, for the owner and mode that new entries get.
    template: OnceLock<Stat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum FileType {
    File,
    Folder,
    Link,
    Special,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Stat {
    pub file_type: FileType,
    pub size: u64,
    pub modified: Timestamp,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    /// It was removed after it was opened.
    pub is_unlinked: bool,
    pub id: FileId,
    /// In seconds and nanoseconds. Inode numbers are reused at once on ext4, so this tells versions apart.
    exact_time: (i64, i64),
}

/// What is free of a file system, and the whole.
pub(in crate::store) struct Capacity {
    /// `None` where inodes are not counted.
    pub inodes: Option<(u64, u64)>,
    pub bytes: (u64, u64),
    /// What is free beyond that for root alone.
    pub bytes_for_root: u64,
}

impl Folder {
    /// Opens a path that the operator gave. Links in it are theirs, and are followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(fcntl::open(path, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?))
    }

    fn new(fd: OwnedFd) -> Self {
        Self { fd, template: OnceLock::new() }
    }

    fn open_at(&self, name: &(impl NixPath + ?Sized), flags: OFlag) -> io::Result<OwnedFd> {
        Ok(fcntl::openat(&self.fd, name, flags | SAFELY, Mode::from_bits_truncate(0o666))?)
    }

    pub fn open_folder(&self, name: &(impl NixPath + ?Sized)) -> io::Result<Self> {
        self.open_at(name, OFlag::O_DIRECTORY).map(Self::new)
    }

    /// Opens a folder that an id names. Where something else has that name, there is no such folder.
    pub fn descend(&self, name: &str) -> io::Result<Self> {
        match self.open_folder(name) {
            Err(error) if super::has_errno(&error, &[Errno::ENOTDIR]) && !self.has_link(name) => {
                Err(Errno::ENOENT.into())
            }
            opened => opened,
        }
    }

    fn has_link(&self, name: &str) -> bool {
        self.stat(name).is_ok_and(|stat| stat.file_type == FileType::Link)
    }

    pub fn open_to_read(&self, name: &str) -> io::Result<File> {
        self.open_at(name, OFlag::O_RDONLY).map(File::from)
    }

    pub fn open_to_lock(&self, name: &str) -> io::Result<File> {
        self.open_at(name, OFlag::O_RDWR).map(File::from)
    }

    /// A regular file's content, or `None` for another type of entry or one over `limit` bytes.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<(Stat, Option<Vec<u8>>)> {
        let file = match self.open_to_read(name) {
            Err(error) if super::has_errno(&error, &[Errno::ELOOP, Errno::ENXIO]) => {
                return Ok((self.stat(name)?, None));
            }
            file => file?,
        };
        let stat = Stat::of(&file)?;
        if stat.file_type != FileType::File || stat.size > limit as u64 {
            return Ok((stat, None));
        }
        let mut content = Vec::with_capacity(stat.size as usize);
        file.take(stat.size).read_to_end(&mut content)?;
        Ok((stat, Some(content)))
    }

    pub fn stat(&self, name: &(impl NixPath + ?Sized)) -> io::Result<Stat> {
        Ok(stat::fstatat(&self.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.into())
    }

    pub fn own_stat(&self) -> io::Result<Stat> {
        Stat::of(&self.fd)
    }

    pub fn capacity(&self) -> io::Result<Capacity> {
        let stats = statvfs::fstatvfs(&self.fd)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
        Ok(Capacity {
            inodes: (stats.files() > 0).then(|| (stats.files_available(), stats.files())),
            bytes: (bytes(stats.blocks_available()), bytes(stats.blocks())),
            bytes_for_root: bytes(stats.blocks_free().saturating_sub(stats.blocks_available())),
        })
    }

    pub fn names(&self) -> io::Result<Names> {
        Ok(Names(Dir::from_fd(self.open_at(".", OFlag::O_DIRECTORY)?)?.into_iter()))
    }

    /// Makes a new file that the server can use.
    pub fn create_file(&self, name: &str) -> io::Result<File> {
        let file = self.open_at(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)?;
        self.hand_over(&file, 0o666)?;
        Ok(file.into())
    }

    /// [`Folder::create_file`] for a file that stays, with a mark that shows it to be ours.
    pub fn create_marked_file(&self, name: &str) -> io::Result<File> {
        let file = self.create_file(name)?;
        let stat = Stat::of(&file)?;
        // If the file could not be given away, only its mode lets the server in.
        let is_handed_over = stat.uid == self.template()?.uid;
        let mode = if is_handed_over { stat.mode } else { 0o666 };
        stat::fchmod(&file, Mode::from_bits_truncate(mode | MARK)).ok();
        Ok(file)
    }

    /// Makes a new folder that the server can use.
    pub fn create_folder(&self, name: &str) -> io::Result<Self> {
        self.mkdir(name)?;
        let folder = self.open_folder(name)?;
        self.hand_over(&folder.fd, 0o2777)?;
        Ok(folder)
    }

    /// Makes a folder that stays empty. As the server's own user, that is one system call.
    pub fn create_marker_folder(&self, name: &str) -> io::Result<()> {
        if self.is_ours()? { self.mkdir(name) } else { self.create_folder(name).map(drop) }
    }

    fn mkdir(&self, name: &str) -> io::Result<()> {
        Ok(stat::mkdirat(&self.fd, name, Mode::from_bits_truncate(0o777))?)
    }

    fn template(&self) -> io::Result<Stat> {
        if let Some(stat) = self.template.get() {
            return Ok(*stat);
        }
        let stat = self.own_stat()?;
        Ok(*self.template.get_or_init(|| stat))
    }

    pub fn is_ours(&self) -> io::Result<bool> {
        Ok(self.template()?.uid == OUR_UID.as_raw())
    }

    /// Gives a new entry this folder's owner and mode, so that a root cron job with a strict umask
    /// does not shut the server out. Only root may give a file away, and some mounts have no
    /// owners at all, so a refusal is no failure.
    fn hand_over(&self, entry: &impl AsFd, mode_mask: u32) -> io::Result<()> {
        let template = self.template()?;
        let owner = OUR_UID.is_root().then_some(Uid::from_raw(template.uid));
        unistd::fchown(entry, owner, Some(Gid::from_raw(template.gid))).ok();
        stat::fchmod(entry, Mode::from_bits_truncate(template.mode & mode_mask)).ok();
        Ok(())
    }

    /// Sets this folder's time to the file server's now.
    pub fn touch(&self) -> io::Result<Stat> {
        self.touch_entry(".")?;
        self.own_stat()
    }

    pub fn touch_entry(&self, name: &str) -> io::Result<()> {
        let now = &TimeSpec::UTIME_NOW;
        Ok(stat::utimensat(&self.fd, name, now, now, UtimensatFlags::NoFollowSymlink)?)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fcntl::renameat(&self.fd, from, &self.fd, to)?)
    }

    pub fn link(&self, existing: &str, new: &str) -> io::Result<()> {
        Ok(unistd::linkat(&self.fd, existing, &self.fd, new, AtFlags::empty())?)
    }

    pub fn unlink(&self, name: &(impl NixPath + ?Sized)) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn rmdir(&self, name: &str) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::RemoveDir)?)
    }

    /// Keeps other tuslocks on this host off an entry that has no guard of its own, until the
    /// file is dropped. Servers do not see this kind of lock. `None` if another has it.
    pub fn claim(&self, name: &str) -> io::Result<Option<File>> {
        let entry = self.open_to_read(name)?;
        Ok(match entry.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => None,
            // NFS gives no such lock to a reader, and we are then no worse off than a server.
            _ => Some(entry),
        })
    }
}

/// A folder's entries, without `.` and `..`.
pub(in crate::store) struct Names(OwningIter);

impl Names {
    /// The next name, and whether it is a folder's if the listing says.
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

impl Stat {
    pub fn of(file: &impl AsFd) -> io::Result<Self> {
        Ok(stat::fstat(file)?.into())
    }

    pub fn is_empty_file(&self) -> bool {
        self.file_type == FileType::File && self.size == 0
    }

    /// Whether [`Folder::create_marked_file`] made it.
    pub fn is_marked(&self) -> bool {
        self.mode & MARK != 0
    }

    pub fn is_same_inode(&self, other: &Self) -> bool {
        self.id == other.id
    }

    pub fn version(&self) -> String {
        let (seconds, nanos) = self.exact_time;
        format!("{}@{seconds}.{nanos}", self.id.inode)
    }

    /// What the entry is, for when it is not what its name says.
    pub fn describe(&self) -> &'static str {
        match self.file_type {
            FileType::File if self.size == 0 => "an empty file",
            FileType::File => "a file with content",
            FileType::Folder => "a folder",
            FileType::Link => "a symbolic link",
            FileType::Special => "a special file",
        }
    }
}

impl From<FileStat> for Stat {
    fn from(stat: FileStat) -> Self {
        let file_type = match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => FileType::File,
            SFlag::S_IFDIR => FileType::Folder,
            SFlag::S_IFLNK => FileType::Link,
            _ => FileType::Special,
        };
        let millis =
            stat.st_mtime.saturating_mul(1000).saturating_add(stat.st_mtime_nsec / 1_000_000);
        Self {
            file_type,
            size: stat.st_size.try_into().unwrap_or(0),
            modified: Timestamp::from_millis(millis),
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            is_unlinked: stat.st_nlink == 0,
            id: FileId { device: stat.st_dev, inode: stat.st_ino },
            exact_time: (stat.st_mtime, stat.st_mtime_nsec),
        }
    }
}
