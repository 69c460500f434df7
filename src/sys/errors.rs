//! Helpers that interpret the errors of file operations.

use std::io;
use std::path::Path;

use nix::errno::Errno;

use crate::error::{Error, ErrorKind};

/// The maximum number of attempts to use an entry that another client keeps replacing.
const TRIES_WHILE_STALE: usize = 5;

/// Turns the error `ENOENT` (no such entry) into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if has_errno(&error, &[Errno::ENOENT]) => Ok(None),
        result => result.map(Some),
    }
}

/// Turns the error `EEXIST` (the name is already in use) into `None`.
pub fn unless_taken<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if has_errno(&error, &[Errno::EEXIST]) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether `error` is `ESTALE` ("stale file handle"). On a network mount, an open file or folder
/// gives that error after another host has replaced or removed it.
pub fn is_stale_handle(error: &io::Error) -> bool {
    has_errno(error, &[Errno::ESTALE])
}

/// Calls `work`, and tries again a few times if it fails with `ESTALE` and `may_help` says that
/// another try may help. `work` must open its file by name each time.
pub(super) fn retry_while_stale<T>(
    work: impl Fn() -> io::Result<T>,
    may_help: impl Fn() -> bool,
) -> io::Result<T> {
    for _ in 1..TRIES_WHILE_STALE {
        match work() {
            Err(error) if is_stale_handle(&error) && may_help() => {}
            result => return result,
        }
    }
    work()
}

/// Whether `error` is an operating system error with one of the codes in `errnos`.
pub fn has_errno(error: &io::Error, errnos: &[Errno]) -> bool {
    error.raw_os_error().is_some_and(|code| errnos.contains(&Errno::from_raw(code)))
}

/// Builds the error for a store whose own folder cannot be opened. A missing folder is always an
/// error, because its volume may just not be mounted. We never report it as a store with no locks.
pub fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("open {}", path.display()), cause);
    if has_errno(cause, &[Errno::ENOENT, Errno::ENOTDIR]) {
        error.with_kind(ErrorKind::NotAStore).with_hint(
            "check that the volume is mounted, and name the server's storage with --store or TUSLOCK_STORE. If the store is new, the server may not create it until its first request",
        )
    } else {
        error
    }
}
