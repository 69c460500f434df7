//! Blocking file work off the async threads, in batches, with a limit for a mount that hangs.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::error::{Batches, Error, ErrorKind, Result};
use crate::lock::Span;

const SCAN_BATCH: usize = 256;
/// A folder is listed for this long at a time, so that its readers seldom wait for names.
const LISTING_TIME: Duration = Duration::from_millis(3);

/// A thread that hangs in the kernel cannot be ended, so a mount gets no more work while it has
/// this many. Otherwise each try would add one, until no store had a thread left.
const MAX_STUCK_THREADS: usize = 32;

/// The jobs that were given up and may still be running, by the path of their store. It is global
/// because a store may be opened again and again.
static GIVEN_UP: Mutex<Vec<(Arc<str>, Weak<Job>)>> = Mutex::new(Vec::new());

#[derive(Clone, Debug)]
pub struct Worker {
    path: Arc<str>,
    timeout: Duration,
}

/// What a thread and the task that waits for it tell each other.
#[derive(Default)]
pub struct Job {
    has_moved: AtomicBool,
    is_given_up: AtomicBool,
}

impl Job {
    pub fn report_progress(&self) {
        self.has_moved.store(true, Ordering::Relaxed);
    }

    /// Yields the `items` until the job is given up. Each item counts as progress.
    pub fn work_through<I>(&self, items: Vec<I>) -> impl Iterator<Item = I> {
        let wanted = items.into_iter().take_while(|_| !self.is_given_up.load(Ordering::Relaxed));
        wanted.inspect(|_| self.report_progress())
    }
}

impl Worker {
    pub fn new(path: &str, timeout: Duration) -> Self {
        Self { path: path.into(), timeout }
    }

    /// Runs `work` to its end on another thread, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_job(|_| work()).await
    }

    /// Runs `work` on each item. The time limit is for one item, not for the batch.
    async fn map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        work: impl FnMut(I) -> T + Send + 'static,
    ) -> Result<Vec<T>> {
        self.run_job(move |job| Ok(job.work_through(items).map(work).collect())).await
    }

    /// Like [`Worker::run`], for long work. The time limit starts again whenever `work` reports progress.
    pub async fn run_job<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.stuck_threads() >= MAX_STUCK_THREADS {
            let message =
                format!("{} has yet to answer {MAX_STUCK_THREADS} earlier calls", self.path);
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
            if !job.has_moved.swap(false, Ordering::Relaxed) {
                break;
            }
        }
        job.is_given_up.store(true, Ordering::Relaxed);
        let mut given_up = GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner);
        given_up.push((self.path.clone(), Arc::downgrade(&job)));
        Err(self.no_answer())
    }

    fn stuck_threads(&self) -> usize {
        let mut given_up = GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner);
        given_up.retain(|(_, job)| job.strong_count() > 0);
        given_up.iter().filter(|(path, _)| *path == self.path).count()
    }

    fn no_answer(&self) -> Error {
        let message = format!("{} did not answer within {}", self.path, Span(self.timeout));
        Error::new(ErrorKind::Unavailable, message)
            .with_hint("check whether the mount hangs; for a slow one, raise --timeout")
    }

    /// Reads the entries that `list` yields with `read`, on up to `threads` threads. It yields
    /// `None` for an entry of no interest, so that each step takes bounded time.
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

    fn batches<E, L>(&self, entries: L) -> Batches<E>
    where
        E: Send + 'static,
        L: Iterator<Item = Result<Option<E>>> + Send + 'static,
    {
        let worker = self.clone();
        let list_more = move |mut entries: L| {
            let worker = worker.clone();
            let list = move || Ok(list_for_a_while(&mut entries)?.map(|it| (it, entries)));
            async move { worker.run(list).await }
        };
        let listed = stream::try_unfold(entries, list_more);
        listed.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }
}

/// At least one batch, which may be empty. `None` once the listing has ended.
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

    use std::sync::mpsc;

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
        let mut hung_calls = Vec::new();
        for _ in 0..MAX_STUCK_THREADS * 2 {
            let (answer, hang) = mpsc::channel::<()>();
            hung_calls.push(answer);
            open().run(move || Ok(hang.recv())).await.unwrap_err();
        }
        let error = open().run(|| Ok(())).await.unwrap_err();
        assert_eq!(error.to_string(), "/mnt/hung has yet to answer 32 earlier calls");
        let other_mount = Worker::new("/mnt/sound", Duration::from_secs(10));
        other_mount.run(|| Ok(())).await.unwrap();

        let threads = hung_calls.iter().filter(|answer| answer.send(()).is_ok()).count();
        assert_eq!(threads, MAX_STUCK_THREADS);
        while open().run(|| Ok(())).await.is_err() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
