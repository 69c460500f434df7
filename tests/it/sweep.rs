//! `tuslock sweep`

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tuslock::engine::sweep::Sweep;
use tuslock::provider::Node;

use crate::ls::cluttered;
use crate::support::proxy::Fault;
use crate::support::{Backend, Site, id, now, secs};

on_backends!([lease, minio, azurite]: a_fast_clock_removes_nothing);
on_backends!([minio, seaweedfs]: a_takeover_just_before_the_removal_stands, a_young_lock_is_not_read);

#[tokio::test]
async fn only_what_is_stale_goes() {
    let site = cluttered().await;
    let before = site.raw.snapshot().await;
    assert_eq!(
        site.run("sweep --dry-run --json").await.exits(0).column("outcome"),
        ["would-remove"; 6]
    );
    assert_eq!(site.raw.snapshot().await, before);

    let ran = site.run("sweep --json").await.exits(0);
    assert_eq!(ran.column("outcome"), ["removed"; 6]);
    assert_eq!(ran.record("summary")["removed"], 6);
    let live = format!("{}.lock", id(1));
    assert_eq!(
        site.names().await,
        [".nfs0001", &live, "x.lock", "x.txt", "y.lock", "z.lock", "zz"]
    );
    assert!(
        site.path("elsewhere/lease.json").exists() && site.path("locks/y.lock/report.pdf").exists()
    );
}

#[tokio::test]
async fn ids_narrow_it() {
    let site = cluttered().await;
    let ran = site.run(&format!("sweep --json c.stop https://tus.example/files/{}", id(1))).await;
    assert_eq!(ran.exits(0).column("id"), ["c"]);
}

#[tokio::test]
async fn a_lease_whose_mutex_is_busy_stays_and_so_does_the_mutex() {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&id(1)).await;
    let mutex = format!("locks/{}.mutex", id(1));
    std::fs::create_dir(site.path(&mutex)).unwrap();
    let ran =
        site.run("sweep --json --lock-age 0s").await.exits(0).on_stderr("--lock-age is below");
    assert_eq!(ran.column("outcome"), ["busy"]);
    assert_eq!(site.names().await.len(), 2);

    site.backdate(&mutex, secs(31));
    site.run("sweep --lock-age 0s").await.exits(0);
    site.assert_empty().await;
}

#[tokio::test]
async fn a_lease_that_a_slow_clock_renews_is_kept() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "slow", now() - secs(3600)).await;
    assert_eq!(site.run("sweep --json").await.exits(0).record("summary")["free"], 1);
    assert_eq!(site.names().await.len(), 1);
}

async fn a_fast_clock_removes_nothing(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    site.plant_dead_lock(&id(2)).await;
    let store = site.open_with(|options| options.node = Node::default().skewed(600_000)).await;

    let report = Sweep::default().run(&store, |_| {}).await;
    assert!(report.halt.is_none() && report.counts.total() + report.skipped == 2, "{report:?}");
    assert_eq!((report.removed, site.names().await.len()), (0, 2));
    assert!((-630_000..-590_000).contains(&store.clock().offset_ms()));
}

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn skew_is_reported_under_faketime() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "live", now() + secs(27)).await;
    let fast =
        site.tuslock("sweep").env("LD_PRELOAD", crate::support::setting("TUSLOCK_TEST_FAKETIME"));
    let ran = fast
        .env("FAKETIME", "+630s")
        .env("NO_FAKE_STAT", "1")
        .env("DONT_FAKE_MONOTONIC", "1")
        .run()
        .await;
    ran.exits(0).on_stdout("Removed 0").on_stderr("clock skew: this machine is 10m 30s ahead of");
    assert_eq!(site.names().await.len(), 1);
}

async fn a_takeover_just_before_the_removal_stands(backend: Backend) {
    let site = Arc::new(Site::new(backend).await);
    site.plant_dead_lock(&id(1)).await;
    let (server, is_first) = (site.clone(), AtomicBool::new(true));
    let proxy = site.proxy(move |request| {
        let changes_the_lock = request.is("PUT", ".lock") || request.is("DELETE", ".lock");
        if !(changes_the_lock && is_first.swap(false, SeqCst)) {
            return Fault::None;
        }
        let server = server.clone();
        Fault::After(Box::pin(async move {
            server.plant_lease(&id(1), "successor", now() + secs(30)).await
        }))
    });
    let proxy = proxy.await;
    let ran = site.tuslock_at(proxy.url(), "sweep --json --lock-age 0s").run().await.exits(0);
    assert_eq!(ran.column("outcome"), ["changed"]);
    assert_eq!(site.run("ls --json").await.column("holder"), ["successor"]);
}

async fn a_young_lock_is_not_read(backend: Backend) {
    let site = Site::new(backend).await;
    for n in 0..5 {
        site.plant_dead_lock(&id(n)).await;
    }
    let proxy = site.proxy(|_| Fault::None).await;
    let ran = site.tuslock_at(proxy.url(), "sweep --json").run().await.exits(0);
    assert_eq!(ran.record("summary")["skipped"], 5);
    assert!(proxy.count(|request| !request.is_listing()) <= 2, "two locks identify the server");
}
