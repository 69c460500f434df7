//! Interprets the file names in tusd's folder, and the paths that tusd records in its info files.

use std::io;
use std::path::Path;

use uuid::Uuid;

use super::TusdInfo;
use crate::lock::Kind;
use crate::providers::folder::{OpenFolder, Root};
use crate::sys::{FileType, Stat, found};

/// Splits a file name into the last part of the upload id and the kind of file.
///
/// The known names are `<id>.lock` (a lock), `<id>.stop` (a request to release the lock) and
/// `<id>.lock.<digits>` (a temporary file, `Kind::Leftover`). Returns `None` for any other name.
pub(super) fn split(file: &str) -> Option<(&str, Kind)> {
    match file.rsplit_once('.')? {
        (base, "lock") => Some((base, Kind::Lock)),
        (base, "stop") => Some((base, Kind::Stop)),
        (lock, digits) if is_number(digits) => Some((lock.strip_suffix(".lock")?, Kind::Leftover)),
        _ => None,
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses an id in the format that tusd generates, which is 32 lower-case hex digits. We can
/// recognise the lock of such an id by its name, even after the upload's info file is gone.
pub(super) fn default_id(base: &str) -> Option<u128> {
    let uuid = Uuid::try_parse(base).ok().filter(|_| base.len() == 32)?;
    (!base.bytes().any(|byte| byte.is_ascii_uppercase())).then(|| uuid.as_u128())
}

/// Whether the file `<base>.info` exists in `parent`. If it does, the file `base` is an upload's
/// data.
pub(super) fn has_info(parent: &OpenFolder, base: &str) -> io::Result<bool> {
    Ok(found(parent.folder.stat(&format!("{base}.info")))?.is_some())
}

/// Returns the data file that tusd really writes, if that file is not the one in our folder.
/// Otherwise returns `None`. `name` is the data file's path below our folder, and `ours` is the
/// file at that path, if there is one.
///
/// tusd opens an upload's data at the path that it recorded when it created the upload. So after
/// the folder has been copied, tusd continues to write the old uploads in the old folder.
pub(super) fn original_of(
    root: &Root,
    info: &TusdInfo,
    name: &str,
    ours: Option<Stat>,
) -> Option<Stat> {
    let recorded = Path::new(info.recorded_path()?);
    if recorded.is_relative() || recorded == root.uploads.path.join(name) {
        return None;
    }
    let original = Stat::of_path(recorded).ok().filter(|it| it.file_type == FileType::File)?;
    let is_ours = ours.is_some_and(|ours| is_same_entry(root, &ours, &original));
    (!is_ours).then_some(original)
}

/// Whether the path `recorded`, which a server wrote in an info file, leads to our upload folder on
/// this host.
pub(super) fn is_at(root: &Root, recorded: &str) -> bool {
    let both = Stat::of_path(&root.uploads.path).ok().zip(Stat::of_path(recorded.as_ref()).ok());
    both.is_some_and(|(ours, theirs)| is_same_entry(root, &ours, &theirs))
}

/// Whether both `Stat`s describe the same file or folder. On a network mount we compare only the
/// inode numbers, because two mounts of one shared folder have different device numbers.
fn is_same_entry(root: &Root, ours: &Stat, other: &Stat) -> bool {
    ours.is_same_inode(other) || !root.uploads.mount.is_local() && ours.id.inode == other.id.inode
}
