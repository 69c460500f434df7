//! How tusd lays out its uploads: the data file `<id>`, and `<id>.info` beside it. A slash in an id
//! makes a subfolder.
//!
//! A prune deletes old uploads. It first renames an upload's files to hide them from servers
//! (`name::set_aside`), and renames the info file again (`name::tombstone`) before it deletes the
//! files. An interrupted prune can leave files with these names.

use std::io;

use async_trait::async_trait;

use super::info::{TusdInfo, check_known};
use super::names::{default_id, has_info, original_of, split};
use super::other_infos::{self, LatestReading};
use super::pairs::Pairs;
use crate::error::Result;
use crate::lock::{InfoDamage, ReasonToKeep, Upload, UploadId, UploadInfo, name};
use crate::providers::folder::{
    self, Entries, Entry, FolderStore, OpenFolder, Record, Shape, UploadLayout, Walk,
};
use crate::sys::{FileType, Stat, found};

/// The maximum length of a file name on common file systems.
const MAX_NAME_BYTES: usize = 255;

#[derive(Default)]
pub(super) struct TusdLayout {
    /// The cached result of reading all info files.
    other_infos: LatestReading,
}

#[async_trait]
impl UploadLayout for TusdLayout {
    fn shape(&self) -> Shape {
        Shape::Files { info: Some(".info"), others: &[] }
    }

    fn has_nested_ids(&self) -> bool {
        true
    }

    fn is_upload(&self, uploads: &OpenFolder, id: &UploadId) -> bool {
        matches!(uploads.stat_below(&format!("{id}.info")), Ok(Some(_)))
    }

    /// Reads the upload's info file, and then its data file at the path that the info file records.
    /// Returns `None` if there is no such upload.
    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
        let Some(parent) = found(uploads.parent_of(id.as_str()))? else { return Ok(None) };
        let info_name = format!("{}.info", parent.name_of(id.as_str()));
        let info_file = found(parent.folder.read(&info_name, UploadInfo::MAX_BYTES))?;
        let Some((stat, content)) = info_file else { return read_without_info(&parent, id) };
        let stored = content.ok_or(InfoDamage::Oversized).and_then(|bytes| TusdInfo::parse(&bytes));

        let data_path = stored.as_ref().map_or(Some(id.as_str()), |it| it.data_path(id.as_str()));
        let data_path = data_path.and_then(|path| UploadId::new(path).ok());
        let name = data_path.as_ref().unwrap_or(id).as_str();
        // `ours` is the data file in our folder. If our folder is a copy, tusd may still write the
        // `original` file in the old folder, and then we report that file.
        let ours = data_path.as_ref().map_or(Ok(None), |path| uploads.stat_below(path.as_str()))?;
        let original =
            stored.as_ref().ok().and_then(|it| original_of(uploads.root(), it, name, ours));
        let data = original.or(ours);
        if data.is_none()
            && let Some(upload) = parent.entries_of(id).left_by_a_prune()?
        {
            return Ok(Some(upload));
        }
        let upload = Upload {
            info_written_at: Some(stat.modified),
            ..Upload::new(stored.map(TusdInfo::into_info))
        };
        let upload = folder::with_data(upload, name.into(), data);
        // If the data belongs outside our folder, we may only be unable to see it.
        Ok(Some(Upload { has_no_data: upload.has_no_data && data_path.is_some(), ..upload }))
    }

    /// Reads the info file, whose current name is `key`. Returns `None` if the file is missing.
    ///
    /// The record's `objection` is a reason not to prune the upload. We set it if we do not fully
    /// understand the file, if the data is not next to the file, or if one of the upload's file
    /// names may belong to another upload.
    fn read_record(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>> {
        let Some((stat, content)) = found(parent.folder.read(key, UploadInfo::MAX_BYTES))? else {
            return Ok(None);
        };
        let stored = content.as_deref().ok_or(InfoDamage::Oversized).and_then(TusdInfo::parse);
        let (id, base) = (id.as_str(), parent.name_of(id.as_str()));
        let objection = if has_a_name_of_another_upload(parent, base)? {
            Some(ReasonToKeep::NotUnderstood)
        } else if let Err(objection) = check_known(&content.unwrap_or_default(), id) {
            Some(objection)
        } else {
            // If our folder is a copy, tusd may still write the `original` data file in the old
            // folder.
            let ours = found(parent.folder.stat(base))?;
            let original =
                stored.as_ref().ok().and_then(|it| original_of(parent.root(), it, id, ours));
            original.map(|_| ReasonToKeep::DataElsewhere)
        };
        let info = stored.map(|stored| UploadInfo {
            created_in: stored.recorded_folder(id).map(Into::into),
            ..stored.into_info()
        });
        Ok(Some(Record { info, written_at: stat.modified, objection }))
    }

    /// Returns some files that the server has created, so that their owner shows which user the
    /// server runs as. These are the files of the upload `id` if it has any. Otherwise they are the
    /// info files of other uploads in the same folder.
    fn made_by_server(&self, uploads: &OpenFolder, id: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        let parent = uploads.parent_of(id.map_or("", UploadId::as_str))?;
        let stat = |name: &str| parent.folder.stat(name).ok();
        let mut made = Vec::new();
        if let Some(base) = id.map(|id| parent.name_of(id.as_str())) {
            made.extend(stat(&format!("{base}.info")));
            made.extend(stat(base));
        }
        if made.is_empty() {
            return parent.sample(FileType::File, |name| name.ends_with(".info"));
        }
        Ok(made)
    }

    /// Lists the info files, the files that a prune has renamed, and the data files that may have
    /// no info file.
    fn list(&self, uploads: OpenFolder) -> Result<Entries> {
        let is_wanted = |file: &str| {
            file.ends_with(".info")
                || name::before_the_prune(file).is_some()
                || default_id(file).is_some()
        };
        Ok(Box::new(Pairs::new(Box::new(Walk::new(uploads, is_wanted)?))))
    }

    fn id_of(&self, entry: &Entry) -> Option<UploadId> {
        // `list` has already left out the files that cannot be data.
        entry.upload_id(".info", |_| true)
    }

    /// Reads the upload that the listed entry represents. Returns `None` if the entry represents no
    /// upload.
    fn read_listed(&self, entry: &Entry) -> Option<(UploadId, io::Result<Upload>)> {
        let id = self.id_of(entry)?;
        let upload = self.read(&entry.top, &id).transpose()?;
        // An id may end in `.info`, so this entry may be the data of another upload and not an info
        // file. It is data if `<entry>.info` exists. We check that only if the upload looks broken,
        // so an intact upload needs no extra `stat` call.
        let has_its_data =
            |it: &Upload| it.data_file.as_ref().is_some_and(|it| it.name == id.as_str());
        let is_intact =
            upload.as_ref().is_ok_and(|upload| upload.info.is_ok() && has_its_data(upload));
        if !is_intact
            && matches!(entry.top.stat_below(&format!("{}.info", entry.path)), Ok(Some(_)))
        {
            return None;
        }
        Some((id, upload))
    }

    /// Returns a reason not to prune `upload` if the info files of other uploads show one. For
    /// example, another upload may use the same data file.
    async fn objection_of_other_uploads(
        &self,
        store: &FolderStore,
        id: &UploadId,
        upload: &Upload,
    ) -> Result<Option<ReasonToKeep>> {
        other_infos::objection(store, &self.other_infos, id, upload).await
    }
}

/// Whether a file with this name can be an upload's data, if it has no info file. It cannot if it
/// is named like a lock, a stop signal (`<id>.stop`), a temporary lock file or an info file.
fn can_be_data(name: &str) -> bool {
    split(name).is_none() && !name.ends_with(".info")
}

/// Reads an upload that has no `<id>.info`, because a prune has renamed that file or because only
/// the data file exists. Returns `None` if there is no such upload.
fn read_without_info(parent: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
    if let Some(upload) = parent.entries_of(id).left_by_a_prune()? {
        return Ok(Some(upload));
    }
    let base = parent.name_of(id.as_str());
    let data = found(parent.folder.stat(base))?;
    let data = data.filter(|data| data.file_type == FileType::File && can_be_data(base));
    let upload = Upload::new(Err(InfoDamage::Missing));
    Ok(data.map(|data| folder::with_data(upload, id.to_string(), Some(data))))
}

/// Whether a file name that this upload uses, or would get during a prune, may belong to another
/// upload.
///
/// `base` is the last part of this upload's id. Such a conflict is possible because the application
/// can choose any id in a hook (its own code, which tusd calls).
fn has_a_name_of_another_upload(parent: &OpenFolder, base: &str) -> io::Result<bool> {
    let names = [
        format!("{base}.info"),
        name::set_aside(base),
        name::set_aside_data(base),
        name::tombstone(base),
    ];
    for name in names {
        let can_have_an_info = name.len() + ".info".len() <= MAX_NAME_BYTES;
        if can_have_an_info && has_info(parent, &name)? {
            return Ok(true);
        }
    }
    Ok(!can_be_data(base))
}
