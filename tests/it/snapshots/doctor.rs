//! `tuslock doctor`

use regex_lite::Captures;

use super::masks::regex;
use super::plant::{self, DEAD_PID, days};
use super::transcript::{Transcript, command_line};
use crate::support::{Backend, Site, now, tuslock};

/// Runs it in text and in JSON.
pub async fn doctor(log: &mut Transcript, site: &Site, flags: &str) {
    for format in ["", "--json"] {
        let command = site.tuslock(&format!("doctor {format} {flags}"));
        let (line, mut ran) = (command_line(&command), command.run().await);
        ran.stdout = on_a_healthy_machine(&ran.stdout);
        log.add(&line, &ran);
    }
}

/// Turns the warnings of a full disk or a slow machine into passes, in the counts too.
fn on_a_healthy_machine(report: &str) -> String {
    let row = regex(r"(?m)^warn(  (?:inodes|space|latency) .*); Fix: .*$");
    let record = regex(r#"("(?:inodes|space|latency)","status":)"warn"(.*"fix":)".*""#);
    let counts = regex(r#"(\d+)( passed, |,"warn":)(\d+)"#);
    let excused = row.find_iter(report).count() + record.find_iter(report).count();

    let report = row.replace_all(report, "pass$1");
    let report = record.replace_all(&report, r#"$1"pass"${2}null"#);
    let recount = |found: &Captures| {
        let number = |group: usize| found[group].parse::<usize>().unwrap();
        format!("{}{}{}", number(1) + excused, &found[2], number(3) - excused)
    };
    counts.replace(&report, recount).into_owned()
}

fn as_ourselves() -> String {
    format!("--server-user {}", nix::unistd::getuid())
}

#[tokio::test]
async fn on_disk() {
    let (site, mut log) = (Site::new(Backend::Disk).await, Transcript::default());
    plant::close_to_others(&site, "locks");
    doctor(&mut log, &site, "").await;
    plant::live_lease(&site, "live", 1).await;
    doctor(&mut log, &site, &format!("--probe {}", as_ourselves())).await;
    log.check("doctor_disk");
}

#[tokio::test]
async fn on_tusd() {
    let (site, mut log) = (Site::new(Backend::Tusd).await, Transcript::default());
    plant::close_to_others(&site, "locks");
    plant::file(&site, "locks/dead.info", "{}", 1).await;
    plant::file(&site, "locks/dead.lock", DEAD_PID, 1).await;
    for flags in ["--other-hosts", "--probe --other-hosts", "--probe --same-host"] {
        doctor(&mut log, &site, flags).await;
    }
    log.check("doctor_tusd");
}

#[tokio::test]
async fn warnings_and_failures() {
    let (site, mut log) = (Site::new(Backend::Disk).await, Transcript::default());
    plant::close_to_others(&site, "locks");
    plant::lease(&site, "far", 1, now() + days(30)).await;
    plant::lease_folder(&site, "early", r#"{"expiresAt":1,"uploadUri":"/early"}"#, 1).await;
    plant::close_to_others(&site, "locks/early.lock");
    plant::hold(&site, "kept", "h-kept", 1, now() + days(2)).await;
    plant::file(&site, "locks/far.stop", "", 2).await;
    plant::file(&site, "locks/kernel", "", 1).await;
    plant::postdate(&site, "locks/kernel");
    doctor(&mut log, &site, &as_ourselves()).await;

    let site = Site::new(Backend::Disk).await;
    plant::close_to_others(&site, "locks");
    plant::file(&site, "locks/blocked.lock", "123\n", 1).await;
    plant::unreadable_lease(&site, "huge").await;
    plant::close_to_others(&site, "locks/huge.lock");
    doctor(&mut log, &site, "--server-user 54321").await;
    log.text(&site, "doctor --quiet").await;
    log.text(&site, "doctor --server-user no-such-user").await;
    log.run(tuslock(&format!("doctor --probe -s {}", site.scratch("missing").display()))).await;
    log.check("doctor_troubles");
}
