//! Operators' holds: who shares one native lock, in which modes, and how that may change.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Policy, Timestamp};

const FORMAT_VERSION: u32 = 1;
/// Azure allows 8 KiB of metadata, and the roster goes there in base64.
const MAX_ROSTER_BYTES: usize = 6000;

/// What a hold leaves to other operators. Servers are refused in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Share with readers and with one option
    Read,
    /// Share with readers, and reserve the next write
    Option,
    /// Share with nobody
    Write,
}

impl Mode {
    /// Whether two operators may hold one upload in these modes at once.
    pub fn shares_with(self, other: Self) -> bool {
        matches!(
            (self, other),
            (Self::Read, Self::Read | Self::Option) | (Self::Option, Self::Read)
        )
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Option => "option",
            Self::Write => "write",
        })
    }
}

/// One hold on one upload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Owner {
    /// The hold's id, the same on each of its uploads.
    pub hold: String,
    /// Who took it.
    pub user: String,
    /// Where.
    pub host: String,
    /// What it leaves to others.
    pub mode: Mode,
    /// Why, in the operator's words.
    pub reason: Option<String>,
    /// When it was taken.
    pub since: Timestamp,
    /// How many uploads the hold covers, so that the loss of one is noticed.
    pub uploads: usize,
    /// Until when it lasts with no process behind it.
    pub durable_until: Option<Timestamp>,
    /// The process that is attached to it.
    pub session: Option<Session>,
}

/// A process that keeps a hold alive by renewing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Session {
    /// Random for each process.
    pub token: String,
    /// When the process counts as dead, unless it renews.
    pub expires_at: Timestamp,
}

impl Owner {
    /// When this owner's claim ends.
    pub fn expires_at(&self) -> Timestamp {
        let session = self.session.as_ref().map(|session| session.expires_at);
        self.durable_until.max(session).unwrap_or(self.since)
    }

    /// Whether the claim still counts at `now`.
    pub fn is_live(&self, now: Timestamp, policy: &Policy) -> bool {
        !policy.has_expired(self.expires_at(), now)
    }

    fn is_attached_to(&self, token: &str) -> bool {
        self.session.as_ref().is_some_and(|session| session.token == token)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{} ({}, {}", self.user, self.host, self.hold, self.mode)?;
        match &self.reason {
            Some(reason) => write!(f, ": {reason})"),
            None => f.write_str(")"),
        }
    }
}

/// A change to one owner. Applying it twice is harmless, so it may be sent again after a lost reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Add an owner.
    Join(Owner),
    /// Alter a hold that exists.
    Resume {
        /// Its id.
        hold: String,
        /// Another mode.
        mode: Option<Mode>,
        /// A later end. An earlier one changes nothing.
        durable_until: Option<Timestamp>,
        /// A process to attach.
        session: Option<Session>,
    },
    /// Move the expiry of an attached process.
    Renew(Session),
    /// The process with this token leaves. A durable hold stays.
    Detach(String),
    /// End the hold with this id.
    End(String),
}

/// Why a lock was not taken, kept or changed. These are outcomes, not errors.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Somebody else holds it, in a way that cannot be shared.
    #[error("somebody else holds the lock")]
    Held,
    /// Somebody is changing it at this moment.
    #[error("the lock's mutex is busy")]
    Busy,
    /// We are not, or no longer, among its holders.
    #[error("the lock was removed or taken over")]
    NotOurs,
    /// Our claim ran out.
    #[error("the lease ran out")]
    Expired,
    /// A process is running under the hold.
    #[error("a command is running under the hold")]
    Attached,
}

/// The owners of one lock. This is the stored format of a hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    version: u32,
    lease_id: String,
    owners: Vec<Owner>,
}

impl Roster {
    pub(crate) fn new(lease_id: String) -> Self {
        Self { version: FORMAT_VERSION, lease_id, owners: Vec::new() }
    }

    /// A roster of a later version reads as none, which makes its lock as closed as a server's.
    pub(crate) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|roster: &Self| roster.version == FORMAT_VERSION)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
    }

    /// The native lock that the owners share: its holder id, or its Azure lease id.
    pub fn lease_id(&self) -> &str {
        &self.lease_id
    }

    /// The owners, in the order in which they joined.
    pub fn owners(&self) -> &[Owner] {
        &self.owners
    }

    /// When the last owner's claim ends, so that no owner's renewal shortens another's.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.owners.iter().map(Owner::expires_at).max()
    }

    /// The roster after `change`, without the owners who have expired by `now`. If it is empty,
    /// the native lock is to be released.
    pub(crate) fn apply(
        &self,
        change: &Change,
        now: Timestamp,
        policy: &Policy,
    ) -> Result<Self, Refusal> {
        let is_subject = |owner: &Owner| match change {
            Change::Join(Owner { hold, .. }) | Change::Resume { hold, .. } | Change::End(hold) => {
                owner.hold == *hold
            }
            Change::Renew(Session { token, .. }) | Change::Detach(token) => {
                owner.is_attached_to(token)
            }
        };
        let subject = self.owners.iter().find(|owner| is_subject(owner));
        let changed = changed(subject, change, now, policy)?;

        let mut owners = self.owners.clone();
        owners.retain(|owner| !is_subject(owner) && owner.is_live(now, policy));
        if let Some(changed) = changed.filter(|owner| owner.is_live(now, policy)) {
            if !owners.iter().all(|other| other.mode.shares_with(changed.mode)) {
                return Err(Refusal::Held);
            }
            let place = owners.partition_point(|other| other.since <= changed.since);
            owners.insert(place, changed);
        }
        let next = Self { owners, ..self.clone() };
        let grows = matches!(change, Change::Join(_) | Change::Resume { .. });
        if grows && next.to_json().len() > MAX_ROSTER_BYTES {
            return Err(Refusal::Held);
        }
        Ok(next)
    }
}

/// What `change` makes of its `subject`, or `None` if the owner leaves.
fn changed(
    subject: Option<&Owner>,
    change: &Change,
    now: Timestamp,
    policy: &Policy,
) -> Result<Option<Owner>, Refusal> {
    if let Change::Join(owner) = change {
        return Ok(Some(owner.clone()));
    }
    let mut owner = subject.ok_or(Refusal::NotOurs)?.clone();
    let is_live = owner.is_live(now, policy);
    owner.session.take_if(|session| policy.has_expired(session.expires_at, now));
    match change {
        Change::End(_) if owner.session.is_some() => return Err(Refusal::Attached),
        Change::End(_) | Change::Join(_) => return Ok(None),
        Change::Detach(_) if owner.durable_until.is_none() => return Ok(None),
        Change::Detach(_) => owner.session = None,
        Change::Renew(_) | Change::Resume { .. } if !is_live => return Err(Refusal::Expired),
        Change::Renew(session) => owner.session = Some(session.clone()),
        Change::Resume { mode, durable_until, session, .. } => {
            if let Some(session) = session {
                if owner.session.is_some() && !owner.is_attached_to(&session.token) {
                    return Err(Refusal::Attached);
                }
                owner.session = Some(session.clone());
            }
            owner.mode = mode.unwrap_or(owner.mode);
            owner.durable_until = owner.durable_until.max(*durable_until);
        }
    }
    Ok(Some(owner))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::{NOW, owner, seeded};

    const MODES: [Mode; 3] = [Mode::Read, Mode::Option, Mode::Write];

    fn after(changes: &[Change]) -> Result<Roster, Refusal> {
        let apply = |roster: Roster, change| roster.apply(change, NOW, &Policy::default());
        changes.iter().try_fold(Roster::new("l".into()), apply)
    }

    fn join(hold: &str, mode: Mode) -> Change {
        Change::Join(owner(hold, mode, 60_000))
    }

    fn resume(hold: &str, mode: Option<Mode>, token: Option<&str>) -> Change {
        let session = token.map(|token| Session { token: token.into(), expires_at: NOW });
        Change::Resume { hold: hold.into(), mode, durable_until: None, session }
    }

    #[test]
    fn modes_share_as_the_table_says() {
        let admitted = MODES
            .map(|held| MODES.map(|wanted| after(&[join("a", held), join("b", wanted)]).is_ok()));
        assert_eq!(admitted, [[true, true, false], [true, false, false], [false, false, false]]);
    }

    #[test]
    fn an_option_upgrades_once_the_readers_have_left() {
        let (option, reader) = (join("o", Mode::Option), join("r", Mode::Read));
        let upgrade = resume("o", Some(Mode::Write), None);
        assert_eq!(after(&[option.clone(), reader.clone(), upgrade.clone()]), Err(Refusal::Held));
        let roster = after(&[option, reader, Change::End("r".into()), upgrade]).unwrap();
        assert_eq!(roster.owners(), [owner("o", Mode::Write, 60_000)]);
    }

    #[test]
    fn a_crashed_owner_blocks_only_until_its_own_expiry() {
        let roster = after(&[Change::Join(owner("a", Mode::Write, 0))]).unwrap();
        let join_at =
            |ms| roster.apply(&join("b", Mode::Write), NOW.shifted(ms), &Policy::default());
        assert_eq!(join_at(2_000), Err(Refusal::Held));
        assert_eq!(join_at(2_001).unwrap().owners(), [owner("b", Mode::Write, 60_000)]);
    }

    #[test]
    fn an_attached_hold_is_neither_attached_again_nor_ended() {
        let attached = [join("a", Mode::Write), resume("a", None, Some("first"))];
        for second in [resume("a", None, Some("second")), Change::End("a".into())] {
            assert_eq!(after(&[&attached[..], &[second]].concat()), Err(Refusal::Attached));
        }
    }

    #[test]
    fn version_1_opens_whole() {
        let json = r#"{"version":1,"leaseId":"l","owners":[{"hold":"a","user":"ops","host":"bastion","mode":"option","reason":null,"since":1800000000000,"uploads":1,"durableUntil":1800000060000,"session":{"token":"t","expiresAt":1800000000000}}]}"#;
        let roster = after(&[join("a", Mode::Option), resume("a", None, Some("t"))]).unwrap();
        assert_eq!(Roster::parse(json), Some(roster.clone()));
        assert_eq!(roster.to_json(), json);
    }

    fn any_change() -> impl Strategy<Value = Change> {
        let mode = prop::sample::select(&MODES[..]);
        (0..5, "[a-d]", mode, 0..90_000_i64).prop_map(|(which, hold, mode, left)| match which {
            0 => Change::Join(owner(&hold, mode, left)),
            1 => resume(&hold, Some(mode), Some(&hold)),
            2 => Change::Renew(Session { token: hold, expires_at: NOW.shifted(left) }),
            3 => Change::Detach(hold),
            _ => Change::End(hold),
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_history_yields_a_forbidden_pair_or_shortens_a_bystander(
            steps in prop::collection::vec((any_change(), 0..3_000_i64), 1..60),
        ) {
            let (mut roster, mut now) = (Roster::new("l".into()), NOW);
            let policy = Policy::default();
            for (change, pause) in steps {
                now = now.shifted(pause);
                let Ok(next) = roster.apply(&change, now, &policy) else { continue };
                let count = |mode| next.owners().iter().filter(|o| o.mode == mode).count();
                prop_assert!(count(Mode::Option) <= 1);
                prop_assert!(count(Mode::Write) == 0 || next.owners().len() == 1);
                let live = roster.owners().iter().filter(|o| o.is_live(now, &policy));
                prop_assert!(live.filter(|o| !next.owners().contains(o)).count() <= 1);
                roster = next;
            }
        }
    }
}
