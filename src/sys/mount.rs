//! What a folder is mounted from, and what can be relied on there.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, makedev};

use super::cannot_open;
use crate::error::Result;

const BY_NAME_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// Only these count as local. Any other type may be shared with a host that we cannot see.
const LOCAL_TYPES: [&str; 20] = [
    "bcachefs", "btrfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "jfs", "nilfs2",
    "ntfs3", "overlay", "ramfs", "reiserfs", "rootfs", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
];
/// These promise POSIX between hosts, kernel locks included.
const CLUSTER_TYPES: [&str; 8] =
    ["ceph", "fuse.ceph-fuse", "fuse.glusterfs", "gfs2", "glusterfs", "gpfs", "lustre", "ocfs2"];
/// With one of these, a kernel lock stays on the host that took it.
pub const LOCAL_LOCK_OPTIONS: [&str; 6] =
    ["nolock", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "noflock"];

/// The kinds of file system that need different care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Local,
    Nfs,
    Smb,
    Cluster,
    /// It may front a bucket, and then has no atomic `mkdir` or `rename`.
    Fuse,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub source: String,
    pub point: PathBuf,
    /// Its type, as in `nfs4`.
    pub kind: String,
    pub options: Vec<String>,
    pub family: Family,
    /// As `/proc/locks` names it. On btrfs and overlayfs a file reports another.
    pub device: Option<u64>,
}

impl Mount {
    pub fn of(path: &Path) -> Self {
        Self::look_up(path).unwrap_or_else(|| Self::new("", path.into(), "unknown", Vec::new()))
    }

    /// The kernel is asked, since paths mislead: a mount can hide a deeper one.
    fn look_up(path: &Path) -> Option<Self> {
        // This comes first, since it may set off an automount.
        let open = |path: &Path| fcntl::open(&path.join("."), BY_NAME_ONLY, Mode::empty()).ok();
        let nearest = path.ancestors().find_map(open)?;
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", nearest.as_raw_fd())).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
        let table = fs::read("/proc/self/mountinfo").ok()?;
        Self::find(&String::from_utf8_lossy(&table), id.trim())
    }

    pub fn find(mountinfo: &str, id: &str) -> Option<Self> {
        let line = mountinfo.lines().find(|line| line.split(' ').next() == Some(id))?;
        let (of_mount, of_file_system) = line.split_once(" - ")?;
        let [_, _, device, _, point, flags, ..] = of_mount.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let [kind, source, settings, ..] = of_file_system.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        // The file system repeats the mount's `rw` or `ro`.
        let settings = settings.split(',').filter(|setting| !matches!(*setting, "rw" | "ro"));
        let options = flags.split(',').chain(settings).map(Into::into).collect();
        let (major, minor) = device.split_once(':')?;
        let device = Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        Some(Self { device, ..Self::new(&unescape(source), unescape(point).into(), kind, options) })
    }

    fn new(source: &str, point: PathBuf, kind: &str, options: Vec<String>) -> Self {
        let family = match kind {
            _ if LOCAL_TYPES.contains(&kind) => Family::Local,
            _ if CLUSTER_TYPES.contains(&kind) => Family::Cluster,
            "nfs" | "nfs4" => Family::Nfs,
            "cifs" | "smb3" => Family::Smb,
            _ if kind.starts_with("fuse") => Family::Fuse,
            _ => Family::Unknown,
        };
        Self { source: source.into(), point, kind: kind.into(), options, family, device: None }
    }

    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }

    pub fn has_any(&self, wanted: &[&str]) -> bool {
        self.options.iter().any(|option| wanted.contains(&option.as_str()))
    }

    /// Why a kernel lock that is taken on another host may not show here, if so.
    pub fn why_locks_stay_local(&self) -> Option<String> {
        let kind = &self.kind;
        let option = self.options.iter().find(|it| LOCAL_LOCK_OPTIONS.contains(&it.as_str()));
        match (self.family, option) {
            (Family::Local, _) | (Family::Nfs | Family::Smb | Family::Cluster, None) => None,
            (_, Some(option)) => {
                Some(format!("{kind} with {option} keeps kernel locks on each host"))
            }
            (_, None) => Some(format!("{kind} is not known to carry kernel locks between hosts")),
        }
    }

    /// Why a lock that is made of files may not exclude a server on another host, if so.
    pub fn why_files_exclude_nobody(&self) -> Option<String> {
        let kind = &self.kind;
        match self.family {
            Family::Fuse => {
                Some(format!("{kind} may front a bucket, and then has no atomic mkdir or rename"))
            }
            Family::Smb if self.keeps_closed_files_open() => Some(format!(
                "{kind} with nobrl and without closetimeo=0 keeps closed files open, and may read an old lease from one"
            )),
            _ => None,
        }
    }

    /// An SMB client gives one handle to processes that open a file alike, so that the first of two
    /// readers to let go would end the other's lock too.
    pub fn can_share_kernel_locks(&self) -> bool {
        self.family != Family::Smb
    }

    /// We make the SMB client close a file at once by unlocking it, which `nobrl` rules out.
    pub fn keeps_closed_files_open(&self) -> bool {
        self.family == Family::Smb && self.has_any(&["nobrl"]) && !self.has_any(&["closetimeo=0"])
    }

    /// How much later than we write it a server on another client may see a stop signal. That
    /// depends on the server's own mount, so this is for the default options.
    pub fn signal_delay(&self) -> Duration {
        match self.family {
            Family::Local | Family::Cluster => Duration::ZERO,
            Family::Smb => Duration::from_secs(1),
            Family::Nfs | Family::Fuse | Family::Unknown => Duration::from_secs(10),
        }
    }
}

fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text, (escape, plain)| text.replace(escape, plain))
}

/// The path as it is shown: absolute, and with no slash at its end.
pub fn absolute(given: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(given).map_err(|cause| cannot_open(given, &cause))?;
    Ok(path.components().collect())
}
