//! What `doctor` says of the mount that Java servers lock on.

use crate::store::Check;
use crate::sys::{self, Family, Mount};

pub(super) fn of_the_mount(mount: &Mount) -> Vec<Check> {
    let setting = if mount.is_local() {
        "Servers on this one host may use kernel locks (1.x) or lease folders (2.x), as long as all use the same."
    } else {
        "On a shared mount use lease folders (2.x) on every server, and keep their clocks within 2 s."
    };
    let mut checks = vec![sys::check_mount(mount).with_setting(setting)];
    if mount.family == Family::Smb {
        checks.push(Check::warn(
            "looking",
            "on SMB, testing a kernel lock takes it for an instant, which can refuse a 1.x server. And the lock file that a hold leaves passes for a 1.x server's",
            "use lease folders (2.x), and hold with --mechanism lease",
        ));
    }
    checks
}
