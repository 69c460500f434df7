//! Reads S3 objects, and writes and deletes stop signals. A stop signal is an empty object that
//! asks the holder of a lock to release it.
//!
//! We describe each object as an `Artifact`, which has the object's name, time and ETag. Its
//! `Evidence` says what we found in the object's content, for example a lease (a lock that expires
//! unless its holder renews it).

use futures::{Stream, StreamExt, TryStreamExt, future, stream};

use super::S3Store;
use crate::lock::{Artifact, Evidence, Kind, Lease, Mechanism, UploadInfo};
use crate::providers::bucket::paged;
use crate::providers::java;
use crate::providers::java::objects::{Keys, Objects, SAMPLE, Sampled};
use crate::providers::java::sighting::looks_like_a_lease;
use crate::providers::java::signals::ObjectStore;
use crate::providers::s3::client::{Condition, Listed, Write};
use crate::store::{Depth, Error, Outage, Result, Scan};

/// The largest number of artifacts that a scan returns in one batch.
const BATCH: usize = 256;

impl S3Store {
    /// Returns the object's key without the lock prefix.
    fn name_of<'a>(&self, listed: &'a Listed) -> &'a str {
        listed.key.strip_prefix(&self.profile.root).unwrap_or(&listed.key)
    }

    /// Builds the artifact for an object from its listing entry and the `evidence` about its
    /// content.
    fn artifact(&self, listed: Listed, evidence: Evidence) -> Artifact {
        let name = self.name_of(&listed);
        let mut artifact = Artifact::new(name, evidence, self.clock.earliest());
        if let Some((id, kind)) = java::parse_key(name) {
            artifact = artifact.of(id, kind, Mechanism::S3);
        }
        artifact.written_at = listed.modified;
        artifact.version = listed.etag;
        artifact
    }

    /// Classifies an object from its listing entry alone, which saves a request. Returns `None` if
    /// the object must be read.
    fn listed_evidence(&self, listed: &Listed, depth: Depth) -> Option<Evidence> {
        let name = self.name_of(listed);
        let kind = java::parse_key(name).map(|(_, kind)| kind);
        if matches!(kind, None | Some(Kind::Stop)) {
            // For a stop signal or an unknown name, we need to know at most whether the object is
            // empty.
            return Some(evidence(name, (listed.size == 0).then_some(&[])));
        }
        if listed.size > Lease::MAX_BYTES as u64 {
            return Some(evidence(name, None));
        }
        // The `sweep` command removes only stale (abandoned) locks, so its scan can skip a lock
        // that is too new to be stale.
        let (Some(Kind::Lock), Depth::Sweepable(policy)) = (kind, depth) else { return None };
        let may_be_stale = policy.may_be_stale(listed.modified?, self.clock.earliest());
        (!may_be_stale).then_some(Evidence::Skipped)
    }

    /// Turns a listing entry into an artifact, and reads the object if necessary.
    ///
    /// Returns a pair. The first part is the artifact, or `None` if the object no longer exists.
    /// The second part is the error if the read failed. In that case the artifact is marked as
    /// unreadable.
    async fn resolve(self, listed: Listed, depth: Depth) -> Result<(Option<Artifact>, Result<()>)> {
        if let Some(evidence) = self.listed_evidence(&listed, depth) {
            return Ok((Some(self.artifact(listed, evidence)), Ok(())));
        }
        // The read runs in its own task. Otherwise it would pause, and could time out, whenever the
        // caller is too busy to take the next result of the scan.
        let read = async move {
            match self.read(self.name_of(&listed)).await {
                Ok(mut found) => {
                    if let Some(artifact) = &mut found {
                        // A GET reply has the time in whole seconds. A listing may be more precise.
                        artifact.written_at = artifact.written_at.max(listed.modified);
                    }
                    (found, Ok(()))
                }
                Err(error) => {
                    let evidence = Evidence::Unreadable(error.cause().to_string());
                    (Some(self.artifact(listed, evidence)), Err(error))
                }
            }
        };
        Ok(tokio::spawn(read).await?)
    }

    /// Lists all objects below `prefix`, as a stream of pages.
    pub(super) fn pages(&self, prefix: String) -> impl Stream<Item = Result<Vec<Listed>>> + use<> {
        let bucket = self.bucket.clone();
        paged(move |token| {
            let bucket = bucket.clone();
            let prefix = prefix.clone();
            async move {
                bucket.list(&prefix, token.as_deref()).await.map(|page| (page.objects, page.next))
            }
        })
    }

    /// Scans all objects below the lock prefix. An object that cannot be read is reported as
    /// unreadable, but the scan fails if the errors show an outage of the store.
    pub(super) fn scan_prefix(self, depth: Depth) -> Scan {
        let concurrency = self.profile.concurrency;
        let mut outage = Outage::default();
        let root = self.profile.root.clone();
        self.pages(root.clone())
            .map_ok(|objects| stream::iter(objects).map(Ok::<_, Error>))
            .try_flatten()
            // Skip the empty object that web consoles create to represent a "folder".
            .try_filter(move |listed| future::ready(listed.key != root))
            .map(move |listed| {
                let store = self.clone();
                async move { store.resolve(listed?, depth).await }
            })
            .buffered(concurrency)
            .map(move |resolved| {
                let (artifact, read) = resolved?;
                outage.record(read.as_ref().err());
                // After too many unanswered reads in a row, return the error instead of the
                // artifact.
                outage.cause().cloned().map_or(Ok(artifact), Err)
            })
            .ready_chunks(BATCH)
            .flat_map(|chunk| {
                // Return the artifacts of this batch first, and then its first error, if any.
                let failure = chunk.iter().find_map(|item| item.as_ref().err().cloned());
                let artifacts = chunk.into_iter().flatten().flatten().collect();
                stream::iter([Ok(artifacts)].into_iter().chain(failure.map(Err)))
            })
            .boxed()
    }
}

impl Objects for S3Store {
    /// Lists one page of the keys below `prefix`. Returns the keys and the token for the next page.
    async fn keys(&self, prefix: &str, token: Option<String>) -> Result<Keys> {
        let page = self.bucket.list(prefix, token.as_deref()).await?;
        Ok((page.objects.into_iter().map(|object| object.key).collect(), page.next))
    }

    async fn sample(&self, prefix: &str) -> Result<Vec<Sampled>> {
        let is_one_level = false;
        let keys = self.bucket.first_names(prefix, SAMPLE, is_one_level).await?;
        Ok(keys.into_iter().map(|key| Sampled { key, info: None }).collect())
    }

    async fn level(&self, prefix: &str) -> Result<Vec<String>> {
        let is_one_level = true;
        self.bucket.first_names(prefix, SAMPLE, is_one_level).await
    }

    async fn content(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.bucket.get(key, UploadInfo::MAX_BYTES).await?.and_then(|object| object.body))
    }
}

impl ObjectStore for S3Store {
    async fn read(&self, name: &str) -> Result<Option<Artifact>> {
        let object = self.bucket.get(&self.key(name), Lease::MAX_BYTES).await?;
        Ok(object.map(|object| {
            let evidence = evidence(name, object.body.as_deref());
            self.artifact(object.listed, evidence)
        }))
    }

    async fn put_signal(&self, name: &str) -> Result<()> {
        self.bucket.put(&self.key(name), Vec::new(), Condition::Always).await.map(drop)
    }

    /// Deletes a stop signal. Uses If-Match if the store is known to enforce that condition,
    /// because a bucket's policy may forbid unconditional deletes.
    async fn delete_signal(&self, signal: &Artifact) -> Result<()> {
        let written = match self.conditions.last().and_then(|honoured| honoured.delete) {
            Some(_) => self.if_unchanged(signal, Write::Delete).await,
            None => self.bucket.delete(&self.key(&signal.name), Condition::Always).await,
        };
        written.map(drop)
    }
}

/// Classifies an object by its name and content. It can be a lease, a lease in an unknown format
/// (`NotUnderstood`), or a stop signal or mutex (`Marker`). It is `Foreign` if no server wrote it.
/// `body` is `None` if the object is too large to have been written by a server.
fn evidence(name: &str, body: Option<&[u8]>) -> Evidence {
    let kind = java::parse_key(name).map(|(_, kind)| kind);
    // An object that no server wrote blocks an upload if it has the name of that upload's lock.
    let blocks = kind == Some(Kind::Lock);
    let foreign = |what| Evidence::Foreign { what, blocks };
    match (kind, body) {
        (Some(Kind::Lock), _) => match body.map(Evidence::of_lease) {
            Some(Evidence::Lease(lease))
                if lease.holder.is_some() && lease.expires_at.is_some() =>
            {
                Evidence::Lease(lease)
            }
            Some(Evidence::Lease(_) | Evidence::NotUnderstood)
                if body.is_some_and(looks_like_a_lease) =>
            {
                Evidence::NotUnderstood
            }
            _ => foreign("an object that is not a lease"),
        },
        (Some(Kind::Stop), Some([])) => Evidence::Marker,
        // A server writes the current time into its mutex, as one or more digits.
        (Some(Kind::Mutex), Some(time @ [_, ..])) if time.iter().all(u8::is_ascii_digit) => {
            Evidence::Marker
        }
        (Some(_), _) => foreign("an object whose content is not what servers write"),
        (None, _) => foreign("not a name that servers use"),
    }
}
