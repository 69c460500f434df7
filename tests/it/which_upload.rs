//! Whatever an operator pastes is resolved against the store.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::hold::Holder;
use crate::support::client::status;
use crate::support::peer::{LENGTH, Launch, Peer, file};
use crate::support::{Backend, Planted, Ran, Site, eventually, id, now, secs, shell, tuslock};

on_backends!([lease, minio]: another_servers_lease_is_not_ours_to_judge);
on_backends!([minio, azurite]: a_cloud_store_that_shows_uploads_knows_a_missing_one);

async fn run_on(site: &Site, command: &str, text: &str) -> Ran {
    let mut run = site.tuslock(command);
    run.0.arg(text);
    run.run().await
}

async fn assert_found(site: &Site, text: &str, id: &str) {
    let shown = run_on(site, "show --json", text).await.exits(0);
    assert_eq!(shown.record("upload")["id"], id, "{text}");
    let planned = run_on(site, "release --dry-run --yes --json", text).await.exits(0);
    assert_eq!(planned.record("release")["id"], id, "{text}");
}

async fn plant_tusds(site: &Site, id: &str) {
    site.raw.put(&format!("locks/{id}"), "bytes").await;
    site.raw.put(&format!("locks/{id}.info"), r#"{"Size":10}"#).await;
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_a_nested_id_under_any_base_path_is_found_and_held() {
    const ID: &str = "7/c4/TOKEN/minutes.pdf";
    let site = Site::new(Backend::Tusd).await;
    let name_it = format!(r#"echo '{{"ChangeFileInfo":{{"ID":"{ID}"}}}}'"#);
    let launch = Launch {
        base_path: Some("/api/v1/tus/"),
        hooks: &[("pre-create", &name_it)],
        flags: "-acquire-lock-timeout 1s",
        ..Launch::default()
    };
    let peer = launch.tusd(&site).await;
    let id = peer.create().await;
    let url = peer.url(ID);
    let lock_path = format!("{}.lock", site.data_path(&id).display());
    for text in [ID, &url, &lock_path, &format!("{ID}.info")] {
        assert_found(&site, text, ID).await;
    }

    let holder = Holder::start(&site, &format!("{url} --same-host")).await;
    assert!(peer.knock(&id).await.1.contains("ERR_LOCK_TIMEOUT"));
    holder.end().await.exits(0);
    assert_eq!(peer.resume(&id).await, 0);
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_an_error_a_log_line_and_a_row_name_their_upload() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let _connection = peer.stall(&id).await;
    eventually("the log", async || peer.log().contains("ChunkWriteStart")).await;
    let log = peer.log();
    let table = site.run("ls").await.stdout;
    let url = peer.url(id.as_str());
    let error = format!(
        "tus: unexpected response while uploading chunk, originated from request (method: PATCH, url: {url}, response code: 423, response text: , request id: n/a)"
    );
    for text in [
        log.lines().find(|line| line.contains("ChunkWriteStart")).unwrap(),
        table.lines().find(|line| line.starts_with(id.as_str())).unwrap(),
        &error,
        &format!("{url},"),
        &format!("id={id}"),
        &format!("{id} \r"),
    ] {
        assert_found(&site, text, id.as_str()).await;
    }
}

#[tokio::test]
async fn an_id_may_end_in_a_space_or_a_quote() {
    let site = Site::new(Backend::Tusd).await;
    for id in ["a", "a ", "a'", "b'"] {
        plant_tusds(&site, id).await;
    }
    for (text, id) in
        [("a", "a"), ("a ", "a "), ("a'", "a'"), (" a\n", "a"), ("http://h/x/b',", "b'")]
    {
        assert_found(&site, text, id).await;
    }
}

#[tokio::test]
async fn two_readings_are_both_named_and_nothing_is_changed() {
    let site = Site::new(Backend::Tusd).await;
    for id in ["acme/7", "7"] {
        plant_tusds(&site, id).await;
        site.raw.put(&format!("locks/{id}.lock"), "1\n").await;
    }
    let before = site.raw.snapshot().await;
    for command in ["show URL", "release URL --force --yes", "hold URL --same-host -- echo ran"] {
        let ran = site.run(&command.replace("URL", "https://h/files/acme/7")).await;
        ran.fails(2, r#"the upload "7" or "acme/7""#);
    }
    assert_eq!(site.raw.snapshot().await, before);
    assert_found(&site, "acme/7", "acme/7").await;
    assert_found(&site, "7", "7").await;
    assert_found(&site, &site.path("locks/acme/7.lock").to_string_lossy(), "acme/7").await;
    assert_eq!(site.diagnosis("acne/7").await["verdict"], "no-such-upload");
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn java_peer_paths_are_found_near_matches_are_named_and_a_concatenation_is_complete() {
    let site = Site::new(Backend::Fcntl).await;
    let peer = Peer::start(&site).await;
    let upload = peer.create().await;
    let _connection = peer.stall(&upload).await;
    let id = upload.as_str();
    eventually("the lock", async || site.has(id).await).await;
    for path in [format!("uploads/{id}/data"), format!("uploads/{id}/info"), format!("locks/{id}")]
    {
        assert_found(&site, &site.path(path).to_string_lossy(), id).await;
    }
    assert_eq!(
        site.run(&format!("show {id} --json")).await.record("upload")["metadata"],
        json!({"filename": "report.pdf", "filetype": "application/pdf"})
    );

    let one_wrong = format!("z{}", &id[1..]);
    assert_eq!(site.diagnosis("Report.pdf").await["id"], id);
    site.run("release Report.pdf --no-wait").await.fails(2, id);
    for text in [&id[..7], &id[1..], &one_wrong] {
        let diagnosis = site.diagnosis(text).await;
        assert_eq!(diagnosis["verdict"], "no-such-upload");
        assert_eq!(diagnosis["near_matches"], json!([id]), "{text}");
        site.run(&format!("release {text} --no-wait")).await.fails(2, id);
    }
    assert_eq!(site.names().await, [id], "a near match is never signalled");
    assert_eq!(site.diagnosis("nothing-like-it").await["near_matches"], json!([]));
    site.run("hold nothing-like-it -- echo ran").await.fails(2, "no upload nothing-like-it");

    let mut parts = Vec::new();
    for _ in 0..2 {
        let length = LENGTH.to_string();
        let part =
            peer.create_with(&[("Upload-Length", &length), ("Upload-Concat", "partial")]).await;
        assert_eq!(peer.patch(&part, 0).await, 204);
        parts.push(format!("/files/{part}"));
    }
    let whole = peer.create_with(&[("Upload-Concat", &format!("final;{}", parts.join(" ")))]).await;
    assert_eq!(peer.offset(&whole).await, LENGTH * 2);
    let shown = site.run(&format!("show {whole} --json")).await.record("upload");
    assert_eq!((&shown["offset"], &shown["percent"]), (&json!(LENGTH * 2), &json!(100.0)));
}

async fn a_cloud_store_that_shows_uploads_knows_a_missing_one(backend: Backend) {
    let site = Site::new(backend).await;
    let prefix = site.address.split_once("tuslock/").unwrap().1.replace("locks", "meta");
    let mistyped = format!("{} --metadata-prefix {prefix}", &id(1).as_str()[1..]);
    assert_eq!(site.diagnosis(&mistyped).await["verdict"], "not-locked");

    site.raw.put(&format!("meta/{}.info", id(1)), r#"{"offset":0}"#).await;
    let diagnosis = site.diagnosis(&mistyped).await;
    assert_eq!(diagnosis["verdict"], "no-such-upload");
    assert_eq!(diagnosis["near_matches"], json!([id(1)]));
}

#[tokio::test]
#[ignore = "needs strace: tests/run"]
async fn under_strace_an_exact_id_lists_only_the_start_of_a_folder() {
    let site = Site::new(Backend::Tusd).await;
    plant_tusds(&site, "acme/7").await;
    site.raw.put("locks/acme/7.lock", "1\n").await;
    for n in 0..3000 {
        plant_tusds(&site, &format!("acme/{n}-other")).await;
    }
    let trace = site.scratch("trace");
    let strace = format!("strace -f -qq -y -o {}", trace.display());
    site.tuslock("show acme/7").under(&strace).run().await.exits(0).on_stdout("5 B of 10 B");

    let trace = fs::read_to_string(trace).unwrap();
    let in_the_store: Vec<_> = trace.lines().filter(|call| call.contains("/locks/acme")).collect();
    assert!((1..200).contains(&in_the_store.len()), "{}", in_the_store.len());
    assert!(in_the_store.iter().filter(|call| call.contains("getdents")).count() <= 2);
    assert_eq!(trace.matches(r#""/proc/1/fd""#).count(), 1, "the process table is read once");
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn tusd_peer_on_minio_is_known_to_hide_its_locks() {
    let site = Site::new(Backend::Minio).await;
    let prefix = site.address.split('/').nth(3).unwrap();
    let endpoint = site.endpoint.as_ref().unwrap();
    let flags = format!("-s3-bucket tuslock -s3-object-prefix {prefix} -s3-endpoint {endpoint}");
    let peer = Launch { flags: &flags, ..Launch::default() }.tusd(&site).await;
    let id = peer.create().await;
    let mut connection = peer.begin_patch(&id).await;
    connection.write_all(&file()[..1000]).await.unwrap();
    eventually("the lock", async || peer.log().contains("ChunkWriteStart")).await;
    let url = peer.url(id.as_str());

    let listed = site.run("ls --json").await.exits(0).on_stderr("in memory");
    assert_eq!(listed.column("state"), ["unknown"]);
    site.run("sweep").await.exits(4).on_stderr("in memory");
    let mut watch = site.tuslock("watch").start();
    watch.wait_until_it_watches().await;
    watch.signal(Signal::SIGINT);
    watch.finish().await.on_stderr("in memory");
    for text in [id.as_str(), &url] {
        assert_eq!(site.diagnosis(text).await["verdict"], "unknown");
        site.run(&format!("hold {text} -- echo ran")).await.fails(4, "in memory");
        site.run(&format!("release {text} --force --yes")).await.fails(3, "curl --head");
    }
    assert!(!peer.log().contains("method=HEAD"), "the request is for the operator to send");
    site.assert_empty().await;

    let diagnosis = site.diagnosis(&format!("{url},")).await;
    shell(diagnosis["next"].as_str().unwrap()).run().await.exits(0).on_stdout("Upload-Offset");
    assert_eq!(status(&mut connection).await, Some(400));
    peer.resume(&id).await;
}

async fn another_servers_lease_is_not_ours_to_judge(backend: Backend) {
    let site = Site::new(backend).await;
    let lease = json!({"owner": "pod-7", "expires_at": "2020-01-01T00:00:00Z"});
    site.raw.put(&site.lease_name(&id(1)), lease.to_string()).await;
    for id in [id(1), id(2)] {
        assert_eq!(site.diagnosis(id.as_str()).await["verdict"], "unknown");
        site.run(&format!("hold {id} -- echo ran")).await.fails(4, "does not know");
        site.run(&format!("release {id}")).await.exits(3).on_stderr("does not know");
    }
    site.run("sweep --lock-age 0s").await.exits(4).on_stderr("does not know");
    assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
}

#[tokio::test]
async fn the_parent_of_another_servers_uploads_leads_to_the_right_scheme() {
    let site = Site::new(Backend::Lease).await;
    site.raw.put("uploads/a.info", r#"{"ID":"a","Size":10}"#).await;
    site.raw.put("uploads/a", "bytes").await;
    site.run("hold a -- echo ran").await.fails(2, "tusd:");
    let advice = site.run("ls").await.fails(2, "name the store as").stderr;
    let address = advice.split_whitespace().last().unwrap();
    tuslock(&format!("show a -s {address}")).run().await.exits(0).on_stdout("5 B of 10 B");
}

#[tokio::test]
async fn a_folder_under_any_wrong_scheme_is_refused_with_the_right_one() {
    const SCHEMES: [&str; 4] = ["", "tusd:", "tuspy:", "tusdotnet:"];
    let backends = [Backend::Lease, Backend::Tusd, Backend::Tuspy, Backend::Tusdotnet];
    for (backend, right) in backends.into_iter().zip(SCHEMES) {
        let site = Site::new(backend).await;
        Planted::abandoned("a").plant(&site).await;
        let folder = site.address.strip_prefix(right).unwrap();
        for wrong in SCHEMES.into_iter().filter(|scheme| !["", right].contains(scheme)) {
            for command in ["ls", "hold a --same-host -- true", "prune a --idle-for 1h --yes"] {
                let ran = tuslock(&format!("-s {wrong}{folder} {command}")).run().await;
                ran.fails(2, "the wrong server").on_stderr(&format!("as {}\n", site.address));
            }
        }
    }
}

#[tokio::test]
async fn show_looks_in_several_stores() {
    let (first, second) = (Site::new(Backend::Tusd).await, Site::new(Backend::Lease).await);
    second.plant_lease(&id(1), "h1", now() + secs(60)).await;
    let show = |n| format!("show {} --json -s {}", id(n), second.address);
    let diagnosis = first.run(&show(1)).await.exits(0).record("diagnosis");
    assert_eq!(
        diagnosis["next"],
        format!("tuslock release {} -s {} --allow-empty", id(1), second.address)
    );
    assert_eq!(first.run(&show(2)).await.exits(0).records("diagnosis").len(), 2);
}

#[tokio::test]
async fn a_colleagues_hold_is_shown_named_and_can_be_ended() {
    let site = Site::new(Backend::Lease).await;
    let holder = Holder::start(&site, &format!("{} {} --reason repair", id(1), id(2))).await;
    let hold = holder.hold.clone();
    let shown = site.run(&format!("show {hold}")).await.exits(0);
    shown.on_stdout(&format!("{hold} on 2 uploads")).on_stdout("An operator's hold");
    let refused = site.run(&format!("hold {} --wait 0s -- true", id(2))).await;
    refused.fails(124, &format!("({hold}, write: repair)"));

    let advice =
        site.run(&format!("unhold {hold}")).await.fails(3, "running under the hold").stderr;
    let command = &advice[advice.find("tuslock release").unwrap()..];
    shell(&format!("{} --yes", command.trim())).run().await.exits(0);
    holder.outlive().await.exits(125);
}
