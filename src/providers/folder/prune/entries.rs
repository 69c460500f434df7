//! Finds and reads the entries of one upload in a folder, even after a prune has renamed them.
//!
//! A prune is the deletion of abandoned uploads. It renames an upload twice. The first rename hides
//! the upload from servers, and can be undone. The upload is then "set aside". The second rename
//! records that the deletion has begun. The upload is then "condemned", and the entry with that
//! final name is called the tombstone.

use std::io;

use nix::errno::Errno;
use uuid::Uuid;

use crate::lock::{
    InfoDamage, PruneEvidence, ReasonToKeep, Timestamp, Upload, UploadId, UploadInfo, name,
};
use crate::providers::folder::{self, OpenFolder};
use crate::sys::{FileType, Folder, Stat, found};

/// How a server lays out one upload.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A folder that is named after the upload, with its files inside. `info` and `data` are the
    /// names of the info file and the data file. `is_servers_file` tells from a file's name whether
    /// the server wrote that file.
    Folder { info: &'static str, data: &'static str, is_servers_file: fn(&str) -> bool },
    /// A data file and some other files. The data file is named after the upload. The other files
    /// have the same name plus a suffix.
    ///
    /// `info` is the suffix of the file by which the server finds the upload: without that file,
    /// the server answers 404. `info` is `None` if the server finds the upload by its data file.
    /// `others` are the suffixes of the remaining files.
    Files { info: Option<&'static str>, others: &'static [&'static str] },
}

impl Shape {
    /// Returns the name of the entry that the server looks for when it needs the upload `name`.
    /// That entry is the upload's folder, its info file or its data file.
    pub fn key_of(self, name: &str) -> String {
        match self {
            Self::Files { info: Some(suffix), .. } => format!("{name}{suffix}"),
            _ => name.into(),
        }
    }

    /// Returns the path of the data file for the upload `name`.
    pub fn data_of(self, name: &str) -> String {
        match self {
            Self::Folder { data, .. } => format!("{name}/{data}"),
            Self::Files { .. } => name.into(),
        }
    }

    /// Returns the name of the upload whose data file is at `path`. This is the reverse of
    /// [`Shape::data_of`]. Returns `None` if `path` cannot be the path of an upload's data.
    pub fn upload_of(self, path: &str) -> Option<&str> {
        match self {
            Self::Folder { data, .. } => path.strip_suffix(data)?.strip_suffix('/'),
            Self::Files { .. } => Some(path),
        }
    }

    /// The suffixes of the upload's other files, which are in the same folder as the data file.
    pub fn suffixes(self) -> impl Iterator<Item = &'static str> {
        let (info, others) = match self {
            Self::Files { info, others } => (info, others),
            Self::Folder { .. } => (None, &[][..]),
        };
        info.into_iter().chain(others.iter().copied())
    }
}

/// What the server has written about an upload.
pub struct Record {
    pub info: Result<UploadInfo, InfoDamage>,
    pub written_at: Timestamp,
    /// A reason not to delete the upload, if the record contains one.
    pub objection: Option<ReasonToKeep>,
}

/// The entries of one upload in a folder.
///
/// The upload's *key* is the entry by which the server finds the upload. Depending on the
/// [`Shape`], the key is the upload's folder, its info file, or its data file.
pub struct UploadEntries<'a> {
    parent: &'a OpenFolder,
    id: &'a UploadId,
    pub(super) folder: &'a Folder,
    /// The last part of the upload's id.
    pub(super) name: &'a str,
    pub(super) shape: Shape,
}

impl OpenFolder {
    /// Returns the entries of the upload `id`, which must be directly in this folder.
    pub fn entries_of<'a>(&'a self, id: &'a UploadId) -> UploadEntries<'a> {
        let (name, shape) = (self.name_of(id.as_str()), self.root().layout.shape());
        UploadEntries { parent: self, id, folder: &self.folder, name, shape }
    }
}

/// How far a prune has progressed with an upload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The upload's entries have their normal names.
    InPlace,
    /// The upload was renamed, so servers cannot find it. It can still be put back.
    SetAside,
    /// The upload passed the last check, and its deletion has begun. The entry by which the server
    /// found the upload is now a tombstone: its name tells a later prune to finish the deletion.
    Condemned,
}

/// The names that an upload's entries have at one moment.
pub(super) struct Place {
    pub stage: Stage,
    /// The name of the entry by which the server finds the upload: its folder, its info file or its
    /// data file. A prune may have renamed that entry.
    pub key: String,
    /// The path of the data file, relative to the folder that contains the upload.
    pub data: String,
}

impl UploadEntries<'_> {
    /// If an unfinished prune has renamed the upload, returns the upload as a listing should show
    /// it. Otherwise returns `None`.
    pub fn left_by_a_prune(&self) -> io::Result<Option<Upload>> {
        let place = self.find()?;
        let damage = match place.stage {
            Stage::InPlace => return Ok(None),
            Stage::SetAside => InfoDamage::SetAside,
            Stage::Condemned => InfoDamage::Pruned,
        };
        let data = self.stat(&place.data)?;
        Ok(Some(folder::with_data(Upload::new(Err(damage)), place.data, data)))
    }

    /// Reads the facts that a prune needs to decide whether it may delete the upload. A prune may
    /// have renamed the upload without beginning to delete it. We then read the upload as if it had
    /// its normal names. Returns `None` if there is no such upload.
    pub fn read_for_prune(&self) -> io::Result<Option<PruneEvidence>> {
        self.evidence_at(&self.find()?)
    }

    /// Reads the facts that a prune needs, using the entry names in `place`. Returns `None` if
    /// there is no such upload.
    pub(super) fn evidence_at(&self, place: &Place) -> io::Result<Option<PruneEvidence>> {
        // First check whether a process has the data open, and only then read the files' sizes and
        // times. In this order we cannot miss a writer: either it still has the file open, or the
        // sizes and times include its last write.
        let is_open = self.is_open(&place.data)?;
        let data = self.stat(&place.data)?;
        let mut files = vec![data];
        for file in self.files_beside_the_data(place) {
            files.push(self.stat(&file)?);
        }
        let (upload, mut objection) = match (place.stage, self.read_record(&place.key)?) {
            (Stage::Condemned, _) => (Upload::new(Err(InfoDamage::Pruned)), None),
            (_, Some(Record { info, written_at, objection })) => {
                (Upload { info_written_at: Some(written_at), ..Upload::new(info) }, objection)
            }
            (_, None) if data.is_some() => (Upload::new(Err(InfoDamage::Missing)), None),
            (_, None) => return Ok(None),
        };
        let has_non_file = files.iter().flatten().any(|file| file.file_type != FileType::File);
        if has_non_file || place.stage == Stage::InPlace && self.has_name_conflict()? {
            objection.get_or_insert(ReasonToKeep::NotUnderstood);
        }
        Ok(Some(PruneEvidence {
            upload: folder::with_data(upload, place.data.clone(), data),
            objection,
            version: version_of(files),
            is_open,
        }))
    }

    /// Finds out which names the upload's entries have now. A prune that was killed may have
    /// renamed only some of them.
    pub(super) fn find(&self) -> io::Result<Place> {
        let in_place = self.in_place();
        let set_aside = self.set_aside();
        let is_data_renamed = self.has_separate_data() && self.exists(&set_aside.data)?;
        if self.exists(&in_place.key)? {
            // The server may have written its info file again after a prune renamed the upload. The
            // info file then has its normal name, while the data is still renamed.
            let is_half_renamed = is_data_renamed
                && !self.exists(&in_place.data)?
                && self.is_moved_key(&set_aside.key)?;
            return Ok(if is_half_renamed {
                Place { key: in_place.key, ..set_aside }
            } else {
                in_place
            });
        }
        let is_data_in_place = self.has_separate_data() && !is_data_renamed;
        // Check whether a prune has done the first rename. It may have been killed before it
        // renamed the data too.
        if self.is_moved_key(&set_aside.key)? {
            return Ok(if is_data_in_place {
                Place { data: in_place.data, ..set_aside }
            } else {
                set_aside
            });
        }
        let condemned = self.condemned();
        if !self.is_moved_key(&condemned.key)? {
            return Ok(in_place);
        }
        // A deletion has begun, but the data may still have its normal name: older versions of
        // tuslock did not rename the data file.
        match self.stat(&in_place.data)?.filter(|_| is_data_in_place) {
            None => Ok(condemned),
            Some(data) if self.belongs_to_tombstone(&data)? => {
                Ok(Place { data: in_place.data, ..condemned })
            }
            Some(_) => Ok(in_place),
        }
    }

    /// Returns the normal names of the upload's entries.
    pub(super) fn in_place(&self) -> Place {
        self.place(Stage::InPlace, self.shape.key_of(self.name))
    }

    /// Returns the names that the upload's entries have while a prune hides them from servers.
    pub(super) fn set_aside(&self) -> Place {
        self.place(Stage::SetAside, name::set_aside(self.name))
    }

    /// Returns the names that the upload's entries have once their deletion has begun.
    pub(super) fn condemned(&self) -> Place {
        self.place(Stage::Condemned, name::tombstone(self.name))
    }

    /// Returns the names of the upload's entries at `stage`. `key` is the name, at that stage, of
    /// the entry by which the server finds the upload.
    fn place(&self, stage: Stage, key: String) -> Place {
        let data = match self.shape {
            Shape::Folder { data, .. } => format!("{key}/{data}"),
            Shape::Files { info: None, .. } => key.clone(),
            Shape::Files { .. } if stage == Stage::InPlace => self.name.into(),
            Shape::Files { .. } => name::set_aside_data(self.name),
        };
        Place { stage, key, data }
    }

    /// Whether a prune must rename the data file separately. This is true if the server finds the
    /// upload by an info file next to the data, and not by a folder or by the data file itself.
    pub(super) fn has_separate_data(&self) -> bool {
        matches!(self.shape, Shape::Files { info: Some(_), .. })
    }

    /// Returns the paths of the upload's files other than the data file, such as its info file.
    fn files_beside_the_data(&self, place: &Place) -> Vec<String> {
        match self.shape {
            Shape::Folder { info, .. } => vec![format!("{}/{info}", place.key)],
            Shape::Files { info, others } => {
                let others = others.iter().map(|suffix| format!("{}{suffix}", self.name));
                others.chain(info.map(|_| place.key.clone())).collect()
            }
        }
    }

    /// Whether `entry` really is this upload's folder, info file or data file, renamed by a prune.
    /// The name alone does not prove that, because other programs may create entries with the same
    /// name.
    pub(super) fn is_moved_key(&self, entry: &str) -> io::Result<bool> {
        let Some(stat) = self.stat(entry)? else { return Ok(false) };
        let is_understood = |record: Record| {
            record.info.is_ok() && record.objection != Some(ReasonToKeep::NotUnderstood)
        };
        Ok(match self.shape {
            Shape::Folder { .. } => stat.file_type == FileType::Folder,
            _ if stat.file_type != FileType::File => false,
            Shape::Files { info: Some(_), .. } => {
                self.read_record(entry)?.is_some_and(is_understood)
            }
            // The renamed entry is the data file, and its content does not show whether it is an
            // upload. So we look for the upload's other files. A prune may already have deleted
            // those files, so we also accept the entry if its id is a UUID.
            Shape::Files { info: None, .. } => {
                Uuid::try_parse(self.name).is_ok() || self.read_record(entry)?.is_some()
            }
        })
    }

    /// Whether the file `data` belongs to the upload that a prune has begun to delete. The prune
    /// has renamed that upload's info file, which we call the tombstone. If the data is complete,
    /// or was written after that rename, it belongs to a later upload with the same id.
    fn belongs_to_tombstone(&self, data: &Stat) -> io::Result<bool> {
        let tombstone = self.condemned().key;
        let is_older = self.stat(&tombstone)?.is_some_and(|stat| data.modified < stat.changed);
        let length = self.read_record(&tombstone)?.and_then(|record| record.info.ok()?.length);
        let is_unfinished = length.is_none_or(|length| data.size < length);
        Ok(data.file_type == FileType::File && is_older && is_unfinished)
    }

    /// Whether another entry already has one of the temporary names that a prune gives to this
    /// upload. Entries from an unfinished deletion of the same id do not count, because the prune
    /// deletes those first.
    fn has_name_conflict(&self) -> io::Result<bool> {
        let Place { key: tombstone, data, .. } = self.condemned();
        if self.exists(&self.set_aside().key)? {
            return Ok(true);
        }
        let has_leftovers =
            self.exists(&tombstone)? || self.has_separate_data() && self.exists(&data)?;
        Ok(has_leftovers && !self.is_moved_key(&tombstone)?)
    }

    /// Whether another process has the file `data` open. Returns `None` if we cannot tell.
    fn is_open(&self, data: &str) -> io::Result<Option<bool>> {
        if !self.folder.is_local() {
            return Ok(None);
        }
        let file = match self.folder.open_to_read(data) {
            Ok(file) => file,
            Err(error) => {
                return match Errno::from_raw(error.raw_os_error().unwrap_or_default()) {
                    Errno::ENOENT | Errno::ENOTDIR => Ok(Some(false)),
                    // Samba or an NFS server has the file open for one of its clients, and holds a
                    // file lease on it (see `F_SETLEASE` in `fcntl(2)`).
                    Errno::EAGAIN => Ok(Some(true)),
                    Errno::EACCES | Errno::ELOOP | Errno::ENXIO => Ok(None),
                    _ => Err(error),
                };
            }
        };
        self.folder.is_open_elsewhere(&file)
    }

    /// Reads what the server has recorded about the upload. `key` is the current name of the entry
    /// by which the server finds the upload.
    fn read_record(&self, key: &str) -> io::Result<Option<Record>> {
        self.parent.root().layout.read_record(self.parent, self.id, key)
    }

    pub(super) fn exists(&self, path: &str) -> io::Result<bool> {
        Ok(self.stat(path)?.is_some())
    }

    /// Looks up `path`, which is either a name or `folder/name`. Returns `None` if there is no such
    /// entry.
    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        found(match path.split_once('/') {
            Some((folder, file)) => self.folder.descend(folder).and_then(|it| it.stat(file)),
            None => self.folder.stat(path),
        })
    }
}

/// Returns a version string that changes whenever one of the files is written.
fn version_of(files: impl IntoIterator<Item = Option<Stat>>) -> String {
    let version = |stat: Stat| format!("{}+{}", stat.version(), stat.size);
    let versions = files.into_iter().map(|stat| stat.map(version).unwrap_or_default());
    versions.collect::<Vec<_>>().join("/")
}
