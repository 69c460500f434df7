//! The process table: who has which file open, in whatever container.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use nix::time::{ClockId, clock_gettime};
use procfs::process::{FDInfo, FDPermissions, FDTarget};
use procfs::{Lock, LockKind};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};

use crate::lock::{FileId, OpenData, Process, ProcessState, Timestamp};

/// The pid namespace that holds every process of the machine has this fixed name.
pub(super) const OUTERMOST_NAMESPACE: &str = "pid:[4026531836]";

/// One reading of `/proc`, which is made when it is first needed. It can miss a file that was
/// opened since, but each that it reports is checked again.
#[derive(Default)]
pub(in crate::store) struct Processes {
    table: OnceLock<Table>,
    /// Reading these stalls every lock on the machine for a moment, so it is a last resort.
    write_locks: OnceLock<Vec<Lock>>,
    contained: OnceLock<Vec<Process>>,
}

#[derive(Clone, Copy)]
struct Descriptor {
    pid: i32,
    number: i32,
}

struct Table {
    open_files: HashMap<FileId, Vec<Descriptor>>,
    /// The processes in a pid namespace below ours.
    contained: Vec<i32>,
    namespace: Option<PathBuf>,
    is_partial: bool,
    started_at: Timestamp,
    finished: Instant,
}

impl Processes {
    pub(super) fn age(&self) -> Duration {
        self.table.get().map(|table| table.finished.elapsed()).unwrap_or_default()
    }

    fn table(&self) -> &Table {
        self.table.get_or_init(Table::read)
    }

    /// Whether some processes' files are hidden from us.
    pub fn is_partial(&self) -> bool {
        self.table().is_partial
    }

    /// Whether any process on this machine that was writing at that time, and still is, would show.
    pub fn shows_every_writer_of(&self, time: Timestamp) -> bool {
        let table = self.table();
        table.is_outermost() && !table.is_partial && time <= table.started_at
    }

    /// The processes that have `file` open.
    pub fn users(&self, file: FileId) -> Vec<Process> {
        let descriptors = self.table().open_files.get(&file).into_iter().flatten();
        let mut users: Vec<_> = descriptors.filter_map(|it| it.user_of(file)).collect();
        if self.is_partial() && !users.iter().any(Process::is_writing) {
            users.extend(self.locker(file));
        }
        users
    }

    /// Anybody may see who has a kernel lock.
    fn locker(&self, file: FileId) -> Option<Process> {
        let locks = self.write_locks.get_or_init(|| {
            let locks = procfs::locks().unwrap_or_default().into_iter();
            locks.filter(|lock| matches!(lock.kind, LockKind::Write)).collect()
        });
        let is_on_file = |lock: &&Lock| {
            file == FileId { device: makedev(lock.devmaj, lock.devmin), inode: lock.inode }
        };
        let pid = locks.iter().filter(is_on_file).find_map(|lock| lock.pid)?;
        let open = OpenData { is_writing: true, descriptor: None, position: None };
        Some(Process { open: Some(open), ..describe(pid)? })
    }

    /// The files on `device` that are open for writing, each by the path that its writer knows.
    pub fn written_on(&self, device: u64) -> Vec<(FileId, PathBuf)> {
        let on_device = self.table().open_files.iter().filter(|(file, _)| file.device == device);
        let written = on_device.filter_map(|(file, descriptors)| {
            let path = descriptors.iter().find_map(|it| written_path(&it.info()?))?;
            Some((*file, path))
        });
        written.collect()
    }

    /// The processes in containers.
    pub fn contained(&self) -> &[Process] {
        let pids = self.table().contained.iter();
        self.contained.get_or_init(|| pids.filter_map(|&pid| describe(pid)).collect())
    }
}

impl Table {
    fn read() -> Self {
        let our_pid = std::process::id().cast_signed();
        let mut table = Self {
            open_files: HashMap::new(),
            contained: Vec::new(),
            namespace: fs::read_link("/proc/self/ns/pid").ok(),
            // Mounted with `hidepid`, it leaves out other users' processes, such as the first.
            is_partial: !Path::new("/proc/1").exists(),
            started_at: SystemTime::now().into(),
            finished: Instant::now(),
        };
        // The /proc of another pid namespace would give us pids that mean something else here.
        let is_ours = procfs::process::Process::myself().is_ok_and(|us| us.pid == our_pid);
        let Some(processes) = procfs::process::all_processes().ok().filter(|_| is_ours) else {
            return Self { is_partial: true, ..table };
        };
        for pid in processes.flatten().map(|process| process.pid).filter(|&pid| pid != our_pid) {
            if let Err(error) = table.add(pid) {
                // The other failures are those of a process that has just ended.
                let is_hidden = error.kind() == ErrorKind::PermissionDenied;
                let is_init = pid == 1 && table.is_outermost();
                table.is_partial |= is_hidden && !is_init;
            }
        }
        Self { finished: Instant::now(), ..table }
    }

    fn is_outermost(&self) -> bool {
        self.namespace.as_deref() == Some(Path::new(OUTERMOST_NAMESPACE))
    }

    fn add(&mut self, pid: i32) -> io::Result<()> {
        if Some(fs::read_link(format!("/proc/{pid}/ns/pid"))?) != self.namespace {
            self.contained.push(pid);
        }
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let number = entry?.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(descriptor) = number.map(|number| Descriptor { pid, number }) else {
                continue;
            };
            if let Some(file) = descriptor.regular_file() {
                self.open_files.entry(file).or_default().push(descriptor);
            }
        }
        Ok(())
    }
}

impl Descriptor {
    /// It asks no file server, so another process's hung mount does not hold us up.
    fn regular_file(self) -> Option<FileId> {
        let link = format!("/proc/{}/fd/{}", self.pid, self.number);
        let wanted = StatxFlags::TYPE | StatxFlags::INO;
        let stat = statx(CWD, link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        let device = makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let is_regular = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile;
        is_regular.then_some(FileId { device, inode: stat.stx_ino })
    }

    fn info(self) -> Option<FDInfo> {
        FDInfo::from_raw_fd(self.pid, self.number).ok()
    }

    fn position(self) -> Option<u64> {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.pid, self.number)).ok()?;
        info.lines().find_map(|line| line.strip_prefix("pos:"))?.trim().parse().ok()
    }

    /// `None` if it no longer leads to `file`.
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

/// The path of a file that is open for writing.
pub(super) fn written_path(descriptor: &FDInfo) -> Option<PathBuf> {
    match &descriptor.target {
        FDTarget::Path(path) if descriptor.mode().contains(FDPermissions::WRITE) => {
            Some(path.clone())
        }
        _ => None,
    }
}

/// What anybody may know of a process.
pub(in crate::store) fn describe(pid: i32) -> Option<Process> {
    let process = procfs::process::Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let pids = process.status().ok()?.nspid.unwrap_or_default();
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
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
        age: uptime.saturating_sub(started),
        state,
        open: None,
    })
}
