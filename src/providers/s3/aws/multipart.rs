//! The requests for a multipart upload, which is an object that is being written in parts.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};

use super::failure::status;
use super::{AwsBucket, timestamp};
use crate::lock::Timestamp;
use crate::store::{Error, Result};

const BAD_REQUEST: u16 = 400;

/// Names one multipart upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multipart {
    /// The key that the finished object gets.
    pub key: String,
    pub id: String,
}

/// A part that the store has received whole.
#[derive(Clone, Debug)]
pub struct Part {
    pub number: i32,
    pub size: u64,
    pub modified: Option<Timestamp>,
    pub etag: Option<String>,
}

/// Whether `error` says that the multipart upload was completed or aborted.
fn has_ended(error: &impl ProvideErrorMetadata) -> bool {
    matches!(error.code(), Some("NoSuchUpload" | "NoSuchKey"))
}

impl AwsBucket {
    /// Lists all parts, in the order of their numbers. Returns `None` if the upload has ended.
    pub async fn parts(&self, Multipart { key, id }: &Multipart) -> Result<Option<Vec<Part>>> {
        let (mut parts, mut marker) = (Vec::<Part>::new(), None);
        loop {
            tracing::debug!("list the parts of s3://{}/{key}", self.name);
            let reply = self.send(|client| {
                let request = client.list_parts().bucket(&self.name).key(key).upload_id(id);
                request.set_part_number_marker(marker.clone()).send()
            });
            let page = match reply.await {
                Err(error) if has_ended(&error) => return Ok(None),
                reply => reply.map_err(|error| self.failure("list the parts of", key, &error))?,
            };
            let last_before = parts.last().map(|part| part.number);
            parts.extend(page.parts().iter().map(|part| Part {
                number: part.part_number.unwrap_or(0),
                size: part.size.and_then(|size| size.try_into().ok()).unwrap_or(0),
                modified: part.last_modified.and_then(timestamp),
                etag: part.e_tag.clone(),
            }));
            let last = parts.last().map(|part| part.number);
            match page.is_truncated {
                Some(true) if last > last_before => marker = last.map(|it| it.to_string()),
                Some(false) => return Ok(Some(parts)),
                None if page.upload_id.is_some() => return Ok(Some(parts)),
                _ => return Err(Error::broken_listing(&format!("s3://{}/{key}", self.name))),
            }
        }
    }

    /// Writes or replaces one part. Returns false if the upload has ended, or if the store does not
    /// accept such a part.
    pub async fn put_part(&self, upload: &Multipart, number: i32, body: &[u8]) -> Result<bool> {
        let Multipart { key, id } = upload;
        tracing::debug!("put part {number} of s3://{}/{key}", self.name);
        let reply = self.send(|client| {
            let request = client.upload_part().bucket(&self.name).key(key).upload_id(id);
            request.part_number(number).body(body.to_vec().into()).send()
        });
        match reply.await {
            Ok(_) => Ok(true),
            Err(error) if has_ended(&error) || status(&error) == Some(BAD_REQUEST) => Ok(false),
            Err(error) => Err(self.failure("write a part of", key, &error)),
        }
    }

    /// Begins a multipart upload for the object `key`.
    pub async fn begin_multipart(&self, key: String) -> Result<Multipart> {
        tracing::debug!("begin an upload of s3://{}/{key}", self.name);
        let reply = self
            .send(|client| client.create_multipart_upload().bucket(&self.name).key(&key).send());
        let id = reply.await.map_err(|error| self.failure("write", &key, &error))?.upload_id;
        Ok(Multipart { key, id: id.unwrap_or_default() })
    }

    /// Joins the `parts` into the object. Returns false if the store refuses to.
    pub async fn join(&self, Multipart { key, id }: &Multipart, parts: &[Part]) -> Result<bool> {
        tracing::debug!("join the parts of s3://{}/{key}", self.name);
        let completed = |it: &Part| {
            CompletedPart::builder().part_number(it.number).set_e_tag(it.etag.clone()).build()
        };
        let list = CompletedMultipartUpload::builder()
            .set_parts(Some(parts.iter().map(completed).collect()))
            .build();
        let reply = self.send(|client| {
            let request = client.complete_multipart_upload().bucket(&self.name).key(key);
            request.upload_id(id).multipart_upload(list.clone()).send()
        });
        match reply.await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("EntityTooSmall") => Ok(false),
            Err(error) => Err(self.failure("write", key, &error)),
        }
    }

    /// Frees the parts. Also succeeds if the upload has already ended.
    pub async fn abort(&self, Multipart { key, id }: &Multipart) -> Result<()> {
        tracing::debug!("abort the upload of s3://{}/{key}", self.name);
        let reply = self.send(|client| {
            client.abort_multipart_upload().bucket(&self.name).key(key).upload_id(id).send()
        });
        match reply.await {
            Err(error) if !has_ended(&error) => {
                Err(self.failure("abort the upload of", key, &error))
            }
            _ => Ok(()),
        }
    }
}
