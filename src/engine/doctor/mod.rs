//! Checks whether locking works on a store. The checks in this file only read. The checks that
//! write are in the `probe` module.

mod probe;
mod summary;

use std::time::Duration;

use futures::TryStreamExt;

pub use self::probe::probe;
use self::summary::ScanSummary;
use super::scan::scan_entries;
use crate::lock::{Identity, Policy, Span, Trouble, UploadId};
use crate::store::{Check, Result, Status, View};

/// Runs the checks that do not write to the store.
pub async fn check(view: &View, policy: Policy) -> Vec<Check> {
    let summary = match summarize(view, policy).await {
        Ok(summary) => summary,
        Err(error) => return vec![Check::from_error("reachable", Status::Fail, &error)],
    };
    let profile = view.profile();
    let mut checks = vec![
        summary.reachable(&profile.address),
        server(view.identity()),
        summary.check_layout(),
        summary.check_mixed_mechanisms(profile.server),
    ];
    match view.checks().await {
        Ok(more) => checks.extend(more),
        Err(error) => checks.push(Check::from_error("store", Status::Fail, &error)),
    }
    checks.extend(unwritable_folder(view, &summary.unheld).await);
    checks.push(clock(view, &policy, summary.furthest_ahead));
    checks.extend(view.has_stop_signals().then(|| summary.check_stop_signals(&policy)));
    checks.push(summary.check_expiry_times());
    checks
}

/// Scans the whole store, and collects the counts and examples that the checks report.
async fn summarize(view: &View, policy: Policy) -> Result<ScanSummary> {
    let mut summary = ScanSummary::default();
    let mut batches = scan_entries(view, policy);
    while let Some(batch) = batches.try_next().await? {
        for finding in &batch {
            summary.add(finding, view.profile().server);
        }
    }
    Ok(summary)
}

/// Returns a failed check if we cannot write to the folder that contains the lock of one of `ids`.
/// Returns `None` if we find no such folder.
async fn unwritable_folder(view: &View, ids: &[UploadId]) -> Option<Check> {
    for id in ids {
        if let Ok(Some(Trouble::NotWritable { why, .. })) = view.trouble(id).await {
            return Some(Check::fail(
                "lock-folders",
                why,
                "make the server's user the owner of the folder, or run sweep as root",
            ));
        }
    }
    None
}

/// Returns a check that warns if our clock and the store's clock differ by more than
/// `policy.margin`. `furthest_ahead` is the time from now until the timestamp of the store's newest
/// entry. It is zero if no timestamp is in the future.
fn clock(view: &View, policy: &Policy, furthest_ahead: Duration) -> Check {
    const NAME: &str = "clock";
    let offset = view.clock().offset_ms();
    let measured = Duration::from_millis(offset.unsigned_abs());
    let difference = measured.max(furthest_ahead);
    // A negative `offset` means that our clock is ahead of the store's. A timestamp in the future
    // means that our clock is behind. We report the larger of the two differences.
    let side = if offset < 0 && measured >= furthest_ahead { "ahead of" } else { "behind" };
    if difference > policy.margin {
        let finding = format!("this machine is {} {side} the store", Span(difference));
        return Check::warn(
            NAME,
            finding,
            "run NTP here and on every server: leases tolerate a clock difference of only 2 s",
        );
    }
    if !view.clock().has_observed() {
        return Check::pass(
            NAME,
            "nothing is dated in the future; add --probe to measure the clock difference",
        );
    }
    Check::pass(NAME, format!("this machine and the store agree within {}", Span(policy.margin)))
}

/// Checks that we know the store's server, and can see that server's locks.
fn server(identity: &Identity) -> Check {
    const NAME: &str = "server";
    match (identity.sees_locks(), &identity.server) {
        (_, Ok(server)) if identity.locks_in_memory() && identity.reads_uploads().is_ok() => {
            Check::warn(
                NAME,
                format!(
                    "{} keeps its locks in memory, so two replicas can write one upload at once",
                    server.value
                ),
                "run one replica, or send all requests for an upload to the same replica",
            )
        }
        (Ok(_), Ok(_)) if !identity.has_a_sure_sign => Check::warn(
            NAME,
            "no sign of a tus server was seen",
            "that is normal before going live; otherwise check the address",
        ),
        (Ok(_), Ok(server)) => {
            Check::pass(NAME, format!("the locks of {} can be seen", server.value))
        }
        // We know where the locks are, and no setting can make them visible.
        (Err(missing), _) if identity.locking.is_ok() => {
            Check::fail(NAME, &missing.why, missing.advice())
        }
        (Err(missing), _) => Check::warn(NAME, &missing.why, missing.advice()),
        (_, Err(missing)) => Check::warn(NAME, &missing.why, missing.advice()),
    }
}
