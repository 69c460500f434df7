//! The only file that knows the Azure SDK, which is frozen and will one day be replaced.
//!
//! The SDK builds, signs and retries requests. Replies are read here: its own parser fails a
//! whole listing on an access tier that it does not know, and alters names.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind as SdkErrorKind;
use azure_core::headers::{HeaderName, Headers};
use azure_core::request_options::{IfMatchCondition, LeaseDuration, LeaseId, Metadata};
use azure_core::{
    ClientOptions, Context, ExponentialRetryOptions, Policy, PolicyResult, Request, Response,
    RetryOptions, TransportOptions,
};
use azure_storage::{CloudLocation, ConnectionString, EndpointProtocol, StorageCredentials};
use azure_storage_blobs::prelude::{ClientBuilder, ContainerClient};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::blob::{Blob, ROSTER_KEY};
use crate::lock::Span;
use crate::store::error::root_cause;
use crate::store::{Error, ErrorKind, Options, Result, StoreClock};

const RETRIES: u32 = 2;
const PAGE_SIZE: NonZeroU32 = NonZeroU32::new(2000).unwrap();
/// A page of blobs that all have the most metadata stays below this.
const MAX_REPLY_BYTES: usize = 32 << 20;
const CREDENTIALS_HINT: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN";

/// The service's answer, unless it failed.
pub(super) type Answer<T = ()> = Result<Result<T, Declined>>;

/// A request that the blob's state does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Declined {
    Missing,
    /// It exists already, its ETag is another, or its lease is not as the request assumed.
    Conflict,
}

/// What a change requires of the blob.
#[derive(Clone, Copy, Default)]
pub(super) struct Expect<'a> {
    pub lease: Option<&'a str>,
    pub etag: Option<&'a str>,
}

pub(super) struct Container {
    client: ContainerClient,
    /// For a request that must not be sent twice.
    without_retries: ContainerClient,
    timeout: Duration,
}

/// Applies an optional argument to one of the SDK's request builders.
macro_rules! set {
    ($request:ident . $method:ident ($value:expr)) => {
        if let Some(value) = $value {
            $request = $request.$method(value);
        }
    };
}

impl Container {
    pub fn connect(name: &str, options: &Options, clock: StoreClock) -> Result<Self> {
        let (location, credentials) = account(options)?;
        // The SDK's own client opens a connection for each request, and has no timeout.
        let http = reqwest::Client::builder()
            .timeout(options.timeout)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| Error::new(ErrorKind::Other, root_cause(&error)))?;
        let retries = ExponentialRetryOptions::default()
            .max_retries(RETRIES)
            .initial_delay(Duration::from_millis(100));
        let client = |retry| {
            let mut options =
                ClientOptions::new(TransportOptions::new(Arc::new(http.clone()))).retry(retry);
            options.per_retry_policies_mut().push(Arc::new(Tap(clock.clone())));
            let builder = ClientBuilder::with_location(location.clone(), credentials.clone());
            builder.client_options(options).container_client(name)
        };
        Ok(Self {
            client: client(RetryOptions::exponential(retries)),
            without_retries: client(RetryOptions::none()),
            timeout: options.timeout,
        })
    }

    /// Sends a request, and returns the reply that [`Tap`] kept of it.
    async fn call<T, F>(
        &self,
        action: &str,
        name: &str,
        send: impl FnOnce(Context) -> F,
    ) -> Answer<Reply>
    where
        F: IntoFuture<Output = azure_core::Result<T>>,
    {
        let place = format!("az://{}/{name}", self.client.container_name());
        tracing::debug!("{action} {place}");
        let failure =
            |kind, cause: &str| Error::new(kind, format!("cannot {action} {place}: {cause}"));
        let late =
            || failure(ErrorKind::Unavailable, &format!("no answer within {}", Span(self.timeout)));

        let kept = Kept::default();
        let mut context = Context::new();
        context.insert(kept.clone());
        // This also bounds a Retry-After header, and the fetching of a token.
        let limit = self.timeout * (RETRIES + 2) + Duration::from_secs(2);
        let error = tokio::time::timeout(limit, send(context)).await.map_err(|_| late())?.err();
        if let Some(reply) = kept.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            return Ok(Ok(reply));
        }
        let error = error.ok_or_else(late)?;
        let SdkErrorKind::HttpResponse { status, error_code } = error.kind() else {
            return Err(match error.kind() {
                SdkErrorKind::Io => failure(ErrorKind::Unavailable, &root_cause(&error)),
                SdkErrorKind::Credential => {
                    failure(ErrorKind::Denied, "no access token could be had").with_hint(format!(
                        "run az login, check the managed identity, or {CREDENTIALS_HINT}"
                    ))
                }
                SdkErrorKind::DataConversion if !root_cause(&error).starts_with("Invalid") => {
                    failure(ErrorKind::Unavailable, "the reply is not the service's")
                }
                _ => failure(ErrorKind::Denied, "the request could not be signed")
                    .with_hint(CREDENTIALS_HINT),
            });
        };
        let (status, code) = (u16::from(*status), error_code.as_deref().unwrap_or("no error code"));
        let cause = format!("HTTP {status}, {code}");
        match (status, code) {
            (404, "BlobNotFound") => Ok(Err(Declined::Missing)),
            (404, _) | (_, "InvalidResourceName") => {
                Err(failure(ErrorKind::NotAStore, "no such container")
                    .with_hint("check the container's name, the account and the endpoint"))
            }
            (409 | 412, "BlobAlreadyExists" | "ConditionNotMet") => Ok(Err(Declined::Conflict)),
            (409 | 412, _) if code.starts_with("Lease") => Ok(Err(Declined::Conflict)),
            (401 | 403, _) => Err(failure(ErrorKind::Denied, &cause).with_hint(
                "check the key, SAS token or role, and what it may do in this container",
            )),
            (408 | 429 | 500.., _) => Err(failure(ErrorKind::Unavailable, &cause).with_hint(
                "try again later, or ask less of the store with --concurrency or --rate",
            )),
            _ => Err(failure(ErrorKind::Other, &cause)),
        }
    }

    /// One page of the listing, as XML.
    pub async fn list(&self, prefix: &str, marker: Option<String>) -> Result<Bytes> {
        self.list_up_to(PAGE_SIZE, prefix, marker).await
    }

    /// The cheapest request that needs no right but to list. Its reply tells the time.
    pub async fn ping(&self, prefix: &str) -> Result<()> {
        self.list_up_to(NonZeroU32::MIN, prefix, None).await.map(drop)
    }

    async fn list_up_to(
        &self,
        count: NonZeroU32,
        prefix: &str,
        marker: Option<String>,
    ) -> Result<Bytes> {
        let mut request = self
            .client
            .list_blobs()
            .prefix(prefix.to_owned())
            .include_metadata(true)
            .max_results(count);
        set!(request.marker(marker));
        let send = |context| async move {
            request.context(context).into_stream().next().await.transpose()
        };
        Ok(self.call("list", prefix, send).await?.map(|reply| reply.body).unwrap_or_default())
    }

    /// With a lease id, it is declined unless that is the blob's current lease.
    pub async fn properties(&self, name: &str, lease: Option<&str>) -> Answer<Blob> {
        let mut request = self.client.blob_client(name).get_properties();
        set!(request.lease_id(lease.map(lease_id).transpose()?));
        let answer = self.call("read", name, |context| request.context(context)).await?;
        Ok(answer.map(|reply| Blob::from_headers(name, |header| reply.header(header))))
    }

    /// The first 16 MiB of a blob that is not empty.
    pub async fn content(&self, name: &str) -> Answer<Bytes> {
        let request = self.client.blob_client(name).get().chunk_size(16_u64 << 20);
        let send = |context| async move {
            request.context(context).into_stream().next().await.transpose()
        };
        Ok(self.call("read", name, send).await?.map(|reply| reply.body))
    }

    pub async fn put(&self, name: &str, body: &'static str, overwrite: bool) -> Answer {
        let mut request = self.client.blob_client(name).put_block_blob(body);
        set!(request.if_match((!overwrite).then(|| IfMatchCondition::NotMatch("*".into()))));
        Ok(self.call("write", name, |context| request.context(context)).await?.map(drop))
    }

    /// Takes the lease `lease`, or changes its length if the blob has it already. Without a
    /// length it never ends. Returns the blob's ETag.
    pub async fn lease(
        &self,
        name: &str,
        lease: &str,
        length: Option<Duration>,
        etag: Option<&str>,
    ) -> Answer<String> {
        let length = length.map_or(LeaseDuration::Infinite, LeaseDuration::from);
        let mut request =
            self.client.blob_client(name).acquire_lease(length).proposed_lease_id(lease_id(lease)?);
        set!(request.if_match(etag.map(matching)));
        Ok(self.call("lease", name, |context| request.context(context)).await?.map(Reply::etag))
    }

    pub async fn renew(&self, name: &str, lease: &str) -> Answer {
        let request = self.client.blob_client(name).blob_lease_client(lease_id(lease)?).renew();
        Ok(self
            .call("renew the lease of", name, |context| request.context(context))
            .await?
            .map(drop))
    }

    /// A second copy could arrive just after a newcomer got the lease.
    pub async fn break_lease(&self, name: &str, period: Duration) -> Answer {
        let request =
            self.without_retries.blob_client(name).break_lease().lease_break_period(period);
        Ok(self
            .call("break the lease of", name, |context| request.context(context))
            .await?
            .map(drop))
    }

    /// Returns the blob's new ETag.
    pub async fn set_roster(
        &self,
        name: &str,
        encoded: String,
        expect: Expect<'_>,
    ) -> Answer<String> {
        let mut metadata = Metadata::new();
        metadata.insert(ROSTER_KEY, encoded);
        let mut request = self.client.blob_client(name).set_metadata().metadata(metadata);
        set!(request.lease_id(expect.lease.map(lease_id).transpose()?));
        set!(request.if_match(expect.etag.map(matching)));
        Ok(self
            .call("write the metadata of", name, |context| request.context(context))
            .await?
            .map(Reply::etag))
    }

    /// Without a lease id, the service declines to delete a blob that is leased.
    pub async fn delete(&self, name: &str, expect: Expect<'_>) -> Answer {
        let mut request = self.client.blob_client(name).delete();
        set!(request.lease_id(expect.lease.map(lease_id).transpose()?));
        set!(request.if_match(expect.etag.map(matching)));
        Ok(self.call("delete", name, |context| request.context(context)).await?.map(drop))
    }
}

fn matching(etag: &str) -> IfMatchCondition {
    IfMatchCondition::Match(format!("\"{etag}\""))
}

fn lease_id(text: &str) -> Result<LeaseId> {
    text.parse().map_err(|_| Error::new(ErrorKind::Invalid, "an Azure lease id must be a UUID"))
}

fn account(options: &Options) -> Result<(CloudLocation, StorageCredentials)> {
    let variable = |name| {
        std::env::var(name)
            .ok()
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    // The SDK's errors are dropped here, since they quote the secret.
    let invalid = |what: &str| Error::new(ErrorKind::Invalid, what).with_hint(CREDENTIALS_HINT);

    let connection = variable("AZURE_STORAGE_CONNECTION_STRING");
    let connection = connection.as_deref().map(ConnectionString::new).transpose();
    let connection = connection
        .map_err(|_| invalid("AZURE_STORAGE_CONNECTION_STRING is not a connection string"))?;
    let connection = connection.filter(|given| {
        options.account.is_none() || given.account_name == options.account.as_deref()
    });

    let (account, uri, credentials) = match connection {
        Some(given) if given.use_development_storage == Some(true) => {
            let account = azure_storage::EMULATOR_ACCOUNT;
            (
                account.to_owned(),
                format!("http://127.0.0.1:10000/{account}"),
                Ok(StorageCredentials::emulator()),
            )
        }
        Some(given) => {
            let account = given.account_name.unwrap_or_default();
            let scheme =
                given.default_endpoints_protocol.as_ref().unwrap_or(&EndpointProtocol::Https);
            let suffix = given.endpoint_suffix.unwrap_or("core.windows.net");
            let uri = given
                .blob_endpoint
                .map_or(format!("{scheme}://{account}.blob.{suffix}"), Into::into);
            (account.to_owned(), uri, given.storage_credentials())
        }
        None => {
            let account = options.account.clone().or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
            let account = account.ok_or_else(|| invalid("no Azure storage account is set"))?;
            let credentials =
                match (variable("AZURE_STORAGE_KEY"), variable("AZURE_STORAGE_SAS_TOKEN")) {
                    (Some(key), _) => Ok(StorageCredentials::access_key(account.clone(), key)),
                    (None, Some(token)) => StorageCredentials::sas_token(token),
                    (None, None) => azure_identity::create_credential()
                        .map(StorageCredentials::token_credential),
                };
            (account.clone(), format!("https://{account}.blob.core.windows.net"), credentials)
        }
    };
    let credentials =
        credentials.map_err(|_| invalid("the Azure credentials hold no usable key or token"))?;
    let uri =
        options.endpoint.as_ref().map_or(uri.as_str(), url::Url::as_str).trim_end_matches('/');
    Ok((CloudLocation::Custom { account, uri: uri.into() }, credentials))
}

struct Reply {
    headers: Headers,
    body: Bytes,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get_optional_str(&HeaderName::from(name.to_owned()))
    }

    fn etag(self) -> String {
        self.header("etag").unwrap_or_default().trim_matches('"').into()
    }
}

/// Where [`Tap`] puts the successful reply to one call.
#[derive(Clone, Default)]
struct Kept(Arc<Mutex<Option<Reply>>>);

/// Learns the store's time from every reply, and keeps a successful one from the SDK's parser.
#[derive(Debug)]
struct Tap(StoreClock);

#[async_trait]
impl Policy for Tap {
    async fn send(
        &self,
        context: &Context,
        request: &mut Request,
        next: &[Arc<dyn Policy>],
    ) -> PolicyResult {
        let response = next[0].send(context, request, &next[1..]).await?;
        self.0.observe_http_date(response.headers().get_optional_str(&azure_core::headers::DATE));
        let Some(kept) = context.get::<Kept>().filter(|_| response.status().is_success()) else {
            return Ok(response);
        };
        let (status, headers, mut stream) = response.deconstruct();
        let mut body = Vec::new();
        while let Some(chunk) = stream.try_next().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(azure_core::Error::message(SdkErrorKind::Io, "the reply is too large"));
            }
        }
        *kept.0.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Reply { headers, body: body.into() });
        Ok(Response::new(status, Headers::new(), Box::pin(futures::stream::empty())))
    }
}
