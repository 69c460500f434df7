//! A Java server's `locks` folder, in which lease folders and kernel locks may both appear.

mod checks;
mod entry;
mod kernel;
mod layout;
mod lease;
mod mutex;
mod probe;
mod provider;
mod prune;
mod smb;
mod upload;
mod writer;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use self::kernel::{KernelTenure, Taker};
use self::layout::{Layout, Locks};
pub use self::provider::Disk;
use self::provider::DiskMechanism;
use crate::lock::transition::LeaseIntent;
use crate::lock::{
    Artifact, BlindSpot, Mode, Owner, OwnerChange, Permit, PruneEvidence, PrunePermit, Refusal,
    Trouble, Upload, UploadId, name,
};
use crate::store::held_lock::{self, LeaseStore};
use crate::store::{
    Batches, Check, Depth, Error, ErrorKind, HeldLock, ListedUpload, LockStore, LockView, Options,
    Outcome, Profile, Registry, Removal, Result, Scan, StoreClock, granted,
};
use crate::sys::host::Host;
use crate::sys::{self, Sharing, Worker};

#[derive(Clone)]
pub(super) struct DiskStore {
    layout: Arc<Layout>,
    mechanism: Option<DiskMechanism>,
    worker: Worker,
}

impl DiskStore {
    pub(super) async fn open(path: &Path, options: &Options, registry: Registry) -> Result<Self> {
        let worker = Worker::new(&path.to_string_lossy(), options.timeout);
        let mechanism = DiskMechanism::parse(&options.settings);
        let path = path.to_owned();
        let options = options.clone();
        let host = Host::new(worker.clone());
        let layout = worker.run(move || Layout::find(&path, &options, host, registry)).await?;
        Ok(Self { layout: Arc::new(layout), mechanism, worker })
    }

    /// Runs `work` on an upload, if the `locks` folder exists or `open` makes it. `action`
    /// completes "cannot … `<upload>`".
    async fn on_upload<T: Send + 'static>(
        &self,
        id: &UploadId,
        action: &'static str,
        open: fn(&Arc<Layout>) -> Result<Option<Locks>>,
        work: impl FnOnce(&Locks, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        check_flat(id)?;
        tracing::debug!("{action} {}{id}", self.profile().root);
        let layout = self.layout.clone();
        let id = id.clone();
        let run = move || {
            let done = open(&layout)?.map(|locks| work(&locks, &id)).transpose();
            let root = &layout.profile.root;
            done.map_err(|cause| Error::io(format_args!("{action} {root}{id}"), &cause))
        };
        self.worker.run(run).await
    }

    /// Runs `work` on an upload outside `locks`.
    async fn outside_locks<T: Send + 'static>(
        &self,
        id: &UploadId,
        action: &'static str,
        work: impl FnOnce(&Layout, &UploadId) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        check_flat(id)?;
        let layout = self.layout.clone();
        let id = id.clone();
        let run = move || {
            let path = layout.uploads.path.join(id.as_str());
            work(&layout, &id)
                .map_err(|cause| Error::io(format_args!("{action} {}", path.display()), &cause))
        };
        self.worker.run(run).await
    }

    /// Fails if a lock of this store's mechanism might not keep a server out.
    fn check_the_mount(&self) -> Result<()> {
        let Layout { kernel_lock_doubt, lease_doubt, .. } = &*self.layout;
        if let Some(doubt) =
            lease_doubt.as_ref().filter(|_| self.mechanism != Some(DiskMechanism::Fcntl))
        {
            return Err(sys::unfit_mount(doubt, ""));
        }
        if let Some(doubt) =
            kernel_lock_doubt.as_ref().filter(|_| self.mechanism != Some(DiskMechanism::Lease))
        {
            return Err(sys::unfit_mount(
                doubt,
                "if every server uses lease folders (2.x), add --mechanism lease; ",
            ));
        }
        Ok(())
    }

    async fn lock_kernel(&self, id: &UploadId, taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        let take = move |locks: &Locks, id: &UploadId| kernel::acquire(locks, id, taker);
        let taken = self.on_upload(id, "lock", Layout::create, take).await?;
        let locked = granted!(taken.unwrap_or(Err(Refusal::Busy)));
        Ok(Ok(KernelTenure::boxed(self, id, locked)))
    }

    /// Takes the lock or locks of this store's mechanism; `lease` is awaited only if it is one.
    async fn lock(
        &self,
        id: &UploadId,
        taker: Taker,
        lease: impl Future<Output = Outcome<Box<dyn HeldLock>>>,
    ) -> Outcome<Box<dyn HeldLock>> {
        match self.mechanism {
            Some(DiskMechanism::Lease) => lease.await,
            Some(DiskMechanism::Fcntl) => self.lock_kernel(id, taker).await,
            None => {
                let mut lease = granted!(lease.await?);
                match self.lock_kernel(id, taker).await {
                    Ok(Ok(kernel)) => {
                        Ok(Ok(Box::new(LeaseAndKernelLock { lease, kernel: Some(kernel) })))
                    }
                    failed => {
                        // If this fails too, the lease runs out by itself.
                        let timing = &self.profile().timing;
                        held_lock::release_with_retries(lease.as_mut(), timing).await.ok();
                        failed
                    }
                }
            }
        }
    }
}

fn check_flat(id: &UploadId) -> Result<()> {
    if id.as_str().contains('/') {
        let message = format!("the id {id} holds a slash, so it names nothing in locks/");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint("copy the id from ls"));
    }
    Ok(())
}

#[async_trait]
impl LockView for DiskStore {
    fn profile(&self) -> &Profile {
        &self.layout.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.layout.clock
    }

    fn scan(&self, depth: Depth) -> Scan {
        tracing::debug!("list {}", self.profile().root);
        let layout = self.layout.clone();
        let list = move || {
            let locks = layout.open()?.map(Arc::new);
            let failed =
                move |cause| Error::io(format_args!("list {}", layout.profile.root), &cause);
            let names = locks.as_ref().map(|locks| locks.folder.names()).transpose();
            let names = names.map_err(&failed)?.into_iter().flatten();
            let entries = names.zip(locks.into_iter().cycle());
            Ok(entries.map(move |(name, locks)| Ok(Some((name.map_err(&failed)?, locks)))))
        };
        let read = |(name, locks): (OsString, Arc<Locks>)| entry::read_listed(&locks, &name);
        let entries = self.worker.scan(self.profile().concurrency, list, read);
        let layout = self.layout.clone();
        let strays = move || Ok(layout.open()?.as_ref().map(writer::strays).unwrap_or_default());
        self.worker.with_strays(entries, depth, strays)
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let found = self.on_upload(id, "read", Layout::open, writer::inspect).await?;
        Ok(found.unwrap_or_default())
    }

    async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        let stat = |locks: &Locks, id: &UploadId| sys::found(locks.folder.stat(&name::stop(id)));
        Ok(self.on_upload(id, "read", Layout::open, stat).await?.flatten().is_some())
    }

    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        self.outside_locks(id, "read", upload::read).await
    }

    fn upload_ids(&self) -> Batches<UploadId> {
        let layout = self.layout.clone();
        self.worker.scan(1, move || upload::list(&layout), |entry| entry.id())
    }

    fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let layout = self.layout.clone();
        let list = move || upload::list(&layout);
        self.worker.scan(self.profile().concurrency, list, upload::Entry::read)
    }

    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        self.outside_locks(id, "read", prune::read_for_prune).await
    }

    async fn check_prune(&self) -> Result<()> {
        Ok(())
    }

    async fn check_servers_lock_here(&self) -> Result<()> {
        let layout = self.layout.clone();
        self.worker.run(move || prune::check_servers_lock_here(&layout)).await
    }

    async fn blind_spot(&self, id: Option<&UploadId>) -> Result<Option<BlindSpot>> {
        // It is the whole folder that is another server's, if anything is.
        if id.is_some() {
            return Ok(None);
        }
        let layout = self.layout.clone();
        self.worker.run(move || Ok(upload::blind_spot(&layout))).await
    }

    async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        self.outside_locks(id, "read", upload::trouble).await
    }

    async fn checks(&self) -> Result<Vec<Check>> {
        let layout = self.layout.clone();
        let check = move || {
            let user = layout.user_finder.find(upload::made_by_server(&layout, None).as_slice());
            let failed = |cause| sys::cannot_open(&layout.locks.path, &cause);
            let (path, _) = layout.nearest_folder().map_err(failed)?;
            let of_the_folder = sys::check_folder(path, user).map_err(failed)?;
            Ok([of_the_folder, checks::of_the_mount(&path.mount)].concat())
        };
        self.worker.run(check).await
    }
}

#[async_trait]
impl LockStore for DiskStore {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        self.lock(id, Taker::Server, self.acquire_lease(id)).await
    }

    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        let write = |locks: &Locks, id: &UploadId| entry::on_signal(locks, id, sys::write_signal);
        self.on_upload(id, "write a stop signal for", Layout::create, write).await.map(drop)
    }

    async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        let remove = |locks: &Locks, id: &UploadId| entry::on_signal(locks, id, sys::remove_signal);
        self.on_upload(id, "remove the stop signal of", Layout::open, remove).await.map(drop)
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        sys::evict_one(self, permit).await
    }

    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let layout = self.layout.clone();
        let remove = |locks: &Option<Locks>, permit: &Permit| {
            let Some(locks) = locks else { return Ok(Removal::Gone.into()) };
            tracing::debug!("remove {:?}", permit.artifact().name);
            entry::remove(locks, permit)
        };
        self.worker
            .remove_all(self.profile().root.clone(), permits, move || layout.open(), remove)
            .await
    }

    async fn learn_clock(&self) -> Result<()> {
        let layout = self.layout.clone();
        let learn = move || {
            let Some(locks) = layout.open()? else {
                // A sweep has nothing to do here, and need not be allowed to write.
                let storage = layout.storage.open();
                storage.and_then(|it| sys::learn_clock_by_touch(&it, &layout.clock)).ok();
                return Ok(());
            };
            sys::learn_clock(&locks.folder, &layout.clock).map_err(|cause| {
                Error::io(format_args!("write in {}", layout.profile.root), &cause)
            })
        };
        self.worker.run(learn).await
    }

    async fn guards_removal(&self, _artifact: &Artifact) -> Result<bool> {
        Ok(self.layout.lease_doubt.is_none())
    }

    async fn probe(&self) -> Result<Vec<Check>> {
        let scratch = name::scratch_id(self.clock().node().uuid());
        let checks = self.on_upload(&scratch, "probe", Layout::create, probe::exclusion).await?;
        Ok(checks.unwrap_or_default())
    }

    async fn check_hold(&self, mode: Mode, durable: bool) -> Result<()> {
        let refusal = |why| Error::new(ErrorKind::Unsupported, why);
        self.check_the_mount()?;
        match self.mechanism {
            None if durable => {
                let why = "a durable hold cannot keep a 1.x server out: its kernel lock would die with this process";
                Err(refusal(why).with_hint(
                    "if every server here uses lease folders (2.x), add --mechanism lease",
                ))
            }
            Some(DiskMechanism::Fcntl) if durable => {
                let why = "a kernel lock dies with its process, so it cannot be durable";
                Err(refusal(why)
                    .with_command("run a command under it instead", "tuslock hold ID -- CMD"))
            }
            Some(DiskMechanism::Fcntl) if mode == Mode::Option => {
                let why = "a kernel lock records no owners, so it cannot reserve the next write";
                Err(refusal(why).with_hint(
                    "leave out --mechanism, and the hold takes a lease beside the kernel lock",
                ))
            }
            None | Some(DiskMechanism::Fcntl) if mode != Mode::Write && !self.layout.locks.mount.can_share_kernel_locks() => {
                Err(refusal("on SMB, operators cannot share a kernel lock safely").with_hint(
                    "use --mode write, or if every server uses lease folders (2.x), add --mechanism lease",
                ))
            }
            _ => Ok(()),
        }
    }

    async fn try_hold(&self, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        let sharing = if owner.mode == Mode::Write { Sharing::Exclusive } else { Sharing::Shared };
        if self.on_upload(id, "read", Layout::open, writer::stray).await?.flatten().is_some() {
            return Ok(Err(Refusal::Held));
        }
        self.lock(id, Taker::Hold(sharing), held_lock::join(self, id, owner)).await
    }

    async fn try_queue(&self, id: &UploadId, owner: &Owner) -> Result<Option<Box<dyn HeldLock>>> {
        if self.mechanism != Some(DiskMechanism::Fcntl) {
            return held_lock::queue(self, id, owner).await;
        }
        if owner.mode != Mode::Write {
            return Ok(None);
        }
        let queued = self.on_upload(id, "wait for", Layout::open, kernel::queue).await?;
        Ok(queued.flatten().map(|locked| KernelTenure::boxed(self, id, locked)))
    }

    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.change_lease_owners(id, change).await
    }

    async fn prune(&self, permit: &PrunePermit) -> Result<Removal> {
        let layout = self.layout.clone();
        let its_permit = permit.clone();
        let delete = move |_: &Layout, _: &UploadId| prune::prune(&layout, &its_permit);
        self.outside_locks(permit.id(), "delete", delete).await
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        self.outside_locks(id, "put back", prune::put_back).await
    }
}

#[async_trait]
impl LeaseStore for DiskStore {
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        let open = if intent.takes_the_lock() { Layout::create } else { Layout::open };
        let change = move |locks: &Locks, id: &UploadId| lease::transact(locks, id, &intent);
        let outcome = self.on_upload(id, "write the lease of", open, change).await?;
        Ok(outcome.unwrap_or(Err(Refusal::NotOurs)))
    }
}

/// A lease and a kernel lock, held as one.
struct LeaseAndKernelLock {
    lease: Box<dyn HeldLock>,
    kernel: Option<Box<dyn HeldLock>>,
}

#[async_trait]
impl HeldLock for LeaseAndKernelLock {
    fn files(&self) -> Vec<Arc<File>> {
        self.kernel.as_ref().map(|kernel| kernel.files()).unwrap_or_default()
    }

    async fn renew(&mut self) -> Outcome {
        if let Some(kernel) = &mut self.kernel {
            granted!(kernel.renew().await?);
        }
        self.lease.renew().await
    }

    /// The kernel lock goes first, so that whoever gets the lease next finds it free.
    async fn release(&mut self) -> Outcome {
        let kernel = match self.kernel.take() {
            Some(mut kernel) => kernel.release().await,
            None => Ok(Ok(())),
        };
        granted!(self.lease.release().await?);
        kernel
    }
}
