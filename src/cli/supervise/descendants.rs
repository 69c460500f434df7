//! Finds and signals all descendants of this process.

use std::collections::HashMap;
use std::io;

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

use crate::sys::host::status_of;

/// Finds the descendants of this process by scanning /proc.
pub struct Descendants {
    /// Our pid as shown in /proc, which may belong to an outer pid namespace.
    our_pid: i32,
    /// How many levels our pid namespace is nested below the namespace of /proc.
    depth: usize,
}

impl Descendants {
    /// Makes this process a subreaper: when a descendant's parent dies, the descendant becomes our
    /// child and not a child of init. So we can find every descendant, even if it creates a new
    /// process group or session.
    pub fn adopt_orphans() -> io::Result<Self> {
        set_child_subreaper(true)?;
        let status = Process::myself().and_then(|us| us.status()).map_err(io::Error::other)?;
        let depth = status.nspid.map_or(0, |pids| pids.len().saturating_sub(1));
        Ok(Self { our_pid: status.tgid, depth })
    }

    /// Returns all running descendants, with parents before their children.
    pub fn all(&self) -> Vec<Pid> {
        self.scan(|children| children)
    }

    /// Returns the processes that our child `ancestor` started, including orphans that we adopted.
    /// Call this before collecting the exit status of `ancestor`, because we need to find that
    /// process in /proc.
    ///
    /// Children that are older than `ancestor` are left out, because we must not kill them. If a
    /// shell starts tuslock with `exec`, the shell's background jobs become our children.
    pub fn started_by(&self, ancestor: Pid) -> Vec<Pid> {
        let mut found = self.scan(|mut children| {
            children.sort_by_key(|child| (child.starttime, child.pid));
            // The children are now sorted by start time, so all those before `ancestor` are older.
            let is_not_ancestor = |child: &Stat| self.pid_of(child) != Some(ancestor);
            children.into_iter().skip_while(is_not_ancestor).collect()
        });
        found.retain(|&pid| pid != ancestor);
        found
    }

    /// Scans /proc, and passes our direct children to `choose_children`. Returns the children that
    /// it selects, and all their descendants. Zombies are left out.
    fn scan(&self, choose_children: impl FnOnce(Vec<Stat>) -> Vec<Stat>) -> Vec<Pid> {
        let mut by_parent: HashMap<i32, Vec<Stat>> = HashMap::new();
        // Skip a process that cannot be read. Usually it has exited since /proc was listed.
        let processes = all_processes().into_iter().flatten().flatten();
        for stat in processes.filter_map(|process| process.stat().ok()) {
            by_parent.entry(stat.ppid).or_default().push(stat);
        }
        let mut found = choose_children(by_parent.remove(&self.our_pid).unwrap_or_default());
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(by_parent.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        // A process whose main thread has exited looks like a zombie, although its other threads
        // are still running.
        found.retain(|stat| stat.state != 'Z' || stat.num_threads > 1);
        found.iter().filter_map(|stat| self.pid_of(stat)).collect()
    }

    /// Translates the pid of a process in /proc to its pid in our own namespace. Returns `None` if
    /// the process has exited, or has no pid in our namespace.
    fn pid_of(&self, stat: &Stat) -> Option<Pid> {
        if self.depth == 0 {
            return Some(Pid::from_raw(stat.pid));
        }
        let pids = status_of(stat.pid)?.nspid?;
        pids.get(self.depth).copied().map(Pid::from_raw)
    }
}

/// Sends `signal` to each process, and returns all the pids. Also sends SIGCONT, so that a stopped
/// process handles the signal.
pub fn signal_all(descendants: &[Pid], signal: Signal) -> Vec<i32> {
    for &pid in descendants {
        // We may lack permission to signal a process, for example one that runs under sudo. The
        // error is ignored, because the next scan finds that process again.
        if kill(pid, signal).is_ok() {
            kill(pid, Signal::SIGCONT).ok();
        }
    }
    descendants.iter().map(|pid| pid.as_raw()).collect()
}
