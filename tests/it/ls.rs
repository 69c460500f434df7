//! `tuslock ls` and `tuslock demo`

use std::os::unix::fs::symlink;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::support::proxy::Fault;
use crate::support::{Backend, Site, id, now, secs, tuslock};

const UUID: &str = "0fbc099b-7c36-4185-9935-a8d4c80acb4f";

on_backends!([lease, minio, seaweedfs, garage]: a_lease_is_listed_with_every_field);
on_backends!([lease, minio, seaweedfs, garage, azurite]: a_listing_past_one_page_is_complete, awkward_names_are_listed_and_swept_as_they_are);
on_backends!([minio, azurite]: objects_that_servers_do_not_write_are_foreign, an_empty_prefix_is_named);
on_backends!([azurite]: listing_makes_no_request_for_each_blob);

async fn a_lease_is_listed_with_every_field(backend: Backend) {
    let site = Site::new(backend).await;
    let expiry = now() + secs(30);
    site.plant_lease(&id(1), "h1", expiry).await;
    let ran = site.run("ls --json").await.exits(0);

    let lock = ran.record("artifact");
    assert_eq!(lock["id"], id(1).as_str());
    assert_eq!(lock["mechanism"], if backend == Backend::Lease { "lease" } else { "s3" });
    assert_eq!([&lock["kind"], &lock["state"], &lock["holder"]], ["lock", "held", "h1"]);
    assert_eq!(lock["expires_at"], expiry.to_string());
    assert!(
        lock["acquired_at"].is_string() && lock["store"].is_string() && lock["reason"].is_string()
    );
    assert!(lock["age_ms"].as_u64().unwrap() >= 28_000);
    assert!(lock["path"].as_str().unwrap().ends_with(&format!("locks/{}.lock", id(1))));
    let summary = json!({"type":"summary","held":1,"free":0,"pending":0,"stale":0,"unknown":0,"foreign":0,"errors":0,"listed":1});
    assert_eq!(ran.stdout.lines().last().unwrap(), summary.to_string());
}

async fn a_listing_past_one_page_is_complete(backend: Backend) {
    let site = Site::new(backend).await;
    let count = if backend == Backend::Azurite { 2050 } else { 1050 };
    stream::iter(0..count).for_each_concurrent(8, async |n| site.plant_stop(&id(n)).await).await;
    let listed = site.run("ls --json").await.exits(0).column("id");
    assert_eq!(listed, (0..count).map(|n| id(n).to_string()).collect::<Vec<_>>());
}

async fn awkward_names_are_listed_and_swept_as_they_are(backend: Backend) {
    let site = Site::new(backend).await;
    let names = ["50%", "a%2Fb", "a+b", "v1.2.lock", "é &<x>"];
    for name in names {
        site.plant_dead_lock(&tuslock::lock::UploadId::new(name).unwrap()).await;
    }
    assert_eq!(site.run("ls --json").await.exits(0).column("id"), names);
    assert_eq!(site.run("show 'a b' --json").await.exits(0).column("id"), ["a+b"]);
    assert_eq!(site.run("show v1.2.lock --json").await.exits(0).column("id"), ["v1.2.lock"]);
    site.run("sweep --lock-age 0s --best-effort").await.exits(0);
    site.assert_empty().await;
}

async fn objects_that_servers_do_not_write_are_foreign(backend: Backend) {
    let site = Site::new(backend).await;
    for (name, content) in [
        ("a.lock", r#"{"ID":"terraform"}"#),
        ("b.lock", "mine"),
        ("c.stop", "data!"),
        ("d.txt", ""),
        ("old/e.stop", ""),
        ("f.lock ", "lock"),
    ] {
        site.raw.put(&format!("locks/{name}"), content).await;
    }
    let before = site.raw.snapshot().await;
    assert_eq!(site.run("ls --json").await.exits(0).column("state"), [""; 0]);
    assert_eq!(site.run("ls --json --all").await.exits(0).column("state"), ["foreign"; 6]);
    site.run("sweep --lock-age 0s --stop-age 0s").await.exits(0);
    assert_eq!(site.raw.snapshot().await, before);
}

async fn an_empty_prefix_is_named(backend: Backend) {
    let site = Site::new(backend).await;
    site.run("ls")
        .await
        .exits(0)
        .on_stdout(&format!("No locks or stop signals in {}/", site.address));
}

async fn listing_makes_no_request_for_each_blob(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    site.plant_dead_lock(&id(2)).await;
    let proxy = site.proxy(|_| Fault::None).await;
    let ran = site.tuslock_at(proxy.url(), "ls --json").run().await.exits(0);
    assert_eq!(ran.column("state"), ["held", "free"]);
    assert_eq!(ran.column("holder"), ["null", "null"]);
    assert_eq!(proxy.count(|it| !it.is_listing()), 1, "one blob identifies the server");
}

/// One of everything that can lie in a `locks` folder, all of it an hour old.
pub async fn cluttered() -> Site {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "live", now() + secs(60)).await;
    site.plant_dead_lock(&id(2)).await;
    for (name, content) in [
        (format!("{}.lock/lease.json.tmp.{UUID}", id(2)), "{"),
        ("b.lock/lease.json".into(), r#"{"expires"#),
        ("c.stop".into(), ""),
        (format!("d.lock.stage.{UUID}/lease.json"), "{}"),
        (format!("e.lock.evicting.{UUID}/lease.json"), "{}"),
        ("x.lock".into(), "123\n"),
        ("x.txt".into(), "notes"),
        ("y.lock/report.pdf".into(), "data"),
        (".nfs0001".into(), ""),
    ] {
        site.raw.put(&format!("locks/{name}"), content).await;
    }
    std::fs::create_dir(site.path("locks/f.mutex")).unwrap();
    site.raw.put("elsewhere/lease.json", "{}").await;
    site.backdate("", secs(3600));
    symlink(site.path("elsewhere"), site.path("locks/z.lock")).unwrap();
    nix::unistd::mkfifo(&site.path("locks/zz"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    site
}

#[tokio::test]
async fn every_entry_on_disk_gets_its_kind_and_state() {
    let ran = cluttered().await.run("ls --json --all").await.exits(0);
    let found: Vec<_> = ran
        .column("kind")
        .into_iter()
        .zip(ran.column("state"))
        .map(|(kind, state)| format!("{state} {kind}"))
        .collect();
    let servers = [
        "held lock",
        "stale lock",
        "stale lock",
        "stale stop",
        "stale leftover",
        "stale leftover",
        "stale mutex",
    ];
    assert_eq!(found, [&["foreign foreign"], &servers[..], &["foreign foreign"; 5]].concat());
}

#[tokio::test]
async fn filters_and_orders_apply() {
    let site = cluttered().await;
    assert_eq!(site.run("ls --json --state held").await.column("holder"), ["live"]);
    assert_eq!(site.run("ls --json --kind stop,MUTEX").await.column("id"), ["c", "f"]);
    assert_eq!(site.run("ls --json --kind lock --older-than 30m").await.column("id"), ["b"]);
    assert_eq!(site.run("ls --json --summary").await.stdout.lines().count(), 1);
    let by_age = site.run("ls --json --kind lock --sort age").await.records("artifact");
    assert_eq!(
        by_age.iter().map(|lock| lock["id"].as_str().unwrap()).collect::<Vec<_>>(),
        ["b", id(2).as_str(), id(1).as_str()]
    );
    site.run("ls").await.on_stdout("1 held, 6 stale, 6 foreign in ");
}

#[tokio::test]
async fn stores_may_be_named_on_both_sides_of_the_command() {
    let (first, second) = (Site::new(Backend::Lease).await, Site::new(Backend::Lease).await);
    first.plant_dead_lock(&id(1)).await;
    second.plant_dead_lock(&id(2)).await;
    let ran = first.run(&format!("ls --json -s file://{}/locks", second.address)).await.exits(0);
    assert_eq!(ran.record("summary")["free"], 2);
}

#[tokio::test]
async fn a_store_with_both_mechanisms_gets_a_warning() {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&id(1)).await;
    assert_eq!(site.run("ls").await.stderr, "");
    site.raw.put(&format!("locks/{}", id(2)), "").await;
    for command in ["ls", "sweep"] {
        site.run(command).await.exits(0).on_stderr("do not exclude each other");
    }
}

#[tokio::test]
async fn text_from_a_store_cannot_drive_the_terminal() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "\u{1b}[2J\u{9b}\u{7f}\u{202e}", now() + secs(30)).await;
    site.raw.put("locks/\u{1b}]0;title\u{7}", "x").await;
    for command in [
        "ls --all",
        "ls --all --json",
        &format!("show {}", id(1)),
        &format!("release {} --wait 0s", id(1)),
    ] {
        let ran = site.run(command).await;
        let ran = if ran.code == Some(0) { ran.on_stdout("[2J") } else { ran.on_stderr("[2J") };
        let printed = ran.stdout + &ran.stderr;
        assert!(
            !printed.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{printed:?}"
        );
    }
}

#[tokio::test]
async fn a_closed_pipe_is_quiet() {
    let site = Site::new(Backend::Lease).await;
    for n in 0..600 {
        site.plant_stop(&id(n)).await;
    }
    let mut running = site.tuslock("ls --json").start();
    drop(running.child.stdout.take());
    assert_eq!(running.finish().await.exits(0).stderr, "");
}

#[tokio::test]
async fn the_demo_runs_each_command_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let ran = tuslock("demo").env("TMPDIR", scratch.path()).run().await.exits(0);
    let (_, ending) = ran.stdout.rsplit_once("$ tuslock uploads\n").unwrap();
    let states = ending.lines().filter_map(|row| row.split_whitespace().nth(1));
    assert_eq!(Vec::from_iter(states.skip(1).take(3)), ["uploading", "paused", "complete"]);
    ran.on_stdout("  stalled  ")
        .on_stdout("2 held, 3 stale in")
        .on_stdout("released after")
        .on_stdout("Removed 3")
        .on_stdout("Removed 2 uploads");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
