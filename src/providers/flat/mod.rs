//! A store whose server keeps each upload as a few files in one folder, locks it by `<id>.lock`,
//! and has no stop signal. A provider brings its [`FlatServer`], and this does the rest.

mod entry;
mod layout;
mod server;
mod upload;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::layout::{Folders, Layout};
pub use self::server::FlatServer;
use crate::lock::{
    Artifact, Mode, Owner, OwnerChange, Permit, PruneEvidence, PrunePermit, Refusal, Trouble,
    Upload, UploadId, name,
};
use crate::store::{
    Address, Batches, Check, Depth, Error, ErrorKind, HeldLock, ListedUpload, LockStore, LockView,
    Options, Outcome, Profile, Removal, Result, Scan, StoreClock,
};
use crate::sys::{self, Worker};

#[derive(Clone)]
pub struct FlatStore {
    pub layout: Arc<Layout>,
    worker: Worker,
}

impl FlatStore {
    pub async fn open(
        server: &'static dyn FlatServer,
        address: &Address,
        options: &Options,
    ) -> Result<Arc<dyn LockStore>> {
        let path = sys::absolute(address.require_folder()?)?;
        let worker = Worker::new(&path.to_string_lossy(), options.timeout);
        let location = address.clone().map_folder(|_| path);
        let options = options.clone();
        let its_worker = worker.clone();
        let find = move || Layout::find(server, &location, &options, its_worker);
        Ok(Arc::new(Self { layout: Arc::new(worker.run(find).await?), worker }))
    }

    /// Runs `work` on another thread. `action` completes "cannot … `<folder>`".
    pub async fn on_folders<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Folders) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let layout = self.layout.clone();
        let action = format!("{action} {}", layout.uploads.path.display());
        tracing::debug!("{action}");
        self.worker.run(move || work(&layout.open()?).map_err(|it| Error::io(action, &it))).await
    }

    /// `verb` completes "cannot … `<id>`".
    pub async fn on_upload<T: Send + 'static>(
        &self,
        id: &UploadId,
        verb: &str,
        work: impl FnOnce(&Folders, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        if id.as_str().contains('/') {
            let message = format!("there is no upload {id}: this server's ids have no slash");
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("check the id"));
        }
        let id = id.clone();
        self.on_folders(&format!("{verb} {id} in"), move |folders| work(folders, &id)).await
    }

    fn server(&self) -> &'static dyn FlatServer {
        self.layout.server
    }
}

#[async_trait]
impl LockView for FlatStore {
    fn profile(&self) -> &Profile {
        &self.layout.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.layout.clock
    }

    fn scan(&self, depth: Depth) -> Scan {
        let layout = self.layout.clone();
        let list = move || layout.list_locks();
        let entries = self.worker.scan(self.profile().concurrency, list, entry::read_listed);
        let layout = self.layout.clone();
        self.worker.with_strays(entries, depth, move || Ok(entry::strays(&layout.open()?)))
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        self.on_upload(id, "read", entry::inspect).await
    }

    async fn is_stop_requested(&self, _id: &UploadId) -> Result<bool> {
        Ok(false)
    }

    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        self.on_upload(id, "read", upload::read).await
    }

    fn upload_ids(&self) -> Batches<UploadId> {
        let layout = self.layout.clone();
        self.worker.scan(1, move || layout.list_uploads(), |entry| upload::id_of(&entry))
    }

    fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let layout = self.layout.clone();
        let list = move || layout.list_uploads();
        self.worker.scan(self.profile().concurrency, list, upload::read_listed)
    }

    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        self.on_upload(id, "read", |folders, id| folders.entries(id).read_for_prune()).await
    }

    async fn check_prune(&self) -> Result<()> {
        Ok(())
    }

    async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        let read = |folders: &Folders, _: &UploadId| {
            let layout = &folders.layout;
            let user = folders.likely_server_user()?;
            let of_uploads = sys::trouble(&layout.uploads.path, &folders.uploads, &user)?;
            Ok(of_uploads.or(layout.server.trouble_with_locks(folders, &user)?))
        };
        self.on_upload(id, "read", read).await
    }

    async fn checks(&self) -> Result<Vec<Check>> {
        let check = |folders: &Folders| {
            let layout = &folders.layout;
            let user = layout.user_finder.find(&folders.made_by_server()?);
            let mut checks = sys::check_folder(&layout.uploads, user)?;
            checks.push(sys::check_mount(&layout.locks.mount));
            checks.push(layout.server.check_locking(folders)?);
            Ok(checks)
        };
        self.on_folders("read", check).await
    }
}

#[async_trait]
impl LockStore for FlatStore {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        self.server().try_acquire(self, id).await
    }

    async fn request_stop(&self, _id: &UploadId) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this server has no stop signal"))
    }

    async fn clear_stop(&self, _id: &UploadId) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        sys::evict_one(self, permit).await
    }

    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let layout = self.layout.clone();
        let root = self.profile().root.clone();
        self.worker.remove_all(root, permits, move || layout.open(), entry::remove).await
    }

    async fn learn_clock(&self) -> Result<()> {
        let learn = |folders: &Folders| {
            let folder = folders.locks().unwrap_or(&folders.uploads);
            sys::learn_clock(folder, &folders.layout.clock)
        };
        self.on_folders("write in", learn).await
    }

    async fn check_hold(&self, mode: Mode, durable: bool) -> Result<()> {
        self.server().check_hold(self, mode, durable).await?;
        match &self.layout.doubt {
            Some(doubt) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("a hold might keep no server out: {doubt}"),
            )
            .with_hint("if every server and every tuslock runs on this host, add --same-host")),
            None => Ok(()),
        }
    }

    async fn try_hold(&self, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        if self.inspect(id).await?.iter().any(Artifact::is_writer_without_lock) {
            return Ok(Err(Refusal::Held));
        }
        self.server().try_hold(self, id, owner).await
    }

    async fn try_queue(&self, id: &UploadId, owner: &Owner) -> Result<Option<Box<dyn HeldLock>>> {
        self.server().try_queue(self, id, owner).await
    }

    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.server().change_owners(self, id, change).await
    }

    async fn prune(&self, permit: &PrunePermit) -> Result<Removal> {
        let its_permit = permit.clone();
        let delete = move |folders: &Folders, id: &UploadId| {
            let read_locks = || Ok(Vec::from_iter(folders.read_entry(&name::lock(id))));
            folders.entries(id).delete(&its_permit, &folders.layout.profile.policy(), read_locks)
        };
        self.on_upload(permit.id(), "delete", delete).await
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        self.on_upload(id, "put back", |folders, id| folders.entries(id).put_back()).await
    }
}
