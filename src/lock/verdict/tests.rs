use proptest::prelude::*;

use super::State::{Foreign, Free, Held, Pending, Stale, Unknown};
use super::*;
use crate::lock::fixtures::{NOW, artifact, blob, lease_until, process, seeded};
use crate::lock::{OpenData, Permit};

#[test]
fn each_threshold_is_exact_to_the_millisecond() {
    let expired = || lease_until(-60_000);
    let torn = || Evidence::Damaged(Damage::Torn);
    let table = [
        (Kind::Lock, lease_until(1), 999_000, Held),
        (Kind::Lock, lease_until(-2_000), 999_000, Held),
        (Kind::Lock, lease_until(-2_001), 999_000, Stale),
        (Kind::Lock, lease_until(i64::MAX), 999_000, Held),
        (Kind::Lock, expired(), 119_999, Free),
        (Kind::Lock, expired(), 120_000, Stale),
        (Kind::Lock, expired(), -600_000, Free),
        (Kind::Lock, torn(), 4_999, Held),
        (Kind::Lock, torn(), 5_000, Free),
        (Kind::Lock, torn(), 120_000, Stale),
        (Kind::Lock, Evidence::Kernel(KernelLock::Free), 119_999, Free),
        (Kind::Lock, Evidence::Kernel(KernelLock::Free), 120_000, Stale),
        (Kind::Lock, Evidence::Kernel(KernelLock::Taken(None)), 999_000, Held),
        (Kind::Lock, Evidence::Kernel(KernelLock::DataOnly(Some(7))), 999_000, Held),
        (Kind::Lock, blob(BlobState::Leased), 999_000, Held),
        (Kind::Lock, blob(BlobState::Breaking), 999_000, Held),
        (Kind::Lock, blob(BlobState::Expired), 119_999, Free),
        (Kind::Lock, blob(BlobState::Broken), 120_000, Stale),
        (Kind::Lock, Evidence::Pid(1, Liveness::Alive), 999_000, Held),
        (Kind::Lock, Evidence::Pid(1, Liveness::Dead), 120_000, Stale),
        (Kind::Lock, Evidence::Pid(1, Liveness::Unchecked), 999_000, Unknown),
        (Kind::Lock, Evidence::Unreadable("denied".into()), 999_000, Unknown),
        (Kind::Lock, Evidence::Foreign { what: "a link", blocks: true }, 999_000, Foreign),
        (Kind::Stop, Evidence::Marker, 29_999, Pending),
        (Kind::Stop, Evidence::Marker, 30_000, Stale),
        (Kind::Mutex, Evidence::Marker, 119_999, Pending),
        (Kind::Leftover, Evidence::Marker, 120_000, Stale),
    ];
    for (kind, evidence, age, expected) in table {
        let artifact = artifact(kind, evidence, age);
        assert_eq!(judge(&artifact, NOW, &Policy::default()).state, expected, "{artifact:?}");
    }
}

/// A lock whose time is slightly in the future must still pass an age limit of zero. Such times
/// occur because we take the current time from a store's reply, which rounds it down to a second.
#[test]
fn a_threshold_of_zero_asks_for_no_age_at_all() {
    let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
    assert_eq!(judge(&artifact(Kind::Lock, lease_until(-60_000), -900), NOW, &policy).state, Stale);
}

#[test]
fn a_mutex_gets_thirty_seconds_whatever_the_lock_age() {
    let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
    let state = |age| judge(&artifact(Kind::Mutex, Evidence::Marker, age), NOW, &policy).state;
    assert_eq!((state(29_999), state(30_000)), (Pending, Stale));
}

#[test]
fn a_scratch_entry_is_not_swept_while_a_probe_may_use_it() {
    let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
    let name = name::scratch(uuid::Uuid::nil());
    let scratch = Artifact { name, ..artifact(Kind::Stop, Evidence::Marker, 29_999) };
    assert_eq!(judge(&scratch, NOW, &policy).state, Pending);
}

#[test]
fn a_verdict_says_whether_it_blocks_and_how_it_ends() {
    let report = |is_held, can_be_forced| {
        Evidence::Reported(LockReport {
            is_held,
            can_be_forced,
            reason: String::new(),
            ..LockReport::default()
        })
    };
    let table = [
        (lease_until(1), true, Some(WayOut::AskOrForce)),
        (lease_until(-9_000), false, None),
        (Evidence::Kernel(KernelLock::Taken(Some(7))), true, Some(WayOut::AskOnly)),
        (Evidence::Pid(7, Liveness::Unchecked), false, Some(WayOut::AskOrForce)),
        (Evidence::Unreadable("denied".into()), false, Some(WayOut::Unknown)),
        (Evidence::Foreign { what: "a link", blocks: true }, false, Some(WayOut::Remove)),
        (report(Some(true), false), true, Some(WayOut::AskOnly)),
        (report(Some(false), true), false, None),
    ];
    for (evidence, blocks, way_out) in table {
        let lock = artifact(Kind::Lock, evidence, 0);
        let verdict = judge(&lock, NOW, &Policy::default());
        assert_eq!((verdict.blocks, verdict.way_out), (blocks, way_out), "{lock:?}");
    }
}

/// Returns a pid file that is two days old. Its pid belongs to a process that is `age_secs` old,
/// and bytes last reached the upload `idle_ms` ago.
fn reused_pid(age_secs: u64, idle_ms: i64, open: Option<OpenData>) -> Artifact {
    let process = Process { started_at: NOW - Duration::from_secs(age_secs), open, ..process(7) };
    Artifact {
        process: Some(Box::new(process)),
        last_bytes_at: Some(NOW.shifted(-idle_ms)),
        ..artifact(Kind::Lock, Evidence::Pid(7, Liveness::Alive), 172_800_000)
    }
}

#[test]
fn an_open_file_or_recent_bytes_beat_the_start_time() {
    for (lock, is_orphaned) in [
        (reused_pid(5, 10_000, None), true),
        (reused_pid(5, 9_999, None), false),
        (reused_pid(5, 999_000, process(7).open), false),
        (reused_pid(60, 59_000, None), false),
        (reused_pid(172_799, 172_800_000, None), false),
    ] {
        let verdict = judge(&lock, NOW, &Policy::default());
        assert_eq!((verdict.state, verdict.is_orphaned), (Held, is_orphaned), "{lock:?}");
    }
}

#[test]
fn recent_bytes_keep_a_lock_from_the_sweep() {
    let dead = || Evidence::Pid(7, Liveness::Dead);
    for (evidence, idle_ms, is_in_doubt, expected) in [
        (lease_until(-600_000), 119_999, false, Free),
        (lease_until(-600_000), 120_000, false, Stale),
        (Evidence::Kernel(KernelLock::Free), 119_999, false, Free),
        (dead(), 1, false, Free),
        (dead(), 9_999, true, Unknown),
        (dead(), 10_000, true, Free),
        (dead(), 120_000, true, Stale),
    ] {
        let lock = Artifact {
            last_bytes_at: Some(NOW.shifted(-idle_ms)),
            doubt: is_in_doubt.then(String::new),
            ..artifact(Kind::Lock, evidence, 999_000)
        };
        assert_eq!(judge(&lock, NOW, &Policy::default()).state, expected, "{lock:?}");
    }
}

#[test]
fn a_reason_carries_its_numbers() {
    let stale = artifact(Kind::Lock, lease_until(-270_000), 300_000);
    assert_eq!(
        judge(&stale, NOW, &Policy::default()).reason,
        "lease expired 4m 30s ago; written 5m ago, limit 2m"
    );
}

/// Generates evidence for which a lock must be judged held or unknown.
fn held_or_unknown() -> impl Strategy<Value = Evidence> {
    prop_oneof![
        (-2_000..i64::MAX).prop_map(lease_until),
        any::<Option<i32>>().prop_map(|pid| Evidence::Kernel(KernelLock::Taken(pid))),
        any::<Option<i32>>().prop_map(|pid| Evidence::Kernel(KernelLock::DataOnly(pid))),
        Just(blob(BlobState::Leased)),
        Just(blob(BlobState::Breaking)),
        any::<i32>().prop_map(|pid| Evidence::Pid(pid, Liveness::Alive)),
        any::<i32>().prop_map(|pid| Evidence::Pid(pid, Liveness::Unchecked)),
        any::<String>().prop_map(Evidence::Unreadable),
        Just(Evidence::Skipped),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn held_and_unknown_are_never_removable(
        evidence in held_or_unknown(),
        age in -(1_i64 << 62)..(1 << 62),
        lock_age in prop_oneof![Just(0), any::<u64>()],
    ) {
        let policy = Policy::with_ages(Duration::from_millis(lock_age), Duration::ZERO);
        let artifact = artifact(Kind::Lock, evidence, age);
        prop_assert!(matches!(judge(&artifact, NOW, &policy).state, Held | Unknown));
        let permit = Permit::if_stale(artifact, NOW, &policy, |_, _| {});
        prop_assert!(permit.is_none());
    }

    #[test]
    fn no_bytes_in_a_lease_written_just_now_make_it_stale(
        text in r#"\{"expiresAt":(-?[0-9]{1,25}|[0-9]e[0-9]{1,3}|"\PC{0,4}")\}?|\PC{0,20}"#,
    ) {
        let evidence = Lease::parse(text.as_bytes()).map_or_else(Evidence::Damaged, Evidence::Lease);
        let verdict = judge(&artifact(Kind::Lock, evidence, 0), NOW, &Policy::default());
        prop_assert!(matches!(verdict.state, Held | Free));
    }
}
