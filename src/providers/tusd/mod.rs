//! tusd's file locker: `<id>.lock` holds a pid, beside the upload's data and `<id>.info`.
//!
//! The lock is made by hard-linking a temporary file, has no expiry, and is taken over once its
//! pid is dead. A pid means something only on the server's own host and in its pid namespace.

mod attempts;
mod checks;
mod entry;
mod holder;
mod info;
mod other_infos;
mod pairs;
mod pid_file;
mod provider;
mod prune;
mod upload;
mod walk;

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use nix::unistd::Uid;
use tokio::sync::Mutex;

use self::attempts::Attempts;
use self::entry::UploadFolder;
pub use self::info::TusdInfo;
use self::other_infos::OtherInfos;
use self::pairs::Pairs;
pub use self::provider::Tusd;
use self::walk::Walk;
use crate::lock::{
    Artifact, Kind, Mode, Owner, Permit, Process, PruneEvidence, PrunePermit, Refusal, Trouble,
    Upload, UploadId,
};
use crate::store::{
    Batches, Check, Depth, Error, ErrorKind, HeldLock, ListedUpload, LockStore, LockView, Options,
    Outcome, Profile, Removal, Result, Scan, StoreClock, granted,
};
use crate::sys::host::Host;
use crate::sys::{self, FolderPath, FolderSettings, Stat, UserFinder, Worker, found};

const SAME_HOST_HINT: &str = "run tuslock beside tusd, and add --same-host";

#[derive(Clone)]
pub struct TusdStore {
    root: Arc<Root>,
    worker: Worker,
}

struct Root {
    top: FolderPath,
    profile: Profile,
    clock: StoreClock,
    host: Host,
    is_same_host: bool,
    holder_pid: u32,
    user_finder: UserFinder,
    attempts: parking_lot::Mutex<Attempts>,
    other_infos: Mutex<Option<Arc<OtherInfos>>>,
}

impl TusdStore {
    pub(super) async fn open(given: &Path, options: &Options) -> Result<Self> {
        let path = sys::absolute(given)?;
        let shown = path.to_string_lossy();
        let mut profile =
            Profile::new(&provider::SERVER, format!("tusd:{shown}"), sys::CONCURRENCY, options);
        profile.root = format!("{shown}/");
        profile.batch = sys::BATCH;
        profile.can_tell_finished = FolderSettings::parse(&options.settings).trusts_sizes;
        let worker = Worker::new(&shown, options.timeout);
        let read = move || {
            let top = FolderPath::find(path);
            Ok((sys::warning_if_empty(&top)?, top))
        };
        let (warning, top) = worker.run(read).await?;
        profile.warning = warning;
        profile.signal_delay = top.mount.signal_delay();
        let host = Host::new(worker.clone());
        profile.host = Some(host.clone());
        let root = Arc::new(Root {
            top,
            profile,
            clock: options.clock(),
            host,
            is_same_host: FolderSettings::parse(&options.settings).is_same_host,
            holder_pid: options.holder_pid,
            user_finder: UserFinder::new(options)?,
            attempts: parking_lot::Mutex::default(),
            other_infos: Mutex::default(),
        });
        Ok(Self { root, worker })
    }

    /// `action` completes "cannot … `<folder>`".
    async fn on_root<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&UploadFolder) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let root = self.root.clone();
        let action = format!("{action} {}", root.top.path.display());
        tracing::debug!("{action}");
        let run =
            move || work(&UploadFolder::top(root)?).map_err(|cause| Error::io(action, &cause));
        self.worker.run(run).await
    }

    /// Runs `work` with the last part of the id, in the folder that the rest names, if that exists.
    async fn on_upload<T: Send + 'static>(
        &self,
        id: &UploadId,
        action: &str,
        work: impl FnOnce(&UploadFolder, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let id = id.clone();
        let action = format!("{action} {id} in");
        let run = move |top: &UploadFolder| match found(top.holding(id.as_str()))? {
            Some((parent, base)) => work(&parent, base).map(Some),
            None => Ok(None),
        };
        self.on_root(&action, run).await
    }

    async fn server_in_a_container(&self) -> Result<Option<Process>> {
        self.on_root("read", |top| Ok(top.server_in_a_container().cloned())).await
    }

    /// Fails unless our pid means to tusd what it means to us.
    async fn check_same_host(&self) -> Result<()> {
        let why = "a tusd lock is a pid, which means nothing to a server on another host or in another container";
        if let Some(server) = self.server_in_a_container().await? {
            let hint = format!(
                "run tuslock with --same-host in that container, or under nsenter --target {} --pid --mount",
                server.pid
            );
            let why = format!("{why}, and {server} uses this folder");
            return Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint));
        }
        if !self.root.is_same_host {
            return Err(Error::new(ErrorKind::Unsupported, why).with_hint(SAME_HOST_HINT));
        }
        Ok(())
    }

    async fn lock(&self, id: &UploadId, is_hold: bool) -> Outcome<Box<dyn HeldLock>> {
        self.check_same_host().await?;
        self.check_same_user(id).await?;
        let acquire =
            move |parent: &UploadFolder, base: &str| pid_file::acquire(parent, base, is_hold);
        let Some(taken) = self.on_upload(id, "lock", acquire).await? else {
            let message = format!("there is no upload {id}: its folder is missing");
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("check the id"));
        };
        let file = granted!(taken);
        Ok(Ok(Box::new(PidTenure { store: self.clone(), id: id.clone(), file })))
    }

    /// tusd tests a pid with a signal, and takes "permission denied" for dead.
    async fn check_same_user(&self, id: &UploadId) -> Result<()> {
        let server = self.on_upload(id, "read", UploadFolder::likely_server_user).await?;
        let ours = Uid::effective().as_raw();
        let Some(uid) = server.map(|user| user.uid()).filter(|&uid| uid != 0 && uid != ours) else {
            return Ok(());
        };
        let why = format!(
            "tusd runs as uid {uid} and takes another user's process for dead, so it would take the lock from us"
        );
        let hint = "run tuslock as tusd's user, or name that user with --server-user";
        Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint))
    }
}

#[async_trait]
impl LockView for TusdStore {
    fn profile(&self) -> &Profile {
        &self.root.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.root.clock
    }

    fn scan(&self, depth: Depth) -> Scan {
        let root = self.root.clone();
        let list = move || Walk::over_artifacts(root);
        let entries = self.worker.scan(self.profile().concurrency, list, walk::read);
        let root = self.root.clone();
        self.worker.with_strays(entries, depth, move || Ok(UploadFolder::top(root)?.strays()))
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        Ok(self.on_upload(id, "read", UploadFolder::inspect).await?.unwrap_or_default())
    }

    async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        let read = |parent: &UploadFolder, base: &str| Ok(parent.read(&format!("{base}.stop")));
        let signal = self.on_upload(id, "read", read).await?.flatten();
        Ok(signal.is_some_and(|signal| signal.kind == Kind::Stop))
    }

    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let id = id.clone();
        self.on_root(&format!("read {id} in"), move |top| upload::read(top, &id)).await
    }

    fn upload_ids(&self) -> Batches<UploadId> {
        let root = self.root.clone();
        self.worker.scan(1, move || Walk::over_uploads(root), |it| walk::upload_id(&it))
    }

    fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let root = self.root.clone();
        let list = move || Walk::over_uploads(root).map(Pairs::new);
        self.worker.scan(self.profile().concurrency, list, walk::read_upload)
    }

    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        let read = |parent: &UploadFolder, base: &str| parent.entries(base).read_for_prune();
        let Some(mut evidence) = self.on_upload(id, "read", read).await?.flatten() else {
            return Ok(None);
        };
        if evidence.objection.is_none() {
            evidence.objection = self.objection_of_other_infos(id, &evidence.upload).await?;
        }
        Ok(Some(evidence))
    }

    async fn check_prune(&self) -> Result<()> {
        Ok(())
    }

    async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        let read = |parent: &UploadFolder, base: &str| {
            let user = parent.likely_server_user(base)?;
            sys::trouble(&parent.root.top.path.join(&parent.prefix), &parent.folder, &user)
        };
        Ok(self.on_upload(id, "read", read).await?.flatten())
    }

    async fn checks(&self) -> Result<Vec<Check>> {
        let check = |top: &UploadFolder| {
            let user = top.root.user_finder.find(&top.made_by_server(None)?);
            let mut checks = sys::check_folder(&top.root.top, user)?;
            checks.push(sys::check_mount(&top.root.top.mount));
            Ok(checks)
        };
        let mut checks = self.on_root("read", check).await?;
        checks.push(self.check_pids().await?);
        Ok(checks)
    }
}

#[async_trait]
impl LockStore for TusdStore {
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        self.lock(id, false).await
    }

    async fn try_hold(&self, id: &UploadId, _owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        self.lock(id, true).await
    }

    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        let write = |parent: &UploadFolder, base: &str| parent.on_signal(base, sys::write_signal);
        self.on_upload(id, "write a stop signal for", write).await.map(drop)
    }

    async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        let remove = |parent: &UploadFolder, base: &str| parent.on_signal(base, sys::remove_signal);
        self.on_upload(id, "remove the stop signal of", remove).await.map(drop)
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        sys::evict_one(self, permit).await
    }

    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let root = self.root.clone();
        let open = move || UploadFolder::top(root);
        let remove = |top: &UploadFolder, permit: &Permit| {
            let name = &permit.artifact().name;
            let removal = top.holding(name).and_then(|(parent, file)| parent.remove(file, permit));
            Ok(found(removal)?.unwrap_or(Removal::Gone).into())
        };
        self.worker.remove_all(self.profile().root.clone(), permits, open, remove).await
    }

    async fn learn_clock(&self) -> Result<()> {
        self.on_root("write in", |top| sys::learn_clock(&top.folder, &top.root.clock)).await
    }

    async fn probe(&self) -> Result<Vec<Check>> {
        Ok(vec![self.check_hard_links().await?])
    }

    async fn check_hold(&self, mode: Mode, durable: bool) -> Result<()> {
        if mode != Mode::Write || durable {
            return Err(Error::records_no_owners());
        }
        self.check_same_host().await
    }

    async fn prune(&self, permit: &PrunePermit) -> Result<Removal> {
        let its_permit = permit.clone();
        let delete = move |parent: &UploadFolder, base: &str| parent.prune(base, &its_permit);
        Ok(self.on_upload(permit.id(), "delete", delete).await?.unwrap_or(Removal::Gone))
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        let put_back = |parent: &UploadFolder, base: &str| parent.entries(base).put_back();
        self.on_upload(id, "put back", put_back).await.map(drop)
    }
}

struct PidTenure {
    store: TusdStore,
    id: UploadId,
    file: Stat,
}

impl PidTenure {
    async fn if_ours(&self, action: &str, then: sys::Action) -> Outcome {
        let file = self.file;
        let work = move |parent: &UploadFolder, base: &str| {
            sys::if_unchanged(&parent.folder, &format!("{base}.lock"), &file, then)
        };
        Ok(self.store.on_upload(&self.id, action, work).await?.unwrap_or(Err(Refusal::NotOurs)))
    }
}

#[async_trait]
impl HeldLock for PidTenure {
    fn expires(&self) -> bool {
        false
    }

    async fn renew(&mut self) -> Outcome {
        self.if_ours("read", |_, _| Ok(())).await
    }

    async fn release(&mut self) -> Outcome {
        self.if_ours("unlock", |folder, name| folder.unlink(name)).await
    }
}
