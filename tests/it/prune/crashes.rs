//! A prune that is killed at each of its steps, beside the real servers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;

use super::{PRUNE, head, prune_all};
use crate::support::peer::Peer;
use crate::support::{Backend, DAY, Planted, Site, eventually, id, secs, shell};

on_backends!([lease, tusd, tuspy, tusdotnet]: what_a_killed_prune_has_set_aside_is_judged_again);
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
    let mut answers = BTreeSet::new();
    for step in 1_u32.. {
        let id = peer.create().await;
        site.backdate_upload(&id, DAY * 3);
        let prune = format!("{PRUNE} {id} --yes --ignore-expiry");
        if site.tuslock(&prune).crashing_at(step).run().await.code.is_some() {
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

async fn what_a_killed_prune_has_set_aside_is_judged_again(backend: Backend) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let data = site.data_path(&id);
    let second_name = site.scratch("second name");
    fs::hard_link(&data, &second_name).unwrap();
    let prune = site.tuslock(&format!("{PRUNE} {id} --yes"));
    prune.pause_before(&format!(".{id}.away")).await.kill().await;
    File::options().append(true).open(second_name).unwrap().write_all(b"more").unwrap();
    assert!(!site.has_upload(&id));

    site.run(&format!("{PRUNE} --all --yes")).await.exits(0).on_stdout(r#""put_back":1"#);
    assert!(site.has_upload(&id) && fs::read(data).unwrap().ends_with(b"more"));
}

#[tokio::test]
async fn show_advises_how_to_put_back_what_is_set_aside() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::abandoned("a").plant(&site).await;
    site.tuslock(&format!("{PRUNE} a --yes")).pause_before(".a.away").await.kill().await;

    let diagnosis = site.diagnosis("a --same-host").await;
    let next = format!("{} --yes --trust-sizes", diagnosis["next"].as_str().unwrap());
    shell(&next).run().await.exits(0).on_stdout("Put back 1");
    assert!(site.has_upload(&id));
}

#[tokio::test]
async fn the_next_prune_finishes_a_killed_one_on_tusdotnet_without_a_sweep() {
    let site = Site::new(Backend::Tusdotnet).await;
    let id = Planted::abandoned(id(1).as_str()).plant(&site).await;
    let prune = format!("{PRUNE} {id} --yes");
    site.tuslock(&prune).pause_before(&format!(".{id}.away")).await.kill().await;
    let has_run_out = async || site.states("--same-host").await == ["stale"];
    eventually("the end of its hold", has_run_out).await;

    site.run(&prune).await.exits(0);
    assert_eq!(site.traces_of(&id).await, [""; 0]);
}
