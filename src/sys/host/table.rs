//! Reads the open files of every process from `/proc`.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};
use std::{fs, io, thread};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, StatxFlags, makedev, statx};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::lock::{FileId, Timestamp};

/// The fixed name of the host's initial pid namespace, which contains every process on the machine.
const OUTERMOST_NAMESPACE: &str = "pid:[4026531836]";
/// The maximum number of threads that read `/proc`. Several threads are faster than one, because
/// the work is a few independent system calls for each process.
const MAX_THREADS: usize = 4;
/// The minimum number of processes for each thread. With fewer processes, we use fewer threads.
const PROCESSES_PER_THREAD: usize = 100;

/// One open file descriptor of another process.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub pid: i32,
    pub number: i32,
}

/// A snapshot of the regular files that other processes have open.
pub(super) struct Table {
    pub open_files: HashMap<FileId, Vec<Descriptor>>,
    /// Whether the snapshot is incomplete, because we cannot see the open files of some processes.
    pub is_partial: bool,
    /// When we started to read `/proc`.
    pub started_at: Timestamp,
    /// When we finished reading `/proc`.
    pub finished: Instant,
}

impl Table {
    /// Takes a snapshot of the regular files that all other processes have open.
    pub fn read() -> Self {
        let started_at = SystemTime::now().into();
        let pids = other_pids();
        let table = Mutex::new(Self {
            open_files: HashMap::new(),
            is_partial: pids.is_none() || hides_other_users(),
            started_at,
            finished: Instant::now(),
        });
        let pids = pids.unwrap_or_default();
        for_each_on_threads(&pids, |pid| {
            let files = regular_files_of(pid);
            table.lock().add(pid, files);
        });
        Self { finished: Instant::now(), ..table.into_inner() }
    }

    /// Records the open files of the process `pid`, or the failure to read them.
    fn add(&mut self, pid: i32, files: Result<Vec<(FileId, Descriptor)>, Errno>) {
        match files {
            Ok(files) => {
                for (file, descriptor) in files {
                    self.open_files.entry(file).or_default().push(descriptor);
                }
            }
            // The process has just exited.
            Err(Errno::NOENT | Errno::SRCH) => {}
            // The host's init process is not a tus server, so its files do not matter. In a
            // container, pid 1 may be the server, so we do not ignore it there.
            Err(_) if pid == 1 && is_in_the_outermost_namespace() => {}
            Err(_) => self.is_partial = true,
        }
    }
}

/// Whether we run in the host's initial pid namespace, from which every process is visible.
pub(super) fn is_in_the_outermost_namespace() -> bool {
    namespace_of("self").is_ok_and(|namespace| namespace == Path::new(OUTERMOST_NAMESPACE))
}

/// Returns the name of the pid namespace of `process`, which is a pid or `self`.
pub(super) fn namespace_of(process: impl std::fmt::Display) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{process}/ns/pid"))
}

/// Whether `/proc` is mounted with `hidepid`, and so omits other users' processes, such as pid 1.
pub(super) fn hides_other_users() -> bool {
    !Path::new("/proc/1").exists()
}

/// Whether the pids in `/proc` are those of our own pid namespace.
pub(super) fn shows_our_namespace() -> bool {
    procfs::process::Process::myself().is_ok_and(|us| us.pid == std::process::id().cast_signed())
}

/// Lists all pids except our own. Returns `None` if `/proc` cannot be read, or if it belongs to
/// another pid namespace, where the same pids mean different processes.
pub(super) fn other_pids() -> Option<Vec<i32>> {
    let our_pid = std::process::id().cast_signed();
    if !shows_our_namespace() {
        return None;
    }
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc").ok()? {
        let pid = entry.ok()?.file_name().to_str().and_then(|name| name.parse().ok());
        pids.extend(pid.filter(|&pid: &i32| pid != our_pid));
    }
    Some(pids)
}

/// Calls `work` for each pid, and waits for all calls. Uses several threads if there are many pids.
fn for_each_on_threads(pids: &[i32], work: impl Fn(i32) + Sync) {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = (pids.len() / PROCESSES_PER_THREAD).min(cores).min(MAX_THREADS);
    let waiting = Mutex::new(pids.iter().copied());
    let next = || waiting.lock().next();
    let process_remaining = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        // Start at 1, because the current thread also does part of the work.
        for _ in 1..threads {
            // If a thread cannot be started, the other threads do its share of the work.
            thread::Builder::new().spawn_scoped(scope, process_remaining).ok();
        }
        process_remaining();
    });
}

/// Lists the regular files that the process `pid` has open, each with its descriptor.
pub(super) fn regular_files_of(pid: i32) -> Result<Vec<(FileId, Descriptor)>, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(format!("/proc/{pid}/fd"), flags, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&folder, &mut buffer);
    let mut files = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        let Some(number) = name.to_str().ok().and_then(|name| name.parse().ok()) else { continue };
        match regular_file_at(&folder, name) {
            Ok(file) => files.extend(file.map(|file| (file, Descriptor { pid, number }))),
            // Fail only if the whole process is hidden from us. Otherwise we lack access to just
            // this file, for example on another user's FUSE mount, and we skip it.
            Err(Errno::ACCESS) if is_hidden(pid) => return Err(Errno::ACCESS),
            Err(_) => {}
        }
    }
    Ok(files)
}

/// Whether we have no permission to inspect the process.
fn is_hidden(pid: i32) -> bool {
    namespace_of(pid).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Returns the id of the file behind a link in `/proc/PID/fd`, or `None` if it is not a regular
/// file. This never contacts a file server, so another process's hung mount cannot block us.
pub(super) fn regular_file_at(folder: impl AsFd, link: impl Arg) -> Result<Option<FileId>, Errno> {
    let stat = statx(folder, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE | StatxFlags::INO)?;
    let device = makedev(stat.stx_dev_major, stat.stx_dev_minor);
    let is_regular = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile;
    Ok(is_regular.then_some(FileId { device, inode: stat.stx_ino }))
}
