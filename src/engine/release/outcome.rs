//! How a release ends.

use std::net::SocketAddr;
use std::time::Duration;

use crate::lock::{BlindSpot, Match, Owner, Process};
use crate::store::Error;
use crate::sys::host::EndedConnection;

/// How the release of one upload ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ReleaseOutcome {
    /// Nobody held the lock. Nothing was changed.
    NotHeld,
    /// The holder let go.
    Left,
    /// The holder never answered, and its lease ran out.
    Expired,
    /// The holder let go, and another holder has the lock now. The value is the new holder's id.
    HandedOver(Option<String>),
    /// The stop signal was written and left in the store.
    Signalled,
    /// The lock was removed or broken. Its holder may still be writing.
    Forced,
    /// The foreign entry that had the lock's name was removed.
    Cleared,
    /// The client's connection was ended.
    Disconnected {
        /// The connection that was ended.
        connection: EndedConnection,
        /// Whether the holder then let go.
        has_left: bool,
    },
    /// Only stalled uploads were to be released, and this upload is no longer stalled.
    NotStalled,

    /// The release needs a [`Confirmation`](super::Confirmation) for this harm. Nothing was changed.
    NotConfirmed(Harm),
    /// Bytes began to arrive during the release, so the stop signal was withdrawn.
    BeganToMove,

    /// The wait ran out, and the holder still has the lock.
    TimedOut {
        /// Whether the stop signal has gone: the holder took it, or a sweep removed it.
        is_consumed: bool,
    },
    /// The stop signal has gone and the lock is still taken, perhaps by the resumed upload.
    HolderUnknown,
    /// The holder is not the one that was named. The value is its id. Nothing was changed.
    OtherHolder(Option<String>),
    /// These operators hold the upload, and a hold obeys no stop signal. Nothing was changed.
    OperatorHold(Vec<Owner>),
    /// A foreign entry has the lock's name, and only a forced release removes it.
    Obstructed,
    /// The lock is a kernel lock, which only its process can give up. The value is that pid.
    Unforceable(Option<i32>),
    /// The lock was removed, and its holder wrote it again.
    Returned,
    /// The holder still has the lock, and no connection was ended.
    NotDisconnected(WhyNotDisconnected),
    /// No live lock is left, but a process is writing the upload. `None` if it is on another host.
    StillWriting(Option<Process>),
    /// The lock was not removed, because a process is writing the upload. `None` if the writer
    /// shows only by the bytes that it has stored.
    NotForced(Option<Process>),
    /// The locks of this store cannot be seen. Nothing was changed.
    Unseen(BlindSpot),
    /// The lock belongs to a server that tuslock does not know. Nothing was changed.
    NotUnderstood,
    /// This server has no stop signal, so its holder cannot be asked. Nothing was changed.
    NoStopSignal,
    /// The wait was cancelled.
    Cancelled,
}

/// Why no connection was ended.
#[derive(Clone, Debug)]
pub enum WhyNotDisconnected {
    /// No process that we can see has the data open to write.
    NoWriter,
    /// The writer has been stopped by a signal.
    Stopped,
    Moving,
    Unidentified(Match),
    /// By our rights, or by the kernel.
    Forbidden(Error),
}

impl ReleaseOutcome {
    /// Whether the release did what was asked, or had nothing to do.
    pub fn is_success(&self) -> bool {
        self.has_freed_the_upload()
            || matches!(self, Self::NotHeld | Self::NotStalled | Self::Signalled)
    }

    /// Whether the holder that was asked no longer has the lock.
    pub fn has_freed_the_upload(&self) -> bool {
        matches!(
            self,
            Self::Left
                | Self::Expired
                | Self::HandedOver(_)
                | Self::Forced
                | Self::Cleared
                | Self::Disconnected { has_left: true, .. }
        )
    }

    /// Whether the upload was left alone because the operator has not agreed to interrupt it.
    pub fn lacks_confirmation(&self) -> bool {
        matches!(self, Self::NotConfirmed(_) | Self::BeganToMove)
    }

    /// The address of the client whose connection was ended.
    pub fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Disconnected { connection, .. } => Some(connection.peer),
            _ => None,
        }
    }

    pub(super) fn has_begun_to_move(&self) -> bool {
        matches!(self, Self::BeganToMove | Self::NotStalled)
    }
}

/// What a holder is doing that is no stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The last bytes came this long ago.
    Moving(Duration),
    Complete,
    /// The holder runs a hook, though the upload does not look complete.
    Hook,
    Download,
}

/// A step that needs the operator's yes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Interruption(Activity),
    Disconnect,
    Force,
}
