//! How a release ends, in full and in the shorter form that the library reports.

use std::net::SocketAddr;

use super::Harm;
use crate::lock::{BlindSpot, Match, Owner, Process};
use crate::store::Error;
use crate::store::host::EndedConnection;

/// How a release ended.
#[derive(Clone, Debug)]
pub(crate) enum ReleaseOutcome {
    /// In one of the ways that the library has a name for.
    Common(Released),
    /// This connection was ended.
    Disconnected { connection: EndedConnection, has_left: bool },
    /// The holder is still there, and no connection was ended.
    NotDisconnected(Hindrance),
    /// No live lock is left, but this process, if it is visible, is writing the upload.
    StillWriting(Option<Process>),
    /// The lock was left, because this process is writing the upload. `None` if the writer shows
    /// only by the bytes that it has stored.
    NotForced(Option<Process>),
    /// This step needs a yes, and none was given. Nothing was changed.
    NotConfirmed(Harm),
    /// The upload showed no movement when the release was planned, and bytes have arrived since.
    BeganToMove,
    /// Only stalled uploads were to be released, and this is none any more.
    NotStalled,
    /// No lock of this store can be seen. Nothing was changed.
    Unseen(BlindSpot),
    /// The lock is that of a server that we do not know. Nothing was changed.
    NotUnderstood,
    /// Its server has no way to be asked. Nothing was changed.
    NoStopSignal,
}

/// Why no connection was ended.
#[derive(Clone, Debug)]
pub(crate) enum Hindrance {
    /// No process that we can see has the data open to write.
    NoWriter,
    /// The writer has been stopped by a signal.
    Stopped,
    Moving,
    Unidentified(Match),
    /// By our rights, or by the kernel.
    Forbidden(Error),
}

/// How a release ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Released {
    /// Nobody held the lock. Nothing was changed.
    NotHeld,
    /// The holder left.
    Left,
    /// The holder never answered, and its lease ran out.
    Expired,
    /// The holder left, and this one has the lock now.
    HandedOver(Option<String>),
    /// The stop signal was written and left there.
    Signalled,
    /// The lock was removed or broken. Its holder may still be writing.
    Forced,
    /// The foreign entry in the lock's place was removed.
    Cleared,
    /// The holder is still there.
    TimedOut {
        /// Whether the stop signal went meanwhile: the holder took it, or a sweep did.
        is_consumed: bool,
    },
    /// The signal was consumed and the lock is still taken, perhaps by the resumed upload.
    HolderUnknown,
    /// The holder is this one, and not the one that was named. Nothing was changed.
    OtherHolder(Option<String>),
    /// These operators hold it, and holds obey no stop signal. Nothing was changed.
    OperatorHold(Vec<Owner>),
    /// A foreign entry stands in the lock's place, and only force removes that.
    Obstructed,
    /// It is a kernel lock, which only its process, this one if known, can give up.
    Unforceable(Option<i32>),
    /// The lock was removed, and its holder wrote it again.
    Returned,
    /// The wait was cancelled.
    Cancelled,
    /// The holder was left alone, because the release lacks the [`Confirmation`](super::Confirmation)
    /// for what it would have done.
    NotConfirmed,
}

impl Released {
    /// Whether the holder that was asked is out of the way, or we were not to wait for that.
    pub fn is_success(&self) -> bool {
        use Released::{Cleared, Expired, Forced, HandedOver, Left, NotHeld, Signalled};
        matches!(self, NotHeld | Left | Expired | HandedOver(_) | Signalled | Forced | Cleared)
    }
}

impl From<Released> for ReleaseOutcome {
    fn from(released: Released) -> Self {
        Self::Common(released)
    }
}

impl ReleaseOutcome {
    pub fn released(&self) -> Released {
        match self {
            Self::Common(released) => released.clone(),
            Self::Disconnected { has_left: true, .. } => Released::Left,
            Self::Disconnected { .. } | Self::NotDisconnected(_) | Self::NoStopSignal => {
                Released::TimedOut { is_consumed: false }
            }
            Self::StillWriting(writer) | Self::NotForced(writer) => {
                Released::Unforceable(writer.as_ref().map(|it| it.pid))
            }
            Self::NotConfirmed(_) | Self::BeganToMove => Released::NotConfirmed,
            Self::NotStalled => Released::NotHeld,
            Self::Unseen(_) | Self::NotUnderstood => Released::HolderUnknown,
        }
    }

    pub(super) fn has_begun_to_move(&self) -> bool {
        matches!(self, Self::BeganToMove | Self::NotStalled)
    }

    /// The connection that was ended.
    pub fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Disconnected { connection, .. } => Some(connection.peer),
            _ => None,
        }
    }
}
