//! The last line of defence, for when tuslock and its supervisor are killed together.
//!
//! They share one executable, so `killall /usr/bin/tuslock` finds both. That misses a shell,
//! which can still kill the command's process groups.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Its input is the command's group, and ends when the supervisor does.
const SCRIPT: &str = r#"read -r group; read -r _; kill -s KILL -- "$1" $group"#;

pub struct Backstop(Child);

impl Backstop {
    /// Call this before the command runs. One that reads the terminal gets our whole group
    /// stopped, and we would wait for ever for a shell that was stopped before its `exec`.
    pub fn start() -> io::Result<Self> {
        let our_group = format!("-{}", std::process::id());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "hold-backstop", &our_group]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// The command is in our own group, or has made one with its own pid.
    pub fn cover(&mut self, command: i32) {
        if let Some(input) = &mut self.0.stdin {
            writeln!(input, "-{command}").ok();
        }
    }

    pub fn pid(&self) -> i32 {
        self.0.id().cast_signed()
    }

    pub fn dismiss(mut self) {
        if self.0.kill().is_ok() {
            self.0.wait().ok();
        }
    }
}
