//! Which process a pid file stands for. The pid is that of tusd's own namespace, on its own host.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::lock::{Artifact, Evidence, FileId, Liveness, Process, Timestamp, UploadId};
use crate::providers::folder::Folders;
use crate::sys::host::{RIGHT_TO_LOOK, describe};

/// The file that tusd writes an upload to.
#[derive(Clone, Copy)]
pub(super) struct Data {
    pub id: FileId,
    modified: Timestamp,
}

/// Judges the pid of `lock`, which is the lock of the upload `id`.
pub(super) fn find(folders: &Arc<Folders>, lock: &mut Artifact, id: &UploadId, pid: i32) {
    let processes = &folders.processes;
    let data = data(folders, id);
    lock.last_bytes_at = data.map(|data| data.modified);

    let mut users = data.map(|data| processes.users(data.id)).unwrap_or_default();
    users.retain(|user| user.own_pid() == pid || user.is_writing());
    // A hold's pid is that of its supervisor, and not of the command that writes.
    users.retain(|user| user.own_pid() == pid || !lock.is_unnamed_hold);
    let user = users.into_iter().max_by_key(|user| user.own_pid() == pid);

    let liveness = if user.is_some() { Liveness::Alive } else { liveness(folders, pid) };
    lock.evidence = Evidence::Pid(pid, liveness);
    match liveness {
        Liveness::Alive => lock.process = user.or_else(|| describe(pid)).map(Box::new),
        Liveness::Dead => match namesake_in_a_container(folders, lock, pid) {
            Some(namesake) => {
                lock.evidence = Evidence::Pid(pid, Liveness::Unchecked);
                lock.doubt = Some(format!("it is dead here, but may be {namesake}"));
            }
            None => lock.doubt = doubt_about_the_dead(folders, data),
        },
        Liveness::Unchecked => lock.doubt = Some(why_unchecked(folders)),
    }
    lock.is_at_other_work = !lock.is_unnamed_hold && is_in_a_hook(lock);
}

/// tusd takes "permission denied" for dead. It proves that the process exists.
fn liveness(folders: &Arc<Folders>, pid: i32) -> Liveness {
    if !folders.root.settings.is_same_host || server_in_a_container(folders).is_some() {
        return Liveness::Unchecked;
    }
    let is_dead = kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
    if is_dead { Liveness::Dead } else { Liveness::Alive }
}

/// A server that embeds tusd can have any name, and shows by nothing else while a hook runs.
fn namesake_in_a_container<'a>(
    folders: &'a Folders,
    lock: &Artifact,
    pid: i32,
) -> Option<&'a Process> {
    let margin = folders.root.profile.timing.margin;
    let could_have_written_it =
        |it: &&Process| it.own_pid() == pid && lock.age() <= Some(it.age + margin);
    folders.processes.contained().iter().find(could_have_written_it)
}

fn why_unchecked(folders: &Arc<Folders>) -> String {
    if let Some(server) = server_in_a_container(folders) {
        return format!("no process here has the upload open, and {server} uses this folder");
    }
    if folders.processes.is_partial() {
        return format!("no writer is visible, but {RIGHT_TO_LOOK}");
    }
    "no process here has the upload open, and only --same-host lets a pid be judged".into()
}

/// Bytes of a moment ago are the dead server's last, or else those of one that we cannot see.
fn doubt_about_the_dead(folders: &Arc<Folders>, data: Option<Data>) -> Option<String> {
    let processes = &folders.processes;
    let is_sure =
        folders.root.uploads.mount.is_local() && processes.shows_every_writer_of(data?.modified);
    (!is_sure).then(|| "tusd has just died, or else --same-host is wrong".into())
}

/// The data of the upload `id`. Its info file may say that the data is not beside the lock.
pub(super) fn data(folders: &Arc<Folders>, id: &UploadId) -> Option<Data> {
    let recorded = || {
        let upload = folders.root.layout.read(&folders.uploads().ok()?, id).ok()??;
        Some(Data { id: upload.data_file?.id, modified: upload.last_bytes_at? })
    };
    recorded().or_else(|| {
        let beside = folders.data(id).ok()??;
        Some(Data { id: beside.id, modified: beside.modified })
    })
}

/// A tusd that uses this folder from another pid namespace, whatever `--same-host` says.
pub(super) fn server_in_a_container(folders: &Arc<Folders>) -> Option<&Process> {
    let processes = &folders.processes;
    let find = || {
        let folder = folders.uploads().ok()?.folder.own_stat().ok()?.id;
        let idle = processes.contained().iter().find(|it| upload_folder(it) == Some(folder));
        idle.cloned().or_else(|| {
            let written = folders.written_uploads();
            let mut users = written.iter().flat_map(|(_, data)| processes.users(*data));
            users.find(|user| user.is_writing() && user.inner_pid.is_some())
        })
    };
    folders.server_in_a_container.get_or_init(find).as_ref()
}

/// While tusd waits for a client, it has the data open. If it holds the lock without that, it runs
/// a hook, and that hook may have moved the file or made it smaller.
fn is_in_a_hook(lock: &Artifact) -> bool {
    lock.process.as_deref().is_some_and(|holder| {
        holder.command == "tusd" && holder.open.is_none() && can_look_at(holder.pid)
    })
}

pub(super) fn can_look_at(pid: i32) -> bool {
    procfs::process::Process::new(pid).is_ok_and(|process| process.cwd().is_ok())
}

/// The folder that a tusd was told to use, as it sees that from its own mounts.
fn upload_folder(process: &Process) -> Option<FileId> {
    if process.command != "tusd" {
        return None;
    }
    let pid = process.pid;
    let words = procfs::process::Process::new(pid).ok()?.cmdline().ok()?;
    let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
    let has_flag = words.any(|word| word.trim_start_matches('-') == "upload-dir");
    let given = Path::new(if has_flag { words.next()? } else { "data" });
    let path = match given.strip_prefix("/") {
        Ok(below_root) => Path::new(&format!("/proc/{pid}/root")).join(below_root),
        Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(given),
    };
    let folder = path.metadata().ok()?;
    Some(FileId { device: folder.dev(), inode: folder.ino() })
}
