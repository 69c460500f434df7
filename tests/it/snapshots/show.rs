//! `tuslock show`. Each upload is named for its verdict.

use super::plant::{self, DEAD_PID, INFO, days};
use super::transcript::Transcript;
use crate::support::{Backend, Site, now, secs};

async fn show_each(log: &mut Transcript, site: &Site, subjects: &[&str]) {
    for subject in subjects {
        log.both(site, &format!("show {subject}")).await;
    }
}

#[tokio::test]
async fn held_leases() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    for id in ["uploading", "stalled", "held", "complete", "ignored"] {
        plant::live_lease(&site, id, 3).await;
    }
    plant::upload(&site, "uploading", INFO, 300).await;
    plant::postdate(&site, "uploads/uploading/data");
    plant::upload(&site, "stalled", INFO, 300).await;
    plant::upload(&site, "complete", r#"{"offset":10,"length":10}"#, 10).await;
    plant::file(&site, "locks/ignored.stop", "", 1).await;
    plant::lease(&site, "dying", 3, now() + secs(900)).await;
    plant::lease(&site, "far", 3, now() + days(30)).await;
    plant::hold(&site, "kept", "h-kept", 1, now() + days(2)).await;
    plant::lease_folder(&site, "unwritten", "", 0).await;
    plant::postdate(&site, "locks/unwritten.lock");
    plant::postdate(&site, "locks/unwritten.lock/lease.json");

    show_each(&mut log, &site, &["uploading", "stalled", "held", "complete", "ignored"]).await;
    show_each(&mut log, &site, &["dying", "far", "kept", "unwritten"]).await;
    show_each(&mut log, &site, &["stalled --observe 50ms", "absent --observe 50ms"]).await;
    log.check("show_held");
}

#[tokio::test]
async fn nobody_holds_it() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    let expiring = |at| format!(r#"{{"offset":0,"length":10,"expirationTimestamp":{at}}}"#);
    plant::upload(&site, "expiring", &expiring((now() + days(4)).millis()), 0).await;
    plant::upload(&site, "expired", &expiring((now() - days(4)).millis()), 0).await;
    plant::upload(&site, "behind", INFO, 300).await;
    plant::upload(&site, "damaged", "", 300).await;
    plant::dead_lease(&site, "stale", 3).await;
    plant::hold(&site, "lapsed", "h-lapsed", 1, now() - days(1)).await;
    plant::file(&site, "locks/obstructed.lock", "123\n", 3).await;
    plant::unreadable_lease(&site, "unknown").await;
    plant::close_to_others(&site, "locks");

    show_each(&mut log, &site, &["absent", "expiring", "expired", "behind", "damaged"]).await;
    show_each(&mut log, &site, &["stale", "lapsed", "obstructed", "unknown"]).await;
    show_each(&mut log, &site, &["unwritable --server-user 54321"]).await;
    log.check("show_not_held");
}

#[tokio::test]
async fn kernel_locks() {
    let (site, mut log) = (Site::new(Backend::Fcntl).await, Transcript::default());
    let _held = plant::kernel_lock(&site, "held", 3).await;
    let _ignored = plant::kernel_lock(&site, "ignored", 3).await;
    plant::file(&site, "locks/ignored.stop", "", 1).await;
    plant::file(&site, "locks/stale", "", 3).await;
    plant::file(&site, "locks/data-only", "", 3).await;
    plant::upload(&site, "data-only", INFO, 300).await;
    let mut writer = plant::lock_in_another_process(&site, "uploads/data-only/data");
    show_each(&mut log, &site, &["held", "ignored", "stale", "data-only"]).await;
    // `wait` first closes the stdin of the process.
    writer.wait().unwrap();
    log.check("show_kernel");
}

#[tokio::test]
async fn on_tusd() {
    const TUSD_INFO: &str = r#"{"Size":10,"Offset":0,"MetaData":{"filename":"x.bin"}}"#;
    let (site, mut log) = (Site::new(Backend::Tusd).await, Transcript::default());
    let our_pid = format!("{}\n", std::process::id());
    for (id, pid) in [("live", our_pid.as_str()), ("dead", DEAD_PID)] {
        plant::file(&site, &format!("locks/{id}"), "bytes", 2).await;
        plant::file(&site, &format!("locks/{id}.info"), TUSD_INFO, 2).await;
        plant::file(&site, &format!("locks/{id}.lock"), pid, 3).await;
    }
    show_each(&mut log, &site, &["live --other-hosts", "live --same-host", "dead --same-host"])
        .await;
    log.text(&site, "show http://tusd.example/files/live --other-hosts").await;
    log.check("show_tusd");
}

#[tokio::test]
async fn forms_of_an_id() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    plant::dead_lease(&site, "a", 3).await;
    plant::dead_lease(&site, "-dash", 3).await;
    for id in ["https://tus.example/files/a?token=SECRET", "a.lock", "-- -dash"] {
        log.text(&site, &format!("show {id}")).await;
    }
    for bad_id in ["../etc", "''", "https://tus.example/"] {
        log.text(&site, &format!("show {bad_id}")).await;
    }
    log.check("show_ids");
}
