//! Blocking file work off the async threads, in batches, with a limit for a mount that hangs.

use std::cell::LazyCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};

use crate::lock::{Artifact, Permit, Span};
use crate::store::{Error, ErrorKind, LockStore, Removal, Result, Scan};

const SCAN_BATCH: usize = 256;

#[derive(Clone, Debug)]
pub(in crate::store) struct Worker {
    place: Arc<str>,
    timeout: Duration,
}

/// Tells the waiting task that a batch is still moving.
#[derive(Default)]
struct Pulse {
    has_moved: AtomicBool,
    is_given_up: AtomicBool,
}

impl Worker {
    pub fn new(place: &str, timeout: Duration) -> Self {
        Self { place: place.into(), timeout }
    }

    /// Runs `work` to its end on another thread, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.watch(Arc::default(), work).await
    }

    /// Runs `work` on each item. The time limit is for one item, not for the batch.
    async fn map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        mut work: impl FnMut(I) -> T + Send + 'static,
    ) -> Result<Vec<T>> {
        let pulse = Arc::<Pulse>::default();
        self.watch(pulse.clone(), move || {
            let wanted = items.into_iter().take_while(|_| {
                pulse.has_moved.store(true, Ordering::Relaxed);
                !pulse.is_given_up.load(Ordering::Relaxed)
            });
            Ok(wanted.map(&mut work).collect())
        })
        .await
    }

    async fn watch<T: Send + 'static>(
        &self,
        pulse: Arc<Pulse>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut thread = tokio::task::spawn_blocking(work);
        loop {
            match tokio::time::timeout(self.timeout, &mut thread).await {
                Ok(joined) => return joined?,
                Err(_) if pulse.has_moved.swap(false, Ordering::Relaxed) => {}
                Err(_) => break,
            }
        }
        pulse.is_given_up.store(true, Ordering::Relaxed);
        let message = format!("{} did not answer within {}", self.place, Span(self.timeout));
        Err(Error::new(ErrorKind::Unavailable, message)
            .with_hint("check whether the mount hangs; for a slow one, raise --timeout"))
    }

    /// Runs `evict` on each permit, within the folder that `open` returns. `root` is its path.
    pub async fn evict_all<F: Send + 'static>(
        &self,
        root: String,
        permits: &[Permit],
        open: impl FnOnce() -> Result<F> + Send + 'static,
        evict: impl Fn(&F, &Permit) -> io::Result<Removal> + Send + 'static,
    ) -> Vec<Result<Removal>> {
        let folder = LazyCell::new(open);
        let work = move |permit: Permit| {
            let folder = folder.as_ref().map_err(Error::clone)?;
            let name = &permit.artifact().name;
            evict(folder, &permit)
                .map_err(|cause| Error::io(format_args!("remove {root}{name}"), &cause))
        };
        let results = self.map(permits.to_vec(), work).await;
        results.unwrap_or_else(|error| vec![Err(error); permits.len()])
    }

    /// Reads the entries that `list` yields with `inspect`, on up to `threads` threads.
    pub fn scan<E, L>(
        &self,
        threads: usize,
        list: impl FnOnce() -> Result<L> + Send + 'static,
        inspect: impl Fn(E) -> Option<Artifact> + Clone + Send + 'static,
    ) -> Scan
    where
        E: Send + 'static,
        L: Iterator<Item = Result<E>> + Send + 'static,
    {
        let (opener, lister, reader) = (self.clone(), self.clone(), self.clone());
        let batches =
            stream::once(async move { opener.run(list).await }).flat_map(move |entries| {
                let lister = lister.clone();
                stream::try_unfold(entries, move |entries| {
                    let lister = lister.clone();
                    async move {
                        let mut entries = entries?;
                        let next = move || {
                            let batch: Vec<E> =
                                entries.by_ref().take(SCAN_BATCH).collect::<Result<_>>()?;
                            Ok((!batch.is_empty()).then_some((batch, Ok(entries))))
                        };
                        lister.run(next).await
                    }
                })
            });
        let read = batches.map(move |batch: Result<Vec<E>>| {
            let (reader, inspect) = (reader.clone(), inspect.clone());
            async move { Ok(reader.map(batch?, inspect).await?.into_iter().flatten().collect()) }
        });
        read.buffer_unordered(threads).boxed()
    }
}

/// [`LockStore::evict`] for a store that works in batches.
pub(in crate::store) async fn evict_one(
    store: &impl LockStore,
    permit: &Permit,
) -> Result<Removal> {
    let mut results = store.evict_all(std::slice::from_ref(permit)).await;
    results.pop().unwrap_or(Ok(Removal::Busy))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_call_that_hangs_is_given_up() {
        let (_never, hang) = mpsc::channel::<()>();
        let worker = Worker::new("/mnt/tus", Duration::from_millis(20));
        let error = worker.run(move || Ok(hang.recv())).await.unwrap_err();
        assert_eq!(error.to_string(), "/mnt/tus did not answer within 20ms");
    }
}
