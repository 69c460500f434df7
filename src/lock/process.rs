//! A process on this host that holds a lock, or that has an upload's data open.

use std::fmt;

use super::Timestamp;

/// Identifies a file by its device and inode numbers. This works even if the file has a different
/// path inside a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// The file that contains an upload's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DataFile {
    pub id: FileId,
    /// The file's path, relative to the uploads folder.
    pub name: String,
}

/// A process on this host, as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The pid in our own pid namespace.
    pub pid: i32,
    /// The pid inside the container, if the process runs in one.
    pub inner_pid: Option<i32>,
    /// The program's name. The arguments are left out, because they could contain a secret.
    pub command: String,
    /// When the process started.
    pub started_at: Timestamp,
    /// Whether the process is running, is stopped or has exited.
    pub state: ProcessState,
    /// How the process has opened the upload's data. `None` if we do not see that the process has
    /// the data open.
    pub(crate) open: Option<OpenData>,
}

/// Whether a process is running, is stopped or has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessState {
    /// The process is running or sleeping normally.
    Running,
    /// The process was stopped by a signal, and continues when it receives SIGCONT.
    Stopped,
    /// The process has exited, but its parent has not yet collected its exit status.
    Zombie,
}

/// How a process has opened an upload's data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenData {
    pub is_writing: bool,
    /// The file descriptor. `None` if the process was found only through its kernel lock.
    pub descriptor: Option<i32>,
    /// The position in the file. `None` if the process was found only through its kernel lock.
    pub position: Option<u64>,
}

impl Process {
    /// Returns the pid that the process sees for itself, which is the pid it would write in a lock.
    pub fn own_pid(&self) -> i32 {
        self.inner_pid.unwrap_or(self.pid)
    }

    /// Whether the process has the upload's data open for writing.
    pub fn is_writing(&self) -> bool {
        self.open.is_some_and(|open| open.is_writing)
    }

    /// Whether the process has the upload's data open for reading only.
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
