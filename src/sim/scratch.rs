//! A temporary folder or prefix inside a real store. No server uses it, and it is removed after the
//! run.

use std::fs;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use futures::future::join_all;

use crate::engine::{Finding, scan};
use crate::lock::{Permit, Policy};
use crate::providers::java::s3::Conditions;
use crate::store::{Address, Error, ErrorKind, Options, Registry, Result};
use crate::sys::{Worker, cannot_open};

/// The start of the name of the temporary folder or prefix. The name starts with a dot, because
/// servers and `ls` never treat a name with a leading dot as an upload.
const PREFIX: &str = ".tuslock-simulate-";
/// How many times the cleanup lists the temporary prefix and removes what it finds. Once is not
/// enough on Azure, where one round breaks the lease of a crashed replica and the next round
/// deletes its blob.
const CLEANING_ROUNDS: usize = 4;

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
            // If the store cannot be listed, fail once here instead of later in every replica.
            let store = registry.open(&scratch.address, options).await?;
            scan(&store, Policy::default()).try_next().await?;
        } else {
            let path = within.require_folder()?.to_owned();
            let made = scratch.worker(&path).run(move || make_folder(&path)).await?;
            scratch.address = scratch.address.map_folder(|_| made.join("locks"));
            scratch.folder = Some(made);
        }
        Ok(scratch)
    }

    /// Returns a worker that runs blocking file operations on `folder`, with the configured
    /// timeout.
    fn worker(&self, folder: &Path) -> Worker {
        Worker::new(&folder.to_string_lossy(), self.options.timeout)
    }

    /// Deletes the temporary folder, or all locks and stop signals under the temporary prefix.
    pub async fn remove(self) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Other, format!("cannot remove {}: {cause}", self.address))
                .with_hint("delete it by hand; nothing uses it")
        };
        if let Some(folder) = self.folder.clone() {
            let removed = self.worker(&folder).run(move || Ok(fs::remove_dir_all(folder))).await;
            return removed.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause));
        }
        // All replicas have stopped, so unconditional deletes are safe.
        let mut plain = self.options.clone();
        Conditions::None.store_in(&mut plain.settings);
        let store = self.registry.open(&self.address, &plain).await?;
        for _ in 0..CLEANING_ROUNDS {
            let left: Vec<Finding> = scan(&store, Policy::default())
                .try_concat()
                .await
                .map_err(|cause| failed(&cause))?;
            if left.is_empty() {
                return Ok(());
            }
            let permits: Vec<_> =
                left.into_iter().map(|it| Permit::forced(it.artifact, it.verdict)).collect();
            join_all(permits.iter().map(|permit| store.remove(permit))).await;
        }
        Err(failed(&"some objects remain after several attempts"))
    }
}

/// Creates a folder with a random name in `within`, with a subfolder `locks`. Returns the path of
/// the outer folder.
fn make_folder(within: &Path) -> Result<PathBuf> {
    let made = tempfile::Builder::new().prefix(PREFIX).tempdir_in(within).map_err(|cause| {
        // If the store's folder is missing, report that error. The original error would name our
        // random folder instead.
        cannot_open(within, &within.metadata().err().unwrap_or(cause))
    })?;
    let locks = made.path().join("locks");
    fs::create_dir(&locks).map_err(|cause| cannot_open(&locks, &cause))?;
    Ok(made.keep())
}
