//! Sends one HTTP request with `reqwest`.

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use reqwest::redirect::Policy;
use reqwest::{Body, Client};

use super::replica::{Reply, Request};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::providers::bucket::check_certificate_file;

const TRUST_HINT: &str = "for a private CA, name its PEM file in SSL_CERT_FILE";

#[derive(Clone, Debug)]
pub(super) struct Transport(Client);

impl Transport {
    pub fn new() -> Result<Self> {
        check_certificate_file()?;
        // Each request gets a connection of its own, as separate clients would have.
        let client =
            Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
        let client = client.user_agent(concat!("tuslock/", env!("CARGO_PKG_VERSION"))).build();
        let failed =
            |error| Error::cannot(ErrorKind::Other, "set up TLS", Cause::innermost(&error));
        client.map(Self).map_err(failed)
    }

    /// Returns `None` if the server closed the connection without a response. Fails if the server
    /// cannot be reached, does not speak HTTP, or needs longer than `limit`.
    pub async fn send(&self, request: Request, limit: Duration) -> Result<Option<Reply>> {
        let action = format!("send {} {}", request.method, request.url);
        tracing::debug!("{action}");
        let error = match tokio::time::timeout(limit, self.exchange(request)).await {
            Ok(Ok(reply)) => return Ok(Some(reply)),
            Ok(Err(error)) => error,
            Err(_) => {
                return Err(Error::cannot(ErrorKind::Unavailable, action, Cause::timeout(limit))
                    .with_hint("check the server; if it is only slow, raise --timeout"));
            }
        };
        let is_garbled = crate::providers::bucket::chain(&error)
            .any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse));
        if !error.is_connect() && !error.is_builder() && !is_garbled {
            return Ok(None);
        }
        Err(Error::untrusted(&action, &error, TRUST_HINT).unwrap_or_else(|| {
            Error::cannot(ErrorKind::Unavailable, &action, Cause::innermost(&error))
                .with_hint("check the URL, and that the server is running")
        }))
    }

    async fn exchange(&self, request: Request) -> reqwest::Result<Reply> {
        let Request { method, url, headers, body, max_reply_bytes } = request;
        let mut builder = self.0.request(method, url).headers(headers);
        if let Some(pieces) = body {
            let frames = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
            builder = builder.body(Body::wrap(StreamBody::new(frames)));
        }
        let (head, body) = hyper::Response::<Body>::from(builder.send().await?).into_parts();
        let body = match max_reply_bytes {
            0 => None,
            max => Limited::new(body, max).collect().await.ok().map(|body| body.to_bytes()),
        };
        Ok(Reply { status: head.status, headers: head.headers, body })
    }
}
