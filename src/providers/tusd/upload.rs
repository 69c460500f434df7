//! An upload's info and data, which are read and never locked.

use std::io;
use std::path::Path;

use super::entry::{UploadFolder, split};
use super::{Root, TusdInfo};
use crate::lock::{InfoDamage, Upload, UploadId, UploadInfo};
use crate::sys::{self, FileType, Stat, found};

/// Whether a file of this name, with no info file beside it, can be an upload's data.
pub(super) fn can_be_data(name: &str) -> bool {
    split(name).is_none() && !name.ends_with(".info")
}

pub(super) fn read(top: &UploadFolder, id: &UploadId) -> io::Result<Option<Upload>> {
    let id = id.as_str();
    let Some((parent, base)) = found(top.holding(id))? else { return Ok(None) };
    let info_file = found(parent.folder.read(&format!("{base}.info"), UploadInfo::MAX_BYTES))?;
    let Some((stat, content)) = info_file else { return read_without_info(&parent, base, id) };

    let stored = content.ok_or(InfoDamage::Oversized).and_then(|bytes| TusdInfo::parse(&bytes));
    let data_path = stored.as_ref().map_or(Some(id), |stored| stored.data_path(id));
    let data_path = data_path.and_then(|path| UploadId::new(path).ok());
    let name = data_path.as_ref().map_or(id, UploadId::as_str);
    let ours = data_path.as_ref().map_or(Ok(None), |path| top.stat_below(path.as_str()))?;
    let data = stored.as_ref().ok().and_then(|it| top.root.original_of(it, name, ours)).or(ours);
    if data.is_none()
        && let Some(upload) = parent.entries(base).left_by_a_prune()?
    {
        return Ok(Some(upload));
    }
    let upload = Upload {
        info_written_at: Some(stat.modified),
        ..Upload::new(stored.map(TusdInfo::into_info))
    };
    Ok(Some(sys::with_data(upload, name.into(), data)))
}

fn read_without_info(parent: &UploadFolder, base: &str, id: &str) -> io::Result<Option<Upload>> {
    if let Some(upload) = parent.entries(base).left_by_a_prune()? {
        return Ok(Some(upload));
    }
    let data = found(parent.folder.stat(base))?;
    let data = data.filter(|data| data.file_type == FileType::File && can_be_data(base));
    Ok(data
        .map(|data| sys::with_data(Upload::new(Err(InfoDamage::Missing)), id.into(), Some(data))))
}

impl Root {
    /// The file that tusd writes, if that is not `ours`, which is what this folder has under `name`.
    ///
    /// tusd opens an upload's data at the path that it recorded when it made the upload. So after
    /// the folder has been copied, it goes on writing the old uploads in the old folder.
    pub(super) fn original_of(
        &self,
        info: &TusdInfo,
        name: &str,
        ours: Option<Stat>,
    ) -> Option<Stat> {
        let recorded = Path::new(info.recorded_path()?);
        if recorded.is_relative() || recorded == self.top.path.join(name) {
            return None;
        }
        let original = Stat::of_path(recorded).ok().filter(|it| it.file_type == FileType::File)?;
        let is_ours = ours.is_some_and(|ours| self.is_same_entry(&ours, &original));
        (!is_ours).then_some(original)
    }

    /// Whether a path that a server has recorded leads to this upload folder here too.
    pub(super) fn is_at(&self, recorded: &str) -> bool {
        let both = Stat::of_path(&self.top.path).ok().zip(Stat::of_path(recorded.as_ref()).ok());
        both.is_some_and(|(ours, theirs)| self.is_same_entry(&ours, &theirs))
    }

    /// Two mounts of one shared folder have different device numbers.
    fn is_same_entry(&self, ours: &Stat, other: &Stat) -> bool {
        ours.is_same_inode(other) || !self.top.mount.is_local() && ours.id.inode == other.id.inode
    }
}
