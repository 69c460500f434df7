//! Ending the connections of clients that have gone silent.
//!
//! The uploads of one server process are handled together, because only the count of all of them
//! shows whose the connections are.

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

/// A doubt can pass, as when another client's request ends. We try again for this long.
const TIME_FOR_DOUBTS: Duration = Duration::from_secs(3);
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A connection is ended only after two looks, so slow looks must not use up the time before that.
const FEWEST_LOOKS: u32 = 3;
/// A server saves the upload's offset before it lets go.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);

/// Where an attempt stands after its connection has been dealt with.
pub(super) enum Stage {
    Ended(EndedConnection),
    /// The holder is still there, and its connection was left.
    Hindered(WhyNotDisconnected),
    /// The upload has no connection to end, and what is in its way can only be forced.
    NoRequest,
    Over(ReleaseOutcome),
}

pub(super) type Staged<'a, F> = (Attempt<'a, F>, Result<Stage>);

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    /// The first phase, which asks the holder where that does no harm. Returns `None` if the next
    /// step is to end the connection. No signal of ours stands then: the client may resume at once,
    /// and some servers would take the signal for that new request's.
    pub async fn before_disconnect(&mut self) -> Result<Option<Stage>> {
        let asks = self.release.asks_first(&self.plan, self.store.profile());
        if let Targets::Settled(outcome) = self.begin(asks).await? {
            return Ok(Some(Stage::Over(outcome)));
        }
        self.withdraw_signal().await?;
        Ok(match self.plan.writer() {
            _ if !self.plan.has_a_servers_lock() => Some(Stage::NoRequest),
            None => Some(Stage::Hindered(WhyNotDisconnected::NoWriter)),
            // A stopped process keeps an upload open even after its connection has gone.
            Some(writer) if writer.state == ProcessState::Stopped => {
                Some(Stage::Hindered(WhyNotDisconnected::Stopped))
            }
            Some(_) => None,
        })
    }

    /// The last phase, which waits for the holder to leave or goes on to force its lock.
    pub async fn after_disconnect(&mut self, stage: Stage) -> Result<ReleaseOutcome> {
        match stage {
            Stage::Over(outcome) => Ok(outcome),
            Stage::Ended(connection) => Ok(self.wait_for_the_holder(connection).await),
            Stage::NoRequest => self.ask_then_force().await,
            Stage::Hindered(hindrance) if !self.release.may_force(&self.plan) => {
                Ok(ReleaseOutcome::NotDisconnected(hindrance))
            }
            Stage::Hindered(hindrance) => Ok(match self.ask_then_force().await? {
                // The way past a writer is a disconnect, so the operator must hear why that failed.
                ReleaseOutcome::NotForced(_) => ReleaseOutcome::NotDisconnected(hindrance),
                outcome => outcome,
            }),
        }
    }

    /// The connection has been ended whatever happens now, and the outcome must say so.
    async fn wait_for_the_holder(&mut self, connection: EndedConnection) -> ReleaseOutcome {
        self.stop_watching_progress();
        let has_left = matches!(
            self.wait(Instant::now() + TIME_TO_LEAVE).await,
            Ok(Targets::Settled(outcome)) if outcome.is_success()
        );
        ReleaseOutcome::Disconnected { connection, has_left }
    }

    /// Reads the upload again. Returns `None` if its connection is still to be ended.
    async fn recheck(&mut self) -> Result<Option<Stage>> {
        Ok(match self.inspect().await? {
            Targets::Settled(outcome) => Some(Stage::Over(outcome)),
            _ if self.is_cancelled() => Some(Stage::Over(ReleaseOutcome::Cancelled)),
            _ if self.has_moved() => Some(Stage::Hindered(WhyNotDisconnected::Moving)),
            Targets::Remaining(_) => None,
        })
    }
}

/// The second phase, which ends the connections. Each attempt is sent to `done` as soon as its
/// stage is known.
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

/// One process of a server, with those of its uploads whose connections are still to be ended.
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
    async fn disconnect(mut self) {
        let shortest_stall = self.waiting.iter().map(|attempt| attempt.plan.idle).min();
        let until_silent = STALL.saturating_sub(shortest_stall.flatten().unwrap_or_default());
        let deadline = Instant::now() + until_silent + TIME_FOR_DOUBTS;
        for look in 1.. {
            let is_last_try = look >= FEWEST_LOOKS && Instant::now() >= deadline;
            let stages = join_all(self.waiting.iter_mut().map(Attempt::recheck)).await;
            self.advance(stages);
            if self.waiting.is_empty() {
                return;
            }
            let results = self.look_and_end().await;
            let stage_of = |attempt: &Attempt<F>| {
                let file = attempt.plan.data.as_ref().map(|data| data.id);
                let result = match &results {
                    Ok(results) => file.and_then(|file| results.get(&file)).cloned(),
                    Err(error) => Some(Disconnection::Failed(error.clone())),
                };
                stage_after(result.unwrap_or(Disconnection::Left(Match::None)), is_last_try)
            };
            self.advance(self.waiting.iter().map(stage_of).collect());
            if self.waiting.is_empty() {
                return;
            }
            self.release.cancel.run_until_cancelled(sleep(PAUSE_BETWEEN_LOOKS)).await;
        }
    }

    /// Takes one result for each waiting attempt. Those with a stage or an error stop waiting.
    fn advance(&mut self, stages: Vec<Result<Option<Stage>>>) {
        for (attempt, stage) in std::mem::take(&mut self.waiting).into_iter().zip(stages) {
            match stage.transpose() {
                Some(stage) => _ = self.done.unbounded_send((attempt, stage)),
                None => self.waiting.push(attempt),
            }
        }
    }

    async fn look_and_end(&mut self) -> Result<HashMap<FileId, Disconnection>> {
        let plans = self.waiting.iter().map(|attempt| &attempt.plan);
        let known: Vec<_> = plans.filter_map(|it| Some((&it.id, it.data.as_ref()?))).collect();
        let requests = holder::requests(self.store, self.host, self.pid, &known).await?;
        let selected = known.iter().map(|(_, data)| data.id).collect();
        self.host.disconnect(&self.observer, requests, selected, &self.release.cancel).await
    }
}

/// `None` if the connection is to be tried again.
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
