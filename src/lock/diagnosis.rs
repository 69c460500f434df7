//! Why an upload is stuck, or that it is not. An expired lock never causes a 423: stalled holders
//! and broken folders do.

use std::time::Duration;

use super::{
    Artifact, InfoDamage, Kind, Owner, Policy, STALL, State, Timestamp, Timing, Upload, Verdict,
    judge,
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
    pub ailment: Option<Ailment>,
}

/// A fault of the store that servers report as 423, with no lock present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ailment {
    /// The file system has no free inode.
    NoInodes,
    /// The server's user cannot write a folder. This says which, with its owner and mode.
    NotWritable(String),
}

/// The one answer to "why is this upload stuck?".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// It is held, and bytes are arriving.
    Uploading,
    /// Its holder is alive, but no bytes have arrived for this long.
    Stalled(Duration),
    /// It is held, and there is no telling whether bytes are arriving, or none are due.
    Held,
    /// Its holder has stopped renewing, and it will be free in this time.
    HolderDead(Duration),
    /// Its holder has ignored a stop signal for this long.
    StopIgnored(Duration),
    /// These operators hold it.
    OperatorHold(Vec<Owner>),
    /// Its lease ends implausibly late: in this time, or never.
    FarExpiry(Option<Duration>),
    /// A foreign entry stands where its lock would go.
    Obstructed,
    /// Its lock cannot be read, or cannot be judged from here.
    Unknown,
    /// It is not locked, but servers cannot lock it.
    Ailing(Ailment),
    /// It is not locked, but servers cannot read its info file.
    InfoDamaged(InfoDamage),
    /// Nothing stands in a server's way.
    NotLocked,
}

/// Diagnoses the upload as it is `now`. An `earlier` snapshot shows renewals and growth.
pub fn diagnose(now: &Snapshot, earlier: Option<&Snapshot>, policy: &Policy) -> Diagnosis {
    let find = |is_wanted: fn(&Verdict) -> bool| {
        let mut locks = now.artifacts.iter().filter(|artifact| artifact.kind == Kind::Lock);
        locks.find(|lock| is_wanted(&judge(lock, lock.seen_at, policy)))
    };
    if let Some(lock) = find(|verdict| verdict.state == State::Held) {
        return diagnose_holder(lock, now, earlier, policy);
    }
    if now.artifacts.iter().any(Artifact::is_obstacle) {
        return Diagnosis::Obstructed;
    }
    if let Some(ailment) = &now.ailment {
        return Diagnosis::Ailing(ailment.clone());
    }
    if find(|verdict| verdict.state == State::Unknown).is_some() {
        return Diagnosis::Unknown;
    }
    if let Some(expired_hold) = find(|verdict| verdict.blocks) {
        return Diagnosis::OperatorHold(expired_hold.owners().to_vec());
    }
    match now.upload.as_ref().map(|upload| &upload.info) {
        Some(Err(damage)) => Diagnosis::InfoDamaged(*damage),
        _ => Diagnosis::NotLocked,
    }
}

fn diagnose_holder(
    lock: &Artifact,
    now: &Snapshot,
    earlier: Option<&Snapshot>,
    policy: &Policy,
) -> Diagnosis {
    if !lock.owners().is_empty() {
        let live = lock.owners().iter().filter(|owner| owner.is_live(lock.seen_at, policy));
        return Diagnosis::OperatorHold(live.cloned().collect());
    }
    let left = lock.expires_at().map(|expiry| expiry.since(lock.seen_at));
    if ends_implausibly_late(lock) {
        return Diagnosis::FarExpiry(left);
    }
    let before =
        earlier.and_then(|earlier| earlier.artifacts.iter().find(|it| it.has_same_holder(lock)));
    let has_grown = earlier.is_some_and(|earlier| progress(earlier) < progress(now));
    if let Some(expiry) = lock.expires_at()
        && !has_grown
        && has_stopped_renewing(lock, before)
    {
        return Diagnosis::HolderDead((expiry + policy.margin).since(lock.seen_at));
    }
    let stop = now.artifacts.iter().find(|artifact| artifact.kind == Kind::Stop);
    if let Some(age) = stop.and_then(Artifact::age).filter(|&age| age >= IGNORED_AFTER) {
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

/// How far the upload has got, in a form that compares.
fn progress(snapshot: &Snapshot) -> Option<(Option<u64>, Option<Timestamp>)> {
    let upload = snapshot.upload.as_ref()?;
    Some((upload.offset(), upload.last_bytes_at))
}

/// For how long the holder of `lock` has brought no bytes to the store, where the store can tell
/// and some are due.
pub fn idle_time(lock: &Artifact, upload: &Upload) -> Option<Duration> {
    if upload.is_complete() {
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
        if before.expires_at() != lock.expires_at() {
            return false;
        }
        let was_renewal_due = lock.seen_at.since(before.seen_at) >= length / 3 + length / 30;
        if was_renewal_due {
            return true;
        }
    }
    lock.expires_at() < Some(lock.seen_at + length / 2)
}

#[cfg(test)]
mod tests {
    use super::Diagnosis::*;
    use super::*;
    use crate::lock::fixtures::{NOW, artifact, blob, lease_until};
    use crate::lock::{BlobState, Evidence, Lease, UploadInfo};

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// A lease that was taken an hour ago, with `left_ms` to go.
    fn lock(left_ms: i64) -> Artifact {
        let Evidence::Lease(lease) = lease_until(left_ms) else { unreachable!() };
        let lease = Lease { acquired_at: Some(NOW - secs(3600)), ..lease };
        artifact(Kind::Lock, Evidence::Lease(lease), 0)
    }

    fn snapshot(artifacts: &[Artifact], size: u64, idle_secs: u64) -> Snapshot {
        let info = Ok(UploadInfo { length: Some(1000), ..UploadInfo::default() });
        let upload = Upload {
            data_size: Some(size),
            last_bytes_at: Some(NOW - secs(idle_secs)),
            ..Upload::new(info)
        };
        Snapshot { artifacts: artifacts.into(), upload: Some(upload), ailment: None }
    }

    #[test]
    fn one_look_gives_each_verdict() {
        let stop = |age| artifact(Kind::Stop, Evidence::Marker, age);
        let azure = artifact(Kind::Lock, blob(BlobState::Leased), 0);
        let unread = artifact(Kind::Lock, Evidence::Unreadable("denied".into()), 0);
        let empty_info = Some(Upload::new(Err(InfoDamage::Empty)));
        let in_the_cloud = snapshot(&[], 0, 900).upload.map(|it| Upload { data_size: None, ..it });
        let table = [
            (snapshot(&[lock(25_000)], 300, 9), Uploading),
            (snapshot(&[lock(25_000)], 300, 10), Stalled(secs(10))),
            (Snapshot { upload: in_the_cloud, ..snapshot(&[lock(25_000)], 0, 0) }, Held),
            (snapshot(&[lock(25_000)], 1000, 900), Held),
            (snapshot(&[lock(9_000)], 300, 900), HolderDead(secs(11))),
            (snapshot(&[lock(25_000), stop(600_000)], 300, 900), StopIgnored(secs(600))),
            (snapshot(&[lock(25_000), stop(9_999)], 300, 1), Uploading),
            (snapshot(&[lock(91_000)], 300, 1), FarExpiry(Some(secs(91)))),
            (snapshot(&[lock(-9_000)], 300, 900), NotLocked),
            (snapshot(&[unread], 300, 900), Unknown),
            (Snapshot { artifacts: vec![azure], ..Snapshot::default() }, Held),
            (
                Snapshot { upload: empty_info, ..Snapshot::default() },
                InfoDamaged(InfoDamage::Empty),
            ),
            (
                Snapshot { ailment: Some(Ailment::NoInodes), ..Snapshot::default() },
                Ailing(Ailment::NoInodes),
            ),
        ];
        for (snapshot, expected) in table {
            assert_eq!(diagnose(&snapshot, None, &Policy::default()), expected);
        }
    }

    #[test]
    fn a_second_look_shows_renewals_and_growth() {
        let earlier = snapshot(&[Artifact { seen_at: NOW - secs(12), ..lock(17_000) }], 300, 13);
        let verdict = |now| diagnose(&now, Some(&earlier), &Policy::default());
        assert_eq!(verdict(snapshot(&[lock(27_000)], 400, 1)), Uploading);
        assert_eq!(verdict(snapshot(&[lock(27_000)], 300, 13)), Stalled(secs(13)));
        assert_eq!(verdict(snapshot(&[lock(17_000)], 300, 13)), HolderDead(secs(19)));
    }
}
