//! Walking the upload folder, since an id with a slash makes folders.

use std::io;
use std::sync::Arc;

use super::entry::{self, UploadFolder};
use super::{Root, upload};
use crate::lock::{Artifact, Upload, UploadId, name};
use crate::store::{Error, ListedUpload, Result};
use crate::sys::{self, Names, found};

/// An entry whose name is wanted, or a folder that could not be entered. It keeps no
/// folder of its own open, since hundreds wait to be read at once.
pub(super) struct Candidate {
    pub top: Arc<UploadFolder>,
    pub path: String,
    pub failure: Option<io::Error>,
}

pub(super) fn read(candidate: Candidate) -> Option<Artifact> {
    let Candidate { top, path, failure } = candidate;
    let clock = &top.root.clock;
    if let Some(cause) = failure {
        return Some(sys::unreadable(&format!("{path}/"), &cause, clock));
    }
    if !path.contains('/') {
        return top.read(&path);
    }
    match found(top.holding(&path)) {
        Ok(holding) => holding.and_then(|(parent, file)| parent.read(file)),
        Err(cause) => Some(sys::unreadable(&path, &cause, clock)),
    }
}

/// The upload whose info file a candidate is, also under a name that a prune has given it. Data
/// stands for its upload only if there is no info file.
pub(super) fn upload_id(candidate: &Candidate) -> Option<UploadId> {
    let Candidate { top, path, .. } = candidate;
    if let Some(id) = path.strip_suffix(".info") {
        return UploadId::new(id).ok();
    }
    let (folders, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let base = name::before_the_prune(file).unwrap_or(file);
    let id = UploadId::new(&format!("{folders}{base}")).ok()?;
    let is_missing = |path: String| matches!(top.stat_below(&path), Ok(None));
    let moved_infos = [name::set_aside(base), name::tombstone(base)];
    let is_listed_by_this = is_missing(format!("{id}.info"))
        && (base != file || moved_infos.iter().all(|info| is_missing(format!("{folders}{info}"))));
    is_listed_by_this.then_some(id)
}

pub(super) fn read_upload(candidate: Candidate) -> Option<ListedUpload> {
    let Candidate { top, path, failure } = &candidate;
    let failed = |cause: &io::Error| Error::io(format_args!("read {path}"), cause);
    if let Some(cause) = failure {
        // The folder stands for the uploads in it.
        return Some((UploadId::new(path).ok()?, Err(failed(cause))));
    }
    let id = upload_id(&candidate)?;
    let upload = upload::read(top, &id).transpose()?;
    // An id may end in `.info`. Asking only of what is not a whole upload spares the others a call.
    let has_its_data = |it: &Upload| it.data_file.as_ref().is_some_and(|it| it.name == id.as_str());
    let is_whole = upload.as_ref().is_ok_and(|upload| upload.info.is_ok() && has_its_data(upload));
    if !is_whole && matches!(top.stat_below(&format!("{path}.info")), Ok(Some(_))) {
        return None;
    }
    Some((id, upload.map_err(|cause| failed(&cause))))
}

/// Depth first. The limit on an id's length bounds the depth.
pub(super) struct Walk {
    open: Vec<(Arc<UploadFolder>, Names)>,
    is_wanted: fn(&str) -> bool,
}

impl Walk {
    pub fn over_artifacts(root: Arc<Root>) -> Result<Self> {
        Self::new(root, |name| entry::split(name).is_some())
    }

    pub fn over_uploads(root: Arc<Root>) -> Result<Self> {
        Self::new(root, |file| {
            file.ends_with(".info")
                || name::before_the_prune(file).is_some()
                || entry::default_id(file).is_some()
        })
    }

    pub fn over_infos(root: Arc<Root>) -> Result<Self> {
        Self::new(root, |file| file.ends_with(".info"))
    }

    fn new(root: Arc<Root>, is_wanted: fn(&str) -> bool) -> Result<Self> {
        let parent = UploadFolder::top(root)?;
        let names = parent.folder.names().map_err(|cause| cannot_list(&parent, &cause))?;
        Ok(Self { open: vec![(Arc::new(parent), names)], is_wanted })
    }

    fn enter(&mut self, parent: &UploadFolder, name: &str) -> io::Result<()> {
        let path = format!("{}{name}", parent.prefix);
        if name == "lost+found" || UploadId::new(&path).is_err() {
            return Ok(());
        }
        let Some(folder) = found(parent.folder.open_folder(name))? else { return Ok(()) };
        let names = folder.names()?;
        let child = parent.at(folder, path + "/");
        self.open.push((Arc::new(child), names));
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Result<Option<Candidate>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (parent, names) = self.open.last_mut()?;
        let (name, is_folder) = match names.next_typed() {
            Some(Ok(listed)) => listed,
            Some(Err(cause)) => return Some(Err(cannot_list(parent, &cause))),
            None => {
                self.open.pop();
                return Some(Ok(None));
            }
        };
        let Ok(name) = name.into_string() else { return Some(Ok(None)) };
        let stat_says =
            || parent.folder.stat(&name).is_ok_and(|stat| stat.file_type == sys::FileType::Folder);
        let is_folder = is_folder.unwrap_or_else(stat_says);
        if !is_folder && !(self.is_wanted)(&name) {
            return Some(Ok(None));
        }
        let parent = parent.clone();
        let top = self.open.first()?.0.clone();
        let candidate =
            |failure| Candidate { top, path: [&parent.prefix, &*name].concat(), failure };
        Some(Ok(if is_folder {
            self.enter(&parent, &name).err().map(|cause| candidate(Some(cause)))
        } else {
            Some(candidate(None))
        }))
    }
}

fn cannot_list(parent: &UploadFolder, cause: &io::Error) -> Error {
    Error::io(format_args!("list {}{}", parent.root.profile.root, parent.prefix), cause)
}
