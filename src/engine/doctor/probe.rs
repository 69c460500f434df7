//! The checks that write, on scratch names that they remove.

use std::time::Duration;

use tokio::time::Instant;

use crate::lock::{UploadId, name};
use crate::store::tenure::release_patiently;
use crate::store::{Check, ErrorKind, LockStore, LockView, Result, Status};

const LATENCY_SAMPLES: usize = 9;

/// The checks that write, on scratch names that they remove.
pub async fn probe(store: &dyn LockStore) -> Vec<Check> {
    let id = name::scratch_id(store.clock().node().uuid());
    let permitted = |name, status, what: &str, result: Result<()>| match result {
        Ok(()) => Check::pass(name, what),
        Err(error) => Check::from_error(name, status, &error),
    };
    let signal = async {
        store.learn_clock().await?;
        store.request_stop(&id).await
    };
    let mut checks = vec![
        permitted(
            "may-read",
            Status::Fail,
            "locks can be read, as every command needs",
            store.inspect(&id).await.map(drop),
        ),
        permitted(
            "may-read-uploads",
            Status::Warn,
            "uploads can be read, for the progress that show and ls --uploads give",
            store.upload(&id).await.map(drop),
        ),
        permitted(
            "may-write",
            Status::Fail,
            "a stop signal can be written, as release needs",
            signal.await,
        ),
    ];
    if checks.iter().any(|check| check.status == Status::Fail) {
        return checks;
    }
    checks.push(permitted(
        "may-delete",
        Status::Fail,
        "it can be removed, as sweep and release need",
        store.clear_stop(&id).await,
    ));
    match store.probe().await {
        Ok(more) => checks.extend(more),
        Err(error) => checks.push(Check::from_error("store-probe", Status::Fail, &error)),
    }
    checks.push(lock_cycle(store, &id).await.unwrap_or_else(|error| {
        let status =
            if error.kind() == ErrorKind::Unsupported { Status::Warn } else { Status::Fail };
        Check::from_error("may-lock", status, &error)
    }));
    checks.push(
        latency(store, &id)
            .await
            .unwrap_or_else(|error| Check::from_error("latency", Status::Fail, &error)),
    );
    checks
}

async fn lock_cycle(store: &dyn LockStore, id: &UploadId) -> Result<Check> {
    const NAME: &str = "may-lock";
    let fail = |finding: &str| {
        Check::fail(NAME, finding, "see the checks above; do not go live on this store")
    };
    let Ok(mut tenure) = store.try_acquire(id).await? else {
        return Ok(fail("a lock that nobody holds was refused"));
    };
    let (second, renewed) =
        (store.try_acquire(id).await.map(|second| second.is_ok()), tenure.renew().await);
    let released = release_patiently(tenure.as_mut(), &store.profile().timing).await;
    Ok(match (second?, renewed?.and(released?)) {
        (true, _) => fail("a second holder got a lock that was held"),
        (false, Err(refusal)) => fail(&format!("a lock could not be kept: {refusal}")),
        (false, Ok(())) => Check::pass(
            NAME,
            "a lock is taken, refused to another, renewed and released, as hold needs",
        ),
    })
}

async fn latency(view: &dyn LockView, id: &UploadId) -> Result<Check> {
    let mut samples = [Duration::ZERO; LATENCY_SAMPLES];
    for sample in &mut samples {
        let started = Instant::now();
        view.is_stop_requested(id).await?;
        *sample = started.elapsed();
    }
    samples.sort();
    let (median, slowest) = (samples[LATENCY_SAMPLES / 2], samples[LATENCY_SAMPLES - 1]);
    let finding =
        format!("a read takes {median:.1?}, and at most {slowest:.1?}, of {LATENCY_SAMPLES}");
    // A change of a lease is a handful of requests, all within the life of one mutex.
    Ok(if slowest * 10 < view.profile().timing.grace {
        Check::pass("latency", finding)
    } else {
        Check::warn("latency", finding, "run the servers and tuslock closer to the store")
    })
}
