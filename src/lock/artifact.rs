//! What a store saw: one lock, stop signal, mutex or leftover, with its evidence.

use std::time::Duration;

use super::lease::has_unknown_fields;
use super::{Damage, Lease, Owner, OwnerList, Process, Timestamp, UploadId};

/// One entry of a store, as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Artifact {
    /// The entry's name below the store's lock folder or prefix.
    pub name: String,
    /// The upload that it is named after. Only a foreign entry can lack one.
    pub id: Option<UploadId>,
    /// What it is for.
    pub kind: Kind,
    /// Unknown for a foreign entry, and on disk for a stop signal without a lock beside it.
    pub mechanism: Option<Mechanism>,
    /// What was read of it.
    pub evidence: Evidence,
    /// Its modification time, by the store's clock.
    pub written_at: Option<Timestamp>,
    /// When it was read: the earlier of our clock and the store's.
    pub seen_at: Timestamp,
    /// Changes whenever the entry is rewritten or replaced, like an ETag.
    pub version: String,
    /// Whether it is the kernel lock that an operator's hold takes beside its lease.
    pub is_part_of_a_hold: bool,
    /// Whether it shows itself to be an operator's hold, though it has no room for owners.
    pub(crate) is_unnamed_hold: bool,
    /// Whether the entry was there before its holder took it, so that its time says nothing of that.
    pub(crate) is_inherited: bool,
    /// Whether its holder is seen not to be waiting for bytes, as while it runs a hook.
    pub(crate) is_at_other_work: bool,
    /// Whether the store saw, while reading it, that a server could take it during its removal.
    pub(crate) is_removal_unguarded: bool,
    /// On disk, when bytes last reached its upload. It is read only where a verdict needs it.
    pub(crate) last_bytes_at: Option<Timestamp>,
    /// The process on this host that its pid stands for, or that writes its upload.
    pub(crate) process: Option<Box<Process>>,
    /// Why what this host shows may not be the whole truth, in the provider's words.
    pub(crate) doubt: Option<String>,
}

/// What an artifact is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A lock on an upload.
    Lock,
    /// A request that the holder let go.
    Stop,
    /// The servers' brief guard around a change of a lock.
    Mutex,
    /// A staging, evicting or temporary entry.
    Leftover,
    /// Something that servers do not write.
    Foreign,
}

/// A way of locking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mechanism {
    /// A lease folder on disk.
    Lease,
    /// A kernel lock on an empty file, as every 1.0.0-x server takes.
    Fcntl,
    /// A lease object on S3.
    S3,
    /// An Azure blob lease.
    Azure,
    /// tusd's pid file.
    Tusd,
    /// That of a provider outside this crate.
    Other(&'static str),
}

/// What was read of an artifact.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// Only its existence matters: a stop signal, a mutex or a leftover.
    Marker,
    /// A lease that could be read.
    Lease(Lease),
    /// A lease folder without a lease that any server could read.
    Damaged(Damage),
    /// A lock file, and who has the kernel's lock.
    Kernel(KernelLock),
    /// A lock blob.
    Blob(BlobLease),
    /// A pid file.
    Pid(i32, Liveness),
    /// A lock that the listing showed to be too young for a sweep, and that was left unread.
    Skipped,
    /// A lease that was left unread, because an open file would break its next renewal. The time of
    /// its folder shows that it was renewed too recently to have expired.
    Unopened,
    /// Reading failed, for this reason. That proves nothing about the lock.
    Unreadable(String),
    /// Not something that servers write.
    Foreign {
        /// What it is instead.
        what: &'static str,
        /// Whether it stands where the upload's lock would go.
        blocks: bool,
    },
    /// No entry stands for the upload, but a process is writing it: this one, if it is visible.
    Writer(Option<i32>),
    /// A lease in a form that no server we know writes. Another's may be holding it.
    NotUnderstood,
    /// A lock of a mechanism that has no evidence of its own here.
    Reported(LockReport),
}

/// What a provider has found of a lock, in its own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockReport {
    /// `None` if that cannot be told from here.
    pub is_held: Option<bool>,
    pub holder: Option<String>,
    pub until: Option<Timestamp>,
    /// Whether removing the entry ends it.
    pub can_be_forced: bool,
    /// Whether servers honour the entry for as long as it is there, whoever made it.
    pub outlives_its_holder: bool,
    /// The operators who hold it.
    pub owner_list: Option<OwnerList>,
    pub reason: String,
}

/// The kernel's answer about a lock file. The pid is unknown where the holder is on another host,
/// in another pid namespace, or tuslock itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelLock {
    /// Neither the lock file nor the upload's data is locked.
    Free,
    /// The lock file is locked.
    Taken(Option<i32>),
    /// Only the upload's data is locked: a server can lose its lock while it still writes.
    DataOnly(Option<i32>),
}

/// Azure's lease on a lock blob.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlobLease {
    /// The lease's state.
    pub state: BlobState,
    /// Whether it never runs out. Servers take no such lease.
    pub infinite: bool,
    /// The operators who hold it. Metadata outlives a lease, so this is set only once the
    /// service has confirmed that the recorded lease id is the current one.
    pub owner_list: Option<OwnerList>,
}

/// The state of an Azure lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlobState {
    /// Never leased, or released.
    Available,
    /// Held.
    Leased,
    /// Its holder stopped renewing.
    Expired,
    /// Broken, and within its break period: nobody else can take it yet.
    Breaking,
    /// Broken.
    Broken,
}

/// Whether a pid names a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It does, though perhaps another user's.
    Alive,
    /// It does not.
    Dead,
    /// The pid may belong to another host or container, so it was not looked up.
    Unchecked,
}

impl Evidence {
    /// The evidence for a stored lease. Java always writes an expiry that is a number, so a JSON
    /// object with other fields and without such an expiry belongs to some other server.
    pub fn of_lease(bytes: &[u8]) -> Self {
        match Lease::parse(bytes) {
            Ok(lease) if lease.expires_at.is_none() && has_unknown_fields(bytes) => {
                Self::NotUnderstood
            }
            Ok(lease) => Self::Lease(lease),
            Err(damage) => Self::Damaged(damage),
        }
    }
}

impl Artifact {
    /// An entry that is known by nothing but its name and evidence, and so counts as foreign
    /// until [`Artifact::of`] says whose it is.
    pub fn new(name: impl Into<String>, evidence: Evidence, seen_at: Timestamp) -> Self {
        Self {
            name: name.into(),
            id: None,
            kind: Kind::Foreign,
            mechanism: None,
            evidence,
            written_at: None,
            seen_at,
            version: String::new(),
            is_part_of_a_hold: false,
            is_unnamed_hold: false,
            is_inherited: false,
            is_at_other_work: false,
            is_removal_unguarded: false,
            last_bytes_at: None,
            process: None,
            doubt: None,
        }
    }

    /// Says which upload's artifact this is. Foreign evidence keeps it foreign.
    #[must_use]
    pub fn of(mut self, id: UploadId, kind: Kind, mechanism: impl Into<Option<Mechanism>>) -> Self {
        self.id = Some(id);
        if !matches!(self.evidence, Evidence::Foreign { .. }) {
            self.kind = kind;
            self.mechanism = mechanism.into();
        }
        self
    }

    /// Says when the store last saw it written, and which version that made.
    #[must_use]
    pub fn written(mut self, at: Timestamp, version: impl Into<String>) -> Self {
        self.written_at = Some(at);
        self.version = version.into();
        self
    }

    /// Its lease, if it has a readable one.
    pub fn lease(&self) -> Option<&Lease> {
        match &self.evidence {
            Evidence::Lease(lease) => Some(lease),
            _ => None,
        }
    }

    /// The operators that it records, expired ones included. A server's lock has none.
    pub fn owners(&self) -> &[Owner] {
        self.owner_list().map_or(&[], OwnerList::owners)
    }

    pub(crate) fn owner_list(&self) -> Option<&OwnerList> {
        match &self.evidence {
            Evidence::Lease(Lease { owner_list, .. })
            | Evidence::Blob(BlobLease { owner_list, .. })
            | Evidence::Reported(LockReport { owner_list, .. }) => owner_list.as_ref(),
            _ => None,
        }
    }

    /// The local process that it names. For one that was seen in a container, that is its pid here.
    pub fn pid(&self) -> Option<i32> {
        self.process.as_ref().map(|process| process.pid).or(self.recorded_pid())
    }

    pub(crate) fn recorded_pid(&self) -> Option<i32> {
        match self.evidence {
            Evidence::Kernel(KernelLock::Taken(pid) | KernelLock::DataOnly(pid))
            | Evidence::Writer(pid) => pid,
            Evidence::Pid(pid, _) => Some(pid),
            _ => None,
        }
    }

    /// Its holder id, or the pid where that is all there is.
    pub fn holder(&self) -> Option<String> {
        match &self.evidence {
            Evidence::Lease(Lease { holder, .. })
            | Evidence::Reported(LockReport { holder: holder @ Some(_), .. }) => holder.clone(),
            _ => self.pid().map(|pid| pid.to_string()),
        }
    }

    /// When it was taken, where that is recorded.
    pub fn acquired_at(&self) -> Option<Timestamp> {
        let recorded = self.lease().and_then(|lease| lease.acquired_at);
        recorded.or_else(|| self.owners().iter().map(|owner| owner.since).min())
    }

    /// When it runs out unless it is renewed, where that is recorded.
    pub fn expires_at(&self) -> Option<Timestamp> {
        let recorded = match &self.evidence {
            Evidence::Lease(lease) => lease.expires_at,
            Evidence::Reported(report) => report.until,
            _ => None,
        };
        recorded.or_else(|| self.owner_list()?.expires_at())
    }

    /// When it was taken. A lock that is never renewed was written only then.
    pub(crate) fn taken_at(&self) -> Option<Timestamp> {
        let is_written_once = self.expires_at().is_none() && !self.is_inherited;
        self.acquired_at().or(self.written_at.filter(|_| is_written_once))
    }

    /// The time since it was taken, or else since it was written.
    pub fn age(&self) -> Option<Duration> {
        Some(self.seen_at.since(self.acquired_at().or(self.written_at)?))
    }

    /// Whether it is a foreign entry that stands where its upload's lock would go.
    pub fn is_obstacle(&self) -> bool {
        matches!(self.evidence, Evidence::Foreign { blocks: true, .. })
    }

    /// Whether it is no entry, but a writer that no live lock stands for.
    pub(crate) fn is_writer_without_lock(&self) -> bool {
        matches!(self.evidence, Evidence::Writer(_))
    }

    /// The reason, if this artifact stands for a [`BlindSpot`](super::BlindSpot).
    pub(crate) fn why_locks_are_unseen(&self) -> Option<&str> {
        let Evidence::Reported(report) = &self.evidence else { return None };
        self.id.is_none().then_some(&report.reason)
    }

    /// Why it could not be read, if so.
    pub(crate) fn read_failure(&self) -> Option<&str> {
        match &self.evidence {
            Evidence::Unreadable(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether a sweep's scan left it unread, as too young to be stale.
    pub(crate) fn was_skipped(&self) -> bool {
        self.evidence == Evidence::Skipped
    }

    /// Whether it is a live lease that was not read, so that its holder is not known.
    pub(crate) fn is_unopened(&self) -> bool {
        self.evidence == Evidence::Unopened
    }

    /// Whether an operator's hold made it, and no server.
    pub(crate) fn is_operators(&self) -> bool {
        self.is_part_of_a_hold || self.is_unnamed_hold || !self.owners().is_empty()
    }

    /// How far each renewal moves its expiry, where that is recorded.
    pub(crate) fn lease_length(&self) -> Option<Duration> {
        self.lease()?.duration
    }

    /// Whether it keeps servers out until somebody ends it, as an operator's hold on Azure does
    /// even once it has expired.
    pub(super) fn is_leased_for_ever(&self) -> bool {
        matches!(
            self.evidence,
            Evidence::Blob(BlobLease { state: BlobState::Leased, infinite: true, .. })
        )
    }

    pub(super) fn outlives_its_holder(&self) -> bool {
        matches!(self.evidence, Evidence::Reported(LockReport { outlives_its_holder: true, .. }))
    }

    /// Whether it is a lock only in passing, between two steps of its making or its removal.
    pub(super) fn is_in_transit(&self) -> bool {
        matches!(self.evidence, Evidence::Damaged(_))
            || self.lease().is_some_and(Lease::is_stand_in)
    }

    /// Whether nothing shows that `later` has another holder. On Azure that is no proof of the
    /// same one: a lease changes hands without a trace.
    pub(crate) fn has_same_holder(&self, later: &Self) -> bool {
        if self.name != later.name {
            return false;
        }
        if let (Some(before), Some(after)) = (self.owner_list(), later.owner_list()) {
            return before.shares_an_owner_with(after);
        }
        if self.is_unopened() || later.is_unopened() {
            return self.owner_list().is_none() && later.owner_list().is_none();
        }
        let is_same_version = self.version == later.version;
        match (&self.evidence, &later.evidence) {
            (Evidence::Lease(before), Evidence::Lease(after)) if before.owner_list.is_none() => {
                // Some servers move `acquiredAt` at their first renewal.
                let is_named = before.holder.is_some();
                before.holder == after.holder
                    && (is_named || before.acquired_at == after.acquired_at)
            }
            (Evidence::Reported(before), Evidence::Reported(after)) if before.holder.is_some() => {
                before.holder == after.holder
            }
            (Evidence::Kernel(_), Evidence::Kernel(_))
            | (Evidence::Writer(_), Evidence::Writer(_)) => {
                let pids = self.pid().zip(later.pid());
                is_same_version && pids.is_none_or(|(before, after)| before == after)
            }
            // A blob's version stays when its holder lets go.
            (_, Evidence::Blob(after))
                if matches!(after.state, BlobState::Available | BlobState::Broken) =>
            {
                false
            }
            _ => is_same_version && self.owner_list().is_none() && later.owner_list().is_none(),
        }
    }
}

impl Kind {
    /// Its name in output and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Stop => "stop",
            Self::Mutex => "mutex",
            Self::Leftover => "leftover",
            Self::Foreign => "foreign",
        }
    }
}

impl Mechanism {
    /// Its name in output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::Fcntl => "fcntl",
            Self::S3 => "s3",
            Self::Azure => "azure",
            Self::Tusd => "tusd",
            Self::Other(name) => name,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Mode;
    use crate::lock::fixtures::{artifact, hold_until, lease_until, owner};

    #[test]
    fn a_servers_lease_is_never_the_hold_that_came_before_it() {
        let hold = artifact(Kind::Lock, hold_until(20_000, owner("h-1", Mode::Write, 20_000)), 0);
        assert!(!hold.has_same_holder(&artifact(Kind::Lock, lease_until(20_000), 0)));
    }
}
