//! Finds changes to locks by polling. A lock that is taken and released between two polls is
//! missed.
//!
//! An *artifact* is an entry in the store, such as a lock or a stop signal (a request to release a
//! lock). A *finding* is an artifact together with our verdict on it, such as held or stale.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::Finding;
use super::scan::artifacts;
use super::uploads::{UploadStatus, silent_failures};
use crate::lock::{Evidence, Kind, Mode, Timestamp, UploadId};
use crate::store::{Depth, Result, View};

/// The pause between two searches for silent failures. Each search lists the whole bucket.
const PAUSE_BETWEEN_SEARCHES: Duration = Duration::from_secs(10);

/// One poll of a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poll {
    /// When the poll ended.
    pub at: Timestamp,
    /// Whether this is the first successful poll. Its events describe what was already in the
    /// store.
    pub is_initial: bool,
    /// What has changed since the last successful poll. If this poll could not read the store, the
    /// value is the error, and it says nothing about the locks.
    pub events: Result<Vec<Event>>,
    /// How many locks and signals could not be read.
    pub unreadable: usize,
    /// The uploads in which this poll has found a silent failure for the first time.
    pub failures: Vec<UploadStatus>,
}

/// A change of one artifact.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The artifact as it is now. For a released lock, the artifact as it was last seen. The
    /// request URI and the version of a server's lease may be left out.
    pub finding: Arc<Finding>,
}

/// What happened to an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// Somebody has taken the upload's lock.
    Acquired,
    /// The lock has a different holder, or the operators who share it have changed, or one of them
    /// has changed the lock's mode.
    HolderChanged,
    /// A stop signal has appeared for the upload.
    StopRequested,
    /// The lock still exists, but its holder is dead or has stopped renewing it.
    Expired,
    /// The lock was removed, or is now free.
    Released,
    /// The lock cannot be read. Its state is unknown until it can be read again.
    Unreadable,
}

impl EventKind {
    /// The event's name in output.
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

/// A finding that is ordered and looked up by the name of its artifact.
struct ByName(Arc<Finding>);

impl ByName {
    /// Leaves out what no event needs, since a watcher may keep very many leases. The holder id
    /// alone shows whether a server's lease has changed hands.
    fn new(mut finding: Finding) -> Self {
        if finding.verdict.has_holder
            && let Evidence::Lease(lease) = &mut finding.artifact.evidence
            && lease.holder.is_some()
            && lease.owner_list.is_none()
        {
            (lease.request_uri, finding.artifact.version) = (None, String::new());
        }
        // Unlike the result of `format!`, a copy has no spare capacity.
        finding.verdict.reason = finding.verdict.reason.as_str().into();
        Self(finding.into())
    }
}

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        &self.0.artifact.name
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.artifact.name.cmp(&other.0.artifact.name)
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByName {}

/// Polls a store, and reports what has changed since the last poll.
pub struct Watcher {
    view: View,
    ids: Option<Vec<UploadId>>,
    ticks: Interval,
    /// The held locks and stop signals. A poll moves each one that has not changed to `unchanged`,
    /// so that we never keep two copies of a large store.
    tracked: BTreeSet<ByName>,
    unchanged: BTreeSet<ByName>,
    /// The names of the artifacts that the last successful poll could not read.
    unreadable: BTreeSet<String>,
    has_succeeded: bool,
    /// The uploads that have failed silently, and when we last searched for them.
    failures: BTreeMap<UploadId, UploadStatus>,
    searched_at: Option<Instant>,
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
            tracked: BTreeSet::new(),
            unchanged: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            has_succeeded: false,
            failures: BTreeMap::new(),
            searched_at: None,
        }
    }

    /// Waits until the next poll is due. Then reads the store, and returns what has changed.
    pub async fn poll(&mut self) -> Poll {
        self.ticks.tick().await;
        let read = async { Ok((self.read().await?, self.find_new_failures().await?)) };
        let (events, failures) = match read.await {
            Ok((changed, failures)) => (Ok(self.update_tracked(changed)), failures),
            Err(error) => (Err(error), Vec::new()),
        };
        let is_initial = events.is_ok() && !self.has_succeeded;
        self.has_succeeded |= events.is_ok();
        Poll {
            at: self.view.clock().earliest(),
            is_initial,
            events,
            unreadable: self.unreadable.len(),
            failures,
        }
    }

    /// Goes on with `view`, which must be the same store after it was opened again.
    pub fn continue_with(&mut self, view: View) {
        self.view = view;
    }

    /// The held locks and the stop signals, as last seen.
    pub fn standing(&self) -> impl Iterator<Item = &Finding> {
        self.tracked.iter().chain(&self.unchanged).map(|it| &*it.0)
    }

    /// The uploads that have failed silently, as last seen.
    pub fn failures(&self) -> impl Iterator<Item = &UploadStatus> {
        self.failures.values()
    }

    /// Searches for silent failures if the store can have them and a search is due. Returns those
    /// that the last search did not find.
    async fn find_new_failures(&mut self) -> Result<Vec<UploadStatus>> {
        let is_due = self.searched_at.is_none_or(|at| at.elapsed() >= PAUSE_BETWEEN_SEARCHES);
        if !is_due || !self.view.profile().has_silent_failures {
            return Ok(Vec::new());
        }
        let mut found = silent_failures(&self.view, self.ids.as_deref()).await?;
        self.searched_at = Some(Instant::now());
        let by_id = found.iter().map(|status| (status.id.clone(), status.clone())).collect();
        let before = replace(&mut self.failures, by_id);
        found.retain(|status| before.get(&status.id).is_none_or(|it| it.state != status.state));
        Ok(found)
    }

    /// Reads the store, and returns the artifacts that are new, changed or unreadable. Ignores the
    /// stale locks that we are not tracking, so those need no memory.
    async fn read(&mut self) -> Result<BTreeSet<ByName>> {
        self.tracked.append(&mut self.unchanged);
        let policy = self.view.profile().policy();
        let mut changed = BTreeSet::new();
        let mut batches = artifacts(&self.view, self.ids.as_deref(), Depth::Full);
        while let Some(batch) = batches.try_next().await? {
            for artifact in batch {
                let finding = Finding::new(artifact, &policy);
                let name = finding.artifact.name.as_str();
                match self.tracked.get(name) {
                    Some(ByName(previous)) if is_unchanged(previous, &finding) => {
                        self.tracked.remove(name);
                        self.unchanged.insert(ByName::new(finding));
                    }
                    // A listing can have a name twice, if its entry is replaced meanwhile.
                    None if !is_tracked(&finding) || self.unchanged.contains(name) => {}
                    _ => _ = changed.replace(ByName::new(finding)),
                }
            }
        }
        Ok(changed)
    }

    /// Ends a poll that has found these `changed` artifacts, and returns its events. If an artifact
    /// cannot be read, we keep its last known state, and report the failure only when it first
    /// occurs.
    fn update_tracked(&mut self, changed: BTreeSet<ByName>) -> Vec<Event> {
        let mut before = replace(&mut self.tracked, take(&mut self.unchanged));
        let was_unreadable = take(&mut self.unreadable);
        let mut events = Vec::with_capacity(changed.len());
        for ByName(finding) in changed {
            let name = finding.artifact.name.as_str();
            let previous = before.take(name);
            if finding.artifact.read_failure().is_some() {
                self.unreadable.insert(name.into());
                self.tracked.extend(previous);
                if !was_unreadable.contains(name) {
                    events.push(Event { kind: EventKind::Unreadable, finding });
                }
                continue;
            }
            // A stop signal that has become another kind of entry has simply gone.
            let was_a_signal = previous.as_ref().is_some_and(|it| it.0.artifact.kind == Kind::Stop);
            if !was_a_signal {
                events.push(event_for_change(previous.map(|it| it.0), &finding));
            }
            if is_tracked(&finding) {
                self.tracked.insert(ByName(finding));
            }
        }
        let gone = before.into_iter().filter(|it| it.0.artifact.kind == Kind::Lock);
        events.extend(gone.map(|ByName(finding)| Event { kind: EventKind::Released, finding }));
        events
    }
}

/// Whether the finding is a held lock or a stop signal. A watcher tracks only these.
fn is_tracked(finding: &Finding) -> bool {
    finding.artifact.kind == Kind::Stop || finding.verdict.has_holder
}

/// Whether a tracked artifact is still the same stop signal, or the lock of the same holders.
fn is_unchanged(previous: &Finding, now: &Finding) -> bool {
    let has_same_holders =
        || previous.artifact.has_same_holder(&now.artifact) && holds(previous).eq(holds(now));
    is_tracked(now)
        && now.artifact.read_failure().is_none()
        && (previous.artifact.kind == Kind::Stop || has_same_holders())
}

/// Returns the event for an artifact that is new or has changed. `previous` is `None` if we were
/// not tracking the artifact at the previous poll.
fn event_for_change(previous: Option<Arc<Finding>>, now: &Arc<Finding>) -> Event {
    let kind = match previous {
        None if now.artifact.kind == Kind::Stop => EventKind::StopRequested,
        None => EventKind::Acquired,
        Some(_) if is_tracked(now) => EventKind::HolderChanged,
        // The lock is no longer held. If it still names the same holder, that holder has died or
        // has stopped renewing it. Otherwise the holder has released it.
        Some(previous) if previous.artifact.has_same_holder(&now.artifact) => EventKind::Expired,
        Some(previous) => return Event { kind: EventKind::Released, finding: previous },
    };
    Event { kind, finding: now.clone() }
}

/// Returns the id and the mode of each hold that the lock records. A hold is a lock that an
/// operator has taken with tuslock. Several holds can share one lock in the store.
fn holds(finding: &Finding) -> impl Iterator<Item = (&str, Mode)> {
    finding.artifact.owners().iter().map(|owner| (owner.hold.as_str(), owner.mode))
}
