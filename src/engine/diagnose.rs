//! Collects everything that we can see about one upload, and diagnoses why the upload is stuck.

use std::time::Duration;

use futures::{StreamExt, future};

use super::missing::has_uploads;
use super::scan::{judge_all, scan_entries};
use super::{Finding, holder};
use crate::lock::{
    self, Diagnosis, Match, Policy, Process, STALL, Snapshot, State, Trouble, Upload, UploadId,
};
use crate::store::{Error, Result, View};

/// How many times we retry if the upload's connection cannot be identified. The cause may be
/// another client's request, and that request may end soon.
const CONNECTION_RETRIES: usize = 2;
const PAUSE_BETWEEN_RETRIES: Duration = Duration::from_millis(100);

/// The answer to "why is this upload stuck?", with the facts that lead to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Examination {
    /// The upload's locks, and its stop signals (requests to release a lock).
    pub findings: Vec<Finding>,
    /// The upload, or `None` if it does not exist. If the upload cannot be read, the error is kept
    /// here and the rest of the examination is still valid.
    pub upload: Result<Option<Upload>, Error>,
    /// What changed during the observation period. `None` if no period was given.
    pub(crate) observed: Option<Observed>,
    /// The conclusion about the upload.
    pub diagnosis: Diagnosis,
    /// The process that holds the lock, if we can see one.
    pub holder: Option<Process>,
    /// Whether the holder may be hidden from us, because we lack permission to see its process.
    pub may_miss_the_holder: bool,
    /// The connections that may carry the upload's request. `None` if no writing process is
    /// visible.
    pub connection: Option<Result<Match>>,
    /// Whether the store has stale (old and unused) entries, such as old locks, so that `sweep`
    /// would free inodes. We check this only if the file system has no free inodes. Otherwise the
    /// value is false.
    pub has_stale_elsewhere: bool,
}

/// What changed between two snapshots. A snapshot is one reading of the upload and its locks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observed {
    /// Whether the lease (a lock with an expiry time) was renewed. `None` if the holder changed, or
    /// if the store does not record renewals.
    pub renewed: Option<bool>,
    /// How many bytes arrived. `None` if the upload's offset is unknown in one of the snapshots.
    pub grown: Option<u64>,
}

/// Reads an upload and its locks, and diagnoses the upload. Writes nothing.
///
/// If `observe` is given, reads twice with that pause in between, to see what changes.
pub async fn diagnose(
    view: &View,
    id: &UploadId,
    policy: &Policy,
    observe: Option<Duration>,
) -> Result<Examination> {
    let mut earlier = None;
    if let Some(period) = observe {
        earlier = Some(read_once(view, id, policy).await?.snapshot);
        tokio::time::sleep(period).await;
    }
    let UploadReading { snapshot: now, upload, may_miss_the_holder } =
        read_once(view, id, policy).await?;

    let mut diagnosis = lock::diagnose(&now, earlier.as_ref(), policy);
    // We found neither the upload nor a lock. That means "no such upload" only if we can list the
    // uploads. An entry with the lock's name (`Obstructed`) may be the lock of another server.
    let is_absent = now.artifacts.is_empty() && matches!(upload, Ok(None));
    match view.identity().reads_uploads() {
        Ok(_) if is_absent && has_uploads(view).await.is_some() => {
            diagnosis = Diagnosis::NoSuchUpload;
        }
        Err(_) if diagnosis == Diagnosis::Obstructed => {
            diagnosis = now.locks_seen.clone().map_or_else(Diagnosis::Unseen, |_| diagnosis);
        }
        _ => {}
    }
    // Some servers collect bytes before they write them. The client's connection shows that.
    let connection = connection(view, id, &now).await;
    let its_own = connection.as_ref().and_then(|found| found.as_ref().ok()?.connection());
    if let (Diagnosis::Stalled(silence), Some(connection)) = (&diagnosis, its_own)
        && silence.duration() >= STALL
        && connection.silent_for < STALL / 2
        && !connection.has_queue
    {
        diagnosis = Diagnosis::Uploading;
    }
    let lacks_inodes = diagnosis == Diagnosis::Troubled(Trouble::NoInodes);
    let findings = judge_all(now.artifacts.clone(), policy);
    Ok(Examination {
        diagnosis,
        observed: earlier.map(|earlier| compare(&earlier, &now)),
        connection,
        has_stale_elsewhere: lacks_inodes && has_stale(view, policy).await,
        holder: now.holder,
        may_miss_the_holder,
        findings,
        upload,
    })
}

/// The result of reading an upload, its locks and its holder once.
struct UploadReading {
    snapshot: Snapshot,
    upload: Result<Option<Upload>>,
    may_miss_the_holder: bool,
}

/// Reads the upload and its locks, and searches for the process that holds the lock. An error from
/// reading the upload is stored in the result, and does not fail the call.
async fn read_once(view: &View, id: &UploadId, policy: &Policy) -> Result<UploadReading> {
    let (artifacts, upload, trouble) =
        futures::join!(view.inspect(id), view.upload(id), view.trouble(id));
    let artifacts = artifacts?;
    let upload = upload.map(|found| found.map(|upload| view.profile().for_display(upload)));
    let readable_upload = upload.clone().ok().flatten();
    let findings = judge_all(artifacts.clone(), policy);
    let holder::Seen { process, may_be_hidden } =
        holder::find(view, &findings, readable_upload.as_ref()).await?;
    let snapshot = Snapshot {
        at: view.clock().earliest(),
        artifacts,
        locks_seen: view.identity().sees_lock_of(readable_upload.as_ref()),
        upload: readable_upload,
        trouble: trouble?,
        holder: process,
        signal_delay: view.profile().signal_delay,
    };
    Ok(UploadReading { snapshot, upload, may_miss_the_holder: may_be_hidden })
}

/// Finds the network connection of the request that writes the upload. Returns `None` if no writing
/// process is visible. Retries a few times if we cannot distinguish the connection from the
/// connections of other requests.
async fn connection(view: &View, id: &UploadId, now: &Snapshot) -> Option<Result<Match>> {
    let pid = now.holder.as_ref().filter(|holder| holder.is_writing())?.pid;
    let host = view.profile().host.as_ref()?;
    let data = now.upload.as_ref()?.data_file.as_ref()?;
    let observer = holder::observer(view, pid);
    let mut retries_left = CONNECTION_RETRIES;
    loop {
        let found = match holder::requests(view, host, pid, &[(id, data)]).await {
            Ok(requests) => host.connection(&observer, requests, data.id).await,
            Err(error) => Err(error),
        };
        if retries_left == 0 || !matches!(found, Ok(Match::Ambiguous(_) | Match::Shared(_))) {
            return Some(found);
        }
        retries_left -= 1;
        tokio::time::sleep(PAUSE_BETWEEN_RETRIES).await;
    }
}

/// Whether the store has at least one stale entry. Errors during the scan are ignored.
async fn has_stale(view: &View, policy: &Policy) -> bool {
    let is_stale = |finding: &Finding| finding.verdict.state == State::Stale;
    scan_entries(view, *policy)
        .any(|batch| future::ready(batch.iter().flatten().any(is_stale)))
        .await
}

/// Returns whether the lease was renewed, and how many bytes arrived, between two snapshots.
fn compare(earlier: &Snapshot, now: &Snapshot) -> Observed {
    let renewed = now.artifacts.iter().find_map(|lock| {
        let before = earlier.artifacts.iter().find(|before| before.has_same_holder(lock))?;
        Some(before.expires_at()? != lock.expires_at()?)
    });
    let offset = |snapshot: &Snapshot| snapshot.upload.as_ref()?.offset();
    let grown = offset(now).zip(offset(earlier)).map(|(now, before)| now.saturating_sub(before));
    Observed { renewed, grown }
}
