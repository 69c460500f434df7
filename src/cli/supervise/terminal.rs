//! Lets the operator's command use our controlling terminal. To do that, we make the command's
//! process group the foreground process group.

use std::fs::File;

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Holds the terminal while the command is in the foreground. Dropping this value puts our own
/// process group back in the foreground.
#[derive(Default)]
pub struct Terminal(Option<File>);

impl Terminal {
    /// Makes `group` the foreground process group, and returns whether that worked. Does nothing
    /// unless we are in the foreground ourselves.
    pub fn lend(&mut self, group: Pid) -> bool {
        let Ok(tty) = File::open("/dev/tty") else { return false };
        let is_lent = tcgetpgrp(&tty) == Ok(getpgrp()) && tcsetpgrp(&tty, group).is_ok();
        if is_lent {
            self.0 = Some(tty);
        }
        is_lent
    }

    /// Whether [`Terminal::lend`] has put another process group in the foreground.
    pub fn is_lent(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(tty) = &self.0 {
            tcsetpgrp(tty, getpgrp()).ok();
        }
    }
}
