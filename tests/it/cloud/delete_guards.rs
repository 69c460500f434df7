//! A sweep removes no live lease or mutex from a bucket that ignores DELETE If-Match.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tuslock::lock::{Permit, Policy, UploadId};
use tuslock::store::{Removal, Store};

use super::conditions::{is_the_servers, servers_lease};
use crate::support::guest::report;
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Backend, Planted, Site, eventually, id, millis, now, secs};

on_backends!([minio, garage]:
    a_lease_without_a_guard_stays_until_its_upload_is_complete_or_gone,
    a_mutex_without_a_guard_stays_while_its_upload_is_unfinished,
);
on_backends!([minio, ceph]:
    a_takeover_just_before_the_delete_stands,
    a_mutex_that_is_retaken_just_before_the_delete_stands,
    no_earlier_version_becomes_current_again,
    no_takeover_that_races_a_removal_is_lost,
);
on_backends!([minio]:
    a_lease_stays_if_its_upload_cannot_be_read,
    a_lease_stays_without_the_right_to_its_versions,
    a_history_of_several_pages_is_removed_whole,
    a_lease_from_before_versioning_is_removed,
    an_unanswered_removal_counts_against_the_cap,
);
on_backends!([ceph]: a_takeover_in_the_second_of_the_stale_lease_stands);

const SWEEP: &str = "sweep --json --lock-age 0s";

/// A store that has a guard: Ceph as it is, and MinIO with versions.
async fn guarded_site(backend: Backend) -> Site {
    match backend {
        Backend::Ceph => Site::in_own_bucket(backend).await,
        _ => versioned_site(backend).await,
    }
}

async fn versioned_site(backend: Backend) -> Site {
    let site = Site::in_own_bucket(backend).await;
    site.raw.keep_versions().await;
    site
}

/// An unfinished upload, whose server died with the lease.
async fn plant_crash(site: &Site, name: &str) -> UploadId {
    let id = Planted::abandoned(name).plant(site).await;
    site.plant_dead_lock(&id).await;
    id
}

/// Holds back the first DELETE of the object `name`, until a server has replaced that object.
async fn replacing_before_the_delete(site: &Site, name: &str, content: Vec<u8>) -> Proxy {
    let (name, mut replacement) = (name.to_owned(), Some((site.raw.clone(), content)));
    site.proxy(move |request| {
        let Some((raw, content)) = replacement.take_if(|_| request.is("DELETE", &name)) else {
            return Fault::None;
        };
        let name = name.clone();
        Fault::After(Box::pin(async move {
            raw.destroy(&name).await;
            assert!(raw.put_if_absent(&name, content).await);
        }))
    })
    .await
}

/// No flag makes a mutex stale in under 30 s.
async fn wait_until_stale(site: &Site) {
    let is_stale = async || {
        sleep(secs(1)).await;
        site.states("--lock-age 0s").await.iter().all(|state| state == "stale")
    };
    eventually("the mutexes are stale", is_stale).await;
}

async fn a_lease_without_a_guard_stays_until_its_upload_is_complete_or_gone(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let complete = Planted::complete("complete").plant(&site).await;
    site.plant_dead_lock(&complete).await;
    site.plant_dead_lock(&UploadId::new("gone").unwrap()).await;
    let unfinished = plant_crash(&site, "unfinished").await;
    site.plant_stop(&unfinished).await;

    let (log, proxy) = (site.scratch("audit.log"), site.proxy(|_| Fault::None).await);
    let sweep = format!("{SWEEP} --stop-age 0s --audit-log {}", log.display());
    let summary = site.tuslock_at(proxy.url(), &sweep).run().await.exits(0).record("summary");
    assert_eq!((&summary["removed"], &summary["kept"]), (&3.into(), &1.into()));
    assert!(summary["kept_because"].is_string());
    assert_eq!(site.names().await, ["unfinished.lock"]);
    assert_eq!(proxy.count(|it| it.method != "GET" && it.target.contains("unfinished.lock")), 0);
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("gone.lock") && !log.contains("unfinished.lock"), "{log}");

    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Kept 1: ").on_stdout("is unfinished");
    site.run("sweep --lock-age 0s --best-effort").await.exits(0);
    site.assert_empty().await;
}

async fn a_mutex_without_a_guard_stays_while_its_upload_is_unfinished(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    Planted::abandoned("unfinished").plant(&site).await;
    site.raw.put("locks/unfinished.mutex", "1").await;
    site.raw.put("locks/gone.mutex", "1").await;
    wait_until_stale(&site).await;
    assert_eq!(site.run(SWEEP).await.exits(0).record("summary")["kept"], 1);
    assert_eq!(site.names().await, ["unfinished.mutex"]);
}

async fn a_lease_stays_if_its_upload_cannot_be_read(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    site.plant_dead_lock(&id(1)).await;
    let proxy = site.proxy(denying(|request| request.is("GET", ".info"))).await;
    let ran = site.tuslock_at(proxy.url(), SWEEP).run().await.exits(0);
    assert_eq!(ran.on_stdout("its upload cannot be read").column("outcome"), ["kept"]);
    assert_eq!(site.names().await.len(), 1);
}

fn denying(is_denied: fn(&Request) -> bool) -> impl FnMut(&Request) -> Fault {
    move |request| if is_denied(request) { Fault::Error(403, "AccessDenied") } else { Fault::None }
}

async fn a_takeover_just_before_the_delete_stands(backend: Backend) {
    let mut sites = vec![versioned_site(backend).await];
    if backend == Backend::Ceph {
        sites.push(Site::in_own_bucket(backend).await);
    }
    for site in sites {
        let taken = site.lock_name(&plant_crash(&site, "taken").await);
        plant_crash(&site, "left").await;
        let proxy = replacing_before_the_delete(&site, &taken, servers_lease()).await;
        site.tuslock_at(proxy.url(), SWEEP).run().await.exits(0);
        assert!(is_the_servers(&site.raw, &taken).await);
        assert_eq!(site.names().await, ["taken.lock"]);
    }
}

async fn a_mutex_that_is_retaken_just_before_the_delete_stands(backend: Backend) {
    let site = guarded_site(backend).await;
    for name in ["taken", "left"] {
        Planted::abandoned(name).plant(&site).await;
        site.raw.put(&format!("locks/{name}.mutex"), "1").await;
    }
    wait_until_stale(&site).await;
    let proxy = replacing_before_the_delete(&site, "locks/taken.mutex", "2".into()).await;
    site.tuslock_at(proxy.url(), SWEEP).run().await.exits(0);
    assert_eq!(site.names().await, ["taken.mutex"]);
    assert_eq!(site.raw.get("locks/taken.mutex").await, b"2");
}

/// Ceph compares whole seconds. Without a wait, both leases here would be of the same second.
async fn a_takeover_in_the_second_of_the_stale_lease_stands(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let name = site.lock_name(&id(1));
    let proxy = replacing_before_the_delete(&site, &name, servers_lease()).await;
    let store = site.open_with(|it| it.settings.set("endpoint", &proxy.endpoint)).await;
    site.plant_dead_lock(&id(1)).await;
    assert!(store.guards_removal().await.unwrap());

    sleep(millis(1000 - now().millis().unsigned_abs() % 1000)).await;
    site.plant_dead_lock(&id(1)).await;
    assert_eq!(store.remove(&judge(&store, &id(1)).await).await.unwrap(), Removal::Changed);
    assert!(is_the_servers(&site.raw, &name).await);
}

async fn no_earlier_version_becomes_current_again(backend: Backend) {
    let site = versioned_site(backend).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let name = site.lock_name(&id);
    site.plant_lease(&id, "released", now() + secs(600)).await;
    site.raw.destroy(&name).await;
    for holder in ["first", "second"] {
        site.plant_lease(&id, holder, now() + secs(600)).await;
    }
    site.plant_dead_lock(&id).await;
    site.raw.put(&format!("{name}.bak"), "another key with the same start").await;

    // Wherever a sweep is cut off, the lease that it leaves is the dead one.
    for allowed in [0, 1] {
        let mut deletes = 0;
        let cut_off = move |request: &Request| {
            deletes += usize::from(request.is("DELETE", ".lock"));
            if deletes > allowed { Fault::Error(400, "BadRequest") } else { Fault::None }
        };
        let proxy = site.proxy(cut_off).await;
        site.tuslock_at(proxy.url(), SWEEP).run().await.exits(1);
        assert!(String::from_utf8(site.raw.get(&name).await).unwrap().contains("dead-holder"));
    }
    assert_eq!(site.run(SWEEP).await.exits(0).column("outcome"), ["removed"]);
    assert_eq!(site.names().await, ["a.lock.bak"]);
    assert_eq!(
        site.raw.count_versions("locks/a.lock").await,
        2,
        "the released lease, and the .bak"
    );
}

async fn a_history_of_several_pages_is_removed_whole(backend: Backend) {
    let site = versioned_site(backend).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let heartbeats = stream::iter(0..1010);
    heartbeats.for_each(|_| site.plant_lease(&id, "earlier", now() + secs(600))).await;
    site.plant_dead_lock(&id).await;
    assert_eq!(site.run(SWEEP).await.exits(0).column("outcome"), ["removed"]);
    assert_eq!(site.raw.count_versions("locks/a.lock").await, 0);
}

async fn a_lease_from_before_versioning_is_removed(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    plant_crash(&site, "a").await;
    site.raw.keep_versions().await;
    assert_eq!(site.run(SWEEP).await.exits(0).column("outcome"), ["removed"]);
    site.assert_empty().await;
}

async fn a_lease_stays_without_the_right_to_its_versions(backend: Backend) {
    let site = versioned_site(backend).await;
    plant_crash(&site, "a").await;
    let denials: [fn(&Request) -> bool; 3] = [
        |request| request.target.contains("versions"),
        |request| request.target.contains("versionId="),
        |request| request.is("DELETE", ".lock"),
    ];
    for is_denied in denials {
        let proxy = site.proxy(denying(is_denied)).await;
        let ran = site.tuslock_at(proxy.url(), SWEEP).run().await.exits(0);
        assert_eq!(ran.column("outcome"), ["kept"]);
        assert_eq!(site.names().await, ["a.lock"]);
    }
}

async fn an_unanswered_removal_counts_against_the_cap(backend: Backend) {
    let sites = [Site::in_own_bucket(backend).await, Site::in_own_bucket(backend).await];
    for site in &sites {
        site.plant_dead_lock(&id(1)).await;
        site.plant_dead_lock(&id(2)).await;
    }
    let lose_replies = |request: &Request| {
        if request.is("DELETE", ".lock") { Fault::LoseReply } else { Fault::None }
    };
    let proxy = sites[0].proxy(lose_replies).await;
    let sweep = format!("-s {} {SWEEP} --max-delete 1", sites[1].address);
    let ran = sites[0].tuslock_at(proxy.url(), &sweep).run().await.exits(1);
    assert_eq!(ran.column("outcome"), ["failed"]);
    assert_eq!(sites[0].names().await.len() + sites[1].names().await.len(), 3);
}

async fn judge(store: &Arc<Store>, id: &UploadId) -> Permit {
    let found = store.inspect(id).await.unwrap().remove(0);
    let (seen_at, policy) = (found.seen_at, Policy::with_ages(secs(0), secs(0)));
    Permit::if_stale(found, seen_at, &policy, |_, _| {}).unwrap()
}

/// `TUSLOCK_SOAK_ROUNDS=1000` is the long run. The server takes no mutex, and starts its DELETE and
/// PUT at a random moment around our DELETE.
async fn no_takeover_that_races_a_removal_is_lost(backend: Backend) {
    let rounds = std::env::var("TUSLOCK_SOAK_ROUNDS").map_or(40, |text| text.parse().unwrap());
    let site = guarded_site(backend).await;
    for round in 0..rounds {
        site.plant_dead_lock(&id(round)).await;
    }
    let (started, mut takeovers) = tokio::sync::mpsc::unbounded_channel();
    let (raw, mut dice) = (site.raw.clone(), fastrand::Rng::with_seed(1));
    let came_first = Arc::new(AtomicUsize::new(0));
    let counter = came_first.clone();
    let race = move |request: &Request| {
        if !request.is("DELETE", ".lock") {
            return Fault::None;
        }
        let key = request.target.split('?').next().unwrap();
        let (raw, name) = (raw.clone(), format!("locks/{}", key.rsplit('/').next().unwrap()));
        let [theirs, ours] = [dice.u64(..20), dice.u64(..80)].map(millis);
        let takeover = tokio::spawn(async move {
            sleep(theirs).await;
            raw.destroy(&name).await;
            raw.put_if_absent(&name, servers_lease()).await
        });
        let (progress, counter) = (takeover.abort_handle(), counter.clone());
        started.send(takeover).unwrap();
        Fault::After(Box::pin(async move {
            sleep(ours).await;
            counter.fetch_add(progress.is_finished().into(), SeqCst);
        }))
    };
    let proxy = site.proxy(race).await;
    let store = site.open_with(|it| it.settings.set("endpoint", &proxy.endpoint)).await;

    let (mut taken, mut lost) = (0, 0);
    for round in 0..rounds {
        let removal = store.remove(&judge(&store, &id(round)).await).await.unwrap();
        assert_ne!(removal, Removal::Unguarded);
        if takeovers.try_recv().unwrap().await.unwrap() {
            taken += 1;
            lost += usize::from(!is_the_servers(&site.raw, &site.lock_name(&id(round))).await);
        }
    }
    let came_first = came_first.load(SeqCst);
    report(&format!(
        "{backend:?} lost {lost} of {taken} takeovers, of which {came_first} ended before our DELETE"
    ));
    assert_eq!(lost, 0);
    assert_ne!(came_first, 0, "a plain DELETE would have lost none either");
}
