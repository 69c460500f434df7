//! A hold is live, keeps its mode, and gets its turn.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;
use tuslock::engine::hold::HoldRequest;
use tuslock::provider::Node;

use super::{Holder, detach, is_refused, owners};
use crate::support::{Backend, Site, eventually, id, in_time, now, secs, setting};

on_backends!([lease, minio, seaweedfs, azurite]: a_slow_clock_shortens_no_hold);
on_backends!([minio, azurite]: under_faketime_no_command_runs_without_a_lease);
on_backends!([lease, minio, azurite]:
    only_the_command_under_a_hold_lowers_it,
    an_upgrade_that_times_out_undoes_only_itself,
    an_upgrade_gets_past_readers_that_overlap,
    a_waiter_that_gives_up_leaves_no_trace,
);
on_backends!([disk, fcntl, minio, azurite]: a_writer_gets_past_readers_that_overlap);

async fn modes(site: &Site) -> Vec<Value> {
    let mut locks = site.run("ls --json").await.exits(0).records("artifact");
    locks.sort_by_key(|lock| lock["id"].to_string());
    let owners = locks.iter().flat_map(|lock| lock["owners"].as_array().unwrap());
    owners.map(|owner| owner["mode"].clone()).collect()
}

async fn a_slow_clock_shortens_no_hold(backend: Backend) {
    let site = Site::new(backend).await;
    if backend == Backend::Lease {
        fs::rename(site.path("locks"), site.path("uploads")).unwrap();
    }
    for slow_ms in [60_000, 25_000] {
        let store = site.open_with(|options| {
            options.node = Node::default().skewed(-slow_ms);
            // Without a probe, the hold's own request is the first.
            options.settings.set("s3_conditions", "put");
        });
        let store = store.await;
        let asked_at = now();
        let request = HoldRequest::new("ops".into(), "here".into());
        let hold = request.take(&store, &[id(1)]).await.unwrap().unwrap();

        assert!(is_refused(&site).await);
        let expires_at = owners(&site).await[0]["expires_at"].as_str().unwrap().to_owned();
        assert!(expires_at >= (asked_at + secs(25)).to_string(), "{expires_at}");
        hold.release().await.unwrap().unwrap();
    }
}

async fn under_faketime_no_command_runs_without_a_lease(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = site
        .tuslock(&format!("hold {} --s3-conditions put -- sh -c 'echo held; cat'", id(1)))
        .env("LD_PRELOAD", setting("TUSLOCK_TEST_FAKETIME"))
        .env("FAKETIME", "-60s")
        .env("DONT_FAKE_MONOTONIC", "1");
    let holder = Holder::run(hold).await;
    assert!(is_refused(&site).await);
    holder.end().await.exits(0);
}

async fn only_the_command_under_a_hold_lowers_it(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = detach(&site, &format!("{} --mode option --ttl 10m", id(1))).await;
    let writer = site.tuslock(&format!(
        "hold --resume {hold} --mode write -- sh -c 'echo $TUSLOCK_SESSION; cat'"
    ));
    let writer = Holder::run(writer).await;

    for flags in ["--mode read", "--mode option", "--mode read --ttl 1h", "--mode read -- true"] {
        site.run(&format!("hold --resume {hold} {flags}"))
            .await
            .exits(3)
            .on_stderr("running under the hold");
        assert_eq!(modes(&site).await, ["write"]);
    }
    let from_within = site.tuslock(&format!("hold --resume {hold} --mode read"));
    from_within.env("TUSLOCK_SESSION", &writer.hold).run().await.exits(0);
    assert_eq!(modes(&site).await, ["read"]);
    writer.end().await.exits(0);
}

async fn an_upgrade_that_times_out_undoes_only_itself(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = detach(&site, &format!("{} {} --mode option --ttl 10m", id(1), id(2))).await;
    let reader = Holder::start(&site, &format!("{} --mode read --mechanism lease", id(2))).await;
    let upgrade = format!("hold --resume {hold} --mode write");
    site.run(&format!("{upgrade} --wait 1s --ttl 1h"))
        .await
        .exits(3)
        .on_stderr("nothing was changed");
    assert_eq!(modes(&site).await, ["option", "option", "read"]);
    let in_half_an_hour = (now() + secs(1800)).to_string();
    let is_extended = |owner: &Value| owner["expires_at"].as_str() > Some(&in_half_an_hour);
    assert!(!owners(&site).await.iter().any(is_extended));

    // The first has upgraded one upload and waits for the other, when a command overtakes it.
    let first = site.tuslock(&format!("{upgrade} --wait 100s")).start();
    eventually("half an upgrade", async || modes(&site).await == ["write", "option", "read"]).await;
    first.signal(Signal::SIGSTOP);
    reader.end().await.exits(0);
    let writer = Holder::start(&site, &format!("--resume {hold} --mode write")).await;
    first.signal(Signal::SIGTERM);
    first.signal(Signal::SIGCONT);
    first.finish().await;
    assert_eq!(modes(&site).await, ["write", "write"]);
    writer.end().await.exits(0);
}

/// Each reader leaves only once the next has got in, so there is never a gap. They stop only
/// when one is told to wait, and the command under the hold that `args` ask for must then run.
async fn assert_gets_past_overlapping_readers(site: &Site, flags: &str, args: &str) {
    let read = format!("{} --mode read {flags} --wait 0s", id(1));
    let mut reader = Holder::start(site, &read).await;
    let writer = site.tuslock(&format!("{args} {flags} --wait 40s -- true")).start();
    let relay = async {
        while let Ok(next) = Holder::try_start(site, &read).await {
            std::mem::replace(&mut reader, next).end().await.exits(0);
        }
        reader.end().await.exits(0);
    };
    tokio::join!(in_time(relay), async { writer.finish().await.exits(0) });
}

async fn a_writer_gets_past_readers_that_overlap(backend: Backend) {
    let site = Site::new(backend).await;
    let flags = if backend == Backend::Fcntl { "--mechanism fcntl" } else { "" };
    assert_gets_past_overlapping_readers(&site, flags, &format!("hold {}", id(1))).await;
}

async fn an_upgrade_gets_past_readers_that_overlap(backend: Backend) {
    let site = Site::new(backend).await;
    let hold = detach(&site, &format!("{} --mode option --ttl 10m", id(1))).await;
    let upgrade = format!("hold --resume {hold} --mode write");
    assert_gets_past_overlapping_readers(&site, "--mechanism lease", &upgrade).await;
}

async fn a_waiter_that_gives_up_leaves_no_trace(backend: Backend) {
    let site = Site::new(backend).await;
    let read = format!("{} --mode read --mechanism lease", id(1));
    let reader = Holder::start(&site, &read).await;
    let another_reader = async || site.run(&format!("hold {read} --wait 0s -- true")).await.code;

    let writer = site.tuslock(&format!("hold {} --mechanism lease -- true", id(1))).start();
    eventually("a line", async || another_reader().await == Some(124)).await;
    assert_eq!(modes(&site).await, ["read"], "a waiter is no owner");
    writer.signal(Signal::SIGINT);
    writer.finish().await.exits(130);

    assert_eq!(another_reader().await, Some(0));
    reader.end().await.exits(0);
    site.assert_empty().await;
}

#[tokio::test]
async fn a_detached_holds_id_is_printed_whatever_the_flags() {
    let site = Site::new(Backend::Lease).await;
    let detach = "hold a --detach --ttl 1h --mechanism lease";
    for flags in ["", "--quiet", "--json", "--json --quiet"] {
        let ran = site.run(&format!("{detach} {flags}")).await.exits(0);
        let hold = match flags.contains("--json") {
            true => ran.record("hold")["hold"].as_str().unwrap().to_owned(),
            false => ran.stdout.trim().to_owned(),
        };
        site.run(&format!("unhold {hold}")).await.exits(0);
    }
    let into_a_full_disk =
        site.tuslock(detach).args("--quiet").under(r#"sh -c '"$@" >/dev/full' sh"#);
    into_a_full_disk.run().await.exits(1).on_stderr("to end it: tuslock unhold h-");
}

#[tokio::test]
async fn a_hold_outlasts_an_abandoned_mutex_or_warns_that_it_may_not() {
    let site = Site::new(Backend::Lease).await;
    site.run("hold a --lease 15s -- true").await.exits(0).on_stderr("a lease of 15s may be lost");
    let unaffected = site.run("hold a --lease 15s --mechanism fcntl -- true").await.exits(0);
    assert_eq!(unaffected.stderr, "");

    // The shortest lease without a warning meets a mutex just before its first renewal.
    let holder = Holder::start(&site, "a --lease 26s").await;
    let first = site.raw.get("locks/a.lock/lease.json").await;
    tokio::time::sleep(secs(4)).await;
    fs::create_dir(site.path("locks/a.mutex")).unwrap();
    eventually("a renewal", async || site.raw.get("locks/a.lock/lease.json").await != first).await;
    assert_eq!(holder.end().await.exits(0).stderr, "");
}
