//! An output stream with a queue and its own writer thread.
//!
//! A write call can block if the reader is slow, and that must not delay the work on locks. Only
//! the writer thread can block in a write. Any other thread only waits for the queue to become
//! shorter, and can give up that wait.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex};

/// If more than this many bytes are queued, new log lines and progress frames are dropped.
const MAX_OPTIONAL_BYTES: usize = 1 << 20;
/// The size of one write. It is small, so that we can see that a slow reader is still reading.
const CHUNK_BYTES: usize = 16 << 10;
/// While we wait for a reader, we decide at this interval whether to give up. So we never give up
/// before this much time has passed.
const GRACE: Duration = Duration::from_secs(2);

/// What happens to queued output if nobody reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// The output is kept, and the command waits until the output has been read, unless it gives up
    /// that wait.
    UntilRead,
    /// The output is kept, but is lost if it is still unread when the command ends.
    UntilExit,
    /// The output is dropped if the queue is too full.
    Optional,
}

/// Stdout or stderr, with a queue and a thread that writes the queued output.
pub struct Outlet(Arc<Shared>);

/// The state that an [`Outlet`] shares with its writer thread.
struct Shared {
    file: File,
    queue: Mutex<Queue>,
    has_changed: Condvar,
}

/// The output that has not been written yet, and the state of the stream.
#[derive(Default)]
struct Queue {
    /// The entries that the writer thread has not started yet.
    entries: VecDeque<(Vec<u8>, Priority)>,
    /// The number of unwritten bytes, including the rest of the entry that is being written.
    bytes: usize,
    /// The part of `bytes` that has the priority `UntilRead`.
    until_read_bytes: usize,
    chunks_written: u64,
    dropped: u64,
    failure: Option<Arc<io::Error>>,
    /// Whether the [`Outlet`] was dropped, so that no more entries will arrive.
    is_closed: bool,
}

impl Outlet {
    /// Duplicates the descriptor of `stream`, and starts the thread that writes to it.
    pub fn new(stream: impl AsFd) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            file: stream.as_fd().try_clone_to_owned()?.into(),
            queue: Mutex::default(),
            has_changed: Condvar::new(),
        });
        let writer = shared.clone();
        std::thread::Builder::new().name("output".into()).spawn(move || writer.write_queue())?;
        Ok(Self(shared))
    }

    /// Queues `bytes`, and never waits. Drops them if the stream has failed, or if their priority
    /// is `Optional` and the queue is too full.
    pub fn send(&self, bytes: Vec<u8>, priority: Priority) {
        let mut queue = self.0.queue.lock();
        if queue.failure.is_some() || bytes.is_empty() {
            return;
        }
        if priority == Priority::Optional && queue.bytes > MAX_OPTIONAL_BYTES {
            queue.dropped += 1;
            return;
        }
        queue.bytes += bytes.len();
        if priority == Priority::UntilRead {
            queue.until_read_bytes += bytes.len();
        }
        queue.entries.push_back((bytes, priority));
        self.0.has_changed.notify_all();
    }

    /// Waits until at most `bytes_left` bytes with the priority `UntilRead` are unwritten, or until
    /// a write fails. If `should_give_up` returns true first, stops waiting and marks the stream as
    /// failed.
    pub fn wait_for_reader(&self, bytes_left: usize, should_give_up: impl Fn() -> bool) {
        if !self.wait_until(|queue| queue.until_read_bytes <= bytes_left, |_| should_give_up()) {
            let unread = io::Error::new(io::ErrorKind::TimedOut, "nobody reads it");
            self.0.queue.lock().failure = Some(Arc::new(unread));
        }
    }

    /// Waits until everything has been written. Gives up if the reader stops reading, or if
    /// `should_give_up` returns true.
    pub fn wait_while_read(&self, should_give_up: impl Fn() -> bool) {
        self.wait_until(
            |queue| queue.bytes == 0,
            |reader_made_progress| !reader_made_progress || should_give_up(),
        );
    }

    /// Waits until `is_done` returns true or the stream fails, and then returns true.
    ///
    /// After each [`GRACE`] period, calls `should_give_up`. Its argument says whether the reader
    /// read anything in that period. If `should_give_up` returns true, this method returns false.
    fn wait_until(
        &self,
        is_done: impl Fn(&Queue) -> bool,
        should_give_up: impl Fn(bool) -> bool,
    ) -> bool {
        let is_pending = |queue: &mut Queue| !is_done(queue) && queue.failure.is_none();
        let mut queue = self.0.queue.lock();
        loop {
            let chunks_before = queue.chunks_written;
            self.0.has_changed.wait_while_for(&mut queue, is_pending, GRACE);
            if !is_pending(&mut queue) {
                return true;
            }
            if should_give_up(queue.chunks_written > chunks_before) {
                return false;
            }
        }
    }

    /// The error that made the stream stop accepting output, if any.
    pub fn failure(&self) -> Option<Arc<io::Error>> {
        self.0.queue.lock().failure.clone()
    }

    /// How many entries with the priority `Optional` were dropped because the queue was too full.
    pub fn dropped(&self) -> u64 {
        self.0.queue.lock().dropped
    }

    /// Whether the reader has closed its end of the stream. [`Outlet::failure`] shows that only
    /// after a write, but this method also works if nothing is written.
    pub fn has_lost_its_reader(&self) -> bool {
        // We ask for no events, so `poll` reports only an error or a closed stream.
        let mut stream = [PollFd::new(self.0.file.as_fd(), PollFlags::empty())];
        poll(&mut stream, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.0.queue.lock().is_closed = true;
        self.0.has_changed.notify_all();
    }
}

impl Shared {
    /// The writer thread's loop. It ends when a write fails, or when the queue is closed and empty.
    fn write_queue(&self) {
        while let Some((bytes, priority)) = self.next_entry() {
            for chunk in bytes.chunks(CHUNK_BYTES) {
                let written = (&self.file).write_all(chunk);
                let mut queue = self.queue.lock();
                self.has_changed.notify_all();
                if let Err(failure) = written {
                    queue.failure = Some(Arc::new(failure));
                    return;
                }
                queue.chunks_written += 1;
                queue.bytes -= chunk.len();
                if priority == Priority::UntilRead {
                    queue.until_read_bytes -= chunk.len();
                }
            }
        }
    }

    /// Waits for the next entry. Returns `None` when the queue is closed and empty.
    fn next_entry(&self) -> Option<(Vec<u8>, Priority)> {
        let is_idle = |queue: &mut Queue| queue.entries.is_empty() && !queue.is_closed;
        let mut queue = self.queue.lock();
        self.has_changed.wait_while(&mut queue, is_idle);
        queue.entries.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn an_unread_stream_drops_logs_and_keeps_the_rest_in_order() {
        let (mut reader, writer) = io::pipe().unwrap();
        let outlet = Outlet::new(writer).unwrap();
        outlet.send(b"first".to_vec(), Priority::UntilRead);
        for _ in 0..4_000 {
            outlet.send(vec![b'.'; 1_000], Priority::Optional);
        }
        outlet.send(b"last".to_vec(), Priority::UntilExit);
        let dropped = outlet.dropped() as usize;
        drop(outlet);

        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(dropped > 2_000, "{dropped}");
        assert_eq!(text, format!("first{}last", ".".repeat((4_000 - dropped) * 1_000)));
    }

    #[test]
    fn a_reader_that_leaves_is_noticed_without_a_write() {
        let (reader, writer) = io::pipe().unwrap();
        let outlet = Outlet::new(writer).unwrap();
        assert!(!outlet.has_lost_its_reader());
        drop(reader);
        assert!(outlet.has_lost_its_reader());
    }
}
