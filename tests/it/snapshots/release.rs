//! `tuslock release`

use std::fs;

use nix::sys::signal::Signal;

use super::plant::{self, days};
use super::transcript::{Transcript, command_line};
use crate::support::{Backend, Running, Site, eventually, now};

#[tokio::test]
async fn dry_runs() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    plant::clutter(&site).await;
    for args in
        ["live dead", "live --no-wait", "live --force", "live kept blocked --force --yes --wait 5s"]
    {
        log.both(&site, &format!("release --dry-run {args}")).await;
    }
    log.note("Ids on stdin: two, and then too many");
    for ids in ["live\ndead\n".into(), "a\n".repeat(10_001)] {
        let command = site.tuslock("release --dry-run -");
        log.add(&command_line(&command), &command.run_with_input(ids.as_bytes()).await);
    }
    log.check("release_dry_runs");
}

#[tokio::test]
async fn the_lock_stays() {
    let (site, mut log) = (Site::new(Backend::Lease).await, Transcript::default());
    plant::clutter(&site).await;
    plant::unreadable_lease(&site, "huge").await;
    let nameless = format!(r#"{{"expiresAt":{}}}"#, (now() + days(1)).millis());
    plant::lease_folder(&site, "nameless", &nameless, 1).await;
    let _held = plant::kernel_lock(&site, "kernel", 1).await;
    for args in [
        "dead",
        "kept",
        "blocked",
        "huge",
        "huge dead",
        "live --holder another",
        "nameless --holder another",
        "live --wait 0s",
        "live --force",
        "kernel --force --yes --wait 0s",
        "live --no-wait",
    ] {
        log.both(&site, &format!("release {args}")).await;
    }
    log.check("release_stays");
}

#[tokio::test]
async fn forced() {
    let mut log = Transcript::default();
    for format in ["", "--json"] {
        let site = Site::new(Backend::Lease).await;
        let audit_log = site.scratch("audit.log");
        plant::file(&site, "locks/blocked.lock", "123\n", 1).await;
        // After a removal it watches for one renewal, so the lease is a short one.
        let expiry = (now() + days(1)).millis();
        let lease = format!(r#"{{"holderId":"far","leaseDurationMs":300,"expiresAt":{expiry}}}"#);
        plant::lease_folder(&site, "far", &lease, 1).await;
        let force = format!("release {format} --force --yes --wait 0s --reason incident");
        log.text(&site, &format!("{force} blocked")).await;
        log.text(&site, &format!("{force} far --audit-log {}", audit_log.display())).await;
        log.file(&audit_log);
    }
    log.check("release_forced");
}

#[tokio::test]
async fn what_happens_during_the_wait() {
    type Reaction = fn(&Site, &Running);
    let reactions: [(&str, Reaction); 4] = [
        ("The holder leaves", |site, _| {
            fs::rename(site.path("locks/live.lock"), site.scratch("gone")).unwrap();
        }),
        ("Another takes over", |site, _| {
            plant::replace_lease(site, "live", "server-two", now() + days(1))
        }),
        ("The lease runs out", |site, _| {
            plant::replace_lease(site, "live", "server-one", now() - days(1))
        }),
        ("Ctrl-C", |_, release| release.signal(Signal::SIGINT)),
    ];
    let mut log = Transcript::default();
    for (what, react) in reactions {
        log.note(what);
        for args in ["release live", "release live --json"] {
            let site = Site::new(Backend::Lease).await;
            plant::live_lease(&site, "live", 1).await;
            let command = site.tuslock(args);
            let (line, release) = (command_line(&command), command.start());
            eventually("the stop signal", async || site.path("locks/live.stop").exists()).await;
            react(&site, &release);
            log.add(&line, &release.finish().await);
        }
    }
    log.check("release_waits");
}
