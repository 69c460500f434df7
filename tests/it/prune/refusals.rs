//! What `prune` refuses. Where it needs the server's lock, it refuses if a server might ignore that.

use std::fs::{self, File};

use super::{PRUNE, prune_all};
use crate::support::{Backend, Planted, Ran, Site, id};

const NOT_THE_OWNER: u32 = 4242;

on_backends!([minio, azurite]: a_cloud_store_is_left_to_its_server);

async fn a_cloud_store_is_left_to_its_server(backend: Backend) {
    let site = Site::new(backend).await;
    prune_all(&site).await.fails(4, "this kind of store").on_stderr("cleanup");
}

#[tokio::test]
async fn it_takes_a_subject_an_hour_and_a_yes() {
    let site = Site::new(Backend::Lease).await;
    let id = Planted::abandoned("a").plant(&site).await;
    site.run("prune --idle-for 1d --yes").await.exits(2);
    site.run("prune --all --yes").await.exits(2).on_stderr("--idle-for");
    site.run("prune --all --idle-for 59m --yes").await.exits(2).on_stderr("at least 1h");
    site.run("prune a ../b --idle-for 1d --yes").await.fails(2, "bad upload id");
    site.run("prune --all --idle-for 1d").await.fails(4, "no terminal");
    assert!(site.has_upload(&id));
}

/// Only a file's owner can prove that nobody has it open, so this user needs the server's lock.
async fn prune_as_another_user(site: &Site, flags: &str) -> Ran {
    site.open_everything_to_all();
    site.tuslock(&format!("{PRUNE} --all --yes {flags}")).under_uid(NOT_THE_OWNER).run().await
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_another_user_prunes_under_the_servers_lock() {
    let site = Site::new(Backend::Lease).await;
    Planted::abandoned("a").plant(&site).await;
    assert_eq!(
        prune_as_another_user(&site, "").await.exits(0).of_uploads("outcome"),
        ["a=removed"]
    );
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_java_server_that_has_never_locked_on_disk_may_lock_in_memory() {
    let site = Site::new(Backend::Lease).await;
    let id = Planted::abandoned("a").plant(&site).await;
    fs::remove_dir(site.path("locks")).unwrap();
    prune_as_another_user(&site, "").await.fails(4, "lock in memory").on_stderr("the owner");
    assert!(site.has_upload(&id) && !site.path("locks").exists());

    site.run("hold a -- true").await.fails(4, "lock in memory");
    fs::create_dir(site.path("locks")).unwrap();
    site.raw.put(".tuslock-made-locks", "").await;
    let refused = prune_as_another_user(&site, "").await;
    refused.fails(4, "lock in memory").on_stderr(".tuslock-made-locks");
    assert!(site.has_upload(&id));
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_writer_with_no_lock_shows_a_server_that_heeds_none() {
    let site = Site::new(Backend::Tusd).await;
    let abandoned = Planted::abandoned("a").plant(&site).await;
    let written = Planted::abandoned("b").plant(&site).await;
    let data = File::options().append(true).open(site.data_path(&written)).unwrap();
    let mut writer = tokio::process::Command::new("sleep");
    writer.arg("99").uid(NOT_THE_OWNER).gid(NOT_THE_OWNER).stdout(data).kill_on_drop(true);
    let _writer = writer.spawn().unwrap();
    prune_as_another_user(&site, "").await.exits(4).on_stderr("written with no lock");
    assert!(site.has_upload(&abandoned));
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_mechanism_that_the_servers_use_cannot_be_left_out() {
    let site = Site::new(Backend::Lease).await;
    let abandoned = Planted::abandoned("a").plant(&site).await;
    site.plant_dead_lock(&id(1)).await;
    prune_as_another_user(&site, "--mechanism fcntl").await.fails(4, "leaves out");
    assert!(site.has_upload(&abandoned));
}

#[tokio::test]
async fn the_parent_of_tusds_folder_gets_the_right_address_and_no_other_advice() {
    let site = Site::new(Backend::Tusd).await;
    Planted::abandoned("a").plant(&site).await;
    let parent = site.scratch("parent");
    std::fs::create_dir(&parent).unwrap();
    std::fs::rename(site.path("locks"), parent.join("uploads")).unwrap();
    let prune = format!("prune --all --idle-for 1d --yes -s {}", parent.display());
    crate::support::tuslock(&prune).run().await.fails(2, "name the store as tusd:");
}
