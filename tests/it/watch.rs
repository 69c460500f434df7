//! `tuslock watch`

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::hold::Holder;
use crate::support::proxy::Fault;
use crate::support::{Backend, Running, Site, eventually, id, now, secs};

on_backends!([disk, minio, azurite]: owners_come_and_go_as_events);
on_backends!([azurite]: a_hold_that_ends_while_it_is_read_is_not_taken_for_a_servers_lock);

async fn next_event(watch: &mut Running, expected: &str) -> Value {
    let event: Value = serde_json::from_str(&watch.read_line().await).unwrap();
    assert_eq!([&event["type"], &event["event"]], ["event", expected], "{event}");
    event
}

async fn owners_come_and_go_as_events(backend: Backend) {
    let site = Site::new(backend).await;
    let first = Holder::start(&site, &format!("{} --mode read --reason backup", id(1))).await;
    let _unwatched = site.lock(&id(2)).await;
    let mut watch = site.tuslock(&format!("watch {} --json --interval 50ms", id(1))).start();
    let event = next_event(&mut watch, "acquired").await;
    assert_eq!([&event["id"], &event["owners"][0]["reason"]], [id(1).as_str(), "backup"]);
    assert_eq!(event["initial"], true);

    let second = Holder::start(&site, &format!("{} --mode read", id(1))).await;
    assert_eq!(
        next_event(&mut watch, "holder-changed").await["owners"].as_array().unwrap().len(),
        2
    );
    site.plant_stop(&id(1)).await;
    next_event(&mut watch, "stop-requested").await;
    first.end().await.exits(0);
    next_event(&mut watch, "holder-changed").await;
    second.end().await.exits(0);
    next_event(&mut watch, "released").await;

    watch.signal(Signal::SIGINT);
    assert_eq!(
        watch.finish().await.exits(0).on_stderr("can be missed").record("summary")["events"],
        5
    );
}

async fn a_hold_that_ends_while_it_is_read_is_not_taken_for_a_servers_lock(backend: Backend) {
    let site = Site::new(backend).await;
    let holder = Holder::start(&site, id(1).as_str()).await;
    // The request that checks the owners is the only one to name the lease.
    let proxy = site.proxy(|request| {
        let checks_owners = request.headers.contains_key("x-ms-lease-id");
        if checks_owners { Fault::Error(404, "BlobNotFound") } else { Fault::None }
    });
    let proxy = proxy.await;
    for command in ["ls --json".into(), format!("show {} --json", id(1))] {
        let ran = site.tuslock_at(proxy.url(), &command).run().await.exits(0);
        assert_eq!(ran.records("artifact"), [""; 0]);
    }
    holder.end().await.exits(0);
}

#[tokio::test]
async fn an_outage_is_survived_and_is_not_taken_for_a_release() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h1", now() + secs(5)).await;
    let mut watch = site.tuslock("watch --json --interval 50ms").start();
    assert_eq!(next_event(&mut watch, "acquired").await["holder"], "h1");

    std::fs::rename(site.path("locks"), site.scratch("unmounted")).unwrap();
    next_event(&mut watch, "scan-failed").await;
    std::fs::rename(site.scratch("unmounted"), site.path("locks")).unwrap();
    let mut line = String::new();
    eventually("a poll that succeeds", async || {
        line = watch.read_line().await;
        !line.contains("scan-failed")
    })
    .await;
    assert!(line.contains(r#""event":"expired""#), "{line}");
}

#[tokio::test]
async fn a_lock_that_cannot_be_read_is_reported() {
    let site = Site::new(Backend::Lease).await;
    site.raw.put("locks/big.lock/lease.json", vec![b' '; 70_000]).await;
    let mut watch = site.tuslock("watch --json").start();
    assert_eq!(next_event(&mut watch, "scan-failed").await["id"], "big");
}
