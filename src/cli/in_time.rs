//! A time limit for I/O on tuslock's own files, such as the audit log. Such a file may be a full
//! pipe, or may be on a mount that hangs.

use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::lock::Span;

const LIMIT: Duration = Duration::from_secs(10);

/// Runs `work` on a new thread, and fails with `TimedOut` if it takes longer than [`LIMIT`]. After
/// a timeout, the thread keeps running in the background.
pub fn in_time<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work()))?;
    let timed_out =
        || io::Error::new(io::ErrorKind::TimedOut, format!("it blocked for {}", Span(LIMIT)));
    result.recv_timeout(LIMIT).map_err(|_| timed_out())?
}
