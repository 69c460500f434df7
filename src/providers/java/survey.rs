//! Finds out whether a prefix in a bucket or container has the locks of tus-java-server.
//!
//! That server deletes a lease when its request ends. So the right prefix is often as empty as a
//! wrong one, and we must also look at the prefixes around it. We look in three rounds, and stop
//! after the first round that decides. Each round has a fixed number of requests.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use super::objects::{METADATA_PREFIX, Objects, SAMPLE, metadata_root};
use super::sighting::{Contents, Sighting, look_at};
use crate::lock::{Identity, Known, Locking, MissingEvidence, Remedy};
use crate::providers::ALLOW_EMPTY;
use crate::store::{ErrorKind, InfoObject, Options, Purpose, Result};

/// How many other prefixes we look into, if the prefixes nearby show no server.
const MAX_DISTANT_PREFIXES: usize = 12;
/// The names under which the server keeps its locks and its info files by default.
const LOCKS: &str = "locks/";
const METADATA: &str = "metadata/";

/// The result of a survey.
pub struct Surveyed {
    pub identity: Identity,
    /// The prefix of the uploads' info files.
    pub metadata_root: Arc<str>,
    /// The object that shows that another server uses the store.
    pub foreign_info: Option<InfoObject>,
}

/// Identifies the server of `store`. `kind` names the kind of lock that it has, such as `leases`.
pub async fn survey(
    store: &impl Objects,
    kind: &'static str,
    options: &Options,
) -> Result<Surveyed> {
    let root = store.profile().root.as_str();
    let mut survey = Survey {
        store,
        kind,
        root,
        parent: parent_of(root),
        metadata: metadata_root(&options.settings).to_string(),
        is_metadata_stated: options.settings.get(&METADATA_PREFIX).is_some(),
        allows_empty: options.settings.is_on(&ALLOW_EMPTY),
        seen: Vec::new(),
        has_skipped_neighbours: false,
        locks_of_our_uploads: Vec::new(),
    };
    let identity = if options.purpose == Purpose::Scratch {
        survey.as_stated("it is our own scratch prefix")
    } else {
        survey.identify().await?
    };
    let found = survey.our_info().filter(|_| !survey.is_metadata_stated);
    let metadata_root = found.map_or(survey.metadata.as_str(), |info| folder_of(info.key())).into();
    let foreign_info = survey.foreign_info().filter(|_| identity.why_uploads_are_unread.is_some());
    Ok(Surveyed { identity, metadata_root, foreign_info })
}

/// A survey in progress.
struct Survey<'a, S> {
    store: &'a S,
    kind: &'static str,
    /// The prefix that the operator gave for the locks, and the prefix that contains it.
    root: &'a str,
    parent: &'a str,
    /// The prefix in which we expect the info files, and whether the operator gave it.
    metadata: String,
    is_metadata_stated: bool,
    allows_empty: bool,
    /// Each prefix that we have looked at, and what it contains.
    seen: Vec<(String, Contents)>,
    /// Whether a prefix beside the uploads could have locks that we have not seen.
    has_skipped_neighbours: bool,
    /// The keys of the locks that we have seen for uploads of this store.
    locks_of_our_uploads: Vec<String>,
}

impl<S: Objects> Survey<'_, S> {
    async fn identify(&mut self) -> Result<Identity> {
        let (root, parent) = (self.root, self.parent);
        let beside = format!("{parent}{METADATA}");
        let usual_metadata = if self.is_metadata_stated { self.metadata.clone() } else { beside };

        // Round 1 decides for a store that has a lock.
        self.look_at([root.into(), usual_metadata]).await?;
        match self.contents_of(root) {
            Some(Contents::Denied) => return Ok(self.as_stated("it may not be listed")),
            Some(Contents::Sign(sign @ Sighting::JavaLock(key))) if folder_of(key) == root => {
                return Ok(self.java(sign));
            }
            Some(Contents::Sign(sign @ Sighting::Other { .. })) => return Ok(self.other(sign)),
            _ => {}
        }

        // Round 2 finds a store that the address just misses.
        if self.our_info().is_none() || !self.has_the_usual_name() {
            let mut nearby = vec![parent.into(), self.metadata.clone(), format!("{parent}{LOCKS}")];
            if !self.has_the_usual_name() {
                nearby.extend([format!("{root}{LOCKS}"), format!("{root}{METADATA}")]);
            }
            self.look_at(nearby).await?;
        }
        if let Some(info) = self.our_info().filter(|_| !self.allows_empty) {
            let metadata = folder_of(info.key()).to_owned();
            self.look_for_locks_beside(&metadata).await?;
        }
        if let Some(identity) = self.decide() {
            return Ok(identity);
        }
        if self.allows_empty {
            return Ok(self.as_stated("--allow-empty is set"));
        }

        // Round 3 looks at the rest of the bucket.
        let distant = match self.distant_names().await {
            Err(error) if error.kind() == ErrorKind::Denied => {
                return Ok(self.as_stated("the rest of the bucket may not be listed"));
            }
            distant => distant?,
        };
        let prefixes = distant.iter().filter(|name| name.ends_with('/')).take(MAX_DISTANT_PREFIXES);
        self.look_at(prefixes.flat_map(|it| [format!("{it}{METADATA}"), it.clone()])).await?;
        // A console can make an empty prefix, by storing an object whose key ends with a slash.
        let is_unused = |name: &str| self.contents_of(name) == Some(&Contents::Nothing);
        let is_empty = distant.iter().all(|name| is_unused(name))
            && (self.has_the_usual_name() || is_unused(root));
        Ok(self.decide().unwrap_or_else(|| if is_empty { self.empty() } else { self.unknown() }))
    }

    /// Looks at those of the `prefixes` that we have not seen yet, all at once.
    async fn look_at(&mut self, prefixes: impl IntoIterator<Item = String>) -> Result<()> {
        let mut new: Vec<String> = Vec::new();
        for prefix in prefixes {
            if self.contents_of(&prefix).is_none() && !new.contains(&prefix) {
                new.push(prefix);
            }
        }
        // We wait for every answer, so that the same failure always gives the same error.
        let contents = join_all(new.iter().map(|prefix| look_at(self.store, prefix))).await;
        for (prefix, contents) in new.into_iter().zip(contents) {
            self.seen.push((prefix, contents?));
        }
        Ok(())
    }

    fn contents_of(&self, prefix: &str) -> Option<&Contents> {
        self.seen.iter().find(|(seen, _)| seen == prefix).map(|(_, contents)| contents)
    }

    fn has_the_usual_name(&self) -> bool {
        self.root.strip_prefix(self.parent) == Some(LOCKS)
    }

    /// Returns the prefix in which the operator would expect the uploads of another server.
    /// `locks/` is what an address without a prefix gets, so it stands for the prefix that contains
    /// it.
    fn scope(&self) -> &str {
        if self.has_the_usual_name() { self.parent } else { self.root }
    }

    fn foreign_info(&self) -> Option<InfoObject> {
        self.sightings().find_map(|sighting| match sighting {
            Sighting::Other { key, content, .. } if key.starts_with(self.scope()) => {
                let scope = self.scope().into();
                Some(InfoObject { key: key.clone(), content: content.clone(), scope })
            }
            _ => None,
        })
    }

    fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.seen.iter().filter_map(|(_, contents)| match contents {
            Contents::Sign(sighting) => Some(sighting),
            _ => None,
        })
    }

    /// Looks into the prefixes beside `metadata`, the prefix of the uploads' info files. The server
    /// may lock in one of them instead of ours.
    async fn look_for_locks_beside(&mut self, metadata: &str) -> Result<()> {
        let parent = parent_of(metadata);
        let mut names = match self.store.level(parent).await {
            Err(error) if error.kind() == ErrorKind::Denied => Vec::new(),
            names => names?,
        };
        let is_cut_off = names.len() >= SAMPLE.into();
        names.retain(|name| name.ends_with('/'));
        // The names that suggest locks come first.
        names.sort_by_key(|name| !name.to_lowercase().contains("lock"));
        self.look_at(names.iter().take(MAX_DISTANT_PREFIXES).cloned()).await?;
        let is_unseen =
            |name: &String| matches!(self.contents_of(name), None | Some(Contents::Partial));
        self.has_skipped_neighbours = is_cut_off || names.iter().any(is_unseen);

        // A lock somewhere else may belong to another store. It does not if we have its upload.
        let locks = self.sightings().filter(|it| matches!(it, Sighting::JavaLock(_)));
        let checks: Vec<_> = locks.map(|it| self.if_it_has_an_info(it.key(), metadata)).collect();
        let keys = join_all(checks).await;
        self.locks_of_our_uploads = keys.into_iter().flatten().collect();
        Ok(())
    }

    /// Returns the key `lock` if the upload that it locks has an info file below `metadata`.
    async fn if_it_has_an_info(&self, lock: &str, metadata: &str) -> Option<String> {
        let id = lock.rsplit('/').next()?.strip_suffix(".lock")?;
        self.store.content(&format!("{metadata}{id}.info")).await.ok()??;
        Some(lock.into())
    }

    /// Whether our prefix is where the server that wrote `info` locks by default.
    fn is_usual_for(&self, info: &Sighting) -> bool {
        self.has_the_usual_name() && parent_of(folder_of(info.key())) == self.parent
    }

    /// Lists the first objects and prefixes beside the lock prefix, and at the top of the bucket.
    async fn distant_names(&self) -> Result<Vec<String>> {
        let levels = BTreeSet::from([self.parent, ""]).into_iter().rev();
        let levels = try_join_all(levels.map(|level| self.store.level(level))).await?;
        Ok(levels.into_iter().flatten().filter(|name| !self.root.starts_with(name)).collect())
    }

    /// Decides from all that we have seen. Returns `None` if we have seen no server.
    fn decide(&self) -> Option<Identity> {
        // A server may have taken this lock after we first looked.
        let is_our_lock =
            |it: &&Sighting| matches!(it, Sighting::JavaLock(key) if folder_of(key) == self.root);
        if let Some(lock) = self.sightings().find(is_our_lock) {
            return Some(self.java(lock));
        }
        // With `--allow-empty`, the operator says that another Java store nearby is a neighbour.
        let counts = |it: &&Sighting| match it {
            _ if !self.allows_empty => true,
            Sighting::Other { key, .. } => key.starts_with(self.scope()),
            java => java.key().starts_with(self.root),
        };
        // A lock beside our prefix or beside the uploads, or a whole store inside our prefix, shows
        // that the prefix is wrong. So does a lock of one of our uploads, wherever it is.
        let of_the_uploads = self.our_info().map(|info| parent_of(folder_of(info.key())));
        let contrary = self.sightings().filter(counts).find(|it| {
            let is_beside =
                [Some(self.parent), of_the_uploads].contains(&Some(parent_of(folder_of(it.key()))));
            let is_a_lock = matches!(it, Sighting::JavaLock(_));
            let is_for_our_upload = self.locks_of_our_uploads.iter().any(|key| key == it.key());
            it.key().starts_with(self.root) || is_a_lock && is_beside || is_for_our_upload
        });
        if let Some(info) = self.our_info().filter(|_| contrary.is_none()) {
            return Some(self.idle_java(info));
        }
        let sighting = contrary.or(self.sightings().find(counts))?;
        Some(match sighting {
            Sighting::Other { key, .. } if key.starts_with(self.scope()) => self.other(sighting),
            Sighting::Other { key, .. } if key.starts_with(self.parent) => {
                self.elsewhere(sighting, folder_of(key))
            }
            Sighting::Other { .. } => self.unknown(),
            Sighting::JavaLock(key) => self.elsewhere(sighting, folder_of(key)),
            Sighting::JavaInfo(key) => {
                self.elsewhere(sighting, &format!("{}{LOCKS}", parent_of(folder_of(key))))
            }
        })
    }

    /// Finds an info file that can belong to a server which locks under our prefix. Such a file is
    /// where we expect it, or in a prefix beside ours.
    fn our_info(&self) -> Option<&Sighting> {
        self.sightings().find(|sighting| {
            let folder = folder_of(sighting.key());
            let is_near = folder == self.metadata || parent_of(folder) == self.parent;
            matches!(sighting, Sighting::JavaInfo(_)) && is_near && folder != self.root
        })
    }

    /// The identity of a Java server that has uploads, but holds no lock right now.
    fn idle_java(&self, info: &Sighting) -> Identity {
        let mut identity = self.java(info);
        if self.is_usual_for(info) || self.allows_empty {
            return identity;
        }
        let doubt = MissingEvidence::new(
            format!(
                "no server has a lock under {} now, and that is not the usual prefix for its uploads",
                self.root
            ),
            "check the prefix. If the servers do lock there, add --allow-empty",
        );
        // The prefix may be mistyped. "No locks" is then still true if no other prefix has one.
        if self.has_skipped_neighbours {
            identity.locking = Err(doubt.clone().unless_a_lock_is_seen());
        }
        Identity { why_holds_may_fail: Some(doubt), ..identity }
    }

    fn java(&self, sighting: &Sighting) -> Identity {
        let evidence = sighting.evidence();
        Identity {
            server: Known::because(super::SERVER.name, &evidence),
            version: Known::because("2.x".into(), "only 2.x can use a cloud store"),
            locking: Known::because(Locking::InStore(self.kind), evidence),
            has_a_sure_sign: true,
            ..Identity::as_stated(super::SERVER.name)
        }
    }

    /// The identity of a store that we accept without a sign, for the given `reason`.
    fn as_stated(&self, reason: &str) -> Identity {
        let evidence = format!("nothing speaks against the address, and {reason}");
        Identity {
            server: Known::because(super::SERVER.name, &evidence),
            locking: Known::because(Locking::InStore(self.kind), evidence),
            ..Identity::as_stated(super::SERVER.name)
        }
    }

    fn empty(&self) -> Identity {
        let locking = Known::because(Locking::NothingYet, "the store has no upload yet");
        Identity { locking, ..self.as_stated("the store is empty") }
    }

    /// The identity of a store that belongs to another server.
    fn other(&self, sighting: &Sighting) -> Identity {
        let evidence = sighting.evidence();
        let unread = MissingEvidence::new(
            &evidence,
            "tuslock reads the uploads of tusd and Node only on disk and on S3. Use the store's own tools",
        );
        let (name, locking) = sighting.server_and_locking();
        Identity {
            server: name.map_or(Err(unread.clone()), |name| Known::because(name, &evidence)),
            locking: Known::because(locking, evidence),
            why_uploads_are_unread: Some(unread),
            has_a_sure_sign: true,
            ..Identity::as_stated(super::SERVER.name)
        }
    }

    /// The identity of a prefix that is not the server's. That server uses `prefix`.
    fn elsewhere(&self, sighting: &Sighting, prefix: &str) -> Identity {
        let address = &self.store.profile().address;
        let bucket = address.strip_suffix(self.root).unwrap_or(address);
        let why = format!("no server has used {address}, but {}", sighting.evidence());
        not_identified(MissingEvidence::with_remedy(
            why,
            Remedy::OpenAs(format!("{bucket}{prefix}")),
        ))
    }

    /// The identity of a prefix in a bucket that has objects, but no sign of a server near it.
    fn unknown(&self) -> Identity {
        let address = &self.store.profile().address;
        not_identified(MissingEvidence::new(
            format!("the store has objects, but none in or beside {address} is a tus server's"),
            "check the name and the prefix. If tus-java-server will lock there, add --allow-empty. For another server on S3, write tusd:s3://… or node:s3://…",
        ))
    }
}

/// Returns the identity of a store about which nothing is known, because of `missing`.
fn not_identified(missing: MissingEvidence) -> Identity {
    Identity {
        server: Err(missing.clone()),
        why_uploads_are_unread: Some(missing.clone()),
        locking: Err(missing.unless_a_lock_is_seen()),
        ..Identity::as_stated(super::SERVER.name)
    }
}

/// Returns the part of `key` up to its last slash, including that slash.
fn folder_of(key: &str) -> &str {
    &key[..key.rfind('/').map_or(0, |slash| slash + 1)]
}

/// Returns the prefix that contains `prefix`. For example, `app/locks/` gives `app/`.
fn parent_of(prefix: &str) -> &str {
    folder_of(prefix.trim_end_matches('/'))
}
