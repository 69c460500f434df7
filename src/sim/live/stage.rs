//! The requests of the clients. Each request and its answer go into the history.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::channel::mpsc;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::scratch::ScratchUpload;
use super::{LiveRun, LiveSimulation, Observations, ServerKind};
use crate::lock::Timing;
use crate::sim::history::Recorder;
use crate::sim::{Act, ClientAct, History, LockKind};
use crate::store::{Error, ErrorKind, Exclusion, Result};
use crate::tus::{Answer, Refused, Replica};

/// Every PATCH request has two pieces of this many bytes, and may pause between them.
const PIECE: u64 = 100;
/// The longest time for which a known server lets a request wait for a lock, with a margin.
const LONGEST_WAIT_FOR_A_LOCK: Duration = Duration::from_secs(65);
/// The pause before a client repeats a request that was refused.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The time that we give a server to notice that a request has ended.
pub(super) const TIME_TO_NOTICE: Duration = Duration::from_secs(1);

/// The state that the scenarios of one run share.
pub(super) struct Stage<'a> {
    pub plan: &'a LiveSimulation,
    pub server_kind: &'static ServerKind,
    pub observations: Mutex<Observations>,
    /// The uploads that we must delete at the end.
    pub created: Mutex<Vec<ScratchUpload>>,
    recorder: Recorder,
    acknowledged: Mutex<Vec<Acknowledged>>,
    /// All bytes of one request have the same value, and the next request gets another value.
    next_value: AtomicU8,
    /// How many PATCH requests are running, or were given up before their answer came.
    unanswered_writes: AtomicUsize,
}

/// Bytes that a server has promised to keep.
struct Acknowledged {
    upload: usize,
    client: usize,
    bytes: Range<u64>,
    value: u8,
}

impl<'a> Stage<'a> {
    pub fn new(plan: &'a LiveSimulation, server_kind: &'static ServerKind) -> Self {
        Self {
            plan,
            server_kind,
            observations: Mutex::default(),
            created: Mutex::default(),
            recorder: Recorder::new(0),
            acknowledged: Mutex::default(),
            next_value: AtomicU8::new(0),
            unanswered_writes: AtomicUsize::new(0),
        }
    }

    pub fn replica_count(&self) -> usize {
        self.plan.replicas.all().len()
    }

    pub fn replica_of(&self, client: usize) -> &Replica {
        &self.plan.replicas.all()[client % self.replica_count()]
    }

    /// The time limit for a request that may have to wait for the upload's lock.
    pub fn patience(&self) -> Duration {
        self.plan.resume.unwrap_or_default().max(LONGEST_WAIT_FOR_A_LOCK) + self.plan.timeout
    }

    pub fn record(&self, client: usize, upload: &ScratchUpload, act: ClientAct) {
        self.recorder.record(client, upload.number, LockKind::ServersLock, Act::Client(act));
    }

    /// Records that `client` wants to write from now on. Its wait ends when bytes are acknowledged.
    pub fn start_waiting(&self, client: usize, upload: &ScratchUpload) {
        self.recorder.record(client, upload.number, LockKind::ServersLock, Act::Asked);
    }

    /// Runs `scenario` unless the run is cancelled. The scenario must be safe to drop.
    pub async fn unless_cancelled<T>(
        &self,
        scenario: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        self.plan.cancel.run_until_cancelled(scenario).await.transpose().map(drop)
    }

    /// Asks once for the upload's offset.
    pub async fn offset(
        &self,
        client: usize,
        upload: &ScratchUpload,
        limit: Duration,
    ) -> Result<Answer<u64>> {
        self.record(client, upload, ClientAct::SentHead);
        let (act, answer) = match self.replica_of(client).head(&upload.path, limit).await? {
            Answer::Done(it) => (ClientAct::GotOffset(it.offset), Answer::Done(it.offset)),
            Answer::Refused(refused) => (ClientAct::Refused, Answer::Refused(refused)),
            Answer::NotFound => (ClientAct::NotFound, Answer::NotFound),
        };
        self.record(client, upload, act);
        Ok(answer)
    }

    /// Returns the offset of an upload that no other client is using, or `None` if the replica does
    /// not know the upload. A server may answer before it lets go, so we repeat a refused request.
    pub async fn settled_offset(
        &self,
        client: usize,
        upload: &ScratchUpload,
    ) -> Result<Option<u64>> {
        let deadline = Instant::now() + self.plan.timeout;
        loop {
            match self.offset(client, upload, self.patience()).await? {
                Answer::Done(offset) => return Ok(Some(offset)),
                Answer::NotFound => return Ok(None),
                Answer::Refused(refused) if Instant::now() >= deadline => {
                    return Err(self.refused_without_a_rival(client, "HEAD", refused));
                }
                Answer::Refused(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Writes at `offset`, without a pause.
    pub async fn write(
        &self,
        client: usize,
        upload: &ScratchUpload,
        offset: u64,
    ) -> Result<Answer<u64>> {
        self.write_slowly(client, upload, offset, ready(()), self.patience()).await
    }

    /// Writes at `offset`, and awaits `pause` after half of the bytes. Returns the new offset.
    pub async fn write_slowly(
        &self,
        client: usize,
        upload: &ScratchUpload,
        offset: u64,
        pause: impl Future<Output = ()>,
        limit: Duration,
    ) -> Result<Answer<u64>> {
        let replica = self.replica_of(client);
        upload.check_stays_unfinished(replica, offset)?;
        let (bytes, value) = (offset..offset + 2 * PIECE, self.next_value.fetch_add(1, Relaxed));
        let (pieces, body) = mpsc::unbounded();
        let send = async move {
            let send_a_piece = || pieces.unbounded_send(vec![value; PIECE as usize].into()).ok();
            send_a_piece();
            pause.await;
            send_a_piece();
            pieces.close_channel();
            pending::<Infallible>().await
        };
        self.record(client, upload, ClientAct::SentPatch(bytes.clone()));
        self.unanswered_writes.fetch_add(1, Relaxed);
        let answer = tokio::select! {
            answer = replica.patch(&upload.path, (offset, 2 * PIECE), body, limit) => answer?,
            never = send => match never {},
        };
        self.unanswered_writes.fetch_sub(1, Relaxed);

        let act = match answer {
            // A server that interrupts a request may acknowledge a part of its bytes.
            Answer::Done(end) if end > offset => {
                let bytes = offset..end.min(bytes.end);
                let write =
                    Acknowledged { upload: upload.number, client, bytes: bytes.clone(), value };
                self.acknowledged.lock().push(write);
                ClientAct::Stored(bytes)
            }
            Answer::Done(_) | Answer::Refused(_) => ClientAct::Refused,
            Answer::NotFound => ClientAct::NotFound,
        };
        self.record(client, upload, act);
        Ok(answer)
    }

    /// Builds the error for a request that was refused although no other client had the upload.
    pub fn refused_without_a_rival(&self, client: usize, method: &str, refused: Refused) -> Error {
        let endpoint = self.replica_of(client).endpoint();
        let message = format!(
            "{endpoint} refused a {method} request with {refused}, although no other request had the upload"
        );
        Error::new(ErrorKind::Other, message)
            .with_hint("look at the server's log; tuslock doctor checks its store")
    }

    /// Asks every replica for the final offset, and compares the bytes if the server gives them.
    pub async fn verify(&self, upload: &ScratchUpload) -> Result<()> {
        let mut offset = None;
        for client in 0..self.replica_count() {
            offset = self.settled_offset(client, upload).await?;
        }
        let replica = self.replica_of(upload.creator);
        let content = replica.read(&upload.path, upload.length as usize, self.plan.timeout).await;
        // A response of another size may be a page of the application, and not the upload.
        let Some(content) = content.filter(|it| Some(it.len() as u64) == offset) else {
            return Ok(());
        };
        self.observations.lock().has_read_bytes_back = true;
        for write in self.acknowledged.lock().iter().filter(|it| it.upload == upload.number) {
            let stored = content.get(write.bytes.start as usize..write.bytes.end as usize);
            if !stored.is_some_and(|stored| stored.iter().all(|&byte| byte == write.value)) {
                self.record(write.client, upload, ClientAct::Overwritten(write.bytes.clone()));
            }
        }
        Ok(())
    }

    /// Deletes the scratch uploads, and returns what the run has seen.
    pub async fn finish(self, failure: Option<Error>) -> LiveRun {
        let (records, length) = (self.recorder.take_records(), self.recorder.elapsed());
        // A server saves the bytes of a request that we gave up. That must not follow the deletion.
        if self.unanswered_writes.load(Relaxed) > 0 {
            sleep(TIME_TO_NOTICE).await;
        }
        let is_not_found = |act: &Act| *act == Act::Client(ClientAct::NotFound);
        let left_behind = self.delete_all(records.iter().any(|it| is_not_found(&it.act))).await;

        let clients = records.iter().map(|record| record.replica + 1).max().unwrap_or(0);
        let (timing, exclusion) = (Timing::default(), Exclusion::Atomic);
        LiveRun {
            history: History { timing, exclusion, skews_ms: vec![0; clients], length, records },
            server_kind: self.server_kind,
            observations: self.observations.into_inner(),
            left_behind,
            failure,
        }
    }
}
