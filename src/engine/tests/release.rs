use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::sleep;

use super::store::{LENGTH, TestStore, timed};
use super::{id, secs};
use crate::engine;
use crate::engine::hold::HoldRequest;
use crate::engine::release::{Activity, Confirmation, Harm, Release, ReleaseOutcome};
use crate::lock::{Kind, Policy};
use crate::store::ErrorKind;

/// Releases the first upload, and also returns how long that took.
async fn run(store: &TestStore, release: Release) -> (ReleaseOutcome, Duration) {
    let open = store.open();
    let plan = release.plan(&open, &id(1)).await.unwrap();
    timed(async { release.run(&open, plan, |_| {}).await.unwrap() }).await
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_obeys_is_gone_within_one_poll() {
    let store = TestStore::new();
    let holder = store.lock(&id(1)).await;
    tokio::spawn(async move {
        holder.stop_requested().await;
        holder.release().await
    });
    let (outcome, took) = run(&store, Release::default()).await;
    assert!(matches!(outcome, ReleaseOutcome::Left), "{outcome:?}");
    assert!(took <= store.profile.timing.poll + Release::default().poll, "{took:?}");
    assert!(!store.has(&id(1), Kind::Lock) && !store.has(&id(1), Kind::Stop));
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_stays_keeps_its_lock_and_the_signal_is_withdrawn() {
    let store = TestStore::new();
    let holder = store.lock_and_ignore_signals(&id(1)).await;
    let (outcome, took) = run(&store, Release::default()).await;
    assert!(matches!(outcome, ReleaseOutcome::TimedOut { is_consumed: false }), "{outcome:?}");
    assert_eq!(took, secs(60));
    assert!(holder.check().is_ok() && !store.has(&id(1), Kind::Stop));
}

#[tokio::test(start_paused = true)]
async fn a_dead_holder_is_waited_for_until_its_lease_and_the_margin_have_passed() {
    let store = TestStore::new();
    store.crash(&id(1)).await;
    let (outcome, took) = run(&store, Release::default()).await;
    assert!(matches!(outcome, ReleaseOutcome::Expired), "{outcome:?}");
    assert_eq!(took.as_secs(), 32);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_upload_is_never_signalled_without_a_yes() {
    for (size, activity) in [(1, Activity::Moving(secs(3))), (LENGTH, Activity::Complete)] {
        let store = TestStore::new();
        let _holder = store.lock(&id(1)).await;
        store.receive(&id(1), size);
        sleep(secs(3)).await;
        let (outcome, _) = run(&store, Release::default()).await;
        let harm = Harm::Interruption(activity);
        assert!(matches!(outcome, ReleaseOutcome::NotConfirmed(it) if it == harm), "{outcome:?}");
        sleep(secs(3600)).await;
        assert_eq!(store.state().signals_written, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_cannot_be_read_is_never_signalled_without_a_yes() {
    let store = TestStore::new();
    let _holder = store.lock(&id(1)).await;
    store.state().unreadable.insert(id(1), ErrorKind::Other);
    let (outcome, _) = run(&store, Release::default()).await;
    assert!(matches!(outcome, ReleaseOutcome::NotConfirmed(_)), "{outcome:?}");
    assert_eq!(store.state().signals_written, 0);
}

#[tokio::test(start_paused = true)]
async fn the_signal_is_withdrawn_from_an_upload_that_starts_to_move() {
    let store = TestStore::new();
    let holder = store.lock_and_ignore_signals(&id(1)).await;
    store.receive(&id(1), 1);
    sleep(secs(20)).await;
    let client = async {
        sleep(secs(5)).await;
        assert!(store.has(&id(1), Kind::Stop));
        store.receive(&id(1), 2);
    };
    let ((outcome, took), ()) = tokio::join!(run(&store, Release::default()), client);
    assert!(matches!(outcome, ReleaseOutcome::BeganToMove), "{outcome:?}");
    assert!(took <= secs(7), "{took:?}");
    assert!(holder.check().is_ok() && !store.has(&id(1), Kind::Stop));
}

#[tokio::test(start_paused = true)]
async fn a_force_needs_a_yes_and_comes_only_after_the_holder_could_see_the_signal() {
    let mut store = TestStore::new();
    store.profile.signal_delay = secs(10);
    let _holder = store.lock_and_ignore_signals(&id(1)).await;
    let force = Release { force: true, wait: Some(secs(1)), ..Release::default() };

    let (outcome, _) = run(&store, force.clone()).await;
    assert!(matches!(outcome, ReleaseOutcome::NotConfirmed(Harm::Force)), "{outcome:?}");
    assert!(store.has(&id(1), Kind::Lock));

    let (outcome, took) =
        run(&store, Release { confirmation: Confirmation::InAdvance, ..force }).await;
    assert!(matches!(outcome, ReleaseOutcome::Forced), "{outcome:?}");
    assert_eq!(took, secs(10));
    assert!(!store.has(&id(1), Kind::Lock));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_release_forces_nothing_and_leaves_no_signal() {
    let store = TestStore::new();
    let holder = store.lock_and_ignore_signals(&id(1)).await;
    let release =
        Release { force: true, confirmation: Confirmation::InAdvance, ..Release::default() };
    let ctrl_c = async {
        sleep(secs(59)).await;
        release.cancel.cancel();
    };
    let ((outcome, _), ()) = tokio::join!(run(&store, release.clone()), ctrl_c);
    assert!(matches!(outcome, ReleaseOutcome::Cancelled), "{outcome:?}");
    sleep(secs(3600)).await;
    assert!(holder.check().is_ok() && !store.has(&id(1), Kind::Stop));
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_is_refused_where_no_connection_can_be_seen() {
    let release = Release { disconnect: true, ..Release::default() };
    let error = release.plan(&TestStore::new().open(), &id(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn no_entry_point_says_not_locked_where_locks_cannot_be_seen() {
    let mut store = TestStore::new();
    assert_eq!(engine::is_locked(&store.open(), &id(1)).await.unwrap(), Some(false));
    store.hide_the_locks();
    let open = store.open();

    assert_eq!(engine::is_locked(&open, &id(1)).await.unwrap(), None);
    let (outcome, _) = run(&store, Release::default()).await;
    assert!(matches!(outcome, ReleaseOutcome::Unseen(_)), "{outcome:?}");
    let findings = engine::scan(&open, Policy::default()).try_concat().await.unwrap();
    assert!(findings[0].stands_for_unseen_locks());
    assert_eq!(findings[0].verdict.reason, "its server locks in memory");
    let hold = HoldRequest::new("ana".into(), "host".into()).take(&open, &[id(1)]).await;
    assert_eq!(hold.err().map(|error| error.kind()), Some(ErrorKind::Unsupported));
}
