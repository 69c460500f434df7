//! The supervisor's own process: it starts the command, and ends everything by the deadline.
//!
//! It asks no store and writes no output, so nothing that holds tuslock up can hold it up.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{dup2_stderr, dup2_stdout};
use rustix::io::Errno;
use rustix::process::{WaitOptions, WaitStatus, wait};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::backstop::Backstop;
use super::deadline::Deadline;
use super::descendants::{Descendants, signal_all};
use super::link::{self, Ending, Job, Link, Order, Report, Survivors};
use super::{NAME, PASSED_ON, SUSPENDING, TIME_TO_DIE};
use crate::cli::failure::Exit;
use crate::cli::interrupt;

/// A timer stands still while the machine sleeps, so the deadline is read this often.
const TICK: Duration = Duration::from_millis(20);

pub fn main() -> Exit {
    // An error means that tuslock has gone, or will see that we have.
    run().map_or(Exit::Incomplete, |()| Exit::Done)
}

fn run() -> io::Result<()> {
    prctl::set_name(&CString::new(NAME)?)?;
    let descendants = Descendants::adopt_orphans()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    // We lead the command's process group, and must outlast the signals that it gets. They are
    // caught, since the command would inherit their being ignored or blocked.
    let caught = [&PASSED_ON[..], &SUSPENDING, &[Signal::SIGTTOU, Signal::SIGCHLD]].concat();
    let signals = interrupt::catch(&caught).map_err(|failure| io::Error::other(failure.message))?;
    SigSet::from(Signal::SIGTTOU).thread_unblock()?;

    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let files = link::receive_files(&socket)?;
    let mut tick = interval(TICK);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let supervisor = Supervisor {
        link: Link::new(socket)?,
        signals,
        tick,
        descendants,
        deadline: Deadline::now(),
        is_tuslock_gone: false,
        command: None,
        backstop: None,
        status: None,
        has_children: false,
    };
    runtime.block_on(supervisor.serve(files.stdin));
    // Only now may a kernel lock end, if tuslock has died.
    drop(files.locks);
    Ok(())
}

/// Whoever reads the command's output must not wait for us, since a hung mount can keep us.
fn let_go_of_the_output() -> io::Result<()> {
    let nowhere = File::options().write(true).open("/dev/null")?;
    dup2_stdout(&nowhere)?;
    Ok(dup2_stderr(&nowhere)?)
}

struct Supervisor {
    link: Link<Report, Order>,
    signals: BoxStream<'static, Signal>,
    tick: Interval,
    descendants: Descendants,
    deadline: Deadline,
    is_tuslock_gone: bool,
    /// The command's pid.
    command: Option<i32>,
    backstop: Option<Backstop>,
    status: Option<i32>,
    has_children: bool,
}

impl Supervisor {
    async fn serve(mut self, stdin: OwnedFd) {
        let Some(Order::Run(job, deadline)) = self.link.receive().await else { return };
        self.deadline = deadline;
        match self.start(&job, stdin) {
            Ok(()) => self.supervise(job.time_to_end).await,
            Err(cause) => {
                self.dismiss_the_backstop();
                let is_missing = cause.kind() == io::ErrorKind::NotFound;
                self.link.send(Report::NotStarted { is_missing, cause: cause.to_string() });
            }
        }
        // A lock may name our pid, so we stay until tuslock has given it back.
        while self.link.receive().await.is_some() {}
    }

    /// Starts the command, unless the deadline is too near to end it in time.
    fn start(&mut self, job: &Job, stdin: OwnedFd) -> io::Result<()> {
        if self.deadline.time_left() <= job.time_to_end {
            return Ok(());
        }
        let (program, args) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(args).envs(job.variables.iter().cloned()).stdin(stdin);
        // Where there is no shell, the hold goes without.
        self.backstop = Backstop::start().ok();
        let child = command.spawn().map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot run {}: {cause}", program.display()))
        })?;
        let pid = child.id().cast_signed();
        self.command = Some(pid);
        if let Some(backstop) = &mut self.backstop {
            backstop.cover(pid);
        }
        self.has_children = true;
        let_go_of_the_output().ok();
        self.link.send(Report::Started { pid });
        Ok(())
    }

    async fn supervise(&mut self, time_to_end: Duration) {
        while self.has_children && self.status.is_none() && self.deadline.time_left() > time_to_end
        {
            self.wait_a_moment().await;
        }
        self.dismiss_the_backstop();
        let mut ending = Ending { status: self.status, ..Ending::default() };
        if self.has_children && self.has_time_left() {
            ending.ended = self.terminate_all(time_to_end).await;
        }
        self.kill_all(&ending).await;
        self.link.send(Report::Ended(ending));
    }

    fn dismiss_the_backstop(&mut self) {
        if let Some(backstop) = self.backstop.take() {
            backstop.dismiss();
            self.reap();
        }
    }

    /// Sends TERM, waits for up to `time_to_end`, and returns how many processes got it.
    async fn terminate_all(&mut self, time_to_end: Duration) -> usize {
        let signalled = signal_all(&self.descendants.all(), Signal::SIGTERM);
        let asked_at = Instant::now();
        while self.has_children && self.has_time_left() && asked_at.elapsed() < time_to_end {
            self.wait_a_moment().await;
        }
        signalled.len()
    }

    /// Goes on until the kernel says that we have no child, which no fork can slip past.
    async fn kill_all(&mut self, ending: &Ending) {
        let mut report_at = Some(Instant::now() + TIME_TO_DIE);
        while self.has_children {
            let running = signal_all(&self.descendants.all(), Signal::SIGKILL);
            if report_at.take_if(|at| *at <= Instant::now()).is_some() {
                let survivors = Some(Survivors(running));
                self.link.send(Report::Ended(Ending { survivors, ..ending.clone() }));
            }
            self.wait_a_moment().await;
        }
    }

    fn has_time_left(&self) -> bool {
        !self.deadline.time_left().is_zero()
    }

    /// Orders come first: after a pause of our own, the latest deadline is the one that counts.
    async fn wait_a_moment(&mut self) {
        loop {
            tokio::select! {
                biased;
                order = self.link.receive(), if !self.is_tuslock_gone => match order {
                    Some(Order::EndBy(deadline) | Order::Run(_, deadline)) => self.deadline = deadline,
                    None => {
                        self.is_tuslock_gone = true;
                        self.deadline = Deadline::now();
                        break;
                    }
                },
                _ = self.tick.tick() => break,
                _ = self.signals.next() => break,
            }
        }
        self.reap();
    }

    fn reap(&mut self) {
        loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if Some(pid.as_raw_pid()) == self.command => {
                    self.record_status(status)
                }
                Ok(Some((pid, status))) => {
                    // Once it is reaped, its pid may become somebody else's.
                    self.backstop.take_if(|it| it.pid() == pid.as_raw_pid() && !status.stopped());
                }
                Err(Errno::CHILD) => {
                    self.has_children = false;
                    return;
                }
                Ok(None) | Err(_) => return,
            }
        }
    }

    /// Takes note of what has become of the command.
    fn record_status(&mut self, status: WaitStatus) {
        if let Some(signal) = status.stopping_signal() {
            self.link.send(Report::Stopped { signal });
            return;
        }
        let signalled = status.terminating_signal().map(|signal| Exit::Signalled(signal).code());
        self.status = status.exit_status().or(signalled);
        self.command = None;
    }
}
