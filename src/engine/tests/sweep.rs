use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::store::{BrokenJournal, TestStore, timed};
use super::{id, secs};
use crate::engine::sweep::{Halt, Sweep, SweepReport};
use crate::lock::{Kind, Policy};

async fn run(store: &TestStore, sweep: Sweep) -> SweepReport {
    sweep.run(&store.open(), |_| {}).await
}

async fn with_stale_locks(count: usize) -> TestStore {
    let store = TestStore::new();
    for number in 0..count {
        store.crash(&id(number)).await;
    }
    sleep(Policy::default().lock_age).await;
    store
}

#[tokio::test(start_paused = true)]
async fn a_dead_lock_goes_at_the_lock_age_and_no_sooner() {
    let store = TestStore::new();
    store.crash(&id(1)).await;
    sleep(secs(119)).await;
    assert_eq!(run(&store, Sweep::default()).await.removed, 0);
    sleep(secs(1)).await;
    assert_eq!(run(&store, Sweep::default()).await.removed, 1);
    assert!(!store.has(&id(1), Kind::Lock));
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_sweeps_with_no_threshold_never_removes_a_held_lock() {
    let store = TestStore::new();
    let holder = store.lock(&id(1)).await;
    let sweep = Sweep { policy: Policy::with_ages(secs(0), secs(0)), ..Sweep::default() };
    for _ in 0..3600 {
        let report = run(&store, sweep.clone()).await;
        assert_eq!((report.counts.total(), report.removed), (1, 0));
        sleep(secs(1)).await;
    }
    holder.release().await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_rate_spaces_the_removals_and_the_cap_ends_them() {
    let store = with_stale_locks(10).await;
    let sweep = Sweep { rate: NonZeroU32::new(1), max_delete: Some(5), ..Sweep::default() };
    let (report, took) = timed(run(&store, sweep)).await;
    assert_eq!((report.removed, took), (5, secs(4)));
    assert!(matches!(report.halt, Some(Halt::Capped)), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_gets_one_more_try() {
    for (busy_removals, removed_and_busy) in [(1, (1, 0)), (2, (0, 1))] {
        let store = with_stale_locks(1).await;
        store.state().busy_removals = busy_removals;
        let report = run(&store, Sweep::default()).await;
        assert_eq!((report.removed, report.busy), removed_and_busy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_is_given_up_two_seconds_after_the_deadline() {
    let store = with_stale_locks(1).await;
    store.state().removals_hang = true;
    let sweep = Sweep { deadline: Some(Instant::now() + secs(240)), ..Sweep::default() };
    let (report, took) = timed(run(&store, sweep)).await;
    assert_eq!(took, secs(242));
    assert!(matches!(report.halt, Some(Halt::Failed(_))), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn what_became_stale_after_the_confirmed_plan_stays() {
    let store = with_stale_locks(1).await;
    let as_of = Some(store.open().clock().earliest());
    store.crash(&id(7)).await;
    sleep(secs(3600)).await;
    assert_eq!(run(&store, Sweep { as_of, ..Sweep::default() }).await.removed, 1);
    assert!(store.has(&id(7), Kind::Lock));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_removed_that_the_journal_cannot_record() {
    let store = with_stale_locks(1).await;
    let report =
        run(&store, Sweep { journal: Some(Arc::new(BrokenJournal)), ..Sweep::default() }).await;
    assert!(matches!(report.halt, Some(Halt::Failed(_))), "{report:?}");
    assert!(store.has(&id(0), Kind::Lock));
}
