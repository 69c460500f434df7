//! A sample of a folder's entries. From it, we recognise the kind of server that uses the folder.

use std::io;
use std::path::Path;

use super::{FileType, Folder, FolderPath};
use crate::lock::UploadInfo;

const MAX_ENTRIES: usize = 100;
/// The maximum number of sampled files whose content we read. The number is small because opening a
/// file costs more than listing it, especially on a shared mount.
const MAX_FILES_READ: usize = 5;

/// An open folder and the names of its first 100 entries. Each provider (the code that supports one
/// kind of server) uses the sample to decide whether the folder belongs to its server.
pub struct FolderSample {
    at: FolderPath,
    folder: Folder,
    names: Vec<String>,
}

impl FolderSample {
    /// Opens the folder and lists its first entries. Names that are not UTF-8 are skipped.
    pub(crate) fn take(at: &FolderPath) -> io::Result<Self> {
        let folder = at.open()?;
        let names: Vec<_> = folder.names()?.take(MAX_ENTRIES).collect::<io::Result<_>>()?;
        let names = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
        Ok(Self { at: at.clone(), folder, names })
    }

    /// Takes a sample of the subfolder `name`. Returns `None` if that folder cannot be read.
    pub fn within(&self, name: &str) -> Option<Self> {
        Self::take(&FolderPath { path: self.at.path.join(name), ..self.at.clone() }).ok()
    }

    /// The path of the folder.
    pub fn path(&self) -> &Path {
        &self.at.path
    }

    /// Whether the sample contains no names.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Whether `path`, relative to the folder, is a regular file. This asks the file system, so it
    /// also finds files that are not in the sample.
    pub fn has_file(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::File)
    }

    /// Whether `path`, relative to the folder, is a folder. This asks the file system, so it also
    /// finds folders that are not in the sample.
    pub fn has_folder(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::Folder)
    }

    /// Returns the first few names in the sample that end with `suffix`.
    pub fn names_ending_with(&self, suffix: &str) -> impl Iterator<Item = &str> {
        let names = self.names.iter().map(String::as_str);
        names.filter(move |name| name.ends_with(suffix)).take(MAX_FILES_READ)
    }

    /// Returns the content of the first few `.info` files in the sample. Each such file describes
    /// one upload. Files that are too large or cannot be read are skipped.
    pub fn infos(&self) -> impl Iterator<Item = Vec<u8>> {
        let read = |name| {
            let (_stat, content) = self.folder.read(name, UploadInfo::MAX_BYTES).ok()?;
            content
        };
        self.names_ending_with(".info").filter_map(read)
    }
}
