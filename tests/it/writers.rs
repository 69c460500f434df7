//! Who writes an upload, as the host shows it, beside tusd in and out of containers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tokio::process::Command;

use crate::hold::Holder;
use crate::support::client::Patch;
use crate::support::peer::{IN_A_CONTAINER, Launch, Peer};
use crate::support::{Backend, Planted, Site, eventually, id, now, secs, shell};

const TWO_DAYS: u64 = 2 * 86_400;

async fn tusd_in_a_container(site: &Site) -> Peer {
    Launch { under: IN_A_CONTAINER, ..Launch::default() }.tusd(site).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_sidecar_keeps_the_lock_of_a_tusd_peer_that_it_cannot_see() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let moving = Patch::begin(&peer, &site).await.keep_moving();
    let id = moving.id.clone();
    site.backdate(site.lock_name(&id), secs(180));
    let sidecar = |args: &str| site.tuslock(args).under(IN_A_CONTAINER).run();

    for flags in ["", "--same-host"] {
        let diagnosis = sidecar(&format!("show {id} --json {flags}")).await.record("diagnosis");
        assert_eq!(diagnosis["verdict"], "unknown");
        assert!(diagnosis["next"].as_str().unwrap().ends_with("--observe 12s"), "{diagnosis}");
    }
    sidecar("sweep --same-host").await.exits(0).on_stdout("Removed 0");
    sidecar(&format!("hold {id} --same-host --wait 0s -- echo ran")).await.exits(124);
    sidecar("doctor --same-host").await.exits(5).on_stdout("--same-host is wrong");
    site.run("doctor --same-host").await.exits(0);

    assert!(site.has(&format!("{id}.lock")).await);
    assert_eq!(moving.finish().await, Some(204));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_two_tusd_peers_that_are_each_pid_1_are_told_apart() {
    let site = Site::new(Backend::Tusd).await;
    let (live, doomed) = tokio::join!(tusd_in_a_container(&site), tusd_in_a_container(&site));
    let moving = Patch::begin(&live, &site).await.keep_moving();
    let stuck = Patch::silent(&doomed, &site).await;
    doomed.kill().await;
    assert_eq!(fs::read_to_string(site.path(site.lock_name(&moving.id))).unwrap(), "1\n");

    // The claim is false, and the evidence wins.
    for flags in ["", "--same-host"] {
        let locks = site.run(&format!("ls --json {flags}")).await.exits(0).records("artifact");
        let of = |id| locks.iter().find(|lock| lock["id"] == json!(id)).unwrap();
        assert_eq!(
            [&of(&moving.id)["state"], &of(&moving.id)["pid"]],
            [&json!("held"), &json!(live.pid())]
        );
        assert_eq!(of(&stuck.id)["state"], "unknown");
    }
    let holder = site.run(&format!("show {} --json", moving.id)).await.record("holder");
    assert_eq!([&holder["pid"], &holder["command"]], [&json!(live.pid()), &json!("tusd")]);

    eventually("the stall", async || {
        site.run("ls --json --stalled-for 5s").await.column("id") == [stuck.id.as_str()]
    })
    .await;
    let ran = site.run("release --stalled-for 5s --force --yes --wait 1s --json").await.exits(0);
    assert_eq!(ran.record("release")["outcome"], "forced");
    live.resume(&stuck.id).await;
    assert_eq!(moving.finish().await, Some(204));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_a_reused_pid_is_orphaned_unless_it_has_the_data_open() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let stalled = Patch::silent(&peer, &site).await;
    let orphan = peer.create().await;
    let stranger = Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    site.raw.put(&site.lock_name(&orphan), format!("{}\n", stranger.id().unwrap())).await;
    site.backdate("locks", secs(TWO_DAYS));

    let diagnosis = site.diagnosis(&format!("{orphan} --same-host")).await;
    assert_eq!(diagnosis["verdict"], "orphaned");
    assert!(diagnosis["next"].as_str().unwrap().contains("--force"));
    site.wait_for_verdict(&format!("{} --same-host", stalled.id), "stalled").await;
    site.run("sweep --same-host --lock-age 0s").await.exits(0).on_stdout("Removed 0");
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_stall_of_a_tusd_peer_is_listed_and_counted_and_a_missing_right_is_named() {
    let site = Site::new(Backend::Tusd).await;
    site.open_to_all();
    let peer = Peer::start(&site).await;
    let stalled = Patch::silent(&peer, &site).await;
    site.backdate("locks", secs(120));
    let _just_begun = Patch::begin(&peer, &site).await;
    fs::set_permissions(site.path(site.lock_name(&stalled.id)), Permissions::from_mode(0o644))
        .unwrap();

    let listed = site.run("ls --stalled-for 1m --json").await.exits(0);
    assert_eq!(listed.column("id"), [stalled.id.as_str()]);
    site.run("ls --stalled-for 1m --summary").await.exits(0).on_stdout("1 stalled for 1m");

    let show = site.tuslock(&format!("show {} --other-hosts", stalled.id));
    let shown = show.under_uid(54321).run().await;
    shown.exits(0).on_stdout("unknown").on_stdout("CAP_SYS_PTRACE");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_stalls_that_cannot_be_read_are_an_error() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h1", now() + secs(60)).await;
    site.raw.put(&format!("uploads/{}/data", id(1)), "").await;
    site.open_to_all();
    fs::set_permissions(site.path("uploads"), Permissions::from_mode(0o700)).unwrap();
    for command in ["ls --summary", "ls", "release --dry-run"] {
        let ran = site.tuslock(&format!("{command} --stalled-for 1s")).under_uid(54321).run().await;
        ran.exits(1).on_stderr("permission denied");
    }
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_is_still_seen_once_its_lock_has_gone() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let stalled = Patch::silent(&peer, &site).await;
    let id = &stalled.id.clone();
    site.destroy_lock(id).await;

    let lock = site.run("ls --json").await.exits(0).record("artifact");
    assert_eq!(
        [&lock["id"], &lock["state"], &lock["pid"]],
        [&json!(id), &json!("held"), &json!(peer.pid())]
    );
    site.run(&format!("hold {id} --same-host --wait 0s -- echo ran")).await.exits(124);
    site.run(&format!("release {id} --force --yes --wait 0s"))
        .await
        .exits(3)
        .on_stderr("(tusd) still has");
    site.run("sweep --same-host --lock-age 0s").await.exits(0);
    assert_eq!(stalled.finish().await, Some(204));
    peer.assert_whole(id).await;
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_pid_that_lives_in_a_container_is_not_dead() {
    let pid_max = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
    let free_here = |pid: &u32| !std::path::Path::new(&format!("/proc/{pid}")).exists();
    let pid = (0..pid_max.trim().parse().unwrap()).rev().find(free_here).unwrap();
    let site = Site::new(Backend::Tusd).await;
    let lock = site.path(site.lock_name(&id(1)));
    let script = format!(
        "echo {} >/proc/sys/kernel/ns_last_pid; sleep 600 & echo $! >{}; wait",
        pid - 1,
        lock.display()
    );
    let _container = shell(&format!("exec {IN_A_CONTAINER} sh -c '{script}'")).start();
    eventually("the lock", async || {
        fs::read_to_string(&lock).is_ok_and(|it| it == format!("{pid}\n"))
    })
    .await;

    site.run("sweep --same-host --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run("ls --same-host").await.on_stdout("in its container");
}

#[tokio::test]
async fn recent_bytes_keep_any_lock_on_disk_from_a_sweep() {
    for backend in [Backend::Lease, Backend::Fcntl, Backend::Tusd] {
        let site = Site::new(backend).await;
        for n in [1, 2] {
            site.plant_dead_lock(&id(n)).await;
            fs::create_dir_all(site.data_path(&id(n)).parent().unwrap()).unwrap();
            fs::write(site.data_path(&id(n)), "bytes").unwrap();
        }
        site.backdate("", secs(600));
        site.backdate(site.data_path(&id(1)), secs(60));
        let swept = site.run("sweep --json --same-host").await.exits(0);
        assert_eq!(swept.column("id"), [id(2).as_str()], "{backend:?}");
    }
}

#[tokio::test]
async fn a_hold_that_records_no_owner_is_no_stall() {
    for (backend, flags) in [(Backend::Fcntl, "--mechanism fcntl"), (Backend::Tusd, "")] {
        let site = Site::new(backend).await;
        Planted::abandoned(id(1).as_str()).plant(&site).await;
        let holder = Holder::start(&site, &format!("{} --same-host {flags}", id(1))).await;
        assert_eq!(
            site.diagnosis(&format!("{} --same-host", id(1))).await["verdict"],
            "operator-hold"
        );
        let ran = site.run("release --stalled-for 1ms --force --yes --wait 0s").await;
        ran.exits(0).on_stdout("No upload");
        holder.end().await.exits(0);
    }
}
