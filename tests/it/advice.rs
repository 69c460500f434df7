//! Each server is stalled, crashed and wedged in every way that we know. The operator then runs
//! only what `Next` prints, until the client resumes to the right bytes.

use std::collections::HashSet;
use std::fs;
use std::time::Instant;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use crate::disconnect::dress_as_2x;
use crate::harm::idle_download;
use crate::support::client::{PROMPTLY, Patch};
use crate::support::peer::{IN_A_CONTAINER, Launch, Peer};
use crate::support::{Backend, Site, eventually, now, secs, shell};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    SilentClient,
    SilentBehindNginx,
    SilentAfterItsHead,
    /// A second request makes Java 1.x drop its own lock.
    SilentAndRetried,
    SilentDespiteASignal,
    SilentOn2x,
    LockDeletedByHand,
    IdleDownload,
    Killed,
    KilledOn2x,
    KilledAndPidReused,
    Stopped,
    FolderInTheLocksPlace,
}

use Mishap::*;

/// The client's side of a stuck upload.
struct Stuck {
    id: UploadId,
    _connection: Option<TcpStream>,
}

/// Follows the advice to its end, and returns the last verdict. `flags` are the operator's.
async fn follow_next(site: &Site, id: &UploadId, flags: &str) -> Value {
    let show = format!("{id} {flags}");
    let mut diagnosis = site.diagnosis(&show).await;
    let mut remedies = HashSet::new();
    for _ in 0..10 {
        let Some(next) = diagnosis["next"].as_str() else { return diagnosis };
        if next.starts_with("tuslock show") {
            diagnosis = shell(&format!("{next} --json")).run().await.exits(0).record("diagnosis");
            assert_ne!(diagnosis["next"].as_str().unwrap_or("").split(' ').nth(1), Some("show"));
            continue;
        }
        assert!(remedies.insert(next.to_owned()), "the advice goes round in a circle: {diagnosis}");
        let yes = if next.starts_with("tuslock") { "--yes" } else { "" };
        shell(&format!("{next} {yes}")).run().await.exits(0);
        diagnosis = site.diagnosis(&show).await;
    }
    panic!("the advice does not end: {diagnosis}");
}

async fn silent_after_its_head(peer: &Peer, site: &Site) -> Stuck {
    for _ in 0..20 {
        let id = peer.create().await;
        sleep(secs(1)).await;
        let started = Instant::now();
        let connection = peer.begin_patch(&id).await;
        eventually("the lock", async || site.path(site.lock_name(&id)).exists()).await;
        if started.elapsed() < PROMPTLY {
            return Stuck { id, _connection: Some(connection) };
        }
    }
    panic!("the server never took a lock within {PROMPTLY:?} of a request's head");
}

/// Brings about a mishap that the server lives through.
async fn wedge(mishap: Mishap, peer: &Peer, site: &Site) -> Stuck {
    match mishap {
        SilentAfterItsHead => return silent_after_its_head(peer, site).await,
        IdleDownload => {
            let (id, connection) = idle_download(peer, site).await;
            return Stuck { id, _connection: Some(connection) };
        }
        FolderInTheLocksPlace => {
            let id = peer.create().await;
            fs::create_dir(site.path(site.lock_name(&id))).unwrap();
            return Stuck { id, _connection: None };
        }
        _ => {}
    }
    let Patch { id, connection, .. } = Patch::silent(peer, site).await;
    match mishap {
        SilentAndRetried => assert_eq!(peer.knock(&id).await.0, 200),
        SilentDespiteASignal => site.plant_stop(&id).await,
        SilentOn2x => dress_as_2x(peer, site, &id).await,
        LockDeletedByHand => site.destroy_lock(&id).await,
        _ => {}
    }
    Stuck { id, _connection: Some(connection) }
}

async fn recover(mishap: Mishap, peer: &Peer, site: &Site, id: &UploadId, flags: &str) {
    let last = follow_next(site, id, flags).await;
    if last["verdict"] == "holder-dead" {
        site.wait_for_verdict(id.as_str(), "not-locked").await;
    } else {
        assert_eq!(last["verdict"], "not-locked", "{mishap:?}: {last}");
    }
    if mishap == IdleDownload {
        assert_eq!(peer.offset(id).await as u64, site.data_path(id).metadata().unwrap().len());
        return;
    }
    if matches!(mishap, SilentOn2x | LockDeletedByHand) {
        peer.wait_for_the_offset(site, id).await;
    }
    // After a crash, Java's first PATCH fails and mends the offset.
    if matches!(mishap, Killed | KilledOn2x) && site.backend != Backend::Tusd {
        assert_eq!(peer.patch(id, peer.offset(id).await).await, 500);
    }
    peer.resume(id).await;
}

async fn start(launch: &Launch<'_>, site: &Site) -> Peer {
    if site.backend == Backend::Tusd { launch.tusd(site).await } else { launch.java(site).await }
}

/// One server has all these at once.
async fn lives_through(mishaps: &[Mishap], backend: Backend, under: &str, flags: &str) {
    let site = Site::new(backend).await;
    let server = start(&Launch { under, ..Launch::default() }, &site).await;
    let nginx = server.behind_nginx(&site).await;
    let one_at_a_time = Mutex::new(());
    let stories = mishaps.iter().map(async |&mishap| {
        let peer = if mishap == SilentBehindNginx { &nginx } else { &server };
        let turn = one_at_a_time.lock().await;
        let stuck = wedge(mishap, peer, &site).await;
        sleep(secs(1)).await;
        drop(turn);
        recover(mishap, peer, &site, &stuck.id, flags).await;
    });
    join_all(stories).await;
}

async fn suffers(mishap: Mishap, backend: Backend, under: &str, flags: &str) {
    let site = Site::new(backend).await;
    let launch = Launch { under, ..Launch::default() };
    let server = start(&launch, &site).await;
    let stuck = wedge(SilentClient, &server, &site).await;
    let id = &stuck.id;
    if mishap == Stopped {
        server.signal(Signal::SIGSTOP);
        return recover(mishap, &server, &site, id, flags).await;
    }
    server.kill().await;
    let stranger = Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    if mishap == KilledAndPidReused {
        site.raw.put(&site.lock_name(id), format!("{}\n", stranger.id().unwrap())).await;
        site.backdate("locks", secs(600));
    }
    if mishap == KilledOn2x {
        let lease = serde_json::json!({"holderId": "h1", "expiresAt": now() + secs(20)});
        site.raw.put(&format!("locks/{id}.lock/lease.json"), lease.to_string()).await;
    }
    recover(mishap, &start(&launch, &site).await, &site, id, flags).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_next_frees_every_upload_of_a_java_peer_with_nginx() {
    let mishaps = [
        SilentClient,
        SilentBehindNginx,
        SilentAfterItsHead,
        SilentAndRetried,
        SilentDespiteASignal,
        SilentOn2x,
        LockDeletedByHand,
        FolderInTheLocksPlace,
    ];
    let fatal = [Killed, KilledOn2x, Stopped].map(|it| suffers(it, Backend::Fcntl, "", ""));
    tokio::join!(lives_through(&mishaps, Backend::Fcntl, "", ""), join_all(fatal));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_next_frees_every_upload_of_a_tusd_peer_with_nginx() {
    let mishaps =
        [SilentClient, SilentBehindNginx, SilentAfterItsHead, LockDeletedByHand, IdleDownload];
    let places =
        [("", ""), ("", "--same-host"), (IN_A_CONTAINER, ""), (IN_A_CONTAINER, "--same-host")];
    let stories = places.map(async |(under, flags)| {
        let fatal = [Killed, KilledAndPidReused, Stopped]
            .map(|it| suffers(it, Backend::Tusd, under, flags));
        tokio::join!(lives_through(&mishaps, Backend::Tusd, under, flags), join_all(fatal));
    });
    join_all(stories).await;
}
