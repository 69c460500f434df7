//! Releases an upload on a server that has no stop signal. We send each replica a HEAD request, as
//! a client does before it resumes. tusd and Node then end the request that has the upload.

use std::fmt;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::attempt::{Attempt, Targets};
use super::progress::Progress;
use super::{Activity, Release, ReleaseOutcome, ReleasePlan, ReleaseStep};
use crate::lock::{STALL, Upload};
use crate::store::{ErrorKind, Result, View};
use crate::tus::{self, Answer, Endpoint, Replica, Replicas, UploadPath};

/// How long a replica may take to answer, unless the operator gives a longer wait. Node first lets
/// the holder go on for 3 s, and both servers then store the bytes that they have received.
const SHORTEST_WAIT: Duration = Duration::from_secs(10);
/// How long we wait for the lock to disappear after the replicas have answered. The time is short,
/// because a server answers only after the holder has released the lock.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

/// One replica's answer to our HEAD request.
#[derive(Clone, Debug)]
pub struct HeadAnswer {
    endpoint: Endpoint,
    answer: Answer<tus::Progress>,
}

impl HeadAnswer {
    /// Returns the upload's offset, if the replica has reported it.
    pub fn offset(&self) -> Option<u64> {
        match self.answer {
            Answer::Done(progress) => Some(progress.offset),
            _ => None,
        }
    }
}

impl fmt::Display for HeadAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = &self.endpoint;
        match self.answer {
            Answer::Done(progress) => write!(f, "{endpoint} gave the offset {}", progress.offset),
            Answer::Refused(refused) => write!(f, "{endpoint} refused with {refused}"),
            Answer::NotFound => write!(f, "{endpoint} does not know the upload"),
        }
    }
}

impl Release {
    /// Whether this release sends HEAD requests on the store. A stop signal is the better way, and
    /// an operator who asks for a disconnect or for force has chosen another one.
    pub(crate) fn sends_head(&self, view: &View) -> bool {
        self.replicas.is_some() && !view.has_stop_signals() && !self.force && !self.disconnect
    }

    /// Completes the `plan` for an upload whose lock would be in a server's memory. We cannot see
    /// whether a request has the upload, so we judge only by its stored bytes.
    pub(super) fn plan_for_an_unseen_lock(
        &self,
        view: &View,
        mut plan: ReleasePlan,
        upload: Result<Option<Upload>>,
    ) -> Result<ReleasePlan> {
        if self.holder.is_some() {
            return Ok(plan.settle(ReleaseOutcome::OtherHolder(None)));
        }
        plan.activity = Some(Activity::Unseen);
        let upload = match upload {
            Ok(Some(upload)) => upload,
            _ if view.identity().reads_uploads().is_err() => return Ok(plan),
            Ok(None) => return Ok(plan.settle(ReleaseOutcome::NoSuchUpload)),
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(plan),
            Err(error) => return Err(error),
        };
        let idle = upload.last_bytes_at.map(|at| view.clock().earliest().since(at));
        let is_moving = idle.filter(|&idle| idle < STALL).map(Activity::Moving);
        // A bucket gets an upload's bytes in whole parts, which can be minutes apart.
        let is_unseen = upload.data_file.is_none().then_some(Activity::Unseen);
        plan.activity =
            upload.is_complete().then_some(Activity::Complete).or(is_moving).or(is_unseen);
        plan.progress = Some(Progress::of(&upload));
        Ok(plan)
    }
}

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    /// Sends each of the `replicas` a HEAD request. If we can see the upload's lock, that lock
    /// decides the outcome. Otherwise the outcome has only the replicas' answers.
    pub async fn ask_by_head(&mut self, replicas: &Replicas) -> Result<ReleaseOutcome> {
        if let Some(outcome) = self.outcome_before_head().await? {
            return Ok(outcome);
        }
        (self.on)(ReleaseStep::Signalled);
        let upload = &UploadPath::from(&self.plan.id);
        let limit = self.release.wait.unwrap_or_default().max(SHORTEST_WAIT);
        let requests = join_all(replicas.all().iter().map(|it| send_head(it, upload, limit)));
        let Some(answers) = self.release.cancel.run_until_cancelled(requests).await else {
            return Ok(ReleaseOutcome::Cancelled);
        };

        let sees_the_lock = !self.plan.targets.is_empty();
        self.stop_watching_progress();
        if sees_the_lock
            && let Targets::Settled(outcome) = self.wait(Instant::now() + TIME_TO_LEAVE).await?
        {
            return Ok(outcome);
        }
        let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(if !sees_the_lock && answers.iter().all(|answer| answer.offset().is_some()) {
            ReleaseOutcome::Asked(answers)
        } else {
            ReleaseOutcome::NotFreedByHead(answers)
        })
    }

    /// Reads the upload again, because the plan may have become outdated. Returns the outcome if no
    /// request may be sent any more.
    async fn outcome_before_head(&mut self) -> Result<Option<ReleaseOutcome>> {
        if !self.plan.targets.is_empty() {
            let writes_a_signal = false;
            return Ok(match self.begin(writes_a_signal).await? {
                Targets::Settled(outcome) => Some(outcome),
                Targets::Remaining(_) => None,
            });
        }
        if let Some(progress) = &mut self.plan.progress {
            progress.update(self.store, &self.plan.id).await?;
        }
        if self.is_cancelled() {
            return Ok(Some(ReleaseOutcome::Cancelled));
        }
        Ok(self.release.outcome_if_it_moves(&self.plan).filter(|_| self.has_moved()))
    }
}

async fn send_head(replica: &Replica, upload: &UploadPath, limit: Duration) -> Result<HeadAnswer> {
    let answer = replica.head(upload, limit).await?;
    Ok(HeadAnswer { endpoint: replica.endpoint().clone(), answer })
}
