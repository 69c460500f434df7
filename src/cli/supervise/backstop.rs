//! A small shell process that kills the command of `tuslock hold` if tuslock and its supervisor are
//! both killed. The supervisor is the child process of tuslock that runs that command. The code in
//! this file runs in the supervisor.
//!
//! tuslock and the supervisor share one executable, so `killall /usr/bin/tuslock` kills both. The
//! shell is a different executable, so it survives and kills the command's process groups.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The script reads the command's process group from stdin, and waits until stdin is closed. That
/// happens when the supervisor exits. Then the script kills that group and the supervisor's group
/// (`$1`).
const SCRIPT: &str = r#"read -r group; read -r _; kill -s KILL -- "$1" $group"#;

/// A shell process that waits for the supervisor to exit, and then kills the command.
pub struct Backstop(Child);

impl Backstop {
    /// Starts the shell. Call this before starting the command. If the command reads from the
    /// terminal while it is in the background, the kernel stops our whole process group. That could
    /// stop the new shell before its `exec`, and then we would wait for the shell forever.
    pub fn start() -> io::Result<Self> {
        let our_group = format!("-{}", std::process::id());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "hold-backstop", &our_group]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Tells the shell to also kill the command's own process group. Its id is the pid `command`.
    /// That group exists if the command leaves our process group and creates its own, as an
    /// interactive shell does.
    pub fn cover(&mut self, command: i32) {
        if let Some(input) = &mut self.0.stdin {
            writeln!(input, "-{command}").ok();
        }
    }

    pub fn pid(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Kills and reaps the shell, so that the shell kills nothing when the supervisor exits.
    pub fn dismiss(mut self) {
        if self.0.kill().is_ok() {
            self.0.wait().ok();
        }
    }
}
