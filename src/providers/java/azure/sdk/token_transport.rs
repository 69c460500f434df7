//! Makes `azure_identity` use our HTTP client, so that our timeout and trusted certificates apply.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use identity_core::error::{ErrorKind, ResultExt};
use identity_core::http::headers::Headers;
use identity_core::http::{
    AsyncRawResponse, ClientOptions, FixedRetryOptions, HttpClient, Request, RetryOptions,
    Transport,
};

/// Wraps our HTTP client in the trait through which `azure_identity` sends requests.
pub(super) fn sender(http: &reqwest::Client) -> Arc<dyn HttpClient> {
    Arc::new(Sender(http.clone()))
}

/// Returns the SDK options that send token requests through `sender`, with at most two retries.
pub(super) fn client_options(sender: Arc<dyn HttpClient>) -> ClientOptions {
    // We limit the retries, because by default the SDK retries for a minute. The storage request
    // that waits for the token would time out before that.
    let retry = RetryOptions::fixed(FixedRetryOptions { max_retries: 2, ..Default::default() });
    let transport = Some(Transport::new(sender));
    ClientOptions { retry, transport, ..ClientOptions::default() }
}

/// Our HTTP client, adapted to the SDK's `HttpClient` trait.
#[derive(Debug)]
struct Sender(reqwest::Client);

#[async_trait]
impl HttpClient for Sender {
    /// Sends the SDK's request with our HTTP client. Returns the status and the body of the reply,
    /// without its headers.
    async fn execute_request(&self, request: &Request) -> identity_core::Result<AsyncRawResponse> {
        let method = request.method().as_str().parse().with_kind(ErrorKind::Other)?;
        let mut outgoing = self.0.request(method, request.url().clone());
        for (name, value) in request.headers().iter() {
            outgoing = outgoing.header(name.as_str(), value.as_str());
        }
        let reply =
            outgoing.body(Bytes::from(request.body())).send().await.with_kind(ErrorKind::Io)?;
        let status = reply.status().as_u16().into();
        let body = reply.bytes().await.with_kind(ErrorKind::Io)?;
        Ok(AsyncRawResponse::from_bytes(status, Headers::new(), body))
    }
}
