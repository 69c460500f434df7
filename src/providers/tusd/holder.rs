//! Which process a pid file stands for. The pid is that of tusd's own namespace, on its own host.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::entry::UploadFolder;
use super::upload;
use crate::lock::{
    Artifact, Evidence, FileId, Liveness, Mechanism, Process, Timestamp, Upload, UploadId,
};
use crate::sys::host::{Processes, RIGHT_TO_LOOK, describe, stray_writer, with_stray_writer};
use crate::sys::{FileType, found};

/// What the host shows during one scan or one look-up.
pub(super) struct HostView {
    processes: Arc<Processes>,
    server_in_a_container: OnceLock<Option<Process>>,
}

/// The file that tusd writes an upload to.
#[derive(Clone, Copy)]
struct Data {
    id: FileId,
    modified: Timestamp,
}

impl HostView {
    pub fn new(processes: Arc<Processes>) -> Self {
        Self { processes, server_in_a_container: OnceLock::new() }
    }
}

impl UploadFolder {
    /// Judges the pid of `lock`, which is that of the upload `base` in this folder.
    pub fn find_holder(&self, lock: &mut Artifact, base: &str, pid: i32) {
        let processes = &self.host.processes;
        let data = self.data(base);
        lock.last_bytes_at = data.map(|data| data.modified);

        let mut users = data.map(|data| processes.users(data.id)).unwrap_or_default();
        users.retain(|user| user.own_pid() == pid || user.is_writing());
        // A hold's pid is that of its supervisor, and not of the command that writes.
        users.retain(|user| user.own_pid() == pid || !lock.is_unnamed_hold);
        let user = users.into_iter().max_by_key(|user| user.own_pid() == pid);

        let liveness = if user.is_some() { Liveness::Alive } else { self.liveness(pid) };
        lock.evidence = Evidence::Pid(pid, liveness);
        match liveness {
            Liveness::Alive => lock.process = user.or_else(|| describe(pid)).map(Box::new),
            Liveness::Dead => match self.namesake_in_a_container(lock, pid) {
                Some(namesake) => {
                    lock.evidence = Evidence::Pid(pid, Liveness::Unchecked);
                    lock.doubt = Some(format!("it is dead here, but may be {namesake}"));
                }
                None => lock.doubt = self.doubt_about_the_dead(data),
            },
            Liveness::Unchecked => lock.doubt = Some(self.why_unchecked()),
        }
        lock.is_at_other_work = !lock.is_unnamed_hold && is_in_a_hook(lock);
    }

    /// tusd takes "permission denied" for dead. It proves that the process exists.
    fn liveness(&self, pid: i32) -> Liveness {
        if !self.root.is_same_host || self.server_in_a_container().is_some() {
            return Liveness::Unchecked;
        }
        let is_dead = kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
        if is_dead { Liveness::Dead } else { Liveness::Alive }
    }

    /// A server that embeds tusd can have any name, and shows by nothing else while a hook runs.
    fn namesake_in_a_container(&self, lock: &Artifact, pid: i32) -> Option<&Process> {
        let margin = self.root.profile.timing.margin;
        let could_have_written_it =
            |it: &&Process| it.own_pid() == pid && lock.age() <= Some(it.age + margin);
        self.host.processes.contained().iter().find(could_have_written_it)
    }

    fn why_unchecked(&self) -> String {
        if let Some(server) = self.server_in_a_container() {
            return format!("no process here has the upload open, and {server} uses this folder");
        }
        if self.host.processes.is_partial() {
            return format!("no writer is visible, but {RIGHT_TO_LOOK}");
        }
        "no process here has the upload open, and only --same-host lets a pid be judged".into()
    }

    /// Bytes of a moment ago are the dead server's last, or else those of one that we cannot see.
    fn doubt_about_the_dead(&self, data: Option<Data>) -> Option<String> {
        let processes = &self.host.processes;
        let is_sure =
            self.root.top.mount.is_local() && processes.shows_every_writer_of(data?.modified);
        (!is_sure).then(|| "tusd has just died, or else --same-host is wrong".into())
    }

    /// The data of the upload `base`. Its info file may say that it is not beside the lock.
    fn data(&self, base: &str) -> Option<Data> {
        let recorded = || {
            let id = UploadId::new(&format!("{}{base}", self.prefix)).ok()?;
            let upload = if self.prefix.is_empty() {
                upload::read(self, &id)
            } else {
                upload::read(&self.to_top().ok()?, &id)
            };
            let Upload { data_file, last_bytes_at, .. } = upload.ok()??;
            Some(Data { id: data_file?.id, modified: last_bytes_at? })
        };
        recorded().or_else(|| {
            let beside = self.folder.stat(base).ok().filter(|it| it.file_type == FileType::File)?;
            Some(Data { id: beside.id, modified: beside.modified })
        })
    }

    /// A tusd that uses this folder from another pid namespace, whatever `--same-host` says.
    pub fn server_in_a_container(&self) -> Option<&Process> {
        let HostView { processes, server_in_a_container } = &*self.host;
        let find = || {
            let top = self.to_top().ok()?;
            let folder = top.folder.own_stat().ok()?.id;
            let idle = processes.contained().iter().find(|it| upload_folder(it) == Some(folder));
            idle.cloned().or_else(|| {
                let written = top.written_uploads();
                let mut users = written.iter().flat_map(|(_, data)| processes.users(*data));
                users.find(|user| user.is_writing() && user.inner_pid.is_some())
            })
        };
        server_in_a_container.get_or_init(find).as_ref()
    }

    /// From the top, the uploads that a process of this host has open for writing.
    fn written_uploads(&self) -> Vec<(UploadId, FileId)> {
        let Ok(top) = self.folder.own_stat() else { return Vec::new() };
        let upload_at = |(file, path): (FileId, PathBuf)| {
            // The writer may know the folder by another path, so the id can start at any slash.
            let path = path.to_str()?;
            let mut ids =
                path.match_indices('/').flat_map(|(at, _)| UploadId::new(&path[at + 1..]));
            let stat = |name: &str| self.stat_below(name).ok().flatten();
            let id = ids.find(|id| stat(id.as_str()).is_some_and(|data| data.id == file))?;
            stat(&format!("{id}.info")).map(|_| (id, file))
        };
        let written = self.host.processes.written_on(top.id.device);
        written.into_iter().filter_map(upload_at).collect()
    }

    /// The upload's lock and signal, and a writer that no lock stands for.
    pub fn inspect(&self, base: &str) -> io::Result<Vec<Artifact>> {
        let files = [format!("{base}.lock"), format!("{base}.stop")];
        let entries = || Ok(files.iter().filter_map(|file| self.read(file)).collect());
        with_stray_writer(&self.root.profile.policy(), entries, || self.writer(base))
    }

    fn writer(&self, base: &str) -> Option<Artifact> {
        let users = self.host.processes.users(self.data(base)?.id);
        let process = users.into_iter().find(Process::is_writing)?;
        let id = UploadId::new(&format!("{}{base}", self.prefix)).ok()?;
        let stray = stray_writer(&id, id.to_string(), Some(process), self.root.clock.earliest());
        self.is_upload(base).ok()?.then_some(Artifact { mechanism: Some(Mechanism::Tusd), ..stray })
    }

    /// From the top, the writers on this host that no lock stands for.
    pub fn strays(&self) -> Vec<Artifact> {
        let ids: BTreeSet<_> = self.written_uploads().into_iter().map(|(id, _)| id).collect();
        let inspect = |id: &UploadId| {
            let (parent, base) = found(self.holding(id.as_str())).ok()??;
            parent.inspect(base).ok()
        };
        let artifacts = ids.iter().filter_map(inspect).flatten();
        artifacts.filter(Artifact::is_writer_without_lock).collect()
    }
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
