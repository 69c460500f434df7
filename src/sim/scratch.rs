//! A place within a real store that no server looks at, and that is removed afterwards.

use futures::TryStreamExt;
use futures::future::join_all;
use tempfile::TempDir;

use super::Exclusion;
use crate::engine::{Finding, survey};
use crate::lock::{Permit, Policy};
use crate::store::s3::S3Store;
use crate::store::{Address, Conditions, Error, ErrorKind, Options, Result, cannot_open};

/// Servers and `ls` take no name with a leading dot for an upload.
const PREFIX: &str = ".tuslock-simulate-";
/// A crashed replica's Azure lease is broken in one round, and its blob deleted in the next.
const CLEANING_ROUNDS: usize = 4;

pub(super) struct Scratch {
    pub address: Address,
    options: Options,
    folder: Option<TempDir>,
}

impl Scratch {
    pub async fn create(within: &Address, options: &Options) -> Result<Self> {
        let below = |prefix| format!("{prefix}{PREFIX}{}/", options.node.uuid());
        let (mut address, mut folder) = (within.clone(), None);
        match &mut address {
            Address::Disk(path) | Address::Tusd(path) => {
                let made = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&*path);
                let made = made
                    .map_err(|cause| cannot_open(path, &path.metadata().err().unwrap_or(cause)))?;
                *path = made.path().join("locks");
                std::fs::create_dir(&*path).map_err(|cause| cannot_open(path, &cause))?;
                folder = Some(made);
            }
            Address::S3 { prefix, .. } | Address::Azure { prefix, .. } => {
                *prefix = below(prefix.clone())
            }
        }
        let options = Options { same_host: true, server_user: None, ..options.clone() };
        survey(&*address.open(&options).await?, Policy::default()).try_next().await?;
        Ok(Self { address, options, folder })
    }

    /// The options for the replicas, with the conditions that they are to assume.
    pub async fn exclusion(&self) -> Result<(Options, Exclusion)> {
        let Address::S3 { bucket, prefix } = &self.address else {
            return Ok((self.options.clone(), Exclusion::Atomic));
        };
        let unassuming = Options { conditions: None, ..self.options.clone() };
        let honoured = S3Store::connect(bucket, prefix, &unassuming).await.conditions().await?;
        let assumed = self.options.conditions.unwrap_or(honoured);
        Ok((Options { conditions: Some(assumed), ..unassuming }, Exclusion::of(assumed, honoured)))
    }

    pub async fn remove(self) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Other, format!("cannot remove {}: {cause}", self.address))
                .with_hint("delete it by hand; nothing uses it")
        };
        if let Some(folder) = self.folder {
            return folder.close().map_err(|cause| failed(&cause));
        }
        // Nobody is left to race with, so plain deletes will do.
        let plain = Options { conditions: Some(Conditions::None), ..self.options.clone() };
        let store = self.address.open(&plain).await?;
        for _ in 0..CLEANING_ROUNDS {
            let left: Vec<Finding> = survey(&*store, Policy::default())
                .try_concat()
                .await
                .map_err(|cause| failed(&cause))?;
            if left.is_empty() {
                return Ok(());
            }
            let permits: Vec<_> =
                left.into_iter().map(|it| Permit::forced(it.artifact, it.verdict)).collect();
            join_all(permits.iter().map(|permit| store.evict(permit))).await;
        }
        Err(failed(&"the store keeps some of it"))
    }
}
