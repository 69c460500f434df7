//! `release --server` frees an upload on a server that has no stop signal.

use std::fs;

use tokio::io::AsyncWriteExt;

use super::{servers, tusds_on_a_bucket};
use crate::support::client::{Patch, status};
use crate::support::peer::{LENGTH, Launch, Peer, file};
use crate::support::proxy::{Fault, Proxy};
use crate::support::{Backend, Site, eventually, shell, tuslock};

/// Writes a config file whose default store is `store`, with these `peers`. Returns its flag.
fn config(site: &Site, store: &str, peers: &[Peer]) -> String {
    let urls = Vec::from_iter(peers.iter().map(|peer| peer.url("")));
    let path = site.scratch("config.toml");
    fs::write(&path, format!("default = 'prod'\n[stores.prod]\n{store}\nservers = {urls:?}"))
        .unwrap();
    format!("--config {}", path.display())
}

async fn next(id: &str, config: &str) -> String {
    let shown = tuslock(&format!("show {id} --json {config}")).run().await.exits(0);
    shown.record("diagnosis")["next"].as_str().unwrap().into()
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn a_head_reaches_the_tusd_peer_on_minio_that_has_the_upload() {
    let (site, peers) = tusds_on_a_bucket().await;
    let id = peers[1].create().await;
    let mut silent = peers[1].begin_patch(&id).await;
    silent.write_all(&file()[..3000]).await.unwrap();
    eventually("the lock", async || peers[1].log().contains("ChunkWriteStart")).await;
    let store = format!("address = 's3://{}'\nendpoint = '{}'", site.bucket(), site.url());
    let config = config(&site, &store, &peers);
    let release = |flags: &str| tuslock(&format!("release --json {config} {flags}")).run();

    release(id.as_str()).await.exits(4).on_stdout("may be moving");
    let planned = release(&format!("{id} --dry-run --yes")).await.exits(0);
    assert_eq!(planned.record("release")["outcome"], "would-ask");
    assert!(!peers[1].log().contains("method=HEAD"));
    release("0123456789abcdef").await.exits(2).on_stderr("there is no upload");

    let next = next(id.as_str(), &config).await;
    let asked = shell(&format!("{next} --yes --json")).run().await.exits(0);
    assert_eq!(asked.record("release")["outcome"], "asked");
    assert_eq!([&asked.record("summary")["asked"], &asked.record("summary")["released"]], [1, 0]);
    assert_eq!(status(&mut silent).await, Some(400));
    assert_eq!(peers[0].offset(&id).await, 3000);

    let wrong_path = format!("{id} --yes --server {}other/", peers[0].url(""));
    release(&wrong_path).await.exits(3).on_stdout("does not know the upload");
    let one_is_down = format!("{id} --yes {} --server http://127.0.0.1:9/files", servers(&peers));
    release(&one_is_down).await.exits(1).on_stdout("127.0.0.1:9");

    assert_eq!(peers[0].patch(&id, 3000).await, 204);
    assert_eq!(peers[0].offset(&id).await, LENGTH);
    release(id.as_str()).await.exits(4).on_stdout("not-confirmed");
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_head_frees_the_silent_client_of_a_node_peer_and_spares_a_moving_one() {
    let site = Site::new(Backend::Tusd).await;
    let folder = site.path("locks").display().to_string();
    let site = site.with_address(folder);
    let peers = [Launch::default().node(&site).await, Launch::default().node(&site).await];
    let silent = Patch::silent(&peers[1], &site).await;
    let moving = Patch::begin(&peers[1], &site).await.keep_moving();

    let refused = site.run(&format!("release {} {}", moving.id, servers(&peers))).await;
    refused.exits(4).on_stderr("is moving").on_stderr(&peers[1].url(""));
    site.wait_for_verdict(silent.id.as_str(), "stalled").await;
    let missed = site.run(&format!("release {} {}", silent.id, servers(&peers[..1]))).await;
    missed.exits(3).on_stderr("still has the upload");

    let next =
        next(silent.id.as_str(), &config(&site, &format!("address = {:?}", site.address), &peers))
            .await;
    assert!(!next.contains("--disconnect"), "{next}");
    shell(&next).run().await.exits(0).on_stdout("released");
    assert_eq!(peers[0].patch(&silent.id, peers[0].offset(&silent.id).await).await, 204);
    assert_eq!(moving.finish().await, Some(204));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tusd_peer_that_obeys_stop_signals_gets_no_request() {
    let (site, mock) = (Site::new(Backend::Tusd).await, Proxy::mock(|_| Fault::Reset).await);
    let peer = Peer::start(&site).await;
    let patch = Patch::silent(&peer, &site).await;
    let ran = site.run(&format!("release {} --yes --server {}", patch.id, mock.endpoint)).await;
    ran.exits(0).on_stdout("released").on_stderr("no server is contacted");
    assert_eq!(mock.count(|_| true), 0);
}
