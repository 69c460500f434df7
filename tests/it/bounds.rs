//! Every command is bounded in time and descriptors, and gives back what it took.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::{StreamExt, stream};
use nix::sys::signal::Signal;
use tuslock::engine::Locker;

use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Backend, Site, Tuslock, Wrapped, eventually, id, millis, now, secs};

on_backends!([minio, azurite]:
    a_signal_ends_a_slow_hold_and_nothing_is_kept,
    a_dead_store_is_asked_a_bounded_number_of_times,
    a_signal_ends_a_command_on_a_store_that_hangs,
);
on_backends!([lease, minio]: a_release_of_many_keeps_within_the_descriptors);
on_backends!([lease, minio, azurite]: a_hold_on_many_keeps_within_the_descriptors);

fn ids(count: usize) -> String {
    (0..count).map(|n| id(n).to_string()).collect::<Vec<_>>().join(" ")
}

fn with_descriptors(limit: usize, command: Tuslock) -> Tuslock {
    command.under(&format!(r#"sh -c 'ulimit -n {limit}; exec "$@"' sh"#))
}

async fn plant_leases(site: &Site, count: usize) {
    let plant = async |n| site.plant_lease(&id(n), "deaf", now() + secs(600)).await;
    stream::iter(0..count).for_each_concurrent(8, plant).await;
}

/// A proxy that meets every request with `death` from the first that `is_fatal` on.
async fn dying(
    site: &Site,
    is_fatal: fn(&Request) -> bool,
    death: fn() -> Fault,
) -> (Proxy, Arc<AtomicBool>) {
    let is_dead = Arc::new(AtomicBool::new(false));
    let flag = is_dead.clone();
    let proxy = site.proxy(move |request| {
        flag.fetch_or(is_fatal(request), SeqCst);
        if flag.load(SeqCst) { death() } else { Fault::None }
    });
    (proxy.await, is_dead)
}

fn is_about_an_upload(request: &Request) -> bool {
    request.target.contains("0000a") && !request.is_listing()
}

fn changes_an_upload(request: &Request) -> bool {
    is_about_an_upload(request) && ["PUT", "DELETE"].contains(&request.method.as_str())
}

async fn a_signal_ends_a_slow_hold_and_nothing_is_kept(backend: Backend) {
    let site = Site::new(backend).await;
    let proxy = site.proxy(|_| Fault::After(Box::pin(tokio::time::sleep(millis(50))))).await;
    for flags in ["--detach --ttl 1h", "-- echo ran"] {
        let hold = site.tuslock_at(proxy.url(), &format!("hold {} --wait 2s {flags}", ids(40)));
        let running = hold.start();
        eventually("a few locks", async || site.has(&format!("{}.lock", id(3))).await).await;
        running.signal(Signal::SIGTERM);

        assert_eq!(running.finish().await.exits(143).on_stderr("no lock was kept").stdout, "");
        assert_eq!(proxy.count(|it| it.is("PUT", &format!("{}.lock", id(39)))), 0);
        site.assert_empty().await;
    }
}

async fn a_dead_store_is_asked_a_bounded_number_of_times(backend: Backend) {
    const UPLOADS: usize = 80;
    let site = Site::new(backend).await;
    let hold = site.run(&format!("hold {} --detach --ttl 1h", ids(UPLOADS))).await.exits(0).stdout;
    let flags = "--concurrency 4 --s3-conditions put";
    let release = format!("release {} --force --yes", ids(UPLOADS));

    for (command, is_fatal) in [
        (format!("unhold {hold}"), changes_an_upload as fn(&Request) -> bool),
        (release.clone(), changes_an_upload),
        (release, is_about_an_upload),
        ("ls --uploads".into(), |it| it.target.contains(".info")),
    ] {
        // Silence would need a short timeout, which a live store can miss on a busy machine.
        let (proxy, _) = dying(&site, is_fatal, || Fault::Reset).await;
        let mut asked = std::collections::BTreeSet::new();
        site.tuslock_at(proxy.url(), &format!("{command} {flags}")).run().await.exits(1);
        let requests = proxy.requests();
        for request in requests.iter().skip_while(|request| !is_fatal(request)) {
            asked.extend((0..UPLOADS).filter(|&n| request.target.contains(id(n).as_str())));
        }
        assert!((1..UPLOADS / 2).contains(&asked.len()), "{}: {}", &command[..7], asked.len());
    }
}

async fn a_signal_ends_a_command_on_a_store_that_hangs(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = site.run(&format!("hold {} --detach --ttl 1h", ids(16))).await.exits(0).stdout;
    let _server = site.lock(&id(20)).await;
    let commands = [
        format!("unhold {hold}"),
        format!("hold --resume {hold} --ttl 2h"),
        format!("hold {} --detach --ttl 1h", id(21)),
        format!("release {}", id(20)),
    ];
    let interrupted = commands.map(async |command| {
        let (proxy, is_dead) = dying(&site, changes_an_upload, || Fault::Silence).await;
        let running = site.tuslock_at(proxy.url(), &format!("{command} --timeout 1h")).start();
        eventually("the outage", async || is_dead.load(SeqCst)).await;
        running.signal(Signal::SIGTERM);
        running.finish().await.exits(143).on_stderr("did not answer");
    });
    futures::future::join_all(interrupted).await;
}

async fn a_release_of_many_keeps_within_the_descriptors(backend: Backend) {
    let site = Site::new(backend).await;
    let count = if backend == Backend::Lease { 5000 } else { 300 };
    plant_leases(&site, count).await;
    let release = site.tuslock("release - --wait 200ms --json --concurrency 256");
    let list = ids(count).replace(' ', "\n");
    let ran = with_descriptors(256, release).run_with_input(list.as_bytes()).await.exits(3);

    let summary = ran.record("summary");
    assert_eq!([&summary["still_held"], &summary["errors"]], [count, 0]);
    assert!(site.names().await.iter().all(|name| name.ends_with(".lock")));
}

async fn a_hold_on_many_keeps_within_the_descriptors(backend: Backend) {
    let site = Site::new(backend).await;
    // A cloud hold takes several requests for each upload, one after the other.
    let count = if backend == Backend::Lease { 256 } else { 80 };
    let hold = site.tuslock(&format!("hold {} --mechanism lease -- sleep 2", ids(count)));
    assert_eq!(with_descriptors(count, hold).run().await.exits(0).stderr, "");
    site.assert_empty().await;
}

#[tokio::test]
async fn kernel_locks_beyond_the_descriptors_are_refused_at_the_start() {
    let site = Site::new(Backend::Disk).await;
    for n in 0..256 {
        site.raw.put(&format!("uploads/{}/data", id(n)), "").await;
    }
    let hold = |count| site.tuslock(&format!("hold {} -- sleep 2", ids(count)));
    with_descriptors(256, hold(256)).run().await.fails(4, "ulimit -n 1024");
    assert_eq!(std::fs::read_dir(site.path("locks")).unwrap().count(), 0);

    assert_eq!(with_descriptors(256, hold(90)).run().await.exits(0).stderr, "");
    with_descriptors(32, hold(1)).run().await.exits(0);
    let as_advised = with_descriptors(1024, hold(256));
    assert_eq!(as_advised.run().await.exits(0).stderr, "");
    site.assert_empty().await;
}

#[tokio::test]
async fn a_scan_of_nested_folders_keeps_within_the_descriptors() {
    let site = Site::new(Backend::Tusd).await;
    for n in 0..1500 {
        site.raw.put(&format!("locks/{n}/{}.lock", id(n)), "4194305\n").await;
    }
    let ls = site.tuslock("ls --json --summary --same-host");
    let ls = ls.under(r#"sh -c 'ulimit -n 64; exec "$@"' sh"#);
    assert_eq!(ls.run().await.exits(0).record("summary")["free"], 1500);
}

#[tokio::test(start_paused = true)]
async fn a_locker_that_lives_long_learns_the_clock_again() {
    let site = Site::new(Backend::Custom).await;
    let store = Wrapped::new(&site);
    let clock_readings = store.clock_readings.clone();
    let locker = Locker::new(store.into_store());
    for (pause, readings) in [(0, 1), (1, 1), (3600, 2)] {
        tokio::time::sleep(secs(pause)).await;
        let guard = locker.try_lock(&id(1)).await.unwrap().unwrap();
        guard.release().await.unwrap().unwrap();
        assert_eq!(clock_readings.load(SeqCst), readings);
    }
}
