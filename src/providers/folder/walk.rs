//! Lists a folder. If the server's ids can have slashes, the subfolders are listed too.

use std::io;
use std::sync::Arc;

use super::OpenFolder;
use crate::error::{Error, Result};
use crate::lock::{UploadId, name};
use crate::sys::{FileType, Names, found};

/// Folders that a file system makes by itself. The last three contain old copies of the store.
const SYSTEM_FOLDERS: [&str; 4] = ["lost+found", ".snapshot", ".snapshots", ".zfs"];
/// The start of the names of tuslock's own temporary folders.
const OUR_FOLDERS: &str = ".tuslock-";

/// A listed entry, or a subfolder that could not be opened.
///
/// An `Entry` keeps only `top` open, and not its own parent folder. Hundreds of entries can be
/// waiting to be read at the same time, and each open parent would use a file descriptor.
pub struct Entry {
    /// The folder at which the listing started.
    pub top: Arc<OpenFolder>,
    /// The entry's path below `top`.
    pub path: String,
    /// Whether the name is valid UTF-8. If it is not, `path` has replacement characters.
    pub is_text: bool,
    /// The error, if this entry is a subfolder that could not be opened.
    pub failure: Option<io::Error>,
}

impl Entry {
    /// Returns the id of the upload that this entry represents, in a store that has a data file and
    /// an info file with the suffix `info` for each upload.
    ///
    /// An upload is represented by its info file, even if a prune has renamed that file. Only if
    /// there is no info file, a file whose name `may_be_data` accepts represents the upload.
    pub fn upload_id(&self, info: &str, may_be_data: fn(&str) -> bool) -> Option<UploadId> {
        let Self { top, path, .. } = self;
        if let Some(id) = path.strip_suffix(info) {
            return UploadId::new(id).ok();
        }
        let (folders, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let renamed = name::before_the_prune(file);
        let base = renamed.or(Some(file).filter(|file| may_be_data(file)))?;
        let id = UploadId::new(&format!("{folders}{base}")).ok()?;
        let is_missing =
            |name: &str| matches!(top.stat_below(&format!("{folders}{name}")), Ok(None));
        let represents_the_upload = is_missing(&format!("{base}{info}"))
            && (renamed.is_some()
                || is_missing(&name::set_aside(base)) && is_missing(&name::tombstone(base)));
        represents_the_upload.then_some(id)
    }
}

/// A depth-first listing of a folder. The depth is limited, because we enter only subfolders whose
/// path is a valid id, and ids have a maximum length.
pub struct Walk<F> {
    /// The stack of open folders. The first is the top folder, and the last is being listed now.
    open: Vec<(Arc<OpenFolder>, Names)>,
    enters_subfolders: bool,
    is_wanted: F,
}

impl<F: Fn(&str) -> bool> Walk<F> {
    /// Lists the entries below `top`. `is_wanted` gets each file name, and returns whether the
    /// listing should include that entry.
    pub fn new(top: OpenFolder, is_wanted: F) -> Result<Self> {
        let names = top.folder.names().map_err(|cause| cannot_list(&top, &cause))?;
        let enters_subfolders = top.root().layout.has_nested_ids();
        Ok(Self { open: vec![(Arc::new(top), names)], enters_subfolders, is_wanted })
    }

    /// Opens the subfolder `name`, so that its entries are listed next. Skips a folder that is gone
    /// or that no server has made. Fails if the folder's path cannot be the start of an id.
    fn enter(&mut self, parent: &OpenFolder, name: &str) -> io::Result<()> {
        if SYSTEM_FOLDERS.contains(&name) || name.starts_with(OUR_FOLDERS) {
            return Ok(());
        }
        let path = format!("{}{name}", parent.prefix);
        UploadId::new(&path).map_err(not_an_id)?;
        let Some(folder) = found(parent.folder.open_folder(name))? else { return Ok(()) };
        let names = folder.names()?;
        let child = OpenFolder {
            folders: parent.folders.clone(),
            folder: folder.into(),
            prefix: path + "/",
        };
        self.open.push((Arc::new(child), names));
        Ok(())
    }
}

impl<F: Fn(&str) -> bool> Iterator for Walk<F> {
    /// An item is `Ok(None)` if there is no entry to report at this step, for example because a
    /// name was skipped. So every call to `next` returns quickly.
    type Item = Result<Option<Entry>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (parent, names) = self.open.last_mut()?;
        let (listed, is_folder) = match names.next_typed() {
            Some(Ok(listed)) => listed,
            Some(Err(cause)) => return Some(Err(cannot_list(parent, &cause))),
            None => {
                self.open.pop();
                return Some(Ok(None));
            }
        };
        let (name, is_text) = (listed.to_string_lossy(), listed.to_str().is_some());
        let stat_says_folder =
            || parent.folder.stat(&name).is_ok_and(|stat| stat.file_type == FileType::Folder);
        let should_enter = self.enters_subfolders && is_folder.unwrap_or_else(stat_says_folder);
        if !should_enter && !(self.is_wanted)(&name) {
            return Some(Ok(None));
        }
        let path = [&parent.prefix, &*name].concat();
        let mut failure = None;
        if should_enter {
            let parent = parent.clone();
            // A subfolder is reported as an entry only if it cannot be opened.
            let entered = if is_text {
                self.enter(&parent, &name)
            } else {
                Err(not_an_id("it is not valid UTF-8"))
            };
            let Err(cause) = entered else { return Some(Ok(None)) };
            failure = Some(cause);
        }
        Some(Ok(Some(Entry { top: self.open.first()?.0.clone(), path, is_text, failure })))
    }
}

/// Builds the error for a folder that cannot be listed. The message has the folder's full path.
fn cannot_list(folder: &OpenFolder, cause: &io::Error) -> Error {
    let profile = &folder.root().profile;
    let is_uploads =
        folder.folders.uploads().is_ok_and(|top| Arc::ptr_eq(&top.folder, &folder.folder));
    let top = if is_uploads { &profile.data_root } else { &profile.root };
    Error::io(format_args!("list {top}{}", folder.prefix), cause)
}

/// Builds the error for an entry that a server may have made, but whose name we cannot use as an
/// id. `why` says what is wrong with the name.
pub fn not_an_id(why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("tuslock cannot use its name as an id, because {why}"))
}
