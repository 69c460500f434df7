//! Keeps a lock that we hold: renews it, detects when it is lost, and polls for stop signals. A
//! stop signal is an entry in the store that asks the holder to release the lock.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::moment::Moment;
use crate::lock::{Refusal, Timing, UploadId};
use crate::store::{HeldLock, Outcome, Store, StoreClock, release_with_retries};

/// We check for a lost lock at least this often. One long timer would fire too late, because timers
/// stop while the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// An operator can lock many uploads together, which is called a hold. On average, a hold checks at
/// most this many of its uploads for a stop signal in each poll period. Without this limit, the
/// checks could delay the requests that renew the locks.
const UPLOADS_PER_POLL: u32 = 32;

/// Why a holder must stop writing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// A renewal found that the lock is no longer ours.
    #[error(transparent)]
    Refused(Refusal),
    /// No renewal succeeded before the lease (the time for which the lock is valid) was about to
    /// end. The value is the error of the last renewal, or `None` if no renewal has failed since
    /// the last success.
    #[error("the lease could not be renewed in time{}", .0.as_ref().map_or(String::new(), |why| format!(": {why}")))]
    NotRenewed(Option<String>),
    /// A stop signal arrived, and the time that the holder gets to finish its work has passed.
    #[error("the time allowed to finish after a stop signal has passed")]
    Drained,
}

/// Who holds the lock. The role decides how we react to a stop signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A server removes the stop signal, and then has a limited time to finish its work (to drain).
    Server,
    /// An operator's hold only reports a stop signal. The more uploads the hold has, the less often
    /// it polls each of them.
    Operator { uploads: u32 },
}

impl Role {
    /// Returns the time between two renewals of the lock.
    fn renewal(self, timing: &Timing) -> Duration {
        match self {
            Self::Server => timing.renewal(),
            Self::Operator { .. } => timing.hold_renewal(),
        }
    }

    /// Returns the time between two checks for a stop signal on one upload.
    fn poll(self, timing: &Timing) -> Duration {
        match self {
            Self::Server => timing.poll,
            Self::Operator { uploads } => timing.poll * uploads.div_ceil(UPLOADS_PER_POLL).max(1),
        }
    }
}

/// A lock that has just been granted.
pub(super) struct Grant {
    pub held_lock: Box<dyn HeldLock>,
    /// When the request for the lock was sent. The lease cannot have begun before this time.
    pub asked_at: Moment,
}

/// A held lock that is renewed in the background. Dropping the guard releases the lock in the
/// background. Call [`Guard::release`] instead to learn whether the release worked.
pub struct Guard {
    id: UploadId,
    /// The lock's open files, which we share with the background task. Closing a file can block on
    /// a hung mount, so the store's threads must be the ones that close it. This field therefore
    /// comes before `end`: we drop our references first, and only then does the release begin.
    files: Vec<Arc<File>>,
    health: watch::Receiver<Health>,
    alarm: Alarm,
    heartbeat: JoinHandle<Outcome>,
    /// Dropping this value tells the background task to release the lock.
    end: DropGuard,
}

/// Tells a [`Guard`] that its lock no longer protects the upload.
#[derive(Clone)]
pub(super) struct Alarm(watch::Sender<Health>);

impl Alarm {
    /// Makes the lock count as lost, for the reason `refusal`.
    pub fn raise(&self, refusal: Refusal) {
        self.0.send_modify(|health| _ = health.refusal.get_or_insert(refusal));
    }
}

/// What the background task ([`Heartbeat`]) knows about the lock. The guard reads it through a
/// channel.
#[derive(Clone)]
struct Health {
    clock: StoreClock,
    /// The time until which we can rely on the lock: just before the last renewed lease expires.
    valid_until: Moment,
    /// Whether the lock expires unless it is renewed. If not, the lock is still ours after
    /// `valid_until`.
    expires: bool,
    /// The time by which a server must finish its work after a stop signal. `None` if no signal has
    /// arrived, or if the holder is an operator.
    drain_until: Option<Instant>,
    is_stop_requested: bool,
    /// Why the last renewal failed. `None` if it succeeded.
    last_failure: Option<String>,
    /// Why the store refused a renewal. If this is set, the lock is lost.
    refusal: Option<Refusal>,
}

impl Health {
    /// Fails if the lock is lost: a renewal was refused, the time to finish after a stop signal has
    /// passed, or the lease was not renewed in time.
    fn check(&self) -> Result<(), Loss> {
        if let Some(refusal) = &self.refusal {
            return Err(Loss::Refused(refusal.clone()));
        }
        if self.drain_until.is_some_and(|end| end <= Instant::now()) {
            return Err(Loss::Drained);
        }
        if self.expires && self.time_left().is_zero() {
            return Err(Loss::NotRenewed(self.last_failure.clone()));
        }
        Ok(())
    }

    /// How much longer we can rely on the lock without another renewal.
    fn time_left(&self) -> Duration {
        self.valid_until.time_left(&self.clock)
    }

    /// Returns how long to sleep before we check again whether the lock is lost.
    fn next_check(&self) -> Duration {
        let mut pause = LONGEST_SLEEP;
        if self.expires {
            pause = pause.min(self.time_left());
        }
        if let Some(end) = self.drain_until {
            pause = pause.min(end.saturating_duration_since(Instant::now()));
        }
        pause
    }

    /// Records the `outcome` of one renewal. A success extends the lock to `valid_until`. If the
    /// store failed, or if another process was changing the lock (`Busy`), we only remember the
    /// cause. The next renewal may succeed. Any other refusal means that the lock is lost.
    fn record_renewal(&mut self, outcome: Outcome, valid_until: Moment) {
        // A lost lock stays lost even if a late renewal succeeds, because the holder may already
        // have been told about the loss.
        if self.check().is_err() {
            return;
        }
        match outcome {
            Ok(Ok(())) => {
                // If our clock was set back, this renewal expires before the previous one. Keep the
                // later time.
                if valid_until.time_left(&self.clock) > self.time_left() {
                    self.valid_until = valid_until;
                }
                self.last_failure = None;
            }
            Ok(Err(busy @ Refusal::Busy)) => self.last_failure = Some(busy.to_string()),
            Ok(Err(refusal)) => self.refusal = Some(refusal),
            Err(error) => self.last_failure = Some(error.to_string()),
        }
    }
}

impl Guard {
    /// Starts renewing a lock that has just been granted.
    pub(super) fn start(store: Arc<Store>, id: UploadId, grant: Grant, role: Role) -> Self {
        let (sender, health) = watch::channel(Health {
            clock: store.clock().clone(),
            valid_until: grant.asked_at + store.profile().timing.validity(),
            expires: grant.held_lock.expires(),
            drain_until: None,
            is_stop_requested: false,
            last_failure: None,
            refusal: None,
        });
        let alarm = Alarm(sender.clone());
        let files = grant.held_lock.files();
        let end = CancellationToken::new();
        let heartbeat = Heartbeat { store, id: id.clone(), role, health: sender, end: end.clone() };
        let heartbeat = tokio::spawn(heartbeat.run(grant));
        Self { id, files, health, alarm, heartbeat, end: end.drop_guard() }
    }

    /// The open files with our kernel locks. A kernel lock lasts only while its file is open. Empty
    /// if this lock uses no kernel lock.
    pub(super) fn files(&self) -> &[Arc<File>] {
        &self.files
    }

    /// Returns a handle with which another task can report that the lock is lost.
    pub(super) fn alarm(&self) -> Alarm {
        self.alarm.clone()
    }

    /// How much longer we can rely on the lock without another renewal.
    pub(super) fn time_left(&self) -> Duration {
        self.health.borrow().time_left()
    }

    /// Returns why the lock was lost. If the lock is not lost yet, returns [`Loss::NotRenewed`],
    /// because that is what will happen unless a renewal succeeds.
    pub(super) fn impending_loss(&self) -> Loss {
        let health = self.health.borrow();
        health.check().err().unwrap_or_else(|| Loss::NotRenewed(health.last_failure.clone()))
    }

    /// The upload that is locked.
    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Fails if the lock is lost, as far as we can know without a request to the store. This method
    /// reads the clock itself, so it is correct even just after the process was paused or the
    /// machine slept.
    pub fn check(&self) -> Result<(), Loss> {
        self.health.borrow().check()
    }

    /// Waits until the lock is lost. Returns on time even if a renewal request hangs.
    pub async fn lost(&self) -> Loss {
        let mut health = self.health.clone();
        loop {
            let seen = health.borrow_and_update().clone();
            if let Err(loss) = seen.check() {
                return loss;
            }
            tokio::select! {
                biased;
                Ok(()) = health.changed() => {}
                () = sleep(seen.next_check()) => {}
            }
        }
    }

    /// Waits until a stop signal asks us to release the lock. The holder then has the time
    /// [`Timing::drain`](crate::lock::Timing::drain) to finish its work and release the lock. Never
    /// returns if the background task ends before a signal arrives.
    pub async fn stop_requested(&self) {
        let mut health = self.health.clone();
        health.wait_for(|health| health.is_stop_requested).await.ok();
    }

    /// Releases the lock. Retries while another process holds the mutex that protects changes to
    /// the lock. Returns a refusal if the lock was no longer ours.
    pub async fn release(self) -> Outcome {
        drop(self.files);
        drop(self.end);
        self.heartbeat.await?
    }

    /// Stops renewing the lock, but does not release it. This imitates a crash of the holder. On a
    /// shared mount, a kernel lock may end a moment after this returns.
    pub async fn abandon(self) {
        drop(self.files);
        self.heartbeat.abort();
        self.heartbeat.await.ok();
    }
}

/// The background task that renews a lock, polls for stop signals, and finally releases the lock.
struct Heartbeat {
    store: Arc<Store>,
    id: UploadId,
    role: Role,
    health: watch::Sender<Health>,
    end: CancellationToken,
}

impl Heartbeat {
    /// Renews the lock and polls for stop signals, until the guard is released or dropped. Then
    /// releases the lock, and returns the outcome of that release.
    async fn run(self, Grant { mut held_lock, asked_at }: Grant) -> Outcome {
        tokio::select! {
            biased;
            () = self.renew_until_the_end(held_lock.as_mut(), asked_at.steady) => {}
            () = self.poll_for_stop() => {}
        }
        // Remove any stop signal, because it would interrupt the next holder. But if we have
        // already lost the lock, the signal is meant for the new holder and must stay.
        if self.is_healthy() {
            self.store.clear_stop(&self.id).await.ok();
        }
        release_with_retries(held_lock.as_mut(), &self.store.profile().timing).await
    }

    /// Whether the lock is still ours, as far as we know.
    fn is_healthy(&self) -> bool {
        self.health.borrow().check().is_ok()
    }

    /// Renews the lock for as long as it is ours. Returns only when the guard is released or
    /// dropped.
    async fn renew_until_the_end(&self, held_lock: &mut dyn HeldLock, asked_at: Instant) {
        let timing = &self.store.profile().timing;
        let clock = self.store.clock();
        let period = self.role.renewal(timing);
        let mut next = asked_at + period;
        while self.end.run_until_cancelled(sleep_until(next)).await.is_some() && self.is_healthy() {
            let asked_at = Moment::now(clock);
            let outcome = held_lock.renew().await;
            // After a success, wait for the normal period. After `Refusal::Busy`, retry after a
            // short random pause. Any other refusal means that the lock is lost, and the loop ends.
            // After an error of the store, pause for longer.
            next = match &outcome {
                Ok(Ok(())) => asked_at.steady + period,
                Ok(Err(_)) => Instant::now() + clock.node().between(timing.retry / 4, timing.retry),
                Err(_) => Instant::now() + timing.retry * 5,
            };
            let valid_until = asked_at + timing.validity();
            self.health.send_modify(|health| health.record_renewal(outcome, valid_until));
        }
        self.end.cancelled().await;
    }

    /// Polls until a stop signal arrives, and records the signal in `health`. A server also removes
    /// the signal, and from then on has `timing.drain` to finish its work. This method never
    /// returns, so that only the renewal loop can end the background task.
    async fn poll_for_stop(&self) {
        let timing = &self.store.profile().timing;
        loop {
            sleep(self.role.poll(timing)).await;
            if self.store.is_stop_requested(&self.id).await.unwrap_or(false) && self.is_healthy() {
                break;
            }
        }
        let is_server = self.role == Role::Server;
        if is_server {
            self.store.clear_stop(&self.id).await.ok();
        }
        self.health.send_modify(|health| {
            health.is_stop_requested = true;
            health.drain_until = is_server.then(|| Instant::now() + timing.drain);
        });
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Node;

    #[tokio::test(start_paused = true)]
    async fn a_lease_ends_by_the_calendar_though_no_steady_time_has_passed() {
        let clock = StoreClock::new(Node::simulated(1));
        let health = Health {
            valid_until: Moment::now(&clock) + Duration::from_secs(28),
            clock: clock.clone(),
            expires: true,
            drain_until: None,
            is_stop_requested: false,
            last_failure: None,
            refusal: None,
        };
        assert_eq!(health.check(), Ok(()));
        clock.observe(clock.latest() + Duration::from_secs(28), Duration::ZERO);
        assert_eq!(health.check(), Err(Loss::NotRenewed(None)));
    }
}
