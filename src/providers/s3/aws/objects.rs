//! The requests for single objects that locking does not need.

use super::failure::status;
use super::{AwsBucket, listed};
use crate::providers::s3::client::{Listed, UserMetadata};
use crate::store::Result;

impl AwsBucket {
    /// Returns the size and the time of the object `key`, or `None` if it is missing. If we may not
    /// read the object, we list it. So tuslock needs no permission to read the customers' files.
    pub async fn stat(&self, key: &str) -> Result<Option<Listed>> {
        tracing::debug!("head s3://{}/{key}", self.name);
        match self.send(|client| client.head_object().bucket(&self.name).key(key).send()).await {
            Ok(it) => Ok(Some(listed(key.into(), it.content_length, it.last_modified, it.e_tag))),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) if status(&error) == Some(403) => self.find_in_a_listing(key).await,
            Err(error) => Err(self.failure("read", key, &error)),
        }
    }

    /// Looks `key` up with a listing. One entry is enough, because a key sorts before all other
    /// keys that begin with it.
    async fn find_in_a_listing(&self, key: &str) -> Result<Option<Listed>> {
        tracing::debug!("list one of s3://{}/{key}", self.name);
        let reply = self.send(|client| {
            client.list_objects_v2().bucket(&self.name).prefix(key).max_keys(1).send()
        });
        let page = reply.await.map_err(|error| self.failure("list", key, &error))?;
        let object = page.contents.into_iter().flatten().find(|it| it.key() == Some(key));
        Ok(object.map(|it| listed(key.into(), it.size, it.last_modified, it.e_tag)))
    }

    /// Writes an object together with its `metadata`.
    pub async fn put_with(&self, key: &str, body: &[u8], metadata: &UserMetadata) -> Result<()> {
        tracing::debug!("put s3://{}/{key}", self.name);
        let reply = self.send(|client| {
            let request = client.put_object().bucket(&self.name).key(key);
            request.set_metadata(Some(metadata.clone())).body(body.to_vec().into()).send()
        });
        reply.await.map(drop).map_err(|error| self.failure("write", key, &error))
    }
}
