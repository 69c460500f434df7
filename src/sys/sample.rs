//! The first entries of a folder, by which a provider knows its server's.

use std::io;
use std::path::Path;

use super::{FileType, Folder, FolderPath};
use crate::lock::UploadInfo;

const ENTRIES: usize = 100;
/// Opening a file costs more than listing it, most of all on a shared mount.
const FILES_READ: usize = 5;

pub struct FolderSample {
    at: FolderPath,
    folder: Folder,
    names: Vec<String>,
}

impl FolderSample {
    pub fn take(at: &FolderPath) -> io::Result<Self> {
        let folder = at.open()?;
        let names: Vec<_> = folder.names()?.take(ENTRIES).collect::<io::Result<_>>()?;
        let names = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
        Ok(Self { at: at.clone(), folder, names })
    }

    /// Of the folder in it that has this name.
    pub fn within(&self, name: &str) -> Option<Self> {
        Self::take(&FolderPath { path: self.at.path.join(name), ..self.at.clone() }).ok()
    }

    pub fn path(&self) -> &Path {
        &self.at.path
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::File)
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::Folder)
    }

    /// A few of the names that end with `suffix`.
    pub fn names_with(&self, suffix: &str) -> impl Iterator<Item = &str> {
        let names = self.names.iter().map(String::as_str);
        names.filter(move |name| name.ends_with(suffix)).take(FILES_READ)
    }

    /// The contents of a few of its `.info` files.
    pub fn infos(&self) -> impl Iterator<Item = Vec<u8>> {
        let read = |name| self.folder.read(name, UploadInfo::MAX_BYTES).ok()?.1;
        self.names_with(".info").filter_map(read)
    }
}
