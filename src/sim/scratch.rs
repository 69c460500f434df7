//! A place within a real store that no server looks at, and that is removed afterwards.

use std::fs;
use std::path::Path;

use futures::TryStreamExt;
use futures::future::join_all;
use tempfile::TempDir;

use crate::engine::{Finding, scan};
use crate::lock::{Permit, Policy};
use crate::store::{Conditions, Error, ErrorKind, Location, Options, Result, cannot_open};

/// Servers and `ls` take no name with a leading dot for an upload.
const PREFIX: &str = ".tuslock-simulate-";
/// A crashed replica's Azure lease is broken in one round, and its blob deleted in the next.
const CLEANING_ROUNDS: usize = 4;

pub(super) struct Scratch {
    pub location: Location,
    options: Options,
    folder: Option<TempDir>,
}

impl Scratch {
    pub async fn create(within: &Location, options: &Options) -> Result<Self> {
        let mut location = within.clone();
        let mut folder = None;
        if within.is_folder() {
            let made = make_folder(&within.path)?;
            location.path = made.path().join("locks");
            fs::create_dir(&location.path).map_err(|cause| cannot_open(&location.path, &cause))?;
            folder = Some(made);
        } else {
            location.path = format!("{}{PREFIX}{}/", within.prefix(), options.node.uuid()).into();
        }
        // A store that cannot be listed is better found now than by every replica.
        scan(&*location.open(options).await?, Policy::default()).try_next().await?;
        Ok(Self { location, options: options.clone(), folder })
    }

    pub async fn remove(self) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Other, format!("cannot remove {}: {cause}", self.location))
                .with_hint("delete it by hand; nothing uses it")
        };
        if let Some(folder) = self.folder {
            return folder.close().map_err(|cause| failed(&cause));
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

fn make_folder(within: &Path) -> Result<TempDir> {
    tempfile::Builder::new().prefix(PREFIX).tempdir_in(within).map_err(|cause| {
        // If the store is missing, that is the cause to name, and not our own random name.
        cannot_open(within, &within.metadata().err().unwrap_or(cause))
    })
}
