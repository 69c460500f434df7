//! What is no stall: a hook, a download, a moving upload, a full volume.

use std::fs::{self, File};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tuslock::lock::UploadId;

use crate::support::client::{Patch, status};
use crate::support::peer::{Launch, Peer};
use crate::support::terminal::Terminal;
use crate::support::{Backend, Site, eventually, id, now, secs};

on_backends!([minio, azurite]: in_the_cloud_neither_stalls_nor_connections_can_be_seen);

/// Starts the download of a complete upload that no socket's buffer holds, and reads none of it.
pub async fn idle_download(peer: &Peer, site: &Site) -> (UploadId, TcpStream) {
    const LENGTH: u64 = 256 << 20;
    let id = peer.create_with(&[("Upload-Length", &LENGTH.to_string())]).await;
    let data = site.data_path(&id);
    File::options().write(true).open(&data).unwrap().set_len(LENGTH).unwrap();
    let mut connection = TcpStream::connect(&peer.address).await.unwrap();
    let get = format!("GET /files/{id} HTTP/1.1\r\nHost: tus\r\n\r\n");
    connection.write_all(get.as_bytes()).await.unwrap();
    assert_eq!(status(&mut connection).await, Some(200));
    (id, connection)
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_a_running_hook_is_processing_and_is_not_interrupted() {
    let site = Site::new(Backend::Tusd).await;
    let hooks = [
        (
            "pre-finish",
            "touch ../began; while [ -d ../hooks ] && [ ! -e ../go ]; do sleep 0.1; done",
        ),
        ("post-finish", "touch ../finished"),
    ];
    let peer = Launch { hooks: &hooks, ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    let operator = async {
        eventually("the hook", async || site.scratch("began").exists()).await;
        site.backdate(site.data_path(&id), secs(600));
        for (flags, verdict) in [("", "processing"), ("--other-hosts", "unknown")] {
            let diagnosis = site.diagnosis(&format!("{id} {flags}")).await;
            assert_eq!(
                (diagnosis["verdict"].as_str(), diagnosis["next"].as_str()),
                (Some(verdict), None)
            );
            site.run(&format!("release {id} {flags}")).await.fails(4, "post-finish never runs");
            let planned = site.run(&format!("release {id} --yes --dry-run {flags}")).await;
            planned.exits(0).on_stderr("post-finish never runs");
        }
        site.run("release --stalled-for 1ms --force --yes").await.exits(0).on_stdout("No upload");
        fs::write(site.scratch("go"), "").unwrap();
    };
    assert_eq!(tokio::join!(peer.patch(&id, 0), operator).0, 204);
    eventually("post-finish", async || site.scratch("finished").exists()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tmux and a tus server: tests/run"]
async fn in_tmux_release_asks_before_it_interrupts_a_moving_upload_of_a_tusd_peer() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let moving = Patch::begin(&peer, &site).await.keep_moving();
    let terminal = Terminal::open(&site, 200);
    let release = format!("tuslock release {}; echo exit=$?", moving.id);
    let screen = terminal.press(&[&release, "Enter"], "Interrupt 1 upload?").await;
    assert!(screen.contains("tus-js-client then gives up"), "{screen}");
    terminal.press(&["Enter"], "exit=4").await;
    assert_eq!(moving.finish().await, Some(204));

    // A script must say yes in advance.
    let moving = Patch::begin(&peer, &site).await.keep_moving();
    site.run(&format!("release {} --yes", moving.id)).await.exits(0).on_stderr("is moving");
    assert_ne!(moving.finish().await, Some(204));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_a_download_is_named_with_no_word_of_another_server() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Launch { flags: "-acquire-lock-timeout 1s", ..Launch::default() }.tusd(&site).await;
    let (id, _connection) = idle_download(&peer, &site).await;
    assert_eq!(peer.request(reqwest::Method::GET, id.as_str()).send().await.unwrap().status(), 500);
    site.backdate(format!("locks/{id}.stop"), secs(60));

    assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "processing");
    let shown = site.run(&format!("show {id}")).await.exits(0);
    let shown = shown.on_stdout(&format!("pid {} (tusd) has the data open to read", peer.pid()));
    site.run(&format!("release {id}")).await.fails(4, "is being downloaded");
    let released =
        site.run(&format!("release {id} --yes --wait 1s")).await.exits(3).on_stderr("download");
    for words in ["1.0.0", "cloud", "drain"] {
        assert!(!shown.stdout.contains(words) && !released.stderr.contains(words), "{words}");
    }
}

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_a_full_volume_is_why_a_tusd_peer_fails() {
    let site = Site::new(Backend::Tusd).await;
    let folder = site.path("locks").display().to_string();
    let under =
        format!(r#"unshare --mount sh -c 'mount -t tmpfs -o size=1m none {folder}; exec "$@"' sh"#);
    let peer = Launch { under: &under, ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    let show = async || {
        let show = site.tuslock(&format!("show {id} --json"));
        show.under(&format!("nsenter -t {} -m", peer.pid())).run().await.record("diagnosis")
    };
    assert_eq!(show().await["verdict"], "not-locked");
    fs::write(format!("/proc/{}/root{folder}/filler", peer.pid()), vec![0; 2 << 20]).unwrap_err();
    assert_eq!(peer.knock(&id).await.0, 500);
    assert_eq!(show().await["verdict"], "no-space");
}

#[tokio::test]
async fn only_what_is_still_stalled_is_forced() {
    let site = Site::new(Backend::Lease).await;
    let plant = async |n, lock_age, idle, size| {
        let lease = serde_json::json!({
            "holderId": "h1", "acquiredAt": now() - secs(lock_age), "expiresAt": now() + secs(80),
        });
        site.raw.put(&site.lease_name(&id(n)), lease.to_string()).await;
        site.raw.put(&format!("uploads/{}/info", id(n)), r#"{"offset":0,"length":10}"#).await;
        site.raw.put(&format!("uploads/{}/data", id(n)), vec![0; size]).await;
        site.backdate(site.data_path(&id(n)), secs(idle));
    };
    let (stalled, stirring, moving, resumed, complete, held) = (1, 2, 3, 4, 5, 6);
    plant(stalled, 900, 900, 5).await;
    plant(stirring, 900, 900, 5).await;
    plant(moving, 900, 1, 5).await;
    plant(resumed, 1, 900, 5).await;
    plant(complete, 900, 900, 10).await;
    plant(held, 900, 900, 5).await;
    site.destroy_lock(&id(held)).await;
    site.run(&format!("hold {} --detach --ttl 1h --mechanism lease", id(held))).await.exits(0);

    let release = site.tuslock("release --stalled-for 5m --force --yes --wait 8s --json").start();
    eventually("the signal", async || site.has(&format!("{}.stop", id(stirring))).await).await;
    fs::write(site.data_path(&id(stirring)), [0; 6]).unwrap();
    let records = release.finish().await.exits(0).records("release");
    let outcomes: Vec<_> = records.iter().map(|it| [&it["id"], &it["outcome"]]).collect();
    assert_eq!(
        outcomes,
        [[id(stirring).as_str(), "not-stalled"], [id(stalled).as_str(), "forced"]]
    );
    let kept = [stirring, moving, resumed, complete, held].map(|n| format!("{}.lock", id(n)));
    assert_eq!(site.names().await, kept);
}

async fn in_the_cloud_neither_stalls_nor_connections_can_be_seen(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    site.run("release --stalled-for 1ms --force --yes").await.fails(4, "does not show every byte");
    site.run(&format!("release {} --disconnect --yes", id(1))).await.fails(4, "nothing ties");
    assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
}
