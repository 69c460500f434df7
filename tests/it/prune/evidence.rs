//! An upload counts as unfinished only on evidence.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use super::{PRUNE, prune_all};
use crate::support::client::Patch;
use crate::support::peer::{LENGTH, Launch, Peer};
use crate::support::terminal::Terminal;
use crate::support::{Backend, DAY, Planted, Site, eventually, id};

on_backends!([tusd, tusdotnet]: where_only_sizes_tell_the_operator_must_trust_them);
on_backends!([lease, tuspy]: a_file_that_is_recorded_as_complete_stays_however_small_it_is);

const WITHOUT_TRUST: &str = "prune --all --idle-for 1d --same-host";

async fn where_only_sizes_tell_the_operator_must_trust_them(backend: Backend) {
    let site = Site::new(backend).await;
    let half_restored = Planted::abandoned(id(1).as_str()).plant(&site).await;
    site.run(&format!("{WITHOUT_TRUST} --yes")).await.fails(4, "--trust-sizes");
    site.run(&format!("{WITHOUT_TRUST} --yes --dry-run")).await.fails(4, "--trust-sizes");
    site.run(WITHOUT_TRUST).await.fails(4, "--yes --trust-sizes");
    let dry_run = site.run(&format!("{WITHOUT_TRUST} --dry-run")).await.exits(0);
    dry_run.on_stdout("Would remove 1 upload").on_stdout("--trust-sizes");
    assert!(site.has_upload(&half_restored));

    site.run(&format!("{WITHOUT_TRUST} --yes --trust-sizes")).await.exits(0);
    assert!(!site.has_upload(&half_restored));
}

async fn a_file_that_is_recorded_as_complete_stays_however_small_it_is(backend: Backend) {
    let site = Site::new(backend).await;
    let abandoned = Planted::abandoned("abandoned").plant(&site).await;
    let shrunk = Planted::complete("shrunk").plant(&site).await;
    File::options().write(true).open(site.data_path(&shrunk)).unwrap().set_len(800).unwrap();
    site.backdate_upload(&shrunk, DAY * 3);

    site.run(&format!("{WITHOUT_TRUST} --yes")).await.exits(0);
    assert!(site.has_upload(&shrunk) && !site.has_upload(&abandoned));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_file_that_a_tusd_peers_hook_made_smaller_stays() {
    let site = Site::new(Backend::Tusd).await;
    let strip = format!("truncate -s -200 {}/$TUS_ID", site.path("locks").display());
    let peer = Launch { hooks: &[("post-finish", &strip)], ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    assert_eq!(peer.patch(&id, 0).await, 204);
    let size = || site.data_path(&id).metadata().unwrap().len();
    eventually("the hook", async || size() < LENGTH as u64).await;
    site.backdate_upload(&id, DAY * 3);

    site.run(&format!("{WITHOUT_TRUST} --yes")).await.fails(4, "made smaller");
    assert!(site.has_upload(&id));
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_the_question_asks_about_the_sizes() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let terminal = Terminal::open(&site, 140);
    let ask = ["tuslock prune --all --idle-for 1d; echo exit=$?", "Enter"];
    terminal.press(&ask, "Are you sure that nothing makes finished files smaller?").await;
    terminal.press(&["y", "Enter"], "exit=0").await;
    assert!(!site.has_upload(&id));
}

#[tokio::test]
async fn a_missing_sidecar_never_means_unfinished() {
    let site = Site::new(Backend::Tusdotnet).await;
    let tidied: [&[&str]; 3] =
        [&["uploadlength", "chunkstart"], &["uploadlength"], &["uploadlength", "metadata"]];
    for (n, sidecars) in tidied.into_iter().enumerate() {
        let finished = Planted::complete(id(n).as_str()).plant(&site).await;
        for sidecar in sidecars {
            fs::remove_file(site.path(format!("uploads/{finished}.{sidecar}"))).unwrap();
        }
    }
    let abandoned = Planted::abandoned(id(9).as_str()).plant(&site).await;

    assert_eq!(prune_all(&site).await.exits(0).record("summary")["removed"], 1);
    assert!(!site.data_path(&abandoned).exists());
}

/// Starts tusd on a copy of a folder in which another tusd has begun an upload.
async fn tusd_on_a_copy(old: &Site, new: &Site) -> (Peer, tuslock::lock::UploadId) {
    let first = Peer::start(old).await;
    let id = first.create().await;
    first.kill().await;
    old.backdate_upload(&id, DAY * 3);
    let copied = Command::new("cp").arg("-a").arg(old.path("locks")).arg(new.path("")).status();
    assert!(copied.unwrap().success());
    (Peer::start(new).await, id)
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tusd_peers_upload_is_not_judged_by_a_copy_of_its_data() {
    let (old, new) = (Site::new(Backend::Tusd).await, Site::new(Backend::Tusd).await);
    let (peer, finished) = tusd_on_a_copy(&old, &new).await;
    assert_eq!(peer.patch(&finished, 0).await, 204);
    let abandoned = peer.create().await;
    new.backdate_upload(&abandoned, DAY * 3);

    prune_all(&new).await.exits(0);
    peer.assert_whole(&finished).await;
    assert!(!new.has_upload(&abandoned));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tusd_peers_upload_is_not_stalled_because_a_copy_of_its_data_is() {
    let (old, new) = (Site::new(Backend::Tusd).await, Site::new(Backend::Tusd).await);
    let (peer, id) = tusd_on_a_copy(&old, &new).await;
    let moving = Patch::of(&peer, &old, id.clone()).await.keep_moving();
    new.backdate(new.lock_name(&id), DAY);

    new.run("release --stalled-for 1m --same-host --yes").await.exits(0);
    assert_eq!(moving.finish().await, Some(204));
}

#[tokio::test]
async fn a_copy_stays_even_where_the_original_is_out_of_sight() {
    let site = Site::new(Backend::Tusd).await;
    a_copy_stays_beside_a_new_upload_in("/new-volume", &site).await;
    let site = Site::new(Backend::Tusd).await;
    a_copy_stays_beside_a_new_upload_in(site.path("locks").to_str().unwrap(), &site).await;
}

async fn a_copy_stays_beside_a_new_upload_in(new_folder: &str, site: &Site) {
    let recorded_in = |folder: &str, id: &str| {
        json!({"Storage": {
            "Type": "filestore",
            "Path": format!("{folder}/{id}"),
            "InfoPath": format!("{folder}/{id}.info"),
        }})
    };
    let more = recorded_in("/old-volume", "copy");
    Planted { more, idle: DAY * 9, ..Planted::abandoned("copy") }.plant(site).await;
    let more = recorded_in(new_folder, "own");
    Planted { more, ..Planted::abandoned("own") }.plant(site).await;

    let ran = site.run(&format!("{PRUNE} --yes copy own")).await.exits(0);
    assert_eq!(ran.of_uploads("outcome"), ["copy=kept", "own=removed"]);
}
