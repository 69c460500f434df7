//! Finds the process that a pid file refers to. The pid in the file is valid only on tusd's host
//! and in tusd's pid namespace.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::lock::{Artifact, Evidence, FileId, Liveness, Process, Timestamp, UploadId};
use crate::providers::folder::Folders;
use crate::sys::host::{RIGHTS_TO_SEE_OPEN_FILES, describe};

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

    let liveness = if user.is_some() { Liveness::Alive } else { liveness(folders, pid) };
    lock.evidence = Evidence::Pid(pid, liveness);
    match liveness {
        Liveness::Alive => lock.process = user.or_else(|| describe(pid)).map(Box::new),
        Liveness::Dead => match same_pid_in_a_container(folders, lock, pid) {
            Some(candidate) => {
                lock.evidence = Evidence::Pid(pid, Liveness::Unchecked);
                lock.doubt =
                    Some(format!("that pid is dead here, but the holder may be {candidate}"));
            }
            None => lock.doubt = doubt_about_dead_pid(folders, data),
        },
        Liveness::Unchecked => lock.doubt = Some(why_unchecked(folders)),
    }
    lock.is_not_waiting_for_bytes = !lock.is_unnamed_hold && is_in_a_hook(lock);
}

/// Tests whether `pid` is alive. Returns `Unchecked` if the servers may use another pid namespace
/// than ours. Unlike tusd, we treat "permission denied" as alive, because that error proves that
/// the process exists.
fn liveness(folders: &Arc<Folders>, pid: i32) -> Liveness {
    if !folders.root.settings.is_same_host || server_in_a_container(folders).is_some() {
        return Liveness::Unchecked;
    }
    let is_dead = kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
    if is_dead { Liveness::Dead } else { Liveness::Alive }
}

/// Finds a process that has this `pid` inside a container, and is old enough to have written the
/// lock.
///
/// Such a process may be the holder, and the pid may be our only way to recognise it. A server that
/// embeds tusd can have any command name. It also does not have the data file open while it runs a
/// hook (the application's own code).
fn same_pid_in_a_container<'a>(
    folders: &'a Folders,
    lock: &Artifact,
    pid: i32,
) -> Option<&'a Process> {
    let margin = folders.root.profile.timing.margin;
    let could_have_written_it =
        |it: &&Process| it.own_pid() == pid && lock.age() <= Some(it.age + margin);
    folders.processes.contained().iter().find(could_have_written_it)
}

/// Explains why we could not check whether a pid is alive.
fn why_unchecked(folders: &Arc<Folders>) -> String {
    if let Some(server) = server_in_a_container(folders) {
        return format!("no process here has the upload open, and {server} uses this folder");
    }
    if folders.processes.is_partial() {
        return format!("no writer is visible, but {RIGHTS_TO_SEE_OPEN_FILES}");
    }
    "no process here has the upload open, and only --same-host lets a pid be judged".into()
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
    (!is_sure).then(|| "either tusd has just died, or --same-host is wrong".into())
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

/// Finds a tusd that uses this folder from another pid namespace. This function ignores
/// `--same-host`, so it can show that the flag is wrong.
pub(super) fn server_in_a_container(folders: &Arc<Folders>) -> Option<&Process> {
    let processes = &folders.processes;
    let find = || {
        let folder = folders.uploads().ok()?.folder.own_stat().ok()?.id;
        // First look for a tusd in a container whose command line names our folder. If there is
        // none, look for any process in a container that is writing one of our uploads.
        let tusd = processes.contained().iter().find(|it| upload_folder(it) == Some(folder));
        tusd.cloned().or_else(|| {
            let written = folders.written_uploads();
            let mut users = written.iter().flat_map(|(_, data)| processes.users(*data));
            users.find(|user| user.is_writing() && user.inner_pid.is_some())
        })
    };
    folders.server_in_a_container.get_or_init(find).as_ref()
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

/// Returns the device and inode of the upload folder that a tusd's command line names. Returns
/// `None` if the process is not a tusd, or if we cannot find the folder. We resolve the path
/// through `/proc`, because the process may have different mounts than we do.
fn upload_folder(process: &Process) -> Option<FileId> {
    if process.command != "tusd" {
        return None;
    }
    let pid = process.pid;
    let words = procfs::process::Process::new(pid).ok()?.cmdline().ok()?;
    let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
    let has_flag = words.any(|word| word.trim_start_matches('-') == "upload-dir");
    // Without `-upload-dir`, tusd uses the folder `data` in its working directory.
    let given = Path::new(if has_flag { words.next()? } else { "data" });
    let path = match given.strip_prefix("/") {
        Ok(below_root) => Path::new(&format!("/proc/{pid}/root")).join(below_root),
        Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(given),
    };
    let folder = path.metadata().ok()?;
    Some(FileId { device: folder.dev(), inode: folder.ino() })
}
