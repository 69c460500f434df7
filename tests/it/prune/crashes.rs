//! A prune that is killed at each of its steps, beside the real servers.

use std::collections::BTreeSet;
use std::fs;

use super::{PRUNE, head, prune_all};
use crate::crashes::build_shim;
use crate::support::peer::Peer;
use crate::support::{Backend, DAY, Planted, Site, secs};

with_each_peer!(a_killed_prune_leaves_a_whole_upload_or_none);

/// In place of a wait of half a minute. Only tuslock makes lease folders beside these servers.
pub fn let_its_locks_run_out(site: &Site) {
    for entry in site.path("locks").read_dir().unwrap().flatten() {
        if entry.file_type().unwrap().is_dir() {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
}

async fn a_killed_prune_leaves_a_whole_upload_or_none(peer: Peer, site: &Site) {
    let shim = build_shim(&site.scratch(""));
    let mut answers = BTreeSet::new();
    for step in 1_u32.. {
        let id = peer.create().await;
        site.backdate_upload(&id, DAY * 3);
        let prune = format!("{PRUNE} {id} --yes --ignore-expiry");
        let killed =
            site.tuslock(&prune).env("LD_PRELOAD", &shim).env("CRASH_AT", step.to_string());
        if killed.run().await.code.is_some() {
            break;
        }
        let_its_locks_run_out(site);
        let answer = head(&peer, &id).await;
        assert_eq!(answer == 404, !site.has_upload(&id), "{answer} after step {step}");
        answers.insert(answer);

        // With no id, so that it has to find the tombstone itself.
        site.run(&format!("{PRUNE} --all --yes --ignore-expiry")).await.exits(0);
        assert!(!site.data_path(&id).exists());
        let traces = site.traces_of(&id).await;
        assert!(traces.iter().all(|name| name.contains(".lock")), "step {step} left {traces:?}");
    }
    assert!(answers.len() == 2 && answers.contains(&404), "{answers:?}");
}

#[tokio::test]
async fn a_tombstone_never_takes_the_data_of_a_later_upload_with_its_id() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::abandoned("a").plant(&site).await;
    fs::rename(site.path("locks/a.info"), site.path("locks/.a.gone")).unwrap();
    tokio::time::sleep(secs(1) / 20).await;
    fs::write(site.data_path(&id), "a finished file, whose info a hook has removed").unwrap();
    prune_all(&site).await.exits(0);
    assert!(site.data_path(&id).exists());
}
