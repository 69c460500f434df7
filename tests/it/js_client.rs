//! The real tus-js-client, whose network stalls half way through an upload.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{self, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tuslock::lock::UploadId;

use crate::support::peer::{LENGTH, Peer, file};
use crate::support::{Backend, Running, Site, setting, shell};

/// Starts a relay to `peer`. The first connection that brings half of the file loses all bytes
/// after that. Its client still hears what the server says, and when the server hangs up.
async fn network_that_stalls_once(peer: &Peer) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let upstream = peer.address.clone();
    let has_stalled = Arc::new(AtomicBool::new(false));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&upstream).await.unwrap();
            tokio::spawn(relay(client, server, has_stalled.clone()));
        }
    });
    address
}

async fn relay(mut client: TcpStream, mut server: TcpStream, has_stalled: Arc<AtomicBool>) {
    const HALF: u64 = LENGTH as u64 / 2;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let upstream = async {
        let sent = io::copy(&mut (&mut from_client).take(HALF), &mut to_server).await?;
        if sent == HALF && !has_stalled.swap(true, Ordering::Relaxed) {
            return io::copy(&mut from_client, &mut io::sink()).await;
        }
        io::copy(&mut from_client, &mut to_server).await
    };
    tokio::select! {
        _ = upstream => {}
        _ = io::copy(&mut from_server, &mut to_client) => {}
    }
}

async fn stalled_client(peer: &Peer, site: &Site) -> (UploadId, Running) {
    let network = network_that_stalls_once(peer).await;
    let path = site.scratch("report.pdf");
    fs::write(&path, file()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/js/upload.js");
    let command = format!("exec node {script} http://{network}/files {}", path.display());
    let mut client = shell(&command).env("NODE_PATH", setting("TUSLOCK_TEST_JS")).start();
    let url = client.read_line().await;
    let id = UploadId::new(url.rsplit('/').next().unwrap()).unwrap();
    site.wait_for_verdict(id.as_str(), "stalled").await;
    (id, client)
}

async fn finishes_by_itself_after_next(backend: Backend) {
    let site = Site::new(backend).await;
    let peer = Peer::start(&site).await;
    let (id, client) = stalled_client(&peer, &site).await;
    let diagnosis = site.diagnosis(id.as_str()).await;
    let next = diagnosis["next"].as_str().unwrap_or_else(|| panic!("{diagnosis}"));
    shell(&format!("{next} --yes")).run().await.exits(0);
    client.finish().await.exits(0);
    peer.assert_whole(&id).await;
}

#[tokio::test]
#[ignore = "needs root, node and a tus server: tests/run"]
async fn as_root_it_finishes_after_next_on_a_tusd_peer() {
    finishes_by_itself_after_next(Backend::Tusd).await;
}

#[tokio::test]
#[ignore = "needs root, node and a tus server: tests/run"]
async fn as_root_it_finishes_after_next_on_a_java_peer() {
    finishes_by_itself_after_next(Backend::Fcntl).await;
}

#[tokio::test]
#[ignore = "needs root, node and a tus server: tests/run"]
async fn as_root_it_finishes_after_next_on_a_tuspy_peer() {
    finishes_by_itself_after_next(Backend::Tuspy).await;
}

#[tokio::test]
#[ignore = "needs node and a tus server: tests/run"]
async fn it_gives_up_after_a_signal_to_a_tusd_peer_as_release_warns() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let (id, client) = stalled_client(&peer, &site).await;
    site.run(&format!("release {id}")).await.exits(0).on_stderr("tus-js-client then gives up");
    client.finish().await.exits(1).on_stderr("response code: 400");
}
