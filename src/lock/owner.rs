//! One operator's hold on one upload. A hold is a lock that an operator takes with tuslock, to keep
//! the servers from using the upload. Several holds can share one lock, and each of them is an
//! *owner* of that lock.
//!
//! The modes of a hold, from lowest to highest, are read, option and write. A higher mode shares
//! the lock with fewer other holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Policy, Timestamp};

/// The mode of a hold, which decides whether other operators can hold the same upload. Servers are
/// blocked in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Shares the lock with other readers, and with at most one hold in option mode.
    Read,
    /// Shares the lock with readers, and reserves the right to be the next writer.
    Option,
    /// Shares the lock with nobody.
    Write,
}

impl Mode {
    /// Returns the mode's name, as used in output and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Option => "option",
            Self::Write => "write",
        }
    }

    /// Whether two operators may hold one upload in these modes at once.
    pub fn shares_with(self, other: Self) -> bool {
        matches!(
            (self, other),
            (Self::Read, Self::Read | Self::Option) | (Self::Option, Self::Read)
        )
    }

    /// Whether this mode is less exclusive than `other`. The comparison relies on the variants
    /// being declared from least to most exclusive.
    pub(crate) fn is_lower_than(self, other: Self) -> bool {
        (self as u8) < (other as u8)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One hold on one upload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Owner {
    /// The hold's id, which is the same on all uploads that the hold covers.
    pub hold: String,
    /// The name of the user who took the hold.
    pub user: String,
    /// The host on which the hold was taken.
    pub host: String,
    /// The mode, which decides whether other operators can share the lock.
    pub mode: Mode,
    /// The reason that the operator gave for the hold.
    pub reason: Option<String>,
    /// When the hold was taken.
    pub since: Timestamp,
    /// How many uploads the hold covers. The number lets us notice when one of its locks is lost.
    pub uploads: usize,
    /// The time until which the hold lasts even if no process renews it.
    pub durable_until: Option<Timestamp>,
    /// The process that keeps the hold alive by renewing it, if any. Such a process is said to be
    /// *attached* to the hold.
    pub session: Option<Session>,
    /// The higher mode that the hold is waiting to get, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) awaited: Option<AwaitedMode>,
    /// The last change of the hold's mode, if that change can still be undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) switched: Option<Switched>,
}

/// A higher mode that a hold is waiting to get. New owners whose mode would conflict with that
/// higher mode must wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AwaitedMode {
    pub mode: Mode,
    /// The token of the waiting request, and the time at which its wait expires.
    pub request: Session,
}

/// The last change of a hold's mode, recorded so that it can be undone. The record is dropped when
/// another request relies on the new mode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Switched {
    /// The token of the request that changed the mode.
    pub by: String,
    /// The mode before the change.
    pub from: Mode,
}

/// A process that keeps a hold alive by renewing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Session {
    /// A random token that identifies the process.
    pub token: String,
    /// The time after which the process counts as dead. The process moves this time forward at each
    /// renewal.
    pub expires_at: Timestamp,
}

impl Owner {
    /// The prefix of every hold id.
    pub(crate) const HOLD_PREFIX: &str = "h-";

    /// Whether `text` starts like a hold id.
    pub(crate) fn could_be_a_hold(text: &str) -> bool {
        text.trim().to_lowercase().starts_with(Self::HOLD_PREFIX)
    }

    /// Returns when the hold expires: at the expiry of the process that renews it, or at
    /// `durable_until`, whichever is later. If the hold has neither, returns the time when it was
    /// taken.
    pub fn expires_at(&self) -> Timestamp {
        let session = self.session.as_ref().map(|session| session.expires_at);
        self.durable_until.max(session).unwrap_or(self.since)
    }

    /// Whether the hold is still valid at `now`. A hold stays valid for [`Policy::margin`] after
    /// its expiry, to allow for clock differences.
    pub fn is_live(&self, now: Timestamp, policy: &Policy) -> bool {
        !policy.has_expired(self.expires_at(), now)
    }

    /// Whether the process that keeps this hold alive has this [`Session::token`].
    pub(super) fn is_attached_to(&self, token: &str) -> bool {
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
