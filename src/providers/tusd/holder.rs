//! Finds the process that a pid file refers to. The pid in the file is valid only on tusd's host
//! and in tusd's pid namespace.

use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::process::StatFlags;

use super::servers;
use crate::lock::{
    Artifact, Evidence, FileId, Liveness, MissingEvidence, Process, Timestamp, UploadId,
};
use crate::providers::folder::Folders;
use crate::sys::host::{Program, RIGHTS_TO_SEE_OPEN_FILES, describe};

/// The file that tusd writes an upload to.
#[derive(Clone, Copy)]
pub(super) struct Data {
    pub id: FileId,
    modified: Timestamp,
}

/// Checks whether `pid` is alive, and looks for the holder's process. Records the results in
/// `lock`, together with any reason to doubt them. `lock` is the lock of the upload `id`, and `pid`
/// was read from that lock.
pub(super) fn find(folders: &Arc<Folders>, lock: &mut Artifact, id: &UploadId, pid: i32) {
    let processes = &folders.processes;
    let data = data(folders, id);
    lock.last_bytes_at = data.map(|data| data.modified);
    lock.has_our_clock =
        folders.root.locks.mount.is_local() && folders.root.profile.identity.host.is_ok();

    // `users` are the processes that have the data file open. A possible holder either has the
    // lock's pid or is writing the file.
    let mut users = data.map(|data| processes.users(data.id)).unwrap_or_default();
    users.retain(|user| user.own_pid() == pid || user.is_writing());
    // If an operator took the lock with `tuslock hold` (`is_unnamed_hold`), the lock contains the
    // pid of a tuslock process. The command that tuslock runs may write the upload, but that
    // command is not the holder.
    users.retain(|user| user.own_pid() == pid || !lock.is_unnamed_hold);
    // Prefer the process that has the lock's pid.
    let user = users.into_iter().max_by_key(|user| user.own_pid() == pid);

    let found = user.map_or_else(|| look_up(folders, lock, id, pid), Found::Alive);
    let liveness = match found {
        Found::Alive(process) => {
            let started_at = start_of(folders, &process);
            lock.process = Some(Process { started_at, ..process }.into());
            Liveness::Alive
        }
        Found::Hidden => Liveness::Alive,
        Found::Dead => {
            lock.doubt = doubt_about_dead_pid(folders, data);
            Liveness::Dead
        }
        Found::Unchecked(why) => {
            lock.doubt = Some(why);
            Liveness::Unchecked
        }
    };
    lock.evidence = Evidence::Pid(pid, liveness);
    lock.is_not_waiting_for_bytes = !lock.is_unnamed_hold && is_in_a_hook(lock);
}

/// Returns when `process` started, by the clock with which we judge the times of the store's files.
fn start_of(folders: &Folders, process: &Process) -> Timestamp {
    folders.root.clock.earliest_at(process.started_at)
}

/// The result of looking up the pid in a lock.
enum Found {
    Alive(Process),
    /// The process exists, but `/proc` hides it from us.
    Hidden,
    Dead,
    /// We cannot tell, for this reason.
    Unchecked(String),
}

/// Looks up `pid` as tusd would: in tusd's own pid namespace. `pid` was read from `lock`, which is
/// the lock of the upload `id`.
fn look_up(folders: &Arc<Folders>, lock: &Artifact, id: &UploadId, pid: i32) -> Found {
    let host = match &folders.root.profile.identity.host {
        Ok(host) => host.value,
        Err(missing) => return Found::Unchecked(why_unchecked(folders, missing)),
    };
    let servers = servers::running(folders);
    let uses_our_namespace = match servers {
        // A server that embeds tusd may run here under another name. But a pid that every host has,
        // such as 1, comes from a container.
        [] => host.is_our_namespace || pid != 1 && !is_a_kernel_thread(pid),
        servers => servers.iter().any(|server| !server.is_contained()),
    };
    // Unlike tusd, we treat "permission denied" as alive, because it proves that the process
    // exists.
    let exists_here = kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH);
    if uses_our_namespace && exists_here {
        return describe(pid).map_or(Found::Hidden, Found::Alive);
    }
    let in_containers = folders.processes.contained().iter().filter(|it| it.own_pid() == pid);
    let is_beside_a_server = |process: &&Process| {
        let namespace = Program::of(process.pid).and_then(|it| it.namespace);
        namespace.is_some() && servers.iter().any(|server| server.namespace == namespace)
    };
    if let Some(process) = in_containers.clone().find(is_beside_a_server) {
        // The list of processes may be older than the lock, so we read the process again.
        let Some(process) = describe(process.pid) else { return Found::Dead };
        // Every container has the same small pids. If this process is old enough to be the holder,
        // the lock may still belong to a dead server in another container.
        // The process of a hold never has the upload open, so we believe its pid.
        let is_old_enough = lock.written_at >= Some(start_of(folders, &process));
        if is_old_enough && !lock.is_unnamed_hold && is_unfinished(folders, id) {
            return Found::Unchecked(format!(
                "{process} has that pid, but does not have the upload open"
            ));
        }
        return Found::Alive(process);
    }

    // A server that embeds tusd can have any command name, and does not have the data open while it
    // runs a hook (the application's own code). So every other process with this pid may be the
    // holder, if it is old enough to have written the lock.
    let margin = folders.root.profile.timing.margin;
    let here = describe(pid).filter(|_| exists_here && !is_a_kernel_thread(pid));
    let mut candidates = in_containers.chain(&here);
    match candidates.find(|it| lock.written_at >= Some(start_of(folders, it) - margin)) {
        Some(candidate) => Found::Unchecked(format!(
            "no tusd that is known here has that pid, but the holder may be {candidate}"
        )),
        None => Found::Dead,
    }
}

/// Whether the upload has data, but not all of it.
fn is_unfinished(folders: &Arc<Folders>, id: &UploadId) -> bool {
    let read = || folders.root.layout.read(&folders.uploads().ok()?, id).ok()?;
    read().is_some_and(|upload| upload.data_size.is_some() && !upload.is_complete())
}

/// Whether the process is a part of the kernel. Such processes have the small pids that are common
/// in containers.
fn is_a_kernel_thread(pid: i32) -> bool {
    let flags = procfs::process::Process::new(pid).and_then(|it| it.stat()?.flags());
    flags.is_ok_and(|flags| flags.contains(StatFlags::PF_KTHREAD))
}

/// Explains why we could not check whether a pid is alive. `missing` says why the servers may run
/// where we cannot see them.
fn why_unchecked(folders: &Arc<Folders>, missing: &MissingEvidence) -> String {
    if folders.processes.is_partial() {
        return format!("no writer is visible, but {RIGHTS_TO_SEE_OPEN_FILES}");
    }
    format!(
        "no process here has the upload open. Only --same-host lets a pid be judged, because {}",
        missing.why
    )
}

/// Returns a warning that the lock may have a holder although its pid is dead here. Returns `None`
/// if there is no data file, or if we are sure that we would see every writer.
///
/// Recent bytes in the data file may be the last write of the dead server. But they may also come
/// from a server that we cannot see.
fn doubt_about_dead_pid(folders: &Arc<Folders>, data: Option<Data>) -> Option<String> {
    let processes = &folders.processes;
    let is_sure =
        folders.root.uploads.mount.is_local() && processes.shows_every_writer_of(data?.modified);
    (!is_sure).then(|| {
        "either tusd has just died, or a server that tuslock cannot see uses this folder".into()
    })
}

/// Finds the data file of the upload `id`. The file is usually next to the lock, but the info file
/// may name another path.
pub(super) fn data(folders: &Arc<Folders>, id: &UploadId) -> Option<Data> {
    let recorded = || {
        let upload = folders.root.layout.read(&folders.uploads().ok()?, id).ok()??;
        Some(Data { id: upload.data_file?.id, modified: upload.last_bytes_at? })
    };
    recorded().or_else(|| {
        let default_file = folders.data(id).ok()??;
        Some(Data { id: default_file.id, modified: default_file.modified })
    })
}

/// Whether the holder is a tusd that is running a hook. A hook is application code that tusd calls
/// during a request.
///
/// While tusd waits for a client, it has the data file open. So a tusd that holds the lock without
/// having the file open is running a hook. The hook may have moved the file or made it smaller.
fn is_in_a_hook(lock: &Artifact) -> bool {
    lock.process.as_deref().is_some_and(|holder| {
        holder.command == "tusd" && holder.open.is_none() && can_look_at(holder.pid)
    })
}

/// Whether we have permission to inspect the process in `/proc`.
pub(super) fn can_look_at(pid: i32) -> bool {
    procfs::process::Process::new(pid).is_ok_and(|process| process.cwd().is_ok())
}
