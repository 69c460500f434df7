//! Ids as people type them: shortened, mistyped, or inside a URL.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::client::Patch;
use crate::support::peer::Launch;
use crate::support::{Backend, Planted, Site};

const ID: &str = "9f86d081884c7d659a2feaa0c55ad015";

on_backends!([lease, fcntl, tusd, tuspy]:
    eight_characters_name_an_upload,
    a_mistyped_id_is_refused,
    a_relative_url_names_its_upload,
);

async fn eight_characters_name_an_upload(backend: Backend) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(ID).plant(&site).await;
    let lock = site.lock(&id).await;
    let short = &ID[..8];
    assert_eq!(site.run(&format!("show {short} --json")).await.record("upload")["id"], ID);
    site.run(&format!("hold {short} --wait 0s --same-host -- echo ran"))
        .await
        .exits(124)
        .on_stderr(ID);
    site.run(&format!("release {short} --dry-run --yes --json")).await.on_stdout(ID);
    assert_eq!(lock.release().await.unwrap(), Ok(()));
    site.run(&format!("prune {short} --idle-for 1h --trust-sizes --yes")).await.fails(2, ID);
    site.run(&format!("hold {} --same-host -- echo ran", &ID[..7])).await.fails(2, ID);

    site.run(&format!("hold http://h/files/{short} --same-host -- echo ran")).await.fails(2, ID);

    let twin = Planted::abandoned(&format!("{short}{}", "0".repeat(24))).plant(&site).await;
    site.run(&format!("hold {short} --same-host -- echo ran"))
        .await
        .fails(2, ID)
        .on_stderr(twin.as_str());
}

async fn a_mistyped_id_is_refused(backend: Backend) {
    let site = Site::new(backend).await;
    Planted::abandoned(ID).plant(&site).await;
    let typo = ID.replace("d015", "d016");
    site.run(&format!("release {typo}")).await.fails(2, ID);
    site.run(&format!("hold {typo} --same-host -- echo ran")).await.fails(2, ID);

    let gone = "1".repeat(32);
    site.run(&format!("release {gone}")).await.exits(0).on_stdout("no such upload");
    site.run(&format!("hold {gone} --same-host -- echo ran")).await.fails(2, &gone);
    site.run("release 1111").await.fails(2, "1111");
}

async fn a_relative_url_names_its_upload(backend: Backend) {
    let site = Site::new(backend).await;
    Planted::abandoned(ID).plant(&site).await;
    let shown = site.run(&format!("show api/big/upload/{ID} --json")).await;
    assert_eq!(shown.record("upload")["id"], ID);
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn an_id_of_a_tusd_peer_may_have_a_part_that_starts_with_a_dot() {
    const ID: &str = "2/ab/Zm9vYmFy/.pdf";
    let site = Site::new(Backend::Tusd).await;
    let name_it = format!(r#"echo '{{"ChangeFileInfo":{{"ID":"{ID}"}}}}'"#);
    let peer = Launch { hooks: &[("pre-create", &name_it)], ..Launch::default() }.tusd(&site).await;
    let _patch = Patch::begin(&peer, &site).await;
    assert_eq!(site.run("ls --json").await.exits(0).column("id"), [ID]);
    assert_eq!(site.run("uploads --json").await.exits(0).record("upload")["id"], ID);
}

#[tokio::test]
async fn a_lock_whose_name_is_not_text_is_counted() {
    let site = Site::new(Backend::Tusd).await;
    Planted::abandoned(ID).plant(&site).await;
    fs::write(site.path("locks").join(OsStr::from_bytes(b"caf\xe9.lock")), "1\n").unwrap();
    assert_eq!(site.run("ls --json").await.exits(1).column("state"), ["unknown"]);
}

#[tokio::test]
async fn an_id_that_starts_with_a_dash_can_be_held() {
    let site = Site::new(Backend::Lease).await;
    Planted::abandoned("-Zm9vYmFy").plant(&site).await;
    site.run("hold -- -Zm9vYmFy -- echo ran").await.exits(0).on_stdout("ran");
}

#[tokio::test]
async fn unhold_of_an_upload_names_its_hold_and_ends_nothing() {
    let site = Site::new(Backend::Lease).await;
    let upload = Planted::abandoned("0123456789abcdef").plant(&site).await;
    let held =
        site.run(&format!("hold {upload} --detach --ttl 1h --mechanism lease")).await.exits(0);
    let hold = held.stdout.trim();
    site.run("unhold 01234567").await.fails(2, "is an upload").on_stderr(hold);
    site.run(&format!("unhold {hold}")).await.exits(0);
}
