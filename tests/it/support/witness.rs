//! Whether any process of a command is still alive, by a kernel lock that they all inherit.

use std::fs::File;
use std::path::PathBuf;

pub struct Witness(PathBuf);

impl Witness {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Shell code that takes the lock. It exits 99 if an earlier command still has it.
    pub fn attach(&self) -> String {
        format!("exec 9>>{}; flock -n 9 || exit 99", self.0.display())
    }

    /// [`Witness::attach`], and then a process for each way out of a process group: a group of its
    /// own, a session of its own, and a daemon that ignores TERM.
    pub fn escapists(&self) -> String {
        let escapists =
            r#"timeout 200 sleep 200 & setsid sleep 200 & (trap "" TERM; setsid sleep 200 &)"#;
        format!("{}; {{ {escapists}; }} >/dev/null 2>&1", self.attach())
    }

    pub fn is_alive(&self) -> bool {
        let file = File::open(&self.0).unwrap();
        let is_free = file.try_lock().is_ok();
        // Closing would not do: a child that another test is starting has a copy until its exec.
        file.unlock().unwrap();
        !is_free
    }
}
