//! Stop signals, which are empty files.

use std::io;

use nix::errno::Errno;

use super::{Folder, found, has_errno};

/// Writes a stop signal, or refreshes the one that is there.
pub fn write_signal(folder: &Folder, name: &str) -> io::Result<()> {
    match folder.create_file(name) {
        Err(error) if has_errno(&error, &[Errno::EEXIST]) => match found(folder.touch_entry(name))?
        {
            Some(()) => Ok(()),
            None => folder.create_file(name).map(drop),
        },
        created => created.map(drop),
    }
}

/// Removes a stop signal, but nothing else of that name.
pub fn remove_signal(folder: &Folder, name: &str) -> io::Result<()> {
    if found(folder.stat(name))?.is_some_and(|stat| stat.is_empty_file()) {
        found(folder.unlink(name))?;
    }
    Ok(())
}
