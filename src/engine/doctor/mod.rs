//! Whether a store is fit for locking: the checks that only read.

mod probe;
mod seen;

use std::time::Duration;

use futures::TryStreamExt;

pub use self::probe::probe;
use self::seen::Seen;
use super::scan;
use crate::lock::{Ailment, Policy, Span, UploadId};
use crate::store::{Check, LockView, Result, Status};

/// The checks that only read.
pub async fn check(view: &dyn LockView, policy: Policy) -> Vec<Check> {
    let seen = match read_all(view, policy).await {
        Ok(seen) => seen,
        Err(error) => return vec![Check::from_error("reachable", Status::Fail, &error)],
    };
    let mut checks = vec![seen.reachable(&view.profile().address), seen.layout(), seen.mixture()];
    match view.checkup().await {
        Ok(more) => checks.extend(more),
        Err(error) => checks.push(Check::from_error("store", Status::Fail, &error)),
    }
    checks.extend(unwritable_folder(view, &seen.unheld).await);
    checks.push(clock(view, &policy, seen.furthest_ahead));
    checks.push(seen.signals(&policy));
    checks.push(seen.expiries());
    checks
}

async fn read_all(view: &dyn LockView, policy: Policy) -> Result<Seen> {
    let mut seen = Seen::new(view.profile().server);
    let mut batches = scan(view, policy);
    while let Some(batch) = batches.try_next().await? {
        batch.iter().for_each(|finding| seen.add(finding));
    }
    Ok(seen)
}

async fn unwritable_folder(view: &dyn LockView, ids: &[UploadId]) -> Option<Check> {
    for id in ids {
        if let Ok(Some(Ailment::NotWritable(why))) = view.ailment(id).await {
            return Some(Check::fail(
                "lock-folders",
                why,
                "give it to the server's user, or sweep as root",
            ));
        }
    }
    None
}

fn clock(view: &dyn LockView, policy: &Policy, furthest_ahead: Duration) -> Check {
    const NAME: &str = "clock";
    let offset = view.clock().offset_ms();
    let apart = Duration::from_millis(offset.unsigned_abs()).max(furthest_ahead);
    let side = if offset < 0 { "ahead of" } else { "behind" };
    match view.clock().has_observed() {
        _ if apart > policy.margin => Check::warn(
            NAME,
            format!("this machine is {} {side} the store", Span(apart)),
            "run NTP here and on every server: leases allow 2 s",
        ),
        true => Check::pass(
            NAME,
            format!("this machine and the store agree within {}", Span(policy.margin)),
        ),
        false => {
            Check::pass(NAME, "nothing is dated in the future; measuring the offset takes --probe")
        }
    }
}
