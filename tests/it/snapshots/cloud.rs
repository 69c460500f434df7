//! The commands on S3 and Azure. The store dates each object, so the flags decide what is stale.

use super::doctor::doctor;
use super::plant::{self, INFO, days};
use super::transcript::{Transcript, command_line};
use crate::support::proxy::Fault;
use crate::support::{Backend, Site, now, secs};

on_backends!([minio, garage, azurite]: commands, checks);
on_backends!([minio, azurite]: failures);

fn named(what: &str, backend: Backend) -> String {
    format!("{backend:?}_{what}").to_lowercase()
}

async fn commands(backend: Backend) {
    let (site, mut log) = (Site::new(backend).await, Transcript::default());
    log.text(&site, "ls").await;
    let dead_lock = match backend {
        Backend::Azurite => "lock".into(),
        _ => plant::lease_json("server-one", now() - days(3), now() - days(2)),
    };
    site.raw.put("locks/dead.lock", dead_lock).await;
    site.raw.put("meta/dead.info", INFO).await;
    let uploads = site.address.split_once("tuslock/").unwrap().1.replace("locks", "meta");
    log.both(&site, "ls --lock-age 1d").await;
    log.both(&site, &format!("show dead --lock-age 1d --metadata-prefix {uploads}")).await;
    log.text(&site, "sweep --lock-age 1d").await;

    // A store's clock has whole seconds, so a new object can seem to be from the future.
    tokio::time::sleep(secs(2)).await;
    log.both(&site, "sweep --lock-age 0s --dry-run").await;
    log.text(&site, &format!("sweep --lock-age 0s --metadata-prefix {uploads}")).await;
    log.text(&site, "sweep --lock-age 0s --best-effort").await;

    site.raw.put("meta/kept.info", INFO).await;
    let hold = "hold kept --detach --ttl 2h --reason repair";
    let mut ran = log.text(&site, hold).await;
    if backend == Backend::Garage {
        ran = log.text(&site, &format!("{hold} --best-effort")).await;
    }
    log.both(&site, "show kept").await;
    log.text(&site, &format!("unhold {}", ran.stdout.trim())).await;
    log.check(&named("commands", backend));
}

async fn checks(backend: Backend) {
    let (site, mut log) = (Site::new(backend).await, Transcript::default());
    doctor(&mut log, &site, "").await;
    doctor(&mut log, &site, "--probe").await;
    log.check(&named("doctor", backend));
}

async fn failures(backend: Backend) {
    let (mut site, mut log) = (Site::new(backend).await, Transcript::default());
    log.note("A wrong key");
    for args in ["ls", "ls --json"] {
        let command = site.tuslock(args).env("AWS_SECRET_ACCESS_KEY", "wrong");
        log.run(command.env("AZURE_STORAGE_KEY", "d3Jvbmc=")).await;
    }
    if backend == Backend::Azurite {
        log.note("A key that is not base64");
        log.run(site.tuslock("ls").env("AZURE_STORAGE_KEY", "not base64!")).await;
    }

    log.note("No answer");
    let silent = site.proxy(|_| Fault::Silence).await;
    let command = site.tuslock_at(silent.url(), "ls --timeout 200ms");
    let (line, mut ran) = (command_line(&command), command.run().await);
    if backend == Backend::Azurite {
        // On a slow machine the limit for all tries ends before the last try does.
        ran.stderr = ran.stderr.replace("no answer within 200ms", "operation timed out");
    }
    log.add(&line, &ran);

    log.note("A missing bucket or container");
    site.address = site.address.replace("://tuslock", "://missing");
    for args in ["ls", "sweep --json", "doctor"] {
        log.text(&site, args).await;
    }
    log.check(&named("failures", backend));
}
