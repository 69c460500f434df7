//! A hold's kernel lock, against what a 1.x server does.

use std::fs::{self, File};

use super::Holder;
use crate::support::peer::{LENGTH, Peer, has_open};
use crate::support::record_lock::try_posix_lock;
use crate::support::{Backend, Planted, Site, eventually, id, secs};

fn open_to_lock(site: &Site, name: &str) -> File {
    File::options().write(true).open(site.path(name)).unwrap()
}

#[tokio::test]
async fn a_server_that_retries_on_its_old_descriptor_meets_the_next_hold() {
    let site = Site::new(Backend::Disk).await;
    let first = Holder::start(&site, "a").await;
    let retried = open_to_lock(&site, "locks/a");
    site.backdate("locks/a", secs(600));
    first.end().await.exits(0);
    site.run("sweep").await.exits(0).on_stdout("Removed 0");

    let second = Holder::start(&site, "a").await;
    assert!(!try_posix_lock(&retried));
    second.end().await.exits(0);
    assert!(try_posix_lock(&retried));
}

#[tokio::test]
async fn the_file_that_a_hold_leaves_is_no_sign_of_an_old_server_and_is_swept() {
    let site = Site::new(Backend::Disk).await;
    site.run("hold a -- true").await.exits(0);
    site.plant_dead_lock(&id(1)).await;
    assert_eq!(site.run("ls").await.exits(0).stderr, "");
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 2");
    assert_eq!(fs::read_dir(site.path("locks")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_lock_file_of_an_id_with_a_suffix_is_nobody_elses() {
    for name in ["x.stop", "x.lock", "x.mutex"] {
        let site = Site::new(Backend::Fcntl).await;
        let path = format!("locks/{name}");
        site.raw.put(&path, "").await;
        site.backdate(&path, secs(600));
        Planted::abandoned("x").plant(&site).await;
        let server = open_to_lock(&site, &path);
        assert!(try_posix_lock(&server));

        let lock = site.run("ls --json").await.exits(0).record("artifact");
        assert_eq!([&lock["id"], &lock["kind"], &lock["state"]], [name, "lock", "held"]);
        site.run("sweep --lock-age 0s --stop-age 0s").await.exits(0).on_stdout("Removed 0");
        site.run("release x --force --yes").await.exits(0);
        site.run("hold x --mechanism fcntl -- true").await.exits(0);
        assert!(site.path(&path).exists(), "{name}");
    }
}

#[tokio::test]
async fn an_upload_whose_id_has_a_suffix_is_held_by_that_id() {
    let site = Site::new(Backend::Disk).await;
    site.raw.put("uploads/x.stop/data", "").await;
    let holder = Holder::start(&site, "x.stop").await;
    assert_eq!(site.run("ls --json").await.column("id"), ["x.stop"; 2]);
    holder.end().await.exits(0);
}

fn data_size(site: &Site, id: impl std::fmt::Display) -> u64 {
    site.path(format!("uploads/{id}/data")).metadata().unwrap().len()
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_writes_no_byte_under_the_hold_that_follows() {
    let site = Site::new(Backend::Disk).await;
    let peer = Peer::start(&site).await;
    let (mut granted, mut tries) = (0, 0);
    while granted < 3 {
        tries += 1;
        assert!(tries < 100, "the server always came first");
        let id = peer.create().await;
        let first = Holder::start(&site, id.as_str()).await;
        let _patch = peer.stall(&id).await;
        eventually("the first try", async || {
            has_open(peer.pid(), &site.path(format!("locks/{id}")))
        })
        .await;
        first.end().await.exits(0);

        // The server tries twice more within a second. If it comes first, that is its right.
        let size = format!("stat -c %s {}", site.path(format!("uploads/{id}/data")).display());
        let ran =
            site.run(&format!("hold {id} --wait 0s -- sh -c '{size}; sleep 1.5; {size}'")).await;
        if ran.code != Some(124) {
            assert_eq!(ran.exits(0).stdout, "0\n0\n");
            granted += 1;
        }
    }
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_that_gets_past_the_lock_file_stops_at_the_data() {
    let site = Site::new(Backend::Disk).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let holder = Holder::start(&site, id.as_str()).await;
    // As the server's own release or clean-up can.
    site.raw.destroy(&format!("locks/{id}")).await;

    let _patch = peer.stall(&id).await;
    eventually("the append", async || {
        has_open(peer.pid(), &site.path(format!("uploads/{id}/data")))
    })
    .await;
    let is_the_waiting_server =
        |lock: &str| lock.contains("->") && lock.contains(&format!(" {} ", peer.pid()));
    let kernels_locks = || std::fs::read_to_string("/proc/locks").unwrap();
    eventually("its wait for the data", async || {
        kernels_locks().lines().any(is_the_waiting_server)
    })
    .await;
    assert_eq!(data_size(&site, &id), 0);
    holder.end().await.exits(125);
    eventually("the bytes", async || data_size(&site, &id) > LENGTH as u64 / 4).await;
}
