//! Looking disturbs nobody, and costs few round trips.

use std::fs;

use futures::TryStreamExt;
use tuslock::engine;
use tuslock::lock::Policy;

use super::stand_in::{StandIn, plant_stale};
use super::with_a_pause_after_opening_the_lease;
use crate::support::guest::{OUR_CLIENT, SERVERS_CLIENT, report};
use crate::support::{Backend, Site, eventually, id, secs, tuslock};

on_mounts!([smb3]: a_release_just_after_our_look_succeeds);
on_mounts!([smb3_nolease]: no_look_breaks_a_renewal, holds_and_releases_need_no_open_lease);
on_mounts!([nfs41]: a_look_takes_no_delegation, round_trips_stay_few);

async fn a_release_just_after_our_look_succeeds() {
    let site = Site::new(Backend::Lease).await;
    let store = site.open().await;
    let server = StandIn::holding(&site, &id(1));
    // By then the server's client has really closed its own file.
    tokio::time::sleep(secs(2)).await;
    let seen: Vec<_> = engine::scan(&store, Policy::default()).try_concat().await.unwrap();
    assert_eq!(seen.len(), 1);
    assert!(server.release().unwrap());
    site.assert_empty().await;
}

/// The command runs on the server's own mount, shortly before the server's next renewal.
async fn no_look_breaks_a_renewal() {
    let site = Site::new(Backend::Lease).await;
    let address = site.address.replace(OUR_CLIENT, SERVERS_CLIENT);
    let server = StandIn::holding(&site, &id(1));
    let show = format!("show {}", id(1));
    let hold = format!("hold {} --mechanism lease --wait 0s -- true", id(1));
    for (command, code, text) in
        [("ls", 0, "1 held"), (&show, 0, "held"), ("sweep", 0, "Removed 0"), (&hold, 124, "")]
    {
        tokio::time::sleep(secs(5)).await;
        let command = tuslock(&format!("-s {address} {command}"));
        let (mut running, has_opened) = with_a_pause_after_opening_the_lease(&site, command);
        eventually("the look", async || has_opened() || running.has_ended()).await;
        assert!(server.renew().unwrap());
        running.finish().await.exits(code).on_stdout(text);
    }
}

async fn holds_and_releases_need_no_open_lease() {
    let site = Site::new(Backend::Lease).await;
    site.run(&format!("hold {} --detach --ttl 1h --mechanism lease --reason repair", id(2)))
        .await
        .exits(0);
    let server = StandIn::holding(&site, &id(1));
    tokio::time::sleep(secs(5)).await;
    site.run("ls").await.exits(0).on_stdout("2 held").on_stdout("repair");

    // `--holder` needs the holder's id, so the release must wait for a renewal.
    let release = format!("release {} --holder {}", id(1), server.holder);
    let release = site.tuslock(&release).start();
    let signal = site.path(format!("locks/{}.stop", id(1)));
    tokio::time::sleep(secs(5)).await;
    assert!(server.renew().unwrap());
    eventually("the stop signal", async || signal.exists()).await;
    tokio::time::sleep(secs(5)).await;
    assert!(server.release().unwrap());
    release.finish().await.exits(0).on_stdout("released");
}

fn delegations() -> usize {
    let clients = fs::read_dir("/proc/fs/nfsd/clients").unwrap().flatten();
    let states = clients.map(|client| fs::read_to_string(client.path().join("states")).unwrap());
    states.map(|states| states.matches("type: deleg").count()).sum()
}

async fn a_look_takes_no_delegation() {
    let site = Site::new(Backend::Disk).await;
    plant_stale(&site, &id(1)).await;
    for name in [
        format!("locks/{}", id(1)),
        format!("uploads/{}/info", id(1)),
        format!("uploads/{}/data", id(1)),
    ] {
        site.raw.put(&name, "").await;
    }
    site.run("ls --uploads").await.exits(0).on_stdout("2 free");
    site.run(&format!("show {}", id(1))).await.exits(0);
    assert_eq!(delegations(), 0);

    // A plain read does take one, so they are being counted.
    fs::read(format!("{}/{}", site.address, site.lease_name(&id(1)))).unwrap();
    assert_eq!(delegations(), 1);
}

/// The requests that the file server has had.
fn requests() -> f64 {
    let counts = fs::read_to_string("/proc/net/rpc/nfsd").unwrap();
    let calls = counts.lines().find_map(|line| line.strip_prefix("rpc ")).unwrap();
    calls.split(' ').next().unwrap().parse().unwrap()
}

/// Each job's requests for one stale lease.
async fn requests_for_a_lease(has_uploads: bool) -> [f64; 3] {
    const LEASES: usize = 200;
    let site = Site::new(Backend::Lease).await;
    for n in 0..LEASES {
        site.plant_dead_lock(&id(n)).await;
        if has_uploads {
            site.raw.put(&format!("uploads/{}/data", id(n)), "").await;
        }
    }
    site.backdate("", secs(600));
    let count = async |command| {
        let before = requests();
        site.run(command).await.exits(0).on_stdout(&LEASES.to_string());
        (requests() - before) / LEASES as f64
    };
    [count("ls --summary").await, count("ls --summary").await, count("sweep").await]
}

async fn round_trips_stay_few() {
    // On a busy machine evidence and caches age, and a removal takes up to three requests more.
    for (has_uploads, limits) in [(false, [6.0, 6.0, 18.0]), (true, [10.0, 7.0, 21.0])] {
        let counts = requests_for_a_lease(has_uploads).await;
        let [cold, warm, sweep] = counts;
        let leases = if has_uploads { "with uploads" } else { "alone" };
        report(&format!(
            "requests a lease, {leases}: ls {cold:.1}, ls again {warm:.1}, sweep {sweep:.1}"
        ));
        assert!(counts.iter().zip(limits).all(|(count, limit)| *count <= limit), "{counts:?}");
    }
}
