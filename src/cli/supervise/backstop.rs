//! A small shell process that kills the command if tuslock and its supervisor are both killed.
//!
//! tuslock and the supervisor share one executable, so `killall /usr/bin/tuslock` kills both. It
//! does not kill the shell, which then kills the command's process groups.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The script reads the command's process group from stdin, and waits until stdin is closed, which
/// happens when the supervisor exits. Then it kills that group and the supervisor's group (`$1`).
const SCRIPT: &str = r#"read -r group; read -r _; kill -s KILL -- "$1" $group"#;

pub struct Backstop(Child);

impl Backstop {
    /// Starts the shell. Call this before starting the command. If the command reads from the
    /// terminal, our whole process group may be stopped. If that stopped the new shell before its
    /// `exec`, we would wait for it forever.
    pub fn start() -> io::Result<Self> {
        let our_group = format!("-{}", std::process::id());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "hold-backstop", &our_group]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Tells the shell to also kill the process group whose id is the command's pid. The command is
    /// either in our own group, or has created that group.
    pub fn cover(&mut self, command: i32) {
        if let Some(input) = &mut self.0.stdin {
            writeln!(input, "-{command}").ok();
        }
    }

    pub fn pid(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Kills the shell, so that it does not kill anything else.
    pub fn dismiss(mut self) {
        if self.0.kill().is_ok() {
            self.0.wait().ok();
        }
    }
}
