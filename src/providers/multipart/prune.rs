//! Deletes an abandoned upload, so that no client is ever told that it is complete.
//!
//! A server that has an upload's info and finds no multipart upload reports success. So the info
//! goes first, and the parts go only after the requests that had already read the info have ended:
//!
//! 1. We copy the info to `K.info.tuslock-away`, and delete `K.info`. Servers now answer 404.
//! 2. The engine waits for [`WAIT`].
//! 3. If a request has stored or finished anything meanwhile, we put the info back.
//! 4. Otherwise we free the parts, delete the tail, and delete the copy last.
//!
//! The object `K` is never touched. After a crash, the copy leads the next prune to step 2.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use async_trait::async_trait;

use super::stored::{Bytes, Info, Seen, WRITTEN_AT};
use super::{INFO, MultipartStore, ParsedInfo, TAIL};
use crate::lock::name::SET_ASIDE_INFO;
use crate::lock::{InfoDamage, PruneEvidence, PrunePermit, ReasonToKeep, Upload, UploadId};
use crate::providers::s3::client::{Bucket, Condition};
use crate::store::{Pruning, Removal, Result};

/// How long a request may take from reading an upload's info to listing its parts.
pub(super) const WAIT: Duration = Duration::from_secs(15);

#[async_trait]
impl Pruning for MultipartStore {
    async fn read_for_prune(&self, id: &UploadId) -> Result<Option<PruneEvidence>> {
        let Some(info) = self.find_info(id).await? else { return Ok(None) };
        self.evidence(&info).await.map(Some)
    }

    async fn check_can_delete(&self) -> Result<()> {
        self.way_to_free().await.map(drop)
    }

    async fn set_aside(&self, permit: &PrunePermit) -> Result<ControlFlow<Removal>> {
        let Some(info) = self.find_info(permit.id()).await? else {
            return Ok(Break(Removal::Gone));
        };
        if info.is_set_aside {
            return Ok(Continue(()));
        }
        if !permit.is_for(&self.evidence(&info).await?) {
            return Ok(Break(Removal::Changed));
        }
        let mut metadata = info.object.metadata.clone();
        let written_at = info.written_at().map(|at| at.millis().to_string());
        metadata.insert(WRITTEN_AT.into(), written_at.unwrap_or_default());
        let copy = [&info.stem, SET_ASIDE_INFO].concat();
        self.bucket.put_with(&copy, info.body(), &metadata).await?;
        self.delete(&info.stem, INFO).await.map(Continue)
    }

    async fn delete_upload(&self, permit: &PrunePermit) -> Result<Removal> {
        let Some(info) = self.find_info(permit.id()).await? else { return Ok(Removal::Gone) };
        let (true, Ok(record)) = (info.is_set_aside, &info.record) else {
            // A server has written the info again, or another prune has put it back.
            return self.delete(&info.stem, SET_ASIDE_INFO).await.map(|()| Removal::Changed);
        };
        let fresh = self.evidence(&info).await?;
        if permit.is_for(&fresh) || fresh.upload.is_half_pruned() {
            self.free_the_parts(&record.multipart(), fresh.upload.stored_bytes > Some(0)).await?;
            // A request may have finished the upload just before that.
            if self.bucket.stat(&record.key).await?.is_none() {
                return self.delete_the_rest(&info.stem, record).await.map(|()| Removal::Removed);
            }
        }
        self.restore(&info).await.map(|()| Removal::Changed)
    }

    async fn put_back(&self, id: &UploadId) -> Result<()> {
        match self.find_info(id).await? {
            Some(info) if info.is_set_aside => self.restore(&info).await,
            _ => Ok(()),
        }
    }
}

impl Info {
    fn body(&self) -> &[u8] {
        self.object.body.as_deref().unwrap_or_default()
    }
}

impl MultipartStore {
    async fn evidence(&self, info: &Info) -> Result<PruneEvidence> {
        let mut evidence = PruneEvidence {
            upload: Upload::new(Err(InfoDamage::Malformed)),
            objection: Some(ReasonToKeep::Damaged),
            version: String::from_utf8_lossy(info.body()).into(),
            is_open: None,
        };
        let Ok(record) = &info.record else { return Ok(evidence) };
        let bytes = self.read_bytes(info, record, &Seen::default()).await?;
        evidence.upload = self.upload_from(info, record, &bytes);
        evidence.objection = match &bytes {
            _ if info.is_set_aside && bytes.is_being_deleted() => {
                evidence.upload.info = Err(InfoDamage::Pruned);
                None
            }
            Bytes::Joined(_) => Some(ReasonToKeep::Complete),
            Bytes::Nowhere => Some(ReasonToKeep::NoData),
            Bytes::Parts(stored) => {
                let tail = stored.tail.as_ref().map(|tail| &tail.etag);
                evidence.version += &format!("{} {:?} {tail:?}", record.multipart_id, stored.parts);
                self.objection(info, record, tail.is_some()).await?
            }
        };
        Ok(evidence)
    }

    /// Looks for a reason to keep an unfinished upload, however old it is.
    async fn objection(
        &self,
        info: &Info,
        record: &ParsedInfo,
        has_a_tail: bool,
    ) -> Result<Option<ReasonToKeep>> {
        if record.objection.is_some() {
            return Ok(record.objection);
        }
        if record.key != info.stem {
            return Ok(Some(ReasonToKeep::DataElsewhere));
        }
        let copy = self.bucket.stat(&[&info.stem, SET_ASIDE_INFO].concat()).await?;
        let is_set_aside = true;
        if copy.is_some() && self.read_info(&info.stem, is_set_aside).await?.is_none() {
            // The name that we need for the info belongs to an object that tuslock did not write.
            return Ok(Some(ReasonToKeep::DataShared));
        }
        // An application can choose any id. So the upload's key may have an older file, and each
        // key that we would change may be the file of another upload.
        let mut must_be_free =
            vec!["".into(), [INFO, INFO].concat(), [SET_ASIDE_INFO, INFO].concat()];
        must_be_free.extend(has_a_tail.then(|| [TAIL, INFO].concat()));
        for suffix in must_be_free {
            if self.bucket.stat(&format!("{}{suffix}", info.stem)).await?.is_some() {
                return Ok(Some(ReasonToKeep::DataShared));
            }
        }
        Ok(None)
    }

    /// Deletes the small objects of an upload whose parts are freed.
    async fn delete_the_rest(&self, stem: &str, record: &ParsedInfo) -> Result<()> {
        // A request may have written the info again, or have begun a new upload with the same key.
        let is_set_aside = false;
        let newer = self.read_info(stem, is_set_aside).await?;
        let is_the_same =
            |it: &Info| it.record.as_ref().is_ok_and(|it| it.multipart_id == record.multipart_id);
        if newer.as_ref().is_some_and(is_the_same) {
            self.delete(stem, INFO).await?;
        }
        let is_another_file = self.bucket.stat(&[stem, TAIL, INFO].concat()).await?.is_some();
        if newer.as_ref().is_none_or(is_the_same) && !is_another_file {
            self.delete(stem, TAIL).await?;
        }
        self.delete(stem, SET_ASIDE_INFO).await
    }

    /// Puts the `info` that is set aside back in its place, unless a server has written a new one.
    ///
    /// Another prune may free the parts at any moment, and the info must then not come back. So we
    /// look at the parts both before and after we write it.
    async fn restore(&self, info: &Info) -> Result<()> {
        let key = [&info.stem, INFO].concat();
        if self.is_freed(info).await? {
            return Ok(());
        }
        if self.bucket.stat(&key).await?.is_none() {
            let mut metadata = info.object.metadata.clone();
            metadata.remove(WRITTEN_AT);
            self.bucket.put_with(&key, info.body(), &metadata).await?;
            if self.is_freed(info).await? {
                return self.delete(&info.stem, INFO).await;
            }
        }
        self.delete(&info.stem, SET_ASIDE_INFO).await
    }

    /// Whether a prune has begun to free the parts of the upload whose `info` is set aside.
    async fn is_freed(&self, info: &Info) -> Result<bool> {
        let Ok(record) = &info.record else { return Ok(false) };
        Ok(self.read_bytes(info, record, &Seen::default()).await?.is_being_deleted())
    }

    async fn delete(&self, stem: &str, suffix: &str) -> Result<()> {
        self.bucket.delete(&[stem, suffix].concat(), Condition::Always).await.map(drop)
    }
}
