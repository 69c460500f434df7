//! Combines an upload and its lock into one state, such as stalled or paused.

use std::time::Duration;

use crate::engine::{Finding, Stall};
use crate::lock::{
    Identity, InfoDamage, RequestsSeen, STALL, SilentFault, Timestamp, Upload, UploadId, UploadInfo,
};
use crate::store::{Error, Result, View};

/// The state of an upload. The variants are ordered from most to least urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UploadState {
    /// The upload is locked, and no bytes have arrived for 10 s.
    Stalled,
    /// The upload could not be read, or its lock cannot be judged from here.
    Unknown,
    /// The upload is locked. Either we cannot see its progress, or no bytes are expected, for
    /// example during a download.
    Held,
    /// The upload is locked, and bytes are arriving.
    Uploading,
    /// The stored bytes do not fit the offset that the server reports, so a resume would corrupt
    /// the file.
    OffsetMismatch,
    /// The upload's info file, in which the server records the upload's length and other details,
    /// is unusable.
    Damaged,
    /// The info is there, but the bytes are not. The application may have moved them, or they are
    /// lost.
    NoData,
    /// The upload's parts are stored, but the server never finished joining them.
    Unassembled,
    /// The upload is unfinished, and is not locked.
    Paused,
    /// Not complete, and we cannot see whether a request is using it.
    Unfinished,
    /// Every byte has arrived.
    Complete,
}

impl UploadState {
    /// Every state, from most to least urgent.
    pub const ALL: [Self; 11] = [
        Self::Stalled,
        Self::Unknown,
        Self::Held,
        Self::Uploading,
        Self::OffsetMismatch,
        Self::Damaged,
        Self::NoData,
        Self::Unassembled,
        Self::Paused,
        Self::Unfinished,
        Self::Complete,
    ];

    /// The state's name in output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stalled => "stalled",
            Self::Unknown => "unknown",
            Self::Held => "held",
            Self::Uploading => "uploading",
            Self::OffsetMismatch => "offset-mismatch",
            Self::Damaged => "damaged",
            Self::NoData => "no-data",
            Self::Unassembled => "unassembled",
            Self::Paused => "paused",
            Self::Unfinished => "unfinished",
            Self::Complete => "complete",
        }
    }

    /// Returns the state of an upload whose `lock` is held, or may be held. `upload` is `None` if
    /// the upload does not exist or could not be read.
    fn of_locked(lock: &Finding, upload: Option<&Upload>) -> Self {
        let is_known_to_block = lock.verdict.blocks;
        // `data_size` is set only if the store shows each byte as it arrives.
        let shows_each_byte = upload.is_some_and(|it| it.data_size.is_some());
        let stall = if shows_each_byte && lock.expects_bytes(upload) {
            lock.stall(upload, STALL)
        } else {
            Stall::CannotTell
        };
        match (stall, is_known_to_block) {
            (Stall::No, _) => Self::Uploading,
            (Stall::Yes(_), _) => Self::Stalled,
            (Stall::Perhaps | Stall::CannotTell, true) => Self::Held,
            (_, false) => Self::Unknown,
        }
    }

    /// Returns the state of an upload for which we see no lock. `identity` says how much that
    /// means.
    fn of_unlocked(upload: &Upload, identity: &Identity, now: Timestamp) -> Self {
        match upload.info {
            _ if identity.check_is_the_servers(Some(upload)).is_err() => Self::Unknown,
            Err(InfoDamage::KeptForDuplicates) => Self::Complete,
            Err(InfoDamage::OfAnotherServer) => Self::Unknown,
            Err(_) => Self::Damaged,
            Ok(_) if let Some(failure) = &upload.silent_failure => Self::of_fault(failure.fault),
            Ok(_) if upload.has_no_data => Self::NoData,
            Ok(_) if upload.is_unassembled(now) => Self::Unassembled,
            Ok(_) if upload.is_complete() && upload.mismatch.is_none() => Self::Complete,
            // A hook has put the data where we cannot see it.
            Ok(_) if upload.offset().is_none() && upload.length().is_some() => Self::Unknown,
            Ok(_) if !upload.unjoined_parts().is_empty() => Self::Unfinished,
            Ok(_) => {
                identity.sees_requests().map_or(Self::Unfinished, |it| Self::of_idle(upload, it))
            }
        }
    }

    /// Returns the state of an upload that has failed silently.
    pub(crate) fn of_fault(fault: SilentFault) -> Self {
        match fault {
            SilentFault::NoData => Self::NoData,
            SilentFault::Unassembled => Self::Unassembled,
            SilentFault::MissingPart(_) | SilentFault::TooManyBytes => Self::OffsetMismatch,
        }
    }

    /// Whether the upload is unfinished and sound, and we see no request that uses it.
    pub(crate) fn is_resting(self) -> bool {
        matches!(self, Self::Paused | Self::Unfinished)
    }

    /// Whether the upload's bytes are missing or wrong, although its client may not notice.
    pub fn is_a_silent_failure(self) -> bool {
        matches!(self, Self::OffsetMismatch | Self::NoData | Self::Unassembled)
    }

    /// Returns the state of an unfinished upload that no request is using.
    fn of_idle(upload: &Upload, _: RequestsSeen) -> Self {
        if upload.mismatch.is_some() { Self::OffsetMismatch } else { Self::Paused }
    }
}

/// An upload with its lock and its state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UploadStatus {
    /// The upload's id.
    pub id: UploadId,
    /// The state that follows from the upload and its lock.
    pub state: UploadState,
    /// The upload. `None` if it does not exist, or if reading it failed (see `failure`). A lock can
    /// exist even when its upload does not.
    pub upload: Option<Upload>,
    /// Why the upload could not be read.
    pub failure: Option<Error>,
    /// The upload's lock, if that lock is held or may be held.
    pub lock: Option<Box<Finding>>,
    /// The size of the upload's stored data, if the store shows it.
    pub bytes: Option<u64>,
    /// When the upload was read.
    pub seen_at: Timestamp,
}

impl UploadStatus {
    /// Determines the status of an upload. `upload` is the result of reading it. `findings` are its
    /// locks and related entries, each with the state that we found, such as held. They must all
    /// belong to this upload.
    pub(super) fn new(
        view: &View,
        id: UploadId,
        upload: Result<Option<Upload>>,
        findings: &[Finding],
    ) -> Self {
        let failure = upload.as_ref().err().cloned();
        let upload = upload.ok().flatten().map(|upload| view.profile().for_display(upload));
        let locks = findings.iter().filter(|it| it.verdict.blocks || it.verdict.has_holder);
        // If there are several locks, prefer one that has a holder, and then one that blocks
        // servers.
        let lock = locks.max_by_key(|it| (it.verdict.has_holder, it.verdict.blocks));
        let seen_at = view.clock().earliest();
        let state = match (lock, &upload) {
            (Some(lock), upload) => UploadState::of_locked(lock, upload.as_ref()),
            (None, Some(upload)) => UploadState::of_unlocked(upload, view.identity(), seen_at),
            (None, None) => UploadState::Unknown,
        };
        let shows_every_byte = view.profile().shows_every_byte;
        Self {
            bytes: upload.as_ref().and_then(|upload| stored_bytes(upload, shows_every_byte)),
            lock: lock.cloned().map(Box::new),
            seen_at,
            id,
            state,
            upload,
            failure,
        }
    }

    /// The contents of the upload's info file, if it could be read and parsed.
    pub fn info(&self) -> Option<&UploadInfo> {
        self.upload.as_ref()?.info.as_ref().ok()
    }

    /// The time since the upload's data or info file was last written.
    pub fn idle(&self) -> Option<Duration> {
        Some(self.seen_at.since(self.upload.as_ref()?.written_at()?))
    }
}

/// Returns the size of the upload's stored data. If the store does not show it, returns the
/// recorded offset. Returns 0 for a concatenation or a duplicate of other uploads, because such an
/// upload has no data of its own.
fn stored_bytes(upload: &Upload, shows_every_byte: bool) -> Option<u64> {
    if upload.info.as_ref().is_ok_and(|info| info.is_concatenation || info.is_a_duplicate) {
        return Some(0);
    }
    if shows_every_byte { upload.data_size } else { upload.stored_bytes.or(upload.offset()) }
}
