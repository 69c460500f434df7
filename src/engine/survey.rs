//! Looking at a store. Nothing here can write.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::lock::{Artifact, Evidence, Kind, Mechanism, Policy, State, UploadId, Verdict, judge};
use crate::store::{Depth, Error, ErrorKind, LockView, Result};

/// An artifact with the verdict on it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was seen.
    pub artifact: Artifact,
    /// What it meant at that moment.
    pub verdict: Verdict,
}

impl Finding {
    /// Judges an artifact as of the moment at which it was seen.
    pub fn new(artifact: Artifact, policy: &Policy) -> Self {
        Self { verdict: judge(&artifact, artifact.seen_at, policy), artifact }
    }

    /// Whether it is a lock that is held, or may be.
    pub fn may_be_held(&self) -> bool {
        self.artifact.kind == Kind::Lock
            && matches!(self.verdict.state, State::Held | State::Unknown)
    }

    /// How long it is held for unless it is renewed, where that is recorded.
    pub fn time_left(&self) -> Option<Duration> {
        let expiry = self.artifact.expires_at().filter(|_| self.verdict.state == State::Held)?;
        Some(expiry.since(self.artifact.seen_at))
    }
}

/// Every artifact of a store with its verdict, in batches. After an error the survey is incomplete.
pub fn survey(
    view: &dyn LockView,
    policy: Policy,
) -> impl Stream<Item = Result<Vec<Finding>>> + Send + Unpin + use<> {
    view.scan(Depth::Full).map_ok(move |artifacts| judge_all(artifacts, &policy))
}

/// The whole store's artifacts, or by point look-ups those of `ids`.
pub(super) fn scan<'a>(
    view: &'a dyn LockView,
    ids: Option<&'a [UploadId]>,
    depth: Depth,
) -> BoxStream<'a, Result<Vec<Artifact>>> {
    match ids {
        None => view.scan(depth),
        Some(ids) => stream::iter(ids).then(|id| view.inspect(id)).boxed(),
    }
}

/// One upload's artifacts with their verdicts.
pub async fn inspect(view: &dyn LockView, id: &UploadId, policy: &Policy) -> Result<Vec<Finding>> {
    Ok(judge_all(view.inspect(id).await?, policy))
}

fn judge_all(artifacts: Vec<Artifact>, policy: &Policy) -> Vec<Finding> {
    artifacts.into_iter().map(|artifact| Finding::new(artifact, policy)).collect()
}

/// Whether somebody holds the upload's lock, or `None` if that cannot be told from here.
pub async fn is_locked(view: &dyn LockView, id: &UploadId) -> Result<Option<bool>> {
    let findings = inspect(view, id, &view.profile().timing.policy()).await?;
    let is_held = findings
        .iter()
        .any(|it| it.verdict.state == State::Held || it.artifact.is_leased_for_ever());
    Ok((is_held || !findings.iter().any(Finding::may_be_held)).then_some(is_held))
}

/// The upload that an operator means by `text`: of its [readings](UploadId::readings), the first
/// that the store has an artifact or an upload for, or else the likeliest.
pub async fn resolve(view: &dyn LockView, text: &str) -> Result<UploadId> {
    let mut readings = UploadId::read(text, view.profile().spelling()).map_err(|cause| {
        // A URL's query can hold a token.
        let shown: String = text.chars().take_while(|&c| c != '?').take(60).collect();
        Error::new(ErrorKind::Invalid, format!("bad upload id \"{shown}\": {cause}"))
            .with_hint("give the id, the upload's URL, or a name from tuslock ls")
    })?;
    if readings.len() > 1 {
        for id in &readings {
            match view.inspect(id).await {
                Ok(artifacts) if !artifacts.is_empty() => return Ok(id.clone()),
                Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
                _ => {}
            }
            if matches!(view.upload(id).await, Ok(Some(_))) {
                return Ok(id.clone());
            }
        }
    }
    Ok(readings.swap_remove(0))
}

/// What a pass over a store has seen.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    states: [u64; State::ALL.len()],
    unreadable: u64,
    oldest_stop: Option<Duration>,
    has_servers_lease: bool,
    has_servers_kernel_lock: bool,
}

impl Tally {
    /// Counts an artifact in `state`.
    pub fn add(&mut self, artifact: &Artifact, state: State) {
        self.states[state as usize] += 1;
        self.unreadable += u64::from(matches!(artifact.evidence, Evidence::Unreadable(_)));
        match (artifact.kind, artifact.mechanism) {
            (Kind::Stop, _) => self.oldest_stop = self.oldest_stop.max(artifact.age()),
            (Kind::Lock, Some(Mechanism::Lease)) => {
                self.has_servers_lease |= artifact.owners().is_empty()
            }
            (Kind::Lock, Some(Mechanism::Fcntl)) => {
                self.has_servers_kernel_lock |= !artifact.is_companion
            }
            _ => {}
        }
    }

    /// How many artifacts were in `state`.
    pub fn count(&self, state: State) -> u64 {
        self.states[state as usize]
    }

    /// How many artifacts there were.
    pub fn total(&self) -> u64 {
        self.states.iter().sum()
    }

    /// How many of the unknown ones could not be read.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    /// The age of the oldest stop signal. A holder that answers one removes it.
    pub fn oldest_stop(&self) -> Option<Duration> {
        self.oldest_stop
    }

    /// Whether servers left both lease folders and kernel locks, which do not exclude each other.
    pub fn is_mixed(&self) -> bool {
        self.has_servers_lease && self.has_servers_kernel_lock
    }
}
