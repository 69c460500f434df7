//! Decides which operations work on a store. Each decision follows from the store's
//! [`Identity`](crate::lock::Identity). The operations and `doctor` both ask here, so they agree.

use crate::lock::{MissingEvidence, Remedy, UploadsRead};
use crate::store::{Error, ErrorKind, Result, View};

/// Something that tuslock can do on some stores, but not on all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Saying that an upload is not locked, or that a store has no locks.
    SeeLocks,
    /// Listing and searching uploads.
    ListUploads,
    /// Finding all stalled uploads.
    FindStalls,
    /// Asking a holder to release its lock.
    AskToRelease,
    /// Ending the connection of a silent client.
    Disconnect,
    /// Removing stale locks.
    Sweep,
    /// Keeping the servers away from an upload.
    Hold,
    /// Deleting abandoned uploads.
    Prune,
}

impl Ability {
    /// Every ability, in the order in which `doctor` lists them.
    pub const ALL: [Self; 8] = [
        Self::SeeLocks,
        Self::ListUploads,
        Self::FindStalls,
        Self::AskToRelease,
        Self::Disconnect,
        Self::Sweep,
        Self::Hold,
        Self::Prune,
    ];

    /// Fails if this does not work on the store. The error says what is missing, and its hint says
    /// how to supply it. The check does not contact the store.
    pub fn check(self, view: &View) -> Result<()> {
        let (identity, profile) = (view.identity(), view.profile());
        let refuse = |why, hint| Err(Error::new(ErrorKind::Unsupported, why).with_hint(hint));
        match self {
            Self::SeeLocks => identity.sees_locks().map(drop).map_err(unseen_locks),
            Self::Sweep => check_locks_are_stored(view).and_then(|()| Self::SeeLocks.check(view)),
            Self::ListUploads => uploads_read(view).and_then(|_| view.check_has_uploads()),
            Self::FindStalls => {
                identity.sees_requests().map_err(unseen_locks)?;
                if profile.shows_every_byte {
                    return Ok(());
                }
                refuse(
                    "this store does not show every byte, so a slow upload would look like a stalled one",
                    "if a client is gone, release its upload by id",
                )
            }
            Self::AskToRelease => {
                Self::SeeLocks.check(view)?;
                if view.has_stop_signals() {
                    return Ok(());
                }
                refuse("this server has no stop signal", "end its client's connection instead")
            }
            Self::Disconnect if profile.host.is_some() => Ok(()),
            Self::Disconnect => refuse(
                "on this store nothing ties a server's connection to an upload, so no connection can be ended",
                "leave out --disconnect, and end the client's connection at the proxy",
            ),
            Self::Hold => identity.keeps_servers_out().map(drop).map_err(Error::useless_hold),
            Self::Prune => uploads_read(view).and_then(|_| view.check_has_pruning()),
        }
    }
}

/// Fails if the servers keep their locks in memory, so that the store has none to sweep.
pub(super) fn check_locks_are_stored(view: &View) -> Result<()> {
    match &view.identity().locking {
        Ok(locking) if view.identity().locks_in_memory() => {
            let missing = MissingEvidence::with_remedy(&locking.evidence, Remedy::SendHead);
            Err(Error::for_lack_of("there is nothing to sweep", &missing))
        }
        _ => Ok(()),
    }
}

/// Proves that we can read the store's uploads, or fails with the reason why we cannot.
pub(super) fn uploads_read(view: &View) -> Result<UploadsRead> {
    let refusal = |missing| Error::for_lack_of("the uploads cannot be read", &missing);
    view.identity().reads_uploads().map_err(refusal)
}

/// Builds the error for an operation that needs to see the servers' locks.
pub(super) fn unseen_locks(missing: MissingEvidence) -> Error {
    Error::for_lack_of("the servers' locks cannot be seen", &missing)
}
