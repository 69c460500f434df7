//! Everything that can be seen of one upload, and what it comes to.

use std::time::Duration;

use super::Finding;
use super::scan::judge_all;
use crate::lock::{self, Diagnosis, Policy, Snapshot, Upload, UploadId};
use crate::store::{Error, LockView, Result};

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
    view: &dyn LockView,
    id: &UploadId,
    policy: &Policy,
    observe: Option<Duration>,
) -> Result<Examination> {
    let mut earlier = None;
    if let Some(period) = observe {
        let (first, _) = snapshot(view, id).await?;
        earlier = Some(first);
        tokio::time::sleep(period).await;
    }
    let (now, upload) = snapshot(view, id).await?;
    Ok(Examination {
        diagnosis: lock::diagnose(&now, earlier.as_ref(), policy),
        observed: earlier.map(|earlier| compare(&earlier, &now)),
        findings: judge_all(now.artifacts, policy),
        upload,
    })
}

async fn snapshot(
    view: &dyn LockView,
    id: &UploadId,
) -> Result<(Snapshot, Result<Option<Upload>>)> {
    let (artifacts, upload, ailment) =
        futures::join!(view.inspect(id), view.upload(id), view.ailment(id));
    let snapshot = Snapshot {
        artifacts: artifacts?,
        upload: upload.clone().ok().flatten(),
        ailment: ailment?,
    };
    Ok((snapshot, upload))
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
