//! `tuslock ls`

use super::plant::{self, DEAD_PID, INFO};
use super::transcript::Transcript;
use crate::support::{Backend, Site, tuslock};

#[tokio::test]
async fn empty_and_cluttered() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    log.both(&site, "ls").await;
    plant::clutter(&site).await;
    log.text(&site, "ls").await;
    log.both(&site, "ls --all --sort id").await;
    log.both(&site, "ls --summary").await;
    log.text(&site, "ls --quiet").await;
    log.text(&site, "ls --lock-age 30d --stop-age 30d").await;
    log.check("ls");
}

#[tokio::test]
async fn filters_and_orders() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    plant::clutter(&site).await;
    log.both(&site, "ls --kind stop").await;
    for filter in ["--state held", "--state foreign", "--state free", "--older-than 6d"] {
        log.text(&site, &format!("ls {filter}")).await;
    }
    for order in ["age", "expires", "kind", "owner"] {
        log.text(&site, &format!("ls --sort {order}")).await;
    }
    log.check("ls_filters");
}

#[tokio::test]
async fn uploads() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    for (id, age_days) in [("stalled", 3), ("moving", 4), ("damaged", 5), ("bare", 6)] {
        plant::live_lease(&site, id, age_days).await;
    }
    plant::upload(&site, "stalled", INFO, 300).await;
    plant::upload(&site, "moving", INFO, 500).await;
    plant::postdate(&site, "uploads/moving/data");
    plant::upload(&site, "damaged", "", 0).await;
    log.both(&site, "ls --uploads --sort id").await;
    log.both(&site, "ls --stalled-for 1h --sort id").await;
    log.check("ls_uploads");
}

#[tokio::test]
async fn troubles_and_metrics() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    let (missing, metrics) = (site.scratch("missing"), site.scratch("ls.prom"));
    plant::dead_lease(&site, "dead", 2).await;
    log.note("One of two stores is missing");
    let flags = format!("-s {} --metrics-file {}", missing.display(), metrics.display());
    log.both(&site, &format!("ls {flags}")).await;
    log.file(&metrics);
    log.text(&site, &format!("ls --metrics-file {}/ls.prom", missing.display())).await;

    log.note("Both mechanisms");
    let _held = plant::kernel_lock(&site, "kernel", 3).await;
    plant::file(&site, "locks/unlocked", "", 4).await;
    log.both(&site, "ls --sort id").await;

    log.note("A lease that cannot be read");
    plant::unreadable_lease(&site, "huge").await;
    log.both(&site, "ls --state unknown").await;
    log.check("ls_troubles");
}

#[tokio::test]
async fn on_tusd() {
    let (site, mut log) = (Site::new(Backend::Tusd).await, Transcript::default());
    log.run(tuslock(&format!("ls -s {}", site.address))).await;
    plant::file(&site, "locks/live.info", "{}", 1).await;
    plant::file(&site, "locks/live.lock", &format!("{}\n", std::process::id()), 1).await;
    plant::file(&site, "locks/dead.info", "{}", 2).await;
    plant::file(&site, "locks/dead.lock", DEAD_PID, 2).await;
    plant::file(&site, "locks/yarn.lock", "a diary", 3).await;
    log.both(&site, "ls --other-hosts --all --sort id").await;
    log.both(&site, "ls --same-host --sort id").await;
    log.check("ls_tusd");
}
