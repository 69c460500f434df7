use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::store::{BrokenJournal, LENGTH, TestStore, timed};
use super::{id, secs};
use crate::engine::hold::HoldRequest;
use crate::engine::prune::{Prune, PruneReport};
use crate::engine::sweep::Halt;
use crate::lock::{IdleTimeTooShort, Kind, PruneRule, ReasonToKeep};
use crate::store::{ErrorKind, Store};

const HOUR: Duration = Duration::from_hours(1);

fn prune() -> Prune {
    Prune::new(PruneRule::idle_for(HOUR).unwrap())
}

async fn run(store: &Arc<Store>, prune: Prune) -> PruneReport {
    prune.run(store, HoldRequest::new("ana".into(), "host".into()), |_, _| {}).await
}

async fn with_abandoned_uploads(count: usize) -> TestStore {
    let store = TestStore::new();
    (0..count).for_each(|number| store.receive(&id(number), 1));
    sleep(HOUR).await;
    store
}

fn is_refused(report: &PruneReport) -> bool {
    matches!(&report.halt, Some(Halt::Failed(error)) if error.kind() == ErrorKind::Unsupported)
}

#[test]
fn no_rule_has_an_idle_time_under_an_hour() {
    assert_eq!(PruneRule::idle_for(HOUR - secs(1)).err(), Some(IdleTimeTooShort));
}

#[tokio::test(start_paused = true)]
async fn only_an_unfinished_upload_that_is_idle_and_unlocked_goes() {
    let store = TestStore::new();
    let [abandoned, complete, locked, recent] = [0, 1, 2, 3].map(id);
    store.receive(&abandoned, 1);
    store.receive(&complete, LENGTH);
    store.receive(&locked, 1);
    let holder = store.lock(&locked).await;
    sleep(secs(1)).await;
    store.receive(&recent, 1);
    sleep(HOUR - secs(1)).await;

    let plan = prune().plan(&store.open(), |_, _| {}).await;
    assert_eq!((plan.planned.count, store.state().uploads.len()), (1, 4));
    let report = run(&store.open(), prune()).await;
    let reasons = [ReasonToKeep::Complete, ReasonToKeep::Recent, ReasonToKeep::Locked];
    assert_eq!(report.kept, reasons.map(|reason| (reason, 1)).into());
    assert!(store.state().uploads.keys().eq([&complete, &locked, &recent]));
    assert!(!store.has(&abandoned, Kind::Lock), "the prune has left its own lock");
    assert!(holder.check().is_ok() && store.state().signals_written == 0);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_resumed_after_it_was_judged_stays() {
    let store = with_abandoned_uploads(2).await;
    // The rate puts one second between the judging of the second upload and its deletion.
    let slow_prune = Prune { rate: NonZeroU32::new(1), ..prune() };
    let client = async {
        sleep(secs(1) / 2).await;
        store.receive(&id(1), 2);
    };
    let open = store.open();
    let (report, ()) = tokio::join!(run(&open, slow_prune), client);
    assert_eq!((report.removed.count, report.changed), (1, 1));
    assert!(store.state().uploads.keys().eq([&id(1)]));
}

#[tokio::test(start_paused = true)]
async fn the_rate_spaces_the_deletions_and_the_cap_ends_them() {
    let store = with_abandoned_uploads(5).await;
    let limited = Prune { rate: NonZeroU32::new(1), max_delete: Some(3), ..prune() };
    let (report, took) = timed(run(&store.open(), limited)).await;
    assert_eq!((report.removed.count, took), (3, secs(2)));
    assert!(matches!(report.halt, Some(Halt::Capped)), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn the_cap_holds_after_a_read_that_timed_out() {
    let store = with_abandoned_uploads(5).await;
    store.state().unreadable.insert(id(1), ErrorKind::Unavailable);
    let report = run(&store.open(), Prune { max_delete: Some(1), ..prune() }).await;
    assert_eq!(store.state().uploads.len(), 4, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_the_confirmed_plan_keeps_is_not_deleted() {
    let store = with_abandoned_uploads(2).await;
    run(&store.open(), Prune { spared: [id(0)].into(), ..prune() }).await;
    assert!(store.state().uploads.keys().eq([&id(0)]));
}

#[tokio::test(start_paused = true)]
async fn sizes_alone_delete_nothing_until_the_operator_trusts_them() {
    let mut store = with_abandoned_uploads(1).await;
    store.profile.can_tell_finished = false;
    assert!(is_refused(&run(&store.open(), prune()).await));
    assert_eq!(run(&store.open(), Prune { trusts_sizes: true, ..prune() }).await.removed.count, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_prune_or_hides_its_locks_is_refused() {
    let mut store = with_abandoned_uploads(1).await;
    let without_pruning = Arc::new(Store::new(store.clone()).with_uploads(store.clone()));
    assert!(is_refused(&prune().plan(&without_pruning, |_, _| {}).await));
    store.hide_the_locks();
    assert!(is_refused(&run(&store.open(), Prune { ids: Some(vec![id(0)]), ..prune() }).await));
    assert_eq!(store.state().uploads.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_deleted_that_the_journal_cannot_record() {
    let store = with_abandoned_uploads(1).await;
    let report =
        run(&store.open(), Prune { journal: Some(Arc::new(BrokenJournal)), ..prune() }).await;
    assert!(matches!(report.halt, Some(Halt::Failed(_))), "{report:?}");
    assert!(store.state().uploads.len() == 1 && !store.has(&id(0), Kind::Lock));
}
