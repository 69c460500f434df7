//! `tuslock show`, `ls --uploads`, and tusd's folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::proxy::Fault;
use crate::support::{Backend, Site, eventually, id, now, secs};

const INFO: &str = r#"{"offset":100,"length":1000,"ownerKey":"tenant-7","encodedMetadata":"filename cmVwb3J0LnBkZg=="}"#;

on_backends!([minio, azurite]: a_cloud_upload_is_read_from_its_prefix, no_access_to_uploads_is_a_missing_column);

async fn plant_upload(site: &Site, n: usize, idle_secs: u64) {
    site.raw.put(&format!("uploads/{}/info", id(n)), INFO).await;
    site.raw.put(&format!("uploads/{}/data", id(n)), [0; 300]).await;
    site.backdate(format!("uploads/{}", id(n)), secs(idle_secs));
}

/// A lease that was taken an hour ago, and has `left_secs` to go.
async fn plant_old_lease(site: &Site, n: usize, left_secs: u64) {
    let lease = json!({"holderId": "h1", "acquiredAt": now() - secs(3600), "expiresAt": now() + secs(left_secs)});
    site.raw.put(&site.lease_name(&id(n)), lease.to_string()).await;
}

async fn diagnosis(site: &Site, flags: &str) -> Value {
    site.diagnosis(&format!("{} {flags}", id(1))).await
}

#[tokio::test]
async fn a_stalled_upload_shows_its_progress_and_the_next_command() {
    let site = Site::new(Backend::Lease).await;
    plant_upload(&site, 1, 900).await;
    plant_old_lease(&site, 1, 60).await;
    let ran = site.run(&format!("show {}", id(1))).await.exits(0);
    ran.on_stdout("report.pdf")
        .on_stdout("tenant-7")
        .on_stdout("300 B of 1000 B (30%)")
        .on_stdout("no bytes have reached the store for 15m")
        .on_stdout(&format!("tuslock release {} -s {}", id(1), site.address));
}

#[tokio::test]
async fn each_state_of_the_lock_has_its_verdict() {
    let site = Site::new(Backend::Lease).await;
    plant_upload(&site, 1, 0).await;
    assert_eq!(diagnosis(&site, "").await["verdict"], "not-locked");
    for (left, verdict) in [(60, "uploading"), (10, "holder-dead"), (86_400, "expiry-implausible")]
    {
        plant_old_lease(&site, 1, left).await;
        assert_eq!(diagnosis(&site, "").await["verdict"], verdict);
    }
    plant_old_lease(&site, 1, 60).await;
    assert_eq!(diagnosis(&site, "--observe 100ms").await["verdict"], "stalled");
}

#[tokio::test]
async fn watching_sees_growth() {
    let site = Site::new(Backend::Lease).await;
    plant_upload(&site, 1, 900).await;
    plant_old_lease(&site, 1, 60).await;
    let data =
        fs::File::options().write(true).open(site.path(format!("uploads/{}/data", id(1)))).unwrap();
    let mut running = site.tuslock(&format!("show {} --json --observe 1s", id(1))).start();
    eventually("the end", async || {
        data.set_len(data.metadata().unwrap().len() + 1).unwrap();
        running.has_ended()
    })
    .await;
    let diagnosis = running.finish().await.record("diagnosis");
    assert_eq!(
        (&diagnosis["verdict"], &diagnosis["renewed"]),
        (&json!("uploading"), &json!(false))
    );
    assert!(diagnosis["grown_bytes"].as_u64().unwrap() > 0);
}

#[tokio::test]
async fn an_ignored_stop_signal_is_named_and_force_is_offered_with_its_risk() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h1", now() + secs(60)).await;
    site.plant_stop(&id(1)).await;
    site.backdate(format!("locks/{}.stop", id(1)), secs(600));
    let ran = site.run(&format!("show {}", id(1))).await.exits(0);
    ran.on_stdout("unanswered for 10m")
        .on_stdout("a live writer may go on")
        .on_stdout("--force --holder h1");
}

#[tokio::test]
async fn a_damaged_info_file_gives_a_message() {
    let site = Site::new(Backend::Lease).await;
    let (info, real) =
        (format!("uploads/{}/info", id(1)), include_bytes!("../data/java-1.0.0-3.0.info"));
    let nested = [&real[..4], &[0x73; 1_000_000]].concat();
    for (content, damage) in
        [(&[][..], "is empty"), (&real[..600], "is cut short"), (&nested, "nested too deeply")]
    {
        site.raw.put(&info, content).await;
        site.run(&format!("show {}", id(1)))
            .await
            .exits(0)
            .on_stdout("Not locked, but the info file")
            .on_stdout(damage);
    }
    fs::File::create(site.path(&info)).unwrap().set_len(1 << 40).unwrap();
    site.run(&format!("show {}", id(1))).await.exits(0).on_stdout("over 2 MiB");
    let ran = site.run(&format!("release {} --json", id(1))).await.exits(0);
    assert_eq!(ran.record("summary")["released"], 0);
}

#[tokio::test]
async fn a_folder_that_the_server_cannot_write_is_the_verdict() {
    let site = Site::new(Backend::Lease).await;
    fs::set_permissions(site.path("locks"), Permissions::from_mode(0o755)).unwrap();
    let diagnosis = diagnosis(&site, "--server-user 54321").await;
    assert_eq!(diagnosis["verdict"], "not-writable");
    assert!(
        diagnosis["message"].as_str().unwrap().contains("mode 755, so uid 54321 cannot write it")
    );
}

#[tokio::test]
async fn ls_finds_the_uploads_that_are_not_moving() {
    let site = Site::new(Backend::Lease).await;
    for (n, idle) in [(1, 1000), (2, 5)] {
        plant_upload(&site, n, idle).await;
        plant_old_lease(&site, n, 60).await;
    }
    plant_old_lease(&site, 3, 60).await;
    let ran = site.run("ls --json --stalled-for 15m").await.exits(4).on_stderr("1 locked upload");
    assert_eq!(ran.column("id"), [id(1).as_str()]);
    assert_eq!(ran.record("artifact")["upload"]["percent"], 30.0);
    site.run("ls --uploads").await.exits(0).on_stdout("30%").on_stdout("report.pdf");
}

async fn a_cloud_upload_is_read_from_its_prefix(backend: Backend) {
    let site = Site::new(backend).await;
    site.raw.put(&format!("meta/{}.info", id(1)), INFO).await;
    let prefix = site.address.split_once("tuslock/").unwrap().1.replace("locks", "meta");
    let upload = site
        .run(&format!("show {} --json --metadata-prefix {prefix}", id(1)))
        .await
        .exits(0)
        .record("upload");
    assert_eq!((&upload["offset"], &upload["file_name"]), (&json!(100), &json!("report.pdf")));
    assert_eq!(upload["last_bytes_at"].is_string(), backend != Backend::Azurite);
}

async fn no_access_to_uploads_is_a_missing_column(backend: Backend) {
    let site = Site::new(backend).await;
    let _guard = site.lock(&id(1)).await;
    let proxy = site
        .proxy(|request| {
            if request.target.contains("metadata/") {
                Fault::Error(403, "AccessDenied")
            } else {
                Fault::None
            }
        })
        .await;
    let ran = site.tuslock_at(proxy.url(), "ls --json --uploads").run().await.exits(0);
    assert_eq!(ran.record("artifact")["upload"], Value::Null);
    site.tuslock_at(proxy.url(), &format!("show {}", id(1)))
        .run()
        .await
        .exits(0)
        .on_stdout("not known")
        .on_stdout("Held.");
}

#[tokio::test]
async fn tusds_pids_are_judged_only_on_the_same_host() {
    let site = Site::new(Backend::Tusd).await;
    site.raw.put(&site.lock_name(&id(1)), "1\n").await;
    site.plant_dead_lock(&id(2)).await;
    site.backdate("locks", secs(3600));
    let from_afar = site.run("sweep --json --other-hosts").await.exits(0);
    assert_eq!(from_afar.record("summary")["unknown"], 2);
    assert_eq!(site.names().await.len(), 2);
    assert_eq!(site.run("sweep --json --same-host").await.exits(0).column("id"), [id(2).as_str()]);
    assert_eq!(site.run("ls --json --same-host").await.column("state"), ["held"]);

    let far = site.open_with(|options| options.settings.set("other_hosts", "true")).await;
    assert!(
        far.try_acquire(&id(3))
            .await
            .is_err_and(|error| error.hint().unwrap().contains("--other-hosts"))
    );
}

#[tokio::test]
async fn in_tusds_folder_a_customers_file_is_never_a_lock() {
    let site = Site::new(Backend::Tusd).await;
    let customers = [
        ("a", ""),
        ("a.info", "{}"),
        ("a.lock", "4194305\n"),
        ("a.lock.info", "{}"),
        ("a.stop", ""),
        ("a.stop.info", "{}"),
        ("b.info", "{}"),
        ("b.lock", "a diary"),
        ("yarn.lock", "4194305\n"),
        ("acme/7", "bytes"),
        ("acme/7.info", r#"{"Size":10,"Offset":0,"MetaData":{"filename":"x.bin"}}"#),
    ];
    let servers = [("acme/7.lock", "4194305\n"), ("acme/7.lock.123456", ""), ("acme/7.stop", "")];
    for (name, content) in customers.iter().chain(&servers) {
        site.raw.put(&format!("locks/{name}"), *content).await;
    }
    site.backdate("locks", secs(3600));

    let upload =
        site.run("show http://tusd.example/files/acme/7 --json").await.exits(0).record("upload");
    assert_eq!((&upload["percent"], &upload["file_name"]), (&json!(50.0), &json!("x.bin")));
    assert_eq!(
        site.run("sweep --json --same-host").await.exits(0).column("kind"),
        ["lock", "leftover", "stop"]
    );
    site.run("release a b yarn --force --yes --same-host --wait 0s").await.exits(0);
    assert!(customers.iter().all(|(name, _)| site.path("locks").join(name).exists()));
}

#[tokio::test]
async fn the_next_sweep_goes_by_the_thresholds_that_show_was_given() {
    let site = Site::new(Backend::Lease).await;
    site.plant_stop(&id(1)).await;
    let shown = diagnosis(&site, "--stop-age 0s").await;
    crate::support::shell(shown["next"].as_str().unwrap()).run().await.exits(0);
    site.assert_empty().await;
}
