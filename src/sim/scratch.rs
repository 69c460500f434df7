//! A temporary folder or key prefix inside a real store, where a simulation keeps its locks. No
//! real server uses it, and it is removed after the simulation.

use std::fs;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use futures::future::join_all;

use crate::engine::{Finding, scan};
use crate::lock::{Permit, Policy};
use crate::providers::java::s3::Conditions;
use crate::store::{Address, Error, ErrorKind, Options, Registry, Result};
use crate::sys::{Worker, cannot_open};

/// The name of each temporary folder or prefix starts with this text. The leading dot matters:
/// servers and `tuslock ls` never treat a name that starts with a dot as an upload.
const PREFIX: &str = ".tuslock-simulate-";
/// How many times the cleanup lists the temporary prefix and removes what it finds. One round is
/// not enough on Azure. There, the first round only ends the lease (Azure's lock on a blob) of a
/// simulated server that crashed, and the next round deletes the blob.
const CLEANING_ROUNDS: usize = 4;

/// The temporary store of one simulation. Call [`Scratch::remove`] to delete it.
pub(super) struct Scratch<'a> {
    pub address: Address,
    registry: &'a Registry,
    options: Options,
    /// The temporary folder, or `None` if the store is a bucket.
    folder: Option<PathBuf>,
}

impl<'a> Scratch<'a> {
    /// Creates a temporary folder inside the store at `within`. If that store is a bucket, picks a
    /// random prefix instead, and checks that the prefix can be listed.
    pub async fn create(
        registry: &'a Registry,
        within: &Address,
        options: &Options,
    ) -> Result<Self> {
        let mut scratch =
            Self { address: within.clone(), registry, options: options.clone(), folder: None };
        if let Address::Bucket { prefix, .. } = &mut scratch.address {
            *prefix += &format!("{PREFIX}{}/", options.node.uuid());
            // If the store cannot be listed, fail once here instead of later in every simulated
            // server.
            let store = registry.open(&scratch.address, options).await?;
            scan(&store, Policy::default()).try_next().await?;
        } else {
            let path = within.require_folder()?.to_owned();
            let created = scratch.worker(&path).run(move || make_folder(&path)).await?;
            scratch.address = scratch.address.map_folder(|_| created.join("locks"));
            scratch.folder = Some(created);
        }
        Ok(scratch)
    }

    /// Returns a worker that runs blocking file operations on `folder`, with the configured
    /// timeout.
    fn worker(&self, folder: &Path) -> Worker {
        Worker::new(&folder.to_string_lossy(), self.options.timeout)
    }

    /// Deletes the temporary folder, or all locks and stop signals (requests to release a lock)
    /// under the temporary prefix.
    pub async fn remove(self) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Other, format!("cannot remove {}: {cause}", self.address))
                .with_hint("delete it by hand; nothing uses it")
        };
        // `removed` has two possible errors: one from the worker, such as a timeout, and one from
        // the removal itself.
        if let Some(folder) = self.folder.clone() {
            let removed = self.worker(&folder).run(move || Ok(fs::remove_dir_all(folder))).await;
            return removed.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause));
        }
        // All simulated servers and operators have stopped, so nobody can take a lock while we
        // delete it. We therefore turn off S3's conditional requests.
        let mut unconditional = self.options.clone();
        Conditions::None.store_in(&mut unconditional.settings);
        let store = self.registry.open(&self.address, &unconditional).await?;
        for _ in 0..CLEANING_ROUNDS {
            let remaining: Vec<Finding> = scan(&store, Policy::default())
                .try_concat()
                .await
                .map_err(|cause| failed(&cause))?;
            if remaining.is_empty() {
                return Ok(());
            }
            // `Permit::forced` allows the removal even if the lock still looks held.
            let permits: Vec<_> =
                remaining.into_iter().map(|it| Permit::forced(it.artifact, it.verdict)).collect();
            join_all(permits.iter().map(|permit| store.remove(permit))).await;
        }
        Err(failed(&"some objects remain after several attempts"))
    }
}

/// Creates a folder with a random name in `within`, with a subfolder `locks`. Returns the path of
/// the outer folder.
fn make_folder(within: &Path) -> Result<PathBuf> {
    let created = tempfile::Builder::new().prefix(PREFIX).tempdir_in(within).map_err(|cause| {
        // If the store's folder is missing, report that error. The original error would name our
        // random folder instead.
        cannot_open(within, &within.metadata().err().unwrap_or(cause))
    })?;
    let locks = created.path().join("locks");
    fs::create_dir(&locks).map_err(|cause| cannot_open(&locks, &cause))?;
    Ok(created.keep())
}
