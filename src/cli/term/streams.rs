//! Stdout and stderr, and the rules for which output may block a command.
//!
//! - Writing a result waits if the reader is far behind, but only until the command is interrupted
//!   or past its deadline.
//! - Writing a message never waits.
//! - Writing a log line or a progress frame never waits. We drop it if the queue is too full.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::fstat;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::outlet::{Outlet, Priority};
use crate::cli::failure::{Exit, Failure};
use crate::cli::interrupt::Interrupt;
use crate::cli::present::printable;

/// A command waits while more than this many bytes of its result are queued. This limits memory
/// use.
const MAX_RESULT_BYTES: usize = 128 << 10;
/// How often we check whether the reader has closed stdout.
const READER_POLL: Duration = Duration::from_millis(100);

/// The output queues for stdout and stderr. Clones share the same queues.
#[derive(Clone)]
pub struct Streams {
    stdout: Arc<Outlet>,
    /// The same queue as `stdout` if both streams go to the same file, so that the output stays in
    /// order.
    stderr: Arc<Outlet>,
    interrupt: Interrupt,
}

impl Streams {
    /// Creates the queues and their writer threads. `interrupt` says when to stop waiting for a
    /// slow reader.
    pub fn open(stdout: impl AsFd, stderr: impl AsFd, interrupt: Interrupt) -> io::Result<Self> {
        let is_shared = is_same_file(&stdout, &stderr)?;
        let stdout = Arc::new(Outlet::new(stdout)?);
        let stderr = if is_shared { stdout.clone() } else { Arc::new(Outlet::new(stderr)?) };
        Ok(Self { stdout, stderr, interrupt })
    }

    /// Queues part of the command's result for stdout, and does not wait.
    pub(super) fn send_result(&self, bytes: Vec<u8>) {
        self.stdout.send(bytes, Priority::UntilRead);
    }

    /// Waits until at most [`MAX_RESULT_BYTES`] of the result are queued. Gives up if the command
    /// is interrupted or past its deadline.
    pub(super) fn wait_for_room(&self) {
        self.stdout.wait_for_reader(MAX_RESULT_BYTES, || self.interrupt.is_due());
    }

    /// Queues a note, a warning or an error for stderr, and does not wait.
    pub(super) fn send_message(&self, text: String) {
        // With `2>&1 | less`, the messages are part of the output that the user is reading, so they
        // must be kept until they are read.
        let is_shared = Arc::ptr_eq(&self.stdout, &self.stderr);
        self.stderr
            .send(text.into(), if is_shared { Priority::UntilRead } else { Priority::UntilExit });
    }

    /// Queues a log line or a progress frame for stderr. Drops it if the queue is too full.
    pub(super) fn send_optional(&self, bytes: Vec<u8>) {
        self.stderr.send(bytes, Priority::Optional);
    }

    /// Whether writing to stdout has failed, for example because `head` closed the pipe.
    pub(super) fn has_failed(&self) -> bool {
        self.stdout.failure().is_some()
    }

    /// Waits until the reader has closed stdout.
    pub(super) async fn reader_left(&self) {
        while !self.has_failed() && !self.stdout.has_lost_its_reader() {
            tokio::time::sleep(READER_POLL).await;
        }
    }

    /// Waits until all of the result so far has been written. Fails if a write fails, or if we give
    /// up waiting because the command is interrupted or past its deadline.
    pub(super) fn deliver(&self) -> io::Result<()> {
        let bytes_left = 0;
        self.stdout.wait_for_reader(bytes_left, || self.interrupt.is_due());
        match self.stdout.failure() {
            Some(cause) => Err(io::Error::new(cause.kind(), cause)),
            None => Ok(()),
        }
    }

    /// Calls [`Streams::deliver`] at the end of a command. Two errors are ignored: the reader
    /// closed the pipe early, or we stopped waiting for the reader because of a signal.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        let Err(cause) = self.deliver() else { return Ok(()) };
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            io::ErrorKind::TimedOut if self.interrupt.exit() != Exit::Done => Ok(()),
            _ => Err(Failure::io("write the output", cause)),
        }
    }

    /// Waits until the queued messages have been written. Gives up if nobody reads them, or if the
    /// command is interrupted or past its deadline.
    pub fn deliver_messages(&self) {
        self.stderr.wait_while_read(|| self.interrupt.is_due());
    }

    /// Waits briefly for the queued messages to be written. Call this before another program starts
    /// to write to stderr.
    pub fn settle_messages(&self) {
        let give_up_at_first_check = || true;
        self.stderr.wait_while_read(give_up_at_first_check);
    }

    /// Turns on the log on stderr, which shows each request to the store. The logs of the cloud
    /// providers' libraries (SDKs) are left out, because they contain signed URLs, which are
    /// secret.
    pub fn log_requests(&self) {
        let streams = self.clone();
        let ours = Targets::new().with_target("tuslock", LevelFilter::DEBUG);
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(move || Log(streams.clone()))
            .with_target(false);
        tracing_subscriber::registry().with(layer.with_filter(ours)).try_init().ok();
    }

    pub(super) fn dropped_log_lines(&self) -> u64 {
        self.stderr.dropped()
    }
}

fn is_same_file(stdout: impl AsFd, stderr: impl AsFd) -> io::Result<bool> {
    let stdout = fstat(stdout)?;
    let stderr = fstat(stderr)?;
    Ok(stdout.st_dev == stderr.st_dev && stdout.st_ino == stderr.st_ino)
}

/// Sends log lines to the stderr queue. They contain names from the store, so we escape them.
struct Log(Streams);

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        self.0.send_optional(format!("{}\n", printable(text.trim_end())).into());
        Ok(line.len())
    }

    /// Does nothing. The text is already queued, and waiting for the reader could block us.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
