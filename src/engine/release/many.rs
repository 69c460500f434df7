//! The release of many uploads at once.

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

/// So many uploads are signalled at once. Each must be read more often than its next holder looks
/// for a signal, and the store should get no more than 500 reads a second.
const AT_ONCE: usize = 250;
const POLL_PER_UPLOAD: Duration = Duration::from_millis(2);

/// News about one of the uploads of [`Release::run_all`].
#[derive(Debug)]
pub enum ReleaseUpdate {
    /// The release of this upload has reached a new step.
    Step(UploadId, ReleaseStep),
    /// The release with this plan has ended.
    End(Box<ReleasePlan>, Result<ReleaseOutcome>),
}

impl Release {
    /// Carries out one plan, and calls `on` at each step. However the release ends, it leaves no stop
    /// signal of ours behind, unless [`Release::wait`] is `None`.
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

    /// Runs the plans in tasks, so that each withdraws its signal even while nobody reads the
    /// updates. The updates end when all plans have.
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
        let poll = self.poll.max(POLL_PER_UPLOAD * active.len().min(AT_ONCE) as u32);
        let run = Arc::new(Run {
            release: Self { poll, wait: self.wait_on(store.profile()), ..self.clone() },
            store: store.clone(),
            slots: Semaphore::new(AT_ONCE),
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

/// What the attempts of one run share.
struct Run {
    release: Release,
    store: Arc<Store>,
    /// An attempt takes a slot while it polls its upload.
    slots: Semaphore,
    updates: mpsc::UnboundedSender<ReleaseUpdate>,
}

impl Run {
    fn attempt(&self, plan: ReleasePlan) -> Attempt<'_, impl FnMut(ReleaseStep) + use<>> {
        let (id, updates) = (plan.id.clone(), self.updates.clone());
        let tell = move |step| _ = updates.send(ReleaseUpdate::Step(id.clone(), step));
        Attempt::new(&self.release, &self.store, plan, tell)
    }

    async fn ask_then_force(&self, plan: ReleasePlan) {
        let _slot = self.slots.acquire().await;
        let mut attempt = self.attempt(plan);
        let outcome = attempt.ask_then_force().await;
        self.finish(attempt, outcome).await;
    }

    /// No connection is ended before every holder has been asked. An upload that is done earlier
    /// does not wait for the others.
    async fn disconnect(&self, plans: Vec<ReleasePlan>) {
        let (done, staged) = futures::channel::mpsc::unbounded();
        let ask_and_disconnect = async {
            let asked = join_all(
                plans.into_iter().map(|plan| self.before_disconnect(self.attempt(plan), &done)),
            );
            let waiting = asked.await.into_iter().flatten().collect();
            disconnect_all(&self.release, &self.store, waiting, done).await;
        };
        let conclude = staged.for_each_concurrent(None, |staged| self.after_disconnect(staged));
        // Without the box the compiler cannot prove that this future is `Send`.
        futures::join!(ask_and_disconnect, conclude.boxed());
    }

    /// Returns the attempt if its connection is to be ended.
    async fn before_disconnect<'a, F: FnMut(ReleaseStep)>(
        &self,
        mut attempt: Attempt<'a, F>,
        done: &futures::channel::mpsc::UnboundedSender<Staged<'a, F>>,
    ) -> Option<Attempt<'a, F>> {
        let _slot = self.slots.acquire().await;
        let stage = attempt.before_disconnect().await;
        // The attempt may have to wait for a slot before it ends, and its signal must not.
        // If this fails, `finish` tries again and reports the error.
        attempt.withdraw_signal().await.ok();
        let Some(stage) = stage.transpose() else { return Some(attempt) };
        done.unbounded_send((attempt, stage)).ok();
        None
    }

    async fn after_disconnect<F: FnMut(ReleaseStep)>(&self, (mut attempt, stage): Staged<'_, F>) {
        let _slot = self.slots.acquire().await;
        let outcome = match stage {
            Ok(stage) => attempt.after_disconnect(stage).await,
            Err(error) => Err(error),
        };
        self.finish(attempt, outcome).await;
    }

    async fn finish(
        &self,
        mut attempt: Attempt<'_, impl FnMut(ReleaseStep)>,
        outcome: Result<ReleaseOutcome>,
    ) {
        let outcome = attempt.finish(outcome).await;
        self.updates.send(ReleaseUpdate::End(Box::new(attempt.plan), outcome)).ok();
    }
}
