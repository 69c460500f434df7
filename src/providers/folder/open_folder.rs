//! One open folder of a store.

use std::io;
use std::sync::Arc;

use super::{Folders, Root};
use crate::sys::{FileType, Folder, Stat, found};

/// How many entries we search for the server's files, to find out which user the server runs as.
const OWNERS_SAMPLED: usize = 100;

/// A top folder (the upload folder or the lock folder), or one of its subfolders. An upload is in a
/// subfolder if its id contains slashes.
#[derive(Clone)]
pub struct OpenFolder {
    pub folders: Arc<Folders>,
    pub folder: Arc<Folder>,
    /// The path of this folder relative to the top folder. The path is empty, or ends with a slash.
    pub prefix: String,
}

impl OpenFolder {
    /// Returns the paths and settings of the store that this folder belongs to.
    pub fn root(&self) -> &Root {
        &self.folders.root
    }

    /// Opens the folder that contains `path`. `self` must be the upload folder or the lock folder
    /// itself, and `path` must come from a valid id or from a listing.
    pub fn parent_of(&self, path: &str) -> io::Result<Self> {
        if !self.root().layout.has_nested_ids() {
            return Ok(self.clone());
        }
        let prefix = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        // On a shared mount we open the folder again, because that refreshes what this host has
        // cached about the folder.
        let mut folder = if self.folder.is_local() {
            self.folder.clone()
        } else {
            self.folder.open_folder(".")?.into()
        };
        for part in prefix.split_terminator('/') {
            folder = folder.descend(part)?.into();
        }
        Ok(Self { folders: self.folders.clone(), folder, prefix: prefix.into() })
    }

    /// Returns the name of `path` inside this folder. `self` must be the [parent](Self::parent_of)
    /// of `path`.
    pub fn name_of<'p>(&self, path: &'p str) -> &'p str {
        path.strip_prefix(&self.prefix).unwrap_or(path)
    }

    /// Returns those of the first entries that have this type, and a name which the server gives.
    pub fn sample(
        &self,
        file_type: FileType,
        is_the_servers: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<Stat>> {
        let names = self.folder.names()?.take(OWNERS_SAMPLED).flatten();
        let names =
            names.filter_map(|name| name.into_string().ok()).filter(|it| is_the_servers(it));
        let stats = names.filter_map(|name| self.folder.stat(&name).ok());
        Ok(stats.filter(|stat| stat.file_type == file_type).collect())
    }

    /// Looks up `path`, which is relative to `self`. `self` must be the upload folder or the lock
    /// folder itself. Returns `None` if there is no such entry.
    pub fn stat_below(&self, path: &str) -> io::Result<Option<Stat>> {
        found(self.parent_of(path).and_then(|parent| parent.folder.stat(parent.name_of(path))))
    }
}
