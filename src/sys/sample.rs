//! A sample of a folder's entries, which shows what kind of server uses the folder. The sample has
//! a fixed size, so its cost does not grow with the folder.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::{FileType, Folder, FolderPath};
use crate::lock::UploadInfo;

/// How many names we list. The kernel returns about this many in one call.
const MAX_ENTRIES: usize = 500;
/// How many names we list if the first ones show no server. An application that deletes the info of
/// each finished upload leaves many data files for each info file.
const MAX_ENTRIES_OF_A_SEARCH: usize = 200_000;
/// How many names with the same extension such a search keeps.
const NAMES_PER_EXTENSION: usize = 16;
/// How many entries of one kind we look at more closely.
const MAX_FILES_READ: usize = 5;
/// How many subfolders we enter in the sampled folder, and then in each folder at each level below.
const SUBFOLDERS_PER_LEVEL: [usize; 5] = [8, 2, 1, 1, 1];

/// The first entries of a folder.
pub struct FolderSample {
    at: FolderPath,
    folder: Folder,
    /// The names that are valid UTF-8, and whether each entry may be a folder.
    entries: Vec<(String, bool)>,
}

impl FolderSample {
    /// Lists the first entries of the folder.
    pub(crate) fn take(at: &FolderPath) -> io::Result<Self> {
        let folder = at.open()?;
        let mut names = folder.names()?;
        let mut entries = Vec::new();
        for entry in std::iter::from_fn(|| names.next_typed()).take(MAX_ENTRIES) {
            let (name, is_folder) = entry?;
            entries.extend(name.into_string().map(|name| (name, is_folder != Some(false))));
        }
        Ok(Self { at: at.clone(), folder, entries })
    }

    /// Takes a sample from many more entries, with a few names for each extension. Returns `None`
    /// if this sample already has every name.
    pub(crate) fn search_further(&self) -> Option<Self> {
        if self.entries.len() < MAX_ENTRIES {
            return None;
        }
        let (folder, mut entries) = (self.at.open().ok()?, Vec::new());
        let mut counts = HashMap::<String, usize>::new();
        for name in folder.names().ok()?.take(MAX_ENTRIES_OF_A_SEARCH).flatten() {
            let Some((_, extension)) = name.to_str().and_then(|it| it.rsplit_once('.')) else {
                continue;
            };
            let count = counts.entry(extension.into()).or_default();
            *count += 1;
            if *count <= NAMES_PER_EXTENSION {
                entries.extend(name.into_string().map(|name| (name, false)));
            }
        }
        Some(Self { at: self.at.clone(), folder, entries })
    }

    /// Takes a sample of the subfolder `name`. Returns `None` if that folder cannot be listed.
    pub fn within(&self, name: &str) -> Option<Self> {
        Self::take(&FolderPath { path: self.at.path.join(name), ..self.at.clone() }).ok()
    }

    /// Takes samples of a limited number of the folders below this one, parents first.
    pub(crate) fn some_subfolders(&self) -> impl Iterator<Item = Self> {
        let mut samples = Vec::new();
        self.add_subfolders(&SUBFOLDERS_PER_LEVEL, &mut samples);
        samples.into_iter()
    }

    /// Adds samples of the first subfolders to `samples`. `limits` says how many for each level.
    fn add_subfolders(&self, limits: &[usize], samples: &mut Vec<Self>) {
        let Some((&limit, deeper)) = limits.split_first() else { return };
        let folders =
            self.entries.iter().filter(|(name, is_folder)| *is_folder && is_visible(name));
        for sample in folders.take(limit).filter_map(|(name, _)| self.within(name)) {
            let position = samples.len();
            sample.add_subfolders(deeper, samples);
            samples.insert(position, sample);
        }
    }

    /// The path of the folder.
    pub fn path(&self) -> &Path {
        &self.at.path
    }

    /// Whether the folder is empty. Hidden entries such as `.gitkeep` and `lost+found` do not
    /// count.
    pub fn is_empty(&self) -> bool {
        !self.names().any(is_visible)
    }

    /// Whether the sample shows everything in the folder, so that no upload can be outside it.
    pub(crate) fn is_whole(&self) -> bool {
        self.entries.len() < MAX_ENTRIES && !self.has_subfolders()
    }

    /// Whether the sample has a folder that is not hidden.
    pub(crate) fn has_subfolders(&self) -> bool {
        self.entries.iter().any(|(name, is_folder)| *is_folder && is_visible(name))
    }

    /// Whether `path` is a regular file. `path` is relative to the folder.
    pub fn has_file(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::File)
    }

    /// Whether `path` is a regular file that is not empty.
    pub(crate) fn has_content(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::File && stat.size > 0)
    }

    /// Whether `path` is a folder. `path` is relative to the sampled folder.
    pub fn has_folder(&self, path: &str) -> bool {
        self.folder.stat(path).is_ok_and(|stat| stat.file_type == FileType::Folder)
    }

    /// Returns all the names in the sample.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(name, _)| name.as_str())
    }

    /// Returns a few names that end with `suffix`.
    pub fn names_ending_with(&self, suffix: &str) -> impl Iterator<Item = &str> {
        self.names().filter(move |name| name.ends_with(suffix)).take(MAX_FILES_READ)
    }

    /// Reads a few files whose names end with `suffix`. Returns the name and the content of each.
    pub fn files_ending_with(&self, suffix: &str) -> impl Iterator<Item = (&str, Vec<u8>)> {
        self.names_ending_with(suffix).filter_map(|name| {
            let (_stat, content) = self.folder.read(name, UploadInfo::MAX_BYTES).ok()?;
            Some((name, content?))
        })
    }
}

/// Whether `name` is neither hidden nor a folder that the file system itself creates.
fn is_visible(name: &str) -> bool {
    !name.starts_with('.') && name != "lost+found"
}
