//! Starts a process that only waits, as a server's user and in that server's pid namespace.
//!
//! tusd respects a lock only while it can send a signal to the pid in that lock. It cannot signal a
//! process of another user, or one outside its container. So root writes the pid of this *stand-in*
//! into the lock.
//!
//! The stand-in is a copy of our process, and runs no other program. That way it needs no file in
//! the container. It also stays marked as not dumpable, so the container's processes can neither
//! read its memory nor reach the host's files through it. They can still read our command line,
//! because the kernel shows that to every user.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::fcntl::{self, OFlag};
use nix::libc;
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use super::{Program, describe};

/// The user and the pid namespace that a stand-in must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    pub uid: u32,
    pub gid: u32,
    /// A server in a container, whose pid namespace and security label the stand-in takes. With
    /// `None`, the stand-in keeps ours.
    pub beside_pid: Option<i32>,
}

/// A running stand-in. It exits when every copy of its [`lifeline`](Self::lifeline) is closed.
pub struct StandIn {
    /// The stand-in's pid, as the server sees it.
    pub pid: i32,
    /// The writing end of the pipe on which the stand-in waits.
    pub lifeline: Arc<File>,
    /// The thread that started the stand-in. It ends when the stand-in exits.
    parent: JoinHandle<()>,
}

impl Role {
    /// The group for a role whose real group we do not know. It has no rights.
    pub const NO_GROUP: u32 = 65534;

    /// Returns the role of `server`.
    pub fn of(server: &Program) -> Self {
        Self {
            uid: server.uid,
            gid: server.gid,
            beside_pid: server.is_contained().then_some(server.process.pid),
        }
    }
}

impl StandIn {
    /// Starts a stand-in. Only root can do that.
    pub fn start(role: &Role) -> io::Result<Self> {
        let label = role.beside_pid.and_then(security_label).filter(|theirs| {
            !theirs.starts_with("unconfined") && Some(theirs) != security_label("self").as_ref()
        });
        let (waits_on, lifeline) = io::pipe()?;
        let (mut readiness, reports_on) = io::pipe()?;
        let child = Child { role: role.clone(), label: label.clone(), waits_on, reports_on };
        let (started, result) = mpsc::channel();
        // A thread cannot start other threads after `setns`, so we use a thread of its own. That
        // thread also collects the stand-in's exit status, because a container cannot stop before
        // then.
        let parent = thread::Builder::new().spawn(move || {
            let forked = child.fork();
            let pid = forked.as_ref().ok().copied();
            started.send(forked).ok();
            pid.map(|pid| waitpid(pid, None));
        })?;
        let pid = result.recv().map_err(io::Error::other)??.as_raw();
        let is_ready = readiness.read_exact(&mut [0]).is_ok()
            && (label.is_none() || security_label(pid) == label);
        let process = describe(pid).filter(|_| is_ready).ok_or_else(|| {
            io::Error::other("a process could not take the server's user or security label")
        })?;
        let lifeline = Arc::new(OwnedFd::from(lifeline).into());
        Ok(Self { pid: process.own_pid(), lifeline, parent })
    }

    /// Whether the stand-in still runs. The kernel kills it when the server's container stops.
    pub fn is_running(&self) -> bool {
        !self.parent.is_finished()
    }
}

/// Returns the AppArmor profile or SELinux context of a process. A server that is confined by one
/// of those may signal only processes with the same label.
fn security_label(process: impl std::fmt::Display) -> Option<String> {
    let label = fs::read_to_string(format!("/proc/{process}/attr/current")).ok()?;
    Some(label.trim_end_matches(['\n', '\0']).into())
}

/// Everything that the stand-in's process needs.
struct Child {
    role: Role,
    /// The security label to take, if it differs from ours.
    label: Option<String>,
    waits_on: PipeReader,
    reports_on: PipeWriter,
}

impl Child {
    /// Starts the process in the role's pid namespace, and returns its pid in our namespace.
    #[expect(unsafe_code, reason = "the standard library cannot fork without running a program")]
    fn fork(self) -> io::Result<Pid> {
        if let Some(pid) = self.role.beside_pid {
            setns(File::open(format!("/proc/{pid}/ns/pid"))?, CloneFlags::CLONE_NEWPID)?;
        }
        // AppArmor shows a label as `name (mode)`, and takes a command. SELinux takes the label.
        let relabel = self.label.as_ref().map(|label| match label.rsplit_once(" (") {
            Some((profile, _)) => format!("changeprofile {profile}"),
            None => label.clone(),
        });
        // The child inherits the blocked signals, so Ctrl-C does not end it before the hold ends.
        SigSet::all().thread_block()?;
        // SAFETY: The child makes only system calls. It allocates nothing and takes no lock.
        match unsafe { unistd::fork() }? {
            ForkResult::Parent { child } => Ok(child),
            ForkResult::Child => {
                let status = self.take_the_role_and_wait(relabel.as_deref()).is_err();
                // SAFETY: `_exit` ends the process without running any of its code.
                unsafe { libc::_exit(status.into()) }
            }
        }
    }

    /// Runs in the new process. Takes the role, reports that it is ready, and waits until the
    /// lifeline is closed.
    #[expect(unsafe_code, reason = "neither nix nor rustix has close_range")]
    fn take_the_role_and_wait(&self, relabel: Option<&str>) -> nix::Result<()> {
        unistd::setsid()?;
        if let Some(command) = relabel {
            let file = fcntl::open(c"/proc/self/attr/current", OFlag::O_WRONLY, Mode::empty())?;
            unistd::write(file, command.as_bytes())?;
        }
        prctl::set_dumpable(false)?;
        unistd::dup2_stdin(&self.waits_on)?;
        unistd::dup2_stdout(&self.reports_on)?;
        // SAFETY: From here on the process uses only descriptors 0 and 1, and drops no value.
        nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0) })?;
        let (uid, gid) = (Uid::from_raw(self.role.uid), Gid::from_raw(self.role.gid));
        // This fails only in a user namespace that has no groups to give up.
        unistd::setgroups(&[]).ok();
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
        prctl::set_dumpable(false)?;
        unistd::write(rustix::stdio::stdout(), &[0])?;
        unistd::read(rustix::stdio::stdin(), &mut [0]).map(drop)
    }
}
