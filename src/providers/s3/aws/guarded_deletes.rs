//! Requests that delete an object, but never a newer object with the same key. We need these
//! requests on a store that ignores the If-Match header of a DELETE.

use async_trait::async_trait;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use super::failure::status;
use super::{AwsBucket, listed, timestamp};
use crate::lock::Timestamp;
use crate::providers::s3::client::{Condition, GuardedDeletes, History, Version, Written};
use crate::store::{Error, ErrorKind, Result};

const UNMODIFIED_SINCE: &str = "x-amz-delete-if-unmodified-since";
const NOT_IMPLEMENTED: u16 = 501;

impl AwsBucket {
    /// Like [`AwsBucket::failure`], but treats HTTP 501 as an unsupported request and not as an
    /// outage.
    fn refusal<E>(&self, verb: &str, key: &str, error: &SdkError<E, HttpResponse>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let failure = self.failure(verb, key, error);
        match status(error) {
            Some(NOT_IMPLEMENTED) => failure.with_kind(ErrorKind::Unsupported),
            _ => failure,
        }
    }
}

#[async_trait]
impl GuardedDeletes for AwsBucket {
    /// Deletes the object at `key`. A header tells the store to refuse if the object was modified
    /// after `since`.
    async fn delete_unless_modified(&self, key: &str, since: Timestamp) -> Result<Written> {
        tracing::debug!("delete s3://{}/{key} unless modified since {since}", self.name);
        let Some(time) = since.to_rfc3339() else { return Ok(Written::NotImplemented) };
        let reply = self.send(|client| {
            let time = time.clone();
            let request = client.delete_object().bucket(&self.name).key(key).customize();
            request
                .mutate_request(move |it| {
                    _ = it.headers_mut().insert(UNMODIFIED_SINCE, time.clone())
                })
                .send()
        });
        // The store uses the same HTTP statuses for the time condition as for If-Match. So we pass
        // `Condition::IfMatch` to `written`, which interprets these statuses.
        self.written("delete", key, Condition::IfMatch(&time), reply.await.map(|_| None))
    }

    /// Lists the versions of `key`, page by page, until a delete marker or the last version is
    /// reached.
    async fn history(&self, key: &str) -> Result<History> {
        let mut history = History::default();
        let (mut key_marker, mut version_marker) = (None, None);
        loop {
            tracing::debug!("list the versions of s3://{}/{key}", self.name);
            let reply = self.send(|client| {
                let request = client.list_object_versions().bucket(&self.name).prefix(key);
                let request = request.set_key_marker(key_marker.clone());
                request.set_version_id_marker(version_marker.clone()).send()
            });
            let page =
                reply.await.map_err(|error| self.refusal("list the versions of", key, &error))?;

            let markers = page.delete_markers().iter().filter(|marker| marker.key() == Some(key));
            history.last_deleted_at = markers.filter_map(|it| timestamp(it.last_modified?)).max();
            let versions = page.versions().iter().filter(|version| version.key() == Some(key));
            history.versions.extend(versions.map(|it| Version {
                id: it.version_id().unwrap_or(Version::NO_ID).into(),
                is_current: it.is_latest == Some(true),
                listed: listed(key.into(), it.size, it.last_modified, it.e_tag.clone()),
            }));

            // The listing is by prefix, so it also has longer keys, which are sorted after ours.
            // Once we see a longer key, no more versions of our key can follow.
            let has_passed_the_key = page.versions().iter().any(|it| it.key() > Some(key));
            let is_truncated = page.is_truncated == Some(true);
            if !is_truncated || has_passed_the_key || history.last_deleted_at.is_some() {
                return Ok(history);
            }
            let next = (page.next_key_marker, page.next_version_id_marker);
            // Fail if the store does not say where to continue, or repeats the same position. The
            // loop would otherwise never end.
            if next.0.is_none() || next == (key_marker, version_marker) {
                return Err(Error::broken_listing(&format!("s3://{}/{key}", self.name)));
            }
            (key_marker, version_marker) = next;
        }
    }

    async fn delete_version(&self, key: &str, id: &str) -> Result<()> {
        tracing::debug!("delete version {id} of s3://{}/{key}", self.name);
        let reply = self.send(|client| {
            client.delete_object().bucket(&self.name).key(key).version_id(id).send()
        });
        match reply.await {
            Err(error) if !matches!(error.code(), Some("NoSuchKey" | "NoSuchVersion")) => {
                Err(self.refusal("delete a version of", key, &error))
            }
            _ => Ok(()),
        }
    }
}
