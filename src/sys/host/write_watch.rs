//! Notices when a process that we did not start writes one of some files.

use std::path::PathBuf;

use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use rustix::fs::{AtFlags, CWD};

use super::table::shows_our_namespace;
use super::{Processes, describe};
use crate::lock::Process;
use crate::sys::{Mount, Stat};

/// Watches files for writes by other processes. Our own descendants may write them.
pub struct WriteWatch {
    /// The path of each file, and its attributes when we last looked.
    files: Vec<(PathBuf, Option<Stat>)>,
    /// Reports each write with the writer's pid. Only root can use fanotify. Without it, we notice
    /// only a writer that still has the file open when we look.
    writes: Option<Fanotify>,
}

impl WriteWatch {
    /// Starts to watch the files at `paths`, which must all be on one mount.
    pub fn start(paths: Vec<PathBuf>) -> Self {
        let is_local =
            paths.first().and_then(|it| it.parent()).is_some_and(|it| Mount::of(it).is_local());
        let writes = is_local.then(|| report_writes_to(&paths)).flatten();
        let with_stat = |path: PathBuf| {
            let stat = Stat::of_path(&path).ok();
            (path, stat)
        };
        Self { files: paths.into_iter().map(with_stat).collect(), writes }
    }

    /// Looks for a write by another process since the last call. Returns the file's position in the
    /// list that was given to [`WriteWatch::start`], and a description of the writer.
    pub fn find_intruder(&mut self) -> Option<(usize, String)> {
        self.reported_intruder().or_else(|| self.intruder_with_an_open_file())
    }

    /// Looks for another process among the writes that fanotify has reported.
    fn reported_intruder(&self) -> Option<(usize, String)> {
        let events = std::iter::from_fn(|| self.writes.as_ref()?.read_events().ok());
        events.flatten().find_map(|event| {
            let written = Stat::at(event.fd()?, "", AtFlags::EMPTY_PATH).ok()?;
            let is_it = |stat: &Option<Stat>| stat.is_some_and(|it| it.is_same_inode(&written));
            let position = self.files.iter().position(|(_, stat)| is_it(stat))?;
            let writer = match event.pid() {
                0 => "a process outside our pid namespace".into(),
                pid => describe(pid).filter(is_a_stranger)?.to_string(),
            };
            Some((position, writer))
        })
    }

    /// Looks for a file that has changed, and that another process has open for writing.
    fn intruder_with_an_open_file(&mut self) -> Option<(usize, String)> {
        // This reads `/proc` only if a file has changed.
        let processes = Processes::default();
        self.files.iter_mut().enumerate().find_map(|(position, (path, before))| {
            let now = Stat::of_path(path).ok()?;
            let state = |stat: Stat| (stat.version(), stat.size);
            if before.replace(now).map(state) == Some(state(now)) {
                return None;
            }
            let mut users = processes.users(now.id).into_iter();
            let writer = users.find(|user| user.is_writing() && is_a_stranger(user))?;
            Some((position, writer.to_string()))
        })
    }
}

/// Asks the kernel to report each write to the files. Returns `None` if we are not allowed to.
fn report_writes_to(paths: &[PathBuf]) -> Option<Fanotify> {
    let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
    let event_flags = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK;
    let writes = Fanotify::init(flags, event_flags).ok()?;
    for path in paths {
        // Errors are ignored, because an upload's data file may be missing.
        writes.mark(MarkFlags::FAN_MARK_ADD, MaskFlags::FAN_MODIFY, CWD, Some(path)).ok();
    }
    Some(writes)
}

/// Whether we are sure that `process` is neither our own process nor one of its descendants.
fn is_a_stranger(process: &Process) -> bool {
    let our_pid = std::process::id().cast_signed();
    if !shows_our_namespace() {
        return false;
    }
    let parent_of = |&pid: &i32| Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid);
    // The first process of our namespace has the parent 0. The line of ancestors ends earlier if
    // one of them exits while we read it.
    let mut ancestors = std::iter::successors(Some(process.pid), parent_of);
    ancestors.find(|&pid| pid == our_pid || pid == 0) == Some(0)
}
