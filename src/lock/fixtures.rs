//! Artifacts and owners for unit tests.

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use super::*;

pub const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);

/// Returns a property test configuration with a fixed seed, so that every run is the same.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(423), failure_persistence: None, ..Config::default() }
}

/// Returns an artifact of the upload `a` that was written `age_ms` before [`NOW`].
pub fn artifact(kind: Kind, evidence: Evidence, age_ms: i64) -> Artifact {
    Artifact::new(format!("a.{}", kind.as_str()), evidence, NOW)
        .of(UploadId::new("a").unwrap(), kind, Mechanism::Lease)
        .written(NOW.shifted(-age_ms), "v1")
}

/// Returns a 30 s lease that expires `left_ms` after [`NOW`].
pub fn lease_until(left_ms: i64) -> Evidence {
    let duration = Duration::from_secs(30);
    Evidence::Lease(Lease::new("h".into(), "/a".into(), NOW.shifted(left_ms) - duration, duration))
}

/// Like [`lease_until`], but with `owner` in the lease's owner list.
pub fn hold_until(left_ms: i64, owner: Owner) -> Evidence {
    let Evidence::Lease(lease) = lease_until(left_ms) else { unreachable!() };
    let now = Now { earliest: owner.expires_at(), latest: owner.expires_at() };
    let owner_list =
        OwnerList::new("h".into()).apply(&OwnerChange::Join(owner), now, &Policy::default());
    Evidence::Lease(Lease { owner_list: Some(owner_list.unwrap().into()), ..lease })
}

/// Returns the evidence for an Azure lock blob whose lease is in `state` and has no owners.
pub fn blob(state: BlobState) -> Evidence {
    Evidence::Blob(BlobLease { state, infinite: false, owner_list: None })
}

/// Returns a hold that has no process renewing it, and that expires `left_ms` after [`NOW`].
pub fn owner(hold: &str, mode: Mode, left_ms: i64) -> Owner {
    Owner {
        hold: hold.into(),
        user: "ops".into(),
        host: "bastion".into(),
        mode,
        reason: None,
        since: NOW,
        uploads: 1,
        durable_until: Some(NOW.shifted(left_ms)),
        session: None,
        awaited: None,
        switched: None,
    }
}

/// Returns a server process that started an hour ago and is writing the upload.
pub fn process(pid: i32) -> Process {
    Process {
        pid,
        inner_pid: None,
        command: "server".into(),
        started_at: NOW - Duration::from_secs(3600),
        state: ProcessState::Running,
        open: Some(OpenData { is_writing: true, descriptor: Some(9), position: Some(0) }),
    }
}
