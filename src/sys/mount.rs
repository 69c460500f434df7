//! Finds the mount that contains a folder, and describes the mount's guarantees.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, makedev};

use super::cannot_open;
use crate::error::Result;

/// The flags that open a path only to identify it, without access to its content.
const BY_NAME_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Where an operating system often has a file system of its own. An empty folder on one of those
/// may be the mount point of a missing volume.
const SYSTEM_MOUNT_POINTS: [&str; 5] = ["/", "/home", "/tmp", "/usr", "/var"];
/// The file system types that count as local. Any other type may be shared with a host that we
/// cannot see.
const LOCAL_TYPES: [&str; 20] = [
    "bcachefs", "btrfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "jfs", "nilfs2",
    "ntfs3", "overlay", "ramfs", "reiserfs", "rootfs", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
];
/// The file system types that promise POSIX behaviour across hosts, including kernel locks.
const CLUSTER_TYPES: [&str; 8] =
    ["ceph", "fuse.ceph-fuse", "fuse.glusterfs", "gfs2", "glusterfs", "gpfs", "lustre", "ocfs2"];
/// With these mount options, a kernel lock is visible only on the host that took it.
pub const LOCAL_LOCK_OPTIONS: [&str; 6] =
    ["nolock", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "noflock"];

/// The groups of file systems that we must handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Local,
    Nfs,
    Smb,
    /// A file system that promises POSIX behaviour across hosts, such as Ceph or Lustre.
    Cluster,
    /// A FUSE file system. It may keep its files in a cloud bucket, and then `mkdir` and `rename`
    /// are not atomic.
    Fuse,
    Unknown,
}

/// One mount, as listed in `/proc/self/mountinfo`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub source: String,
    pub point: PathBuf,
    /// The file system type, such as `nfs4`.
    pub kind: String,
    pub options: Vec<String>,
    pub family: Family,
    /// The device number that `/proc/locks` uses for this mount. On btrfs and overlayfs, `stat`
    /// reports a different number for the files.
    pub device: Option<u64>,
    /// The folder of the file system that appears at `point`. A bind mount shows a subfolder.
    root: PathBuf,
}

impl Mount {
    /// Returns the mount that contains `path`, or a mount of type `unknown` if the look-up fails.
    pub fn of(path: &Path) -> Self {
        Self::look_up(path).unwrap_or_else(|| Self::new("", path.into(), "unknown", Vec::new()))
    }

    /// Asks the kernel for the mount of `path`, or of its nearest ancestor that can be opened.
    ///
    /// We do not compare `path` with the list of mount points. That could give a wrong answer,
    /// because a mount on `/a` can hide an older mount on `/a/b`.
    fn look_up(path: &Path) -> Option<Self> {
        // Open the path before reading the mount table, because opening may trigger an automount.
        let open = |path: &Path| fcntl::open(&path.join("."), BY_NAME_ONLY, Mode::empty()).ok();
        let nearest = path.ancestors().find_map(open)?;
        // A path of the form `/proc/PID/root/…` leads into the mounts of another process.
        let other_process = || path.strip_prefix("/proc").ok()?.iter().next()?.to_str();
        let among_the_mounts_of = |process| MountTable::of(process).mount_of(&nearest);
        among_the_mounts_of("self").or_else(|| among_the_mounts_of(other_process()?))
    }

    /// Returns the paths at which `process` finds the entry that has `path` on this mount.
    /// `process` is a pid or `self`.
    pub(super) fn other_paths_to(&self, path: &Path, process: &str) -> Vec<PathBuf> {
        let Ok(below_the_point) = path.strip_prefix(&self.point) else { return Vec::new() };
        let in_the_file_system = self.root.join(below_the_point);
        let path_on = |mount: Self| {
            let rest = in_the_file_system.strip_prefix(&mount.root).ok()?;
            (mount.device == self.device).then(|| mount.point.join(rest).components().collect())
        };
        MountTable::of(process).0.lines().filter_map(Self::parse).filter_map(path_on).collect()
    }

    /// Whether this mount, which contains `path`, is a volume that somebody has mounted for that
    /// path. It is not if it belongs to the operating system, or if `/etc/fstab` lists another
    /// mount between the two.
    pub fn is_a_volume_for(&self, path: &Path) -> bool {
        let fstab = fs::read_to_string("/etc/fstab").unwrap_or_default();
        let entries = fstab.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut points = entries.filter_map(|line| line.split_whitespace().nth(1).map(unescape));
        let is_missing =
            |point: String| path.starts_with(&point) && !self.point.starts_with(&point);
        self.device.is_some()
            && !SYSTEM_MOUNT_POINTS.iter().any(|point| self.point == Path::new(point))
            && !points.any(is_missing)
    }

    /// Parses the line for the mount with this `id` from the text of a `mountinfo` file.
    pub fn find(mountinfo: &str, id: &str) -> Option<Self> {
        Self::parse(mountinfo.lines().find(|line| line.split(' ').next() == Some(id))?)
    }

    /// Parses one line of a `mountinfo` file.
    fn parse(line: &str) -> Option<Self> {
        // The fields before " - " describe the mount, and those after it describe the file system.
        let (of_mount, of_file_system) = line.split_once(" - ")?;
        let [_, _, device, root, point, flags, ..] = of_mount.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let [kind, source, settings, ..] = of_file_system.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        // Skip `rw` and `ro` in the file system's options: the mount's flags already have one.
        let settings = settings.split(',').filter(|setting| !matches!(*setting, "rw" | "ro"));
        let options = flags.split(',').chain(settings).map(Into::into).collect();
        let (major, minor) = device.split_once(':')?;
        let device = Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        Some(Self {
            device,
            root: unescape(root).into(),
            ..Self::new(&unescape(source), unescape(point).into(), kind, options)
        })
    }

    /// Creates a mount with no device number, and derives its family from the file system type
    /// `kind`.
    fn new(source: &str, point: PathBuf, kind: &str, options: Vec<String>) -> Self {
        let family = match kind {
            _ if LOCAL_TYPES.contains(&kind) => Family::Local,
            _ if CLUSTER_TYPES.contains(&kind) => Family::Cluster,
            "nfs" | "nfs4" => Family::Nfs,
            "cifs" | "smb3" => Family::Smb,
            _ if kind.starts_with("fuse") => Family::Fuse,
            _ => Family::Unknown,
        };
        Self {
            source: source.into(),
            point,
            kind: kind.into(),
            options,
            family,
            device: None,
            root: "/".into(),
        }
    }

    /// Whether the file system's type is one that counts as local. We assume that no other host
    /// shares such a file system.
    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }

    /// Whether the mount has any of the `wanted` options.
    pub fn has_any(&self, wanted: &[&str]) -> bool {
        self.options.iter().any(|option| wanted.contains(&option.as_str()))
    }

    /// Returns the reason why a kernel lock taken on another host may be invisible here. `None` if
    /// such locks are visible.
    pub fn why_locks_stay_local(&self) -> Option<String> {
        let kind = &self.kind;
        let option = self.options.iter().find(|it| LOCAL_LOCK_OPTIONS.contains(&it.as_str()));
        match (self.family, option) {
            (Family::Local, _) | (Family::Nfs | Family::Smb | Family::Cluster, None) => None,
            (_, Some(option)) => {
                Some(format!("{kind} with {option} does not share kernel locks between hosts"))
            }
            (_, None) => Some(format!("{kind} is not known to carry kernel locks between hosts")),
        }
    }

    /// Some locks are ordinary files or folders, and not kernel locks. Returns the reason why such
    /// a lock may fail to block a server on another host. Returns `None` if we know of no reason.
    pub fn why_files_exclude_nobody(&self) -> Option<String> {
        let kind = &self.kind;
        match self.family {
            Family::Fuse => Some(format!(
                "{kind} may be backed by a bucket, in which case it has no atomic mkdir or rename"
            )),
            Family::Smb if self.keeps_closed_files_open() => Some(format!(
                "{kind} with nobrl and without closetimeo=0 keeps closed files open, so a read may return an outdated lease"
            )),
            _ => None,
        }
    }

    /// Whether two processes on this host can safely have shared kernel locks on one file.
    ///
    /// On SMB they cannot. Processes that open a file with the same flags share one handle, so the
    /// first one to unlock would also release the other one's lock.
    pub fn can_share_kernel_locks(&self) -> bool {
        self.family != Family::Smb
    }

    /// Whether the SMB client keeps a file open for a while after we close it.
    ///
    /// Normally we prevent that with an unlock call, because the client closes a file at once if a
    /// lock call was used on it. The mount option `nobrl` disables lock calls, so with that option
    /// the file stays open. The option `closetimeo=0` makes the client close files at once, even
    /// with `nobrl`.
    pub fn keeps_closed_files_open(&self) -> bool {
        self.family == Family::Smb && self.has_any(&["nobrl"]) && !self.has_any(&["closetimeo=0"])
    }

    /// Returns the longest delay before a server on another host sees a stop signal that we wrote.
    /// A stop signal is a file that asks the server to release its lock. The delay comes from the
    /// caches on that server's host. We cannot see its mount options, so these values assume the
    /// default options.
    pub fn signal_delay(&self) -> Duration {
        match self.family {
            Family::Local | Family::Cluster => Duration::ZERO,
            Family::Smb => Duration::from_secs(1),
            Family::Nfs | Family::Fuse | Family::Unknown => Duration::from_secs(10),
        }
    }
}

/// The mounts that one process sees, as the text of its `mountinfo` file.
pub(super) struct MountTable(String);

impl MountTable {
    /// Reads the table of `process`, which is a pid or `self`. The table is empty if that fails.
    pub fn of(process: &str) -> Self {
        let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
        Self(String::from_utf8_lossy(&table).into_owned())
    }

    /// Finds the mount of a file that we have open.
    pub fn mount_of(&self, file: &impl AsRawFd) -> Option<Mount> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
        Mount::find(&self.0, id.trim())
    }
}

/// Decodes the octal escapes that `mountinfo` uses for white space and backslashes.
pub(super) fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text, (escape, plain)| text.replace(escape, plain))
}

/// Returns the path in the form that we show to users: absolute, and without a trailing slash.
pub fn absolute(given: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(given).map_err(|cause| cannot_open(given, &cause))?;
    Ok(path.components().collect())
}
