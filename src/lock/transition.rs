//! The rules for changing a lease, which is a lock that expires unless its holder renews it. The
//! disk and S3 stores share these rules. Each store adds only its own protection against concurrent
//! changes.
//!
//! A server's lease has one holder. A hold is a lock that an operator takes with tuslock. Several
//! holds can share one lease, which then lists them as its owners.

use super::{
    Artifact, Lease, Now, OwnerChange, OwnerList, Refusal, State, Timestamp, Timing, UploadId,
    judge,
};

/// An intent is the change that a holder wants to make to an upload's lease.
#[derive(Clone, Debug)]
pub enum LeaseIntent {
    /// Take the lease with this holder id.
    Acquire(String),
    /// Extend the lease that has this holder id.
    Renew(String),
    /// Remove the lease that has this holder id.
    Release(String),
    /// Change the lease's owners. The holder id is used only if a new lease must be created.
    ChangeOwners(String, Box<OwnerChange>),
}

impl LeaseIntent {
    /// Whether the intent takes the lock, either alone or as a new owner.
    pub(crate) fn takes_the_lock(&self) -> bool {
        matches!(self, Self::Acquire(_)) || matches!(self.change(), Some(OwnerChange::Join(_)))
    }

    /// Whether the intent gives something up. Such an intent releases the lock, ends a hold, or
    /// removes a process from a hold or from the lock's waiting queue.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self, Self::Release(_))
            || matches!(self.change(), Some(OwnerChange::Detach(_) | OwnerChange::End(_)))
    }

    /// Whether the intent makes a hold last without a process.
    pub(crate) fn makes_a_hold_durable(&self) -> bool {
        matches!(self.change(), Some(OwnerChange::Extend(..)))
    }

    /// Returns the change to the owner list, if the intent is to change the owners.
    fn change(&self) -> Option<&OwnerChange> {
        match self {
            Self::ChangeOwners(_, change) => Some(change),
            _ => None,
        }
    }
}

/// The operation that the store must perform.
#[derive(Debug, PartialEq, Eq)]
pub enum LeaseStep {
    /// Write this lease, replacing any existing one.
    Write(Lease),
    /// Remove the lease.
    Remove,
}

/// Returns the operation that applies `intent` to `found`, the lock that the store has now.
///
/// `stamp` is the current time, from which we calculate each new expiry time. An existing expiry
/// time is compared with the time at which `found` was read. Fails with a refusal if the intent is
/// not allowed, for example because somebody else holds the lock.
pub fn next_lease_step(
    id: &UploadId,
    intent: &LeaseIntent,
    found: Option<&Artifact>,
    stamp: Timestamp,
    timing: &Timing,
) -> Result<LeaseStep, Refusal> {
    let policy = timing.policy();
    let now = found.map_or(stamp, |found| found.seen_at);
    let is_vacant = found
        .is_none_or(|found| matches!(judge(found, now, &policy).state, State::Free | State::Stale));
    let current = found.and_then(Artifact::lease);
    // `held_by` returns the current lease if it has this holder id, and otherwise `None`.
    let held_by = |holder: &String| current.filter(|lease| lease.holder.as_ref() == Some(holder));
    let new_lease =
        |holder: &String| Lease::new(holder.clone(), id.to_string(), stamp, timing.lease);

    match intent {
        // The lease may already have our holder id, if we wrote it earlier and the reply was lost.
        LeaseIntent::Acquire(holder) if is_vacant || held_by(holder).is_some() => {
            Ok(LeaseStep::Write(new_lease(holder)))
        }
        LeaseIntent::Acquire(_) => Err(Refusal::Held),
        LeaseIntent::Renew(holder) => {
            let lease = held_by(holder).ok_or(Refusal::NotOurs)?;
            if is_vacant {
                return Err(Refusal::Expired);
            }
            Ok(LeaseStep::Write(Lease { expires_at: Some(stamp + timing.lease), ..lease.clone() }))
        }
        LeaseIntent::Release(holder) if held_by(holder).is_some() => Ok(LeaseStep::Remove),
        LeaseIntent::Release(_) => Err(Refusal::NotOurs),
        LeaseIntent::ChangeOwners(holder, change) => {
            let is_free_to_take = is_vacant && !found.is_some_and(may_still_be_renewed);
            let (lease, owner_list) = if is_free_to_take && intent.takes_the_lock() {
                (new_lease(holder), Box::new(OwnerList::new(holder.clone())))
            } else {
                // A server's lease has no owner list, and cannot be shared.
                let refusal =
                    if intent.takes_the_lock() { Refusal::Held } else { Refusal::NotOurs };
                let Some(lease @ Lease { owner_list: Some(owner_list), .. }) = current else {
                    return Err(refusal);
                };
                (lease.clone(), owner_list.clone())
            };
            let owner_list =
                owner_list.apply(change, Now { earliest: now, latest: stamp }, &policy)?;
            // An owner list without an expiry has no owners left, so the lease is removed.
            Ok(match owner_list.expires_at() {
                None => LeaseStep::Remove,
                expires_at => {
                    let owner_list = Some(Box::new(owner_list));
                    LeaseStep::Write(Lease { expires_at, owner_list, ..lease })
                }
            })
        }
    }
}

/// Whether `found` is a server's lease that the server may still be using, even if the lease looks
/// expired. We measure the time since the lease was written, by the store's clock. Returns true if
/// that time is unknown or is shorter than the lease's duration.
///
/// The expiry alone is not enough: if a server's clock is behind, its leases can look expired as
/// soon as they are written.
fn may_still_be_renewed(found: &Artifact) -> bool {
    let Some(Lease { owner_list: None, duration, .. }) = found.lease() else { return false };
    let length = duration.unwrap_or_else(|| Timing::default().lease);
    found.written_at.is_none_or(|written_at| found.seen_at.since(written_at) < length)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::fixtures::{NOW, artifact, lease_until, owner};
    use crate::lock::{Evidence, Kind, Mode};

    /// Returns the result of `intent` on a lock with the evidence `found`, written 40 s ago.
    fn step(intent: LeaseIntent, found: Option<Evidence>) -> Result<LeaseStep, Refusal> {
        let found = found.map(|evidence| artifact(Kind::Lock, evidence, 40_000));
        next_lease_step(
            &UploadId::new("a").unwrap(),
            &intent,
            found.as_ref(),
            NOW,
            &Timing::default(),
        )
    }

    #[test]
    fn only_a_lock_that_is_seen_to_be_nobodys_is_taken() {
        let acquire = |found| step(LeaseIntent::Acquire("us".into()), found);
        assert!(matches!(acquire(None), Ok(LeaseStep::Write(_))));
        assert!(matches!(acquire(Some(lease_until(-2_001))), Ok(LeaseStep::Write(_))));
        for found in [
            lease_until(-2_000),
            Evidence::Unreadable("denied".into()),
            Evidence::Foreign { what: "a file", blocks: true },
        ] {
            assert_eq!(acquire(Some(found)), Err(Refusal::Held));
        }
    }

    #[test]
    fn only_a_server_takes_an_expired_lease_that_was_written_a_moment_ago() {
        let take = |intent: LeaseIntent, age_ms| {
            let found = artifact(Kind::Lock, lease_until(-600_000), age_ms);
            next_lease_step(
                &UploadId::new("a").unwrap(),
                &intent,
                Some(&found),
                NOW,
                &Timing::default(),
            )
        };
        let join = Box::new(OwnerChange::Join(owner("h-1", Mode::Write, 20_000)));
        let hold = LeaseIntent::ChangeOwners("us".into(), join);
        assert_eq!(take(hold.clone(), 29_999), Err(Refusal::Held));
        assert!(take(hold, 30_000).is_ok());
        assert!(take(LeaseIntent::Acquire("us".into()), 0).is_ok());
    }

    #[test]
    fn a_lease_is_neither_revived_nor_made_again_by_a_renewal() {
        let renew = |found| step(LeaseIntent::Renew("h".into()), found);
        assert_eq!(renew(None), Err(Refusal::NotOurs));
        assert_eq!(renew(Some(lease_until(-9_000))), Err(Refusal::Expired));
    }

    #[test]
    fn a_shared_lease_lasts_as_long_as_its_last_owner() {
        let amend = |change, found| match step(
            LeaseIntent::ChangeOwners("us".into(), Box::new(change)),
            found,
        ) {
            Ok(LeaseStep::Write(lease)) => Some(lease),
            _ => None,
        };
        let long = amend(OwnerChange::Join(owner("long", Mode::Read, 90_000)), None);
        let both =
            amend(OwnerChange::Join(owner("short", Mode::Read, 5_000)), long.map(Evidence::Lease));
        assert_eq!(both.as_ref().unwrap().expires_at, Some(NOW.shifted(90_000)));
        let short = amend(OwnerChange::End("long".into()), both.map(Evidence::Lease));
        assert_eq!(short.unwrap().expires_at, Some(NOW.shifted(5_000)));
    }
}
