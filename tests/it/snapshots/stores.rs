//! Naming a store: addresses, flags and the config file. No run here gets as far as a request.

use std::fs;

use super::plant;
use super::transcript::Transcript;
use crate::support::{Backend, Site, tuslock};

#[tokio::test]
async fn bad_addresses() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    for address in [
        "tusd:",
        "file://host/path",
        "ftp://host/path",
        "https://host/bucket",
        "s3://",
        "s3://key:SECRET@bucket",
        "s3://bucket/a/../b",
        "'az://no container'",
        "AccountName=a;AccountKey=SECRET",
    ] {
        log.run(tuslock("ls -s").args(address)).await;
    }
    let scratch = site.scratch("");
    let scratch = scratch.display();
    for args in [
        format!("ls -s {scratch}"),
        format!("ls -s {scratch}missing"),
        format!("ls -s {scratch}missing --json"),
        format!("watch -s tusd:{scratch}missing"),
    ] {
        log.run(tuslock(&args)).await;
    }
    log.check("bad_addresses");
}

#[tokio::test]
async fn bad_flags() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    for args in [
        "ls --endpoint 127.0.0.1:9000",
        "ls --endpoint http://user:SECRET@127.0.0.1",
        "ls --s3-conditions maybe",
        "ls --state sleepy",
        "ls --timeout 0s",
        "ls --concurrency 0",
        "hold a --mechanism flock -- true",
        "hold a --mode append -- true",
        "simulate --mechanism flock",
        "sweep --lock-age 120",
        "sweep --stop-age soon",
        "release a --wait 11years",
        "unhold a -s /other",
        "show a --metrics-file /unused",
    ] {
        log.text(&site, args).await;
    }
    log.check("bad_flags");
}

#[tokio::test]
async fn config_files() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    let config = site.scratch("config.toml");
    let with_config = |args: &str| tuslock(args).args(&format!("--config {}", config.display()));
    log.run(with_config("ls")).await;

    let store = "default = 'main'\n[stores.main]\naddress = 'storage'\n";
    for content in [
        "default = \n".to_owned(),
        "version = 2\n".to_owned(),
        "colour = true\n".to_owned(),
        "[stores.main]\nsame_host = true\n".to_owned(),
        format!("{store}secret = 'SECRET'\n"),
        format!("{store}lock_age = 120\n"),
        format!("{store}mechanism = 'flock'\n"),
        format!("{store}s3_conditions = 'maybe'\n"),
        format!("{store}endpoint = 'nowhere'\n"),
        format!("{store}lock_age = '30d'\n"),
    ] {
        fs::write(&config, content).unwrap();
        log.file(&config);
        log.run(with_config("ls")).await;
    }
    plant::live_lease(&site, "a", 1).await;
    log.run(with_config("show a -s main")).await;
    log.run(with_config("ls -s no-such-store")).await;
    log.check("config_files");
}
