//! What the name of a file says in tusd's folder, and which file a recorded path leads to.

use std::io;
use std::path::Path;

use uuid::Uuid;

use super::TusdInfo;
use crate::lock::Kind;
use crate::providers::folder::{OpenFolder, Root};
use crate::sys::{FileType, Stat, found};

/// The id's last part and the kind that a file's name stands for.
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

/// The number in an id that tusd makes itself. Its lock can outlive the upload's info file.
pub(super) fn default_id(base: &str) -> Option<u128> {
    let uuid = Uuid::try_parse(base).ok().filter(|_| base.len() == 32)?;
    (!base.bytes().any(|byte| byte.is_ascii_uppercase())).then(|| uuid.as_u128())
}

/// Whether `parent` has an info file for the name `base`. The file `base` is then an upload's data.
pub(super) fn has_info(parent: &OpenFolder, base: &str) -> io::Result<bool> {
    Ok(found(parent.folder.stat(&format!("{base}.info")))?.is_some())
}

/// The file that tusd writes, if that is not `ours`, which is what this folder has under `name`.
///
/// tusd opens an upload's data at the path that it recorded when it made the upload. So after
/// the folder has been copied, it goes on writing the old uploads in the old folder.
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

/// Whether a path that a server has recorded leads to this upload folder here too.
pub(super) fn is_at(root: &Root, recorded: &str) -> bool {
    let both = Stat::of_path(&root.uploads.path).ok().zip(Stat::of_path(recorded.as_ref()).ok());
    both.is_some_and(|(ours, theirs)| is_same_entry(root, &ours, &theirs))
}

/// Two mounts of one shared folder have different device numbers.
fn is_same_entry(root: &Root, ours: &Stat, other: &Stat) -> bool {
    ours.is_same_inode(other) || !root.uploads.mount.is_local() && ours.id.inode == other.id.inode
}
