//! What a failed file operation means.

use std::io;
use std::path::Path;

use nix::errno::Errno;

use crate::error::{Error, ErrorKind};

/// So often an entry is opened by its name, if it is replaced under us each time.
const TRIES_WHILE_STALE: usize = 3;

/// Turns "no such entry" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if has_errno(&error, &[Errno::ENOENT]) => Ok(None),
        result => result.map(Some),
    }
}

/// Turns "that name is taken" into `None`.
pub fn unless_taken<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if has_errno(&error, &[Errno::EEXIST]) => Ok(None),
        result => result.map(Some),
    }
}

/// On a shared mount, what we have open goes stale when another client replaces or removes it.
/// That does not say which, so `read` starts again from the name.
pub fn unless_stale<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..TRIES_WHILE_STALE {
        match read() {
            Err(error) if has_errno(&error, &[Errno::ESTALE]) => {}
            result => return result,
        }
    }
    read()
}

pub fn has_errno(error: &io::Error, errnos: &[Errno]) -> bool {
    error.raw_os_error().is_some_and(|code| errnos.contains(&Errno::from_raw(code)))
}

/// The error for a store's own folder. A missing one is never "no locks".
pub fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("open {}", path.display()), cause);
    if has_errno(cause, &[Errno::ENOENT, Errno::ENOTDIR]) {
        error.with_kind(ErrorKind::NotAStore).with_hint(
            "check that the volume is mounted, and name the server's storage with --store or TUSLOCK_STORE. The store may also be new, and made at the server's first request",
        )
    } else {
        error
    }
}
