//! A sweeper with no thresholds runs flat out beside contenders that acquire, crash and take over.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::future::{BoxFuture, join_all};
use tuslock::engine::CancellationToken;
use tuslock::engine::sweep::Sweep;
use tuslock::lock::Refusal;
use tuslock::provider::{HeldLock, Node};
use tuslock::store::{Outcome, Store};

use crate::conformance::at_once;
use crate::support::{Backend, Site, eventually, id, millis};

// On Ceph a sweep removes only what is seconds old, so `cloud::delete_guards` has its race.
on_backends!([lease, fcntl, minio, seaweedfs, azurite]: no_held_lock_is_swept);

const UPLOADS: usize = 4;

#[derive(Default)]
struct Score {
    is_held: [AtomicBool; UPLOADS],
    holds: AtomicU64,
    removed: AtomicU64,
    violations: Mutex<Vec<String>>,
}

async fn no_held_lock_is_swept(backend: Backend) {
    let site = Arc::new(Site::new(backend).await);
    let (score, end) = (Arc::new(Score::default()), CancellationToken::new());
    let mut sweep = Sweep::default();
    sweep.policy = at_once();

    let mut tasks = Vec::new();
    for seed in 0..4 {
        tasks.push(tokio::spawn(contend(site.clone(), seed, score.clone(), end.clone())));
    }
    for _ in 0..2 {
        let (store, sweep, score, end) =
            (site.open().await, sweep.clone(), score.clone(), end.clone());
        tasks.push(tokio::spawn(async move {
            while !end.is_cancelled() {
                score.removed.fetch_add(sweep.run(&store, |_| {}).await.removed, SeqCst);
            }
        }));
    }
    let enough = match backend {
        Backend::Seaweedfs => 10,
        Backend::Minio | Backend::Azurite => 40,
        _ => 300,
    };
    eventually("enough races", async || {
        score.holds.load(SeqCst).min(score.removed.load(SeqCst)) >= enough
    })
    .await;
    end.cancel();
    join_all(tasks).await.into_iter().for_each(Result::unwrap);

    assert_eq!(*score.violations.lock().unwrap(), [""; 0], "in {} holds", score.holds.load(SeqCst));
    let store = site.open().await;
    eventually("an empty store", async || {
        sweep.run(&store, |_| {}).await;
        site.names().await.is_empty()
    })
    .await;
}

async fn contend(site: Arc<Site>, seed: u64, score: Arc<Score>, end: CancellationToken) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let store = site.open().await;
    // Its leases are born expired, as if it had died long ago. Conditions are assumed since they
    // are known, and it never releases.
    let doomed = site
        .open_with(|options| {
            (options.node, options.use_store_clock) = (Node::default().skewed(-600_000), false);
            options.settings.set("s3_conditions", "put");
        })
        .await;
    while !end.is_cancelled() {
        let upload = dice.usize(..UPLOADS);
        if dice.bool() {
            crash(&site, &doomed, upload).await;
        } else if let Ok(mut held_lock) = store.try_acquire(&id(upload)).await.unwrap() {
            let overlaps = score.is_held[upload].swap(true, SeqCst);
            tokio::time::sleep(millis(dice.u64(..4))).await;
            let renewed = patiently(&mut *held_lock, |held_lock| held_lock.renew()).await;
            score.is_held[upload].store(false, SeqCst);
            let released = patiently(&mut *held_lock, |held_lock| held_lock.release()).await;
            if overlaps || renewed.is_err() || released.is_err() {
                let violation =
                    format!("overlap {overlaps}, renewal {renewed:?}, release {released:?}");
                score.violations.lock().unwrap().push(violation);
            }
            score.holds.fetch_add(1, SeqCst);
        }
        tokio::time::sleep(millis(1)).await;
    }
}

async fn crash(site: &Site, doomed: &Arc<Store>, upload: usize) {
    match &site.raw {
        // A crashed holder's blob is unleased, and the service refuses to overwrite a leased one.
        crate::support::Raw::Azure(container, prefix) => {
            let blob = container.blob_client(format!("{prefix}{}", site.lock_name(&id(upload))));
            blob.put_block_blob("lock").await.ok();
        }
        _ => drop(doomed.try_acquire(&id(upload)).await.unwrap()),
    }
}

async fn patiently(
    held_lock: &mut dyn HeldLock,
    step: fn(&mut dyn HeldLock) -> BoxFuture<Outcome>,
) -> Result<(), Refusal> {
    for _ in 0..60_000 {
        match step(held_lock).await.unwrap() {
            Err(Refusal::Busy) => tokio::time::sleep(millis(1)).await,
            outcome => return outcome,
        }
    }
    panic!("the mutex stayed busy")
}
