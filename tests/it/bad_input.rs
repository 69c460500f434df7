//! Whatever is wrong gets one message, a hint and the right exit code, and changes nothing.

use crate::support::proxy::Fault;
use crate::support::{Backend, Site, id, now, secs, tuslock};

const COMMANDS: [&str; 6] =
    ["ls", "ls --json", "show a", "sweep", "sweep --dry-run --json", "release a"];

on_backends!([minio, seaweedfs, garage, azurite]: a_missing_bucket_is_not_an_empty_one, a_denied_request_is_not_an_empty_store);
on_backends!([minio, azurite]: every_request_has_a_timeout);

#[tokio::test]
async fn a_missing_or_unmounted_folder_is_not_an_empty_store() {
    let unmounted = tempfile::tempdir().unwrap();
    let path = unmounted.path().display();
    for command in COMMANDS {
        tuslock(&format!("{command} -s {path}")).run().await.fails(2, "volume is mounted");
        tuslock(&format!("{command} -s {path}/tus")).run().await.fails(2, "no such file");
        tuslock(&format!("{command} -s tusd:{path}/data")).run().await.fails(2, "no such file");
    }
    assert_eq!(unmounted.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_store_that_has_no_locks_folder_yet_is_empty() {
    let site = Site::new(Backend::Lease).await;
    std::fs::rename(site.path("locks"), site.path("uploads")).unwrap();
    for command in COMMANDS.map(|it| it.replace(" a", &format!(" {}", id(1)))) {
        tuslock(&command).env("TUSLOCK_STORE", &site.address).run().await.exits(0);
    }
    assert!(!site.path("locks").exists());
}

async fn a_missing_bucket_is_not_an_empty_one(backend: Backend) {
    let mut site = Site::new(backend).await;
    site.address = site.address.replace("://tuslock", "://missing");
    for command in COMMANDS {
        site.run(command).await.fails(2, "no such");
    }
}

async fn a_denied_request_is_not_an_empty_store(backend: Backend) {
    let site = Site::new(backend).await;
    for command in COMMANDS {
        let denied = site
            .tuslock(command)
            .env("AWS_SECRET_ACCESS_KEY", "wrong")
            .env("AZURE_STORAGE_KEY", "d3Jvbmc=");
        denied.run().await.fails(1, "HTTP 403");
    }
}

async fn every_request_has_a_timeout(backend: Backend) {
    let site = Site::new(backend).await;
    let proxy = site.proxy(|_| Fault::Silence).await;
    for command in COMMANDS {
        site.tuslock_at(proxy.url(), command)
            .args("--timeout 200ms")
            .run()
            .await
            .fails(1, "--timeout");
    }
}

#[tokio::test]
async fn one_bad_id_stops_the_command_before_it_acts() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h", now() + secs(90)).await;
    for bad in ["../etc", "''", &"x".repeat(300), "https://tus.example/?token=SECRET"] {
        let ran =
            site.run(&format!("release --no-wait {} {bad}", id(1))).await.fails(2, "bad upload id");
        assert!(!ran.stderr.contains("SECRET"));
    }
    assert_eq!(site.names().await.len(), 1);
}

#[tokio::test]
async fn a_bad_value_is_told_its_form() {
    let site = Site::new(Backend::Lease).await;
    for (args, advice) in [
        ("sweep --lock-age 120", "as in 120s"),
        ("sweep --stop-age soon", "write it like 90s"),
        ("release a --wait 99999999years", "the limit is 10 years"),
        ("hold a --wait 18446744073709551615s999999999ns1ns -- true", "the limit is 10 years"),
        ("ls --timeout 0s", "at least 1ms"),
        ("ls --concurrency 0", "1..=256"),
        ("ls --endpoint localhost:9000", "like http://"),
        ("unhold a -s /other", "give --store once"),
    ] {
        site.run(args).await.exits(2).on_stderr(advice);
    }
}

#[tokio::test]
async fn the_library_refuses_a_setting_or_a_value_that_no_provider_has() {
    let site = Site::new(Backend::Lease).await;
    let address: tuslock::store::Address = site.address.parse().unwrap();
    for (key, value, named) in
        [("same_host", "no", "no"), ("mechanism", "leases", "leases"), ("lock", "x", "lock")]
    {
        let mut options = site.options();
        options.settings.set(key, value);
        let error = address.open(&options).await.err().unwrap();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[tokio::test]
async fn a_secret_in_an_endpoint_is_refused_and_not_repeated() {
    for login in ["dummy-token", "ana:dummy-token"] {
        let ls = tuslock(&format!("ls -s s3://uploads --endpoint http://{login}@127.0.0.1:9"));
        let ran = ls.run().await.exits(2).on_stderr("secrets belong in the environment");
        assert!(!ran.stderr.contains("dummy-token"));
    }
}
