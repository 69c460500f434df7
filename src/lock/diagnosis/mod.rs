//! Finds out whether an upload is stuck, and why.
//!
//! Servers normally take over an expired lock, so such a lock does not make a request fail with
//! HTTP status 423 (Locked). This module therefore looks for other causes, such as a lock holder
//! that receives no bytes (it is *stalled*) or a broken folder.
//!
//! A *lease* is a lock that expires unless its holder renews it. A *stop signal* is an entry in the
//! store that asks the holder to release its lock. A *hold* is a lock that an operator takes with
//! tuslock.

use std::time::Duration;

use super::{
    Artifact, Evidence, InfoDamage, Kind, LockReport, LocksSeen, MissingEvidence, OffsetMismatch,
    Owner, Policy, Process, ProcessState, STALL, Silence, SilentFailure, State, Timestamp, Timing,
    Upload, Verdict, judge,
};

/// A stop signal counts as ignored after this time. The time is long enough for two checks by tusd,
/// which is the server that checks for stop signals least often.
const IGNORED_AFTER: Duration = Duration::from_secs(10);
/// Extra time that is allowed for clock differences before an expiry counts as too far in the
/// future.
const EXPIRY_SLACK: Duration = Duration::from_secs(60);
/// The longest lease length that we accept as realistic. When we check whether an expiry is too far
/// in the future, a longer recorded length is reduced to this value.
const LONGEST_PLAUSIBLE_LEASE: Duration = Duration::from_secs(3600);

/// An upload and its locks at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// When the snapshot was taken.
    pub at: Timestamp,
    /// The upload's locks and stop signals.
    pub artifacts: Vec<Artifact>,
    /// The upload, if there is one and it could be read.
    pub upload: Option<Upload>,
    /// A problem that prevents servers from writing a lock for the upload.
    pub trouble: Option<Trouble>,
    /// The process that holds the lock, if that process is visible.
    pub holder: Option<Process>,
    /// How long it can take until a new stop signal becomes visible to the holder.
    pub signal_delay: Duration,
    /// The proof that the store would show the upload's lock, or the reason why it may not.
    pub locks_seen: Result<LocksSeen, MissingEvidence>,
}

/// A problem with the store that makes requests fail although the upload is not locked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The file system has no free inodes.
    NoInodes,
    /// The file system is full.
    NoSpace,
    /// The user that the server runs as cannot write to a folder.
    NotWritable {
        /// The explanation for the operator.
        why: String,
        /// The command that gives the user write access, if one is known.
        fix: Option<String>,
    },
}

/// The result of diagnosing an upload: the main reason why it is stuck, or that it is not stuck.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// The lock is held, and bytes are arriving.
    Uploading,
    /// The holder is alive, but no bytes have arrived for this long.
    Stalled(Silence),
    /// The holder's process was suspended by a signal such as SIGSTOP.
    Suspended,
    /// The lock is held, but the holder is doing something other than receiving bytes.
    Processing(Work),
    /// The lock is held, and we cannot see whether bytes are arriving.
    Held,
    /// The holder has stopped renewing the lease. The lock will be free after this time.
    HolderDead(Duration),
    /// A process with the lock's pid exists, but that process cannot be the holder.
    Orphaned,
    /// Servers respect the lock, but we see no request that uses it.
    Unattended,
    /// The holder has ignored a stop signal for this long.
    StopIgnored(Duration),
    /// These operators hold the lock. The list is empty if the lock's format cannot record owners.
    OperatorHold(Vec<Owner>),
    /// Operators hold the upload and run no command under the hold, but the upload is being
    /// written. Either an operator writes it by hand, or a server ignores the hold.
    WrittenUnderAHold(Vec<Owner>),
    /// The lease expires much later than a normal lease. The value is the time that is left, or
    /// `None` if the lease never expires.
    FarExpiry(Option<Duration>),
    /// Another entry already has the name of the upload's lock. No server wrote this entry.
    Obstructed,
    /// The lock cannot be read, or cannot be judged from this host.
    Unknown,
    /// The locks of this store are invisible to us.
    Unseen(MissingEvidence),
    /// A problem with the store prevents servers from writing a lock.
    Troubled(Trouble),
    /// The upload is not locked, but servers cannot read its info file.
    InfoDamaged(InfoDamage),
    /// The upload is not locked, but resuming it would corrupt its data.
    OffsetMismatch(OffsetMismatch),
    /// The info is there, but the bytes are not.
    NoData,
    /// The server never finished joining these parts into the upload.
    Unassembled(Vec<String>),
    /// The upload has failed in a way that its client does not notice.
    FailedSilently(SilentFailure),
    /// The store's uploads are visible, but there is no upload and no lock with this id.
    NoSuchUpload,
    /// The upload is not locked, and no other problem was found.
    NotLocked(LocksSeen),
}

/// What a holder is doing when it is not receiving bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// The holder has the data open for reading.
    Download {
        /// Whether the download has made no progress, that is, its read position is the same in two
        /// snapshots. `None` if we have only one snapshot.
        is_idle: Option<bool>,
    },
    /// The holder's process is visible and does not have the data open, so it is probably running a
    /// hook (the application's own code).
    Hook,
    /// The holder's process is not visible, so we cannot see what it is doing.
    Unknown,
}

/// Diagnoses the upload from the snapshot `now`. If an `earlier` snapshot is given, it is used to
/// see whether the lease was renewed and whether the upload has grown.
pub fn diagnose(now: &Snapshot, earlier: Option<&Snapshot>, policy: &Policy) -> Diagnosis {
    // `find` judges each lock, and returns the first lock whose result `is_wanted` accepts.
    let find = |is_wanted: fn(&Verdict) -> bool| {
        let mut locks = now.artifacts.iter().filter(|artifact| artifact.kind == Kind::Lock);
        locks.find(|lock| is_wanted(&judge(lock, lock.seen_at, policy)))
    };
    if find(|verdict| verdict.is_orphaned).is_some() {
        return Diagnosis::Orphaned;
    }
    // If this host cannot see whether the lock is held, recently written bytes show that a request
    // is using the lock.
    let has_hidden_writer = |lock: &Artifact| {
        let last_bytes_at = now.upload.as_ref().and_then(|upload| upload.last_bytes_at);
        let may_be_hidden =
            matches!(lock.evidence, Evidence::Reported(LockReport { is_held: None, .. }));
        may_be_hidden && last_bytes_at.is_some_and(|at| lock.seen_at.since(at) < STALL)
    };
    if find(|verdict| verdict.is_unattended).is_some_and(|lock| !has_hidden_writer(lock)) {
        return Diagnosis::Unattended;
    }
    // A server may hold a lock of another kind than an operator's hold. The server's lock then
    // tells what is really happening to the upload.
    let is_held = |lock: &&Artifact| judge(lock, lock.seen_at, policy).state == State::Held;
    let held = now.artifacts.iter().filter(|it| it.kind == Kind::Lock).filter(is_held);
    if let Some(lock) = held.min_by_key(|lock| lock.belongs_to_an_operator()) {
        return diagnose_holder(lock, now, earlier, policy);
    }
    if now.artifacts.iter().any(Artifact::is_obstacle) {
        return Diagnosis::Obstructed;
    }
    if let Some(trouble) = &now.trouble {
        return Diagnosis::Troubled(trouble.clone());
    }
    if find(|verdict| verdict.state == State::Unknown).is_some() {
        return Diagnosis::Unknown;
    }
    // No lock is held at this point. So if a lock still blocks servers, it is an operator's expired
    // hold. Servers do not take over a lock of this format by themselves.
    if let Some(expired_hold) = find(|verdict| verdict.blocks) {
        return Diagnosis::OperatorHold(expired_hold.owners().to_vec());
    }
    match (&now.upload, &now.locks_seen) {
        // Without its info file and without a lock, the file may be no upload of this server.
        (Some(Upload { info: Err(InfoDamage::Missing), .. }), Err(missing)) => {
            Diagnosis::Unseen(missing.clone())
        }
        (Some(Upload { info: Err(damage), .. }), _) => Diagnosis::InfoDamaged(*damage),
        (Some(Upload { silent_failure: Some(failure), .. }), _) => {
            Diagnosis::FailedSilently(*failure.clone())
        }
        (Some(upload), _) if upload.has_no_data => Diagnosis::NoData,
        (Some(upload), _) if upload.is_unassembled(now.at) => {
            Diagnosis::Unassembled(upload.unjoined_parts().into())
        }
        (Some(Upload { mismatch: Some(mismatch), .. }), Ok(_)) => {
            Diagnosis::OffsetMismatch(*mismatch)
        }
        (_, Ok(proof)) => Diagnosis::NotLocked(*proof),
        (_, Err(missing)) => Diagnosis::Unseen(missing.clone()),
    }
}

/// Diagnoses an upload whose `lock` is held. The checks run in order of priority, and the first one
/// that applies gives the result. `earlier` is an older snapshot to compare `now` with, if we have
/// one.
fn diagnose_holder(
    lock: &Artifact,
    now: &Snapshot,
    earlier: Option<&Snapshot>,
    policy: &Policy,
) -> Diagnosis {
    if lock.belongs_to_an_operator() {
        let live = lock.owners().iter().filter(|owner| owner.is_live(lock.seen_at, policy));
        let owners: Vec<_> = live.cloned().collect();
        if is_written_without_a_command(&owners, lock, now) {
            return Diagnosis::WrittenUnderAHold(owners);
        }
        return Diagnosis::OperatorHold(owners);
    }
    if ends_implausibly_late(lock) {
        return Diagnosis::FarExpiry(lock.expires_at().map(|expiry| expiry.since(lock.seen_at)));
    }
    let holder = now.holder.as_ref();
    if holder.is_some_and(|holder| holder.state == ProcessState::Stopped) {
        return Diagnosis::Suspended;
    }
    // The same lock in the earlier snapshot, if it had the same holder then.
    let before =
        earlier.and_then(|earlier| earlier.artifacts.iter().find(|it| it.has_same_holder(lock)));
    let has_grown = earlier.is_some_and(|earlier| progress(earlier) < progress(now));
    let is_holder_active = has_grown || holder.is_some_and(Process::is_writing);
    if let Some(expiry) = expected_expiry(lock)
        && !is_holder_active
        && has_stopped_renewing(lock, before)
    {
        return Diagnosis::HolderDead((expiry + policy.margin).since(lock.seen_at));
    }
    if let Some(work) = other_work(lock, now, earlier) {
        return Diagnosis::Processing(work);
    }
    let stop = now.artifacts.iter().find(|artifact| artifact.kind == Kind::Stop);
    if let Some(age) =
        stop.and_then(Artifact::age).filter(|&age| age >= IGNORED_AFTER + now.signal_delay)
    {
        return Diagnosis::StopIgnored(age);
    }
    if has_grown {
        return Diagnosis::Uploading;
    }
    match now.upload.as_ref().and_then(|upload| Silence::of(lock, State::Held, upload)) {
        // If the same holder wrote nothing between our two snapshots, the upload counts as stalled
        // even if it has been idle for less than `STALL`.
        Some(silence) if before.is_some() || silence.duration() >= STALL => {
            Diagnosis::Stalled(silence)
        }
        Some(_) => Diagnosis::Uploading,
        None => Diagnosis::Held,
    }
}

/// Whether the upload is being written, although no command runs under the hold of these `owners`.
fn is_written_without_a_command(owners: &[Owner], lock: &Artifact, now: &Snapshot) -> bool {
    let Some(since) = owners.iter().map(|owner| owner.since).min() else { return false };
    let data = now.upload.as_ref().filter(|upload| upload.data_size.is_some());
    let has_new_bytes = data
        .and_then(|upload| upload.last_bytes_at)
        .is_some_and(|at| at > since && lock.seen_at.since(at) < STALL);
    owners.iter().all(|owner| owner.session.is_none())
        && (has_new_bytes || now.holder.as_ref().is_some_and(Process::is_writing))
}

/// Returns what the holder is doing instead of receiving bytes, or `None` if we see no other work.
/// The check for a download comes first, because an unfinished upload can be downloaded too.
fn other_work(lock: &Artifact, now: &Snapshot, earlier: Option<&Snapshot>) -> Option<Work> {
    let position = |snapshot: &Snapshot| snapshot.holder.as_ref()?.open?.position;
    let holder = now.holder.as_ref();
    if holder.is_some_and(Process::is_reading) {
        let is_idle = earlier.map(|earlier| position(earlier) == position(now));
        return Some(Work::Download { is_idle });
    }
    let is_complete = now.upload.as_ref().is_some_and(Upload::is_complete);
    (is_complete || lock.is_not_waiting_for_bytes).then_some(if holder.is_some() {
        Work::Hook
    } else {
        Work::Unknown
    })
}

/// Returns the upload's progress, as a value that is greater after more bytes have arrived. The
/// value is the upload's offset and the time of its last bytes. `None` if the snapshot has no
/// upload.
fn progress(snapshot: &Snapshot) -> Option<(Option<u64>, Option<Timestamp>)> {
    let upload = snapshot.upload.as_ref()?;
    Some((upload.offset(), upload.last_bytes_at))
}

/// Whether the lock expires much later than a normal lease, or never. Such a lock would stay long
/// after its holder has died. Always false for a lock that lists operators as its owners, because
/// an operator may choose a long hold on purpose.
pub fn ends_implausibly_late(lock: &Artifact) -> bool {
    let plausible = lease_length(lock).min(LONGEST_PLAUSIBLE_LEASE) + EXPIRY_SLACK;
    lock.owners().is_empty()
        && (lock.is_leased_for_ever() || lock.expires_at() > Some(lock.seen_at + plausible))
}

/// Returns how long the lock's lease lasts after each renewal, or the servers' default if the lock
/// does not record that.
fn lease_length(lock: &Artifact) -> Duration {
    lock.lease_length().unwrap_or(Timing::default().lease)
}

/// Whether the holder has missed a renewal. `before` is the same lock in an earlier snapshot.
///
/// A holder renews after each third of the lease length, so a healthy lease always has about two
/// thirds of its length left, or more. A lease with less than half left has missed a renewal.
fn has_stopped_renewing(lock: &Artifact, before: Option<&Artifact>) -> bool {
    let length = lease_length(lock);
    if let Some(before) = before {
        if expected_expiry(before) != expected_expiry(lock) {
            return false;
        }
        // A renewal is due after a third of the lease length. We add a tenth of that interval
        // (`length / 30`), in case the renewal is a little late.
        let was_renewal_due = lock.seen_at.since(before.seen_at) >= length / 3 + length / 30;
        if was_renewal_due {
            return true;
        }
    }
    expected_expiry(lock) < Some(lock.seen_at + length / 2)
}

/// Returns the lock's expiry. Sometimes we do not read the lease file, because opening it could
/// make the holder's next renewal fail (see [`Evidence::Unopened`]). We then calculate the expiry
/// from the time of the last renewal.
fn expected_expiry(lock: &Artifact) -> Option<Timestamp> {
    let renewed_at = lock.written_at.filter(|_| lock.is_unopened());
    lock.expires_at().or(renewed_at.map(|at| at + lease_length(lock)))
}

#[cfg(test)]
mod tests;
