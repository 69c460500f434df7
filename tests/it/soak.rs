//! Holders and sweepers as processes, killed at random. `TUSLOCK_SOAK=10m tests/run soak` is the
//! long run; by default it lasts seconds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use nix::sys::signal::Signal;

use crate::support::{Backend, Ran, Site, Tuslock, eventually, id, millis, secs};

on_backends!([disk, seaweedfs, azurite]: no_held_lock_is_removed_and_nothing_is_left);

/// Runs a command, and kills it at a random moment one time in five.
async fn run_or_kill(command: Tuslock, dice: &mut fastrand::Rng) -> Option<Ran> {
    let running = command.start();
    if dice.u8(..5) > 0 {
        return Some(running.finish().await);
    }
    tokio::time::sleep(millis(dice.u64(..400))).await;
    running.signal(Signal::SIGKILL);
    Some(running.finish().await).filter(|ran| ran.code.is_some())
}

async fn no_held_lock_is_removed_and_nothing_is_left(backend: Backend) {
    let length: Duration = std::env::var("TUSLOCK_SOAK")
        .map_or(secs(6), |text| humantime::parse_duration(&text).unwrap());
    let (site, end) = (Site::new(backend).await, Instant::now() + length);
    let [holds, kills, removed] = [(); 3].map(|()| Cell::new(0));
    let sweep = || site.tuslock("sweep --json --lock-age 0s --stop-age 0s --timeout 40s");

    let contenders = (0..3).map(async |seed| {
        let mut dice = fastrand::Rng::with_seed(seed);
        while Instant::now() < end || holds.get() == 0 {
            // The kernel's own lock, which dies with its process, shows two holders at once. A lock
            // that is removed under its holder shows as 125 when that leaves.
            let upload = id(dice.usize(..12));
            let witness = site.scratch(upload.as_str());
            let hold = format!("hold {upload} --lease 15s --wait 300ms --timeout 40s -- flock -n -E 99 {} sleep 0.1", witness.display());
            match run_or_kill(site.tuslock(&hold), &mut dice).await {
                None => kills.set(kills.get() + 1),
                Some(ran) if ran.code == Some(124) => {}
                Some(ran) => holds.set(holds.get() + u64::from(ran.exits(0).stderr.is_empty())),
            }
        }
    });
    let sweepers = (3..5).map(async |seed| {
        let mut dice = fastrand::Rng::with_seed(seed);
        while Instant::now() < end {
            match run_or_kill(sweep(), &mut dice).await {
                None => kills.set(kills.get() + 1),
                Some(ran) => removed.set(
                    removed.get() + ran.exits(0).record("summary")["removed"].as_u64().unwrap(),
                ),
            }
            tokio::time::sleep(millis(50)).await;
        }
    });
    tokio::join!(join_all(contenders), join_all(sweepers));

    eventually("an empty store", async || {
        tokio::time::sleep(secs(1)).await;
        sweep().run().await.exits(0);
        site.names().await.is_empty()
    })
    .await;
    #[expect(clippy::print_stderr, reason = "the figures of a long run")]
    {
        eprintln!(
            "{backend:?}: {} holds, {} kills, {} removals",
            holds.get(),
            kills.get(),
            removed.get()
        );
    }
}
