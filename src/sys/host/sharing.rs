//! Finds out whether a process that we cannot see could be using a folder.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::Processes;
use super::table::{hides_other_users, is_in_the_outermost_namespace, namespace_of};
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
    if hides_other_users() {
        return Some("/proc hides the processes of other users".into());
    }
    let exports = nfs_exports();
    if let Some(export) = export_with(folder, &exports) {
        return Some(format!("this host exports {export} by NFS"));
    }
    // A container that shares the host's processes still has its own files.
    if exports.is_empty() && processes.named("nfsd").next().is_some() {
        return Some("nfsd runs on this host, and tuslock sees no list of its exports".into());
    }
    let server = FILE_SERVERS.iter().find(|name| processes.named(name).next().is_some())?;
    Some(format!("{server} runs on this host, and may share the folder with other hosts"))
}

/// Lists the folders that this host exports by NFS.
fn nfs_exports() -> Vec<String> {
    let lists = EXPORT_LISTS.map(|list| fs::read_to_string(list).unwrap_or_default());
    // The kernel also lists the parents of each export, with the option `v4root`. Clients cannot
    // use the files in those parents.
    let lines = lists.iter().flat_map(|list| list.lines()).filter(|line| !line.contains("v4root"));
    let exports = lines.filter_map(|line| line.split_whitespace().next());
    exports.map(|it| unescape(it.trim_matches('"'))).filter(|it| it.starts_with('/')).collect()
}

/// Returns the export that is `folder` or contains it. Bind mounts can give other paths to both of
/// them, so we compare the inodes along every path to the folder.
fn export_with<'a>(folder: &FolderPath, exports: &'a [String]) -> Option<&'a String> {
    let path = folder.path.ancestors().find_map(|path| path.canonicalize().ok())?;
    let mut paths = folder.mount.other_paths_to(&path, "self");
    paths.push(path);
    let id_of = |path: &Path| Stat::of_path(path).ok().map(|stat| stat.id);
    exports.iter().find(|export| {
        let id = id_of(Path::new(export));
        id.is_some() && paths.iter().flat_map(|path| path.ancestors()).any(|it| id_of(it) == id)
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
