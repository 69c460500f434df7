//! The stuck-upload story, over real HTTP, beside real servers.

use tokio::net::TcpStream;
use tuslock::lock::UploadId;

use crate::hold::Holder;
use crate::support::peer::{LENGTH, Peer};
use crate::support::{Backend, Site, eventually, in_time};

with_each_peer!(
    a_stalled_upload_is_seen_kept_freed_and_resumed,
    a_sweep_clears_what_a_killed_server_left,
    our_lock_keeps_the_server_out,
    a_hold_keeps_the_server_out_until_it_ends
);

async fn stalled_upload(peer: &Peer, site: &Site) -> (UploadId, TcpStream) {
    let id = peer.create().await;
    let connection = peer.stall(&id).await;
    eventually("bytes on disk", async || {
        let shown = site.run(&format!("show {id} --json")).await;
        shown
            .records("upload")
            .iter()
            .any(|upload| upload["offset"].as_u64() > Some(LENGTH as u64 / 4))
    })
    .await;
    (id, connection)
}

async fn locks(site: &Site) -> Vec<String> {
    site.run("ls --json --same-host").await.exits(0).column("state")
}

async fn a_stalled_upload_is_seen_kept_freed_and_resumed(peer: Peer, site: &Site) {
    let (id, connection) = stalled_upload(&peer, site).await;
    let lock = site.run("ls --json --same-host --uploads").await.record("artifact");
    assert_eq!(
        [&lock["id"], &lock["state"], &lock["upload"]["file_name"]],
        [id.as_str(), "held", "report.pdf"]
    );
    assert_eq!(lock["pid"], peer.pid());
    let url = peer.url(id.as_str());
    site.run(&format!("show {url} --same-host --observe 1s"))
        .await
        .on_stdout("no bytes have reached the store");

    if site.backend == Backend::Fcntl {
        // This makes the server drop its own kernel lock, while the first PATCH goes on.
        assert_refused(&peer, site, &id).await;
        site.run("ls").await.on_stdout("the upload's data is locked by pid");
    }
    site.run("sweep --lock-age 0s --same-host").await.exits(0).on_stdout("Removed 0");
    assert_eq!(locks(site).await, ["held"]);

    let release = format!("release {url} --same-host --yes --json");
    let released = if site.backend == Backend::Tusd {
        site.run(&release).await
    } else {
        // 1.0.0-3.0 knows no stop signal. It lets go when the connection ends.
        site.run(&format!("{release} --wait 2s")).await.exits(3).on_stderr("before 1.0.0-3.2");
        let waiting = site.tuslock(&release).start();
        eventually("the signal", async || site.has(&format!("{id}.stop")).await).await;
        drop(connection);
        waiting.finish().await
    };
    assert_eq!(released.exits(0).record("release")["outcome"], "released");
    // Java gives up its kernel lock a moment before it removes the file.
    eventually("no lock file", async || locks(site).await.is_empty()).await;
    assert!(peer.resume(&id).await > LENGTH / 4, "the bytes from before the stall were kept");
}

async fn a_sweep_clears_what_a_killed_server_left(peer: Peer, site: &Site) {
    let (id, _connection) = stalled_upload(&peer, site).await;
    peer.kill().await;
    // In a container, the last bytes leave a doubt about a dead pid for some seconds.
    eventually("a free lock", async || locks(site).await == ["free"]).await;
    let swept = site.run("sweep --json --lock-age 0s --same-host").await.exits(0);
    assert_eq!(
        (swept.column("id"), swept.column("outcome")),
        (vec![id.to_string()], vec!["removed".into()])
    );
    assert_eq!(locks(site).await, [""; 0]);
    assert_eq!(site.run(&format!("show {id} --json")).await.record("upload")["length"], LENGTH);
}

async fn our_lock_keeps_the_server_out(peer: Peer, site: &Site) {
    let id = peer.create().await;
    let guard = site.lock(&id).await;
    assert_refused(&peer, site, &id).await;
    if site.backend == Backend::Tusd {
        in_time(guard.stop_requested()).await;
    }
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    assert_eq!(peer.resume(&id).await, 0);
}

async fn a_hold_keeps_the_server_out_until_it_ends(peer: Peer, site: &Site) {
    let id = peer.create().await;
    let modes: &[_] =
        if site.backend == Backend::Tusd { &["write"] } else { &["read", "option", "write"] };
    for mode in modes {
        let holder = Holder::start(site, &format!("{id} --mode {mode} --same-host")).await;
        assert_refused(&peer, site, &id).await;
        let ran = holder.end().await.exits(0);
        assert_eq!(ran.stderr.contains("A client is asking"), site.backend == Backend::Tusd);
    }
    assert_eq!(peer.resume(&id).await, 0);
}

/// tusd asks for release and waits 20 s before it refuses. Java servers before 1.0.0-3.2 refuse
/// with an empty 200, where a PATCH that is served gets 204.
async fn assert_refused(peer: &Peer, site: &Site, id: &UploadId) {
    let (status, body) = peer.knock(id).await;
    match site.backend {
        Backend::Tusd => assert!(body.contains("ERR_LOCK_TIMEOUT"), "{status} {body}"),
        _ => assert_eq!((status, body.as_str()), (200, "")),
    }
}
