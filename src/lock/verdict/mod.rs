//! Decides the state of an artifact, which is an entry in a store such as a lock or a stop signal.
//! The result is called a verdict, and every verdict comes from [`judge`].
//!
//! A lease is a lock that expires unless its holder renews it. A hold is a lock that an operator
//! takes with tuslock. A stop signal asks a holder to release its lock. A mutex is an entry that a
//! process holds for a short time while it changes a lock. An artifact is stale if it is old and
//! nobody holds it. A sweep is the operation that removes stale artifacts.

use std::time::Duration;

use super::{
    Artifact, BlobLease, BlobState, Damage, Evidence, KernelLock, Kind, Lease, Liveness,
    LockReport, OwnerList, Policy, Process, ProcessState, Span, Timestamp, name,
};

/// The tolerance for comparing a file's time with the start of a process. The kernel rounds both
/// times to its clock ticks, and this value is a few ticks.
const CLOCK_TICKS: Duration = Duration::from_millis(50);

/// An upload counts as stalled if no bytes have arrived for this long.
pub(crate) const STALL: Duration = Duration::from_secs(10);
/// The minimum age of a stale mutex or leftover (a temporary entry from changing a lock). A server
/// may still be using a newer one, so this minimum applies even if [`Policy::lock_age`] is shorter.
const MIN_MARKER_AGE: Duration = Duration::from_secs(30);

/// The state of an artifact, which shows whether it blocks servers and whether a sweep removes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// A lock that is held. A server that tries to take it is refused.
    Held,
    /// A lock that nobody holds. It is too recent to be stale.
    Free,
    /// A recent stop signal, mutex or leftover.
    Pending,
    /// An old artifact that nobody holds. A sweep removes only artifacts in this state.
    Stale,
    /// An artifact that could not be read, or cannot be judged from this host.
    Unknown,
    /// Something that servers do not write.
    Foreign,
}

impl State {
    /// All states, in the order in which a summary lists them.
    pub const ALL: [Self; 6] =
        [Self::Held, Self::Free, Self::Pending, Self::Stale, Self::Unknown, Self::Foreign];

    /// Returns the state's name, as used in output and on the command line.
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

/// The result of judging an artifact: its state, and the reason for that state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The artifact's state.
    pub state: State,
    /// An explanation for people, with the ages and limits that apply. The wording is not stable.
    pub reason: String,
    /// Whether we know that the artifact blocks servers. This is separate from the state, because
    /// an expired hold can be stale and still block servers.
    pub(crate) blocks: bool,
    /// Whether the artifact counts as one holder of the upload. A hold may take a kernel lock in
    /// addition to its lease. That kernel lock does not count, because we would otherwise count the
    /// hold twice. A lock that is only half created or half removed does not count either.
    pub(crate) has_holder: bool,
    /// Whether the lock's pid belongs to a process that cannot be the holder. Servers respect the
    /// lock anyway, because the pid is alive.
    pub(crate) is_orphaned: bool,
    /// Whether servers respect the lock although we see no request that uses it.
    pub(crate) is_unattended: bool,
    /// How an operator can get rid of the artifact. `None` if the artifact blocks no server.
    pub(crate) way_out: Option<WayOut>,
}

/// How to end an artifact that may be blocking servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WayOut {
    /// Ask the holder to release the lock. If the holder does not release it, remove the lock.
    AskOrForce,
    /// Ask the holder to release the lock. Only the holder can release this kind of lock.
    AskOnly,
    /// End the operator's hold by removing it. Asking does not work, because a hold ignores stop
    /// signals.
    EndTheHold,
    /// The lock is part of a hold, and is released automatically when that hold ends.
    WithItsHold,
    /// The artifact is something that servers do not write. There is no holder to ask, so it must
    /// be removed.
    Remove,
    /// The lock belongs to an unknown kind of server. We cannot ask that server to release the
    /// lock, so the lock can only be removed.
    ForceOnly,
    /// The artifact could not be read, so we must not change it.
    Unknown,
}

/// Returns the verdict on `artifact` at the time `now`.
///
/// `now` should not be later than [`Artifact::seen_at`]. At a later time the lock could look
/// expired, although its holder has renewed it since it was read.
pub fn judge(artifact: &Artifact, now: Timestamp, policy: &Policy) -> Verdict {
    let case = Case { artifact, now, policy };
    let (state, reason) = case.state();
    let may_be_held = artifact.kind == Kind::Lock && matches!(state, State::Held | State::Unknown);
    let blocks =
        state == State::Held || artifact.is_leased_for_ever() || artifact.outlives_its_holder();
    // An obstacle is an entry that has the lock's name, although no server wrote it.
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

/// Returns how an operator can get rid of `artifact`, which may be blocking servers.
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

/// An artifact's state and the reason for it. This part of a [`Verdict`] depends on the evidence,
/// which is what the store found when it read the artifact.
type StateAndReason = (State, String);

impl State {
    /// Pairs this state with the reason that is shown to the operator.
    fn because(self, reason: impl Into<String>) -> StateAndReason {
        (self, reason.into())
    }
}

/// The inputs for judging one artifact. Most kinds of evidence have their own method.
struct Case<'a> {
    artifact: &'a Artifact,
    now: Timestamp,
    policy: &'a Policy,
}

impl Case<'_> {
    /// Returns the artifact's state and the reason for it. Each kind of evidence has its own rule.
    fn state(&self) -> StateAndReason {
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
            Evidence::Skipped => {
                State::Unknown.because("not read, because it is too new to be swept")
            }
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

    /// Whether the artifact was written at least `age` ago. False if the time of writing is
    /// unknown.
    fn is_as_old_as(&self, age: Duration) -> bool {
        self.artifact.written_at.is_some_and(|written| self.now.since(written) >= age)
    }

    /// Judges a marker (a stop signal, mutex or leftover) by its age alone. The artifact is pending
    /// while it is recent, and stale after that.
    fn marker(&self) -> StateAndReason {
        let threshold = match self.artifact.kind {
            // tuslock tests a store with temporary entries that are named like stop signals. We
            // keep those entries for at least `MIN_MARKER_AGE`. Removing one during another
            // process's test would make that test give a wrong result.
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

    /// Returns the time since bytes last reached the upload. Returns `None` if that time is
    /// unknown, or is `limit` or longer.
    fn idle_time_below(&self, limit: Duration) -> Option<Span> {
        let idle = self.now.since(self.artifact.last_bytes_at?);
        (idle < limit).then_some(Span(idle))
    }

    /// Judges a lock that nobody holds. The lock is stale only if neither the lock nor its upload
    /// has been written for [`Policy::lock_age`]. `why` explains how we know that nobody holds the
    /// lock.
    fn unheld(&self, why: impl AsRef<str>) -> StateAndReason {
        let why = why.as_ref();
        let lock_age = self.policy.lock_age;
        match self.idle_time_below(lock_age) {
            // The lock is old, but a process that we cannot see may still be writing the upload.
            Some(idle) if self.is_as_old_as(lock_age) => State::Free
                .because(format!("{why}; bytes arrived {idle} ago, stale at {}", Span(lock_age))),
            _ => self.by_age(why, lock_age, State::Free),
        }
    }

    /// Judges the artifact by its modification time. The artifact is stale if it is at least as old
    /// as `threshold`. A newer artifact gets `state_if_recent`. `what` is the start of the reason
    /// text.
    fn by_age(&self, what: &str, threshold: Duration, state_if_recent: State) -> StateAndReason {
        let Some(written) = self.artifact.written_at else {
            return State::Unknown
                .because(format!("{what}, and the store does not report when it was written"));
        };
        let age = Span(self.now.since(written));
        let limit = Span(threshold);
        if self.is_as_old_as(threshold) {
            State::Stale.because(format!("{what}; written {age} ago, limit {limit}"))
        } else {
            state_if_recent.because(format!("{what}; written {age} ago, stale at {limit}"))
        }
    }

    /// Judges a readable lease by its expiry. A lease without an expiry counts as not held, because
    /// servers treat such a lease as expired.
    fn lease(&self, lease: &Lease) -> StateAndReason {
        match lease.expires_at {
            Some(expiry) if self.artifact.blocks_after_its_expiry => {
                self.lasting_hold(expiry, "it still keeps some servers out")
            }
            Some(expiry) if lease.owner_list.is_some() => self.expiring("operator's hold", expiry),
            Some(expiry) => self.expiring("lease", expiry),
            None => self.unheld("lease has no expiry"),
        }
    }

    /// Judges a lease or hold, which counts as held until `expiry` plus the policy's margin. `what`
    /// names the lock in the reason text.
    fn expiring(&self, what: &str, expiry: Timestamp) -> StateAndReason {
        let left = Span(expiry.since(self.now));
        let over = Span(self.now.since(expiry));
        if self.policy.has_expired(expiry, self.now) {
            self.unheld(format!("{what} expired {over} ago"))
        } else if expiry < self.now {
            let margin = Span(self.policy.margin);
            State::Held.because(format!("{what} expired {over} ago, within the {margin} margin"))
        } else {
            let owners = self.artifact.owners();
            let is_renewed =
                !owners.is_empty() && owners.iter().all(|it| it.durable_until.is_none());
            State::Held.because(if is_renewed {
                format!("{what}, which is renewed while its command runs")
            } else {
                format!("{what} runs for another {left}")
            })
        }
    }

    /// Judges a lease that was renewed recently. We did not read the lease, because opening it
    /// could make its next renewal fail (see [`Evidence::Unopened`]). Such a lease is always held.
    fn unopened(&self) -> StateAndReason {
        let age = Span(self.now.since(self.artifact.written_at.unwrap_or(self.now)));
        State::Held.because(format!(
            "lease was renewed {age} ago; it was not read, because that could make its next renewal fail"
        ))
    }

    /// Judges a lease folder whose `lease.json` is missing or corrupt. The lock counts as held
    /// during [`Policy::grace`], because a server may still be writing the file.
    fn damaged(&self, damage: Damage) -> StateAndReason {
        if self.is_as_old_as(self.policy.grace) {
            return self.unheld(format!("lease.json is {damage}"));
        }
        let grace = Span(self.policy.grace);
        State::Held.because(format!(
            "lease.json is {damage}, but a server may be writing it: the folder is under {grace} old"
        ))
    }

    /// Judges a pid file (a lock file that contains its holder's pid) by whether that process is
    /// alive. If the process has the upload's data open, the lock is held, whatever `liveness`
    /// says.
    fn pid(&self, pid: i32, liveness: Liveness) -> StateAndReason {
        let Artifact { process, doubt, .. } = self.artifact;
        if let Some(process) = process.as_deref().filter(|process| process.open.is_some()) {
            let purpose = if process.is_writing() { "write" } else { "read" };
            return State::Held
                .because(format!("{process} is alive, with the upload open to {purpose}"));
        }
        // `doubt` explains why the evidence from this host may be incomplete.
        let doubt = doubt.as_ref().map(|doubt| format!("; {doubt}"));
        let just_written = self.idle_time_below(STALL.min(self.policy.lock_age));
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

    /// Returns why the process with the lock's pid cannot be the holder: either the process is a
    /// zombie, or it started after the lock was written. Returns `None` if it may be the holder.
    ///
    /// A file server's clock can make a lock look older than it is. So we do not compare the lock's
    /// age with the process's age if there is a sign that the process is the holder. The signs are:
    /// it has the data open, bytes arrived recently, or bytes arrived after it started.
    ///
    /// On a local disk we allow a difference of only [`CLOCK_TICKS`]. A container can restart
    /// within a second, and its new tusd then has the same pid as the one that crashed.
    fn why_orphaned(&self) -> Option<String> {
        let Process { command, started_at, state, open, .. } = self.artifact.process.as_deref()?;
        if *state == ProcessState::Zombie {
            return Some(format!("{command} has exited and is a zombie process"));
        }
        let (recently, margin) = if self.artifact.has_our_clock {
            (Duration::ZERO, CLOCK_TICKS)
        } else {
            (STALL, self.policy.margin)
        };
        let age = self.now.since(*started_at);
        if open.is_some() || self.idle_time_below(recently.max(age)).is_some() {
            return None;
        }
        let lock_age = self.now.since(self.artifact.written_at?);
        (lock_age > age + margin).then(|| {
            format!("{command} started {} after the lock was written", Span(lock_age - age))
        })
    }

    /// Judges an upload that a process is writing although nobody holds its lock. The result is
    /// always held.
    fn writer(&self, pid: Option<i32>) -> StateAndReason {
        let writer =
            self.artifact.process.as_ref().map_or_else(|| describe_pid(pid), ToString::to_string);
        State::Held
            .because(format!("there is no live lock, but {writer} has the upload open to write"))
    }

    /// Judges a lock from the report of its provider, which is the code for one kind of server.
    /// Some servers respect a lock even after its holder is gone. Such a lock counts as held until
    /// it is stale.
    fn report(&self, report: &LockReport) -> StateAndReason {
        if let Some(expiry) = report.owner_list.as_deref().and_then(OwnerList::expires_at) {
            return self.lasting_hold(expiry, "still locked");
        }
        let judged = match report.is_held {
            Some(true) => State::Held.because(&report.reason),
            Some(false) => self.unheld(&report.reason),
            None => State::Unknown.because(&report.reason),
        };
        match judged {
            (State::Free | State::Unknown, why) if report.outlives_its_holder => (State::Held, why),
            judged => judged,
        }
    }

    /// Judges an operator's hold whose lock continues to block servers even after `expiry`. The
    /// hold counts as held until it expires, and as stale after that. If the hold has expired,
    /// `note_if_expired` is added to the reason text.
    fn lasting_hold(&self, expiry: Timestamp, note_if_expired: &str) -> StateAndReason {
        if !self.policy.has_expired(expiry, self.now) {
            return self.expiring("operator's hold", expiry);
        }
        let over = Span(self.now.since(expiry));
        State::Stale.because(format!("operator's hold expired {over} ago; {note_if_expired}"))
    }

    /// Judges a lock file by its kernel lock. If we see no kernel lock, the lock file counts as not
    /// held. But if there may be locks that this host cannot see, the state is unknown.
    fn kernel(&self, lock: KernelLock) -> StateAndReason {
        match lock {
            KernelLock::Free => match &self.artifact.doubt {
                Some(doubt) => {
                    State::Unknown.because(format!("no kernel lock is visible here, but {doubt}"))
                }
                None => self.unheld("no kernel lock"),
            },
            KernelLock::Taken(None) if self.artifact.belongs_to_an_operator() => {
                State::Held.because("kernel lock of the operator's hold")
            }
            KernelLock::Taken(pid) => {
                State::Held.because(format!("locked by {}", describe_pid(pid)))
            }
            KernelLock::DataOnly(pid) => {
                State::Held.because(format!("the upload's data is locked by {}", describe_pid(pid)))
            }
        }
    }

    /// Judges an Azure lock blob by the state of its lease.
    fn blob(&self, lease: &BlobLease) -> StateAndReason {
        match (lease.state, self.artifact.expires_at()) {
            (BlobState::Leased, Some(expiry)) => self.lasting_hold(expiry, "still leased"),
            (BlobState::Leased, None) if lease.infinite => {
                State::Held.because("blob has an infinite lease, which servers never take")
            }
            (BlobState::Leased, None) => State::Held.because("blob is leased"),
            (BlobState::Breaking, _) => State::Held.because("blob lease is being broken"),
            (BlobState::Available, _) => self.unheld("blob is not leased"),
            (BlobState::Expired, _) => self.unheld("blob lease has expired"),
            (BlobState::Broken, _) => self.unheld("blob lease is broken"),
        }
    }
}

/// Describes a process for a reason text, for example as "pid 7".
fn describe_pid(pid: Option<i32>) -> String {
    pid.map_or("a process whose pid is not visible".into(), |pid| format!("pid {pid}"))
}

#[cfg(test)]
mod tests;
