//! The scenario `resume`: a client loses its network in the middle of a request, and comes back on
//! another replica.
//!
//! After the client has resumed, the rest of its first request arrives after all. A sound server
//! has ended that request by then. If it acknowledges the late bytes, two requests have written
//! the same place in the file.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::scratch::ScratchUpload;
use super::stage::{RETRY_PAUSE, Stage, TIME_TO_NOTICE};
use crate::sim::ClientAct;
use crate::store::Result;
use crate::tus::Answer;

/// How long we let a request wait for a lock, if that wait blocks all other requests of the server.
const SHORT_WAIT: Duration = Duration::from_secs(2);

/// Hands one upload from each replica to the next. With a single URL, such as a load balancer's, we
/// hand over two uploads. If a waiting request freezes the server, we hand over only one.
pub(super) async fn play(stage: &Stage<'_>, wait: Duration) -> Result<()> {
    let count = if stage.server_kind.waiters_freeze_it { 1 } else { stage.replica_count().max(2) };
    let uploads = stage.create(0..count).await?;
    let handovers = uploads.iter().map(|upload| Handover { stage, upload, wait }.play());
    stage.unless_cancelled(try_join_all(handovers)).await
}

struct Handover<'a> {
    stage: &'a Stage<'a>,
    upload: &'a ScratchUpload,
    /// How long the returning client keeps trying.
    wait: Duration,
}

impl Handover<'_> {
    /// The client before it loses its network.
    fn first(&self) -> usize {
        self.upload.creator
    }

    /// The same client when it has come back, on the next replica.
    fn second(&self) -> usize {
        self.upload.creator + 1
    }

    async fn play(self) -> Result<()> {
        let Self { stage, upload, .. } = self;
        if stage.settled_offset(self.second(), upload).await?.is_none() {
            return Ok(());
        }
        let waits_its_turn = stage.server_kind.waiters_freeze_it && self.is_kept_waiting().await?;
        // A busy server can also be late to begin a request. So we blame a proxy only if a much
        // longer silence gives the same result.
        let silence = TIME_TO_NOTICE + upload.time_to_write * 2;
        if self.fall_silent(silence, waits_its_turn).await? == Arrival::OnlyAtItsEnd
            && self.fall_silent(silence * 4, waits_its_turn).await? == Arrival::OnlyAtItsEnd
        {
            stage.observations.lock().has_a_buffering_proxy = true;
        }
        stage.verify(upload).await
    }

    /// Whether the second client's write has to wait while the first client is writing. The first
    /// client goes on after a short time, so that the wait is short too.
    async fn is_kept_waiting(&self) -> Result<bool> {
        let Self { stage, upload, .. } = *self;
        let Some(offset) = stage.settled_offset(self.first(), upload).await? else {
            return Ok(false);
        };
        let is_answered = CancellationToken::new();
        let mut is_kept_waiting = false;
        let pause = async {
            is_kept_waiting =
                timeout(TIME_TO_NOTICE + SHORT_WAIT, is_answered.cancelled()).await.is_err();
        };
        let first = stage.write_slowly(self.first(), upload, offset, pause, stage.patience());
        let second = async {
            sleep(TIME_TO_NOTICE).await;
            let _on_the_answer = is_answered.drop_guard_ref();
            stage.write(self.second(), upload, offset).await
        };
        let (first, _) = tokio::try_join!(first, second)?;
        Ok(is_kept_waiting && matches!(first, Answer::Done(_)))
    }

    /// Lets the first client fall silent, and the second one resume after `silence`. If
    /// `waits_its_turn` is true, the second client sends nothing until the first request has ended.
    async fn fall_silent(&self, silence: Duration, waits_its_turn: bool) -> Result<Arrival> {
        let Self { stage, upload, wait } = *self;
        let Some(start) = stage.settled_offset(self.first(), upload).await? else {
            return Ok(Arrival::InTime);
        };
        let (network_is_back, request_has_ended) =
            (CancellationToken::new(), CancellationToken::new());
        let first = async {
            let _at_its_end = request_has_ended.drop_guard_ref();
            let pause = async {
                stage.record(self.first(), upload, ClientAct::FellSilent);
                network_is_back.cancelled().await;
            };
            let limit = silence + wait + stage.patience();
            stage.write_slowly(self.first(), upload, start, pause, limit).await
        };
        let second = async {
            let _afterwards = network_is_back.drop_guard_ref();
            sleep(silence).await;
            stage.start_waiting(self.second(), upload);
            let resume = async {
                if waits_its_turn {
                    request_has_ended.cancelled().await;
                }
                self.resume().await
            };
            timeout(wait, resume).await.unwrap_or_else(|_| {
                stage.record(self.second(), upload, ClientAct::StayedLockedOut);
                Ok(None)
            })
        };
        Ok(match tokio::try_join!(first, second)? {
            (Answer::Refused(refused), Some(resumed_at))
                if refused.is_for_its_offset() && resumed_at == start =>
            {
                Arrival::OnlyAtItsEnd
            }
            _ => Arrival::InTime,
        })
    }

    /// Repeats HEAD and PATCH until bytes are acknowledged, as a tus client does. Returns the
    /// offset at which it wrote, or `None` if the replica does not know the upload.
    async fn resume(&self) -> Result<Option<u64>> {
        let Self { stage, upload, .. } = *self;
        loop {
            match stage.offset(self.second(), upload, stage.patience()).await? {
                Answer::NotFound => return Ok(None),
                Answer::Refused(_) => {}
                Answer::Done(offset) => match stage.write(self.second(), upload, offset).await? {
                    Answer::Done(end) if end > offset => return Ok(Some(offset)),
                    Answer::NotFound => return Ok(None),
                    Answer::Done(_) | Answer::Refused(_) => {}
                },
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// When the silent request reached its server.
#[derive(PartialEq, Eq)]
enum Arrival {
    InTime,
    /// The server stored none of its bytes, and then refused its offset. So the server did not see
    /// the request until the other client had written.
    OnlyAtItsEnd,
}
