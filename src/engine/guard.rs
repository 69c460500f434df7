//! A held lock: its heartbeat, its watchdog, and its ear for stop signals.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::lock::{Refusal, Timing, UploadId};
use crate::store::tenure::release_patiently;
use crate::store::{LockStore, Outcome, Tenure};

/// Why a holder must stop writing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// A renewal found that the lock is no longer ours.
    #[error(transparent)]
    Refused(Refusal),
    /// No renewal got through before the lease was about to end. It holds the last failure.
    #[error("the lease could not be renewed in time{}", .0.as_ref().map_or(String::new(), |why| format!(": {why}")))]
    NotRenewed(Option<String>),
    /// The time to drain after a stop signal has run out.
    #[error("the time to drain ran out")]
    Drained,
}

/// What a holder does about a stop signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnStop {
    /// Consume it and start to drain, as a server does.
    Drain,
    /// Only tell of it.
    Report,
}

/// A lock that is renewed in the background. Dropping it releases the lock there too, but only
/// [`Guard::release`] says whether that worked.
pub struct Guard {
    id: UploadId,
    health: watch::Receiver<Health>,
    heartbeat: JoinHandle<Outcome>,
    end: DropGuard,
}

#[derive(Clone, Default)]
struct Health {
    /// Just before others may call the lease expired. `None` for a lock that does not expire.
    valid_until: Option<Instant>,
    drain_until: Option<Instant>,
    is_stop_requested: bool,
    last_failure: Option<String>,
    refusal: Option<Refusal>,
}

impl Health {
    fn check(&self) -> Result<(), Loss> {
        let has_passed =
            |deadline: Option<Instant>| deadline.is_some_and(|at| at <= Instant::now());
        match &self.refusal {
            Some(refusal) => Err(Loss::Refused(refusal.clone())),
            None if has_passed(self.drain_until) => Err(Loss::Drained),
            None if has_passed(self.valid_until) => {
                Err(Loss::NotRenewed(self.last_failure.clone()))
            }
            None => Ok(()),
        }
    }
}

impl Guard {
    /// `asked_at` is when the request for the tenure was sent: its lease began no earlier.
    pub(super) fn start(
        store: Arc<dyn LockStore>,
        id: UploadId,
        tenure: Box<dyn Tenure>,
        asked_at: Instant,
        on_stop: OnStop,
    ) -> Self {
        let valid_until = tenure.expires().then(|| asked_at + validity(&store.profile().timing));
        let (sender, health) = watch::channel(Health { valid_until, ..Health::default() });
        let end = CancellationToken::new();
        let heartbeat = Heartbeat { store, id: id.clone(), health: sender, end: end.clone() };
        let heartbeat = tokio::spawn(heartbeat.run(tenure, asked_at, on_stop));
        Self { id, health, heartbeat, end: end.drop_guard() }
    }

    /// The upload that is locked.
    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Whether the lock is still ours, as far as can be known without a request. It reads the
    /// clock itself, so it is right even just after the whole process was paused.
    pub fn check(&self) -> Result<(), Loss> {
        self.health.borrow().check()
    }

    /// Waits until the lock is lost. This does not depend on a renewal coming back.
    pub async fn lost(&self) -> Loss {
        let mut health = self.health.clone();
        loop {
            let seen = health.borrow_and_update().clone();
            if let Err(loss) = seen.check() {
                return loss;
            }
            let deadline = seen.valid_until.into_iter().chain(seen.drain_until).min();
            tokio::select! {
                biased;
                Ok(()) = health.changed() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                else => return Loss::NotRenewed(None),
            }
        }
    }

    /// Waits until somebody asks for the lock. The holder then has
    /// [`Timing::drain`](crate::lock::Timing::drain) to finish and release it.
    pub async fn stop_requested(&self) {
        if self.health.clone().wait_for(|health| health.is_stop_requested).await.is_err() {
            std::future::pending().await
        }
    }

    /// Gives the lock up, waiting out a busy mutex. It is refused if the lock was no longer ours.
    pub async fn release(self) -> Outcome {
        drop(self.end);
        self.heartbeat.await?
    }

    /// Stops renewing and releases nothing, as a crash would.
    pub async fn abandon(self) {
        self.heartbeat.abort();
        self.heartbeat.await.ok();
    }
}

/// How long after asking for a lease we may count on it.
fn validity(timing: &Timing) -> Duration {
    timing.lease - timing.margin.min(timing.lease / 3)
}

struct Heartbeat {
    store: Arc<dyn LockStore>,
    id: UploadId,
    health: watch::Sender<Health>,
    end: CancellationToken,
}

impl Heartbeat {
    async fn run(self, mut tenure: Box<dyn Tenure>, asked_at: Instant, on_stop: OnStop) -> Outcome {
        tokio::select! {
            biased;
            () = self.renew_until_the_end(tenure.as_mut(), asked_at) => {}
            () = self.listen(on_stop) => {}
        }
        // A signal that is left would interrupt the next holder. Once the lock is lost, it is
        // meant for that holder.
        if self.is_healthy() {
            self.store.clear_stop(&self.id).await.ok();
        }
        release_patiently(tenure.as_mut(), &self.store.profile().timing).await
    }

    fn is_healthy(&self) -> bool {
        self.health.borrow().check().is_ok()
    }

    async fn renew_until_the_end(&self, tenure: &mut dyn Tenure, asked_at: Instant) {
        let timing = &self.store.profile().timing;
        let mut next = asked_at + timing.renewal();
        while self.end.run_until_cancelled(sleep_until(next)).await.is_some() && self.is_healthy() {
            let asked_at = Instant::now();
            let outcome = tenure.renew().await;
            let pause = match &outcome {
                Ok(Ok(())) => timing.renewal().saturating_sub(asked_at.elapsed()),
                Ok(Err(_)) => self.store.clock().node().between(timing.retry / 4, timing.retry),
                Err(_) => timing.retry * 5,
            };
            next = Instant::now() + pause;
            self.health.send_modify(|health| match outcome {
                // A loss is final, even if a late renewal gets through: the holder has been told.
                _ if health.check().is_err() => {}
                Ok(Ok(())) => {
                    health.valid_until = health.valid_until.map(|_| asked_at + validity(timing));
                    health.last_failure = None;
                }
                Ok(Err(busy @ Refusal::Busy)) => health.last_failure = Some(busy.to_string()),
                Ok(Err(refusal)) => health.refusal = Some(refusal),
                Err(error) => health.last_failure = Some(error.to_string()),
            });
        }
        self.end.cancelled().await;
    }

    /// Never ends.
    async fn listen(&self, on_stop: OnStop) {
        let timing = &self.store.profile().timing;
        loop {
            sleep(timing.poll).await;
            if self.store.is_stop_requested(&self.id).await.unwrap_or(false) && self.is_healthy() {
                break;
            }
        }
        if on_stop == OnStop::Drain {
            self.store.clear_stop(&self.id).await.ok();
        }
        self.health.send_modify(|health| {
            health.is_stop_requested = true;
            health.drain_until = (on_stop == OnStop::Drain).then(|| Instant::now() + timing.drain);
        });
        std::future::pending().await
    }
}
