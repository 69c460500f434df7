//! A process of this host that is behind a lock, or has an upload's data open.

use std::fmt;
use std::time::Duration;

/// What tells a file from every other, whatever it is called in a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// The file with an upload's bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DataFile {
    pub id: FileId,
    /// Its path below the folder of all uploads.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// In our pid namespace.
    pub pid: i32,
    /// The pid that it knows itself by, if it is in a container.
    pub inner_pid: Option<i32>,
    /// Its name. Its arguments could hold a secret.
    pub command: String,
    pub age: Duration,
    pub state: ProcessState,
    /// How it has the upload's data open, if that can be seen.
    pub open: Option<OpenData>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessState {
    Running,
    /// By a signal, until it gets SIGCONT.
    Stopped,
    /// It has ended, and its parent has yet to notice.
    Zombie,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenData {
    pub is_writing: bool,
    /// These are not known of a process that shows only by its kernel lock.
    pub descriptor: Option<i32>,
    pub position: Option<u64>,
}

impl Process {
    /// The pid that it would write into a lock.
    pub fn own_pid(&self) -> i32 {
        self.inner_pid.unwrap_or(self.pid)
    }

    pub fn is_writing(&self) -> bool {
        self.open.is_some_and(|open| open.is_writing)
    }

    pub fn is_reading(&self) -> bool {
        self.open.is_some_and(|open| !open.is_writing)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} ({}", self.pid, self.command)?;
        match self.inner_pid {
            Some(inner_pid) => write!(f, ", pid {inner_pid} in its container)"),
            None => f.write_str(")"),
        }
    }
}
