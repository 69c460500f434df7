//! Ending the connection of a client that has gone silent, which a stop signal does not reach.

use std::collections::HashMap;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::attempt::{Attempt, Targets};
use super::{Hindrance, ReleaseOutcome, ReleaseStep, Released};
use crate::engine::{Finding, holder};
use crate::lock::{Connection, Match, STALL};
use crate::store::host::{Host, OtherTraces, Request};
use crate::store::{Error, ErrorKind, LockStore, Result};

/// A doubt can pass, as while another upload's connection is being ended. It gets this long.
const TIME_FOR_DOUBTS: Duration = Duration::from_secs(2);
/// A server saves the upload's offset before it lets go.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);
const LIFE_OF_TRACES: Duration = Duration::from_secs(1);

/// The traces of each writer's requests, read once for all the uploads that it has.
#[derive(Debug, Default)]
pub(crate) struct SharedTraces(Mutex<HashMap<i32, (Instant, Arc<OtherTraces>)>>);

// The library's `Release` is unwind safe. This is a cache, whose entries are replaced whole.
impl RefUnwindSafe for SharedTraces {}

/// Fails unless the store's connections can be told apart at all, and measures its clock for that.
pub(crate) async fn prepare_to_disconnect(store: &dyn LockStore, is_dry_run: bool) -> Result<()> {
    if store.profile().host.is_none() {
        let why = "on this store nothing ties a server's connection to an upload, so none is ended";
        return Err(Error::new(ErrorKind::Unsupported, why)
            .with_hint("leave out --disconnect, and end the client's connection at the proxy"));
    }
    if is_dry_run { Ok(()) } else { store.learn_clock().await }
}

impl<F: FnMut(ReleaseStep)> Attempt<'_, F> {
    /// Waits until the connection has been silent for long enough, and ends it.
    pub async fn disconnect(&mut self) -> Result<ReleaseOutcome> {
        let hindered = |hindrance| Ok(ReleaseOutcome::NotDisconnected(hindrance));
        let Some(host) = &self.store.profile().host else { return hindered(Hindrance::NoWriter) };
        if self.plan.writer().is_none() {
            return hindered(Hindrance::NoWriter);
        }
        let Some(first) = self.request(&self.plan.targets).await? else {
            return hindered(Hindrance::Unidentified(Match::None));
        };
        let silent_for = self.store.clock().node().now().since(first.trace.at);
        let silent_enough_at = Instant::now() + STALL.saturating_sub(silent_for);
        let deadline = silent_enough_at + TIME_FOR_DOUBTS;
        loop {
            let is_last_try = Instant::now() >= deadline;
            let targets = match self.inspect().await? {
                Targets::Settled(outcome) => return Ok(outcome),
                Targets::Remaining(_) if self.is_cancelled() => {
                    return Ok(Released::Cancelled.into());
                }
                Targets::Remaining(targets) => targets,
            };
            let request = self.request(&targets).await?;
            let Some(request) = request.filter(|now| now.size == first.size) else {
                return hindered(Hindrance::Moving);
            };
            if Instant::now() >= silent_enough_at {
                match self.end_connection(host, request).await? {
                    Ok(connection) => return self.wait_for_the_holder(&connection).await,
                    Err(hindrance @ Hindrance::Forbidden(_)) => return hindered(hindrance),
                    Err(hindrance) if is_last_try => return hindered(hindrance),
                    Err(_) => {}
                }
            }
            self.pause(deadline).await;
        }
    }

    /// The request that has the lock, if its writer is visible.
    async fn request(&self, targets: &[Finding]) -> Result<Option<Request>> {
        let Some((writer, lock)) = self.plan.writer().zip(targets.first()) else { return Ok(None) };
        let upload = self.store.upload(&self.plan.id).await?;
        Ok(upload.and_then(|it| Request::new(writer, &lock.artifact, &it, self.store.clock())))
    }

    async fn end_connection(
        &mut self,
        host: &Host,
        mut request: Request,
    ) -> Result<Result<Connection, Hindrance>> {
        request.others = self.other_traces(host, &request).await;
        let connection = match host.connection(&request).await {
            Ok(Match::One(connection)) => connection,
            Ok(doubt) => return Ok(Err(Hindrance::Unidentified(doubt))),
            Err(error) => return if_forbidden(error),
        };
        // The client may resume at once, and some servers would take the signal for that request's.
        self.withdraw_signal().await?;
        match host.disconnect(&request, &connection).await {
            Ok(true) => Ok(Ok(connection)),
            Ok(false) => Ok(Err(Hindrance::Unidentified(Match::Busy(connection)))),
            Err(error) => if_forbidden(error),
        }
    }

    /// Without them the match is only more cautious, so a failure is none.
    async fn other_traces(&self, host: &Host, request: &Request) -> Arc<OtherTraces> {
        let mut by_writer = self.release.traces.0.lock().await;
        if let Some((read_at, traces)) = by_writer.get(&request.writer.pid)
            && read_at.elapsed() < LIFE_OF_TRACES
        {
            return traces.clone();
        }
        let traces = holder::silent_requests(self.store, host, &self.plan.id, request).await;
        let traces = Arc::new(traces.unwrap_or_default());
        by_writer.insert(request.writer.pid, (Instant::now(), traces.clone()));
        traces
    }

    /// The connection has been ended whatever happens now, and the outcome must say so.
    async fn wait_for_the_holder(&mut self, connection: &Connection) -> Result<ReleaseOutcome> {
        self.has_intervened = true;
        let targets = self.wait(Instant::now() + TIME_TO_LEAVE).await;
        let has_left = matches!(
            targets,
            Ok(Targets::Settled(ReleaseOutcome::Common(released))) if released.is_success()
        );
        Ok(ReleaseOutcome::Disconnected { peer: connection.peer, has_left })
    }
}

fn if_forbidden<T>(error: Error) -> Result<Result<T, Hindrance>> {
    match error.kind() {
        ErrorKind::Denied | ErrorKind::Unsupported => Ok(Err(Hindrance::Forbidden(error))),
        _ => Err(error),
    }
}
