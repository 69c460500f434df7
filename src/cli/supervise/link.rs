//! What tuslock and its supervisor say to each other, over a socket that closes when either dies.
//!
//! First tuslock passes open files, a byte for each. After that both send lines of JSON.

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

const LOCK_FILE: u8 = b'L';
/// The command's stdin, which comes last. The supervisor's own is this socket.
const STDIN: u8 = b'I';

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Job, Deadline),
    /// Everything must have ended by this time instead.
    EndBy(Deadline),
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub variables: Vec<(String, String)>,
    /// How long it gets between TERM and KILL.
    pub time_to_end: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
    },
    NotStarted {
        is_missing: bool,
        cause: String,
    },
    /// The command was stopped by this signal.
    Stopped {
        signal: i32,
    },
    /// It comes a second time, without survivors, if the first had any.
    Ended(Ending),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The command's status as a shell gives it, unless it had to be ended.
    pub status: Option<i32>,
    /// How many processes were still running, and were told to end.
    pub ended: usize,
    pub survivors: Option<Survivors>,
}

/// The processes that outlasted KILL: another user's, or those that hang in the kernel.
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

/// One end of the socket.
pub struct Link<Out, In> {
    outbox: mpsc::UnboundedSender<Out>,
    inbox: Lines<BufReader<OwnedReadHalf>>,
    receives: PhantomData<fn() -> In>,
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned> Link<Out, In> {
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

    /// Never waits, since the other side may be stopped. If it is dead, `receive` says so.
    pub fn send(&self, message: Out) {
        self.outbox.send(message).ok();
    }

    /// `None` once the other side has gone. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<In> {
        let line = self.inbox.next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    }
}

/// Passes on the files on which the locks rest, and our stdin.
pub fn send_files(socket: &UnixStream, locks: impl Iterator<Item: AsFd>) -> io::Result<()> {
    for lock in locks {
        send_file(socket, LOCK_FILE, lock.as_fd())?;
    }
    send_file(socket, STDIN, io::stdin().as_fd())
}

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

pub struct Files {
    pub locks: Vec<OwnedFd>,
    pub stdin: OwnedFd,
}

/// Blocks until they have all come.
pub fn receive_files(socket: &UnixStream) -> io::Result<Files> {
    let mut locks = Vec::new();
    loop {
        match receive_file(socket)? {
            (STDIN, stdin) => return Ok(Files { locks, stdin }),
            (_, lock) => locks.push(lock),
        }
    }
}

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
