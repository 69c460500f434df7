//! The command under a hold, and the supervisor that keeps it from outliving the hold.
//!
//! The supervisor is a second process, since tuslock itself may be killed or stopped. It is the
//! parent of the command and adopts all its orphans. It has one rule: everything has ended by a
//! deadline, which tuslock moves on after each renewal. A lock that would die with tuslock rests
//! on the supervisor too: it has the kernel lock's files open, and a pid file names it.
//!
//! If the supervisor dies instead, tuslock adopts what is left and kills it.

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

/// Not `tuslock`, so that killing every process of that name does not take it along.
const NAME: &str = "hold-supervisor";
/// What KILL has not ended within this time is reported.
const TIME_TO_DIE: Duration = Duration::from_secs(1);

/// The signals that the command gets when tuslock does.
pub const PASSED_ON: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// These would stop us, and with us the renewals.
pub const SUSPENDING: [Signal; 2] = [Signal::SIGTSTP, Signal::SIGTTIN];

/// Whether this process was started as a supervisor.
pub fn is_supervisor() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// A supervisor that we have started.
pub struct Supervisor {
    /// It is reaped only at the end, so that its pid counts as alive until then.
    process: Child,
    pid: Pid,
    socket: UnixStream,
    /// Made from the socket once the files have been passed.
    link: Option<Link<Order, Report>>,
    descendants: Descendants,
}

impl Supervisor {
    /// Call this before the locks are taken, since they may name its pid.
    pub fn start() -> io::Result<Self> {
        let descendants = Descendants::adopt_orphans()?;
        let (socket, its_end) = UnixStream::pair()?;
        socket.set_write_timeout(Some(TIME_TO_DIE * 5))?;
        let mut command = Command::new("/proc/self/exe");
        let process = command.arg0(NAME).stdin(OwnedFd::from(its_end)).process_group(0).spawn()?;
        let pid = process.id().ok_or_else(|| io::Error::other("it ended at once"))?;
        Ok(Self { process, pid: Pid::from_raw(pid.cast_signed()), socket, link: None, descendants })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    /// Ends it, once the locks have been given back. On a hung mount it cannot close their files.
    pub async fn dismiss(mut self) {
        tokio::time::timeout(TIME_TO_DIE, self.process.kill()).await.ok();
    }
}
