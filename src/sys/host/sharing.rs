//! Finds out whether a process that we cannot see could be using a folder.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::Processes;
use super::table::{is_in_the_outermost_namespace, namespace_of};
use crate::lock::Process;
use crate::sys::mount::unescape;
use crate::sys::{FolderPath, Stat};

/// The files that list the folders which this host exports by NFS.
const EXPORT_LISTS: [&str; 3] = ["/var/lib/nfs/etab", "/proc/fs/nfs/exports", "/etc/exports"];
/// Programs that give other hosts or virtual machines access to this host's files. We cannot
/// reliably tell which folders they serve, so we assume that they serve every folder.
const FILE_SERVERS: [&str; 6] =
    ["smbd", "ksmbd.mountd", "ganesha.nfsd", "unfsd", "virtiofsd", "glusterfsd"];

/// Explains why a server that uses `folder` may be invisible to us. Returns `None` if the folder is
/// on a local file system that is not exported, and we see every process of this host.
pub fn why_servers_may_be_unseen(folder: &FolderPath, processes: &Processes) -> Option<String> {
    if !folder.mount.is_local() {
        return Some(format!("other hosts may use this {} mount", folder.mount.kind));
    }
    if !is_in_the_outermost_namespace() {
        return Some("tuslock runs in a container, so it cannot see the host's processes".into());
    }
    // A `/proc` that is mounted with `hidepid` omits other users' processes, such as pid 1.
    if !Path::new("/proc/1").exists() {
        return Some("/proc hides the processes of other users".into());
    }
    if let Some(export) = nfs_export_of(&folder.path) {
        return Some(format!("this host exports {export} by NFS"));
    }
    let server = FILE_SERVERS.iter().find(|name| processes.named(name).next().is_some())?;
    Some(format!("{server} runs on this host, and may share the folder with other hosts"))
}

/// Returns the exported folder that is `path` or contains it. We compare inodes, because a folder
/// is often exported through a bind mount, which gives it another path.
fn nfs_export_of(path: &Path) -> Option<String> {
    let lists = EXPORT_LISTS.map(|list| fs::read_to_string(list).unwrap_or_default());
    // The kernel also lists the parents of each export, with the option `v4root`. Clients cannot
    // use the files in those parents.
    let lines = lists.iter().flat_map(|list| list.lines()).filter(|line| !line.contains("v4root"));
    let exports = lines.filter_map(|line| line.split_whitespace().next());
    let mut exports = exports.map(|export| unescape(export.trim_matches('"')));
    let path = path.ancestors().find_map(|path| path.canonicalize().ok())?;
    let id_of = |path: &Path| Stat::of_path(path).ok().map(|stat| stat.id);
    exports.find(|export| {
        let id = id_of(Path::new(export)).filter(|_| export.starts_with('/'));
        id.is_some() && path.ancestors().any(|folder| id_of(folder) == id)
    })
}

/// Finds a process in a container that has `folder` among its mounts.
pub fn container_with<'a>(folder: &FolderPath, processes: &'a Processes) -> Option<&'a Process> {
    let path = folder.path.canonicalize().unwrap_or_else(|_| folder.path.clone());
    let mut checked = HashSet::new();
    processes.contained().iter().find(|process| {
        // The processes of one container have the same mounts, so we check only one of them.
        let is_new = namespace_of(process.pid).map_or(true, |it| checked.insert(it));
        is_new && !folder.mount.other_paths_to(&path, &process.pid.to_string()).is_empty()
    })
}
