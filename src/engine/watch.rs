//! Changes of locks, found by polling. A lock that comes and goes between two polls is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use tokio::time::{MissedTickBehavior, interval};

use super::Finding;
use super::survey::scan;
use crate::lock::{BlobState, Evidence, Kind, Timestamp, UploadId};
use crate::store::{Depth, LockView, Result};

/// One look at a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poll {
    /// When it ended.
    pub at: Timestamp,
    /// Whether it is the first that succeeded, whose events tell of what was there already.
    pub is_initial: bool,
    /// What has changed since the last poll that succeeded. A failure says nothing about any lock.
    pub events: Result<Vec<Event>>,
    /// The held locks and the stop signals, as last seen.
    pub standing: Vec<Finding>,
    /// How many locks and signals could not be read.
    pub unreadable: usize,
}

/// A change of one artifact.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The artifact as it is now, or for a released lock as it was last seen.
    pub finding: Finding,
}

/// What happened to an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// Somebody holds it now.
    Acquired,
    /// Somebody else holds it, or its operators or their modes have changed.
    HolderChanged,
    /// It has a stop signal now.
    StopRequested,
    /// Its lock is still there, but its holder is dead or has stopped renewing.
    Expired,
    /// Its lock is gone or free.
    Released,
    /// Its lock cannot be read, so nothing is known of it until it can.
    Unreadable,
}

impl EventKind {
    /// Its name in output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::HolderChanged => "holder-changed",
            Self::StopRequested => "stop-requested",
            Self::Expired => "expired",
            Self::Released => "released",
            Self::Unreadable => "scan-failed",
        }
    }
}

/// Polls the whole store, or only `ids`, every `period`. The stream outlasts failures, and never ends.
pub fn watch(
    view: Arc<dyn LockView>,
    ids: Option<Vec<UploadId>>,
    period: Duration,
) -> impl Stream<Item = Poll> + Send {
    let mut ticks = interval(period.max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let watcher = Watcher {
        view,
        ids,
        standing: BTreeMap::new(),
        unreadable: BTreeSet::new(),
        is_initial: true,
    };
    stream::unfold((watcher, ticks), |(mut watcher, mut ticks)| async {
        ticks.tick().await;
        Some((watcher.poll().await, (watcher, ticks)))
    })
}

type ByName = BTreeMap<String, Finding>;

struct Watcher {
    view: Arc<dyn LockView>,
    ids: Option<Vec<UploadId>>,
    standing: ByName,
    unreadable: BTreeSet<String>,
    is_initial: bool,
}

impl Watcher {
    async fn poll(&mut self) -> Poll {
        let events = self.read().await.map(|now| self.advance(now));
        let is_initial = events.is_ok() && std::mem::take(&mut self.is_initial);
        let standing = self.standing.values().cloned().collect();
        Poll {
            at: self.view.clock().earliest(),
            is_initial,
            events,
            standing,
            unreadable: self.unreadable.len(),
        }
    }

    /// Keeps only what stands now or stood before, so a store full of stale locks costs no memory.
    async fn read(&self) -> Result<ByName> {
        let policy = self.view.profile().timing.policy();
        let (mut found, mut batches) =
            (ByName::new(), scan(&*self.view, self.ids.as_deref(), Depth::Full));
        while let Some(batch) = batches.try_next().await? {
            let findings = batch.into_iter().map(|artifact| Finding::new(artifact, &policy));
            let notable =
                findings.filter(|it| stands(it) || self.standing.contains_key(&it.artifact.name));
            found.extend(notable.map(|finding| (finding.artifact.name.clone(), finding)));
        }
        Ok(found)
    }

    fn advance(&mut self, now: ByName) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.standing);
        let was_unreadable = std::mem::take(&mut self.unreadable);
        let mut events = Vec::new();
        for (name, finding) in now {
            let previous = before.remove(&name);
            if matches!(finding.artifact.evidence, Evidence::Unreadable(_)) {
                self.unreadable.insert(name.clone());
                if !was_unreadable.contains(&name) {
                    events.push(Event { kind: EventKind::Unreadable, finding });
                }
                self.standing.extend(previous.map(|previous| (name, previous)));
                continue;
            }
            events.extend(change(previous, &finding));
            if stands(&finding) {
                self.standing.insert(name, finding);
            }
        }
        let gone = before.into_values().filter(|finding| finding.artifact.kind == Kind::Lock);
        events.extend(gone.map(|finding| Event { kind: EventKind::Released, finding }));
        events
    }
}

fn stands(finding: &Finding) -> bool {
    let artifact = &finding.artifact;
    artifact.kind == Kind::Stop
        || finding.may_be_held() && !artifact.is_companion && !artifact.is_in_transit()
}

fn change(previous: Option<Finding>, now: &Finding) -> Option<Event> {
    let event = |kind| Some(Event { kind, finding: now.clone() });
    let Some(previous) = previous else {
        return event(if now.artifact.kind == Kind::Stop {
            EventKind::StopRequested
        } else {
            EventKind::Acquired
        });
    };
    let holds = |it: &Finding| {
        it.artifact
            .owners()
            .iter()
            .map(|owner| (owner.hold.clone(), owner.mode))
            .collect::<Vec<_>>()
    };
    let is_same = previous.artifact.has_same_holder(&now.artifact);
    let was_let_go = matches!(&now.artifact.evidence, Evidence::Blob(lease) if matches!(lease.state, BlobState::Available | BlobState::Broken));
    match (previous.artifact.kind, stands(now)) {
        (Kind::Stop, _) => None,
        (_, true) if is_same && holds(&previous) == holds(now) => None,
        (_, true) => event(EventKind::HolderChanged),
        (_, false) if is_same && !was_let_go => event(EventKind::Expired),
        (_, false) => Some(Event { kind: EventKind::Released, finding: previous }),
    }
}
