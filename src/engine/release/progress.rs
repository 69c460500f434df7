//! Detects whether an upload receives bytes during its release.

use std::time::Duration;

use tokio::time::Instant;

use crate::lock::{Timestamp, Upload, UploadId};
use crate::store::{Result, View};

/// The minimum time between two reads of an upload in the cloud. Each read there costs money, and a
/// server only rarely stores new bytes.
const PAUSE_BETWEEN_CLOUD_READS: Duration = Duration::from_secs(1);

/// An upload's progress when its release was planned, and whether bytes have arrived since then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    offset: Option<u64>,
    last_bytes_at: Option<Timestamp>,
    read_at: Instant,
    has_moved: bool,
}

impl Progress {
    /// Records the current progress of `upload`, as the starting point for later comparisons.
    pub fn of(upload: &Upload) -> Self {
        Self {
            offset: upload.offset(),
            last_bytes_at: upload.last_bytes_at,
            read_at: Instant::now(),
            has_moved: false,
        }
    }

    /// Whether any call of [`Self::update`] has found new bytes.
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Reads the upload again, records whether it has received new bytes, and returns it. Returns
    /// `None` if the upload does not exist. In the cloud, also returns `None`, without reading, if
    /// less than [`PAUSE_BETWEEN_CLOUD_READS`] has passed since the last read.
    pub async fn update(&mut self, view: &View, id: &UploadId) -> Result<Option<Upload>> {
        // A store that does not show each byte as it arrives is a store in the cloud.
        let is_too_soon = self.read_at.elapsed() < PAUSE_BETWEEN_CLOUD_READS;
        if is_too_soon && !view.profile().shows_every_byte {
            return Ok(None);
        }
        self.read_at = Instant::now();
        let upload = view.upload(id).await?;
        self.has_moved |= upload.as_ref().is_some_and(|upload| {
            upload.offset() > self.offset || upload.last_bytes_at > self.last_bytes_at
        });
        Ok(upload)
    }
}
