//! Finds the running servers of a tusd folder, and decides which pid they would accept as alive.
//!
//! tusd tests the pid in a lock by sending it a signal. So a pid counts only if it is in tusd's pid
//! namespace, and if tusd's user may signal it.

use std::sync::Arc;

use nix::unistd::Uid;

use super::program;
use crate::lock::{Fact, MissingEvidence, ThisHost, UploadId};
use crate::providers::folder::Folders;
use crate::sys::host::{Program, Role, container_with};

/// Returns the servers that use this folder: each `tusd` whose arguments name it. If there is none,
/// returns the processes in containers that are writing an upload, since an application can embed
/// tusd under any name.
pub(super) fn running(folders: &Arc<Folders>) -> &[Program] {
    let processes = &folders.processes;
    folders.servers.get_or_init(|| {
        let Ok(ours) = folders.uploads().and_then(|it| it.folder.own_stat()) else {
            return Vec::new();
        };
        let names_ours = |server: &Program| {
            let store = program::store_named_by(&server.arguments());
            let folder = store.folder().and_then(|path| server.folder(path));
            folder.is_some_and(|folder| folder.stat.is_same_inode(&ours))
        };
        let named = processes.named("tusd").filter_map(Program::of).filter(names_ours);
        let named: Vec<_> = named.collect();
        if !named.is_empty() || processes.contained().is_empty() {
            return named;
        }
        let written = folders.written_uploads();
        let users = written.iter().flat_map(|(_, data)| processes.users(*data));
        let writers = users.filter(|user| user.is_writing() && user.inner_pid.is_some());
        writers.filter_map(|writer| Program::of(writer.pid)).collect()
    })
}

/// Decides whose pid goes into a lock of ours. Returns `None` if our own pid will do, and otherwise
/// the role that another process must take for us. Fails if the servers would accept no such pid.
pub(super) fn role_for_a_lock(
    folders: &Arc<Folders>,
    host: &Fact<ThisHost>,
    id: Option<&UploadId>,
) -> Result<Option<Role>, MissingEvidence> {
    const RULE: &str = "a tusd lock is a pid, which means nothing to a server on another host or in another container";
    let host = host.as_ref().map_err(|missing| MissingEvidence {
        why: format!("{RULE}, and {}", missing.why),
        ..missing.clone()
    })?;
    let role = match running(folders) {
        [] => {
            let container = container_with(&folders.root.uploads, &folders.processes);
            if let Some(process) = container.filter(|_| !host.value.is_our_namespace) {
                return Err(MissingEvidence::new(
                    format!(
                        "{RULE}. No tusd was found, and {process} has this folder in a container"
                    ),
                    "if the server runs directly on this host, add --same-host. If it runs in a container under another name than tusd, run tuslock there, with --same-host",
                ));
            }
            role_of_the_files_owner(folders, id)
        }
        servers => Some(common_role(servers)?),
    };
    let us = Uid::effective();
    // A server that runs as root may signal every process in its namespace.
    let role =
        role.filter(|role| role.beside_pid.is_some() || ![0, us.as_raw()].contains(&role.uid));
    match role {
        Some(Role { uid, beside_pid, .. }) if !us.is_root() => {
            let place = if beside_pid.is_some() { " in a container" } else { "" };
            Err(MissingEvidence::new(
                format!("tusd runs as uid {uid}{place}, and would treat our process as dead"),
                "run tuslock as root, and it acts as tusd's user by itself",
            ))
        }
        role => Ok(role),
    }
}

/// Returns the role of a server that we cannot see, from the owner of the files that it has made.
fn role_of_the_files_owner(folders: &Arc<Folders>, id: Option<&UploadId>) -> Option<Role> {
    let uid = folders.likely_server_user(id, &folders.uploads().ok()?.folder).ok()?.uid();
    Some(Role { uid, gid: Role::NO_GROUP, beside_pid: None })
}

/// Returns the role whose pid all the `servers` would accept. `servers` must not be empty.
fn common_role(servers: &[Program]) -> Result<Role, MissingEvidence> {
    // A server that runs as root accepts the pid of any user, so we prefer another server's user.
    let chosen = servers.iter().find(|server| server.uid != 0).unwrap_or(&servers[0]);
    let disagrees = |server: &&Program| {
        server.namespace != chosen.namespace && (server.is_contained() || chosen.is_contained())
            || ![0, chosen.uid].contains(&server.uid)
    };
    match servers.iter().find(disagrees) {
        None => Ok(Role::of(chosen)),
        Some(other) => Err(MissingEvidence::new(
            format!(
                "{} and {} use this folder as different users or from different containers, so no pid is alive for both",
                chosen.process, other.process
            ),
            "run every tusd that shares this folder as one user, in one pid namespace",
        )),
    }
}
