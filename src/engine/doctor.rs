//! Whether a store is fit for locking.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::Instant;

use super::{Finding, Tally, survey};
use crate::lock::{
    Ailment, Kind, Mechanism, Policy, Span, State, UploadId, ends_implausibly_late, name,
};
use crate::store::tenure::release_patiently;
use crate::store::{Check, ErrorKind, LockStore, LockView, Result, Status};

/// The folders of so many locks that nobody holds are looked at.
const FOLDERS_SAMPLED: usize = 50;
const LATENCY_SAMPLES: usize = 9;
const EARLY_LEASES: &str = "leases of an early 2.0.0 build";

/// The checks that only read.
pub async fn checkup(view: &dyn LockView, policy: Policy) -> Vec<Check> {
    let mut seen = Seen::default();
    let read = survey(view, policy).try_for_each(|batch| {
        batch.iter().for_each(|finding| seen.add(finding));
        std::future::ready(Ok(()))
    });
    if let Err(error) = read.await {
        return vec![Check::from_error("reachable", Status::Fail, &error)];
    }
    let address = &view.profile().address;
    let mut checks = vec![match seen.tally.unreadable() {
        0 => Check::pass("reachable", format!("listed {address}: {} entries", seen.tally.total())),
        unread => Check::fail(
            "reachable",
            format!("{unread} entries of {address} could not be read"),
            "ls --state unknown gives the cause",
        ),
    }];
    checks.extend([seen.layout(), seen.mixture()]);
    match view.checkup().await {
        Ok(more) => checks.extend(more),
        Err(error) => checks.push(Check::from_error("store", Status::Fail, &error)),
    }
    checks.extend(unwritable_folder(view, &seen.unheld).await);
    checks.extend([
        clock(view, &policy, seen.furthest_ahead),
        seen.signals(&policy),
        seen.expiries(),
    ]);
    checks
}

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

#[derive(Default)]
struct Seen {
    tally: Tally,
    layouts: BTreeSet<&'static str>,
    unheld: Vec<UploadId>,
    furthest_ahead: Duration,
    late: Examples,
    obstacles: Examples,
}

/// A count, and the first of what was counted.
#[derive(Default)]
struct Examples(u64, String);

impl Examples {
    fn add(&mut self, name: &str) {
        if self.0 == 0 {
            self.1 = name.into();
        }
        self.0 += 1;
    }
}

impl Seen {
    fn add(&mut self, Finding { artifact, verdict }: &Finding) {
        self.tally.add(artifact, verdict.state);
        let ahead = artifact.written_at.map(|written| written.since(artifact.seen_at));
        self.furthest_ahead = self.furthest_ahead.max(ahead.unwrap_or_default());
        if ends_implausibly_late(artifact) {
            self.late.add(&artifact.name);
        }
        if artifact.is_obstacle() {
            self.obstacles.add(&artifact.name);
        }
        if artifact.kind == Kind::Lock
            && verdict.state != State::Held
            && self.unheld.len() < FOLDERS_SAMPLED
        {
            self.unheld.extend(artifact.id.clone());
        }
        self.layouts.extend(match (artifact.kind, artifact.mechanism) {
            _ if artifact.is_companion || !artifact.owners().is_empty() => Some("operators' holds"),
            _ if artifact.lease().is_some_and(|lease| lease.is_early_format) => Some(EARLY_LEASES),
            (Kind::Leftover, Some(Mechanism::Lease)) => Some("leftovers of an early 2.0.0 build"),
            (Kind::Lock | Kind::Mutex, Some(Mechanism::Lease)) => Some("lease folders (2.x)"),
            (Kind::Lock, Some(Mechanism::Fcntl)) => Some("kernel lock files (1.x)"),
            (Kind::Lock | Kind::Mutex, Some(Mechanism::S3)) => Some("lease objects (2.x)"),
            (Kind::Lock, Some(Mechanism::Azure)) => Some("lock blobs (2.x)"),
            (Kind::Lock, Some(Mechanism::Tusd)) => Some("tusd's pid files"),
            _ => None,
        });
    }

    fn layout(&self) -> Check {
        const NAME: &str = "layout";
        let seen = format!("seen: {}", Vec::from_iter(self.layouts.iter().copied()).join(", "));
        match &self.obstacles {
            Examples(count @ 1.., first) => Check::warn(
                NAME,
                format!("foreign entries stand where {count} locks would go, such as {first}"),
                "release ID --force removes one",
            ),
            _ if self.layouts.contains(EARLY_LEASES) => Check::warn(
                NAME,
                format!("{seen}. That build never notices that it lost a lock, and heeds no mutex"),
                "upgrade it; until then keep --lock-age at 120s or more",
            ),
            _ if self.layouts.is_empty() => Check::pass(
                NAME,
                "no lock at this moment, so the servers' generation does not show",
            ),
            _ => Check::pass(NAME, seen),
        }
    }

    fn mixture(&self) -> Check {
        match self.tally.is_mixed() {
            false => Check::pass("mixed-mechanisms", "at most one mechanism was seen"),
            true => Check::warn(
                "mixed-mechanisms",
                "there are lease folders (2.x) and kernel locks (1.x), and the two do not exclude each other",
                "stop every 1.x server before a 2.x one starts, or set 2.x to the legacy locker; then sweep",
            ),
        }
    }

    fn signals(&self, policy: &Policy) -> Check {
        match self.tally.oldest_stop().filter(|&age| age >= policy.stop_age) {
            None => Check::pass("stop-signals", "none has gone unanswered"),
            Some(age) => Check::warn(
                "stop-signals",
                format!("one has stood for {}: it is unanswered, or was left behind", Span(age)),
                "ls --kind stop lists them, show ID tells why, and sweep removes them",
            ),
        }
    }

    fn expiries(&self) -> Check {
        match &self.late {
            Examples(0, _) => Check::pass("expiries", "no lease ends implausibly late"),
            Examples(count, first) => Check::warn(
                "expiries",
                format!("leases that end implausibly late: {count}, such as {first}"),
                "set the servers' clocks right; release ID --force frees the upload",
            ),
        }
    }
}
