//! A place within a real store that no server looks at, and that is removed afterwards.

use std::fs;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use futures::future::join_all;

use crate::engine::{Finding, scan};
use crate::lock::{Permit, Policy};
use crate::store::{Conditions, Error, ErrorKind, Location, Options, Result};
use crate::sys::{Worker, cannot_open};

/// Servers and `ls` take no name with a leading dot for an upload.
const PREFIX: &str = ".tuslock-simulate-";
/// A crashed replica's Azure lease is broken in one round, and its blob deleted in the next.
const CLEANING_ROUNDS: usize = 4;

pub(super) struct Scratch {
    pub location: Location,
    options: Options,
    folder: Option<PathBuf>,
}

impl Scratch {
    pub async fn create(within: &Location, options: &Options) -> Result<Self> {
        let mut scratch = Self { location: within.clone(), options: options.clone(), folder: None };
        if within.is_folder() {
            let path = within.path.clone();
            let made = scratch.worker().run(move || make_folder(&path)).await?;
            scratch.location.path = made.join("locks");
            scratch.folder = Some(made);
        } else {
            scratch.location.path =
                format!("{}{PREFIX}{}/", within.prefix(), options.node.uuid()).into();
            // A store that cannot be listed is better found now than by every replica.
            scan(&*scratch.location.open(options).await?, Policy::default()).try_next().await?;
        }
        Ok(scratch)
    }

    fn worker(&self) -> Worker {
        Worker::new(&self.location.prefix(), self.options.timeout)
    }

    pub async fn remove(self) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Other, format!("cannot remove {}: {cause}", self.location))
                .with_hint("delete it by hand; nothing uses it")
        };
        if let Some(folder) = self.folder.clone() {
            let removed = self.worker().run(move || Ok(fs::remove_dir_all(folder))).await;
            return removed.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause));
        }
        // Nobody is left to race with, so plain deletes will do.
        let plain = Options { conditions: Some(Conditions::None), ..self.options.clone() };
        let store = self.location.open(&plain).await?;
        for _ in 0..CLEANING_ROUNDS {
            let left: Vec<Finding> = scan(&*store, Policy::default())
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

/// A new folder with `locks` in it.
fn make_folder(within: &Path) -> Result<PathBuf> {
    let made = tempfile::Builder::new().prefix(PREFIX).tempdir_in(within).map_err(|cause| {
        // If the store is missing, that is the cause to name, and not our own random name.
        cannot_open(within, &within.metadata().err().unwrap_or(cause))
    })?;
    let locks = made.path().join("locks");
    fs::create_dir(&locks).map_err(|cause| cannot_open(&locks, &cause))?;
    Ok(made.keep())
}
