//! A time limit for work on a file of our own, which may be a full pipe or on a mount that hangs.

use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::lock::Span;

const LIMIT: Duration = Duration::from_secs(10);

/// Runs `work` on a thread of its own, and fails with `TimedOut` if that takes too long.
pub fn in_time<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work()))?;
    let late =
        || io::Error::new(io::ErrorKind::TimedOut, format!("it blocked for {}", Span(LIMIT)));
    result.recv_timeout(LIMIT).map_err(|_| late())?
}
