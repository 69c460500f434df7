//! Runs a store's file operations on threads, and implements [`LockView`] and [`LockStore`].
//!
//! An artifact describes an entry such as a lock or a stop signal (a file that asks a server to
//! release a lock). A sweep removes the entries that nobody uses any more. A permit is the
//! permission to remove one entry. A hold is a lock that an operator takes with tuslock.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::identify::identify;
use super::{Entry, Folders, OpenFolder, Parts, Root, Walk, clock, not_an_id, removal};
use crate::error::{Error, ErrorKind, Outcome, Result};
use crate::lock::{Artifact, Permit, Refusal, UploadId};
use crate::store::{
    Address, Depth, HeldLock, LockStore, LockView, Options, Profile, Removal, Scan, Sign, Store,
    StoreClock, Taker,
};
use crate::sys::host::Host;
use crate::sys::{self, FolderPath, Job, Worker, found};

/// A store whose uploads and locks are in folders on a local or shared file system.
#[derive(Clone)]
pub struct FolderStore {
    pub root: Arc<Root>,
    pub worker: Worker,
}

/// A function that begins an operation by opening the folders, such as [`Root::open`].
type FolderOpener = fn(&Arc<Root>) -> Result<Arc<Folders>>;

impl FolderStore {
    /// Opens the store at `address`. `find_parts` gets the address's folder as an absolute path,
    /// and returns a description of the server's folders. `find_parts` runs on a worker thread,
    /// because the mount may hang. `sign` is what showed that the folder belongs to the server.
    pub async fn open(
        address: &Address,
        options: &Options,
        sign: Option<Sign>,
        find_parts: impl FnOnce(PathBuf, &Options) -> Result<Parts> + Send + 'static,
    ) -> Result<Self> {
        let path = sys::absolute(address.require_folder()?)?;
        let worker = Worker::new(&path.to_string_lossy(), options.timeout);
        let (options, host) = (options.clone(), Host::new(worker.clone()));
        let root = worker.run(move || {
            let root = Root::new(find_parts(path.clone(), &options)?, &options, host)?;
            identify(root, &path, sign, &options)
        });
        Ok(Self { root: Arc::new(root.await?), worker })
    }

    /// Returns a [`Store`] with the capabilities that every folder store has. The code for one kind
    /// of server may add more.
    pub fn to_store(&self) -> Store {
        Store::new(self.clone())
            .with_uploads(self.clone())
            .with_pruning(self.clone())
            .with_diagnostics(self.clone())
    }

    /// On a worker thread, calls `open` to open the folders, and then runs `work` on them. If
    /// `work` fails, the error message starts with "cannot `action`".
    async fn run<T: Send + 'static>(
        &self,
        open: FolderOpener,
        action: String,
        work: impl FnOnce(&Arc<Folders>) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        tracing::debug!("{action}");
        let root = self.root.clone();
        self.worker
            .run(move || work(&open(&root)?).map_err(|cause| Error::io(action, &cause)))
            .await
    }

    /// Runs `work` on a worker thread, for an operation on the whole store. An error is reported as
    /// "cannot `verb` FOLDER".
    pub async fn on_folders<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Arc<Folders>) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Root::open_for_locks, format!("{verb} {}", self.root.locks.path.display()), work)
            .await
    }

    /// Fails if the store's folder was replaced or unmounted since we opened it.
    pub async fn check_is_unchanged(&self) -> Result<()> {
        let root = self.root.clone();
        self.worker.run(move || root.open_if_unchanged().map(drop)).await
    }

    /// Runs `work` on a worker thread, for an operation on the files of the upload `id`. An error
    /// is reported as "cannot `verb` ID in FOLDER".
    pub async fn on_upload<T: Send + 'static>(
        &self,
        id: &UploadId,
        verb: &str,
        work: impl FnOnce(&Arc<Folders>, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (id, action) = (id.clone(), self.action_on(id, verb, &self.root.uploads)?);
        self.run(Root::open, action, move |folders| work(folders, &id)).await
    }

    /// Like [`FolderStore::on_upload`], with one result for each id. One thread does all the work,
    /// and opens the folders only once.
    pub async fn on_each_upload<T: Send + 'static>(
        &self,
        ids: &[UploadId],
        verb: &'static str,
        work: impl Fn(&Arc<Folders>, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<Vec<Result<T>>> {
        let (store, ids) = (self.clone(), ids.to_vec());
        let work_on_each = move |job: &Job| {
            let folders = store.root.open()?;
            let work_on = |id| {
                let action = store.action_on(&id, verb, &store.root.uploads)?;
                tracing::debug!("{action}");
                work(&folders, &id).map_err(|cause| Error::io(action, &cause))
            };
            Ok(job.work_through(ids).map(work_on).collect())
        };
        self.worker.run_job(work_on_each).await
    }

    /// Runs `work` in the folder that contains the upload's lock. Returns `None` if that folder
    /// does not exist.
    pub async fn on_lock<T: Send + 'static>(
        &self,
        id: &UploadId,
        verb: &str,
        work: impl FnOnce(&OpenFolder, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.in_lock_folder(Root::open_for_locks, id, verb, work).await
    }

    /// Like [`FolderStore::on_lock`], but first creates a missing lock folder if this store allows
    /// that.
    pub async fn on_new_lock<T: Send + 'static>(
        &self,
        id: &UploadId,
        verb: &str,
        work: impl FnOnce(&OpenFolder, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.in_lock_folder(Root::open_for_a_new_lock, id, verb, work).await
    }

    /// Calls `open` to open the folders, and then runs `work` in the folder that contains the
    /// upload's lock. Returns `None` if that folder does not exist.
    async fn in_lock_folder<T: Send + 'static>(
        &self,
        open: FolderOpener,
        id: &UploadId,
        verb: &str,
        work: impl FnOnce(&OpenFolder, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (id, action) = (id.clone(), self.action_on(id, verb, &self.root.locks)?);
        let run = move |folders: &Arc<Folders>| {
            folders.parent_of_lock(&id)?.map(|locks| work(&locks, &id)).transpose()
        };
        self.run(open, action, run).await
    }

    /// Describes an operation for an error message. Fails if `id` cannot exist on this server.
    fn action_on(&self, id: &UploadId, verb: &str, folder: &FolderPath) -> Result<String> {
        if (id.as_str().contains('/') || id.is_hidden()) && !self.root.layout.has_nested_ids() {
            let message = format!(
                "there is no upload {id}: this server's ids have no slash, and no dot at the start"
            );
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("copy the id from ls"));
        }
        Ok(format!("{verb} {id} in {}", folder.path.display()))
    }

    /// Whether a process is writing the upload although no lock is held. A hold must wait until
    /// such a writer has finished.
    pub async fn has_writer_without_lock(&self, id: &UploadId) -> Result<bool> {
        Ok(self.inspect(id).await?.iter().any(Artifact::is_writer_without_lock))
    }
}

#[async_trait]
impl LockView for FolderStore {
    fn profile(&self) -> &Profile {
        &self.root.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.root.clock
    }

    /// Lists the artifacts in the lock folder. Unless the scan is for a sweep, it then also lists
    /// the processes that write an upload without a lock.
    fn scan(&self, depth: Depth) -> Scan {
        tracing::debug!("list {}", self.profile().root);
        let root = self.root.clone();
        let list = move || {
            let folders = root.open_if_unchanged()?;
            let locks = folders.locks().ok();
            let walk = locks.map(|top| Walk::new(top, move |name| root.lock_files.is_wanted(name)));
            Ok(walk.transpose()?.into_iter().flatten())
        };
        let entries = self.worker.scan(self.profile().concurrency, list, read_lock_entry);
        // A sweep cannot remove a process that writes an upload, so we do not look for one.
        if matches!(depth, Depth::Sweepable(_)) {
            return entries;
        }
        let store = self.clone();
        let find = |folders: &Arc<Folders>| Ok(folders.writers_without_lock());
        entries.chain(stream::once(async move { store.on_folders("read", find).await })).boxed()
    }

    /// Reads the artifacts of one upload: its entries in the lock folder, and any process that
    /// writes the upload without a lock.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let (id, action) = (id.clone(), self.action_on(id, "read", &self.root.locks)?);
        self.run(Root::open_if_unchanged, action, move |folders| folders.inspect(&id)).await
    }
}

/// Reads one listed entry of the lock folder. Returns `None` if the entry is gone, or is not an
/// artifact. A read error becomes an artifact that is reported as unreadable.
fn read_lock_entry(Entry { top, path, is_text, failure }: Entry) -> Option<Artifact> {
    let root = top.root();
    // The entry is a subfolder that could not be opened.
    if let Some(cause) = failure {
        return Some(root.unreadable(&format!("{path}/"), &cause));
    }
    // The name is not valid UTF-8. Only a server with nested ids takes its names from clients.
    if !is_text && root.layout.has_nested_ids() && path.ends_with(".lock") {
        return Some(root.unreadable(&path, &not_an_id("it is not valid UTF-8")));
    }
    if !is_text {
        return Some(root.foreign_name(&path));
    }
    if !path.contains('/') {
        return root.lock_files.read(&top, &path);
    }
    match found(top.parent_of(&path)) {
        Ok(parent) => {
            parent.and_then(|parent| root.lock_files.read(&parent, parent.name_of(&path)))
        }
        Err(cause) => Some(root.unreadable(&path, &cause)),
    }
}

#[async_trait]
impl LockStore for FolderStore {
    /// Tries once to take the upload's lock. A hold or a prune (the deletion of abandoned uploads)
    /// is also refused while a process writes the upload without a lock.
    async fn try_acquire(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        if taker != Taker::Server && self.has_writer_without_lock(id).await? {
            return Ok(Err(Refusal::Held));
        }
        self.root.lock_files.try_acquire(self, id, taker).await
    }

    /// Removes one artifact, as a batch of one.
    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        let mut results = self.remove_all(std::slice::from_ref(permit)).await;
        results.pop().unwrap_or(Ok(Removal::Busy))
    }

    /// Removes the artifact of each permit, unless the artifact has changed since the permit was
    /// issued. Returns one result for each permit.
    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let root = self.root.clone();
        let open = move || root.open_for_locks();
        let remove = |folders: &Arc<Folders>, permit: &Permit| {
            let path = &permit.artifact().name;
            tracing::debug!("remove {path:?}");
            let removal = folders.locks().and_then(|top| {
                let parent = top.parent_of(path)?;
                let name = parent.name_of(path);
                let remove = || folders.root.lock_files.remove(&parent, name, permit);
                parent.folder.unless_stale(name, remove)
            });
            Ok(found(removal)?.unwrap_or(Removal::Gone.into()))
        };
        removal::remove_batch(&self.worker, self.profile().root.clone(), permits, open, remove)
            .await
    }

    /// Finds out the file server's current time, and updates the store's clock with it.
    async fn learn_clock(&self) -> Result<()> {
        self.on_folders("write in", clock::learn).await
    }

    /// Whether this store can stop a server from taking a lock while we remove that lock.
    async fn guards_removal(&self) -> Result<bool> {
        Ok(self.root.lock_files.guards_removal(&self.root))
    }
}
