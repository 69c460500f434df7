//! Where locks live: the interface, and a provider for each mechanism.
//!
//! # Adding a store
//!
//! Implement [`LockView`], [`LockStore`] and a [`HeldLock`]. The [`engine`](crate::engine) then
//! gives you the wait loop, the heartbeat with its watchdog, release requests, the sweep and
//! exclusive holds. `docs/development.md` says how the command line learns of it. A store has
//! three duties:
//!
//! - Report what it read, and leave the judging to [`judge`](crate::lock::judge). A read that
//!   failed is [`Evidence::Unreadable`](crate::lock::Evidence::Unreadable) or an [`Error`], never
//!   an absent or expired lock.
//! - Remove only what a [`Permit`] still [covers](Permit::covers), under a guard that keeps
//!   holders out between the check and the removal.
//! - Put a time limit on every request. The engine never cancels one, since that could leave a
//!   change half done.
//!
//! `tests/it/support/provider.rs` is a whole store, and passes the same suite as ours.

mod address;
mod check;
mod clock;
pub(crate) mod gate;
pub(crate) mod held_lock;
mod options;
mod profile;
mod provider;
mod registry;
mod server;
mod settings;
pub(crate) mod throttle;

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub use self::address::Address;
pub use self::check::{Check, Status};
pub use self::clock::{Node, StoreClock};
pub use self::options::Options;
pub use self::profile::Profile;
pub use self::provider::{Exclusion, Provider, Scheme};
pub use self::registry::Registry;
pub use self::server::{Flaw, Generation, Mixture, Server, StopSignal};
pub use self::settings::{Flag, Setting, SettingKind, Settings};
pub use crate::error::{Error, ErrorKind, Result};
use crate::lock::{
    Artifact, BlindSpot, Kind, Mode, Owner, OwnerChange, Permit, Policy, PruneEvidence,
    PrunePermit, Refusal, Timestamp, Trouble, Upload, UploadId,
};

/// The answer to a request that others may contend for. The outer error is the store failing;
/// the inner one is the store working, and saying no.
pub type Outcome<T = ()> = Result<Result<T, Refusal>>;

/// A store's artifacts, in batches and in no order. After an error the scan is incomplete.
pub type Scan = BoxStream<'static, Result<Vec<Artifact>>>;

/// Like a [`Scan`], of anything.
pub(crate) type Batches<T> = BoxStream<'static, Result<Vec<T>>>;

/// An upload that a listing has met, or why it could not be read.
pub(crate) type ListedUpload = (UploadId, Result<Upload>);

/// How much a scan must read.
#[derive(Clone, Copy, Debug)]
pub enum Depth {
    /// Everything.
    Full,
    /// Where reading costs a request, locks that are too young to be stale may be skipped.
    Sweepable(Policy),
}

/// What became of a removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// We removed it.
    Removed,
    /// It is no longer what was judged, and stays.
    Changed,
    /// Somebody else removed it.
    Gone,
    /// Its guard is taken. Nothing was done, and a later try may succeed.
    Busy,
    /// The store cannot guard this removal, and the permit needs a guard. Nothing was done.
    Unguarded,
}

/// A view of a store that has no way to write, and takes no lock or mutex.
#[async_trait]
pub trait LockView: Send + Sync {
    /// What the store is, and how it behaves.
    fn profile(&self) -> &Profile;

    /// Our clock, and what has been learnt of the store's.
    fn clock(&self) -> &StoreClock;

    /// Reads every artifact.
    fn scan(&self, depth: Depth) -> Scan;

    /// Reads one upload's artifacts, at a cost that does not grow with the store.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>>;

    /// Whether the upload has a stop signal.
    async fn is_stop_requested(&self, id: &UploadId) -> Result<bool> {
        Ok(self.inspect(id).await?.iter().any(|artifact| artifact.kind == Kind::Stop))
    }

    /// Reads the upload itself, without locking it. `None` if there is no such upload.
    async fn upload(&self, _id: &UploadId) -> Result<Option<Upload>> {
        Err(Error::shows_no_uploads())
    }

    /// Lists the uploads. It fails at once if the store shows none, so that none may be missed.
    #[doc(hidden)]
    fn upload_ids(&self) -> Batches<UploadId> {
        stream::iter([Err(Error::shows_no_uploads())]).boxed()
    }

    /// Reads every upload. A store overrides this if it has a faster way than one by one.
    #[doc(hidden)]
    fn uploads(&self) -> BoxStream<'_, Result<Vec<ListedUpload>>> {
        let read = move |id: UploadId| async move {
            match self.upload(&id).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
                read => Ok(Vec::from_iter(read.transpose().map(|upload| (id, upload)))),
            }
        };
        let ids = self.upload_ids().map_ok(|ids| stream::iter(ids).map(Ok)).try_flatten();
        ids.map_ok(read).try_buffer_unordered(self.profile().concurrency.max(1)).boxed()
    }

    /// Reads an upload in order to delete it. `None` if there is no such upload.
    #[doc(hidden)]
    async fn read_for_prune(&self, _id: &UploadId) -> Result<Option<PruneEvidence>> {
        Err(Error::deletes_no_uploads())
    }

    /// Fails, saying why, unless uploads can be deleted here.
    #[doc(hidden)]
    async fn check_prune(&self) -> Result<()> {
        Err(Error::deletes_no_uploads())
    }

    /// Fails, saying why, if the store shows that its servers may keep their locks elsewhere.
    #[doc(hidden)]
    async fn check_servers_lock_here(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the upload, or without one the whole store, is that of a server whose locks this
    /// view does not show.
    #[doc(hidden)]
    async fn blind_spot(&self, _id: Option<&UploadId>) -> Result<Option<BlindSpot>> {
        Ok(None)
    }

    /// What keeps servers from writing the upload's lock, if anything can be seen to.
    async fn trouble(&self, _id: &UploadId) -> Result<Option<Trouble>> {
        Ok(None)
    }

    /// The mechanism's own checks for `doctor`.
    async fn checks(&self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }
}

/// A store that can also be changed.
#[async_trait]
pub trait LockStore: LockView {
    /// Tries once to lock an upload as a server would, taking over an expired lock.
    async fn try_acquire(&self, id: &UploadId) -> Outcome<Box<dyn HeldLock>>;

    /// Writes the upload's stop signal.
    async fn request_stop(&self, id: &UploadId) -> Result<()>;

    /// Removes the upload's stop signal, if it has one.
    async fn clear_stop(&self, id: &UploadId) -> Result<()>;

    /// Removes an artifact if the permit still covers it.
    async fn remove(&self, permit: &Permit) -> Result<Removal>;

    /// [`remove`](Self::remove) for up to [`Profile::batch`] permits, with a result for each.
    async fn remove_all(&self, permits: &[Permit]) -> Vec<Result<Removal>> {
        let mut results = Vec::with_capacity(permits.len());
        for permit in permits {
            results.push(self.remove(permit).await);
        }
        results
    }

    /// Teaches [`LockView::clock`] the store's time. That may take a write.
    async fn learn_clock(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the removal of `artifact` is guarded against a server that takes it over at that
    /// moment. Finding out may take a write.
    async fn guards_removal(&self, _artifact: &Artifact) -> Result<bool> {
        Ok(true)
    }

    /// Whether taking a lock is guarded against a server that takes it at the same moment.
    async fn guards_takeover(&self) -> Result<bool> {
        Ok(true)
    }

    /// Fails with [`ErrorKind::Unsupported`], saying why, if the store itself would delete the lock
    /// of one of these uploads before `until`.
    async fn check_locks_last(&self, _ids: &[UploadId], _until: Timestamp) -> Result<()> {
        Ok(())
    }

    /// The mechanism's own checks for `doctor --probe`, on scratch names that it removes.
    async fn probe(&self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// Fails with [`ErrorKind::Unsupported`], saying why, if the store cannot give such a hold.
    async fn check_hold(&self, mode: Mode, durable: bool) -> Result<()> {
        match (mode, durable) {
            (Mode::Write, false) => Ok(()),
            _ => Err(Error::records_no_owners()),
        }
    }

    /// Tries once to add `owner`, who has a session, to the upload's holders.
    async fn try_hold(&self, id: &UploadId, _owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        self.try_acquire(id).await
    }

    /// Tries once to put `owner`, who was refused, in line for the upload, so that operators who
    /// ask later do not get in first. The place lasts until the owner's session ends, unless it is
    /// renewed. `None` if there is no line to stand in, as behind a server.
    async fn try_queue(&self, _id: &UploadId, _owner: &Owner) -> Result<Option<Box<dyn HeldLock>>> {
        Ok(None)
    }

    /// Changes the owners that the upload's lock records.
    async fn change_owners(&self, _id: &UploadId, _change: &OwnerChange) -> Outcome {
        Err(Error::records_no_owners())
    }

    /// Deletes an upload if the permit still covers it and no request uses it. If this is killed
    /// at any step, a later prune must be able to finish the deletion or put the upload back.
    #[doc(hidden)]
    async fn prune(&self, _permit: &PrunePermit) -> Result<Removal> {
        Err(Error::deletes_no_uploads())
    }

    /// Puts back an upload that a killed prune has left set aside.
    #[doc(hidden)]
    async fn put_back(&self, _id: &UploadId) -> Result<()> {
        Err(Error::deletes_no_uploads())
    }
}

/// A lock that we have. Dropping it is a crash: nothing is released that the kernel does not.
#[async_trait]
pub trait HeldLock: Send {
    /// Whether it runs out after [`Timing::lease`](crate::lock::Timing::lease) unless it is
    /// renewed. Otherwise it lasts as long as this process.
    fn expires(&self) -> bool {
        true
    }

    /// The open files on which the lock rests, if any. Another process that has them open keeps
    /// the lock standing when this one dies.
    fn files(&self) -> Vec<Arc<File>> {
        Vec::new()
    }

    /// Checks that the lock is still ours, and extends it. The engine retries
    /// [`Refusal::Busy`]; any other refusal means that the lock is lost.
    async fn renew(&mut self) -> Outcome;

    /// Checks that the lock is still ours, and gives it up. The engine retries [`Refusal::Busy`].
    async fn release(&mut self) -> Outcome;
}

/// Returns the refusal of an [`Outcome`]'s inner result, or goes on with its value.
macro_rules! granted {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(refusal) => return Ok(Err(refusal)),
        }
    };
}
pub(crate) use granted;
