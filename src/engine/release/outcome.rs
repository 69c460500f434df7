//! The possible results of a release. A release tries to free an upload's lock. It normally writes
//! a stop signal, which asks the holder to give up the lock. A "forced" release removes the lock
//! without the holder's agreement.

use std::net::SocketAddr;
use std::time::Duration;

use super::HeadAnswer;
use crate::engine::Finding;
use crate::lock::{LocksSeen, Match, MissingEvidence, Owner, Process, WayOut};
use crate::store::Error;
use crate::sys::host::EndedConnection;

/// How the release of one upload ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ReleaseOutcome {
    /// Nobody held the lock. Nothing was changed.
    NotHeld(LocksSeen),
    /// The store has neither that upload nor a lock for it. Nothing was changed.
    NoSuchUpload,
    /// The holder released the lock.
    Left,
    /// The holder never answered, and its lock expired.
    Expired,
    /// The holder released the lock, and another holder has it now. The value is the new holder's
    /// id.
    HandedOver(Option<String>),
    /// The stop signal was written and left in the store.
    Signalled,
    /// Every replica has answered our HEAD request with an offset. We cannot see their locks, so we
    /// do not know whether one of them had the upload.
    Asked(Vec<HeadAnswer>),
    /// The lock was removed by force (Azure calls this "breaking the lease"). Its holder may still
    /// be writing.
    Forced,
    /// An entry that no server wrote (a foreign entry) had the lock's name. We removed that entry.
    Cleared,
    /// The client's connection was ended.
    Disconnected {
        /// The connection that was ended.
        connection: EndedConnection,
        /// Whether the holder then released the lock.
        has_left: bool,
    },
    /// The operator asked to release only stalled uploads (locked, but receiving no bytes), and
    /// this upload is not stalled.
    NotStalled,

    /// The release would do this harm, and the operator has not given a
    /// [`Confirmation`](super::Confirmation) for it. Nothing was changed.
    NotConfirmed(Harm),
    /// Bytes began to arrive during the release, so the stop signal was withdrawn.
    BeganToMove,

    /// The wait timed out, and the holder still has the lock.
    TimedOut {
        /// Whether the stop signal is gone, because the holder or the `sweep` command removed it.
        is_consumed: bool,
    },
    /// The stop signal is gone and the lock is still held, but we cannot tell by whom. The holder
    /// may be a new request that resumed the upload.
    HolderUnknown,
    /// The holder is not the one that the operator named. The value is the actual holder's id.
    /// Nothing was changed.
    OtherHolder(Option<String>),
    /// These operators have locked the upload with tuslock. Such a lock (a hold) ignores stop
    /// signals. Nothing was changed.
    OperatorHold(Vec<Owner>),
    /// An entry that no server wrote has the lock's name. Only a forced release removes that entry.
    Obstructed,
    /// The lock is a kernel lock, which only its process can release. The value is the pid of that
    /// process.
    Unforceable(Option<i32>),
    /// We removed the lock, and its holder then created the lock again.
    Returned,
    /// The holder still has the lock, and no connection was ended.
    NotDisconnected(WhyNotDisconnected),
    /// No live lock is left, but a process is writing the upload. The value is `None` if that
    /// process is on another host.
    StillWriting(Option<Process>),
    /// The lock was not removed, because a process is writing the upload. The value is `None` if we
    /// cannot see the process, and know of it only because new bytes arrived.
    NotForced(Option<Process>),
    /// The locks of this store cannot be seen. Nothing was changed.
    Unseen(MissingEvidence),
    /// The lock belongs to a server that tuslock does not know. Nothing was changed.
    NotUnderstood,
    /// This server has no stop signal, so we cannot ask it to release the lock. Nothing was
    /// changed.
    NoStopSignal,
    /// The lock is still held after our HEAD requests, or a replica has not reported an offset.
    NotFreedByHead(Vec<HeadAnswer>),
    /// The wait was cancelled.
    Cancelled,
}

/// Why no connection was ended.
#[derive(Clone, Debug)]
pub enum WhyNotDisconnected {
    /// No process that we can see has the data file open for writing.
    NoWriter,
    /// The writing process is suspended, for example by SIGSTOP.
    Stopped,
    /// The upload has received bytes since the release was planned.
    Moving,
    /// We found no connection that certainly belongs to the upload and is also idle. The value says
    /// what we found instead.
    Unidentified(Match),
    /// We have no permission to end the connection, or the kernel does not support it.
    Forbidden(Error),
}

impl ReleaseOutcome {
    /// Returns the outcome of a force, if one of the `locks` can be released only by its holder.
    pub(crate) fn if_unforceable(locks: &[Finding]) -> Option<Self> {
        let lock = &locks.iter().find(|lock| lock.ends_by(WayOut::AskOnly))?.artifact;
        Some(if lock.is_writer_without_lock() {
            Self::StillWriting(lock.process.as_deref().cloned())
        } else {
            Self::Unforceable(lock.pid())
        })
    }

    /// Whether the release did what was asked, or had nothing to do.
    pub fn is_success(&self) -> bool {
        self.has_freed_the_upload()
            || matches!(
                self,
                Self::NotHeld(_)
                    | Self::NoSuchUpload
                    | Self::NotStalled
                    | Self::Signalled
                    | Self::Asked(_)
            )
    }

    /// Whether the upload was freed: the holder or the foreign entry that blocked it no longer
    /// does. A new holder may already have taken the lock.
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

    /// Whether the upload was not released because the operator has not agreed to interrupt it.
    pub fn lacks_confirmation(&self) -> bool {
        matches!(self, Self::NotConfirmed(_) | Self::BeganToMove)
    }

    /// The address of the client whose connection was ended. `None` if no connection was ended.
    pub fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Disconnected { connection, .. } => Some(connection.peer),
            _ => None,
        }
    }

    /// Whether the release stopped because the upload is active again.
    pub(super) fn has_begun_to_move(&self) -> bool {
        matches!(self, Self::BeganToMove | Self::NotStalled)
    }
}

/// What a holder is doing when it is not stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The upload is receiving bytes. The value is the time since the last bytes arrived.
    Moving(Duration),
    /// Every byte has arrived, and the request has not ended yet.
    Complete,
    /// The holder is running a hook (the application's own code), although the upload does not look
    /// complete.
    Hook,
    /// The holder is reading the data file to serve a download.
    Download,
    /// The store does not show bytes as they arrive, so the upload may be receiving some.
    Unseen,
    /// The upload could not be read, so it may be receiving bytes.
    Unreadable,
}

/// A step that needs the operator's confirmation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Interrupting a holder that is busy with this activity.
    Interruption(Activity),
    /// Ending the client's connection.
    Disconnect,
    /// Removing the lock by force.
    Force,
}
