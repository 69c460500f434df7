//! A request that comes between the judgement and the deletion, from a server that ignores our lock.

use std::fs::{self, File};
use std::io::Write;

use tuslock::lock::UploadId;

use super::PRUNE;
use crate::support::peer::{Launch, Peer};
use crate::support::{Backend, DAY, Paused, Planted, Site, id};

on_backends!([lease, tusd, tuspy, tusdotnet]:
    an_upload_that_was_written_meanwhile_is_put_back,
    an_upload_that_was_opened_meanwhile_is_put_back,
);

/// Pauses a prune of the upload just before it sets the upload aside.
pub async fn pause_a_prune_of(site: &Site, id: &UploadId) -> Paused {
    let key = match site.backend {
        Backend::Tusd | Backend::Tuspy => format!("{id}.info"),
        _ => id.to_string(),
    };
    site.tuslock(&format!("{PRUNE} {id} --yes")).pause_before(&key).await
}

async fn an_upload_that_was_written_meanwhile_is_put_back(backend: Backend) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let prune = pause_a_prune_of(&site, &id).await;
    File::options().append(true).open(site.data_path(&id)).unwrap().write_all(b"more").unwrap();

    assert_eq!(prune.resume().await.exits(0).record("upload")["outcome"], "changed");
    assert!(site.has_upload(&id) && fs::read(site.data_path(&id)).unwrap().ends_with(b"more"));
}

async fn an_upload_that_was_opened_meanwhile_is_put_back(backend: Backend) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let prune = pause_a_prune_of(&site, &id).await;
    let mut data = File::options().append(true).open(site.data_path(&id)).unwrap();

    assert_eq!(prune.resume().await.exits(0).record("upload")["outcome"], "changed");
    data.write_all(b"more").unwrap();
    assert!(site.has_upload(&id) && fs::read(site.data_path(&id)).unwrap().ends_with(b"more"));
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tusd_peer_that_ignores_our_lock_loses_no_byte() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    site.backdate_upload(&id, DAY * 3);
    let prune = pause_a_prune_of(&site, &id).await;
    site.destroy_lock(&id).await;
    assert_eq!(peer.patch(&id, 0).await, 204);

    prune.resume().await.exits(0);
    peer.assert_whole(&id).await;
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_new_upload_of_a_tusd_peer_survives_the_prune_of_an_old_one_with_its_id() {
    let site = Site::new(Backend::Tusd).await;
    let choose_the_id = r#"echo '{"ChangeFileInfo":{"ID":"report"}}'"#;
    let hooks = &[("pre-create", choose_the_id)];
    let peer = Launch { hooks, ..Launch::default() }.tusd(&site).await;
    for entry in ["report.info", "report", ".report.away", ".report.data", ".report.gone"] {
        let id = peer.create().await;
        site.backdate_upload(&id, DAY * 3);
        let prune = site.tuslock(&format!("{PRUNE} report --yes")).pause_before(entry).await;
        peer.create().await;

        prune.resume().await.exits(0);
        assert_eq!(peer.resume(&id).await, 0, "paused before {entry}");
    }
}
