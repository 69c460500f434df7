//! Decides what to do with a stale (abandoned) lock or mutex when the store cannot remove it
//! safely.
//!
//! A guard, such as a mutex, makes our last check and the removal one step. Without a guard, a
//! server can take the lock between our check and our removal, and we would then remove a live
//! lock. Most stale locks block nobody, because the next request takes them over. So we keep such a
//! lock until its upload is complete or deleted. After that, no request can append to the upload.

use futures::{StreamExt, stream};

use super::WhyKept;
use crate::engine::limits::StopCondition;
use crate::error::ErrorKind;
use crate::lock::{Kind, Permit};
use crate::store::{Result, Store, View};

/// Whether a sweep really removes what it finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    Real,
    Dry,
}

/// What a sweep does with one stale artifact (an entry in the store). The `Permit` names the
/// artifact and shows that it is stale.
pub(super) enum Decision {
    Remove(Permit),
    Keep(Permit, WhyKept),
}

/// Decides for each permit whether to remove its artifact or to keep it. Returns the decisions in
/// the same order, or `None` if the sweep is stopped first.
///
/// An artifact is removed even without a guard if `is_best_effort` is true, or if the artifact
/// blocks servers. Otherwise we test whether the store can keep a server from taking a lock while
/// we remove the lock. The test may write to the store.
pub(super) async fn decide(
    store: &Store,
    run: Run,
    permits: Vec<Permit>,
    is_best_effort: bool,
    stop: StopCondition<'_>,
) -> Result<Option<Vec<Decision>>> {
    let mut pending = Vec::with_capacity(permits.len());
    for permit in permits {
        let removes_even_without_guard = is_best_effort || permit.verdict().blocks;
        let is_unguarded = !removes_even_without_guard && is_unguarded(store, run, &permit).await?;
        pending.push(async move {
            if removes_even_without_guard {
                Decision::Remove(permit.needing_no_guard())
            } else if is_unguarded {
                decide_by_upload(store, permit).await
            } else {
                Decision::Remove(permit)
            }
        });
    }
    let decisions = stream::iter(pending).buffered(store.profile().concurrency.max(1));
    Ok(stop.unless_due(decisions.collect()).await)
}

/// Whether a server could take the lock or mutex while we remove it.
async fn is_unguarded(store: &Store, run: Run, permit: &Permit) -> Result<bool> {
    let artifact = permit.artifact();
    if !matches!(artifact.kind, Kind::Lock | Kind::Mutex) {
        return Ok(false);
    }
    if artifact.is_removal_unguarded {
        return Ok(true);
    }
    match store.guards_removal().await {
        // The test needs to write, and a dry run must also work without that permission.
        Err(error) if run == Run::Dry && error.kind() == ErrorKind::Denied => Ok(false),
        is_guarded => Ok(!is_guarded?),
    }
}

/// Decides about a lock that a server could take while we remove it. Allows the removal only if the
/// upload is complete or no longer exists, because no request can then append to it.
async fn decide_by_upload(view: &View, permit: Permit) -> Decision {
    let Some(id) = &permit.artifact().id else {
        return Decision::Keep(permit, WhyKept::GuardUnavailable);
    };
    match view.upload(id).await {
        Ok(Some(upload)) if !upload.is_complete() => {
            Decision::Keep(permit, WhyKept::UploadUnfinished)
        }
        Ok(_) => Decision::Remove(permit.needing_no_guard()),
        Err(error) => Decision::Keep(permit, WhyKept::UploadUnreadable(error)),
    }
}
