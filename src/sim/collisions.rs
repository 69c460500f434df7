//! Tests the race between removing an expired lease and a server that takes the same lease over.
//! The race is possible because the server does not coordinate with the remover, and the store has
//! no conditional DELETE. A lease is a lock that expires unless its holder renews it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Model;
use super::memory::MemoryBucket;
use crate::lock::{Lease, Permit, Policy, Timestamp, UploadId};
use crate::providers::java::s3::{Conditions, S3Store};
use crate::providers::s3::client::{Bucket, Condition, Object, Written};
use crate::store::{Node, Options};

const KEY: &str = "locks/a.lock";
/// How many times the test runs the race for each way of removing the lease.
const COLLISIONS: u64 = 5_000;
/// The longest time from sending a request to receiving its reply.
const MAX_LATENCY: Duration = Duration::from_millis(100);

/// The ways to remove an expired lease that the test compares.
#[derive(Clone, Copy)]
enum Removal {
    /// GET and then DELETE, as the servers' own cleanup of expired leases does.
    AsTheServersSweep,
    /// GET, replace the lease with PUT If-Match, and then DELETE immediately.
    RightAfterTheSwap,
    /// tuslock's method: replace the lease, wait, read it again, and then DELETE.
    Ours,
}

/// Returns the JSON of a 30-second lease for `holder` that starts at `from`.
fn lease(holder: &str, from: Timestamp) -> Vec<u8> {
    Lease::new(holder.into(), "/a".into(), from, Duration::from_secs(30)).to_json(KEY, "")
}

/// Returns the lease object if it exists and belongs to `holder`.
async fn read_if_held_by(bucket: &MemoryBucket, holder: &str) -> Option<Object> {
    let object = bucket.get(KEY, Lease::MAX_BYTES).await.unwrap()?;
    let found = Lease::parse(object.body.as_deref()?).unwrap().holder?;
    (found == holder).then_some(object)
}

/// Simulates a server that takes over the expired lease, whose holder is named `dead`. Returns
/// whether the server got the lease.
async fn take_over(bucket: &MemoryBucket, node: &Node) -> bool {
    sleep(node.between(Duration::ZERO, MAX_LATENCY * 4)).await;
    if read_if_held_by(bucket, "dead").await.is_none() {
        return false;
    }
    bucket.delete(KEY, Condition::Always).await.unwrap();
    let written = bucket.put(KEY, lease("server", node.now()), Condition::IfAbsent).await;
    matches!(written.unwrap(), Written::Done(_))
}

/// Tries to remove the expired lease with the method that `removal` names.
async fn remove(removal: Removal, bucket: &MemoryBucket, node: &Node) {
    if let Removal::Ours = removal {
        return remove_as_tuslock(bucket, node).await;
    }
    sleep(MAX_LATENCY).await;
    let Some(dead) = read_if_held_by(bucket, "dead").await else { return };
    if let Removal::RightAfterTheSwap = removal {
        let swap =
            bucket.put(KEY, lease("stand-in", node.now()), Condition::IfMatch(&dead.listed.etag));
        if swap.await.unwrap() == Written::Mismatch {
            return;
        }
    }
    bucket.delete(KEY, Condition::Always).await.unwrap();
}

/// Removes the lease with tuslock's real S3 code, if that code decides that the lease is abandoned.
async fn remove_as_tuslock(bucket: &MemoryBucket, node: &Node) {
    let mut options = Options { node: node.clone(), ..Options::default() };
    Conditions::Put.store_in(&mut options.settings);
    let clock = options.clock();
    let client = Arc::new(bucket.client(clock.clone()));
    let store = S3Store::new(client, "memory:".into(), "locks/", &options, clock).into_store();
    let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
    for found in store.inspect(&UploadId::new("a").unwrap()).await.unwrap() {
        let seen_at = found.seen_at;
        if let Some(permit) = Permit::if_stale(found, seen_at, &policy, |_, _| {}) {
            store.remove(&permit).await.unwrap();
        }
    }
}

/// Runs the race `COLLISIONS` times. Returns how often the server got the lease and then lost it.
async fn live_leases_lost(removal: Removal) -> u64 {
    let mut lost = 0;
    for seed in 0..COLLISIONS {
        let node = Node::simulated(seed);
        let model = Model::new(Duration::from_millis(2)..=MAX_LATENCY, Conditions::Put);
        let bucket = MemoryBucket::new(model, node.clone());
        let long_ago = node.now() - Duration::from_secs(600);
        bucket.put(KEY, lease("dead", long_ago), Condition::Always).await.unwrap();
        sleep(Duration::from_secs(5)).await;

        let (server_got_lease, ()) =
            tokio::join!(take_over(&bucket, &node), remove(removal, &bucket, &node));
        lost += u64::from(server_got_lease && read_if_held_by(&bucket, "server").await.is_none());
    }
    lost
}

/// Counts how often each method deletes a server's new lease. The count for tuslock's method must
/// be below 5% of the count for each other method.
#[tokio::test(start_paused = true)]
async fn waiting_after_the_swap_and_reading_again_narrows_the_gap() {
    let by_the_servers = live_leases_lost(Removal::AsTheServersSweep).await;
    let by_a_swap_alone = live_leases_lost(Removal::RightAfterTheSwap).await;
    let by_us = live_leases_lost(Removal::Ours).await;
    assert!(
        by_us * 20 < by_the_servers.min(by_a_swap_alone),
        "{by_us} beside {by_the_servers} and {by_a_swap_alone}"
    );
}
