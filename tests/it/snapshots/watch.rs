//! `tuslock watch`, into a pipe

use std::fs;

use nix::sys::signal::Signal;

use super::plant::{self, days};
use super::transcript::{Transcript, command_line};
use crate::support::{Backend, Site, now};

/// Reads the first event and one more after each change, and then interrupts.
async fn watch(log: &mut Transcript, site: &Site, args: &str, changes: &[fn(&Site)]) {
    let command = site.tuslock(args);
    let (line, mut running) = (command_line(&command), command.start());
    let mut events = running.read_line().await + "\n";
    for change in changes {
        change(site);
        events += &(running.read_line().await + "\n");
    }
    running.signal(Signal::SIGINT);
    let mut ran = running.finish().await;
    ran.stdout.insert_str(0, &events);
    log.add(&line, &ran);
}

#[tokio::test]
async fn events() {
    let changes: [fn(&Site); 3] = [
        |site| plant::replace_lease(site, "a", "another", now() + days(1)),
        |site| fs::write(site.path("locks/a.stop"), "").unwrap(),
        |site| plant::replace_lease(site, "a", "another", now() - days(1)),
    ];
    let mut log = Transcript::default();
    for format in ["", "--json"] {
        let site = Site::new(Backend::Lease).await;
        plant::live_lease(&site, "a", 1).await;
        watch(&mut log, &site, &format!("watch {format} --interval 50ms"), &changes).await;

        plant::hold(&site, "kept", "h-kept", 1, now() + days(2)).await;
        plant::unreadable_lease(&site, "huge").await;
        for id in ["kept", "huge"] {
            watch(&mut log, &site, &format!("watch {format} {id} --interval 1h"), &[]).await;
        }
    }
    log.check("watch");
}
