//! Stdout and stderr, and which output may keep a command waiting.
//!
//! - A result waits for its reader, until the command is interrupted or past its deadline.
//! - A message never waits.
//! - A log line or a progress frame never waits, and is dropped if too many do.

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

/// More than this of a result makes its command wait, which bounds the memory.
const MAX_RESULT_BYTES: usize = 128 << 10;
const READER_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Streams {
    stdout: Arc<Outlet>,
    /// The same outlet if both lead to one place, so that their order is kept.
    stderr: Arc<Outlet>,
    interrupt: Interrupt,
}

impl Streams {
    pub fn open(stdout: impl AsFd, stderr: impl AsFd, interrupt: Interrupt) -> io::Result<Self> {
        let is_shared = lead_to_one_place(&stdout, &stderr)?;
        let stdout = Arc::new(Outlet::new(stdout)?);
        let stderr = if is_shared { stdout.clone() } else { Arc::new(Outlet::new(stderr)?) };
        Ok(Self { stdout, stderr, interrupt })
    }

    pub(super) fn send_result(&self, bytes: Vec<u8>) {
        self.stdout.send(bytes, Priority::UntilRead);
    }

    pub(super) fn wait_for_room(&self) {
        self.stdout.wait_for_owed(MAX_RESULT_BYTES, || self.interrupt.is_due());
    }

    pub(super) fn send_message(&self, text: String) {
        // Behind `2>&1 | less`, messages are part of what is being read.
        let is_shared = Arc::ptr_eq(&self.stdout, &self.stderr);
        self.stderr
            .send(text.into(), if is_shared { Priority::UntilRead } else { Priority::UntilExit });
    }

    pub(super) fn send_optional(&self, bytes: Vec<u8>) {
        self.stderr.send(bytes, Priority::Optional);
    }

    /// Whether stdout takes no more, as when `head` has seen enough.
    pub(super) fn has_failed(&self) -> bool {
        self.stdout.failure().is_some()
    }

    /// Waits until the reader of stdout has left.
    pub(super) async fn reader_left(&self) {
        while !self.has_failed() && !self.stdout.has_lost_its_reader() {
            tokio::time::sleep(READER_POLL).await;
        }
    }

    /// Waits until the result so far is written, and fails if it could not be.
    pub(super) fn deliver(&self) -> io::Result<()> {
        self.stdout.wait_for_owed(0, || self.interrupt.is_due());
        match self.stdout.failure() {
            Some(cause) => Err(io::Error::new(cause.kind(), cause)),
            None => Ok(()),
        }
    }

    /// [`Streams::deliver`] at the end of a command. A reader that has seen enough is no failure,
    /// nor is one that a signal kept us from waiting for.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        let Err(cause) = self.deliver() else { return Ok(()) };
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            io::ErrorKind::TimedOut if self.interrupt.exit() != Exit::Done => Ok(()),
            _ => Err(Failure::io("write the output", cause)),
        }
    }

    /// Waits for the messages so far, unless nobody reads them or the command is to end.
    pub fn deliver_messages(&self) {
        self.stderr.wait_while_read(|| self.interrupt.is_due());
    }

    /// Gives the messages so far a moment to be written, before somebody else writes to stderr.
    pub fn settle_messages(&self) {
        self.stderr.wait_while_read(|| true);
    }

    /// Logs each request on stderr. The SDKs' own logs are left out: they hold signed URLs.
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

fn lead_to_one_place(stdout: impl AsFd, stderr: impl AsFd) -> io::Result<bool> {
    let stdout = fstat(stdout)?;
    let stderr = fstat(stderr)?;
    Ok(stdout.st_dev == stderr.st_dev && stdout.st_ino == stderr.st_ino)
}

struct Log(Streams);

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.send_optional(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
