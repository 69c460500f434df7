//! Finds which processes have a file open, including processes in containers.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use nix::time::{ClockId, clock_gettime};
use procfs::process::{FDInfo, FDPermissions, FDTarget, Status};
use procfs::{FromBufRead, Lock};
use rustix::fs::{CWD, makedev};

use super::lock_list::write_locks;
use super::table::{
    Descriptor, Table, is_in_the_outermost_namespace, namespace_of, other_pids, regular_file_at,
};
use crate::lock::{FileId, OpenData, Process, ProcessState, Timestamp};
use crate::sys::Mount;

/// A snapshot of `/proc`, taken when it is first needed. The snapshot misses files that are opened
/// later. Before a file is reported as open, we check that it is still open.
#[derive(Default)]
pub struct Processes {
    table: OnceLock<Table>,
    /// The write locks in `/proc/locks`. Reading that file briefly blocks all file locking on the
    /// machine, so we use it only as a last resort.
    write_locks: OnceLock<Vec<Lock>>,
    /// When we listed the processes, and the pid and command name of each.
    commands: OnceLock<(Instant, Vec<(i32, String)>)>,
    /// The processes that run in containers.
    contained: OnceLock<Vec<Process>>,
}

impl Processes {
    /// The time since the snapshot was taken, or zero if it has not been taken yet.
    pub(super) fn age(&self) -> Duration {
        let listed_at = self.commands.get().map(|(at, _)| *at);
        let taken_at = self.table.get().map(|table| table.finished).or(listed_at);
        taken_at.map(|at| at.elapsed()).unwrap_or_default()
    }

    /// Returns the snapshot of open files. Reads `/proc` on the first call.
    fn table(&self) -> &Table {
        self.table.get_or_init(Table::read)
    }

    /// Whether the snapshot is incomplete, because we cannot see the open files of some processes.
    pub fn is_partial(&self) -> bool {
        self.table().is_partial
    }

    /// Whether the snapshot certainly includes every process that wrote a file at `time` and still
    /// has that file open.
    ///
    /// That is true if we can see all processes on this machine and all their files, and the
    /// snapshot was started at `time` or later.
    pub fn shows_every_writer_of(&self, time: Timestamp) -> bool {
        let table = self.table();
        is_in_the_outermost_namespace() && !table.is_partial && time <= table.started_at
    }

    /// Lists the processes that have `file` open. If we find no writer and some processes are
    /// hidden from us, also includes the process that has a write lock on the file.
    pub fn users(&self, file: FileId) -> Vec<Process> {
        let descriptors = self.table().open_files.get(&file).into_iter().flatten();
        let mut users: Vec<_> = descriptors.filter_map(|it| it.user_of(file)).collect();
        if self.is_partial() && !users.iter().any(Process::is_writing) {
            users.extend(self.lock_holder(file));
        }
        users
    }

    /// Finds the process that has a kernel write lock on `file`. This works even if the process's
    /// open files are hidden from us, because every user may read `/proc/locks`. We report that
    /// process as a writer of the file.
    fn lock_holder(&self, file: FileId) -> Option<Process> {
        let locks = self.write_locks.get_or_init(|| write_locks().unwrap_or_default());
        let is_on_file = |lock: &&Lock| {
            file == FileId { device: makedev(lock.devmaj, lock.devmin), inode: lock.inode }
        };
        let pid = locks.iter().filter(is_on_file).find_map(|lock| lock.pid)?;
        let open = OpenData { is_writing: true, descriptor: None, position: None };
        Some(Process { open: Some(open), ..describe(pid)? })
    }

    /// Lists the files that are open for writing, and may be in a folder of `mount` that has the
    /// number `device`. Each file comes with its path, as its writer sees it.
    pub fn written_on(&self, mount: &Mount, device: u64) -> Vec<(FileId, PathBuf)> {
        // On an overlay, a file can have the device number of one of the layers.
        let is_on_it = |file: &FileId| file.device == device || mount.kind == "overlay";
        let on_device = self.table().open_files.iter().filter(|(file, _)| is_on_it(file));
        let written = on_device.filter_map(|(file, descriptors)| {
            let path = descriptors.iter().find_map(|it| written_path(&it.info()?))?;
            Some((*file, path))
        });
        written.collect()
    }

    /// Lists every regular file that is open for writing: the writer's pid, and the file's path as
    /// that process sees it.
    pub fn written_files(&self) -> impl Iterator<Item = (i32, PathBuf)> {
        let descriptors = self.table().open_files.values().flatten();
        descriptors.filter_map(|it| Some((it.pid, written_path(&it.info()?)?)))
    }

    /// Returns the pid and the command name of every other process.
    fn commands(&self) -> &[(i32, String)] {
        let with_command = |pid| {
            let command = fs::read(format!("/proc/{pid}/comm")).ok()?;
            Some((pid, String::from_utf8_lossy(&command).trim_end().into()))
        };
        let read = || other_pids().into_iter().flatten().filter_map(with_command).collect();
        &self.commands.get_or_init(|| (Instant::now(), read())).1
    }

    /// Returns the pids of the processes that have the command name `name`.
    pub fn named(&self, name: &str) -> impl Iterator<Item = i32> {
        self.commands().iter().filter(move |(_, command)| command == name).map(|&(pid, _)| pid)
    }

    /// Lists the processes in other pid namespaces than ours, which usually means in containers.
    pub fn contained(&self) -> &[Process] {
        self.contained.get_or_init(|| {
            // Only root may read the namespace of another user's process. Everybody may read
            // whether that process has a second pid, but that takes longer.
            let ours = namespace_of("self").ok();
            let pids = self.commands().iter().map(|&(pid, _)| pid);
            let candidates = pids.filter(|pid| namespace_of(pid).ok() != ours);
            candidates.filter_map(describe).filter(|it| it.inner_pid.is_some()).collect()
        })
    }
}

impl Descriptor {
    /// Returns the id of the file that this descriptor refers to now. `None` if the descriptor is
    /// closed, cannot be read, or is not a regular file.
    fn regular_file(self) -> Option<FileId> {
        regular_file_at(CWD, format!("/proc/{}/fd/{}", self.pid, self.number)).ok()?
    }

    /// Reads the descriptor's target and access mode from `/proc`.
    fn info(self) -> Option<FDInfo> {
        FDInfo::from_raw_fd(self.pid, self.number).ok()
    }

    /// Reads the descriptor's current offset in its file, in bytes.
    fn position(self) -> Option<u64> {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.pid, self.number)).ok()?;
        info.lines().find_map(|line| line.strip_prefix("pos:"))?.trim().parse().ok()
    }

    /// Describes the process that has this descriptor. `None` if the descriptor no longer refers to
    /// `file`.
    fn user_of(self, file: FileId) -> Option<Process> {
        let open = OpenData {
            is_writing: written_path(&self.info()?).is_some(),
            descriptor: Some(self.number),
            position: self.position(),
        };
        let process = Process { open: Some(open), ..describe(self.pid)? };
        (self.regular_file() == Some(file)).then_some(process)
    }
}

/// Returns the path of the descriptor's file, if that file is open for writing.
pub(super) fn written_path(descriptor: &FDInfo) -> Option<PathBuf> {
    match &descriptor.target {
        FDTarget::Path(path) if descriptor.mode().contains(FDPermissions::WRITE) => {
            Some(path.clone())
        }
        _ => None,
    }
}

/// Describes a process, using only information that every user may read. Returns `None` if the
/// process has exited or cannot be read.
pub fn describe(pid: i32) -> Option<Process> {
    let process = procfs::process::Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    // `nspid` lists the process's pid in each nested pid namespace, starting with ours. If there
    // are several, the last one is its pid inside its container.
    let pids = status_of(pid)?.nspid.unwrap_or_default();
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let booted_at = Timestamp::from(SystemTime::now()) - uptime;
    let started = Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
    let state = match stat.state {
        'T' => ProcessState::Stopped,
        'Z' => ProcessState::Zombie,
        _ => ProcessState::Running,
    };
    Some(Process {
        pid,
        inner_pid: pids.into_iter().skip(1).last(),
        command: stat.comm,
        started_at: booted_at + started,
        state,
        open: None,
    })
}

/// Reads the status of a process. The kernel cuts a name after 15 bytes, so it may not be UTF-8.
pub fn status_of(pid: i32) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_whose_name_is_not_text_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join(OsStr::from_bytes(b"server\xc3"));
        std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
        let mut child = Command::new(link).args(["-c", "kill -STOP $$"]).spawn().unwrap();
        let described = describe(child.id().cast_signed());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(described.is_some());
    }
}
