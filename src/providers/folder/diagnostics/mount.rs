//! The check that `tuslock doctor` runs on a mounted file system. The check reports each mount
//! option that causes problems, and suggests a `mount` command with better options.

use crate::store::Check;
use crate::sys::{Family, LOCAL_LOCK_OPTIONS, Mount};

/// The name of this check in the output of `doctor`.
const NAME: &str = "file-system";
/// The prefixes of the NFS options that set how long file attributes are cached.
const CACHE_OPTIONS: [&str; 5] = ["acregmin=", "acregmax=", "acdirmin=", "acdirmax=", "actimeo="];

/// A problem that different mount options would fix.
struct Flaw {
    /// The description of the problem, for the user.
    harm: String,
    /// To fix the problem, remove the options that start with one of these prefixes.
    without: &'static [&'static str],
    /// To fix the problem, add these options.
    with: &'static [&'static str],
}

/// Checks whether the mount's type and options are suitable for locks.
pub fn check_mount(mount: &Mount) -> Check {
    if !mount.is_local() {
        return check_shared_mount(mount);
    }
    let read_only = if mount.has_any(&["ro"]) { ", mounted read-only here" } else { "" };
    Check::pass(NAME, format!("{}, local{read_only}", mount.kind))
}

/// Checks a mount that other hosts may use too. Warns about a FUSE or unknown file system, and
/// about each mount option that causes problems.
fn check_shared_mount(mount: &Mount) -> Check {
    let kind = &mount.kind;
    if matches!(mount.family, Family::Fuse | Family::Unknown) {
        // Collect the reasons why a lock on this mount may not block a server on another host.
        let doubts = [mount.why_locks_stay_local(), mount.why_files_exclude_nobody()];
        let finding = doubts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let fix = "if the mount is backed by a bucket, use the server's own cloud locker; if every server runs on this host, say so with --same-host";
        return Check::warn(NAME, finding, fix);
    }
    let flaws = flaws(mount);
    if flaws.is_empty() {
        return Check::pass(
            NAME,
            format!("{kind}, shared; the servers' own mounts cannot be seen from here"),
        );
    }
    let harms: Vec<_> = flaws.iter().map(|flaw| flaw.harm.as_str()).collect();
    let fix =
        format!("here and on every server, unmount it and run: {}", mount_command(mount, &flaws));
    Check::warn(NAME, harms.join(". "), fix)
}

/// Returns the problems that the options of this shared mount cause for locks.
fn flaws(mount: &Mount) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    // The arguments are the problem's description, the options to remove, and the options to add.
    let mut add = |harm: &str, without, with| flaws.push(Flaw { harm: harm.into(), without, with });
    if let Some(why) = mount.why_locks_stay_local() {
        let harm = format!(
            "{why}, so tuslock cannot see the kernel locks of servers on other hosts, or keep those servers out"
        );
        add(&harm, &LOCAL_LOCK_OPTIONS, &[]);
    }
    if mount.keeps_closed_files_open() {
        let harm = "Without closetimeo=0 the mount also keeps closed files open, so reading a lease can make a server's release fail, and hold is refused";
        add(harm, &[], &[]);
    }
    if mount.family == Family::Smb && !mount.has_any(&["nolease"]) {
        let harm =
            "Without nolease, two hosts that open one lock at once can both be blocked for 35 s";
        add(harm, &[], &["nolease"]);
    }
    if mount.family == Family::Smb && mount.has_any(&["cache=loose"]) {
        add("With cache=loose a server can read an old lease", &["cache="], &["cache=strict"]);
    }
    if mount.family != Family::Nfs {
        return flaws;
    }
    let caches_nothing = mount.has_any(&["noac"])
        || mount.has_any(&["acregmax=0"]) && mount.has_any(&["acdirmax=0"]);
    if !caches_nothing {
        add(
            "Without actimeo=0 a server sees a stop signal seconds late",
            &CACHE_OPTIONS,
            &["actimeo=0"],
        );
    }
    if !mount.has_any(&["lookupcache=none", "lookupcache=pos", "lookupcache=positive"]) {
        let harm = "Without lookupcache=positive a server remembers that a lock was missing";
        add(harm, &[], &["lookupcache=positive"]);
    }
    if mount.has_any(&["nocto"]) {
        add("With nocto a server can read an old lease", &["nocto"], &[]);
    }
    if mount.has_any(&["soft", "softerr"]) {
        add("With soft a change that has failed may still happen later", &["soft"], &["hard"]);
    }
    if mount.has_any(&["vers=4.0"]) {
        let harm = "With vers=4.0 reading a lease takes a delegation, and if this host then vanishes, that lease's renewal blocks for over a minute";
        add(harm, &["vers=", "minorversion="], &["vers=4.1"]);
    }
    flaws
}

/// Builds a `mount` command with the current options, changed so that all `flaws` are fixed.
fn mount_command(mount: &Mount, flaws: &[Flaw]) -> String {
    let is_flawed = |option: &str| {
        flaws.iter().flat_map(|flaw| flaw.without).any(|start| option.starts_with(start))
    };
    let kept = mount.options.iter().map(String::as_str).filter(|option| !is_flawed(option));
    let added = flaws.iter().flat_map(|flaw| flaw.with).copied();
    let options = kept.chain(added).collect::<Vec<_>>().join(",");
    let point = mount.point.to_string_lossy();
    shlex::try_join(["mount", "-t", &mount.kind, "-o", &options, &mount.source, &point])
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Status::{Pass, Warn};

    #[test]
    fn a_mount_is_judged_by_its_type_and_options() {
        for (mount, status, named) in [
            ("xfs rw", Pass, "xfs, local"),
            ("gpfs rw", Pass, "gpfs, shared"),
            ("nfs4 rw,acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,lookupcache=pos", Pass, "shared"),
            ("nfs4 rw,vers=4.1,local_lock=none", Warn, "lookupcache=positive"),
            ("nfs4 rw,vers=4.0,noac,lookupcache=none", Warn, "delegation"),
            ("nfs rw,noac,lookupcache=none,nolock", Warn, "nolock"),
            ("nfs rw,noac,lookupcache=none,nocto,soft", Warn, "nocto"),
            ("cifs rw,nobrl,closetimeo=1", Warn, "closetimeo=0"),
            ("fuse.s3fs rw", Warn, "bucket"),
            ("fuse rw", Warn, "bucket"),
            ("virtiofs rw", Warn, "not known to carry kernel locks"),
        ] {
            let (kind, options) = mount.split_once(' ').unwrap();
            let table = format!(
                "71 1 8:1 / / rw - ext4 a rw\n7 71 0:9 / /my\\040tus rw shared:1 - {kind} b {options}"
            );
            let found = Mount::find(&table, "7").unwrap();
            assert_eq!(found.point.to_str(), Some("/my tus"));
            let check = check_mount(&found);
            assert_eq!(check.status, status, "{mount}");
            assert!(check.finding.contains(named), "{check:?}");
        }
    }
}
