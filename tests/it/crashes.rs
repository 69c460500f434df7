//! The state that a crash leaves, after every step of acquire, renew, release and evict on disk.
//!
//! strace kills the real binary at each system call that changes the store.

use std::collections::BTreeSet;
use std::fs;

use tuslock::engine::Locker;

use crate::support::{Backend, Site, id, millis, now, secs};

const CHANGES: [&str; 6] = ["mkdirat", "fchmod", "write", "renameat", "unlinkat", "fcntl"];

/// Kills `args` on entering the `nth` use of `call` by any one thread. False if it ran to its end.
async fn crash(site: &Site, args: &str, call: &str, nth: usize) -> bool {
    let strace = format!(
        "strace -f -qq -b execve -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth}"
    );
    site.tuslock(args).under(&strace).run().await.code != Some(0)
}

/// The store's entries, without what is random in their names.
async fn shape(site: &Site) -> Vec<String> {
    let names = site.raw.snapshot().await.into_keys().filter(|name| name.contains(id(2).as_str()));
    names
        .map(|name| {
            name.replace(id(2).as_str(), "A").split(".tmp.").next().unwrap().to_owned()
                + if name.contains(".tmp.") { ".tmp" } else { "" }
        })
        .collect()
}

/// Crashes `args` at every step, and returns the distinct states that this left.
async fn crash_everywhere(args: &str, starts_stale: bool) -> BTreeSet<String> {
    let mut states = BTreeSet::new();
    for call in CHANGES {
        for nth in 1.. {
            let site = Site::new(Backend::Disk).await;
            site.plant_lease(&id(1), "live", now() + secs(600)).await;
            if starts_stale {
                site.plant_dead_lock(&id(2)).await;
                site.backdate("locks", secs(600));
            }
            let live = fs::read(site.path(site.lease_name(&id(1)))).unwrap();
            if !crash(&site, args, call, nth).await {
                break;
            }
            if states.insert(shape(&site).await.join(" ").replace("locks/", "")) {
                assert_recovers(&site).await;
            }
            assert_eq!(fs::read(site.path(site.lease_name(&id(1)))).unwrap(), live);
        }
    }
    states
}

/// Once its lease has run out, whatever was left is taken over by a holder, and cleared by a sweep.
async fn assert_recovers(site: &Site) {
    site.run("ls").await.exits(0);
    tokio::time::sleep(millis(3100)).await;
    site.backdate("locks", secs(600));
    let copy = Site::new(Backend::Disk).await;
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .arg(site.path("locks"))
            .arg(copy.path(""))
            .status()
            .unwrap()
            .success()
    );
    let successor = Locker::new(copy.open().await).try_lock(&id(2)).await.unwrap().unwrap();
    assert_eq!(successor.release().await.unwrap(), Ok(()));

    site.run("sweep").await.exits(0);
    assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
}

fn assert_covers(states: &BTreeSet<String>, expected: &[&str]) {
    assert!(expected.iter().all(|state| states.contains(*state)), "{states:#?}");
}

#[tokio::test]
#[ignore = "needs strace: tests/run"]
async fn a_hold_killed_by_strace_at_any_step_is_recovered_from() {
    let states = crash_everywhere(&format!("hold {} --lease 1s -- sleep 0.45", id(2)), false).await;
    assert_covers(
        &states,
        &[
            "A.mutex",
            "A.lock A.mutex",
            "A.lock A.lock/lease.json.tmp A.mutex",
            "A.lock A.lock/lease.json A.mutex",
            "A A.lock A.lock/lease.json",
            "A A.lock A.lock/lease.json A.lock/lease.json.tmp A.mutex",
        ],
    );
}

#[tokio::test]
#[ignore = "needs strace: tests/run"]
async fn a_sweep_killed_by_strace_at_any_step_is_safe_to_run_again() {
    let states = crash_everywhere("sweep --quiet", true).await;
    assert_covers(&states, &["A.lock A.lock/lease.json A.mutex", "A.lock A.mutex", "A.mutex"]);
}
