//! What a failed file operation means.

use std::io;
use std::path::Path;

use nix::errno::Errno;

use crate::lock::{Artifact, Evidence};
use crate::store::error::Cause;
use crate::store::{Error, ErrorKind, Removal, StoreClock};

/// Turns "no such entry" into `None`. On NFS, an entry that another client removed is stale.
pub(in crate::store) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if has_errno(&error, &[Errno::ENOENT, Errno::ESTALE]) => Ok(None),
        result => result.map(Some),
    }
}

/// The outcome of an unlink that nothing guards.
pub(in crate::store) fn removal(unlinked: io::Result<()>) -> io::Result<Removal> {
    Ok(found(unlinked)?.map_or(Removal::Gone, |()| Removal::Removed))
}

pub(in crate::store) fn has_errno(error: &io::Error, errnos: &[Errno]) -> bool {
    error.raw_os_error().is_some_and(|code| errnos.contains(&Errno::from_raw(code)))
}

pub(in crate::store) fn unreadable(name: &str, cause: &io::Error, clock: &StoreClock) -> Artifact {
    Artifact::new(name, Evidence::Unreadable(Cause::from(cause).to_string()), clock.earliest())
}

/// The error for a store's own folder. A missing one is never "no locks".
pub(crate) fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("open {}", path.display()), cause);
    if has_errno(cause, &[Errno::ENOENT, Errno::ENOTDIR]) {
        error.with_kind(ErrorKind::NotAStore).with_hint(
            "check that the volume is mounted, and name the server's storage with --store or TUSLOCK_STORE. The store may also be new, and made at the server's first request",
        )
    } else {
        error
    }
}
