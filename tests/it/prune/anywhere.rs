//! On a local disk, `prune` works where it cannot take the server's lock.

use std::fs::{self, File};
use std::process::Command;

use super::{PRUNE, head, prune_all};
use crate::faults::after_mounting;
use crate::support::client::Patch;
use crate::support::peer::{IN_A_CONTAINER, Launch, Peer};
use crate::support::{Backend, DAY, Planted, Site, id, tuslock};

on_backends!([lease, tusd, tuspy, tusdotnet]: an_open_file_keeps_its_own_upload_and_no_other);
with_each_peer!(as_root_a_prune_from_a_pod_keeps_what_a_request_has_open);

/// Without `--same-host`, as in a CronJob.
const PRUNE_ALL: &str = "prune --all --idle-for 1d --ignore-expiry --trust-sizes --yes --json";

async fn an_open_file_keeps_its_own_upload_and_no_other(backend: Backend) {
    let site = Site::new(backend).await;
    let abandoned = Planted::abandoned("abandoned").plant(&site).await;
    let written = Planted::abandoned("written").plant(&site).await;
    let read = Planted::abandoned("read").plant(&site).await;
    let _writer = File::options().append(true).open(site.data_path(&written)).unwrap();
    let _reader = File::open(site.data_path(&read)).unwrap();

    let ran = prune_all(&site).await.exits(0);
    assert!(ran.of_uploads("reason").contains(&"read=open in a process".into()), "{ran:?}");
    assert!(site.has_upload(&written) && site.has_upload(&read));
    assert!(!site.data_path(&abandoned).exists());
}

async fn as_root_a_prune_from_a_pod_keeps_what_a_request_has_open(peer: Peer, site: &Site) {
    let abandoned = peer.create().await;
    let in_use = Patch::begin(&peer, site).await;
    site.backdate_upload(&abandoned, DAY * 3);
    site.backdate_upload(&in_use.id, DAY * 3);

    site.tuslock(PRUNE_ALL).under(IN_A_CONTAINER).run().await.exits(0);
    assert_eq!(head(&peer, &abandoned).await, 404);
    let id = in_use.id.clone();
    assert_eq!(in_use.finish().await, Some(204));
    peer.assert_whole(&id).await;
}

#[tokio::test]
#[ignore = "needs root and tusd: tests/run"]
async fn as_root_it_works_beside_a_tusd_peer_in_a_container() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Launch { under: IN_A_CONTAINER, ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    site.backdate_upload(&id, DAY * 3);
    prune_all(&site).await.exits(0);
    assert_eq!(head(&peer, &id).await, 404);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_it_prunes_another_users_uploads_with_or_without_cap_lease() {
    for wrapper in ["env", "setpriv --bounding-set -lease"] {
        let site = Site::new(Backend::Tusd).await;
        let abandoned = Planted::abandoned("abandoned").plant(&site).await;
        let open = Planted::abandoned("open").plant(&site).await;
        let given = Command::new("chown").args(["-R", "4242:4242"]).arg(site.path("")).status();
        assert!(given.unwrap().success());
        let _reader = File::open(site.data_path(&open)).unwrap();

        site.tuslock(PRUNE_ALL).under(wrapper).run().await.exits(0);
        assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
        assert!(site.has_upload(&open));
    }
}

#[tokio::test]
async fn it_works_beside_a_tusdotnet_that_locks_in_memory() {
    let site = Site::new(Backend::Tusdotnet).await;
    let abandoned = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let complete = Planted::complete(id(2).as_str()).plant(&site).await;
    tuslock(&format!("-s {} {PRUNE_ALL}", site.address)).run().await.exits(0);
    assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
    assert!(site.has_upload(&complete));
}

#[tokio::test]
async fn it_works_beside_a_java_server_that_locks_in_memory() {
    let site = Site::new(Backend::Lease).await;
    let abandoned = Planted::abandoned("abandoned").plant(&site).await;
    fs::remove_dir(site.path("locks")).unwrap();
    prune_all(&site).await.exits(0);
    assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
    assert!(!site.path("locks").exists());
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_it_works_with_no_free_byte_or_inode() {
    let no_bytes = ("size=1m", "cat /dev/zero >$S/filler 2>/dev/null || true");
    let no_inodes =
        ("nr_inodes=64", "for n in $(seq 64); do touch $S/$n 2>/dev/null || true; done");
    for backend in [Backend::Lease, Backend::Tusd, Backend::Tuspy, Backend::Tusdotnet] {
        for (limit, fill) in [no_bytes, no_inodes] {
            let site = Site::new(backend).await;
            for n in 0..3 {
                Planted::abandoned(id(n).as_str()).plant(&site).await;
            }
            let script = format!(
                "cp -a $S $S/../copy; mount -t tmpfs -o {limit} tmpfs $S; cp -a $S/../copy/. $S; {fill}"
            );
            let ran = after_mounting(&site, &script, &format!("{PRUNE} --all --yes")).await;
            assert_eq!(ran.exits(0).record("summary")["removed"], 3, "{backend:?} with {limit}");
        }
    }
}
