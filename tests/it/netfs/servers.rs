//! The real servers on one client, and tuslock on the other.

use tokio::io::AsyncWriteExt;

use crate::support::guest::flavour;
use crate::support::peer::{Launch, Peer, file};
use crate::support::{Backend, Site, eventually};

on_mounts!([nfs3, nfs41, smb3_nolease]: a_tusd_peer_is_seen_kept_freed_and_held, a_java_peer_is_seen_kept_and_held);

async fn a_tusd_peer_is_seen_kept_freed_and_held() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Launch { flags: "-acquire-lock-timeout 3s", ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    let _connection = peer.stall(&id).await;
    eventually("its lock", async || site.states("--same-host").await == ["held"]).await;
    site.run("sweep --same-host --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run(&format!("release {id} --same-host --yes")).await.exits(0).on_stdout("released");
    site.run("doctor --probe").await.exits(0).on_stdout("pass  hard-links");

    // It outlasts several renewals, each of which checks that the pid file is still ours.
    let holder = crate::hold::Holder::start(&site, &format!("{id} --same-host --lease 9s")).await;
    for _ in 0..2 {
        assert!(peer.knock(&id).await.1.contains("ERR_LOCK_TIMEOUT"));
    }
    holder.end().await.exits(0);
    // On SMB the name stays until tusd's client has really closed the file.
    eventually("its removal", async || !site.has(&format!("{id}.lock")).await).await;
    peer.resume(&id).await;
}

async fn a_java_peer_is_seen_kept_and_held() {
    let site = Site::new(Backend::Fcntl).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let mut connection = peer.begin_patch(&id).await;
    connection.write_all(&file()[..1000]).await.unwrap();
    eventually("its lock", async || site.states("--same-host").await == ["held"]).await;
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run(&format!("hold {id} --wait 0s -- echo ran")).await.exits(124);
    connection.write_all(&file()[1000..]).await.unwrap();
    assert_eq!(crate::support::client::status(&mut connection).await, Some(204));
    peer.assert_whole(&id).await;

    let id = peer.create().await;
    let holder = crate::hold::Holder::start(&site, id.as_str()).await;
    assert_eq!(peer.knock(&id).await, (200, String::new()));
    holder.end().await.exits(0);

    let durable = site.run(&format!("hold {id} --detach --ttl 1h")).await;
    if flavour().starts_with("smb") {
        durable.fails(4, "--mechanism lease");
    } else {
        let hold = durable.exits(0).stdout;
        assert_eq!(peer.knock(&id).await.0, 500);
        site.run(&format!("unhold {hold}")).await.exits(0);
    }
    assert_eq!(peer.resume(&id).await, 0);
}
