//! An upload's info and data, which are read and never locked.

use std::io;

use super::entry::{UploadFolder, split};
use crate::lock::{InfoDamage, TusdInfo, Upload, UploadId, UploadInfo};
use crate::store::fs::{self, FileType, Stat, found};

/// Whether an entry with no info file beside it can be an upload's data.
pub(super) fn is_data(name: &str, stat: &Stat) -> bool {
    stat.file_type == FileType::File && split(name).is_none() && !name.ends_with(".info")
}

/// Data that was written after its tombstone was made is that of a later upload with the same id.
fn is_half_pruned(parent: &UploadFolder, base: &str) -> io::Result<bool> {
    let Some((tombstone, length)) = parent.tombstone(base)? else { return Ok(false) };
    let Some(data) = found(parent.folder.stat(base))? else { return Ok(true) };
    let is_unfinished = length.is_none_or(|length| data.size < length);
    Ok(is_data(base, &data) && is_unfinished && data.modified < tombstone.changed)
}

pub(super) fn read(top: &UploadFolder, id: &UploadId) -> io::Result<Option<Upload>> {
    let id = id.as_str();
    let Some((parent, base)) = found(top.holding(id))? else { return Ok(None) };
    let info_file = found(parent.folder.read(&format!("{base}.info"), UploadInfo::MAX_BYTES))?;
    let (stat, content) = info_file.unzip();
    let stored = match content {
        Some(Some(bytes)) => TusdInfo::parse(&bytes),
        Some(None) => Err(InfoDamage::Oversized),
        None if is_half_pruned(&parent, base)? => Err(InfoDamage::Pruned),
        None if top.stat_below(id)?.is_some_and(|stat| is_data(base, &stat)) => {
            Err(InfoDamage::Missing)
        }
        None => return Ok(None),
    };
    let data_path = stored.as_ref().map_or(Some(id), |stored| stored.data_path(id));
    let data_path = data_path.and_then(|path| UploadId::new(path).ok());
    let upload = Upload {
        info_written_at: stat.map(|stat| stat.modified),
        ..Upload::new(stored.map(TusdInfo::into_info))
    };
    let Some(data_path) = data_path else { return Ok(Some(upload)) };
    let data = top.stat_below(data_path.as_str())?;
    Ok(Some(fs::with_data(upload, data_path.to_string(), data)))
}
