//! Node's server has no lock files. We notice a request only because it has the data file open.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use crate::lock::{Artifact, Known, Locking, Permit, UploadId};
use crate::providers::folder::{self, FileRemoval, FolderStore, Folders, LockFiles, OpenFolder};
use crate::store::{Check, Error, HeldLock, Outcome, Profile, Removal, Result, Taker};
use crate::sys::host::RIGHTS_TO_SEE_OPEN_FILES;

const IN_MEMORY: &str = "Node's server keeps its locks in memory";

pub(super) struct OpenData;

#[async_trait]
impl LockFiles for OpenData {
    fn is_wanted(&self, _name: &str) -> bool {
        false
    }

    fn read(&self, _: &OpenFolder, _name: &str) -> Option<Artifact> {
        None
    }

    fn read_all_of(&self, _: &OpenFolder, _: &UploadId) -> io::Result<Vec<Artifact>> {
        Ok(Vec::new())
    }

    fn remove(&self, _: &OpenFolder, _name: &str, _: &Permit) -> io::Result<FileRemoval> {
        Ok(Removal::Gone.into())
    }

    async fn try_acquire(
        &self,
        _: &FolderStore,
        _: &UploadId,
        _: Taker,
    ) -> Outcome<Box<dyn HeldLock>> {
        Err(Error::locks_are_in_memory())
    }

    fn identify(&self, folders: &Arc<Folders>, profile: &mut Profile) -> io::Result<()> {
        let identity = &mut profile.identity;
        identity.host = folders.find_host();
        let hidden = |why| Known::because(Locking::InMemory, format!("{IN_MEMORY}, and {why}"));
        identity.locking = match &identity.host {
            Err(missing) => hidden(missing.why.as_str()),
            Ok(_) if !folders.shows_the_servers_files() => hidden(RIGHTS_TO_SEE_OPEN_FILES),
            Ok(_) => Known::because(
                Locking::ShownByOpenData,
                format!("{IN_MEMORY}, and tuslock sees only which uploads it has open"),
            ),
        };
        Ok(())
    }

    async fn checks(&self, store: &FolderStore) -> Result<Vec<Check>> {
        Ok(vec![folder::check_mount(&store.root.uploads.mount)])
    }
}
