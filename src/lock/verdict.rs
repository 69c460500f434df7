//! The one function that decides what an artifact means.

use std::time::Duration;

use super::{
    Artifact, BlobLease, BlobState, Claim, Damage, Evidence, KernelLock, Kind, Lease, Liveness,
    Policy, Span, Timestamp, name,
};

/// Whatever [`Policy::lock_age`] is, a mutex or leftover this young may belong to a server at work.
const MIN_MARKER_AGE: Duration = Duration::from_secs(30);

/// What an artifact means for a server, and for a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum State {
    /// A server would be refused
    Held,
    /// A lock that nobody holds, written recently
    Free,
    /// A recent stop signal, mutex or leftover
    Pending,
    /// Old and nobody's: the only state that is swept
    Stale,
    /// Could not be read, or cannot be judged from here
    Unknown,
    /// Something that servers do not write
    Foreign,
}

impl State {
    /// Every state, in the order of a summary.
    pub const ALL: [Self; 6] =
        [Self::Held, Self::Free, Self::Pending, Self::Stale, Self::Unknown, Self::Foreign];

    /// Its name in output and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Free => "free",
            Self::Pending => "pending",
            Self::Stale => "stale",
            Self::Unknown => "unknown",
            Self::Foreign => "foreign",
        }
    }
}

/// A state, and the reason for it with its numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What the artifact is.
    pub state: State,
    /// Why, for people. The wording is not stable.
    pub reason: String,
    /// Whether a server is known to be refused. An expired hold can be stale and still do that.
    pub(crate) blocks: bool,
    /// Whether it stands for a holder. A hold's companion lock and a lock in transit do not.
    pub(crate) has_holder: bool,
    /// `None` if it is in no server's way.
    pub(crate) way_out: Option<WayOut>,
}

/// How an artifact that may be in a server's way can be ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WayOut {
    /// Ask its holder, and if need be remove it.
    AskOrForce,
    /// Ask its holder. Nobody else can end it.
    AskOnly,
    /// It is an operator's hold, which obeys no stop signal but can be removed.
    EndTheHold,
    /// It ends by itself once the hold that it belongs to has been ended.
    WithItsHold,
    /// It is a foreign entry, which has no holder to ask.
    Remove,
    /// It is another server's, and we do not know how to ask that. It can only be removed.
    ForceOnly,
    /// It could not be read, so nothing may be done to it.
    Unknown,
}

/// Judges `artifact` as of `now`, which should be no later than [`Artifact::seen_at`]: evidence
/// says nothing about the renewals that came after it.
pub fn judge(artifact: &Artifact, now: Timestamp, policy: &Policy) -> Verdict {
    let (state, reason) = Case { artifact, now, policy }.state();
    let may_be_held = artifact.kind == Kind::Lock && matches!(state, State::Held | State::Unknown);
    let blocks = state == State::Held || artifact.is_leased_for_ever();
    let is_in_the_way = blocks || may_be_held || artifact.is_obstacle();
    Verdict {
        state,
        reason,
        blocks,
        has_holder: may_be_held && !artifact.is_companion && !artifact.is_in_transit(),
        way_out: is_in_the_way.then(|| way_out(artifact)),
    }
}

fn way_out(artifact: &Artifact) -> WayOut {
    if artifact.is_companion {
        return WayOut::WithItsHold;
    }
    if !artifact.owners().is_empty() {
        return WayOut::EndTheHold;
    }
    match &artifact.evidence {
        Evidence::Unreadable(_) | Evidence::Skipped => WayOut::Unknown,
        Evidence::Foreign { .. } => WayOut::Remove,
        Evidence::NotUnderstood => WayOut::ForceOnly,
        Evidence::Kernel(_) | Evidence::Claim(Claim { can_be_forced: false, .. }) => {
            WayOut::AskOnly
        }
        _ => WayOut::AskOrForce,
    }
}

/// A state and its reason.
type Ruling = (State, String);

impl State {
    fn because(self, reason: impl Into<String>) -> Ruling {
        (self, reason.into())
    }
}

/// One artifact being judged. Each kind of evidence has a method.
struct Case<'a> {
    artifact: &'a Artifact,
    now: Timestamp,
    policy: &'a Policy,
}

impl Case<'_> {
    fn state(&self) -> Ruling {
        match &self.artifact.evidence {
            Evidence::Marker => self.marker(),
            Evidence::Lease(lease) => self.lease(lease),
            Evidence::Damaged(damage) => self.damaged(*damage),
            Evidence::Kernel(lock) => self.kernel(*lock),
            Evidence::Blob(lease) => self.blob(lease),
            Evidence::Pid(pid, liveness) => self.pid(*pid, *liveness),
            Evidence::Claim(claim) => self.claim(claim),
            Evidence::NotUnderstood => {
                State::Unknown.because("a lease of a server that tuslock does not know")
            }
            Evidence::Skipped => State::Unknown.because("too young to sweep, so not read"),
            Evidence::Unreadable(cause) => {
                State::Unknown.because(format!("cannot be read: {cause}"))
            }
            Evidence::Foreign { what, blocks: false } => State::Foreign.because(*what),
            Evidence::Foreign { what, blocks: true } => {
                State::Foreign.because(format!("{what}, where the upload's lock would go"))
            }
        }
    }

    fn is_as_old_as(&self, age: Duration) -> bool {
        self.artifact.written_at.is_some_and(|written| self.now.since(written) >= age)
    }

    fn marker(&self) -> Ruling {
        let threshold = match self.artifact.kind {
            // Another tuslock may be probing with it, and would misjudge the store if it went.
            Kind::Stop if name::is_scratch(&self.artifact.name) => {
                self.policy.stop_age.max(MIN_MARKER_AGE)
            }
            Kind::Stop => self.policy.stop_age,
            _ => self.policy.lock_age.max(MIN_MARKER_AGE),
        };
        let what = match self.artifact.kind {
            Kind::Stop => "stop signal",
            kind => kind.as_str(),
        };
        self.by_age(what, threshold, State::Pending)
    }

    fn unheld(&self, why: impl AsRef<str>) -> Ruling {
        self.by_age(why.as_ref(), self.policy.lock_age, State::Free)
    }

    fn by_age(&self, what: &str, threshold: Duration, young: State) -> Ruling {
        let Some(written) = self.artifact.written_at else {
            return State::Unknown.because(format!("{what}, and the store gives no time for it"));
        };
        let age = Span(self.now.since(written));
        let limit = Span(threshold);
        if self.is_as_old_as(threshold) {
            State::Stale.because(format!("{what}; written {age} ago, limit {limit}"))
        } else {
            young.because(format!("{what}; written {age} ago, stale at {limit}"))
        }
    }

    fn lease(&self, lease: &Lease) -> Ruling {
        match lease.expires_at {
            Some(expiry) if lease.roster.is_some() => self.expiring("operator's hold", expiry),
            Some(expiry) => self.expiring("lease", expiry),
            None => self.unheld("lease has no expiry"),
        }
    }

    fn expiring(&self, what: &str, expiry: Timestamp) -> Ruling {
        let left = Span(expiry.since(self.now));
        let over = Span(self.now.since(expiry));
        if self.policy.has_expired(expiry, self.now) {
            self.unheld(format!("{what} expired {over} ago"))
        } else if expiry < self.now {
            let margin = Span(self.policy.margin);
            State::Held.because(format!("{what} expired {over} ago, within the {margin} margin"))
        } else {
            State::Held.because(format!("{what} runs for another {left}"))
        }
    }

    fn damaged(&self, damage: Damage) -> Ruling {
        if self.is_as_old_as(self.policy.grace) {
            return self.unheld(format!("lease.json is {damage}"));
        }
        let grace = Span(self.policy.grace);
        State::Held.because(format!(
            "lease.json is {damage}, but a server may be writing it: the folder is under {grace} old"
        ))
    }

    fn pid(&self, pid: i32, liveness: Liveness) -> Ruling {
        match liveness {
            Liveness::Alive => State::Held.because(format!("pid {pid} is alive")),
            Liveness::Dead => self.unheld(format!("pid {pid} is dead")),
            Liveness::Unchecked => {
                let mut doubt = format!("pid {pid} may belong to another host or container");
                if let Some(assurance) = self.artifact.assurance {
                    doubt += &format!("; {assurance} says that it does not");
                }
                State::Unknown.because(doubt)
            }
        }
    }

    fn claim(&self, claim: &Claim) -> Ruling {
        match claim.is_held {
            Some(true) => State::Held.because(&claim.reason),
            Some(false) => self.unheld(&claim.reason),
            None => State::Unknown.because(&claim.reason),
        }
    }

    fn kernel(&self, lock: KernelLock) -> Ruling {
        let by = |pid: Option<i32>| {
            pid.map_or("a process whose pid is not visible".into(), |pid| format!("pid {pid}"))
        };
        match lock {
            KernelLock::Free => self.unheld("no kernel lock"),
            KernelLock::Taken(None) if self.artifact.is_companion => {
                State::Held.because("kernel lock of the operator's hold")
            }
            KernelLock::Taken(pid) => State::Held.because(format!("locked by {}", by(pid))),
            KernelLock::DataOnly(pid) => {
                State::Held.because(format!("the upload's data is locked by {}", by(pid)))
            }
        }
    }

    fn blob(&self, lease: &BlobLease) -> Ruling {
        match (lease.state, self.artifact.expires_at()) {
            (BlobState::Leased, Some(expiry)) if self.policy.has_expired(expiry, self.now) => {
                let over = Span(self.now.since(expiry));
                State::Stale.because(format!("operator's hold expired {over} ago; still leased"))
            }
            (BlobState::Leased, Some(expiry)) => self.expiring("operator's hold", expiry),
            (BlobState::Leased, None) if lease.infinite => {
                State::Held.because("blob is leased without end, which no server does")
            }
            (BlobState::Leased, None) => State::Held.because("blob is leased"),
            (BlobState::Breaking, _) => State::Held.because("blob lease is being broken"),
            (BlobState::Available, _) => self.unheld("blob is not leased"),
            (BlobState::Expired, _) => self.unheld("blob lease has expired"),
            (BlobState::Broken, _) => self.unheld("blob lease is broken"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::State::{Foreign, Free, Held, Pending, Stale, Unknown};
    use super::*;
    use crate::lock::Permit;
    use crate::lock::fixtures::{NOW, artifact, blob, lease_until, seeded};

    #[test]
    fn each_threshold_turns_at_its_millisecond() {
        let expired = || lease_until(-60_000);
        let torn = || Evidence::Damaged(Damage::Torn);
        let table = [
            (Kind::Lock, lease_until(1), 999_000, Held),
            (Kind::Lock, lease_until(-2_000), 999_000, Held),
            (Kind::Lock, lease_until(-2_001), 999_000, Stale),
            (Kind::Lock, lease_until(i64::MAX), 999_000, Held),
            (Kind::Lock, expired(), 119_999, Free),
            (Kind::Lock, expired(), 120_000, Stale),
            (Kind::Lock, expired(), -600_000, Free),
            (Kind::Lock, torn(), 4_999, Held),
            (Kind::Lock, torn(), 5_000, Free),
            (Kind::Lock, torn(), 120_000, Stale),
            (Kind::Lock, Evidence::Kernel(KernelLock::Free), 119_999, Free),
            (Kind::Lock, Evidence::Kernel(KernelLock::Free), 120_000, Stale),
            (Kind::Lock, Evidence::Kernel(KernelLock::Taken(None)), 999_000, Held),
            (Kind::Lock, Evidence::Kernel(KernelLock::DataOnly(Some(7))), 999_000, Held),
            (Kind::Lock, blob(BlobState::Leased), 999_000, Held),
            (Kind::Lock, blob(BlobState::Breaking), 999_000, Held),
            (Kind::Lock, blob(BlobState::Expired), 119_999, Free),
            (Kind::Lock, blob(BlobState::Broken), 120_000, Stale),
            (Kind::Lock, Evidence::Pid(1, Liveness::Alive), 999_000, Held),
            (Kind::Lock, Evidence::Pid(1, Liveness::Dead), 120_000, Stale),
            (Kind::Lock, Evidence::Pid(1, Liveness::Unchecked), 999_000, Unknown),
            (Kind::Lock, Evidence::Unreadable("denied".into()), 999_000, Unknown),
            (Kind::Lock, Evidence::Foreign { what: "a link", blocks: true }, 999_000, Foreign),
            (Kind::Stop, Evidence::Marker, 29_999, Pending),
            (Kind::Stop, Evidence::Marker, 30_000, Stale),
            (Kind::Mutex, Evidence::Marker, 119_999, Pending),
            (Kind::Leftover, Evidence::Marker, 120_000, Stale),
        ];
        for (kind, evidence, age, expected) in table {
            let artifact = artifact(kind, evidence, age);
            assert_eq!(judge(&artifact, NOW, &Policy::default()).state, expected, "{artifact:?}");
        }
    }

    /// A reply's date is cut to the second, so what was just written can seem to be from the future.
    #[test]
    fn a_threshold_of_zero_asks_for_no_age_at_all() {
        let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
        assert_eq!(
            judge(&artifact(Kind::Lock, lease_until(-60_000), -900), NOW, &policy).state,
            Stale
        );
    }

    #[test]
    fn a_mutex_gets_thirty_seconds_whatever_the_lock_age() {
        let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
        let state = |age| judge(&artifact(Kind::Mutex, Evidence::Marker, age), NOW, &policy).state;
        assert_eq!((state(29_999), state(30_000)), (Pending, Stale));
    }

    #[test]
    fn a_probes_scratch_entry_is_not_swept_from_under_it() {
        let policy = Policy::with_ages(Duration::ZERO, Duration::ZERO);
        let name = name::scratch(uuid::Uuid::nil());
        let scratch = Artifact { name, ..artifact(Kind::Stop, Evidence::Marker, 29_999) };
        assert_eq!(judge(&scratch, NOW, &policy).state, Pending);
    }

    #[test]
    fn a_verdict_says_whether_it_blocks_and_how_it_ends() {
        let claim = |is_held, can_be_forced| {
            Evidence::Claim(Claim {
                is_held,
                holder: None,
                until: None,
                can_be_forced,
                reason: String::new(),
            })
        };
        let table = [
            (lease_until(1), true, Some(WayOut::AskOrForce)),
            (lease_until(-9_000), false, None),
            (Evidence::Kernel(KernelLock::Taken(Some(7))), true, Some(WayOut::AskOnly)),
            (Evidence::Pid(7, Liveness::Unchecked), false, Some(WayOut::AskOrForce)),
            (Evidence::Unreadable("denied".into()), false, Some(WayOut::Unknown)),
            (Evidence::Foreign { what: "a link", blocks: true }, false, Some(WayOut::Remove)),
            (claim(Some(true), false), true, Some(WayOut::AskOnly)),
            (claim(Some(false), true), false, None),
        ];
        for (evidence, blocks, way_out) in table {
            let lock = artifact(Kind::Lock, evidence, 0);
            let verdict = judge(&lock, NOW, &Policy::default());
            assert_eq!((verdict.blocks, verdict.way_out), (blocks, way_out), "{lock:?}");
        }
    }

    #[test]
    fn a_reason_carries_its_numbers() {
        let stale = artifact(Kind::Lock, lease_until(-270_000), 300_000);
        assert_eq!(
            judge(&stale, NOW, &Policy::default()).reason,
            "lease expired 4m 30s ago; written 5m ago, limit 2m"
        );
    }

    fn held_or_unknown() -> impl Strategy<Value = Evidence> {
        prop_oneof![
            (-2_000..i64::MAX).prop_map(lease_until),
            any::<Option<i32>>().prop_map(|pid| Evidence::Kernel(KernelLock::Taken(pid))),
            any::<Option<i32>>().prop_map(|pid| Evidence::Kernel(KernelLock::DataOnly(pid))),
            Just(blob(BlobState::Leased)),
            Just(blob(BlobState::Breaking)),
            any::<i32>().prop_map(|pid| Evidence::Pid(pid, Liveness::Alive)),
            any::<i32>().prop_map(|pid| Evidence::Pid(pid, Liveness::Unchecked)),
            any::<String>().prop_map(Evidence::Unreadable),
            Just(Evidence::Skipped),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn held_and_unknown_are_never_removable(
            evidence in held_or_unknown(),
            age in -(1_i64 << 62)..(1 << 62),
            lock_age in prop_oneof![Just(0), any::<u64>()],
        ) {
            let policy = Policy::with_ages(Duration::from_millis(lock_age), Duration::ZERO);
            let artifact = artifact(Kind::Lock, evidence, age);
            prop_assert!(matches!(judge(&artifact, NOW, &policy).state, Held | Unknown));
            let permit = Permit::if_stale(artifact, NOW, &policy, |_, _| {});
            prop_assert!(permit.is_none());
        }

        #[test]
        fn no_bytes_in_a_lease_written_just_now_make_it_stale(
            text in r#"\{"expiresAt":(-?[0-9]{1,25}|[0-9]e[0-9]{1,3}|"\PC{0,4}")\}?|\PC{0,20}"#,
        ) {
            let evidence = Lease::parse(text.as_bytes()).map_or_else(Evidence::Damaged, Evidence::Lease);
            let verdict = judge(&artifact(Kind::Lock, evidence, 0), NOW, &Policy::default());
            prop_assert!(matches!(verdict.state, Held | Free));
        }
    }
}
