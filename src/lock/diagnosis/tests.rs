use super::Diagnosis::*;
use super::*;
use crate::lock::fixtures::{NOW, artifact, blob, lease_until, process};
use crate::lock::{BlobState, Evidence, Identity, Lease, OpenData, UploadInfo};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Returns a lease that was taken an hour ago and expires in `left_ms`.
fn lock(left_ms: i64) -> Artifact {
    let Evidence::Lease(lease) = lease_until(left_ms) else { unreachable!() };
    let lease = Lease { acquired_at: Some(NOW - secs(3600)), ..lease };
    artifact(Kind::Lock, Evidence::Lease(lease), 0)
}

/// Returns a snapshot with no upload and no lock, of a store whose locks can be seen.
fn nothing() -> Snapshot {
    Snapshot {
        at: NOW,
        artifacts: Vec::new(),
        upload: None,
        trouble: None,
        holder: None,
        signal_delay: Duration::ZERO,
        locks_seen: Identity::as_stated("test").sees_locks(),
    }
}

/// Returns a snapshot of a 1000-byte upload that has received `size` bytes, the last of them
/// `idle_secs` ago.
fn snapshot(artifacts: &[Artifact], size: u64, idle_secs: u64) -> Snapshot {
    let info = Ok(UploadInfo { length: Some(1000), ..UploadInfo::default() });
    let upload = Upload {
        data_size: Some(size),
        last_bytes_at: Some(NOW - secs(idle_secs)),
        ..Upload::new(info)
    };
    Snapshot { artifacts: artifacts.into(), upload: Some(upload), ..nothing() }
}

#[test]
fn one_snapshot_gives_each_diagnosis() {
    let stop = |age| artifact(Kind::Stop, Evidence::Marker, age);
    let azure = artifact(Kind::Lock, blob(BlobState::Leased), 0);
    let unread = artifact(Kind::Lock, Evidence::Unreadable("denied".into()), 0);
    let empty_info = Some(Upload::new(Err(InfoDamage::Empty)));
    let in_the_cloud = snapshot(&[], 0, 900).upload.map(|it| Upload { data_size: None, ..it });
    let table = [
        (snapshot(&[lock(25_000)], 300, 9), Uploading),
        (snapshot(&[lock(25_000)], 300, 10), Stalled(Silence(secs(10)))),
        (Snapshot { upload: in_the_cloud, ..snapshot(&[lock(25_000)], 0, 0) }, Held),
        (snapshot(&[lock(25_000)], 1000, 900), Processing(Work::Unknown)),
        (snapshot(&[lock(9_000)], 300, 900), HolderDead(secs(11))),
        (snapshot(&[artifact(Kind::Lock, Evidence::Unopened, 9_000)], 300, 1), Uploading),
        (
            snapshot(&[artifact(Kind::Lock, Evidence::Unopened, 21_000)], 300, 900),
            HolderDead(secs(11)),
        ),
        (snapshot(&[lock(25_000), stop(600_000)], 300, 900), StopIgnored(secs(600))),
        (snapshot(&[lock(25_000), stop(9_999)], 300, 1), Uploading),
        (snapshot(&[lock(91_000)], 300, 1), FarExpiry(Some(secs(91)))),
        (snapshot(&[lock(-9_000)], 300, 900), NotLocked(nothing().locks_seen.unwrap())),
        (snapshot(&[unread], 300, 900), Unknown),
        (Snapshot { artifacts: vec![azure], ..nothing() }, Held),
        (Snapshot { upload: empty_info, ..nothing() }, InfoDamaged(InfoDamage::Empty)),
        (Snapshot { trouble: Some(Trouble::NoInodes), ..nothing() }, Troubled(Trouble::NoInodes)),
    ];
    for (snapshot, expected) in table {
        assert_eq!(diagnose(&snapshot, None, &Policy::default()), expected);
    }
}

#[test]
fn the_holder_tells_an_upload_from_a_download_and_a_hook() {
    let writer = process(7);
    let reading = writer.open.map(|open| OpenData { is_writing: false, ..open });
    let download = Processing(Work::Download { is_idle: None });
    for (holder, size, expected) in [
        (writer.clone(), 300, Stalled(Silence(secs(900)))),
        (Process { state: ProcessState::Stopped, ..writer.clone() }, 300, Suspended),
        (Process { open: reading, ..writer.clone() }, 300, download.clone()),
        (Process { open: reading, ..writer.clone() }, 1000, download),
        (Process { open: None, ..writer }, 1000, Processing(Work::Hook)),
    ] {
        let now = Snapshot { holder: Some(holder), ..snapshot(&[lock(25_000)], size, 900) };
        assert_eq!(diagnose(&now, None, &Policy::default()), expected);
    }
}

#[test]
fn a_second_snapshot_shows_renewals_and_growth() {
    let earlier = snapshot(&[Artifact { seen_at: NOW - secs(12), ..lock(17_000) }], 300, 13);
    let verdict = |now| diagnose(&now, Some(&earlier), &Policy::default());
    assert_eq!(verdict(snapshot(&[lock(27_000)], 400, 1)), Uploading);
    assert_eq!(verdict(snapshot(&[lock(27_000)], 300, 13)), Stalled(Silence(secs(13))));
    assert_eq!(verdict(snapshot(&[lock(17_000)], 300, 13)), HolderDead(secs(19)));
}
