//! Finds the problems in a store that deserve an alert, such as stalled uploads (locked, but
//! receiving no bytes).
//!
//! A *hold* is a lock that an operator has taken with tuslock. A *stop signal* asks a server to
//! release its lock.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::stall::uploads_that_could_stall;
use super::{Finding, Stall};
use crate::lock::{Kind, STALL, UploadId};
use crate::store::View;

/// A stall is counted only once it has lasted this long. A client on a bad network is often silent
/// for a few seconds, but rarely for this long.
const LONG_STALL: Duration = Duration::from_secs(60);

/// The problems that one scan of a store has found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Symptoms {
    /// The stalled uploads. `None` if we cannot tell whether uploads have stalled.
    pub stalls: Option<LongStalls>,
    /// How many locked uploads could not be read. Any of them may have stalled.
    pub unread_uploads: u64,
    /// The number of operators' holds that block servers.
    pub operator_holds: u64,
    /// The age of the oldest stop signal on an upload that a server holds.
    pub oldest_ignored_stop: Duration,
}

/// How many uploads have been stalled for at least [`LONG_STALL`], and the longest stall.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LongStalls {
    pub count: u64,
    /// The longest stall, even if it is too short to be included in `count`.
    pub longest: Duration,
}

/// Gathers [`Symptoms`] from a scan's batches.
#[derive(Default)]
pub(crate) struct SymptomsSoFar {
    /// For each stalled upload, how long it has received no bytes.
    stalls: HashMap<UploadId, Duration>,
    /// Whether the scan reported that it cannot see the store's locks.
    may_miss_a_stall: bool,
    /// Whether an upload receives nothing, but its lock may belong to a dead server.
    has_a_doubtful_stall: bool,
    unread_uploads: u64,
    /// The id (or another name) of each hold that blocks servers.
    holds: HashSet<String>,
    held_by_servers: HashSet<UploadId>,
    /// For each upload that has a stop signal, the age of that signal.
    stop_signals: HashMap<UploadId, Duration>,
}

impl SymptomsSoFar {
    /// Records the holds, stop signals and stalled uploads in one batch of a scan.
    pub async fn add(&mut self, view: &View, findings: &[Finding]) {
        for finding in findings {
            self.add_lock_or_signal(view, finding);
        }
        if self.can_tell_stalls(view) {
            self.add_stalls(view, findings).await;
        }
    }

    /// Whether we can count stalls: the store shows each byte as it arrives, and we can see its
    /// locks.
    fn can_tell_stalls(&self, view: &View) -> bool {
        view.profile().shows_every_byte && !self.may_miss_a_stall
    }

    /// Records `finding` if it is a stop signal, a server's lock in use, or a hold that blocks
    /// servers.
    fn add_lock_or_signal(&mut self, view: &View, finding: &Finding) {
        let artifact = &finding.artifact;
        let Some(id) = &artifact.id else {
            // A lock without an id is the placeholder that a scan adds when it cannot see the
            // store's locks. Any of those locks could belong to a stalled upload.
            self.may_miss_a_stall |= artifact.kind == Kind::Lock;
            return;
        };
        if artifact.kind == Kind::Stop {
            self.stop_signals.insert(id.clone(), artifact.age().unwrap_or_default());
        }
        if finding.could_stall() {
            self.held_by_servers.insert(id.clone());
        }
        if finding.is_a_hold() && finding.verdict.blocks {
            let owners = finding.blocking_owners(&view.profile().policy());
            self.holds.extend(owners.iter().map(|owner| owner.hold.clone()));
            // Some lock formats cannot record a hold's id. We then identify the hold by its holder,
            // or else by the name of its lock.
            if owners.is_empty() {
                self.holds.insert(artifact.holder().unwrap_or_else(|| artifact.name.clone()));
            }
        }
    }

    /// Reads each upload that a server holds, and records the idle time of those that have stalled.
    /// Also counts the uploads that cannot be read.
    async fn add_stalls(&mut self, view: &View, findings: &[Finding]) {
        for (lock, id, upload) in uploads_that_could_stall(view, findings).await {
            match upload.map(|upload| lock.stall(upload.as_ref(), STALL)) {
                Ok(Stall::Yes(silence)) => _ = self.stalls.insert(id.clone(), silence.duration()),
                Ok(Stall::Perhaps) => self.has_a_doubtful_stall = true,
                Ok(Stall::No | Stall::CannotTell) => {}
                Err(_) => self.unread_uploads += 1,
            }
        }
    }

    /// Returns the totals for all the batches that were added.
    pub fn finish(&self, view: &View) -> Symptoms {
        let stalls = LongStalls {
            count: self.stalls.values().filter(|idle| **idle >= LONG_STALL).count() as u64,
            longest: self.stalls.values().copied().max().unwrap_or_default(),
        };
        // If we found no stall but could not read or judge some uploads, a count of zero may be
        // wrong. We then report the stalls as unknown.
        let may_be_a_false_zero =
            stalls.count == 0 && (self.unread_uploads > 0 || self.has_a_doubtful_stall);
        let ignored = self.stop_signals.iter().filter(|(id, _)| self.held_by_servers.contains(*id));
        Symptoms {
            stalls: (self.can_tell_stalls(view) && !may_be_a_false_zero).then_some(stalls),
            unread_uploads: self.unread_uploads,
            operator_holds: self.holds.len() as u64,
            oldest_ignored_stop: ignored.map(|(_, age)| *age).max().unwrap_or_default(),
        }
    }
}
