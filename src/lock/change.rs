//! What can be asked of a lock's owners, and why it may be refused.

use super::{Mode, Owner, Session, Timestamp};

/// A change to one owner. Applying it twice is harmless, so it may be sent again after a lost reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OwnerChange {
    /// Add an owner.
    Join(Owner),
    /// Make the hold with this id last until this time. An earlier time changes nothing.
    Extend(String, Timestamp),
    /// Move the expiry of an attached process.
    Renew(Session),
    /// The process with this token leaves, or gives up its place in line. A durable hold stays.
    Detach(String),
    /// End the hold with this id.
    End(String),
    /// Put somebody in line, or keep them there, until their session ends.
    Queue(Owner),
    Switch(Switch),
    /// Keep newcomers out of a switch's way until then.
    AwaitSwitch(Switch, Timestamp),
    /// Take back what this switch has done or waits for, and nothing else.
    UndoSwitch(Switch),
}

/// One request's change of a hold's mode.
#[derive(Clone, Debug)]
pub struct Switch {
    pub hold: String,
    /// The request's token.
    pub request: String,
    pub mode: Mode,
    /// Whether a hold in a higher mode stays in that.
    pub keeps_higher: bool,
    /// If given, the request also attaches, with a session that ends then.
    pub attaches_until: Option<Timestamp>,
    /// The token of the session that the request runs under, if any.
    pub runs_under: Option<String>,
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
    /// We were told to stop before we had it.
    #[error("the request was cancelled")]
    Cancelled,
    /// Getting it would interrupt a healthy request, and the operator has not agreed to that.
    #[error("a healthy request has the lock, and interrupting it was not confirmed")]
    NotConfirmed,
}
