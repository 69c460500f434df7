//! The command that runs under a hold. It gets a process group of its own, and nothing in that
//! group outlives the hold: not when a lock is lost, and not when tuslock is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// Leads the group. Its input ends when tuslock does, however that happens, and it then kills the
/// group. It is a shell so that killing every `tuslock` by name does not take it along.
const WARDEN: &str = "trap '' HUP INT QUIT TERM TSTP TTIN TTOU USR1 USR2
echo; read -r pid; read -r _; kill -s KILL -- ${pid:+-$pid $pid} 0";
/// A holder gives up 2 s before its lease ends, and servers wait 2 s more.
const TIME_TO_END: Duration = Duration::from_secs(2);

pub struct Job {
    child: Child,
    pid: Pid,
    group: Pid,
    terminal: Terminal,
    _warden: Child,
}

/// Our controlling terminal, while it is lent to the command.
#[derive(Default)]
struct Terminal(Option<File>);

impl Terminal {
    /// Lends it to `group`, if it is ours to lend.
    fn lend(&mut self, group: Pid) -> bool {
        let ours = File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()));
        let Some(lent) = ours.filter(|tty| tcsetpgrp(tty, group).is_ok()) else { return false };
        self.0 = Some(lent);
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(tty) = &self.0 {
            tcsetpgrp(tty, getpgrp()).ok();
        }
    }
}

impl Job {
    pub async fn start(program: &OsString, args: &[OsString], hold: &str) -> io::Result<Self> {
        let mut warden = Command::new("/bin/sh");
        warden
            .args(["-c", WARDEN])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut warden = warden
            .process_group(0)
            .spawn()
            .map_err(|cause| io::Error::other(format!("/bin/sh: {cause}")))?;
        let broken = || io::Error::other("the helper shell ended early");
        let group = pid_of(&warden).ok_or_else(broken)?;
        warden.stdout.take().ok_or_else(broken)?.read_u8().await?;

        let mut terminal = Terminal::default();
        if io::stdin().is_terminal() {
            terminal.lend(group);
        }
        let mut command = Command::new(program);
        command.args(args).env("TUSLOCK_HOLD", hold).process_group(group.as_raw());
        // The command would inherit the signal that `main` blocks.
        let blocked = SigSet::from(Signal::SIGTTOU);
        let child = blocked.thread_unblock().map(|()| command.spawn());
        blocked.thread_block()?;
        let child = child??;
        let pid = pid_of(&child).ok_or_else(broken)?;
        if let Some(input) = &mut warden.stdin {
            // A shell or `timeout` makes a group of its own, so the warden is told the pid too.
            input.write_all(format!("{pid}\n").as_bytes()).await.ok();
        }
        Ok(Self { child, pid, group, terminal, _warden: warden })
    }

    /// The command's status, as a shell gives it.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.child.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }

    /// A stopped process is woken, so that it acts on the signal.
    pub fn signal(&self, signal: Signal) {
        for group in [self.group, self.pid] {
            killpg(group, signal).and_then(|()| killpg(group, Signal::SIGCONT)).ok();
        }
    }

    /// Wakes a command that the terminal has stopped, which would otherwise keep the lock for ever.
    /// Says whether that undid a Ctrl-Z.
    pub fn wake(&mut self) -> bool {
        let status = waitid(Id::Pid(self.pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
        let Ok(WaitStatus::Stopped(_, cause)) = status else { return false };
        let is_ctrl_z = cause == Signal::SIGTSTP && self.terminal.0.is_some();
        // With its input redirected it can still want the terminal, as sudo does for a password.
        let wants_terminal = matches!(cause, Signal::SIGTTIN | Signal::SIGTTOU);
        if is_ctrl_z
            || wants_terminal && self.terminal.lend(getpgid(Some(self.pid)).unwrap_or(self.group))
        {
            self.signal(Signal::SIGCONT);
        }
        is_ctrl_z
    }

    /// TERM, and KILL for whatever is left once the command has ended or its time is up.
    pub async fn terminate(mut self) {
        self.signal(Signal::SIGTERM);
        tokio::time::timeout(TIME_TO_END, self.wait()).await.ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

fn pid_of(process: &Child) -> Option<Pid> {
    Some(Pid::from_raw(process.id()?.try_into().ok()?))
}
