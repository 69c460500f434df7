//! The one function that decides what an artifact means.

use std::time::Duration;

use super::{
    Artifact, BlobLease, BlobState, Damage, Evidence, KernelLock, Kind, Lease, Liveness,
    LockReport, OwnerList, Policy, Process, ProcessState, Span, Timestamp, name,
};

/// No bytes for this long is a stall.
pub(crate) const STALL: Duration = Duration::from_secs(10);
/// Whatever [`Policy::lock_age`] is, a mutex or leftover this young may belong to a server at work.
const MIN_MARKER_AGE: Duration = Duration::from_secs(30);

/// What an artifact means for a server, and for a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// A server would be refused.
    Held,
    /// A lock that nobody holds, written recently.
    Free,
    /// A recent stop signal, mutex or leftover.
    Pending,
    /// Old and nobody's: the only state that is swept.
    Stale,
    /// Could not be read, or cannot be judged from here.
    Unknown,
    /// Something that servers do not write.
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
    /// Whether its pid is alive, so that servers honour it, and yet cannot be its holder.
    pub(crate) is_orphaned: bool,
    /// Whether servers honour it, and no request is seen behind it.
    pub(crate) is_unattended: bool,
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
    let case = Case { artifact, now, policy };
    let (state, reason) = case.state();
    let may_be_held = artifact.kind == Kind::Lock && matches!(state, State::Held | State::Unknown);
    let blocks =
        state == State::Held || artifact.is_leased_for_ever() || artifact.outlives_its_holder();
    let is_in_the_way = blocks || may_be_held || artifact.is_obstacle();
    Verdict {
        state,
        reason,
        blocks,
        has_holder: may_be_held && !artifact.is_part_of_a_hold && !artifact.is_in_transit(),
        is_orphaned: case.why_orphaned().is_some(),
        is_unattended: matches!(
            artifact.evidence,
            Evidence::Reported(LockReport {
                outlives_its_holder: true,
                is_held: None | Some(false),
                ..
            })
        ),
        way_out: is_in_the_way.then(|| way_out(artifact)),
    }
}

fn way_out(artifact: &Artifact) -> WayOut {
    if artifact.is_part_of_a_hold {
        return WayOut::WithItsHold;
    }
    if !artifact.owners().is_empty() {
        return WayOut::EndTheHold;
    }
    match &artifact.evidence {
        Evidence::Unreadable(_) | Evidence::Skipped => WayOut::Unknown,
        Evidence::Foreign { .. } => WayOut::Remove,
        Evidence::NotUnderstood => WayOut::ForceOnly,
        Evidence::Kernel(_)
        | Evidence::Writer(_)
        | Evidence::Reported(LockReport { can_be_forced: false, .. }) => WayOut::AskOnly,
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
            Evidence::Writer(pid) => self.writer(*pid),
            Evidence::Reported(report) => self.report(report),
            Evidence::NotUnderstood => {
                State::Unknown.because("a lease of a server that tuslock does not know")
            }
            Evidence::Skipped => State::Unknown.because("too young to sweep, so not read"),
            Evidence::Unopened => self.unopened(),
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

    /// For how long no bytes have reached the upload, if that is less than `limit`.
    fn idle_under(&self, limit: Duration) -> Option<Span> {
        let idle = self.now.since(self.artifact.last_bytes_at?);
        (idle < limit).then_some(Span(idle))
    }

    fn unheld(&self, why: impl AsRef<str>) -> Ruling {
        let why = why.as_ref();
        let lock_age = self.policy.lock_age;
        match self.idle_under(lock_age) {
            // Somebody whom we cannot see may be writing under it.
            Some(idle) if self.is_as_old_as(lock_age) => State::Free
                .because(format!("{why}; bytes arrived {idle} ago, stale at {}", Span(lock_age))),
            _ => self.by_age(why, lock_age, State::Free),
        }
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
            Some(expiry) if lease.owner_list.is_some() => self.expiring("operator's hold", expiry),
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

    fn unopened(&self) -> Ruling {
        let age = Span(self.now.since(self.artifact.written_at.unwrap_or(self.now)));
        State::Held.because(format!(
            "lease was renewed {age} ago; it was not opened, since that could break its next renewal"
        ))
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
        let Artifact { process, doubt, .. } = self.artifact;
        if let Some(process) = process.as_deref().filter(|process| process.open.is_some()) {
            let purpose = if process.is_writing() { "write" } else { "read" };
            return State::Held
                .because(format!("{process} is alive, with the upload open to {purpose}"));
        }
        let doubt = doubt.as_ref().map(|doubt| format!("; {doubt}"));
        let just_written = self.idle_under(STALL.min(self.policy.lock_age));
        match (liveness, doubt, just_written) {
            (Liveness::Alive, ..) => State::Held.because(match self.why_orphaned() {
                Some(why) => format!("pid {pid} cannot be the holder: {why}"),
                None => format!("pid {pid} is alive"),
            }),
            (Liveness::Dead, Some(doubt), Some(idle)) => State::Unknown
                .because(format!("pid {pid} is dead here, but bytes arrived {idle} ago{doubt}")),
            (Liveness::Dead, ..) => self.unheld(format!("pid {pid} is dead")),
            (Liveness::Unchecked, doubt, _) => State::Unknown.because(format!(
                "pid {pid} may belong to another host or container{}",
                doubt.unwrap_or_default()
            )),
        }
    }

    /// A file server's clock can make a lock look older than it is. So an open data file beats the
    /// comparison of times, and so do bytes that are recent or that this process may have written.
    fn why_orphaned(&self) -> Option<String> {
        let Process { command, age, state, open, .. } = self.artifact.process.as_deref()?;
        if *state == ProcessState::Zombie {
            return Some(format!("{command} has ended, and its parent has yet to notice"));
        }
        if open.is_some() || self.idle_under(STALL.max(*age)).is_some() {
            return None;
        }
        let lock_age = self.now.since(self.artifact.written_at?);
        (lock_age > *age + self.policy.margin).then(|| {
            format!("{command} started {} ago, and the lock is {} old", Span(*age), Span(lock_age))
        })
    }

    fn writer(&self, pid: Option<i32>) -> Ruling {
        let writer =
            self.artifact.process.as_ref().map_or_else(|| name_of(pid), ToString::to_string);
        State::Held
            .because(format!("it has no live lock, but {writer} has the upload open to write"))
    }

    fn report(&self, report: &LockReport) -> Ruling {
        if let Some(expiry) = report.owner_list.as_ref().and_then(OwnerList::expires_at) {
            return self.hold_that_outlives(expiry, "still locked");
        }
        let ruling = match report.is_held {
            Some(true) => State::Held.because(&report.reason),
            Some(false) => self.unheld(&report.reason),
            None => State::Unknown.because(&report.reason),
        };
        match ruling {
            (State::Free | State::Unknown, why) if report.outlives_its_holder => (State::Held, why),
            ruling => ruling,
        }
    }

    /// An operator's hold that keeps servers out even after its `expiry`.
    fn hold_that_outlives(&self, expiry: Timestamp, afterwards: &str) -> Ruling {
        if !self.policy.has_expired(expiry, self.now) {
            return self.expiring("operator's hold", expiry);
        }
        let over = Span(self.now.since(expiry));
        State::Stale.because(format!("operator's hold expired {over} ago; {afterwards}"))
    }

    fn kernel(&self, lock: KernelLock) -> Ruling {
        match lock {
            KernelLock::Free => match &self.artifact.doubt {
                Some(doubt) => {
                    State::Unknown.because(format!("no kernel lock shows here, but {doubt}"))
                }
                None => self.unheld("no kernel lock"),
            },
            KernelLock::Taken(None) if self.artifact.is_operators() => {
                State::Held.because("kernel lock of the operator's hold")
            }
            KernelLock::Taken(pid) => State::Held.because(format!("locked by {}", name_of(pid))),
            KernelLock::DataOnly(pid) => {
                State::Held.because(format!("the upload's data is locked by {}", name_of(pid)))
            }
        }
    }

    fn blob(&self, lease: &BlobLease) -> Ruling {
        match (lease.state, self.artifact.expires_at()) {
            (BlobState::Leased, Some(expiry)) => self.hold_that_outlives(expiry, "still leased"),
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

fn name_of(pid: Option<i32>) -> String {
    pid.map_or("a process whose pid is not visible".into(), |pid| format!("pid {pid}"))
}

#[cfg(test)]
mod tests;
