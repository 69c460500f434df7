//! An artifact is one entry of a store: a lock, a stop signal, a mutex or a leftover temporary
//! entry. Its *evidence* is what the store found when it read the entry.
//!
//! A *hold* is a lock that an operator has taken with tuslock, and its *owners* are the operators
//! who share it. A *foreign* entry is one that servers do not write. A *lease* is a lock that
//! expires unless its holder renews it. A *sweep* removes the entries that nobody uses any more.

use std::time::Duration;

use super::lease::has_unknown_fields;
use super::{Damage, Lease, Owner, OwnerList, Process, Timestamp, UploadId};

/// One entry of a store, as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Artifact {
    /// The entry's name below the store's lock folder or prefix.
    pub name: String,
    /// The id of the upload that the entry is named after. `None` for a foreign entry with no id in
    /// its name, and for the artifact that stands for locks that cannot be seen.
    pub id: Option<UploadId>,
    /// The purpose of the entry.
    pub kind: Kind,
    /// The locking method. `None` for a foreign entry, and for a stop signal on disk that has no
    /// lock next to it.
    pub mechanism: Option<Mechanism>,
    /// What the store found when it read the entry.
    pub evidence: Evidence,
    /// The entry's modification time, by the store's clock.
    pub written_at: Option<Timestamp>,
    /// When the entry was read, by our clock or the store's clock, whichever is earlier.
    pub seen_at: Timestamp,
    /// A text that changes when the entry is rewritten or replaced, like an ETag. A file can keep its
    /// version through two changes in one tick of the clock, so also compare the `evidence`.
    pub version: String,
    /// Whether the entry is the extra kernel lock of an operator's hold. A hold can take such a
    /// lock in addition to its lease.
    pub is_part_of_a_hold: bool,
    /// Whether the entry is an operator's hold in a lock format that cannot record who the owners
    /// are.
    pub(crate) is_unnamed_hold: bool,
    /// Whether the entry is a hold that keeps some servers out until it is removed, even if it has
    /// expired.
    pub(crate) blocks_after_its_expiry: bool,
    /// Whether the entry existed before its holder took the lock. If so, `written_at` does not show
    /// when the lock was taken.
    pub(crate) is_older_than_its_holder: bool,
    /// Whether this host's clock wrote the entry's times. They can then be compared exactly with
    /// the time at which a process started.
    pub(crate) has_our_clock: bool,
    /// Whether the holder may keep a request's bytes in memory. The data file then does not grow,
    /// although bytes arrive.
    pub(crate) may_buffer_its_request: bool,
    /// Whether we can see that the holder is not waiting for bytes, for example while the server
    /// runs a hook (the application's own code).
    pub(crate) is_not_waiting_for_bytes: bool,
    /// Whether a server could take this lock while the entry is being removed. Set when the store
    /// finds that it cannot prevent this.
    pub(crate) is_removal_unguarded: bool,
    /// When bytes were last written to the upload. Only a store on disk sets this, and only if the
    /// time is needed to judge the lock.
    pub(crate) last_bytes_at: Option<Timestamp>,
    /// The process on this host that has the lock's pid or is writing the upload.
    pub(crate) process: Option<Box<Process>>,
    /// Why the evidence from this host may be incomplete. The provider (the code that supports this
    /// kind of server) writes this text.
    pub(crate) doubt: Option<String>,
}

/// The purpose of an artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A lock on an upload.
    Lock,
    /// A stop signal, which asks the holder to release the lock.
    Stop,
    /// A mutex that servers hold for a short time while they change a lock.
    Mutex,
    /// A temporary entry from creating, rewriting or removing a lock.
    Leftover,
    /// Something that servers do not write.
    Foreign,
}

/// The method by which an upload is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mechanism {
    /// A lease folder on disk.
    Lease,
    /// A kernel lock on an empty file. Every tus-java-server of version 1.0.0-x uses this method.
    Fcntl,
    /// A lease object on S3.
    S3,
    /// An Azure blob lease.
    Azure,
    /// tusd's pid file.
    Tusd,
    /// A method that another provider defines, with the method's name.
    Other(&'static str),
}

/// What the store found when it read an artifact.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// A stop signal, a mutex or a leftover. The content of such an entry does not matter.
    Marker,
    /// A lease that could be read.
    Lease(Lease),
    /// A lease folder whose lease is missing, or so damaged that no server could read it.
    Damaged(Damage),
    /// A lock file, with the state of its kernel lock.
    Kernel(KernelLock),
    /// A lock blob on Azure, with the state of its lease.
    Blob(BlobLease),
    /// A pid file, with the pid and whether that process is alive.
    Pid(i32, Liveness),
    /// A lock that a sweep did not read, because the listing showed that it is too new to be stale.
    Skipped,
    /// A lease file that was not read on purpose, because having it open could make the holder's
    /// next renewal fail. We know from the modification time of the lease's folder that the lease
    /// was renewed recently and has not expired.
    Unopened,
    /// The entry could not be read, and the value is the error message. The lock may or may not be
    /// held.
    Unreadable(String),
    /// An entry that servers do not write.
    Foreign {
        /// A description of the entry, such as "a link".
        what: &'static str,
        /// Whether the entry has the name that the upload's lock needs.
        blocks: bool,
    },
    /// The upload has no live lock, but a process is writing it. The value is the pid of that
    /// process, if the pid is visible.
    Writer(Option<i32>),
    /// A lease in a format that no known server writes. Another kind of server may hold the lease,
    /// so it cannot be judged.
    NotUnderstood,
    /// A lock that fits no other variant. The provider (the code that supports this kind of server)
    /// describes the lock in its own report.
    Reported(LockReport),
}

/// A provider's own description of a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockReport {
    /// Whether the lock is held. `None` if this host cannot find out.
    pub is_held: Option<bool>,
    /// The holder's id or name, if it is known.
    pub holder: Option<String>,
    /// When the lock expires, if it has an expiry.
    pub until: Option<Timestamp>,
    /// Whether removing the entry releases the lock.
    pub can_be_forced: bool,
    /// Whether servers respect the entry for as long as it exists, even after its holder is gone.
    pub outlives_its_holder: bool,
    /// The operators who hold the lock, if it is a hold.
    pub owner_list: Option<Box<OwnerList>>,
    /// The explanation of the lock's state that we show to the operator.
    pub reason: String,
}

/// The state of the kernel lock on a lock file. The value of a variant is the holder's pid. The pid
/// is `None` if the holder is on another host, is in another pid namespace, or is tuslock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelLock {
    /// Neither the lock file nor the upload's data is locked.
    Free,
    /// The lock file is locked.
    Taken(Option<i32>),
    /// The upload's data is locked, but the lock file is not. This happens when a server loses its
    /// lock on the lock file while it is still writing the data.
    DataOnly(Option<i32>),
}

/// Azure's lease on a lock blob.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlobLease {
    /// The lease's state.
    pub state: BlobState,
    /// Whether the lease never expires. Servers do not take such leases, but an operator's hold
    /// does.
    pub infinite: bool,
    /// The operators who hold the lease. The blob's metadata stays after a lease has ended, so this
    /// field is set only after Azure has confirmed that the recorded lease id is the current one.
    pub owner_list: Option<Box<OwnerList>>,
}

/// The state of an Azure lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlobState {
    /// The blob was never leased, or its lease was released.
    Available,
    /// Somebody holds the lease.
    Leased,
    /// The holder stopped renewing the lease.
    Expired,
    /// The lease was broken, but nobody else can take it yet. Azure first waits for a time that it
    /// calls the break period.
    Breaking,
    /// The lease was broken, and the break period is over.
    Broken,
}

/// Whether a process with a given pid exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// The process exists. It may belong to another user.
    Alive,
    /// No process has this pid.
    Dead,
    /// The pid may belong to another host or container, so it was not looked up.
    Unchecked,
}

impl Evidence {
    /// Parses the bytes of a stored lease, and returns the result as evidence.
    ///
    /// The Java server always writes the expiry as a number. If a JSON object has unknown fields
    /// and no such expiry, another kind of server wrote it, and the result is
    /// [`Evidence::NotUnderstood`].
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
    /// Creates an artifact that has only a name and evidence. The artifact counts as foreign until
    /// [`Artifact::of`] assigns it to an upload.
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
            blocks_after_its_expiry: false,
            is_older_than_its_holder: false,
            has_our_clock: false,
            may_buffer_its_request: false,
            is_not_waiting_for_bytes: false,
            is_removal_unguarded: false,
            last_bytes_at: None,
            process: None,
            doubt: None,
        }
    }

    /// Sets the upload id, the kind and the mechanism. If the evidence is foreign, only the id is
    /// set, and the artifact stays foreign.
    #[must_use]
    pub fn of(mut self, id: UploadId, kind: Kind, mechanism: impl Into<Option<Mechanism>>) -> Self {
        self.id = Some(id);
        if !matches!(self.evidence, Evidence::Foreign { .. }) {
            self.kind = kind;
            self.mechanism = mechanism.into();
        }
        self
    }

    /// Sets the entry's modification time and version.
    #[must_use]
    pub fn written(mut self, at: Timestamp, version: impl Into<String>) -> Self {
        self.written_at = Some(at);
        self.version = version.into();
        self
    }

    /// Returns the artifact's lease, if it has a readable one.
    pub fn lease(&self) -> Option<&Lease> {
        match &self.evidence {
            Evidence::Lease(lease) => Some(lease),
            _ => None,
        }
    }

    /// Returns the recorded owners, including expired ones. A server's lock has no owners.
    pub fn owners(&self) -> &[Owner] {
        self.owner_list().map_or(&[], OwnerList::owners)
    }

    /// Returns the list of operators who hold or wait for the lock, if the lock is a hold that
    /// records them.
    pub(crate) fn owner_list(&self) -> Option<&OwnerList> {
        match &self.evidence {
            Evidence::Lease(Lease { owner_list, .. })
            | Evidence::Blob(BlobLease { owner_list, .. })
            | Evidence::Reported(LockReport { owner_list, .. }) => owner_list.as_deref(),
            _ => None,
        }
    }

    /// Returns the pid of the local process that has the lock. If the process runs in a container,
    /// returns the pid under which we see it, not the pid that it has inside the container.
    pub fn pid(&self) -> Option<i32> {
        self.process.as_ref().map(|process| process.pid).or(self.recorded_pid())
    }

    /// Returns the pid as it appears in the evidence, without translating it from a container.
    pub(crate) fn recorded_pid(&self) -> Option<i32> {
        match self.evidence {
            Evidence::Kernel(KernelLock::Taken(pid) | KernelLock::DataOnly(pid))
            | Evidence::Writer(pid) => pid,
            Evidence::Pid(pid, _) => Some(pid),
            _ => None,
        }
    }

    /// Returns the holder id, or the pid for a kind of lock that has no holder id.
    pub fn holder(&self) -> Option<String> {
        match &self.evidence {
            Evidence::Lease(Lease { holder, .. })
            | Evidence::Reported(LockReport { holder: holder @ Some(_), .. }) => holder.clone(),
            _ => self.pid().map(|pid| pid.to_string()),
        }
    }

    /// Returns when the lock was taken, if the lock records that time.
    pub fn acquired_at(&self) -> Option<Timestamp> {
        let recorded = self.lease().and_then(|lease| lease.acquired_at);
        recorded.or_else(|| self.owners().iter().map(|owner| owner.since).min())
    }

    /// Returns when the lock expires unless it is renewed, if the lock records that time.
    pub fn expires_at(&self) -> Option<Timestamp> {
        let recorded = match &self.evidence {
            Evidence::Lease(lease) => lease.expires_at,
            Evidence::Reported(report) => report.until,
            _ => None,
        };
        recorded.or_else(|| self.owner_list()?.expires_at())
    }

    /// Returns when the lock was taken. If the lock does not record that time, uses the entry's
    /// modification time, but only if the entry was written exactly once, when the lock was taken.
    /// That is so if the lock has no expiry to renew, and the entry did not exist before.
    pub(crate) fn taken_at(&self) -> Option<Timestamp> {
        let is_written_once = self.expires_at().is_none() && !self.is_older_than_its_holder;
        self.acquired_at().or(self.written_at.filter(|_| is_written_once))
    }

    /// Returns the time since the lock was taken or, if that is not recorded, since it was written.
    pub fn age(&self) -> Option<Duration> {
        Some(self.seen_at.since(self.acquired_at().or(self.written_at)?))
    }

    /// Whether the artifact is a foreign entry with the name that the upload's lock needs.
    pub fn is_obstacle(&self) -> bool {
        matches!(self.evidence, Evidence::Foreign { blocks: true, .. })
    }

    /// Whether the artifact represents a process that writes the upload without a live lock. Such
    /// an artifact has no entry in the store.
    pub(crate) fn is_writer_without_lock(&self) -> bool {
        matches!(self.evidence, Evidence::Writer(_))
    }

    /// Creates the entry that a scan reports in place of the locks that it cannot see. `why` says
    /// why they cannot be seen.
    pub(crate) fn for_unseen_locks(why: &str, now: Timestamp) -> Self {
        let report = LockReport { reason: why.into(), ..LockReport::default() };
        Self { kind: Kind::Lock, ..Self::new("*", Evidence::Reported(report), now) }
    }

    /// Whether this entry stands for locks that cannot be seen. See
    /// [`Artifact::for_unseen_locks`].
    pub(crate) fn stands_for_unseen_locks(&self) -> bool {
        self.id.is_none() && matches!(self.evidence, Evidence::Reported(_))
    }

    /// Whether this is a lock that we have read, and that a server made. Such a lock shows that the
    /// servers lock in this store.
    pub(crate) fn is_a_servers_lock(&self) -> bool {
        let shows_nothing = matches!(
            self.evidence,
            Evidence::Foreign { .. }
                | Evidence::NotUnderstood
                | Evidence::Unreadable(_)
                | Evidence::Writer(_)
        );
        // A lock file that is older than its holder was made by tuslock.
        let is_ours = self.belongs_to_an_operator() || self.is_older_than_its_holder;
        self.kind == Kind::Lock && !shows_nothing && !is_ours
    }

    /// Like [`Artifact::is_a_servers_lock`], in a store whose server is unknown. A free lock file
    /// does not count there, because any empty file looks like one.
    pub(crate) fn shows_its_server(&self) -> bool {
        self.is_a_servers_lock() && self.evidence != Evidence::Kernel(KernelLock::Free)
    }

    /// Returns the error message, if the entry could not be read.
    pub(crate) fn read_failure(&self) -> Option<&str> {
        match &self.evidence {
            Evidence::Unreadable(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether a sweep skipped reading the entry, because it is too new to be stale.
    pub(crate) fn was_skipped(&self) -> bool {
        self.evidence == Evidence::Skipped
    }

    /// Whether the artifact is a live lease that was left unread on purpose (see
    /// [`Evidence::Unopened`]). The holder of such a lease is unknown.
    pub(crate) fn is_unopened(&self) -> bool {
        self.evidence == Evidence::Unopened
    }

    /// Whether the entry was created by an operator's hold and not by a server.
    pub(crate) fn belongs_to_an_operator(&self) -> bool {
        self.is_part_of_a_hold || self.is_unnamed_hold || !self.owners().is_empty()
    }

    /// Returns how long the lease lasts after each renewal, if the lease records that.
    pub(crate) fn lease_length(&self) -> Option<Duration> {
        self.lease()?.duration
    }

    /// Whether the lock is an Azure lease that never expires. An operator's hold on Azure uses such
    /// a lease, so it blocks servers even after the hold has expired.
    pub(super) fn is_leased_for_ever(&self) -> bool {
        matches!(
            self.evidence,
            Evidence::Blob(BlobLease { state: BlobState::Leased, infinite: true, .. })
        )
    }

    /// Whether servers respect the entry for as long as it exists, even after its holder is gone.
    pub(super) fn outlives_its_holder(&self) -> bool {
        self.blocks_after_its_expiry
            || matches!(
                self.evidence,
                Evidence::Reported(LockReport { outlives_its_holder: true, .. })
            )
    }

    /// Whether the entry looks like a lock that is only half created or half removed. Its lease is
    /// then missing, corrupt or a placeholder. tuslock writes that placeholder while it removes a
    /// lock.
    pub(super) fn is_in_transit(&self) -> bool {
        matches!(self.evidence, Evidence::Damaged(_))
            || self.lease().is_some_and(Lease::is_stand_in)
    }

    /// Whether `later`, the result of reading this lock again, may still have the same holder.
    /// Returns true unless the evidence shows a different holder. On Azure, true does not prove
    /// that the holder is the same, because Azure does not record a change of holder.
    pub(crate) fn has_same_holder(&self, later: &Self) -> bool {
        if self.name != later.name {
            return false;
        }
        if let (Some(before), Some(after)) = (self.owner_list(), later.owner_list()) {
            return before.shares_an_owner_with(after);
        }
        // We do not know the holder of a lease whose file we have not read. So we assume that it is
        // the same holder, unless the other read shows an operator's hold.
        if self.is_unopened() || later.is_unopened() {
            return self.owner_list().is_none() && later.owner_list().is_none();
        }
        let is_same_version = self.version == later.version;
        match (&self.evidence, &later.evidence) {
            (Evidence::Lease(before), Evidence::Lease(after)) if before.owner_list.is_none() => {
                // Compare `acquiredAt` only if there is no holder id, because some servers change
                // that time at their first renewal.
                let has_holder_id = before.holder.is_some();
                before.holder == after.holder
                    && (has_holder_id || before.acquired_at == after.acquired_at)
            }
            (Evidence::Reported(before), Evidence::Reported(after)) if before.holder.is_some() => {
                before.holder == after.holder
            }
            (Evidence::Kernel(_), Evidence::Kernel(_))
            | (Evidence::Writer(_), Evidence::Writer(_)) => {
                let pids = self.pid().zip(later.pid());
                is_same_version && pids.is_none_or(|(before, after)| before == after)
            }
            // On Azure, releasing a lease does not change the blob's version, so we check the
            // lease's state.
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
    /// Returns the kind's name, as used in output and on the command line.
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
    /// Returns the mechanism's name, as used in output.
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
