//! Implements the `Bucket` trait with the AWS SDK.

mod connect;
mod credentials;
mod failure;
mod guarded_deletes;
mod https;
mod lifecycle;
mod multipart;
mod objects;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{self, Region};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, ByteStreamError, DateTime};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::credentials::ChosenCredentials;
use self::failure::{named_region, status};
pub use self::lifecycle::AbortRule;
pub use self::multipart::{Multipart, Part};
use super::client::{
    Bucket, Condition, ExpiryRule, GuardedDeletes, Listed, Object, Page, THROTTLE_PAUSE, Written,
};
use super::settings::S3Settings;
use crate::error::Cause;
use crate::lock::Timestamp;
use crate::store::{Check, Error, ErrorKind, Options, Result, StoreClock};

/// How many times we retry a request after HTTP 429 or a redirect. The SDK does not retry in these
/// two cases.
const MAX_RESENDS: u32 = 4;
const TOO_MANY_REQUESTS: u16 = 429;

type Reply<T, E> = Result<T, SdkError<E, HttpResponse>>;

/// A real S3 bucket, which we access through the AWS SDK.
pub struct AwsBucket {
    /// The client is replaced if the bucket turns out to be in another region.
    client: Mutex<Client>,
    name: String,
    timeout: Duration,
    identity: ChosenCredentials,
    /// Becomes true when the store answers HTTP 429 (too many requests) to a request from `send`.
    limits_writes: AtomicBool,
    is_minio: Arc<AtomicBool>,
}

impl AwsBucket {
    /// Creates the client for the bucket `name`. No request is sent to the bucket yet.
    pub async fn connect(name: &str, options: &Options, clock: StoreClock) -> Result<Self> {
        let settings = S3Settings::parse(options)?;
        let is_minio = Arc::<AtomicBool>::default();
        let reader = connect::HeaderReader { clock, is_minio: is_minio.clone() };
        let (client, identity) = connect::client(&settings, reader).await?;
        Ok(Self {
            client: Mutex::new(client),
            name: name.into(),
            timeout: settings.timeout,
            identity,
            limits_writes: AtomicBool::new(false),
            is_minio,
        })
    }

    /// Returns the `doctor` check that says where the credentials come from.
    pub fn check_credentials(&self) -> Check {
        self.identity.check()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a reply has come from MinIO.
    pub fn is_minio(&self) -> bool {
        self.is_minio.load(Ordering::Relaxed)
    }

    /// Returns a copy of the current SDK client, so that no mutex is locked during a request.
    fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// Sends a request. Retries it if the store answers HTTP 429 or names another region.
    async fn send<T, E, F>(&self, request: impl Fn(Client) -> F) -> Reply<T, E>
    where
        E: ProvideErrorMetadata,
        F: Future<Output = Reply<T, E>>,
    {
        for _ in 0..MAX_RESENDS {
            let client = self.client();
            let error = match request(client.clone()).await {
                Ok(output) => return Ok(output),
                Err(error) => error,
            };
            match named_region(&error) {
                Some(region) if client.config().region() != Some(&region) => self.move_to(region),
                _ if status(&error) == Some(TOO_MANY_REQUESTS) => {
                    self.limits_writes.store(true, Ordering::Relaxed);
                    sleep(THROTTLE_PAUSE).await;
                }
                _ => return Err(error),
            }
        }
        request(self.client()).await
    }

    /// Sends all further requests to `region`.
    fn move_to(&self, region: Region) {
        let mut client = self.client.lock();
        if client.config().region() != Some(&region) {
            tracing::debug!("s3://{} is in the region {region}", self.name);
            *client = Client::from_conf(client.config().to_builder().region(region).build());
        }
    }

    /// Converts the reply to a PUT or DELETE into a [`Written`], which says whether the write
    /// happened. Returns an error for a failure that we do not expect with this `condition`. A
    /// successful `reply` contains the new ETag, if there is one. `verb` and `key` are used in the
    /// error message.
    fn written<E>(
        &self,
        verb: &str,
        key: &str,
        condition: Condition,
        reply: Reply<Option<String>, E>,
    ) -> Result<Written>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let error = match reply {
            Ok(etag) => return Ok(Written::Done(etag.unwrap_or_default())),
            Err(error) => error,
        };
        match (condition, status(&error), error.code()) {
            (Condition::Once, Some(TOO_MANY_REQUESTS), _) => Ok(Written::Throttled),
            (Condition::Always | Condition::Once, _, Some("NoSuchKey")) => Ok(Written::Conflict),
            (Condition::Always | Condition::Once, ..) | (_, _, Some("NoSuchBucket")) => {
                Err(self.failure(verb, key, &error))
            }
            (_, Some(412), _) => Ok(Written::Mismatch),
            (_, Some(404 | 409), _) => Ok(Written::Conflict),
            (_, Some(501), _) | (_, _, Some("NotImplemented")) => Ok(Written::NotImplemented),
            _ => Err(self.failure(verb, key, &error)),
        }
    }
}

#[async_trait]
impl Bucket for AwsBucket {
    /// Lists one page of the objects below `prefix`. Fails if the reply is not a valid listing.
    async fn list(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        tracing::debug!("list s3://{}/{prefix}", self.name);
        let reply = self.send(|client| {
            let request = client.list_objects_v2().bucket(&self.name).prefix(prefix);
            request.set_continuation_token(token.map(Into::into)).send()
        });
        let page = reply.await.map_err(|error| self.failure("list", prefix, &error))?;

        // Check that the reply is a valid listing. Otherwise an HTTP 200 from any web server would
        // look like an empty bucket.
        let next = page.next_continuation_token.filter(|next| !next.is_empty());
        let is_valid = match page.is_truncated {
            Some(true) => next.is_some() && next.as_deref() != token,
            Some(false) => true,
            None => page.name.is_some(),
        };
        if !is_valid {
            return Err(Error::broken_listing(&format!("s3://{}/{prefix}", self.name)));
        }
        let objects = page.contents.unwrap_or_default().into_iter().map(|object| {
            listed(object.key.unwrap_or_default(), object.size, object.last_modified, object.e_tag)
        });
        Ok(Page {
            objects: objects.collect(),
            next: next.filter(|_| page.is_truncated != Some(false)),
        })
    }

    async fn first_names(
        &self,
        prefix: &str,
        limit: u16,
        is_one_level: bool,
    ) -> Result<Vec<String>> {
        tracing::debug!("list {limit} of s3://{}/{prefix}", self.name);
        let reply = self.send(|client| {
            let request = client.list_objects_v2().bucket(&self.name).prefix(prefix);
            request.max_keys(limit.into()).set_delimiter(is_one_level.then(|| "/".into())).send()
        });
        let page = reply.await.map_err(|error| self.failure("list", prefix, &error))?;
        if page.is_truncated.is_none() && page.name.is_none() {
            return Err(Error::broken_listing(&format!("s3://{}/{prefix}", self.name)));
        }
        let prefixes = page.common_prefixes.into_iter().flatten().filter_map(|it| it.prefix);
        Ok(prefixes.chain(page.contents.into_iter().flatten().filter_map(|it| it.key)).collect())
    }

    async fn ping(&self, prefix: &str) -> Result<()> {
        tracing::debug!("list one of s3://{}/{prefix}", self.name);
        let reply = self.send(|client| {
            client.list_objects_v2().bucket(&self.name).prefix(prefix).max_keys(1).send()
        });
        reply.await.map(drop).map_err(|error| self.failure("list", prefix, &error))
    }

    /// Reads the object at `key`, or returns `None` if it is missing. A body of more than `limit`
    /// bytes is left out. Reading the body has its own timeout.
    async fn get(&self, key: &str, limit: usize) -> Result<Option<Object>> {
        tracing::debug!("get s3://{}/{key}", self.name);
        let reply = self.send(|client| client.get_object().bucket(&self.name).key(key).send());
        let reply = match reply.await {
            Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
            reply => reply.map_err(|error| self.failure("read", key, &error))?,
        };
        let listed = listed(key.into(), reply.content_length, reply.last_modified, reply.e_tag);
        let expiry = reply.expiration.as_deref().and_then(lifecycle::parse_expiration);
        let metadata = reply.metadata.unwrap_or_default();
        let cause = match timeout(self.timeout, read_body(reply.body, limit)).await {
            Ok(Ok(body)) => return Ok(Some(Object { listed, body, expiry, metadata })),
            Ok(Err(error)) => Cause::innermost(&error),
            Err(_) => Cause::timeout(self.timeout),
        };
        Err(Error::cannot(ErrorKind::Unavailable, format!("read s3://{}/{key}", self.name), cause))
    }

    /// Writes `body` to `key` if `condition` is true. With `Condition::Once`, the request is never
    /// retried.
    async fn put(&self, key: &str, body: Vec<u8>, condition: Condition<'_>) -> Result<Written> {
        tracing::debug!("put s3://{}/{key} {condition:?}", self.name);
        let put = |client: Client| {
            client.put_object().bucket(&self.name).key(key).body(body.clone().into())
        };
        let reply = match condition {
            Condition::Always => self.send(|client| put(client).send()).await,
            Condition::IfAbsent => self.send(|client| put(client).if_none_match("*").send()).await,
            Condition::IfMatch(etag) => self.send(|client| put(client).if_match(etag).send()).await,
            Condition::Once => {
                put(self.client()).customize().config_override(once(self.timeout)).send().await
            }
        };
        self.written("write", key, condition, reply.map(|reply| reply.e_tag))
    }

    async fn delete(&self, key: &str, condition: Condition<'_>) -> Result<Written> {
        tracing::debug!("delete s3://{}/{key} {condition:?}", self.name);
        let reply = self.send(|client| {
            let request = client.delete_object().bucket(&self.name).key(key);
            match condition {
                Condition::IfMatch(etag) => request.if_match(etag).send(),
                _ => request.send(),
            }
        });
        self.written("delete", key, condition, reply.await.map(|_| None))
    }

    async fn delete_once(&self, key: &str, within: Duration) -> Result<Written> {
        tracing::debug!("delete s3://{}/{key} once", self.name);
        let request = self.client().delete_object().bucket(&self.name).key(key);
        let reply =
            request.customize().config_override(once(within.min(self.timeout))).send().await;
        self.written("delete", key, Condition::Once, reply.map(|_| None))
    }

    fn limits_writes(&self) -> bool {
        self.limits_writes.load(Ordering::Relaxed)
    }

    fn guarded_deletes(&self) -> Option<&dyn GuardedDeletes> {
        Some(self)
    }

    /// Whether the bucket has versioning. Suspended versioning counts too, because the bucket then
    /// still writes delete markers.
    async fn is_versioned(&self) -> Result<bool> {
        match self.send(|client| client.get_bucket_versioning().bucket(&self.name).send()).await {
            Ok(reply) => Ok(reply.status.is_some()),
            Err(error) if error.code() == Some("NotImplemented") => Ok(false),
            Err(error) => Err(self.failure("read the versioning of", "", &error)),
        }
    }

    /// Returns the lifecycle rules that could delete a lease (an upload's lock object). The list is
    /// empty if the bucket has no rules, or if the store does not support them.
    async fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        Ok(self.lifecycle_rules().await?.iter().filter_map(lifecycle::expiry_rule).collect())
    }
}

/// Reads a reply's body. Returns `None` if the body has more than `limit` bytes.
async fn read_body(
    mut stream: ByteStream,
    limit: usize,
) -> Result<Option<Vec<u8>>, ByteStreamError> {
    let mut body = Vec::new();
    while let Some(chunk) = stream.try_next().await? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// Returns the configuration for a request without retries that times out after `within`.
fn once(within: Duration) -> config::Builder {
    let timeouts = TimeoutConfig::builder().operation_timeout(within);
    config::Builder::new().retry_config(RetryConfig::disabled()).timeout_config(timeouts.build())
}

/// Builds a listing entry from the SDK's optional fields. A missing size becomes 0, and a missing
/// ETag becomes an empty string.
fn listed(key: String, size: Option<i64>, time: Option<DateTime>, etag: Option<String>) -> Listed {
    Listed {
        key,
        size: size.and_then(|size| size.try_into().ok()).unwrap_or(0),
        modified: time.and_then(timestamp),
        etag: etag.unwrap_or_default(),
    }
}

/// Converts the SDK's time type into ours. Returns `None` if the time is out of range.
fn timestamp(time: DateTime) -> Option<Timestamp> {
    SystemTime::try_from(time).ok().map(Timestamp::from)
}
