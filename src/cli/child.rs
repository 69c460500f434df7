//! The command that runs under a hold. It gets a process group of its own, and nothing in that
//! group outlives the hold: not when a lock is lost, and not when tuslock is killed.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill, killpg};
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
    group: Pid,
    has_terminal: bool,
    _warden: Child,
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

        let has_terminal = io::stdin().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp());
        if has_terminal {
            tcsetpgrp(io::stdin(), group)?;
        }
        let spawned = Command::new(program)
            .args(args)
            .env("TUSLOCK_HOLD", hold)
            .process_group(group.as_raw())
            .spawn();
        // From the background, only a process that blocks this may write and take the terminal back.
        SigSet::from(Signal::SIGTTOU).thread_block()?;
        let child = spawned.inspect_err(|_| take_terminal_back(has_terminal))?;
        if let Some((pid, input)) = child.id().zip(warden.stdin.as_mut()) {
            // An interactive shell leaves the group, so the warden is told its pid too.
            input.write_all(format!("{pid}\n").as_bytes()).await.ok();
        }
        Ok(Self { child, group, has_terminal, _warden: warden })
    }

    /// The command's status, as a shell gives it.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.child.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }

    pub fn signal(&self, signal: Signal) {
        killpg(self.group, signal).ok();
        if let Some(pid) = pid_of(&self.child).filter(|&pid| getpgid(Some(pid)) != Ok(self.group)) {
            killpg(pid, signal).or_else(|_| kill(pid, signal)).ok();
        }
    }

    /// Undoes Ctrl-Z, and says whether there was one. A stopped command would keep the terminal
    /// while we went on holding for it.
    pub fn resume_if_suspended(&self) -> bool {
        let status = pid_of(&self.child)
            .map(|pid| waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG));
        let is_suspended = self.has_terminal
            && matches!(status, Some(Ok(WaitStatus::Stopped(_, Signal::SIGTSTP))));
        if is_suspended {
            self.signal(Signal::SIGCONT);
        }
        is_suspended
    }

    /// TERM, and KILL for whatever is left once the command has ended or its time is up.
    pub async fn terminate(mut self) {
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        tokio::time::timeout(TIME_TO_END, self.wait()).await.ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        take_terminal_back(self.has_terminal);
    }
}

fn pid_of(process: &Child) -> Option<Pid> {
    Some(Pid::from_raw(process.id()?.try_into().ok()?))
}

fn take_terminal_back(was_given: bool) {
    if was_given {
        tcsetpgrp(io::stdin(), getpgrp()).ok();
    }
}
