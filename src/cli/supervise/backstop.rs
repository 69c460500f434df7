//! The last line of defence, for when tuslock and its supervisor are killed together.
//!
//! They share one executable, so `killall /usr/bin/tuslock` finds both. That misses a shell,
//! which can still kill the command's process groups.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Its input ends when the supervisor does.
const SCRIPT: &str = r#"read -r _; kill -s KILL -- "$@""#;

pub struct Backstop(Child);

impl Backstop {
    /// The command is in our own group, or has made one with its own pid.
    pub fn start(command: i32) -> io::Result<Self> {
        let groups = [format!("-{}", std::process::id()), format!("-{command}")];
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "hold-backstop"]).args(groups).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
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
