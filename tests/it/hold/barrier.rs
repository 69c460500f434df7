//! Holds that keep tus-java-server 1.x out with no gap: durable ones, and those that follow each
//! other.

use std::fs::{self, File};

use futures::future::join_all;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use super::Holder;
use crate::support::peer::{Peer, after_ten_pauses, file};
use crate::support::record_lock::try_posix_lock;
use crate::support::{Backend, Planted, Site, eventually, millis};

/// Runs `story` while six clients keep trying to write the upload.
async fn while_clients_retry<T>(peer: &Peer, id: &UploadId, story: impl Future<Output = T>) -> T {
    let retry = async |_| loop {
        peer.send(id, 0, &file()[..100]).await;
        sleep(millis(20)).await;
    };
    tokio::select! {
        result = story => result,
        _ = join_all((0..6).map(retry)) => unreachable!("the clients never give up"),
    }
}

async fn detach(site: &Site, args: &str) -> String {
    let ran = site.run(&format!("hold {args} --detach")).await.exits(0).on_stderr("until a sweep");
    ran.stdout.trim().into()
}

fn stored_bytes(site: &Site, id: &UploadId) -> u64 {
    site.data_path(id).metadata().unwrap().len()
}

/// Whether a 1.x server would fail to open the upload's lock file.
fn has_a_barrier(site: &Site, id: &str) -> bool {
    site.path(format!("locks/{id}")).is_dir()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_is_kept_out_through_a_shift_change() {
    let site = Site::new(Backend::Disk).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let first = Holder::start(&site, id.as_str()).await;
    let shifts = async {
        // The clients are already waiting on the lock file when the durable hold replaces it.
        let durable = site.tuslock(&format!("hold {id} --detach --ttl 1h")).start();
        wait_until_queued(&site, &id).await;
        first.end().await.exits(0);
        let hold = durable.finish().await.exits(0).stdout.trim().to_owned();
        site.run(&format!("hold --resume {hold} -- sleep 2")).await.exits(0);
        site.run(&format!("hold --resume {hold} --ttl 2h")).await.exits(0);

        let next = site.tuslock(&format!("hold {id} -- sleep 2")).start();
        wait_until_queued(&site, &id).await;
        site.run(&format!("unhold {hold}")).await.exits(0);
        assert_eq!(stored_bytes(&site, &id), 0);
        next
    };
    let next = while_clients_retry(&peer, &id, shifts).await;
    next.finish().await.exits(0);
    peer.resume(&id).await;
}

async fn wait_until_queued(site: &Site, id: &UploadId) {
    let lease = site.path(site.lease_name(id));
    eventually("the place", async || fs::read_to_string(&lease).unwrap().contains("\"line\""))
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_writes_no_byte_between_a_hold_and_the_one_that_waits_for_it() {
    let site = Site::new(Backend::Disk).await;
    let peer = Peer::start(&site).await;
    for flags in ["", "", "--mode read", "--mechanism fcntl"] {
        let id = peer.create().await;
        let mechanism = if flags.contains("fcntl") { flags } else { "" };
        let first = Holder::start(&site, &format!("{id} {mechanism}")).await;
        let size = format!("stat -c %s {}", site.data_path(&id).display());
        let handover = async {
            let second = site.tuslock(&format!("hold {id} {flags} -- {size}")).start();
            if mechanism.is_empty() {
                wait_until_queued(&site, &id).await;
            } else {
                let (pid, lock_file) =
                    (second.child.id().unwrap(), site.path(format!("locks/{id}")));
                eventually("its wait", async || crate::support::peer::has_open(pid, &lock_file))
                    .await;
                after_ten_pauses(pid).await;
            }
            first.end().await.exits(0);
            second.finish().await
        };
        let second = while_clients_retry(&peer, &id, handover).await;
        assert_eq!(second.exits(0).stdout, "0\n", "{flags}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_is_kept_out_of_each_upload_of_a_hold_that_waits() {
    let site = Site::new(Backend::Disk).await;
    let peer = Peer::start(&site).await;
    let mut ids = [peer.create().await, peer.create().await];
    ids.sort();
    let [first, second] = &ids;
    let (of_first, of_second) = (
        Holder::start(&site, first.as_str()).await,
        detach(&site, &format!("{second} --ttl 1h")).await,
    );
    let shift = async {
        let size = format!("stat -c %s {}", site.data_path(second).display());
        let next = site.tuslock(&format!("hold {first} {second} -- {size}")).start();
        wait_until_queued(&site, second).await;
        site.run(&format!("unhold {of_second}")).await.exits(0).on_stdout("has passed to");
        // Somebody who wants only the second upload does not wait for the first one.
        site.run(&format!("hold {second} -- true")).await.exits(0);
        of_first.end().await.exits(0);
        next.finish().await
    };
    assert_eq!(while_clients_retry(&peer, second, shift).await.exits(0).stdout, "0\n");
}

#[tokio::test]
async fn a_server_that_waits_on_the_old_lock_file_does_not_get_it() {
    let site = Site::new(Backend::Disk).await;
    site.raw.put("locks/a", "").await;
    let waiting = File::options().write(true).open(site.path("locks/a")).unwrap();
    let hold = site.tuslock("hold a --detach --ttl 1h").start();
    eventually("the barrier", async || has_a_barrier(&site, "a")).await;
    assert!(!try_posix_lock(&waiting));
    drop(waiting);
    hold.finish().await.exits(0);
}

#[tokio::test]
async fn a_barrier_is_one_row_with_its_hold_and_ends_with_it() {
    let site = Site::new(Backend::Disk).await;
    for end in ["unhold HOLD", "release a --force --yes"] {
        let hold = detach(&site, "a --ttl 1h").await;
        site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
        assert!(has_a_barrier(&site, "a"));
        assert_eq!(site.states("").await, ["held"]);
        site.run("hold a --mechanism fcntl --wait 0s -- true").await.exits(124);

        site.run(&end.replace("HOLD", &hold)).await.exits(0);
        assert_eq!(site.names_now(), [""; 0], "{end}");
    }
}

#[tokio::test]
async fn an_expired_hold_is_said_to_block_until_a_sweep_or_another_hold_ends_it() {
    let site = Site::new(Backend::Disk).await;
    for id in ["a", "b"] {
        Planted::abandoned(id).plant(&site).await;
    }
    detach(&site, "a b --ttl 5s").await;
    eventually("the expiry", async || site.states("").await == ["stale", "stale"]).await;
    let diagnosis = site.diagnosis("a").await;
    assert_eq!(diagnosis["verdict"], "operator-hold", "{diagnosis}");
    assert!(diagnosis["next"].as_str().unwrap().starts_with("tuslock sweep"));
    site.run("release a").await.exits(3).on_stderr("tuslock sweep a");

    site.run("hold b -- true").await.exits(0);
    site.run("sweep").await.exits(0).on_stdout("Removed 1");
    assert_eq!(site.names_now(), [""; 0]);
}

#[tokio::test]
async fn a_barrier_that_has_lost_its_lease_is_shown_and_swept() {
    let site = Site::new(Backend::Disk).await;
    Planted::abandoned("a").plant(&site).await;
    detach(&site, "a --ttl 1h").await;
    fs::remove_dir_all(site.path("locks/a.lock")).unwrap();
    assert_eq!(site.states("").await, ["held"]);
    assert_ne!(site.diagnosis("a").await["verdict"], "not-locked");

    site.backdate("locks", crate::support::secs(600));
    site.run("sweep").await.exits(0).on_stdout("Removed 1");
    assert_eq!(site.names_now(), [""; 0]);
}

#[tokio::test]
async fn a_reader_keeps_its_hold_when_another_reader_becomes_durable() {
    let site = Site::new(Backend::Disk).await;
    let reader = Holder::start(&site, "a --mode read").await;
    let hold = detach(&site, "a --mode read --ttl 1h").await;
    site.run(&format!("unhold {hold}")).await.exits(0);
    assert!(has_a_barrier(&site, "a"), "the first reader still needs it");
    reader.end().await.exits(0);
    assert_eq!(site.names_now(), [""; 0]);
}
