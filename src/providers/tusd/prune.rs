//! What a prune needs to know of an upload's two files, `<id>` and `<id>.info`.

use std::io;

use super::entry::UploadFolder;
use super::info::check_known;
use super::{TusdInfo, upload};
use crate::lock::{InfoDamage, PrunePermit, ReasonToKeep, UploadInfo, name};
use crate::store::Removal;
use crate::sys::{Record, Shape, UploadEntries, found};

const MAX_NAME_BYTES: usize = 255;
const SHAPE: Shape = Shape::Files { info: Some(".info"), others: &[] };

impl UploadFolder {
    pub fn entries<'a>(
        &'a self,
        base: &'a str,
    ) -> UploadEntries<'a, impl Fn(&str) -> io::Result<Option<Record>>> {
        let read_record = move |key: &str| self.read_record(base, key);
        UploadEntries { folder: &self.folder, name: base, shape: SHAPE, read_record }
    }

    pub fn prune(&self, base: &str, permit: &PrunePermit) -> io::Result<Removal> {
        let read_locks = || Ok(Vec::from_iter(self.read(&format!("{base}.lock"))));
        self.entries(base).delete(permit, &self.root.profile.policy(), read_locks)
    }

    fn read_record(&self, base: &str, key: &str) -> io::Result<Option<Record>> {
        let Some((stat, content)) = found(self.folder.read(key, UploadInfo::MAX_BYTES))? else {
            return Ok(None);
        };
        let stored = content.as_deref().ok_or(InfoDamage::Oversized).and_then(TusdInfo::parse);
        let id = format!("{}{base}", self.prefix);
        let objection = if self.has_a_name_of_another_upload(base)? {
            Some(ReasonToKeep::NotUnderstood)
        } else if let Err(objection) = check_known(&content.unwrap_or_default(), &id) {
            Some(objection)
        } else {
            let ours = found(self.folder.stat(base))?;
            let original = stored.as_ref().ok().and_then(|it| self.root.original_of(it, &id, ours));
            original.map(|_| ReasonToKeep::DataElsewhere)
        };
        let info = stored.map(TusdInfo::into_info);
        Ok(Some(Record { info, written_at: stat.modified, objection }))
    }

    /// A hook chooses ids, so a file of this upload can have the name of another upload's file.
    fn has_a_name_of_another_upload(&self, base: &str) -> io::Result<bool> {
        let names = [
            format!("{base}.info"),
            name::set_aside(base),
            name::set_aside_data(base),
            name::tombstone(base),
        ];
        for name in names {
            // The name of an info file would be too long.
            if name.len() + ".info".len() <= MAX_NAME_BYTES && self.has_info(&name)? {
                return Ok(true);
            }
        }
        Ok(!upload::can_be_data(base))
    }
}
