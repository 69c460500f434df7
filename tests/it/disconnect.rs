//! `release --disconnect`, beside the real Java server.

use std::fs;
use std::time::Instant;

use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tuslock::lock::UploadId;

use crate::support::client::{Patch, status};
use crate::support::peer::{LENGTH, Launch, Peer, file, has_open};
use crate::support::{Backend, Ran, Site, eventually, millis, now, secs, shell};

const NOBODY: u32 = 54321;

/// 2.x is not published. Like it, this keeps a lease and no lock file for as long as the real
/// server has the data open.
pub async fn dress_as_2x(java: &Peer, site: &Site, id: &UploadId) {
    fs::remove_file(site.path(format!("locks/{id}"))).unwrap();
    let lease =
        json!({"holderId": "h1", "acquiredAt": now() - secs(60), "expiresAt": now() + secs(85)});
    site.raw.put(&format!("locks/{id}.lock/lease.json"), lease.to_string()).await;
    let pid = java.pid();
    let data = site.data_path(id);
    let folder = site.path(format!("locks/{id}.lock"));
    tokio::spawn(async move {
        while has_open(pid, &data) {
            sleep(millis(10)).await;
        }
        fs::remove_dir_all(folder).ok();
    });
}

fn outcome_of<'a>(records: &'a [Value], id: &UploadId) -> &'a Value {
    records.iter().find(|it| it["id"] == id.as_str()).unwrap_or_else(|| panic!("{id}: {records:?}"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, nginx and a tus server: tests/run"]
async fn as_root_java_peer_frees_a_silent_client_directly_and_behind_nginx() {
    let site = Site::new(Backend::Fcntl).await;
    let java = Peer::start(&site).await;
    let nginx = java.behind_nginx(&site).await;
    let mut direct = Patch::silent(&java, &site).await;
    sleep(secs(1)).await;
    let mut proxied = Patch::silent(&nginx, &site).await;
    let ids = format!("{} {}", direct.id, proxied.id);
    site.wait_for_verdict(proxied.id.as_str(), "stalled").await;

    let client = direct.connection.local_addr().unwrap().to_string();
    let shown = site.run(&format!("show {} --json", direct.id)).await;
    let holder = shown.record("holder");
    assert_eq!(
        [&holder["pid"], &holder["command"], &holder["peer"]],
        [&json!(java.pid()), &json!("java"), &json!(client)]
    );
    assert!(shown.record("diagnosis")["next"].as_str().unwrap().ends_with("--disconnect"));
    site.run(&format!("release {} --wait 0s", direct.id)).await.fails(3, "--disconnect");
    let unconfirmed = site.run(&format!("release {ids} --disconnect")).await.exits(4);
    unconfirmed.on_stdout("2 not-confirmed").on_stderr("needs a confirmation");
    site.run(&format!("release {ids} --disconnect --yes --dry-run"))
        .await
        .exits(0)
        .on_stdout("would ask");
    assert_eq!(site.run("ls --json").await.column("state"), ["held", "held"]);

    let log = site.scratch("audit.log");
    let release = format!("release {ids} --disconnect --yes --json --audit-log {}", log.display());
    let records = site.run(&release).await.exits(0).records("release");
    assert_eq!(outcome_of(&records, &direct.id)["peer"], client);
    assert!(records.iter().all(|record| record["outcome"] == "disconnected"));
    let log = fs::read_to_string(log).unwrap();
    assert_eq!(log.matches(r#""action":"disconnect""#).count(), 4);
    assert!(log.contains(&format!(r#""peer":"{client}""#)));

    assert_eq!(status(&mut direct.connection).await, None);
    assert_ne!(status(&mut proxied.connection).await, Some(204));
    site.assert_empty().await;
    assert!(
        java.resume(&direct.id).await > LENGTH / 4 && nginx.resume(&proxied.id).await > LENGTH / 4
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_java_peer_keeps_every_connection_that_is_in_doubt() {
    let site = Site::new(Backend::Fcntl).await;
    let java = Peer::start(&site).await;
    let moving = Patch::begin(&java, &site).await.keep_moving();
    let (shared, _http2) = two_uploads_on_one_connection(&java, &site).await;
    sleep(secs(1)).await;
    let (mut first, mut second) =
        tokio::join!(Patch::begin(&java, &site), Patch::begin(&java, &site));
    Patch::fall_silent_together(&mut [&mut first, &mut second]).await;

    // The twin of `first` is not selected.
    let ids = [&moving.id, &first.id, &shared[0], &shared[1]].map(UploadId::as_str).join(" ");
    let ran = site.run(&format!("release {ids} --disconnect --yes --json")).await.exits(3);
    let records = ran.records("release");
    assert!(records.iter().all(|record| record["outcome"] == "not-disconnected"), "{records:?}");
    let message = |id| outcome_of(&records, id)["message"].as_str().unwrap();
    assert!(message(&moving.id).contains("bytes are arriving"));
    assert!(message(&shared[1]).contains("HTTP/2"), "{records:?}");
    assert_eq!(site.run("ls --json").await.column("state"), ["held"; 5]);
    assert_eq!(moving.finish().await, Some(204));
    assert_eq!(tokio::join!(first.finish(), second.finish()), (Some(204), Some(204)));

    // The command that it leaves to the operator ends the connection that the two uploads share.
    let shown = site.run(&format!("show {}", shared[1])).await.exits(0).stdout;
    let by_hand = shown.lines().find_map(|line| line.strip_prefix("By hand")).unwrap();
    shell(by_hand).run().await.exits(0);
    eventually("their release", async || site.names().await.is_empty()).await;
    java.resume(&shared[0]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_java_peer_keeps_a_connection_that_has_sent_only_another_uploads_head() {
    let site = Site::new(Backend::Fcntl).await;
    let java = Peer::start(&site).await;
    java.resume(&java.create().await).await;
    let (chunked, after_a_hold) = (java.create().await, java.create().await);
    let bystanders = [java.create().await, java.create().await];
    sleep(secs(1)).await;

    // The lock file that a hold leaves has the time of the first bystander's head.
    site.run(&format!("hold {after_a_hold} -- true")).await.exits(0);
    let mut first = java.begin_patch(&bystanders[0]).await;
    sleep(secs(2)).await;
    // The chunk is stored at the time of the second one's, and its client is heard again later.
    let mut chunks = java.begin_patch_with(&chunked, "Transfer-Encoding: chunked").await;
    chunks.write_all(b"3\r\nabc\r\n").await.unwrap();
    let mut second = java.begin_patch(&bystanders[1]).await;
    sleep(secs(2)).await;
    chunks.write_all(b"64\r\n").await.unwrap();
    sleep(secs(8)).await;
    let _just_now = java.begin_patch(&after_a_hold).await;
    eventually("its lock", async || has_open(java.pid(), &site.data_path(&after_a_hold))).await;

    assert!(!site.run("ls --stalled-for 5s").await.exits(4).stdout.contains(after_a_hold.as_str()));
    let ran = site
        .run(&format!("release {chunked} {after_a_hold} --disconnect --yes --wait 0s --json"))
        .await;
    assert!(ran.exits(3).records("release").iter().all(|it| it["outcome"] == "not-disconnected"));
    for connection in [&mut first, &mut second] {
        connection.write_all(file()).await.unwrap();
        assert_eq!(status(connection).await, Some(204));
    }
}

/// They fall silent two seconds apart, so only the second fits the connection.
async fn two_uploads_on_one_connection(java: &Peer, site: &Site) -> ([UploadId; 2], impl Sized) {
    let ids = [java.create().await, java.create().await];
    let socket = TcpStream::connect(&java.address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut streams = Vec::new();
    for id in &ids {
        let request = http::Request::patch(java.url(id.as_str()))
            .header("Tus-Resumable", "1.0.0")
            .header("Upload-Offset", 0)
            .header("Content-Type", "application/offset+octet-stream")
            .header("Content-Length", LENGTH);
        client = client.ready().await.unwrap();
        let (reply, mut body) = client.send_request(request.body(()).unwrap(), false).unwrap();
        let mut sent = 0;
        eventually("a prompt write", async || {
            let started = Instant::now();
            body.send_data(file()[sent..][..2000].into(), false).unwrap();
            sent += 2000;
            let is_stored = async || site.data_path(id).metadata().unwrap().len() == sent as u64;
            eventually("bytes on disk", is_stored).await;
            started.elapsed() < crate::support::client::PROMPTLY
        })
        .await;
        streams.push((reply, body));
        sleep(secs(2)).await;
    }
    (ids, (client, streams))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_java_peer_as_2x_is_still_writing_after_force() {
    let site = Site::new(Backend::Lease).await;
    let java = Peer::start(&site).await;
    let stalled = Patch::silent(&java, &site).await;
    let id = &stalled.id;
    dress_as_2x(&java, &site, id).await;

    let ran = site.run(&format!("release {id} --force --yes --wait 0s --json")).await.exits(3);
    let ran =
        ran.on_stderr(&format!("pid {} (java) still has", java.pid())).on_stderr("--disconnect");
    assert_eq!(ran.record("release")["outcome"], "still-writing");
    assert_eq!(site.names().await, [format!("{id}.lock")]);

    // The writer is in the way even if somebody removes its lock by hand.
    site.destroy_lock(id).await;
    site.wait_for_verdict(id.as_str(), "stalled").await;
    assert_eq!(site.run("ls --json --stalled-for 10s").await.column("id"), [id.as_str()]);
    site.run(&format!("hold {id} --mechanism lease --wait 0s -- echo ran")).await.exits(124);

    site.run(&format!("release {id} --disconnect --yes --wait 0s")).await.exits(0);
    java.wait_for_the_offset(&site, id).await;
    java.resume(id).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_java_peer_is_disconnected_by_its_own_user_and_by_no_other() {
    let site = Site::new(Backend::Fcntl).await;
    site.open_to_all();
    // It keeps the right to read its own classes, wherever they are. So must we, to look at it.
    let with_a_key = "--inh-caps +dac_read_search --ambient-caps +dac_read_search";
    let as_server =
        format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {with_a_key}");
    let java = Launch { under: &as_server, ..Launch::default() }.java(&site).await;
    let stalled = Patch::silent(&java, &site).await;
    let id = &stalled.id;
    site.wait_for_verdict(id.as_str(), "stalled").await;
    let release = format!("release {id} --disconnect --yes --wait 0s");
    let advice = format!("sudo tuslock release {id} -s {}/locks --disconnect", site.address);

    let stranger = |args: &str| site.tuslock(args).under_uid(NOBODY + 1).run();
    stranger(&release).await.exits(3).on_stderr("CAP_SYS_PTRACE").on_stderr(&advice);
    let shown = stranger(&format!("show {id} --json")).await;
    assert_eq!(shown.record("holder")["pid"], java.pid());
    assert_eq!(shown.record("diagnosis")["next"], advice);

    let ran: Ran = site.tuslock(&release).under(&as_server).run().await;
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("0".into());
    if yama.trim() == "0" {
        ran.exits(0).on_stdout("by ending the connection");
    } else {
        ran.exits(3).on_stderr("the right to trace").on_stderr(&advice);
        site.run(&release).await.exits(0);
    }
    java.resume(id).await;
}

#[test]
#[ignore = "needs root and a tus server: tests/run"]
fn as_root_java_peer_is_disconnected_in_its_own_network_under_faketime() {
    let outside = format!("nsenter --net=/proc/{}/ns/net", std::os::unix::process::parent_id());
    let story = async move || {
        shell("ip link set lo up").run().await.exits(0);
        let site = Site::new(Backend::Fcntl).await;
        let under = crate::support::peer::IN_A_CONTAINER;
        let java = Launch { under, ..Launch::default() }.java(&site).await;
        let bystander = Patch::silent(&java, &site).await;
        sleep(secs(2)).await;
        let stalled = Patch::silent(&java, &site).await;

        // By the clock alone, the bystander's connection would be the one.
        let release = site.tuslock(&format!("release {} --disconnect --yes", stalled.id));
        let library = crate::support::setting("TUSLOCK_TEST_FAKETIME");
        let off = format!(
            "env LD_PRELOAD={library} FAKETIME=+2 NO_FAKE_STAT=1 FAKETIME_DONT_FAKE_MONOTONIC=1"
        );
        release
            .under(&off)
            .under(&outside)
            .run()
            .await
            .exits(0)
            .on_stdout("by ending the connection");
        java.resume(&stalled.id).await;
        assert_eq!(bystander.finish().await, Some(204));
    };
    // The namespace is that of one thread, and of what it starts.
    let in_its_own_network = move || {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(story());
    };
    std::thread::spawn(in_its_own_network).join().unwrap();
}
