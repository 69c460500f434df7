//! The protocol between tuslock and its supervisor, the child process that runs the command of
//! `tuslock hold`. They use a Unix socket, which closes when either process dies.
//!
//! First tuslock passes open file descriptors, each with a one-byte label. After that, both sides
//! send lines of JSON.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;

use super::deadline::Deadline;

/// The label of a lock file's descriptor.
const LOCK_FILE: u8 = b'L';
/// The label of the command's stdin, which is the last descriptor sent. The command cannot inherit
/// stdin from the supervisor, because the supervisor's stdin is this socket.
const STDIN: u8 = b'I';

/// A message from tuslock to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Start the command. All its processes must have ended by the given deadline.
    Run(Job, Deadline),
    /// Replaces the deadline by which all the command's processes must have ended.
    EndBy(Deadline),
}

/// The command that the supervisor runs for `tuslock hold`.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Extra environment variables for the command.
    pub variables: Vec<(String, String)>,
    /// How long the command has between SIGTERM and SIGKILL.
    pub time_to_end: Duration,
}

/// A message from the supervisor to tuslock.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
    },
    NotStarted {
        /// Whether the program was not found.
        is_missing: bool,
        cause: String,
    },
    /// The command was suspended by this signal, and has not ended.
    Stopped {
        signal: i32,
    },
    /// The command has ended. If this report lists processes that survived SIGKILL, a second report
    /// follows when they have ended too.
    Ended(Ending),
}

/// How the command and its descendants (all the processes that it started) ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The command's exit status, as a shell would report it. `None` if the command did not end by
    /// itself.
    pub status: Option<i32>,
    /// How many remaining processes the supervisor had to terminate.
    pub ended: usize,
    /// The processes that are still running after SIGKILL. `None` if there are none.
    pub survivors: Option<Survivors>,
}

/// The pids of the processes that survived SIGKILL. Such a process belongs to another user, or
/// hangs in the kernel. The list is empty if we know that a process survived, but /proc hides it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survivors(pub Vec<i32>);

impl fmt::Display for Survivors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pids: Vec<String> = self.0.iter().map(|pid| format!("pid {pid}")).collect();
        if pids.is_empty() {
            f.write_str("a process that /proc hides")
        } else {
            f.write_str(&pids.join(", "))
        }
    }
}

/// One end of the socket between tuslock and the supervisor. It sends messages of type `Out`, and
/// receives messages of type `In`.
pub struct Link<Out, In> {
    outbox: mpsc::UnboundedSender<Out>,
    inbox: Lines<BufReader<OwnedReadHalf>>,
    receives: PhantomData<fn() -> In>,
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned> Link<Out, In> {
    /// Wraps `socket`, and starts a task that writes the queued messages to it.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (reader, mut writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
        let (outbox, mut queued) = mpsc::unbounded_channel::<Out>();
        tokio::spawn(async move {
            while let Some(message) = queued.recv().await {
                let mut line = serde_json::to_vec(&message)?;
                line.push(b'\n');
                writer.write_all(&line).await?;
            }
            io::Result::Ok(())
        });
        Ok(Self { outbox, inbox: BufReader::new(reader).lines(), receives: PhantomData })
    }

    /// Queues a message. Never waits, because the other process may be stopped. If the other
    /// process is dead, the caller finds out from `receive`.
    pub fn send(&self, message: Out) {
        self.outbox.send(message).ok();
    }

    /// Waits for the next message. Returns `None` if the other process has exited, or if the
    /// message cannot be read. This future is safe to cancel.
    pub async fn receive(&mut self) -> Option<In> {
        let line = self.inbox.next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    }
}

/// Sends the descriptors of the lock files, and then our stdin, to the supervisor.
pub fn send_files(socket: &UnixStream, locks: impl Iterator<Item: AsFd>) -> io::Result<()> {
    for lock in locks {
        send_file(socket, LOCK_FILE, lock.as_fd())?;
    }
    send_file(socket, STDIN, io::stdin().as_fd())
}

/// Sends one file descriptor, with the byte `label` that says what the file is.
fn send_file(socket: &UnixStream, label: u8, file: BorrowedFd) -> io::Result<()> {
    let files = [file];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = SendAncillaryBuffer::new(&mut space);
    attachment.push(SendAncillaryMessage::ScmRights(&files));
    let label = [label];
    rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&label)], &mut attachment, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// The file descriptors that the supervisor receives from tuslock.
pub struct Files {
    pub locks: Vec<OwnedFd>,
    pub stdin: OwnedFd,
}

/// Receives the descriptors from [`send_files`]. Blocks until all of them have arrived.
pub fn receive_files(socket: &UnixStream) -> io::Result<Files> {
    let mut locks = Vec::new();
    loop {
        match receive_file(socket)? {
            (STDIN, stdin) => return Ok(Files { locks, stdin }),
            (_, lock) => locks.push(lock),
        }
    }
}

/// Waits for one file descriptor, and returns it with the byte that says what the file is.
fn receive_file(socket: &UnixStream) -> io::Result<(u8, OwnedFd)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = RecvAncillaryBuffer::new(&mut space);
    let mut label = [0];
    rustix::io::retry_on_intr(|| {
        let mut buffers = [IoSliceMut::new(&mut label)];
        recvmsg(socket, &mut buffers, &mut attachment, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = attachment.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((label[0], file.ok_or(io::ErrorKind::UnexpectedEof)?))
}
