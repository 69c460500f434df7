//! Reading a whole store, or one upload. Nothing here can write.

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::{Finding, ScanCounts};
use crate::lock::{Artifact, BlindSpot, Policy, UploadId};
use crate::store::{Depth, Result, View};

/// Every artifact of a store with its verdict, in batches. After an error the scan is incomplete.
pub fn scan(
    view: &View,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    view.scan(Depth::Full).map_ok(move |artifacts| judge_all(artifacts, &policy))
}

/// Why a scan that came to `counts` has seen no server's locks, if that is no mere lull.
pub(crate) async fn blind_spot_behind(
    view: &View,
    counts: &ScanCounts,
) -> Result<Option<BlindSpot>> {
    if counts.has_seen_locking() { Ok(None) } else { view.blind_spot(None).await }
}

/// The whole store's artifacts, or by point look-ups those of `ids`.
pub(super) fn artifacts<'a>(
    view: &'a View,
    ids: Option<&'a [UploadId]>,
    depth: Depth,
) -> BoxStream<'a, Result<Vec<Artifact>>> {
    match ids {
        None => view.scan(depth),
        Some(ids) => stream::iter(ids).then(|id| view.inspect(id)).boxed(),
    }
}

/// One upload's artifacts with their verdicts.
pub async fn inspect(view: &View, id: &UploadId, policy: &Policy) -> Result<Vec<Finding>> {
    Ok(judge_all(view.inspect(id).await?, policy))
}

pub(super) fn judge_all(artifacts: Vec<Artifact>, policy: &Policy) -> Vec<Finding> {
    artifacts.into_iter().map(|artifact| Finding::new(artifact, policy)).collect()
}

/// Whether somebody holds the upload's lock, or `None` if that cannot be told from here.
pub async fn is_locked(view: &View, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().policy()).await?;
    if findings.iter().any(|finding| finding.verdict.blocks) {
        return Ok(Some(true));
    }
    let is_in_doubt = findings.iter().any(Finding::may_be_held);
    Ok(if is_in_doubt { None } else { Some(false) })
}
