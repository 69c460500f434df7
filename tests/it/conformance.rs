//! What every mechanism promises, checked against the real servers.
//!
//! A store without conditions (Garage) cannot promise two of these. One winner among racers holds
//! only while the jitter exceeds the store's latency, as it does here. And a removal checks and
//! deletes in two requests, so the race between them is not tested there, but refused: see
//! `says_whether_it_guards_removal`.
//!
//! tuspyserver and tusdotnet have no stop signal, and tusdotnet takes no dead holder's lock over.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use tuslock::engine::release::Release;
use tuslock::engine::sweep::Sweep;
use tuslock::engine::{self, CancellationToken, Locker, Loss};
use tuslock::lock::{Kind, Permit, Policy, Refusal, UploadId};
use tuslock::provider::HeldLock;
use tuslock::store::{Removal, Store};

use crate::support::{Backend, Site, eventually, id, in_time, millis, secs};

on_backends!([lease, fcntl, disk, tusd, tuspy, tusdotnet, custom, minio, seaweedfs, garage, ceph, azurite]:
    racers_have_one_winner,
    a_superseded_holder_can_neither_renew_nor_release,
    a_removal_refuses_changed_evidence,
    reading_writes_nothing,
    a_dead_holders_lock_is_taken_over,
    a_sweep_leaves_only_what_is_held,
    a_holder_is_told_of_its_loss,
    says_whether_it_guards_removal,
);
on_backends!([lease, fcntl, disk, tusd, custom, minio, seaweedfs, garage, ceph, azurite]:
    a_stop_signal_hands_over,
    a_waiter_that_gives_up_withdraws_its_signal,
);
on_backends!([lease, custom, minio, seaweedfs, garage, ceph, azurite]: a_lease_lasts_while_it_is_renewed_and_no_longer);

pub fn at_once() -> Policy {
    Policy::with_ages(Duration::ZERO, Duration::ZERO)
}

async fn is_locked(store: &Arc<Store>, id: &UploadId) -> bool {
    engine::is_locked(store, id).await.unwrap().unwrap()
}

async fn signal_if_it_can(site: &Site, id: &UploadId) {
    let requested = site.open().await.request_stop(id).await;
    assert_eq!(requested.is_err(), site.backend.is_flat(), "{requested:?}");
}

/// What it takes before a dead holder's lock lets the next one in.
async fn sweep_if_it_blocks(site: &Site, id: &UploadId) {
    if site.backend == Backend::Tusdotnet {
        let store = site.open().await;
        assert_eq!(store.try_acquire(id).await.unwrap().err(), Some(Refusal::Held));
        assert_eq!(store.remove(&stale_lock(&store, id).await).await.unwrap(), Removal::Removed);
    }
}

/// Lets two racers on each of the `hosts` try to take one lock, and returns the locks that they got.
pub async fn race_for(id: &UploadId, hosts: [&Arc<Store>; 2]) -> Vec<Box<dyn HeldLock>> {
    let racers = hosts.into_iter().cycle().take(4).map(|store| {
        let (store, id) = (store.clone(), id.clone());
        tokio::spawn(async move {
            loop {
                match store.try_acquire(&id).await.unwrap() {
                    // A busy mutex decides nothing, so such a racer goes again.
                    Err(Refusal::Busy) => tokio::time::sleep(millis(2)).await,
                    outcome => return outcome.ok(),
                }
            }
        })
    });
    in_time(join_all(racers)).await.into_iter().filter_map(Result::unwrap).collect()
}

async fn racers_have_one_winner(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    // Pid files exclude only on one host.
    let servers =
        if backend == Backend::Tusd { store.clone() } else { site.open_as_a_server().await };
    store.guards_removal().await.unwrap();
    servers.guards_removal().await.unwrap();
    for round in 0..4 {
        if round % 2 == 1 {
            site.plant_dead_lock(&id(round)).await;
            sweep_if_it_blocks(&site, &id(round)).await;
        }
        let mut winners = race_for(&id(round), [&store, &servers]).await;
        assert_eq!(winners.len(), 1, "round {round}");
        let released = winners[0].release().await.unwrap();
        assert_eq!(released, Ok(()), "round {round} has left {:?}", site.raw.snapshot().await);
    }
    site.assert_empty_after_a_takeover().await;
}

async fn a_superseded_holder_can_neither_renew_nor_release(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    let mut old = store.try_acquire(&id(1)).await.unwrap().unwrap();
    site.destroy_lock(&id(1)).await;
    if backend == Backend::Disk {
        site.raw.destroy(&format!("locks/{}", id(1))).await;
    }
    // File times are coarse, and a pid file has nothing else to tell it from its successor.
    tokio::time::sleep(millis(20)).await;
    let mut new = site.open_as_a_server().await.try_acquire(&id(1)).await.unwrap().unwrap();

    assert_eq!(old.renew().await.unwrap(), Err(Refusal::NotOurs));
    assert_eq!(old.release().await.unwrap(), Err(Refusal::NotOurs));
    assert!(is_locked(&store, &id(1)).await);
    assert_eq!(new.renew().await.unwrap(), Ok(()));
    assert_eq!(new.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

async fn a_stop_signal_hands_over(backend: Backend) {
    let site = Site::new(backend).await;
    let first = site.lock(&id(1)).await;
    let (waiter, upload, cancel) =
        (Locker::new(site.open().await), id(1), CancellationToken::new());
    assert_eq!(waiter.try_lock(&upload).await.unwrap().err(), Some(Refusal::Held));

    let drain = async {
        first.stop_requested().await;
        assert_eq!(first.check(), Ok(()));
        first.release().await.unwrap()
    };
    let take_over = async { waiter.lock(&upload, &cancel).await.unwrap().unwrap() };
    let (released, second) = in_time(async { tokio::join!(drain, take_over) }).await;
    assert_eq!(released, Ok(()));
    assert!(!site.has(&format!("{upload}.stop")).await, "the new holder would be interrupted");
    assert_eq!(second.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

async fn a_waiter_that_gives_up_withdraws_its_signal(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    let mut deaf = store.try_acquire(&id(1)).await.unwrap().unwrap();
    let (waiter, upload, cancel) = (Locker::new(store.clone()), id(1), CancellationToken::new());
    let give_up = async {
        eventually("a stop signal", async || store.is_stop_requested(&upload).await.unwrap()).await;
        cancel.cancel();
    };
    let (outcome, ()) = tokio::join!(waiter.lock(&upload, &cancel), give_up);
    assert_eq!(outcome.unwrap().err(), Some(Refusal::Held));
    assert_eq!(deaf.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_writes_no_signal_and_gets_its_turn_on_tuspy_and_tusdotnet() {
    a_waiter_writes_no_signal_and_gets_its_turn(Backend::Tuspy).await;
    a_waiter_writes_no_signal_and_gets_its_turn(Backend::Tusdotnet).await;
}

async fn a_waiter_writes_no_signal_and_gets_its_turn(backend: Backend) {
    let site = Site::new(backend).await;
    let first = site.lock(&id(1)).await;
    let waiter = Locker::new(site.open().await);
    let leave = async {
        // Virtual time moves on only between the tries of the waiter, so it has made many by then.
        tokio::time::sleep(secs(10)).await;
        assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
        first.release().await.unwrap()
    };
    let wait = async { waiter.lock(&id(1), &CancellationToken::new()).await.unwrap().unwrap() };
    let (released, second) = in_time(async { tokio::join!(leave, wait) }).await;
    assert_eq!((released, second.release().await.unwrap()), (Ok(()), Ok(())));
    site.assert_empty().await;
}

async fn stale_lock(store: &Arc<Store>, id: &UploadId) -> Permit {
    let mut permit = None;
    eventually("a stale lock", async || {
        let lock =
            store.inspect(id).await.unwrap().into_iter().find(|it| it.kind == Kind::Lock).unwrap();
        permit = Permit::if_stale(lock.clone(), lock.seen_at, &at_once(), |_, _| {});
        permit.is_some()
    })
    .await;
    permit.unwrap()
}

async fn a_removal_refuses_changed_evidence(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    site.plant_dead_lock(&id(1)).await;
    let permit = stale_lock(&store, &id(1)).await;
    sweep_if_it_blocks(&site, &id(1)).await;
    let mut successor = site.open_as_a_server().await.try_acquire(&id(1)).await.unwrap().unwrap();

    assert_eq!(store.remove(&permit).await.unwrap(), Removal::Changed);
    assert_eq!(successor.renew().await.unwrap(), Ok(()));
    assert_eq!(successor.release().await.unwrap(), Ok(()));
    let file_stays = matches!(backend, Backend::Fcntl | Backend::Tuspy);
    let expected = if file_stays { Removal::Changed } else { Removal::Gone };
    assert_eq!(store.remove(&permit).await.unwrap(), expected);
    site.assert_empty_after_a_takeover().await;
}

async fn reading_writes_nothing(backend: Backend) {
    let site = Site::new(backend).await;
    let mut holder = site.open().await.try_acquire(&id(1)).await.unwrap().unwrap();
    site.plant_dead_lock(&id(2)).await;
    signal_if_it_can(&site, &id(3)).await;
    // The snapshot has the time of the folder too, which even a passing entry would move.
    tokio::time::sleep(millis(20)).await;
    let before = (site.raw.snapshot().await, site.names().await);

    let proxy = match site.endpoint {
        Some(_) => Some(site.proxy(|_| crate::support::proxy::Fault::None).await),
        None => None,
    };
    let view = site
        .open_with(|options| {
            if let Some(proxy) = &proxy {
                options.settings.set("endpoint", &proxy.endpoint);
            }
        })
        .await;
    let seen: Vec<_> = engine::scan(&view, at_once()).try_concat().await.unwrap();
    assert_eq!(seen.len(), before.1.len());
    let uploads = [id(1), id(2), id(3), id(4)];
    for upload in &uploads {
        engine::diagnose(&view, upload, &at_once(), None).await.unwrap();
    }
    assert_eq!((site.raw.snapshot().await, site.names().await), before);

    let mut sweep = Sweep::default();
    sweep.policy = at_once();
    assert!(sweep.plan(&view, |_| {}).await.halt.is_none());
    for upload in uploads {
        let mut dry_run = Release::default();
        dry_run.is_dry_run = true;
        let refusal = dry_run.plan(&view, &upload).await.err();
        // An id that names nothing is refused here, because it is so like the others.
        assert!(
            refusal
                .is_none_or(|it| it.kind() == tuslock::store::ErrorKind::Invalid && upload > id(2))
        );
    }

    // Like the real run, a dry run may use a scratch entry, to learn the clock and the conditions.
    let mut after = (site.raw.snapshot().await, site.names().await);
    after
        .0
        .extend(before.0.get_key_value("locks").map(|(name, time)| (name.clone(), time.clone())));
    assert_eq!(after, before);
    let changes_an_entry = |it: &crate::support::proxy::Request| {
        it.method != "GET" && it.method != "HEAD" && !it.target.contains("tuslock-scratch-")
    };
    assert!(proxy.is_none_or(|proxy| proxy.count(changes_an_entry) == 0));
    assert_eq!(holder.release().await.unwrap(), Ok(()));
}

async fn a_dead_holders_lock_is_taken_over(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    site.plant_dead_lock(&id(1)).await;
    signal_if_it_can(&site, &id(1)).await;
    sweep_if_it_blocks(&site, &id(1)).await;
    assert!(!is_locked(&store, &id(1)).await);

    let guard = site.lock(&id(1)).await;
    assert!(is_locked(&store, &id(1)).await);
    assert!(
        !site.has(&format!("{}.stop", id(1))).await,
        "an old signal would interrupt the new holder"
    );
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    site.assert_empty_after_a_takeover().await;
}

async fn a_sweep_leaves_only_what_is_held(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    let guard = site.lock(&id(1)).await;
    site.plant_dead_lock(&id(2)).await;
    site.plant_dead_lock(&id(3)).await;
    signal_if_it_can(&site, &id(3)).await;
    tokio::time::sleep(millis(20)).await;

    let mut sweep = Sweep::default();
    assert_eq!(sweep.run(&store, |_| {}).await.removed, 0, "all of it is young");
    (sweep.policy, sweep.best_effort, sweep.ids) = (at_once(), true, Some(vec![id(1), id(2)]));
    let mut removed = 0;
    let signals = usize::from(!backend.is_flat());
    let rounds = [(sweep.ids.clone(), 1, 2 + signals), (None, 2 + signals as u64, 1)];
    for (ids, expected, left) in rounds {
        sweep.ids = ids;
        let mut events = Vec::new();
        eventually("the removals", async || {
            removed += sweep.run(&store, |event| events.push(format!("{event:?}"))).await.removed;
            removed >= expected || site.names().await.len() <= left
        })
        .await;
        assert_eq!(removed, expected, "{events:#?}");
    }
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    site.assert_empty().await;
}

async fn a_holder_is_told_of_its_loss(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open_with(|options| options.timing.lease = secs(6)).await;
    let guard = Locker::new(store).try_lock(&id(1)).await.unwrap().unwrap();
    site.destroy_lock(&id(1)).await;
    assert_eq!(in_time(guard.lost()).await, Loss::Refused(Refusal::NotOurs));
    assert!(guard.check().is_err());
    assert_eq!(guard.release().await.unwrap(), Err(Refusal::NotOurs));
    site.assert_empty().await;
}

async fn says_whether_it_guards_removal(backend: Backend) {
    let site = Site::new(backend).await;
    let is_guarded = site.open().await.guards_removal().await.unwrap();
    assert_eq!(is_guarded, !matches!(backend, Backend::Garage | Backend::Minio));
    site.assert_empty().await;
}

async fn a_lease_lasts_while_it_is_renewed_and_no_longer(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site
        .open_with(|options| (options.timing.lease, options.timing.margin) = (secs(6), millis(200)))
        .await;
    let locker = Locker::new(store.clone());
    let kept = locker.try_lock(&id(1)).await.unwrap().unwrap();
    locker.try_lock(&id(2)).await.unwrap().unwrap().abandon().await;
    assert_eq!(locker.try_lock(&id(2)).await.unwrap().err(), Some(Refusal::Held));

    let successor = locker.lock(&id(2), &CancellationToken::new()).await.unwrap().unwrap();
    assert_eq!(locker.try_lock(&id(1)).await.unwrap().err(), Some(Refusal::Held));
    assert_eq!(kept.check(), Ok(()));
    assert_eq!(
        (kept.release().await.unwrap(), successor.release().await.unwrap()),
        (Ok(()), Ok(()))
    );
    site.assert_empty().await;
}
