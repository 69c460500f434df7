//! Why an upload is stuck, or that it is not. An expired lock never causes a 423: stalled holders
//! and broken folders do.

use std::time::Duration;

use super::{
    Artifact, BlindSpot, Evidence, InfoDamage, Kind, LockReport, OffsetMismatch, Owner, Policy,
    Process, ProcessState, STALL, State, Timestamp, Timing, Upload, Verdict, judge,
};

/// By then tusd, which polls for a stop signal least often, has polled twice.
const IGNORED_AFTER: Duration = Duration::from_secs(10);
/// How far beyond its own length a lease may end, for clocks that disagree.
const EXPIRY_SLACK: Duration = Duration::from_secs(60);
const LONGEST_PLAUSIBLE_LEASE: Duration = Duration::from_secs(3600);

/// An upload and its locks at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Its locks and signals.
    pub artifacts: Vec<Artifact>,
    /// The upload, if there is one and it could be read.
    pub upload: Option<Upload>,
    /// What keeps servers from writing a lock for it.
    pub trouble: Option<Trouble>,
    /// The process behind its lock, if one is visible.
    pub holder: Option<Process>,
    /// How late its holder may see a stop signal.
    pub signal_delay: Duration,
}

/// A fault of the store that fails requests, with no lock present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    NoInodes,
    NoSpace,
    /// The server's user cannot write a folder. `fix` is the command that lets it.
    NotWritable {
        why: String,
        fix: Option<String>,
    },
}

/// The one answer to "why is this upload stuck?".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// It is held, and bytes are arriving.
    Uploading,
    /// Its holder is alive, but no bytes have arrived for this long.
    Stalled(Duration),
    /// Its holder has been stopped by a signal.
    Suspended,
    /// It is held, and not for a request that brings bytes.
    Processing(Work),
    /// It is held, and there is no telling whether bytes are arriving.
    Held,
    /// Its holder has stopped renewing, and it will be free in this time.
    HolderDead(Duration),
    /// Its lock's pid is alive, and cannot be the holder.
    Orphaned,
    /// Servers honour its lock, and no request is seen behind that.
    Unattended,
    /// Its holder has ignored a stop signal for this long.
    StopIgnored(Duration),
    /// These operators hold it. Some locks have no room to say who.
    OperatorHold(Vec<Owner>),
    /// Its lease ends implausibly late: in this time, or never.
    FarExpiry(Option<Duration>),
    /// A foreign entry stands where its lock would go.
    Obstructed,
    /// Its lock cannot be read, or cannot be judged from here.
    Unknown,
    /// No lock of this store can be seen.
    Unseen(BlindSpot),
    Troubled(Trouble),
    /// It is not locked, but servers cannot read its info file.
    InfoDamaged(InfoDamage),
    /// It is not locked, and a resume would corrupt it.
    OffsetMismatch(OffsetMismatch),
    /// The store shows its uploads, and has neither this one nor a lock for it.
    NoSuchUpload,
    NotLocked,
}

/// What a holder does that brings no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It has the data open to read. Two snapshots show whether it gets on.
    Download { is_idle: Option<bool> },
    /// It is visible, and does not have the data open.
    Hook,
    /// It is not visible.
    Unknown,
}

/// Diagnoses the upload as it is `now`. An `earlier` snapshot shows renewals and growth.
pub fn diagnose(now: &Snapshot, earlier: Option<&Snapshot>, policy: &Policy) -> Diagnosis {
    let find = |is_wanted: fn(&Verdict) -> bool| {
        let mut locks = now.artifacts.iter().filter(|artifact| artifact.kind == Kind::Lock);
        locks.find(|lock| is_wanted(&judge(lock, lock.seen_at, policy)))
    };
    if find(|verdict| verdict.is_orphaned).is_some() {
        return Diagnosis::Orphaned;
    }
    // Its writer may be out of sight, and then shows by its bytes.
    let is_moving = |lock: &Artifact| {
        let last_bytes_at = now.upload.as_ref().and_then(|upload| upload.last_bytes_at);
        let may_be_hidden =
            matches!(lock.evidence, Evidence::Reported(LockReport { is_held: None, .. }));
        may_be_hidden && last_bytes_at.is_some_and(|at| lock.seen_at.since(at) < STALL)
    };
    if find(|verdict| verdict.is_unattended).is_some_and(|lock| !is_moving(lock)) {
        return Diagnosis::Unattended;
    }
    if let Some(lock) = find(|verdict| verdict.state == State::Held) {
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
    if let Some(expired_hold) = find(|verdict| verdict.blocks) {
        return Diagnosis::OperatorHold(expired_hold.owners().to_vec());
    }
    match &now.upload {
        Some(Upload { info: Err(damage), .. }) => Diagnosis::InfoDamaged(*damage),
        Some(Upload { mismatch: Some(mismatch), .. }) => Diagnosis::OffsetMismatch(*mismatch),
        _ => Diagnosis::NotLocked,
    }
}

fn diagnose_holder(
    lock: &Artifact,
    now: &Snapshot,
    earlier: Option<&Snapshot>,
    policy: &Policy,
) -> Diagnosis {
    if lock.is_operators() {
        let live = lock.owners().iter().filter(|owner| owner.is_live(lock.seen_at, policy));
        return Diagnosis::OperatorHold(live.cloned().collect());
    }
    if ends_implausibly_late(lock) {
        return Diagnosis::FarExpiry(lock.expires_at().map(|expiry| expiry.since(lock.seen_at)));
    }
    let holder = now.holder.as_ref();
    if holder.is_some_and(|holder| holder.state == ProcessState::Stopped) {
        return Diagnosis::Suspended;
    }
    let before =
        earlier.and_then(|earlier| earlier.artifacts.iter().find(|it| it.has_same_holder(lock)));
    let has_grown = earlier.is_some_and(|earlier| progress(earlier) < progress(now));
    let shows_life = has_grown || holder.is_some_and(Process::is_writing);
    if let Some(expiry) = expected_expiry(lock)
        && !shows_life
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
    // In the cloud a server gathers up to 50 MiB before the store sees any of it.
    let live = now.upload.as_ref().filter(|upload| upload.data_size.is_some());
    match live.and_then(|upload| idle_time(lock, upload)) {
        Some(idle) if before.is_some() || idle >= STALL => Diagnosis::Stalled(idle),
        Some(_) => Diagnosis::Uploading,
        None => Diagnosis::Held,
    }
}

/// What the holder is doing, if that is not taking bytes in. An unfinished upload can be read too.
fn other_work(lock: &Artifact, now: &Snapshot, earlier: Option<&Snapshot>) -> Option<Work> {
    let position = |snapshot: &Snapshot| snapshot.holder.as_ref()?.open?.position;
    let holder = now.holder.as_ref();
    if holder.is_some_and(Process::is_reading) {
        let is_idle = earlier.map(|earlier| position(earlier) == position(now));
        return Some(Work::Download { is_idle });
    }
    let is_complete = now.upload.as_ref().is_some_and(Upload::is_complete);
    (is_complete || lock.is_at_other_work).then_some(if holder.is_some() {
        Work::Hook
    } else {
        Work::Unknown
    })
}

/// How far the upload has got, in a form that compares.
fn progress(snapshot: &Snapshot) -> Option<(Option<u64>, Option<Timestamp>)> {
    let upload = snapshot.upload.as_ref()?;
    Some((upload.offset(), upload.last_bytes_at))
}

/// For how long the holder of `lock` has brought no bytes to the store, where the store can tell
/// and some are due.
pub fn idle_time(lock: &Artifact, upload: &Upload) -> Option<Duration> {
    // With no bytes of its own yet, the request may have come just now.
    let is_of_unknown_age = lock.is_inherited && !upload.is_offset_behind();
    if upload.is_complete() || is_of_unknown_age {
        return None;
    }
    let last_bytes_at = upload.last_bytes_at?;
    let taken_at = lock.taken_at().unwrap_or(last_bytes_at);
    Some(lock.seen_at.since(last_bytes_at.max(taken_at)))
}

/// Whether a lock that is no operator's hold would outlast its holder by far.
pub fn ends_implausibly_late(lock: &Artifact) -> bool {
    let plausible = lease_length(lock).min(LONGEST_PLAUSIBLE_LEASE) + EXPIRY_SLACK;
    lock.owners().is_empty()
        && (lock.is_leased_for_ever() || lock.expires_at() > Some(lock.seen_at + plausible))
}

fn lease_length(lock: &Artifact) -> Duration {
    lock.lease_length().unwrap_or(Timing::default().lease)
}

/// A holder renews every third of its lease, so a healthy lease always has two thirds left.
fn has_stopped_renewing(lock: &Artifact, before: Option<&Artifact>) -> bool {
    let length = lease_length(lock);
    if let Some(before) = before {
        if expected_expiry(before) != expected_expiry(lock) {
            return false;
        }
        let was_renewal_due = lock.seen_at.since(before.seen_at) >= length / 3 + length / 30;
        if was_renewal_due {
            return true;
        }
    }
    expected_expiry(lock) < Some(lock.seen_at + length / 2)
}

/// The lock's expiry. For a lease that was not opened, this follows from its last renewal.
fn expected_expiry(lock: &Artifact) -> Option<Timestamp> {
    let renewed_at = lock.written_at.filter(|_| lock.is_unopened());
    lock.expires_at().or(renewed_at.map(|at| at + lease_length(lock)))
}

#[cfg(test)]
mod tests;
