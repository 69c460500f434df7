//! Sweeps against a server that takes leases over and renews them, and holds against each other.

use std::fs::{self, File};
use std::io::Write;

use futures::future::join_all;
use tokio::time::sleep;
use tuslock::engine::is_locked;
use tuslock::provider::Evidence;

use super::stand_in::{StandIn, holder_of, plant_stale};
use crate::conformance::race_for;
use crate::support::guest::{OUR_CLIENT, SERVERS_CLIENT, report};
use crate::support::{Backend, Site, eventually, id, in_time, millis, tuslock};

on_mounts!([nfs3, nfs41, smb3]: a_sweep_removes_no_live_lease);
on_mounts!([nfs3, nfs41]:
    a_takeover_by_another_host_is_a_refusal_and_no_error,
    a_lock_file_that_another_host_keeps_replacing_is_no_error,
);
on_mounts!([nfs3, nfs41, smb3_nolease]: a_counter_under_holds_is_exact);

/// So many stale leases must be removed, and so many live ones kept.
fn goal() -> usize {
    std::env::var("TUSLOCK_SOAK_LEASES").map_or(60, |count| count.parse().unwrap())
}

async fn a_sweep_removes_no_live_lease() {
    const LEASES: usize = 100;
    let mut dice = fastrand::Rng::with_seed(3);
    let (mut removed, mut kept, mut lost, mut met) = (0, 0, 0, 0);
    while removed < goal() || kept + lost < goal() {
        let site = Site::new(Backend::Lease).await;
        let mut ids: Vec<_> = (0..LEASES).map(id).collect();
        for id in &ids {
            plant_stale(&site, id).await;
        }
        dice.shuffle(&mut ids);

        // The sweep judges all at its start, so each lease that the server takes is one that it meets.
        // The limits allow for an SMB client that is held up for 35 s.
        let mut sweep = site.tuslock("sweep --json --rate 25 --timeout 90s --lock-age 8m").start();
        let is_gone = |id| !site.path(site.lock_name(id)).exists();
        eventually("the first removal", async || ids.iter().any(is_gone)).await;
        let mut holders = Vec::new();
        while !sweep.has_ended()
            && let Some(id) = ids.pop()
        {
            let server = StandIn::new(&site, &id);
            // A server's own cache can fail its request, which then holds nothing.
            if server.acquire().unwrap_or(false) {
                server.renew().ok();
                holders.push((id, server));
            }
            sleep(millis(10)).await;
        }
        assert!(!holders.is_empty(), "the server got no lease");
        let summary = sweep.finish().await.exits(0).record("summary");
        removed += summary["removed"].as_u64().unwrap() as usize;
        met += summary["changed"].as_u64().unwrap();
        for (id, server) in holders {
            if holder_of(&site, &id) == server.holder {
                kept += 1;
            } else {
                lost += 1;
            }
        }
    }
    report(&format!(
        "removed {removed} stale leases, and lost {lost} of {} live ones; {met} changed under the sweep",
        kept + lost
    ));
    assert_eq!(lost, 0);
    assert!(met > 0, "the two never met");
}

async fn a_takeover_by_another_host_is_a_refusal_and_no_error() {
    let site = Site::new(Backend::Lease).await;
    let hosts = [site.open().await, site.open_as_a_server().await];
    for upload in (0..goal() * 5).map(id) {
        site.plant_dead_lock(&upload).await;
        assert_eq!(race_for(&upload, hosts.each_ref()).await.len(), 1, "{upload}");
    }
}

async fn a_lock_file_that_another_host_keeps_replacing_is_no_error() {
    for backend in [Backend::Fcntl, Backend::Tuspy, Backend::Tusd, Backend::Tusdotnet] {
        let site = Site::new(backend).await;
        let meetings = take_a_lock_file_that_keeps_being_replaced(&site).await;
        report(&format!("{backend:?}: the server was in the way {meetings} times"));
        assert!(meetings > 0, "the two never met on {backend:?}");
    }
}

/// Keeps reading and taking one lock, and returns how often the server was in the way.
async fn take_a_lock_file_that_keeps_being_replaced(site: &Site) -> usize {
    let (store, upload) = (site.open().await, id(1));
    let path = site.servers_path(site.lock_name(&upload));
    // On tusd, the file has a pid that is dead on our host, so we try to take the lock over.
    let content = if site.backend == Backend::Tusd { "4194305\n" } else { "" };
    // The server creates the lock file for each request, and deletes it afterwards.
    let server = tokio::task::spawn_blocking(move || {
        for _ in 0..goal() * 5 {
            if let Ok(mut file) = File::options().create(true).append(true).open(&path)
                && file.try_lock().is_ok()
            {
                file.write_all(content.as_bytes()).and_then(|()| file.sync_data()).ok();
                std::thread::sleep(millis(5));
                fs::remove_file(&path).ok();
            }
            std::thread::sleep(millis(5));
        }
    });
    let take_and_release = async |_| {
        assert_ne!(is_locked(&store, &upload).await.unwrap(), None, "{:?}", site.backend);
        match store.try_acquire(&upload).await.unwrap() {
            // The server does not check that it deletes the file that it has locked.
            Ok(mut lock) => matches!(lock.release().await, Ok(Ok(()))),
            Err(_) => false,
        }
    };
    let mut meetings = 0;
    while !server.is_finished() {
        for artifact in store.inspect(&upload).await.unwrap() {
            assert!(!matches!(artifact.evidence, Evidence::Unreadable(_)), "{artifact:?}");
        }
        let successes = in_time(join_all((0..3).map(&take_and_release))).await;
        meetings += usize::from(!successes.contains(&true));
    }
    meetings
}

async fn a_counter_under_holds_is_exact() {
    const ROUNDS: usize = 2;
    let site = Site::new(Backend::Disk).await;
    let counter = site.scratch("counter");
    let step = format!("n=$(cat {0}); sleep 0.3; echo $((n + 1)) >{0}", counter.display());
    let addresses = [site.address.replace(OUR_CLIENT, SERVERS_CLIENT), site.address.clone()];
    for mechanism in ["", "--mechanism fcntl"] {
        fs::write(&counter, "0").unwrap();
        let operators = addresses.iter().cycle().take(4).map(async |address| {
            for _ in 0..ROUNDS {
                let hold = format!(
                    "hold {} -s {address} {mechanism} --wait 100s -- sh -c '{step}'",
                    id(1)
                );
                tuslock(&hold).run().await.exits(0);
            }
        });
        join_all(operators).await;
        assert_eq!(
            fs::read_to_string(&counter).unwrap().trim(),
            (4 * ROUNDS).to_string(),
            "{mechanism}"
        );
    }
}
