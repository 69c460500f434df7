//! The attributes of a file system entry, as `statx` reports them.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, StatxTimestamp, makedev, statx};
use rustix::path::Arg;

use crate::lock::{FileId, Timestamp};

/// The mode bit with which tuslock marks its own files. This is the sticky bit, which has no effect
/// on a regular file.
pub(super) const MARK: u32 = 0o1000;
/// Room for the versions of two entries, such as a lease and its folder.
const USUAL_VERSION_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    File,
    Folder,
    Link,
    /// Any other type, such as a FIFO, a socket or a device.
    Special,
}

/// The attributes of a file, a folder or another entry, at the moment when we read them.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub file_type: FileType,
    pub size: u64,
    pub modified: Timestamp,
    /// When the entry's content or attributes last changed (its `ctime`). For example, a write, a
    /// rename or a new owner updates this time.
    pub changed: Timestamp,
    /// When the entry was created, if the file system records that.
    pub born: Option<Timestamp>,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    /// Whether the entry was removed after we opened it.
    pub is_unlinked: bool,
    pub id: FileId,
    /// The modification time in seconds and nanoseconds. ext4 reuses inode numbers immediately, so
    /// we also need this time to distinguish two versions of a file.
    exact_time: (i64, i64),
}

impl Stat {
    /// Reads the attributes of `path`. Follows links, and may return cached values.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Self::at(CWD, path, AtFlags::empty())
    }

    /// Reads the attributes of the entry `name` in `folder`, by calling `statx` with `flags`.
    pub(super) fn at(folder: impl AsFd, name: impl Arg, flags: AtFlags) -> io::Result<Self> {
        let stat = statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let mode = u32::from(stat.stx_mode);
        let file_type = match rustix::fs::FileType::from_raw_mode(mode) {
            rustix::fs::FileType::RegularFile => FileType::File,
            rustix::fs::FileType::Directory => FileType::Folder,
            rustix::fs::FileType::Symlink => FileType::Link,
            _ => FileType::Special,
        };
        let seconds = stat.stx_mtime.tv_sec;
        let nanos = i64::from(stat.stx_mtime.tv_nsec);
        let device = makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let has_birth = StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::BTIME);
        Ok(Self {
            file_type,
            size: stat.stx_size,
            modified: timestamp(stat.stx_mtime),
            changed: timestamp(stat.stx_ctime),
            born: has_birth.then(|| timestamp(stat.stx_btime)),
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            mode: mode & 0o7777,
            is_unlinked: stat.stx_nlink == 0,
            id: FileId { device, inode: stat.stx_ino },
            exact_time: (seconds, nanos),
        })
    }

    pub fn is_empty_file(&self) -> bool {
        self.file_type == FileType::File && self.size == 0
    }

    /// Whether the file has the sticky bit, which tuslock sets to recognise its own files.
    pub fn is_marked(&self) -> bool {
        self.mode & MARK != 0
    }

    pub fn is_same_inode(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Returns the inode number and the modification time as text. It changes when the entry is
    /// modified or replaced, unless that happens in the same tick of the clock as the last change.
    pub fn version(&self) -> String {
        let mut version = String::with_capacity(USUAL_VERSION_BYTES);
        self.append_version(&mut version);
        version
    }

    /// Appends [`Stat::version`] to `text`. A listing does this for every entry, and `format!`
    /// would take several times as long.
    pub fn append_version(&self, text: &mut String) {
        let ((seconds, nanos), mut digits) = (self.exact_time, itoa::Buffer::new());
        text.push_str(digits.format(self.id.inode));
        text.push('@');
        text.push_str(digits.format(seconds));
        text.push('.');
        text.push_str(digits.format(nanos));
    }

    /// Describes the type of the entry, for a message about an entry of an unexpected type.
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

/// Converts a `statx` time to a [`Timestamp`], rounded down to a whole millisecond.
fn timestamp(time: StatxTimestamp) -> Timestamp {
    let millis = i64::from(time.tv_nsec) / 1_000_000;
    Timestamp::from_millis(time.tv_sec.saturating_mul(1000)).shifted(millis)
}
