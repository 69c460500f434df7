//! Each server gets the right verdict as a sound pair and as an unsound one, directly and behind
//! nginx. `TUSLOCK_LIVE_ROUNDS=10` repeats each run.

use std::fs;

use futures::future::join_all;

use super::{simulate, tusds_on_a_bucket, violations};
use crate::support::peer::{Launch, Peer};
use crate::support::{Backend, Ran, Site};

/// nginx ends a silent client's request after this time.
const READ_TIMEOUT: (&str, &str) = ("client_body_timeout 10m", "client_body_timeout 8s");
const BUFFERING: (&str, &str) = ("proxy_request_buffering off", "proxy_request_buffering on");

async fn behind_nginx(peers: &[Peer], site: &Site, edit: (&str, &str)) -> Vec<Peer> {
    join_all(peers.iter().map(|peer| peer.behind_nginx_with(site, edit))).await
}

fn rounds() -> usize {
    std::env::var("TUSLOCK_LIVE_ROUNDS").map_or(1, |it| it.parse().unwrap())
}

/// Runs the scenarios once. No run may leave a scratch upload.
async fn run(peers: &[Peer], flags: &str) -> Ran {
    let ran = simulate(peers, &format!("--json {flags}")).run().await;
    assert_eq!(ran.stderr, "", "{ran:#?}");
    ran
}

/// Runs the scenarios in each round, and checks each run with `check`.
async fn each_run(peers: &[Peer], flags: &str, check: impl Fn(Ran)) {
    for _ in 0..rounds() {
        check(run(peers, flags).await);
    }
}

async fn assert_sound(peers: &[Peer], server: &str) {
    for _ in 0..rounds() {
        let mut ran = run(peers, "").await;
        // On a busy machine, Java 1.x now and then really lets two requests of a stampede write.
        if server == "tus-java-server" && ran.code == Some(5) {
            ran.on_stdout("With version 1.x");
            ran = run(peers, "").await;
        }
        let summary = ran.exits(0).record("summary");
        assert_eq!(summary["server"], server);
        assert_eq!([&summary["overlaps"], &summary["wrong_offsets"]], [0, 0], "{summary}");
        assert_eq!(summary["buffering_proxy"], false);
        assert_eq!(summary["notes"].to_string().contains("1.x"), server == "tus-java-server");
        assert!(summary["handover_ms"]["max"].is_u64(), "{summary}");
    }
}

async fn assert_overlap(peers: &[Peer], remedy: &str) {
    each_run(peers, "", |ran| {
        let ran = ran.exits(5).on_stdout(remedy);
        assert!(violations(&ran).contains(&"overlap".into()), "{ran:#?}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn two_of_tusd_peer_on_one_folder_are_sound_with_and_without_nginx() {
    let site = Site::new(Backend::Tusd).await;
    let peers = [Peer::start(&site).await, Peer::start(&site).await];
    let proxies = behind_nginx(&peers, &site, ("", "")).await;
    tokio::join!(assert_sound(&peers, "tusd"), assert_sound(&proxies, "tusd"));
    assert_eq!(site.names_now(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs MinIO, nginx and a tus server: tests/run"]
async fn two_of_tusd_peer_on_minio_overlap_with_and_without_nginx() {
    let (site, peers) = tusds_on_a_bucket().await;
    let proxies = behind_nginx(&peers, &site, ("", "")).await;
    tokio::join!(assert_overlap(&peers, "own memory"), assert_overlap(&proxies, "own memory"));
    for scenario in ["resume", "stampede"] {
        simulate(&peers, &format!("--scenario {scenario}")).run().await.exits(5).on_stdout("FAIL");
    }
    assert_eq!(site.raw.snapshot().await.len() + site.raw.multiparts().await.len(), 0);

    let alone = simulate(&peers[..1], "").run().await.exits(0);
    alone.on_stdout("PASS").on_stdout("load balancer");
}

#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn two_of_java_peer_on_one_folder_are_sound_with_and_without_nginx() {
    let site = Site::new(Backend::Fcntl).await;
    let launch = Launch { flags: "5000", ..Launch::default() };
    let peers = <[_; 2]>::from(tokio::join!(launch.java(&site), launch.java(&site)));
    let proxies = behind_nginx(&peers, &site, ("", "")).await;
    tokio::join!(
        assert_sound(&peers, "tus-java-server"),
        assert_sound(&proxies, "tus-java-server")
    );
    assert_eq!(fs::read_dir(site.path("uploads")).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn two_of_java_peer_on_two_folders_fail_with_and_without_nginx() {
    let sites = [Site::new(Backend::Fcntl).await, Site::new(Backend::Fcntl).await];
    let peers = join_all(sites.iter().map(Peer::start)).await;
    for peers in [&peers, &behind_nginx(&peers, &sites[0], ("", "")).await] {
        each_run(peers, "", |ran| {
            let ran = ran.exits(5).on_stdout("do not share their uploads");
            assert_eq!(violations(&ran), ["failed-resume"]);
        })
        .await;
    }
    for site in sites {
        assert_eq!(fs::read_dir(site.path("uploads")).unwrap().count(), 0);
    }
}

/// tuspyserver excludes a second writer, but only a proxy ends its silent client.
#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn two_of_tuspy_peer_on_one_folder_are_sound_only_behind_nginx() {
    let site = Site::new(Backend::Tuspy).await;
    let peers = [Peer::start(&site).await, Peer::start(&site).await];
    assert_sound(&behind_nginx(&peers, &site, READ_TIMEOUT).await, "tuspyserver").await;
    each_run(&peers, "--wait 2s", |ran| {
        let ran = ran.exits(5).on_stdout("a proxy with a read timeout");
        assert_eq!(violations(&ran), ["failed-resume"]);
    })
    .await;
}

/// Each replica has its own `.locks`, as if a pod had mounted an empty volume there.
#[tokio::test]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_two_of_tuspy_peer_with_their_own_locks_overlap_with_and_without_nginx() {
    let site = Site::new(Backend::Tuspy).await;
    let mount = format!("mount -t tmpfs own {}", site.path("uploads/.locks").display());
    let under = format!("env unshare --mount sh -ec '{mount}; exec \"$@\"' sh");
    let launch = Launch { under: &under, ..Launch::default() };
    let peers = [launch.tuspy(&site).await, launch.tuspy(&site).await];
    assert_overlap(&peers, ".locks").await;
    assert_overlap(&behind_nginx(&peers, &site, READ_TIMEOUT).await, ".locks").await;
}

#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn two_of_node_peer_are_sound_only_with_a_shared_locker_with_and_without_nginx() {
    for flags in ["locked", ""] {
        let site = Site::new(Backend::Tusd).await;
        let launch = Launch { flags, ..Launch::default() };
        let peers = [launch.node(&site).await, launch.node(&site).await];
        let proxies = behind_nginx(&peers, &site, ("", "")).await;
        if flags.is_empty() {
            tokio::join!(assert_overlap(&peers, "locker"), assert_overlap(&proxies, "locker"));
        } else {
            tokio::join!(assert_sound(&peers, "node"), assert_sound(&proxies, "node"));
        }
        assert_eq!(site.names_now(), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs nginx and a tus server: tests/run"]
async fn nginx_that_buffers_the_requests_of_a_tusd_peer_is_noticed() {
    let site = Site::new(Backend::Tusd).await;
    let peers = [Peer::start(&site).await, Peer::start(&site).await];
    let proxies = behind_nginx(&peers, &site, BUFFERING).await;
    let ran = simulate(&proxies, "--scenario resume").run().await.exits(0);
    let ran = ran.on_stdout("does not prove");
    assert!(!ran.on_stdout("proxy_request_buffering").stdout.contains("resumed within"));
}
