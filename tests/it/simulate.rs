//! `tuslock simulate`

use nix::sys::signal::Signal;

use crate::support::{Backend, Site, eventually, tuslock};

on_backends!([lease, seaweedfs, azurite]: resume_is_clean, stampede_is_clean, crash_is_clean, sweep_is_clean);
on_backends!([lease, minio, azurite]: ctrl_c_removes_the_scratch_place);
on_backends!([lease, minio, azurite]: holds_are_clean);
on_backends!([garage]: conditions_that_are_only_assumed_are_caught);

async fn clean_run(backend: Backend, scenario: &str) -> serde_json::Value {
    let site = Site::new(backend).await;
    let before = site.names().await;
    let pace = match backend {
        // SeaweedFS makes writers of one key queue for seconds, which a 3 s lease does not outlast.
        Backend::Seaweedfs => "--scale 4 --replicas 3 --duration 15s",
        // Azurite has one thread for all the tests, so one handover can take seconds.
        Backend::Azurite => "--duration 25s",
        _ => "",
    };
    let ran =
        site.run(&format!("simulate --json --seed 1 --scenario {scenario} {pace}")).await.exits(0);
    let summary = ran.record("summary");
    assert!(summary["acquisitions"].as_u64() >= Some(3), "{summary}");
    assert_eq!([&summary["overlaps"], &summary["lost_writes"]], [0, 0]);
    assert_eq!((site.names().await, has_scratch(&site).await), (before, false));
    summary
}

async fn has_scratch(site: &Site) -> bool {
    site.raw.snapshot().await.keys().any(|name| name.contains("tuslock-simulate"))
}

async fn resume_is_clean(backend: Backend) {
    let summary = clean_run(backend, "resume").await;
    assert!(summary["offsets"].as_u64() > Some(0) && summary["wrong_offsets"] == 0, "{summary}");
}

async fn stampede_is_clean(backend: Backend) {
    assert!(clean_run(backend, "stampede").await["writes"].as_u64() > Some(0));
}

async fn crash_is_clean(backend: Backend) {
    assert!(clean_run(backend, "crash").await["crashes"].as_u64() > Some(0));
}

async fn sweep_is_clean(backend: Backend) {
    assert!(clean_run(backend, "sweep").await["crashes"].as_u64() > Some(0));
}

async fn holds_are_clean(backend: Backend) {
    let summary = clean_run(backend, "holds").await;
    assert_eq!([&summary["writes_beside_holds"], &summary["starved_writers"]], [0, 0]);
}

async fn ctrl_c_removes_the_scratch_place(backend: Backend) {
    let site = Site::new(backend).await;
    let running = site.tuslock("simulate --duration 10m").start();
    eventually("a scratch lock", async || {
        site.raw.snapshot().await.keys().any(|name| name.ends_with(".lock"))
    })
    .await;
    running.signal(Signal::SIGINT);
    running.finish().await.exits(130);
    assert!(!has_scratch(&site).await);
}

async fn conditions_that_are_only_assumed_are_caught(backend: Backend) {
    let site = Site::new(backend).await;
    let ran = site.run("simulate --scenario stampede --s3-conditions delete --uploads 1").await;
    ran.exits(5).on_stdout("the store ignores a condition that was assumed");
}

#[tokio::test]
async fn the_store_of_the_environment_is_never_used() {
    let scratch = tempfile::tempdir().unwrap();
    let run = tuslock("simulate --duration 2s")
        .env("TUSLOCK_STORE", "/nonexistent")
        .env("TMPDIR", scratch.path());
    run.run()
        .await
        .exits(0)
        .on_stdout("replica 3  │")
        .on_stdout("█ holds")
        .on_stdout("Waits for the lock")
        .on_stdout("PASS");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_pause_past_the_lease_fails_on_disk_too() {
    let ran = tuslock("simulate --scenario pause --uploads 1 --duration 6s").run().await;
    ran.exits(5)
        .on_stdout("An assumption of the protocol was broken: a holder was frozen")
        .on_stdout("overwrote");
}

#[tokio::test]
async fn in_memory_a_seed_repeats_and_the_run_is_called_a_model() {
    let run = async || {
        tuslock("simulate -s memory: --scenario sweep --faults 2 --seed 9 --json --history")
            .run()
            .await
            .exits(0)
    };
    let (first, second) = (run().await, run().await);
    assert!(first.stdout == second.stdout && first.records("record").len() > 100);
    assert_eq!(first.record("summary")["model"], true);
}

#[tokio::test]
async fn the_jitter_that_is_found_grows_with_the_latency() {
    let find = async |latency| {
        let ran = tuslock(&format!(
            "simulate -s memory: --find-jitter --latency {latency} --duration 5m --seed 1 --json"
        ))
        .run()
        .await
        .exits(0);
        assert!(ran.records("trial")[0]["overlaps"].as_u64() > Some(0));
        ran.record("summary")["jitter_ms"][0].as_u64().unwrap()
    };
    assert!(find("10ms..120ms").await < find("100ms..1200ms").await);
}
