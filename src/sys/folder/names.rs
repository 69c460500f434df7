//! Lists the names in a folder.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use nix::dir::{OwningIter, Type};

/// An iterator over the names of a folder's entries. It skips `.` and `..`.
pub struct Names(pub(super) OwningIter);

impl Names {
    /// Returns the next name, and whether that entry is a folder. The second value is `None` if the
    /// file system does not report types in its listings.
    pub fn next_typed(&mut self) -> Option<io::Result<(OsString, Option<bool>)>> {
        self.0.find_map(|entry| match entry {
            Ok(entry) => match entry.file_name().to_bytes() {
                b"." | b".." => None,
                name => {
                    let is_folder = entry.file_type().map(|kind| kind == Type::Directory);
                    Some(Ok((OsString::from_vec(name.to_vec()), is_folder)))
                }
            },
            Err(errno) => Some(Err(errno.into())),
        })
    }
}

impl Iterator for Names {
    type Item = io::Result<OsString>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_typed()?.map(|(name, _)| name))
    }
}
