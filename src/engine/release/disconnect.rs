//! Ends the connections of clients that have stopped sending data. An "attempt" is the running
//! release of one upload.
//!
//! All uploads of one server process are handled together. Often we cannot tell which connection
//! belongs to which upload. But if there are as many connections as uploads, we can still tell that
//! these connections belong to these uploads.

use std::collections::HashMap;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::attempt::{Attempt, Targets};
use super::{Release, ReleaseOutcome, ReleaseStep, WhyNotDisconnected};
use crate::engine::holder;
use crate::lock::{FileId, Match, ProcessState, STALL};
use crate::store::{ErrorKind, Result, Store};
use crate::sys::host::{Disconnection, EndedConnection, Host, SharedObserver};

/// How long we retry if a connection cannot be identified. The cause can go away, for example when
/// another client's request ends.
const TIME_TO_RETRY: Duration = Duration::from_secs(3);
const PAUSE_BETWEEN_CHECKS: Duration = Duration::from_millis(250);
/// We check the connections at least this many times, even if the time limit has passed. We end a
/// connection only after two checks, and slow checks could use up the time before that.
const MIN_CHECKS: u32 = 3;
/// How long we wait for the server to release the lock after the disconnect. The server first saves
/// the upload's offset.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);

/// The state of an attempt after we have tried to end its connection.
pub(super) enum Stage {
    /// We ended the connection.
    Ended(EndedConnection),
    /// The holder still has the lock, and we did not end its connection.
    Hindered(WhyNotDisconnected),
    /// The upload has no connection to end. Only a forced removal can free it.
    NoRequest,
    /// The release already has its outcome.
    Over(ReleaseOutcome),
}

/// An attempt, with the stage that it has reached or the error that stopped it.
pub(super) type Staged<'a, F> = (Attempt<'a, F>, Result<Stage>);

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    /// The first phase of a disconnect: writes a stop signal, which asks the holder to release the
    /// lock. We skip the signal if this kind of server does not support it, or if it would harm the
    /// client. Returns `None` if the next step is to end the connection. Otherwise returns the
    /// stage that says why we do not end it.
    ///
    /// We remove our stop signal before we end the connection. The client may resume at once, and
    /// some servers would apply the old signal to the new request.
    pub async fn before_disconnect(&mut self) -> Result<Option<Stage>> {
        let asks = self.release.asks_first(&self.plan, self.store.profile());
        if let Targets::Settled(outcome) = self.begin(asks).await? {
            return Ok(Some(Stage::Over(outcome)));
        }
        self.withdraw_signal().await?;
        Ok(match self.plan.writer() {
            _ if !self.plan.has_a_servers_lock() => Some(Stage::NoRequest),
            None => Some(Stage::Hindered(WhyNotDisconnected::NoWriter)),
            // A suspended process keeps the upload open even after its connection has ended.
            Some(writer) if writer.state == ProcessState::Stopped => {
                Some(Stage::Hindered(WhyNotDisconnected::Stopped))
            }
            Some(_) => None,
        })
    }

    /// The last phase of a disconnect, which returns the outcome of the release. If we ended the
    /// connection, waits for the holder to release the lock. If we did not, removes the lock by
    /// force, but only if the operator requested that.
    pub async fn after_disconnect(&mut self, stage: Stage) -> Result<ReleaseOutcome> {
        match stage {
            Stage::Over(outcome) => Ok(outcome),
            Stage::Ended(connection) => Ok(self.wait_for_the_holder(connection).await),
            Stage::NoRequest => self.ask_then_force().await,
            Stage::Hindered(reason) if !self.release.may_force(&self.plan) => {
                Ok(ReleaseOutcome::NotDisconnected(reason))
            }
            Stage::Hindered(reason) => Ok(match self.ask_then_force().await? {
                // The lock was not removed because the upload is being written. Only a disconnect
                // can stop the writer, so tell the operator why the disconnect failed.
                ReleaseOutcome::NotForced(_) => ReleaseOutcome::NotDisconnected(reason),
                outcome => outcome,
            }),
        }
    }

    /// Waits for the holder to release the lock. Always returns `Disconnected`, even after an
    /// error, because the operator must learn that the connection was ended.
    async fn wait_for_the_holder(&mut self, connection: EndedConnection) -> ReleaseOutcome {
        self.stop_watching_progress();
        let has_left = matches!(
            self.wait(Instant::now() + TIME_TO_LEAVE).await,
            Ok(Targets::Settled(outcome)) if outcome.is_success()
        );
        ReleaseOutcome::Disconnected { connection, has_left }
    }

    /// Reads the upload again. Returns `None` if we should still end its connection. Otherwise
    /// returns the stage at which this attempt stops.
    async fn recheck(&mut self) -> Result<Option<Stage>> {
        Ok(match self.inspect().await? {
            Targets::Settled(outcome) => Some(Stage::Over(outcome)),
            _ if self.is_cancelled() => Some(Stage::Over(ReleaseOutcome::Cancelled)),
            _ if self.has_moved() => Some(Stage::Hindered(WhyNotDisconnected::Moving)),
            Targets::Remaining(_) => None,
        })
    }
}

/// The second phase of a disconnect: ends the connections. Each attempt is sent to `done` as soon
/// as its stage is known.
pub(super) async fn disconnect_all<'a, F: FnMut(ReleaseStep)>(
    release: &Release,
    store: &Store,
    attempts: Vec<Attempt<'a, F>>,
    done: UnboundedSender<Staged<'a, F>>,
) {
    let mut servers = HashMap::new();
    for attempt in attempts {
        let Some((writer, host)) = attempt.plan.writer().zip(store.profile().host.as_ref()) else {
            done.unbounded_send((attempt, Ok(Stage::Hindered(WhyNotDisconnected::NoWriter)))).ok();
            continue;
        };
        let pid = writer.pid;
        let new = || ServerProcess {
            release,
            store,
            host,
            pid,
            observer: holder::observer(store, pid),
            waiting: Vec::new(),
            done: done.clone(),
        };
        servers.entry(pid).or_insert_with(new).waiting.push(attempt);
    }
    join_all(servers.into_values().map(ServerProcess::disconnect)).await;
}

/// One server process, with the uploads whose connections we still have to end.
struct ServerProcess<'a, 'b, F> {
    release: &'b Release,
    store: &'b Store,
    host: &'b Host,
    pid: i32,
    observer: SharedObserver,
    waiting: Vec<Attempt<'a, F>>,
    done: UnboundedSender<Staged<'a, F>>,
}

impl<F: FnMut(ReleaseStep)> ServerProcess<'_, '_, F> {
    /// Tries repeatedly to end the connection of each waiting upload, until every attempt has been
    /// sent to `done`.
    ///
    /// We may end a connection only after it has received nothing for [`STALL`]. So we keep trying
    /// until even the most recently active upload has had time to reach that limit. After that, we
    /// continue for [`TIME_TO_RETRY`].
    async fn disconnect(mut self) {
        let shortest_stall = self.waiting.iter().map(|attempt| attempt.plan.idle).min();
        let time_until_silent = STALL.saturating_sub(shortest_stall.flatten().unwrap_or_default());
        let deadline = Instant::now() + time_until_silent + TIME_TO_RETRY;
        for check_number in 1.. {
            let is_last_try = check_number >= MIN_CHECKS && Instant::now() >= deadline;
            let stages = join_all(self.waiting.iter_mut().map(Attempt::recheck)).await;
            self.send_finished_attempts(stages);
            if self.waiting.is_empty() {
                return;
            }
            let results = self.match_and_end_connections().await;
            let stage_of = |attempt: &Attempt<F>| {
                let file = attempt.plan.data.as_ref().map(|data| data.id);
                let result = match &results {
                    Ok(results) => file.and_then(|file| results.get(&file)).cloned(),
                    Err(error) => Some(Disconnection::Failed(error.clone())),
                };
                stage_after(result.unwrap_or(Disconnection::Left(Match::None)), is_last_try)
            };
            self.send_finished_attempts(self.waiting.iter().map(stage_of).collect());
            if self.waiting.is_empty() {
                return;
            }
            self.release.cancel.run_until_cancelled(sleep(PAUSE_BETWEEN_CHECKS)).await;
        }
    }

    /// Sends to `done` each waiting attempt whose entry in `stages` is a stage or an error. The
    /// other attempts keep waiting. `stages` has one entry for each waiting attempt, in order.
    fn send_finished_attempts(&mut self, stages: Vec<Result<Option<Stage>>>) {
        for (attempt, stage) in std::mem::take(&mut self.waiting).into_iter().zip(stages) {
            match stage.transpose() {
                Some(stage) => _ = self.done.unbounded_send((attempt, stage)),
                None => self.waiting.push(attempt),
            }
        }
    }

    /// Matches the process's connections to its uploads, and ends the ones that are safe to end.
    /// Returns the result for each data file.
    async fn match_and_end_connections(&mut self) -> Result<HashMap<FileId, Disconnection>> {
        let plans = self.waiting.iter().map(|attempt| &attempt.plan);
        let known: Vec<_> = plans.filter_map(|it| Some((&it.id, it.data.as_ref()?))).collect();
        let requests = holder::requests(self.store, self.host, self.pid, &known).await?;
        let selected = known.iter().map(|(_, data)| data.id).collect();
        self.host.disconnect(&self.observer, requests, selected, &self.release.cancel).await
    }
}

/// Converts the result of one try to end a connection into a stage. Returns `None` if we left the
/// connection open and should try again. If `is_last_try` is true, never returns `None`.
fn stage_after(result: Disconnection, is_last_try: bool) -> Result<Option<Stage>> {
    match result {
        Disconnection::Ended(connection) => Ok(Some(Stage::Ended(connection))),
        Disconnection::Left(found) => {
            Ok(is_last_try.then_some(Stage::Hindered(WhyNotDisconnected::Unidentified(found))))
        }
        Disconnection::Failed(error) => match error.kind() {
            ErrorKind::Denied | ErrorKind::Unsupported => {
                Ok(Some(Stage::Hindered(WhyNotDisconnected::Forbidden(error))))
            }
            _ => Err(error),
        },
    }
}
