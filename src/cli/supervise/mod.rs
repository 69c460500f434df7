//! Runs the command of `tuslock hold`, and makes sure that the command ends before the hold does.
//! The hold is the set of locks that tuslock keeps while the command runs.
//!
//! tuslock itself may be killed or stopped, so a second process does this work. That process is
//! called the supervisor. It is the parent of the command. If one of the command's processes loses
//! its parent, the supervisor becomes the new parent. The supervisor makes sure that all these
//! processes have ended by a deadline. tuslock extends the deadline after each renewal of the
//! locks.
//!
//! Some locks would be released as soon as tuslock dies, so the supervisor keeps them too. A kernel
//! lock lasts while its file is open, so the supervisor also keeps that file open. A pid file is a
//! lock that names a process. It lasts while that process is alive, so we write the supervisor's
//! pid into the file.
//!
//! If the supervisor dies instead, the remaining processes become children of tuslock, which kills
//! them.

mod backstop;
mod deadline;
mod descendants;
mod link;
mod run;
mod supervisor;
mod terminal;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use self::descendants::Descendants;
pub use self::link::{Job, Survivors};
use self::link::{Link, Order, Report};
pub use self::run::{CommandEnd, CommandOutcome};
pub use self::supervisor::main;

/// The supervisor's process name. It is not `tuslock`, so that killing all processes with that name
/// does not kill the supervisor.
const NAME: &str = "hold-supervisor";
/// How long a process has to exit after SIGKILL. A process that is still running after this time is
/// reported to the operator.
const TIME_TO_DIE: Duration = Duration::from_secs(1);

/// The signals that tuslock forwards to the command.
pub const PASSED_ON: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// The signals that would suspend tuslock, and so stop it from renewing the locks.
pub const SUSPENDING: [Signal; 2] = [Signal::SIGTSTP, Signal::SIGTTIN];

/// Whether this process was started by [`Supervisor::start`], and so must act as the supervisor.
pub fn is_supervisor() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// A handle to the supervisor: the child process that runs the command of `tuslock hold`, and kills
/// it before the hold ends.
pub struct Supervisor {
    /// The supervisor process. We reap it (collect its exit status) only at the end. A lock file
    /// may contain its pid, and that pid counts as alive until we reap the process.
    process: Child,
    pid: Pid,
    socket: UnixStream,
    /// The message channel to the supervisor. It is created from `socket` after the file
    /// descriptors have been sent.
    link: Option<Link<Order, Report>>,
    descendants: Descendants,
}

impl Supervisor {
    /// Starts the supervisor process. Call this before taking the locks, because a lock may contain
    /// the supervisor's pid.
    pub fn start() -> io::Result<Self> {
        let descendants = Descendants::adopt_orphans()?;
        let (socket, supervisor_socket) = UnixStream::pair()?;
        socket.set_write_timeout(Some(TIME_TO_DIE * 5))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).stdin(OwnedFd::from(supervisor_socket)).process_group(0);
        let process = command.spawn()?;
        let pid = process.id().ok_or_else(|| io::Error::other("it exited immediately"))?;
        Ok(Self { process, pid: Pid::from_raw(pid.cast_signed()), socket, link: None, descendants })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    /// Kills the supervisor, and waits at most `TIME_TO_DIE` for it to exit. Call this after
    /// releasing the locks. The time limit is needed because the supervisor cannot close lock files
    /// on a mount that hangs, and then it cannot exit.
    pub async fn dismiss(mut self) {
        tokio::time::timeout(TIME_TO_DIE, self.process.kill()).await.ok();
    }
}
