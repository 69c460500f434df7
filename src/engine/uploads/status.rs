//! An upload with its lock, and the state that the two come to.

use std::time::Duration;

use crate::engine::{Finding, Stall};
use crate::lock::{Process, STALL, Timestamp, Upload, UploadId, UploadInfo};
use crate::store::{Error, Result, View};

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UploadState {
    /// Locked, and no bytes have come for 10s.
    Stalled,
    /// Could not be read, or its lock cannot be judged from here.
    Unknown,
    /// Locked, and progress cannot be seen or is not due.
    Held,
    /// Locked, and bytes are arriving.
    Uploading,
    /// Its data is longer than the saved offset, and the server will not mend that.
    OffsetMismatch,
    /// Its info file is unusable.
    Damaged,
    /// Unfinished, and not locked.
    Paused,
    /// Every byte has arrived.
    Complete,
}

impl UploadState {
    pub const ALL: [Self; 8] = [
        Self::Stalled,
        Self::Unknown,
        Self::Held,
        Self::Uploading,
        Self::OffsetMismatch,
        Self::Damaged,
        Self::Paused,
        Self::Complete,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stalled => "stalled",
            Self::Unknown => "unknown",
            Self::Held => "held",
            Self::Uploading => "uploading",
            Self::OffsetMismatch => "offset-mismatch",
            Self::Damaged => "damaged",
            Self::Paused => "paused",
            Self::Complete => "complete",
        }
    }

    fn of_locked(lock: &Finding, upload: Option<&Upload>) -> Self {
        let is_known = lock.verdict.blocks;
        let shows_each_byte = upload.is_some_and(|it| it.data_size.is_some());
        let is_download = lock.artifact.process.as_deref().is_some_and(Process::is_reading);
        let is_due = lock.could_stall() && !is_download && !upload.is_some_and(Upload::is_complete);
        let stall =
            if shows_each_byte && is_due { lock.stall(upload, STALL) } else { Stall::CannotTell };
        match (stall, is_known) {
            (Stall::No, _) => Self::Uploading,
            (Stall::Yes, true) => Self::Stalled,
            (Stall::CannotTell, true) => Self::Held,
            (_, false) => Self::Unknown,
        }
    }

    fn of_unlocked(upload: &Upload) -> Self {
        if upload.info.is_err() {
            Self::Damaged
        } else if upload.mismatch.is_some() {
            Self::OffsetMismatch
        } else if upload.is_complete() {
            Self::Complete
        } else {
            Self::Paused
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UploadStatus {
    pub id: UploadId,
    pub state: UploadState,
    /// `None` if there is only a lock, or if there is a `failure`.
    pub upload: Option<Upload>,
    /// Why the upload could not be read.
    pub failure: Option<Error>,
    /// The lock that is held, or may be.
    pub lock: Option<Box<Finding>>,
    /// How much of the store its data takes, where that can be seen.
    pub bytes: Option<u64>,
    pub seen_at: Timestamp,
}

impl UploadStatus {
    /// `findings` are those of the upload.
    pub(super) fn new(
        view: &View,
        id: UploadId,
        upload: Result<Option<Upload>>,
        findings: &[Finding],
    ) -> Self {
        let failure = upload.as_ref().err().cloned();
        let upload = upload.ok().flatten().map(|upload| view.profile().for_display(upload));
        let locks = findings.iter().filter(|it| it.verdict.blocks || it.verdict.has_holder);
        let lock = locks.max_by_key(|it| (it.verdict.has_holder, it.verdict.blocks));
        let state = match (lock, &upload) {
            (Some(lock), upload) => UploadState::of_locked(lock, upload.as_ref()),
            (None, Some(upload)) => UploadState::of_unlocked(upload),
            (None, None) => UploadState::Unknown,
        };
        let shows_every_byte = view.profile().shows_every_byte();
        Self {
            bytes: upload.as_ref().and_then(|upload| stored_bytes(upload, shows_every_byte)),
            lock: lock.cloned().map(Box::new),
            seen_at: view.clock().earliest(),
            id,
            state,
            upload,
            failure,
        }
    }

    pub fn info(&self) -> Option<&UploadInfo> {
        self.upload.as_ref()?.info.as_ref().ok()
    }

    /// For how long nothing has been written to its data or its info.
    pub fn idle(&self) -> Option<Duration> {
        Some(self.seen_at.since(self.upload.as_ref()?.written_at()?))
    }
}

/// In the cloud the recorded offset is all that there is to go by.
fn stored_bytes(upload: &Upload, shows_every_byte: bool) -> Option<u64> {
    if upload.info.as_ref().is_ok_and(|info| info.is_concatenation) {
        return Some(0);
    }
    if shows_every_byte { upload.data_size } else { upload.offset() }
}
