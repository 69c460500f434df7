//! The requests of the tus protocol, and what each response means.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::channel::mpsc::UnboundedReceiver;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::{HeaderMap, Method, StatusCode};

use super::{Endpoint, Transport, UploadPath};
use crate::error::{Cause, Error, ErrorKind, Result};

const METADATA: &str = "upload-metadata";
const OFFSET: &str = "upload-offset";
const LENGTH: &str = "upload-length";

/// One running server.
#[derive(Clone, Debug)]
pub(crate) struct Replica {
    endpoint: Endpoint,
    headers: HeaderMap,
    transport: Transport,
}

/// A server's answer to a request for an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer<T> {
    Done(T),
    Refused(Refused),
    NotFound,
}

/// How a server has refused a request that it may accept later, or at another offset. It has no
/// status if the server only closed the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refused(Option<StatusCode>);

/// What a HEAD request shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub offset: u64,
    pub length: Option<u64>,
}

#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "no transport reads it"))]
pub(super) struct Request {
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
    /// Each piece is sent as soon as it is received from this channel.
    pub body: Option<UnboundedReceiver<Bytes>>,
    pub max_reply_bytes: usize,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` if the body was not wanted, was too long, or was cut off.
    pub body: Option<Bytes>,
}

impl Reply {
    fn text(&self, header: &str) -> Option<&str> {
        self.headers.get(header)?.to_str().ok()
    }

    fn number(&self, header: &str) -> Option<u64> {
        self.text(header)?.trim().parse().ok()
    }
}

impl Refused {
    /// Whether the server said that the request's offset is wrong.
    pub fn is_for_its_offset(self) -> bool {
        self.0 == Some(StatusCode::CONFLICT)
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(StatusCode::OK) => f.write_str("HTTP 200 without an offset"),
            Some(status) => write!(f, "HTTP {}", status.as_u16()),
            None => f.write_str("a closed connection"),
        }
    }
}

impl Replica {
    pub(super) fn new(endpoint: Endpoint, headers: HeaderMap, transport: Transport) -> Self {
        Self { endpoint, headers, transport }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn request(&self, method: Method, upload: Option<&UploadPath>) -> Request {
        let url = upload.map_or(self.endpoint.to_string(), |it| self.endpoint.url_of(it));
        let mut headers = self.headers.clone();
        headers.remove(METADATA);
        headers.insert("tus-resumable", HeaderValue::from_static("1.0.0"));
        Request { method, url, headers, body: None, max_reply_bytes: 0 }
    }

    /// Returns the server's list of protocol extensions. Returns `None` if there is none, for
    /// example because a proxy answers OPTIONS requests itself.
    pub async fn extensions(&self, limit: Duration) -> Result<Option<String>> {
        let reply = self.transport.send(self.request(Method::OPTIONS, None), limit).await?;
        Ok(reply.and_then(|reply| Some(reply.text("tus-extension")?.replace(' ', ""))))
    }

    /// Whether the server words its errors as FastAPI does, the framework of tuspyserver. We ask
    /// with a GET request for the endpoint, which names no upload.
    pub async fn answers_like_fastapi(&self, limit: Duration) -> Result<bool> {
        for url in [self.endpoint.to_string(), self.endpoint.with_the_other_ending()] {
            let request = Request { url, max_reply_bytes: 1024, ..self.request(Method::GET, None) };
            let body = self.transport.send(request, limit).await?.and_then(|reply| reply.body);
            if body.is_some_and(|body| body.starts_with(br#"{"detail":"#)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Creates an upload. If the operator has given the header `Upload-Metadata`, its entries are
    /// added to `metadata`, and replace those with the same keys.
    pub async fn create(
        &self,
        length: u64,
        metadata: &[(&str, &str)],
        limit: Duration,
    ) -> Result<UploadPath> {
        let given = self.headers.get_all(METADATA).iter().filter_map(|it| it.to_str().ok());
        let mut entries: Vec<String> =
            given.flat_map(|it| it.split(',')).map(|entry| entry.trim().into()).collect();
        for (key, value) in metadata {
            if !entries.iter().any(|entry| entry.split(' ').next() == Some(key)) {
                entries.push(format!("{key} {}", BASE64_STANDARD.encode(value)));
            }
        }
        let entries: HeaderValue = entries.join(",").parse().expect("each entry is a valid value");
        let action = format!("create an upload at {}", self.endpoint);
        let post = async |url| {
            let mut request = Request { url, ..self.request(Method::POST, None) };
            request.headers.insert(METADATA, entries.clone());
            request.headers.insert(LENGTH, length.into());
            request.headers.insert(CONTENT_LENGTH, 0.into());
            let reply = self.transport.send(request, limit).await?;
            reply.ok_or_else(|| wrong_answer(&action, "the server closed the connection".into()))
        };
        let mut reply = post(self.endpoint.to_string()).await?;
        // Some servers want a slash at the end of the URL, and others refuse one.
        if matches!(reply.status.as_u16(), 301 | 307 | 308 | 404 | 405) {
            reply = post(self.endpoint.with_the_other_ending()).await?;
        }
        if !reply.status.is_success() {
            return Err(unexpected(&action, reply.status));
        }
        let upload = reply.text(LOCATION.as_str()).and_then(|it| self.endpoint.upload_at(it));
        upload.ok_or_else(|| wrong_answer(&action, "the response names no upload".into()))
    }

    /// Asks for the upload's offset. Most servers first ask the upload's holder to let go.
    pub async fn head(&self, upload: &UploadPath, limit: Duration) -> Result<Answer<Progress>> {
        let progress =
            |it: &Reply| Some(Progress { offset: it.number(OFFSET)?, length: it.number(LENGTH) });
        self.ask(self.request(Method::HEAD, Some(upload)), limit, progress).await
    }

    /// Writes `length` bytes at `offset`, and returns the new offset. The bytes come from `pieces`.
    pub async fn patch(
        &self,
        upload: &UploadPath,
        (offset, length): (u64, u64),
        pieces: UnboundedReceiver<Bytes>,
        limit: Duration,
    ) -> Result<Answer<u64>> {
        let mut request = self.request(Method::PATCH, Some(upload));
        let content_type = HeaderValue::from_static("application/offset+octet-stream");
        request.headers.insert(CONTENT_TYPE, content_type);
        request.headers.insert(CONTENT_LENGTH, length.into());
        request.headers.insert(OFFSET, offset.into());
        request.body = Some(pieces);
        self.ask(request, limit, |reply| reply.number(OFFSET)).await
    }

    pub async fn delete(&self, upload: &UploadPath, limit: Duration) -> Result<Answer<()>> {
        let is_deleted = |reply: &Reply| (reply.status == StatusCode::NO_CONTENT).then_some(());
        self.ask(self.request(Method::DELETE, Some(upload)), limit, is_deleted).await
    }

    /// Downloads the bytes of an unfinished upload. Returns `None` if the server does not give
    /// them, or if there are more than `max_bytes`.
    pub async fn read(
        &self,
        upload: &UploadPath,
        max_bytes: usize,
        limit: Duration,
    ) -> Option<Bytes> {
        let request =
            Request { max_reply_bytes: max_bytes, ..self.request(Method::GET, Some(upload)) };
        let reply = self.transport.send(request, limit).await.ok()??;
        reply.body.filter(|_| reply.status == StatusCode::OK)
    }

    /// Sends a request for an upload. `result` reads the result from a successful response.
    async fn ask<T>(
        &self,
        request: Request,
        limit: Duration,
        result: impl FnOnce(&Reply) -> Option<T>,
    ) -> Result<Answer<T>> {
        let action = format!("send {} {}", request.method, request.url);
        let Some(reply) = self.transport.send(request, limit).await? else {
            return Ok(Answer::Refused(Refused(None)));
        };
        if reply.status.is_success()
            && let Some(result) = result(&reply)
        {
            return Ok(Answer::Done(result));
        }
        match reply.status.as_u16() {
            404 | 410 => Ok(Answer::NotFound),
            // A locked upload gets an empty 200 from older Java servers, 500 from tusd, and 503
            // from tuspyserver. A request that is interrupted gets 400, or a proxy's 408 or 502.
            200 | 400 | 408 | 409 | 423 | 429 | 500 | 502..=504 => {
                Ok(Answer::Refused(Refused(Some(reply.status))))
            }
            _ => Err(unexpected(&action, reply.status)),
        }
    }
}

/// Builds the error for a response that no tus server would give.
fn wrong_answer(action: &str, cause: String) -> Error {
    Error::cannot(ErrorKind::Other, action, Cause(cause))
        .with_hint("check that the URL is the one at which your clients create uploads")
}

/// Builds the error for a response with a `status` that we cannot go on from.
fn unexpected(action: &str, status: StatusCode) -> Error {
    let error = wrong_answer(action, format!("the server answered HTTP {}", status.as_u16()));
    match status.as_u16() {
        300..400 => error.with_hint(
            "tuslock follows no redirect. Give the final URL, and check whether it needs https",
        ),
        401 | 403 => error
            .with_kind(ErrorKind::Denied)
            .with_hint("give credentials with --header 'Authorization: …' or --header @FILE"),
        400 | 422 => error.with_hint(
            "if a hook wants certain metadata, add --header 'Upload-Metadata: KEY BASE64'",
        ),
        413 => {
            error.with_hint("a scratch upload declares up to 1 MiB, so the server must allow that")
        }
        500.. => error.with_hint("look at the server's log"),
        _ => error,
    }
}
