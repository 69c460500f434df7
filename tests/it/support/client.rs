//! A PATCH that is under way: one that moves, and one that has fallen silent at a known time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tuslock::lock::UploadId;

use super::peer::{LENGTH, Peer, file};
use super::{Site, eventually, in_time, millis};

/// On a busy machine a server can take longer than this to store bytes. The client then sends more.
pub const PROMPTLY: Duration = millis(150);
const PIECE: usize = 100;

pub struct Patch {
    pub id: UploadId,
    pub connection: TcpStream,
    data: PathBuf,
    sent: usize,
}

impl Patch {
    /// Creates an upload, and has the server store a quarter of it.
    pub async fn begin(peer: &Peer, site: &Site) -> Self {
        Self::of(peer, site, peer.create().await).await
    }

    /// Has the server store the first quarter of an empty upload, whose data is in `site`.
    pub async fn of(peer: &Peer, site: &Site, id: UploadId) -> Self {
        let connection = peer.begin_patch(&id).await;
        let mut patch = Self { data: site.data_path(&id), id, connection, sent: 0 };
        patch.send(LENGTH / 4).await;
        patch
    }

    pub async fn silent(peer: &Peer, site: &Site) -> Self {
        let mut patch = Self::begin(peer, site).await;
        Self::fall_silent_together(&mut [&mut patch]).await;
        patch
    }

    /// When this returns, the last bytes of each were sent and stored within the last moment.
    pub async fn fall_silent_together(patches: &mut [&mut Self]) {
        eventually("a prompt write", async || {
            let started = Instant::now();
            join_all(patches.iter_mut().map(|patch| patch.send(PIECE))).await;
            started.elapsed() < PROMPTLY
        })
        .await;
    }

    /// Sends so many bytes, and waits until they are stored.
    pub async fn send(&mut self, count: usize) {
        self.connection.write_all(&file()[self.sent..][..count]).await.unwrap();
        self.sent += count;
        let is_stored = async || self.data.metadata().unwrap().len() == self.sent as u64;
        eventually("bytes on disk", is_stored).await;
    }

    /// Goes on sending a little five times a second.
    pub fn keep_moving(mut self) -> Moving {
        let id = self.id.clone();
        let finish = CancellationToken::new();
        let is_told = finish.clone();
        let task = tokio::spawn(async move {
            while is_told.run_until_cancelled(sleep(millis(200))).await.is_some() {
                self.connection.write_all(&file()[self.sent..][..PIECE]).await.ok()?;
                self.sent += PIECE;
            }
            self.finish().await
        });
        Moving { id, finish, task }
    }

    /// Sends the rest, and returns the status unless the connection was cut.
    pub async fn finish(mut self) -> Option<u16> {
        self.connection.write_all(&file()[self.sent..]).await.ok()?;
        status(&mut self.connection).await
    }
}

pub struct Moving {
    pub id: UploadId,
    finish: CancellationToken,
    task: JoinHandle<Option<u16>>,
}

impl Moving {
    pub async fn finish(self) -> Option<u16> {
        self.finish.cancel();
        self.task.await.unwrap()
    }
}

/// The status of the next reply, unless the connection ends first.
pub async fn status(connection: &mut TcpStream) -> Option<u16> {
    let mut start = [0; "HTTP/1.1 200".len()];
    in_time(connection.read_exact(&mut start)).await.ok()?;
    str::from_utf8(&start[9..]).ok()?.parse().ok()
}

/// Like [`status`] for a reply without a body. It reads all of the reply, so that another can follow.
pub async fn whole_reply(connection: &mut TcpStream) -> Option<u16> {
    let status = status(connection).await?;
    let mut headers = Vec::new();
    while !headers.ends_with(b"\r\n\r\n") {
        headers.push(in_time(connection.read_u8()).await.ok()?);
    }
    Some(status)
}
