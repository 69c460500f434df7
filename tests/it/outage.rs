//! `release --disconnect` when many clients fall silent together, and when a stranger is among them.

use std::collections::BTreeSet;
use std::fs;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use crate::support::client::{Patch, status, whole_reply};
use crate::support::peer::{LENGTH, Peer, file};
use crate::support::{Backend, Site, eventually, secs, shell};

with_each_peer!(
    as_root_an_outage_on_kept_alive_connections_spares_an_idle_one,
    as_root_a_stranger_is_spared_when_the_client_is_heard_after_its_last_byte
);

const FREE_ALL: &str = "release --stalled-for 10s --disconnect --yes";

async fn wait_for_stalls(site: &Site, count: usize) {
    let stalled = async || site.run("ls --stalled-for 10s --json").await.records("artifact").len();
    eventually("the stalls", async || stalled().await == count).await;
}

async fn fall_silent_together(peer: &Peer, site: &Site, count: usize) -> Vec<Patch> {
    let mut patches = Vec::new();
    for _ in 0..count {
        patches.push(Patch::begin(peer, site).await);
    }
    join_all(patches.iter_mut().map(|patch| patch.send(100))).await;
    patches
}

fn texts(records: &[Value], field: &str) -> BTreeSet<String> {
    records.iter().filter_map(|record| record[field].as_str().map(Into::into)).collect()
}

async fn one_run_frees_forty_among_twenty_that_move(is_behind_nginx: bool) {
    let site = Site::new(Backend::Fcntl).await;
    let java = Peer::start(&site).await;
    let nginx = java.behind_nginx(&site).await;
    let front = if is_behind_nginx { &nginx } else { &java };
    let mut moving = Vec::new();
    for _ in 0..20 {
        moving.push(Patch::begin(front, &site).await.keep_moving());
    }
    let silent = fall_silent_together(front, &site, 40).await;
    wait_for_stalls(&site, 40).await;

    let log = site.scratch("audit.log");
    let ran = site.run(&format!("{FREE_ALL} --json --audit-log {}", log.display())).await.exits(0);
    let records = ran.records("release");
    assert_eq!(texts(&records, "id"), silent.iter().map(|it| it.id.to_string()).collect());
    assert_eq!(texts(&records, "outcome"), ["disconnected".into()].into());
    let peers = texts(&records, "peer");
    assert_eq!(peers.len(), 40);
    let log = fs::read_to_string(log).unwrap();
    let log: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(texts(&log, "peer"), peers);
    if !is_behind_nginx {
        let clients = silent.iter().map(|it| it.connection.local_addr().unwrap().to_string());
        assert_eq!(peers, clients.collect());
    }

    for patch in &silent {
        assert!(front.resume(&patch.id).await > LENGTH / 4);
    }
    for upload in moving {
        let id = upload.id.clone();
        assert_eq!(upload.finish().await, Some(204));
        java.assert_whole(&id).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_java_peer_loses_forty_silent_clients_and_no_other_without_nginx() {
    one_run_frees_forty_among_twenty_that_move(false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_java_peer_loses_forty_silent_clients_and_no_other_behind_nginx() {
    one_run_frees_forty_among_twenty_that_move(true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_next_frees_more_uploads_of_a_tusd_peer_than_are_polled_at_once() {
    let site = Site::new(Backend::Tusd).await;
    let tusd = Peer::start(&site).await;
    let mut silent = fall_silent_together(&tusd, &site, 300).await;
    wait_for_stalls(&site, 300).await;

    let one = site.run(&format!("release {} --disconnect --yes", silent[0].id)).await;
    let one = one.fails(3, "fell silent together").on_stderr("--stalled-for 10s --disconnect");
    assert_eq!(one.stderr.matches("127.0.0.1:").count(), 3);

    let diagnosis = site.diagnosis(silent[0].id.as_str()).await;
    let ran = shell(&format!("{} --yes", diagnosis["next"].as_str().unwrap())).run().await.exits(0);
    assert_eq!(ran.stdout.lines().count(), 301);
    assert!(ran.stdout.ends_with("300 uploads: 300 disconnected\n"), "{}", ran.stdout);
    assert!(ran.stdout.lines().all(|line| line.len() < 80), "{}", ran.stdout);
    for patch in &mut silent {
        assert_eq!(status(&mut patch.connection).await, None, "a signal would have brought a 400");
    }
}

async fn as_root_an_outage_on_kept_alive_connections_spares_an_idle_one(peer: Peer, site: &Site) {
    const CHUNK: usize = 50_000;
    let mut clients = Vec::new();
    for _ in 0..11 {
        let id = peer.create().await;
        let mut connection = peer.begin_patch_at(&id, 0, CHUNK).await;
        connection.write_all(&file()[..CHUNK]).await.unwrap();
        assert_eq!(whole_reply(&mut connection).await, Some(204));
        clients.push((id, connection));
    }
    let begin_second_chunk = async |(id, connection): &mut (UploadId, TcpStream), bytes| {
        let head = peer.head_of_patch(id, CHUNK, &format!("Content-Length: {CHUNK}"));
        connection.write_all(&[head.as_bytes(), &file()[CHUNK..][..bytes]].concat()).await.unwrap();
    };
    let mut idle = clients.pop().unwrap();
    // A connection that was answered just as the others stalled could be one of theirs.
    sleep(secs(1)).await;
    for client in &mut clients {
        begin_second_chunk(client, 9000).await;
    }
    wait_for_stalls(site, 10).await;

    site.run(FREE_ALL).await.exits(0).on_stdout("10 uploads: 10 disconnected");
    begin_second_chunk(&mut idle, CHUNK).await;
    assert_eq!(status(&mut idle.1).await, Some(204));
}

/// A request that is no upload, has brought more bytes than the upload, and waits for its last ones.
async fn half_a_request(peer: &Peer) -> TcpStream {
    let mut connection = TcpStream::connect(&peer.address).await.unwrap();
    let start = format!("OPTIONS /files/ HTTP/1.1\r\nHost: tus\r\nX-Pad: {}", "x".repeat(2000));
    connection.write_all(start.as_bytes()).await.unwrap();
    connection
}

/// While the stranger waits, no connection may be ended. Once it has its answer, the upload is freed.
async fn assert_freed_only_after(mut stranger: TcpStream, site: &Site, id: &UploadId) {
    site.wait_for_verdict(id.as_str(), "stalled").await;
    let release = format!("release {id} --disconnect --yes --wait 0s --json");
    let ran = site.run(&release).await.exits(3).on_stderr("a request that is no upload");
    assert_eq!(ran.record("release")["outcome"], "not-disconnected");
    if site.backend == Backend::Tusd {
        let cost = "tus-js-client then gives up";
        ran.on_stderr(cost);
        let diagnosis = site.diagnosis(id.as_str()).await;
        assert!(diagnosis["message"].as_str().unwrap().contains(cost), "{diagnosis}");
        assert!(!diagnosis["next"].as_str().unwrap().contains("--disconnect"), "{diagnosis}");
    }

    stranger.write_all(b"\r\nConnection: close\r\n\r\n").await.unwrap();
    assert!(status(&mut stranger).await.is_some(), "the stranger's connection was ended");
    drop(stranger);
    assert_eq!(site.run(&release).await.exits(0).record("release")["outcome"], "disconnected");
}

/// The server writes the upload's last bytes two seconds late, just as a stranger falls silent.
async fn a_stranger_is_spared_after_a_busy_moment(backend: Backend) {
    let site = Site::new(backend).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let mut client = peer.begin_patch(&id).await;
    client.write_all(&file()[..100]).await.unwrap();
    eventually("bytes on disk", async || site.data_path(&id).metadata().unwrap().len() == 100)
        .await;

    peer.signal(Signal::SIGSTOP);
    client.write_all(&file()[100..200]).await.unwrap();
    sleep(secs(2)).await;
    let stranger = half_a_request(&peer).await;
    peer.signal(Signal::SIGCONT);
    assert_freed_only_after(stranger, &site, &id).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_stranger_is_spared_after_a_busy_moment_of_a_tuspy_peer() {
    a_stranger_is_spared_after_a_busy_moment(Backend::Tuspy).await;
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_stranger_is_spared_after_a_busy_moment_of_a_java_peer() {
    a_stranger_is_spared_after_a_busy_moment(Backend::Fcntl).await;
}

async fn as_root_a_stranger_is_spared_when_the_client_is_heard_after_its_last_byte(
    peer: Peer,
    site: &Site,
) {
    let id = peer.create().await;
    let mut client = peer.begin_patch_with(&id, "Transfer-Encoding: chunked").await;
    eventually("the lock", async || site.path(site.lock_name(&id)).exists()).await;
    client.write_all(&[b"64\r\n", &file()[..100], b"\r\n"].concat()).await.unwrap();
    let stranger = half_a_request(&peer).await;
    sleep(secs(2)).await;
    client.write_all(b"6").await.unwrap();
    assert_freed_only_after(stranger, site, &id).await;
}
