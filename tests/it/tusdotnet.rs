//! tusdotnet, on what the real server wrote: `tests/data/tusdotnet` is from commit 760a0f0.

use std::fs::{self, File};

use serde_json::json;
use tuslock::lock::UploadId;

use crate::prune::{PRUNE, prune_all};
use crate::support::{Backend, DAY, Planted, Site, secs, shell, tuslock};

/// Its server was killed in the middle of a PATCH.
const CRASHED: &str = "4a8e590ac39745b0b8d1e017c9a71635";
const FINISHED: &str = "9b368587c8694e8891a9b4eb4e0a89fb";

async fn after_a_crash() -> Site {
    let site = Site::new(Backend::Tusdotnet).await;
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tusdotnet/.");
    let copy = format!("cp -r '{fixtures}' {}", site.path("").display());
    shell(&copy).run().await.exits(0);
    site.backdate("", DAY * 3);
    site
}

#[tokio::test]
async fn its_uploads_are_read_from_their_text_files() {
    let site = after_a_crash().await;
    let upload = site.run("uploads report.pdf --json").await.exits(0).record("upload");
    assert_eq!([&upload["id"], &upload["state"]], [CRASHED, "held"]);
    assert_eq!([&upload["offset"], &upload["length"]], [400, 1000]);
    assert_eq!(upload["expires_at"], "2026-12-28T10:35:42.647Z");
    assert_eq!(site.run("uploads --state complete --ids").await.stdout.trim(), FINISHED);
}

#[tokio::test]
async fn the_marker_of_a_crash_is_swept_only_on_the_servers_host() {
    let site = after_a_crash().await;
    let from_afar = async |args: &str| site.run(&format!("--other-hosts {args}")).await;
    assert_eq!(site.states("--other-hosts").await, ["held"]);
    from_afar("sweep").await.exits(0).on_stdout("Removed 0");
    from_afar(&format!("release {CRASHED}")).await.fails(3, "no stop signal").on_stderr("--force");
    from_afar(&format!("hold {CRASHED} --wait 0s -- true")).await.exits(124);

    let diagnosis =
        site.diagnosis(&format!("https://tus.example/files/{CRASHED} --same-host")).await;
    assert_eq!(diagnosis["verdict"], "orphaned");
    shell(diagnosis["next"].as_str().unwrap()).run().await.exits(0).on_stdout("Removed 1");
    assert_eq!(site.diagnosis(CRASHED).await["verdict"], "not-locked");
}

#[tokio::test]
async fn from_another_host_it_takes_force() {
    let site = after_a_crash().await;
    let diagnosis = site.diagnosis(&format!("{CRASHED} --other-hosts")).await;
    let next = diagnosis["next"].as_str().unwrap();
    shell(&format!("{next} --yes")).run().await.exits(0).on_stdout("forced");
    site.assert_empty().await;
}

#[tokio::test]
async fn a_marker_that_a_request_may_have_is_never_stale() {
    let site = after_a_crash().await;
    Planted { idle: secs(0), ..Planted::abandoned("moving") }.plant(&site).await;
    for id in [FINISHED, "moving", "elsewhere"] {
        site.raw.put(&format!("locks/{id}.lock"), "").await;
    }
    site.backdate("locks", DAY);
    let data = File::open(site.data_path(&UploadId::new(CRASHED).unwrap())).unwrap();
    data.lock().unwrap();

    assert_eq!(site.states("--same-host").await, ["held"; 4]);
    site.run(&format!("release {CRASHED} --force --yes")).await.exits(3);
    let diagnosis = site.diagnosis(&format!("{FINISHED} --same-host")).await;
    assert_eq!([&diagnosis["verdict"], &diagnosis["next"]], [&json!("processing"), &json!(null)]);
}

#[tokio::test]
async fn a_hold_needs_the_lock_folder_named() {
    let site = after_a_crash().await;
    let without = |args| tuslock(&format!("-s {} {args}", site.address)).run();
    without(format!("hold {FINISHED} -- true")).await.fails(4, "--lock-dir");
    without("ls --lock-dir /nonexistent".into()).await.fails(2, "check --lock-dir");
}

#[tokio::test]
async fn a_guessed_or_mistaken_folder_leads_to_no_force() {
    let site = after_a_crash().await;
    let show = |store: String| tuslock(&format!("show {CRASHED} --json -s {store}")).run();
    show(site.address.clone()).await.exits(0).on_stdout("--lock-dir");
    let as_uploads = show(format!("tusdotnet:{}", site.path("locks").display())).await;
    assert_eq!(as_uploads.record("diagnosis")["next"], json!(null));
    show(site.path("").display().to_string()).await.fails(2, &site.address);
}

#[tokio::test]
async fn no_hold_is_granted_beside_a_writer_without_a_marker() {
    let site = Site::new(Backend::Tusdotnet).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let data = File::options().append(true).open(site.data_path(&id)).unwrap();
    let _writer =
        tokio::process::Command::new("sleep").arg("99").stdout(data).kill_on_drop(true).spawn();
    site.run("hold a --wait 0s -- true").await.exits(124);
    site.run("doctor").await.on_stdout("written with no lock");
}

#[tokio::test]
async fn a_lock_folder_among_the_uploads_that_has_gone_is_not_an_empty_one() {
    let site = Site::new(Backend::Tusdotnet).await;
    let markers = site.path("uploads/markers");
    fs::create_dir(&markers).unwrap();
    let store = site.open_with(|it| it.settings.set("lock_dir", markers.to_str().unwrap())).await;
    fs::remove_dir(&markers).unwrap();
    let error = store.inspect(&UploadId::new("a").unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("markers"), "{error}");
}

#[tokio::test]
async fn a_relative_lock_folder_in_the_config_starts_at_that_file() {
    let site = after_a_crash().await;
    let store = "[stores.net]\naddress = 'tusdotnet:uploads'\nlock_dir = 'locks'";
    site.raw.put("config.toml", store).await;
    let ls = format!("ls --json -s net --config {}", site.path("config.toml").display());
    assert_eq!(tuslock(&ls).run().await.exits(0).column("id"), [CRASHED]);
}

#[tokio::test]
async fn markers_beside_the_uploads_are_told_from_them() {
    let site = after_a_crash().await;
    let marker = format!("{CRASHED}.lock");
    fs::rename(site.path("locks").join(&marker), site.path("uploads").join(&marker)).unwrap();
    let run = |args| tuslock(&format!("-s {} --json {args}", site.address)).run();
    assert_eq!(run("uploads").await.records("upload").len(), 2);
    assert_eq!(run("sweep --same-host").await.exits(0).column("outcome"), ["removed"]);
    assert_eq!(run("uploads").await.records("upload").len(), 2);
}

#[tokio::test]
async fn holds_share_a_marker_which_outlives_them_until_it_is_swept() {
    let site = Site::new(Backend::Tusdotnet).await;
    Planted::abandoned("a").plant(&site).await;
    let first = site.run("hold a --mode read --detach --ttl 1h").await.exits(0);
    let first = first.on_stderr("until unhold").stdout;
    site.run("hold a --mode read -- true").await.exits(0);
    site.run("hold a --wait 0s -- true").await.exits(124);
    assert_eq!(site.diagnosis("a").await["verdict"], "operator-hold");
    site.run(&format!("unhold {first}")).await.exits(0);
    site.assert_empty().await;

    site.run("hold a --detach --ttl 3s").await.exits(0);
    crate::support::eventually("its expiry", async || site.states("").await == ["stale"]).await;
    site.run("sweep").await.exits(0).on_stdout("Removed 1");
}

#[tokio::test]
async fn a_prune_takes_every_file_of_an_abandoned_upload_and_no_concatenation() {
    let site = after_a_crash().await;
    let more = json!({"uploadconcat": "final;a b"});
    Planted { more, ..Planted::abandoned("joined") }.plant(&site).await;
    let half_pruned = Planted::abandoned("half").plant(&site).await;
    fs::rename(site.path("uploads/half"), site.path("uploads/.half.gone")).unwrap();
    assert_eq!(prune_all(&site).await.exits(0).record("summary")["removed"], 1);
    assert_eq!(site.traces_of(&half_pruned).await, [""; 0]);

    site.run("sweep --same-host").await.exits(0);
    site.run(&format!("{PRUNE} --all --yes --ignore-expiry")).await.exits(0);
    assert_eq!(site.traces_of(&UploadId::new(CRASHED).unwrap()).await, [""; 0]);
    assert_eq!(site.run("uploads --ids").await.stdout.lines().count(), 2);
}
