//! Reads the artifacts of a whole store, or of one upload. An artifact is a lock, a stop signal (a
//! request to release a lock) or a similar entry. A finding is an artifact together with its
//! verdict, such as held or stale.
//!
//! Nothing in this module can write to the store.

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Finding;
use crate::lock::{Artifact, Evidence, Kind, Policy, UploadId};
use crate::store::{Depth, Result, View};

/// Returns every artifact of a store with its verdict, in batches. After an error the scan is
/// incomplete.
///
/// If the store's locks cannot be seen from here, the scan ends with one finding of unknown state
/// that [says why](Finding::why_locks_are_unseen). So an empty scan really means "no locks".
pub fn scan(
    view: &View,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    with_blind_spot(view.clone(), view.scan(Depth::Full))
        .map_ok(move |artifacts| judge_all(artifacts, &policy))
}

/// Like [`scan`], but adds no extra finding at the end when the store's locks cannot be seen from
/// here.
pub(super) fn scan_entries(
    view: &View,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    view.scan(Depth::Full).map_ok(move |artifacts| judge_all(artifacts, &policy))
}

/// Yields `batches` unchanged, and may add one placeholder artifact at the end.
///
/// The batches may show no sign that a server keeps its locks in this store. We then ask the store
/// whether its locks are invisible to us (a blind spot). If they are, the placeholder represents
/// those locks.
pub(super) fn with_blind_spot<'a>(
    view: View,
    batches: BoxStream<'a, Result<Vec<Artifact>>>,
) -> BoxStream<'a, Result<Vec<Artifact>>> {
    // Anybody can write a stop signal, so a stop signal does not prove that a server keeps its
    // locks in this store.
    let shows_locking = |artifact: &Artifact| {
        artifact.kind != Kind::Stop && !matches!(artifact.evidence, Evidence::Foreign { .. })
    };
    // `state` holds the remaining batches, and whether an earlier batch showed a sign of locking.
    // It is `None` after the placeholder has been yielded.
    let next = move |state: Option<(BoxStream<'a, Result<Vec<Artifact>>>, bool)>| {
        let view = view.clone();
        async move {
            let Some((mut batches, has_seen_locking)) = state else { return Ok(None) };
            if let Some(batch) = batches.try_next().await? {
                let has_seen_locking = has_seen_locking || batch.iter().any(shows_locking);
                return Ok(Some((batch, Some((batches, has_seen_locking)))));
            }
            let blind_spot = if has_seen_locking { None } else { view.blind_spot(None).await? };
            Ok(blind_spot.map(|it| (vec![it.artifact(view.clock().earliest())], None)))
        }
    };
    let has_seen_locking = false;
    stream::try_unfold(Some((batches, has_seen_locking)), next).fuse().boxed()
}

/// Returns the artifacts of the uploads in `ids`, which are looked up one by one. If `ids` is
/// `None`, scans the whole store instead. `depth` says how much of each entry that scan reads.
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

/// Returns one upload's artifacts with their verdicts.
pub async fn inspect(view: &View, id: &UploadId, policy: &Policy) -> Result<Vec<Finding>> {
    Ok(judge_all(view.inspect(id).await?, policy))
}

/// Pairs each artifact with its verdict under `policy`.
pub(super) fn judge_all(artifacts: Vec<Artifact>, policy: &Policy) -> Vec<Finding> {
    artifacts.into_iter().map(|artifact| Finding::new(artifact, policy)).collect()
}
