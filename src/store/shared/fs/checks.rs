//! Whether a folder is fit for locks: its owner, its room and its mount.

use std::io;
use std::path::{Path, PathBuf};

use super::{Folder, ServerUser, Stat};
use crate::store::{Check, Flaw};

const NETWORK_TYPES: [&str; 8] =
    ["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "lustre", "glusterfs"];
/// With less than one part in so many free, there is a warning.
const LOW_SHARE: u64 = 20;
const MIB: u64 = 1 << 20;
const FILE_SYSTEM: &str = "file-system";

pub(in crate::store) fn check_folder(
    path: &Path,
    folder: &Folder,
    user: Option<ServerUser>,
) -> io::Result<Vec<Check>> {
    let stat = folder.own_stat()?;
    let capacity = folder.capacity()?;
    let (free, all) = capacity.bytes;
    let mebibytes = (all >= MIB).then(|| (free.div_ceil(MIB), all / MIB));
    let unknown_mount = "its mount could not be found in /proc";
    let mount = match Mount::of(path) {
        Some(mount) => mount.check(),
        None => Check::warn(FILE_SYSTEM, unknown_mount, "check the mount's options by hand"),
    };
    Ok(vec![
        permissions(path, &stat, user),
        room("inodes", "inodes", capacity.inodes, "sweep, and remove expired uploads"),
        room("space", "MiB", mebibytes, "remove expired uploads, or grow the volume"),
        mount,
    ])
}

fn permissions(path: &Path, folder: &Stat, user: Option<ServerUser>) -> Check {
    const NAME: &str = "permissions";
    let Stat { uid: owner, mode, .. } = folder;
    let shown = path.display();
    let Some(user) = user else {
        let finding = format!(
            "{shown} has owner {owner} and mode {mode:o}, but the servers' user is not known"
        );
        return Check::warn(NAME, finding, "pass --server-user");
    };
    let uid = user.uid();
    if let Some(why) = user.obstacle(path, folder) {
        return Check::fail(NAME, format!("{why}, and will answer 423"), user.fix_for(path));
    }
    // A container's mount does not pass through our folders, so this is no proof.
    if let Some(why) = user.obstacle_above(path) {
        let fix = "unless the servers mount the store from below that folder, let them enter it";
        return Check::warn(NAME, why, fix);
    }
    Check::pass(NAME, format!("uid {uid} can write {shown} (owner {owner}, mode {mode:o})"))
}

fn room(name: &'static str, unit: &str, counts: Option<(u64, u64)>, fix: &str) -> Check {
    let Some((free, all)) = counts else {
        return Check::pass(name, "this file system gives no count");
    };
    let finding = format!("{free} of {all} {unit} free");
    if free == 0 {
        Check::fail(name, format!("{finding}, so servers cannot make a lock"), fix)
    } else if free < all / LOW_SHARE {
        Check::warn(name, finding, fix)
    } else {
        Check::pass(name, finding)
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

    fn has_any(&self, wanted: &[&str]) -> bool {
        self.options.iter().any(|option| wanted.contains(&option.as_str()))
    }

    fn check(&self) -> Check {
        let kind = &self.kind;
        if !self.is_network() {
            let read_only = if self.has_any(&["ro"]) { ", mounted read-only here" } else { "" };
            return Check::pass(FILE_SYSTEM, format!("{kind}, local{read_only}"))
                .with_setting("Servers on this one host may use kernel locks (1.x) or lease folders (2.x), as long as all use the same.");
        }
        let unproven = "one host cannot show how several clients behave on it";
        let check = match self.network_flaw() {
            Some(flaw) => Check::warn(FILE_SYSTEM, format!("{kind} {}", flaw.what), flaw.fix),
            None => Check::pass(FILE_SYSTEM, format!("{kind}; {unproven}")),
        };
        check.with_setting("On a shared mount use lease folders (2.x) on every server, and keep their clocks within 2 s.")
    }

    fn network_flaw(&self) -> Option<Flaw> {
        if self.has_any(&["nolock", "local_lock=all", "local_lock=posix", "nobrl"]) {
            let what = "keeps kernel locks on this client, so 1.x servers on other hosts are neither seen nor kept out";
            return Some(Flaw { what, fix: "mount without nolock, local_lock or nobrl" });
        }
        let has_fresh_attributes = self.has_any(&["noac", "actimeo=0"])
            || self.has_any(&["acregmax=0"]) && self.has_any(&["acdirmax=0"]);
        let has_fresh_names =
            self.has_any(&["lookupcache=none", "lookupcache=pos", "lookupcache=positive"]);
        if self.kind.starts_with("nfs") && !(has_fresh_attributes && has_fresh_names) {
            let what = "caches attributes or missing names, so a renewal or a stop signal can be seen late";
            let fix = "mount with actimeo=0,lookupcache=positive, here and on every server";
            return Some(Flaw { what, fix });
        }
        self.kind.starts_with("fuse.").then_some(Flaw {
            what: "may lack an atomic mkdir and rename",
            fix: "if it fronts a bucket, use the server's own cloud locker",
        })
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
