//! How Node's file store lays out its uploads: the data file `<id>`, and `<id>.json` beside it. A
//! slash in an id makes a subfolder. The JSON is missing if the application keeps it elsewhere.

use std::io;

use super::info::{NodeInfo, check_known};
use crate::lock::{InfoDamage, ReasonToKeep, Upload, UploadId, UploadInfo, is_uuid};
use crate::providers::folder::{self, Entry, OpenFolder, Record, Shape, UploadLayout};
use crate::sys::{FileType, Stat, found};

pub(super) const INFO: &str = ".json";

pub(super) struct NodeLayout;

impl UploadLayout for NodeLayout {
    fn shape(&self) -> Shape {
        Shape::Files { info: Some(INFO), others: &[] }
    }

    fn has_nested_ids(&self) -> bool {
        true
    }

    fn is_upload(&self, uploads: &OpenFolder, id: &UploadId) -> bool {
        is_uuid(id.as_str()) || matches!(uploads.stat_below(&format!("{id}{INFO}")), Ok(Some(_)))
    }

    fn read(&self, uploads: &OpenFolder, id: &UploadId) -> io::Result<Option<Upload>> {
        let Some(parent) = found(uploads.parent_of(id.as_str()))? else { return Ok(None) };
        let base = parent.name_of(id.as_str());
        let record = self.read_record(&parent, id, &format!("{base}{INFO}"))?;
        let data = found(parent.folder.stat(base))?.filter(|it| it.file_type == FileType::File);
        if (record.is_none() || data.is_none())
            && let Some(upload) = parent.entries_of(id).left_by_a_prune()?
        {
            return Ok(Some(upload));
        }
        let upload = match record {
            // Such a file is the application's own, or the data of an upload called `<id>.json`.
            Some(Record { info: Err(_), .. }) if data.is_none() && !is_uuid(base) => {
                return Ok(None);
            }
            Some(Record { info, written_at, .. }) => {
                Upload { info_written_at: Some(written_at), ..Upload::new(info) }
            }
            None if data.is_some() && is_uuid(base) => Upload::new(Err(InfoDamage::Missing)),
            None => return Ok(None),
        };
        Ok(Some(folder::with_data(upload, id.to_string(), data)))
    }

    fn read_record(
        &self,
        parent: &OpenFolder,
        id: &UploadId,
        key: &str,
    ) -> io::Result<Option<Record>> {
        let Some((stat, content)) = found(parent.folder.read(key, UploadInfo::MAX_BYTES))? else {
            return Ok(None);
        };
        let bytes = content.as_deref().ok_or(InfoDamage::Oversized);
        let info = bytes.and_then(NodeInfo::parse).map(NodeInfo::into_info);
        // The application can choose any id, so one of our files may also be another upload's.
        let id = id.as_str();
        let has_info = |name: &str| parent.folder.stat(&format!("{name}{INFO}")).is_ok();
        let is_shared = id.ends_with(INFO) || has_info(&format!("{}{INFO}", parent.name_of(id)));
        let objection = check_known(bytes.unwrap_or_default(), id).err();
        let objection = objection.or(is_shared.then_some(ReasonToKeep::NotUnderstood));
        Ok(Some(Record { info, written_at: stat.modified, objection }))
    }

    fn made_by_server(&self, uploads: &OpenFolder, _: Option<&UploadId>) -> io::Result<Vec<Stat>> {
        // The infos may be in a database, and the ids may put every upload into a subfolder.
        let files = uploads.sample(FileType::File, |name| name.ends_with(INFO) || is_uuid(name))?;
        if files.is_empty() {
            return uploads.sample(FileType::Folder, |name| !name.starts_with('.'));
        }
        Ok(files)
    }

    fn id_of(&self, entry: &Entry) -> Option<UploadId> {
        entry.upload_id(INFO, is_uuid)
    }
}
