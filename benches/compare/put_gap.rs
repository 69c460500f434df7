//! How many live leases an unguarded removal loses on MinIO, when a server that takes no mutex aims
//! its takeovers at it. 2.x is not published, so its requests are made here.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tuslock::engine::sweep::{Sweep, SweepEvent};
use tuslock::lock::{Permit, Policy, Timestamp, UploadId};
use tuslock::store::{Address, Options, Store};

use crate::measure::{LONG_AGO, ids, lease, report};
use crate::raw::{BUCKET, Raw};
use crate::setting;

const COLLISIONS: usize = 10_000;
/// So many at once keep the store busy, which spreads its response times.
const AT_ONCE: usize = 8;
/// Each side starts at a random moment within this.
const WINDOW_MS: u64 = 40;

async fn is_dead(raw: &Raw, name: &str, dead: &str) -> bool {
    raw.get_if_present(name).await.is_some_and(|lease| lease == dead.as_bytes())
}

/// The servers' own sweep, and the first half of their takeover. Says whether it deleted.
async fn get_and_delete(raw: &Raw, name: &str, dead: &str) -> bool {
    let is_dead = is_dead(raw, name, dead).await;
    if is_dead {
        raw.destroy(name).await;
    }
    is_dead
}

/// The permit of `sweep --best-effort`. MinIO has no guard, and so removes nothing with any other.
async fn judge(store: &Arc<Store>, id: &str) -> Permit {
    let mut sweep = Sweep::default();
    sweep.policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
    sweep.ids = Some(vec![UploadId::new(id).unwrap()]);
    sweep.best_effort = true;
    let mut found = None;
    let keep_the_permit = |event: SweepEvent| {
        if let SweepEvent::Stale(permit, _) = event {
            found = Some(permit.clone());
        }
    };
    sweep.plan(store, keep_the_permit).await;
    found.unwrap()
}

/// Whether the server's lease was lost, if it got one.
async fn collide(raw: &Raw, ours: Option<&Arc<Store>>, id: &str) -> Option<bool> {
    let (name, dead) = (format!("{id}.lock"), lease(id, LONG_AGO));
    let live =
        lease(id, (Timestamp::from(SystemTime::now()) + Duration::from_secs(600)).millis() as _);
    let some_time = || sleep(Duration::from_millis(fastrand::u64(..WINDOW_MS)));
    let permit = match ours {
        Some(store) => Some((store, judge(store, id).await)),
        None => None,
    };
    let takeover = async {
        some_time().await;
        get_and_delete(raw, &name, &dead).await && raw.put_if_absent(&name, live.clone()).await
    };
    let removal = async {
        some_time().await;
        match &permit {
            Some((store, permit)) => _ = store.remove(permit).await.unwrap(),
            None => _ = get_and_delete(raw, &name, &dead).await,
        }
    };
    let (has_it, ()) = tokio::join!(takeover, removal);
    let is_kept = raw.get_if_present(&name).await.is_some_and(|found| found == live.as_bytes());
    has_it.then_some(!is_kept)
}

/// The live leases that were lost, and that were taken.
async fn count(is_ours: bool) -> (usize, usize) {
    let (endpoint, prefix) = (setting("TUSLOCK_TEST_MINIO"), format!("{}/", uuid::Uuid::new_v4()));
    let mut options = Options::default();
    options.settings.set("endpoint", &endpoint);
    let address: Address = format!("s3://{BUCKET}/{prefix}").parse().unwrap();
    let store = address.open(&options).await.unwrap();
    let raw = Raw::s3(&endpoint, prefix);
    crate::cloud::fill(&raw, COLLISIONS, |id| lease(id, LONG_AGO)).await;
    sleep(Duration::from_secs(2)).await;

    let run = async |id: String| collide(&raw, is_ours.then_some(&store), &id).await;
    let outcomes = stream::iter(ids(COLLISIONS)).map(run).buffer_unordered(AT_ONCE);
    let taken: Vec<bool> = outcomes.collect::<Vec<_>>().await.into_iter().flatten().collect();
    (taken.iter().filter(|is_lost| **is_lost).count(), taken.len())
}

pub async fn on_minio() {
    let (ours, taken_beside_ours) = count(true).await;
    let (theirs, taken_beside_theirs) = count(false).await;
    report(
        "live leases lost in 10,000 collisions on minio",
        &format!("{ours} of {taken_beside_ours}"),
        &format!("fewer than the servers' sweep, which lost {theirs} of {taken_beside_theirs}"),
        ours < theirs,
    );
}
