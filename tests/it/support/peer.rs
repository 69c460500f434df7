//! A real tus server as a child process, and a tus client for it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::{Client, Method, Response};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tuslock::lock::UploadId;

use super::{Backend, Site, eventually, millis, setting};

pub const LENGTH: usize = 400_000;
/// Starts a program as pid 1 of a pid namespace of its own, as a container does.
pub const IN_A_CONTAINER: &str = "unshare --pid --fork --kill-child --mount-proc";

pub fn file() -> &'static [u8] {
    static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut dice = fastrand::Rng::with_seed(7);
        (0..LENGTH).map(|_| dice.u8(..)).collect()
    });
    &FILE
}

pub struct Peer {
    process: Child,
    pub address: String,
    base_path: String,
    log: PathBuf,
    client: Client,
}

/// How to start a server. By default it is as it comes.
#[derive(Default)]
pub struct Launch<'a> {
    /// A command whose last arguments the server's are.
    pub under: &'a str,
    /// More arguments for the server.
    pub flags: &'a str,
    pub base_path: Option<&'a str>,
    /// The name of each of tusd's hooks, with its shell script.
    pub hooks: &'a [(&'a str, &'a str)],
}

impl Launch<'_> {
    pub async fn java(&self, site: &Site) -> Peer {
        let address = free_address().await;
        let mut command = self.command("java");
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        command.args(["-cp", &setting("TUSLOCK_TEST_JAVA"), "Peer"]);
        command.arg(address.port().to_string()).arg(site.servers_path(""));
        command.arg(site.scratch(&format!("tomcat-{}", address.port())));
        command.args(shlex::split(self.flags).unwrap());
        self.spawn(site, command, address).await
    }

    pub async fn tusd(&self, site: &Site) -> Peer {
        self.tusd_by(site, self.command(&setting("TUSLOCK_TEST_TUSD"))).await
    }

    pub async fn tuspy(&self, site: &Site) -> Peer {
        let address = free_address().await;
        let mut command = self.command(&setting("TUSLOCK_TEST_TUSPY"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/tuspy/app.py"));
        command.arg(address.port().to_string()).arg(site.servers_path("uploads"));
        command.args(shlex::split(self.flags).unwrap()).env("OTEL_SDK_DISABLED", "true");
        self.spawn(site, command, address).await
    }

    /// Starts Node's server, with its uploads where those of tusd would be.
    pub async fn node(&self, site: &Site) -> Peer {
        self.node_on(site, site.servers_path("locks").to_str().unwrap()).await
    }

    /// `place` is a folder, or the URL of a bucket.
    pub async fn node_on(&self, site: &Site, place: &str) -> Peer {
        let address = free_address().await;
        let mut command = self.command("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/js/server.js"));
        command.args([&address.port().to_string(), place]).args(shlex::split(self.flags).unwrap());
        command.env("NODE_PATH", setting("TUSLOCK_TEST_JS")).env("TMPDIR", site.scratch(""));
        self.spawn(site, command, address).await
    }

    /// Starts tusd with its uploads below `prefix` in the site's bucket, which it reaches at
    /// `endpoint`.
    pub async fn tusd_on_s3(&self, site: &Site, endpoint: &str, prefix: &str) -> Peer {
        let mut command = self.command(&setting("TUSLOCK_TEST_TUSD"));
        command.args(["-s3-bucket", site.bucket(), "-s3-endpoint", endpoint]);
        command.args(["-s3-object-prefix", prefix, "-s3-part-size", "5242880"]);
        command.env("TMPDIR", site.scratch(""));
        self.tusd_by(site, command).await
    }

    pub async fn tusd_as(&self, site: &Site, uid: u32) -> Peer {
        // The user may not be able to reach the folder in which tusd was built.
        let copy = site.scratch("tusd");
        let copied = Command::new("cp").arg(setting("TUSLOCK_TEST_TUSD")).arg(&copy).status();
        assert!(copied.await.unwrap().success());
        let mut command = Command::new(copy);
        command.uid(uid).gid(uid).current_dir("/");
        self.tusd_by(site, command).await
    }

    /// Starts tusd as a container does: with its own pids, and its own root that has no other
    /// program. It knows the site's folder as `/data`.
    pub async fn tusd_in_an_image(&self, site: &Site) -> Peer {
        const IMAGE: &str = r#"mkdir "$1"; mount -t tmpfs image "$1"; cd "$1"; mkdir old proc data
            cp "$2" tusd; for file in $(ldd tusd | grep -o '/[^ ]*'); do cp -L --parents $file .; done
            mount --bind "$3" data; mount -t proc proc proc; shift 3
            pivot_root . old; exec /tusd "$@" -upload-dir /data"#;
        let mut command = self.command("sh");
        command.args(["-c", &format!(r#"exec {IN_A_CONTAINER} sh -ec "$0" sh "$@""#), IMAGE]);
        command.arg(site.scratch("image")).arg(setting("TUSLOCK_TEST_TUSD"));
        command.arg(site.servers_path("locks"));
        self.tusd_by(site, command).await
    }

    pub async fn tusd_1(&self, site: &Site) -> Peer {
        let address = free_address().await;
        let mut command = self.command(&setting("TUSLOCK_TEST_TUSD_1"));
        command.args(["-host", "127.0.0.1", "-port", &address.port().to_string()]);
        command.args(["-timeout", "0", "-upload-dir"]).arg(site.servers_path("locks"));
        self.spawn(site, command, address).await
    }

    async fn tusd_by(&self, site: &Site, mut command: Command) -> Peer {
        let address = free_address().await;
        command.args(["-host", "127.0.0.1", "-port", &address.port().to_string()]);
        command.args(["-network-timeout", "10m", "-upload-dir"]).arg(site.servers_path("locks"));
        command.args(["-base-path", self.base_path()]).args(shlex::split(self.flags).unwrap());
        if !self.hooks.is_empty() {
            let folder = site.scratch("hooks");
            fs::create_dir(&folder).unwrap();
            for (name, script) in self.hooks {
                // Written by a process of its own: one of ours that forked meanwhile would keep it busy.
                let mut write = Command::new("sh");
                write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$2""#, "sh", script]);
                assert!(write.arg(folder.join(name)).status().await.unwrap().success());
                fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o755)).unwrap();
            }
            let names: Vec<_> = self.hooks.iter().map(|(name, _)| *name).collect();
            command.args(["-hooks-enabled-events", &names.join(","), "-hooks-dir"]).arg(folder);
        }
        self.spawn(site, command, address).await
    }

    fn base_path(&self) -> &str {
        self.base_path.unwrap_or("/files/")
    }

    fn command(&self, program: &str) -> Command {
        let mut words = shlex::split(self.under).unwrap();
        words.push(program.into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    async fn spawn(&self, site: &Site, mut command: Command, address: SocketAddr) -> Peer {
        let log = site.scratch(&format!("{}.log", address.port()));
        command.stdout(File::create(&log).unwrap()).stderr(Stdio::null());
        let peer = Peer {
            process: command.kill_on_drop(true).spawn().unwrap(),
            address: address.to_string(),
            base_path: self.base_path().into(),
            log,
            // An idle connection that was kept would be one more that has fallen silent.
            client: Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap(),
        };
        eventually("the peer's start", async || {
            peer.request(Method::OPTIONS, "").send().await.is_ok()
        })
        .await;
        peer
    }
}

impl Peer {
    /// The site's own server.
    pub async fn start(site: &Site) -> Self {
        let launch = Launch::default();
        match site.backend {
            Backend::Tusd => launch.tusd(site).await,
            Backend::Tuspy => launch.tuspy(site).await,
            _ => launch.java(site).await,
        }
    }

    /// nginx in front of this server, passing bytes on as they come.
    pub async fn behind_nginx(&self, site: &Site) -> Self {
        self.behind_nginx_with(site, ("", "")).await
    }

    /// [`Peer::behind_nginx`], with one text of its configuration replaced.
    pub async fn behind_nginx_with(&self, site: &Site, (old, new): (&str, &str)) -> Self {
        let address = free_address().await;
        let prefix = site.scratch(&format!("nginx-{}", address.port()));
        fs::create_dir(&prefix).unwrap();
        let config = include_str!("../../peers/nginx.conf").replacen(old, new, 1);
        let config =
            config.replace("ADDRESS", &address.to_string()).replace("SERVER", &self.address);
        fs::write(prefix.join("nginx.conf"), config).unwrap();
        let mut command = Command::new(setting("TUSLOCK_TEST_NGINX"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(prefix);
        Launch::default().spawn(site, command, address).await
    }

    /// The server's own, also where `unshare` has forked it.
    pub fn pid(&self) -> u32 {
        let started = self.process.id().unwrap();
        let read = |file: &str| fs::read_to_string(format!("/proc/{started}/{file}")).unwrap();
        if read("comm").trim() != "unshare" {
            return started;
        }
        let is_its_child = |it: &procfs::process::Stat| it.ppid == started as i32;
        let all = procfs::process::all_processes().unwrap();
        all.flatten().flat_map(|it| it.stat()).find(is_its_child).unwrap().pid as u32
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// What it has printed on stdout.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn kill(mut self) {
        self.signal(Signal::SIGKILL);
        self.process.wait().await.unwrap();
    }

    pub fn url(&self, id: &str) -> String {
        format!("http://{}{}{id}", self.address, self.base_path)
    }

    pub fn request(&self, method: Method, id: &str) -> reqwest::RequestBuilder {
        self.client
            .request(method, self.url(id).trim_end_matches('/'))
            .header("Tus-Resumable", "1.0.0")
    }

    pub async fn create(&self) -> UploadId {
        self.create_with(&[("Upload-Length", &LENGTH.to_string())]).await
    }

    pub async fn create_with(&self, headers: &[(&str, &str)]) -> UploadId {
        let mut request = self.request(Method::POST, "");
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        // tuspyserver answers no HEAD for an upload without a type.
        let metadata = "filename cmVwb3J0LnBkZg==,filetype YXBwbGljYXRpb24vcGRm";
        if !headers.iter().any(|(name, _)| *name == "Upload-Metadata") {
            request = request.header("Upload-Metadata", metadata);
        }
        let created = request.send().await.unwrap();
        UploadId::new(header(&created, "location").split_once(&self.base_path).unwrap().1).unwrap()
    }

    /// Sends the head of a PATCH for the whole file.
    pub async fn begin_patch(&self, id: &UploadId) -> TcpStream {
        self.begin_patch_with(id, &format!("Content-Length: {LENGTH}")).await
    }

    /// `framing` is the header that says where the body ends.
    pub async fn begin_patch_with(&self, id: &UploadId, framing: &str) -> TcpStream {
        self.send_head(id, 0, framing).await
    }

    /// Sends the head of a PATCH for so many bytes.
    pub async fn begin_patch_at(&self, id: &UploadId, offset: usize, bytes: usize) -> TcpStream {
        self.send_head(id, offset, &format!("Content-Length: {bytes}")).await
    }

    pub fn head_of_patch(&self, id: &UploadId, offset: usize, framing: &str) -> String {
        format!(
            "PATCH {}{id} HTTP/1.1\r\nHost: {}\r\nTus-Resumable: 1.0.0\r\nUpload-Offset: {offset}\r\n\
             Content-Type: application/offset+octet-stream\r\n{framing}\r\n\r\n",
            self.base_path, self.address
        )
    }

    async fn send_head(&self, id: &UploadId, offset: usize, framing: &str) -> TcpStream {
        let head = self.head_of_patch(id, offset, framing);
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        connection.set_nodelay(true).unwrap();
        connection.write_all(head.as_bytes()).await.unwrap();
        connection
    }

    /// Sends half of the file, and then nothing for as long as the connection is kept.
    pub async fn stall(&self, id: &UploadId) -> TcpStream {
        let mut connection = self.begin_patch(id).await;
        connection.write_all(&file()[..LENGTH / 2]).await.unwrap();
        connection
    }

    /// Sends the file from `offset` on, and returns the status.
    pub async fn patch(&self, id: &UploadId, offset: usize) -> u16 {
        self.send(id, offset, &file()[offset..]).await.unwrap()
    }

    /// Sends `bytes` at `offset`. Returns the status, unless the server hangs up.
    pub async fn send(&self, id: &UploadId, offset: usize, bytes: &'static [u8]) -> Option<u16> {
        let request = self.request(Method::PATCH, id.as_str()).header("Upload-Offset", offset);
        let request = request.header("Content-Type", "application/offset+octet-stream");
        Some(request.body(bytes).send().await.ok()?.status().as_u16())
    }

    /// Returns the offset that a HEAD request gets, or else its status.
    pub async fn head(&self, id: &UploadId) -> Result<usize, u16> {
        let reply = self.request(Method::HEAD, id.as_str()).send().await.unwrap();
        let offset = reply.headers().get("upload-offset").ok_or(reply.status().as_u16())?;
        Ok(offset.to_str().unwrap().parse().unwrap())
    }

    /// Sends the first bytes of the file, in a request that the server may refuse.
    pub async fn begin_writing(&self, id: &UploadId) -> Attempt {
        let mut connection = self.begin_patch(id).await;
        connection.write_all(&file()[..20_000]).await.ok();
        Attempt { id: id.clone(), connection }
    }

    /// Sends the whole file. `None` if the server refused it by hanging up.
    pub async fn try_patch(&self, id: &UploadId) -> Option<u16> {
        let mut connection = self.begin_patch(id).await;
        connection.write_all(file()).await.ok()?;
        super::client::status(&mut connection).await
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
        let offset = self.offset(id).await;
        assert_eq!(self.patch(id, offset).await, 204);
        self.assert_whole(id).await;
        offset
    }

    /// A request whose lock has gone saves its offset with nothing to keep the next one out.
    pub async fn wait_for_the_offset(&self, site: &Site, id: &UploadId) {
        let stored = site.data_path(id).metadata().unwrap().len().to_string();
        eventually("the saved offset", async || {
            let head = self.request(Method::HEAD, id.as_str()).send().await.unwrap();
            head.headers().get("upload-offset").is_some_and(|offset| *offset == stored)
        })
        .await;
    }

    pub async fn offset(&self, id: &UploadId) -> usize {
        self.head(id).await.unwrap()
    }

    pub async fn assert_whole(&self, id: &UploadId) {
        let stored =
            self.request(Method::GET, id.as_str()).send().await.unwrap().bytes().await.unwrap();
        assert!(stored == file(), "the finished file is not the one that was sent");
    }
}

/// A PATCH of an empty upload, which has sent its first bytes.
pub struct Attempt {
    pub id: UploadId,
    connection: TcpStream,
}

impl Attempt {
    /// Waits until the server has either stored bytes or refused the request.
    pub async fn is_writing(&self, site: &Site) -> bool {
        let has_bytes = || site.data_path(&self.id).metadata().unwrap().len() > 0;
        let is_answered = async || timeout(millis(5), self.connection.peek(&mut [0])).await.is_ok();
        eventually("bytes or a refusal", async || has_bytes() || is_answered().await).await;
        has_bytes()
    }
}

pub fn has_open(pid: u32, path: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    descriptors.flatten().any(|fd| fd.path().read_link().is_ok_and(|target| target == path))
}

/// Below the ports that the kernel gives out, so that nobody takes it before its server does.
async fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 10_000 + (std::process::id() * 200 + TAKEN.fetch_add(1, Relaxed)) % 10_000;
        let address = SocketAddr::from(([127, 0, 0, 1], port as u16));
        if TcpStream::connect(address).await.is_err() {
            return address;
        }
    }
}

fn header<'a>(reply: &'a Response, name: &str) -> &'a str {
    let value = reply.headers().get(name).unwrap_or_else(|| panic!("no {name} in {reply:?}"));
    value.to_str().unwrap()
}

/// Returns once the threads of a process have gone to sleep ten more times. A process that is
/// polling for something has then tried again and again, however slow the machine is.
pub async fn after_ten_pauses(pid: u32) {
    let pauses = || -> u64 {
        let threads = procfs::process::Process::new(pid.cast_signed()).unwrap().tasks().unwrap();
        threads.flatten().filter_map(|thread| thread.status().ok()?.voluntary_ctxt_switches).sum()
    };
    let before = pauses();
    super::eventually("ten pauses", async || pauses() >= before + 10).await;
}
