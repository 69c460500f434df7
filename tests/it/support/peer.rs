//! A real tus server as a child process, and a tus client for it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use reqwest::{Client, Method, Response};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tuslock::lock::UploadId;

use super::{Backend, Site, eventually, setting};

pub const LENGTH: usize = 400_000;

pub fn file() -> Vec<u8> {
    let mut dice = fastrand::Rng::with_seed(7);
    (0..LENGTH).map(|_| dice.u8(..)).collect()
}

pub struct Peer {
    process: Child,
    address: String,
    client: Client,
}

impl Peer {
    /// tusd on a tusd site, and tus-java-server on any other.
    pub async fn start(site: &Site) -> Self {
        if site.backend == Backend::Tusd {
            return Self::start_tusd(site, Command::new(setting("TUSLOCK_TEST_TUSD"))).await;
        }
        let address = free_address().await;
        let mut command = Command::new("java");
        command.args(["-XX:TieredStopAtLevel=1", "-cp", &setting("TUSLOCK_TEST_JAVA"), "Peer"]);
        command.arg(address.port().to_string()).arg(site.path("")).arg(site.scratch("tomcat"));
        Self::spawn(command, address).await
    }

    pub async fn start_tusd_as(site: &Site, uid: u32) -> Self {
        // The user may not be able to reach the folder in which tusd was built.
        let copy = site.scratch("tusd");
        let copied = Command::new("cp").arg(setting("TUSLOCK_TEST_TUSD")).arg(&copy).status();
        assert!(copied.await.unwrap().success());
        let mut command = Command::new(copy);
        command.uid(uid).gid(uid).current_dir("/");
        Self::start_tusd(site, command).await
    }

    async fn start_tusd(site: &Site, mut command: Command) -> Self {
        let address = free_address().await;
        command.args(["-host", "127.0.0.1", "-port", &address.port().to_string()]);
        command.args(["-network-timeout", "10m", "-upload-dir"]).arg(site.path("locks"));
        Self::spawn(command, address).await
    }

    async fn spawn(mut command: Command, address: SocketAddr) -> Self {
        let process =
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let peer = Self {
            process,
            address: address.to_string(),
            client: Client::builder().no_proxy().build().unwrap(),
        };
        eventually("the peer's start", async || {
            peer.request(Method::OPTIONS, "").send().await.is_ok()
        })
        .await;
        peer
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    pub fn has_open(&self, path: &Path) -> bool {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap();
        descriptors.flatten().any(|fd| fd.path().read_link().is_ok_and(|target| target == path))
    }

    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    pub fn url(&self, id: &str) -> String {
        format!("http://{}/files/{id}", self.address)
    }

    fn request(&self, method: Method, id: &str) -> reqwest::RequestBuilder {
        self.client
            .request(method, self.url(id).trim_end_matches('/'))
            .header("Tus-Resumable", "1.0.0")
    }

    pub async fn create(&self) -> UploadId {
        let request = self.request(Method::POST, "").header("Upload-Length", LENGTH);
        let created =
            request.header("Upload-Metadata", "filename cmVwb3J0LnBkZg==").send().await.unwrap();
        UploadId::new(header(&created, "location").rsplit('/').next().unwrap()).unwrap()
    }

    /// Sends half of the file, and then nothing for as long as the connection is kept.
    pub async fn stall(&self, id: &UploadId) -> TcpStream {
        let head = format!(
            "PATCH /files/{id} HTTP/1.1\r\nHost: {}\r\nTus-Resumable: 1.0.0\r\nUpload-Offset: 0\r\n\
             Content-Type: application/offset+octet-stream\r\nContent-Length: {LENGTH}\r\n\r\n",
            self.address
        );
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        connection.write_all(&[head.as_bytes(), &file()[..LENGTH / 2]].concat()).await.unwrap();
        connection
    }

    /// Sends the file from `offset` on, and returns the status.
    pub async fn patch(&self, id: &UploadId, offset: usize) -> u16 {
        let request = self.request(Method::PATCH, id.as_str()).header("Upload-Offset", offset);
        let request = request.header("Content-Type", "application/offset+octet-stream");
        request.body(file().split_off(offset)).send().await.unwrap().status().as_u16()
    }

    /// A PATCH with no bytes, which a server can refuse without hanging up on the body.
    pub async fn knock(&self, id: &UploadId) -> (u16, String) {
        let request = self
            .request(Method::PATCH, id.as_str())
            .header("Upload-Offset", 0)
            .header("Content-Length", 0);
        let reply =
            request.header("Content-Type", "application/offset+octet-stream").send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    /// Finishes the upload as a client does, and checks every byte of the result.
    pub async fn resume(&self, id: &UploadId) -> usize {
        let head = self.request(Method::HEAD, id.as_str()).send().await.unwrap();
        let offset = header(&head, "upload-offset").parse().unwrap();
        assert_eq!(self.patch(id, offset).await, 204);
        let stored =
            self.request(Method::GET, id.as_str()).send().await.unwrap().bytes().await.unwrap();
        assert!(stored == file(), "the finished file is not the one that was sent");
        offset
    }
}

async fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap()
}

fn header<'a>(reply: &'a Response, name: &str) -> &'a str {
    let value = reply.headers().get(name).unwrap_or_else(|| panic!("no {name} in {reply:?}"));
    value.to_str().unwrap()
}
