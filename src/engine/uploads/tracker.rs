//! Following the locked uploads from one poll to the next.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::UploadStatus;
use crate::engine::Finding;
use crate::lock::{Kind, Upload, UploadId};
use crate::store::{Result, View};

/// In the cloud each reading costs requests, and shows no bytes in flight anyway.
const CLOUD_READING_LIFE: Duration = Duration::from_secs(10);

pub(crate) struct Tracked {
    pub status: UploadStatus,
    /// Bytes a second since the last poll, where the store shows each.
    pub rate: Option<u64>,
    pub is_stop_requested: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    readings: HashMap<UploadId, Reading>,
}

#[derive(Clone)]
struct Reading {
    upload: Result<Option<Upload>>,
    at: Instant,
    rate: Option<u64>,
}

impl Tracker {
    /// The uploads that have a lock among the findings that are `standing`.
    pub async fn update(
        &mut self,
        view: &View,
        standing: impl Iterator<Item = &Finding>,
    ) -> Vec<Tracked> {
        let mut by_upload = BTreeMap::<UploadId, Vec<Finding>>::new();
        for finding in standing {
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

    async fn read(&self, view: &View, id: &UploadId) -> Reading {
        let last = self.readings.get(id);
        let is_in_the_cloud = view.profile().host.is_none();
        if let Some(last) =
            last.filter(|it| is_in_the_cloud && it.at.elapsed() < CLOUD_READING_LIFE)
        {
            return last.clone();
        }
        let upload = view.upload(id).await;
        let now = Reading { upload, at: Instant::now(), rate: None };
        Reading { rate: last.and_then(|last| now.rate_since(last)), ..now }
    }
}

impl Reading {
    fn data_size(&self) -> Option<u64> {
        self.upload.as_ref().ok()?.as_ref()?.data_size
    }

    fn rate_since(&self, earlier: &Self) -> Option<u64> {
        let bytes = self.data_size()?.checked_sub(earlier.data_size()?)?;
        Some((bytes as f64 / (self.at - earlier.at).as_secs_f64()) as u64)
    }
}
