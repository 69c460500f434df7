//! Reads the artifacts of a whole store, or of one upload. An artifact is a lock, a stop signal (a
//! request to release a lock) or a similar entry. A finding is an artifact together with its
//! verdict, such as held or stale.
//!
//! Nothing in this module can write to the store.

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Finding;
use crate::lock::{Artifact, Kind, MissingEvidence, Policy, UploadId};
use crate::store::{Batches, Depth, Result, View};

/// Returns every artifact of a store with its verdict, in batches. After an error the scan is
/// incomplete.
///
/// If the store's locks cannot be seen from here, the scan ends with one finding of unknown state
/// that [stands for them](Finding::stands_for_unseen_locks). So an empty scan really means "no
/// locks".
pub fn scan(
    view: &View,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    with_unseen_locks(view, view.scan(Depth::Full))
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

/// Passes `batches` on. If the store may hide its servers' locks, adds one entry at the end that
/// stands for those locks, so that no caller mistakes the listing for "no locks".
pub(super) fn with_unseen_locks<'a>(
    view: &View,
    batches: BoxStream<'a, Result<Vec<Artifact>>>,
) -> BoxStream<'a, Result<Vec<Artifact>>> {
    let Err(missing) = view.identity().sees_locks() else { return batches };
    let clock = view.clock().clone();
    // `state` has the remaining batches, and the evidence that is still missing.
    let next = move |state: (BoxStream<'a, Result<Vec<Artifact>>>, Option<MissingEvidence>)| {
        let ((mut batches, missing), now) = (state, clock.earliest());
        async move {
            let Some(batch) = batches.try_next().await? else {
                let stand_in = missing.map(|it| vec![Artifact::for_unseen_locks(&it.why, now)]);
                return Ok(stand_in.map(|batch| (batch, (stream::empty().boxed(), None))));
            };
            let has_a_lock = batch.iter().any(Artifact::shows_its_server);
            let missing = missing.filter(|it| !(it.is_supplied_by_a_lock && has_a_lock));
            Ok(Some((batch, (batches, missing))))
        }
    };
    stream::try_unfold((batches, Some(missing)), next).fuse().boxed()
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

/// Lists the ids that have a lock, a stop signal or a similar entry. The store is read only when
/// the first batch is asked for.
pub(super) fn ids_of_locks(view: &View) -> Batches<UploadId> {
    let view = view.clone();
    let id_of = |artifact: Artifact| artifact.id.filter(|_| artifact.kind != Kind::Foreign);
    let batches = stream::once(async move { view.scan(Depth::Full) }).flatten();
    batches.map_ok(move |batch| batch.into_iter().filter_map(id_of).collect()).boxed()
}

/// Returns one upload's artifacts with their verdicts.
pub async fn inspect(view: &View, id: &UploadId, policy: &Policy) -> Result<Vec<Finding>> {
    Ok(judge_all(view.inspect(id).await?, policy))
}

/// Pairs each artifact with its verdict under `policy`.
pub(super) fn judge_all(artifacts: Vec<Artifact>, policy: &Policy) -> Vec<Finding> {
    artifacts.into_iter().map(|artifact| Finding::new(artifact, policy)).collect()
}
