//! tuspyserver: beside the real one, and on what it leaves.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use crate::hold::Holder;
use crate::prune::{PRUNE, head, prune_all};
use crate::support::client::{Patch, status};
use crate::support::peer::{LENGTH, Peer, after_ten_pauses, has_open};
use crate::support::{Backend, DAY, Planted, Site, eventually, id, millis, now, secs, shell};

const SERVERS_USER: u32 = 54321;

async fn with_a_server() -> (Site, Peer) {
    let site = Site::new(Backend::Tuspy).await;
    let peer = Peer::start(&site).await;
    (site, peer)
}

async fn next(site: &Site, id: &UploadId) -> String {
    let shown = site.run(&format!("show {id} --json")).await;
    let diagnosis = shown.record("diagnosis");
    diagnosis["next"].as_str().unwrap_or_else(|| panic!("no next step: {shown:?}")).into()
}

/// An upload whose server was killed in the middle of a PATCH, and a new server.
async fn crashed(site: &Site, peer: Peer) -> (UploadId, Peer) {
    let id = peer.create().await;
    // File times are coarse, and the bytes must be seen to have come after the info.
    sleep(millis(20)).await;
    let _connection = peer.stall(&id).await;
    let is_stored = async || site.data_path(&id).metadata().unwrap().len() == LENGTH as u64 / 2;
    eventually("bytes on disk", is_stored).await;
    peer.kill().await;
    (id, Peer::start(site).await)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and tuspyserver: tests/run"]
async fn as_root_a_tuspy_peers_silent_client_is_freed_and_a_moving_one_is_not() {
    let (site, peer) = with_a_server().await;
    let moving = Patch::begin(&peer, &site).await.keep_moving();
    let mut silent = Patch::silent(&peer, &site).await;
    let url = peer.url(silent.id.as_str());
    site.wait_for_verdict(&url, "stalled").await;
    let shown = site.run(&format!("show {url} --json")).await;
    assert_eq!(shown.record("holder")["pid"], peer.pid());
    assert_eq!(shown.record("upload")["file_name"], "report.pdf");
    let stalled = site.run("uploads --state stalled,offset-mismatch --ids").await.stdout;
    assert_eq!(stalled, format!("{}\n", silent.id));

    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run(&format!("release {url}")).await.fails(3, "no stop signal").on_stderr("--disconnect");
    site.run(&format!("release {url} --force --yes")).await.fails(3, "kernel lock");
    assert_eq!(site.run("ls --json").await.column("state"), ["held"; 2]);

    let freed = shell(&format!("{} --yes", next(&site, &silent.id).await)).run().await;
    freed.exits(0).on_stdout("by ending the connection");
    assert_eq!(status(&mut silent.connection).await, None);
    assert!(peer.resume(&silent.id).await > LENGTH / 4);
    let moving_id = moving.id.clone();
    assert_eq!(moving.finish().await, Some(204));
    peer.assert_whole(&moving_id).await;
    site.assert_empty().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn a_waiting_tuspy_peer_is_not_taken_for_the_holder_nor_for_progress() {
    let (site, holder) = with_a_server().await;
    let waiter = Peer::start(&site).await;
    let silent = Patch::silent(&holder, &site).await;
    site.wait_for_verdict(silent.id.as_str(), "stalled").await;

    let _waiting = waiter.begin_patch(&silent.id).await;
    let lock_file = site.path(site.lock_name(&silent.id));
    let has_its_pid = async || fs::read_to_string(&lock_file).unwrap() == waiter.pid().to_string();
    eventually("the waiter's pid", has_its_pid).await;
    assert_eq!(site.run("ls --json").await.record("artifact")["pid"], holder.pid());
    assert_eq!(site.diagnosis(silent.id.as_str()).await["verdict"], "stalled");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn the_repair_after_a_tuspy_peers_crash_lets_the_upload_finish_whole() {
    let (site, peer) = with_a_server().await;
    let (id, peer) = crashed(&site, peer).await;
    assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "offset-mismatch");
    assert_eq!(site.run("uploads --json").await.record("upload")["state"], "offset-mismatch");

    shell(&next(&site, &id).await).run().await.exits(0).on_stderr("freezes its whole");
    assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "not-locked");
    assert_eq!(peer.resume(&id).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn what_a_tuspy_peer_has_resumed_since_its_crash_is_not_cut() {
    let (site, peer) = with_a_server().await;
    let (id, peer) = crashed(&site, peer).await;
    let repair = next(&site, &id).await;
    assert_eq!(peer.patch(&id, 0).await, 204);

    // A cut would leave a file of the right length and the wrong bytes.
    shell(&repair).run().await.exits(0);
    let diagnosis = site.diagnosis(id.as_str()).await;
    assert_eq!(
        [&diagnosis["verdict"], &diagnosis["next"]],
        [&json!("offset-mismatch"), &json!(null)]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn a_tuspy_peers_request_is_not_dated_by_the_lock_file_of_a_crash() {
    let (site, peer) = with_a_server().await;
    let (id, peer) = crashed(&site, peer).await;
    let resumed_at = now() - millis(50);
    let _resumed = peer.begin_patch(&id).await;
    eventually("the request", async || has_open(peer.pid(), &site.data_path(&id))).await;
    let lock = site.run("ls --json").await.record("artifact");
    assert!(lock["written_at"].as_str() >= resumed_at.to_rfc3339().as_deref(), "{lock}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn a_hold_keeps_a_tuspy_peer_waiting_until_it_ends() {
    let (site, peer) = with_a_server().await;
    let id = peer.create().await;
    let holder = Holder::start(&site, id.as_str()).await;
    let while_held = async {
        let lock_file = site.path(site.lock_name(&id));
        eventually("a waiting request", async || has_open(peer.pid(), &lock_file)).await;
        after_ten_pauses(peer.pid()).await;
        assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "operator-hold");
        assert_eq!(site.data_path(&id).metadata().unwrap().len(), 0);
        holder.end().await;
    };
    assert_eq!(tokio::join!(peer.patch(&id, 0), while_held).0, 204);
    peer.assert_whole(&id).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn no_hold_is_granted_beside_a_tuspy_peer_whose_lock_file_was_unlinked() {
    let (site, peer) = with_a_server().await;
    let patch = Patch::begin(&peer, &site).await;
    let hold = format!("hold {} --wait 0s -- true", patch.id);
    site.run(&hold).await.exits(124);
    site.destroy_lock(&patch.id).await;
    site.run(&hold).await.exits(124);
    site.run("ls").await.on_stdout("has the upload open to write");
    assert_eq!(patch.finish().await, Some(204));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and tuspyserver: tests/run"]
async fn as_root_a_tuspy_peers_lock_is_seen_from_another_container() {
    let (site, peer) = with_a_server().await;
    let patch = Patch::begin(&peer, &site).await;
    site.plant_dead_lock(&id(1)).await;
    let ls = site.tuslock("ls --json").under(crate::support::peer::IN_A_CONTAINER);
    assert_eq!(ls.run().await.column("state"), ["free", "held"]);
    assert_eq!(patch.finish().await, Some(204));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tuspyserver: tests/run"]
async fn a_tuspy_peer_forgets_a_pruned_upload() {
    let (site, peer) = with_a_server().await;
    let abandoned = peer.create().await;
    let finished = peer.create().await;
    peer.resume(&finished).await;
    site.backdate("uploads", DAY * 3);
    prune_all(&site).await.exits(0).on_stdout("not yet expired");
    site.run(&format!("{PRUNE} --all --yes --ignore-expiry")).await.exits(0);

    assert_eq!(head(&peer, &abandoned).await, 404);
    assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
    peer.assert_whole(&finished).await;
    assert_eq!(peer.request(Method::HEAD, finished.as_str()).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_prune_keeps_what_it_does_not_understand_and_finishes_a_tombstone() {
    let site = Site::new(Backend::Tuspy).await;
    for (id, more) in [
        ("joined", json!({"is_final": true})),
        ("new-field", json!({"storage": "s3"})),
        ("odd-expiry", json!({"expires": 4e9})),
    ] {
        Planted { more, ..Planted::abandoned(id) }.plant(&site).await;
    }
    let half_pruned = Planted::abandoned("half").plant(&site).await;
    fs::rename(site.path("uploads/half.info"), site.path("uploads/.half.gone")).unwrap();
    let outcomes = prune_all(&site).await.exits(0).of_uploads("outcome");
    assert_eq!(outcomes, ["half=removed", "joined=kept", "new-field=kept", "odd-expiry=kept"]);
    assert_eq!(site.traces_of(&half_pruned).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_nothing_that_we_leave_turns_its_locking_off() {
    let site = Site::new(Backend::Tuspy).await;
    let id = Planted { idle: secs(0), ..Planted::abandoned("a") }.plant(&site).await;
    let locks = site.path("uploads/.locks");
    chown(site.data_path(&id), Some(SERVERS_USER), None).unwrap();
    fs::set_permissions(&locks, PermissionsExt::from_mode(0o755)).unwrap();
    site.run("hold a -- true").await.fails(4, "goes on with no lock");
    site.run("doctor").await.exits(5).on_stdout("goes on with no lock");

    chown(&locks, Some(SERVERS_USER), None).unwrap();
    site.run("hold a -- true").await.exits(0);
    assert_eq!(locks.join("a.lock").metadata().unwrap().uid(), SERVERS_USER);

    fs::remove_dir_all(&locks).unwrap();
    site.run("hold a -- true").await.fails(4, "there is no .locks");
    assert!(!locks.exists());
}

#[tokio::test]
async fn its_lock_folder_is_no_other_servers_store() {
    let site = Site::new(Backend::Tuspy).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let locks = site.path(site.lock_name(&id)).parent().unwrap().display().to_string();
    for scheme in ["tusd:", "tusdotnet:", "tuspy:", ""] {
        let ran = crate::support::tuslock(&format!("ls -s {scheme}{locks}")).run().await;
        ran.fails(2, &site.address);
    }
}

#[tokio::test]
async fn another_servers_store_may_have_the_name_of_its_lock_folder() {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&UploadId::new("a").unwrap()).await;
    let store = site.scratch(".locks");
    fs::rename(site.path(""), &store).unwrap();
    let listed = crate::support::tuslock(&format!("ls --json -s {}", store.display())).run().await;
    assert_eq!(listed.exits(0).column("id"), ["a"]);
}
