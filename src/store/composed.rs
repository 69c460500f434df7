//! [`Store`] and [`View`], which combine a store's locks with its optional abilities.
//!
//! Terms in this file: an artifact is one entry in a store, such as a lock or a stop signal. A stop
//! signal asks the holder of a lock to release it. A hold is a lock that an operator takes. Several
//! operators can share a hold, if the store can record a list of the lock's owners. A permit is the
//! permission to remove one thing, based on an earlier read of it.

use std::ops::{ControlFlow, Deref};
use std::sync::Arc;

use futures::future::join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::held_lock::pause_if_busy;
use super::holds::{JoinedHold, StoredOwners, Turn};
use super::throttle::{Gate, Gated, Throttle};
use super::{
    Applicant, Check, Checkpoint, Depth, Diagnostics, HeldLock, ListedUpload, LockStore, Profile,
    Pruning, Removal, Scan, SharedHolds, StopSignals, StoreClock, Taker, Uploads,
};
use crate::error::{Batches, Error, ErrorKind, Outcome, Result};
use crate::lock::{
    Artifact, Identity, Mode, Owner, OwnerChange, Permit, PruneEvidence, PrunePermit,
    ServersKeptOut, Timestamp, Trouble, Upload, UploadId,
};

/// The read-only part of a [`Store`]. A clone reads the same store.
#[derive(Clone)]
pub struct View {
    locks: Arc<dyn LockStore>,
    stop_signals: Option<Arc<dyn StopSignals>>,
    uploads: Option<Arc<dyn Uploads>>,
    shared_holds: Option<Arc<dyn SharedHolds>>,
    pruning: Option<Arc<dyn Pruning>>,
    diagnostics: Arc<dyn Diagnostics>,
    /// Calls to the store go through `gate.pass`, which limits how many run at once and lets a
    /// simulation delay or fail them. Listings do not use the gate, because a listing limits its
    /// own concurrency and is safe to drop at any time.
    gate: Gate,
}

/// An open store that can be read and changed. It dereferences to its [`View`], so you can pass it
/// to any function that needs a view.
#[derive(Clone)]
pub struct Store(View);

/// The diagnostics of a store that has no checks of its own. They never report a problem.
struct NoDiagnostics;

impl Diagnostics for NoDiagnostics {}

impl View {
    /// Returns the description of the store and its behaviour.
    pub fn profile(&self) -> &Profile {
        self.locks.profile()
    }

    /// Returns what opening the store found out about its servers.
    pub fn identity(&self) -> &Identity {
        &self.profile().identity
    }

    /// Our clock, and the measured difference between it and the store's clock.
    pub fn clock(&self) -> &StoreClock {
        self.locks.clock()
    }

    /// Lists the artifacts (locks, stop signals and similar entries) of the whole store. `depth`
    /// says whether the store may skip those that are too new to remove.
    pub fn scan(&self, depth: Depth) -> Scan {
        self.locks.scan(depth)
    }

    /// Reads the artifacts (locks, stop signals and similar entries) of one upload.
    pub async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        self.gate.pass(self.locks.inspect(id)).await
    }

    /// Whether this kind of store supports stop signals, which ask a holder to release its lock.
    pub fn has_stop_signals(&self) -> bool {
        self.stop_signals.is_some()
    }

    /// Whether the upload has a stop signal.
    pub async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        let Some(signals) = &self.stop_signals else { return Ok(false) };
        self.gate.pass(signals.has_signal(id)).await
    }

    /// Reads one upload, with its secrets hidden. `None` if there is no such upload.
    pub async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let uploads = self.uploads.as_ref().ok_or_else(cannot_read_uploads)?;
        self.gate.pass(uploads.upload(id)).await
    }

    /// Lists the ids of the uploads, or at least of those that begin with `start`. The listing
    /// fails if the store cannot read uploads.
    pub(crate) fn upload_ids(&self, start: &str) -> Batches<UploadId> {
        self.uploads.as_ref().map_or_else(no_uploads, |uploads| uploads.upload_ids(start))
    }

    /// Reads every upload. The listing fails if the store cannot read uploads.
    pub(crate) fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        match &self.uploads {
            Some(uploads) => uploads.uploads(self.profile().concurrency.max(1)),
            None => no_uploads(),
        }
    }

    /// Like [`View::uploads`], but may leave out the finished uploads.
    pub(crate) fn unfinished_uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let concurrency = self.profile().concurrency.max(1);
        self.uploads.as_ref().map_or_else(|| no_uploads(), |it| it.unfinished_uploads(concurrency))
    }

    /// Runs the store's own read-only checks for `doctor`.
    pub(crate) async fn checks(&self) -> Result<Vec<Check>> {
        self.gate.pass(self.diagnostics.checks()).await
    }

    /// Looks for a problem that prevents the servers from writing the upload's lock, such as a full
    /// disk. Returns `None` if it finds no problem.
    pub(crate) async fn trouble(&self, id: &UploadId) -> Result<Option<Trouble>> {
        self.gate.pass(self.diagnostics.trouble(id)).await
    }

    /// Fails unless this kind of store can read uploads.
    pub(crate) fn check_has_uploads(&self) -> Result<()> {
        self.uploads.as_ref().map(drop).ok_or_else(cannot_read_uploads)
    }

    /// Fails unless uploads can be deleted from this store.
    pub(crate) fn check_has_pruning(&self) -> Result<()> {
        self.pruning().map(drop)
    }

    /// Reads all the facts that we need to decide whether the uploads may be deleted. Returns one
    /// result for each id, which is `None` if there is no such upload.
    pub(crate) async fn read_for_prune(
        &self,
        ids: &[UploadId],
    ) -> Vec<Result<Option<PruneEvidence>>> {
        let read = async |ids: &[UploadId]| {
            let results = self.gate.pass(async { self.pruning()?.read_all_for_prune(ids).await });
            results.await.unwrap_or_else(|error| vec![Err(error); ids.len()])
        };
        let batches = join_all(ids.chunks(self.profile().batch.max(1)).map(read)).await;
        batches.into_iter().flatten().collect()
    }

    /// Returns the part of the store that deletes uploads. Fails if the store has no such part.
    fn pruning(&self) -> Result<&dyn Pruning> {
        self.pruning.as_deref().ok_or_else(|| {
            let may_be_anothers =
                !self.identity().has_a_sure_sign && self.profile().address.starts_with("s3:");
            let other_servers = if may_be_anothers {
                ". If the bucket is tusd's or Node's, write tusd:s3://… or node:s3://…"
            } else {
                ""
            };
            Error::new(
                ErrorKind::Unsupported,
                "prune cannot delete uploads from this kind of store",
            )
            .with_hint([self.profile().server.cleanup_advice, other_servers].concat())
        })
    }
}

/// Returns a listing that fails, for a store that cannot list its uploads. An empty listing would
/// wrongly say that there are no uploads.
fn no_uploads<T: Send + 'static>() -> Batches<T> {
    stream::iter([Err(cannot_read_uploads())]).boxed()
}

/// Builds the error for a kind of store that has no way to read uploads.
fn cannot_read_uploads() -> Error {
    Error::new(ErrorKind::Unsupported, "this kind of store shows only its locks, and no uploads")
        .with_hint("use ls to see the locks")
}

impl Store {
    /// Creates a store that has only locks. Add its other abilities with the `with_` methods.
    pub fn new(locks: impl LockStore + 'static) -> Self {
        Self(View {
            locks: Arc::new(locks),
            stop_signals: None,
            uploads: None,
            shared_holds: None,
            pruning: None,
            diagnostics: Arc::new(NoDiagnostics),
            gate: Gate::default(),
        })
    }

    /// Adds the ability to ask a holder to release its lock.
    #[must_use]
    pub fn with_stop_signals(self, signals: impl StopSignals + 'static) -> Self {
        Self(View { stop_signals: Some(Arc::new(signals)), ..self.0 })
    }

    /// Adds the ability to read uploads.
    #[must_use]
    pub fn with_uploads(self, uploads: impl Uploads + 'static) -> Self {
        Self(View { uploads: Some(Arc::new(uploads)), ..self.0 })
    }

    /// Adds support for holds that several operators share, and for durable holds, which outlive
    /// the process that took them.
    #[must_use]
    pub fn with_shared_holds(self, holds: impl SharedHolds + 'static) -> Self {
        Self(View { shared_holds: Some(Arc::new(holds)), ..self.0 })
    }

    /// Adds the ability to delete uploads. The `prune` command also needs [`Store::with_uploads`].
    #[must_use]
    pub fn with_pruning(self, pruning: impl Pruning + 'static) -> Self {
        Self(View { pruning: Some(Arc::new(pruning)), ..self.0 })
    }

    /// Adds the store's own checks.
    #[must_use]
    pub fn with_diagnostics(self, diagnostics: impl Diagnostics + 'static) -> Self {
        Self(View { diagnostics: Arc::new(diagnostics), ..self.0 })
    }

    /// Adds limits on how many calls run at once, and on how long we wait for a store that is down.
    /// `interrupt` is cancelled when the program is asked to exit.
    pub(super) fn throttled(mut self, interrupt: CancellationToken) -> Self {
        self.0.gate.throttle = Some(Arc::new(Throttle::new(self.profile(), interrupt)));
        self
    }

    /// Returns a handle to the same store that runs `checkpoint` before every call. A simulation
    /// uses this to delay or fail calls.
    pub(crate) fn with_checkpoint(&self, checkpoint: Arc<dyn Checkpoint>) -> Arc<Self> {
        let mut store = self.clone();
        store.0.gate.checkpoint = Some(checkpoint);
        Arc::new(store)
    }

    /// Returns a read-only handle to this store.
    pub fn view(&self) -> View {
        self.0.clone()
    }

    /// Tries once to lock an upload in the same way as a server. The lock is not renewed
    /// automatically: use a [`Locker`](crate::engine::Locker) for that.
    pub async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        let taken = self.gate.pass(self.locks.try_acquire(id, Taker::Server)).await?;
        Ok(taken.map(|lock| self.with_call_limits(lock)))
    }

    /// Removes the artifact that `permit` names. First reads the artifact again, and keeps it if
    /// the permit is no longer valid for it.
    pub async fn remove(&self, permit: &Permit) -> Result<Removal> {
        self.gate.pass(self.locks.remove(permit)).await
    }

    /// Like [`Store::remove`] for several permits. Returns one result for each permit. If the whole
    /// call fails, every result is that error.
    pub(crate) async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let results = self.gate.pass(async { Ok(self.locks.remove_all(permits).await) }).await;
        results.unwrap_or_else(|error| vec![Err(error); permits.len()])
    }

    /// Reads the store's time and updates [`View::clock`]. This may write a temporary entry.
    pub async fn learn_clock(&self) -> Result<()> {
        self.gate.pass(self.locks.learn_clock()).await
    }

    /// Like [`Store::learn_clock`], but succeeds if we may not write to the store. A dry run uses
    /// this, so that it has the real run's clock wherever the real run could work.
    pub(crate) async fn learn_clock_if_allowed(&self) -> Result<()> {
        match self.learn_clock().await {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Full) => Ok(()),
            learned => learned,
        }
    }

    /// Whether removing a lock is safe even if a server takes over that lock at the same moment.
    /// This check may write a temporary entry.
    pub async fn guards_removal(&self) -> Result<bool> {
        self.gate.pass(self.locks.guards_removal()).await
    }

    /// Whether taking a lock is safe even if a server tries to take it at the same moment. This
    /// check may write a temporary entry.
    pub(crate) async fn guards_takeover(&self) -> Result<bool> {
        self.gate.pass(self.locks.guards_takeover()).await
    }

    /// Writes the upload's stop signal, as a server does when a client resumes. The signal also
    /// interrupts a request that is working normally, so a tool for operators should use
    /// [`Release`](crate::engine::release::Release) instead.
    pub async fn request_stop(&self, id: &UploadId) -> Result<()> {
        let Some(signals) = &self.stop_signals else {
            return Err(Error::new(ErrorKind::Unsupported, "this server has no stop signal"));
        };
        self.gate.pass(signals.write_signal(id)).await
    }

    /// Removes the upload's stop signal, if it has one.
    pub async fn clear_stop(&self, id: &UploadId) -> Result<()> {
        let Some(signals) = &self.stop_signals else { return Ok(()) };
        self.gate.pass(signals.remove_signal(id)).await
    }

    /// Proves that a hold in `mode` keeps the servers out. Fails if it might not, or if the store
    /// does not support such a hold. `is_durable` says whether the hold must outlive this process.
    pub(crate) async fn check_hold(&self, mode: Mode, is_durable: bool) -> Result<ServersKeptOut> {
        // A shared or durable hold works only if the store can record the owners of a lock.
        let needs_owners = mode != Mode::Write || is_durable;
        if needs_owners {
            self.shared_holds()?;
        }
        let proof = self.identity().keeps_servers_out().map_err(Error::useless_hold)?;
        if let Some(holds) = &self.shared_holds {
            self.gate.pass(holds.check_mode(mode, is_durable)).await?;
        }
        Ok(proof)
    }

    /// Fails if the store itself would delete the lock of one of these uploads before `until`, for
    /// example because of a bucket's lifecycle rule.
    pub(crate) async fn check_locks_last(&self, ids: &[UploadId], until: Timestamp) -> Result<()> {
        self.gate.pass(self.shared_holds()?.check_locks_last(ids, until)).await
    }

    /// Tries once to take the upload's lock for `owner`. If the store cannot record owners, takes
    /// an ordinary exclusive lock.
    ///
    /// `owner.session` must be set, because it identifies the process that will renew the lock.
    pub(crate) async fn try_hold(
        &self,
        id: &UploadId,
        owner: Owner,
        taker: Taker,
        _: ServersKeptOut,
    ) -> Outcome<Box<dyn HeldLock>> {
        let attempt = match &self.shared_holds {
            Some(holds) => holds.try_join(self.applicant(holds, id, owner), taker),
            None => self.locks.try_acquire(id, taker),
        };
        Ok(self.gate.pass(attempt).await?.map(|lock| self.with_call_limits(lock)))
    }

    /// Tries once to add `owner` to the queue of operators who are waiting for the upload's lock.
    /// Returns the queue entry, or `None` if there is no queue. See [`SharedHolds::try_queue`].
    pub(crate) async fn try_queue(
        &self,
        id: &UploadId,
        owner: Owner,
        turn: Turn,
    ) -> Result<Option<Box<dyn HeldLock>>> {
        let Some(holds) = &self.shared_holds else { return Ok(None) };
        let applicant = Applicant { turn, ..self.applicant(holds, id, owner) };
        let place = self.gate.pass(holds.try_queue(applicant)).await?;
        Ok(place.map(|place| self.with_call_limits(place)))
    }

    /// Returns a handle that can renew and release an existing hold. Creating the handle does not
    /// contact the store. The hold's owner list must already contain `token`, which identifies this
    /// process.
    pub(crate) fn attached_hold(&self, id: &UploadId, token: &str) -> Result<Box<dyn HeldLock>> {
        let owners = self.owners_of(self.shared_holds()?, id);
        Ok(self.with_call_limits(Box::new(JoinedHold { owners, token: token.into() })))
    }

    /// Changes the owner list of the upload's lock, in one atomic step.
    pub(crate) async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.gate.pass(self.shared_holds()?.change_owners(id, change)).await
    }

    /// Like [`Store::change_owners`], but tries again for a limited time while another process is
    /// changing the same lock.
    pub(crate) async fn change_owners_with_retries(
        &self,
        id: &UploadId,
        change: &OwnerChange,
    ) -> Outcome {
        let started = Instant::now();
        loop {
            let outcome = self.change_owners(id, change).await;
            if !pause_if_busy(&outcome, started, &self.profile().timing).await {
                return outcome;
            }
        }
    }

    /// Fails if no upload can be deleted safely. See [`Pruning::check_can_delete`].
    pub(crate) async fn check_can_delete(&self) -> Result<()> {
        self.gate.pass(self.pruning()?.check_can_delete()).await
    }

    /// Hides an upload from the servers before its deletion. See [`Pruning::set_aside`].
    pub(crate) async fn set_aside(&self, permit: &PrunePermit) -> Result<ControlFlow<Removal>> {
        self.gate.pass(self.pruning()?.set_aside(permit)).await
    }

    /// Deletes an upload if the permit is still valid for it and no request is using it.
    pub(crate) async fn delete_upload(&self, permit: &PrunePermit) -> Result<Removal> {
        self.gate.pass(self.pruning()?.delete_upload(permit)).await
    }

    /// Restores an upload whose deletion was interrupted. The `prune` command moves an upload
    /// before deleting it. If `prune` is killed, the upload can stay in the wrong place.
    pub(crate) async fn put_back(&self, id: &UploadId) -> Result<()> {
        self.gate.pass(self.pruning()?.put_back(id)).await
    }

    /// Runs the store's own checks for `doctor --probe`. The checks may write temporary entries.
    pub(crate) async fn probe(&self) -> Result<Vec<Check>> {
        self.gate.pass(self.diagnostics.probe()).await
    }

    /// Returns the part of the store that records the owners of a lock. Fails if the store has no
    /// such part.
    fn shared_holds(&self) -> Result<&Arc<dyn SharedHolds>> {
        self.shared_holds.as_ref().ok_or_else(|| {
            let why =
                "this lock records no owners and dies with its process, so it does not support that kind of hold";
            Error::new(ErrorKind::Unsupported, why)
                .with_command("hold the upload in write mode while a command runs", "tuslock hold ID -- CMD")
        })
    }

    /// Builds the [`Applicant`] with which `owner` can join the owners of the upload's lock, or
    /// wait in its queue.
    fn applicant(&self, holds: &Arc<dyn SharedHolds>, id: &UploadId, owner: Owner) -> Applicant {
        Applicant { owners: self.owners_of(holds, id), owner, turn: Turn::Now }
    }

    /// Returns a handle for changing the owner list of the upload's lock.
    fn owners_of(&self, holds: &Arc<dyn SharedHolds>, id: &UploadId) -> StoredOwners {
        StoredOwners {
            holds: holds.clone(),
            id: id.clone(),
            clock: self.clock().clone(),
            timing: self.profile().timing.clone(),
        }
    }

    /// Wraps `lock` so that its `renew` and `release` calls go through the [`Gate`]. They then have
    /// the same limits as other calls to this store.
    fn with_call_limits(&self, lock: Box<dyn HeldLock>) -> Box<dyn HeldLock> {
        Box::new(Gated { lock, gate: self.gate.clone() })
    }
}

impl Deref for Store {
    type Target = View;

    fn deref(&self) -> &View {
        &self.0
    }
}
