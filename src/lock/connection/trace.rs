//! What the store shows about the request that is writing an upload.

use crate::lock::{Artifact, Timestamp, Upload};

/// A trace is the visible activity of one request on its upload: when the request last wrote, and
/// how much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    /// The time of the request's last write, by our clock. If the request has not written, this is
    /// the time at which it took the lock, or `None` if that time is unknown.
    pub at: Option<Timestamp>,
    /// Whether we know that this request, and not an earlier one, made the last write.
    pub has_written: bool,
    /// How many bytes this request has stored, if that is known.
    pub stored: Option<u64>,
    /// How many bytes all requests together have stored.
    pub size: u64,
    /// The number of the inspection in which this request first appeared. We inspect the process
    /// repeatedly, and number the inspections in order.
    pub first_seen_in_inspection: u32,
}

impl Trace {
    /// Returns when and how much the request that holds `lock` has written. Returns `None` if the
    /// store does not show bytes as they arrive.
    ///
    /// `began_at_offset` is the upload offset at which the request began, if that is known.
    /// `writer_started_at` is when the server process started. `clock_offset_ms` is how far the
    /// store's clock is ahead of ours.
    pub fn of(
        lock: &Artifact,
        upload: &Upload,
        began_at_offset: Option<u64>,
        writer_started_at: Timestamp,
        clock_offset_ms: i64,
    ) -> Option<Self> {
        let size = upload.data_size?;
        let last_write = upload.last_bytes_at?.shifted(-clock_offset_ms);
        // The lock's holder runs on this host and records `acquired_at` itself, so that time is
        // already by our clock. A file's time comes from the store's clock, so we convert it.
        let taken_at =
            lock.acquired_at().or(lock.taken_at().map(|at| at.shifted(-clock_offset_ms)));
        let stored = began_at_offset.map(|offset| size.saturating_sub(offset));
        let has_written = match stored {
            Some(stored) => stored > 0,
            // A write after the lock was taken normally comes from this request. But after a crash,
            // both the lock file and the last write can come from the dead process. So the write
            // must also be later than the start of the current process.
            None => taken_at.is_some_and(|at| at.max(writer_started_at) <= last_write),
        };
        // If the request has stored bytes, its last activity is the last write. Otherwise we use
        // the later of the last write and the time when the lock was taken.
        let at = match stored {
            Some(1..) => Some(last_write),
            Some(0) => taken_at.map(|at| at.max(last_write)),
            None => taken_at.max(Some(last_write)),
        };
        Some(Self { at, has_written, stored, size, first_seen_in_inspection: 0 })
    }

    /// Returns this trace, updated for a new write at time `at`. `stored` stays the same. It is
    /// compared with the byte counts of the server's connections, so it must not include bytes that
    /// arrived after we read those counts.
    pub fn written_again(self, at: Timestamp) -> Self {
        Self { at: Some(at), has_written: true, ..self }
    }
}
