//! Words such as "stalled", "paused" and "expired", and the evidence that each of them needs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use crate::support::client::Patch;
use crate::support::peer::{LENGTH, Launch, file};
use crate::support::{
    Backend, DAY, Planted, Site, eventually, id, millis, now, secs, setting, shell,
};

async fn state_of(site: &Site, id: &str) -> String {
    let uploads = site.run("uploads --json").await.exits(0).records("upload");
    let upload = uploads.iter().find(|upload| upload["id"] == id).unwrap();
    upload["state"].as_str().unwrap().into()
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tuspy_peer_that_keeps_a_request_in_memory_is_not_stalled() {
    let site = Site::new(Backend::Tuspy).await;
    let peer = Launch { flags: "buffered", ..Launch::default() }.tuspy(&site).await;
    let id = peer.create().await;
    let mut connection = peer.begin_patch(&id).await;
    let send = async {
        for piece in file().chunks(100) {
            connection.write_all(piece).await.unwrap();
            tokio::time::sleep(millis(100)).await;
        }
    };
    let look = async {
        tokio::time::sleep(secs(13)).await;
        assert_eq!(site.data_path(&id).metadata().unwrap().len(), 0);
        state_of(&site, id.as_str()).await
    };
    tokio::select! {
        () = send => panic!("the request ended before the look"),
        state = look => assert_eq!(state, "held"),
    }
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_the_next_step_ends_a_silent_client_of_a_tusd_peer_of_version_1() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Launch::default().tusd_1(&site).await;
    let patch = Patch::silent(&peer, &site).await;
    site.wait_for_verdict(patch.id.as_str(), "stalled").await;
    let next = site.diagnosis(patch.id.as_str()).await["next"].as_str().unwrap().to_owned();
    shell(&format!("{next} --yes")).run().await.exits(0);
    peer.resume(&patch.id).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_unix_socket_of_a_tusd_peer_is_named_when_no_connection_can_be_ended() {
    let site = Site::new(Backend::Tusd).await;
    let (id, socket) = (Planted { bytes: 0, ..Planted::abandoned("a") }, site.scratch("socket"));
    let id = id.plant(&site).await;
    let info = json!({"ID": "a", "Size": 1000, "Storage": {"Type": "filestore"}});
    site.raw.put(&site.info_name(&id), info.to_string()).await;
    let mut tusd = tokio::process::Command::new(setting("TUSLOCK_TEST_TUSD_1"));
    tusd.arg("-unix-sock").arg(&socket).arg("-upload-dir").arg(site.path("locks"));
    let _tusd = tusd.args(["-timeout", "0", "-verbose=false"]).kill_on_drop(true).spawn().unwrap();
    eventually("the socket", async || UnixStream::connect(&socket).await.is_ok()).await;
    let mut client = UnixStream::connect(&socket).await.unwrap();
    let patch = "PATCH /files/a HTTP/1.1\r\nHost: h\r\nTus-Resumable: 1.0.0\r\nUpload-Offset: 0\r\n\
        Content-Type: application/offset+octet-stream\r\nContent-Length: 1000\r\n\r\nbytes";
    client.write_all(patch.as_bytes()).await.unwrap();
    site.wait_for_verdict("a", "stalled").await;

    let refused = site.run("release a --disconnect --yes --wait 1s").await.exits(3);
    assert!((refused.stdout + &refused.stderr).contains("unix socket"));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn data_that_a_hook_of_a_tusd_peer_has_moved_is_not_called_paused() {
    let site = Site::new(Backend::Tusd).await;
    let away =
        format!("mv {}/$TUS_ID {}", site.path("locks").display(), site.scratch("").display());
    let peer = Launch { hooks: &[("post-finish", &away)], ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    assert_eq!(peer.patch(&id, 0).await, 204);
    eventually("the hook", async || site.scratch(id.as_str()).exists()).await;
    assert_eq!(site.scratch(id.as_str()).metadata().unwrap().len(), LENGTH as u64);
    assert_eq!(state_of(&site, id.as_str()).await, "no-data");
    assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "no-data");
}

#[tokio::test]
async fn a_concatenation_that_was_cut_short_is_unassembled() {
    let site = Site::new(Backend::Tusd).await;
    for part in ["first", "second"] {
        Planted { more: json!({"IsPartial": true}), ..Planted::complete(part) }.plant(&site).await;
    }
    let more = json!({"Size": 2000, "IsFinal": true, "PartialUploads": ["first", "second"]});
    Planted { more, ..Planted::abandoned("whole") }.plant(&site).await;
    assert_eq!(state_of(&site, "whole").await, "unassembled");
    site.run("show whole").await.exits(0).on_stdout("first").on_stdout("second");
}

#[tokio::test]
async fn data_that_java_keeps_for_duplicates_is_not_damaged_and_is_counted_once() {
    let (site, digest) = (Site::new(Backend::Lease).await, "ab".repeat(32));
    let more =
        json!({"checksum": digest, "checksumAlgorithm": "SHA256", "duplicatesUploadId": "parent"});
    let child = Planted { more, ..Planted::complete("child") }.plant(&site).await;
    fs::create_dir(site.path("uploads/parent")).unwrap();
    fs::rename(site.data_path(&child), site.path("uploads/parent/data")).unwrap();
    for (name, text) in [("parent", "parent"), ("parent-deleted", ""), ("children/child", "")] {
        site.raw.put(&format!("checksums/sha256/{digest}/{name}"), text).await;
    }

    assert_eq!(site.diagnosis("parent").await["verdict"], "kept-for-duplicates");
    assert_ne!(state_of(&site, "parent").await, "damaged");
    assert_eq!(state_of(&site, "child").await, "complete");
    let summary = site.run("uploads --summary --json").await.exits(0).record("summary");
    assert_eq!(summary["bytes"], 1000, "{summary}");
}

#[tokio::test]
async fn only_an_unfinished_upload_is_called_expired() {
    let java = Site::new(Backend::Lease).await;
    let more = json!({"expirationTimestamp": now() - DAY});
    Planted { more: more.clone(), ..Planted::complete("done") }.plant(&java).await;
    Planted { more, ..Planted::abandoned("left") }.plant(&java).await;
    let tuspy = Site::new(Backend::Tuspy).await;
    let more = json!({"expires": "Wed, 01 Jan 2020 00:00:00 GMT"});
    Planted { more, ..Planted::abandoned("left") }.plant(&tuspy).await;

    assert!(!java.run("show done").await.exits(0).stdout.to_lowercase().contains("expire"));
    for site in [java, tuspy] {
        site.run("show left").await.on_stdout("but the upload expired");
    }
}

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn under_faketime_a_dry_run_uses_the_clock_of_the_real_run() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "alive", now() + secs(120)).await;
    for (flag, outcome) in [("--dry-run", "would-force"), ("--yes", "forced")] {
        let release = site
            .tuslock(&format!("release {} --force --wait 0s --json {flag}", id(1)))
            .env("LD_PRELOAD", setting("TUSLOCK_TEST_FAKETIME"))
            .env("FAKETIME", "+10m")
            .env("DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1")
            .env("FAKE_UTIME", "0");
        assert_eq!(release.run().await.record("release")["outcome"], outcome);
    }
}

#[tokio::test]
async fn a_lease_whose_mutex_is_taken_is_busy_and_not_changed() {
    let site = Site::new(Backend::Lease).await;
    site.plant_dead_lock(&id(1)).await;
    site.backdate("locks", secs(600));
    fs::create_dir(site.path(format!("locks/{}.mutex", id(1)))).unwrap();
    assert_eq!(site.run("sweep --json").await.column("outcome"), ["busy"]);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_an_acl_that_lets_the_servers_write_is_read() {
    const SERVER: u32 = 4242;
    let site = Site::new(Backend::Lease).await;
    Planted::abandoned("a").plant(&site).await;
    chown(site.path("uploads/a"), Some(SERVER), Some(SERVER)).unwrap();
    fs::set_permissions(site.scratch(""), PermissionsExt::from_mode(0o755)).unwrap();
    assert_ne!(site.diagnosis("a").await["verdict"], "not-locked");

    // Each entry has a tag, the rights and a user. The second one gives the server all rights.
    let entries: [(u16, u16, u32); 5] =
        [(1, 7, !0), (2, 7, SERVER), (4, 5, !0), (16, 7, !0), (32, 5, !0)];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, user) in entries {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &user.to_le_bytes()].concat());
    }
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(site.path("locks"), "system.posix_acl_access", &acl, flags).unwrap();
    assert_eq!(site.diagnosis("a").await["verdict"], "not-locked");
}
