//! Finding and signalling every process below this one.

use std::collections::HashMap;
use std::io;

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

pub struct Descendants {
    /// Our pid as /proc gives it, which may be that of an outer pid namespace.
    our_pid: i32,
    /// How many pid namespaces we are below that of /proc.
    depth: usize,
}

impl Descendants {
    /// From now on, a process below us whose parent dies becomes our child and not init's. So
    /// none gets away, whatever process group or session it makes.
    pub fn adopt_orphans() -> io::Result<Self> {
        set_child_subreaper(true)?;
        let status = Process::myself().and_then(|us| us.status()).map_err(io::Error::other)?;
        let depth = status.nspid.map_or(0, |pids| pids.len().saturating_sub(1));
        Ok(Self { our_pid: status.tgid, depth })
    }

    /// All that are running, parents first.
    pub fn all(&self) -> Vec<Pid> {
        self.below(|children| children)
    }

    /// Those that came from our child `ancestor`, which has not been reaped. Older children are
    /// not ours to end: a shell can leave us its jobs with `exec`.
    pub fn started_by(&self, ancestor: Pid) -> Vec<Pid> {
        let mut found = self.below(|mut children| {
            children.sort_by_key(|child| (child.starttime, child.pid));
            let is_older = |child: &Stat| self.pid_of(child) != Some(ancestor);
            children.into_iter().skip_while(is_older).collect()
        });
        found.retain(|&pid| pid != ancestor);
        found
    }

    /// Those of our children that `choose_children` keeps, and every process below them, less the
    /// zombies.
    fn below(&self, choose_children: impl FnOnce(Vec<Stat>) -> Vec<Stat>) -> Vec<Pid> {
        let mut by_parent: HashMap<i32, Vec<Stat>> = HashMap::new();
        // A process that cannot be read has ended meanwhile.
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
        // A process whose first thread has ended looks like a zombie while the others run on.
        found.retain(|stat| stat.state != 'Z' || stat.num_threads > 1);
        found.iter().filter_map(|stat| self.pid_of(stat)).collect()
    }

    /// Its pid in our own namespace.
    fn pid_of(&self, stat: &Stat) -> Option<Pid> {
        if self.depth == 0 {
            return Some(Pid::from_raw(stat.pid));
        }
        let pids = Process::new(stat.pid).ok()?.status().ok()?.nspid?;
        pids.get(self.depth).copied().map(Pid::from_raw)
    }
}

/// Signals them, and returns their pids. One that is stopped is woken, so that it acts on the signal.
pub fn signal_all(descendants: &[Pid], signal: Signal) -> Vec<i32> {
    for &pid in descendants {
        // One that we may not signal, as under sudo, is found again next time.
        if kill(pid, signal).is_ok() {
            kill(pid, Signal::SIGCONT).ok();
        }
    }
    descendants.iter().map(|pid| pid.as_raw()).collect()
}
