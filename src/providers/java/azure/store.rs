//! The Azure store. It implements the traits in `crate::store`. It converts each blob below the
//! lock prefix (the common start of all lock names) into an `Artifact`. An artifact describes a
//! blob at one moment. A lease is Azure's lock on a blob, and normally expires.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use super::blob::{self, Blob, LOCK, STOP};
use super::provider;
use super::sdk::{Container, Declined, Expect};
use super::settings::AzureSettings;
use crate::lock::{
    Artifact, BlobLease, BlobState, Evidence, InfoDamage, Kind, Mechanism, OwnerChange, OwnerList,
    Permit, Upload, UploadId, UploadInfo, name,
};
use crate::providers::bucket::paged;
use crate::providers::java::objects::{self, Keys, Objects, SAMPLE, Sampled};
use crate::providers::java::signals::{ObjectStore, SignalObjects};
use crate::providers::java::survey::{Surveyed, survey};
use crate::providers::java::{self, info};
use crate::store::{
    Address, Batches, Check, Depth, Diagnostics, Error, HeldLock, LockStore, LockView, Options,
    Outcome, Profile, Removal, Result, Scan, SharedHolds, Store, StoreClock, Taker, Uploads,
};

const CONCURRENCY: usize = 32;

/// The locks and uploads of tus-java-server in one Azure blob container.
#[derive(Clone)]
pub(super) struct AzureStore {
    pub container: Arc<Container>,
    pub profile: Arc<Profile>,
    pub clock: StoreClock,
    /// The prefix of the blobs that contain the uploads' info.
    pub metadata_root: Arc<str>,
}

impl AzureStore {
    /// Creates the store for the container and the lock prefix in `address`. No request is sent
    /// yet.
    pub(super) fn connect(address: &Address, options: &Options) -> Result<Self> {
        let (container, prefix) = address.require_bucket()?;
        let settings = AzureSettings::parse(options)?;
        let mut profile =
            Profile::new(&provider::SERVER, address.to_string(), CONCURRENCY, options);
        crate::providers::java::name_the_store(&mut profile);
        profile.root = prefix.into();
        profile.has_silent_handover = true;
        profile.holds_outlive_expiry = true;
        profile.timing.lease = lease_length(profile.timing.lease);
        let clock = options.clock();
        let container = Arc::new(Container::connect(container, &settings, clock.clone())?);
        let metadata_root = objects::metadata_root(&options.settings);
        Ok(Self { container, profile: Arc::new(profile), clock, metadata_root })
    }

    /// Finds out which server uses the store, and where that server's uploads are.
    pub async fn identified(mut self, options: &Options) -> Result<Self> {
        let Surveyed { identity, metadata_root, .. } =
            survey(&self, "blob-leases", options).await?;
        Arc::make_mut(&mut self.profile).identity = identity;
        Ok(Self { metadata_root, ..self })
    }

    /// Wraps `self` in a [`Store`], and registers the optional features that Azure supports.
    pub fn into_store(self) -> Store {
        Store::new(self.clone())
            .with_stop_signals(SignalObjects(self.clone()))
            .with_shared_holds(self.clone())
            .with_uploads(self.clone())
            .with_diagnostics(self)
    }

    /// Returns the full name of the blob `name` below the lock prefix.
    pub fn blob_name(&self, name: &str) -> String {
        [&self.profile.root, name].concat()
    }

    /// Converts a blob into an artifact. A leased blob may have an owner list, which names the
    /// operators who hold the lock. We then send one request to check that the list belongs to the
    /// current lease. Returns `None` if that request shows that the blob no longer exists.
    pub async fn artifact(&self, mut blob: Blob) -> Result<Option<Artifact>> {
        let name = blob.name.strip_prefix(&self.profile.root).unwrap_or(&blob.name);
        let parsed =
            java::parse_key(name).filter(|(_, kind)| *kind != Kind::Mutex && !blob.is_encoded);
        let is_taken = matches!(blob.state, Some(BlobState::Leased | BlobState::Breaking));
        // A "foreign" blob is one that no server wrote. It still blocks an upload if it has the
        // name of that upload's lock.
        let blocks = matches!(parsed, Some((_, Kind::Lock)));
        let foreign = |what| Evidence::Foreign { what, blocks };

        let evidence = match (parsed.as_ref().map(|(_, kind)| kind), blob.state) {
            (None, _) => foreign("not a name that servers use"),
            (Some(Kind::Stop), _) if blob.has(STOP) => Evidence::Marker,
            // A server leases any blob with this name, so a leased blob is always a lock. A blob
            // without a lease is a lock only if it has the content that servers write.
            (Some(Kind::Lock), Some(state)) if is_taken || blob.has(LOCK) => {
                let mut owner_list = blob.owner_list.take().filter(|_| state == BlobState::Leased);
                // A blob keeps its metadata when its lease ends, so the owner list may belong to an
                // earlier lease. Check that its lease id is still the current one.
                if let Some(lease) = owner_list.as_ref().map(OwnerList::lease_id) {
                    match self.container.properties(&blob.name, Some(lease)).await? {
                        Ok(_) => {}
                        Err(Declined::Conflict) => owner_list = None,
                        Err(Declined::Missing) => return Ok(None),
                    }
                }
                let owner_list = owner_list.map(Box::new);
                Evidence::Blob(BlobLease { state, infinite: blob.is_infinite, owner_list })
            }
            (Some(Kind::Lock), None) => Evidence::Unreadable("its lease state is not known".into()),
            (Some(_), _) => foreign("a blob whose content is not what servers write"),
        };
        let mut artifact = Artifact::new(name, evidence, self.clock.earliest());
        if let Some((id, kind)) = parsed {
            artifact = artifact.of(id, kind, Mechanism::Azure);
        }
        artifact.written_at = blob.modified;
        artifact.version = blob.etag;
        Ok(Some(artifact))
    }

    /// Lists one page of the blobs below `prefix`. Returns the blobs, and the continuation marker
    /// for the next page. Fails if the service repeats `marker`, because the listing would never
    /// end.
    async fn page(
        &self,
        prefix: &str,
        marker: Option<String>,
    ) -> Result<(Vec<Blob>, Option<String>)> {
        let xml = self.container.list(prefix, marker.clone()).await?;
        let page = blob::parse_page(&xml).filter(|(_, next)| next.is_none() || *next != marker);
        page.ok_or_else(|| Error::broken_listing(&self.profile.address))
    }

    /// Lists one page below the lock prefix. Returns its blobs as artifacts, and the continuation
    /// marker for the next page.
    async fn list(self, marker: Option<String>) -> Result<(Vec<Artifact>, Option<String>)> {
        let (blobs, next) = self.page(&self.profile.root, marker).await?;
        let artifacts = futures::stream::iter(blobs).map(|blob| self.artifact(blob));
        let found: Vec<_> = artifacts.buffered(self.profile.concurrency).try_collect().await?;
        Ok((found.into_iter().flatten().collect(), next))
    }
}

impl Objects for AzureStore {
    async fn keys(&self, prefix: &str, marker: Option<String>) -> Result<Keys> {
        let (blobs, next) = self.page(prefix, marker).await?;
        Ok((blobs.into_iter().filter(|it| !it.is_encoded).map(|it| it.name).collect(), next))
    }

    async fn sample(&self, prefix: &str) -> Result<Vec<Sampled>> {
        let is_one_level = false;
        let xml = self.container.list_first(prefix, SAMPLE, is_one_level).await?;
        let (blobs, _) =
            blob::parse_page(&xml).ok_or_else(|| Error::broken_listing(&self.profile.address))?;
        Ok(blobs
            .into_iter()
            .map(|blob| Sampled { key: blob.name, info: blob.upload_info })
            .collect())
    }

    async fn level(&self, prefix: &str) -> Result<Vec<String>> {
        let is_one_level = true;
        let xml = self.container.list_first(prefix, SAMPLE, is_one_level).await?;
        blob::parse_names(&xml).ok_or_else(|| Error::broken_listing(&self.profile.address))
    }

    async fn content(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.container.content(name).await?.ok().map(Into::into))
    }
}

impl ObjectStore for AzureStore {
    async fn read(&self, name: &str) -> Result<Option<Artifact>> {
        match self.container.properties(&self.blob_name(name), None).await? {
            Ok(blob) => self.artifact(blob).await,
            Err(_) => Ok(None),
        }
    }

    async fn put_signal(&self, name: &str) -> Result<()> {
        let overwrite = true;
        self.container.put(&self.blob_name(name), STOP.text, overwrite).await.map(drop)
    }

    async fn delete_signal(&self, signal: &Artifact) -> Result<()> {
        self.container.delete(&self.blob_name(&signal.name), Expect::default()).await.map(drop)
    }
}

#[async_trait]
impl LockView for AzureStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    /// Lists every blob below the lock prefix. The listing is the same for every depth.
    fn scan(&self, _depth: Depth) -> Scan {
        let store = self.clone();
        paged(move |marker| store.clone().list(marker)).boxed()
    }

    /// Reads the upload's lock blob and its stop signal (the blob that asks the holder to release
    /// the lock), and returns those that exist.
    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let lock_name = name::lock(id);
        let stop_name = name::stop(id);
        let (lock, stop) = futures::try_join!(self.read(&lock_name), self.read(&stop_name))?;
        if lock.is_none() && stop.is_none() {
            // Some services answer a HEAD in the same way for a missing container and a missing
            // blob. So we also request a listing, which fails if the container is missing.
            self.container.list(&self.blob_name(&lock_name), None).await?;
        }
        Ok(lock.into_iter().chain(stop).collect())
    }
}

#[async_trait]
impl LockStore for AzureStore {
    async fn try_acquire(&self, id: &UploadId, _taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        self.acquire_lease(id).await
    }

    /// Deletes the blob named in `permit`, unless it has changed since we decided to remove it. A
    /// forced removal does not ask the lock's holder. If the removal is forced and a server has the
    /// lease, tells Azure to end ("break") that lease instead.
    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        let to_remove = permit.artifact();
        let name = self.blob_name(&to_remove.name);
        // If operators hold the lock, their owner list gives us the lease id, and we send that id
        // with the delete. This is safer than breaking the lease: the delete fails if a server has
        // taken the lock in the meantime.
        let lease = to_remove.owner_list().map(|owner_list| owner_list.lease_id());
        let is_taken = matches!(
            to_remove.evidence,
            Evidence::Blob(BlobLease { state: BlobState::Leased | BlobState::Breaking, .. })
        );
        if is_taken && lease.is_none() && permit.is_forced() {
            // Breaking a lease affects whoever has it at that moment, so first check that the blob
            // is unchanged.
            return match self.read(&to_remove.name).await? {
                None => Ok(Removal::Gone),
                Some(fresh) if !permit.covers(&fresh) => Ok(Removal::Changed),
                Some(_) => self.break_lease(&name).await,
            };
        }
        let expect = Expect { lease, etag: Some(&to_remove.version) };
        Ok(match self.container.delete(&name, expect).await? {
            Ok(()) => Removal::Removed,
            Err(Declined::Missing) => Removal::Gone,
            Err(Declined::Conflict) if self.read(&to_remove.name).await?.is_none() => Removal::Gone,
            Err(Declined::Conflict) => Removal::Changed,
        })
    }

    /// Sends a cheap request if we need the store's time. The reply's `Date` header gives that
    /// time.
    async fn learn_clock(&self) -> Result<()> {
        if self.clock.needs_the_stores_time() {
            self.container.ping(&self.profile.root).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl SharedHolds for AzureStore {
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.amend(id, change).await
    }
}

#[async_trait]
impl Uploads for AzureStore {
    /// Reads the upload's info blob, or returns `None` if there is none. `last_bytes_at` stays
    /// unknown: an unfinished upload's data is in uncommitted blocks, which have no timestamps.
    async fn upload(&self, id: &UploadId) -> Result<Option<Upload>> {
        let name = format!("{}{id}.info", self.metadata_root);
        let Ok(blob) = self.container.properties(&name, None).await? else { return Ok(None) };
        let info = match blob.size {
            Some(0) => Err(InfoDamage::Empty),
            Some(size) if size <= UploadInfo::MAX_BYTES as u64 => {
                let Ok(content) = self.container.content(&name).await? else { return Ok(None) };
                info::parse(&content)
            }
            _ => Err(InfoDamage::Oversized),
        };
        Ok(Some(Upload { info_written_at: blob.modified, ..Upload::new(info) }))
    }

    fn upload_ids(&self, start: &str) -> Batches<UploadId> {
        objects::upload_ids(self, &self.metadata_root, start)
    }
}

#[async_trait]
impl Diagnostics for AzureStore {
    /// Runs the `doctor` checks that do not write to the container.
    async fn checks(&self) -> Result<Vec<Check>> {
        let setting = "Azure's leases need no setting. Sweep regularly: older servers leave a blob for each upload.";
        let credentials = format!("requests are authorised by {}", self.container.source);
        Ok(vec![Check::pass("credentials", credentials).with_setting(setting)])
    }

    /// Runs the `doctor --probe` check, which leases and deletes a temporary blob.
    async fn probe(&self) -> Result<Vec<Check>> {
        Ok(vec![self.lease_check().await?])
    }
}

/// Adjusts a lease length to what Azure accepts: whole seconds, from 15 to 60.
pub(super) fn lease_length(wanted: Duration) -> Duration {
    Duration::from_secs(wanted.as_secs().clamp(15, 60))
}
