//! Closes files without waiting for a mount that may hang.
//!
//! On a shared mount, the last `close` of a file or of a folder's listing waits for the file server.
//! So that `close` must not run on a thread that still has to report the timeout. It must not run
//! during our exit either, because a process that waits there cannot even be killed.

use std::cell::LazyCell;
use std::os::fd::RawFd;
use std::process::{self, Command, Stdio};
use std::{mem, thread};

use nix::libc;
use nix::sys::signal::{self, SigHandler, Signal};
use procfs::ProcResult;
use procfs::process::{FDTarget, Process};

use super::mount::MountTable;

/// Drops `value` on a new thread, and does not wait for that. Use this for a value that may own an
/// open file on a shared mount. If no thread can be started, the value is dropped on this thread.
pub fn drop_elsewhere<T: Send + 'static>(value: T) {
    thread::Builder::new().spawn(|| drop(value)).ok();
}

/// Passes the files that we still have open on shared mounts to a child process, which closes them
/// just after this process has ended. If a mount hangs, the child then waits instead of us. Call
/// this just before the process exits.
pub fn hand_over_open_files() {
    let files = files_on_shared_mounts().unwrap_or_default();
    if files.is_empty() {
        return;
    }
    files.into_iter().for_each(let_children_inherit);
    // `cat` ends when its input closes. We never close that pipe, so only our exit does.
    let mut child = Command::new("cat");
    child.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    mem::forget(child.spawn());
}

/// Ends this process by `signal`, as if we had no handler for it, but without waiting for a mount
/// that hangs. A shell stops its script after Ctrl-C only if the command was ended by the signal.
#[expect(unsafe_code, reason = "nix and rustix have no safe way to remove a signal handler")]
pub fn end_by(signal: Signal) -> ! {
    hand_over_open_files();
    // SAFETY: The default action runs none of our code, and we do not use the earlier handler.
    unsafe { signal::signal(signal, SigHandler::SigDfl) }.ok();
    signal::raise(signal).ok();
    // The first process of a container survives every signal for which it has no handler.
    process::exit(128 + signal as i32)
}

/// Lists the descriptors of our files and folders on mounts that are not local. This asks only the
/// kernel, and no file server.
fn files_on_shared_mounts() -> ProcResult<Vec<RawFd>> {
    let open = Process::myself()?.fd()?.flatten();
    let files = open.filter(|file| file.fd > libc::STDERR_FILENO && may_be_shared(&file.target));
    let mounts = LazyCell::new(|| MountTable::of("self"));
    let is_shared = |fd: &RawFd| mounts.mount_of(fd).is_some_and(|mount| !mount.is_local());
    Ok(files.map(|file| file.fd).filter(is_shared).collect())
}

/// Whether `target` is a file or folder that may have a file server. The mounts on `/dev` and
/// `/proc` do not count as local, but they have no file server.
fn may_be_shared(target: &FDTarget) -> bool {
    let FDTarget::Path(path) = target else { return false };
    !path.starts_with("/dev") && !path.starts_with("/proc")
}

/// Clears the close-on-exec flag of `fd`. Does nothing if its owner has closed it in the meantime.
#[expect(unsafe_code, reason = "nix and rustix accept only a descriptor that we own or borrow")]
fn let_children_inherit(fd: RawFd) {
    // SAFETY: This command takes no pointer, and it neither opens nor closes a descriptor.
    unsafe { libc::fcntl(fd, libc::F_SETFD, 0) };
}
