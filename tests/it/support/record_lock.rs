//! The kernel's record locks, as a Java 1.x server takes them.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

const WHOLE_FILE: libc::flock =
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };

/// Tries the lock that Java takes, which names our pid. Closing any descriptor of the file in
/// this process drops it.
pub fn try_posix_lock(file: &File) -> bool {
    fcntl(file, FcntlArg::F_SETLK(&WHOLE_FILE)).is_ok()
}

pub fn is_record_locked(file: &File) -> bool {
    let mut lock = WHOLE_FILE;
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).unwrap();
    i32::from(lock.l_type) != libc::F_UNLCK
}
