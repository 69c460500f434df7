//! Trying what a server needs of the file system, on names that any sweep would remove.

use std::io;

use super::{Folder, found};
use crate::error::Cause;
use crate::lock::{UploadId, name};

/// Runs `operation` from a scratch file to a second name, and removes both. The inner error is the
/// operation's own.
pub fn try_on_scratch(
    folder: &Folder,
    scratch: &UploadId,
    operation: fn(&Folder, &str, &str) -> io::Result<()>,
) -> io::Result<Result<(), Cause>> {
    let first = name::stop(scratch);
    let second = format!("{scratch}-2.stop");
    folder.create_file(&first)?;
    let outcome = operation(folder, &first, &second);
    found(folder.unlink(&*first))?;
    found(folder.unlink(&*second))?;
    Ok(outcome.map_err(|error| Cause::from(&error)))
}

/// Renames a file over another.
pub fn replace(folder: &Folder, from: &str, to: &str) -> io::Result<()> {
    folder.create_file(to)?;
    folder.rename(from, to)
}
