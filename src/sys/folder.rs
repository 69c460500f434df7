//! An open folder. Everything is done relative to it: no link below it is followed, nothing is
//! removed recursively, and no open blocks on a FIFO.
//!
//! On a shared mount it keeps one rule for all who use it. What it reports is what the file server
//! has, whatever the client has cached, and what it has written is on that server. It also leaves
//! no handle or delegation behind that could hold up another host. Local disks pay for none of this.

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

const SAFELY: OFlag =
    OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

const AS_CACHED: AtFlags = AtFlags::EMPTY_PATH.union(AtFlags::STATX_DONT_SYNC);
/// Well within the life of the servers' mutex.
const TIME_FOR_READERS: Duration = Duration::from_secs(1);

static OUR_UID: LazyLock<Uid> = LazyLock::new(Uid::effective);

#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    family: Family,
    /// Whether opening an entry fetches its attributes, as NFS does unless it has `nocto`.
    is_fresh_once_open: bool,
    /// Read once, for the owner and mode that new entries get.
    template: OnceLock<Stat>,
}

/// A folder's path, with the mount that it is on, or would be made on.
#[derive(Clone, Debug)]
pub struct FolderPath {
    pub path: PathBuf,
    pub mount: Mount,
}

impl FolderPath {
    /// This asks the file server, and so may hang.
    pub fn find(path: PathBuf) -> Self {
        Self { mount: Mount::of(&path), path }
    }

    pub fn open(&self) -> io::Result<Folder> {
        Folder::open(&self.path, &self.mount)
    }
}

/// A way to open a file for reading.
pub type Open = fn(&Folder, &str) -> io::Result<File>;

/// An entry that no other tuslock on this host will remove meanwhile.
pub struct EntryLock {
    pub stat: Stat,
    /// On a local disk, this is the entry itself.
    pub locked: File,
}

/// What is free of a file system, and the whole.
pub struct Capacity {
    /// `None` where inodes are not counted.
    pub inodes: Option<(u64, u64)>,
    pub bytes: (u64, u64),
    /// What is free beyond that for root alone.
    pub bytes_for_root: u64,
}

impl Folder {
    /// Opens a path that the operator gave. Links in it are theirs, and are followed.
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

    /// A client believes the names that it has cached for as long as their folder seems unchanged.
    fn refreshed(self) -> io::Result<Self> {
        if !self.is_fresh_once_open {
            self.own_stat()?;
        }
        Ok(self)
    }

    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }

    /// Runs `find`, which looks for `name`, so that "missing" is the file server's word.
    fn look_up<T>(&self, name: &str, find: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match find() {
            Err(error) if self.family == Family::Smb && has_errno(&error, &[Errno::ENOENT]) => {
                // SMB remembers a missing name for a second, unless that is about to be made. No
                // folder can be linked, so this asks for the name afresh and makes nothing.
                unistd::linkat(&self.fd, ".", &self.fd, name, fcntl::AtFlags::empty()).ok();
                find()
            }
            found => found,
        }
    }

    fn open_at(&self, name: &str, flags: OFlag) -> io::Result<OwnedFd> {
        let mode = Mode::from_bits_truncate(0o666);
        // The open fails with EAGAIN while another tuslock has a file lease on the file.
        let open = || fcntl::openat(&self.fd, name, flags | SAFELY, mode);
        self.look_up(name, || retrying(&[Errno::EAGAIN], open))
    }

    fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        // NFS then reads past its cache, and from 4.1 on asks for no delegation.
        let direct = if self.family == Family::Nfs { OFlag::O_DIRECT } else { OFlag::empty() };
        let file = match self.open_at(name, flags | direct) {
            // Only a regular file can be opened so.
            Err(error) if has_errno(&error, &[Errno::EINVAL]) => self.open_at(name, flags)?,
            opened => opened?,
        };
        let file = File::from(file);
        if self.family == Family::Smb {
            // SMB keeps a closed file open for a second and reuses it, unless a lock was used on it.
            Region::NEVER_LOCKED.unlock(&file).ok();
        }
        Ok(file)
    }

    pub fn open_folder(&self, name: &str) -> io::Result<Self> {
        let fd = self.open_at(name, OFlag::O_DIRECTORY)?;
        Self { fd, template: OnceLock::new(), ..*self }.refreshed()
    }

    /// Opens a folder that an id names. Where something else has that name, there is no such folder.
    pub fn descend(&self, name: &str) -> io::Result<Self> {
        match self.open_folder(name) {
            Err(error) if has_errno(&error, &[Errno::ENOTDIR]) && !self.has_link(name) => {
                Err(Errno::ENOENT.into())
            }
            opened => opened,
        }
    }

    fn has_link(&self, name: &str) -> bool {
        self.stat(name).is_ok_and(|stat| stat.file_type == FileType::Link)
    }

    pub fn open_to_read(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDONLY)
    }

    pub fn open_to_lock(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDWR)
    }

    /// SMB gives all who open a file alike one handle, even after the file has been replaced. This
    /// gets another than [`Folder::open_to_read`] does, by a flag that means nothing to a reader.
    pub fn open_apart(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlag::O_RDONLY | OFlag::O_APPEND)
    }

    /// Whether a reader on this host can keep the old version of a file in front of us.
    pub fn may_show_a_replaced_file(&self) -> bool {
        self.family == Family::Smb
    }

    /// Whether a rename over a file fails while somebody has that file open.
    pub fn readers_block_a_rename(&self) -> bool {
        self.family == Family::Smb
    }

    /// On SMB, a process that opens a file twice alike has one handle, and to close either ends its
    /// locks. So there it may open a lock file only once, and `None` says that it has.
    pub fn turn_to_lock(&self, name: &str) -> io::Result<Option<Turn>> {
        if self.family != Family::Smb {
            return Ok(Some(Turn::ANY_TIME));
        }
        let turn = Turn::alone();
        let is_open = found(self.stat(name))?.is_some_and(|stat| lock_files::is_open(stat.id));
        Ok((!is_open).then_some(turn))
    }

    /// For a file on this mount that has a kernel lock of ours, and stays open for that.
    pub fn keep_open(&self, file: File) -> io::Result<Arc<File>> {
        let file = Arc::new(file);
        if self.family != Family::Local {
            lock_files::register(Stat::at(&file, "", AS_CACHED)?.id, &file);
        }
        Ok(file)
    }

    /// A regular file's content, or `None` for another type of entry or one over `limit` bytes.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<(Stat, Option<Vec<u8>>)> {
        self.read_by(Self::open_to_read, name, limit)
    }

    pub fn read_by(
        &self,
        open: Open,
        name: &str,
        limit: usize,
    ) -> io::Result<(Stat, Option<Vec<u8>>)> {
        unless_stale(|| {
            let file = match open(self, name) {
                Err(error) if has_errno(&error, &[Errno::ELOOP, Errno::ENXIO]) => {
                    return Ok((self.stat(name)?, None));
                }
                file => file?,
            };
            self.read_opened(file, limit)
        })
    }

    /// [`Folder::read`] of a file in a folder below this one, without opening that. `None` on any
    /// failure, and on a shared mount, where it is the opening that gets past the cache.
    pub fn read_below(&self, path: &str, limit: usize) -> Option<(Stat, Vec<u8>)> {
        if self.family != Family::Local {
            return None;
        }
        let how = OpenHow::new().flags(SAFELY).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let file = fcntl::openat2(&self.fd, path, how).ok()?;
        let (stat, content) = self.read_opened(file.into(), limit).ok()?;
        Some((stat, content?))
    }

    fn read_opened(&self, file: File, limit: usize) -> io::Result<(Stat, Option<Vec<u8>>)> {
        let stat = self.stat_of_opened(&file)?;
        if stat.file_type != FileType::File || stat.size > limit as u64 {
            return Ok((stat, None));
        }
        let mut content = Vec::with_capacity(stat.size as usize);
        file.take(stat.size).read_to_end(&mut content)?;
        Ok((stat, Some(content)))
    }

    fn past_the_cache(&self) -> AtFlags {
        if self.family == Family::Local { AtFlags::empty() } else { AtFlags::STATX_FORCE_SYNC }
    }

    pub fn stat(&self, name: &str) -> io::Result<Stat> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | self.past_the_cache();
        self.look_up(name, || unless_stale(|| Stat::at(&self.fd, name, flags)))
    }

    pub fn own_stat(&self) -> io::Result<Stat> {
        self.stat_of(&self.fd)
    }

    /// As it was when it was opened, or later. That spares a shared mount a request.
    pub fn stat_as_opened(&self) -> io::Result<Stat> {
        Stat::at(&self.fd, "", AS_CACHED)
    }

    /// Of a file in this folder.
    pub fn stat_of(&self, file: &impl AsFd) -> io::Result<Stat> {
        Stat::at(file, "", AtFlags::EMPTY_PATH | self.past_the_cache())
    }

    /// [`Folder::stat_of`] for a file that has just been opened.
    pub fn stat_of_opened(&self, file: &File) -> io::Result<Stat> {
        if self.is_fresh_once_open { Stat::at(file, "", AS_CACHED) } else { self.stat_of(file) }
    }

    /// Whether `name` still leads to `file`. A lock on an unlinked file keeps nobody out.
    pub fn still_names(&self, name: &str, file: &File) -> io::Result<bool> {
        let opened = self.stat_of_opened(file)?;
        Ok(found(self.stat(name))?.is_some_and(|named| named.is_same_inode(&opened)))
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
        let file = self.open_file(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)?;
        self.hand_over(&file, 0o666)?;
        Ok(file)
    }

    /// Writes a file that was just made, and closes it. A file server may report a full disk only
    /// when the bytes reach it, so they have done that before this returns.
    pub fn fill(&self, mut file: File, content: &[u8]) -> io::Result<()> {
        file.write_all(content)?;
        if self.family != Family::Local {
            file.sync_all()?;
        }
        Ok(unistd::close(file)?)
    }

    /// [`Folder::create_file`] for a file that stays, with a mark that shows it to be ours.
    pub fn create_marked_file(&self, name: &str) -> io::Result<File> {
        let file = self.create_file(name)?;
        let stat = self.stat_of_opened(&file)?;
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
        let stat = self.stat_as_opened()?;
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
        let busy = [Errno::EACCES, Errno::EBUSY, Errno::ENOENT];
        self.outlasting_readers(&busy, || fcntl::renameat(&self.fd, from, &self.fd, to))
    }

    /// [`Folder::rename`] that outlasts a loss of power. A file server has seen to that by its reply.
    pub fn rename_for_good(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename(from, to)?;
        if self.family == Family::Local {
            unistd::fsync(&self.fd)?;
        }
        Ok(())
    }

    /// SMB removes a file only once every reader has closed it. A rename over it has by then
    /// marked it for removal, so to give up at once would leave neither file under the name.
    fn outlasting_readers(
        &self,
        busy: &[Errno],
        change: impl Fn() -> nix::Result<()>,
    ) -> io::Result<()> {
        retrying(if self.family == Family::Smb { busy } else { &[] }, change)
    }

    /// [`Folder::rename`] that fails with `EEXIST` if an entry has the name `to`.
    pub fn rename_unless_taken(&self, from: &str, to: &str) -> io::Result<()> {
        if self.is_local() {
            match renameat_with(&self.fd, from, &self.fd, to, RenameFlags::NOREPLACE) {
                // This file system does not know the flag.
                Err(rustix::io::Errno::INVAL) => {}
                renamed => return Ok(renamed?),
            }
        }
        self.stat(from)?;
        match found(self.stat(to))? {
            Some(_) => Err(Errno::EEXIST.into()),
            None => self.rename(from, to),
        }
    }

    /// [`Folder::rename`] to a name that was seen to be free. NFS misses a change that comes within
    /// one tick of the last, so there it fails with `EEXIST` if the name is taken after all.
    pub fn rename_to_vacant(&self, from: &str, to: &str) -> io::Result<()> {
        if self.family != Family::Nfs {
            return self.rename(from, to);
        }
        self.link(from, to)?;
        self.unlink(from)
    }

    pub fn link(&self, existing: &str, new: &str) -> io::Result<()> {
        Ok(unistd::linkat(&self.fd, existing, &self.fd, new, fcntl::AtFlags::empty())?)
    }

    pub fn unlink(&self, name: &(impl NixPath + ?Sized)) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn rmdir(&self, name: &str) -> io::Result<()> {
        Ok(unistd::unlinkat(&self.fd, name, UnlinkatFlags::RemoveDir)?)
    }

    /// [`Folder::rmdir`] after its files were unlinked. On SMB they stay while a reader has them open.
    pub fn rmdir_emptied(&self, name: &str) -> io::Result<()> {
        let remove = || unistd::unlinkat(&self.fd, name, UnlinkatFlags::RemoveDir);
        self.outlasting_readers(&[Errno::ENOTEMPTY], remove)
    }

    /// Waits until no other tuslock on this host has this folder locked, and locks it until the
    /// result is dropped. Servers do not see this lock.
    pub fn lock_among_tuslocks(&self) -> io::Result<File> {
        let folder = File::from(self.open_at(".", OFlag::O_DIRECTORY)?);
        // Some shared mounts cannot lock a folder.
        folder.lock().ok();
        Ok(folder)
    }

    /// Keeps other tuslocks on this host off an entry that has no guard of its own. Servers do not
    /// see this kind of lock. `None` if another has it.
    pub fn lock_entry(&self, name: &str) -> io::Result<Option<EntryLock>> {
        // On SMB they would see it, and NFS gives it to no reader. A folder's stays on this host.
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

/// Adds or removes the mark of [`Folder::create_marked_file`]. Some mounts cannot store it.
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
                        < TIME_FOR_READERS =>
            {
                thread::sleep(TIME_FOR_READERS / 100);
            }
            result => return Ok(result?),
        }
    }
}

/// A folder's entries, without `.` and `..`.
pub struct Names(OwningIter);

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
