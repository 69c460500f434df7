//! `tuslock sweep`

use super::plant;
use super::transcript::Transcript;
use crate::support::{Backend, Site};

#[tokio::test]
async fn dry_runs_and_real_ones() {
    let mut log = Transcript::default();
    for format in ["", "--json"] {
        let site = Site::new(Backend::Lease).await;
        log.text(&site, &format!("sweep {format}")).await;
        plant::clutter(&site).await;
        for args in ["--dry-run", "--dry-run torn --lock-age 5s", "dead", "", ""] {
            log.text(&site, &format!("sweep {format} {args}")).await;
        }
    }
    log.check("sweep");
}

#[tokio::test]
async fn troubles() {
    let mut log = Transcript::default();
    for format in ["", "--json"] {
        let (site, second) = (Site::new(Backend::Lease).await, Site::new(Backend::Lease).await);
        plant::dead_lease(&site, "first", 2).await;
        plant::dead_lease(&second, "second", 3).await;
        log.note("The cap counts over both stores");
        log.text(&site, &format!("sweep {format} -s {} --max-delete 1", second.address)).await;

        log.note("One of two stores is missing");
        let missing = site.scratch("missing");
        log.text(&second, &format!("sweep {format} -s {}", missing.display())).await;

        log.note("A lease that cannot be read");
        plant::unreadable_lease(&site, "huge").await;
        log.text(&site, &format!("sweep {format}")).await;
    }
    log.check("sweep_troubles");
}

#[tokio::test]
async fn metrics_and_audit_lines() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    let (metrics, audit_log) = (site.scratch("sweep.prom"), site.scratch("audit.log"));
    let files = format!("--metrics-file {} --audit-log {}", metrics.display(), audit_log.display());
    plant::live_lease(&site, "live", 1).await;
    plant::dead_lease(&site, "dead", 2).await;

    log.text(&site, &format!("sweep --dry-run --quiet {files}")).await;
    log.file(&metrics);
    log.text(&site, &format!("sweep --audit-log {}/audit.log", site.scratch("no").display())).await;
    log.text(&site, &format!("sweep --reason nightly {files}")).await;
    log.file(&metrics);
    log.file(&audit_log);
    log.check("sweep_files");
}
