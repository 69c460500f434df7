//! `tuslock hold` and `unhold`

use super::plant::{self, days};
use super::transcript::{Transcript, as_ops};
use crate::hold::Holder;
use crate::support::{Backend, Site, now};

const DETACH: &str = "--detach --ttl 2h --mechanism lease";

#[tokio::test]
async fn with_a_command() {
    let (site, mut log) = (Site::new(Backend::Disk).await, Transcript::default());
    let audit_log = site.scratch("audit.log");
    log.both(&site, "hold a b -- sh -c 'echo $TUSLOCK_HOLD; echo complaint >&2; exit 7'").await;
    log.text(&site, "hold a -- /no/such/command").await;
    log.text(&site, "hold a -- /dev/null").await;
    log.text(&site, "hold a -- sh -c 'sleep 600 &'").await;
    log.text(&site, "hold a --lease 20s -- true").await;
    let logged = format!("--reason repair --audit-log {}", audit_log.display());
    log.text(&site, &format!("hold c --mechanism lease {logged} -- true")).await;
    log.file(&audit_log);

    log.note("The command removes its own lock");
    let lock = site.path("locks/d.lock");
    log.text(&site, &format!("hold d --mechanism lease -- rm -r {}", lock.display())).await;
    log.check("hold_command");
}

#[tokio::test]
async fn durable() {
    let mut log = Transcript::default();
    for format in ["", "--json"] {
        let site = Site::new(Backend::Disk).await;
        let ran = log.text(&site, &format!("{format} hold a b {DETACH} --mode option")).await;
        let hold = match format {
            "" => ran.stdout.trim().to_owned(),
            _ => ran.record("hold")["hold"].as_str().unwrap().to_owned(),
        };
        for args in [
            format!("hold --resume {hold} --ttl 3h"),
            format!("hold --resume {hold} --mode write"),
            format!("hold --resume {hold} -- echo inside"),
            format!("unhold {hold}"),
            format!("unhold {hold}"),
            format!("hold a {DETACH} --quiet"),
        ] {
            log.text(&site, &format!("{format} {args}")).await;
        }
    }
    log.check("hold_durable");
}

#[tokio::test]
async fn while_a_command_runs() {
    let (site, mut log) = (Site::new(Backend::Disk).await, Transcript::default());
    let until_told = "-- sh -c 'echo $TUSLOCK_HOLD; cat'";
    let attached = Holder::run(as_ops(site.tuslock(&format!("hold a {until_told}")))).await;
    log.text(&site, "ls --sort id").await;
    log.both(&site, "show a").await;
    log.text(&site, &format!("unhold {}", attached.hold)).await;
    log.text(&site, &format!("hold --resume {} -- true", attached.hold)).await;
    attached.end().await.exits(0);
    log.check("hold_attached");
}

#[tokio::test]
async fn refusals() {
    let (site, mut log) = (Site::new(Backend::Disk).await, Transcript::default());
    plant::live_lease(&site, "live", 1).await;
    plant::hold(&site, "lapsed", "h-lapsed", 1, now() - days(1)).await;
    plant::hold(&site, "half", "h-half", 2, now() + days(1)).await;
    log.both(&site, "hold live --wait 0s -- true").await;
    for args in [
        "hold a",
        "hold a --ttl 1h -- true",
        "hold a --lease 2h -- true",
        &format!("hold live --wait 0s {DETACH}"),
        "hold --resume h-half",
        "hold --resume h-half --ttl 1h",
        "hold --resume h-lapsed --ttl 1h",
        "unhold h-half",
        "unhold h-lapsed",
    ] {
        log.text(&site, args).await;
    }

    let hold_many = |count: usize| {
        let ids: Vec<String> = (0..count).map(|n| n.to_string()).collect();
        site.tuslock(&format!("hold {} -- true", ids.join(" ")))
    };
    log.add("tuslock hold <257 ids> -- true", &hold_many(257).run().await);
    let with_few_files = hold_many(200).under("sh -c 'ulimit -n 128; exec \"$@\"' sh");
    log.add("ulimit -n 128; tuslock hold <200 ids> -- true", &with_few_files.run().await);

    let tusd = Site::new(Backend::Tusd).await;
    plant::file(&tusd, "locks/a.info", "{}", 1).await;
    log.text(&tusd, "hold a --other-hosts -- true").await;
    log.text(&tusd, "hold a --same-host --detach --ttl 1h").await;
    log.text(&tusd, "hold a --same-host --mode read -- true").await;
    log.check("hold_refusals");
}
