//! The checks that write to the store. These checks use a random upload id that no real upload has,
//! and remove what they write.

use std::time::Duration;

use tokio::time::Instant;

use crate::lock::{UploadId, name};
use crate::store::{Check, ErrorKind, Result, Status, Store, View, release_with_retries};

const LATENCY_SAMPLES: usize = 9;

/// Runs the checks that write to the store. Stops early if the permission to read or write locks is
/// missing, because the later checks need it.
pub async fn probe(store: &Store) -> Vec<Check> {
    // A probe creates what it needs, such as a lock folder. In a store whose server is not known,
    // that would later look like the sign of a server.
    if let Err(missing) = &store.identity().server {
        let finding = format!("nothing was probed, because {}", missing.why);
        return vec![Check::warn("probe", finding, missing.advice())];
    }
    if store.identity().locks_in_memory() {
        return vec![Check::pass(
            "probe",
            "this server keeps no locks in the store, so there is nothing to probe",
        )];
    }
    let id = name::scratch_id(store.clock().node().uuid());
    let mut checks = vec![
        permission(
            "may-read",
            store.inspect(&id).await,
            "locks can be read, which every command needs",
            Status::Fail,
        ),
        permission(
            "may-read-uploads",
            store.upload(&id).await,
            "uploads can be read, which show and ls --uploads need to report progress",
            Status::Warn,
        ),
    ];
    let has_failed = |checks: &[Check]| checks.iter().any(|check| check.status == Status::Fail);
    // The next check writes a stop signal (an entry that asks a lock's holder to release the lock).
    // Do not write it if we cannot read locks, because we could not remove it again.
    if has_failed(&checks) {
        return checks;
    }
    checks.push(may_write(store, &id).await);
    if has_failed(&checks) {
        return checks;
    }
    if store.has_stop_signals() {
        checks.push(permission(
            "may-delete",
            store.clear_stop(&id).await,
            "a stop signal can be removed, which sweep and release need",
            Status::Fail,
        ));
    }
    match store.probe().await {
        Ok(more) => checks.extend(more),
        Err(error) => checks.push(Check::from_error("store-probe", Status::Fail, &error)),
    }
    checks.push(may_lock(store, &id).await);
    checks.push(latency(store, &id).await);
    checks
}

/// Turns the store's `reply` to a request into the check `name`. If the request succeeded, the
/// check passes, and its text is `finding`. If the request failed, the check gets the status
/// `status_on_error`.
fn permission<T>(
    name: &'static str,
    reply: Result<T>,
    finding: &str,
    status_on_error: Status,
) -> Check {
    match reply {
        Ok(_) => Check::pass(name, finding),
        Err(error) => Check::from_error(name, status_on_error, &error),
    }
}

/// Checks that we may write to the store. The first test is to measure the store's clock, which can
/// create and remove a temporary file. If the store supports stop signals, the second test writes a
/// stop signal for `id`. The caller must remove that signal.
async fn may_write(store: &Store, id: &UploadId) -> Check {
    const NAME: &str = "may-write";
    let clock_measurement = store.learn_clock().await;
    if clock_measurement.is_err() || !store.has_stop_signals() {
        let finding = "a file can be created and removed, which sweep needs";
        return permission(NAME, clock_measurement, finding, Status::Fail);
    }
    let finding = "a stop signal can be written, which release needs";
    permission(NAME, store.request_stop(id).await, finding, Status::Fail)
}

/// Checks that the lock of `id` can be taken, renewed and released, and that it excludes a second
/// holder. If tuslock cannot take locks on this kind of store, the check gives only a warning.
async fn may_lock(store: &Store, id: &UploadId) -> Check {
    const NAME: &str = "may-lock";
    match find_locking_flaw(store, id).await {
        Ok(None) => Check::pass(
            NAME,
            "a lock can be taken, renewed and released, and keeps a second holder out, which hold needs",
        ),
        Ok(Some(flaw)) => {
            Check::fail(NAME, flaw, "see the checks above; do not go live on this store")
        }
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            Check::from_error(NAME, Status::Warn, &error)
        }
        Err(error) => Check::from_error(NAME, Status::Fail, &error),
    }
}

/// Takes a lock, tries to take it a second time, renews it and releases it. Returns a description
/// of what went wrong, or `None` if every step behaved correctly.
async fn find_locking_flaw(store: &Store, id: &UploadId) -> Result<Option<String>> {
    let Ok(mut held_lock) = store.try_acquire(id).await? else {
        return Ok(Some("a lock that nobody holds was refused".into()));
    };
    // Errors are returned only after the release, so that no lock is left behind.
    let taken_again = store.try_acquire(id).await.map(|second| second.is_ok());
    let renewed = held_lock.renew().await;
    let released = release_with_retries(held_lock.as_mut(), &store.profile().timing).await;

    let was_taken_twice = taken_again?;
    let renewed_and_released = renewed?.and(released?);
    if was_taken_twice {
        return Ok(Some("a second holder got a lock that was held".into()));
    }
    Ok(renewed_and_released
        .err()
        .map(|refusal| format!("a lock could not be renewed or released: {refusal}")))
}

/// Measures how long several reads of the store take. Warns if the slowest read takes a tenth or
/// more of `timing.grace`. That is the time after which a mutex expires. (A process holds a mutex
/// in the store while it changes a lock.)
async fn latency(view: &View, id: &UploadId) -> Check {
    const NAME: &str = "latency";
    let mut samples = [Duration::ZERO; LATENCY_SAMPLES];
    for sample in &mut samples {
        let started = Instant::now();
        let read = if view.has_stop_signals() {
            view.is_stop_requested(id).await.map(drop)
        } else {
            view.inspect(id).await.map(drop)
        };
        if let Err(error) = read {
            return Check::from_error(NAME, Status::Fail, &error);
        }
        *sample = started.elapsed();
    }
    samples.sort();
    let median = samples[LATENCY_SAMPLES / 2];
    let slowest = samples[LATENCY_SAMPLES - 1];
    let finding =
        format!("a read takes {median:.1?}, and at most {slowest:.1?}, in {LATENCY_SAMPLES} reads");
    // Changing a lock takes several requests, and all of them must finish before the mutex expires.
    if slowest * 10 < view.profile().timing.grace {
        Check::pass(NAME, finding)
    } else {
        Check::warn(NAME, finding, "run the servers and tuslock closer to the store")
    }
}
