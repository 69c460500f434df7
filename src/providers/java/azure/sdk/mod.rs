//! All code that uses the Azure SDK. It is kept in this folder because the SDK is no longer
//! developed and will have to be replaced.
//!
//! The SDK builds, signs and retries requests, but we parse the replies ourselves. The SDK's parser
//! fails a whole listing if one blob has an unknown access tier, and it alters blob names.

mod account;
mod failure;
mod identity;
mod machine_identity;
mod reply;
mod token;
mod token_source;
mod token_transport;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use azure_core::request_options::{IfMatchCondition, LeaseDuration, LeaseId, Metadata};
use azure_core::{ClientOptions, Context, ExponentialRetryOptions, RetryOptions, TransportOptions};
use azure_storage_blobs::container::operations::ListBlobsBuilder;
use azure_storage_blobs::prelude::{ClientBuilder, ContainerClient};
use bytes::Bytes;
use futures::StreamExt;

use self::account::Account;
use self::reply::{Reply, ReplyReader, ReplySlot};
use super::blob::{Blob, OWNER_LIST_KEY};
use super::settings::AzureSettings;
use crate::error::Cause;
use crate::providers::bucket;
use crate::store::{Error, ErrorKind, Result, StoreClock};

const RETRIES: u32 = 2;
const PAGE_SIZE: NonZeroU32 = NonZeroU32::new(2000).unwrap();

/// The result of a request. The outer error is a real failure. The inner error means that the
/// blob's state did not allow the request.
pub(super) type Answer<T = ()> = Result<Result<T, Declined>>;

/// Why the blob's state did not allow a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Declined {
    Missing,
    /// The blob already exists, has a different ETag, or does not have the expected lease.
    Conflict,
}

/// The lease id and the ETag that a blob must have for a change to succeed. A lease is Azure's lock
/// on a blob.
#[derive(Clone, Copy, Default)]
pub(super) struct Expect<'a> {
    pub lease: Option<&'a str>,
    pub etag: Option<&'a str>,
}

/// A client for one Azure blob container.
pub(super) struct Container {
    client: ContainerClient,
    /// The client for requests that must not be sent twice.
    without_retries: ContainerClient,
    timeout: Duration,
    /// Whether the account's URL is unusable because no path can be appended to it.
    has_opaque_uri: bool,
    /// Where the credentials come from, for messages. An example is "the workload identity".
    pub source: &'static str,
}

/// Sets an optional value on one of the SDK's request builders. `set!(request.marker(value))` calls
/// `marker` if `value` is `Some`, and does nothing if it is `None`.
macro_rules! set {
    ($request:ident . $method:ident ($value:expr)) => {
        if let Some(value) = $value {
            $request = $request.$method(value);
        }
    };
}

impl Container {
    /// Creates the client for the container `name`. No request is sent yet.
    pub fn connect(name: &str, settings: &AzureSettings, clock: StoreClock) -> Result<Self> {
        bucket::check_certificate_file()?;
        // We use our own HTTP client, because the SDK's default client opens a new connection for
        // each request and has no timeout.
        let http = reqwest::Client::builder()
            .timeout(settings.timeout)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| Error::new(ErrorKind::Other, Cause::innermost(&error).to_string()))?;
        let account = Account::find(settings, &http)?;
        tracing::debug!("Azure credentials: {}", account.source);
        let retries = ExponentialRetryOptions::default()
            .max_retries(RETRIES)
            .initial_delay(Duration::from_millis(100));
        let client = |retry| {
            let mut options =
                ClientOptions::new(TransportOptions::new(Arc::new(http.clone()))).retry(retry);
            options.per_retry_policies_mut().push(Arc::new(ReplyReader(clock.clone())));
            let builder =
                ClientBuilder::with_location(account.location(), account.credentials.clone());
            builder.client_options(options).container_client(name)
        };
        Ok(Self {
            client: client(RetryOptions::exponential(retries)),
            without_retries: client(RetryOptions::none()),
            timeout: settings.timeout,
            has_opaque_uri: account.has_opaque_uri(),
            source: account.source,
        })
    }

    /// Sends a request, and returns the reply that [`ReplyReader`] saved. `action` and `name` are
    /// used in the log and in errors.
    async fn call<T, F>(
        &self,
        action: &str,
        name: &str,
        send: impl FnOnce(Context) -> F,
    ) -> Answer<Reply>
    where
        F: IntoFuture<Output = azure_core::Result<T>>,
    {
        let action = format!("{action} az://{}/{name}", self.client.container_name());
        tracing::debug!("{action}");

        let slot = ReplySlot::default();
        let mut context = Context::new();
        context.insert(slot.clone());
        // The limit for the whole call is longer than the timeouts of all attempts together,
        // because the SDK may also wait for a Retry-After header and fetch a token.
        let limit = self.timeout * (RETRIES + 2) + Duration::from_secs(2);
        let sent = tokio::time::timeout(limit, send(context)).await;
        // `sent` is `Err` if the time limit was reached. The slot is empty if the last attempt got
        // no complete reply.
        match (sent, slot.lock().take()) {
            (Ok(_), Some(reply)) if reply.is_success() => Ok(Ok(reply)),
            (_, Some(reply)) if !reply.is_success() => self.refusal(&action, &reply).map(Err),
            (Ok(Err(error)), None) => Err(self.unanswered(&action, &error)),
            _ => Err(Error::cannot(ErrorKind::Unavailable, action, Cause::timeout(self.timeout))),
        }
    }

    /// Lists one page of the blobs below `prefix`, and returns the XML. `marker` says where to
    /// continue an earlier listing, and is `None` for the first page.
    pub async fn list(&self, prefix: &str, marker: Option<String>) -> Result<Bytes> {
        let mut request = self.listing(prefix).max_results(PAGE_SIZE);
        set!(request.marker(marker));
        self.send_listing(prefix, request).await
    }

    /// Lists at most `limit` names below `prefix`, and returns the XML. With `is_one_level`, the
    /// blobs below each further slash are listed as one prefix.
    pub async fn list_first(&self, prefix: &str, limit: u16, is_one_level: bool) -> Result<Bytes> {
        let limit = NonZeroU32::new(limit.into()).unwrap_or(NonZeroU32::MIN);
        let mut request = self.listing(prefix).max_results(limit);
        set!(request.delimiter(is_one_level.then_some("/")));
        self.send_listing(prefix, request).await
    }

    /// Sends the cheapest request that needs only the permission to list. We learn the store's time
    /// from the reply.
    pub async fn ping(&self, prefix: &str) -> Result<()> {
        self.send_listing(prefix, self.listing(prefix).max_results(NonZeroU32::MIN)).await.map(drop)
    }

    /// Starts a request for the blobs below `prefix`, with their metadata.
    fn listing(&self, prefix: &str) -> ListBlobsBuilder {
        self.client.list_blobs().prefix(prefix.to_owned()).include_metadata(true)
    }

    /// Sends a listing `request` for `prefix`, and returns the XML of its first page.
    async fn send_listing(&self, prefix: &str, request: ListBlobsBuilder) -> Result<Bytes> {
        let send = |context| async move {
            request.context(context).into_stream().next().await.transpose()
        };
        Ok(self.call("list", prefix, send).await?.map(|reply| reply.body).unwrap_or_default())
    }

    /// Reads a blob's properties. If `lease` is given and is not the blob's current lease id, the
    /// request is declined.
    pub async fn properties(&self, name: &str, lease: Option<&str>) -> Answer<Blob> {
        let mut request = self.client.blob_client(name).get_properties();
        set!(request.lease_id(lease.map(lease_id).transpose()?));
        let answer = self.call("read", name, |context| request.context(context)).await?;
        Ok(answer.map(|reply| Blob::from_headers(name, |header| reply.header(header))))
    }

    /// Reads the first 16 MiB of a blob. The blob must not be empty.
    pub async fn content(&self, name: &str) -> Answer<Bytes> {
        let request = self.client.blob_client(name).get().chunk_size(16_u64 << 20);
        let send = |context| async move {
            request.context(context).into_stream().next().await.transpose()
        };
        Ok(self.call("read", name, send).await?.map(|reply| reply.body))
    }

    /// Writes `body` to the blob `name`. Unless `overwrite` is set, the request is declined if the
    /// blob already exists.
    pub async fn put(&self, name: &str, body: &'static str, overwrite: bool) -> Answer {
        let mut request = self.client.blob_client(name).put_block_blob(body);
        set!(request.if_match((!overwrite).then(|| IfMatchCondition::NotMatch("*".into()))));
        let answer = self.call("write", name, |context| request.context(context)).await?;
        Ok(answer.map(drop))
    }

    /// Takes a lease with the id `lease`, or changes the lease's length if the blob already has
    /// that lease. If `length` is `None`, the lease never expires. If `etag` is given, the blob
    /// must still have that ETag. Returns the blob's ETag.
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
        set!(request.if_match(etag.map(if_match_condition)));
        let answer = self.call("lease", name, |context| request.context(context)).await?;
        Ok(answer.map(Reply::etag))
    }

    /// Renews the blob's lease, whose id must be `lease`.
    pub async fn renew(&self, name: &str, lease: &str) -> Answer {
        let request = self.client.blob_client(name).blob_lease_client(lease_id(lease)?).renew();
        let answer =
            self.call("renew the lease of", name, |context| request.context(context)).await?;
        Ok(answer.map(drop))
    }

    /// Tells Azure to end ("break") the blob's lease within `period`, no matter who holds it. The
    /// request is never retried. A retry could arrive just after a new holder got the lease, and
    /// break that lease too.
    pub async fn break_lease(&self, name: &str, period: Duration) -> Answer {
        let request =
            self.without_retries.blob_client(name).break_lease().lease_break_period(period);
        let answer =
            self.call("break the lease of", name, |context| request.context(context)).await?;
        Ok(answer.map(drop))
    }

    /// Replaces the blob's metadata with `encoded`, which is the list of the operators who hold the
    /// lock. Returns the blob's new ETag.
    pub async fn set_owner_list(
        &self,
        name: &str,
        encoded: String,
        expect: Expect<'_>,
    ) -> Answer<String> {
        let mut metadata = Metadata::new();
        metadata.insert(OWNER_LIST_KEY, encoded);
        let mut request = self.client.blob_client(name).set_metadata().metadata(metadata);
        set!(request.lease_id(expect.lease.map(lease_id).transpose()?));
        set!(request.if_match(expect.etag.map(if_match_condition)));
        let answer =
            self.call("write the metadata of", name, |context| request.context(context)).await?;
        Ok(answer.map(Reply::etag))
    }

    /// Deletes a blob. The service declines to delete a leased blob unless `expect` has the id of
    /// that lease.
    pub async fn delete(&self, name: &str, expect: Expect<'_>) -> Answer {
        let mut request = self.client.blob_client(name).delete();
        set!(request.lease_id(expect.lease.map(lease_id).transpose()?));
        set!(request.if_match(expect.etag.map(if_match_condition)));
        let answer = self.call("delete", name, |context| request.context(context)).await?;
        Ok(answer.map(drop))
    }
}

/// Builds the If-Match condition for `etag`. The caller passes the ETag without quotes, and this
/// function adds them.
fn if_match_condition(etag: &str) -> IfMatchCondition {
    IfMatchCondition::Match(format!("\"{etag}\""))
}

/// Parses `text` into the SDK's type for a lease id. Fails if it is not a UUID.
fn lease_id(text: &str) -> Result<LeaseId> {
    text.parse().map_err(|_| Error::new(ErrorKind::Invalid, "an Azure lease id must be a UUID"))
}
