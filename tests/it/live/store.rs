//! `simulate --server --store` checks that the servers use that store, and respect a hold there.

use std::fs;

use super::{simulate, tusds_on_a_bucket, violations};
use crate::support::peer::Peer;
use crate::support::{Backend, Planted, Site};

with_each_peer!(and_tuspy: a_hold_keeps_each_replica_out_and_another_store_fails);

async fn a_hold_keeps_each_replica_out_and_another_store_fails(first: Peer, site: &Site) {
    let peers = [first, Peer::start(site).await];
    let on = |address: &str| simulate(&peers, &format!("--scenario stampede --json -s {address}"));
    let summary = on(&site.address).run().await.exits(0).record("summary");
    assert_eq!(summary["hold_tested"], true, "{summary}");
    assert_eq!(site.run("ls --json").await.exits(0).column("state"), [""; 0]);

    let (new, used) = (Site::new(Backend::Fcntl).await, Site::new(site.backend).await);
    Planted::abandoned("0123456789abcdef0123456789abcdef").plant(&used).await;
    fs::create_dir(new.scratch("empty")).unwrap();
    for other in [&new.address, &used.address, new.scratch("empty").to_str().unwrap()] {
        assert_eq!(violations(&on(other).run().await.exits(5)), ["wrong-store"], "{other}");
    }
    on(&format!("{}/missing", new.address)).run().await.fails(2, "missing");
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_java_peer_that_ignores_our_kind_of_lock_fails() {
    let site = Site::new(Backend::Fcntl).await;
    let peers = [Peer::start(&site).await];
    let flags = format!("--scenario stampede --json --mechanism lease -s {}", site.address);
    let ran = simulate(&peers, &flags).run().await.exits(5);
    assert_eq!(violations(&ran), ["write-beside-hold"]);
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn no_hold_is_claimed_for_a_tusd_peer_on_minio() {
    let (site, peers) = tusds_on_a_bucket().await;
    let store = format!("--scenario resume -s s3://{} --endpoint {}", site.bucket(), site.url());
    simulate(&peers[..1], &store).run().await.exits(0).on_stdout("no hold was tested");
}
