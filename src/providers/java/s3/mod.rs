//! tus-java-server's locks on S3. An upload can have three objects:
//!
//! `<prefix><id>.lock` is the lease, a lock that expires unless its holder renews it.
//! `<prefix><id>.stop` is the stop signal, which asks the holder to release the lock.
//! `<prefix><id>.mutex` is held for a short time by a process that removes or replaces the lease.

mod checks;
mod condition_checks;
mod conditions;
mod delete_guard;
mod expiry;
mod lease;
mod mutex;
mod probe;
mod provider;
mod read;
mod removal;
mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;

use self::conditions::KnownConditions;
use self::delete_guard::KnownDeleteGuard;
pub use self::provider::S3;
pub use self::settings::Conditions;
use super::signals::{ObjectStore, SignalObjects};
use super::survey::{Surveyed, survey};
use super::{info, objects};
use crate::lock::{
    Artifact, InfoDamage, Kind, Mode, OwnerChange, Permit, Timestamp, Upload, UploadId, UploadInfo,
    name,
};
use crate::providers::s3::client::Bucket;
use crate::store::{
    Address, Applicant, Batches, Check, Depth, Diagnostics, Error, ErrorKind, HeldLock, LeaseStore,
    LockStore, LockView, Options, Outcome, Profile, Removal, Result, Scan, SharedHolds, Store,
    StoreClock, Taker, Uploads,
};

/// The default number of requests that we send at the same time.
const CONCURRENCY: usize = 32;

/// The locks and uploads of tus-java-server in one S3 bucket.
#[derive(Clone)]
pub struct S3Store {
    bucket: Arc<dyn Bucket>,
    profile: Arc<Profile>,
    clock: StoreClock,
    /// The key prefix of the uploads' info objects.
    metadata_root: Arc<str>,
    /// What we know about the conditional requests that the store honours (really enforces).
    conditions: Arc<KnownConditions>,
    /// What we know about other ways to delete safely, if the store ignores DELETE If-Match.
    delete_guard: Arc<KnownDeleteGuard>,
    /// The result of `doctor`'s credentials check. `None` for a simulated bucket.
    credentials: Option<Arc<Check>>,
}

impl S3Store {
    /// Always fails, because this build has no S3 support.
    #[cfg(not(feature = "s3"))]
    pub async fn connect(_: &Address, _: &Options) -> Result<Self> {
        Err(crate::providers::bucket::missing_feature("s3"))
    }

    /// Opens the store at `address` on a real S3 service.
    #[cfg(feature = "s3")]
    pub async fn connect(address: &Address, options: &Options) -> Result<Self> {
        let (name, prefix) = address.require_bucket()?;
        let clock = options.clock();
        let bucket = crate::providers::s3::AwsBucket::connect(name, options, clock.clone());
        let bucket = Arc::new(bucket.await?);
        let credentials = Some(Arc::new(bucket.check_credentials()));
        Ok(Self { credentials, ..Self::new(bucket, address.to_string(), prefix, options, clock) })
    }

    /// Creates a store on `bucket`, which may be real or simulated. The locks are below `prefix`,
    /// and `address` names the store in messages.
    pub fn new(
        bucket: Arc<dyn Bucket>,
        address: String,
        prefix: &str,
        options: &Options,
        clock: StoreClock,
    ) -> Self {
        let mut profile = Profile::new(&provider::SERVER, address, CONCURRENCY, options);
        super::name_the_store(&mut profile);
        profile.root = prefix.into();
        profile.holder_can_return = true;
        profile.renews_under_a_mutex = true;
        let configured = Conditions::parse(&options.settings);
        let conditions = Arc::new(KnownConditions::new(configured));
        let metadata_root = objects::metadata_root(&options.settings);
        Self {
            bucket,
            profile: Arc::new(profile),
            clock,
            metadata_root,
            conditions,
            delete_guard: Arc::new(KnownDeleteGuard::new(configured)),
            credentials: None,
        }
    }

    /// Finds out which server uses the store, and where that server's uploads are.
    async fn identified(mut self, options: &Options) -> Result<Self> {
        let Surveyed { identity, metadata_root, foreign_info } =
            survey(&self, "leases", options).await?;
        let profile = Arc::make_mut(&mut self.profile);
        (profile.identity, profile.foreign_info) = (identity, foreign_info);
        Ok(Self { metadata_root, ..self })
    }

    /// Wraps `self` in a [`Store`], and registers the optional features that S3 supports.
    pub fn into_store(self) -> Store {
        Store::new(self.clone())
            .with_stop_signals(SignalObjects(self.clone()))
            .with_shared_holds(self.clone())
            .with_uploads(self.clone())
            .with_diagnostics(self)
    }

    /// Returns the full key of the object `name` below the lock prefix.
    fn key(&self, name: &str) -> String {
        [&self.profile.root, name].concat()
    }

    /// Removes a stop signal, unless a server has written the signal again since we read it.
    /// `permit` names the signal, and records our decision that it may be removed.
    ///
    /// All signals have the same ETag, so If-Match cannot detect a rewrite, and we compare the
    /// write times instead. A signal that is rewritten between our read and our delete is lost
    /// until the waiting server writes it again.
    async fn remove_stop_signal(&self, permit: &Permit) -> Result<Removal> {
        let earlier = permit.artifact();
        // Compare whole seconds, because the reply to a GET has no more precise time.
        let seconds = |artifact: &Artifact| artifact.written_at.map(|time| time.millis() / 1000);
        Ok(match self.read(&earlier.name).await? {
            None => Removal::Gone,
            Some(fresh) if permit.covers(&fresh) && seconds(&fresh) <= seconds(earlier) => {
                self.delete_signal(&fresh).await?;
                Removal::Removed
            }
            Some(_) => Removal::Changed,
        })
    }
}

#[async_trait]
impl LockView for S3Store {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    fn scan(&self, depth: Depth) -> Scan {
        self.clone().scan_prefix(depth)
    }

    /// Reads the upload's lease, stop signal and mutex, and returns those that exist.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let names = [name::lock(id), name::stop(id), name::mutex(id)];
        let found = futures::future::try_join_all(names.iter().map(|name| self.read(name))).await?;
        Ok(found.into_iter().flatten().collect())
    }
}

#[async_trait]
impl LockStore for S3Store {
    async fn try_acquire(&self, id: &UploadId, _taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        self.acquire_lease(id, self.clock.node()).await
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        match permit.artifact().kind {
            Kind::Stop => self.remove_stop_signal(permit).await,
            _ => self.remove_lock_or_mutex(permit).await,
        }
    }

    /// Sends a cheap request if we need the store's time. The reply's `Date` header gives that
    /// time.
    async fn learn_clock(&self) -> Result<()> {
        if self.clock.needs_the_stores_time() {
            self.bucket.ping(&self.profile.root).await?;
        }
        Ok(())
    }

    /// Whether the store can delete a lease without the risk of deleting a newer one. That needs
    /// DELETE If-Match, or one of the methods in the module `delete_guard`.
    async fn guards_removal(&self) -> Result<bool> {
        Ok(self.freshly_honoured().await?.delete.is_some() || self.delete_guard().await?.is_some())
    }

    /// Whether the store can create and replace a lease conditionally, so that two processes cannot
    /// both take the same lock.
    async fn guards_takeover(&self) -> Result<bool> {
        Ok(self.honoured().await?.guards_every_put())
    }
}

#[async_trait]
impl SharedHolds for S3Store {
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.change_lease_owners(id, change, self.clock.node()).await
    }

    /// Fails if `mode` lets several operators share one lease, and the store lacks the conditional
    /// writes that make sharing safe. `Mode::Write` gives the lease to only one operator, so it is
    /// always allowed.
    async fn check_mode(&self, mode: Mode, _is_durable: bool) -> Result<()> {
        // `freshly_honoured` may test the store's conditional requests. We call it now, even in
        // write mode, because the test takes many requests. If it ran after we took the lease, it
        // would use up part of the time until the lease expires.
        if self.freshly_honoured().await?.guards_every_put() || mode == Mode::Write {
            return Ok(());
        }
        let why = "this S3 store ignores conditional writes, or some kinds of them, so owners could not share a lease safely";
        Err(Error::new(ErrorKind::Unsupported, why)
            .with_hint("use --mode write, with --best-effort"))
    }

    /// Fails if a lifecycle rule of the bucket would delete the lock of one of `ids` before
    /// `until`.
    async fn check_locks_last(&self, ids: &[UploadId], until: Timestamp) -> Result<()> {
        self.check_expiry(ids, until).await
    }

    /// Adds `applicant` to the queue of operators who wait for the upload's lock. Returns `None` if
    /// there is no queue, or if the store lacks conditional writes.
    async fn try_queue(&self, applicant: Applicant) -> Result<Option<Box<dyn HeldLock>>> {
        // The queue is stored in the lease. Without conditional writes, joining it could overwrite
        // a change that an owner has just made.
        if !self.honoured().await?.guards_every_put() {
            return Ok(None);
        }
        applicant.queue().await
    }
}

#[async_trait]
impl Uploads for S3Store {
    /// Reads the upload's info object, or returns `None` if there is none.
    ///
    /// A server collects bytes into parts of several megabytes before it stores them. So
    /// `last_bytes_at` changes only when a whole part arrives.
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let key = |suffix| format!("{}{id}.{suffix}", self.metadata_root);
        let Some(info) = self.bucket.get(&key("info"), UploadInfo::MAX_BYTES).await? else {
            return Ok(None);
        };
        // Find the latest modification time of the info object and the upload's parts.
        let last_write =
            self.pages(key("part")).try_fold(info.listed.modified, |latest, page| async move {
                Ok(page.iter().fold(latest, |latest, part| latest.max(part.modified)))
            });
        let parsed = info.body.ok_or(InfoDamage::Oversized).and_then(|body| info::parse(&body));
        Ok(Some(Upload {
            last_bytes_at: last_write.await.ok().flatten(),
            info_written_at: info.listed.modified,
            ..Upload::new(parsed)
        }))
    }

    fn upload_ids(&self, start: &str) -> Batches<UploadId> {
        objects::upload_ids(self, &self.metadata_root, start)
    }
}

#[async_trait]
impl Diagnostics for S3Store {
    async fn checks(&self) -> Result<Vec<Check>> {
        Ok(self.read_only_checks().await)
    }

    /// Runs the `doctor --probe` checks, which write temporary objects to the bucket.
    async fn probe(&self) -> Result<Vec<Check>> {
        self.condition_checks().await
    }
}
