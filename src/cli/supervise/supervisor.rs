//! The code of the supervisor process, a helper process that tuslock starts to run the operator's
//! command. The supervisor starts the command, and makes sure that the command and all its
//! descendants have ended by the deadline.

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

/// How often the deadline is checked. One long timer would not work, because timers do not advance
/// while the machine is suspended.
const TICK: Duration = Duration::from_millis(20);

/// The entry point of the supervisor process.
pub fn main() -> Exit {
    // The error is not printed: either tuslock has already exited, or tuslock will notice that this
    // process has exited.
    run().map_or(Exit::Incomplete, |()| Exit::Done)
}

/// Sets up this process as the supervisor, and receives the lock files from tuslock. Then runs the
/// command, and returns when the command has ended and tuslock has closed the socket.
fn run() -> io::Result<()> {
    prctl::set_name(&CString::new(NAME)?)?;
    let descendants = Descendants::adopt_orphans()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    // The command runs in our process group, so we must survive the signals sent to that group. We
    // catch these signals rather than ignore or block them, because the command would inherit
    // ignored or blocked signals.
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
    // Close the lock files last. If tuslock has died, closing them releases the kernel's locks on
    // these files. That must not happen while the command runs.
    drop(files.locks);
    Ok(())
}

/// Redirects our stdout and stderr to /dev/null. Otherwise the reader of the command's output would
/// wait for us to exit too, and a hung mount can delay our exit.
fn detach_from_output() -> io::Result<()> {
    let nowhere = File::options().write(true).open("/dev/null")?;
    dup2_stdout(&nowhere)?;
    Ok(dup2_stderr(&nowhere)?)
}

/// The state of the supervisor process.
struct Supervisor {
    /// The socket to tuslock. We send reports about the command on it, and receive the command and
    /// its deadlines.
    link: Link<Report, Order>,
    signals: BoxStream<'static, Signal>,
    tick: Interval,
    descendants: Descendants,
    /// The time by which the command and all its descendants must have ended.
    deadline: Deadline,
    /// Whether tuslock has closed the socket, for example because tuslock was killed.
    is_tuslock_gone: bool,
    /// The command's pid, while it is running.
    command: Option<i32>,
    /// The shell process that kills the command if this process is killed. See [`Backstop`].
    backstop: Option<Backstop>,
    /// The command's exit status, after it has ended.
    status: Option<i32>,
    has_children: bool,
}

impl Supervisor {
    /// Waits for tuslock to send the command, runs it with `stdin`, and reports how it ended.
    /// Returns when tuslock has closed the socket.
    async fn serve(mut self, stdin: OwnedFd) {
        let Some(Order::Run(job, deadline)) = self.link.receive().await else { return };
        self.deadline = deadline;
        match self.start(&job, stdin) {
            Ok(()) => self.wait_then_end_all(job.time_to_end).await,
            Err(cause) => {
                self.dismiss_the_backstop();
                let is_missing = cause.kind() == io::ErrorKind::NotFound;
                self.link.send(Report::NotStarted { is_missing, cause: cause.to_string() });
            }
        }
        // A lock may record our pid as its holder, so keep running until tuslock has released the
        // lock and closed the socket.
        while self.link.receive().await.is_some() {}
    }

    /// Starts the command. If the deadline is so close that we could not end the command in time,
    /// starts nothing and still returns `Ok`.
    fn start(&mut self, job: &Job, stdin: OwnedFd) -> io::Result<()> {
        if self.deadline.time_left() <= job.time_to_end {
            return Ok(());
        }
        let (program, args) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(args).envs(job.variables.iter().cloned()).stdin(stdin);
        // Start the shell that kills the command if this process is killed. The error is ignored,
        // so that the command also runs on a system without `/bin/sh`.
        self.backstop = Backstop::start().ok();
        let child = command.spawn().map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot run {}: {cause}", program.display()))
        })?;
        let pid = child.id().cast_signed();
        self.command = Some(pid);
        if let Some(backstop) = &mut self.backstop {
            // If the command creates its own process group, the shell must kill that group too.
            backstop.cover(pid);
        }
        self.has_children = true;
        detach_from_output().ok();
        self.link.send(Report::Started { pid });
        Ok(())
    }

    /// Waits until the command ends or the deadline is only `time_to_end` away. Then ends all
    /// remaining processes, and reports the result to tuslock.
    async fn wait_then_end_all(&mut self, time_to_end: Duration) {
        while self.has_children && self.status.is_none() && self.deadline.time_left() > time_to_end
        {
            self.wait_and_reap().await;
        }
        self.dismiss_the_backstop();
        let mut ending = Ending { status: self.status, ..Ending::default() };
        if self.has_children && self.has_time_left() {
            ending.ended = self.terminate_all(time_to_end).await;
        }
        self.kill_all(&ending).await;
        self.link.send(Report::Ended(ending));
    }

    /// Kills the [`Backstop`] shell, whose task is to kill the command if this process is killed.
    /// Then collects the shell's exit status, so that `has_children` no longer counts the shell.
    fn dismiss_the_backstop(&mut self) {
        if let Some(backstop) = self.backstop.take() {
            backstop.dismiss();
            self.reap();
        }
    }

    /// Sends SIGTERM to all descendants, and waits at most `time_to_end` for them to exit. Returns
    /// how many processes were signalled.
    async fn terminate_all(&mut self, time_to_end: Duration) -> usize {
        let signalled = signal_all(&self.descendants.all(), Signal::SIGTERM);
        let asked_at = Instant::now();
        while self.has_children && self.has_time_left() && asked_at.elapsed() < time_to_end {
            self.wait_and_reap().await;
        }
        signalled.len()
    }

    /// Sends SIGKILL to all descendants, again and again, until the kernel reports that we have no
    /// children. We rely on that report because a scan of /proc can miss a newly forked process.
    ///
    /// If processes remain after [`TIME_TO_DIE`], sends tuslock a copy of `ending` that lists their
    /// pids, and then keeps trying.
    async fn kill_all(&mut self, ending: &Ending) {
        let mut report_at = Some(Instant::now() + TIME_TO_DIE);
        while self.has_children {
            let running = signal_all(&self.descendants.all(), Signal::SIGKILL);
            if report_at.take_if(|at| *at <= Instant::now()).is_some() {
                let survivors = Some(Survivors(running));
                self.link.send(Report::Ended(Ending { survivors, ..ending.clone() }));
            }
            self.wait_and_reap().await;
        }
    }

    fn has_time_left(&self) -> bool {
        !self.deadline.time_left().is_zero()
    }

    /// Waits for the next timer tick or signal, and then collects the status of the children that
    /// have exited. Messages from tuslock are read first, because they can move the deadline. If
    /// this process was paused, it must act on the newest deadline and not on an old one.
    async fn wait_and_reap(&mut self) {
        loop {
            tokio::select! {
                biased;
                order = self.link.receive(), if !self.is_tuslock_gone => match order {
                    Some(Order::EndBy(deadline) | Order::Run(_, deadline)) => self.deadline = deadline,
                    None => {
                        // Without tuslock nobody renews the locks, so the command must end now.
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

    /// Collects the status of every child that has exited or stopped. Does not block.
    fn reap(&mut self) {
        loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if Some(pid.as_raw_pid()) == self.command => {
                    self.record_status(status)
                }
                Ok(Some((pid, status))) => {
                    // If the child that exited is the shell in `self.backstop`, forget the shell.
                    // Another process may now get the same pid, and we must not kill that process.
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

    /// Records the command's exit status. If the command was only suspended, for example by Ctrl-Z,
    /// reports that to tuslock instead.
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
