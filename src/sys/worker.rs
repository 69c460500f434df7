//! Runs blocking file operations outside the async threads, with a timeout in case a mount hangs.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use scopeguard::ScopeGuard;

use super::drop_elsewhere;
use crate::error::{Batches, Error, ErrorKind, Result};
use crate::lock::Span;

/// The maximum number of folder entries in one batch. One thread reads a whole batch.
const SCAN_BATCH: usize = 256;
/// We list a folder in steps, and each step runs for about this long. One step lists several
/// batches of names. The threads that read the entries then seldom have to wait for names.
const LISTING_TIME: Duration = Duration::from_millis(3);

/// When one store has this many hung threads, new work for that store fails at once.
///
/// A thread that hangs in the kernel cannot be stopped. Without a limit, each retry would add
/// another hung thread, until no thread was left for any store.
const MAX_STUCK_THREADS: usize = 32;

/// The jobs that timed out and may still be running, each with the path of its store. The list is
/// global because the same store may be opened many times.
static TIMED_OUT_JOBS: Mutex<Vec<(Arc<str>, Weak<Job>)>> = Mutex::new(Vec::new());

/// Runs the blocking work of one store on other threads, and stops waiting after a timeout.
#[derive(Clone, Debug)]
pub struct Worker {
    path: Arc<str>,
    timeout: Duration,
}

/// The state that is shared between a worker thread and the async task that waits for it.
#[derive(Default)]
pub struct Job {
    has_progressed: AtomicBool,
    has_timed_out: AtomicBool,
}

impl Job {
    /// Tells the waiting task that the work is not stuck, which extends the timeout.
    pub fn report_progress(&self) {
        self.has_progressed.store(true, Ordering::Relaxed);
    }

    /// Yields the `items`, and stops early if the job has timed out. Each item counts as progress.
    pub fn work_through<I>(&self, items: Vec<I>) -> impl Iterator<Item = I> {
        let wanted = items.into_iter().take_while(|_| !self.has_timed_out.load(Ordering::Relaxed));
        wanted.inspect(|_| self.report_progress())
    }
}

impl Worker {
    /// Creates a worker for the store at `path`. A call fails after `timeout` without progress.
    pub fn new(path: &str, timeout: Duration) -> Self {
        Self { path: path.into(), timeout }
    }

    /// Runs `work` on another thread, and returns its result. Fails if `work` takes longer than the
    /// timeout. The thread always finishes `work`, even after a timeout or if this future is
    /// dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_job(|_| work()).await
    }

    /// Runs `work` on each item on another thread, and returns the results. The timeout applies to
    /// each item separately, and not to all items together.
    async fn map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        work: impl FnMut(I) -> T + Send + 'static,
    ) -> Result<Vec<T>> {
        self.run_job(move |job| Ok(job.work_through(items).map(work).collect())).await
    }

    /// Like [`Worker::run`], for work that takes a long time. `work` should call
    /// [`Job::report_progress`] regularly. The call times out only after a whole timeout period
    /// with no such report.
    pub async fn run_job<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.stuck_threads() >= MAX_STUCK_THREADS {
            drop_elsewhere(work);
            let message =
                format!("{} has still not answered {MAX_STUCK_THREADS} earlier calls", self.path);
            let error = Error::new(ErrorKind::Unavailable, message);
            return Err(error.with_hint("check whether the mount hangs"));
        }
        let job = Arc::new(Job::default());
        let threads_job = job.clone();
        let mut thread = tokio::task::spawn_blocking(move || work(&threads_job));
        loop {
            if let Ok(joined) = tokio::time::timeout(self.timeout, &mut thread).await {
                return joined?;
            }
            if !job.has_progressed.swap(false, Ordering::Relaxed) {
                break;
            }
        }
        job.has_timed_out.store(true, Ordering::Relaxed);
        let mut timed_out = TIMED_OUT_JOBS.lock().unwrap_or_else(PoisonError::into_inner);
        timed_out.push((self.path.clone(), Arc::downgrade(&job)));
        Err(self.no_answer())
    }

    /// Counts this store's jobs that timed out and are still running.
    fn stuck_threads(&self) -> usize {
        let mut timed_out = TIMED_OUT_JOBS.lock().unwrap_or_else(PoisonError::into_inner);
        // A job's thread owns a reference to the job. If no reference is left, the thread has
        // ended.
        timed_out.retain(|(_, job)| job.strong_count() > 0);
        timed_out.iter().filter(|(path, _)| *path == self.path).count()
    }

    /// Builds the error for a call that timed out.
    fn no_answer(&self) -> Error {
        let message = format!("{} did not answer within {}", self.path, Span(self.timeout));
        Error::new(ErrorKind::Unavailable, message)
            .with_hint("check whether the mount hangs; for a slow one, raise --timeout")
    }

    /// Lists entries and reads them in parallel. `list` creates an iterator over the entries.
    /// `read` is called for each entry, on up to `threads` threads. The returned stream yields the
    /// results of `read` in batches, without those that are `None`.
    ///
    /// To skip an entry, the iterator must yield `Ok(None)` for it. If the iterator filtered
    /// entries out itself, one call to `next` could take an unlimited time. The listing could then
    /// time out although the mount works.
    pub fn scan<E, L, T>(
        &self,
        threads: usize,
        list: impl FnOnce() -> Result<L> + Send + 'static,
        read: impl Fn(E) -> Option<T> + Clone + Send + 'static,
    ) -> Batches<T>
    where
        E: Send + 'static,
        T: Send + 'static,
        L: Iterator<Item = Result<Option<E>>> + Send + 'static,
    {
        let worker = self.clone();
        let batches = async move { Ok(worker.batches(worker.run(list).await?.fuse())) };
        let worker = self.clone();
        let read_batch = move |batch: Result<Vec<E>>| {
            let worker = worker.clone();
            let read = read.clone();
            async move {
                let found = worker.map(batch?, read).await?;
                Ok(found.into_iter().flatten().collect())
            }
        };
        batches.try_flatten_stream().map(read_batch).buffer_unordered(threads).boxed()
    }

    /// Runs the blocking iterator `entries` on worker threads, and yields its entries in batches.
    fn batches<E, L>(&self, entries: L) -> Batches<E>
    where
        E: Send + 'static,
        L: Iterator<Item = Result<Option<E>>> + Send + 'static,
    {
        let worker = self.clone();
        // Each step moves the iterator to a worker thread. The thread returns the batches that it
        // listed, together with the iterator for the next step.
        let list_more = move |paused| {
            let worker = worker.clone();
            let list = move || {
                let mut entries = ScopeGuard::into_inner(paused);
                Ok(list_for_a_while(&mut entries)?.map(|batches| (batches, pause(entries))))
            };
            async move { worker.run(list).await }
        };
        let listed = stream::try_unfold(pause(entries), list_more);
        listed.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }
}

/// Keeps a listing between two steps. If the scan is dropped then, for example after a timeout, the
/// listing is closed on another thread.
fn pause<L: Send + 'static>(entries: L) -> ScopeGuard<L, fn(L)> {
    scopeguard::guard(entries, drop_elsewhere)
}

/// Takes entries from the listing for about [`LISTING_TIME`]. Returns at least one batch, which may
/// be empty, or `None` if the listing has ended.
fn list_for_a_while<E>(
    entries: &mut impl Iterator<Item = Result<Option<E>>>,
) -> Result<Option<Vec<Vec<E>>>> {
    let started = Instant::now();
    let mut batches = Vec::new();
    let mut batch = Vec::new();
    let mut listed = 0;
    for entry in entries {
        if batch.len() == SCAN_BATCH {
            batches.push(mem::take(&mut batch));
        }
        batch.extend(entry?);
        listed += 1;
        if listed % SCAN_BATCH == 0 && started.elapsed() > LISTING_TIME {
            break;
        }
    }
    batches.push(batch);
    Ok((listed > 0).then_some(batches))
}

#[cfg(test)]
mod tests {

    use std::sync::atomic::AtomicUsize;
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn a_call_that_hangs_is_given_up() {
        let (_never, hang) = mpsc::channel::<()>();
        let worker = Worker::new("/mnt/tus", Duration::from_millis(20));
        let error = worker.run(move || Ok(hang.recv())).await.unwrap_err();
        assert_eq!(error.to_string(), "/mnt/tus did not answer within 20ms");
    }

    #[tokio::test]
    async fn a_hung_mount_gets_no_more_threads_until_it_answers() {
        let open = || Worker::new("/mnt/hung", Duration::from_millis(1));
        let (mut hung_calls, threads) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
        for _ in 0..MAX_STUCK_THREADS * 2 {
            let (answer, hang) = mpsc::channel::<()>();
            hung_calls.push(answer);
            let threads = threads.clone();
            let work = move || Ok((threads.fetch_add(1, Ordering::Relaxed), hang.recv()));
            open().run(work).await.unwrap_err();
        }
        let error = open().run(|| Ok(())).await.unwrap_err();
        assert_eq!(error.to_string(), "/mnt/hung has still not answered 32 earlier calls");
        // The refused work may own a file, whose closing would hang too.
        let (closed_on, thread_id) = mpsc::channel();
        let file = scopeguard::guard((), move |()| closed_on.send(thread::current().id()).unwrap());
        open().run(move || Ok(file)).await.map(drop).unwrap_err();
        assert_ne!(thread_id.recv().unwrap(), thread::current().id());
        let other_mount = Worker::new("/mnt/sound", Duration::from_secs(10));
        other_mount.run(|| Ok(())).await.unwrap();

        drop(hung_calls);
        // Each call has a reference to the counter until it has ended or was dropped.
        while Arc::strong_count(&threads) > 1 || open().run(|| Ok(())).await.is_err() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(threads.load(Ordering::Relaxed), MAX_STUCK_THREADS);
    }
}
