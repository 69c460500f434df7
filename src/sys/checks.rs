//! Whether a folder is fit for locks: its owner and its room.

use std::io;
use std::path::Path;

use super::{FolderPath, ServerUser, Stat};
use crate::store::Check;

/// With less than one part in so many free, there is a warning.
const LOW_SHARE: u64 = 20;
const MIB: u64 = 1 << 20;

pub fn check_folder(at: &FolderPath, user: Option<ServerUser>) -> io::Result<Vec<Check>> {
    let folder = at.open()?;
    let stat = folder.own_stat()?;
    let capacity = folder.capacity()?;
    let (free, all) = capacity.bytes;
    let mebibytes = (all >= MIB).then(|| (free.div_ceil(MIB), all / MIB));
    Ok(vec![
        permissions(&at.path, &stat, user),
        room("inodes", "inodes", capacity.inodes, "sweep, and remove expired uploads"),
        room("space", "MiB", mebibytes, "remove expired uploads, or grow the volume"),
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
        return Check::fail(NAME, format!("{why}, and its requests will fail"), user.fix_for(path));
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
