//! One operator's hold on one upload.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Policy, Timestamp};

/// What a hold leaves to other operators. Servers are refused in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Share with readers and with one option.
    Read,
    /// Share with readers, and reserve the next write.
    Option,
    /// Share with nobody.
    Write,
}

impl Mode {
    /// The mode's name in output and on the command line.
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

    /// Whether it leaves more to other operators than `other` does. The modes are declared in
    /// rising order.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) awaited: Option<AwaitedMode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) switched: Option<Switched>,
}

/// A higher mode that a hold waits for. Newcomers who would be in its way wait behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AwaitedMode {
    pub mode: Mode,
    /// The request that waits.
    pub request: Session,
}

/// The last change of a hold's mode, for as long as no other request has relied on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Switched {
    /// The token of the request that made it.
    pub by: String,
    pub from: Mode,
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
    /// What the id of every hold starts with.
    pub(crate) const HOLD_PREFIX: &str = "h-";

    pub(crate) fn could_be_a_hold(text: &str) -> bool {
        text.trim().to_lowercase().starts_with(Self::HOLD_PREFIX)
    }

    /// When this owner's claim ends.
    pub fn expires_at(&self) -> Timestamp {
        let session = self.session.as_ref().map(|session| session.expires_at);
        self.durable_until.max(session).unwrap_or(self.since)
    }

    /// Whether the claim still counts at `now`.
    pub fn is_live(&self, now: Timestamp, policy: &Policy) -> bool {
        !policy.has_expired(self.expires_at(), now)
    }

    /// Whether the process with this session token is attached.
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
