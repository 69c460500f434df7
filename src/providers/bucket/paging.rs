//! A cloud listing as a stream of pages.

use futures::{Stream, stream};

use crate::error::{Error, ErrorKind};
use crate::store::Result;

/// Returns all pages of a listing. `fetch` takes a continuation token, and returns one page and the
/// next token. The first call gets `None` as its token. The listing ends when `fetch` returns no
/// next token, and not when a page is empty.
///
/// A separate task fetches the next page while the caller works on the current one. Without that
/// task, a request could time out while the caller is busy and does not poll the stream.
pub fn paged<T, F>(
    fetch: impl Fn(Option<String>) -> F + Clone + Send + 'static,
) -> impl Stream<Item = Result<Vec<T>>> + Send + 'static
where
    T: Send + 'static,
    F: Future<Output = Result<(Vec<T>, Option<String>)>> + Send + 'static,
{
    stream::try_unfold(Some(tokio::spawn(fetch(None))), move |request| {
        let fetch = fetch.clone();
        async move {
            let Some(request) = request else { return Ok(None) };
            let (items, next) = request.await??;
            Ok(Some((items, next.map(|token| tokio::spawn(fetch(Some(token)))))))
        }
    })
}

impl Error {
    /// Builds the error for a listing that is malformed or cannot be continued.
    pub(crate) fn broken_listing(address: &str) -> Self {
        Self::cannot(
            ErrorKind::Unavailable,
            format_args!("list {address}"),
            "the listing is incomplete or invalid",
        )
    }
}
