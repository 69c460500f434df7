//! Walking the upload folder, since an id with a slash makes folders.

use std::io;
use std::sync::Arc;

use super::Root;
use super::entry::{self, Place};
use crate::lock::{Artifact, UploadId};
use crate::store::fs::{self, Names, found};
use crate::store::{Error, Result};

/// An entry that is named like an artifact, or a folder that could not be entered. It keeps no
/// folder of its own open, since hundreds wait to be read at once.
pub(super) struct Lead {
    top: Arc<Place>,
    path: String,
    failure: Option<io::Error>,
}

pub(super) fn inspect(lead: Option<Lead>) -> Option<Artifact> {
    let Lead { top, path, failure } = lead?;
    let clock = &top.root.clock;
    if let Some(cause) = failure {
        return Some(fs::unreadable(&format!("{path}/"), &cause, clock));
    }
    if !path.contains('/') {
        return top.inspect(&path);
    }
    match found(top.holding(&path)) {
        Ok(holding) => holding.and_then(|(place, file)| place.inspect(file)),
        Err(cause) => Some(fs::unreadable(&path, &cause, clock)),
    }
}

/// Depth first. The limit on an id's length bounds the depth.
pub(super) struct Walk(Vec<(Arc<Place>, Names)>);

impl Walk {
    pub fn new(root: Arc<Root>) -> Result<Self> {
        let place = Place::top(root)?;
        let names = place.folder.names().map_err(|cause| cannot_list(&place, &cause))?;
        Ok(Self(vec![(Arc::new(place), names)]))
    }

    fn enter(&mut self, parent: &Place, name: &str) -> io::Result<()> {
        let path = format!("{}{name}", parent.prefix);
        if name != "lost+found"
            && UploadId::new(&path).is_ok()
            && let Some(folder) = found(parent.folder.open_folder(name))?
        {
            let names = folder.names()?;
            self.0.push((
                Arc::new(Place { root: parent.root.clone(), folder, prefix: path + "/" }),
                names,
            ));
        }
        Ok(())
    }
}

impl Iterator for Walk {
    /// `None` stands for an entry of no interest, so that a batch of them takes bounded time.
    type Item = Result<Option<Lead>>;

    fn next(&mut self) -> Option<Self::Item> {
        let top = self.0.first()?.0.clone();
        let (place, names) = self.0.last_mut()?;
        let (place, listed) = (place.clone(), names.next_typed());
        let (name, is_folder) = match listed {
            Some(Ok(listed)) => listed,
            Some(Err(cause)) => return Some(Err(cannot_list(&place, &cause))),
            None => {
                self.0.pop();
                return Some(Ok(None));
            }
        };
        let Ok(name) = name.into_string() else { return Some(Ok(None)) };
        let stat_says =
            || place.folder.stat(&*name).is_ok_and(|stat| stat.file_type == fs::FileType::Folder);
        let lead = |failure| Lead { top, path: format!("{}{name}", place.prefix), failure };
        Some(Ok(if is_folder.unwrap_or_else(stat_says) {
            self.enter(&place, &name).err().map(|cause| lead(Some(cause)))
        } else {
            entry::split(&name).map(|_| lead(None))
        }))
    }
}

fn cannot_list(place: &Place, cause: &io::Error) -> Error {
    Error::io(format_args!("list {}{}", place.root.profile.root, place.prefix), cause)
}
