//! Our controlling terminal, while it is lent to the command.

use std::fs::File;

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

#[derive(Default)]
pub struct Terminal(Option<File>);

impl Terminal {
    /// Lends it to `group`, and says whether it was ours to lend.
    pub fn lend(&mut self, group: Pid) -> bool {
        let Ok(tty) = File::open("/dev/tty") else { return false };
        let is_lent = tcgetpgrp(&tty) == Ok(getpgrp()) && tcsetpgrp(&tty, group).is_ok();
        if is_lent {
            self.0 = Some(tty);
        }
        is_lent
    }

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
