//! `prune` on one client, beside a server on the other.

use crate::prune::PRUNE;
use crate::support::peer::Peer;
use crate::support::{Backend, DAY, Planted, Site, eventually};

on_mounts!([nfs41, smb3_nolease]: beside_a_java_peer_only_the_abandoned_upload_goes);
on_mounts!([nfs3_nolock]: it_refuses_where_kernel_locks_stay_on_one_host);

async fn beside_a_java_peer_only_the_abandoned_upload_goes() {
    let site = Site::new(Backend::Fcntl).await;
    let peer = Peer::start(&site).await;
    let abandoned = peer.create().await;
    let in_use = peer.create().await;
    let connection = peer.stall(&in_use).await;
    let is_locked =
        async || site.run("ls --ids --state held").await.stdout.trim() == in_use.as_str();
    eventually("its lock", is_locked).await;
    site.backdate_upload(&abandoned, DAY * 3);
    site.backdate_upload(&in_use, DAY * 3);

    let ran = site.run(&format!("{PRUNE} --all --yes --ignore-expiry")).await.exits(0);
    assert_eq!(ran.record("summary")["removed"], 1);
    assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
    assert!(site.has_upload(&in_use));
    drop(connection);
}

async fn it_refuses_where_kernel_locks_stay_on_one_host() {
    let site = Site::new(Backend::Disk).await;
    let id = Planted::abandoned("a").plant(&site).await;
    site.run("prune --all --idle-for 1d --yes").await.fails(4, "nolock");
    assert!(site.has_upload(&id));
}
