//! Captures each reply before the SDK parses it.

use std::sync::Arc;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::headers::{HeaderName, Headers};
use azure_core::{Context, Policy, PolicyResult, Request, Response};
use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::store::StoreClock;

/// The largest reply that we accept. A listing page is smaller, even if every blob in it has the
/// maximum amount of metadata.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// An HTTP reply from Azure, with its complete body.
pub(super) struct Reply {
    pub status: u16,
    headers: Headers,
    pub body: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get_optional_str(&HeaderName::from(name.to_owned()))
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Returns the first line of an XML element in an error reply. We leave out the later lines,
    /// because they can quote the request.
    pub fn first_line_of(&self, element: &str) -> Option<String> {
        let text = str::from_utf8(&self.body).ok()?;
        let document = roxmltree::Document::parse(text).ok()?;
        let found = document.descendants().find(|node| node.has_tag_name(element))?;
        found.text()?.lines().next().map(Into::into)
    }

    /// Returns the reply's ETag without quotes, or an empty string if there is none.
    pub fn etag(self) -> String {
        self.header("etag").unwrap_or_default().trim_matches('"').into()
    }
}

/// The place where [`ReplyReader`] saves a reply for the caller. If the SDK retries the request,
/// only the reply to the last attempt is kept.
pub(super) type ReplySlot = Arc<Mutex<Option<Reply>>>;

/// A step in the SDK's request pipeline. It learns the store's time from every reply, and saves the
/// reply in the [`ReplySlot`]. It gives the SDK an empty body, because we parse the body ourselves.
#[derive(Debug)]
pub(super) struct ReplyReader(pub StoreClock);

#[async_trait]
impl Policy for ReplyReader {
    /// Passes the request on to the rest of the pipeline, and saves the reply. Fails if the body is
    /// larger than `MAX_REPLY_BYTES`.
    async fn send(
        &self,
        context: &Context,
        request: &mut Request,
        next: &[Arc<dyn Policy>],
    ) -> PolicyResult {
        let Some(slot) = context.get::<ReplySlot>() else {
            return next[0].send(context, request, &next[1..]).await;
        };
        // Discard the reply to an earlier attempt, if there is one.
        slot.lock().take();
        let response = next[0].send(context, request, &next[1..]).await?;
        self.0.observe_http_date(response.headers().get_optional_str(&azure_core::headers::DATE));
        let (status, headers, mut stream) = response.deconstruct();
        let mut body = Vec::new();
        while let Some(chunk) = stream.try_next().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(azure_core::Error::message(ErrorKind::Io, "the reply is too large"));
            }
        }
        // The SDK needs the headers of an error reply, to decide whether and when to retry.
        let sdk_headers = if status.is_success() { Headers::new() } else { headers.clone() };
        *slot.lock() = Some(Reply { status: status.into(), headers, body: body.into() });
        Ok(Response::new(status, sdk_headers, Box::pin(futures::stream::empty())))
    }
}
