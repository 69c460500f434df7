//! Everything that can be seen of one upload, and what it comes to.

use std::time::Duration;

use futures::{StreamExt, future};

use super::missing::{Absence, absence};
use super::scan::{judge_all, scan_entries};
use super::{Finding, Resolved, holder};
use crate::lock::{
    self, Diagnosis, Match, Policy, Process, Snapshot, State, Trouble, Upload, UploadId,
};
use crate::store::{Error, Result, View};

/// A short request of another client can put the connection in doubt. We then look again this
/// often, with this pause.
const EXTRA_LOOKS: usize = 2;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// The answer to "why is this upload stuck?", with its evidence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Examination {
    /// The upload's locks and signals.
    pub findings: Vec<Finding>,
    /// The upload, or `None` if there is none. Not being able to read it is no failure of the whole.
    pub upload: Result<Option<Upload>, Error>,
    /// What changed while we watched, if we did.
    pub observed: Option<Observed>,
    /// The verdict.
    pub diagnosis: Diagnosis,
    /// The process behind the lock, if one is visible.
    pub holder: Option<Process>,
    /// Whether there may be one that we lack the right to see.
    pub may_miss_the_holder: bool,
    /// The connections that may be the request's, if a writer is visible.
    pub connection: Option<Result<Match>>,
    /// Whether a sweep would free inodes. It is asked only if there are none.
    pub has_stale_elsewhere: bool,
}

/// What changed between two snapshots.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observed {
    /// Whether the lease was renewed, where one holder kept it and renewals leave a trace.
    pub renewed: Option<bool>,
    /// How many bytes arrived.
    pub grown: Option<u64>,
}

/// Reads an upload and its locks, twice with `observe` between if that is given. It writes nothing.
pub async fn diagnose(
    view: &View,
    upload: impl Into<Resolved>,
    policy: &Policy,
    observe: Option<Duration>,
) -> Result<Examination> {
    let resolved = upload.into();
    let id = &resolved.id;
    let mut earlier = None;
    if let Some(period) = observe {
        earlier = Some(look(view, id, policy).await?.snapshot);
        tokio::time::sleep(period).await;
    }
    let Look { snapshot: now, upload, may_miss_the_holder } = look(view, id, policy).await?;

    let mut diagnosis = lock::diagnose(&now, earlier.as_ref(), policy);
    if now.artifacts.is_empty() && matches!(upload, Ok(None)) {
        let readings = resolved.missing.as_deref().unwrap_or(std::slice::from_ref(id));
        match absence(view, readings).await? {
            Absence::NoSuchUpload => diagnosis = Diagnosis::NoSuchUpload,
            Absence::Unseen(blind_spot) => diagnosis = Diagnosis::Unseen(blind_spot),
            Absence::NotLocked => {}
        }
    }
    // What is foreign to this provider may be another's live lock.
    if diagnosis == Diagnosis::Obstructed
        && matches!(upload, Ok(None) | Err(_))
        && let Some(blind_spot) = view.blind_spot(None).await?
    {
        diagnosis = Diagnosis::Unseen(blind_spot);
    }
    let lacks_inodes = diagnosis == Diagnosis::Troubled(Trouble::NoInodes);
    let findings = judge_all(now.artifacts.clone(), policy);
    Ok(Examination {
        diagnosis,
        observed: earlier.map(|earlier| compare(&earlier, &now)),
        connection: connection(view, id, &now).await,
        has_stale_elsewhere: lacks_inodes && has_stale(view, policy).await,
        holder: now.holder,
        may_miss_the_holder,
        findings,
        upload,
    })
}

struct Look {
    snapshot: Snapshot,
    upload: Result<Option<Upload>>,
    may_miss_the_holder: bool,
}

async fn look(view: &View, id: &UploadId, policy: &Policy) -> Result<Look> {
    let (artifacts, upload, trouble) =
        futures::join!(view.inspect(id), view.upload(id), view.trouble(id));
    let artifacts = artifacts?;
    let upload = upload.map(|found| found.map(|upload| view.profile().for_display(upload)));
    let seen_upload = upload.clone().ok().flatten();
    let findings = judge_all(artifacts.clone(), policy);
    let holder::Seen { process, may_be_hidden } =
        holder::find(view, &findings, seen_upload.as_ref()).await?;
    let snapshot = Snapshot {
        artifacts,
        upload: seen_upload,
        trouble: trouble?,
        holder: process,
        signal_delay: view.profile().signal_delay,
    };
    Ok(Look { snapshot, upload, may_miss_the_holder: may_be_hidden })
}

/// The connection of the request that writes the upload, if its process is visible.
async fn connection(view: &View, id: &UploadId, now: &Snapshot) -> Option<Result<Match>> {
    let pid = now.holder.as_ref().filter(|holder| holder.is_writing())?.pid;
    let host = view.profile().host.as_ref()?;
    let data = now.upload.as_ref()?.data_file.as_ref()?;
    let observer = holder::observer(view, pid);
    let mut looks_left = EXTRA_LOOKS;
    loop {
        let found = match holder::requests(view, host, pid, &[(id, data)]).await {
            Ok(requests) => host.connection(&observer, requests, data.id).await,
            Err(error) => Err(error),
        };
        if looks_left == 0 || !matches!(found, Ok(Match::Ambiguous(_) | Match::Shared(_))) {
            return Some(found);
        }
        looks_left -= 1;
        tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
    }
}

async fn has_stale(view: &View, policy: &Policy) -> bool {
    let is_stale = |finding: &Finding| finding.verdict.state == State::Stale;
    scan_entries(view, *policy)
        .any(|batch| future::ready(batch.iter().flatten().any(is_stale)))
        .await
}

fn compare(earlier: &Snapshot, now: &Snapshot) -> Observed {
    let renewed = now.artifacts.iter().find_map(|lock| {
        let before = earlier.artifacts.iter().find(|before| before.has_same_holder(lock))?;
        Some(before.expires_at()? != lock.expires_at()?)
    });
    let offset = |snapshot: &Snapshot| snapshot.upload.as_ref()?.offset();
    let grown = offset(now).zip(offset(earlier)).map(|(now, before)| now.saturating_sub(before));
    Observed { renewed, grown }
}
