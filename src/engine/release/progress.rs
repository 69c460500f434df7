//! Noticing that bytes arrive while a release is under way.

use std::time::Duration;

use tokio::time::Instant;

use crate::lock::{Timestamp, Upload, UploadId};
use crate::store::{Result, View};

/// In the cloud each read is a paid request, and a server stores bytes only seldom.
const PAUSE_BETWEEN_CLOUD_READS: Duration = Duration::from_secs(1);

/// How far an upload had come when its release was planned, and whether it has moved since.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    offset: Option<u64>,
    last_bytes_at: Option<Timestamp>,
    read_at: Instant,
    has_moved: bool,
}

impl Progress {
    pub fn of(upload: &Upload) -> Self {
        Self {
            offset: upload.offset(),
            last_bytes_at: upload.last_bytes_at,
            read_at: Instant::now(),
            has_moved: false,
        }
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Reads the upload again, unless that would be too soon for this store. Returns what it read.
    pub async fn update(&mut self, view: &View, id: &UploadId) -> Result<Option<Upload>> {
        let is_too_soon = self.read_at.elapsed() < PAUSE_BETWEEN_CLOUD_READS;
        if is_too_soon && !view.profile().shows_every_byte() {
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
