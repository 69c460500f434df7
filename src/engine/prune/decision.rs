//! Decides what a prune does with each upload. Nothing in this module changes the store.

use super::PruneOutcome;
use crate::engine::abilities::uploads_read;
use crate::engine::sweep::RemovalOutcome;
use crate::engine::uploads::UploadStatus;
use crate::lock::{PruneEvidence, PrunePermit, PruneRule, ReasonToKeep, Upload};
use crate::store::{Result, View};

/// What to do with one upload.
pub(super) enum Decision {
    /// Delete the upload. The permit shows that the upload passed the checks for deletion.
    Delete(PrunePermit),
    /// An earlier prune gave the upload a temporary name, and was killed before it deleted the
    /// upload. The upload must now be kept, for the given reason, so its name is restored.
    PutBack(ReasonToKeep),
    /// Nothing needs to be done. The value is the outcome to report.
    Nothing(PruneOutcome),
}

impl Decision {
    const GONE: Self = Self::Nothing(PruneOutcome::Deletion(RemovalOutcome::Gone));

    fn keep(reason: ReasonToKeep) -> Self {
        Self::Nothing(PruneOutcome::Kept(reason))
    }
}

/// Returns one decision for each of the listed uploads, or the error if an upload cannot be read.
pub(super) async fn decide_all(
    view: &View,
    rule: PruneRule,
    statuses: &[UploadStatus],
) -> Vec<Result<Decision>> {
    let early = Vec::from_iter(statuses.iter().map(|status| decide_by_the_listing(rule, status)));
    let undecided = statuses.iter().zip(&early).filter(|(_, decision)| decision.is_none());
    let ids = Vec::from_iter(undecided.map(|(status, _)| status.id.clone()));
    let mut reads = view.read_for_prune(&ids).await.into_iter();
    let mut decide = |status| match reads.next().transpose()?.flatten() {
        Some(evidence) => decide_by_evidence(view, rule, status, evidence),
        None => Ok(Decision::GONE),
    };
    statuses.iter().zip(early).map(|(it, early)| early.unwrap_or_else(|| decide(it))).collect()
}

/// For most uploads, the listing already shows that we must keep them. Returns `None` if the upload
/// must be read again.
fn decide_by_the_listing(rule: PruneRule, status: &UploadStatus) -> Option<Result<Decision>> {
    if let Some(error) = &status.failure {
        return Some(Err(error.clone()));
    }
    let Some(upload) = &status.upload else { return Some(Ok(Decision::GONE)) };
    // The listing has no details of an upload that an earlier prune has left under a temporary
    // name.
    if upload.is_set_aside() {
        return None;
    }
    let reason = rule.check(upload, status.seen_at).and(check_is_unlocked(status)).err()?;
    Some(Ok(Decision::keep(reason)))
}

/// Decides whether to delete the upload, keep it, or restore its name after an interrupted prune.
fn decide_by_evidence(
    view: &View,
    rule: PruneRule,
    status: &UploadStatus,
    evidence: PruneEvidence,
) -> Result<Decision> {
    // On a shared mount, we cannot tell whether a process has the upload open. A lock there may
    // belong to a prune that is still running on another host. That prune renames the upload before
    // the deletion, and we must not undo the rename.
    let can_tell_if_open = evidence.is_open.is_some();
    let may_put_back = status.lock.is_none() || can_tell_if_open;
    let is_set_aside = status.upload.as_ref().is_some_and(Upload::is_set_aside);
    let permit = rule.permit(&status.id, evidence, view.clock().earliest(), uploads_read(view)?);
    Ok(match check_is_unlocked(status).and(permit) {
        Ok(permit) => Decision::Delete(permit),
        Err(reason) if is_set_aside && may_put_back => Decision::PutBack(reason),
        Err(reason) => Decision::keep(reason),
    })
}

/// Fails if the upload has a lock, unless a command of ours left that lock when it was killed.
fn check_is_unlocked(status: &UploadStatus) -> Result<(), ReasonToKeep> {
    let is_locked = status.lock.as_ref().is_some_and(|lock| !lock.is_left_by_a_dead_command());
    if is_locked { Err(ReasonToKeep::Locked) } else { Ok(()) }
}
