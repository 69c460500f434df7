//! Frees the locks of many uploads at once. An "attempt" is the running release of one upload. A
//! "disconnect" is a release that ends the client's connection.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, mpsc};

use super::attempt::Attempt;
use super::disconnect::{Staged, disconnect_all};
use super::{Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
use crate::error::{Error, ErrorKind};
use crate::lock::UploadId;
use crate::store::{Result, Store};

/// At most this many uploads have our stop signal (a request to release the lock) at the same time.
/// The limit has two reasons. We must read each upload often, so that we remove the signal before
/// the upload's next holder sees it. And the store should get at most 500 reads per second.
const MAX_AT_ONCE: usize = 250;
/// We multiply this time by the number of uploads that we release at once. The result is the
/// minimum pause between two reads of one upload. So the store gets at most 500 reads per second.
const POLL_PER_UPLOAD: Duration = Duration::from_millis(2);

/// A progress update about one of the uploads of [`Release::run_all`].
#[derive(Debug)]
pub enum ReleaseUpdate {
    /// The release of this upload has reached a new step.
    Step(UploadId, ReleaseStep),
    /// The release with this plan has ended.
    End(Box<ReleasePlan>, Result<ReleaseOutcome>),
}

impl Release {
    /// Runs one plan, and calls `on` at each step. Our stop signal is always removed at the end,
    /// unless [`Release::wait`] is `None`.
    pub async fn run(
        &self,
        store: &Arc<Store>,
        plan: ReleasePlan,
        mut on: impl FnMut(ReleaseStep),
    ) -> Result<ReleaseOutcome> {
        let mut updates = self.run_all(store, vec![plan]);
        while let Some(update) = updates.recv().await {
            match update {
                ReleaseUpdate::Step(_, step) => on(step),
                ReleaseUpdate::End(_, outcome) => return outcome,
            }
        }
        Err(Error::new(ErrorKind::Other, "the task of the release ended early"))
    }

    /// Runs the plans in background tasks, so that each release removes its stop signal even if
    /// nobody reads the updates. The channel closes when all plans have ended.
    pub fn run_all(
        &self,
        store: &Arc<Store>,
        plans: Vec<ReleasePlan>,
    ) -> mpsc::UnboundedReceiver<ReleaseUpdate> {
        let (sender, updates) = mpsc::unbounded_channel();
        let mut active = Vec::new();
        for plan in plans.into_iter().map(|plan| self.refuse_if_unconfirmed(plan)) {
            match plan.outcome.clone() {
                Some(outcome) => _ = sender.send(ReleaseUpdate::End(Box::new(plan), Ok(outcome))),
                None => active.push(plan),
            }
        }
        let poll = self.poll.max(POLL_PER_UPLOAD * active.len().min(MAX_AT_ONCE) as u32);
        let run = Arc::new(Run {
            release: Self { poll, wait: self.wait_on(store.profile()), ..self.clone() },
            store: store.clone(),
            slots: Semaphore::new(MAX_AT_ONCE),
            updates: sender,
        });
        if self.disconnect {
            tokio::spawn(async move { run.disconnect(active).await });
            return updates;
        }
        for plan in active {
            let run = run.clone();
            tokio::spawn(async move { run.ask_then_force(plan).await });
        }
        updates
    }
}

/// The state that all attempts of one run share.
struct Run {
    release: Release,
    store: Arc<Store>,
    /// Limits how many attempts run at once. The second phase of a disconnect uses no slots: it
    /// rechecks all waiting uploads together.
    slots: Semaphore,
    updates: mpsc::UnboundedSender<ReleaseUpdate>,
}

impl Run {
    /// Creates the attempt that runs `plan`. The attempt sends each of its steps to `updates`.
    fn attempt(&self, plan: ReleasePlan) -> Attempt<'_, impl FnMut(ReleaseStep) + use<>> {
        let (id, updates) = (plan.id.clone(), self.updates.clone());
        let send_step = move |step| _ = updates.send(ReleaseUpdate::Step(id.clone(), step));
        Attempt::new(&self.release, &self.store, plan, send_step)
    }

    /// Releases one upload without ending its connection, and sends the outcome to `updates`. Asks
    /// the holder to stop. If the holder keeps the lock, removes the lock by force, but only if the
    /// operator requested that.
    async fn ask_then_force(&self, plan: ReleasePlan) {
        let _slot = self.slots.acquire().await;
        let mut attempt = self.attempt(plan);
        let outcome = match self.release.replicas.as_ref().filter(|_| attempt.plan.sends_head) {
            Some(replicas) => attempt.ask_by_head(replicas).await,
            None => attempt.ask_then_force().await,
        };
        self.finish(attempt, outcome).await;
    }

    /// Runs the three phases of a disconnect: ask the holders to stop (where that helps), end the
    /// connections, and wait for the holders to release their locks. No connection is ended until
    /// the first phase is over for every upload. An upload that finishes early does not wait for
    /// the others.
    async fn disconnect(&self, plans: Vec<ReleasePlan>) {
        let (done, staged) = futures::channel::mpsc::unbounded();
        let ask_and_disconnect = async {
            let asked = join_all(
                plans.into_iter().map(|plan| self.before_disconnect(self.attempt(plan), &done)),
            );
            let waiting = asked.await.into_iter().flatten().collect();
            disconnect_all(&self.release, &self.store, waiting, done).await;
        };
        let finish_each = staged.for_each_concurrent(None, |staged| self.after_disconnect(staged));
        // Without the box the compiler cannot prove that this future is `Send`.
        futures::join!(ask_and_disconnect, finish_each.boxed());
    }

    /// Runs the first phase of a disconnect, which may ask the holder to stop. Returns the attempt
    /// if we should end its connection next. Otherwise sends the attempt to `done`, and returns
    /// `None`.
    async fn before_disconnect<'a, F: FnMut(ReleaseStep)>(
        &self,
        mut attempt: Attempt<'a, F>,
        done: &futures::channel::mpsc::UnboundedSender<Staged<'a, F>>,
    ) -> Option<Attempt<'a, F>> {
        let _slot = self.slots.acquire().await;
        let stage = attempt.before_disconnect().await;
        // Remove the stop signal now, because the attempt may have to wait for a slot before it
        // finishes. If the removal fails, `finish` tries again and reports the error.
        attempt.withdraw_signal().await.ok();
        let Some(stage) = stage.transpose() else { return Some(attempt) };
        done.unbounded_send((attempt, stage)).ok();
        None
    }

    /// Runs the last phase of a disconnect for one upload, which usually waits for the holder to
    /// release the lock. Sends the outcome to `updates`.
    async fn after_disconnect<F: FnMut(ReleaseStep)>(&self, (mut attempt, stage): Staged<'_, F>) {
        let _slot = self.slots.acquire().await;
        let outcome = match stage {
            Ok(stage) => attempt.after_disconnect(stage).await,
            Err(error) => Err(error),
        };
        self.finish(attempt, outcome).await;
    }

    /// Cleans up after `attempt` with [`Attempt::finish`], and sends the final outcome to
    /// `updates`.
    async fn finish(
        &self,
        mut attempt: Attempt<'_, impl FnMut(ReleaseStep)>,
        outcome: Result<ReleaseOutcome>,
    ) {
        let outcome = attempt.finish(outcome).await;
        self.updates.send(ReleaseUpdate::End(Box::new(attempt.plan), outcome)).ok();
    }
}
