//! Whether a folder is fit for locks: its owner, its room and its mount.

use std::io;
use std::path::{Path, PathBuf};

use super::{Folder, ServerUser};
use crate::store::Check;

const NETWORK_TYPES: [&str; 8] =
    ["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "lustre", "glusterfs"];
/// With less than one part in so many free, there is a warning.
const LOW_SHARE: u64 = 20;

pub(in crate::store) fn check_folder(
    path: &Path,
    folder: &Folder,
    user: Option<ServerUser>,
) -> io::Result<Vec<Check>> {
    let (stat, capacity) = (folder.own_stat()?, folder.capacity()?);
    let shown = path.display();
    let access = match user.as_ref().map(|user| (user.uid(), user.obstacle(path, &stat))) {
        Some((uid, Some(why))) => Check::fail(
            "permissions",
            format!("{why}, and will answer 423"),
            format!("chown {uid} {shown} && chmod u+rwx {shown}"),
        ),
        // A container's mount does not pass through our folders, so this is no proof.
        Some(_) if let Some(why) = user.as_ref().and_then(|user| user.obstacle_above(path)) => {
            Check::warn(
                "permissions",
                why,
                "unless the servers mount the store from below that folder, let them enter it",
            )
        }
        Some((uid, None)) => Check::pass(
            "permissions",
            format!("uid {uid} can write {shown} (owner {}, mode {:o})", stat.uid, stat.mode),
        ),
        None => Check::warn(
            "permissions",
            format!(
                "{shown} has owner {} and mode {:o}, but the servers' user is not known",
                stat.uid, stat.mode
            ),
            "pass --server-user",
        ),
    };
    let mebibytes = |(free, all): (u64, u64)| (free.div_ceil(1 << 20), all >> 20);
    Ok(vec![
        access,
        room("inodes", "inodes", capacity.inodes, "sweep, and remove expired uploads"),
        room(
            "space",
            "MiB",
            Some(mebibytes(capacity.bytes)).filter(|(_, all)| *all > 0),
            "remove expired uploads, or grow the volume",
        ),
        Mount::of(path).map_or_else(
            || {
                Check::warn(
                    "file-system",
                    "its mount could not be found in /proc",
                    "check the mount's options by hand",
                )
            },
            |mount| mount.check(),
        ),
    ])
}

fn room(name: &'static str, unit: &str, counts: Option<(u64, u64)>, fix: &str) -> Check {
    let Some((free, all)) = counts else {
        return Check::pass(name, "this file system gives no count");
    };
    let finding = format!("{free} of {all} {unit} free");
    match free {
        0 => Check::fail(name, format!("{finding}, so servers cannot make a lock"), fix),
        _ if free < all / LOW_SHARE => Check::warn(name, finding, fix),
        _ => Check::pass(name, finding),
    }
}

#[derive(Debug, PartialEq)]
pub(in crate::store) struct Mount {
    kind: String,
    options: Vec<String>,
}

impl Mount {
    pub fn of(path: &Path) -> Option<Self> {
        let table = std::fs::read("/proc/self/mounts").ok()?;
        Self::find(&String::from_utf8_lossy(&table), &path.canonicalize().ok()?)
    }

    /// The deepest mount above `path`, and of two on one point the later.
    fn find(table: &str, path: &Path) -> Option<Self> {
        let mounts = table.lines().filter_map(|line| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let point = PathBuf::from(point.replace(r"\040", " "));
            path.starts_with(&point).then(|| (point.components().count(), kind, options))
        });
        let (_, kind, options) = mounts.max_by_key(|(depth, ..)| *depth)?;
        Some(Self { kind: kind.into(), options: options.split(',').map(Into::into).collect() })
    }

    pub fn is_network(&self) -> bool {
        NETWORK_TYPES.contains(&self.kind.as_str()) || self.kind.starts_with("fuse.")
    }

    fn check(&self) -> Check {
        const NAME: &str = "file-system";
        let has =
            |wanted: &[&str]| self.options.iter().any(|option| wanted.contains(&option.as_str()));
        let kind = &self.kind;
        if !self.is_network() {
            let read_only = if has(&["ro"]) { ", mounted read-only here" } else { "" };
            return Check::pass(NAME, format!("{kind}, local{read_only}"))
                .with_setting("Servers on this one host may use kernel locks (1.x) or lease folders (2.x), as long as all use the same.");
        }
        let is_uncached =
            has(&["noac", "actimeo=0"]) || has(&["acregmax=0"]) && has(&["acdirmax=0"]);
        let check = if has(&["nolock", "local_lock=all", "local_lock=posix", "nobrl"]) {
            Check::warn(
                NAME,
                format!(
                    "{kind} keeps kernel locks on this client, so 1.x servers on other hosts are neither seen nor kept out"
                ),
                "mount without nolock, local_lock or nobrl",
            )
        } else if kind.starts_with("nfs")
            && !(is_uncached
                && has(&["lookupcache=none", "lookupcache=pos", "lookupcache=positive"]))
        {
            Check::warn(
                NAME,
                format!(
                    "{kind} caches attributes or missing names, so a renewal or a stop signal can be seen late"
                ),
                "mount with actimeo=0,lookupcache=positive, here and on every server",
            )
        } else if kind.starts_with("fuse.") {
            Check::warn(
                NAME,
                format!("{kind} may lack an atomic mkdir and rename"),
                "if it fronts a bucket, use the server's own cloud locker",
            )
        } else {
            Check::pass(
                NAME,
                format!("{kind}; one host cannot show how several clients behave on it"),
            )
        };
        check.with_setting("On a shared mount use lease folders (2.x) on every server, and keep their clocks within 2 s.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Status;

    #[test]
    fn the_deepest_mount_is_judged_by_its_options() {
        for (mount, status) in [
            ("xfs rw", Status::Pass),
            ("nfs4 rw,vers=4.1,local_lock=none", Status::Warn),
            ("nfs4 rw,acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,lookupcache=pos", Status::Pass),
            ("nfs rw,noac,lookupcache=none,nolock", Status::Warn),
            ("fuse.s3fs rw", Status::Warn),
        ] {
            let table =
                format!("a / ext4 rw 0 0\nb /mnt/my\\040tus {mount} 0 0\nc /mnt/my nfs rw 0 0\n");
            let found = Mount::find(&table, Path::new("/mnt/my tus/locks")).unwrap();
            assert!(mount.starts_with(&found.kind));
            assert_eq!(found.check().status, status, "{mount}");
        }
    }
}
