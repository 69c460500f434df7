//! The changes that can be made to a lock's owner list, and the reasons to refuse a change.
//!
//! A *hold* is a lock that an operator has taken with tuslock. Several holds can share one lock in
//! the store. The owner list records those holds (the *owners*), and the queue of holds that wait
//! for the lock (the *waiters*). The *mode* of a hold (read, option or write, from lowest to
//! highest) decides which other holds can share the lock.

use super::{Mode, Owner, Session, Timestamp};

/// A change to one owner in a lock's owner list. Applying a change twice is harmless, so the change
/// can be sent again if the reply was lost.
///
/// A process that keeps a hold alive by renewing it is *attached* to that hold. The record of that
/// process is a [`Session`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OwnerChange {
    /// Add an owner.
    Join(Owner),
    /// Extend a hold. The values are the hold's id and its new end time. If the hold already lasts
    /// longer, nothing changes.
    Extend(String, Timestamp),
    /// Extend the expiry of the process that is attached to a hold, that is, the process that keeps
    /// the hold alive.
    Renew(Session),
    /// Remove the process with this [`Session::token`] from its hold, or from the queue. The hold
    /// ends too, unless it has an [`Owner::durable_until`] time and is still valid until that time.
    Detach(String),
    /// End the hold with this id.
    End(String),
    /// Add a waiter to the queue, or renew its place. The place expires together with the waiter's
    /// [`Owner::session`].
    Queue(Owner),
    /// Like `Queue`, for a hold that is still waiting for another upload. If the lock has passed to
    /// this hold and somebody else waits for it, the lock passes on. Otherwise two holds could each
    /// have the upload that the other one waits for.
    QueueEarly(Owner),
    /// Change the mode of a hold.
    Switch(Switch),
    /// Record that a hold is waiting to change its mode. Until the given time, new owners may not
    /// join in a mode that would block the change.
    AwaitSwitch(Switch, Timestamp),
    /// Undo this mode change. If the request is still waiting to change the mode, cancel the wait.
    /// Changes by other requests are not affected.
    UndoSwitch(Switch),
}

/// A request to change the mode of a hold.
#[derive(Clone, Debug)]
pub struct Switch {
    /// The hold's id.
    pub hold: String,
    /// The token that identifies this request.
    pub request: String,
    /// The mode to change to.
    pub mode: Mode,
    /// Whether the hold keeps its current mode if that is higher than `mode`.
    pub keeps_higher: bool,
    /// If set, the requesting process also becomes the one that keeps the hold alive. The value is
    /// the expiry of that process's [`Session`].
    pub attaches_until: Option<Timestamp>,
    /// tuslock can run a command while it keeps a hold. This field is set only if the request comes
    /// from such a command. The value is the [`Session::token`] of the process that keeps the hold
    /// alive for the command.
    pub runs_under: Option<String>,
}

/// Why a lock was not taken, renewed or changed. A refusal is a normal outcome and not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Somebody else holds the lock, in a mode that cannot be shared.
    #[error("somebody else holds the lock")]
    Held,
    /// Somebody else is changing the lock at this moment.
    #[error("another process is changing the lock")]
    Busy,
    /// We do not hold the lock, or we no longer hold it.
    #[error("the lock was removed or taken over")]
    NotOurs,
    /// Our hold or lease (a lock that must be renewed regularly) has expired.
    #[error("the lease has expired")]
    Expired,
    /// Another process keeps the hold alive, because a running command relies on the hold.
    #[error("a command is running under the hold")]
    Attached,
    /// The request was cancelled before we got the lock.
    #[error("the request was cancelled")]
    Cancelled,
    /// Taking the lock would interrupt a healthy request, and the operator has not agreed to that.
    #[error("the lock's holder may be working, and interrupting it was not confirmed")]
    NotConfirmed,
    /// We held the lock, but another process wrote the upload all the same. The text describes that
    /// process.
    #[error("{0} wrote the upload in spite of the hold")]
    Bypassed(String),
}
