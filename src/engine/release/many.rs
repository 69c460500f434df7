//! The release of many uploads at once.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc};

use super::{Attempt, Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
use crate::lock::UploadId;
use crate::store::{LockStore, LockView, Result};

/// So many uploads are signalled at once. Each must be read more often than its next holder looks
/// for a signal, and the store should get no more than 500 reads a second.
const AT_ONCE: usize = 250;
const POLL_PER_UPLOAD: Duration = Duration::from_millis(2);

pub(crate) enum ReleaseUpdate {
    Step(UploadId, ReleaseStep),
    End(Box<ReleasePlan>, Result<ReleaseOutcome>),
}

impl Release {
    /// A plan for each id. If none can be made, the store is at fault, and that is one error.
    pub(crate) async fn plan_all(
        &self,
        view: &dyn LockView,
        ids: &[UploadId],
    ) -> Result<Vec<Result<ReleasePlan>>> {
        let plans = join_all(ids.iter().map(|id| self.plan(view, id))).await;
        match plans.first() {
            Some(Err(error)) if plans.iter().all(Result::is_err) => Err(error.clone()),
            _ => Ok(plans),
        }
    }

    /// Runs each plan as a task, so that it withdraws its signal even while nobody reads the updates.
    /// The updates end when they all have.
    pub(crate) fn run_all(
        &self,
        store: &Arc<dyn LockStore>,
        plans: Vec<ReleasePlan>,
    ) -> mpsc::UnboundedReceiver<ReleaseUpdate> {
        let active = plans.iter().filter(|plan| plan.settled.is_none()).count().min(AT_ONCE);
        let poll = self.poll.max(POLL_PER_UPLOAD * active as u32);
        let release = Arc::new(Self { poll, ..self.clone() });
        let slots = Arc::new(Semaphore::new(AT_ONCE));
        let (sender, updates) = mpsc::unbounded_channel();
        for plan in plans {
            let release = release.clone();
            let store = store.clone();
            let slots = slots.clone();
            let sender = sender.clone();
            tokio::spawn(async move {
                let _slot = slots.acquire().await;
                let tell = |step| _ = sender.send(ReleaseUpdate::Step(plan.id.clone(), step));
                let outcome = match plan.outcome.clone() {
                    Some(outcome) => Ok(outcome),
                    None => Attempt::new(&release, &*store, plan.clone(), tell).run().await,
                };
                sender.send(ReleaseUpdate::End(Box::new(plan), outcome)).ok();
            });
        }
        updates
    }
}
