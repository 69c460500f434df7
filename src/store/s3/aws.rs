//! A bucket behind the AWS SDK.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{
    self, ConfigBag, Intercept, Region, RequestChecksumCalculation, ResponseChecksumValidation,
    RuntimeComponents,
};
use aws_sdk_s3::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, ByteStreamError, DateTime};
use tokio::time::timeout;

use super::bucket::{Bucket, Condition, Listed, Object, Page, Written};
use crate::lock::Timestamp;
use crate::store::error::{AnyError, Cause, chain};
use crate::store::{Error, ErrorKind, Options, Result, StoreClock};

const ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const ACCESS_HINT: &str = "check the AWS keys or profile, and what they may do here; even to read one key, AWS wants s3:ListBucket";

pub(super) struct AwsBucket {
    client: Client,
    name: String,
    timeout: Duration,
}

impl AwsBucket {
    pub async fn connect(name: &str, options: &Options, clock: StoreClock) -> Self {
        // The SDK has no read timeout of its own, and would wait for a silent server for ever.
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(options.timeout)
            .operation_attempt_timeout(options.timeout)
            .operation_timeout(options.timeout * (ATTEMPTS + 1));
        let retries =
            RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);
        let mut loader =
            aws_config::from_env().timeout_config(timeouts.build()).retry_config(retries);
        let mut region = RegionProviderChain::first_try(options.region.clone().map(Region::new));
        if let Some(profile) = &options.profile {
            loader = loader.profile_name(profile);
            region =
                region.or_else(ProfileFileRegionProvider::builder().profile_name(profile).build());
        }
        if let Some(endpoint) = &options.endpoint {
            loader = loader.endpoint_url(endpoint.as_str().trim_end_matches('/'));
        }
        let shared = loader.region(region.or_default_provider().or_else("us-east-1")).load().await;

        // Other stores seldom have a host name for each bucket, and some refuse the CRC32 header.
        let is_aws =
            shared.endpoint_url().is_none() && std::env::var_os("AWS_ENDPOINT_URL_S3").is_none();
        let mut config = config::Builder::from(&shared).interceptor(DateReader(clock));
        if !is_aws {
            config = config
                .force_path_style(true)
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
                .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        }
        Self {
            client: Client::from_conf(config.build()),
            name: name.into(),
            timeout: options.timeout,
        }
    }

    /// `verb` completes "cannot … `<key>`".
    fn failure<E>(&self, verb: &str, key: &str, error: &SdkError<E, HttpResponse>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let action = format!("{verb} s3://{}/{key}", self.name);
        if let SdkError::TimeoutError(_) = error {
            return Error::cannot(ErrorKind::Unavailable, action, Cause::timeout(self.timeout));
        }
        let Some(reply) = error.raw_response().filter(|reply| !reply.status().is_success()) else {
            return unanswered(&action, error);
        };
        let status = reply.status().as_u16();
        let general = Error::http(&action, status, error.code(), ACCESS_HINT);
        let refined = |kind, hint: &str| general.clone().with_kind(kind).with_hint(hint);
        let region = reply.headers().get("x-amz-bucket-region");
        match (status, error.code().unwrap_or_default(), region) {
            (_, "NoSuchBucket" | "InvalidBucketName", _) => {
                Error::cannot(ErrorKind::NotAStore, action, "no such bucket")
                    .with_hint("check the bucket's name, and --endpoint or AWS_ENDPOINT_URL")
            }
            (301 | 307 | 400, _, Some(region)) if verb == "list" || status != 400 => {
                refined(ErrorKind::Invalid, &format!("set AWS_REGION={region}"))
            }
            (301, ..) | (_, "AuthorizationHeaderMalformed", _) => {
                refined(ErrorKind::Invalid, "set AWS_REGION to the bucket's region")
            }
            (_, "RequestTimeTooSkewed", _) => {
                refined(ErrorKind::Denied, "set this machine's clock right")
            }
            (_, "ExpiredToken" | "InvalidToken", _) => refined(ErrorKind::Denied, ACCESS_HINT),
            _ => general,
        }
    }

    fn written<E>(
        &self,
        verb: &str,
        key: &str,
        condition: Condition,
        reply: Result<Option<String>, SdkError<E, HttpResponse>>,
    ) -> Result<Written>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let error = match reply {
            Ok(etag) => return Ok(Written::Done(etag.unwrap_or_default())),
            Err(error) => error,
        };
        let status = error.raw_response().map(|response| response.status().as_u16());
        match (condition, status, error.code()) {
            (Condition::Always, _, Some("NoSuchKey")) => Ok(Written::Conflict),
            (Condition::Always | Condition::Once, ..) | (_, _, Some("NoSuchBucket")) => {
                Err(self.failure(verb, key, &error))
            }
            (_, Some(404 | 409 | 412), _) => Ok(Written::Conflict),
            (_, Some(501), _) | (_, _, Some("NotImplemented")) => Ok(Written::NotImplemented),
            _ => Err(self.failure(verb, key, &error)),
        }
    }
}

#[async_trait]
impl Bucket for AwsBucket {
    async fn list(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        tracing::debug!("list s3://{}/{prefix}", self.name);
        let request = self.client.list_objects_v2().bucket(&self.name).prefix(prefix);
        let reply = request.set_continuation_token(token.map(Into::into)).send().await;
        let page = reply.map_err(|error| self.failure("list", prefix, &error))?;

        // Any web server's 200 would otherwise read as an empty bucket.
        let next = page.next_continuation_token.filter(|next| !next.is_empty());
        let is_whole = match page.is_truncated {
            Some(true) => next.is_some() && next.as_deref() != token,
            Some(false) => true,
            None => page.name.is_some(),
        };
        if !is_whole {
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

    async fn ping(&self, prefix: &str) -> Result<()> {
        tracing::debug!("list one of s3://{}/{prefix}", self.name);
        let request = self.client.list_objects_v2().bucket(&self.name).prefix(prefix).max_keys(1);
        request.send().await.map(drop).map_err(|error| self.failure("list", prefix, &error))
    }

    async fn get(&self, key: &str, limit: usize) -> Result<Option<Object>> {
        tracing::debug!("get s3://{}/{key}", self.name);
        let reply = match self.client.get_object().bucket(&self.name).key(key).send().await {
            Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
            reply => reply.map_err(|error| self.failure("read", key, &error))?,
        };
        let listed = listed(key.into(), reply.content_length, reply.last_modified, reply.e_tag);
        let cause = match timeout(self.timeout, read_body(reply.body, limit)).await {
            Ok(Ok(body)) => return Ok(Some(Object { listed, body })),
            Ok(Err(error)) => Cause::innermost(&error),
            Err(_) => Cause::timeout(self.timeout),
        };
        Err(Error::cannot(ErrorKind::Unavailable, format!("read s3://{}/{key}", self.name), cause))
    }

    async fn put(&self, key: &str, body: Vec<u8>, condition: Condition<'_>) -> Result<Written> {
        tracing::debug!("put s3://{}/{key} {condition:?}", self.name);
        let request = self.client.put_object().bucket(&self.name).key(key).body(body.into());
        let request = match condition {
            Condition::Always | Condition::Once => request,
            Condition::IfAbsent => request.if_none_match("*"),
            Condition::IfMatch(etag) => request.if_match(etag),
        };
        let reply = match condition {
            Condition::Once => request.customize().config_override(once(self.timeout)).send().await,
            _ => request.send().await,
        };
        self.written("write", key, condition, reply.map(|reply| reply.e_tag))
    }

    async fn delete(&self, key: &str, condition: Condition<'_>) -> Result<Written> {
        tracing::debug!("delete s3://{}/{key} {condition:?}", self.name);
        let mut request = self.client.delete_object().bucket(&self.name).key(key);
        if let Condition::IfMatch(etag) = condition {
            request = request.if_match(etag);
        }
        self.written("delete", key, condition, request.send().await.map(|_| None))
    }

    async fn delete_once(&self, key: &str, within: Duration) -> Result<()> {
        tracing::debug!("delete s3://{}/{key} once", self.name);
        let request = self.client.delete_object().bucket(&self.name).key(key);
        let reply =
            request.customize().config_override(once(within.min(self.timeout))).send().await;
        self.written("delete", key, Condition::Always, reply.map(|_| None)).map(drop)
    }

    /// A bucket whose versioning is suspended still writes delete markers.
    async fn is_versioned(&self) -> Result<bool> {
        match self.client.get_bucket_versioning().bucket(&self.name).send().await {
            Ok(reply) => Ok(reply.status.is_some()),
            Err(error) if error.code() == Some("NotImplemented") => Ok(false),
            Err(error) => Err(self.failure("read the versioning of", "", &error)),
        }
    }
}

fn unanswered(action: &str, error: &AnyError) -> Error {
    if chain(error).any(|cause| cause.is::<CredentialsError>()) {
        return Error::cannot(ErrorKind::Denied, action, "no AWS credentials could be loaded")
            .with_hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE");
    }
    Error::cannot(ErrorKind::Unavailable, action, Cause::innermost(error))
}

/// `None` if it is over `limit` bytes.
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

fn once(within: Duration) -> config::Builder {
    let timeouts = TimeoutConfig::builder().operation_timeout(within);
    config::Builder::new().retry_config(RetryConfig::disabled()).timeout_config(timeouts.build())
}

fn listed(key: String, size: Option<i64>, time: Option<DateTime>, etag: Option<String>) -> Listed {
    Listed {
        key,
        size: size.and_then(|size| size.try_into().ok()).unwrap_or(0),
        modified: time.and_then(|time| SystemTime::try_from(time).ok()).map(Timestamp::from),
        etag: etag.unwrap_or_default(),
    }
}

/// Learns the store's time from every reply.
#[derive(Debug)]
struct DateReader(StoreClock);

impl Intercept for DateReader {
    fn name(&self) -> &'static str {
        "DateReader"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.0.observe_http_date(context.response().headers().get("date"));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use aws_config::credential_process::CredentialProcessProvider;

    use super::*;

    #[tokio::test]
    async fn missing_credentials_are_no_outage() {
        let failing = CredentialProcessProvider::new("false".into());
        let loader = aws_config::from_env().credentials_provider(failing).region("us-east-1");
        let client = Client::new(&loader.endpoint_url("http://127.0.0.1:1").load().await);
        let bucket = AwsBucket { client, name: "tus".into(), timeout: Duration::from_secs(5) };
        assert_eq!(bucket.ping("locks/").await.unwrap_err().kind(), ErrorKind::Denied);
    }
}
