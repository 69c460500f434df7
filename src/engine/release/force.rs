//! Removes a lock that its holder did not release, and then checks whether the holder is really
//! gone.

use std::time::Duration;

use tokio::time::Instant;

use super::attempt::{Attempt, Targets};
use super::{ReleaseOutcome, ReleaseStep};
use crate::engine::{Finding, inspect};
use crate::lock::{Permit, WayOut};
use crate::store::{Error, ErrorKind, Removal, Result};

/// No server renews its lease (a lock with an expiry time) more often than this.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

impl Finding {
    /// Whether this entry of the store is a server's lock that we can remove by force. False for a
    /// lock that an operator took (a hold).
    pub(super) fn is_a_servers_removable_lock(&self) -> bool {
        let can_be_removed = self.ends_by(WayOut::AskOrForce) || self.ends_by(WayOut::ForceOnly);
        can_be_removed && !self.artifact.belongs_to_an_operator()
    }
}

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    /// Removes the locks in `targets` by force. Refuses if one of them can only be released by its
    /// holder, or if the upload is still being written.
    pub async fn force(&mut self, mut targets: Vec<Finding>) -> Result<ReleaseOutcome> {
        if let Some(outcome) = ReleaseOutcome::if_unforceable(&targets) {
            return Ok(outcome);
        }
        // A foreign entry has the name of a lock, but no server wrote it, so it has no holder.
        let is_only_foreign = targets.iter().all(|target| target.ends_by(WayOut::Remove));
        // Between our read and our removal, the holder may renew the lock or take the lock's mutex.
        // So we retry until this deadline.
        let deadline = Instant::now() + self.policy.grace * 4;
        loop {
            if let Some(refusal) = self.refusal_if_being_written(&targets).await? {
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

    /// Returns a refusal if we can see that the upload is being written. If we removed the server's
    /// lock, the writer would continue at the same time as the next request. The two would corrupt
    /// the file.
    async fn refusal_if_being_written(
        &self,
        targets: &[Finding],
    ) -> Result<Option<ReleaseOutcome>> {
        if !targets.iter().any(Finding::is_a_servers_removable_lock) {
            return Ok(None);
        }
        let writer = match self.store.profile().host.as_ref().zip(self.plan.data.as_ref()) {
            Some((host, data)) => host.writer(data).await?,
            None => None,
        };
        Ok((writer.is_some() || self.has_moved()).then_some(ReleaseOutcome::NotForced(writer)))
    }

    /// Removes each lock in `targets` that can be removed by force. Returns false if one of these
    /// locks was not removed, or if one of `targets` could not be read.
    async fn remove_all(&self, targets: Vec<Finding>) -> Result<bool> {
        let mut all_removed = true;
        for target in targets {
            match target.verdict.way_out {
                Some(
                    WayOut::AskOrForce | WayOut::EndTheHold | WayOut::Remove | WayOut::ForceOnly,
                ) => {
                    let permit = Permit::forced(target.artifact, target.verdict);
                    all_removed &= self.store.remove(&permit).await? == Removal::Removed;
                }
                Some(WayOut::Unknown) => all_removed = false,
                Some(WayOut::AskOnly | WayOut::WithItsHold) | None => {}
            }
        }
        Ok(all_removed)
    }

    /// Checks what the holder does after we removed its lock. Returns `Forced` if we see no sign
    /// that the holder continues, and otherwise an outcome that says what the holder did.
    ///
    /// A live holder notices the removal only when it next renews the lock. Some holders then write
    /// their lock again, and some continue to write the upload. If the holder is an operator's
    /// process, it releases its other locks only at that renewal.
    pub async fn confirm_force(&mut self) -> Result<ReleaseOutcome> {
        self.stop_watching_progress();
        self.watch_the_holder().await.map_err(|error| {
            let message =
                format!("the lock was removed, but checking its holder afterwards failed: {error}");
            Error::new(error.kind(), message)
                .with_hint("run show to see whether the holder has taken the lock again")
        })
    }

    /// Watches the holder after its lock was removed, and returns `Forced` if the holder is gone.
    /// What we watch for depends on the store and on the kind of holder. A read error is ignored,
    /// unless it happens on the last read.
    async fn watch_the_holder(&mut self) -> Result<ReleaseOutcome> {
        if self.plan.has_target(WayOut::WithItsHold) {
            return self.wait_for_the_hold_to_end().await;
        }
        if self.store.profile().holder_can_return {
            return self.watch_for_a_return().await;
        }
        if self.store.profile().host.is_none()
            || matches!(self.find_writer_without_lock().await, Ok(None))
        {
            return Ok(ReleaseOutcome::Forced);
        }
        self.wait_for_the_writer_to_end().await
    }

    /// Polls until the holder's next renewal is overdue, to see whether the holder writes its lock
    /// again. Returns `Returned` if it does, and `Forced` otherwise.
    async fn watch_for_a_return(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching();
        loop {
            let is_last_read = self.pause_before_next_read(deadline).await;
            match self.inspect().await {
                Ok(Targets::Remaining(_)) => return Ok(ReleaseOutcome::Returned),
                last if is_last_read => return last.map(|_| ReleaseOutcome::Forced),
                _ => {}
            }
        }
    }

    /// Waits for an operator's process to notice that its lease was removed, and to release its
    /// kernel lock. Returns `Forced` if it does so in time, and `Unforceable` otherwise.
    async fn wait_for_the_hold_to_end(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching() + self.policy.margin;
        loop {
            let is_last_read = self.pause_before_next_read(deadline).await;
            match self.inspect().await {
                Ok(Targets::Settled(_)) => return Ok(ReleaseOutcome::Forced),
                last if is_last_read => return last.map(|_| ReleaseOutcome::Unforceable(None)),
                _ => {}
            }
        }
    }

    /// Waits for up to one renewal period until no process writes the upload. Returns `Forced` if
    /// the writer stops, and `StillWriting` otherwise.
    async fn wait_for_the_writer_to_end(&mut self) -> Result<ReleaseOutcome> {
        let deadline = self.start_watching();
        loop {
            let is_last_read = self.pause_before_next_read(deadline).await;
            match self.find_writer_without_lock().await {
                Ok(None) => return Ok(ReleaseOutcome::Forced),
                Ok(Some(outcome)) if is_last_read => return Ok(outcome),
                Err(error) if is_last_read => return Err(error),
                _ => {}
            }
        }
    }

    /// Returns `StillWriting` if a process is writing the upload without a lock, and `None`
    /// otherwise. This can happen if a request opened the data file between our last check for a
    /// writer and our removal of the lock.
    async fn find_writer_without_lock(&self) -> Result<Option<ReleaseOutcome>> {
        let findings = inspect(self.store, &self.plan.id, &self.policy).await?;
        let found = findings.into_iter().find(|finding| finding.artifact.is_writer_without_lock());
        Ok(found.map(|found| ReleaseOutcome::StillWriting(found.artifact.process.map(|it| *it))))
    }

    /// Pauses between two reads. Returns true if the next read must be the last one, because
    /// `deadline` has passed or the release was cancelled.
    async fn pause_before_next_read(&self, deadline: Instant) -> bool {
        self.pause(deadline).await;
        Instant::now() >= deadline || self.is_cancelled()
    }

    /// Reports the `Watching` step, and returns the time by which a live holder must have renewed
    /// its lease.
    fn start_watching(&mut self) -> Instant {
        let default_lease = self.store.profile().timing.lease;
        let recorded = self.plan.targets.iter().find_map(|target| target.artifact.lease_length());
        // Use the lease length that the lock records, but limit it so that we never watch for very
        // long. A holder renews its lease after a third of that length.
        let lease = recorded.unwrap_or(default_lease).min(default_lease * 4);
        let period = (lease / 3).max(SHORTEST_RENEWAL) + self.policy.margin;
        (self.on)(ReleaseStep::Watching(period));
        Instant::now() + period
    }
}
