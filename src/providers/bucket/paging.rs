//! A cloud listing as a stream of pages.

use futures::{Stream, stream};

use crate::error::{Error, ErrorKind};
use crate::store::Result;

/// Follows `fetch`'s continuation tokens to the end, through empty pages too. Each page is fetched
/// by a task of its own while the one before is in use, so a blocked reader times nothing out.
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
    pub(crate) fn broken_listing(address: &str) -> Self {
        Self::cannot(
            ErrorKind::Unavailable,
            format_args!("list {address}"),
            "the listing breaks off",
        )
    }
}
