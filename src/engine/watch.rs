//! Changes of locks, found by polling. A lock that comes and goes between two polls is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Finding;
use super::scan::artifacts;
use crate::lock::{Kind, Mode, Timestamp, UploadId};
use crate::store::{Depth, Result, View};

/// One poll of a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poll {
    /// When it ended.
    pub at: Timestamp,
    /// Whether it is the first that succeeded, whose events tell of what was there already.
    pub is_initial: bool,
    /// What has changed since the last poll that succeeded. A failure says nothing about any lock.
    pub events: Result<Vec<Event>>,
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

type ByName = BTreeMap<String, Finding>;

/// Polls a store, and reports what has changed since the last poll.
pub struct Watcher {
    view: View,
    ids: Option<Vec<UploadId>>,
    ticks: Interval,
    standing: ByName,
    unreadable: BTreeSet<String>,
    has_succeeded: bool,
}

impl Watcher {
    /// Makes a watcher that reads the whole store, or only `ids`, every `period`.
    pub fn new(view: View, ids: Option<Vec<UploadId>>, period: Duration) -> Self {
        let mut ticks = interval(period.max(Duration::from_millis(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            view,
            ids,
            ticks,
            standing: ByName::new(),
            unreadable: BTreeSet::new(),
            has_succeeded: false,
        }
    }

    /// Waits for the next period, and reads the store.
    pub async fn poll(&mut self) -> Poll {
        self.ticks.tick().await;
        let events = self.read().await.map(|now| self.advance(now));
        let is_initial = events.is_ok() && !self.has_succeeded;
        self.has_succeeded |= events.is_ok();
        Poll {
            at: self.view.clock().earliest(),
            is_initial,
            events,
            unreadable: self.unreadable.len(),
        }
    }

    /// The held locks and the stop signals, as last seen.
    pub fn standing(&self) -> impl Iterator<Item = &Finding> {
        self.standing.values()
    }

    /// Keeps only what stands now or stood before, so a store full of stale locks costs no memory.
    async fn read(&self) -> Result<ByName> {
        let policy = self.view.profile().policy();
        let mut found = ByName::new();
        let mut batches = artifacts(&self.view, self.ids.as_deref(), Depth::Full);
        while let Some(batch) = batches.try_next().await? {
            for artifact in batch {
                let finding = Finding::new(artifact, &policy);
                if is_standing(&finding) || self.standing.contains_key(&finding.artifact.name) {
                    found.insert(finding.artifact.name.clone(), finding);
                }
            }
        }
        Ok(found)
    }

    /// Replaces what stood with what was read `now`, and returns the changes.
    fn advance(&mut self, now: ByName) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.standing);
        let was_unreadable = std::mem::take(&mut self.unreadable);
        let mut events = Vec::new();
        for (name, finding) in now {
            let previous = before.remove(&name);
            if finding.artifact.read_failure().is_some() {
                self.unreadable.insert(name.clone());
                if !was_unreadable.contains(&name) {
                    events.push(Event { kind: EventKind::Unreadable, finding });
                }
                if let Some(previous) = previous {
                    self.standing.insert(name, previous);
                }
                continue;
            }
            events.extend(change(previous, &finding));
            if is_standing(&finding) {
                self.standing.insert(name, finding);
            }
        }
        let gone = before.into_values().filter(|finding| finding.artifact.kind == Kind::Lock);
        events.extend(gone.map(|finding| Event { kind: EventKind::Released, finding }));
        events
    }
}

/// Whether it is a held lock or a stop signal, which are all that a watch follows.
fn is_standing(finding: &Finding) -> bool {
    finding.artifact.kind == Kind::Stop || finding.verdict.has_holder
}

fn change(previous: Option<Finding>, now: &Finding) -> Option<Event> {
    let event = |kind| Some(Event { kind, finding: now.clone() });
    let Some(previous) = previous else {
        let is_signal = now.artifact.kind == Kind::Stop;
        return event(if is_signal { EventKind::StopRequested } else { EventKind::Acquired });
    };
    if previous.artifact.kind == Kind::Stop {
        return None;
    }
    let has_same_holder = previous.artifact.has_same_holder(&now.artifact);
    if is_standing(now) {
        let is_unchanged = has_same_holder && holds(&previous).eq(holds(now));
        return if is_unchanged { None } else { event(EventKind::HolderChanged) };
    }
    if has_same_holder {
        return event(EventKind::Expired);
    }
    Some(Event { kind: EventKind::Released, finding: previous })
}

fn holds(finding: &Finding) -> impl Iterator<Item = (&str, Mode)> {
    finding.artifact.owners().iter().map(|owner| (owner.hold.as_str(), owner.mode))
}
