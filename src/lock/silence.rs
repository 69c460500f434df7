//! Measures for how long the holder of a lock has received no bytes.

use std::time::Duration;

use super::{Artifact, State, Upload};

/// Proves that a lock is held, and that its upload has received no byte for some time. "Stalled"
/// needs this proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Silence(pub(super) Duration);

impl Silence {
    /// Measures the silence of `upload`, whose `lock` is in the given `state`. Returns `None` if we
    /// cannot be sure of it.
    pub(crate) fn of(lock: &Artifact, state: State, upload: &Upload) -> Option<Self> {
        // `data_size` is set only if the store shows each byte as it arrives. With cloud storage, a
        // server collects up to 50 MiB before it writes anything.
        let is_sure = state == State::Held && upload.data_size.is_some();
        idle_time(lock, upload).filter(|_| is_sure).map(Self)
    }

    /// How long the upload has received no byte.
    pub fn duration(self) -> Duration {
        self.0
    }
}

/// Returns the time since the upload's last bytes arrived or since `lock` was taken, whichever is
/// shorter. Returns `None` if the upload is complete, or if the time cannot be determined.
pub fn idle_time(lock: &Artifact, upload: &Upload) -> Option<Duration> {
    // If the lock's entry existed before the holder took the lock, we do not know when the request
    // started. If that request has also written no bytes yet, it may have started only a moment
    // ago. The time of the last write then says nothing about the request. (We know that the
    // request has written bytes if the data is longer than the saved offset.)
    // The same holds for a server that may keep a request's bytes in memory until the request ends.
    let may_be_busy = lock.is_older_than_its_holder || lock.may_buffer_its_request;
    let is_of_unknown_age = may_be_busy && !upload.is_offset_behind();
    if upload.is_complete() || is_of_unknown_age {
        return None;
    }
    let last_bytes_at = upload.last_bytes_at?;
    let taken_at = lock.taken_at().unwrap_or(last_bytes_at);
    Some(lock.seen_at.since(last_bytes_at.max(taken_at)))
}
