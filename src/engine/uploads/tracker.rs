//! Tracks the locked uploads from one poll to the next, to measure their transfer rates.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::UploadStatus;
use crate::engine::Finding;
use crate::lock::{Kind, Upload, UploadId};
use crate::store::{Result, View};

/// How long we reuse the last read of an upload in the cloud. Each read there costs money, and does
/// not show the bytes that are still being transferred.
const REUSE_CLOUD_READ_FOR: Duration = Duration::from_secs(10);

/// A locked upload, as of the latest poll.
pub(crate) struct Tracked {
    pub status: UploadStatus,
    /// Bytes per second since the last poll. `None` at the first poll, or if the store does not
    /// show every byte.
    pub rate: Option<u64>,
    pub is_stop_requested: bool,
}

/// Remembers the last read of each locked upload, so that the next poll can compute a rate.
#[derive(Default)]
pub(crate) struct Tracker {
    readings: HashMap<UploadId, Reading>,
}

/// The result of reading an upload once.
#[derive(Clone)]
struct Reading {
    upload: Result<Option<Upload>>,
    at: Instant,
    rate: Option<u64>,
}

impl Tracker {
    /// Returns the status and the transfer rate of each upload whose lock is held.
    /// `locks_and_signals` are the store's current locks and stop signals (requests to release a
    /// lock). Forgets the uploads that are no longer locked.
    pub async fn update(
        &mut self,
        view: &View,
        locks_and_signals: impl Iterator<Item = &Finding>,
    ) -> Vec<Tracked> {
        let mut by_upload = BTreeMap::<UploadId, Vec<Finding>>::new();
        for finding in locks_and_signals {
            if let Some(id) = &finding.artifact.id {
                by_upload.entry(id.clone()).or_default().push(finding.clone());
            }
        }
        by_upload.retain(|_, findings| findings.iter().any(|it| it.verdict.has_holder));
        let readings = join_all(by_upload.keys().map(|id| self.read(view, id))).await;

        self.readings.clear();
        let mut tracked = Vec::new();
        for ((id, findings), reading) in by_upload.into_iter().zip(readings) {
            tracked.push(Tracked {
                status: UploadStatus::new(view, id.clone(), reading.upload.clone(), &findings),
                rate: reading.rate,
                is_stop_requested: findings.iter().any(|it| it.artifact.kind == Kind::Stop),
            });
            self.readings.insert(id, reading);
        }
        tracked
    }

    /// Reads the upload, and computes its transfer rate since the last read. In the cloud, returns
    /// the last read instead, until it is [`REUSE_CLOUD_READ_FOR`] old.
    async fn read(&self, view: &View, id: &UploadId) -> Reading {
        let last = self.readings.get(id);
        let is_in_the_cloud = !view.profile().shows_every_byte;
        if let Some(last) =
            last.filter(|it| is_in_the_cloud && it.at.elapsed() < REUSE_CLOUD_READ_FOR)
        {
            return last.clone();
        }
        let upload = view.upload(id).await;
        let now = Reading { upload, at: Instant::now(), rate: None };
        Reading { rate: last.and_then(|last| now.rate_since(last)), ..now }
    }
}

impl Reading {
    /// The size of the upload's data. `None` if the read failed or did not show a size.
    fn data_size(&self) -> Option<u64> {
        self.upload.as_ref().ok()?.as_ref()?.data_size
    }

    /// Returns the transfer rate between `earlier` and this read, in bytes per second. `None` if a
    /// size is unknown, or if the data has become smaller.
    fn rate_since(&self, earlier: &Self) -> Option<u64> {
        let bytes = self.data_size()?.checked_sub(earlier.data_size()?)?;
        Some((bytes as f64 / (self.at - earlier.at).as_secs_f64()) as u64)
    }
}
