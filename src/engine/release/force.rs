//! Removing a lock whose holder has not left, and seeing whether that has got rid of the holder.

use std::time::Duration;

use tokio::time::Instant;

use super::attempt::{Attempt, Targets};
use super::{ReleaseOutcome, ReleaseStep};
use crate::engine::{Finding, inspect};
use crate::lock::{Permit, WayOut};
use crate::store::{Error, ErrorKind, Removal, Result};

/// No server renews more often.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

impl Finding {
    pub(super) fn is_a_servers_removable_lock(&self) -> bool {
        let can_be_removed = self.ends_by(WayOut::AskOrForce) || self.ends_by(WayOut::ForceOnly);
        can_be_removed && !self.artifact.is_operators()
    }
}

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    pub async fn force(&mut self, mut targets: Vec<Finding>) -> Result<ReleaseOutcome> {
        if let Some(lock) = targets.iter().find(|target| target.ends_by(WayOut::AskOnly)) {
            let lock = &lock.artifact;
            if lock.is_writer_without_lock() {
                return Ok(ReleaseOutcome::StillWriting(lock.process.as_deref().cloned()));
            }
            return Ok(ReleaseOutcome::Unforceable(lock.pid()));
        }
        let is_only_foreign = targets.iter().all(|target| target.ends_by(WayOut::Remove));
        // The holder may renew, or have the mutex, between our read and our removal.
        let deadline = Instant::now() + self.policy.grace * 4;
        loop {
            if let Some(refusal) = self.refusal_beside_a_writer(&targets).await? {
                return Ok(refusal);
            }
            (self.on)(ReleaseStep::Forcing);
            if self.remove_all(targets).await? {
                break;
            }
            self.pause(deadline).await;
            targets = match self.inspect().await? {
                Targets::Settled(outcome) => return Ok(outcome),
                Targets::Remaining(targets) => targets,
            };
            if self.is_cancelled() {
                return Ok(ReleaseOutcome::Cancelled);
            }
            if self.has_lost_track() {
                return Ok(ReleaseOutcome::HolderUnknown);
            }
            if Instant::now() >= deadline {
                let message =
                    format!("the lock of {} kept changing, or its mutex stayed busy", self.plan.id);
                return Err(Error::new(ErrorKind::Other, message).with_hint("run it again"));
            }
        }
        Ok(if is_only_foreign { ReleaseOutcome::Cleared } else { ReleaseOutcome::Forced })
    }

    /// Without its lock a writer would go on beside the next request, and the two would corrupt the
    /// file. So a server's lock stays while we can see that the upload is being written.
    async fn refusal_beside_a_writer(&self, targets: &[Finding]) -> Result<Option<ReleaseOutcome>> {
        if !targets.iter().any(Finding::is_a_servers_removable_lock) {
            return Ok(None);
        }
        let writer = match self.store.profile().host.as_ref().zip(self.plan.data.as_ref()) {
            Some((host, data)) => host.writer(data).await?,
            None => None,
        };
        Ok((writer.is_some() || self.has_moved()).then_some(ReleaseOutcome::NotForced(writer)))
    }

    /// Says whether each target that is ours to remove was removed.
    async fn remove_all(&self, targets: Vec<Finding>) -> Result<bool> {
        let mut is_clear = true;
        for target in targets {
            match target.verdict.way_out {
                Some(
                    WayOut::AskOrForce | WayOut::EndTheHold | WayOut::Remove | WayOut::ForceOnly,
                ) => {
                    let permit = Permit::forced(target.artifact, target.verdict);
                    is_clear &= self.store.remove(&permit).await? == Removal::Removed;
                }
                Some(WayOut::Unknown) => is_clear = false,
                Some(WayOut::AskOnly | WayOut::WithItsHold) | None => {}
            }
        }
        Ok(is_clear)
    }

    /// A live holder learns of a removal at its next renewal. Some then write their lock again,
    /// some go on writing the upload, and an operator's hold only then gives up its other locks.
    pub async fn confirm_force(&mut self) -> Result<ReleaseOutcome> {
        self.stop_watching_progress();
        self.watch_the_holder().await.map_err(|error| {
            let message = format!("the lock was removed, but what followed was not seen: {error}");
            Error::new(error.kind(), message).with_hint("show tells whether its holder is back")
        })
    }

    /// A failed read does not end the watch, but the last one must succeed.
    async fn watch_the_holder(&mut self) -> Result<ReleaseOutcome> {
        if self.plan.has_target(WayOut::WithItsHold) {
            return self.wait_for_the_hold_to_end().await;
        }
        if self.store.profile().holder_can_return {
            return self.watch_for_a_return().await;
        }
        if self.store.profile().host.is_none() || matches!(self.still_writing().await, Ok(None)) {
            return Ok(ReleaseOutcome::Forced);
        }
        self.wait_for_the_writer_to_end().await
    }

    async fn watch_for_a_return(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching();
        loop {
            let is_over = self.pause_until_over(deadline).await;
            match self.inspect().await {
                Ok(Targets::Remaining(_)) => return Ok(ReleaseOutcome::Returned),
                last if is_over => return last.map(|_| ReleaseOutcome::Forced),
                _ => {}
            }
        }
    }

    async fn wait_for_the_hold_to_end(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching() + self.policy.margin;
        loop {
            let is_over = self.pause_until_over(deadline).await;
            match self.inspect().await {
                Ok(Targets::Settled(_)) => return Ok(ReleaseOutcome::Forced),
                last if is_over => return last.map(|_| ReleaseOutcome::Unforceable(None)),
                _ => {}
            }
        }
    }

    async fn wait_for_the_writer_to_end(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching();
        loop {
            let is_over = self.pause_until_over(deadline).await;
            match self.still_writing().await {
                Ok(None) => return Ok(ReleaseOutcome::Forced),
                Ok(Some(outcome)) if is_over => return Ok(outcome),
                Err(error) if is_over => return Err(error),
                _ => {}
            }
        }
    }

    /// A request may have opened the data between our last look for a writer and the removal.
    async fn still_writing(&self) -> Result<Option<ReleaseOutcome>> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let stray = findings.into_iter().find(|finding| finding.artifact.is_writer_without_lock());
        Ok(stray.map(|stray| ReleaseOutcome::StillWriting(stray.artifact.process.map(|it| *it))))
    }

    /// Pauses between two looks, and says whether the next is the last.
    async fn pause_until_over(&self, deadline: Instant) -> bool {
        self.pause(deadline).await;
        Instant::now() >= deadline || self.is_cancelled()
    }

    /// Announces the watch, and returns the time by which a live holder must have renewed.
    fn start_watching(&mut self) -> Instant {
        let usual = self.store.profile().timing.lease;
        let recorded = self.plan.targets.iter().find_map(|target| target.artifact.lease_length());
        let lease = recorded.unwrap_or(usual).min(usual * 4);
        let period = (lease / 3).max(SHORTEST_RENEWAL) + self.policy.margin;
        (self.on)(ReleaseStep::Watching(period));
        Instant::now() + period
    }
}
