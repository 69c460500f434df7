//! The state that a crash leaves, after every step of acquire, renew, release and evict on disk.
//! A preloaded library kills the real binary at each call that changes the store.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use tuslock::engine::Locker;
use tuslock::provider::Node;

use crate::support::{Backend, Site, id, now, secs};

/// The upload's entries, without what is random in their names.
async fn shape(site: &Site) -> String {
    let names = site.raw.snapshot().await.into_keys();
    let ours =
        names.filter_map(|name| Some(name.strip_prefix(&format!("locks/{}", id(2)))?.to_owned()));
    ours.map(|rest| format!("A{rest:.20}")).collect::<Vec<_>>().join(" ")
}

/// Crashes `args` at every step, checks each recovery, and returns the states that came up.
async fn crash_everywhere(args: &str, starts_stale: bool) -> BTreeSet<String> {
    let mut states = BTreeSet::new();
    for step in 1_u32.. {
        let site = Site::new(Backend::Disk).await;
        site.plant_lease(&id(1), "live", now() + secs(3600)).await;
        if starts_stale {
            site.plant_dead_lock(&id(2)).await;
            site.backdate("locks", secs(600));
        }
        let ran = site.tuslock(args).crashing_at(step).run().await;
        if ran.code.is_some() {
            ran.exits(0);
            break;
        }
        states.insert(shape(&site).await);
        assert_recovers(&site).await;
    }
    states
}

/// Ten minutes later, whatever was left is taken over by a holder, and cleared by a sweep.
async fn assert_recovers(site: &Site) {
    site.run("ls").await.exits(0);
    let later = async |site: &Site| {
        site.open_with(|options| {
            (options.node, options.use_store_clock) = (Node::default().skewed(600_000), false)
        })
        .await
    };
    let copy = Site::new(Backend::Disk).await;
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(site.path("locks"))
            .arg(copy.path(""))
            .status()
            .unwrap()
            .success()
    );
    let successor = Locker::new(later(&copy).await).try_lock(&id(2)).await.unwrap().unwrap();
    assert_eq!(successor.release().await.unwrap(), Ok(()));

    let live = fs::read(site.path(site.lease_name(&id(1)))).unwrap();
    let report = tuslock::engine::sweep::Sweep::default().run(&later(site).await, |_| {}).await;
    assert_eq!(site.names().await, [format!("{}.lock", id(1))], "{report:?}");
    assert_eq!(fs::read(site.path(site.lease_name(&id(1)))).unwrap(), live);
}

fn assert_covers(states: &BTreeSet<String>, expected: &[&str]) {
    assert!(expected.iter().all(|state| states.contains(*state)), "{states:#?}");
}

#[tokio::test]
async fn a_hold_killed_at_any_step_is_recovered_from() {
    let states = crash_everywhere(&format!("hold {} --lease 6s -- sleep 3", id(2)), false).await;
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
async fn a_sweep_killed_at_any_step_is_safe_to_run_again() {
    let states = crash_everywhere("sweep --quiet", true).await;
    assert_covers(&states, &["A.lock A.lock/lease.json A.mutex", "A.lock A.mutex", "A.mutex"]);
}
