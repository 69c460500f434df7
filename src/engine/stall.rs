//! Decides which uploads have stalled, that is, are locked but receive no bytes. `ls` and `release`
//! both use this rule.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;

use super::scan::scan_entries;
use super::{Ability, Finding};
use crate::lock::{Process, Silence, Upload, UploadId, idle_time};
use crate::store::{Error, ErrorKind, Result, View};

/// Whether an upload has stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    Yes(Silence),
    /// Nothing was stored for long enough. But the holder may be dead, or may be collecting bytes
    /// that the store does not show yet.
    Perhaps,
    No,
    /// The store does not show when the last bytes arrived.
    CannotTell,
}

impl Finding {
    /// Whether this entry of the store is a server's lock that is held, or may be held.
    pub(crate) fn could_stall(&self) -> bool {
        // `is_unattended` means that servers respect the lock, but we see no request that uses it.
        // An entry without an id names no upload. For example, a scan adds one when it cannot see
        // the store's locks.
        let is_a_lock_in_use = self.verdict.has_holder || self.verdict.is_unattended;
        is_a_lock_in_use && self.artifact.id.is_some() && !self.artifact.belongs_to_an_operator()
    }

    /// Whether this lock's holder may be waiting for more bytes of `upload`.
    pub(super) fn expects_bytes(&self, upload: Option<&Upload>) -> bool {
        self.could_stall()
            && !self.artifact.process.as_deref().is_some_and(Process::is_reading)
            && !self.is_not_waiting_for_bytes()
            && !upload.is_some_and(Upload::is_complete)
    }

    /// Decides whether this lock's upload has stalled. An upload has stalled if its holder has
    /// waited for more bytes for at least `limit`. The wait counts from the last bytes or from the
    /// time when the lock was taken, whichever is later.
    pub(crate) fn stall(&self, upload: Option<&Upload>, limit: Duration) -> Stall {
        if !self.expects_bytes(upload) {
            return Stall::No;
        }
        let silence = upload.and_then(|it| Silence::of(&self.artifact, self.verdict.state, it));
        match upload.and_then(|upload| idle_time(&self.artifact, upload)) {
            Some(idle) if idle >= limit => silence.map_or(Stall::Perhaps, Stall::Yes),
            Some(_) => Stall::No,
            None => Stall::CannotTell,
        }
    }

    /// Whether [`Self::stall`] answers `Yes` or `Perhaps`. If it answers `CannotTell`, returns true
    /// only for a live lease whose file we have not read. A lease is a lock that expires unless it
    /// is renewed. It is safe to count such a lease as stalled, because the `release` command reads
    /// the lease before it acts.
    pub(super) fn may_have_stalled(&self, upload: Option<&Upload>, limit: Duration) -> bool {
        match self.stall(upload, limit) {
            Stall::CannotTell => self.artifact.is_unopened(),
            stall => stall != Stall::No,
        }
    }
}

/// What a search for stalled uploads has found.
#[derive(Default)]
pub(crate) struct Stalls {
    /// The uploads that count as stalled.
    pub ids: BTreeSet<UploadId>,
    /// The number of locked uploads for which the store does not show whether they have stalled.
    pub undecided: u64,
    /// The locked uploads that could not be read, each with its error.
    pub unread: Vec<(UploadId, Error)>,
}

/// Reads the upload of each server's lock in `findings` that is held or may be held. Returns one
/// tuple for each such lock: the lock, the upload's id, and the result of reading the upload.
pub(super) async fn uploads_that_could_stall<'a>(
    view: &View,
    findings: &'a [Finding],
) -> Vec<(&'a Finding, &'a UploadId, Result<Option<Upload>>)> {
    let locks = findings.iter().filter(|finding| finding.could_stall());
    let locks = locks.filter_map(|lock| Some((lock, lock.artifact.id.as_ref()?)));
    let locks: Vec<_> = locks.collect();
    let uploads = join_all(locks.iter().map(|(_, id)| view.upload(id))).await;
    locks.into_iter().zip(uploads).map(|((lock, id), upload)| (lock, id, upload)).collect()
}

/// Scans the store for uploads that have been stalled for at least `limit`. Fails if we cannot see
/// the store's locks, or if the store does not show each byte as it arrives.
pub(crate) async fn find_stalls(view: &View, limit: Duration) -> Result<Stalls> {
    Ability::FindStalls.check(view)?;
    let mut stalls = Stalls::default();
    let mut batches = scan_entries(view, view.profile().policy());
    while let Some(findings) = batches.try_next().await? {
        for (lock, id, upload) in uploads_that_could_stall(view, &findings).await {
            match upload.as_ref().map(Option::as_ref) {
                Ok(upload) if lock.may_have_stalled(upload, limit) => {
                    stalls.ids.insert(id.clone());
                }
                Ok(upload) if lock.stall(upload, limit) == Stall::No => {}
                Ok(_) => stalls.undecided += 1,
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error.clone()),
                Err(error) => stalls.unread.push((id.clone(), error.clone())),
            }
        }
    }
    Ok(stalls)
}
